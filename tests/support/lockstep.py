"""Runs real code in threads, one request to a store at a time, in the order that a test picks."""

import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from linkwork.core.errors import Failure, Transient


class Network:
    """What all actors share: a clock that always moves, and the writes still on their way."""

    def __init__(self, stores, on_update):
        self.stores, self._on_update = stores, on_update
        self.in_flight, self._time = [], datetime(2030, 1, 1, tzinfo=UTC)

    def now(self):
        self._time += timedelta(seconds=1)
        return self._time

    def apply(self, actor, target, change):
        before = self.stores.documents.read(target)
        if applied := self.stores.documents.update(target, change):
            self._on_update(actor, before, self.stores.documents.read(target))
        return applied


class Actor:
    """Calls `act(stores)`, which stops before each read, update, upload, listing and deletion."""

    def __init__(self, network, role, act):
        self.network, self.role, self.fate = network, role, "lands"
        self.is_done, self.result, self._error = False, None, None
        self._go, self._stopped = threading.Semaphore(0), threading.Semaphore(0)
        stores = replace(
            network.stores,
            documents=_Paced(self, network.stores.documents, now=network.now, update=self._update),
            objects=_Paced(self, network.stores.objects),
            retry=_AtOnce(),
            concurrency=1,
        )
        threading.Thread(target=self._live, args=(act, stores), daemon=True).start()
        self._stopped.acquire()

    def _live(self, act, stores):
        try:
            self.result = act(stores)
        except Failure as failure:
            self.result = failure
        except BaseException as error:
            self._error = error
        self.is_done = True
        self._stopped.release()

    def await_turn(self):
        self._stopped.release()
        self._go.acquire()

    def advance(self, requests, fate="lands"):
        """`fate` is that of its next update."""
        self.fate = fate
        for _ in range(requests):
            if not self.is_done:
                self._go.release()
                self._stopped.acquire()
        if self._error:
            raise self._error

    def finish(self):
        self.advance(2000)
        assert self.is_done
        return self.result

    def _update(self, target, change):
        self.await_turn()
        fate, self.fate = self.fate, "lands"
        if fate == "lands late":
            self.network.in_flight.append(lambda: self.network.apply(self, target, change))
        elif (applied := self.network.apply(self, target, change)) is not None and fate == "lands":
            return applied
        raise Transient("timed out")


class _Paced:
    def __init__(self, actor, store, **own):
        self._actor, self._store = actor, store
        vars(self).update(own)

    def __getattr__(self, name):
        found = getattr(self._store, name)
        if name not in ("read", "put", "page", "delete"):
            return found
        return lambda *arguments: self._actor.await_turn() or found(*arguments)


class _AtOnce:
    limit, is_adjustable = 0, False

    def __call__(self, operation, progress=None):
        for _ in range(20):
            try:
                return operation()
            except Transient:
                continue
        raise AssertionError("it keeps failing")
