"""Kept logs and usage, in a pod and under `lw run`."""

import json
import os
import signal
import sys
from datetime import timedelta

import pytest

from tests.integration.test_shards import shard
from tests.support import faults
from tests.support.processes import LW, Process
from tests.support.projects import Project
from tests.support.results import collect_all
from tests.support.sites import step_settings
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

KEEP = {"LW_KEEP_LOGS": "true"}
MIB = 2**20


def in_a_pod(site, script, **settings):
    pod = site.pod("w", **KEEP | settings)
    pod.prepare().ok()
    sidecar = pod.publish().await_log("waiting for the program")
    return pod.main(script), sidecar


def under_lw_run(site, script, **settings):
    run = site.run("w", script, **KEEP | settings)
    return run, run


@pytest.fixture(params=[in_a_pod, under_lw_run])
def start(request):
    """Gives the process that has the program's streams, and the one that publishes."""
    return request.param


def log_of(site, *options, work="w"):
    return site.lw("logs", "song", work, *options).ok().output


def until(path):
    return f"until [ -e {path} ]; do sleep 0.05; done"


def test_a_failure_keeps_its_log_and_its_streams(site, start):
    main, sidecar = start(site, r"printf 'out\377\n'; echo err >&2; exit 3")
    assert (main.wait(), sidecar.wait() > 0, main.output) == (3, True, b"out\xff\n")
    assert main.stderr.startswith("err\n")
    assert sorted(log_of(site).splitlines()) == [b"err", b"out\xff"]
    status = site.lw("status", "song").ok().stdout
    assert all(part in status for part in ("its own code 3", "  | err", "lw logs song w"))
    for options, listed in ([], ""), (["--failed"], "song\n"):
        assert site.lw("status", "--plain", *options).ok().stdout == listed

    (failure,) = json.loads(site.lw("status", "song", "--json").ok().stdout)["attempts"]
    start(site, "echo mended")[1].ok()
    assert log_of(site) == b"mended\n"
    assert b"err" in log_of(site, "--attempt", failure["attempt"][:8])
    assert site.lw("status", "--failed", "--plain").ok().stdout == ""


def test_a_flood_keeps_its_start_and_its_end(embedded, start):
    main, sidecar = start(embedded, "seq 4000000")
    sidecar.ok()
    whole = main.ok().output
    head, _, tail = log_of(embedded).partition(b"\n[lw: ")
    assert whole.endswith(b"\n4000000\n")
    assert (head, tail.partition(b"kept]\n")[2]) == (whole[:MIB], whole[-9 * MIB :])


def test_follow_shows_a_running_attempt_to_its_end(site, start):
    follower = site.lw("logs", "song", "w", "--follow").await_log("waiting")
    _, sidecar = start(site, f"echo one; {until(site.directory / 'go')}; echo two")
    wait_until(lambda: follower.stdout == "one\n", "the first line shows")
    (site.directory / "go").touch()
    sidecar.ok()
    assert (follower.ok().stdout, site.document()["_lw"]["logs"]) == ("one\ntwo\n", {})


def test_the_last_words_after_term_are_kept(embedded, start):
    main, sidecar = start(embedded, "trap 'echo bye; exit' TERM; echo up; sleep 60 & wait")
    wait_until(lambda: main.stdout, "it runs")
    for process in dict.fromkeys((sidecar, main)):
        process.signal(signal.SIGTERM)
    assert (sidecar.wait() > 0, log_of(embedded)) == (True, b"up\nbye\n")


def test_a_killed_container_leaves_its_log(embedded):
    main, sidecar = in_a_pod(embedded, "echo $$; exec sleep 60")
    program = int(wait_until(lambda: main.stdout, "it runs"))
    os.killpg(main.popen.pid, signal.SIGKILL)
    os.kill(program, signal.SIGKILL)
    sidecar.fails(1, "vanished")
    assert int(log_of(embedded)) == program


def test_a_bucket_that_refuses_the_log_fails_nothing(servers, s3_proxy, start):
    faults.inject(s3_proxy, faults.error(403, "AccessDenied"), "PUT", "/log/", times=99)
    _, sidecar = start(servers, "echo said; touch x", **s3_proxy.settings)
    assert "may not be kept" in sidecar.ok().warnings
    assert servers.record("w")["artifacts"] == ["x"]


def test_a_full_volume_fails_nothing(embedded):
    pod = embedded.pod("w", **KEEP)
    pod.prepare().ok()
    full = ["unshare", "-rm", "sh", "-ec", 'mount -t tmpfs -o size=4k none "$0"; exec "$@"']
    main = pod.main("seq 1000000", prefix=[*full, pod.outdir / ".lw-log"])
    assert main.ok().stdout.endswith("\n1000000\n")


def test_a_closed_stream_ends_the_program_as_it_would(embedded):
    command = ["sh", "-c", '"$0" run yes | head -1', LW]
    run = Process(command, embedded.settings | step_settings("w", KEEP)).ok()
    assert (run.stdout, "SIGPIPE" in run.stderr) == ("y\n", True)


@pytest.mark.parametrize(
    "trick", ["ln -s {} 1; mkfifo 2", "cd ..; rm -r .lw-log; ln -s {.parent} .lw-log"]
)
def test_the_sidecar_follows_no_link_for_a_log(embedded, trick):
    (secret := embedded.scratch() / "1").write_text("hush")
    _, sidecar = in_a_pod(embedded, f"cd ../.lw-log; {trick.format(secret)}")
    sidecar.ok()
    assert not any(b"hush" in embedded.get_object(key) for key in embedded.object_keys())


def test_of_a_sharded_work_the_failed_shard_is_shown(embedded):
    for index in (1, 0, 2):
        embedded.run("w", f"echo {index}; test {index} != 1", **shard(index, 3, **KEEP)).wait()
    assert (log_of(embedded), log_of(embedded, "--shard=2")) == (b"1\n", b"2\n")
    assert "lw logs --shard 1 song w" in embedded.lw("status", "song").ok().stdout
    embedded.lw("logs", "song", "w", "--shard=3").fails(65, "shard 3")


def test_gc_takes_a_log_with_its_result_and_a_failures_after_a_week(site):
    def logs_after_gc(days=0):
        def age(document):
            for entry in document["_lw"]["logs"].values():
                entry["since"] -= timedelta(days=days)

        site.edit(age)
        collect_all(site).ok()
        keys = (key for key in site.object_keys() if key.endswith("/log/0"))
        return sorted(site.get_object(key).split()[1] for key in keys)

    for script in ("echo old", "echo failed; exit 1", "echo new"):
        site.run("w", script, **KEEP).wait()
    old = json.loads(site.lw("history", "song", "w", "--json").ok().stdout)["results"][1]
    assert log_of(site, "--attempt", old["id"]) == b"old\n"
    assert logs_after_gc(days=6) == [b"failed", b"new"]
    assert (logs_after_gc(days=1), site.document()["_lw"]["logs"]) == ([b"new"], {})


def test_a_file_keeps_logs_without_its_secrets(quick_path):
    project = Project(quick_path).write({"w": {"run": "echo $KEY!; exit 1", "secrets": "KEY"}})
    project.submit("w", "t", KEY="hush").fails(1, "lw logs t w")
    assert project.lw("logs", "t", "w").ok().stdout == "****!\n"


@pytest.mark.real_interpreter
def test_usage_is_the_programs_own(embedded, start):
    def usage(script):
        start(embedded, script, LW_MONGODB_JOURNAL="on")[1].ok()
        return embedded.record("w")["usage"]

    assert usage("sleep 0.5")["peak_bytes"] < 10 * MIB
    busy = "import time\nx = b'x' * 200 * 2**20\nwhile time.process_time() < 0.3: pass"
    used = usage(f'{sys.executable} -ISc "{busy}"; sleep 0.5')
    assert 200 * MIB < used["peak_bytes"] < 230 * MIB
    assert 0.29 <= used["cpu_seconds"] <= used["seconds"] - 0.45
    shown = embedded.lw("status", "song", "--json", LW_MONGODB_JOURNAL="on").ok().stdout
    row = json.loads(shown)["attempts"][-1]
    assert (row["usage"], row["running_seconds"]) == (used, used["seconds"])
    assert "(peak memory 2" in embedded.lw("status", "song").ok().stdout


def test_a_short_peak_is_seen_when_a_large_process_starts_lw(embedded):
    large = "import subprocess, sys; x = b'x' * 300 * 2**20; exit(subprocess.call(sys.argv[1:]))"
    short = "import os; x = b'x' * 200 * 2**20; os._exit(0)"
    command = [sys.executable, "-c", large, LW, "run", sys.executable, "-ISc", short]
    Process(command, embedded.settings | step_settings("w", {})).ok()
    assert 200 * MIB < embedded.record("w")["usage"]["peak_bytes"] < 230 * MIB
