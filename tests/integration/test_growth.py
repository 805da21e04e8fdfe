"""Cost follows the question: what is fetched, as counted at the stores."""

import json
import random

import pytest

from linkwork.artifacts.excerpt import excerpt_of
from linkwork.artifacts.manifest import Entry, decode_manifest, encode_manifest
from linkwork.artifacts.selection import match_items, with_contents
from linkwork.model.document import lenient_document
from linkwork.stores.ports import BOOKKEEPING, NAMES, WHOLE, View
from tests.integration.test_shards import run_shards, shard

pytestmark = pytest.mark.slow


def manifests_read(s3_proxy):
    count = sum("manifest.json" in str(each) and "GET" in str(each) for each in s3_proxy.requests)
    s3_proxy.requests.clear()
    return count


def test_only_the_manifests_that_are_needed_are_fetched(servers, s3_proxy):
    script = "mkdir d; touch d/x x only$LW_SHARD_INDEX"
    run_shards(servers, "a", 6, script, LW_OUTPUTS="d")
    for command in (
        ["cat", "song", "a", "4/d/x"],
        ["get", "song", "a", "4/x"],
        ["get", "song", "a", "only4"],
    ):
        servers.lw(*command, **s3_proxy.settings).ok()
        assert manifests_read(s3_proxy) == 1
    for items in ("x", "d/*"):
        split = shard(2, 6, LW_DEPENDS=f"a={items}", LW_SPLIT="a", **s3_proxy.settings)
        servers.pod("b", **split).prepare().ok()
        assert manifests_read(s3_proxy) == 1


def test_every_view_tells_what_the_whole_document_does(site):
    run_shards(site, "w", 2)
    site.run("w-x", **shard(1, 2)).ok()
    site.add_plain_record("w-7", {})
    site.run("w", LW_TARGET_ID="vacant").ok()
    site.lw("rm", "vacant", "--yes").ok()
    site.save({"id": "noted", "_lw": {}, "works": {}, "metadata": {"a": 1}})
    site.save({"id": "odd", "works": 3})
    site.save({"id": "odder", "works": {"w": [1], "$v.": None}, "_lw": {}})
    site.save({"id": "only an id"})

    def through(view, look):
        return [look(lenient_document(each)) for each in site.stores().documents.page("", 9, view)]

    for view, look in [
        (NAMES, lambda document: (document.target, [*document.record_names], document.is_vacant)),
        (BOOKKEEPING, lambda document: (document.pending, document.retired)),
        (View("work", "w"), lambda document: document.readable_results("w")),
    ]:
        assert through(view, look) == through(WHOLE, look)


def test_large_documents_are_all_listed(site):
    for number in range(7):
        site.save({"id": f"t{number}", "ballast": "x" * 3 * 2**20})
    assert site.lw("status", "--plain", "--missing=w").ok().stdout.split() == [
        f"t{n}" for n in range(7)
    ]
    page = json.loads(site.lw("status", "--json", "--limit=4").ok().stdout)
    assert (len(page["targets"]), page["next"]) == (4, "t3")


@pytest.mark.parametrize("seed", range(20))
def test_an_excerpt_of_a_manifest_selects_the_same(seed):
    luck, names = random.Random(seed), ["a", "ab", 'q"\\', "é\n", "x?", "s*", "\udc80"]
    entries = [Entry(name, "dir", 0, 0) for name in names]
    for parent in entries:
        if parent.path.count("/") < 2:
            entries += [Entry(f"{parent.path}/{n}", "dir", 0, 0) for n in luck.sample(names, 3)]
    data = b"".join(encode_manifest(entries, {"path": "},\n]}"}))

    def selected(found, items):
        return with_contents(found, match_items(items, {each.path: True for each in found})[0])

    for _ in range(20):
        paths = ("/".join(luck.choices([*names, "*", "a*"], k=luck.randint(1, 3))) for _ in "12")
        items = [luck.choice(["", "./"]) + path + luck.choice(["", "/", "?"]) for path in paths]
        size = luck.choice([7, 500, 10**6])
        excerpt = excerpt_of((data[n : n + size] for n in range(0, len(data), size)), items)
        assert selected(decode_manifest(excerpt), items) == selected(entries, items)
