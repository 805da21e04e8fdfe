"""`lw import`: a target for each row of a sheet."""

import io
import shutil
import tempfile
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import BinaryIO

import click

from linkwork.artifacts.temporary import temporary_root
from linkwork.cli.common import options
from linkwork.cli.common.connect import open_stores
from linkwork.core.errors import BadData, BadRows, BadUsage
from linkwork.core.log import logger
from linkwork.core.text import counted, listing, printable, quoted
from linkwork.ledger.ledger import Ledger
from linkwork.operations.importing.removed_rows import forget_row, name_of_sheet, removed_from
from linkwork.operations.importing.rows import Import, Tally
from linkwork.operations.importing.sheet import Sheet

_SECONDS_BETWEEN_REPORTS = 5
_MOST_TOLD = 10  # of the lines above the header


@click.command("import")
@click.argument("file", metavar="SHEET", type=click.File("rb"))
@click.option("--work", type=options.WORK, required=True, help="The work that each row becomes.")
@click.option("--id", metavar="COLUMN", help="The column of target ids. Default: the first.")
@click.option(
    "--files", "named", multiple=True, metavar="COLUMN,...", help="The columns that hold paths."
)
@click.option(
    "--prune", is_flag=True, help="Remove the work from targets whose rows have left the sheet."
)
@click.option("--keep", is_flag=True, help="Keep those targets, and let the sheet forget them.")
def import_(
    file: BinaryIO, work: str, id: str | None, named: Sequence[str], prune: bool, keep: bool
) -> None:
    """Cells become metadata. Paths, from the sheet's directory or as s3://, become artifacts.

    \b
    Example:
      lw import samples.csv --work sample --files r1,r2
    """
    if prune and keep:
        raise click.UsageError("--prune and --keep exclude each other.")
    files = [column for listed in named for column in listed.split(",") if column.strip()]
    stores, log, name = open_stores(), logger(), str(file.name)
    origin = printable(name_of_sheet(Path(name))) if Path(name).is_file() else None
    if (prune or keep) and not origin:
        raise BadUsage("--prune and --keep need the sheet as a file: a pipe has no name to go by.")
    # A copy can be read more than once, and stays as it was when it was checked.
    with tempfile.TemporaryFile(dir=temporary_root()) as copy:
        shutil.copyfileobj(file, copy)
        text = io.TextIOWrapper(copy, encoding="utf-8-sig", newline="")
        try:
            sheet = Sheet(text, name, [*files, *filter(None, [id])])
            home = Path(name).parent if origin else Path()
            job = Import(sheet, id, files, home, stores)
            count = job.count_rows()
        except UnicodeDecodeError:
            raise BadData(f"{quoted(name)} is not UTF-8 text.", 'Save it as "CSV UTF-8".') from None
        for title in sheet.titles[:_MOST_TOLD]:
            log.info(
                f"line {title.line} is taken for a title: {quoted(' '.join(title.cells).strip())}"
            )
        if id and not sheet.columns[0]:
            log.info("the first column has no name, so it is passed over")
        if problems := job.problems(count):
            rows = counted(len(problems), "row")
            head = f"nothing was imported, because of {rows} of {quoted(name)}:"
            raise BadRows("\n".join([head, *map(printable, problems)]))
        ledger = Ledger(stores)
        removed = removed_from(origin, work, job.targets, ledger) if origin else {}
        if removed and not (prune or keep):
            earlier = set(removed.values()) - {origin}
            under = f" under the name {listing(earlier)}" if earlier else ""
            raise BadData(
                f"nothing was imported, because {quoted(name)} has lost "
                f"{counted(len(removed), 'row')} since it was imported{under} as work "
                f"{quoted(work)}: {', '.join(map(printable, removed))}.",
                "Add --prune to remove that source from them, with all that was put in its place, "
                "or --keep to leave it.",
            )
        next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS

        def report(done: int) -> None:
            nonlocal next_report
            if time.monotonic() >= next_report:
                next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
                log.info(f"importing: {done:,} of {counted(count, 'row')}")

        tally = job.carry_out(work, origin, count, report)
    pruned = {target for target in removed if forget_row(target, work, ledger, prunes=prune)}
    stayed = [target for target in removed if target not in pruned]
    _tell_of(tally, work, pruned)
    if stayed:
        why = "is pinned, and so " * prune
        log.info(f"{quoted(work)} {why}stays on {listing(stayed)}, which the sheet now forgets")
    fates = ", ".join(f"{tally.fates[fate]:,} {fate}" for fate in ("new", "changed", "unchanged"))
    fates += f", {len(tally.pinned):,} pinned" * bool(tally.pinned)
    rows = counted(count, "row")
    log.info(f"imported {rows} by {quoted(job.id_column)} as work {quoted(work)}: {fates}")


def _tell_of(tally: Tally, work: str, pruned: Collection[str]) -> None:
    log = logger()
    for loss in sorted(tally.losses):
        log.warning(loss)
    if tally.pinned:
        log.warning(
            f"these are pinned, and stay as they are: {listing(tally.pinned)}. To take the "
            f"sheet's row for one, run `lw pin TARGET {work} --off`, and import again."
        )
    if pruned:
        log.info(
            f"removed {quoted(work)} from {listing(pruned)}. Until gc, `lw history` has it. What "
            "was made from it stays, and so do other sources, which fail a gather that needs both. "
            "`lw rm TARGET` removes all of that."
        )
