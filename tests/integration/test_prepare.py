"""The four lines of the contract's first stage."""

import gzip
import json
import os
from datetime import UTC, datetime

import pytest
from bson import Decimal128, ObjectId

from tests.support.processes import LW, Process
from tests.support.sites import step_settings


def workflow(site, **settings):
    pod = site.pod("next", **settings)
    pod.prepare().ok()
    return json.loads((pod.indir / "workflow.json").read_text(), parse_constant=pytest.fail)


def test_missing_directories_are_created(embedded):
    pod = embedded.pod("w")
    assert pod.prepare().ok().warnings == ""
    assert (pod.indir / "artifacts").is_dir()
    assert pod.outputs.is_dir()


def test_outputs_that_are_already_there_count_with_a_warning(embedded, tmp_path):
    (tmp_path / "out/artifacts").mkdir(parents=True)
    (tmp_path / "out/artifacts/old.txt").write_text("old")

    assert "old.txt" in embedded.run("w", "touch new.txt", LW_OUTDIR="out/").ok().warnings
    assert embedded.record("w")["artifacts"] == ["new.txt", "old.txt"]


@pytest.mark.parametrize("ending", ["true", "exit 1", "kill -9 $PPID"])
def test_what_an_earlier_attempt_left_is_neither_read_nor_published(embedded, tmp_path, ending):
    places = {"LW_INDIR": "in", "LW_OUTDIR": "out", "LW_DEPENDS": "a=*"}
    embedded.put("first", "a", {"one": ""})
    embedded.put("second", "a", {"two": ""})
    (tmp_path / "out/artifacts").mkdir(parents=True)
    (tmp_path / "out/artifacts/mine").touch()
    script = f"mkdir d; touch d/x old; echo '{{\"k\": 1}}' > ../metadata.json; {ending}"
    embedded.run("w", script, LW_TARGET_ID="first", **places).wait()

    script = 'ls "$LW_INDIR/artifacts/a" > seen'
    run = embedded.run("w", script, LW_TARGET_ID="second", **places).ok()
    record = embedded.record("w", "second")
    assert (record["artifacts"], record["metadata"]) == (["mine", "seen"], {})
    assert (tmp_path / "out/artifacts/seen").read_text() == "two\n"
    (aside,) = (tmp_path / "out").glob("artifacts.earlier-*")
    assert ((aside / "d/x").exists(), str(aside) in run.warnings) == (True, True)


def test_a_pod_that_starts_again_publishes_only_its_second_try(embedded):
    embedded.pod("w").ran("touch first").ran("touch second").publish().ok()
    assert embedded.record("w")["artifacts"] == ["second"]


def test_two_runs_do_not_share_a_directory_at_once(embedded):
    embedded.run("a", "echo begun >&2; sleep 600", LW_OUTDIR="out").await_log("begun")
    embedded.run("b", LW_OUTDIR="out").fails(78, "another step is using", "LW_OUTDIR")


def test_temporary_directories_are_removed(embedded):
    run = embedded.run("w", 'echo "$LW_INDIR"; echo "$LW_OUTDIR"').ok()
    assert [os.path.exists(path) for path in run.stdout.split()] == [False, False]


def test_a_new_target_gets_only_its_id_and_nothing_is_stored(site):
    pod = site.pod("w")
    pod.prepare().ok()
    assert (pod.indir / "workflow.json").read_text() == '{"id": "song"}'
    assert site.snapshot() == ([], {})


def test_workflow_json_is_strict_plain_json(site):
    site.run("first").ok()
    odd = {
        "at": datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC),
        "ref": ObjectId("0" * 24),
        "price": Decimal128("1.5"),
        "loss": [float("nan")],
        "raw": b"\xff",
    }
    site.edit(lambda document: document.update(odd=odd))

    written = workflow(site)
    assert set(written) == {"id", "works", "metadata", "odd"}
    assert written["odd"] == {
        "at": "2024-01-02T03:04:05.000Z",
        "ref": "0" * 24,
        "price": "1.5",
        "loss": ["NaN"],
        "raw": "/w==",
    }


def test_nan_in_metadata_commits_as_text(site):
    run = site.run(
        "train", """echo '{"loss": NaN, "far": [-Infinity, 1e999]}' > ../metadata.json"""
    )
    assert "NaN" in run.ok().warnings
    assert workflow(site)["metadata"] == {"train": {"loss": "NaN", "far": ["-Infinity", "1e999"]}}


def test_every_incomplete_dependency_is_named(site):
    site.run("old").ok()
    site.run("fine").ok()
    site.add_plain_record("broken", {}, status="Failed")
    before = site.snapshot()

    run = site.run("w", "echo ran", LW_DEPENDS="old_2\nfine\nbroken", LW_DEPENDS_absent="")
    message = run.fails(75, '"old" has version "1", not "2"', '"broken"', '"absent" has no result')
    assert "fine" not in message
    assert (run.stdout, site.snapshot()) == ("", before)


def test_an_empty_list_only_checks(embedded):
    embedded.run("a", "touch x").ok()
    assert list(embedded.inputs(None, LW_DEPENDS_a="").iterdir()) == []


def test_an_exact_name_is_not_a_pattern(site):
    site.run("a", "echo 1 > '曲 [Live]+1.wav'; echo 2 > '曲 L+1.wav'").ok()
    inputs = site.inputs("a=曲 [Live]+1.wav") / "a"
    assert {path.name: path.read_text() for path in inputs.iterdir()} == {"曲 [Live]+1.wav": "1\n"}


def test_an_absent_optional_item_creates_no_path(embedded):
    embedded.run("a", "touch vocals.wav").ok()
    assert list(embedded.inputs("a=lyrics.txt?;*.srt?").iterdir()) == []


@pytest.mark.parametrize("item", ["vocals.wav", "*.srt"])
def test_a_missing_artifact_lists_what_is_there(site, item):
    site.run("separate", "touch bass.wav vocal.wav").ok()
    site.run("mix", LW_DEPENDS_separate=item).fails(
        65, f'"{item}"', "bass.wav, vocal.wav", "LW_DEPENDS_separate"
    )


def test_downloads_keep_mtime_and_the_executable_bit(site):
    script = "head -c 20000000 /dev/zero > data; echo i > data.idx; chmod +x data.idx"
    pod = site.pod("a").ran(script)
    pod.publish().ok()

    inputs = site.inputs("a=*") / "a"
    for name in ("data", "data.idx"):
        assert (inputs / name).stat().st_mtime_ns == (pod.outputs / name).stat().st_mtime_ns
    assert (inputs / "data.idx").stat().st_mtime_ns >= (inputs / "data").stat().st_mtime_ns
    assert [os.access(inputs / name, os.X_OK) for name in ("data", "data.idx")] == [False, True]


def test_empty_files_and_the_longest_names_come_back(site):
    site.run("a", f"touch {'n' * 255} .hidden").ok()
    assert sorted(os.listdir(site.inputs("a=*") / "a")) == [".hidden", "n" * 255]


@pytest.mark.parametrize(
    ("damaged", "phrase"), [(b"jello", "digest"), (b"he", "result says"), (None, "not whole")]
)
def test_a_damaged_object_leaves_no_file(site, damaged, phrase):
    site.run("a", "printf hello > x; printf fine > y").ok()
    key = site.record("a")["prefix"] + "files/x"
    site.delete_object(key) if damaged is None else site.put_object(key, damaged)

    pod = site.pod("b", LW_DEPENDS_a="*")
    pod.prepare().fails(65, phrase)
    assert list((pod.indir / "artifacts").iterdir()) == []
    assert not (pod.state / "plan.json").exists()


def test_too_little_disk_is_found_before_the_download(site):
    site.run("a", "head -c 3000000 /dev/zero > x").ok()
    small = site.scratch()
    mounted = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        'mount -t tmpfs -o size=1m none "$0"; exec "$@"',
        small,
    ]
    settings = step_settings("b", {"LW_DEPENDS_a": "x", "LW_INDIR": small})
    Process([*mounted, LW, "run", "true"], site.settings | settings).fails(69, "needs 2.9 MiB")


@pytest.mark.parametrize(
    "fields", [{"works": []}, {"works": None}, {"metadata": "x"}, {"_lw": {"pending": 1}}]
)
def test_a_document_of_the_wrong_shape_stops_the_step_early(site, fields):
    site.save({"id": "song", **fields})
    run = site.run("w", "echo ran")
    run.fails(65, "wrong shape", next(iter(fields)))
    assert run.stdout == ""


@pytest.mark.parametrize("repeated", ["song", "another"])
def test_duplicate_ids_stop_the_step_early(servers, repeated):
    servers.collection.insert_many([{"id": repeated}, {"id": repeated}])
    servers.pod("w").prepare().fails(65, "more than one document", repeated)
    assert len(servers.documents()) == 2


@pytest.mark.parametrize("options", [{}, {"unique": True, "partialFilterExpression": {"a": 1}}])
def test_an_index_that_is_not_unique_stops_the_step_early(servers, options):
    servers.collection.create_index("id", **options)
    servers.pod("w").prepare().fails(78, "id_1", "unique")


@pytest.mark.parametrize("work", ["a", "b"])
def test_a_newer_format_is_neither_read_nor_replaced(site, work):
    site.add_plain_record("a", {}, format=2)
    depends = "a" if work == "b" else None
    site.run(work, LW_DEPENDS=depends).fails(65, "format 2", "Upgrade")


def test_a_plain_record_is_a_dependency(site):
    site.add_plain_record("a", {"x y+.txt": b"plain", "empty": b""}, target="al/bum%", version=3)
    site.put_object("al/bum%/a/unlisted", b"?")
    script = 'cd "$LW_INDIR/artifacts/a"; ls; cat x*'
    run = site.run("b", script, LW_DEPENDS_a_3="*", LW_TARGET_ID="al/bum%").ok()

    assert run.stdout == "empty\nx y+.txt\nplain"
    assert site.record("b", "al/bum%")["inputs"] == [
        {"target": "al/bum%", "work": "a", "attempt": None, "updated": "2024-05-06T00:00:00.000Z"}
    ]


def test_a_plain_record_whose_object_is_gone(site):
    site.add_plain_record("a", {"x": b"1"}, artifacts=["x", "gone"])
    site.run("b", LW_DEPENDS_a="*").fails(65, "song/a/gone")
    assert site.read("a", "x") == b"1"


def test_a_plain_record_cannot_point_outside(site):
    site.add_plain_record("a", {}, artifacts=["../../escape"])
    site.run("b", LW_DEPENDS_a="*").fails(65, "outside")


def test_an_object_stored_with_an_encoding_arrives_as_stored(servers):
    packed = gzip.compress(b"text" * 100)
    servers.add_plain_record("a", {}, artifacts=["x.gz"])
    servers.put_object("song/a/x.gz", packed, metadata={"Content-Encoding": "gzip"})
    assert servers.read("a", "x.gz") == packed
