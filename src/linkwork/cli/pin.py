"""`lw pin`: keeps a result from being replaced."""

import click

from linkwork.cli.common import options
from linkwork.cli.common.connect import open_stores
from linkwork.core.log import logger
from linkwork.core.text import quoted
from linkwork.ledger.ledger import Ledger


@click.command()
@click.argument("target", type=options.TARGET)
@click.argument("work", type=options.STORED_WORK)
@click.option("--off", is_flag=True, help="Let it be rerun again.")
def pin(target: str, work: str, off: bool) -> None:
    """
    \b
    Example:
      lw pin song-42 mix
    """
    is_pinned = not off
    ledger = Ledger(open_stores())
    document = ledger.read_existing(target)
    ledger.pin(
        document.complete_work(work) if is_pinned else document.require_work(work),
        is_pinned=is_pinned,
    )
    verb = "pinned" if is_pinned else "unpinned"
    logger().info(f"{verb} work {quoted(work)} on target {quoted(target)}")
