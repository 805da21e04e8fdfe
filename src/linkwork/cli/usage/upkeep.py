"""The commands that look after results over time."""

from typing import Literal

import click

from linkwork.cli import arguments
from linkwork.cli.usage.group import lw


@lw.command()
@click.argument("target", type=arguments.TARGET)
@click.argument("work", type=arguments.STORED_WORK)
@click.option("--json", is_flag=True, help="Print JSON.")
def history(target: str, work: str, json: bool) -> None:
    """List a work's results, newest first, until `lw gc` takes the replaced ones.

    \b
    Example:
      lw history song-42 mix
    """
    from linkwork.cli.commands.history import history

    history(target, work, as_json=json)


@lw.command()
@click.argument("target", type=arguments.TARGET)
@click.argument("work", type=arguments.STORED_WORK)
@click.argument("id")
def restore(target: str, work: str, id: str) -> None:
    """Make an earlier result from `lw history` the current one again, and pin it.

    \b
    Example:
      lw restore song-42 mix 3f9a1c07b2e4
    """
    from linkwork.cli.commands.history import restore

    restore(target, work, id)


@lw.command()
@click.argument("target", type=arguments.TARGET)
@click.argument("work", type=arguments.STORED_WORK)
@click.option("--off", is_flag=True, help="Let it be rerun again.")
def pin(target: str, work: str, off: bool) -> None:
    """Make `lw submit` and `lw serve` leave a result alone.

    \b
    Example:
      lw pin song-42 mix
    """
    from linkwork.cli.commands.history import pin

    pin(target, work, is_pinned=not off)


@lw.command()
@click.argument("target", type=arguments.TARGET, required=False)
@click.argument("work", type=arguments.STORED_WORK, required=False)
@click.option("--read", is_flag=True, help="Also download every byte, and check its digest.")
def verify(target: str | None, work: str | None, read: bool) -> None:
    """Check that the objects of all results, or TARGET's, are in the bucket.

    \b
    Example:
      lw verify song-42 --read
    """
    from linkwork.cli.commands.verify import verify

    verify(target, work, reads=read)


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
    from linkwork.cli.commands.rm import rm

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
@click.option(
    "--keep",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Spare each work's newest N replaced results.",
)
@click.option("--sources", is_flag=True, help="Also take replaced results of put and import.")
@click.option("--adopt", is_flag=True, help="Make this copy of the database the original.")
@click.option("--delete", is_flag=True, help="Delete. Without it, gc only reports.")
def gc(
    target: str | None, grace: float, keep: int, sources: bool, adopt: bool, delete: bool
) -> None:
    """Free the objects of replaced results and dead uploads.

    \b
    Example:
      lw gc --grace 12h --delete
    """
    from linkwork.cli.commands.gc import gc

    gc(target, grace, keep, delete=delete, sources=sources, adopt=adopt)


@lw.command()
@click.option("--namespace", "-n", help="Also check this namespace of the current cluster.")
@click.option("--only", type=click.Choice(["step", "gc"]), help="For credentials of one of them.")
def doctor(namespace: str | None, only: Literal["step", "gc"] | None) -> None:
    """Check that these settings give a step and gc all that they need.

    \b
    Example:
      lw doctor -n pipelines
    """
    from linkwork.cli.commands.doctor import doctor

    doctor(namespace, only)
