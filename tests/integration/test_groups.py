"""Gathers with `where` and `partial`, and of works that are skipped."""

import json

import pytest

from tests.support.projects import Project
from tests.support.served import Served

SOURCES = {
    "sample": {"sheet": "s.csv"},
    "group": {"sheet": "s.csv", "id": "group", "columns": []},
}
FIRST = {
    "depends": {"sample": {"metadata": []}},
    "env": {"VALUE": "${sample.value}"},
    "run": '[ "$VALUE" != bad ]; echo "$VALUE" > out/x',
}
JOIN = "cat in/first/*/x | paste -s > out/x"
SAMPLES = {"S1": ("a", 1), "S2": ("a", 2), "S3": ("a*", 3), "S4": ("a*", 4), "S5": ("c", 5)}


def pooled(**more):
    entry = {"where": {"sample.group": "${target}"}, "items": "x"} | more
    return {"depends": "group", "gather": {"first": entry}, "run": JOIN}


def save(project, **changes):
    rows = (f"{id},{row[0]},{row[1]}\n" for id, row in (SAMPLES | changes).items() if row)
    return project.save("s.csv", "id,group,value\n" + "".join(rows))


@pytest.fixture
def project(quick_path):
    return save(Project(quick_path))


def test_a_moved_sample_runs_only_its_two_groups(tmp_path, site):
    project = Project(tmp_path, site).write({"first": FIRST, "pooled": pooled()}, sources=SOURCES)
    assert "has no group on line 7" in save(project, S6=("", 6)).submit().ok().warnings
    project.ran()
    assert [project.cat(g, "pooled", "x") for g in ("a", "a*", "c")] == ["1\t2\n", "3\t4\n", "5\n"]

    save(project, S2=("c", 2), S6=("", 6))
    planned = project.submit("--dry-run").ok().stdout.splitlines()
    assert [line.partition(":")[0] for line in planned] == [
        *('sample on "S2"', 'pooled on "a"', 'pooled on "c"')
    ]
    project.submit().ok()
    assert project.ran() == ["pooled@a", "pooled@c"]
    assert project.cat("c", "pooled", "x") == "2\t5\n"

    # The records alone tell which groups a change concerns.
    save(project, S2=("c", 2), S6=("a*", 6)).submit("first").ok()
    (project.directory / "linkwork.yaml").unlink()
    stale = json.loads(project.lw("status", "--stale", "--json").ok().stdout)["targets"]
    assert [each["id"] for each in stale if "pooled" in each["works"]] == ["a*"]


def test_a_target_may_be_in_its_own_group_and_a_list_or_pattern_takes_several(project):
    peers = {"peers": {"work": "first", "where": {"sample.group": "${sample.group}"}, "items": "x"}}
    some = {"where": {"sample.group": ["c", "a*"], "sample.value": ["1", "3", "5"]}, "items": "x"}
    works = {
        "first": FIRST,
        "rank": {"gather": peers, "run": 'cat in/peers/*/x "$LW_INDIR"/gathered/peers.* > out/x'},
        "some": {"target": "all", "gather": {"first": some}, "run": JOIN},
    }
    project.write(works, sources=SOURCES).submit().ok()
    assert project.cat("S2", "rank", "x").splitlines()[:2] == ["1", "2"]
    assert project.cat("S5", "rank", "x").splitlines()[0] == "5"
    assert project.cat("all", "some", "x") == "1\t3\t5\n"
    assert set(Served(project).states("S2").values()) == {"current"}
    save(project, S6=("", 6), S7=("", 7)).submit("rank").fails(1, "2 of 7", "has an empty group")


def test_an_empty_group_fails_alone_and_a_sample_without_the_key_fails_all(project):
    work = pooled(where={"sample.group": "${target}", "sample.value": ["1", "3"]})
    project.write({"first": FIRST, "pooled": work}, sources=SOURCES)
    project.submit("pooled").fails(1, "1 of 3", 'nothing to gather on target "c"')
    project.put("odd", "sample", {"value": "1"}, x="")
    project.submit("pooled").fails(75, '"odd" has a sample that has no "group"')


def test_a_partial_gather_goes_without_what_failed_even_if_that_has_an_older_result(project):
    report = {
        "target": "all",
        "gather": {"first": {"items": "x", "partial": True}},
        "run": f'{JOIN}; cp "$LW_INDIR"/gathered/* out/',
    }
    last = {"depends": {"report": "x"}, "run": "cp in/report/x out/"}
    project.write({"first": FIRST, "report": report, "last": last}, sources=SOURCES).submit().ok()
    assert project.cat("all", "report", "first.failed") == ""
    project.ran()

    save(project, S2=("a", "bad")).submit("last").fails(1, "went without S2", '"first" failed')
    assert project.ran() == ["first@S2", "last@all", "report@all"]
    assert project.cat("all", "last", "x") == "1\t3\t4\t5\n"
    assert project.cat("all", "report", "first.failed") == "S2\n"
    assert "S2" not in project.cat("all", "report", "first.jsonl")
    because = {work: each["stale_because"] for work, each in project.status("all").items()}
    assert because == {"report": "it was made without first of S2", "last": "report is stale"}
    assert project.lw("debug", "all", "report", "--", "ls", "in/first").ok().stdout.split() == [
        *("S1", "S3", "S4", "S5")
    ]

    project.submit().fails(1, "went without S2")
    assert project.ran() == ["first@S2"]
    save(project).submit().ok()
    assert (project.ran(), project.cat("all", "last", "x")) == ([], "1\t2\t3\t4\t5\n")


def test_without_partial_or_without_any_member_left_it_does_not_run(project):
    works = {"first": FIRST, "whole": pooled(), "part": pooled(partial=True)}
    save(project, S1=("a", "bad"), S5=("c", "bad")).write(works, sources=SOURCES).submit().fails(1)
    assert [each for each in project.ran() if "first" not in each] == [
        "part@a",
        "part@a*",
        "whole@a*",
    ]


def test_skipped_members_are_left_out_and_a_gather_of_none_is_skipped(project):
    both = {"first": {"where": {"sample.group": "${target}"}, "items": "x?"}, "sample@S*": []}
    works = {
        "first": FIRST | {"when": {"sample.value": ["1", "3", "4"]}},
        "pooled": pooled(),
        "lenient": {"depends": "group", "gather": both, "run": 'cp "$LW_INDIR"/gathered/* out/'},
    }
    project.write(works, sources=SOURCES).submit().ok()
    assert project.cat("a", "pooled", "x") == "1\n"
    project.lw("ls", "c", "pooled").fails(65, "each member of first@* where sample.group is")
    assert project.cat("c", "lenient", "first.jsonl") == ""
    assert "nothing to do" in project.submit().ok().stderr

    project.ran()
    save(project, S5=("c", 1), S1=("a", 2)).submit("pooled").ok()
    assert project.ran() == ["first@S5", "pooled@c"]
    project.lw("ls", "a", "pooled").fails(65, "is skipped")


def test_all_groups_are_found_in_a_few_scans(project):
    rows = "".join(f"S{number},g{number // 2},1\n" for number in range(60))
    project.write({"first": FIRST, "pooled": pooled()}, sources=SOURCES)
    project.save("s.csv", f"id,group,value\n{rows}")
    for _ in ("first run", "nothing to do"):
        told = project.submit(LW_LOG_LEVEL="debug").ok().stderr
        assert 0 < told.count("ORDER BY id") < 20
