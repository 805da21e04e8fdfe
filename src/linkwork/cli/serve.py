"""`lw serve`: results on request, over HTTP."""

import secrets
from pathlib import Path
from typing import Any

import click

from linkwork.cli.common import options
from linkwork.cli.common.connect import settings
from linkwork.core.log import logger
from linkwork.core.settings.reader import matching
from linkwork.operations.engine import RunnerChoice, needing_cluster_extra, read_engine_settings

_TOKEN = matching(r"[!-~]+", "must be ASCII without spaces")


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8080, show_default=True)
@click.option("--max-jobs", type=options.COUNT, default=20, show_default=True, help="Then 429.")
@click.option(
    "--static",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Pages of your own, to serve under /app/.",
)
@options.engine
def serve(host: str, port: int, max_jobs: int, static: Path | None, **chosen: Any) -> None:
    """
    \b
    Example:
      LW_SERVE_TOKEN=secret lw serve --port 8080
    """

    with needing_cluster_extra():
        from linkwork.server import access, app

    with settings() as read:
        token = read.optional("LW_SERVE_TOKEN", _TOKEN)
        read_token = read.optional("LW_SERVE_READ_TOKEN", _TOKEN)
        if token and token == read_token:
            read.refuse("LW_SERVE_READ_TOKEN must differ from LW_SERVE_TOKEN")
        engine_settings = read_engine_settings(read, RunnerChoice(**chosen))
    tokens = access.Tokens(token or secrets.token_urlsafe(24), read_token)

    def announce(address: str) -> None:
        if token:
            logger().info(f"serving at {address}")
        else:  # not as a log line, since no level may hide it
            click.echo(
                f"LW_SERVE_TOKEN is not set, so one was made up: {address}?token={tokens.full}"
            )

    app.serve(host, port, engine_settings, tokens, max_jobs, static, announce)
