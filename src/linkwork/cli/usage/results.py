"""The commands that store and show results."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import click

from linkwork.cli import arguments
from linkwork.cli.usage import options
from linkwork.cli.usage.group import lw


def _judging(command: Callable[..., None]) -> Callable[..., None]:
    """The options that choose the definitions against which results are held."""
    namespace = click.option("--namespace", "-n", help="Judge by this namespace's templates.")
    local = click.option("--local", is_flag=True, help="Judge as `lw submit --local` would.")
    docker = click.option("--docker", is_flag=True, help="Judge as `lw submit --docker` would.")
    return options.file(namespace(local(docker(command))))


@lw.command()
@click.option("--target", type=arguments.TARGET, required=True)
@click.option("--work", type=arguments.WORK, required=True)
@click.option("--version", type=arguments.VERSION, required=True)
@click.option("--metadata", type=click.File("rb"), help="A JSON object; - is stdin.")
@click.argument(
    "paths", nargs=-1, required=True, type=click.Path(readable=False), metavar="PATH..."
)
def put(target: str, work: str, version: str, metadata: BinaryIO | None, paths: list[str]) -> None:
    """Publish files and directories as a result. An s3:// PATH is linked, not copied.

    \b
    Example:
      lw put --target song-42 --work source --version 1 song.wav covers/
    """
    from linkwork.cli.commands.put import put

    put(target, work, version, metadata, paths)


@lw.command()
@click.argument("target", type=arguments.TARGET)
@click.argument("work", type=arguments.STORED_WORK)
@click.argument("items", nargs=-1, metavar="[ITEM]...")
@click.option("--output", type=arguments.PATH, default=".", metavar="DIR", help="Default: here.")
@click.option("--force", is_flag=True, help="Also overwrite or remove files of your own.")
@options.attempt
@_judging
def get(
    target: str,
    work: str,
    items: tuple[str, ...],
    output: Path,
    force: bool,
    attempt: str | None,
    **choice: Any,
) -> None:
    """Download and check a result, or the ITEMs of it.

    It removes what it got of an earlier result, and stops if other files are in the way.

    \b
    Example:
      lw get song-42 separate '*.wav' 'lyrics.txt?' --output stems
    """
    from linkwork.api.engine import Choice
    from linkwork.cli.commands.artifacts import get

    get(target, work, attempt, items, output, Choice(**choice), force=force)


@lw.command()
@click.argument("target", type=arguments.TARGET)
@click.argument("work", type=arguments.STORED_WORK)
@options.attempt
def ls(target: str, work: str, attempt: str | None) -> None:
    """List a result's files, with their sizes in bytes.

    \b
    Example:
      lw ls song-42 separate
    """
    from linkwork.cli.commands.artifacts import ls

    ls(target, work, attempt)


@lw.command()
@click.argument("target", type=arguments.TARGET)
@click.argument("work", type=arguments.STORED_WORK)
@click.argument("path")
@options.attempt
@_judging
def cat(target: str, work: str, path: str, attempt: str | None, **choice: Any) -> None:
    """Write one file of a result to stdout.

    \b
    Example:
      lw cat sky-7 merge tiles/0/0_0.png > tile.png
    """
    from linkwork.api.engine import Choice
    from linkwork.cli.commands.artifacts import cat

    cat(target, work, attempt, path, Choice(**choice))


@lw.command()
@click.argument("target", type=arguments.TARGET, required=False)
@click.option("--json", is_flag=True, help="Print JSON.")
@click.option("--graph", is_flag=True, help="Print TARGET's lineage as Mermaid.")
@click.option("--watch", is_flag=True, help="Follow TARGET until Ctrl-C.")
@click.option("--plain", is_flag=True, help="List the ids alone, and all of them.")
@click.option("--missing", type=arguments.WORK, help="List targets where this is not complete.")
@click.option("--failed", is_flag=True, help="List targets where a work's last attempt failed.")
@click.option("--stale", is_flag=True, help="List targets where a result is out of date.")
@click.option("--after", type=arguments.TARGET, help="List the targets after this one.")
@click.option("--limit", type=click.IntRange(1, 10**9), metavar="N", help="Default: 50 targets.")
@_judging
def status(target: str | None, **flags: Any) -> None:
    """Show where TARGET's works stand, or list targets.

    With a pipeline file or a namespace, results are also held against their definitions.

    \b
    Example:
      lw status song-42
      lw status --missing mix --plain
    """
    choice = {name: flags.pop(name) for name in ("file", "namespace", "local", "docker")}
    given = {name for name, value in flags.items() if value}
    of_lists = {"plain", "missing", "failed", "stale", "after", "limit"}
    fitting = {"graph", "watch"} if target else of_lists
    for name in sorted(given - fitting - {"json"}):
        raise click.UsageError(f"--{name} {'takes no' if target else 'needs a'} TARGET.")
    form, *others = sorted(given & {"json", "graph", "plain"}) or ["table"]
    if others:
        raise click.UsageError(f"--{form} and --{others[0]} exclude each other.")
    from linkwork.api.engine import Choice
    from linkwork.cli.commands.status import list_targets, show_target

    if target:
        show_target(target, form, Choice(**choice), watch=flags["watch"])
    else:
        after, limit, missing = flags["after"] or "", flags["limit"], flags["missing"]
        list_targets(
            form,
            after,
            limit,
            missing,
            Choice(**choice),
            failed=flags["failed"],
            stale=flags["stale"],
        )


@lw.command("import")
@click.argument("sheet", type=click.File("rb"))
@click.option("--work", type=arguments.WORK, required=True, help="The work that each row becomes.")
@click.option("--id", metavar="COLUMN", help="The column of target ids. Default: the first.")
@click.option("--files", multiple=True, metavar="COLUMN,...", help="The columns that hold paths.")
@click.option(
    "--prune", is_flag=True, help="Remove the work from targets whose rows have left the sheet."
)
@click.option("--keep", is_flag=True, help="Keep those targets, and let the sheet forget them.")
def import_sheet(
    sheet: BinaryIO, work: str, id: str | None, files: tuple[str, ...], prune: bool, keep: bool
) -> None:
    """Make a target of each row of a CSV or TSV file.

    Cells become metadata. Paths, from the sheet's directory or as s3://, become artifacts.

    \b
    Example:
      lw import samples.csv --work sample --files r1,r2
    """
    if prune and keep:
        raise click.UsageError("--prune and --keep exclude each other.")
    from linkwork.cli.commands.importing import import_sheet

    columns = [name for listed in files for name in listed.split(",") if name.strip()]
    import_sheet(sheet, work, id, columns, prune=prune, keep=keep)


@lw.command()
@click.argument("work", type=arguments.STORED_WORK)
@click.option("--match", default="*", metavar="PATTERN", help="Only targets whose id matches.")
@click.option("--csv", is_flag=True, help="Print CSV.")
@click.option("--json", is_flag=True, help="Print JSON.")
@_judging
def table(work: str, match: str, csv: bool, json: bool, **choice: Any) -> None:
    """Show WORK's matrix values, metadata and state, with a row for each target and shard.

    \b
    Example:
      lw table train --match 'S*' --csv > runs.csv
    """
    if csv and json:
        raise click.UsageError("--csv and --json exclude each other.")
    from linkwork.api.engine import Choice
    from linkwork.cli.commands.table import table

    table(work, match, "csv" if csv else "json" if json else "text", Choice(**choice))
