"""Answers a question about a work that depends on the answers for the works that it reads."""

from collections.abc import Callable, Generator
from typing import Generic, TypeVar

from linkwork.core.names import Key

T = TypeVar("T")
# Yields each work that it must ask about, is sent the answer for that one, and returns its own.
Visit = Generator[Key, T | None, T | None]


class MemoizedWalk(Generic[T]):
    """Like a cached recursive function, but with a stack of its own, for chains of any depth.

    Where the function would call itself, it writes `answer = yield target, work`.
    """

    def __init__(self, inquire: Callable[[str, str], Visit[T]]) -> None:
        self._inquire = inquire
        self._known: dict[Key, T | None] = {}

    def of(self, target: str, work: str) -> T | None:
        asked = target, work
        unfinished: list[tuple[Key, Visit[T]]] = []
        while True:
            if asked not in self._known:
                self._known[asked] = None  # ends a cycle among records
                unfinished.append((asked, self._inquire(*asked)))
            if not unfinished:
                return self._known[asked]
            try:
                asked = unfinished[-1][1].send(self._known[asked])
            except StopIteration as answer:
                asked, _ = unfinished.pop()
                self._known[asked] = answer.value
            except BaseException:
                for key, _ in unfinished:  # or their placeholders would pass for answers
                    del self._known[key]
                raise
