"""Starts `lw` as a fork of a process that has done its imports, which are most of a short run.

The fork has its own session, environment, directory and streams, and ends with its own exit code.
Its umask, limits and ignored signals are those that pytest had at its first test.

The local runner's workers cost as much, so `lw submit` and `lw serve` first fork a few spare ones.
"""

import gc
import itertools
import os
import pkgutil
import select
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from types import SimpleNamespace

# The interpreter, its C library or an import reads these, so a fork would come too late for them.
_READ_AT_THE_START = ("PYTHON", "LD_", "MALLOC_", "LANG", "LC_", "TZ", "NO_COLOR", "FORCE_COLOR")


def suits(environment):
    return not any(name.startswith(_READ_AT_THE_START) for name in environment)


class ForkServers:
    """Two take turns, so that one run has another hash seed than the next, as for a user."""

    def __init__(self):
        self._servers = [_ForkServer(), _ForkServer()]
        self._turns = itertools.cycle(self._servers)

    def start(self, command, environment, streams, cwd):
        return next(self._turns).start(command, environment, streams, cwd)

    def close(self):
        for server in self._servers:
            server.close()


class _ForkServer:
    def __init__(self):
        self._connection, theirs = Pipe()
        self._asking = threading.Lock()
        with theirs, ExitStack() as stack:
            # Files, as each fork will have: Python sets up its streams by what it finds at first.
            stdin, stdout = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(theirs.fileno())],
                stdin=stdin,
                stdout=stdout,
                stderr=self._log,
                env={},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def start(self, command, environment, streams, cwd):
        pid = self._ask((command, environment, os.path.abspath(cwd or ".")), streams)
        return Fork(pid, lambda: self._ask(pid))

    def _ask(self, request, streams=()):
        with self._asking:
            try:
                self._connection.send(request)
                for stream in streams:
                    send_handle(self._connection, stream.fileno(), self._process.pid)
                return self._connection.recv()
            except (EOFError, ConnectionError):
                self._log.seek(0)
                raise AssertionError(f"lw does not start:\n{self._log.read().decode()}") from None

    def close(self):
        self._connection.close()
        self._process.wait()
        self._log.close()


class Fork:
    """As much of a Popen as the tests use."""

    def __init__(self, pid, reap):
        self.pid, self.returncode = pid, None
        self._reap, self._reaping = reap, threading.Lock()

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        with self._reaping:
            if self.returncode is not None:
                return self.returncode
            handle = os.pidfd_open(self.pid)  # until it is reaped, no other process gets its id
        try:
            ending = select.poll()
            ending.register(handle, select.POLLIN)
            if not ending.poll(None if timeout is None else 1000 * timeout):
                raise subprocess.TimeoutExpired("lw", timeout)
        finally:
            os.close(handle)
        with self._reaping:
            if self.returncode is None:
                self.returncode = self._reap()
        return self.returncode

    def send_signal(self, number):
        with self._reaping:
            if self.returncode is None:
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)


def _reap(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _import_all():
    import linkwork.cli

    linkwork.cli.leave_out_unused()
    for module in pkgutil.walk_packages(linkwork.__path__, "linkwork."):
        if not module.name.startswith("linkwork.api."):
            import_module(module.name)
    gc.freeze()  # a collection in a fork would copy every page
    return linkwork.cli.main


def _serve(tests):
    """Returns only in a fork, which is then ready to be `lw`."""
    while True:
        try:
            request = tests.recv()
        except (EOFError, ConnectionError):
            os._exit(0)
        if isinstance(request, int):
            tests.send(_reap(request))
            continue
        streams = [recv_handle(tests) for _ in range(3)]
        if os.fork() == 0:
            return _become(tests, streams, *request)
        for stream in streams:
            os.close(stream)


def _become(tests, streams, command, environment, cwd):
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    tests.send(os.getpid())  # only now, when a signal to its group would reach it
    tests.close()
    os.chdir(cwd)
    os.environ.update(environment)
    tempfile.tempdir = None
    sys.argv[:] = command


class _SpareWorkers:
    """Children of `lw`, forked before it has threads or stores. Past them, workers start anew."""

    def __init__(self, count):
        self._spares = []
        for _ in range(count):
            ours, theirs = Pipe()
            if (pid := os.fork()) == 0:
                for connection in (ours, *(earlier for _, earlier in self._spares)):
                    connection.close()
                self._work_when_asked(theirs)
            theirs.close()
            self._spares.append((pid, ours))

    def start(self, command, **options):
        if not self._spares:
            return subprocess.Popen(command, **options)
        pid, connection = self._spares.pop()
        with connection:
            module, descriptors = command[command.index("-m") + 1], options["pass_fds"]
            connection.send((module, len(descriptors)))
            for descriptor in descriptors:
                send_handle(connection, descriptor, pid)
        return Fork(pid, lambda: _reap(pid))

    @staticmethod
    def _work_when_asked(runner):
        os.setsid()
        with runner, open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
            try:
                module, count = runner.recv()
                sys.argv[1:] = [str(recv_handle(runner)) for _ in range(count)]
            except EOFError:
                os._exit(0)
        import_module(module).main()
        os._exit(0)


def _keep_spare_workers():
    from linkwork.runners.local import pool

    spares = _SpareWorkers(min(len(os.sched_getaffinity(0)), 4))
    pool.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": spares.start})


if __name__ == "__main__":
    main = _import_all()
    _serve(Connection(int(sys.argv[1])))
    if sys.argv[1:2] in (["submit"], ["serve"]):
        _keep_spare_workers()
    main()
