from datetime import UTC, datetime, timedelta

import pytest

from tests.support.faults import inject
from tests.support.results import (
    assert_only_named_objects_remain,
    collect_all,
    labelled,
    read_label,
)


def replace_once(site, **settings):
    """Returns the retired record."""
    site.run("w", labelled("old"), LW_OUTPUTS="d/", **settings).ok()
    old = site.record("w", settings.get("LW_TARGET_ID", "song"))
    site.run("w", labelled("new"), LW_OUTPUTS="d/", **settings).ok()
    return old


def entry_for(record, days_ago):
    since = datetime.now(UTC) - timedelta(days=days_ago)
    return {"work": "w", "since": since} | {
        key: record[key] for key in ("prefix", "bucket", "home")
    }


def test_without_delete_it_only_reports(site):
    old, before = replace_once(site), site.snapshot()
    report = site.lw("gc", "--grace", "0s").ok().stdout
    assert f"in 3 objects under {old['prefix']}" in report
    assert "would free" in report
    assert site.snapshot() == before


def test_only_what_is_past_its_grace_is_deleted(site):
    old, before = replace_once(site), site.snapshot()
    site.lw("gc", "--delete").ok()
    assert site.snapshot() == before

    def make_older(document):
        for section in ("retired", "history"):
            document["_lw"][section][old["attempt"]]["since"] -= timedelta(days=2)

    site.edit(make_older)
    site.lw("gc", "--delete").ok()
    assert_only_named_objects_remain(site)
    assert read_label(site) == "new"


def test_an_old_ticket_is_retired_before_it_is_deleted(site):
    old = replace_once(site)
    entries = {"retired": {}, "pending": {old["attempt"]: entry_for(old, days_ago=2)}}
    site.edit(lambda document: document.update(_lw=entries))
    site.lw("gc", "--delete").ok()
    assert (site.document()["_lw"]["pending"], list(site.document()["_lw"]["retired"])) == (
        {},
        [old["attempt"]],
    )
    assert len(site.object_keys(old["prefix"])) == 3


@pytest.mark.parametrize("section", ["pending", "retired"])
def test_an_entry_that_a_result_names_is_dropped_without_deleting(site, section):
    replace_once(site)
    current = site.record("w")
    site.edit(lambda d: d["_lw"][section].update({current["attempt"]: entry_for(current, 2)}))
    collect_all(site).ok()
    assert_only_named_objects_remain(site)
    assert read_label(site) == "new"


def test_target_limits_it(embedded):
    kept = replace_once(embedded, LW_TARGET_ID="other")
    freed = replace_once(embedded)
    embedded.lw("gc", "--target", "song", "--grace=0", "--delete").ok()
    assert [len(embedded.object_keys(old["prefix"])) for old in (kept, freed)] == [3, 0]
    embedded.lw("gc", "--target", "sing").fails(65, "song")


def test_it_pages_through_the_collection_and_a_long_prefix(servers):
    old = replace_once(servers)
    servers.collection.insert_many({"id": f"a{number}"} for number in range(250))
    servers.run("many", "seq 1100 | xargs touch").ok()
    servers.run("many").ok()
    assert "1,104 objects" in collect_all(servers).ok().stdout
    assert servers.object_keys(old["prefix"]) == []
    assert len(servers.object_keys("song/many/")) == 1


def test_objects_that_no_entry_names_stay(site):
    site.add_plain_record("w", {"x": b"theirs"})
    site.put_object("song/w/0123456789abcdef0123456789abcdef/files/x", b"unknown")
    replace_once(site)
    collect_all(site).ok()
    assert {b"theirs", b"unknown"} <= set(site.snapshot()[1].values())


def test_on_a_copy_of_the_collection_it_deletes_nothing_of_the_originals(servers):
    old = replace_once(servers)
    before = servers.snapshot()
    servers.collection.aggregate([{"$out": "copy"}])
    servers.run("w", labelled("copy"), LW_OUTPUTS="d/", LW_MONGODB_COLLECTION="copy").ok()

    collect_all(servers, LW_MONGODB_COLLECTION="copy").fails(78, "is a copy")
    servers.lw("gc", "--adopt", LW_MONGODB_COLLECTION="copy").ok()
    assert old["home"] in collect_all(servers, LW_MONGODB_COLLECTION="copy").ok().warnings
    assert servers.documents() == before[0]
    assert set(before[1]) < set(servers.object_keys())


def test_with_the_wrong_bucket_it_changes_nothing(servers):
    replace_once(servers)
    before = servers.snapshot()
    collect_all(servers, LW_S3_BUCKET=f"{servers.bucket}-2").fails(78, "no bucket")
    servers.s3.make_bucket(bucket_name=f"{servers.bucket}-2")
    assert "LW_S3_BUCKET" in collect_all(servers, LW_S3_BUCKET=f"{servers.bucket}-2").ok().warnings
    assert servers.snapshot() == before


@pytest.mark.parametrize(
    "edit",
    [{"prefix": ""}, {"prefix": "song/"}, {"prefix": "song/w/"}, {"since": "2020"}, {"work": ".."}],
)
def test_a_hand_edited_entry_deletes_nothing_and_stops_no_other_target(embedded, edit):
    old, other = replace_once(embedded), replace_once(embedded, LW_TARGET_ID="tune")
    embedded.edit(lambda document: document["_lw"]["retired"][old["attempt"]].update(edit))
    gc = collect_all(embedded)
    gc.fails(65, "1 target")
    assert "damaged" in gc.warnings
    assert (len(embedded.object_keys("song/")), embedded.object_keys(other["prefix"])) == (6, [])


def test_an_upload_that_loses_its_ticket_commits_nothing(servers, s3_proxy):
    replace_once(servers)
    inject(
        s3_proxy, lambda request: collect_all(servers).ok() and request.forward(), "PUT", "manifest"
    )
    servers.run("w", labelled("slow"), LW_OUTPUTS="d/", **s3_proxy.settings).fails(
        69, "lw gc", "--grace"
    )

    collect_all(servers).ok()
    assert read_label(servers) == "new"
    assert_only_named_objects_remain(servers)


def test_a_reader_overtaken_by_gc_is_told_to_try_again(servers, s3_proxy):
    def overtake(request):
        servers.run("w", labelled("newer"), LW_OUTPUTS="d/").ok()
        collect_all(servers).ok()
        return request.forward()

    replace_once(servers)
    inject(s3_proxy, overtake, "GET", "/files/x")
    servers.run("b", LW_DEPENDS_w="x", **s3_proxy.settings).fails(75, "replaced")
