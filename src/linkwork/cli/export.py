"""`lw export`: keeps a directory equal to the results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from linkwork.cli.common import options
from linkwork.cli.common.connect import open_for_judging
from linkwork.cli.common.console import shown_progress
from linkwork.operations.engine import RunnerChoice, load_expectations
from linkwork.operations.export.results import Export
from linkwork.operations.sources.pending import warn_of_pending_sources


@click.command()
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path), metavar="DIR")
@click.argument("works", nargs=-1, type=options.WORK, metavar="[WORK]...")
@click.option("--match", "pattern", default="*", metavar="PATTERN", help="Only targets like this.")
@click.option("--stale", is_flag=True, help="Also take results that are out of date.")
@options.judging
def export(directory: Path, works: Sequence[str], pattern: str, stale: bool, **chosen: Any) -> None:
    """It copies only what has changed, and touches only what it has written.

    \b
    Example:
      lw export results
      lw export delivery report calls --match 'S*'
    """
    settings, stores = open_for_judging(RunnerChoice(**chosen))
    expectations = load_expectations(settings, stores)
    warn_of_pending_sources(settings, stores)
    asked = Export(directory, [*dict.fromkeys(works)], pattern, expectations, stores)
    asked.carry_out(shown_progress(), takes_stale=stale)
