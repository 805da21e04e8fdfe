"""Whether a namespace's quotas and LimitRanges admit Linkwork's own containers."""

from collections.abc import Iterator, Sequence

from linkwork.core.quantities import parse_quantity
from linkwork.core.settings.namespace import NamespaceRules
from linkwork.core.text import quoted
from linkwork.model.definition import Resource
from linkwork.runners.kubernetes.component import own_resources
from linkwork.stores.checks import Finding

_CPU_REMEDY = "Set LW_CPU_LIMIT to fit, and with Kustomize add the component k8s/cpu-limit"
_OTHER_REMEDY = "Have that changed, or patch the resources of lw-prepare and lw-publish"

_Problem = tuple[str, str]  # what is wrong, and its remedy


def quota_findings(
    quotas: Sequence[Resource], ranges: Sequence[Resource], rules: NamespaceRules
) -> Iterator[Finding]:
    ours = own_resources(rules)
    for limit_range in ranges:
        for rule in _rules(limit_range):
            if rule["type"] == "Container":  # Kubernetes fills in these defaults before it checks
                ours["limits"] = rule.get("default", {}) | ours["limits"]
                ours["requests"] = rule.get("defaultRequest", {}) | ours["requests"]
    for quota in quotas:
        spec = quota.get("spec") or {}
        is_scoped = bool(spec.get("scopes") or spec.get("scopeSelector"))
        problems = list(_quota_problems(spec.get("hard") or {}, ours))
        yield _finding("ResourceQuota", quota, problems, applies_to_all=not is_scoped)
    for limit_range in ranges:
        problems = [
            each for rule in _rules(limit_range) for each in _limit_range_problems(rule, ours)
        ]
        yield _finding("LimitRange", limit_range, problems, applies_to_all=True)
    if not (quotas or ranges):
        yield Finding("quotas", "ok", "there is no ResourceQuota or LimitRange")


def _rules(limit_range: Resource) -> list[Resource]:
    return (limit_range.get("spec") or {}).get("limits") or []


def _finding(
    kind: str, resource: Resource, problems: list[_Problem], applies_to_all: bool
) -> Finding:
    subject = f"{kind} {quoted(resource['metadata']['name'])}"
    if not problems:
        return Finding(subject, "ok", "admits Linkwork's containers")
    causes, remedies = (dict.fromkeys(column) for column in zip(*problems, strict=True))
    verb = "refuses Linkwork's containers" if applies_to_all else "refuses the steps in its scope"
    text = f"{verb}: {'; '.join(causes)}. {'. '.join(remedies)}."
    return Finding(subject, "failed" if applies_to_all else "warning", text)


def _quota_problems(hard: dict[str, str], ours: Resource) -> Iterator[_Problem]:
    """Compares with the whole quota, not with what is left: a step waits while a quota is full."""
    for key, most in hard.items():
        side, _, name = key.rpartition(".")
        amount = ours.get(side or "requests", {}).get(name)
        if key == "limits.cpu" and amount is None:
            yield "it demands a CPU limit", _CPU_REMEDY
        elif amount is not None and parse_quantity(amount) > parse_quantity(most):
            yield f"its {key} is {most}, and they need {amount}", _remedy(side, name)


def _limit_range_problems(rule: Resource, ours: Resource) -> Iterator[_Problem]:
    if rule["type"] not in ("Container", "Pod"):
        return
    for name in ("cpu", "memory"):
        request, limit = ours["requests"][name], ours["limits"].get(name)
        most, remedy = rule.get("max", {}).get(name), _remedy("limits", name)
        if most and limit and parse_quantity(limit) > parse_quantity(most):
            yield f"it allows {most} of {name}, and their limit is {limit}", remedy
        if rule["type"] == "Pod":  # the rest depends on the program's container too
            continue
        least, ratio = (rule.get(key, {}).get(name) for key in ("min", "maxLimitRequestRatio"))
        if least and parse_quantity(request) < parse_quantity(least):
            yield f"it demands {least} of {name}, and they request {request}", _OTHER_REMEDY
        if (
            limit
            and name in rule.get("default", {})
            and parse_quantity(limit) < parse_quantity(request)
        ):
            yield f"its default limit of {limit} of {name} is below their request", remedy
        if ratio and not limit:
            yield "it demands a CPU limit", remedy
        elif ratio and parse_quantity(limit) > parse_quantity(request) * parse_quantity(ratio):
            yield f"their {name} limit of {limit} is over {ratio} times their request", remedy


def _remedy(side: str, name: str) -> str:
    return _CPU_REMEDY if (side, name) == ("limits", "cpu") else _OTHER_REMEDY
