"""One suite for the ports: MongoDB and S3 must behave as the embedded store does."""

import hashlib
from datetime import UTC, datetime, timedelta

import pytest

from linkwork.core.errors import BadData, MissingObject, Transient
from linkwork.stores.change import ABSENT, Change
from linkwork.stores.ports import Body


def body(content, sent=None):
    return Body(len(content), hashlib.sha256(content).hexdigest(), lambda: [sent or content])


@pytest.fixture
def documents(site):
    return site.stores().documents


@pytest.fixture
def objects(site):
    return site.stores().objects


def test_the_clock_is_utc_in_whole_milliseconds(documents):
    now = documents.now()
    assert (now.utcoffset(), now.microsecond % 1000) == (timedelta(0), 0)


def test_ensure_creates_once(documents):
    assert documents.read("t") is None
    documents.ensure("t", {"a": 1})
    documents.ensure("t", {"a": 2})
    assert documents.read("t") == {"id": "t", "a": 1}


def test_an_update_never_creates(documents):
    assert not documents.update("t", Change({"a": ABSENT}, {"a": 1}))
    assert documents.read("t") is None


@pytest.mark.parametrize(
    ("expect", "applies"),
    [
        ({"a.b": 1, "a.c": ABSENT, "x.y.z": ABSENT}, True),
        ({"a.b": 1, "a.c": 1}, False),
        ({"a.b": ABSENT}, False),
        ({"a.b": {"$gt": 0}}, False),
    ],
)
def test_an_update_applies_whole_or_not_at_all(documents, expect, applies):
    documents.ensure("t", {"a": {"b": 1}})
    value = {"$x.y": "$id", "at": datetime(2024, 1, 1, tzinfo=UTC)}
    assert documents.update("t", Change(expect, {"n.m": value}, ["a.b", "no.such"])) == applies
    after = {"a": {}, "n": {"m": value}} if applies else {"a": {"b": 1}}
    assert documents.read("t") == {"id": "t", **after}


def test_a_document_cannot_pass_16_mib(documents):
    documents.ensure("t", {"a": "x" * 9_000_000})
    with pytest.raises(BadData):
        documents.update("t", Change({}, {"b": "x" * 9_000_000}))
    assert "b" not in documents.read("t")


def test_documents_are_paged_in_order_of_id(documents):
    for target in ("é", "b", "B", "a"):
        documents.ensure(target, {"n": 1})
    assert [found["id"] for found in documents.page("", 2)] == ["B", "a"]
    assert [found["id"] for found in documents.page("a", 5)] == ["b", "é"]


def test_checks_store_nothing(site, documents, objects):
    documents.check_writable()
    objects.check_writable("t/w/a/")
    assert site.snapshot() == ([], {})


@pytest.mark.parametrize("name", ["a b+c%2F&=?#~*曲", "line\nbreak\x01"])
def test_an_object_is_put_read_listed_and_deleted(site, objects, name):
    key = f"t/w/a/{name}"
    objects.put(key, body(b"0123456789"))
    objects.put("t/w/ab/other", body(b""))

    assert objects.get(key) == b"0123456789"
    assert b"".join(objects.read(key, 2, 3)) == b"234"
    assert [(item.key, item.size) for item in objects.page("t/w/a/", "")[0]] == [(key, 10)]
    assert [item.key for item in objects.page("t/", key)[0]] == ["t/w/ab/other"]
    objects.delete(key)
    objects.delete(key)
    with pytest.raises(MissingObject):
        objects.get(key)


def test_bytes_that_differ_from_their_digest_are_refused(site, objects):
    with pytest.raises(Transient):
        objects.put("t/w/a/x", body(b"right", sent=b"wrong"))
    assert site.object_keys() == []


def test_a_read_notices_a_short_or_replaced_object(objects):
    objects.put("t/x", body(b"12345"))
    (listed,), _ = objects.page("t/", "")
    assert b"".join(objects.read("t/x", 0, 5, listed.etag)) == b"12345"
    with pytest.raises(BadData):
        list(objects.read("t/x", 0, 6))
    objects.put("t/x", body(b"54321"))
    with pytest.raises(BadData):
        list(objects.read("t/x", 0, 5, listed.etag))


def test_parts_appear_only_when_complete(objects):
    first = b"a" * 5 * 2**20
    upload = objects.begin_upload("t/w/a/x")
    upload.put_part(1, len(first), body(b"z"))
    upload.put_part(0, 0, body(first))
    with pytest.raises(MissingObject):
        objects.get("t/w/a/x")
    upload.complete()
    upload.complete()
    assert objects.get("t/w/a/x") == first + b"z"


def test_an_aborted_upload_leaves_nothing(site, objects):
    upload = objects.begin_upload("t/w/a/x")
    upload.put_part(0, 0, body(b"a"))
    upload.abort()
    assert site.object_keys() == []


def test_a_copy_outlives_its_original(objects, monkeypatch):
    monkeypatch.setattr("linkwork.stores.s3.objects._COPIED_AT_ONCE", 5 * 2**20)  # S3's least
    for content in (b"", b"small", bytes(range(251)) * 45_000):
        objects.put("t/w/a/ü +%41?#", body(content))
        for _ in range(2):
            objects.copy("t/w/a/ü +%41?#", "t/w/b/x", len(content))
        objects.delete("t/w/a/ü +%41?#")
        assert objects.get("t/w/b/x") == content
        assert [each.key for each in objects.page("t/w/b/", "")[0]] == ["t/w/b/x"]
    with pytest.raises(MissingObject):
        objects.copy("t/w/a/none", "t/w/b/y", 1)
