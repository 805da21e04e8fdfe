"""Programs that go wrong, or nearly, and what must come of each on every runner and in every shell.

They are the works of one pipeline, so that one submit runs them side by side.
"""

from dataclasses import dataclass

import yaml

SECRET = "it's-h4rd-to-guess"
PIECE_OF_THE_SECRET = "h4rd-to-guess"
_CUT_OFF = 'seq 100000 | gzip > "$TMPDIR/a.gz"; head -c 90000 "$TMPDIR/a.gz" > "$TMPDIR/cut.gz"'
_CRASH = "sh -c 'seq 9; kill -SEGV $$'"


@dataclass
class Case:
    work: dict
    gives: str | None = None  # the text of out/x
    fails_with: str | None = None  # a part of its error or of its log


CASES = {
    "cut-off-input": Case(
        {"run": f'{_CUT_OFF}; gzip -dc "$TMPDIR/cut.gz" | wc -l > out/x'}, fails_with="own code 1"
    ),
    "crash-in-a-pipe": Case({"run": f"{_CRASH} | sort > out/x"}, fails_with="code 139"),
    "unset-variable": Case({"run": 'echo "$MISSPELT" > out/x'}, fails_with="MISSPELT"),
    "broken-pipe": Case({"run": "yes | head -n 1 > out/x"}, fails_with="SIGPIPE"),
    "mended-pipe": Case({"run": "seq 100000 | sed -n 1p > out/x"}, gives="1\n"),
    "own-interpreter": Case({"run": "#!/bin/sh\nfalse\necho on > out/x"}, gives="on\n"),
    "slow-writer": Case({"run": "(echo a; sleep 2; echo b) > out/x &"}, gives="a\nb\n"),
    "appender": Case(
        {"run": "(for n in 1 2 3 4 5 6 7 8; do echo $n >> out/x; sleep 0.2; done) &"},
        gives="1\n2\n3\n4\n5\n6\n7\n8\n",
    ),
    "endless-writer": Case({"run": "sleep 600 > out/x &"}, fails_with='left "sleep" running'),
    "idle-daemon": Case({"run": "echo done > out/x; sleep 600 &"}, gives="done\n"),
    "one-core": Case({"run": "nproc > out/x"}, gives="1\n"),
    "shared-memory": Case(
        {
            "run": "f=$(mktemp -p /dev/shm); head -c 104857600 /dev/zero > $f\n"
            "wc -c < $f > out/x; rm $f",
            "resources": {"memory": "1Gi"},
        },
        gives="104857600\n",
    ),
    "misplaced": Case({"run": "echo x > result.txt"}, fails_with="left result.txt outside"),
    "link-outside": Case({"run": "echo x > f; ln -s $PWD/f out/x"}, fails_with='the link "x"'),
    "traced-secret": Case(
        {"run": 'set -x; test -z "$KEY"', "secrets": "KEY"},
        fails_with="*" * len(PIECE_OF_THE_SECRET),
    ),
    "callers-variable": Case({"run": 'echo "${MIN_QUALITY-none}" > out/x'}, gives="none\n"),
    "fit": Case(
        {"run": """echo '{"a": Infinity, "b": NaN}' > $LW_OUTDIR/metadata.json; touch out/x"""},
        gives="",
    ),
    "odds": Case(
        {"run": 'echo "$ODDS" > out/x', "env": {"ODDS": "${fit.a} ${fit.b}"}},
        gives="Infinity NaN\n",
    ),
    "linked": Case({"run": "mkdir out/d; touch out/x out/d/v2; ln -s v2 out/d/latest"}, gives=""),
    "half-a-link": Case(
        {"run": "true", "depends": {"linked": "d/latest"}}, fails_with='is a link to "d/v2"'
    ),
}
IN_ORDER = {
    "chunks": Case({"run": "touch out/x; for n in $(seq 101 112); do echo $n > out/$n; done"}, ""),
    "each": Case(
        {"run": "cat in/chunks/* > out/x", "depends": {"chunks": "1*"}, "split": "chunks"}
    ),
    "joined": Case(
        {"run": "cat in/each/*/x > out/x", "depends": {"each": "x"}},
        gives="".join(f"{number}\n" for number in range(101, 113)),
    ),
}
CALLER = {"KEY": SECRET, "MIN_QUALITY": "5", "TZ": "JST-9", "GITHUB_TOKEN": "of-the-caller"}

# Prints all that it can see, a line for each, and then uses its TMPDIR.
SURROUNDINGS = """
{
    set -o | grep -E '^(errexit|nounset|pipefail)' | sort | xargs echo options
    echo "cores $(nproc)"
    echo "temporary $(ls -A "$TMPDIR" | wc -l) $(dirname "$(mktemp)" | grep -cFx "$TMPDIR")"
    echo "directory $(ls -A | xargs)"
    echo "shared-memory $(df -k /dev/shm | awk 'NR > 1 { print $2 }')"
    env | sed 's/=/ /'
} > out/x
"""


def write_cases(file, cases, **defaults):
    works = {name: case.work for name, case in cases.items()}
    works["all"] = {"run": "true", "depends": list(cases)}
    defaults = {"resources": {"cpu": "100m"}} | defaults
    file.write_text(yaml.safe_dump({"defaults": defaults, "works": works}))


def check_cases(site, target, cases, submit):
    """`submit` is the process that runs the work `all` on the target."""
    assert submit.wait() == any(case.fails_with for case in cases.values()), submit.stderr
    records = site.document(target)["works"]
    for name, case in cases.items():
        if case.fails_with:
            assert name not in records, name
            assert case.fails_with in story_of(site, target, name), name
        elif case.gives is not None:
            assert name in records, story_of(site, target, name)
            key = f"{records[name]['prefix']}files/x"
            assert site.get_object(key).decode() == case.gives, name


def story_of(site, target, work):
    """How the latest attempt ended, and its kept log."""
    (entry,) = (e for e in site.document(target)["_lw"]["logs"].values() if e["work"] == work)
    keys = site.object_keys(entry["prefix"])
    return "\n".join([entry.get("error", ""), *(site.get_object(key).decode() for key in keys)])


def surroundings_in(text):
    return dict(line.partition(" ")[::2] for line in text.splitlines())
