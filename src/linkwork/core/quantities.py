"""Kubernetes quantities, such as 500m or 4Gi."""

import math
import re
from decimal import Decimal
from functools import lru_cache

_QUANTITY = re.compile(
    r"\+?([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[mkMGTPE]|)"
)
_FACTORS = {
    "m": Decimal("0.001"),
    **{unit: Decimal(1000**power) for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Decimal(1024**power) for power, unit in enumerate("KMGTPE", 1)},
}


def parse_quantity(text: str) -> Decimal:
    """The exact amount: 500m is 0.5, 1k is 1000 and 1Ki is 1024."""
    if not (match := _QUANTITY.fullmatch(text)):
        raise ValueError("must be a Kubernetes quantity")
    number, suffix = match.groups()
    return Decimal(number) * _FACTORS[suffix] if suffix in _FACTORS else Decimal(text)


@lru_cache
def amount_of(text: str) -> float:
    """Text that is no quantity gives NaN, which fails every comparison."""
    try:
        return float(parse_quantity(text))
    except ValueError:
        return math.nan
