"""Lends the terminal, if there is one, to the program's process group."""

import os
import signal
from contextlib import suppress

from linkwork.core.linux import forbid_core_dump

KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)


class Terminal:
    """While the program has the terminal, Ctrl-C goes to its group and not to us.

    To learn of that, we put an idle `cat` into the group, the witness, and see it die of the
    signal.
    """

    def __init__(self, group: int) -> None:
        self._group = group
        self.witness: int | None = None
        try:
            self._tty: int | None = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY)
        except OSError:
            self._tty = None
            return
        reader, self._witness_pipe = os.pipe()
        self.witness = os.posix_spawn(
            "/bin/cat",
            ["cat"],
            {},
            file_actions=[(os.POSIX_SPAWN_DUP2, reader, 0)],
            setpgroup=group,
            setsigmask=signal.valid_signals() - set(KEYBOARD_SIGNALS),
        )
        os.close(reader)
        forbid_core_dump(self.witness)  # on Ctrl-\
        self.lend()

    def lend(self) -> None:
        if self._tty is not None:
            self._pass(self._tty, os.getpgrp(), self._group)
            # It may have been stopped, by Ctrl-Z or for reading before the terminal was its own.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._group, signal.SIGCONT)

    def suspend(self) -> None:
        """The program was stopped: stop too, so that the shell takes over until `fg`."""
        if self._tty is not None:
            self._pass(self._tty, self._group, os.getpgrp())
            os.killpg(0, signal.SIGTSTP)
            self.lend()

    def signal_that_killed_witness(self, status: int) -> int | None:
        self.witness = None
        number = -os.waitstatus_to_exitcode(status)
        return number if number in KEYBOARD_SIGNALS else None

    def take_back(self) -> None:
        """Also tells the witness to end."""
        if self._tty is not None:
            self._pass(self._tty, self._group, os.getpgrp())
            os.close(self._tty)
            os.close(self._witness_pipe)
        if self.witness:
            os.kill(self.witness, signal.SIGCONT)

    @staticmethod
    def _pass(tty: int, holder: int, taker: int) -> None:
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
        with suppress(OSError):  # the terminal may have hung up
            if os.tcgetpgrp(tty) == holder:
                os.tcsetpgrp(tty, taker)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
