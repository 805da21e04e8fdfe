import json

from minio import MinioAdmin
from minio.credentials import StaticProvider

from tests.support.access import make_account
from tests.support.manifests import K8S, job, job_spec_of, render
from tests.support.results import age_replaced_results
from tests.support.sites import ServerSite
from tools.cluster import resource


def test_the_nightly_gc_with_the_least_access_leaves_a_replaced_source(cluster, stores, space):
    own = {"LW_MONGODB_COLLECTION": space.namespace}
    site = ServerSite(stores.directory, stores.settings | own, stores.mongo, stores.s3)
    space.kubectl("patch", "configmap/linkwork", "--patch", json.dumps({"data": own}))
    for text in ("first", "second"):
        site.put("kept", "source", {"x": text})
        site.run("made", f"echo {text} > x", LW_TARGET_ID="kept").ok()
    age_replaced_results(site, "kept", days=2)

    keys = StaticProvider(site.settings["LW_S3_ACCESS_KEY"], site.settings["LW_S3_SECRET_KEY"])
    address = site.settings["LW_S3_ENDPOINT"].removeprefix("http://")
    admin = MinioAdmin(endpoint=address, credentials=keys, secure=False)
    user, password = make_account("gc's", site, admin)
    account = {
        "LW_MONGODB_URI": f"mongodb://{user}:{password}@mongodb.{cluster.namespace}:27017",
        "LW_S3_ACCESS_KEY": user,
        "LW_S3_SECRET_KEY": password,
    }
    space.apply([resource("Secret", "linkwork-gc", stringData=account)])
    space.kubectl("apply", "-k", K8S / "gc")
    space.kubectl("create", "job", "tonight", "--from=cronjob/linkwork-gc")
    space.completes("tonight")

    ((attempt, entry),) = site.document("kept")["_lw"]["retired"].items()
    assert (entry["work"], len(site.object_keys("kept/made/"))) == ("source", 2)
    assert site.lw("cat", "kept", "source", "x", "--attempt", attempt).ok().stdout == "first"


def test_the_shards_of_two_jobs_do_not_mix(stores, space):
    for name, fails in (("halved-a", 1), ("halved-b", 0)):
        made = job(name, f"[ $LW_SHARD_INDEX != {fails} ]", target="halved", shards="2")
        del job_spec_of(made)["backoffLimit"]
        indexed = {"completionMode": "Indexed", "completions": 2, "parallelism": 2}
        job_spec_of(made).update(indexed, backoffLimitPerIndex=0)
        space.apply(render(made, components=["component"]))
        assert space.outcome(name) == "Failed"
    assert list(stores.document("halved")["works"]) == ["w-0"]
    stores.run("next", LW_TARGET_ID="halved", LW_DEPENDS="w").fails(75, "1 of its 2 shards")
