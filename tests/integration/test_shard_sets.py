"""Promise 8: the shards of a rerun appear together, or not at all."""

import json
from datetime import timedelta

import pytest

from tests.integration.test_shards import run_shards, shard
from tests.support.projects import Project
from tests.support.results import assert_only_named_objects_remain, collect_all

SAY = "echo {} > x"


def readable(site):
    return [path.read_text().strip() for path in sorted(site.inputs("w=x").rglob("x"))]


@pytest.mark.parametrize(("count", "version"), [(4, "1"), (3, "2")])
def test_a_rerun_that_fails_half_way_leaves_the_old_result(site, count, version):
    def rerun(index, script):
        return site.run("w", script, LW_WORK_VERSION=version, **shard(index, count))

    run_shards(site, "w", 3, SAY.format("old"))
    assert "staged" in rerun(0, SAY.format("new")).ok().stderr
    rerun(1, "exit 1").fails(1)
    site.lw("gc", "--delete").ok()
    assert readable(site) == ["old"] * 3
    assert f"a rerun has 1 of its {count} shards" in site.lw("status", "song").ok().stdout

    for index in range(1, count):
        rerun(index, SAY.format("new")).ok()
    collect_all(site).ok()
    assert readable(site) == ["new"] * count
    assert_only_named_objects_remain(site)


@pytest.mark.parametrize("has_a_result", [False, True])
def test_an_older_set_does_not_displace_a_newer_one(embedded, has_a_result):
    if has_a_result:
        embedded.run("w").ok()
    embedded.run("w", SAY.format("old"), **shard(0, 2)).ok()
    run_shards(embedded, "w", 3, SAY.format("new"))
    embedded.run("w", SAY.format("old"), **shard(1, 2)).ok()
    assert readable(embedded) == ["new"] * 3


def test_gc_gives_an_unfinished_set_seven_times_the_grace(embedded):
    def age_by(days):
        def change(document):
            (staged,) = document["_lw"]["staged"].values()
            staged["since"] -= timedelta(days=days)

        embedded.edit(change)
        return embedded.lw("gc", "--delete").ok().stdout

    run_shards(embedded, "w", 3, SAY.format("old"))
    embedded.run("w", **shard(0, 2)).ok()
    assert "retired" not in age_by(6)
    assert "retired 1 of 2 shards" in age_by(2)
    collect_all(embedded).ok()
    assert readable(embedded) == ["old"] * 3
    assert_only_named_objects_remain(embedded)


@pytest.mark.parametrize("force", [[], ["--force", "--resume"]])
def test_a_retry_runs_only_the_missing_shard(tmp_path, site, force):
    script = 'test ! -e "$HERE/fail-$LW_SHARD_INDEX"; cat in/source/x "$HERE/mood" > out/x'
    project = Project(tmp_path, site)
    project.write({"w": {"run": script, "shards": 4, "depends": {"source": "x"}}})
    (tmp_path / "mood").write_text("calm")
    project.put("song", x="1")
    project.submit("w", "song").ok()

    (tmp_path / "fail-2").touch()
    (tmp_path / "mood").write_text("glad")
    project.put("song", x="1" if force else "2")
    project.submit("w", "song", *force).fails(1, "in shard 2")
    assert (readable(site), len(project.ran())) == (["1calm"] * 4, 8)

    (tmp_path / "fail-2").unlink()
    for text in ("other", "1" if force else "2"):  # the same bytes, in another attempt
        project.put("song", x=text)
    assert "3 of its 4 shards stay" in project.submit("w", "song", *force).ok().stderr
    assert (readable(site), len(project.ran())) == (["1glad" if force else "2glad"] * 4, 1)
    assert len({json.dumps(site.record(f"w-{index}")["inputs"]) for index in range(4)}) == 1


def test_a_retry_keeps_no_shard_whose_objects_are_gone(tmp_path, embedded):
    script = 'test ! -e "$HERE/fail-$LW_SHARD_INDEX"; echo made > out/x'
    project = Project(tmp_path, embedded).write({"w": {"run": script, "shards": 2}})
    project.submit("w", "song").ok()
    (tmp_path / "fail-1").touch()
    project.submit("w", "song", "--force").fails(1, "again with --force")
    (tmp_path / "fail-1").unlink()
    for key in (key for key in embedded.object_keys("song/w-0/") if key.endswith("/x")):
        embedded.delete_object(key)
    project.submit("w", "song", "--force").ok()
    assert readable(embedded) == ["made"] * 2


def test_the_shards_of_a_first_result_are_never_of_two_recipes(tmp_path, embedded):
    def submit(word, failing):
        script = f"test $LW_SHARD_INDEX != {failing}; echo {word} > out/x"
        return project.write({"w": {"run": script, "shards": 2}}).submit("w", "song")

    project = Project(tmp_path, embedded)
    submit("old", failing=1).fails(1)
    submit("new", failing=0).fails(1)
    embedded.lw("get", "song", "w").fails(75, "1 of its 2 shards")
    submit("newer", failing=2).ok()
    assert readable(embedded) == ["newer"] * 2


def test_a_set_whose_last_shard_died_before_the_switch_runs_nothing(tmp_path, servers, mongo_proxy):
    project = Project(tmp_path, servers)
    project.write({"w": {"run": "echo old > out/x", "shards": 2}}).submit("w", "song").ok()
    project.write({"w": {"run": "echo new > out/x", "shards": 2}})
    is_switch = lambda message: b"works.w-0\0" in message and b"works.w-1\0" in message  # noqa: E731
    mongo_proxy.handle = lambda message, forward: None if is_switch(message) else forward()
    project.submit("w", "song", LW_RETRY_FOR="0", **mongo_proxy.settings).fails(69)
    assert (readable(servers), len(project.ran())) == (["old"] * 2, 4)

    project.submit("w", "song").ok()
    assert (readable(servers), project.ran()) == (["new"] * 2, [])


def with_metadata(size):
    return f"""printf '{{"a": "%0{size}d"}}' 0 > ../metadata.json"""


@pytest.mark.parametrize("is_rerun", [False, True])
def test_the_first_shard_says_that_they_cannot_all_fit(embedded, is_rerun):
    if is_rerun:
        embedded.run("w").ok()
    before = embedded.snapshot()
    embedded.run("w", with_metadata(4096), **shard(0, 10_000)).fails(65, "10,000 shards", "16 MiB")
    assert embedded.snapshot() == before
    embedded.run("w", with_metadata(20), **shard(0, 10_000)).ok()


def test_one_shard_may_hold_a_large_summary(embedded):
    embedded.run("w", with_metadata(500_000), **shard(0, 100)).ok()
    embedded.run("w", **shard(1, 100)).ok()
    embedded.run("all", with_metadata(500_000), **shard(0, 100)).ok()
    embedded.run("all", with_metadata(500_000), **shard(1, 100)).fails(65, "cannot fit")


def test_a_document_full_of_retired_entries_names_gc(embedded):
    embedded.run("w").ok()
    embedded.run("w").ok()

    def fill(document):
        (entry,) = document["_lw"]["retired"].values()
        entry["ballast"] = "x" * (16 * 2**20 - 4096)

    embedded.edit(fill)
    embedded.run("w").fails(65, "16 MiB", "Replaced results take", "lw gc --delete")
    collect_all(embedded).ok()
    embedded.run("w").ok()
