"""`lw ls`: lists a result's files."""

import click

from linkwork.artifacts.catalog import select
from linkwork.artifacts.loading import load_results
from linkwork.cli.common import options
from linkwork.cli.common.connect import open_result
from linkwork.core.text import printable

_SHARDS_AT_ONCE = 8


@click.command()
@click.argument("target", type=options.TARGET)
@click.argument("work", type=options.STORED_WORK)
@options.attempt
def ls(target: str, work: str, attempt: str | None) -> None:
    """
    \b
    Example:
      lw ls song-42 separate
    """
    with open_result(target, work, attempt, None) as (stores, found):
        results = found.results
        for start in range(0, len(results), _SHARDS_AT_ONCE):
            for contents in select(load_results(results[start:][:_SHARDS_AT_ONCE], stores), None):
                for entry in sorted(contents.entries, key=lambda entry: entry.path.split("/")):
                    size = entry.size if entry.kind == "file" else "-"
                    elsewhere = entry.url if entry.bucket else entry.link_target
                    label = contents.mount + entry.label + (f" -> {elsewhere}" if elsewhere else "")
                    click.echo(f"{size:>13}  {printable(label)}")
