"""Asks whether the linked objects that a request depends on are still those that were linked."""

from collections.abc import Sequence
from dataclasses import replace
from shlex import join

from linkwork.artifacts.linked_objects import Link, change_of, links_among
from linkwork.artifacts.loading import load_result
from linkwork.artifacts.transfer import Transfer
from linkwork.core.errors import BadConfig, BadData, NotReady
from linkwork.core.log import logger
from linkwork.core.names import whole_work
from linkwork.core.progress import Progress
from linkwork.core.text import listing, quoted
from linkwork.model.record import Result
from linkwork.stores.connect import Stores

_SOURCES_AT_ONCE = 200


class LinkCheck:
    """Good for one request. It asks about each source once."""

    def __init__(self) -> None:
        self._changes: dict[str | None, str | None] = {}  # by attempt
        self._refusal: BadConfig | None = None

    def require_unchanged(self, sources: Sequence[Result], stores: Stores) -> None:
        new = [source for source in sources if source.attempt not in self._changes]
        had_refusal = self._refusal is not None
        for start in range(0, len(new), _SOURCES_AT_ONCE):
            self._changes |= self._ask_about(new[start : start + _SOURCES_AT_ONCE], stores)
        if self._refusal and not had_refusal:
            logger().warning(f"some linked objects were not checked for changes: {self._refusal}")
        if changed := [source for source in sources if self._changes[source.attempt]]:
            raise _must_be_linked_anew(changed, str(self._changes[changed[0].attempt]))

    def _ask_about(self, sources: Sequence[Result], stores: Stores) -> dict[str | None, str | None]:
        changes: dict[str | None, str | None] = {source.attempt: None for source in sources}

        def links_of(source: Result) -> list[tuple[Result, Link]]:
            try:
                entries = load_result(source, stores).entries
                return [(source, link) for link in links_among(entries, source.paths)]
            except BadData:
                changes[source.attempt] = "its manifest is lost or damaged"
                return []

        def ask(source: Result, link: Link) -> None:
            try:
                if not changes[source.attempt] and (change := change_of(link, stores)):
                    changes[source.attempt] = change
            except BadConfig as refusal:  # only the pods may have the keys to that bucket
                self._refusal = refusal

        links = [
            pair for own in Transfer(stores, Progress()).each(links_of, sources) for pair in own
        ]
        Transfer(stores, Progress()).each(lambda pair: ask(*pair), links)
        return changes


def _must_be_linked_anew(changed: Sequence[Result], change: str) -> NotReady:
    first, *others = (replace(each, work=whole_work(each.work)) for each in changed)
    if sheet := first.record.get("sheet"):
        again = f"the `lw import` of {quoted(sheet)}"
    else:
        again = f"its `{join(['lw', 'put', f'--target={first.target}', f'--work={first.work}'])}`"
    more = listing(f"{each.work}@{each.target}" for each in others)
    return NotReady(
        f"work {quoted(first.work)} on target {quoted(first.target)} no longer holds what it "
        f"linked: {change}.{f' Nor do: {more}.' if others else ''}",
        f"To link it anew, repeat {again}. To keep what was made from the old objects, run "
        f"`{join(['lw', 'pin', first.target, first.work])}`.",
    )
