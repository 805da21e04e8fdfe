"""The claim and exit-code protocol between the wrapper and `publish`."""

import os
import signal
import tempfile
from pathlib import Path

import pytest

from tests.support.processes import without_root_powers
from tests.support.sites import Pod, step_settings
from tests.support.waiting import process_state, wait_for_line


@pytest.fixture
def pod(servers):
    pod = servers.pod("w")
    pod.prepare().ok()
    return pod


def test_a_killed_wrapper_fails_publish_while_a_grandchild_lives(servers, pod):
    sidecar = pod.publish()
    main = pod.main("touch x; sleep 999 & echo $! > ../pid; wait")
    grandchild = int(wait_for_line(pod.outdir / "pid"))
    main.signal(signal.SIGKILL)

    sidecar.fails(1, "vanished")
    assert process_state(grandchild) is not None
    os.kill(grandchild, signal.SIGKILL)
    assert servers.snapshot() == ([], {})


def test_a_wrapper_that_never_starts_is_shut_out(servers, pod):
    pod.publish(LW_START_TIMEOUT="0.2").fails(1, "never started", "LW_START_TIMEOUT")
    pod.main("touch ran").fails(1, "already claimed")
    assert (os.listdir(pod.outputs), servers.snapshot()) == ([], ([], {}))


def test_the_start_timeout_does_not_limit_the_program(servers, pod):
    main = pod.main("touch x; echo 1 > ../ready; until [ -e ../go ]; do sleep 0.01; done")
    wait_for_line(pod.outdir / "ready")
    sidecar = pod.publish(LW_START_TIMEOUT="0").await_log("waiting")
    (pod.outdir / "go").touch()
    main.ok()
    sidecar.ok()


def test_a_program_that_ended_long_ago_commits(servers, pod):
    pod.main("sleep 999 & touch x").ok()
    pod.publish(LW_START_TIMEOUT="0").ok()
    assert servers.record("w")["artifacts"] == ["x"]


def test_a_failed_program_fails_publish(servers, pod):
    pod.main("touch x; exit 65").fails(65)
    pod.publish().fails(1, "its own code 65")
    assert servers.snapshot() == ([], {})


@pytest.mark.parametrize("is_program_running", [False, True])
def test_sigterm_ends_a_waiting_publish(pod, is_program_running):
    if is_program_running:
        pod.main("echo 1 > ../ready; while kill -0 $PPID; do sleep 0.05; done")
        wait_for_line(pod.outdir / "ready")
    pod.publish().await_log("waiting").signal(signal.SIGTERM).fails(143, "SIGTERM")


def test_an_earlier_success_in_reused_directories_is_not_published(servers, pod):
    pod.main("touch x").ok()
    pod.prepare().ok()
    pod.publish(LW_START_TIMEOUT="0").fails(1, "never started")


def test_the_program_cannot_choose_the_name(servers, pod):
    pod.main("touch x").ok()
    pod.publish(LW_WORK_NAME="other", LW_TARGET_ID="other").ok()
    assert [(d["id"], list(d["works"])) for d in servers.documents()] == [("song", ["w"])]


def test_publish_needs_a_plan(servers):
    servers.pod("w").publish().fails(78, "lw prepare")


def test_prepare_needs_the_wrapper(servers):
    servers.pod("w").prepare(LW_WRAPPER="/absent").fails(78, "LW_WRAPPER")


def test_three_users_with_umask_077(servers):
    servers.run("a", "umask 077; echo input > x").ok()
    private = ["sh", "-c", 'umask 077; exec "$@"', "sh"]
    users = [[], [], without_root_powers()]
    if os.geteuid() == 0:  # anyone else has one user, and the modes below are the evidence
        may_read_python = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        users[0] = ["setpriv", "--reuid=1001", "--regid=1001", "--clear-groups", *may_read_python]
        users[1] = ["setpriv", "--reuid=1002", "--regid=1002", "--clear-groups"]

    with tempfile.TemporaryDirectory() as volume:
        os.chmod(volume, 0o777)
        pod = Pod(Path(volume), servers.settings, step_settings("b", {"LW_DEPENDS_a": "x"}))
        pod.prepare([*users[0], *private]).ok()
        script = 'cat "$LW_INDIR/workflow.json" > ../metadata.json; cp "$LW_INDIR/artifacts/a/x" y'
        pod.main(script, [*users[1], *private]).ok()
        pod.publish([*users[2], *private]).ok()
        assert all(path.stat().st_mode & 0o004 for path in Path(volume).rglob("*"))

    assert servers.read("b", "y") == b"input\n"
