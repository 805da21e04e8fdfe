"""`lw logs`: an attempt's kept output."""

import sys
import time
from contextlib import nullcontext, suppress

import click

from linkwork.cli.common import options
from linkwork.cli.common.connect import open_stores
from linkwork.core.errors import Signalled, Unavailable
from linkwork.core.log import logger
from linkwork.core.text import quoted
from linkwork.ledger.history import SHOWN_DIGITS
from linkwork.ledger.ledger import Ledger
from linkwork.status.kept_logs import (
    LoggedAttempt,
    LogReader,
    latest_attempt,
    named_attempt,
    require_attempt,
)
from linkwork.status.overview import Overview
from linkwork.stores.connect import Stores
from linkwork.stores.ports import ACTIVE_STAGES

_SECONDS_BETWEEN_LOOKS = 1


@click.command()
@click.argument("target", type=options.TARGET)
@click.argument("work", type=options.WORK)
@click.option("--shard", type=options.SHARD_INDEX, metavar="I", help="Default: one that failed.")
@click.option(
    "--attempt", "id", metavar="ID", help="An earlier attempt, or a result from `lw history`."
)
@click.option("--follow", is_flag=True, help="Go on printing until the attempt ends.")
def logs(target: str, work: str, shard: int | None, id: str | None, follow: bool) -> None:
    """
    \b
    Example:
      lw logs song-42 mix --follow
    """
    stores = open_stores()
    ledger = Ledger(stores)
    with suppress(Signalled) if follow else nullcontext():  # Ctrl-C is the way to leave
        if id is not None:
            attempt = named_attempt(ledger.read_existing(target), work, shard, id)
        elif follow:
            attempt = _await_attempt(target, work, shard, stores)
        else:
            attempt = require_attempt(ledger.read_existing(target), work, shard, ledger.now())
        subject = f"attempt {attempt.id[:SHOWN_DIGITS]} of {quoted(attempt.name)}"
        reader, is_empty = LogReader(attempt, stores), True
        while True:
            state = reader.state(ledger.now())
            is_empty = not sys.stdout.buffer.write(reader.news()) and is_empty
            sys.stdout.buffer.flush()
            if state != "running" or not follow:
                break
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        if follow and state == "lost":
            raise Unavailable(f"{subject} has fallen silent.", "Its pod or machine may be gone.")
        entry = ledger.read(target).logs.get(attempt.id, {})
        fates = {
            "running": "has not reported an end",
            "lost": "has fallen silent",
            "ended": "has ended",
        }
        fate = f"failed: {entry['error']}" if "error" in entry else f"{fates[state]}."
        nothing = " It has no kept output." if is_empty else ""
        logger().info(f"{subject} {fate}{nothing}")


def _await_attempt(target: str, work: str, shard: int | None, stores: Stores) -> LoggedAttempt:
    """Waits while there is none, or while the journal knows of a later one than has a log."""
    ledger, has_told = Ledger(stores), False
    while True:
        attempt = latest_attempt(ledger.read(target), work, shard, ledger.now())
        is_about_to_begin = attempt and any(
            row["work"] == attempt.name
            and row["stage"] in ACTIVE_STAGES
            and row["started"] > attempt.started
            for row in Overview(stores).latest_attempts([target])
        )
        if attempt and not is_about_to_begin:
            return attempt
        if not has_told:
            has_told = True
            logger().info(f"waiting for a log of work {quoted(work)} on target {quoted(target)}")
        time.sleep(_SECONDS_BETWEEN_LOOKS)
