"""Regions, proxies and encryption, as far as they need no request."""

import pytest

from linkwork.core.errors import BadConfig
from linkwork.stores.s3.route import Router
from tests.unit.test_config import parse


def s3(**settings):
    return parse(**settings)[1].place.s3


@pytest.mark.parametrize(
    ("settings", "region"),
    [
        ({}, "us-east-1"),
        ({"AWS_DEFAULT_REGION": "eu-west-1"}, "eu-west-1"),
        ({"AWS_DEFAULT_REGION": "eu-west-1", "AWS_REGION": "af-south-1"}, "af-south-1"),
        ({"AWS_REGION": "af-south-1", "LW_S3_REGION": "eu-north-1"}, "eu-north-1"),
        ({"AWS_REGION": "not a/region"}, "us-east-1"),
    ],
)
def test_the_first_region(settings, region):
    assert Router(s3(**settings), 1).route.address == f"https://s3.{region}.amazonaws.com"


def test_an_unreachable_guess_takes_turns_with_the_default_until_one_answers():
    router, tried = Router(s3(AWS_REGION="eu-west-1"), 1), []
    for _ in range(2):
        router.note_unreachable(router.route)
        tried.append(router.route.region)
    router.confirm(router.route)
    router.note_unreachable(router.route)
    assert [*tried, router.route.region] == ["us-east-1", "eu-west-1", "eu-west-1"]


@pytest.mark.parametrize(
    ("exempt", "url", "is_direct"),
    [
        ("", "https://s3.example", False),
        ("*", "https://s3.example", True),
        ("localhost, .Example", "https://s3.example", True),
        ("*.example", "https://s3.example", True),
        ("s3.example", "https://bucket.s3.example", True),
        ("s3.example", "https://nots3.example", False),
        ("s3.example:443", "https://s3.example", True),
        ("s3.example:9000", "https://s3.example", False),
        ("10.0.0.0/8", "https://10.1.2.3:9000", True),
        ("10.0.0.0/8", "https://11.1.2.3:9000", False),
        ("::1", "https://[::1]:9000", True),
    ],
)
def test_no_proxy(exempt, url, is_direct):
    proxies = s3(LW_S3_PROXY="env", https_proxy="proxy:3128", NO_PROXY=exempt).proxies
    proxy = proxies.leading_to(url)
    assert (proxy and proxy.address) == (None if is_direct else "http://proxy:3128")


@pytest.mark.parametrize("name", ["LW_S3_PROXY", "HTTPS_PROXY", "http_proxy"])
@pytest.mark.parametrize("url", ["socks5://me:hunter2@proxy", "http://me:hunter2/x@proxy"])
def test_a_bad_proxy_is_named_but_not_shown(name, url):
    with pytest.raises(BadConfig, match=name) as refusal:
        s3(**{"LW_S3_PROXY": "env", name: url})
    assert "hunter2" not in str(refusal.value)


def test_proxy_variables_are_not_read_unless_asked_for():
    assert s3(HTTPS_PROXY="socks5://proxy").proxies.leading_to("https://s3.example") is None
    assert "hunter2" not in repr(s3(LW_S3_PROXY="me:hunter2@proxy:3128"))


def test_encryption():
    assert s3(LW_S3_SSE="aes256").sse == "AES256"
    assert s3(LW_S3_SSE_KMS_KEY="alias/k").sse == "aws:kms"
    with pytest.raises(BadConfig, match="needs LW_S3_SSE=aws:kms"):
        s3(LW_S3_SSE="AES256", LW_S3_SSE_KMS_KEY="alias/k")
    with pytest.raises(BadConfig, match="must be aes256, aws:kms or"):
        s3(LW_S3_SSE="true")
