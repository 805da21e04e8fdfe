"""One result over many targets, and the table of them."""

import csv
import io
import json

import pytest

from linkwork.model.definition import Definition
from linkwork.model.wiring import Gather, Wiring
from tests.integration.test_shards import shard
from tests.support.engine import World, definition
from tests.support.projects import Project
from tests.support.sites import LocalSite

WORKS = {
    "first": {
        "depends": {"source": "x"},
        "run": "grep -q '^[0-9]' in/source/x; head -c1 in/source/x > out/x",
    },
    "report": {"gather": {"first@S*": "x"}, "run": "cat in/first/*/x > out/x"},
    "final": {"depends": {"report@all": "x", "first": "x"}, "run": "cat in/*/x > out/x"},
}


@pytest.fixture
def project(quick_path):
    made = Project(quick_path).write(WORKS)
    for target, text in {"S1": "1", "S2": "2", "other": "9"}.items():
        made.put(target, x=text)
    return made


def report(project):
    project.submit("report", "all").ok()
    return project.ran(), project.cat("all", "report", "x")


def why_stale(project):
    return project.status("all")["report"]["stale_because"]


def test_a_report_follows_its_members(project):
    plan = project.submit("report", "all", "--dry-run").ok().stdout.splitlines()
    assert [line.partition(":")[0] for line in plan] == [
        'first on "S1"',
        'first on "S2"',
        'report on "all"',
    ]
    assert report(project) == (["first@S1", "first@S2", "report@all"], "12")
    assert (why_stale(project), report(project)) == (None, ([], "12"))

    project.put("S3", x="3")
    assert why_stale(project) == "first@S3 has no result"
    assert report(project) == (["first@S3", "report@all"], "123")

    project.put("S1", x="10")
    assert (why_stale(project), report(project)) == ("first@S1 is stale", (["first@S1"], "123"))
    project.put("S1", x="4")
    project.submit("first", "S1").ok()
    assert why_stale(project) == "a member of first@S* was replaced"
    assert report(project) == (["first@S1", "report@all"], "423")

    project.lw("rm", "S2", "--yes").ok()
    assert why_stale(project) == "first@S* has 2 members, not 3"
    assert report(project) == (["report@all"], "43")
    project.lw("rm", "S3", "first", "--yes").ok()
    assert report(project) == (["first@S3"], "43")


def test_force_reruns_the_report_alone(project):
    report(project)
    project.put("S3", x="3")
    project.submit("report", "all", "--force").ok()
    assert project.ran() == ["first@S3", "report@all"]


def test_a_failed_member_stops_the_report_and_no_other_member(project):
    project.put("S0", x="bad")
    project.submit("report", "all").fails(1, '"first" failed on "S0"', "2 done")
    assert project.ran() == ["first@S0", "first@S1", "first@S2"]
    project.put("S0", x="0")
    assert report(project) == (["first@S0", "report@all"], "012")


def test_a_fan_in_and_out_again(project):
    project.submit("final", "--match", "S*").ok()
    assert project.ran() == ["final@S1", "final@S2", "first@S1", "first@S2", "report@all"]
    project.put("S2", x="5")
    project.submit("final", "S1").ok()
    assert project.cat("S1", "final", "x") == "115"


def test_no_member_is_an_error(project):
    project.write({"report": {"gather": "source@T*", "run": "true"}})
    project.submit("report", "all").fails(75, "nothing to gather", '"T*"')


def test_a_plain_step_gathers(site):
    def gather(script="true", items="x;y?"):
        return site.run("w", script, LW_TARGET_ID="s-all", LW_GATHER=f"\r\n w@s*={items}\r\n")

    gather().fails(75, "nothing to gather")
    site.put("s/1", "w", {"x": "1", "z": ""}, {"n": 1})
    site.add_plain_record("w", {"x": b"p"}, target="s-plain")
    in_shards = {"LW_TARGET_ID": "s", "LW_MATRIX": "M: [a, b]"}
    site.run("w", "echo $M > x", **shard(0, 2, **in_shards)).ok()
    gather().fails(75, "incomplete on s.")
    site.run("w", "echo $M > x", **shard(1, 2, **in_shards)).ok()
    gather(items="z").fails(65, '"z"', 'target "s"', "published: x")

    for _ in range(2):  # the second time it has the work itself, and is still no member
        shown = gather("cd $LW_INDIR; cat gathered/w.jsonl; find artifacts -type f").ok().stdout
        lines, files = shown.splitlines()[:4], shown.splitlines()[4:]
        assert [tuple(json.loads(line).values()) for line in lines] == [
            ("s", 0, {"M": "a"}, {}),
            ("s", 1, {"M": "b"}, {}),
            ("s-plain", None, {}, {}),
            ("s/1", None, {}, {"n": 1}),
        ]
        assert set(files) == {f"artifacts/w/{at}/x" for at in ("s/0", "s/1", "s-plain", "s%2F1")}
    (gathered,) = site.record("w", "s-all")["gathered"]
    assert (gathered["pattern"], gathered["count"]) == ("s*", 3)
    assert site.lw("status", "--stale", "--plain").ok().stdout == ""
    site.put("s/1", "w", {"x": "1", "z": "not gathered"}, {"n": 1})
    assert site.lw("status", "--stale", "--plain").ok().stdout == "s-all\n"


def reads_for(directory, count):
    """Of documents, while each member is made, gathered, and made into something from that."""
    gathers = Wiring(gathers=(Gather("a", "t*"),))
    world = World(
        LocalSite(directory),
        definition("a", "source"),
        Definition("joint", "1", gathers, None, {}),
        definition("final", "joint@all"),
    )
    targets = [f"t{number}" for number in range(count)]
    for target in targets:
        world.commit(target, "source", 1)
    submitter = world.settle(world.submit("final", *targets, max_runs=3))
    assert (len(world.started), submitter.errors) == (2 * count + 1, [])
    return submitter.reads


def test_planning_grows_with_the_members_and_not_with_their_square(quick_path):
    few, many = (reads_for(LocalSite(quick_path).scratch(), count) for count in (10, 60))
    assert many <= 6.6 * few


def test_a_table_has_a_row_for_each_target_and_shard(site):
    nasty = ["=1+1", " @x", "-2+3", "\t=1", "a;=1"]
    site.put("=t", "w", {"x": ""}, {"target": "own", "-5": -5, **{text: text for text in nasty}})
    for index in range(2):
        script = """echo '{"M": "-1.5", "deep": {"a": [1]}}' > ../metadata.json"""
        site.run("w", script, LW_MATRIX="M: [007, b]", **shard(index, 2)).ok()
    site.run("w", LW_TARGET_ID="half", **shard(0, 2)).ok()
    site.run("w-x", LW_TARGET_ID="else").ok()

    as_json = site.lw("table", "w", "--json").ok()
    rows = json.loads(as_json.stdout)
    assert "half" in as_json.warnings
    assert list(rows[0]) == [
        "target",
        "shard",
        "M",
        "metadata.target",
        "-5",
        *nasty,
        "metadata.M",
        "deep",
        "state",
    ]
    assert [(row["target"], row["shard"], row["M"]) for row in rows] == [
        *(("=t", None, None), ("song", 0, "007"), ("song", 1, "b"))
    ]
    header, first, second, _ = csv.reader(io.StringIO(site.lw("table", "w", "--csv").ok().stdout))
    inert = ["-5", "'=1+1", "' @x", "'-2+3", "'\t=1", "a;=1"]
    assert (header[4:10], first[4:10], first[0]) == (inert, inert, "'=t")
    assert second[-3:] == ["-1.5", '{"a": [1]}', "current"]
    assert site.lw("table", "w", "--match=s*").ok().stdout.splitlines()[1].split()[:3] == [
        "song",
        "0",
        "007",
    ]
    site.lw("table", "w", "--match=x*").fails(65, "no target")
