"""Kubernetes quantities, such as 500m or 4Gi."""

import math
import re
from decimal import Decimal

_QUANTITY = re.compile(
    r"((?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}))([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[mkMGTPE]|)"
)
_FACTORS = {
    "m": Decimal("0.001"),
    **{unit: Decimal(1000**power) for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Decimal(1024**power) for power, unit in enumerate("KMGTPE", 1)},
}


def amount_of(text: str) -> float:
    """Text that is no quantity gives NaN, which fails every comparison."""
    if not (match := _QUANTITY.fullmatch(text)):
        return math.nan
    return float(Decimal(match[1]) * _FACTORS[match[2]] if match[2] in _FACTORS else text)
