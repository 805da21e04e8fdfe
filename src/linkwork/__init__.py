"""Linkwork turns any program into one step of a pipeline.

Only what `__all__` names is public. Every module below may change in any release.
"""

from typing import TYPE_CHECKING

from linkwork.core.errors import BadConfig, BadData, NotFound, NotReady, RunsFailed, Unavailable
from linkwork.core.errors import Failure as Error

if TYPE_CHECKING:
    from linkwork.api.result import Result
    from linkwork.api.store import Store, connect
    from linkwork.status.states import Status
else:

    def __getattr__(name):
        """Loads the API on first use, since every start of `lw` imports this package."""
        if name not in __all__:
            raise AttributeError(f"module 'linkwork' has no attribute {name!r}")
        from linkwork.api import store

        return getattr(store, name)

    def __dir__():
        return __all__


__all__ = [
    "BadConfig",
    "BadData",
    "Error",
    "NotFound",
    "NotReady",
    "Result",
    "RunsFailed",
    "Status",
    "Store",
    "Unavailable",
    "connect",
]
