"""The settings and the checks that read Kubernetes quantities."""

import pytest

from linkwork.core.settings.namespace import NamespaceRules, read_namespace_rules
from linkwork.core.settings.reader import Reader, parse_size
from linkwork.runners.kubernetes.quotas import quota_findings


@pytest.mark.parametrize(
    ("spellings", "size"),
    [
        (["7", "7B", "7 b"], 7),
        (["2k", "2K", "2 kB"], 2000),
        (["500M", "500m", "500MB"], 500 * 10**6),
        (["2.5Mi", "2.5mib"], 5 * 2**19),
        (["20Gi", "20GiB", "20 GIB"], 20 * 2**30),
    ],
)
def test_the_spellings_of_a_size(spellings, size):
    assert {parse_size(text) for text in spellings} == {size}


@pytest.mark.parametrize("text", ["Gi", "-1", "1 0G", "1i", "1GBB", "1,5G", "nan"])
def test_a_bad_size(text):
    with pytest.raises(ValueError, match="such as 500M"):
        parse_size(text)


@pytest.mark.parametrize(
    ("text", "millicores"), [("2", 2000), ("0.5", 500), (".001", 1), ("1.001", 1001), ("70m", 70)]
)
def test_the_spellings_of_a_cpu_limit(text, millicores):
    assert read_namespace_rules(Reader({"LW_CPU_LIMIT": text})).millicores == millicores


@pytest.mark.parametrize(("millicores", "state"), [(230, "ok"), (231, "failed")])
def test_a_limit_may_be_exactly_at_the_ratio_of_a_limit_range(millicores, state):
    rule = {"type": "Container", "maxLimitRequestRatio": {"cpu": "2300m"}}
    limit_range = {"metadata": {"name": "r"}, "spec": {"limits": [rule]}}
    (finding,) = quota_findings([], [limit_range], NamespaceRules(millicores))
    assert finding.state == state
