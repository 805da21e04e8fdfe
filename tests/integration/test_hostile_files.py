"""What a program, or a hand, can leave where Linkwork reads."""

import os

import pytest

from tests.support.processes import without_root_powers

SPOILERS = {
    "link": lambda path, outside: path.symlink_to(outside),
    "fifo": lambda path, outside: os.mkfifo(path),
    "directory": lambda path, outside: path.mkdir(),
    "unreadable": lambda path, outside: path.touch(0),
}


@pytest.fixture
def pod(embedded):
    embedded.run("w", "echo earlier > x").ok()
    before = embedded.snapshot()
    yield embedded.pod("w").ran()
    assert embedded.snapshot() == before


@pytest.mark.parametrize("kind", SPOILERS)
@pytest.mark.parametrize(
    ("name", "content", "code"),
    [
        ("out/metadata.json", "{}", 65),
        ("control/exit-code", "0\nexited\n", 1),
        ("control/claim", "", 1),
    ],
)
def test_a_file_that_is_not_a_readable_regular_one(pod, tmp_path, kind, name, content, code):
    path, outside = pod.outdir.parent / name, tmp_path / "outside"
    outside.write_text(content)
    path.unlink(missing_ok=True)
    SPOILERS[kind](path, outside)
    pod.publish(without_root_powers()).fails(code, path.name)


@pytest.mark.parametrize(
    "content", ["", "0", "0\ninterrupted\n", "zero\nexited\n", "0\nexited\n" * 99]
)
def test_an_exit_code_that_is_not_plainly_a_success(pod, content):
    (pod.control / "exit-code").write_text(content)
    pod.publish().fails(1, "nothing was published")


@pytest.mark.parametrize("kind", ["link", "fifo", "unreadable"])
def test_artifacts_is_not_a_directory(pod, tmp_path, kind):
    pod.outputs.rmdir()
    SPOILERS[kind](pod.outputs, tmp_path)
    pod.publish(without_root_powers()).fails(65, "$LW_OUTDIR/artifacts")


@pytest.mark.parametrize("kind", ["link", "fifo", "unreadable"])
def test_a_declared_output_is_not_a_readable_file(pod, kind):
    SPOILERS[kind](pod.outputs / "x", "/etc/passwd")
    pod.publish(without_root_powers(), LW_OUTPUTS="x").fails(65, '"x"')


@pytest.mark.parametrize("mode", [0o000, 0o444])
def test_an_unreadable_directory_is_not_skipped(pod, mode):
    (pod.outputs / "d/shut").mkdir(parents=True)
    (pod.outputs / "d/shut/f").touch()
    (pod.outputs / "d/shut").chmod(mode)
    pod.publish(without_root_powers(), LW_OUTPUTS="d/").fails(65, "d/shut")


@pytest.mark.parametrize(
    "edit",
    [{"prefix": None}, {"started": "today"}, {"artifacts": "x"}, {"inputs": [1]}, {"format": "1"}],
)
def test_a_hand_edited_record_stops_only_those_who_use_it(embedded, edit):
    embedded.run("a", "touch x").ok()
    embedded.edit(lambda document: document["works"]["a"].update(edit))
    embedded.run("b", LW_DEPENDS_a="x").fails(65, '"a"', "damaged")
    embedded.run("a").fails(65, "damaged", "lw rm")
    embedded.run("other").ok()


def test_a_hand_edited_manifest(site):
    site.run("a", "touch x").ok()
    key = site.record("a")["prefix"] + "manifest.json"
    site.put_object(key, site.get_object(key).replace(b'"x"', b'"y"'))
    site.run("b", LW_DEPENDS_a="*").fails(65, "manifest", "digest")


def test_duplicates_that_appear_while_the_program_runs(servers):
    pod = servers.pod("w").ran("touch x")
    servers.collection.insert_many([{"id": "other"}, {"id": "other"}])
    pod.publish().fails(65, '"other"')
    assert servers.object_keys() == []


def test_a_damaged_embedded_store(embedded):
    embedded.run("a").ok()
    (embedded.directory / "store/linkwork.sqlite").write_text("not a database" * 100)
    embedded.run("a").fails(65, "damaged")
