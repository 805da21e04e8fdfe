"""Worker processes, and the tasks that wait for their share of the machine."""

import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from multiprocessing import Pipe

from linkwork.artifacts.temporary import abandoned, remove_tree, temporary_root
from linkwork.core.log import logger
from linkwork.core.text import quoted
from linkwork.runners.local.machine import Grant, Machine
from linkwork.runners.local.task import STEP_PREFIX, News, Report, Task, WorkerSettings
from linkwork.step.supervision.guardian import Guardian


@dataclass(frozen=True)
class Assignment:
    task: Task
    on_news: Callable[[News], None]
    on_end: Callable[[Report], None]


class Pool:
    def __init__(self, settings: WorkerSettings, machine: Machine) -> None:
        self._settings, self._machine = settings, machine
        self._changed = threading.Condition()
        self._waiting: deque[Assignment] = deque()
        self._admitted: deque[tuple[Assignment, Grant]] = deque()
        self._idle_threads = 0
        self._threads: list[threading.Thread] = []
        self._workers: set[_WorkerProcess] = set()
        self._performing: dict[_WorkerProcess, Assignment] = {}
        self._is_closed = False

    def add(self, assignment: Assignment) -> None:
        with self._changed:
            self._waiting.append(assignment)
            self._admit()

    def cancel(self, is_meant: Callable[[Task], bool]) -> None:
        with self._changed:
            for assignment, grant in self._admitted:
                if is_meant(assignment.task):
                    self._machine.give_back(grant)
            self._waiting = deque(each for each in self._waiting if not is_meant(each.task))
            self._admitted = deque(each for each in self._admitted if not is_meant(each[0].task))
            for worker, assignment in self._performing.items():
                if is_meant(assignment.task):
                    worker.is_cancelled = True
                    worker.process.terminate()
            self._admit()

    def close(self, *, at_once: bool) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            for worker in self._workers if at_once else ():
                worker.process.terminate()  # one that is publishing finishes that first
        for thread in self._threads:
            thread.join()

    def _admit(self) -> None:
        """In order of arrival, so that small tasks cannot keep a large one waiting for ever."""
        while self._waiting and not self._is_closed:
            if not (grant := self._machine.take(self._waiting[0].task.program)):
                return
            first = self._waiting.popleft()
            given = replace(first, task=replace(first.task, cards=grant.cards))
            self._admitted.append((given, grant))
            if len(self._admitted) > self._idle_threads:
                self._idle_threads += 1
                self._threads.append(threading.Thread(target=self._serve, daemon=True))
                self._threads[-1].start()
            self._changed.notify()

    def _serve(self) -> None:
        """Keeps one worker busy. The kernel stops a worker when the thread that made it ends."""
        worker: _WorkerProcess | None = None
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._admitted or self._is_closed)
                if self._is_closed:
                    break
                assignment, grant = self._admitted.popleft()
                self._idle_threads -= 1
                worker, failure = self._alive(worker)
                if worker:
                    self._performing[worker] = assignment
            assignment.on_end(worker.perform(assignment) if worker else Report(failure))
            with self._changed:
                if worker:
                    del self._performing[worker]
                self._machine.give_back(grant)
                self._idle_threads += 1
                self._admit()
        if worker:
            worker.dismiss()

    def _alive(self, worker: "_WorkerProcess | None") -> "tuple[_WorkerProcess | None, str | None]":
        if worker and not worker.is_cancelled and worker.process.poll() is None:
            return worker, None
        if worker:
            self._workers.remove(worker)
            worker.dismiss()
        try:
            worker = _WorkerProcess(self._settings)
        except OSError as error:
            return None, f"no process could be started: {error.strerror}. Lower --max-jobs."
        self._workers.add(worker)
        return worker, None


class _WorkerProcess:
    def __init__(self, settings: WorkerSettings) -> None:
        self.is_cancelled = False
        self._connection, theirs = Pipe()
        self._settings: WorkerSettings | None = settings
        self._guardian = Guardian()
        with theirs, open(self._guardian.lifeline, "wb") as lifeline:
            descriptors = [theirs.fileno(), lifeline.fileno()]
            # -P: a `random.py` among the user's code must not be taken for Python's.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,  # Ctrl-C is for the runner, which then stops us in order
            )
        self._guardian.watch(self.process.pid)

    def perform(self, assignment: Assignment) -> Report:
        task = assignment.task
        try:
            if self._settings:
                self._connection.send(self._settings)
                self._settings = None
            self._connection.send(task)
            while not isinstance(message := self._connection.recv(), Report):
                if isinstance(message, News):
                    assignment.on_news(message)
                else:
                    subject = f"{quoted(task.step.work)} on {quoted(task.step.target)}"
                    level, text = message
                    getattr(logger(), level)(f"{subject}: {text}")
        except (EOFError, OSError):
            code = self.dismiss()
            clear_up_after_killed_workers()
            return Report(f"the process that ran it was stopped (code {code}). Submit it again.")
        return message

    def dismiss(self) -> int:
        self._connection.close()
        self._guardian.wait()
        return self.process.wait()


def clear_up_after_killed_workers() -> None:
    """Also after those of a runner that was killed with them."""
    for directory in abandoned(temporary_root(), STEP_PREFIX):
        if (directory / "lw/control").exists():  # only a container has one
            from linkwork.runners.local.docker import remove_container

            remove_container(directory.name)
        remove_tree(directory)
