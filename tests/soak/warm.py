"""Runs `lw` in a fork of a process that has done its imports, which are most of a short run."""

import json
import os
import select
import signal
import subprocess
import sys

from tests.support.processes import BASE_ENVIRONMENT

_SECONDS_MEANING_HUNG = 120
_LAUNCHER = """
import json, os, sys
import linkwork.cli.gc, linkwork.cli.run
import linkwork.stores.mongo.documents, linkwork.stores.s3.objects

for line in sys.stdin:
    arguments, environment = json.loads(line)
    if not (pid := os.fork()):
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for number, name in enumerate(["stdout", "stderr"], 1):
            os.dup2(os.open(name, os.O_WRONLY), number)
        os.environ.update(environment)
        sys.argv[1:] = arguments
        linkwork.cli.main()
    print(pid, flush=True)
    sys.stdin.readline()  # until then, its id is not given to another process
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
"""


class WarmLw:
    """One run at a time."""

    def __init__(self, directory):
        self._directory = directory
        self._launcher = subprocess.Popen(
            [sys.executable, "-c", _LAUNCHER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=directory,
            env=BASE_ENVIRONMENT | {"TMPDIR": str(directory)},
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._launcher.communicate()

    def _ask(self, line):
        print(line, file=self._launcher.stdin, flush=True)
        return int(self._launcher.stdout.readline())

    def start(self, arguments, settings):
        for name in ("stdout", "stderr"):
            (self._directory / name).unlink(missing_ok=True)  # an orphan may still write to it
            (self._directory / name).touch()
        environment = {name: str(value) for name, value in settings.items()}
        self._handle = os.pidfd_open(self._ask(json.dumps([arguments, environment])))
        return self

    def ends_within(self, seconds):
        return bool(select.select([self._handle], [], [], seconds)[0])

    def kill(self):
        signal.pidfd_send_signal(self._handle, signal.SIGKILL)

    def wait(self):
        has_ended = self.ends_within(_SECONDS_MEANING_HUNG)
        self.kill()
        os.close(self._handle)
        code = self._ask("")
        assert has_ended, f"it hung: {self.stderr}"
        return code

    @property
    def stdout(self):
        return (self._directory / "stdout").read_text()

    @property
    def stderr(self):
        return (self._directory / "stderr").read_text()
