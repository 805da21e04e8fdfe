"""Clears away a run that cannot get going, once its definition has been mended."""

from collections.abc import Iterable

from linkwork.core.errors import Failure
from linkwork.core.log import logger
from linkwork.core.text import quoted
from linkwork.pipeline.board import RunBoard
from linkwork.pipeline.runner import Runner, RunStatus


class OutdatedRuns:
    """Active runs whose definitions have been edited since. Each goes on unless it stalls."""

    def __init__(self, board: RunBoard, runner: Runner) -> None:
        self._board, self._runner = board, runner
        self._uids: set[str] = set()

    def add(self, uids: Iterable[str]) -> None:
        self._uids.update(uids)

    def cancel_stalled(self) -> list[RunStatus]:
        """Gives those that it has cancelled. To the goals that wait, they never existed."""
        self._uids = {uid for uid in self._uids if uid in self._board.active}
        runs = (self._board.active[uid].status for uid in self._uids)
        stalled = [run for run in runs if run.is_stalled and run.state == "queued"]
        return list(filter(self._cancel, stalled))

    def _cancel(self, run: RunStatus) -> bool:
        self._uids.remove(run.uid)
        subject = f"Job {run.job} for {quoted(run.work)} on {quoted(run.target)}"
        try:
            self._runner.cancel(run)
        except Failure as failure:
            logger().warning(f"cannot replace {subject}: {failure}")
            return False
        self._board.discard(run)
        logger().info(f"replacing {subject}: its definition has changed, and {run.blocked_by}")
        return True
