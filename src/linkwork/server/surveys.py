"""Lets the page judge a gather without waiting for a walk over all its members."""

from functools import partial

from linkwork.results.currency import Currency
from linkwork.results.expectation import Expectation
from linkwork.results.ledger import Ledger
from linkwork.results.members import Survey
from linkwork.server.background import Background


class StillSurveying(Exception):
    pass


class SharedSurveys:
    """Good for one state of the pipeline."""

    def __init__(self, ledger: Ledger, expectations: dict[str, Expectation]) -> None:
        self.ledger, self.expectations = ledger, expectations
        self._surveys: dict[tuple[str, str], Background[Survey]] = {}

    def of(self, work: str, pattern: str, sources: tuple[str, ...]) -> Survey:
        fresh = Background(partial(self._take, work, pattern, sources))
        reading = self._surveys.setdefault((work, pattern), fresh).read()
        if reading is None:
            raise StillSurveying
        return reading.value

    def _take(self, work: str, pattern: str, sources: tuple[str, ...]) -> Survey:
        return Currency(self.ledger, self.expectations).survey(work, pattern, sources)


class PromptCurrency(Currency):
    """Raises StillSurveying where the answer depends on members that are yet to be looked at."""

    def __init__(self, shared: SharedSurveys) -> None:
        super().__init__(shared.ledger, shared.expectations, is_scan=True)
        self._shared = shared

    def _survey(self, name: str, pattern: str, sources: tuple[str, ...]) -> Survey:
        return self._shared.of(name, pattern, sources)
