"""The front view: targets by works, a little at a time, and how many are in each state."""

import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import NamedTuple

from linkwork.core.errors import BadData
from linkwork.core.names import wildcard
from linkwork.model.document import Document
from linkwork.model.record import Fields
from linkwork.server.background import Background
from linkwork.server.live_states import Cell, States, StateView
from linkwork.status.states import GROUPS

_SECONDS_FOR_A_REPLY = 0.25
_BATCH = 51  # a page, and the target that tells whether there is another
_MOST_RECORDS_IN_A_BATCH = 5000
_SECONDS_A_LOOK_LASTS = 1
_Found = tuple[str, Fields | None]


class _Row(NamedTuple):
    target: str
    cells: dict[str, Cell] | None  # None: it was looked at, and is not to be listed


class Grid:
    def __init__(self, states: States) -> None:
        self._states = states
        self._counts = Background(self._count)

    def page(self, search: str, state: str | None, after: str, limit: int) -> Fields:
        """It ends early once its time is up, so that a filter can show what it has found so far."""
        view = self._states.view()
        deadline = time.monotonic() + _SECONDS_FOR_A_REPLY
        listed: list[Fields] = []
        passed, following = 0, None
        for target, cells in self._rows(view, f"{search}*", after):
            if len(listed) == limit or (passed >= _BATCH and time.monotonic() > deadline):
                following = after
                break
            passed, after = passed + 1, target
            if cells is not None and (not state or _is_in(state, cells)):
                works = {name: cell.as_json() for name, cell in cells.items()}
                listed.append({"id": target, "works": works})
        return {"works": view.loaded.works, "targets": listed, "next": following, "passed": passed}

    def counts(self) -> Fields | None:
        reading = self._counts.read()
        return None if reading is None else reading.value | {"age": round(reading.age, 1)}

    def _count(self) -> Fields:
        targets = dict.fromkeys(["all", *GROUPS], 0)
        works: dict[str, Counter[str]] = defaultdict(Counter)
        for _, cells in self._rows(self._states.view(), "*", ""):
            if cells is not None:
                for name in ("all", *(state for state in GROUPS if _is_in(state, cells))):
                    targets[name] += 1
                for work, cell in cells.items():
                    works[work][cell.state] += 1
        return {"targets": targets, "works": works}

    def _rows(self, view: StateView, pattern: str, after: str) -> Iterator[_Row]:
        matches = wildcard(pattern).match
        for batch in _batches(self._candidates(view, pattern.partition("*")[0], after)):
            wanted = [target for target, _ in batch if matches(target)]
            journal = defaultdict(list)
            for row in view.overview.latest_attempts(wanted) if wanted else ():
                journal[row["target"]].append(row)
            for target, fields in batch:
                cells = _cells(view, target, fields, journal[target]) if matches(target) else None
                yield _Row(target, cells)
            if time.monotonic() > view.activity.taken + _SECONDS_A_LOOK_LASTS:
                view = self._states.view()

    def _candidates(self, view: StateView, prefix: str, after: str) -> Iterator[_Found]:
        """In order. A target whose first Job is under way or has failed may have no document."""
        ledger = self._states.ledger
        exact = ledger.matching(prefix) if prefix > after else ()
        scanned = ledger.scan(max(after, prefix), wanted=_BATCH, prefix=prefix)
        stored = ((fields["id"], fields) for fields in chain(exact, scanned))
        busy = sorted(t for t in view.activity.by_target if t > after and t.startswith(prefix))
        merged: Iterable[_Found] = heapq.merge(stored, ((t, None) for t in busy), key=itemgetter(0))
        return (next(same) for _, same in groupby(merged, itemgetter(0)))


def _batches(found: Iterator[_Found]) -> Iterator[list[_Found]]:
    """They share one query of the journal."""
    while True:
        batch, records = [], 0
        for target, fields in islice(found, _BATCH):
            batch.append((target, fields))
            works = fields and fields.get("works")
            records += len(works) if isinstance(works, dict) else 0
            if records > _MOST_RECORDS_IN_A_BATCH:
                break
        if not batch:
            return
        yield batch


def _cells(
    view: StateView, target: str, fields: Fields | None, journal: list[Fields]
) -> dict[str, Cell] | None:
    try:
        states = view.judge(Document(target, fields), journal)
    except BadData as error:
        return dict.fromkeys(view.loaded.works, Cell("broken", str(error)))
    return states.cells if states.exists else None


def _is_in(state: str, cells: dict[str, Cell]) -> bool:
    return any(cell.state in GROUPS[state] for cell in cells.values())
