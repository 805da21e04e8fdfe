"""Whether a namespace's quotas and LimitRanges admit Linkwork's own containers."""

from collections.abc import Iterator, Sequence

from linkwork.core.quantities import parse_quantity
from linkwork.core.settings.namespace import NamespaceRules
from linkwork.core.text import quoted
from linkwork.model.definition import Resource
from linkwork.runners.kubernetes.component import own_resources
from linkwork.stores.checks import Finding

_CPU_CURE = "Set LW_CPU_LIMIT to fit, and with Kustomize add the component k8s/cpu-limit"
_OTHER_CURE = "Have that changed, or patch the resources of lw-prepare and lw-publish"

_Problem = tuple[str, str]  # what is wrong, and its cure


def quota_findings(
    quotas: Sequence[Resource], ranges: Sequence[Resource], rules: NamespaceRules
) -> Iterator[Finding]:
    ours = own_resources(rules)
    for limit_range in ranges:
        for rule in _rules(limit_range):
            if rule["type"] == "Container":  # its defaults are filled in before anything is judged
                ours["limits"] = rule.get("default", {}) | ours["limits"]
                ours["requests"] = rule.get("defaultRequest", {}) | ours["requests"]
    for quota in quotas:
        spec = quota.get("spec") or {}
        is_scoped = bool(spec.get("scopes") or spec.get("scopeSelector"))
        problems = list(_against_quota(spec.get("hard") or {}, ours))
        yield _finding("ResourceQuota", quota, problems, is_sure=not is_scoped)
    for limit_range in ranges:
        problems = [each for rule in _rules(limit_range) for each in _against_range(rule, ours)]
        yield _finding("LimitRange", limit_range, problems, is_sure=True)
    if not (quotas or ranges):
        yield Finding("quotas", "ok", "there is no ResourceQuota or LimitRange")


def _rules(limit_range: Resource) -> list[Resource]:
    return (limit_range.get("spec") or {}).get("limits") or []


def _finding(kind: str, resource: Resource, problems: list[_Problem], is_sure: bool) -> Finding:
    subject = f"{kind} {quoted(resource['metadata']['name'])}"
    if not problems:
        return Finding(subject, "ok", "admits Linkwork's containers")
    causes, cures = (dict.fromkeys(column) for column in zip(*problems, strict=True))
    verb = "refuses Linkwork's containers" if is_sure else "refuses the steps in its scope"
    text = f"{verb}: {'; '.join(causes)}. {'. '.join(cures)}."
    return Finding(subject, "failed" if is_sure else "warning", text)


def _against_quota(hard: dict[str, str], ours: Resource) -> Iterator[_Problem]:
    """How much of it is in use does not matter: a step waits for room."""
    for key, most in hard.items():
        side, _, name = key.rpartition(".")
        amount = ours.get(side or "requests", {}).get(name)
        if key == "limits.cpu" and amount is None:
            yield "it demands a CPU limit", _CPU_CURE
        elif amount is not None and parse_quantity(amount) > parse_quantity(most):
            yield f"its {key} is {most}, and they need {amount}", _cure(side, name)


def _against_range(rule: Resource, ours: Resource) -> Iterator[_Problem]:
    if rule["type"] not in ("Container", "Pod"):
        return
    for name in ("cpu", "memory"):
        request, limit = ours["requests"][name], ours["limits"].get(name)
        most, cure = rule.get("max", {}).get(name), _cure("limits", name)
        if most and limit and parse_quantity(limit) > parse_quantity(most):
            yield f"it allows {most} of {name}, and their limit is {limit}", cure
        if rule["type"] == "Pod":  # the rest depends on the program's container too
            continue
        least, ratio = (rule.get(key, {}).get(name) for key in ("min", "maxLimitRequestRatio"))
        if least and parse_quantity(request) < parse_quantity(least):
            yield f"it demands {least} of {name}, and they request {request}", _OTHER_CURE
        if (
            limit
            and name in rule.get("default", {})
            and parse_quantity(limit) < parse_quantity(request)
        ):
            yield f"its default limit of {limit} of {name} is below their request", cure
        if ratio and not limit:
            yield "it demands a CPU limit", cure
        elif ratio and parse_quantity(limit) > parse_quantity(request) * parse_quantity(ratio):
            yield f"their {name} limit of {limit} is over {ratio} times their request", cure


def _cure(side: str, name: str) -> str:
    return _CPU_CURE if (side, name) == ("limits", "cpu") else _OTHER_CURE
