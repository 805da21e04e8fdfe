"""`lw get`, `lw ls` and `lw cat`: three ways to take a result out."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from linkwork.api.engine import Choice
from linkwork.api.reading import download_from, explaining, find_in
from linkwork.artifacts.catalog import select
from linkwork.artifacts.fetch import Fetcher
from linkwork.cli.judging import open_for_judging, warn_if_stale
from linkwork.cli.progress import shown_progress
from linkwork.cli.setup import open_stores
from linkwork.core.log import logger
from linkwork.core.text import counted, printable, quoted
from linkwork.results.contents import load_results
from linkwork.results.history import find_edition
from linkwork.results.ledger import Ledger
from linkwork.results.work import Work
from linkwork.step.dependencies import refuse_if_replaced
from linkwork.stores.connect import Stores

_SHARDS_AT_ONCE = 8


def get(
    target: str,
    name: str,
    attempt: str | None,
    items: Sequence[str],
    output: Path,
    choice: Choice,
    *,
    force: bool,
) -> None:
    forced = "run: " + shlex.join(["lw", "get", "--force", *sys.argv[sys.argv.index("get") + 1 :]])
    with _opened(target, name, attempt, choice) as (stores, work):
        files = download_from(
            work, work.results, items, output, stores, shown_progress(), force=force, forced=forced
        )
    logger().info(f"got {counted(files, 'file')} into {quoted(output)}")


def ls(target: str, name: str, attempt: str | None) -> None:
    with _opened(target, name, attempt, None) as (stores, work):
        results = work.results
        for start in range(0, len(results), _SHARDS_AT_ONCE):
            for contents in select(load_results(results[start:][:_SHARDS_AT_ONCE], stores), None):
                for entry in sorted(contents.entries, key=lambda entry: entry.path.split("/")):
                    size = entry.size if entry.kind == "file" else "-"
                    elsewhere = entry.url if entry.bucket else entry.link_target
                    label = contents.mount + entry.label + (f" -> {elsewhere}" if elsewhere else "")
                    click.echo(f"{size:>13}  {printable(label)}")


def cat(target: str, name: str, attempt: str | None, path: str, choice: Choice) -> None:
    with _opened(target, name, attempt, choice) as (stores, work):
        contents, entry = find_in(work.results, path.removeprefix("./"), stores)
        for chunk in Fetcher(contents, stores).stream(entry):
            sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()


@contextmanager
def _opened(
    target: str, name: str, attempt: str | None, choice: Choice | None
) -> Iterator[tuple[Stores, Work]]:
    """With a choice of definitions, it warns if the present result is stale."""
    settings, stores = open_for_judging(choice) if choice else (None, open_stores())
    ledger = Ledger(stores)
    document = ledger.read_existing(target)
    work = (
        document.complete_work(name)
        if attempt is None
        else find_edition(document, name, attempt).work
    )
    if settings and attempt is None:
        warn_if_stale(document, name, settings, stores)

    def refuse_if_gone() -> None:
        if attempt is None:
            refuse_if_replaced([work], ledger)
        else:
            find_edition(ledger.read(target), name, attempt)

    with explaining(target, name, refuse_if_gone):
        yield stores, work
