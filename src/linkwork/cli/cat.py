"""`lw cat`: writes one file of a result to stdout."""

import sys
from typing import Any

import click

from linkwork.artifacts.fetch import Fetcher
from linkwork.cli.common import options
from linkwork.cli.common.connect import open_result
from linkwork.operations.engine import RunnerChoice
from linkwork.operations.get.files import find_in


@click.command()
@click.argument("target", type=options.TARGET)
@click.argument("work", type=options.STORED_WORK)
@click.argument("path")
@options.attempt
@options.judging
def cat(target: str, work: str, path: str, attempt: str | None, **chosen: Any) -> None:
    """
    \b
    Example:
      lw cat sky-7 merge tiles/0/0_0.png > tile.png
    """
    with open_result(target, work, attempt, RunnerChoice(**chosen)) as (stores, found):
        contents, entry = find_in(found.results, path.removeprefix("./"), stores)
        for chunk in Fetcher(contents, stores).stream(entry):
            sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
