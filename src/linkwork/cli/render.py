"""`lw render`: prints a pipeline file as templates."""

from collections.abc import Mapping
from pathlib import Path

import click

from linkwork.cli.common import options
from linkwork.cli.common.connect import settings
from linkwork.core.settings.namespace import read_namespace_rules
from linkwork.operations.engine import (
    PIPELINE_FILE,
    load_file,
    own_image,
    read_image,
    tell_what_code_holds_back,
)
from linkwork.runners.kubernetes.render import render as render_pipeline
from linkwork.runners.kubernetes.yaml_stream import as_yaml


@click.command()
@options.file
def render(file: Path | None, params: Mapping[str, str]) -> None:
    """
    \b
    Example:
      lw render | kubectl apply --server-side -f -
    """
    with settings() as read:
        image, rules = read_image(read), read_namespace_rules(read)
    pipeline = load_file(file or PIPELINE_FILE, params)
    tell_what_code_holds_back(pipeline)
    resources = render_pipeline(pipeline, own_image(image), rules)
    click.echo(as_yaml(resources), nl=False)
