"""The command line: arguments in, exit codes out.

Each command imports its module only when it runs, so that `lw --help` loads no store's library.
"""

import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

import click

from linkwork.errors import Signalled, as_failure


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


def _stop(number: int, _frame: object) -> NoReturn:
    raise Signalled(number)


def main() -> NoReturn:
    # As PID 1, a process without a handler would not even notice these.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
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
