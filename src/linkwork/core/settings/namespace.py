"""The settings that fit a step's pod to the rules of its namespace."""

import re
from dataclasses import dataclass

from linkwork.core.settings.reader import Reader, one_of


@dataclass(frozen=True)
class NamespaceRules:
    millicores: int | None = None  # the CPU limit, which a quota on limits.cpu demands
    has_assigned_user: bool = False  # OpenShift picks the user, and refuses any other


NO_RULES = NamespaceRules()


def read_namespace_rules(read: Reader) -> NamespaceRules:
    return NamespaceRules(
        millicores=read.optional("LW_CPU_LIMIT", _parse_millicores),
        has_assigned_user=read.optional("LW_ASSIGNED_USER", one_of("true", "false")) == "true",
    )


def _parse_millicores(text: str) -> int:
    if re.fullmatch(r"[0-9]{1,7}m|[0-9]{1,4}|[0-9]{0,4}\.[0-9]{1,3}", text):
        amount = int(text[:-1]) if text.endswith("m") else round(float(text) * 1000)
        if amount:
            return amount
    raise ValueError("must be a number of cores above 0, such as 2, 0.5 or 500m")
