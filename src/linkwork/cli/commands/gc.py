"""`lw gc`: frees what replaced results and dead uploads left in the bucket."""

import click

from linkwork.cli.setup import open_stores
from linkwork.core.errors import BadData
from linkwork.core.log import logger
from linkwork.core.text import counted, printable, quoted, size_text
from linkwork.results.collector import Garbage
from linkwork.results.staging import ShardSet
from linkwork.results.sweep import Foreign, Freed, Sweep


def gc(
    target: str | None, grace: float, keep: int, *, delete: bool, sources: bool, adopt: bool
) -> None:
    log = logger()
    freed, retired = ("freed", "retired") if delete else ("would free", "would retire")
    objects = size = damaged = foreign = 0
    example = None
    sweep = Sweep(open_stores(frees_space=True), grace, keep, delete=delete, sources=sources)
    for found in sweep.run(target, adopts=adopt):
        match found:
            case Freed():
                objects, size = objects + found.objects, size + found.size
                amount = _amount(found.objects, found.size)
                click.echo(f"{freed} {amount} under {printable(found.prefix)}")
            case Garbage():
                click.echo(f"{retired} the unfinished upload {printable(found.prefix)}")
            case ShardSet():
                click.echo(
                    f"{retired} {len(found.members):,} of {counted(found.count, 'shard')} of an "
                    f"unfinished rerun of {quoted(found.work)} on {quoted(found.target)}"
                )
            case Foreign():
                foreign, example = foreign + 1, found.entry.fields
            case BadData():
                damaged += 1
                log.warning(str(found))
    if adopt:
        log.info("this deployment is now the one that may collect. Run no gc on the other.")
    advice = "" if delete else " Add --delete to do it."
    click.echo(f"In all, {freed} {_amount(objects, size)}.{advice}")
    if example:
        log.warning(
            f"skipped {counted(foreign, 'upload')} from elsewhere, such as one of "
            f"collection {quoted(example['home'])} in bucket {quoted(example['bucket'])}. "
            "Check LW_MONGODB_DATABASE, LW_MONGODB_COLLECTION and LW_S3_BUCKET."
        )
    if damaged:
        raise BadData(f"gc left out {counted(damaged, 'target')}. See the warnings above.")


def _amount(objects: int, size: int) -> str:
    return f"{size_text(size)} in {counted(objects, 'object')}"
