"""A download beside the user's files, and beside those of an earlier result."""

import os
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

import linkwork
from tests.integration.test_shards import run_shards
from tests.support.trees import describe, paths_got


@pytest.fixture
def store(embedded):
    with linkwork.connect({"LW_LOCAL": embedded.settings["LW_LOCAL"]}) as opened:
        yield opened


@pytest.fixture
def publish(embedded, store):
    def published(files, work="w"):
        write(directory := embedded.scratch(), files)
        store.put("song", work, list(directory.iterdir()))
        return store.result("song", work)

    return published


@pytest.fixture
def got(tmp_path):
    return tmp_path / "got here"


def write(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def texts(root):
    return {str(p.relative_to(root)): p.is_file() and p.read_text() for p in paths_got(root)}


def test_a_refusal_changes_nothing_and_says_how_to_go_on(embedded, publish, got):
    parts = {f"part{number}": "theirs" for number in range(25)}
    publish(parts | {"free": "theirs"})
    write(got, dict.fromkeys([*parts, "other"], "mine"))
    before = describe(got), os.listdir(got)
    message = embedded.lw("get", "song", "w", "--output", got).fails(65, *map('"{}"'.format, parts))
    assert (describe(got), os.listdir(got)) == before
    embedded.lw(*shlex.split(message.partition("run: lw ")[2])).ok()
    assert texts(got) == parts | {"free": "theirs", "other": "mine"}


def test_only_the_new_result_is_left(publish, got):
    first = publish({"a": "1", "b": "1", "gone/x": "1", "shared/x": "1", "swap/x": "1"})
    first.download(got, "a")
    first.download(got, ["b", "gone", "shared", "swap"])
    assert texts(got)["a"] == "1"
    write(got, {"shared/mine": "mine"})
    publish({"a": "2", "b/x": "2", "swap": "2"}).download(got)
    mine = {"shared": False, "shared/mine": "mine"}
    assert texts(got) == mine | {"a": "2", "b": False, "b/x": "2", "swap": "2"}
    publish({}).download(got)
    assert texts(got) == mine


def test_an_edited_file_is_the_users(publish, got):
    publish({"a": "1", "b": "1", "c": "1"}).download(got)
    write(got, {"a": "edited", "b": "edited"})
    second = publish({"a": "2"})
    with pytest.raises(linkwork.BadData, match=r'(?s)"a" would be over.*"b" would be left.*force='):
        second.download(got)
    assert texts(got) == {"a": "edited", "b": "edited", "c": "1"}
    second.download(got, force=True)
    assert texts(got) == {"a": "2"}


def test_the_original_of_a_put_is_neither_in_the_way_nor_removed(store, publish, got):
    write(got, {"a": "1"})
    store.put("song", "w", got / "a")
    store.result("song", "w").download(got)
    time = (got / "a").stat().st_mtime_ns
    write(got, {"a": "2"})
    os.utime(got / "a", ns=(time, time))
    with pytest.raises(linkwork.BadData, match="overwritten"):
        store.result("song", "w").download(got)
    with pytest.raises(linkwork.BadData, match="left over"):
        publish({"b": "2"}).download(got)
    assert texts(got) == {"a": "2"}


def test_not_even_force_removes_a_directory_or_follows_a_link(publish, got, tmp_path):
    publish({"d/x": "1"}).download(got)
    (got / "d").rename(moved := tmp_path / "moved")
    (got / "d").symlink_to(moved)
    write(got, {"a/mine": "mine"})
    second = publish({"a": "2", "d/y": "2", ".lw-got/.gitignore": "of another directory"})
    with pytest.raises(linkwork.BadData, match='"a" is a directory'):
        second.download(got, force=True)
    second.download(got, ["d", ".lw-got"], force=True)
    assert texts(got) == {"a": False, "a/mine": "mine", "d": False, "d/y": "2"}
    assert (texts(moved), (got / ".lw-got/.gitignore").read_text()) == ({"x": "1"}, "*\n")


def test_downloads_at_once_all_keep_their_files_and_their_receipts(publish, got):
    files = {work: {f"d/{work}{number}": "1" for number in range(4)} for work in "vw"}
    results = {work: publish(files[work], work) for work in files}
    with ThreadPoolExecutor(8) as pool:
        asked = [pool.submit(results[w].download, got, name) for w in files for name in files[w]]
    assert [each.exception() for each in asked] == [None] * 8
    publish({"new": "2"}).download(got)
    assert texts(got) == files["v"] | {"d": False, "new": "2"}


def test_shards_are_got_one_by_one_and_a_rerun_has_fewer(embedded, store, got):
    run_shards(embedded, "w", 3)
    for shard in store.shards("song", "w"):
        shard.download(got)
    assert sorted(texts(got)) == ["0", "0/x", "1", "1/x", "2", "2/x"]
    run_shards(embedded, "w", 2)
    store.shards("song", "w")[1].download(got)
    assert texts(got) == {"1": False, "1/x": "1/2\n"}
