"""Directory artifacts."""

import hashlib
import json
import os
import random
import subprocess
import tarfile

import pytest
import zstandard

from tests.support.processes import LW, Process
from tests.support.sites import step_settings
from tests.support.trees import describe, fill
from tools.programs import tool

KIB, MIB = 2**10, 2**20
# Around a tar block, a frame (less a header), the largest packed file, and a part.
EDGES = [1, 512, 256 * KIB - 512, 256 * KIB, MIB]
NAMES = ["a", "a.b", ".hidden", "-rf", " ", "曲 [1]*?", "%2F", "a\nb", "b\\..", "\udce9", "n" * 255]


def grow(directory, randomness, depth=0):
    directory.mkdir()
    for name in randomness.sample(NAMES, randomness.randint(0 if depth else 6, 8)):
        path, kind = directory / name, randomness.choice(["file", "file", "dir", "link"])
        if kind == "dir" and depth < 4:
            grow(path, randomness, depth + 1)
        elif kind == "link":
            path.symlink_to("../" * randomness.randint(0, depth) + randomness.choice(NAMES))
        else:
            size = randomness.choice(EDGES) + randomness.randint(-1, 1)
            path.write_bytes(randomness.choice([randomness.randbytes, bytes])(size))
            path.chmod(randomness.choice([0o644, 0o600, 0o444, 0o755, 0o700]))
        mtime = randomness.randrange(-(10**17), 4 * 10**18)
        os.utime(path, ns=(mtime, mtime), follow_symlinks=False)


def publish_tree(site, build, **settings):
    outdir = site.scratch()
    (outdir / "artifacts").mkdir()
    build(outdir / "artifacts/tree")
    site.run("a", LW_OUTDIR=outdir, LW_OUTPUTS="tree/", **settings).ok()
    return outdir / "artifacts"


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_a_random_tree_comes_back(site, seed):
    def build(tree):
        randomness = random.Random(seed)
        grow(tree, randomness)
        (tree / "large").write_bytes(randomness.randbytes(16 * MIB + seed % 3 - 1))

    outputs = publish_tree(site, build)
    assert describe(site.inputs("a=tree") / "a") == describe(outputs)


def test_an_empty_directory_an_empty_file_and_a_link_come_back(site):
    script = "mkdir -p d/empty d/v1 nothing; touch d/v1/file; ln -s v1 d/latest"
    site.run("a", script, LW_OUTPUTS="d/;nothing").ok()

    inputs = site.inputs("a=d/;nothing/") / "a"
    assert site.record("a")["artifacts"] == ["d/", "nothing/"]
    assert os.listdir(inputs / "d/empty") == os.listdir(inputs / "nothing") == []
    assert os.readlink(inputs / "d/latest") == "v1"
    assert (inputs / "d/latest/file").read_bytes() == b""


def test_standard_tar_opens_the_packs(embedded):
    def build(tree):
        fill(tree, 30, 300 * KIB, per_directory=7)
        (tree / ("é" * 120)).symlink_to("0/" + "x" * 200)

    outputs, unpacked = publish_tree(embedded, build), embedded.scratch()
    packs = [key for key in embedded.object_keys() if key.endswith(".tar.zst")]
    assert len(packs) == 3
    for key in packs:
        subprocess.run(
            ["tar", "-I", tool("zstd"), "-x"],
            input=embedded.get_object(key),
            cwd=unpacked,
            check=True,
        )
    assert describe(unpacked, with_times=False) == describe(outputs, with_times=False)


def test_a_large_file_is_a_plain_object_and_in_no_pack(embedded):
    embedded.run(
        "a", "mkdir d; head -c 2000000 /dev/urandom > d/big; touch d/s", LW_OUTPUTS="d"
    ).ok()
    prefix = embedded.record("a")["prefix"]
    assert len(embedded.get_object(prefix + "files/d/big")) == 2_000_000
    with zstandard.open(
        embedded.directory / "store/objects" / prefix / "dirs/d/0.tar.zst"
    ) as stream:
        assert tarfile.open(fileobj=stream, mode="r|").getnames() == ["d", "d/s"]  # noqa: SIM115


def test_a_part_of_a_directory_fetches_only_its_frames(servers, s3_proxy):
    outputs = publish_tree(servers, lambda tree: fill(tree, 400, 16 * KIB, per_directory=40))

    inputs = servers.inputs("a=tree/3/*", **s3_proxy.settings) / "a"
    assert os.listdir(inputs / "tree") == ["3"]
    assert describe(inputs / "tree/3") == describe(outputs / "tree/3")
    reads = [request for request in s3_proxy.requests if ".tar.zst" in request.path]
    assert len(reads) == 1
    assert len(reads[0].reply.body) <= 40 * 16 * KIB + 2 * 272 * KIB


def test_a_missing_part_lists_its_directory(embedded):
    embedded.run("a", "mkdir -p d/0 d/1", LW_OUTPUTS="d/").ok()
    embedded.run("b", LW_DEPENDS_a="d/2/*").fails(65, "d/0/, d/1/")


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_requests_grow_with_bytes_and_not_with_files(servers, s3_proxy, quick_path):
    servers.directory = quick_path  # a disk can take minutes to free this many files

    def build(tree):
        for number in range(100):
            (tree / str(number)).mkdir(parents=True)
            for name in range(1000):
                with open(f"{tree}/{number}/{name}", "wb") as file:
                    file.truncate(10_000)

    publish_tree(servers, build, **s3_proxy.settings)
    inputs = servers.inputs("a=tree", **s3_proxy.settings)
    assert sum(len(files) for _, _, files in os.walk(inputs)) == 100_000
    assert len(s3_proxy.requests) < 2 * 10**9 / (3 * MIB)


def test_a_directory_that_fills_most_of_the_volume(servers):
    volume = servers.scratch()
    script = """
        mount -t tmpfs -o size=20m none "$TMPDIR"
        "$0" run sh -c 'mkdir $LW_OUTDIR/artifacts/d; cd $LW_OUTDIR/artifacts/d
                        head -c 16m /dev/urandom | split -b 64k'
        export LW_WORK_NAME=b LW_OUTPUTS= LW_DEPENDS=a=d
        "$0" run sh -c 'cat $LW_INDIR/artifacts/a/d/* | wc -c'
    """
    settings = servers.settings | step_settings("a", {"TMPDIR": volume, "LW_OUTPUTS": "d/"})
    assert (
        int(Process(["unshare", "-rm", "sh", "-ec", script, LW], settings).ok().stdout) == 16 * MIB
    )


@pytest.mark.parametrize(
    ("script", "phrase"),
    [
        ("ln -s /etc/passwd d/link", "d/link"),
        ("touch ../x; ln -s ../../x d/link", "d/link"),
        ("mkdir d/e; ln -s .. d/e/up; ln -s e/up/.. d/link", "d/link"),
        ("mkfifo d/pipe", "a FIFO"),
    ],
)
def test_what_a_directory_cannot_hold(embedded, script, phrase):
    embedded.run("a", f"mkdir d; {script}", LW_OUTPUTS="d/").fails(65, phrase)
    assert embedded.snapshot() == ([], {})


def entry(path, kind, **fields):
    return {"path": path, "type": kind, "mode": 0o644, "mtime_ns": 0} | fields


@pytest.mark.parametrize(
    "forge",
    [
        lambda file, outside: [file | {"path": "d/../../../../../outside/x"}],
        lambda file, outside: [file | {"path": f"{outside}/x"}],
        lambda file, outside: [entry("d/l", "link", target=str(outside)), file | {"path": "d/l/x"}],
        lambda file, outside: [entry("d/f", "link", target=f"{outside}/x"), file],
        lambda file, outside: [entry("d/l", "link", target="../..")],
        lambda file, outside: [entry("l", "link", target="d")],
        lambda file, outside: [file | {"key": "../../other/manifest.json"}],
        lambda file, outside: [file | {"size": -1}],
        lambda file, outside: [file | {"sha256": []}],
        lambda file, outside: [file | {"path": 3}],
        lambda file, outside: [None],
    ],
)
def test_a_forged_manifest_writes_nothing(embedded, tmp_path, forge):
    outside = tmp_path / "outside"
    outside.mkdir()
    embedded.run("a", "mkdir d; echo x > d/f", LW_OUTPUTS="d/").ok()
    key = embedded.record("a")["prefix"] + "manifest.json"
    top, file = json.loads(embedded.get_object(key))["entries"]
    forged = json.dumps({"format": 1, "entries": [top, *forge(file, outside)]}).encode()
    embedded.put_object(key, forged)
    digest = hashlib.sha256(forged).hexdigest()
    embedded.edit(lambda document: document["works"]["a"].update(manifest_sha256=digest))

    pod = embedded.pod("b", LW_DEPENDS_a="*")
    pod.prepare().fails(65, "manifest", "damaged")
    assert os.listdir(outside) == os.listdir(pod.indir / "artifacts") == []


@pytest.mark.parametrize("position", [0, 5, 40, -1])
def test_a_flipped_byte_anywhere_in_a_pack_is_noticed(embedded, position):
    embedded.run("a", "mkdir d; echo x > d/f", LW_OUTPUTS="d/").ok()
    key = embedded.record("a")["prefix"] + "dirs/d/0.tar.zst"
    pack = bytearray(embedded.get_object(key))
    pack[position] ^= 1
    embedded.put_object(key, pack)
    embedded.run("b", LW_DEPENDS_a="d").fails(65, '"d/f"', "digest")


def test_a_link_already_in_the_inputs_is_not_followed(embedded):
    embedded.run("a", "mkdir d; echo x > d/f", LW_OUTPUTS="d/").ok()
    indir, outside = embedded.scratch(), embedded.scratch()
    (indir / "artifacts/a").mkdir(parents=True)
    (indir / "artifacts/a/d").symlink_to(outside)
    embedded.run("b", LW_DEPENDS_a="d", LW_INDIR=indir).fails(69, "in the way")
    assert os.listdir(outside) == []


def test_a_plain_record_may_name_a_directory(site):
    site.add_plain_record("a", {"d/0/x": b"x", "d/1/y": b"y"}, artifacts=["d/"])
    assert list(describe(site.inputs("a=d/1/*") / "a")) == ["d", "d/1", "d/1/y"]
