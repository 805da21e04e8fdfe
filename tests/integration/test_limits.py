"""Just past each stated limit, a step is refused before anything is stored."""

import json
import os
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def outputs():
    """In memory, where a million names and a sparse file of terabytes cost little."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as outdir:
        (artifacts := Path(outdir, "artifacts")).mkdir()
        yield artifacts


def refusal(site, outputs, **settings):
    before = site.snapshot()
    message = site.run("w", LW_OUTDIR=outputs.parent, **settings).fails(65)
    assert site.snapshot() == before
    return message


def add_names(directory, count):
    for number in range(count):
        os.mknod(f"{directory}/{number}")


def write_metadata(outputs, bson_size):
    (outputs.parent / "metadata.json").write_text(json.dumps({"a": "x" * (bson_size - 13)}))


def test_metadata(site, outputs):
    write_metadata(outputs, 2**20)
    site.run("w", LW_OUTDIR=outputs.parent).ok()
    write_metadata(outputs, 2**20 + 1)
    assert "1,048,577 bytes" in refusal(site, outputs)


def test_the_metadata_file(embedded, outputs):
    (outputs.parent / "metadata.json").write_text("{}".ljust(16 * 2**20 + 1))
    assert "larger than" in refusal(embedded, outputs)


def test_the_document(site, outputs):
    site.save({"id": "song", "ballast": "x" * 14 * 2**20})
    write_metadata(outputs, 2**20)
    (outputs / "x").touch()
    assert "16 MiB" in refusal(site, outputs)


def test_loose_files(embedded, outputs):
    add_names(outputs, 100_001)
    assert "100,000 loose files" in refusal(embedded, outputs)


def test_entries_in_a_directory(embedded, outputs):
    (outputs / "d").mkdir()
    add_names(outputs / "d", 1_000_001)
    assert "1,000,000 entries" in refusal(embedded, outputs, LW_OUTPUTS="d/")


def test_a_file(embedded, outputs):
    with (outputs / "huge").open("wb") as file:
        file.truncate(5 * 2**40 + 1)
    assert "5 TiB" in refusal(embedded, outputs)


def test_a_path(embedded, outputs):
    deepest = outputs / "/".join(["d"] * 600 + ["e" * 229] * 10)
    deepest.parent.mkdir(parents=True)
    deepest.with_name("e" * 230).touch()
    embedded.run("w", LW_OUTDIR=outputs.parent, LW_OUTPUTS="d/").ok()
    assert (
        embedded.inputs("w=d") / "w" / deepest.with_name("e" * 230).relative_to(outputs)
    ).exists()
    deepest.with_name("e" * 231).touch()
    assert "3,500 bytes" in refusal(embedded, outputs, LW_OUTPUTS="d/")
