"""`lw inject`: makes steps of the labelled resources in a stream of YAML."""

from functools import cache
from typing import TYPE_CHECKING, BinaryIO

import click

from linkwork.cli.common.connect import settings
from linkwork.core.settings.namespace import read_namespace_rules
from linkwork.operations.engine import needing_cluster_extra, own_image, read_image
from linkwork.runners.kubernetes.injector import Injector

if TYPE_CHECKING:
    from linkwork.runners.kubernetes.registry import ImageCommand


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
def inject(file: BinaryIO) -> None:
    """Reads YAML or JSON from FILE or stdin, and prints YAML. All else passes through.

    \b
    Example:
      lw inject job.yaml | kubectl apply -f -
    """
    with settings() as read:
        image, rules = read_image(read), read_namespace_rules(read)
    # Whole or not at all: whatever is printed may be applied.
    stream = Injector(own_image(image), rules, _read_image_command).stream(file.read())
    click.echo(stream.encode(), nl=False)


@cache
def _read_image_command(image: str, architecture: str | None) -> "ImageCommand":
    with needing_cluster_extra():
        from linkwork.runners.kubernetes.registry import read_image_command
    return read_image_command(image, architecture)
