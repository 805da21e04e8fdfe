"""A real MinIO, behind a proxy that spoils requests."""

import math
import os
import random
import signal
import time

import pytest

from tests.support import faults
from tests.support.faults import error, inject
from tests.support.processes import LW, Process
from tests.support.proxies import Reply
from tests.support.sites import step_settings

CONTENT = random.Random(0).randbytes(17 * 2**20)  # two parts
PASSING = {
    "503": error(503),
    "429": error(429, "SlowDown"),
    "reset": faults.reset,
    "stall": faults.stall,
    "200-with-error": error(200, "InternalError"),
    "lost-reply": faults.lose_reply,
}
# A stall lasts until the request times out.
NAMES = [pytest.param(name, marks=[pytest.mark.slow] * (name == "stall")) for name in PASSING]


@pytest.fixture
def pod(servers, s3_proxy):
    """A program has succeeded, and its sidecar will go through the proxy."""
    pod = servers.pod("a", LW_OUTPUTS="d/").ran("echo small > small; mkdir d; echo packed > d/f")
    (pod.outputs / "big").write_bytes(CONTENT)
    pod.settings |= s3_proxy.settings | {"LW_RETRY_FOR": "8"}
    return pod


def assert_whole(servers, **settings):
    inputs = servers.inputs("a=*", **settings) / "a"
    assert [(inputs / name).read_text() for name in ("small", "d/f")] == ["small\n", "packed\n"]
    assert (inputs / "big").read_bytes() == CONTENT


def spoil_each_once(proxy, fault, methods):
    spoiled = set()

    def handle(request):
        # A resumed read ends where the cut one would have.
        which = (request.method, request.path, request.headers.get("Range", "").partition("-")[2])
        if request.method not in methods or "list-type" in request.path or which in spoiled:
            return request.forward()
        spoiled.add(which)
        return fault(request)

    proxy.handle = handle
    return spoiled


@pytest.mark.parametrize("name", [*NAMES, "flipped-byte"])
def test_every_request_of_an_upload_fails_once(servers, s3_proxy, pod, name):
    spoiled = spoil_each_once(s3_proxy, PASSING.get(name, faults.flip_request), ("PUT", "POST"))
    pod.publish().ok()
    assert len(spoiled) == 7  # begin, two parts, complete, a file, a pack and the manifest
    assert_whole(servers)


@pytest.mark.parametrize("name", [*NAMES, "cut-body"])
def test_every_request_of_a_download_fails_once(servers, s3_proxy, pod, name):
    pod.publish().ok()
    spoiled = spoil_each_once(s3_proxy, PASSING.get(name, faults.cut_reply), ("GET",))
    assert_whole(servers, LW_RETRY_FOR="8", **s3_proxy.settings)
    assert len(spoiled) == 5


def test_a_download_cut_at_90_percent_resumes(servers, s3_proxy, pod):
    pod.publish().ok()
    inject(s3_proxy, faults.cut_reply, "GET", "/big", times=6)
    # No time for retries at all: only progress keeps it going.
    assert_whole(servers, LW_RETRY_FOR="0", LW_S3_CONCURRENCY="1", **s3_proxy.settings)
    reads = [request.reply for request in s3_proxy.requests if request.path.endswith("/big")]
    assert sum(len(reply.body[: reply.cut_at]) for reply in reads) == len(CONTENT)


def test_a_download_that_stops_moving_is_given_up(servers, s3_proxy, pod):
    pod.publish().ok()
    replies = iter([faults.cut_reply])
    spoiled = inject(s3_proxy, lambda r: next(replies, error(503))(r), "GET", "/big", math.inf)
    settings = s3_proxy.settings | {"LW_RETRY_FOR": "0", "LW_S3_CONCURRENCY": "1"}
    servers.run("b", LW_DEPENDS_a="*", **settings).fails(69, "503")
    assert len(spoiled) == 2


@pytest.mark.parametrize("path", ["/big", "/small", ".tar.zst", "manifest.json"])
def test_after_a_flipped_byte_the_program_never_starts(servers, s3_proxy, pod, path):
    pod.publish().ok()
    spoiled = inject(s3_proxy, faults.flip_reply, "GET", path, times=math.inf)
    run = servers.run("b", "echo ran", LW_DEPENDS_a="*", **s3_proxy.settings)
    run.fails(65, "digest")
    assert run.stdout == ""
    assert len(spoiled) <= 6  # three for each part


def test_what_is_damaged_on_the_way_is_fetched_again(servers, s3_proxy, pod):
    noise = random.Random(1).randbytes(300_000)  # fills a frame, so the damage is in a later one
    for name in "abc":
        (pod.outputs / "d" / name).write_bytes(noise)
    pod.publish().ok()
    spoiled = spoil_each_once(s3_proxy, faults.flip_reply, ("GET",))
    servers.lw("get", "song", "a", "--output", "got", **s3_proxy.settings).ok()
    assert len(spoiled) == 5
    for name in ("big", "small", "d/a", "d/b", "d/c", "d/f"):
        assert (servers.directory / "got" / name).read_bytes() == (pod.outputs / name).read_bytes()

    for name, content in (("big", CONTENT), ("d/b", noise)):
        spoil_each_once(s3_proxy, faults.flip_reply, ("GET",))
        cat = servers.lw("cat", "song", "a", name, **s3_proxy.settings).ok()
        assert (cat.output == content, "Fetching again" in cat.warnings) == (True, True)


def test_an_ignored_range_is_never_taken_for_the_part(servers, s3_proxy, pod):
    pod.publish().ok()
    inject(s3_proxy, lambda request: Reply(200, CONTENT), "GET", "/big", times=2)
    assert_whole(servers, **s3_proxy.settings)
    inject(s3_proxy, lambda request: Reply(200, CONTENT), "GET", "/big", times=math.inf)
    servers.run("b", LW_DEPENDS_a="*", LW_RETRY_FOR="0.2", **s3_proxy.settings).fails(69, "Range")


@pytest.mark.slow
def test_a_complete_that_never_succeeds_leaves_no_result_and_no_parts(servers, s3_proxy, pod):
    inject(s3_proxy, error(200, "InternalError"), "POST", "uploadId", times=math.inf)
    pod.publish(LW_RETRY_FOR="5").fails(69, "InternalError", s3_proxy.address)
    assert servers.document()["works"] == {}
    assert [r.reply.status for r in s3_proxy.requests if r.method == "DELETE"] == [204]


@pytest.mark.slow
def test_a_minute_of_bare_503s_during_the_upload(servers, s3_proxy):
    outage = []

    def unavailable(request):
        outage.append(time.monotonic())
        return Reply(503) if outage[-1] < outage[0] + 60 else request.forward()

    inject(s3_proxy, unavailable, "PUT", "/files/", times=math.inf)
    assert servers.run("a", "echo ran | tee x", **s3_proxy.settings).ok().stdout == "ran\n"
    assert servers.read("a", "x") == b"ran\n"
    assert len(outage) < 100  # it backed off


def test_a_permanent_error_is_not_retried(s3_proxy, pod):
    spoiled = inject(s3_proxy, error(403, "AccessDenied"), "PUT", "/small", times=math.inf)
    pod.publish().fails(78, "AccessDenied")
    assert len(spoiled) == 1


@pytest.mark.parametrize("name", ["small", "big"])
def test_an_output_that_changes_while_it_is_read(servers, s3_proxy, pod, name):
    def change(request):
        with (pod.outputs / name).open("r+b") as file:
            file.write(b"S")
        return request.forward()

    inject(s3_proxy, change, "PUT", f"/{name}")
    pod.publish().fails(65, f'"{name}" changed')
    assert servers.document()["works"] == {}


def test_a_directory_swapped_for_a_link_is_not_followed(servers, s3_proxy, pod):
    outside = servers.scratch()
    (outside / "f").write_text("secret\n")

    def swap(request):
        (pod.outputs / "d").rename(pod.outdir / "moved")
        (pod.outputs / "d").symlink_to(outside)
        return request.forward()

    inject(s3_proxy, swap, "PUT", "/small")
    pod.publish(LW_S3_CONCURRENCY="1").fails(65, '"d/f"')
    assert not [request for request in s3_proxy.requests if ".tar.zst" in request.path]


def test_sigterm_does_not_stop_an_upload(servers, s3_proxy, pod):
    def terminate(request):
        sidecar.signal(signal.SIGTERM)
        return request.forward()

    spoiled = inject(s3_proxy, terminate, "PUT", "/small")
    sidecar = pod.publish()
    sidecar.ok()
    assert spoiled
    assert_whole(servers)


def test_a_disk_that_fills_during_the_download(servers, s3_proxy, pod):
    pod.publish().ok()
    volume = servers.scratch()

    def fill_the_disk(request):
        with open(f"/proc/{run.popen.pid}/root{volume}/ballast", "wb") as ballast:
            ballast.write(bytes(10 * 2**20))
        return request.forward()

    inject(s3_proxy, fill_the_disk, "GET", "/big")
    script = """
        mount -t tmpfs -o size=20m none "$LW_INDIR"
        "$0" run true || echo $?
        cd "$LW_INDIR"; find artifacts
    """
    own = {"LW_INDIR": volume, "LW_DEPENDS_a": "*", "LW_S3_CONCURRENCY": "1"}
    settings = servers.settings | s3_proxy.settings | step_settings("b", own)
    run = Process(["unshare", "-rm", "sh", "-ec", script, LW], settings)
    assert run.ok().stdout.split() == ["69", "artifacts"]
    assert os.strerror(28) in run.events("error")[0]
