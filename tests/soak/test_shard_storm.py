"""Promise 8 under faults and kills, while a reader and gc run beside the shards."""

import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.integration.test_shards import run_shards, shard
from tests.support.results import assert_only_named_objects_remain, collect_all
from tests.support.storm import kill_near_its_commit, spoil

JOBS = 60
WRITE = "echo {0}/{1} > x; echo ran"
# Each shard names its Job and their number. A reader prints the files, and then fails on purpose.
READ = 'cat "$LW_INDIR"/artifacts/w/*/x; exit 9'


def test_shards_switch_together(servers, s3_proxy, mongo_proxy):
    tally, is_over = Counter(), threading.Event()
    proxied = s3_proxy.settings | mongo_proxy.settings

    def job(number):
        luck = random.Random(number)
        count = luck.randint(2, 4)
        for index in luck.sample(range(count), count):
            for _ in range(2):
                settings = shard(index, count, LW_WORK_VERSION=number) | proxied
                run = servers.run("w", WRITE.format(number, count), **settings)
                if luck.random() < 0.3:
                    kill_near_its_commit(run, luck)
                code = run.wait()
                assert code in (0, -signal.SIGKILL) or run.fails(69, "lw gc")
                tally["killed shards" if code < 0 else "shards"] += 1
                run.close()
                if code == 0:
                    break

    def read():
        run = servers.run("reader", READ, LW_DEPENDS="w=x")
        if run.wait() == 75:
            run.fails(75, "was replaced")
        else:
            labels = run.stdout.split()
            assert run.wait() == 9, run.stderr
            assert labels == [labels[0]] * int(labels[0].partition("/")[2])
            tally["reads"] += 1
        run.close()

    def collect():
        servers.lw("gc", "--grace=10s", "--delete", **proxied).ok().close()
        tally["gc runs"] += 1

    def keep(act):
        while not is_over.is_set():
            act()

    run_shards(servers, "w", 2, WRITE.format("first", 2), LW_WORK_VERSION="first")
    spoil(s3_proxy, mongo_proxy, tally, seed=0)
    with ThreadPoolExecutor(5) as pool:
        loops = [pool.submit(keep, act) for act in (read, collect)]
        try:
            list(pool.map(job, range(JOBS)))
        finally:
            is_over.set()
        for loop in loops:
            loop.result()

    print(dict(tally))
    collect_all(servers).ok()
    assert_only_named_objects_remain(servers)
    servers.lw("verify", "--read").ok()
    assert servers.record("w-0")["version"] != "first"
    assert tally["reads"]
    assert tally["gc runs"]
