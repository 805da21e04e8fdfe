"""`lw history`, `--attempt`, `lw restore` and `lw gc --keep`."""

import json
import tarfile

import pytest

from tests.integration.test_format_1 import FIXTURE, TARGET
from tests.integration.test_shards import run_shards, shard
from tests.support.faults import error, inject
from tests.support.projects import Project
from tests.support.results import collect_all, labelled, read_label
from tests.support.trees import describe

pytestmark = pytest.mark.slow


def history(site, work="w", target="song"):
    return json.loads(site.lw("history", target, work, "--json").ok().stdout)["results"]


def publish(site, *labels):
    for label in labels:
        site.run("w", labelled(label), LW_OUTPUTS="d/", LW_WORK_VERSION=label).ok()


def test_replaced_results_are_listed_and_readable_until_gc(site):
    publish(site, "1", "2", "3")
    listed = history(site)
    assert [(each["version"], each["current"]) for each in listed] == [
        *(("3", True), ("2", False), ("1", False))
    ]
    first = site.lw("history", "song", "w").ok().stdout.splitlines()[-1].split()[0]
    assert site.lw("cat", "song", "w", "d/f", "--attempt", first).ok().stdout == "1\n"
    assert "d/f" in site.lw("ls", "song", "w", "--attempt", listed[0]["id"]).ok().stdout
    site.lw("get", "song", "w", "x", "--attempt", listed[1]["id"]).ok()
    assert (site.directory / "x").read_text() == "2\n"

    site.lw("gc", "--grace=0", "--keep=1", "--delete").ok()
    assert history(site) == listed[:2]
    site.lw("cat", "song", "w", "x", "--attempt", first).fails(65, "lw gc", listed[1]["id"][:12])
    site.lw("cat", "song", "w", "x", "--attempt=").fails(65)
    collect_all(site).ok()
    assert history(site) == listed[:1]


def test_restore_brings_the_same_attempt_back_and_pins_it(site):
    script = """mkdir -p d/e; echo 1 > d/f; chmod +x d/f; ln -s f d/l; seq 300000 > big
        echo '{"path": "x", "n": [1.5, 9007199254740993], "$ref": "a", "$id": 1}' \\
            > ../metadata.json"""
    site.run("a").ok()
    site.run("w", script, LW_OUTPUTS="d", LW_DEPENDS="a").ok()
    old, tree = site.record("w"), describe(site.inputs("w=*") / "w")
    publish(site, "2")
    site.lw("restore", "song", "w", old["attempt"][:8]).ok()
    collect_all(site).ok()

    new = site.record("w")
    differing = {name for name in new if new[name] != old.get(name)}
    assert differing == {"started", "updated", "run", "pinned"}
    assert describe(site.inputs("w=*") / "w") == tree


def test_rm_can_be_undone_but_keep_does_not_spare_it(embedded):
    publish(embedded, "1")
    embedded.lw("rm", "song", "--yes").ok()
    embedded.lw("restore", "song", "w", history(embedded)[0]["id"]).ok()
    assert read_label(embedded) == "1"
    embedded.lw("rm", "song", "w", "--yes").ok()
    embedded.lw("gc", "--grace=0", "--keep=5", "--delete").ok()
    assert embedded.object_keys() == []


@pytest.mark.parametrize("version", ["1", "2"], ids=["shard by shard", "together"])
def test_a_sharded_result_has_one_id(embedded, version):
    run_shards(embedded, "w", 3, "echo old$LW_SHARD_INDEX > x")
    (old,) = history(embedded)
    for index in (1, 1, 0, 2):
        embedded.run("w", "echo new > x", LW_WORK_VERSION=version, **shard(index, 3)).ok()
    embedded.lw("gc", "--grace=0", "--keep=1", "--delete").ok()
    assert [each["id"] for each in history(embedded)[1:]] == [old["id"]]
    assert embedded.lw("cat", "song", "w", "1/x", "--attempt", old["id"]).ok().stdout == "old1\n"

    embedded.lw("restore", "song", "w", old["id"]).ok()
    restored = history(embedded)[0]
    assert (restored["digest"], restored["pinned"]) == (old["digest"], True)


def test_dependants_follow_a_restored_result(quick_path):
    def make(word):
        works = {"a": {"run": f"echo {word} > out/x"}}
        project.write(works | {"b": {"depends": {"a": "x"}, "run": "cp in/a/x out/"}})
        project.submit("b", "t").ok()
        return project.ran(), project.cat("t", "b", "x").strip()

    project = Project(quick_path)
    make("good")
    make("bad")
    project.lw("restore", "t", "a", history(project, "a", "t")[1]["id"]).ok()
    assert make("bad") == ([], "good")
    project.lw("pin", "t", "a", "--off").ok()
    assert make("good") == ([], "good")


def test_what_the_first_release_stored_can_be_restored(embedded, tmp_path):
    def both_works():
        inputs = embedded.inputs("make=*\nsplit=*", LW_TARGET_ID=TARGET)
        return [describe(root) for root in (inputs / "make", *sorted(inputs.glob("split/*")))]

    with tarfile.open(FIXTURE / "store.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    before = both_works()
    metadata = embedded.document(TARGET)["metadata"]
    for work in ("make", "split"):
        embedded.run(work, LW_TARGET_ID=TARGET).ok()
        embedded.lw("restore", TARGET, work, history(embedded, work, TARGET)[1]["id"]).ok()
    assert both_works() == before
    assert embedded.document(TARGET)["metadata"] == metadata


def test_what_gc_has_begun_to_delete_is_not_offered(servers, s3_proxy):
    publish(servers, "1", "2")
    inject(s3_proxy, error(403, "AccessDenied"), "DELETE", "manifest")
    collect_all(servers, **s3_proxy.settings).fails(78)
    assert [each["version"] for each in history(servers)] == ["2"]


def test_a_damaged_result_is_not_restored_in_part(embedded):
    run_shards(embedded, "w", 2)
    embedded.delete_object(embedded.record("w-1")["prefix"] + "files/x")
    embedded.run("w").ok()
    before, old = embedded.snapshot(), history(embedded)[1]
    embedded.lw("restore", "song", "w", old["id"]).fails(65, "cannot be restored")
    assert embedded.snapshot() == before
