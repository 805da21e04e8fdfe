"""Tells of sources that a submit would change, for commands that leave them alone."""

from linkwork.core.errors import Failure
from linkwork.core.log import logger
from linkwork.core.text import quoted
from linkwork.operations.engine import EngineSettings, load_file
from linkwork.stores.connect import Stores

_MOST_TOLD = 20


def warn_of_pending_sources(
    settings: EngineSettings, stores: Stores, only: str | None = None
) -> None:
    """It never fails, since the stored results can be shown whatever is wrong with a sheet."""
    if not settings.choice.file:
        return
    try:
        pipeline = load_file(settings.choice.file, settings.choice.params)
        if not pipeline.sources:
            return
        from linkwork.operations.sources.update import SourceUpdate

        update = SourceUpdate(pipeline, settings.stores, stores)
        update.look(only)
    except Failure as failure:
        for line in f"the sources were not checked: {failure}".split("\n")[:_MOST_TOLD]:
            logger().warning(line)
        return
    changes = list(update.changes())
    for (target, work), fate in changes[:_MOST_TOLD]:
        logger().warning(
            f"the source {quoted(work)} on {quoted(target)} is not submitted yet: {fate}"
        )
    if more := changes[_MOST_TOLD:]:
        logger().warning(f"{len(more):,} more are not either. `lw submit --dry-run` lists them.")
