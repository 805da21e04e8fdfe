"""`lw history`: a work's present result, and the earlier ones."""

import json

import click

from linkwork.cli.common import options
from linkwork.cli.common.connect import open_stores
from linkwork.cli.common.tables import age, table
from linkwork.core.text import counted, size_text
from linkwork.ledger.history import SHOWN_DIGITS, Edition, editions_of
from linkwork.ledger.ledger import Ledger
from linkwork.model.record import Fields
from linkwork.stores.encoding import plain


@click.command()
@click.argument("target", type=options.TARGET)
@click.argument("work", type=options.STORED_WORK)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def history(target: str, work: str, as_json: bool) -> None:
    """
    \b
    Example:
      lw history song-42 mix
    """
    editions = editions_of(Ledger(open_stores()).read_existing(target), work)
    if as_json:
        click.echo(json.dumps({"results": list(map(_fields, editions))}))
    else:
        header = "ID", "VERSION", "AGE", "SIZE", "DIGEST", "STATE"
        click.echo(table(header, list(map(_row, editions))))


def _fields(edition: Edition) -> Fields:
    is_current = edition.replaced is None
    state = {"current": is_current, "pinned": is_current and edition.work.is_pinned}
    return dict(plain({"id": edition.id, **edition.summary, **state, "replaced": edition.replaced}))


def _row(edition: Edition) -> list[str]:
    summary = edition.summary
    state = "current, pinned" if edition.work.is_pinned else "current"
    if edition.replaced:
        state = f"replaced {age(edition.replaced)} ago"
    if count := edition.work.shard_count:
        state += f", in {counted(count, 'shard')}"
    return [
        edition.id[:SHOWN_DIGITS],
        str(summary["version"]),
        age(summary["updated"]),
        size_text(summary["bytes"]),
        (summary["digest"] or "-")[:SHOWN_DIGITS],
        state,
    ]
