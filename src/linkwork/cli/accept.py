"""`lw accept`: keeps results current after an edit that cannot matter."""

from collections.abc import Sequence
from typing import Any

import click

from linkwork.cli.common import options
from linkwork.cli.common.connect import open_for_judging
from linkwork.core.errors import NotFound
from linkwork.core.log import logger
from linkwork.core.text import counted, quoted
from linkwork.ledger.ledger import Ledger
from linkwork.model.document import lenient_document
from linkwork.operations.accept import accept_results
from linkwork.operations.engine import RunnerChoice, load_expectations
from linkwork.status.table import HOW_TO_CHECK_RECIPES
from linkwork.stores.ports import NAMES


@click.command()
@click.argument("work", type=options.WORK)
@click.argument("targets", nargs=-1, type=options.TARGET, metavar="[TARGET]...")
@click.option("--match", "pattern", metavar="PATTERN", help="Each target like this that has WORK.")
@options.judging
def accept(work: str, targets: Sequence[str], pattern: str | None, **chosen: Any) -> None:
    """Use it after an edit such as a new comment. It is refused where WORK's inputs have changed
    or are stale, or where its shards differ.

    \b
    Example:
      lw accept align --match 'S*'
    """
    if not targets and pattern is None:
        raise click.UsageError("name a TARGET, or --match PATTERN.")
    engine_settings, stores = open_for_judging(RunnerChoice(**chosen))
    ledger, expectations = Ledger(stores), load_expectations(engine_settings, stores) or {}
    if work not in expectations:
        raise NotFound(f"work {quoted(work)} has no definition here.", HOW_TO_CHECK_RECIPES)
    found = map(lenient_document, ledger.matching(pattern, NAMES) if pattern else ())
    named = [*dict.fromkeys([*targets, *(d.target for d in found if work in d.record_names)])]
    if not named:
        raise NotFound(
            f"no target matches {quoted(pattern)} and has {quoted(work)}.",
            "`lw status` lists the targets.",
        )
    accepted = accept_results(work, named, expectations, ledger)
    others = len(named) - len(accepted)
    logger().info(
        f"accepted work {quoted(work)} on {counted(len(accepted), 'target')}"
        + (f". It was already current on {others:,}." if others else "")
    )
