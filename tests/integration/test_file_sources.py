"""The key `sources`, and sheets with several rows for an id."""

import json
import re
import shutil

import pytest

from tests.support.processes import LW, Process, without_root_powers
from tests.support.projects import Project

SOURCES = {
    "genome@ref": "data/genome",
    "sample": {"sheet": "s.csv", "rows": "lane", "files": "reads"},
}
WORKS = {
    "align": {
        "depends": {"sample": {"items": "*", "metadata": []}, "genome@ref": "*"},
        "split": "sample",
        "run": 'echo "$lane" $(cat in/sample/0/* in/genome/*) > out/x',
    },
    "merge": {"depends": {"align": "x"}, "run": "cat in/align/*/x > out/x"},
}
ROWS = ["S1,L10,a,data/1", "S1,L2,a,data/2", "S2,L1,a,data/3"]


def sheet(project, *rows):
    return project.save("s.csv", "\n".join(["id,lane,note,reads", *rows, ""]))


def checkout(directory, site):
    directory.mkdir(exist_ok=True)
    project = Project(directory, site).write(WORKS, sources=SOURCES)
    for name in ("genome", "1", "2", "3", "4"):
        project.save(f"data/{name}", f"<{name}>")
    return sheet(project, *ROWS)


def clone(project, directory, site):
    """With the same programs, and nothing that git ignores."""
    other = checkout(directory, site)
    shutil.copy(project.directory / "linkwork.yaml", other.directory)
    return other


@pytest.fixture
def project(tmp_path, embedded):
    made = checkout(tmp_path, embedded)
    made.submit().ok()
    made.ran()
    return made


def test_a_new_lane_is_put_and_run_alone(tmp_path, site):
    project = checkout(tmp_path, site)
    project.submit().ok()
    assert project.cat("S1", "merge", "x") == "L2 <2><genome>\nL10 <1><genome>\n"
    project.ran()
    before = site.object_keys("S1/sample")

    sheet(project, *reversed(ROWS)).submit().ok()
    assert (project.ran(), site.object_keys("S1/sample")) == ([], before)
    sheet(project, *ROWS, "S1,L1,a,data/4").submit().ok()
    assert project.ran() == ["align@S1", "merge@S1"]
    assert len(site.object_keys("S1/sample")) == len(before) + 2  # a file and its manifest

    assert "no longer holds 4" in sheet(project, *ROWS).submit().ok().warnings
    assert project.ran() == []
    project.lw("gc", "--grace=0", "--delete").ok()
    earlier = json.loads(project.lw("history", "S1", "sample", "--json").ok().stdout)["results"]
    assert project.cat("S1", "sample", "0/4", "--attempt", earlier[1]["id"]) == "<4>"
    project.lw("restore", "S1", "sample", earlier[1]["id"]).ok()
    assert "pinned" in project.submit().ok().warnings
    assert project.cat("S1", "merge", "x").startswith("L1 <4>")
    project.lw("verify", "--read").ok()


def test_a_file_is_read_again_only_if_its_size_or_times_have_changed(tmp_path, site):
    def opened():
        """The data files that a submit opens. The audit hook sees each of Python's calls."""
        spy = (
            "import sys; from linkwork.cli import main\n"
            "def note(event, arguments):\n"
            "    if event == 'open' and '/objects/' not in str(arguments[0]):\n"
            "        print(repr(arguments[0]), flush=True)\n"
            "sys.addaudithook(note)\n"
            "main()"
        )
        python = LW.removesuffix("lw") + "python"
        done = Process(
            [python, "-c", spy, "submit", "--local"], project.settings, cwd=project.directory
        )
        names = set(re.findall(r"(\w+)'\)?$", done.ok().stdout, re.MULTILINE))
        return names & {"genome", "1", "2", "3", "4"}

    project = checkout(tmp_path, site)
    assert opened() == {"genome", "1", "2", "3"}
    project.ran()
    assert opened() == set()

    sheet(project, *ROWS[:2], "S2,L1,another note,data/3")
    (project.directory / "data/1").touch()
    assert (opened(), project.ran()) == ({"1"}, [])
    assert site.record("sample-0", "S2")["metadata"]["note"] == "another note"

    # Of the same size, and with its old time of modification.
    data = project.directory / "data"
    shutil.copystat(data / "2", data / "4")
    (data / "2").write_text("<x>")
    shutil.copystat(data / "4", data / "2")
    assert (opened(), project.ran()) == ({"2"}, ["align@S1", "merge@S1"])
    project.lw("gc", "--grace=0", "--sources", "--delete").ok()
    project.lw("verify", "--read").ok()


def test_a_checkout_without_the_data_keeps_what_unchanged_cells_name(tmp_path, servers):
    project = checkout(tmp_path, servers)
    project.save("data/tree/a\\b", "packed").save("data/odd\\name", "loose")
    rows = [*ROWS[:2], "S2,L1,a,data/tree", "S2,L2,a,data/odd\\name"]
    sheet(project, *rows).write({"w": {"depends": "sample", "run": "true"}}, sources=SOURCES)
    project.submit().ok()
    other = sheet(clone(project, tmp_path / "other", servers), *rows)
    shutil.rmtree(other.directory / "data")
    assert "nothing to do" in other.submit().ok().stderr

    sheet(other, *(row.replace(",a,", ",b,") for row in rows)).submit().ok()
    other.lw("gc", "--grace=0", "--sources", "--delete").ok()
    assert [other.cat("S2", "sample", p) for p in ("0/tree/a\\b", "1/odd\\name")] == [
        "packed",
        "loose",
    ]
    sheet(other, "S1,L10,a,elsewhere/1", *rows[1:]).submit().fails(65, "line 2", "cannot read")


def test_a_checkout_replaces_and_prunes_only_what_it_has_put(tmp_path, project, embedded):
    other = clone(project, tmp_path / "other", embedded)
    other.submit().ok()
    theirs = [*ROWS[:2], "S2,L1,a,data/4", "S3,L1,a,data/3"]
    sheet(other, *theirs).submit(USER="maker").ok()

    before = embedded.snapshot()
    project.save("data/genome", "new")
    for options in ([], ["--prune"], ["--dry-run"]):
        refusal = project.submit(*options).fails(75, 'sample on "S2", put by maker@', '"S3"')
    assert embedded.snapshot() == before
    assert "changed from elsewhere" in project.lw("status", "S2").ok().warnings

    cure = refusal.split("`")[-2]
    assert cure == "lw import s.csv --work=sample --files=reads --rows=lane --prune"
    project.lw(*cure.split()[1:]).ok()
    project.submit().ok()
    assert project.cat("S2", "merge", "x") == "L1 <3>new\n"
    other.submit().fails(75, 'genome on "ref"', "lw put --target=ref")


def test_a_row_that_leaves_needs_prune_or_keep(project, embedded):
    before = embedded.snapshot()
    sheet(project.save("data/1", "changed"), *ROWS[:2]).submit().fails(65, "lost 1 row", "S2")
    told = project.lw("status").ok().warnings
    assert '"sample" on "S1" is not submitted yet: it has changed' in told
    assert "its row has left the sheet" in told
    planned = project.submit("--dry-run", "--prune").ok().stdout
    assert 'align on "S1": 1/1 of sample changed; 1 of its 2 shards are kept' in planned
    assert embedded.snapshot() == before

    project.submit("--keep").ok()
    assert "nothing to do: every work is current on 2 targets" in project.submit().ok().stderr
    sheet(project, *ROWS).submit().ok()
    sheet(project, *ROWS[:2]).submit("--prune").ok()
    assert "sample-0" not in embedded.document("S2")["works"]


def test_two_submits_of_one_checkout_take_turns(tmp_path, embedded):
    project = checkout(tmp_path, embedded)
    for submit in [project.submit() for _ in range(3)]:
        submit.ok()
    assert len(project.ran()) == 5


def test_a_checkout_that_cannot_be_written_still_submits(tmp_path, embedded):
    project = checkout(tmp_path, embedded)
    project.directory.chmod(0o555)
    command = [*without_root_powers(), LW, "submit"]
    assert "cannot write" in Process(command, project.settings, cwd=project.directory).ok().warnings


@pytest.mark.parametrize(
    ("sources", "env", "phrase"),
    [
        ({"genome@ref": "data/none"}, "", 'sources.genome@ref: cannot read "data/none"'),
        ({"sample": {"sheet": "none.csv"}}, "", 'sources.sample: cannot read "none.csv"'),
        ({"sample": {"sheet": "s.csv", "rows": "lanes"}}, "", 'Did you mean "lane"?'),
        ({}, "${sample.notes}", "goes by sample.notes, but"),
        ({}, "${sample.id}", "$LW_TARGET_ID"),
        ({"sample@S1": "data/1"}, "", "its sheet has a row for that target too"),
    ],
)
def test_a_mistake_in_the_file_changes_nothing(tmp_path, embedded, sources, env, phrase):
    project = checkout(tmp_path, embedded)
    project.write({"w": {"env": {"A": env}, "run": "true"}}, sources=SOURCES | sources)
    project.submit().fails(78, "linkwork.yaml, line ", phrase)
    assert embedded.snapshot() == ([], {})


def test_files_of_one_name_go_into_directories_named_for_their_columns(tmp_path, servers):
    project = Project(tmp_path, servers).save("t/reads", "tumour").save("d/reads/in", "inner")
    for key in ("normal/reads", "normal/unrelated"):
        servers.put_object(key, b"linked")
    project.save(
        "s.csv", f"id,tumour,normal,more\nP,t/reads,s3://{servers.bucket}/normal/reads,d/reads\n"
    )
    show = "cat in/pair/$T in/pair/normal/reads in/pair/more/reads/in > out/x"
    work = {"depends": {"pair": "*"}, "env": {"T": "${pair.tumour}"}, "run": show}
    project.write({"w": work}, sources={"pair": {"sheet": "s.csv", "files": "tumour,normal,more"}})
    project.submit().ok()
    assert project.cat("P", "w", "x") == "tumourlinkedinner"
    assert "nothing to do" in project.submit().ok().stderr
    servers.put_object("normal/reads", b"anew")
    project.submit().ok()
    assert project.cat("P", "w", "x") == "tumouranewinner"


@pytest.mark.parametrize(
    ("options", "rows", "outcome"),
    [
        (["--rows=Lane no"], "a,1,x\na,,y\n", [("a", {"Lane_no": ""}), ("a", {"Lane_no": "1"})]),
        (["--rows=lane no,kind"], "a,1,x\n", [("a", {"lane_no": "1", "kind": "x"})]),
        (["--id=kind", "--columns="], "a,1,x\nb,2,x\nc,3,\n", [("x", None)]),
        (["--columns=kind"], "a,1,x\na,2,x\n", [("a", None)]),
        (["--columns=kind"], "a,1,x\na,2,y\n", 'line 3: the id "a" is also on line 2, with other'),
        (["--rows=lane no"], "a,1,x\na,1,x\n", "with the same lane no"),
        ([], "a,1,x\na,2,x\n", "with --rows"),
    ],
)
def test_rows_and_columns_of_lw_import(embedded, options, rows, outcome):
    load = embedded.lw(
        "import", "-", "--work=w", *options, stdin=f"id,Lane no,kind\n{rows}".encode()
    )
    if isinstance(outcome, str):
        load.fails(65, outcome)
        assert embedded.documents() == []
        return
    load.ok()
    records = [(d["id"], r) for d in embedded.documents() for _, r in sorted(d["works"].items())]
    assert [(target, record.get("matrix")) for target, record in records] == outcome


def test_a_checkout_with_an_old_sheet_does_not_undo_a_prune(tmp_path, project, embedded):
    other = clone(project, tmp_path / "other", embedded)
    sheet(project, *ROWS[:2]).submit("--prune", USER="pruner").ok()
    other.submit().fails(75, 'sample on "S2", pruned by pruner@')
    sheet(project, *ROWS).submit().ok()
    other.submit().ok()


def test_rows_that_only_their_files_tell_apart_can_be_moved_and_give_their_cells(
    tmp_path, embedded
):
    later = {"depends": {"align": "x"}, "split": "align", "env": {"L": "${sample.lane}"}}
    works = {
        "align": WORKS["align"] | {"run": 'echo "$reads" > out/x'},
        "later": later | {"run": 'echo "$L $(cat in/align/0/x)" > out/x'},
    }
    sources = SOURCES | {"sample": SOURCES["sample"] | {"rows": "reads"}}
    project = checkout(tmp_path, embedded).write(works, sources=sources)
    project.submit().ok()
    assert [project.cat("S1", "later", f"{n}/x") for n in "01"] == ["L10 1\n", "L2 2\n"]
    project.ran()
    shutil.copytree(project.directory / "data", project.directory / "raw")
    sheet(project, *(row.replace("data/", "raw/") for row in ROWS)).submit().ok()
    assert project.ran() == []
    sheet(project, *ROWS, "S2,L2,a,raw/3").submit().ok()
    assert project.cat("S2", "later", "1/x") == "L2 raw/3\n"


@pytest.mark.parametrize(
    ("rows", "refusal"),
    [
        ([*ROWS[:2], "S2,L1,a,data/4"], (69, "was replaced or removed meanwhile")),
        (["S1,L1,a,data/4"], (75, "someone has just changed")),
    ],
)
def test_a_source_that_someone_puts_during_the_upload_stays(
    tmp_path, servers, s3_proxy, rows, refusal
):
    def put_meanwhile(request):
        if request.method == "PUT" and request.path.endswith("files/4"):
            s3_proxy.handle = lambda later: later.forward()
            servers.lw("restore", "S2", "sample", theirs).ok()
            servers.lw("pin", "S2", "sample", "--off").ok()
        return request.forward()

    project = checkout(tmp_path, servers)
    project.put("S2", "sample", x="theirs")
    theirs = servers.record("sample", "S2")["attempt"]
    project.lw("import", "s.csv", "--work=sample", "--files=reads", "--rows=lane").ok()
    project.submit().ok()
    s3_proxy.handle = put_meanwhile
    sheet(project, *rows).submit("--prune", **s3_proxy.settings).fails(*refusal)
    assert project.cat("S2", "sample", "x") == "theirs"
