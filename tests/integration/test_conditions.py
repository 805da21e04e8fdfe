"""`when`, the long form of `depends`, `params`, `target`, and where a bare submit makes a work."""

import json

import pytest

import linkwork
from tests.support.projects import Project
from tests.support.served import Served

SOURCES = {"sample": {"sheet": "samples.csv"}}
SHEET = "id,layout,normal\nT,paired,N\nN,single,\n"
WORKS = {
    "bam": {"depends": {"sample": {"metadata": []}}, "run": 'echo "$LW_TARGET_ID" > out/x'},
    "size": {"when": {"sample.layout": "pair*"}, "depends": {"bam": "x"}, "run": "echo 7 > out/x"},
    "plot": {"depends": {"size": "x"}, "run": "cp in/size/x out/"},
    "summary": {"depends": {"bam": "x", "size": "x?"}, "run": "cat in/*/x > out/x"},
}
PAIR = {
    "when": {"sample.normal": "*"},
    "depends": {
        "tumour": {"work": "bam", "items": "x"},
        "normal": {"work": "bam", "target": "${sample.normal}", "items": "x"},
        "theirs": {"work": "sample", "target": "${sample.normal}", "metadata": "layout"},
    },
    "env": {"LAYOUT": "${theirs.layout}"},
    "run": 'cat in/{tumour,normal}/x > out/x; echo $LAYOUT >> out/x; cp "$LW_INDIR"/*.json out/',
}


@pytest.fixture
def project(quick_path):
    return Project(quick_path).write(WORKS, sources=SOURCES).save("samples.csv", SHEET)


def states(project, target, *options):
    shown = json.loads(project.lw("status", target, "--json", *options).ok().stdout)["states"]
    return {work: each["state"] for work, each in shown.items()}


def test_a_skip_passes_on_unless_all_items_are_optional(tmp_path, site):
    project = Project(tmp_path, site).write(WORKS, sources=SOURCES).save("samples.csv", SHEET)
    planned = project.submit("--dry-run").ok().stdout
    assert 'size on "N": it will be skipped, since sample.layout is "single", not' in planned
    assert 'plot on "N": it will be skipped, since size is skipped' in planned
    assert site.snapshot() == ([], {})

    assert "Works skipped: 2" in project.submit().ok().stderr
    assert project.ran() == ["bam@N", "bam@T", "plot@T", "size@T", "summary@N", "summary@T"]
    assert [project.cat(target, "summary", "x") for target in "TN"] == ["T\n7\n", "N\n"]
    assert states(project, "N", "--local")["plot"] == "skipped"
    assert site.document("N")["works"].keys() == {"sample", "bam", "summary"}
    assert project.lw("status", "--missing=plot", "--plain").ok().stdout == ""
    project.lw("cat", "N", "size", "x").fails(65, "is skipped", "sample.layout")
    project.lw("debug", "N", "size").fails(75, "to be skipped")
    assert "nothing to do: every work" in project.submit().ok().stderr


def test_a_hidden_result_outlives_gc_and_comes_back_without_a_run(tmp_path, site):
    def submit(layout):
        project.save("samples.csv", f"id,layout\nT,{layout}\n").submit().ok()
        project.lw("gc", "--grace=0", "--delete").ok()
        return project.ran()

    project = Project(tmp_path, site).write(WORKS, sources=SOURCES)
    submit("paired")
    assert submit("single") == ["summary@T"]
    assert "size" not in site.document("T")["metadata"]
    assert submit("other") == []
    assert submit("paired") == ["summary@T"]
    assert project.cat("T", "plot", "x") == "7\n"

    submit("single")
    project.lw("rm", "T", "size", "--yes").ok()
    project.lw("gc", "--grace=0", "--delete").ok()
    assert (site.object_keys("T/size/"), bool(site.object_keys("T/plot/"))) == ([], True)
    assert submit("paired") == ["size@T", "summary@T"]
    project.lw("verify", "--read").ok()


def test_a_pin_wins_over_a_skip(project):
    project.submit().ok()
    project.lw("pin", "T", "size").ok()
    project.save("samples.csv", SHEET.replace("paired", "single")).submit().ok()
    assert states(project, "T")["plot"] == "current"
    project.lw("pin", "T", "size", "--off").ok()
    assert "to be skipped" in project.status("T")["size"]["stale_because"]
    project.submit().ok()
    assert states(project, "T")["plot"] == "skipped"

    (hidden,) = json.loads(project.lw("history", "T", "size", "--json").ok().stdout)["results"]
    project.lw("restore", "T", "size", hidden["id"]).ok()
    project.submit().ok()
    assert project.cat("T", "plot", "x") == "7\n"


def test_a_result_decides_and_what_only_a_skipped_work_reads_is_not_made(project):
    passes = '[ "$LW_TARGET_ID" = T ] && ok=true || ok=null; echo "{\\"ok\\": $ok}"'
    works = {
        "qc": {"depends": "sample", "run": f'{passes} > "$LW_OUTDIR/metadata.json"'},
        "costly": {"depends": "sample", "run": "true"},
        "call": {"when": {"qc.ok": True}, "depends": "costly", "run": "true"},
        "last": {"depends": ["costly", "size"], "run": "true"},
    }
    project.write(WORKS | works, sources=SOURCES).submit("call").ok()
    project.submit("last", "N").ok()
    assert project.ran() == ["call@T", "costly@T", "qc@N", "qc@T"]


def test_a_split_whose_optional_items_match_nothing_is_skipped(project):
    project.write({"each": {"depends": {"source": "*.fq?"}, "split": "source", "run": "true"}})
    project.put("t", x="")
    project.submit().ok()
    assert (states(project, "t")["each"], project.ran()) == ("skipped", [])
    project.put("t", **{"a.fq": ""})
    project.submit().ok()
    assert project.ran() == ["each@t"]


def test_a_pair_reads_one_work_from_two_targets_and_only_the_keys_it_names(project):
    project.write({"bam": WORKS["bam"], "pair": PAIR}, sources=SOURCES)
    project.save("samples.csv", SHEET + "M,paired,\n").submit("pair").ok()
    assert project.ran() == ["bam@N", "bam@T", "pair@T"]
    assert project.cat("T", "pair", "x") == "T\nN\nsingle\n"
    seen = json.loads(project.cat("T", "pair", "workflow.json"))["metadata"]
    assert seen == {"normal": {}, "theirs": {"layout": "single"}, "tumour": {}}

    project.save("samples.csv", "id,layout,normal\nT,paired,M\nN,single,T\nM,paired,\n")
    assert 'pair on "T": normal is now bam@M' in project.submit("bam", "M").ok().stderr + (
        project.submit("--dry-run").ok().stdout
    )
    project.save("samples.csv", "id,layout,normal\nT,paired,N\nN,single,T\nM,paired,\n")
    project.submit().ok()  # each is the other's normal, which is no cycle
    assert project.ran() == ["bam@M", "pair@N"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("U,paired,N9", 'the row "U" on line 4 of "samples.csv" has "N9" as its normal, but there'),
        ("U,paired,group", "but that target has no sample"),
    ],
)
def test_a_normal_that_does_not_exist_fails_only_its_row(project, row, cause):
    project.write({"bam": WORKS["bam"], "pair": PAIR}, sources=SOURCES).put("group", x="")
    project.save("samples.csv", f"{SHEET}{row}\n").submit().fails(1, "1 of 3", cause)
    assert project.ran() == ["bam@N", "bam@T", "bam@U", "pair@T"]


def test_an_empty_reference_and_rows_that_disagree_fail_their_target(project):
    sources = {"sample": {"sheet": "samples.csv", "rows": "lane"}}
    unguarded = {"depends": {"bam@${sample.normal}": "x"}, "run": "true"}
    project.write(WORKS | {"pair": unguarded}, sources=sources)
    project.save(
        "samples.csv", "id,lane,layout,normal\nT,1,paired,N\nT,2,pairs,N\nN,1,a,\nN,2,paired,\n"
    )
    project.submit().fails(1, "1 of 2", 'several values for "layout"', "has an empty normal")
    assert {"size@T", "bam@N"} <= {*project.ran()}


def test_params_reach_every_place_and_going_back_runs_nothing(project):
    works = {
        "sweep": {
            "target": "${params.WHERE}",
            "when": {"params.MODE": ["fast", "full"]},
            "matrix": {"V": ["${params.V}", "fixed"]},
            "env": {"TEXT": "<${params.TEXT}>", "SHELL_LIKE": "${HOME} ${F%.gz}"},
            "run": 'echo "$V $TEXT $SHELL_LIKE" > out/x',
        },
        "show": {"depends": {"sweep": "x"}, "run": "cat in/sweep/*/x > out/x"},
    }
    project.write(works, params={"WHERE": "t", "MODE": "fast", "V": 1, "TEXT": ""})
    project.submit().ok()
    assert project.ran() == ["show@t", "sweep@t", "sweep@t"]
    project.submit("--set", "V=2", "--set", "MODE=full").ok()
    assert project.ran() == ["show@t", "sweep@t"]
    assert [states(project, "t", *flags)["show"] for flags in ([], ["--set=V=2"])] == [
        "stale",
        "current",
    ]
    project.submit("--set=MODE=off").ok()
    assert states(project, "t", "--set=MODE=off")["show"] == "skipped"
    project.submit().ok()
    assert project.ran() == []

    text = "${sample.x} ${params.V} ${target} ${$} $"
    project.submit("--set", f"TEXT={text}", "--set", "WHERE=u").ok()
    assert project.cat("u", "show", "x").splitlines()[0] == f"1 <{text}> ${{HOME}} ${{F%.gz}}"
    project.submit("--set=MOD=x").fails(78, "MOD", "Did you mean MODE?")
    assert project.submit("--set=MODE").wait() == 2


def test_a_work_with_a_target_is_made_only_there(project):
    report = {"target": "all", "gather": {"bam@*": "x"}, "run": "cat in/bam/*/x > out/x"}
    lonely = {"depends": "truth", "run": "true"}
    project.write({"bam": WORKS["bam"], "report": report, "lonely": lonely}, sources=SOURCES)
    project.submit("report", "al").fails(78, 'made only on "all"')
    assert project.lw("status", "--plain").ok().stdout == ""
    assert 'work "lonely" applies nowhere' in project.submit().ok().warnings
    assert project.cat("all", "report", "x") == "N\nT\n"
    assert "missing" not in project.lw("status", "T").ok().stdout
    project.submit("lonely").fails(65, "no target has truth")
    assert project.submit("--force").wait() == 2


def test_a_work_without_sources_applies_where_it_has_a_result(project):
    project.write({"a": {"run": "true"}, "b": {"depends": "a", "run": "true"}})
    project.submit().fails(65, "no work applies")
    project.submit("a", "t").ok()
    project.submit().ok()
    assert project.ran() == ["a@t", "b@t"]


def test_a_killed_shard_gets_the_next_size_without_using_up_its_retries(project):
    tries = 'echo >> "$HERE/$V"; [ "$(wc -l < "$HERE/$V")" -gt "$V" ] || kill -9 $$'
    work = {"matrix": {"V": [0, 3]}, "resources": {"memory": ["1Mi", "2Mi", "3Mi"]}, "run": tries}
    told = project.write({"w": work | {"retries": 1}}).submit("w", "t").ok().stderr
    assert (told.count("now gets 2Mi"), told.count("now gets 3Mi"), len(project.ran())) == (1, 1, 5)
    project.write({"w": work | {"run": "exit 3"}}).submit("w", "t").fails(1, "code 3")
    assert len(project.ran()) == 2
    project.write({"w": work | {"run": "kill -9 $$"}}).submit("w", "t").fails(1, "137")
    assert len(project.ran()) == 6


def test_python_does_the_same(project, monkeypatch):
    works = WORKS | {"size": WORKS["size"] | {"when": {"params.ON": True}}}
    project.write(works, sources=SOURCES, params={"ON": True})
    monkeypatch.chdir(project.directory)
    changes = []
    with linkwork.connect({}) as store:
        store.submit(params={"ON": False}, on_change=changes.append)
        status = store.status("T", params={"ON": False})["size"]
        assert (status.state, status.reason) == ("skipped", 'params.ON is "false", not "true"')
        store.submit("plot")
        store.export("results", "plot")
    assert ("plot", "skipped") in {(each.work, each.state) for each in changes}
    assert (project.directory / "results/N/plot/x").read_text() == "7\n"


def test_the_service_skips_and_leaves_the_sources_alone(project):
    project.write(WORKS | {"one": {"target": "x", "run": "true"}}, sources=SOURCES)
    project.submit("bam").ok()
    service = Served(project.save("samples.csv", SHEET.replace("single", "paired")))
    reply = service.post("N", "plot", "wait=60")
    assert (reply.status, reply.json()["status"]) == (200, "Skipped")
    assert service.states("N") == {
        **dict.fromkeys(["sample", "bam"], "current"),
        **dict.fromkeys(["size", "plot"], "skipped"),
        "summary": "missing",
    }
    assert "made only on" in service.post("N", "one").json()["error"]


def test_a_normal_that_is_pruned_fails_its_tumour_though_its_results_are_there(project):
    pair = {"when": PAIR["when"], "depends": {"bam@${sample.normal}": "x"}, "run": "true"}
    project.write({"bam": WORKS["bam"], "pair": pair}, sources=SOURCES).submit().ok()
    project.save("samples.csv", "id,layout,normal\nT,paired,N\n")
    project.submit("--prune").fails(1, 'the row "T" on line 2', "that target has no sample")
    assert project.status("T")["pair"]["stale_because"] == '"N" no longer has sample'
    table = project.lw("table", "bam", "--json").ok()
    assert ([row["target"] for row in json.loads(table.stdout)], "N" in table.warnings) == (
        ["T"],
        True,
    )
    project.lw("pin", "N", "bam").ok()
    project.submit().ok()


def test_a_bare_submit_leaves_a_removed_intermediate_until_it_is_needed(project):
    project.submit().ok()
    for work in ("bam", "plot"):
        project.lw("rm", "T", work, "--yes").ok()
    project.ran()
    project.submit().ok()
    assert project.ran() == ["plot@T"]
    project.write(WORKS | {"size": WORKS["size"] | {"version": 2}}, sources=SOURCES).submit().ok()
    assert project.ran() == ["bam@T", "size@T"]


def test_a_misspelt_work_or_value_is_pointed_out(project):
    typo = {"last": {"depends": {"plto": "x"}, "run": "true"}}
    project.write(WORKS | typo, sources=SOURCES).submit().fails(78, "line ", 'Did you mean "plot"?')
    project.put("T", "plto", x="")
    project.write(
        WORKS | typo | {"size": WORKS["size"] | {"when": {"sample.layout": "pared"}}},
        sources=SOURCES,
    )
    assert "skipped on every target: plot, size" in project.submit().ok().warnings
