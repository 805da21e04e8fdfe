"""`lw put`, `get`, `ls`, `cat` and `rm`."""

import os

import pytest

from tests.support.processes import LW, Process
from tests.support.results import collect_all
from tests.support.trees import describe, fill


def put(site, *arguments, work="source", target="song", **options):
    return site.lw(
        "put", "--target", target, "--work", work, "--version", "1", *arguments, **options
    )


@pytest.fixture
def given(site):
    """A published directory `given/`, as its entries."""
    (given := site.directory / "given").mkdir()
    fill(given / "tiles", 100, 20_000, per_directory=50)
    (given / "tiles/latest").symlink_to("1")
    (given / "a.wav").write_bytes(b"\0wave\xff")
    put(site, "given/tiles/", "./given/a.wav").ok()
    return given


def test_what_was_put_can_be_got(site, given):
    assert site.record("source")["artifacts"] == ["a.wav", "tiles/"]
    site.lw("get", "song", "source", "--output", "new/place").ok()
    assert describe(site.directory / "new/place") == describe(given)


def test_get_takes_items_and_leaves_other_files_alone(site, given):
    (site.directory / "tiles").mkdir()
    (site.directory / "tiles/mine").touch()
    site.lw("get", "song", "source", "*.wav", "tiles/1", "absent?").ok()
    assert (site.directory / "a.wav").read_bytes() == b"\0wave\xff"
    assert sorted(os.listdir(site.directory / "tiles")) == ["1", "mine"]


def test_ls(site, given):
    lines = [line.split() for line in site.lw("ls", "song", "source").ok().stdout.splitlines()]
    assert lines[:4] == [
        ["6", "a.wav"],
        ["-", "tiles/"],
        ["-", "tiles/0/"],
        ["20000", "tiles/0/000000.bin"],
    ]
    assert (len(lines), lines[-1]) == (105, ["-", "tiles/latest", "->", "1"])


@pytest.mark.parametrize("path", ["a.wav", "tiles/1/000077.bin"])
def test_cat(site, given, path):
    assert site.lw("cat", "song", "source", path).ok().output == (given / path).read_bytes()


def test_cat_writes_nothing_of_a_damaged_part(site, given):
    site.put_object(site.record("source")["prefix"] + "files/a.wav", b"\0wove\xff")
    cat = site.lw("cat", "song", "source", "a.wav")
    cat.fails(65, "digest")
    assert cat.output == b""


def test_cat_is_quiet_when_its_reader_leaves(embedded):
    embedded.run("w", "truncate -s 20M x").ok()
    piped = Process(["sh", "-c", '"$0" cat song w x | head -c 1', LW], embedded.settings).ok()
    assert (piped.output, piped.stderr) == (b"\0", "")


def test_an_unknown_name_is_answered_with_what_exists(site, given):
    for command in (["get"], ["ls"], ["rm", "--yes"]):
        site.lw(*command, "sing", "source").fails(65, '"sing"', "song")
        site.lw(*command, "song", "sauce").fails(65, '"sauce"', "source")
    site.lw("status", "sing").fails(65, '"sing"', "song")
    site.lw("get", "song", "source", "b.wav").fails(65, '"b.wav"', "a.wav, tiles/")
    site.lw("cat", "song", "source", "tiles/2/x").fails(65, "tiles/0/, tiles/1/")
    site.lw("cat", "song", "source", "tiles").fails(65, 'no file "tiles"')


def test_put_refuses_what_it_cannot_name(embedded, tmp_path):
    for path in ("a/x", "b/x"):
        (tmp_path / path).parent.mkdir()
        (tmp_path / path).touch()
    put(embedded, "a/x", "b/x").fails(65, 'both named "x"')
    put(embedded, "a/x", "absent").fails(65, '"absent"')
    put(embedded, "/dev/null").fails(65, "/dev/null")
    assert put(embedded, "a/x", work="my work").wait() == 2
    assert embedded.snapshot() == ([], {})


def test_put_follows_only_the_link_that_was_typed(embedded, tmp_path):
    (tmp_path / "real").write_text("content")
    (tmp_path / "typed").symlink_to("real")
    put(embedded, "typed").ok()
    assert embedded.read("source", "typed") == b"content"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_metadata_as_windows_saves_it(embedded, tmp_path, encoding):
    (tmp_path / "m.json").write_bytes('{\r\n  "title": "曲 é"\r\n}\r\n'.encode(encoding))
    put(embedded, "--metadata", "m.json", "m.json").ok()
    embedded.run("step", f"cp {tmp_path}/m.json ../metadata.json").ok()
    assert embedded.document()["metadata"] == {
        "source": {"title": "曲 é"},
        "step": {"title": "曲 é"},
    }


def test_bad_metadata_from_stdin(embedded, tmp_path):
    (tmp_path / "x").touch()
    put(embedded, "--metadata", "-", "x", stdin=b"{oops}").fails(65, "not valid JSON")


@pytest.mark.parametrize(("answer", "is_removed"), [(b"y\n", True), (b"n\n", False), (b"", False)])
def test_rm_asks_first(site, answer, is_removed):
    site.run("w", "touch x").ok()
    rm = site.lw("rm", "song", "w", stdin=answer)
    assert (rm.wait() == 0, site.document()["works"] == {}) == (is_removed, is_removed)
    assert 'Remove w from target "song"?' in rm.stderr


def test_rm_retires_and_gc_frees(site):
    site.add_plain_record("plain", {"x": b"theirs"})
    for work in ("a", "b"):
        site.run(work, "touch x").ok()
    keys = site.object_keys()

    site.lw("rm", "song", "a", "--yes").ok()
    assert (list(site.document()["metadata"]), site.object_keys()) == (["b"], keys)
    site.lw("rm", "song", "--yes").ok()
    collect_all(site).ok()
    assert (site.document()["works"], site.object_keys()) == ({}, ["song/plain/x"])


def test_rm_removes_a_damaged_record(site):
    site.save({"id": "song", "works": {"a": 3, "b": {"format": 1}}})
    site.lw("rm", "song", "--yes").ok()
    assert site.document()["works"] == {}


def test_an_input_from_another_target(site, tmp_path):
    (tmp_path / "ref.fa").write_text("ACGT")
    put(site, "ref.fa", work="genome", target="hg=38").ok()
    run = site.run(
        "align", 'cat "$LW_INDIR/artifacts/genome/ref.fa"', LW_DEPENDS="genome@hg%3D38=ref.fa"
    )
    assert run.ok().stdout == "ACGT"
    assert site.record("align")["inputs"][0]["target"] == "hg=38"
    site.run("align", LW_DEPENDS="genome@hg19").fails(75, 'on target "hg19"')


def test_cat_says_where_a_link_leads(embedded):
    embedded.run("w", "mkdir d; touch d/v1; ln -s v1 d/latest", LW_OUTPUTS="d").ok()
    embedded.lw("cat", "song", "w", "d/latest").fails(65, 'is a link to "v1"')
