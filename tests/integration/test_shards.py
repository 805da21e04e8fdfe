"""The indexes of an Indexed Job, as one work."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.results import assert_only_named_objects_remain, collect_all
from tests.support.trees import describe

LIST_INPUTS = 'cd "$LW_INDIR/artifacts/a"; find . -mindepth 1 -empty > "$OLDPWD/seen"'


def shard(index, count, **settings):
    return {"JOB_COMPLETION_INDEX": index, "LW_SHARDS": count} | settings


def run_shards(site, work, count, script="echo $LW_SHARD_INDEX/$LW_SHARDS > x", **settings):
    for run in [site.run(work, script, **shard(i, count, **settings)) for i in range(count)]:
        run.ok()


def test_shards_commit_apart_and_arrive_together(site):
    site.pod("w", **shard(0, 2)).ran("echo $LW_SHARD_INDEX/$LW_SHARDS > x").publish().ok()
    site.run("next", LW_DEPENDS="w").fails(75, "1 of its 2 shards")
    site.lw("get", "song", "w").fails(75, "1 of its 2 shards")
    last = site.pod("w", **shard(1, 2))
    last.ran("echo $LW_SHARD_INDEX/$LW_SHARDS > x; touch rare").publish().ok()

    assert site.record("w-1")["shard"] == {"index": 1, "count": 2}
    inputs = site.inputs("w=x;rare") / "w"
    assert sorted(describe(inputs)) == ["0", "0/x", "1", "1/rare", "1/x"]
    assert [(inputs / f"{index}/x").read_text() for index in (0, 1)] == ["0/2\n", "1/2\n"]
    assert site.lw("cat", "song", "w", "1/x").ok().stdout == "1/2\n"


def test_an_item_names_what_is_inside_the_shards(embedded):
    script = "n=$((LW_SHARD_INDEX + 1)); mkdir $n; touch $n/tile log"
    run_shards(embedded, "w", 2, script, LW_OUTPUTS="*")
    assert sorted(describe(embedded.inputs("w=1/") / "w")) == ["0", "0/1", "0/1/tile"]
    embedded.run("next", LW_DEPENDS="w=0/").fails(65, '"0/"', "1/, 2/, log")
    run_shards(embedded, "empty", 2, "")
    embedded.run("next", LW_DEPENDS="empty=*").fails(65, '"*"')


@pytest.mark.parametrize(
    ("item", "got"),
    [("x", ["0", "0/x", "1", "1/x"]), ("1/x", ["1", "1/x"]), ("1", ["1", "1/x", "1/y"])],
)
def test_get_also_takes_paths_as_ls_shows_them(embedded, item, got):
    run_shards(embedded, "w", 2, "touch x y")
    embedded.lw("get", "song", "w", item, "--output=got").ok()
    assert sorted(describe(embedded.directory / "got")) == got


def test_a_sharded_work_is_one_row_and_one_input(embedded):
    run_shards(embedded, "w", 3)
    embedded.run("next", LW_DEPENDS="w").ok()
    assert [read["work"] for read in embedded.record("next")["inputs"]] == ["w"]
    _, first, second = embedded.lw("status", "song").ok().stdout.splitlines()
    assert (first.split()[0], "in 3 shards" in first, second.split()[0]) == ("w", True, "next")

    run_shards(embedded, "w", 3)
    works = json.loads(embedded.lw("status", "song", "--json").ok().stdout)["works"]
    assert (works["next"]["stale"], len(works["w"]["shards"])) == (True, 3)
    embedded.lw("rm", "song", "w", "--yes").ok()
    assert list(embedded.document()["works"]) == ["next"]


@pytest.mark.parametrize("count", [2, 9])
def test_split_deals_each_file_to_exactly_one_shard(embedded, count):
    embedded.run("a", "mkdir -p d/e d/empty; touch 1 2 3 d/4 d/e/5 d/e/6", LW_OUTPUTS="d").ok()
    run_shards(embedded, "w", count, LIST_INPUTS, LW_DEPENDS="a=*", LW_SPLIT="a")

    shares = [path.read_text().split() for path in embedded.inputs("w=seen").rglob("seen")]
    dealt = sorted(name.removeprefix("./") for share in shares for name in share)
    assert dealt == ["1", "2", "3", "d/4", "d/e/5", "d/e/6", "d/empty"]
    assert max(map(len, shares)) - min(map(len, shares)) == 1


@pytest.mark.parametrize("change", ["version", "input"])
def test_shards_that_disagree_are_not_complete(embedded, change):
    """A store of format 1 can hold such shards. Today's commit stages the odd one."""
    embedded.run("a").ok()
    run_shards(embedded, "w", 2, LW_DEPENDS="a")
    odd = {"version": "2"} if change == "version" else {"inputs": []}
    embedded.edit(lambda document: document["works"]["w-0"].update(odd))
    embedded.run("next", LW_DEPENDS="w").fails(75, "differ")


def test_the_newest_record_decides_how_many_shards_there_are(embedded):
    run_shards(embedded, "w", 3)
    run_shards(embedded, "w", 2)
    assert sorted(describe(embedded.inputs("w=x") / "w")) == ["0", "0/x", "1", "1/x"]
    embedded.run("w", "echo whole > x").ok()
    assert embedded.read("w", "x") == b"whole\n"
    collect_all(embedded).ok()
    assert list(embedded.document()["works"]) == list(embedded.document()["metadata"]) == ["w"]
    assert_only_named_objects_remain(embedded)


def test_a_record_dated_in_the_future_does_not_hide_the_shards(site):
    site.add_plain_record("w", {"x": b"old"}, updated=datetime.now(UTC) + timedelta(hours=2))
    run_shards(site, "w", 1)
    assert sorted(describe(site.inputs("w=x") / "w")) == ["0", "0/x"]


def test_an_earlier_attempt_in_other_shards_removes_nothing(embedded):
    earlier = embedded.pod("w").ran("touch x")
    run_shards(embedded, "w", 2)
    earlier.publish().ok()
    assert sorted(describe(embedded.inputs("w=x") / "w")) == ["0", "0/x", "1", "1/x"]


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"JOB_COMPLETION_INDEX": 0}, "overwrite each other"),
        ({"LW_SHARDS": 2}, "Indexed"),
        (shard(2, 2), "from 0 to 1"),
        (shard(0, 2, LW_SPLIT="a"), "LW_SPLIT"),
        ({"LW_SPLIT": "a", "LW_DEPENDS": "a=*"}, "LW_SPLIT needs LW_SHARDS"),
    ],
)
def test_shard_settings_that_do_not_fit(embedded, settings, phrase):
    embedded.run("w", **settings).fails(78, phrase)


def test_zero_shards_means_a_target_for_each_index(embedded):
    assert embedded.run("w", 'echo "[$LW_SHARDS]"', **shard(3, 0)).ok().stdout == "[]\n"
    assert list(embedded.document()["works"]) == ["w"]
