"""Stand-ins for AWS, GCS, R2 and an ingress, before a real MinIO."""

import base64
import hashlib
import re
import socketserver
from dataclasses import replace

import pytest

from linkwork.core.errors import BadConfig, Occupied, Transient
from tests.integration.test_logs import log_of, until
from tests.integration.test_store_contract import body
from tests.support import hosted
from tests.support.faults import error, inject
from tests.support.hosted import query_of, refusal, region_of
from tests.support.proxies import Proxy, Reply, S3Proxy
from tests.support.results import assert_only_named_objects_remain, collect_all, diagnosis
from tests.support.sites import ServerSite
from tests.support.waiting import wait_until
from tools.servers import MinioServer

BIG = "truncate -s 17M big; echo small > small"
SSE, KMS_KEY = "x-amz-server-side-encryption", "x-amz-server-side-encryption-aws-kms-key-id"


@pytest.fixture
def site(servers, s3_proxy):
    servers.settings |= s3_proxy.settings
    return servers


def assert_refused_before_the_program(site, *phrases, **settings):
    before = site.snapshot()
    run = site.run("w", "echo ran", **settings)
    run.fails(78, *phrases)
    assert (run.stdout, site.snapshot()) == ("", before)


def test_empty_pages_hide_nothing(site, s3_proxy):
    s3_proxy.handle = hosted.full_of_delete_markers
    names = [str(number) for number in range(10)]
    site.add_plain_record("plain", dict.fromkeys(names, b"x"))
    assert sorted(path.name for path in (site.inputs("plain=*") / "plain").iterdir()) == names

    url = f"s3://{site.bucket}/song/plain/"
    site.lw("put", "--target=t", "--work=linked", "--version=1", url).ok()
    linked = site.inputs("linked=*", LW_TARGET_ID="t") / "linked/plain"
    assert sorted(path.name for path in linked.iterdir()) == names

    for _ in range(2):
        site.run("w", f"touch {' '.join(names)}; echo said", LW_KEEP_LOGS="true").ok()
    assert log_of(site) == b"said\n"
    site.lw("verify", "song", "w").ok()
    collect_all(site).ok()
    assert site.object_keys("song/w/") == site.object_keys(site.record("w")["prefix"])


@pytest.mark.parametrize("tokens", [["same"], ["a", "b"], [""]])
def test_a_token_that_never_advances(site, s3_proxy, tokens):
    s3_proxy.handle = lambda _: hosted.empty_page(tokens[len(s3_proxy.requests) % len(tokens)])
    with pytest.raises(Transient, match="does not advance"):
        site.stores().objects.page("t/", "")
    assert len(s3_proxy.requests) <= 3


def test_a_store_that_ignores_where_to_start(site, s3_proxy):
    for name in "ab":
        site.put_object(f"t/{name}", b"x")
    first = {"list-type": "2", "max-keys": "1"}
    s3_proxy.handle = lambda request: hosted.forward_as(request, query=first)
    with pytest.raises(Transient, match="does not advance"):
        site.stores().objects.page("t/", "t/a")


def only_in(region, reply):
    return lambda request: request.forward() if region_of(request) == region else reply


def opt_in(words, headers=None):
    message = f"The {words} location constraint is incompatible for the region specific endpoint"
    return refusal(400, "IllegalLocationConstraintException", message, headers)


@pytest.mark.parametrize(
    ("guess", "region", "reply"),
    [
        (None, "af-south-1", opt_in("af-south-1")),
        (None, "af-south-1", opt_in("other", {"x-amz-bucket-region": "af-south-1"})),
        ("af-south-1", "us-east-1", opt_in("unspecified")),
        ("eu-west-1", "af-south-1", opt_in("af-south-1")),
        ("eu-west-1", "us-east-1", refusal(400, "InvalidRegionName")),
        ("cn-north-1", "us-east-1", refusal(403, "InvalidAccessKeyId")),
    ],
)
def test_a_wrong_region_is_left_at_once(site, s3_proxy, guess, region, reply):
    s3_proxy.handle = only_in(region, reply)
    assert site.run("w", "touch x", AWS_REGION=guess, LW_RETRY_FOR="0").ok().warnings == ""
    first, *rest = map(region_of, s3_proxy.requests)
    assert (first, set(rest)) == (guess or "us-east-1", {region})


def test_a_region_that_is_set_is_kept(site, s3_proxy):
    s3_proxy.handle = only_in("af-south-1", opt_in("af-south-1"))
    assert_refused_before_the_program(site, "af-south-1", "LW_S3_REGION", LW_S3_REGION="eu-west-1")


def test_a_cluster_that_reaches_only_its_own_region(site, s3_proxy):
    s3_proxy.handle = only_in("eu-west-1", None)
    site.run("w", "touch x", AWS_DEFAULT_REGION="eu-west-1", LW_RETRY_FOR="0").ok()
    assert set(map(region_of, s3_proxy.requests)) == {"eu-west-1"}


@pytest.fixture(scope="module")
def minio_with_kms(in_memory):
    key = f"lab:{base64.b64encode(bytes(range(32))).decode()}"
    with MinioServer(in_memory / "kms", MINIO_KMS_SECRET_KEY=key) as server:
        yield server


@pytest.mark.parametrize(
    ("settings", "demanded"),
    [
        ({"LW_S3_SSE": "AES256"}, {SSE: "AES256"}),
        ({"LW_S3_SSE_KMS_KEY": "lab"}, {SSE: "aws:kms", KMS_KEY: "lab"}),
    ],
)
def test_a_bucket_that_demands_encryption(tmp_path, mongod, minio_with_kms, settings, demanded):
    def policy(request):
        query = query_of(request)
        begins_an_object = "uploads" in query or (request.method == "PUT" and not query)
        sent = {name: value for name, value in request.headers.items() if name.startswith(SSE)}
        if begins_an_object:
            return request.forward() if sent == demanded else refusal(403, "AccessDenied")
        return refusal(400, "InvalidArgument") if sent else request.forward()

    with (
        ServerSite.fresh(tmp_path, mongod, minio_with_kms) as site,
        S3Proxy(minio_with_kms.port) as proxy,
    ):
        proxy.handle = policy
        site.settings |= proxy.settings
        assert_refused_before_the_program(site, "demands encryption", "LW_S3_SSE")
        assert_refused_before_the_program(site, "LW_S3_SSE_KMS_KEY", LW_S3_SSE_KMS_KEY="other")
        site.run("w", BIG, **settings).ok()
        site.lw("verify", "--read").ok()
        stored = [
            site.s3.stat_object(bucket_name=site.bucket, object_name=key)
            for key in site.object_keys()
        ]
        assert [each.metadata[SSE] for each in stored] == [demanded[SSE]] * 3
        assert demanded[SSE] in diagnosis(site.lw("doctor", **settings).ok())["encryption"][1]
        (doctor := site.lw("doctor")).fails(78)
        assert "LW_S3_SSE" in diagnosis(doctor)["S3 write"][1]


def test_a_key_that_does_not_exist(tmp_path, mongod, minio_with_kms):
    with ServerSite.fresh(tmp_path, mongod, minio_with_kms) as site:
        assert_refused_before_the_program(site, "LW_S3_SSE_KMS_KEY", LW_S3_SSE_KMS_KEY="absent")


def test_a_store_that_cannot_encrypt(site):
    assert_refused_before_the_program(site, "501", "LW_S3_SSE", LW_S3_SSE="AES256")


def test_object_lock_gets_its_checksums(site, s3_proxy):
    def locked(request):
        if request.method == "PUT" and "Content-MD5" not in request.headers:
            message = "Content-MD5 OR x-amz-checksum- HTTP header is required for Put Part requests"
            return refusal(400, "InvalidRequest", f"{message} with Object Lock parameters")
        reply = request.forward()
        return replace(reply, headers=reply.headers | {"Server": "AmazonS3"})

    s3_proxy.handle = locked
    assert site.run("w", BIG, LW_RETRY_FOR="0").ok().warnings == ""
    site.lw("verify", "--read").ok()
    assert_only_named_objects_remain(site)


def test_object_lock_that_hangs_up_before_it_can_be_heard(site, s3_proxy):
    s3_proxy.handle = lambda request: (
        None
        if request.method == "PUT" and "Content-MD5" not in request.headers
        else request.forward()
    )
    site.run("w", BIG, LW_RETRY_FOR="8").ok()
    site.lw("verify", "--read").ok()


def test_a_store_that_checks_sha256_is_spared_the_md5(site, s3_proxy):
    site.run("w", BIG).ok()
    summed = [request.path for request in s3_proxy.requests if "Content-MD5" in request.headers]
    assert [path.rpartition("/")[2] for path in summed] == ["probe"]


def test_the_probe_is_taken_back_from_a_store_that_checks_nothing(site, s3_proxy):
    def trusting(request):
        md5 = base64.b64encode(hashlib.md5(request.body).digest()).decode()
        return hosted.forward_as(replace(request, headers=request.headers | {"Content-MD5": md5}))

    probes = inject(s3_proxy, trusting, "PUT", "probe")
    site.stores().objects.check_writable("t/w/a/")
    assert (probes[0].reply.status, site.object_keys()) == (200, [])


def test_an_ingress_that_limits_the_body(site, s3_proxy):
    too_large = Reply(413, b"<html><h1>413 Request Entity Too Large</h1></html>")
    s3_proxy.handle = lambda request: too_large if len(request.body) > 2**20 else request.forward()
    run = site.run("w", "truncate -s 3M x")
    run.fails(78, "413", "3.0 MiB", "at least 16 MiB", "proxy-body-size")


class HastyIngress(socketserver.StreamRequestHandler):
    def handle(self):
        b"".join(iter(self.rfile.readline, b"\r\n"))
        self.wfile.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")


def test_an_ingress_that_hangs_up_without_reading_the_body(servers):
    with Proxy(None, HastyIngress) as ingress:
        objects = servers.stores(LW_S3_ENDPOINT=f"http://{ingress.address}").objects
        with pytest.raises(BadConfig, match="at least 20 MiB"):
            objects.put("t/x", body(bytes(20 * 2**20)))


def test_gcs_with_every_first_reply_lost(site, s3_proxy):
    s3_proxy.handle = hosted.losing_each_first_reply(hosted.gcs(site), ("PUT", "POST", "DELETE"))
    for _ in range(2):
        site.run("w", f"{BIG}; mkdir d; touch d/f", LW_OUTPUTS="d/").ok()
    collect_all(site).ok()
    assert {403, 404} <= {request.reply.status for request in s3_proxy.requests if request.reply}
    assert_only_named_objects_remain(site)
    site.lw("verify", "--read").ok()


def test_gcs_does_not_pass_other_bytes_for_ours(site, s3_proxy):
    s3_proxy.handle, objects = hosted.gcs(site), site.stores().objects
    objects.put("t/x", body(b"first"))
    with pytest.raises(Occupied):
        objects.put("t/x", body(b"other"))


def test_gcs_keeps_a_growing_log_and_checkpoints(site, s3_proxy):
    s3_proxy.handle = hosted.gcs(site)
    gates = [site.directory / name for name in "ab"]
    stage = 'echo {0} | tee "$LW_CHECKPOINT_DIR/n"; {1}; '
    script = 'cat "$LW_CHECKPOINT_DIR/n" 2> /dev/null && exit; '
    script += "".join(stage.format(gate.name, until(gate)) for gate in gates) + "echo c; exit 3"
    settings = {"LW_KEEP_LOGS": "true", "LW_CHECKPOINT": "0.4"}
    run, follower = site.run("w", script, **settings), site.lw("logs", "song", "w", "--follow")
    for saves, gate in enumerate(gates, 1):
        wait_until(lambda g=gate: f"{g.name}\n" in follower.stdout, "the line is followed")
        wait_until(lambda n=saves: run.stderr.count("saved a checkpoint") == n, "it is saved")
        gate.touch()
    run.fails(3)
    assert run.warnings == ""
    assert follower.ok().output == log_of(site) == b"a\nb\nc\n"
    assert site.run("w", script, **settings).ok().stdout == "b\n"


def test_r2_loses_a_client(site, s3_proxy):
    spoiled = inject(s3_proxy, error(400, "ClientDisconnect"), "PUT", "/files/", times=2)
    site.run("w", "echo x > x").ok()
    assert (len(spoiled), site.read("w", "x")) == (2, b"x\n")


def test_each_request_is_logged_at_debug_level(site, s3_proxy):
    inject(s3_proxy, lambda request: None, "PUT", "/small")
    run = site.run("w", BIG, LW_LOG_LEVEL="debug").ok()
    lines = [line for line in run.events("debug") if line.startswith("S3")]
    assert len(lines) == len(s3_proxy.requests)
    small = rf'S3 answered PUT "{site.record("w")["prefix"]}files/small" with (\w+) in [\d.]+ ms'
    assert re.findall(small, "\n".join(lines)) == ["nothing", "200"]
    assert site.settings["LW_S3_ACCESS_KEY"] not in run.stderr
    assert site.run("w").ok().events("debug") == []
