"""Attempts beside each other, beside gc, and killed."""

import itertools
import random
import signal

import pytest

from tests.support.results import (
    assert_only_named_objects_remain,
    collect_all,
    labelled,
    read_label,
)
from tests.support.storm import storm, write_at_once


@pytest.mark.slow
def test_32_first_writers_make_one_document(site):
    write_at_once(site, 32)


def test_of_many_attempts_the_latest_started_wins_and_all_succeed(site):
    pods = [site.pod("w", LW_OUTPUTS="d/").ran(labelled(number)) for number in range(8)]
    random.Random(1).shuffle(pods)
    for sidecar in [pod.publish() for pod in pods]:
        sidecar.ok()

    collect_all(site).ok()
    assert read_label(site) == "7"
    assert_only_named_objects_remain(site)


@pytest.mark.parametrize("is_delivered", [False, True])
def test_publish_is_killed_at_each_step_of_the_commit(servers, s3_proxy, mongo_proxy, is_delivered):
    servers.run("w", labelled("old"), LW_OUTPUTS="d/").ok()
    run = {}

    def kill_at_the_fatal_step(forward):
        if next(run["steps"]) != run["fatal"]:
            return forward()
        if is_delivered:
            forward()
        run["sidecar"].signal(signal.SIGKILL).wait()
        return None

    s3_proxy.handle = lambda request: kill_at_the_fatal_step(request.forward)
    mongo_proxy.handle = lambda message, forward: (
        kill_at_the_fatal_step(forward) if b"update\0" in message[:64] else forward()
    )
    steps = ["create", "ticket", "file", "pack", "manifest", "commit"]
    for fatal, step in enumerate(steps):
        pod = servers.pod("w", LW_OUTPUTS="d/", LW_S3_CONCURRENCY="1").ran(labelled(step))
        run.update(steps=itertools.count(), fatal=fatal)
        run["sidecar"] = pod.publish(**s3_proxy.settings, **mongo_proxy.settings)
        assert run["sidecar"].wait() == -signal.SIGKILL

        collect_all(servers).ok()
        assert read_label(servers) == ("commit" if step == "commit" and is_delivered else "old")
        assert_only_named_objects_remain(servers)


def test_publish_run_again_after_a_kill_commits(servers, s3_proxy):
    pod = servers.pod("w", LW_OUTPUTS="d/").ran(labelled("again"))
    s3_proxy.handle = lambda request: first.signal(signal.SIGKILL) and None
    first = pod.publish(**s3_proxy.settings)
    assert first.wait() == -signal.SIGKILL

    pod.publish().ok()
    assert read_label(servers) == "again"
    assert_only_named_objects_remain(servers)


@pytest.mark.parametrize(
    ("grace", "kill_rate"), [("0", 0), ("30s", 0.6)], ids=["no-grace", "kills"]
)
@pytest.mark.slow
def test_gc_beside_publishers_and_readers(servers, s3_proxy, mongo_proxy, grace, kill_rate):
    tally = storm(servers, s3_proxy, mongo_proxy, attempts=24, grace=grace, kill_rate=kill_rate)
    assert all(tally[what] for what in ("committed", "gc runs", "S3 faults", "MongoDB faults"))
