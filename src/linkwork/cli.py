"""The command line: arguments in, exit codes out.

Each command imports its module only when it runs, so that `lw --help` loads no store's library.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from gc import set_threshold
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import click

from linkwork.commands import arguments
from linkwork.errors import BadConfig, Signalled, as_failure


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="linkwork", prog_name="lw")
def lw() -> None:
    """Turn any program into one step of a pipeline.

    Settings are LW_ variables. Set LW_LOCAL to a directory to work without servers.
    """


@lw.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, metavar="PROGRAM [ARGS]...")
def run(command: tuple[str, ...]) -> None:
    """Prepare, run PROGRAM, and publish its outputs if it succeeds.

    Everything after PROGRAM is the program's own.

    \b
    Example:
      LW_LOCAL=store LW_TARGET_ID=song LW_WORK_NAME=greet LW_WORK_VERSION=1 \\
        lw run sh -c 'echo hello > "$LW_OUTDIR/artifacts/hello.txt"'
    """
    from linkwork.commands.run import run

    run(command)


@lw.command()
def prepare() -> None:
    """Check dependencies and download inputs (a pod's init container).

    \b
    Example:
      LW_TARGET_ID=song LW_WORK_NAME=mix LW_WORK_VERSION=1 LW_DEPENDS_split='*.wav' \\
        LW_INDIR=/lw/in LW_OUTDIR=/lw/out lw prepare
    """
    from linkwork.commands.prepare import prepare

    prepare()


@lw.command()
def publish() -> None:
    """Wait for the program, and publish if it succeeded (a pod's sidecar).

    \b
    Example:
      LW_OUTDIR=/lw/out lw publish
    """
    from linkwork.commands.publish import publish

    publish()


@lw.command()
@click.option("--target", type=arguments.TARGET, required=True)
@click.option("--work", type=arguments.WORK, required=True)
@click.option("--version", type=arguments.VERSION, required=True)
@click.option("--metadata", type=click.File("rb"), help="A JSON object; - is stdin.")
@click.argument("paths", nargs=-1, required=True, type=arguments.PATH, metavar="PATH...")
def put(target: str, work: str, version: str, metadata: BinaryIO | None, paths: list[Path]) -> None:
    """Publish files and directories as a result.

    \b
    Example:
      lw put --target song-42 --work source --version 1 song.wav covers/
    """
    from linkwork.commands.put import put

    put(target, work, version, metadata, paths)


@lw.command()
@click.argument("target", type=arguments.TARGET)
@click.argument("work", type=arguments.STORED_WORK)
@click.argument("items", nargs=-1, metavar="[ITEM]...")
@click.option("--output", type=arguments.PATH, default=".", metavar="DIR", help="Default: here.")
def get(target: str, work: str, items: tuple[str, ...], output: Path) -> None:
    """Download and check a result, or the ITEMs of it.

    \b
    Example:
      lw get song-42 separate '*.wav' 'lyrics.txt?' --output stems
    """
    from linkwork.commands.artifacts import get

    get(target, work, items, output)


@lw.command()
@click.argument("target", type=arguments.TARGET)
@click.argument("work", type=arguments.STORED_WORK)
def ls(target: str, work: str) -> None:
    """List a result's files, with their sizes in bytes.

    \b
    Example:
      lw ls song-42 separate
    """
    from linkwork.commands.artifacts import ls

    ls(target, work)


@lw.command()
@click.argument("target", type=arguments.TARGET)
@click.argument("work", type=arguments.STORED_WORK)
@click.argument("path")
def cat(target: str, work: str, path: str) -> None:
    """Write one file of a result to stdout.

    \b
    Example:
      lw cat sky-7 merge tiles/0/0_0.png > tile.png
    """
    from linkwork.commands.artifacts import cat

    cat(target, work, path)


@lw.command()
@click.argument("target", type=arguments.TARGET, required=False)
@click.option("--json", is_flag=True, help="Print JSON.")
@click.option("--graph", is_flag=True, help="Print TARGET's lineage as Mermaid.")
@click.option("--watch", is_flag=True, help="Follow TARGET until Ctrl-C.")
@click.option("--plain", is_flag=True, help="List the ids alone, and all of them.")
@click.option("--missing", type=arguments.WORK, help="List targets where this is not complete.")
@click.option("--failed", is_flag=True, help="List targets where a work's last attempt failed.")
@click.option("--after", type=arguments.TARGET, help="List the targets after this one.")
@click.option("--limit", type=click.IntRange(1, 10**9), metavar="N", help="Default: 50 targets.")
def status(target: str | None, **options: Any) -> None:
    """Show where TARGET's works stand, or list targets.

    \b
    Example:
      lw status song-42
      lw status --missing mix --plain
    """
    given = {name for name, value in options.items() if value}
    fitting = {"graph", "watch"} if target else {"plain", "missing", "failed", "after", "limit"}
    for name in sorted(given - fitting - {"json"}):
        raise click.UsageError(f"--{name} {'takes no' if target else 'needs a'} TARGET.")
    form, *others = sorted(given & {"json", "graph", "plain"}) or ["table"]
    if others:
        raise click.UsageError(f"--{form} and --{others[0]} exclude each other.")
    from linkwork.commands.status import list_targets, show_target

    if target:
        show_target(target, form, watch=options["watch"])
    else:
        after, limit, missing = options["after"] or "", options["limit"], options["missing"]
        list_targets(form, after, limit, missing, failed=options["failed"])


@lw.command()
@click.argument("target", type=arguments.TARGET)
@click.argument("work", type=arguments.STORED_WORK, required=False)
@click.option("--yes", is_flag=True, help="Do not ask.")
def rm(target: str, work: str | None, yes: bool) -> None:
    """Remove one result of TARGET, or all. `lw gc` then frees the space.

    \b
    Example:
      lw rm song-42 separate
    """
    from linkwork.commands.rm import rm

    rm(target, work, is_confirmed=yes)


@lw.command()
@click.option("--target", type=arguments.TARGET, help="Only this target.")
@click.option(
    "--grace",
    type=arguments.DURATION,
    default="24h",
    show_default=True,
    help="Leave alone what is younger. Keep it longer than any upload or download.",
)
@click.option("--delete", is_flag=True, help="Delete. Without it, gc only reports.")
def gc(target: str | None, grace: float, delete: bool) -> None:
    """Free the objects of replaced results and dead uploads.

    \b
    Example:
      lw gc --grace 12h --delete
    """
    from linkwork.commands.gc import gc

    gc(target, grace, delete=delete)


_namespace = click.option("--namespace", "-n", help="Default: the current context's.")
_JOB_COUNT = click.IntRange(min=1)


@lw.command()
@click.argument("work", type=arguments.WORK)
@click.argument("targets", nargs=-1, type=arguments.TARGET, metavar="[TARGET]...")
@click.option("--targets", "file", type=click.File("rb"), help="One target a line; - is stdin.")
@click.option("--max-jobs", type=_JOB_COUNT, default=10, show_default=True, help="Jobs at once.")
@click.option("--force", is_flag=True, help="Run WORK even where it is current.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and start nothing.")
@_namespace
def submit(work: str, targets: tuple[str, ...], file: BinaryIO | None, **options: Any) -> None:
    """Run what WORK still needs on each TARGET, as Jobs, and wait.

    \b
    Example:
      lw submit mix song-42 song-43 --max-jobs 4
    """
    if not targets and not file:
        raise click.UsageError("name a TARGET, or a file of them with --targets.")
    with _needing_cluster_extra():
        from linkwork.commands.submit import read_targets, submit

    submit(work, [*targets, *(read_targets(file) if file else ())], **options)


@lw.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8080, show_default=True)
@click.option("--max-jobs", type=_JOB_COUNT, default=20, show_default=True, help="Then 429.")
@click.option(
    "--static",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Pages of your own, to serve under /app/.",
)
@_namespace
def serve(**options: Any) -> None:
    """Serve results over HTTP, and make them on request.

    \b
    Example:
      LW_SERVE_TOKEN=secret lw serve --port 8080
    """
    with _needing_cluster_extra():
        from linkwork.commands.serve import serve

    serve(**options)


@contextmanager
def _needing_cluster_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise BadConfig(
            f"this command needs the package {error.name}. Install Linkwork with its extra "
            "`cluster`, or use the image linkwork-cluster."
        ) from None


def _stop(number: int, _frame: object) -> NoReturn:
    raise Signalled(number)


def main() -> NoReturn:
    # As PID 1, a process without a handler would not even notice these.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    # Imports and manifests make many objects and few cycles, so frequent collections only cost.
    set_threshold(100_000, 20, 20)
    try:
        lw(prog_name="lw")
    except SystemExit as end:
        code = end.code if isinstance(end.code, int) else int(end.code is not None)
    except BaseException as error:
        from linkwork.logs import report_failure

        failure = as_failure(error)
        code = failure.exit_code
        report_failure(str(failure), code)
    with suppress(OSError):
        sys.stdout.flush()
    # Tearing the interpreter down would keep the pod waiting, and there is nothing left to save.
    os._exit(code)
