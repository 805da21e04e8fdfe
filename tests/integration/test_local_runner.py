"""`lw submit` with a pipeline file, on this machine."""

import json
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.e2e.service import Service, work_path
from tests.support.processes import BASE_ENVIRONMENT, LW
from tests.support.projects import Project
from tests.support.waiting import process_state, wait_for_line, wait_until

CHAIN = {
    "split-words": {"depends": {"source": "x"}, "run": "tr ' ' '\\n' < in/source/x > out/words"},
    "count_words": {
        "depends": {"split-words": "words"},
        "version": "1.2.0+b-1",
        "run": "wc -l < in/split-words/words > out/n",
    },
}
HANGS = 'echo $$ > "$HERE/pid-$LW_TARGET_ID"; exec sleep 600'
CORES = len(os.sched_getaffinity(0))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_a_pipeline_on_either_store(tmp_path, site):
    project = Project(tmp_path, site).write(CHAIN)
    project.put("a/b $(id)", x="link by link\n")
    project.submit("count_words", "a/b $(id)").ok()
    assert project.cat("a/b $(id)", "count_words", "n") == "3\n"
    assert site.record("count_words", "a/b $(id)")["version"] == "1.2.0+b-1"
    assert len(project.ran()) == 2

    assert "nothing to do" in project.submit("count_words", "a/b $(id)").ok().stderr
    dry = project.submit("count_words", "a/b $(id)", "--dry-run").ok()
    assert (dry.stdout, "nothing to do" in dry.stderr, project.ran()) == ("", True, [])
    project.submit("count_words", "a/b $(id)", "--force").ok()
    assert project.ran() == ["count_words@a/b $(id)"]


def test_beside_the_file_no_setting_is_needed(project):
    project.write(CHAIN).put("t", x="one\n")
    project.lw("submit", "count_words", "t").ok()
    assert (project.directory / ".linkwork/.gitignore").read_text() == "*\n"
    project.lw("gc").ok()
    step = {"LW_TARGET_ID": "t", "LW_WORK_NAME": "w", "LW_WORK_VERSION": "1"}
    project.lw("run", "true", LW_DEPENDS="count_words:1.2.0+b-1=n", **step).ok()
    project.lw("run", "true", LW_DEPENDS="count_words", **step).fails(75, 'write "count_words:"')
    project.lw("prepare", LW_INDIR="i", LW_OUTDIR="o", **step).fails(78, "LW_MONGODB_URI")
    project.lw("status", LW_S3_BUCKET="half-set-up").fails(78, "LW_MONGODB_URI is not set")


@pytest.mark.real_interpreter
def test_what_a_program_sees(project):
    project.save("lib/random.py", "raise SystemExit(9)").save("random.py", "raise SystemExit(9)")
    project.save("lib/tool", '#!/bin/sh\necho "$@"').save("other.txt", "not code")
    (project.directory / "lib/tool").chmod(0o755)
    script = """
        find . | sort > out/seen; env -0 > out/env; cp "$LW_INDIR/workflow.json" out/
        mkdir out/d; lib/tool 'it ran' > out/d/x; cat > out/stdin
    """
    work = {"run": script, "code": "lib", "depends": "source", "secrets": "TOKEN"}
    project.write({"w": work | {"env": {"A": "$B $(c) $$", "N": "007"}}})
    project.put("t", metadata={"k": 1}, x="")
    project.put("t", "unrelated", x="")
    project.submit("w", "t").fails(78, "the secret TOKEN")
    project.submit("w", "t", stdin=b"typed", TOKEN="s3cret", LW_RETRY_FOR="9").ok()

    seen = [".", "./in", "./lib", "./lib/random.py", "./lib/tool", "./out"]
    assert project.cat("t", "w", "seen").split() == seen
    env = dict(line.split("=", 1) for line in project.cat("t", "w", "env").split("\0")[:-1])
    assert (env["A"], env["N"], env["TOKEN"]) == ("$B $(c) $$", "007", "s3cret")
    assert sorted(name for name in env if "LW_" in name) == [
        "LW_CPUS",
        "LW_INDIR",
        "LW_OUTDIR",
        "LW_TARGET_ID",
    ]
    workflow = json.loads(project.cat("t", "w", "workflow.json"))
    assert (list(workflow["works"]), workflow["metadata"]) == (["source"], {"source": {"k": 1}})
    assert (project.cat("t", "w", "d/x"), project.cat("t", "w", "stdin")) == ("it ran\n", "")
    assert "s3cret" not in json.dumps(project.status("t"))


def test_shards(project):
    share = {"depends": {"source": "*"}, "split": "source", "shards": 3}
    project.write(
        {
            "part": share | {"run": "echo $LW_SHARD_INDEX $(ls in/source) > out/x"},
            "join": {"depends": {"part": "x"}, "run": "cat in/part/*/x > out/x"},
        }
    )
    project.put("t", a="", b="", c="")
    project.submit("join", "t").ok()
    assert project.cat("t", "join", "x") == "0 a\n1 b\n2 c\n"


def test_a_traceback_is_shown_once_with_its_line_breaks(project):
    script = "import os\nif os.environ['LW_TARGET_ID'] == 'bad':\n    raise KeyError('no\\x1b[2J')"
    project.save("w.py", script).write({"w": {"run": "python3 w.py", "code": "w.py"}})
    run = project.submit("w", "bad", "good", LW_LOG_FORMAT="text")
    assert run.wait() == 1
    assert run.stderr.count("Traceback") == 1
    assert "  | Traceback (most recent call last):\n  |   File " in run.stderr
    assert "1 of 2 targets failed" in run.stderr
    assert ("\x1b" in run.stderr, list(project.status("good"))) == (False, ["w"])


@pytest.mark.parametrize(
    ("work", "phrase", "starts"),
    [
        ({"run": "exit 3", "retries": 2}, "its own code 3", 3),
        ({"run": "sleep 600", "timeout": "0.2"}, "Raise its `timeout`", 1),
        ({"run": "true", "outputs": "x", "retries": 2}, '"x" in out/, which holds: nothing', 1),
        ({"run": ["no-such-program"], "retries": 2}, '"no-such-program": the program was not', 0),
        ({"run": "no-such-program"}, "no-such-program: command not found", 1),
        ({"run": "exit $LW_SHARD_INDEX", "shards": 3}, "2 of its 3 shards failed", 3),
        ({"run": "kill -9 $PPID"}, "the process that ran it was stopped", 1),
    ],
)
def test_failures(project, work, phrase, starts):
    project.write({"w": work}).submit("w", "t").fails(1, phrase)
    assert len(project.ran()) == starts


def test_a_retry_can_succeed_and_starts_clean(project):
    script = 'ls out/; touch out/$$; [ -e "$HERE/once" ] || { touch "$HERE/once"; exit 1; }'
    run = project.write({"w": {"run": script, "retries": 1}}).submit("w", "t").ok()
    assert ("Trying again" in run.warnings, len(project.status("t")["w"]["artifacts"])) == (True, 1)


@pytest.mark.parametrize(("cpu", "at_once"), [("1", CORES), ("500m", 2 * CORES), ("999", 1)])
def test_cpu_is_counted_against_the_cores(project, cpu, at_once):
    """Each waits until the expected number have begun, and then counts those beside it."""
    script = f"""
        mkdir -p "$HERE/live" "$HERE/begun"; touch "$HERE/live/$$" "$HERE/begun/$$"
        until [ $(ls "$HERE/begun" | wc -l) -ge {at_once} ]; do sleep 0.02; done
        [ $(ls "$HERE/live" | wc -l) -le {at_once} ]; rm "$HERE/live/$$"
    """
    project.write({"w": {"run": script, "resources": {"cpu": cpu}, "timeout": 60}})
    project.submit("w", *(f"t{number}" for number in range(at_once + 3))).ok()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.real_interpreter
def test_stopping_submit_stops_every_program_and_keeps_finished_steps(project, number):
    project.write({"a": {"run": "true"}, "b": {"run": HANGS, "depends": "a"}})
    run = project.submit("b", "t")
    program = wait_for_line(project.here / "pid-t")
    os.killpg(run.popen.pid, number)
    if number == signal.SIGINT:
        run.fails(130, "every finished step is kept")
        assert (process_state(program), list(project.here.glob("lw-step-*"))) == (None, [])
    wait_until(lambda: process_state(program) is None, "the program has ended")
    assert list(project.status("t")) == ["a"]


def test_two_submits_on_one_store_run_each_step_once(tmp_path, site):
    slow = {"run": 'until [ -e "$HERE/go" ]; do sleep 0.02; done', "shards": 2}
    project = Project(tmp_path, site).write({"a": slow, "b": {"run": "true", "depends": "a"}})
    runs = [project.submit("b", "t", "u").await_log(" on ") for _ in range(2)]
    (project.here / "go").touch()
    for run in runs:
        run.ok()
    assert project.ran() == ["a@t", "a@t", "a@u", "a@u", "b@t", "b@u"]


def test_a_submit_that_waits_for_another_says_so(project):
    project.write({"w": {"run": 'until [ -e "$HERE/go" ]; do sleep 0.02; done'}})
    first = project.submit("w", "t").await_log("running")
    second = project.submit("w", "t").await_log("is waiting: another `lw submit`")
    (project.here / "go").touch()
    first.ok()
    assert "running" not in second.ok().stderr


def test_what_a_failure_holds_up_is_counted_as_not_run(project):
    project.write({"a": {"run": "false"}, "b": {"run": "true", "depends": "a"}})
    project.submit("b", "t").fails(1, "0 done, 0 running, 1 not run, 1 failed")


def test_secrets_are_masked_in_the_output(project):
    """The first is written where the output that is shown begins."""
    script = 'printf "$TOKEN%4050s\\n"; echo "is $TOKEN."; echo $KEY; exit 1'
    project.write({"w": {"run": script, "secrets": ["TOKEN", "KEY", "EMPTY"]}})
    run = project.submit("w", "t", TOKEN="hunter2" * 2, KEY="first-line\nsecond-line\n", EMPTY="")
    run.fails(1, "  | ***\n  | is ***.\n  | *** ***\n")


def test_advice_fits_the_embedded_store(project):
    project.lw("status").fails(78, "no linkwork.yaml in this directory", "LW_LOCAL")
    project.write({"w": {"run": "false"}})
    project.lw("cancel", "t").fails(78, "Ctrl-C", "`lw serve`")
    project.submit("w", "t").fails(1)
    assert project.lw("status", "--failed", "--plain").ok().stdout == "t\n"


def test_match(project):
    project.write({"w": {"run": "true", "depends": ["source", "more"]}, "free": {"run": "true"}})
    for target in ("S", "S1", "S[2]", "T1", "R"):
        for work in ("source", "more"):
            project.put(target, work, x="")
    project.put("S-half", x="")
    project.put("S-none", "unrelated", x="")
    assert "S-half" in project.submit("w", "--match=S*").ok().warnings
    assert project.ran() == ["w@S", "w@S1", "w@S[2]"]
    project.submit("w", "--match=*1", "R").ok()
    assert project.ran() == ["w@R", "w@T1"]
    project.submit("w", "--match=Z*").fails(65, "no target matches")
    project.submit("free", "--match=*").fails(78, "needs no source")


def test_mistakes_stop_it_before_anything_runs(project):
    project.write(CHAIN).put("t", x="")
    project.submit("count_words", "t", "lacking").fails(75, '"source"', '"lacking"', "lw put")
    project.submit("count-words", "t").fails(65, "count_words")
    project.submit("count_words", "t", "--docker").fails(78, "has no `image`")
    project.submit("w", "t", "-f", "absent.yaml").fails(78, "absent.yaml")
    assert project.submit("count_words", "t", "-n", "ns").wait() == 2
    project.save("linkwork.yaml", "works:\n  a:\n    run: x\n    depend: b\n")
    project.submit("a", "t").fails(78, "line 4", "depends")
    assert project.ran() == []


def on_a_terminal(project, *arguments):
    """All that was written, and what stays on the screen."""
    screen, terminal = pty.openpty()
    environment = {name: str(v) for name, v in (BASE_ENVIRONMENT | project.settings).items()}
    with subprocess.Popen(
        [LW, *arguments], stderr=terminal, env=environment, cwd=project.directory
    ):
        os.close(terminal)
        written = b""
        with suppress(OSError):  # how a terminal says that its last writer has gone
            while True:
                written += os.read(screen, 65536)
    os.close(screen)
    lines = [""]
    for piece in re.split(r"(\r\n|\r\x1b\[K|\x1b\[A)", written.decode()):
        match piece:
            case "\r\n":
                lines.append("")
            case "\r\x1b[K":
                lines[-1] = ""
            case "\x1b[A":
                assert lines.pop() == ""
            case _:
                lines[-1] += piece
    return written.decode(), lines


def test_on_a_terminal_each_work_has_a_line_and_the_end_names_the_next_command(project):
    works = {
        "first": {"depends": "row", "run": '[ "$LW_TARGET_ID" != bad ] || { echo why; exit 1; }'},
        "second": {"depends": "first", "when": {"row.more": "yes"}, "run": "true"},
    }
    project.write(works, sources={"row": {"sheet": "s.csv"}}, params={"P": 1})
    project.save("s.csv", "id,more\ngood,yes\nbad,yes\nshort,no\n")
    written, screen = on_a_terminal(project, "submit")
    assert "row: 2 of 3 sources stored" in written
    assert "first   3 waiting\r\nsecond  3 waiting" in written
    assert "  | why" in screen
    assert [line for line in screen if re.match("first|second|row|Next", line)] == [
        "first   2 done, 1 failed",
        "second  1 done, 1 waiting, 1 skipped",
        "Next: lw logs bad first",
    ]
    project.save("s.csv", "id,more\ngood,yes\nshort,yes\n")
    assert on_a_terminal(project, "submit", "--prune", "--set=P=a b")[1][-5:] == [
        "first   1 done, 1 kept",
        "second  1 done, 1 kept",
        "",
        "Next: lw export results --set 'P=a b'",
        "",
    ]


def test_serve_runs_the_file(project):
    project.write(CHAIN | {"bad": {"run": "echo no luck; exit 1"}, "slow": {"run": HANGS}})
    project.put("t", x="a b\n")
    process = project.lw("serve", "--port=0")
    service = Service.started_by(process)
    assert service.post("t", "count_words", "wait=60").json()["version"] == "1.2.0+b-1"
    assert service.get(f"{work_path('t', 'count_words')}/artifacts/n").data == b"2\n"

    for query in ("wait=60", ""):
        failed = service.post("u", "bad", query)
        assert (failed.status, "no luck" in failed.json()["error"]) == (409, True)
    assert "no luck" in next(service.events("u"))["error"]
    assert service.post("u", "bad", "retry=true&wait=60").status == 409
    assert project.ran().count("bad@u") == 2

    assert service.post("t", "slow").status == 202
    program = wait_for_line(project.here / "pid-t")
    process.signal(signal.SIGTERM).ok()
    assert process_state(program) is None
