"""The commands that run a pipeline."""

from pathlib import Path
from typing import Any, BinaryIO

import click

from linkwork.cli import arguments
from linkwork.cli.usage import options
from linkwork.cli.usage.group import lw

_COUNT = click.IntRange(min=1)


@lw.command()
@click.argument("work", type=arguments.WORK)
@click.argument("targets", nargs=-1, type=arguments.TARGET, metavar="[TARGET]...")
@click.option("--targets", "listed", type=click.File("rb"), help="One target a line; - is stdin.")
@click.option("--match", metavar="PATTERN", help="Each target like this that has WORK's sources.")
@click.option("--max-jobs", type=_COUNT, help="Runs at once. Default: 10 Jobs, or all cores.")
@click.option("--force", is_flag=True, help="Run WORK even where it is current, in every shard.")
@click.option("--resume", is_flag=True, help="With --force: take up an unfinished forced run.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and start nothing.")
@options.engine
def submit(
    work: str,
    targets: tuple[str, ...],
    listed: BinaryIO | None,
    match: str | None,
    max_jobs: int | None,
    force: bool,
    resume: bool,
    dry_run: bool,
    **choice: Any,
) -> None:
    """Run what WORK still needs on each TARGET, and wait.

    The pipeline is a file, or else the namespace's templates. A file runs on this machine if the
    store is the embedded one, and otherwise as Jobs.

    \b
    Example:
      lw submit mix song-42 song-43
      lw submit mix --match 'song-*' --max-jobs 4
    """
    if not targets and not listed and match is None:
        raise click.UsageError("name a TARGET, a file of them with --targets, or --match PATTERN.")
    from linkwork.api.engine import Choice
    from linkwork.cli.commands.submit import submit

    where = Choice(**choice)
    submit(
        work, targets, listed, match, where, max_jobs, force=force, resume=resume, dry_run=dry_run
    )


@lw.command()
@click.argument("target", type=arguments.TARGET)
@click.argument("work", type=arguments.WORK, required=False)
@options.namespace
def cancel(target: str, work: str | None, namespace: str | None) -> None:
    """Delete TARGET's active Jobs, or WORK's. Whoever waits for them gives up on TARGET.

    \b
    Example:
      lw cancel song-42
    """
    from linkwork.cli.commands.cancel import cancel

    cancel(target, work, namespace)


@lw.command()
@options.file
def render(file: Path | None) -> None:
    """Print the pipeline file as templates, for kubectl or Kustomize.

    \b
    Example:
      lw render | kubectl apply --server-side -f -
    """
    from linkwork.cli.commands.render import render

    render(file)


@lw.command()
@click.argument("file", type=click.File("rb"), default="-")
def inject(file: BinaryIO) -> None:
    """Make a step of each Job, CronJob and Pod that is labelled linkwork/inject: "true".

    Reads YAML or JSON from FILE or stdin, and prints YAML. All else passes through.

    \b
    Example:
      lw inject job.yaml | kubectl apply -f -
    """
    from linkwork.cli.commands.inject import inject

    inject(file)


@lw.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8080, show_default=True)
@click.option("--max-jobs", type=_COUNT, default=20, show_default=True, help="Then 429.")
@click.option(
    "--static",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Pages of your own, to serve under /app/.",
)
@options.engine
def serve(host: str, port: int, max_jobs: int, static: Path | None, **choice: Any) -> None:
    """Serve results over HTTP, and make them on request.

    \b
    Example:
      LW_SERVE_TOKEN=secret lw serve --port 8080
    """
    from linkwork.api.engine import Choice, needing_cluster_extra

    with needing_cluster_extra():
        from linkwork.cli.commands.serve import serve

    serve(host, port, Choice(**choice), max_jobs, static)
