"""A long transfer shows how far it is."""

import json
import os
import pty
import subprocess
import threading
from contextlib import suppress

import pytest

from tests.support.processes import BASE_ENVIRONMENT, LW
from tests.support.sites import in_outputs, step_settings

TWO_FILES = "head -c 3000 /dev/zero > quick; head -c 1000 /dev/zero > slow"


@pytest.fixture
def release(s3_proxy):
    """The upload of the file `slow` lasts until this is set."""
    event = threading.Event()

    def hold(request):
        if request.path.endswith("/slow"):
            event.wait(60)
        return request.forward()

    s3_proxy.handle = hold
    yield event
    event.set()


@pytest.mark.slow
def test_a_line_with_bytes_rate_and_time_left(servers, s3_proxy, release):
    run = servers.run("w", TWO_FILES, **s3_proxy.settings).await_log("uploading: ")
    release.set()
    line = json.loads(run.ok().stderr.splitlines()[0])
    assert (line["bytes_done"], line["bytes_total"]) == (3000, 4000)
    assert line["bytes_per_second"] > 0
    assert line["event"].endswith("s left")


def test_a_bar_on_a_terminal(servers, s3_proxy, release):
    screen, terminal = pty.openpty()
    settings = servers.settings | s3_proxy.settings | step_settings("w", BASE_ENVIRONMENT)
    command = [LW, "run", *in_outputs(TWO_FILES)]
    shown = b""
    with subprocess.Popen(command, env=settings, stderr=terminal, start_new_session=True):
        os.close(terminal)
        with suppress(OSError):  # how a terminal says that it has closed
            while True:
                shown += os.read(screen, 4096)
                if b"75%" in shown:
                    release.set()
    os.close(screen)
    assert shown.index(b"75%") < shown.index(b"100%") < shown.index(b"lw: committed")
