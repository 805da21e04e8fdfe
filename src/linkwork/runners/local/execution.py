"""Runs the program of a pipeline file's work on this machine, directly or in its image."""

import errno
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from linkwork.artifacts.temporary import full_tmpdir, is_full, remove_tree
from linkwork.core.errors import Stopped
from linkwork.core.text import quoted, with_output
from linkwork.model.attempt import StepSettings, Usage
from linkwork.model.definition import Program
from linkwork.model.wiring import Variables
from linkwork.pipeline.script import script_in
from linkwork.runners.local.docker import (
    awaiting_leftovers,
    docker_command,
    left_running,
    remove_container,
)
from linkwork.step.checkpoints import share_checkpoint
from linkwork.step.directories import Directories, make_directory
from linkwork.step.logs.capture import Segments, capturing
from linkwork.step.scratch import beside_outputs, check_outputs_are_in_place, lay_out_scratch
from linkwork.step.settings import ProgramSettings
from linkwork.step.supervision.ending import Ending, Reason
from linkwork.step.supervision.supervisor import program_environment, supervise

# What it takes to find programs and libraries. Any other variable could change a result unseen.
_FROM_THE_CALLER = (
    *("PATH", "HOME", "USER", "LOGNAME", "LD_LIBRARY_PATH"),
    *("CONDA_PREFIX", "VIRTUAL_ENV", "SSL_CERT_FILE"),
)
_THE_SAME_FOR_ALL = {"LANG": "C.UTF-8", "TZ": "UTC"}


class ProgramFailed(Stopped):
    def __init__(self, ending: Ending, command: Sequence[str], scratch: Path, output: str) -> None:
        message = f"{ending.outcome} {ending.remedy_for_a_file(scratch)}".rstrip()
        # A shell names the command that it could not start, in the output.
        if ending.is_failure_to_start and script_in(command) is None:
            message = f"{quoted(command[0])}: {message}"
        # Many programs remove their half-written file, and the disk then has room again.
        if is_full(scratch):
            message += f" {full_tmpdir()}"
        elif os.strerror(errno.ENOSPC) in output:
            message += f" If it was writing into out/ or $TMPDIR, then {full_tmpdir()}"
        super().__init__(with_output(message, output), exit_code=ending.code)
        self.ending = ending


class Execution:
    """Lays out the directories of a pod in `private`, whose name is also its container's."""

    def __init__(
        self,
        step: StepSettings,
        program: Program,
        private: Path,
        environ: Mapping[str, str],
        *,
        cards: Sequence[str],
        kill_after: float,
        uses_docker: bool,
        on_start: Callable[[], None] | None = None,
    ) -> None:
        self._on_start, self._cards, self._output = on_start, cards, ""
        self._step, self._program, self._environ = step, program, environ
        self._root, self._uses_docker = private / "lw", uses_docker
        self._limits = ProgramSettings((), program.timeout, kill_after)
        self._secrets = {name: environ[name] for name in program.secrets if name in environ}
        self.scratch, self._tmp = self._root / "work", self._root / "tmp"
        self.directories = Directories(
            self._root / "in", self._root / "out", self._root if uses_docker else None
        )
        self.directories.create(for_any_user=uses_docker)
        for name in ("tmp", "home", "control") if uses_docker else ("tmp",):
            make_directory(self._root / name, "TMPDIR", for_any_user=uses_docker)
        code = program.code.archive if program.code else None
        self._given = lay_out_scratch(
            self.scratch, code, self.directories, for_any_user=uses_docker
        )
        self._given |= beside_outputs(self.directories.outdir)

    def run(self, variables: Variables, log: Path | None) -> Ending:
        assert log
        if self._on_start:
            self._on_start()
        command = self._program.command
        if self._uses_docker:
            command = awaiting_leftovers(self._program, self._root, self._limits.kill_after)
        kept = Segments(log)
        with capturing(kept, [*self._secrets.values()], passes_on=False) as streams:
            ending = self.supervise(command, variables, streams)
        self._output = kept.end.decode(errors="replace")
        return ending

    def supervise(
        self, command: Sequence[str], variables: Variables, streams: Sequence[int] = ()
    ) -> Ending:
        """Without `streams`, it has ours, and our terminal."""
        program, outdir = self._program, self.directories.outdir
        own = program_environment(self._step, self._limits, self.directories, {}) | dict(variables)
        if self._uses_docker:
            return self._in_docker(replace(program, command=tuple(command)), own, streams)
        passed = _FROM_THE_CALLER if streams else (*_FROM_THE_CALLER, "TERM")
        environment = {
            **{name: self._environ[name] for name in passed if name in self._environ},
            **_THE_SAME_FOR_ALL,
            **program.thread_variables,
            **({"CUDA_VISIBLE_DEVICES": ",".join(self._cards)} if program.gpus else {}),
            "PWD": str(self.scratch),
            "TMPDIR": str(self._tmp),
            **program.env,
            **self._secrets,
            **own,
        }
        os.environ["PATH"] = environment.get("PATH", os.defpath)  # where the program is looked up
        with chdir(self.scratch):
            return supervise(command, environment, self._limits, outdir, streams)

    def _in_docker(self, program: Program, own: Variables, streams: Sequence[int]) -> Ending:
        if "LW_CHECKPOINT_DIR" in own:
            share_checkpoint(self.directories.outdir)
        container = self._root.parent.name
        command = docker_command(
            program, self._root, own, container, self._cards, is_interactive=not streams
        )
        ending = supervise(command, self._environ, self._limits, self.directories.outdir, streams)
        if ending.reason is not Reason.EXITED:
            remove_container(container)
        elif ending.code and (name := left_running(self._root)):
            ending = replace(ending, reason=Reason.LEFT_RUNNING, leftover=name)
        # We have seen only Docker's client, which turns the program's death into a code.
        return replace(
            ending,
            usage=ending.usage and Usage(ending.usage.seconds),
            has_exited=ending.has_exited and ending.code < 128,
            memory_limit=program.memory or None,
        )

    def check(self, ending: Ending) -> None:
        if not ending.is_success:
            # A key would fill the screen with stars.
            output = re.sub(r"\*{4,}", "***", self._output) if self._secrets else self._output
            raise ProgramFailed(ending, self._program.command, self.scratch, output)
        remove_tree(self._tmp)  # the rest is kept if publishing fails
        check_outputs_are_in_place(self.scratch, self.directories.outdir, self._given)
