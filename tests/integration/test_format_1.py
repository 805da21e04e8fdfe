"""A store that format 1 wrote. Every later version must pass this file unchanged."""

import json
import os
import tarfile
from pathlib import Path

import bson.json_util
import pytest

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1"
TARGET = "album/song 曲"
MTIME = 1_700_000_000
EXPECTED = {
    "make/empty": b"",
    "make/parts.bin": bytes(16 * 2**20) + b"end",
    "make/run.sh": b"#!/bin/sh\n",
    "make/tree/large.bin": bytes(2**20 + 1),
    "make/tree/v1/caf\udce9": b"not UTF-8\n",
    "make/tree/v1/曲.txt": b"packed\n",
    "plain/old.txt": b"plain\n",
    "split/0/part": b"0\n",
    "split/1/part": b"1\n",
}


@pytest.fixture
def stored(site, tmp_path):
    with tarfile.open(FIXTURE / "store.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    if site.bucket != "local":
        site.save(bson.json_util.loads((FIXTURE / "document.json").read_text()))
        objects = tmp_path / "store/objects"
        for path in filter(Path.is_file, objects.rglob("*")):
            site.put_object(str(path.relative_to(objects)), path.read_bytes())
    return site


def test_it_reads_whole(stored):
    inputs = stored.inputs("make_2=*\nplain=*\nsplit=*", LW_TARGET_ID=TARGET)

    files = [path for path in inputs.rglob("*") if path.is_file()]
    found = {str(path.relative_to(inputs)): path.read_bytes() for path in files}
    assert {name: content for name, content in found.items() if "latest" not in name} == EXPECTED
    assert os.readlink(inputs / "make/tree/latest") == "v1"
    assert os.listdir(inputs / "make/tree/hollow") == []
    assert [path.name for path in files if os.access(path, os.X_OK)] == ["run.sh"]
    assert (inputs / "make/tree/v1/曲.txt").stat().st_mtime == MTIME
    workflow = json.loads((inputs.parent / "workflow.json").read_text())
    assert workflow["metadata"]["make"] == {"bpm": 120.5, "a.b": [None, "$x"]}


def test_it_can_be_written_to_and_collected(stored):
    stored.run("make", "echo new > x", LW_TARGET_ID=TARGET).ok()
    stored.lw("gc", "--grace=0", "--delete").ok()
    assert stored.read("make", "x", LW_TARGET_ID=TARGET) == b"new\n"
    if stored.bucket == "local":  # the fixture's own home, so its old uploads are freed
        assert len(stored.object_keys("album%2Fsong 曲/make/")) == 2
