"""10,000 attempts of every kind, under faults, kills, a spoiled cache and failovers."""

import random
import signal
import threading
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta

from pymongo import ReadPreference
from pymongo.read_concern import ReadConcern

from tests.integration.test_shards import run_shards, shard
from tests.support import faults
from tests.support.proxies import MongoProxy
from tests.support.results import (
    assert_only_named_objects_remain,
    collect_all,
    labelled,
    read_label,
)
from tests.support.sites import ServerSite
from tests.support.storm import CHECK_INPUT, kill_near_its_commit, spoil
from tests.support.waiting import wait_until
from tools.servers import primary_among, replica_set

ATTEMPTS, BETWEEN_FAILOVERS, BETWEEN_VERSIONS = 10_000, 1000, 300
TARGETS, SHARDS, AT_ONCE = ["one", "two", "three"], 3, 6
SECONDS_MEANING_HUNG = 120
# Each program exits 99 if what it was given is torn.
CHECK_SHARDS = f"""
    set -- $(cat "$LW_INDIR"/artifacts/sharded/*/x)
    [ $# = {SHARDS} ] && [ $(printf '%s\\n' "$@" | sort -u | wc -l) = 1 ] || exit 99
"""
CHECK_AND_WRITE_CHECKPOINT = """(
    cd "$LW_CHECKPOINT_DIR"
    if [ -n "$(ls)" ]; then cmp a b || exit 99; echo resumed; fi
    echo $$ > a; echo $$ > b
)
"""
KINDS = {
    "w": ("", {}),
    "reader": (CHECK_INPUT, {"LW_DEPENDS": "w=x;d"}),
    "sharded": ("", {}),
    "merger": (CHECK_SHARDS, {"LW_DEPENDS": "sharded=x"}),
    "resumer": (CHECK_AND_WRITE_CHECKPOINT, {"LW_CHECKPOINT": "1h"}),
}


class Soak:
    def __init__(self, site, members, s3_proxy, mongo_proxy):
        self.site, self.members, self.mongo_proxy = site, members, mongo_proxy
        self.tally, self.is_over, self.numbers = Counter(), threading.Event(), iter(range(ATTEMPTS))
        self.all_are_up = threading.Lock()
        self.cache = site.directory / "cache"
        self.settings = site.settings | s3_proxy.settings
        self.settings |= {"LW_CACHE_DIR": self.cache, "LW_CACHE_SIZE": "1Mi", "LW_OUTPUTS": "d/"}
        self.committed = site.collection.with_options(
            read_preference=ReadPreference.PRIMARY, read_concern=ReadConcern("linearizable")
        )

    def keep_attempting(self):
        while not self.is_over.is_set() and (number := next(self.numbers, None)) is not None:
            if number % BETWEEN_FAILOVERS == BETWEEN_FAILOVERS // 2:
                self.kill_the_primary()
            self.tally[self.attempt(number)] += 1

    def kill_the_primary(self):
        with self.all_are_up:
            dead = wait_until(lambda: primary_among(self.members), "there is a primary")
            dead.stop()
            others = [member for member in self.members if member is not dead]
            wait_until(lambda: primary_among(others), "another is elected")
            dead.start()
        self.tally["failovers"] += 1

    def keep_the_proxy_at_the_primary(self):
        while not self.is_over.wait(1):
            with self.all_are_up:
                if primary := primary_among(self.members):
                    self.mongo_proxy.upstream_port = primary.port

    def spoil_the_cache(self):
        with suppress(OSError, IndexError, ValueError):  # it may be empty, or evicted meanwhile
            newest = max(self.cache.iterdir(), key=lambda each: each.stat().st_mtime_ns)
            newest.write_bytes(faults.flipped(newest.read_bytes()))
            self.tally["cache faults"] += 1

    def attempt(self, number):
        luck = random.Random(number)
        target, work = luck.choice(TARGETS), luck.choice(list(KINDS))
        check, settings = KINDS[work]
        label, settings = number, self.settings | settings | {"LW_TARGET_ID": target}
        if work == "sharded":
            label = number // BETWEEN_VERSIONS
            settings |= shard(luck.randrange(SHARDS), SHARDS, LW_WORK_VERSION=label)
        if luck.random() < 0.5:  # the others find the primary by themselves
            settings |= self.mongo_proxy.settings
        if luck.random() < 0.05:
            self.spoil_the_cache()
        code = 3 if work == "resumer" and luck.random() < 0.7 else 0
        script = f"{check}{labelled(label)}; echo ran; exit {code}"
        before = datetime.now(UTC) - timedelta(milliseconds=1)
        # As a variable, since only the same command resumes a checkpoint.
        settings |= {"SCRIPT": script, "LW_PASS_ENV": "SCRIPT"}
        with closing(self.site.run(work, 'eval "$SCRIPT"', **settings)) as lw:
            if luck.random() < 0.3:
                kill_near_its_commit(lw, luck)
            return self.judge(lw, lw.popen.wait(SECONDS_MEANING_HUNG), target, work, before)

    def judge(self, lw, code, target, work, before):
        self.tally["resumed"] += "resumed" in lw.stdout
        if code == 0 and work == "sharded":
            return "shards"
        if code == 0:
            document = self.committed.find_one({"id": target}, [f"works.{work}.started"])
            assert document["works"][work]["started"] >= before, "a commit was lost"
            return "superseded" if "later attempt" in lw.stderr else "committed"
        if code in (3, -signal.SIGKILL):
            return "failed on purpose" if code == 3 else "killed"
        assert {69: "lw gc", 75: "was replaced"}.get(code, "\0") in lw.stderr, lw.stderr
        return "overtaken by gc"

    def keep_collecting(self):
        while not self.is_over.wait(3):
            with closing(self.site.lw("gc", "--grace=30s", "--delete", **self.settings)) as lw:
                assert lw.popen.wait(SECONDS_MEANING_HUNG) == 0, lw.stderr
            self.tally["gc runs"] += 1


def test_ten_thousand_attempts(quick_path, minio, s3_proxy):
    with ExitStack() as stack:
        members = stack.enter_context(replica_set(quick_path, "set", 3))
        uri = f"mongodb://{','.join(f'127.0.0.1:{each.port}' for each in members)}/?replicaSet=set"
        site = stack.enter_context(ServerSite.fresh(quick_path, members[0], minio, uri=uri))
        mongo_proxy = stack.enter_context(MongoProxy(primary_among(members).port))
        soak = Soak(site, members, s3_proxy, mongo_proxy)
        for target in TARGETS:
            settings = {"LW_OUTPUTS": "d/", "LW_TARGET_ID": target}
            site.run("w", labelled("first"), **settings).ok()
            run_shards(site, "sharded", SHARDS, labelled("first"), LW_WORK_VERSION="a", **settings)

        spoil(s3_proxy, mongo_proxy, soak.tally, seed=0)
        with ThreadPoolExecutor(AT_ONCE + 2) as pool:
            chores = [soak.keep_the_proxy_at_the_primary, soak.keep_collecting]
            loops = [pool.submit(loop) for loop in chores + [soak.keep_attempting] * AT_ONCE]
            try:
                wait(loops, return_when=FIRST_COMPLETED)  # by a failure, or with the last attempt
            finally:
                soak.is_over.set()
        print(dict(soak.tally))
        for loop in loops:
            loop.result()

        for target in TARGETS:
            site.run("resumer", labelled("last"), LW_OUTPUTS="d/", LW_TARGET_ID=target).ok()
            for work in KINDS.keys() - {"sharded"}:
                read_label(site, work, target)
            assert site.record("sharded-0", target)["version"] != "a"
        collect_all(site).ok()
        assert_only_named_objects_remain(site)
        site.lw("verify", "--read").ok()
        met = ("S3 faults", "MongoDB faults", "cache faults", "failovers", "killed", "resumed")
        assert all(soak.tally[what] for what in met)
