"""After `kill -9`, nothing of a step lives on, and nothing of it stays on the disk."""

import os
import signal
import threading

import pytest

from tests.support.faults import inject
from tests.support.projects import Project
from tests.support.waiting import process_state, wait_for_line, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.real_interpreter]

FAMILY = """
    sleep 600 & child=$!
    daemon=$(setsid env -i sleep 600 > /dev/null & echo $!)
    echo $PPID $$ $child $daemon > "$HERE/family"; wait
"""


def have_ended(processes):
    return not any(map(process_state, processes))


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_program_and_its_descendants_die_with_lw_run(embedded, kill):
    def start(work):
        (here := embedded.directory / work).mkdir()
        run = embedded.run(work, FAMILY, HERE=here, LW_PASS_ENV="HERE")
        return run, wait_for_line(here / "family").split()

    (killed, family), (other, others) = start("a"), start("b")
    kill(killed.popen.pid, signal.SIGKILL)
    wait_until(lambda: have_ended(family), "all have ended")
    assert all(map(process_state, others))
    other.signal(signal.SIGTERM).fails(143)


def test_they_die_with_a_worker_and_its_directory_goes(tmp_path):
    run = Project(tmp_path).write({"w": {"run": FAMILY}}).submit("w", "t")
    worker, *family = wait_for_line(tmp_path / "family").split()
    os.kill(int(worker), signal.SIGKILL)
    run.fails(1, "the process that ran it was stopped")
    wait_until(lambda: have_ended(family), "all have ended")
    assert list(tmp_path.glob("lw-step-*")) == []


def test_a_download_removes_what_a_killed_one_left_and_spares_a_live_one(servers, s3_proxy):
    servers.put("song", "a", {"x": "text"})
    released, place = threading.Event(), servers.directory / "got"

    def hold(request):
        released.wait(60)
        return request.forward()

    def get(**settings):
        return servers.lw("get", "song", "a", "--output", place, **settings)

    held = inject(s3_proxy, hold, "GET", "/files/x", times=2)
    killed, live = get(**s3_proxy.settings), get(**s3_proxy.settings)
    wait_until(lambda: len(held) == 2, "both are downloading")
    killed.signal(signal.SIGKILL).wait()
    assert len(list(place.glob(".lw-partial-*"))) == 2

    get().ok()
    assert len(list(place.glob(".lw-partial-*"))) == 1
    released.set()
    live.ok()
    assert sorted(os.listdir(place)) == [".lw-got", "x"]
