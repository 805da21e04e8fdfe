"""Where Linkwork's log lines go.

In someone else's program they go to the standard logger `linkwork`, and show only if that program
asks for them. Our own processes take them through structlog instead.
"""

import logging
from typing import Any, cast

import structlog
from structlog.typing import FilteringBoundLogger

_standard = logging.getLogger("linkwork")
_standard.addHandler(logging.NullHandler())
_own: FilteringBoundLogger | None = None


def log_through_structlog(**configuration: Any) -> None:
    global _own
    structlog.configure(**configuration)
    _own = structlog.get_logger().bind()


class _Logger:
    """Chooses for each line, since a command may take its logger before it has set up logging."""

    def __getattr__(self, method: str) -> Any:
        if _own is not None:
            return getattr(_own, method)
        processors = [structlog.stdlib.render_to_log_kwargs]
        wrapped = structlog.wrap_logger(_standard, processors, structlog.stdlib.BoundLogger, dict)
        return getattr(wrapped, method)


def logger() -> FilteringBoundLogger:
    return cast(FilteringBoundLogger, _Logger())
