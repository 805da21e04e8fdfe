"""One suite for both supervisors: the wrapper, and `lw run`."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.support.processes import BASE_ENVIRONMENT, LW, WRAPPER, Process
from tests.support.sites import step_settings
from tests.support.waiting import process_state, wait_for_line, wait_until

IDLE = "while :; do sleep 0.05; done"


class Supervisor:
    def __init__(self, kind, site):
        self.site, self.directory = site, site.directory
        self.is_wrapper = kind == "wrapper"
        self.command = [WRAPPER] if self.is_wrapper else [LW, "run"]
        self.exit_code = site.scratch() / "exit-code"
        self.settings = site.settings | step_settings("w", {"LW_INDIR": "in", "LW_OUTDIR": "out/"})
        self.settings["LW_CONTROL_DIR"] = self.exit_code.parent

    def start(self, *command, prefix=(), stdin=b"", **settings):
        command = [*prefix, *self.command, *command]
        return Process(command, self.settings | settings, stdin, cwd=self.directory)

    def shell(self, script, **settings):
        return self.start("sh", "-c", script, **settings)

    def ready(self, name="ready"):
        return wait_for_line(self.directory / name)

    def assert_ended(self, code, reason):
        if self.is_wrapper:
            assert self.exit_code.read_text() == f"{code}\n{reason}\n"
        else:
            assert bool(self.site.documents()) == (code == 0)


@pytest.fixture(params=["wrapper", "lw-run"])
def supervisor(request, embedded):
    return Supervisor(request.param, embedded)


def environment(process):
    return dict(line.split("=", 1) for line in process.ok().stdout.splitlines())


def test_arguments_and_streams_are_untouched(supervisor):
    script = 'printf "[%s]" "$@"; cat; echo oops >&2'
    arguments = ["--help", "", "a b", "--", "$HOME", "*"]
    process = supervisor.start("sh", "-c", script, "sh", *arguments, stdin=b"\xff\0in").ok()

    assert process.output == b"[--help][][a b][--][$HOME][*]\xff\0in"
    assert "oops\n" in process.stderr
    supervisor.assert_ended(0, "exited")


def test_the_environment_is_three_variables(supervisor):
    assert environment(supervisor.start("env", HOME="/home", LW_TARGET_ID="a b\r\n")) == {
        "LW_TARGET_ID": "a b",
        "LW_INDIR": str(supervisor.directory / "in"),
        "LW_OUTDIR": str(supervisor.directory / "out"),
    }


def test_pass_env_names_more_but_never_our_own(supervisor):
    given = {"CUDA_A": "1", "CUDA_B": "x=y", "HOME": "/h", "HOMER": "no", "LW_S3_SECRET_KEY": "s"}
    seen = environment(supervisor.start("env", LW_PASS_ENV=" C*A_* ; HOME;LW_*;[H]OMER;", **given))
    assert set(seen) == {"CUDA_A", "CUDA_B", "HOME", "LW_TARGET_ID", "LW_INDIR", "LW_OUTDIR"}
    assert seen["CUDA_B"] == "x=y"


def test_the_program_starts_with_default_signals_and_no_stray_descriptors(supervisor):
    status = supervisor.start("sh", "-c", "ls /proc/$$/fd; exec cat /proc/self/status").ok().stdout
    assert status.startswith("0\n1\n2\nName:")
    assert f"SigBlk:\t{0:016}" in status
    assert not int(status.split("SigIgn:")[1].split()[0], 16) >> (signal.SIGPIPE - 1) & 1


@pytest.mark.parametrize(
    ("script", "code", "reason", "phrase"),
    [("exit 75", 75, "exited", "its own code 75"), ("kill -9 $$", 137, "signalled", "signal")],
)
def test_a_failure_passes_through(supervisor, script, code, reason, phrase):
    supervisor.shell(script).fails(code, phrase)
    supervisor.assert_ended(code, reason)


@pytest.mark.parametrize(("mode", "code"), [(None, 127), (0o644, 126), (0o755, 126)])
def test_a_program_that_cannot_start(supervisor, mode, code):
    tool = supervisor.directory / 'to"ol'
    if mode:
        tool.write_text("echo this has no first line to name an interpreter")
        tool.chmod(mode)
    supervisor.start(tool).fails(code, 'to"ol')
    supervisor.assert_ended(code, "not-started")


@pytest.mark.parametrize("is_path_passed", [True, False])
def test_a_tool_with_an_env_shebang(supervisor, is_path_passed):
    tools = supervisor.site.scratch()
    (tools / "venv-shell").symlink_to("/bin/sh")
    (tools / "tool").write_text("#!/usr/bin/env venv-shell\necho ran\n")
    (tools / "tool").chmod(0o755)

    passed = "PATH" if is_path_passed else None
    process = supervisor.start("tool", PATH=f"{tools}:/usr/bin:/bin", LW_PASS_ENV=passed)
    if is_path_passed:
        assert process.ok().stdout == "ran\n"
    else:
        process.fails(127, "LW_PASS_ENV=PATH")


@pytest.mark.parametrize("trap", ["exit 0", ""])
def test_a_timeout_fails_whatever_the_program_does(supervisor, trap):
    process = supervisor.shell(
        f"trap '{trap}' TERM; {IDLE}", LW_TIMEOUT=" 0.005 M", LW_KILL_AFTER=".2"
    )
    process.fails(124, "LW_TIMEOUT")
    supervisor.assert_ended(124, "timeout")


@pytest.mark.parametrize("timeout", ["soon", "-1", "1e3", "1.2.3", "5ms", "inf", "."])
def test_a_malformed_timeout_is_refused(supervisor, timeout):
    supervisor.shell("true", LW_TIMEOUT=timeout).fails(78, "LW_TIMEOUT")
    supervisor.assert_ended(78, "not-started")


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "QUIT"])
def test_exit_0_after_a_stop_signal_is_a_failure(supervisor, name):
    number = signal.Signals[f"SIG{name}"]
    half_a_file = "mkdir -p out/artifacts; echo half > out/artifacts/x"
    process = supervisor.shell(f"trap '{half_a_file}; exit 0' {name}; echo 1 > ready; {IDLE}")
    supervisor.ready()

    process.signal(number).fails(128 + number, "interrupted")
    assert (supervisor.directory / "out/artifacts/x").exists()
    supervisor.assert_ended(128 + number, "interrupted")


def test_a_program_that_ignores_term_is_killed(supervisor):
    process = supervisor.shell(f"trap '' TERM; echo 1 > ready; {IDLE}", LW_KILL_AFTER="0.2s")
    supervisor.ready()
    process.signal(signal.SIGTERM).fails(137)
    supervisor.assert_ended(137, "interrupted")


def test_other_signals_reach_the_whole_group_and_fail_nothing(supervisor):
    child = f"trap 'exit 0' USR1; echo 1 > ready; {IDLE}"
    process = supervisor.shell(f'trap : USR1; sh -c "{child}"')
    supervisor.ready()
    process.signal(signal.SIGUSR1).ok()


def test_nohup_keeps_a_hang_up_ignored(supervisor):
    process = supervisor.shell(f"trap 'exit 0' USR1; echo 1 > ready; {IDLE}", prefix=["nohup"])
    supervisor.ready()
    process.signal(signal.SIGHUP).signal(signal.SIGUSR1).ok()


@pytest.mark.parametrize("launcher", ["", "setsid"])
def test_leftovers_are_stopped_before_the_result(supervisor, launcher):
    leftover = f"{launcher} sh -c 'sleep 999 & echo $! > ready; wait' &"
    supervisor.shell(f"{leftover} until [ -s ready ]; do sleep 0.01; done").ok()
    assert process_state(supervisor.ready()) is None
    supervisor.assert_ended(0, "exited")


def test_what_the_caller_started_is_not_a_leftover(supervisor):
    prefix = ["sh", "-c", 'sleep 999 & echo $! > ready; exec "$@"', "sh"]
    supervisor.start("true", prefix=prefix).ok()
    assert process_state(supervisor.ready()) is not None
    os.kill(int(supervisor.ready()), signal.SIGKILL)


def test_orphans_are_reaped_while_the_program_runs(supervisor):
    orphan = "(sh -c 'echo $$ > ready' &); until [ -s ready ]; do sleep 0.01; done"
    supervisor.shell(f"{orphan}; while [ -e /proc/$(cat ready) ]; do sleep 0.01; done").ok()


@pytest.fixture
def on_terminal(supervisor):
    """Starts a script from a shell with job control, and gives the keyboard."""
    keyboard, terminal = pty.openpty()
    shells = []

    def start(script, then=""):
        login = "import os, sys; os.login_tty(0); os.execvp('bash', sys.argv[1:])"
        command = [
            "bash",
            "-mc",
            f'"$@"\n{then}\nexit',
            "-",
            *supervisor.command,
            "sh",
            "-c",
            script,
        ]
        settings = {name: str(value) for name, value in supervisor.settings.items()}
        shells.append(
            subprocess.Popen(
                [sys.executable, "-c", login, *command],
                stdin=terminal,
                env=BASE_ENVIRONMENT | settings,
                cwd=supervisor.directory,
            )
        )
        return shells[0], keyboard

    yield start
    os.close(keyboard)
    os.close(terminal)
    shells[0].wait()


def test_on_a_terminal_the_program_reads_the_keyboard(supervisor, on_terminal):
    shell, keyboard = on_terminal("read line; echo $line > ready")
    os.write(keyboard, b"typed\n")
    assert (supervisor.ready(), shell.wait()) == ("typed", 0)


def test_ctrl_c_fails_a_program_that_then_exits_0(supervisor, on_terminal):
    shell, keyboard = on_terminal(f"trap 'exit 0' INT; read _; echo 1 > ready; {IDLE}")
    os.write(keyboard, b"\n")
    supervisor.ready()
    os.write(keyboard, b"\x03")
    assert shell.wait() == 130
    supervisor.assert_ended(130, "interrupted")


@pytest.mark.parametrize("supervisor", ["wrapper"], indirect=True)
def test_ctrl_z_leaves_no_program_stopped_in_a_pod(supervisor, on_terminal):
    script = "read _; trap 'echo 1 > resumed; exit 0' CONT; echo 1 > ready; read _"
    shell, keyboard = on_terminal(script)
    os.write(keyboard, b"\n")
    supervisor.ready()
    os.write(keyboard, b"\x1a")
    assert (supervisor.ready("resumed"), shell.wait()) == ("1", 0)


@pytest.mark.parametrize("supervisor", ["lw-run"], indirect=True)
def test_ctrl_z_returns_to_the_shell_and_fg_carries_on(supervisor, on_terminal):
    script = "read _; echo $$ > ready; read line; echo $line > resumed"
    shell, keyboard = on_terminal(script, then="echo 1 > prompt; read _; fg")
    os.write(keyboard, b"\n")
    program = supervisor.ready()
    os.write(keyboard, b"\x1a")
    supervisor.ready("prompt")
    assert process_state(program) == "T"

    os.write(keyboard, b"\n")
    wait_until(lambda: process_state(program) != "T", "the program runs again")
    os.write(keyboard, b"again\n")
    assert (supervisor.ready("resumed"), shell.wait()) == ("again", 0)


# What the program leaves running

IN_OUTPUTS = "mkdir -p out/artifacts; cd out/artifacts"


@pytest.mark.parametrize(
    "leftover",
    [
        "(echo a; sleep 2; echo b) > x &",
        "setsid sh -c 'echo a; sleep 2; echo b' > x &",
        "(for n in $(seq 10); do sleep 0.2; touch x; done; printf 'a\\nb\\n' >> x) &",
        # It computes first, and opens its file only then.
        "(timeout 2 sh -c 'while :; do :; done'; printf 'a\\nb\\n' > x) &",
    ],
)
def test_a_leftover_that_is_at_work_is_waited_for(supervisor, leftover):
    supervisor.shell(f"{IN_OUTPUTS}; {leftover}").ok()
    assert (supervisor.directory / "out/artifacts/x").read_text() == "a\nb\n"
    supervisor.assert_ended(0, "exited")


@pytest.mark.parametrize(
    ("leftover", "reason", "phrase"),
    [
        ("sleep 600 > x &", "left-running\nsleep", 'left "sleep" running'),
        ("sleep 600 > ../metadata.json &", "left-running\nsleep", "LW_KILL_AFTER"),
        ("timeout 0.5 tail -f /dev/null > x &", "left-failed", "writing an output, and it failed"),
    ],
)
def test_a_leftover_that_does_not_finish_its_output_fails_the_step(
    supervisor, leftover, reason, phrase
):
    supervisor.shell(f"{IN_OUTPUTS}; {leftover}", LW_KILL_AFTER="1.5").fails(65, phrase)
    if supervisor.is_wrapper:
        assert supervisor.exit_code.read_text().startswith(f"65\n{reason}\n")
    assert supervisor.site.documents() == []


@pytest.mark.parametrize("leftover", ["sleep 600 < x &", "sleep 600 > x & kill $!"])
def test_a_leftover_that_only_reads_or_was_stopped_fails_nothing(supervisor, leftover):
    supervisor.shell(f"{IN_OUTPUTS}; touch x; {leftover}", LW_KILL_AFTER="1h").ok()


def test_term_ends_the_wait_for_a_leftover(supervisor):
    waiter = "while [ -e /proc/$$ ]; do sleep 0.01; done; echo 1 > ../../ready; sleep 600"
    process = supervisor.shell(f"{IN_OUTPUTS}; ({waiter}) > x &", LW_KILL_AFTER="1h")
    supervisor.ready()
    process.signal(signal.SIGTERM).fails(143, "interrupted")


# Secrets


@pytest.mark.parametrize(
    ("secret", "script", "shown"),
    [
        ("hunter2", 'echo "is $KEY."; printf hunt', "is *******.\nhunt"),
        ("z", "echo azb; printf z", "a*b\n*"),
        (" abab\n", "echo xabababx", "x******x\n"),
        ("first\n{\nsecond", "echo $KEY", "***** { ******\n"),
        ("grün-quince's-pear", "exec 2>&1; set -x; : $KEY", None),
        ('pear$ "a-quince"', 'exec 2>&1; set -x; : $KEY; declare -p KEY; [[ x != "$KEY" ]]', None),
    ],
)
def test_secrets_are_starred(supervisor, secret, script, shown):
    settings = {"LW_SECRETS": "ABSENT; KEY", "LW_PASS_ENV": "KEY", "KEY": secret}
    output = supervisor.start("bash", "-c", script, **settings).ok().stdout
    if shown:
        assert output == shown
    else:
        output = output.replace("\\", "")
        assert ("********" in output, "quince" in output, "pear" in output) == (True, False, False)


def test_a_secret_that_comes_in_two_writes_is_starred_on_either_stream(supervisor):
    script = "printf 'a hun' >&2; until [ -e go ]; do sleep 0.01; done; echo ter2 >&2"
    process = supervisor.shell(script, LW_SECRETS="KEY", KEY="hunter2").await_log("a ")
    (supervisor.directory / "go").touch()
    assert process.ok().stderr.startswith("a *******\n")
