"""The settings that fit a step's pod to the rules of its namespace."""

from dataclasses import dataclass

from linkwork.core.quantities import amount_of
from linkwork.core.settings.reader import Reader, one_of


@dataclass(frozen=True)
class NamespaceRules:
    millicores: int | None = None  # the CPU limit, which a quota on limits.cpu demands
    has_assigned_user: bool = False  # OpenShift picks the user, and refuses any other


NO_RULES = NamespaceRules()
_MOST_CORES = 10_000  # so that an amount of memory, such as 1Gi, is refused


def read_namespace_rules(read: Reader) -> NamespaceRules:
    return NamespaceRules(
        millicores=read.optional("LW_CPU_LIMIT", _parse_millicores),
        has_assigned_user=read.optional("LW_ASSIGNED_USER", one_of("true", "false")) == "true",
    )


def _parse_millicores(text: str) -> int:
    cores = amount_of(text)
    if 0 < cores < _MOST_CORES and round(cores, 3) == cores:
        return round(cores * 1000)
    raise ValueError("must be a number of cores above 0, such as 2, 0.5 or 500m")
