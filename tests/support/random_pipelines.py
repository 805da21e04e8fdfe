"""Random pipelines of real programs under random edits, beside a run from nothing.

Each program copies all that it can see into its output `seen`. So a result that is wrongly kept
differs from that of a run from nothing, and a program that ran in vain saw what a stored one had.
"""

import copy
import fcntl
import json
import random
import shutil
import signal
from dataclasses import dataclass, field

import yaml

from linkwork.ledger.listings import listed_attempts
from linkwork.ledger.shard_sets import ShardSet
from linkwork.model.document import Document
from tests.support.processes import LW
from tests.support.projects import Project
from tests.support.sites import LocalSite

TARGETS = ["s1", "s2"]
TALLIES = [
    "ran",
    "reused",
    "failed",
    "killed",
    "collected",
    "accepted",
    "forced",
    "skipped",
    "partial",
]
FILES = ["x", "p1", "unread"]
# `x` is one of three digits, so a rerun often gives the same bytes there.
PROGRAM = """\
# {comment}
me="{name}@$LW_TARGET_ID"
{{
  echo {salt}
  env | grep -Ev '^(LW_INDIR|LW_OUTDIR|PWD|OLDPWD|TMPDIR)=' | sort
  cd "$LW_INDIR"
  find . -mindepth 1 -printf '%p %y\\n' | sort
  find . -type f | sort | xargs cat
}} | sha256sum | cut -c1-16 > out/seen
echo "$me $(cat out/seen)" >> "$HERE/ran"
read -r kind victim < "$HERE/trap"
if [ "$victim" = "$me" ] && mkdir "$HERE/sprung" 2>/dev/null; then
  case $kind in
    fail) exit 1;;
    gc) LW_LOCAL="$HERE/store" {lw} gc --grace=0 --delete;;
    kill)
      until [ -s "$HERE/pid" ]; do sleep 0.01; done
      kill -9 "$(cat "$HERE/pid")"; sleep 60;;
  esac
fi
[ "${{BROKEN:-0}}" = 0 ]
sum=$(({salt} + SHIFT + ${{V:-0}} + {index}))
for digit in $(find in/ -name x -exec cat {{}} +); do sum=$((sum + digit)); done
echo $((sum % 3)) > out/x
echo first > out/p1
[ $((sum % 2)) = 0 ] || echo $((sum % 3)) > out/p0
echo "{{\\"half\\": $((sum % 3 / 2)), \\"odd\\": $(({salt} % 2))}}" > "$LW_OUTDIR/metadata.json"
"""


@dataclass
class Work:
    needs: dict
    layout: dict = field(default_factory=dict)
    salt: int = 0
    shift: str = "0"
    comment: int = 0
    reads_its_index: bool = False
    when: dict = field(default_factory=dict)

    @property
    def text(self):
        """What tells two of its definitions apart, though their programs may see the same."""
        return f"{self.comment},{self.reads_its_index},{self.shift}"


@dataclass
class Cohort:
    """How the last work gathers, and the param that each command is given."""

    items: object = "*"
    is_grouped: bool = False
    is_partial: bool = False
    param: int = 0


class Trial:
    def __init__(self, directory, seed):
        self.luck, self.site = random.Random(seed), LocalSite(directory)
        self.project = Project(directory, self.site)
        self.works, self.sources, self.states = {}, {}, []
        self.stored_sights = {}  # what each stored attempt's program was and saw
        self.from_nothing = {}
        self.tally = dict.fromkeys(TALLIES, 0)
        for name in "abc"[: self.luck.randint(2, 3)]:
            self.works[name] = Work(self.some_needs(name))
            self.works[name].layout = self.some_layout(self.works[name])
        self.works["top"] = Work(dict.fromkeys(list(self.works)[-2:], "*"))
        self.cohort = Cohort(is_grouped=self.luck.random() < 0.5)
        for target in TARGETS:
            self.sources[target] = dict.fromkeys([*FILES, "half", "broken"], 0)
            self.sources[target] |= {"group": "cohort", "peer": "s1"}
            self.put(target)

    def some_needs(self, name):
        luck, earlier = self.luck, ["source", *(other for other in self.works if other < name)]
        chosen = luck.sample(earlier, luck.randint(1, min(2, len(earlier))))
        # The first stays on its own target, so that the work has a source of its own.
        homes = ["", luck.choice(["", "", "@s1"])]
        needs = {
            n + home: luck.choice(["x", "x", "p*", "*", "x?", "p0?"])
            for n, home in zip(chosen, homes, strict=False)
        }
        if "source@s1" not in needs and luck.random() < 0.5:
            peer = {"work": luck.choice(earlier), "target": "${source.peer}", "items": "x?"}
            needs["peer"] = peer | luck.choice([{}, {"metadata": []}, {"metadata": "half"}])
        return needs

    def some_condition(self, name, work):
        subjects = ["params.P", *["source.half"] * ("source@s1" not in work.needs)]
        subjects += [f"{n}.odd" for n in self.works if n < name and f"{n}@s1" not in work.needs]
        return {self.luck.choice(subjects): self.luck.choice(["0", "1", ["0", "2"], "*"])}

    def some_layout(self, work):
        luck, split = self.luck, {"split": next(iter(work.needs))}
        matrix = {"matrix": {"V": luck.sample("0123", luck.randint(1, 3))}}
        return luck.choice([{}, {"shards": 2}, matrix, matrix, split, split, split | {"shards": 2}])

    def put(self, target, site=None):
        metadata = dict(self.sources[target])
        files = {name: f"{metadata.pop(name)}\n" for name in FILES}
        (site or self.site).put(target, "source", files, metadata)

    @property
    def members(self):
        is_out = self.cohort.is_grouped and self.sources["s2"]["group"] != "cohort"
        return TARGETS[:1] if is_out else TARGETS

    @property
    def has_a_broken_member(self):
        return self.cohort.is_partial and self.sources["s2"]["broken"] and "s2" in self.members

    def lw(self, *arguments, **settings):
        return self.project.lw(*arguments, f"--set=P={self.cohort.param}", **settings)

    def edit(self):
        luck, (name, work) = self.luck, self.luck.choice([*self.works.items()])
        target = luck.choice(TARGETS)
        kinds = ["salt", "shift", "index", "needs", "layout", "values", "values", "put", "put"]
        kinds += ["when", "when", "when", "param", "peer", "group", "partial", "partial"]
        match luck.choice([*kinds, "gather", "revert", "revert", "revert", "rm", "gc"]):
            case "salt":
                work.salt = luck.randrange(3)
            case "shift":
                is_split_by_it = work.layout.get("split") == "source" or "source@s1" in work.needs
                own = "0" if is_split_by_it else "${source.half}"
                work.shift = luck.choice(["0", "1", "${params.P}", own])
            case "when":
                work.when = {} if work.when else self.some_condition(name, work)
            case "param":
                self.cohort.param = luck.randrange(3)
            case "peer":
                self.sources[target]["peer"] = luck.choice(TARGETS)
                self.put(target)
            case "group":
                self.cohort.is_grouped = True
                self.sources["s2"]["group"] = "elsewhere" if "s2" in self.members else "cohort"
                self.put("s2")
            case "partial":
                self.cohort.is_partial, self.sources["s2"]["broken"] = True, luck.choice([0, 1, 1])
                self.put("s2")
            case "index":
                work.reads_its_index = not work.reads_its_index
            case "needs" if name != "top":
                work.needs, work.shift, work.when = self.some_needs(name), "0", {}
                work.layout = self.some_layout(work)
            case "layout":
                work.layout = self.some_layout(work)
            case "values":
                work.layout = {"matrix": {"V": luck.sample("0123", luck.randint(2, 3))}}
            case "put":
                self.sources[target][luck.choice(["x", "p1", "unread", "half"])] = luck.randrange(3)
                self.put(target)
            case "gather":
                self.cohort.items = luck.choice(["x", "*", []])
            case "revert" if self.states:
                self.works, self.sources, self.cohort = copy.deepcopy(luck.choice(self.states))
                for each in TARGETS:
                    self.put(each)
            case "rm" if name in self.document(target).works_and_skips:
                self.project.lw("rm", target, name, "--yes").ok()
                self.withdraw(f"{name}@{target}")
            case "gc":
                self.project.lw("gc", "--grace=0", f"--keep={luck.randrange(3)}", "--delete").ok()

    def withdraw(self, me):
        sights = self.stored_sights.items()
        self.stored_sights = {a: None if s and s.startswith(f"{me} ") else s for a, s in sights}

    def save(self):
        works = {}
        for name, work in (self.works | {"all": Work({})}).items():
            index = "${LW_SHARD_INDEX:-0}" if work.reads_its_index else "0"
            script = PROGRAM.format(name=name, index=index, lw=LW, **vars(work))
            self.project.save(f"{name}.sh", script)
            works[name] = work.layout | {
                "run": ["sh", "-e", f"{name}.sh"],
                "code": f"{name}.sh",
                "env": {"SHIFT": work.shift, "HERE": str(self.project.here)},
                "depends": work.needs,
                "when": work.when,
            }
        entry = {"target": "s*", "items": self.cohort.items, "partial": self.cohort.is_partial}
        where = {"where": {"source.group": "${target}"}} if self.cohort.is_grouped else {}
        works["all"]["gather"] = {"top": entry | where}
        if self.cohort.is_partial:
            works["top"]["env"]["BROKEN"] = "${source.broken}"
        self.project.save("linkwork.yaml", yaml.safe_dump({"params": {"P": 0}, "works": works}))

    def document(self, target, site=None):
        return Document(target, (site or self.site).document(target))

    def complete(self, site=None):
        documents = [self.document(target, site) for target in (*TARGETS, "cohort")]
        works = {(d.target, name): d.work(name) for d in documents for name in d.record_names}
        return {key: work for key, work in works.items() if not work.incomplete_reason}

    def skipped(self, site=None):
        documents = [self.document(target, site) for target in (*TARGETS, "cohort")]
        return {(each.target, name) for each in documents for name in each.skipped}

    def listed(self):
        return {
            a for target in (*TARGETS, "cohort") for a in listed_attempts(self.document(target))
        }

    def note_what_is_stored(self):
        for document in map(self.document, (*TARGETS, "cohort")):
            for name, work in (self.works | {"all": Work({})}).items():
                staged = (m for each in ShardSet.all_in(document, name) for m in each.members)
                for result in (*document.readable_results(name), *staged):
                    if result.attempt not in self.stored_sights:
                        seen = self.site.get_object(result.stored.prefix + "files/seen").decode()
                        sight = f"{name}@{document.target} {work.text} {seen.strip()}"
                        self.stored_sights[result.attempt] = sight

    def submit(self, trap="", asked=("all", "cohort")):
        self.save()
        here = self.project.here
        (here / "trap").write_text(f"{trap}\n")
        (here / "pid").write_text("")
        shutil.rmtree(here / "sprung", ignore_errors=True)
        before, listed = self.complete(), self.listed()
        submit = self.lw("submit", *asked, LW_KILL_AFTER="0.1", LW_LOG_FORMAT="text")
        (here / "pid").write_text(str(submit.popen.pid))
        code, kind = submit.wait(), trap.partition(" ")[0]
        may_break = int(self.cohort.is_partial and self.sources["s2"]["broken"])
        trapped = {"": 0, "fail": 1, "gc": 1, "kill": -signal.SIGKILL}[kind]
        assert code in (0, may_break, trapped), submit.stderr
        if code < 0:  # a worker that is publishing finishes that first
            with (self.site.directory / "store/steps.lock").open("w") as steps:
                fcntl.lockf(steps, fcntl.LOCK_EX)

        assert before.keys() <= self.complete().keys() | self.skipped(), (
            "a complete result was lost"
        )
        stored = {self.stored_sights.get(attempt) for attempt in listed & self.listed()}
        for line in self.project.ran():
            me, seen = line.split()
            work = self.works.get(me.partition("@")[0], Work({}))
            sight = f"{me} {work.text} {seen}"
            assert sight not in stored, f"{me} ran in vain\n{submit.stderr}"
            self.tally["ran"] += 1
        self.note_what_is_stored()
        self.tally["reused"] += submit.stderr.count("lw: reused")
        self.tally["failed"] += code == 1
        self.tally["killed"] += code < 0
        self.tally["collected"] += kind == "gc" and (here / "sprung").exists()
        self.tally["skipped"] += submit.stderr.count("lw: skipped")
        self.tally["partial"] += "went without" in submit.stderr
        if not (code and kind) and asked == ("all", "cohort"):
            self.states.append(copy.deepcopy((self.works, self.sources, self.cohort)))
            self.compare_with_a_run_from_nothing(code)
        return code

    def compare_with_a_run_from_nothing(self, code):
        state = repr(self.states[-1])
        if state not in self.from_nothing:
            fresh = LocalSite(self.site.scratch())
            for target in TARGETS:
                self.put(target, fresh)
            (self.project.here / "trap").write_text("\n")
            ended = self.lw("submit", "all", "cohort", LW_LOCAL=fresh.settings["LW_LOCAL"]).wait()
            self.project.ran()
            digests = {key: work.digest for key, work in self.complete(fresh).items()}
            self.from_nothing[state] = ended, digests, self.skipped(fresh)
        (ended, theirs, their_skips), ours = self.from_nothing[state], self.complete()
        assert code == ended
        assert code or ("cohort", "all") in theirs.keys() | their_skips
        for key in [("cohort", "all"), *((target, "top") for target in self.members)]:
            assert key in self.skipped() if key in their_skips else key in ours or key not in theirs
        assert not theirs.keys() & self.skipped()
        stale = set()
        for target in {target for target, _ in theirs}:
            shown = json.loads(self.lw("status", target, "--json").ok().stdout)["works"]
            stale |= {(target, name) for name, each in shown.items() if each["stale"]}
        # A run from nothing may make an input of a work before it learns that this is skipped.
        stale = {
            key for key in stale & theirs.keys() if key[1] in ("all", "top") or not their_skips
        }
        assert stale == ({("cohort", "all")} & theirs.keys() if code else set())
        # What `lw rm` has taken is made again only when it is needed.
        for key in theirs.keys() & ours.keys():
            assert ours[key].digest == theirs[key] or self.is_spare(key, their_skips), key

    def is_spare(self, key, skips):
        """Whether it is an input that is rightly called stale, and that no result has read."""
        shown = json.loads(self.lw("status", key[0], "--json").ok().stdout)["works"]
        return skips and shown[key[1]]["stale"] and key[1] not in ("all", "top")

    def accept_a_comment(self):
        """Of the last work, which is current once the last submit has succeeded."""
        self.submit()
        is_made = all(n in self.document(t).record_names for t in self.members for n in self.works)
        if is_made and not self.has_a_broken_member:
            self.works["top"].comment += 10
            self.save()
            self.lw("accept", "top", *self.members).ok()
            ran = self.tally["ran"]
            self.submit()
            assert self.tally["ran"] == ran
            self.tally["accepted"] += 1

    def force(self):
        target, name = self.luck.choice(TARGETS), self.luck.choice([*self.works])
        self.withdraw(f"{name}@{target}")
        present = self.complete().get((target, name))
        code = self.submit(asked=(name, target, "--force"))
        if code == 0 and (target, name) not in self.skipped():
            kept = {result.attempt for result in present.results} if present else set()
            assert not kept & {result.attempt for result in self.complete()[target, name].results}
            self.tally["forced"] += 1

    def play(self, rounds):
        self.submit()
        for _ in range(rounds):
            for _ in range(self.luck.randint(1, 2)):
                self.edit()
            match kind := self.luck.choice(["", "", "", "fail", "kill", "gc", "accept", "force"]):
                case "fail" | "kill" | "gc":
                    name = self.luck.choice([*self.works])
                    self.works[name].comment += 1  # so that it does run
                    self.submit(f"{kind} {name}@{self.luck.choice(TARGETS)}")
                case "accept":
                    self.accept_a_comment()
                case "force":
                    self.force()
            if not kind or self.luck.random() < 0.7:
                self.submit()
        self.submit()
        self.project.lw("verify", "--read").ok()
        return self.tally
