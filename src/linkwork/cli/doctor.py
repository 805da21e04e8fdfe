"""`lw doctor`: one line for each thing that a step and gc need."""

import os
from collections.abc import Iterator

import click

from linkwork.cli.common.connect import settings
from linkwork.core.errors import BadConfig, Failure
from linkwork.core.settings.namespace import read_namespace_rules
from linkwork.core.settings.reader import Reader
from linkwork.core.text import counted, printable
from linkwork.operations.engine import open_api, store_settings_here
from linkwork.stores.checks import PATIENCE_SECONDS, Finding, Role, store_checks
from linkwork.stores.retry import Retry


@click.command()
@click.option("--namespace", "-n", help="Also check this namespace of the current cluster.")
@click.option("--only", type=click.Choice(["step", "gc"]), help="For credentials of one of them.")
def doctor(namespace: str | None, only: Role | None) -> None:
    """
    \b
    Example:
      lw doctor -n pipelines
    """
    failures = 0
    for finding in _findings(namespace, {only} if only else {"step", "gc"}):
        failures += finding.state == "failed"
        click.echo(f"{finding.state:<9}{finding.subject + ' ':<22}{printable(finding.text)}")
    if failures:
        raise BadConfig(f"{counted(failures, 'check')} failed.", "Each line gives its cure.")


def _findings(namespace: str | None, roles: set[Role]) -> Iterator[Finding]:
    try:
        with settings() as read:
            store_settings = store_settings_here(read)
    except BadConfig as error:
        yield Finding("settings", "failed", str(error))
    else:
        yield Finding("settings", "ok", "complete")
        yield from store_checks(store_settings, roles)
    if namespace is not None:
        try:
            with Reader(os.environ) as read:
                rules = read_namespace_rules(read)
            api = open_api(namespace, Retry(PATIENCE_SECONDS))
            from linkwork.runners.kubernetes.checks import namespace_checks

            yield from namespace_checks(api, rules)
        except Failure as error:
            yield Finding("Kubernetes", "failed", str(error))
