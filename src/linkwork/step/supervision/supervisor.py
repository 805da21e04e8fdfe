"""Runs the program for `lw run`, as images/wrapper/lw-wrap.c does in a pod."""

import errno
import math
import os
import select
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from linkwork.core.linux import adopt_orphans
from linkwork.core.names import wildcard
from linkwork.model.attempt import StepSettings
from linkwork.step.directories import Directories
from linkwork.step.settings import ProgramSettings
from linkwork.step.supervision.ending import Ending, Reason
from linkwork.step.supervision.leftovers import SECONDS_BETWEEN_LOOKS, LeftoverWatch, find_leftovers
from linkwork.step.supervision.meter import Meter
from linkwork.step.supervision.terminal import KEYBOARD_SIGNALS, Terminal

STOP_SIGNALS = (signal.SIGTERM, *KEYBOARD_SIGNALS)
_FORWARDED = (*STOP_SIGNALS, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)
_SECONDS_FOR_LEFTOVERS = 10


def program_environment(
    step: StepSettings,
    program: ProgramSettings,
    directories: Directories,
    environ: Mapping[str, str],
) -> dict[str, str]:
    patterns = [wildcard(name) for name in program.pass_env]
    passed = {
        name: value
        for name, value in environ.items()
        if not name.startswith("LW_") or name == "LW_CPUS"
        if any(pattern.match(name) for pattern in patterns)
    }
    passed |= {
        "LW_TARGET_ID": step.target,
        "LW_INDIR": str(directories.indir),
        "LW_OUTDIR": str(directories.outdir),
    }
    return passed


def _not_ignored(signals: Sequence[signal.Signals]) -> list[signal.Signals]:
    """Under `nohup`, a hang-up stays ignored."""
    is_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [number for number in signals if not (is_nohup and number == signal.SIGHUP)]


def supervise(
    command: Sequence[str],
    environment: Mapping[str, str],
    limits: ProgramSettings,
    outdir: Path,
    streams: Sequence[int] = (),
) -> Ending:
    """`streams` take the place of the program's stdout and stderr."""
    adopt_orphans()  # so that none can outlive the program unseen
    # Such as the `tee` in `lw run x 2> >(tee log)`.
    inherited = {each.root for each in find_leftovers()}
    with _signals_as_bytes() as signals:
        meter = Meter()
        try:
            program = os.posix_spawnp(
                command[0],
                list(command),
                environment,
                file_actions=[(os.POSIX_SPAWN_DUP2, each, n) for n, each in enumerate(streams, 1)],
                setpgroup=0,
                setsigmask=(),
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
            )
        except (OSError, ValueError) as error:
            cause = getattr(error, "errno", errno.ENOENT)
            code = 127 if cause == errno.ENOENT else 126
            return Ending(code, Reason.NOT_STARTED, is_too_long=cause == errno.E2BIG)
        supervision = _Supervision(program, limits, signals, meter)
        try:
            ending, watch = supervision.await_ending(), LeftoverWatch(outdir, limits.kill_after)
            if ending.is_success:
                ending = supervision.await_leftovers(watch, sparing=inherited) or ending
            seconds = meter.seconds
        finally:
            supervision.kill_leftovers(sparing=inherited)
        if ending.is_success:
            watch.note_kill()
        return meter.complete(watch.failure or ending, seconds)


@contextmanager
def _signals_as_bytes() -> Iterator[int]:
    """A pipe that gets each signal's number, whichever thread the signal lands on."""
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    caught = [*_not_ignored(_FORWARDED), signal.SIGCHLD]
    earlier = {number: signal.signal(number, lambda *_: None) for number in caught}
    try:
        yield reader
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(-1)
        os.close(reader)
        os.close(writer)


class _Supervision:
    def __init__(self, program: int, limits: ProgramSettings, signals: int, meter: Meter) -> None:
        self._meter = meter
        self._program, self._limits, self._signals = program, limits, signals
        self._deadline = time.monotonic() + (limits.timeout or math.inf)
        self._stop: Ending | None = None  # set once the program has been told to stop
        self._terminal = Terminal(program)

    def await_ending(self) -> Ending:
        while (status := self._reap()) is None:
            patience = min(self._meter.sample(self._program), self._deadline - time.monotonic())
            self._forward(self._await_signals(patience))
            if time.monotonic() < self._deadline:
                continue
            if self._stop:
                self._send(signal.SIGKILL)
                self._deadline = math.inf
            else:
                self._begin_stop(Ending(124, Reason.TIMEOUT))
                self._send(signal.SIGTERM)
                self._send(signal.SIGCONT)
        self._terminal.take_back()
        if self._terminal.witness:
            self._note_witness_end(os.waitpid(self._terminal.witness, 0)[1])
        self._forward(self._await_signals(0))

        code = os.waitstatus_to_exitcode(status)
        own = Ending(code, Reason.EXITED) if code >= 0 else Ending(128 - code, Reason.SIGNALLED)
        if self._stop and self._stop.reason is Reason.INTERRUPTED and own.code:
            return Ending(own.code, Reason.INTERRUPTED, has_exited=code >= 0)
        return replace(self._stop or own, has_exited=code >= 0)

    def _forward(self, signals: bytes) -> None:
        for number in signals:
            if number != signal.SIGCHLD:
                self._send(number)
            if number in STOP_SIGNALS:
                self._begin_stop(Ending(128 + number, Reason.INTERRUPTED))
                self._send(signal.SIGCONT)  # a stopped program could not act on it

    def _note_witness_end(self, status: int) -> None:
        if typed := self._terminal.signal_that_killed_witness(status):
            self._begin_stop(Ending(128 + typed, Reason.INTERRUPTED))

    def _begin_stop(self, ending: Ending) -> None:
        if not self._stop:
            self._stop, self._deadline = ending, time.monotonic() + self._limits.kill_after

    def _await_signals(self, seconds: float) -> bytes:
        is_ready = select.select([self._signals], [], [], min(max(seconds, 0), 3600))[0]
        return os.read(self._signals, 4096) if is_ready else b""

    def _send(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._program, number)
        if number == signal.SIGKILL:  # the program may have left its own group
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self._program, number)

    def _reap(self) -> int | None:
        """Collects the children that have ended. Returns the program's status once it has."""
        while True:
            child, status, used = os.wait4(-1, os.WNOHANG | os.WUNTRACED)
            if not child:
                return None
            if not os.WIFSTOPPED(status):
                self._meter.add(used)
            if os.WIFSTOPPED(status):
                if child == self._program:
                    self._terminal.suspend()
            elif child == self._program:
                return status
            elif child == self._terminal.witness:
                self._note_witness_end(status)

    def await_leftovers(self, watch: LeftoverWatch, sparing: set[int]) -> Ending | None:
        """Returns an ending if we are told to stop meanwhile."""
        while not self._stop:
            with suppress(ChildProcessError):
                while (ended := os.wait4(-1, os.WNOHANG))[0]:
                    watch.note_end(ended[0], ended[1])
                    self._meter.add(ended[2])
            if not watch.is_worth_waiting(find_leftovers(sparing)):
                break
            self._forward(self._await_signals(SECONDS_BETWEEN_LOOKS))
        return self._stop

    def kill_leftovers(self, sparing: set[int]) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._program, signal.SIGKILL)
        deadline = time.monotonic() + _SECONDS_FOR_LEFTOVERS
        while time.monotonic() < deadline:
            if not (leftovers := {each.root for each in find_leftovers(sparing)}):
                return
            for child in leftovers:
                with suppress(PermissionError):
                    os.kill(child, signal.SIGKILL)
            waited = (os.wait4(child, os.WNOHANG) for child in leftovers)
            reaped = [used for child, _, used in waited if child]
            for used in reaped:
                self._meter.add(used)
            if not reaped:
                self._await_signals(0.1)
