"""What the commands share that tell whether a result is current."""

from linkwork.api.engine import Choice, EngineSettings, load_expectations, read_engine_settings
from linkwork.cli.setup import settings
from linkwork.core.errors import Failure, as_failure
from linkwork.core.log import logger
from linkwork.core.text import quoted
from linkwork.results.currency import Currency
from linkwork.results.document import Document
from linkwork.results.ledger import Ledger
from linkwork.stores.connect import Stores, connect


def open_for_judging(choice: Choice) -> tuple[EngineSettings, Stores]:
    with settings() as read:
        engine_settings = read_engine_settings(read, choice)
    return engine_settings, connect(engine_settings.stores)


def warn_if_stale(document: Document, work: str, chosen: EngineSettings, stores: Stores) -> None:
    """It never fails, since the result can be read whatever keeps it from being judged."""
    label, expectations = f"work {quoted(work)} on target {quoted(document.target)}", None
    try:
        expectations = load_expectations(chosen, stores)
    except (Failure, OSError) as error:
        logger().warning(f"the recipe of {label} was not checked: {as_failure(error)}")
    currency = Currency(Ledger(stores), expectations, is_scan=True)
    currency.documents.add(document)
    try:
        if reason := currency.why_out_of_date(document.target, work):
            logger().warning(f"{label} is stale: {reason}")
    except Failure as error:
        logger().warning(f"cannot tell whether {label} is stale: {error}")
