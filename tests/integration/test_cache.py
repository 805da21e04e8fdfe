"""The input cache, seen from the requests that reach the store."""

import os
import threading

import pytest

from tests.support import faults
from tests.support.manifests import as_cronjob, job, pod_of, render
from tests.support.trees import describe
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

MIB = 2**20
TREE = "head -c 17M /dev/urandom > big; echo 1 > small; mkdir d; seq 9999 > d/a; echo 2 > d/b"


class Cached:
    def __init__(self, site, proxy):
        self.site, self.proxy, self.directory = site, proxy, site.directory / "cache"
        self.settings = proxy.settings | {"LW_CACHE_DIR": self.directory}

    def start(self, depends, **settings):
        indir = self.site.scratch()
        own = {"LW_INDIR": indir, "LW_DEPENDS": depends, "LW_TARGET_ID": "song"}
        return self.site.run("reader", **self.settings | own | settings), indir / "artifacts"

    def fetched(self):
        """The names of the objects whose bytes were asked for, once for each request."""
        requests = [each for each in self.proxy.requests if each.headers.get("Range")]
        self.proxy.requests.clear()
        wanted = (each for each in requests if each.headers["Range"] != "bytes=0-0")
        return sorted(
            each.path.rpartition("/")[2] for each in wanted if "manifest" not in each.path
        )

    def read(self, depends, **settings):
        """Asserts that it gets what a step without the cache gets."""
        run, arrived = self.start(depends, **settings)
        self.warnings = run.ok().warnings
        fetched = self.fetched()
        assert describe(arrived, with_times=False) == describe(
            self.site.inputs(depends), with_times=False
        )
        assert all(file.stat().st_nlink == 1 for file in arrived.rglob("*") if file.is_file())
        return fetched

    @property
    def size(self):
        return sum(file.stat().st_size for file in self.directory.iterdir())


@pytest.fixture
def cached(servers, s3_proxy):
    return Cached(servers, s3_proxy)


def test_bytes_are_fetched_once_and_damage_costs_only_a_fetch(servers, cached):
    servers.run("a", TREE, LW_OUTPUTS="d/").ok()
    everything = ["0.tar.zst", "big", "big", "small"]
    assert (cached.read("a=*"), cached.read("a=*")) == (everything, [])
    for spoil in (faults.flipped, lambda data: data[:-1]):
        for file in cached.directory.iterdir():
            file.write_bytes(spoil(file.read_bytes()))
        assert (cached.read("a=*"), cached.read("a=*")) == (everything, [])


def test_the_same_bytes_of_another_result_are_a_hit(servers, cached):
    for work in ("a", "b"):
        servers.run(work, f"echo same > {work}").ok()
    assert (cached.read("a=*"), cached.read("b=*")) == (["a"], [])


def test_a_download_that_was_damaged_on_the_way_is_not_kept(servers, cached):
    servers.run("a", "seq 999 > x").ok()
    faults.inject(cached.proxy, faults.flip_reply, "GET", "files/x")
    assert (cached.read("a=*"), cached.read("a=*")) == (["x", "x"], [])


def test_steps_that_start_together_fetch_a_part_once(servers, cached):
    def when_all_are_there(request):
        if request.path.endswith("manifest.json") and request.method == "GET":
            together.wait(60)
        return request.forward()

    servers.run("a", TREE, LW_OUTPUTS="d/").ok()
    together, cached.proxy.handle = threading.Barrier(3), when_all_are_there
    for run, _ in [cached.start("a=*") for _ in range(3)]:
        run.ok()
    assert cached.fetched() == ["0.tar.zst", "big", "big", "small"]


def test_a_killed_step_holds_nobody_up(servers, cached):
    servers.run("a", "seq 999 > x").ok()
    faults.inject(cached.proxy, faults.stall, "GET", "files/x")
    run, _ = cached.start("a=*")
    wait_until(lambda: any("files/x" in each.path for each in cached.proxy.requests), "it fetches")
    run.signal(9).wait()
    assert (cached.read("a=*"), len(os.listdir(cached.directory))) == (["x", "x"], 1)


def test_what_was_used_longest_ago_goes_first(servers, cached):
    servers.run("a", "for f in w x y z; do head -c 1M /dev/urandom > $f; done").ok()
    cached.directory.mkdir()
    (theirs := cached.directory / ("0" * 64)).touch()
    cached.settings["LW_CACHE_SIZE"] = "2.5Mi"
    assert [cached.read(f"a={name}") for name in "xyxzx"] == [["x"], ["y"], [], ["z"], []]
    # Of more than it can hold, it keeps a part, rather than evict each before its next use.
    # One file at a time, since which part it keeps depends on the order of the downloads.
    cached.settings["LW_S3_CONCURRENCY"] = "1"
    cached.read("a=*")
    assert len(cached.read("a=*")) == 2
    assert (cached.size, theirs.exists()) == (2 * MIB, True)


def test_a_cache_that_cannot_be_written_is_told_once(servers, cached):
    servers.run("a", "echo 1 > x; echo 2 > y").ok()
    cached.directory.touch()
    assert cached.read("a=*") == ["x", "y"]
    assert cached.warnings.count("LW_CACHE_DIR") == 1


def test_a_linked_object_is_kept_until_it_changes(servers, cached):
    servers.put_object("raw/ref.fa", b"ACGT" * 99)
    link = ["--target=song", "--work=a", "--version=1", f"s3://{servers.bucket}/raw/ref.fa"]
    servers.lw("put", *link).ok()
    assert (cached.read("a=*"), cached.read("a=*")) == (["ref.fa"], [])
    (entry,) = cached.directory.iterdir()
    entry.write_bytes(faults.flipped(entry.read_bytes()))
    assert cached.read("a=*") == ["ref.fa"]
    servers.put_object("raw/ref.fa", b"TTTT" * 99)
    cached.start("a=*")[0].fails(65, "has changed")


def test_verify_reads_the_store_and_not_the_cache(servers, cached):
    servers.run("a", "seq 999 > x").ok()
    cached.read("a=*")
    key = servers.record("a")["prefix"] + "files/x"
    servers.put_object(key, faults.flipped(servers.get_object(key)))
    servers.lw("verify", "--read", **cached.settings).fails(65, "damaged")


def test_the_component_mounts_it_in_the_init_container_alone():
    made = job("step")
    pod_of(made)["initContainers"] = [{"name": "mesh", "image": "proxy"}]
    for step in render(made, as_cronjob(made), components=["component", "cache"]):
        pod = pod_of(step)
        mounting = [
            container["name"]
            for container in pod["initContainers"] + pod["containers"]
            if "/lw/cache" in str(container)
        ]
        assert (mounting, pod["initContainers"][-1]["name"]) == (["lw-prepare"], "lw-prepare")
        assert render(step, components=["cache"]) == [step]
    with pytest.raises(ValueError, match="initContainers"):
        render(made, components=["cache", "component"])
