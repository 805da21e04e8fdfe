"""A program that went wrong never makes a result: what a file's program gets on this machine.

tests/e2e/test_program.py runs the same cases with --docker and as Jobs.
"""

import lzma
import os
import signal

import pytest
import yaml

from linkwork.core.linux import memory_here
from tests.support.processes import LW, Process
from tests.support.program_cases import (
    CALLER,
    CASES,
    IN_ORDER,
    SURROUNDINGS,
    Case,
    check_cases,
    surroundings_in,
    write_cases,
)
from tests.support.projects import Project
from tests.support.waiting import process_state, wait_for_line, wait_until

# Fails if another one is running beside it. It gives the other a moment in which to start.
ALONE = 'mkdir "$HERE/lock"; sleep 0.5; rmdir "$HERE/lock"'


@pytest.fixture
def project(embedded):
    return Project(embedded.directory, embedded)


def in_a_namespace(project, mounts, *arguments, **settings):
    command = ["unshare", "-rm", "sh", "-ec", f'{mounts}; exec "$@"', "sh", LW, *arguments]
    return Process(command, project.settings | settings, cwd=project.directory)


def test_the_cases_of_every_runner(project, embedded):
    write_cases(project.directory / "linkwork.yaml", CASES, resources={"cpu": "500m"})
    check_cases(embedded, "t", CASES, project.submit("all", "t", LW_KILL_AFTER="4", **CALLER))


def test_twelve_shards_are_in_order_and_take_either_spelling(project, embedded):
    write_cases(project.directory / "linkwork.yaml", IN_ORDER, resources={"cpu": "1"})
    check_cases(embedded, "t", IN_ORDER, project.submit("all", "t"))
    assert project.lw("ls", "t", "each").ok().stdout.split()[1::2][2:4] == ["02/x", "03/x"]
    assert project.cat("t", "each", "3/x") == project.cat("t", "each", "03/x") == "104\n"
    project.lw("get", "t", "each", "0/x", "03/", "--output", got := project.here / "got").ok()
    assert sorted(str(path.relative_to(got)) for path in got.glob("[!.]*/*")) == ["00/x", "03/x"]
    project.lw("cat", "t", "each", "3/y").fails(65, "It has: 03/x")


def test_bash_by_its_first_line_and_a_writer_that_outlasts_it(project):
    project.save("lib.py", "WORD = 'imported'")
    works = {
        "shebang": {"run": "#!/bin/bash\nset -o pipefail\n[[ 1 ]]; echo ran > out/x"},
        "python": {
            "run": "#!/usr/bin/env python3\nimport lib\nopen('out/x', 'w').write(lib.WORD)",
            "code": "lib.py",
        },
        "xz": {"run": ["bash", "-c", "seq 400000 > >(xz -9 > out/n.xz)"]},
        "substituted": {"run": "x=$(false; echo on); echo $x > out/x"},
    }
    write_cases(project.directory / "linkwork.yaml", {n: Case(work) for n, work in works.items()})
    project.submit("all", "t", LW_KILL_AFTER="60").fails(1, "substituted")
    assert sorted(project.status("t")) == ["python", "shebang", "xz"]
    assert (project.cat("t", "shebang", "x"), project.cat("t", "python", "x")) == (
        "ran\n",
        "imported",
    )
    packed = project.lw("cat", "t", "xz", "n.xz").ok().output
    assert lzma.decompress(packed).split()[-1] == b"400000"


def test_without_bash_a_failure_in_a_pipe_is_seen_or_no_script_starts(project):
    has_pipefail = Process(["/bin/sh", "-c", "set -o pipefail"], {}).wait() == 0
    project.write({"w": {"run": "(exit 7) | cat > out/x"}})
    hidden = 'for each in $(which -a bash); do mount --bind /dev/null "$each"; done'
    run = in_a_namespace(project, hidden, "submit", "w", "t")
    run.fails(1, "own code 7" if has_pipefail else "lacks pipefail")
    assert project.ran() == ["w@t"] * has_pipefail


def test_it_sees_only_a_few_of_the_callers_variables(project):
    kept = ["HOME", "USER", "LOGNAME", "LD_LIBRARY_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"]
    caller = CALLER | {name: f"/{name}" for name in kept} | {"LC_ALL": "C", "LANG": "C"}
    work = {"run": SURROUNDINGS, "resources": {"cpu": "1500m"}, "env": {"MKL_NUM_THREADS": "7"}}
    project.write({"w": work}).submit("w", "t", **caller).ok()

    seen = surroundings_in(project.cat("t", "w", "x"))
    for name in ("PWD", "SHLVL", "_", "HERE", "PATH", "TMPDIR", "LW_INDIR", "LW_OUTDIR"):
        del seen[name]
    del seen["shared-memory"]
    assert seen == {name: f"/{name}" for name in kept} | {
        "options": "errexit on nounset on pipefail on",
        "cores": "2",
        "temporary": "0 1",
        "directory": "in out",
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "LW_TARGET_ID": "t",
        **dict.fromkeys(["LW_CPUS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "2"),
        "MKL_NUM_THREADS": "7",
    }


def test_a_token_of_the_caller_never_reaches_the_log(project):
    run = project.write({"w": {"run": "env; exit 1"}}).submit("w", "t", **CALLER)
    assert "of-the-caller" not in run.fails(1)
    log = project.lw("logs", "t", "w").ok().stdout
    assert ("TZ=UTC" in log, "of-the-caller" in log) == (True, False)


def test_a_secret_across_the_end_of_the_first_mebibyte(project):
    script = 'head -c 1048570 /dev/zero; echo "$KEY."'
    project.write({"w": {"run": script, "secrets": "KEY"}}).submit("w", "t", KEY="a" * 12).ok()
    assert project.lw("logs", "t", "w").ok().stdout.lstrip("\0") == "************.\n"


def test_no_try_leaves_its_temporary_files(project):
    work = {"run": 'mktemp -d >> "$HERE/made"; exit 1', "retries": 2}
    project.write({"w": work}).submit("w", "t").fails(1)
    made = (project.here / "made").read_text().split()
    assert [os.path.exists(path) for path in made] == [False] * 3


def test_memory_is_counted_like_cores(project):
    resources = {"cpu": "100m", "memory": str(memory_here() * 7 // 10)}
    run = project.write({"w": {"run": ALONE, "resources": resources}}).submit("w", "a", "b")
    assert (run.ok().warnings, project.ran()) == ("", ["w@a", "w@b"])


@pytest.mark.parametrize(
    ("asked", "told"),
    [
        ({"memory": "1Ei"}, "of memory"),
        ({"cpu": 999}, "999 cores"),
        ({"nvidia.com/gpu": 3}, "of 2"),
    ],
)
def test_what_asks_for_too_much_runs_alone_and_says_so(project, asked, told):
    small = {"cpu": "100m"}
    works = {
        "a": {"run": ALONE, "resources": small},
        "b": {"run": ALONE, "resources": small | asked},
    }
    project.write(works | {"all": {"run": "true", "depends": ["a", "b"]}})
    (warning,) = project.submit("all", "t", CUDA_VISIBLE_DEVICES="0,1").ok().events("warning")
    assert all(part in warning for part in ('"b"', told, "runs alone"))


def test_each_step_gets_cards_of_its_own(project):
    script = """
        mkdir "$HERE/card-$CUDA_VISIBLE_DEVICES"; touch "$HERE/begun-$LW_TARGET_ID"
        until [ $(ls "$HERE" | grep -c begun) -ge 2 ]; do sleep 0.02; done
        echo $CUDA_VISIBLE_DEVICES > out/x; rmdir "$HERE/card-$CUDA_VISIBLE_DEVICES"
    """
    work = {"run": script, "resources": {"cpu": "100m", "nvidia.com/gpu": 1}, "timeout": 60}
    project.write({"w": work}).submit("w", *"abc", CUDA_VISIBLE_DEVICES="4, 6").ok()
    assert {project.cat(target, "w", "x") for target in "abc"} == {"4\n", "6\n"}


def test_docker_gets_the_cards_that_nvidia_smi_lists(project):
    """There is no GPU to test on, so both programs are stand-ins."""
    scripts = {"nvidia-smi": "echo GPU-a; echo GPU-b", "docker": f'echo "$@" > {project.here}/call'}
    for name, script in scripts.items():
        (project.here / name).write_text(f"#!/bin/sh\n{script}\n")
        (project.here / name).chmod(0o755)
    project.write({"w": {"run": "true", "image": "i", "resources": {"nvidia.com/gpu": 2}}})
    project.submit("w", "t", "--docker", PATH=f"{project.here}:{os.environ['PATH']}").ok()
    assert '--gpus="device=GPU-a,GPU-b"' in (project.here / "call").read_text().split()


def test_a_missing_tmpdir_is_named(project, embedded):
    project.write({"w": {"run": "true"}})
    project.submit("w", "t", TMPDIR="/absent").fails(78, 'TMPDIR ("/absent") is not a directory')
    embedded.run("w", TMPDIR="/absent").fails(78, "TMPDIR")
    assert project.ran() == []


@pytest.mark.parametrize(
    ("size", "work", "phrase"),
    [
        ("8m", {"run": "cat /dev/zero > out/x"}, "is full"),
        ("8m", {"run": "cat /dev/zero > out/x || { rm out/x; exit 1; }"}, "is full"),
        ("8m", {"run": "true", "depends": {"source": "x"}}, "(in TMPDIR) has"),
        ("4k", {"run": "true", "code": "large"}, "is full"),
    ],
)
@pytest.mark.slow
def test_a_full_tmpdir_is_named(project, size, work, phrase):
    project.save("large", "x" * 2**16).write({"w": work}).put("t", x="x" * 2**24)
    (small := project.here / "small").mkdir()
    mount = f"mount -t tmpfs -o size={size} none {small}"
    in_a_namespace(project, mount, "submit", "w", "t", TMPDIR=small).fails(1, "TMPDIR", phrase)


def test_a_script_too_long_for_linux_is_refused(project):
    project.write({"w": {"run": "#" + "x" * 140_000}})
    project.submit("w", "t").fails(78, "works.w.run", "127 KiB", "`code`")
    project.write({"w": {"run": "#" + "x" * (127 * 2**10 - 100)}}).submit("w", "t").ok()
    project.write({"w": {"run": ["true", *["x" * 100_000] * 9]}})
    small_stack = in_a_namespace(project, "ulimit -s 2048", "submit", "w", "t")
    small_stack.fails(1, "arguments and variables are too long")


def test_the_next_submit_clears_up_after_a_killed_one_and_spares_a_live_one(project):
    hangs = 'echo $PPID $$ $TMPDIR > "$HERE/$LW_TARGET_ID"; exec sleep 600'
    project.write({"w": {"run": hangs}, "quick": {"run": "true"}})
    killed, live = project.submit("w", "killed"), project.submit("w", "live")
    worker, program, temporary = wait_for_line(project.here / "killed").split()
    still_used = wait_for_line(project.here / "live").split()[-1]
    killed.signal(signal.SIGSTOP)
    os.kill(int(worker), signal.SIGKILL)
    killed.signal(signal.SIGKILL).wait()
    wait_until(lambda: not (process_state(worker) or process_state(program)), "both have ended")
    (project.here / "lw-step-of-my-own").mkdir()
    assert os.path.exists(temporary)

    project.submit("quick", "t").ok()
    assert (os.path.exists(temporary), os.path.exists(still_used)) == (False, True)
    live.signal(signal.SIGINT).fails(130)
    assert [path.name for path in project.here.glob("lw-step-*")] == ["lw-step-of-my-own"]


def test_an_item_that_would_take_fewer_files_is_refused(project, embedded):
    cure = "write data/**/*.csv"
    project.write({"w": {"run": "true", "gather": {"source@*": "data/**.csv"}}}).put("song", x="")
    project.submit("w", "t").fails(78, "line", cure)
    embedded.run("w", LW_DEPENDS="source=data/**.csv").fails(78, cure)
    project.lw("get", "song", "source", "data/**.csv").fails(65, cure)


@pytest.mark.parametrize(
    "taking",
    [
        {"gather": {"linked@*": "d/latest"}},
        {"depends": {"linked@s": "d"}, "split": "linked", "shards": 2},
    ],
)
def test_a_link_does_not_come_without_its_target(project, taking):
    project.write({"linked": CASES["linked"].work, "w": {"run": "true", **taking}})
    project.submit("linked", "s").ok()
    project.submit("w", "t").fails(1, '"d/latest"', 'is a link to "d/v2"')


@pytest.mark.parametrize(
    ("script", "is_refused"),
    [
        ("if seq 1000000 | grep -q 5; then touch out/x; fi", True),
        ("seq 9 |\n  grep -E -iq 5", True),
        ("if seq 1000000 | grep 5 > /dev/null; then touch out/x; fi", False),
        ("if echo 5 | grep -q 5; then false || grep -q root /etc/passwd; touch out/x; fi", False),
    ],
)
def test_a_test_that_pipefail_would_falsify_is_refused(project, script, is_refused):
    run = project.write({"w": {"run": script}}).submit("w", "t")
    if is_refused:
        run.fails(78, "grep -q", "> /dev/null")
    else:
        run.ok()
        assert project.cat("t", "w", "x") == ""


def test_a_silent_failure_gets_its_line(project):
    script = "set +e; false; set -e\nseq 5 | grep -c x > out/n\ntrue"
    project.save("linkwork.yaml", yaml.safe_dump({"works": {"w": {"run": script}}}))
    assert project.submit("w", "t").fails(1, "failed on line 2").count("failed on line") == 1
