"""Random pipelines of real programs, under random edits, beside a model of what they must give."""

import fcntl
import json
import random
import signal
from dataclasses import astuple, dataclass

import yaml

from linkwork.model.document import Document
from tests.support.projects import Project
from tests.support.sites import LocalSite

TARGETS = ["t", "u"]
# A result is one of three digits, so a rerun often gives the same bytes.
PROGRAM = """\
# {comment}
me="{name}@$LW_TARGET_ID/${{LW_SHARD_INDEX:-0}}"
echo "$me" >> "$HERE/ran"
case "$(cat "$HERE/trap")" in
  "fail $me") exit 1;;
  "kill $me")
    until [ -s "$HERE/pid" ]; do sleep 0.01; done
    kill -9 "$(cat "$HERE/pid")"; sleep 60;;
esac
sum=$(({salt} + SHIFT + ${{LW_SHARD_INDEX:-0}}))
for digit in $(find in/ -name x -exec cat {{}} +); do sum=$((sum + digit)); done
echo $((sum % 3)) > out/x
"""


@dataclass
class Work:
    needs: tuple
    shards: int | None
    salt: int = 0
    shift: int = 0
    comment: int = 0


class Trial:
    def __init__(self, directory, seed):
        self.luck, self.site = random.Random(seed), LocalSite(directory)
        self.project = Project(directory, self.site)
        self.works, self.sources, self.made_from = {}, {}, {}
        self.tally = dict.fromkeys(["ran", "spared", "failed", "killed"], 0)
        for name in "abcde"[: self.luck.randint(3, 5)]:
            self.works[name] = Work(self.some_needs(name), self.luck.choice([None, None, 2, 3]))
        self.works["top"] = Work(tuple(self.works)[-2:], None)
        for target in TARGETS:
            self.put(target)

    def some_needs(self, name):
        earlier = ["source", *(other for other in self.works if other < name)]
        chosen = self.luck.sample(earlier, self.luck.randint(1, min(2, len(earlier))))
        return tuple(sorted(need + self.luck.choice(["", "", "", "@t"]) for need in chosen))

    def put(self, target):
        self.sources[target] = self.luck.randrange(3)
        self.project.put(target, x=f"{self.sources[target]}\n")

    def edit(self):
        luck, (name, work) = self.luck, self.luck.choice([*self.works.items()])
        target = luck.choice(TARGETS)
        match luck.choice(["salt", "comment", "shift", "needs", "shards", "put", "rm", "rm", "gc"]):
            case "salt" | "comment" | "shift" as part:
                setattr(work, part, luck.randrange(4))
            case "needs" if name != "top":
                work.needs = self.some_needs(name)
            case "shards":
                work.shards = luck.choice([None, 2, 3])
            case "put":
                self.put(target)
            case "rm" if name in Document(target, self.site.document(target)).record_names:
                self.project.lw("rm", target, name, "--yes").ok()
            case "gc":
                self.project.lw("gc", "--grace=0", "--delete").ok()

    def save(self):
        works = {}
        for name, work in self.works.items():
            self.project.save(f"{name}.sh", PROGRAM.format(name=name, **vars(work)))
            works[name] = {
                "run": ["sh", "-e", f"{name}.sh"],
                "code": f"{name}.sh",
                "env": {"SHIFT": str(work.shift), "HERE": str(self.project.here)},
                "depends": dict.fromkeys(work.needs, "x"),
                **({"shards": work.shards} if work.shards else {}),
            }
        self.project.save("linkwork.yaml", yaml.safe_dump({"works": works}))

    def inputs(self, target, name):
        needs = (need.partition("@") for need in self.works[name].needs)
        return [(home or target, work) for work, _, home in needs]

    def expected(self, target, name):
        if name == "source":
            return [self.sources[target]]
        work = self.works[name]
        read = sum(sum(self.expected(*key)) for key in self.inputs(target, name))
        return [(work.salt + work.shift + index + read) % 3 for index in range(work.shards or 1)]

    def ingredients(self, target, name):
        return astuple(self.works[name]), [self.expected(*k) for k in self.inputs(target, name)]

    def needed(self):
        keys = [(target, "top") for target in TARGETS]
        for key in keys:
            keys += [each for each in self.inputs(*key) if each[1] != "source"]
        return set(keys)

    def stored(self, site=None):
        documents = [Document(fields["id"], fields) for fields in (site or self.site).documents()]
        works = {(d.target, name): d.work(name) for d in documents for name in d.record_names}
        return {key: work for key, work in works.items() if not work.incomplete_reason}

    def submit(self, trap=""):
        self.save()
        (self.project.here / "trap").write_text(trap)
        (self.project.here / "pid").write_text("")
        before = self.stored()
        submit = self.project.submit("top", *TARGETS, LW_KILL_AFTER="0.1")
        (self.project.here / "pid").write_text(str(submit.popen.pid))
        code = submit.wait()
        assert code in (0, {"": 0, "fail": 1, "kill": -signal.SIGKILL}[trap[:4]]), submit.stderr
        if code < 0:  # a worker that is publishing finishes that first
            with (self.site.directory / "store/steps.lock").open("w") as steps:
                fcntl.lockf(steps, fcntl.LOCK_EX)
        ran, after = self.project.ran(), self.stored()

        assert len(ran) == len(set(ran))
        assert before.keys() <= after.keys(), "a complete result was lost"
        for program in ran:
            name, _, target = program.partition("/")[0].partition("@")
            if (target, name) in before:
                assert self.made_from[target, name] != self.ingredients(target, name), program
        for key, work in after.items():
            if key not in before or before[key].identity != work.identity:
                self.made_from[key] = self.ingredients(*key)
        self.tally["ran"] += len(ran)
        self.tally["failed"] += code == 1
        self.tally["killed"] += code < 0
        if code == 0:
            self.check_results(before, after)

    def check_results(self, before, after):
        assert {(target, "top") for target in TARGETS} <= after.keys()
        for key in self.needed() & after.keys():
            prefixes = [result.stored.prefix for result in after[key].results]
            digits = [int(self.site.get_object(prefix + "files/x")) for prefix in prefixes]
            assert digits == self.expected(*key), key
            is_same = lambda k: k in before and before[k].identity == after[k].identity  # noqa: E731
            reads = [each for each in self.inputs(*key) if each in after]
            self.tally["spared"] += is_same(key) and not all(map(is_same, reads))

    def play(self, rounds):
        for _ in range(rounds):
            for _ in range(self.luck.randint(1, 3)):
                self.edit()
            target, name = self.luck.choice(sorted(self.needed()))
            if (kind := self.luck.choice(["", "", "fail", "kill"])) != "":
                self.works[name].comment += 4  # so that it does run
                index = self.luck.randrange(self.works[name].shards or 1)
                self.submit(f"{kind} {name}@{target}/{index}")
            if not kind or self.luck.random() < 0.7:
                self.submit()
        self.submit()
        self.compare_with_a_run_from_nothing()
        return self.tally

    def compare_with_a_run_from_nothing(self):
        for target in TARGETS:
            shown = json.loads(self.project.lw("status", target, "--json").ok().stdout)["works"]
            assert not [n for n in shown if shown[n]["stale"] and (target, n) in self.needed()]
        fresh = LocalSite(self.site.scratch())
        for target, digit in self.sources.items():
            fresh.put(target, "source", {"x": f"{digit}\n"})
        self.project.submit("top", *TARGETS, **fresh.settings).ok()
        ours, theirs = self.stored(), self.stored(fresh)
        assert all(ours[key].digest == theirs[key].digest for key in theirs.keys() & ours.keys())
