"""Promises 10 and 11: a program runs if, and only if, what it is given is new."""

import json
from datetime import UTC, datetime

import pytest

from tests.support.projects import Project
from tests.support.results import collect_all

SAY = 'echo "$V" > out/v'


@pytest.fixture
def project(tmp_path, site):
    return Project(tmp_path, site)


@pytest.fixture
def local(tmp_path, embedded):
    return Project(tmp_path, embedded)


def sweep(project, values, run=SAY):
    project.write({"w": {"matrix": {"V": list(values)}, "run": run}})
    said = project.submit("w", "t", LW_LOG_FORMAT="text").ok().stderr
    assert [project.cat("t", "w", f"{n}/v").strip() for n in range(len(values))] == list(values)
    return len(project.ran()), said


def why(project, work):
    return project.status("t")[work]["stale_because"]


def history(project, work="w"):
    return json.loads(project.lw("history", "t", work, "--json").ok().stdout)["results"]


def test_a_new_value_runs_one_shard_and_an_old_one_none(project, site):
    assert sweep(project, "bc")[0] == 2
    ran, said = sweep(project, "abc")
    assert (ran, "1 ran, 2 kept, 0 from the history" in said) == (1, True)
    objects = site.object_keys()
    assert sweep(project, "cb")[0] == 0
    ran, said = sweep(project, "abc")
    assert (ran, "0 ran, 2 kept, 1 from the history" in said) == (0, True)
    assert site.object_keys() == objects
    assert [row["V"] for row in json.loads(project.lw("table", "w", "--json").ok().stdout)] == [
        *"abc"
    ]


def test_gc_takes_a_shard_only_when_no_kept_result_has_it(project, site):
    for values in ("ab", "bc", "cd"):
        sweep(project, values)
    project.lw("gc", "--grace=0", "--keep=1", "--delete").ok()
    earlier = history(project)[1]["id"]
    assert project.cat("t", "w", "0/v", "--attempt", earlier) == "b\n"
    assert sweep(project, "abcd")[0] == 1
    collect_all(site).ok()
    project.lw("verify", "--read").ok()
    assert (
        len({key.rpartition("/files/")[0] for key in site.object_keys() if "/files/" in key}) == 4
    )
    assert (site.document("t")["_lw"]["retired"], len(history(project))) == ({}, 1)


def test_a_program_that_reads_its_index_has_it_in_its_key(local):
    look = f"{SAY}; env | grep -c '^LW_SHAR[D]' > out/n || true"
    sweep(local, "ab", look)
    assert local.cat("t", "w", "1/n") == "0\n"
    reads = f'{SAY}; echo "$LW_SHARD_INDEX/$LW_SHARDS" > out/i'
    sweep(local, "ab", reads)
    assert (sweep(local, "abc", reads)[0], local.cat("t", "w", "1/i")) == (3, "1/3\n")


def test_a_new_lane_runs_that_lane_in_each_step(project):
    project.write(
        {
            "align": {
                "depends": {"source": "*.fq"},
                "split": "source",
                "run": "cat in/*/* > out/x",
            },
            "sort": {"depends": {"align": "x"}, "split": "align", "run": "cp in/align/0/x out/"},
            "merge": {"depends": {"sort": "x"}, "run": "cat in/sort/*/x > out/x"},
        }
    )
    project.put("t", **{"2.fq": "2", "3.fq": "3"})
    project.submit("merge", "t").ok()
    project.ran()
    project.put("t", **{"1.fq": "1", "2.fq": "2", "3.fq": "3"})
    assert why(project, "align") == "1.fq of source appeared"
    project.submit("merge", "t").ok()
    assert (project.ran(), project.cat("t", "merge", "x")) == (
        ["align@t", "merge@t", "sort@t"],
        "123",
    )


def test_an_edit_that_is_undone_runs_nothing(project):
    def submit(word):
        works = {
            "a": {
                "run": f'echo {word} > out/x; echo \'{{"n": "{word}"}}\' > $LW_OUTDIR/metadata.json'
            }
        }
        project.write(works | {"b": {"depends": {"a": "x"}, "run": "cp in/a/x out/"}})
        project.submit("b", "t").ok()
        return project.ran(), project.cat("t", "b", "x"), project.status("t")["a"]["metadata"]

    assert submit("one") == (["a@t", "b@t"], "one\n", {"n": "one"})
    assert submit("two") == (["a@t", "b@t"], "two\n", {"n": "two"})
    assert submit("one") == ([], "one\n", {"n": "one"})
    assert [each["current"] for each in history(project, "b")] == [True, False]
    assert "usage" in project.status("t")["a"]


def test_a_file_that_is_not_selected_changes_nothing(tmp_path, servers, s3_proxy):
    project = Project(tmp_path, servers)
    project.write({"w": {"depends": {"source": "x"}, "run": "cp in/source/x out/"}})
    project.put("t", x="1", notes="old")
    project.submit("w", "t").ok()
    project.put("t", x="1", notes="new")
    assert why(project, "w") is None
    before = servers.document("t")
    project.submit("w", "t", "--dry-run").ok()
    assert servers.document("t") == before
    project.submit("w", "t").ok()
    # That submit has written it down, so the next needs no manifest.
    project.submit("w", "t", **s3_proxy.settings).ok()
    assert (project.ran(), len(history(project)), s3_proxy.requests) == (["w@t"], 1, [])

    project.put("t", x="2", notes="newer")
    assert why(project, "w") == "x of source changed"
    project.put("t", metadata={"a": 1}, x="1")
    assert why(project, "w") == "the metadata of source changed"


def test_a_work_that_only_a_value_names_gives_only_that(local):
    work = {"env": {"Q": "${source.q}"}, "run": 'cat "$LW_INDIR/workflow.json" > out/seen'}
    local.write({"w": work})
    for metadata, runs in (({"q": 1, "r": 1}, 1), ({"q": 1, "r": 2}, 0), ({"q": 2, "r": 2}, 1)):
        local.put("t", metadata=metadata, x="")
        local.submit("w", "t").ok()
        assert len(local.ran()) == runs
    assert json.loads(local.cat("t", "w", "seen")) == {"id": "t", "works": {}, "metadata": {}}
    local.write({"w": work | {"depends": "source"}}).submit("w", "t").ok()
    assert json.loads(local.cat("t", "w", "seen"))["metadata"] == {"source": {"q": 2, "r": 2}}


def test_a_program_sees_the_same_whatever_its_key_leaves_out(local):
    def seen(version, metadata, patterns):
        (local.here / "x").write_text("")
        for target in ("t", "a1", "b1"):
            names = ["--target", target, "--work=source", f"--version={version}", "--metadata=-"]
            local.lw("put", *names, local.here / "x", stdin=json.dumps(metadata).encode()).ok()
        run = 'cat "$LW_INDIR"/workflow.json "$LW_INDIR"/gathered/* > out/seen'
        local.write({"w": {"depends": "source", "gather": patterns, "run": run}})
        local.submit("w", "t", "--force").ok()
        return local.cat("t", "w", "seen")

    first = seen("1", {"a": 1, "b": {"c": 2, "d": 3}}, ["source@a*", "source@b*"])
    assert seen("2", {"b": {"d": 3, "c": 2}, "a": 1}, ["source@b*", "source@a*"]) == first
    assert first.count('"target"') == 2


def test_links_are_split_in_order_of_name(tmp_path, servers):
    project = Project(tmp_path, servers)
    run = 'cat in/source/* > out/x; [ "$(cat out/x)" = a ] || [ -e "$HERE/mended" ]'
    project.write({"w": {"depends": {"source": "*"}, "split": "source", "run": run}})

    def link(*names):
        urls = [f"s3://{servers.bucket}/data/{name}" for name in names]
        project.lw("put", "--target=t", "--work=source", f"--version={names[0]}", *urls).ok()

    for name in "ab":
        servers.put_object(f"data/{name}", name.encode())
    link("a", "b")
    project.submit("w", "t").fails(1)
    link("b", "a")
    (project.here / "mended").touch()
    project.submit("w", "t").ok()
    assert [project.cat("t", "w", f"{index}/x") for index in range(2)] == ["a", "b"]


@pytest.mark.parametrize(
    "withdrawal", [["submit", "--local", "--force", "w", "t"], ["rm", "t", "w", "--yes"]]
)
def test_force_and_rm_withdraw_earlier_results(local, withdrawal):
    sweep(local, "a")
    sweep(local, "b")
    local.lw(*withdrawal).ok()
    local.ran()
    assert sweep(local, "a")[0] == 1
    local.lw("restore", "t", "w", history(local)[-1]["id"]).ok()


def test_a_damaged_result_is_not_taken_back(local, embedded):
    sweep(local, "ab")
    lost = embedded.record("w-0", "t")["prefix"] + "files/v"
    sweep(local, "c")
    embedded.delete_object(lost)
    ran, said = sweep(local, "ab")
    assert (ran, "is missing" in said) == (1, True)


def test_the_shards_of_a_failed_run_serve_the_next_matrix(local):
    run = f'{SAY}; [ "$V" != x ]'
    for good, failing, mended in (("", "abx", "ab"), ("ab", "cdx", "dc")):
        local.write({"w": {"matrix": {"V": list(failing)}, "run": run}}).submit("w", "t").fails(1)
        assert len(local.ran()) == 3
        assert not good or local.cat("t", "w", "0/v") == "a\n"
        assert sweep(local, mended, run)[0] == 0


def test_restore_moves_no_bytes(project, site):
    sweep(project, "ab")
    sweep(project, "bc")
    objects, earlier = site.object_keys(), history(project)[1]["id"]
    project.lw("restore", "t", "w", earlier).ok()
    assert (site.object_keys(), history(project)[0]["id"]) == (objects, earlier)
    collect_all(site).ok()
    assert [project.cat("t", "w", f"{n}/v") for n in range(2)] == ["a\n", "b\n"]
    project.lw("pin", "t", "w", "--off").ok()
    assert why(project, "w") == "its matrix changed"


def test_accept_lets_a_result_stand_while_it_is_the_result(project):
    def write(comment, **more):
        work = {"depends": {"source": "x"}, "run": f"cp in/source/x out/ # {comment}"} | more
        return project.write({"w": work, "next": {"depends": {"w": "x"}, "run": "cp in/w/x out/"}})

    project.put("t", x="1")
    write("old").submit("next", "t").ok()
    project.ran()
    write("new").lw("accept", "w", "--match", "*", "--local").ok()
    project.submit("next", "t").ok()
    assert "current, accepted" in project.lw("status", "t", "--local").ok().stdout
    project.put("t", x="1", notes="")
    project.submit("next", "t").ok()
    assert project.ran() == []

    write("newer", shards=2).lw("accept", "w", "t", "--local").fails(65, "shards differ")
    write("newer", version=2).lw("accept", "w", "t", "--local").fails(65, "version")
    project.put("t", x="2")
    write("newer").lw("accept", "w", "t", "--local").fails(65, "inputs have changed")
    project.lw("accept", "next", "t", "--local").fails(65, '"w" is stale')
    write("new").submit("w", "t").ok()
    project.put("t", x="1")
    project.submit("w", "t").ok()
    assert project.ran() == ["w@t", "w@t"]


def test_a_stale_dependency_that_is_not_defined_here_stops_the_submit(local):
    align = {"depends": {"source": "x"}, "run": "cp in/source/x out/"}
    call = {"depends": {"align": "x"}, "run": "cp in/align/x out/"}
    local.put("t", x="1")
    local.write({"align": align, "call": call}).submit("call", "t").ok()
    local.write({"mapped": align, "call": call}).submit("call", "t").ok()
    local.put("t", x="2")
    assert why(local, "call") == "align is stale"
    local.submit("call", "t").fails(75, '"align"', "is stale", "source was replaced")
    local.lw("pin", "t", "align").ok()
    local.submit("call", "t").ok()


def test_a_run_that_cannot_fit_is_refused_once_before_it_starts(local):
    def write(comment):
        run = f'printf \'{{"k": "%0900000d"}}\' 0 > $LW_OUTDIR/metadata.json # {comment}'
        return local.write({"w": {"shards": 7, "run": run}})

    write("old").submit("w", "t").ok()
    local.ran()
    assert write("new").submit("w", "t").fails(1, "16 MiB").count("cannot fit") == 1

    names = [f"a-rather-long-name-of-a-source-{letter}" for letter in "abcdefg"]
    for name in names:
        local.put("u", name, x="")
    local.write({"w": {"shards": 10_000, "depends": names, "run": "true"}})
    assert local.submit("w", "u").fails(1, "16 MiB").count("cannot fit") == 1
    assert local.ran() == []


def test_the_bytes_of_a_plain_record_count(project, site):
    project.write({"w": {"depends": {"a": "x"}, "run": "cp in/a/x out/"}})
    for year, content in ((2024, b"old"), (2025, b"new")):
        site.add_plain_record("a", {"x": content}, "t", updated=datetime(year, 1, 1, tzinfo=UTC))
        project.submit("w", "t").ok()
        assert project.cat("t", "w", "x") == content.decode()


def test_a_removed_result_is_judged_by_its_keys_too(local):
    split = {"depends": {"source": "x"}, "split": "source", "run": "cp in/source/x out/"}
    local.write({"a": split, "b": {"depends": {"a": "x"}, "run": "cp in/a/0/x out/"}})
    local.put("t", x="1")
    local.submit("b", "t").ok()
    local.lw("rm", "t", "a", "--yes").ok()
    local.ran()
    local.put("t", x="1", notes="")
    local.submit("b", "t").ok()
    assert local.ran() == []
    local.put("t", x="2")
    assert why(local, "b") == "a is stale (removed, and x of source changed)"
    local.submit("b", "t").ok()
    assert (local.ran(), local.cat("t", "b", "x")) == (["a@t", "b@t"], "2")


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_lone_shard_is_not_a_work_without_shards(local, is_removed):
    whole = {"depends": {"source": "x"}, "run": "cp in/source/x out/"}
    reader = {"depends": {"a": "x"}, "run": "find in/a -type f > out/x"}
    local.put("t", x="1")
    for layout, path in (({}, "in/a/x"), ({"split": "source"}, "in/a/0/x"), ({}, "in/a/x")):
        local.write({"a": whole | layout, "b": reader})
        local.submit("b", "t").ok()
        assert local.cat("t", "b", "x").strip() == path
        if is_removed:
            local.lw("rm", "t", "a", "--yes").ok()
