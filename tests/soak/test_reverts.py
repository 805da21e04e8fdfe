"""Promise 11 under faults and kills: a sweep changes back and forth while gc runs beside it."""

import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from subprocess import TimeoutExpired

from tests.support.projects import Project
from tests.support.results import collect_all
from tests.support.storm import spoil

SUBMITS = 150


def test_a_sweep_goes_back_and_forth(tmp_path, servers, s3_proxy, mongo_proxy):
    project, luck = Project(tmp_path, servers), random.Random(0)
    tally, is_over = Counter(), threading.Event()
    proxied = s3_proxy.settings | mongo_proxy.settings

    def submit():
        values, word = luck.sample("abcde", luck.randint(1, 4)), luck.choice(["old", "new"])
        sweep = {"matrix": {"V": values}, "run": f'printf "{word}$V " > out/x'}
        project.write({"w": sweep, "all": {"depends": {"w": "x"}, "run": "cat in/w/*/x > out/x"}})
        with closing(project.submit("all", "t", LW_LOG_FORMAT="text", **proxied)) as lw:
            if luck.random() < 0.2:
                with suppress(TimeoutExpired):
                    lw.popen.wait(luck.uniform(0, 1.5))
                lw.signal(signal.SIGKILL)
            assert lw.wait() in (0, -signal.SIGKILL), lw.stderr
            tally["reused"] += lw.stderr.count("lw: reused")
            tally["killed" if lw.wait() else "submits"] += 1
            if lw.wait() == 0:
                assert project.cat("t", "all", "x").split() == [word + each for each in values]

    def keep_collecting():
        while not is_over.wait(1):
            servers.lw("gc", "--grace=15s", "--keep=2", "--delete", **proxied).ok().close()
            tally["gc runs"] += 1

    spoil(s3_proxy, mongo_proxy, tally, seed=0)
    with ThreadPoolExecutor(1) as pool:
        collecting = pool.submit(keep_collecting)
        try:
            for _ in range(SUBMITS):
                submit()
        finally:
            is_over.set()
        collecting.result()

    print(dict(tally))
    collect_all(servers).ok()
    servers.lw("verify", "--read").ok()
    assert all(tally[what] for what in ("reused", "killed", "gc runs", "S3 faults"))
