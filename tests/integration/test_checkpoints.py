"""Saving a program's progress and resuming from it, and `lw debug`."""

import os
import signal
from datetime import timedelta

import pytest

from tests.integration.test_logs import in_a_pod, start, under_lw_run, until  # noqa: F401
from tests.integration.test_shards import shard
from tests.support import faults
from tests.support.projects import Project
from tests.support.results import assert_only_named_objects_remain, collect_all
from tests.support.sites import Site
from tests.support.waiting import wait_until
from tools.programs import ROOT

pytestmark = pytest.mark.slow

RARELY = {"LW_CHECKPOINT": "1h", "LW_KEEP_LOGS": ""}
OFTEN = RARELY | {"LW_CHECKPOINT": "0.4"}
THERE = 'cd "$LW_CHECKPOINT_DIR"; '


@pytest.fixture(autouse=True)
def _one_command(monkeypatch):
    """`lw run` resumes only the same command, so these scripts reach it in a variable."""
    run = Site.run

    def by_variable(site, work, script="", **settings):
        return run(site, work, 'eval "$SCRIPT"', SCRIPT=script, LW_PASS_ENV="SCRIPT", **settings)

    monkeypatch.setattr(Site, "run", by_variable)


def resumed(site, starting=under_lw_run, **settings):
    """What the next attempt would find."""
    main, sidecar = starting(site, THERE + "grep -r . | sort; kill -9 $$", **RARELY | settings)
    main.fails(137)
    sidecar.wait()
    return main.stdout.split()


def test_a_program_that_fails_by_itself_is_saved_until_it_succeeds(site, start):  # noqa: F811
    script = THERE + "mkdir -p d; echo x >> d/n; echo half > d/m.tmp; test $(wc -l < d/n) = 3"
    assert [start(site, script, **RARELY)[1].wait() == 0 for _ in range(2)] == [False, False]
    assert resumed(site, start) == ["d/n:x"] * 2
    assert site.lw("status", "--plain").ok().stdout == ""
    start(site, script, **RARELY)[1].ok()
    assert resumed(site, start) == []
    site.lw("gc", "--delete").ok()
    assert_only_named_objects_remain(site)


@pytest.mark.parametrize(("trap", "found"), [("trap 'echo 2 > n; exit' TERM", "n:2"), (":", "n:0")])
def test_after_term_only_a_program_that_exits_is_saved(embedded, start, trap, found):  # noqa: F811
    start(embedded, THERE + "echo 0 > n; exit 1", **RARELY)[1].fails(1)
    main, sidecar = start(
        embedded, f"{THERE}{trap}; echo 1 > n; echo up; sleep 60 & wait", **RARELY
    )
    wait_until(lambda: main.stdout, "it runs")
    for process in dict.fromkeys((sidecar, main)):
        process.signal(signal.SIGTERM)
    assert (sidecar.wait() > 0, resumed(embedded, start)) == (True, [found])
    assert ("did not exit by itself" in sidecar.warnings) == (trap == ":")


def saves(process):
    return process.stderr.count("saved a checkpoint")


def test_a_killed_program_resumes_from_its_last_whole_save(site, start):  # noqa: F811
    go = site.directory / "go"
    script = (
        f"{THERE}echo 1 > n; {until(go)}; echo 2 > n; {until(f'{go}2')}; echo 3 > n; kill -9 $$"
    )
    _, sidecar = start(site, script, **OFTEN)
    wait_until(lambda: saves(sidecar) == 1, "it is saved")
    go.touch()
    wait_until(lambda: saves(sidecar) == 2, "it is saved again")
    go.with_name("go2").touch()
    assert sidecar.wait() > 0
    collect_all(site).ok()
    assert (resumed(site, start), len(site.object_keys())) == (["n:2"], 2)


def test_a_change_during_a_save_leaves_the_earlier_one(servers, s3_proxy):
    def add_a_file(request):
        (pod.outdir / ".lw-checkpoint" / os.urandom(4).hex()).write_text("late")
        spoiled.append(request)
        return request.forward()

    in_a_pod(servers, THERE + "echo 1 > n; exit 1", **RARELY)[1].fails(1)
    spoiled, pod = [], servers.pod("w", **OFTEN, **s3_proxy.settings)
    pod.prepare().ok()
    faults.inject(s3_proxy, add_a_file, "PUT", "manifest", times=99)
    sidecar, go = pod.publish(), servers.directory / "go"
    pod.main(f"{THERE}echo 2 > n; {until(go)}; kill -9 $$")
    wait_until(lambda: len(spoiled) > 1, "a save is tried again")
    go.touch()
    sidecar.fails(1)
    assert resumed(servers, in_a_pod) == ["n:1"]


def test_only_the_same_step_on_the_same_inputs_resumes(embedded):
    same = {"LW_DEPENDS": "a", **shard(0, 2)}
    embedded.run("a").ok()
    embedded.run("w", THERE + "echo 1 > n; exit 1", **RARELY, **same).fails(1)
    for other in ({"LW_WORK_VERSION": "2"}, shard(1, 2), shard(0, 3), {"LW_ENV": "A: b"}):
        assert resumed(embedded, **same | other) == []
    assert resumed(embedded, **same) == ["n:1"]
    embedded.run("a").ok()
    assert resumed(embedded, **same) == ["n:1"]
    embedded.run("a", """echo '{"n": 2}' > ../metadata.json""").ok()
    assert resumed(embedded, **same) == []

    embedded.edit(
        lambda d: [
            e.update(since=e["since"] - timedelta(days=7)) for e in d["_lw"]["checkpoints"].values()
        ]
    )
    collect_all(embedded).ok()
    assert_only_named_objects_remain(embedded)


def test_rm_and_damage_start_afresh(embedded):
    def save():
        embedded.run("w", THERE + "echo 1 > n; exit 1", **RARELY).fails(1)

    for work in ([], ["w"]):
        save()
        assert "removed w from" in embedded.lw("rm", "song", *work, "--yes").ok().stderr
        assert resumed(embedded) == []
    save()
    for key in (key for key in embedded.object_keys() if key.endswith(".zst")):
        embedded.delete_object(key)
    assert resumed(embedded) == []


@pytest.mark.parametrize(
    "trick", ["ln -s {} l", "mkfifo f", "cd ..; rm -r $OLDPWD; ln -s {.parent} $OLDPWD"]
)
def test_the_sidecar_follows_no_link_for_a_checkpoint(embedded, trick):
    (secret := embedded.scratch() / "s").write_text("hush")
    _, sidecar = in_a_pod(embedded, f"{THERE}touch n; {trick.format(secret)}; exit 1", **RARELY)
    sidecar.fails(1)
    assert ("was not saved" in sidecar.warnings, embedded.object_keys()) == (True, [])


def test_force_starts_afresh_and_its_retries_resume(quick_path):
    def lines_after(*options, retries=0):
        script = THERE + "echo x >> n; wc -l < n; exit 1"
        project.write({"w": {"run": script, "checkpoint": "1h", "retries": retries}})
        (run := project.submit("w", "t", *options)).fails(1)
        lines = int(project.lw("logs", "t", "w").ok().stdout)
        assert ("resuming from a checkpoint" in run.stderr) == (lines > 1)
        return lines

    project = Project(quick_path)
    assert (lines_after(retries=2), lines_after()) == (3, 4)
    assert (lines_after("--force", retries=1), lines_after()) == (2, 3)


def test_debug_gives_what_the_work_would_get_and_stores_nothing(tmp_path, embedded):
    project = Project(tmp_path, embedded).save(
        "tool.sh", 'cat in/source/* $LW_CHECKPOINT_DIR/*; echo " $Q"'
    )
    work = {"depends": {"source": "*"}, "split": "source", "code": "tool.sh", "checkpoint": "1h"}
    script = 'sh tool.sh; echo saved > "$LW_CHECKPOINT_DIR/n"; exit 4'
    project.write({"w": work | {"env": {"Q": "${source.q}"}, "run": ["sh", "-c", script]}})
    project.put("t", metadata={"q": 30}, a="A", b="B")
    project.submit("w", "t").fails(1)
    before = embedded.snapshot()

    shell = project.lw("debug", "t", "w", "--shard=1", stdin=b"../program")
    assert (shell.wait(), shell.stdout) == (4, "Bsaved\n 30\n")
    assert project.lw("debug", "t", "w", "--", "ls", "-1", "in/source").ok().stdout == "a\n"
    project.lw("debug", "t", "w", "--shard=2").fails(65, "2 shards")
    project.lw("debug", "u", "w").fails(75, '"source" has no result')
    project.lw("debug", "t", "w", "--", "absent").fails(127, "not found")
    assert (embedded.snapshot(), list(tmp_path.glob("lw-*"))) == (before, [])


def test_submit_logs_and_debug_speak_of_the_same_failed_shard(quick_path):
    script = 'echo "of $LW_SHARD_INDEX"; test $LW_SHARD_INDEX = 0'
    project = Project(quick_path).write({"w": {"run": script, "shards": 3}})
    project.submit("w", "t").fails(1, "in shard 1")
    assert project.lw("logs", "t", "w").ok().stdout == "of 1\nrun: failed on line 2\n"
    shell = project.lw("debug", "t", "w", "--", "../program")
    assert (shell.wait(), shell.stdout) == (1, "of 1\n")
    project.lw("logs", "t", "w", "--shard=3").fails(65, "--shard")
    project.lw("logs", "t", "v").fails(65, "The target has: w")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_the_documented_shell_loop_keeps_its_count(embedded, stop):
    text = (ROOT / "docs/attempts.md").read_text().partition("## Checkpoints")[2]
    loop = text.partition("```sh\n")[2].partition("```")[0]
    # The child speaks: a signal that came before its start would wait for its end.
    script = f"process() {{ [ $1 != 7 ] || sh -c 'echo up; exec sleep 60'; }}\n{loop}"
    run = embedded.run("w", script, **RARELY)
    wait_until(lambda: run.stdout, "it runs")
    run.signal(stop)
    assert (run.wait() > 0, resumed(embedded)) == (True, ["n:7"])
