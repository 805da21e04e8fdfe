"""Just past each stated limit, a step is refused. At the machine's own, it works or says why."""

import json
import os
import tempfile
from pathlib import Path

import pytest

from tests.support.processes import LW, Process, without_root_powers
from tests.support.sites import in_outputs, step_settings
from tests.support.trees import paths_got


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


@pytest.mark.slow
def test_loose_files(embedded, outputs):
    add_names(outputs, 100_001)
    assert "100,000 loose files" in refusal(embedded, outputs)


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_directory_1100_deep(embedded):
    """Deeper than Python recurses. Beside it lies junk whose paths the kernel would refuse."""
    deep, junk = "/".join(["d"] * 1100), "/".join(["j" * 200] * 15)
    script = f"""
        mkdir -p {deep}; echo x > {deep}/f
        cd ..; mkdir -p {junk} more/{junk}; mv more {junk}; chmod 0 {junk}
    """
    settings = embedded.settings | step_settings("a", {"LW_OUTPUTS": "d/"})
    Process([*without_root_powers(), LW, "run", *in_outputs(script)], settings).ok()
    split = {"LW_SPLIT": "a", "LW_SHARDS": 1, "JOB_COMPLETION_INDEX": 0}
    for settings in ({}, split):
        run = embedded.run("b", f"cat $LW_INDIR/artifacts/a/{deep}/f", LW_DEPENDS_a="d", **settings)
        assert run.ok().stdout == "x\n"
    assert list(embedded.directory.glob("lw-*")) == []


def under_ulimit(limit, site, *command, **settings):
    prefix = ["sh", "-c", f'ulimit {limit}; exec "$@"', "sh"]
    return Process([*prefix, LW, *command], site.settings | settings, cwd=site.directory)


@pytest.mark.parametrize("limit", ["-n 256", "-v 1048576"])
@pytest.mark.slow
def test_256_requests_under_a_ulimit(site, outputs, limit):
    for number in range(300):
        (outputs / str(number)).write_bytes(bytes(70_000))
    many = {"LW_S3_CONCURRENCY": "256"}
    step = step_settings("a", many | {"LW_OUTDIR": outputs.parent})
    assert under_ulimit(limit, site, "run", "true", **step).ok().warnings.count("Retrying") == 0
    under_ulimit(limit, site, "get", "song", "a", "--output=got", **many).ok()
    assert len(paths_got(site.directory / "got")) == 300


def test_a_ulimit_that_is_too_low_is_named(embedded, outputs):
    (outputs / "x").touch()
    step = step_settings("a", {"LW_OUTDIR": outputs.parent})
    under_ulimit("-n 5", embedded, "run", "true", **step).fails(69, "ulimit -n")
    # Each thread's stack is as large as `ulimit -s`.
    too_small = "-s 2000000; ulimit -v 1048576"
    under_ulimit(too_small, embedded, "run", "true", **step).fails(69, "ulimit -v")


def test_on_a_full_disk_rm_and_gc_free_space(embedded):
    script = """
        mkdir store; mount -t tmpfs -o size=8m none store
        put() { "$0" put --target "$1" --work w --version 1 --metadata metadata "$2"; }
        fill() { cat /dev/zero >> store/ballast || :; }
        head -c 2000000 /dev/zero > big; echo x > small
        printf '{"k": "%0300000d"}' 0 > metadata
        put old big
        fill; put new small || echo "refused $?"
        "$0" rm old w --yes
        fill; "$0" gc --grace 0 --delete
        put new small; "$0" cat new w small
    """
    command = ["unshare", "-rm", "sh", "-ec", script, LW]
    run = Process(command, embedded.settings, cwd=embedded.directory).ok()
    lines = run.stdout.splitlines()
    assert (lines[0], lines[-1]) == ("refused 69", "x")
    assert run.warnings == "these are sources or pinned, so that no submit makes them again: w"
    assert "freed 2.2 MiB" in run.stdout
    assert "disk is full" in run.events("error")[0]
