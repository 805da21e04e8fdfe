"""Saves the directory in which a program keeps its progress, and gives it to a later attempt.

An attempt has one entry and one prefix. Each save goes into a numbered folder of that, and counts
once the entry names it.
"""

import os
import threading
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from linkwork.artifacts.catalog import Delivery
from linkwork.artifacts.download import download
from linkwork.artifacts.loading import load_result
from linkwork.artifacts.local_file import LocalFile
from linkwork.artifacts.outputs import Outputs
from linkwork.artifacts.scan import scan_directory
from linkwork.artifacts.temporary import remove_tree
from linkwork.artifacts.upload import upload
from linkwork.core.errors import BadData, Failure, as_failure
from linkwork.core.log import logger
from linkwork.core.names import short_hash
from linkwork.core.progress import Progress
from linkwork.core.text import duration_text, size_text
from linkwork.ledger.attempt_entries import SECONDS_BETWEEN_RENEWALS, AttemptEntry, resumable
from linkwork.ledger.attempt_writers import CheckpointEntry, withdraw_checkpoints
from linkwork.ledger.ledger import Ledger
from linkwork.model.attempt import Attempt
from linkwork.model.definition import PARTS_OF_THE_IMAGE
from linkwork.model.document import Document
from linkwork.model.record import Result, Stored
from linkwork.step.directories import make_directory
from linkwork.step.plan import Plan
from linkwork.stores.connect import Stores

CHECKPOINT_DIRECTORY = ".lw-checkpoint"  # in LW_OUTDIR, which every sidecar can already read
_UNFINISHED = ".tmp"
_LONGEST_QUIET = 1.0  # for how many seconds the files must stand still before a save
_SECONDS_OVERDUE = 60
_SECONDS_TO_CANCEL = 5


def checkpoint_keys(plan: Plan) -> list[str]:
    """The key under which the attempt saves, and then the one that format 2 would have used."""
    attempt, recipe = plan.attempt, plan.attempt.recipe or {}
    is_outside_image = bool(attempt.run and attempt.run.is_outside_image)
    image = None if is_outside_image else [recipe.get(part) for part in PARTS_OF_THE_IMAGE]
    own = short_hash(plan.key, image)

    old_parts = ("run", "code", "env", "image", "version", "wiring")
    made_by: list[object] = [
        attempt.version,
        {n: recipe[n] for n in old_parts if n in recipe} or None,
    ]
    made_by += [is_outside_image, *filter(None, [attempt.command])]
    variables = {name: value for name, value in plan.variables.items() if name[:3] != "LW_"}
    count, marks = attempt.shard and attempt.shard.count, sorted(str(r.mark) for r in plan.inputs)
    return [own, short_hash(attempt.work, count, made_by, marks, variables)]


def lay_out_checkpoint(
    attempt: Attempt,
    keys: Container[str],
    document: Document,
    outdir: Path,
    stores: Stores,
    progress: Progress,
) -> None:
    """Leaves the directory as the last whole save has it, or empty."""
    log, directory = logger(), outdir / CHECKPOINT_DIRECTORY
    remove_tree(directory)
    if os.path.lexists(directory):
        raise BadData(f"the old checkpoint in {directory} cannot be removed.", "Empty LW_OUTDIR.")
    for saved in resumable(document, keys, attempt.started):
        if _is_before_force(saved, attempt):
            break
        try:
            contents = load_result(_as_result(attempt.target, saved), stores)
            download([Delivery(contents)], outdir, stores, progress)
        except BadData:
            log.warning("a checkpoint is damaged or gone, and is passed over")
            continue
        age = duration_text((attempt.started - saved.fields["since"]).total_seconds())
        log.info(f"resuming from a checkpoint that is {age} old", checkpoint=saved.id)
        break
    make_directory(directory, "LW_OUTDIR")


def forget_what_force_rules_out(
    attempt: Attempt, keys: Container[str], document: Document, ledger: Ledger
) -> None:
    """Withdraws the checkpoints from before a forced run, so that no later submit resumes one."""
    earlier = [
        t for t in resumable(document, keys, attempt.started) if _is_before_force(t, attempt)
    ]
    withdraw_checkpoints(attempt.target, earlier, ledger)


def _is_before_force(saved: AttemptEntry, attempt: Attempt) -> bool:
    forced_at = attempt.run and attempt.run.forced_at
    return bool(forced_at) and saved.started < datetime.fromisoformat(str(forced_at))


def _as_result(target: str, saved: AttemptEntry) -> Result:
    bucket, home, sha256 = (str(saved.fields.get(n)) for n in ("bucket", "home", "manifest_sha256"))
    stored = Stored(
        saved.id, saved.started, f"{saved.prefix}{saved.save}/", bucket, home, 0, sha256
    )
    return Result(target, saved.name, {}, (), stored)


def share_checkpoint(outdir: Path) -> None:
    """Lets a program that runs as another user write to the checkpoint's files."""
    unvisited = [outdir / CHECKPOINT_DIRECTORY]
    while unvisited:
        path = unvisited.pop()
        if not path.is_symlink():
            path.chmod(path.stat().st_mode | 0o666)
            unvisited += path.iterdir() if path.is_dir() else ()


class _Stopped(Exception):
    pass


class _Stoppable(Progress):
    def __init__(self, stop: threading.Event) -> None:
        super().__init__()
        self._stop = stop

    def advance(self, size: int) -> None:
        if self._stop.is_set():
            raise _Stopped


class CheckpointSaver:
    """Saves at each interval, from a thread of its own. It never fails a step."""

    def __init__(
        self, attempt: Attempt, key: str, interval: float, outdir: Path, stores: Stores
    ) -> None:
        self._interval, self._outdir, self._stores = interval, outdir, stores
        self._entry = CheckpointEntry(attempt, key, Ledger(stores))
        self._number, self._renew_at = 0, 0.0
        self._saved: list[tuple[str, int]] = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep_saving, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._thread.join(_SECONDS_TO_CANCEL)

    def save_once_more(self, progress: Progress) -> None:
        """After the program has ended."""
        try:
            if self._is_new(local_files := self._scan()):
                self._save(local_files, progress)
        except (Failure, OSError) as error:
            logger().warning(f"the last checkpoint was not saved: {as_failure(error)}")

    def warn_of_unsaved(self) -> None:
        with suppress(Failure, OSError):
            if self._is_new(self._scan()):
                logger().warning(
                    "the program did not exit by itself, so only an earlier checkpoint stands, "
                    "if there is one. To keep the last, let it handle TERM and INT, and exit."
                )

    def _keep_saving(self) -> None:
        quiet = min(_LONGEST_QUIET, self._interval / 4)
        pause, warn_at = self._interval - quiet, None
        while not self._stop.wait(pause):
            try:
                obstacle, pause = self._try_to_save(quiet), 0.0
            except _Stopped:
                return
            except Exception as error:
                obstacle, pause = str(as_failure(error)), min(self._interval, 10 * quiet)
            if obstacle is None:
                pause, warn_at = self._interval - quiet, None
            elif warn_at is None:
                warn_at = time.monotonic() + _SECONDS_OVERDUE
            elif time.monotonic() >= warn_at:
                warn_at = time.monotonic() + max(self._interval, _SECONDS_OVERDUE)
                logger().warning(f"the checkpoint is overdue: {obstacle}")

    def _try_to_save(self, quiet: float) -> str | None:
        """Saves if the files stand still for `quiet` seconds. Otherwise it gives the reason."""
        local_files = self._scan()
        if self._stop.wait(quiet):
            raise _Stopped
        if _stamps(self._scan()) != _stamps(local_files):
            return f"its files never stand still for {duration_text(quiet)}. Write less often."
        if self._is_new(local_files):
            self._save(local_files, _Stoppable(self._stop))
        elif self._saved and time.monotonic() >= self._renew_at:
            self._write_entry()
        return None

    def _scan(self) -> list[LocalFile]:
        return scan_directory(self._outdir, CHECKPOINT_DIRECTORY, _UNFINISHED)

    def _is_new(self, local_files: Sequence[LocalFile]) -> bool:
        """Whether there is something to save. An empty directory is never saved."""
        has_files = any(local.entry.kind == "file" for local in local_files)
        return has_files and _stamps(local_files) != self._saved

    def _save(self, local_files: Sequence[LocalFile], progress: Progress) -> None:
        number = self._number = self._number + 1  # never reused, even after a spoiled upload
        self._write_entry()
        sha256 = upload(
            Outputs(local_files), {}, f"{self._entry.prefix}{number}/", self._stores, progress
        )
        if _stamps(self._scan()) != _stamps(local_files):
            raise BadData("its files changed while they were saved.", "Write less often.")
        self._confirm(number, sha256)
        self._saved = _stamps(local_files)
        size = size_text(sum(local.entry.size for local in local_files))
        logger().info(f"saved a checkpoint of {size}")

    def _confirm(self, number: int, manifest_sha256: str) -> None:
        if not self._entry.confirm(number, manifest_sha256):
            self._write_entry()  # for what was uploaded after gc had taken the entry
            raise BadData("`lw gc` took it, since the work has a later result.")

    def _write_entry(self) -> None:
        self._entry.announce(self._number)
        self._renew_at = time.monotonic() + SECONDS_BETWEEN_RENEWALS


def _stamps(local_files: Sequence[LocalFile]) -> list[tuple[str, int]]:
    """A directory's own stamp also changes with the unfinished files in it."""
    return [
        (each.entry.path, 0 if each.entry.kind == "dir" else each.stamp) for each in local_files
    ]
