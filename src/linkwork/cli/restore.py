"""`lw restore`: goes back to an earlier result."""

from shlex import quote

import click

from linkwork.cli.common import options
from linkwork.cli.common.connect import open_stores
from linkwork.core.log import logger
from linkwork.core.text import quoted
from linkwork.ledger.history import SHOWN_DIGITS, find_in_history
from linkwork.ledger.ledger import Ledger
from linkwork.operations.restore import restore_result


@click.command()
@click.argument("target", type=options.TARGET)
@click.argument("work", type=options.STORED_WORK)
@click.argument("id")
def restore(target: str, work: str, id: str) -> None:
    """
    \b
    Example:
      lw restore song-42 mix 3f9a1c07b2e4
    """
    stores = open_stores()
    entry = find_in_history(Ledger(stores).read_existing(target), work, id)
    restore_result(entry, stores)
    logger().info(
        f"restored {entry.id[:SHOWN_DIGITS]} as work {quoted(work)} on target {quoted(target)}, "
        f"and pinned it. To let it be rerun, do `lw pin {quote(target)} {quote(work)} --off`."
    )
