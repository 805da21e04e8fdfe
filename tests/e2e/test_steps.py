"""Steps that succeed, in a namespace that enforces the restricted level."""

import json

import pytest
import trustme

from tests.support.manifests import K8S, as_cronjob, job, pod_of, render
from tools.cluster import IMAGE, call, endings, statuses

ALONE = r"""
#include <stdio.h>
int main(void) { return fputs("alone", fopen("/lw/out/artifacts/x", "w")) < 0; }
"""
OVER_TLS = """
import http.server, os, pathlib, ssl, threading
from linkwork.core.settings.stores import S3Keys, S3Settings
from linkwork.stores.s3.objects import S3Objects

os.makedirs("/tmp/bucket")
os.chdir("/tmp")
files = {"ca": os.environ["CA"], "served": os.environ["SERVED"], "bucket/key": "trusted"}
for name, text in files.items():
    pathlib.Path(name).write_text(text)
server = http.server.HTTPServer(("127.0.0.1", 9000), http.server.SimpleHTTPRequestHandler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("served")
server.socket = context.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()

os.environ["SSL_CERT_FILE"] = "ca"
settings = S3Settings("bucket", "https://127.0.0.1:9000", "here", True, S3Keys("a", "s", None))
print(S3Objects(settings, 60).get("key").decode())
"""


def artifact(stores, target, name, work="w"):
    return stores.get_object(f"{stores.record(work, target)['prefix']}files/{name}").decode()


def test_the_namespace_refuses_a_pod_that_is_not_restricted(cluster):
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        cluster.kubectl("run", "root", "--image=busybox:1.36", "--dry-run=server")


def test_the_image():
    config = json.loads(call("docker", "inspect", IMAGE))[0]["Config"]
    assert config["User"] == "65532:65532"
    assert IMAGE.endswith(config["Labels"]["org.opencontainers.image.version"])
    verbose = "python -v -c 'import linkwork.cli.publish, linkwork.stores.s3.objects' 2>&1"
    imports = call("docker", "run", "--rm", "--read-only", "--entrypoint=sh", IMAGE, "-c", verbose)
    loaded = [line for line in imports.splitlines() if line.startswith("# code object from")]
    assert loaded
    assert all(line.endswith(".pyc'") for line in loaded)


def test_the_example_chain(cluster, stores):
    cluster.kubectl("apply", "-k", K8S / "examples/pipeline")
    for step in ("write", "count", "report"):
        cluster.completes(step)

    assert artifact(stores, "poem", "report.txt", "report") == "poem says link 3 times\n"
    assert stores.document("poem")["metadata"]["count"] == {"words": 9}
    (read,) = stores.record("report", "poem")["inputs"]
    assert read["attempt"] == stores.record("count", "poem")["attempt"]


def test_a_cronjob(cluster, stores):
    cluster.apply(render(as_cronjob(job("nightly", "echo tick > x"))))
    cluster.wait(
        lambda: cluster.get("cronjob", "nightly")["status"].get("lastSuccessfulTime"), "it has run"
    )
    cluster.kubectl("delete", "cronjob", "nightly")
    assert artifact(stores, "nightly", "x") == "tick\n"


def test_the_plain_pod_template(cluster, stores):
    cluster.kubectl("apply", "-f", K8S / "examples/plain/job.yaml")
    cluster.completes("plain")
    assert artifact(stores, "greeting", "hello.txt", "greet") == "hello from greeting\n"


def test_a_scratch_image(cluster, stores, tmp_path):
    call("cc", "-static", "-o", tmp_path / "alone", "-x", "c", "-", stdin=ALONE)
    (tmp_path / "Dockerfile").write_text("FROM scratch\nCOPY alone /\n")
    call("docker", "build", "--tag", "linkwork-test-scratch:1", tmp_path)
    cluster.load("linkwork-test-scratch:1")

    main = {"image": "linkwork-test-scratch:1", "command": ["/alone"]}
    cluster.apply(render(job("scratch", main=main)))
    cluster.completes("scratch")
    assert artifact(stores, "scratch", "x") == "alone"


def test_another_user_who_writes_private_files(cluster, stores):
    script = "umask 077; id -u > x; mkdir -p d/e; touch d/e/f; echo {} > ../metadata.json"
    made = job("private", script, outputs="d/")
    pod_of(made)["securityContext"]["runAsUser"] = 4321
    cluster.apply(render(made))
    cluster.completes("private")
    assert artifact(stores, "private", "x") == "4321\n"
    assert stores.record("w", "private")["artifacts"] == ["d/", "x"]


def test_a_step_waits_for_its_dependency_by_retrying(cluster, stores):
    script = 'cp "$LW_INDIR/artifacts/first/x" y'
    cluster.apply(render(job("early", script, retries=4, depends="first=x")))
    pod = cluster.wait(
        lambda: next((p for p in cluster.pods("early") if p["status"]["phase"] == "Failed"), None),
        "the first pod fails",
    )
    code, message = endings(pod)["lw-prepare"]
    assert (code, '"first" has no result' in message) == (75, True)
    assert "waiting" in statuses(pod)["main"]["state"]

    stores.run("first", "echo ready > x", LW_TARGET_ID="early").ok()
    cluster.completes("early")
    assert artifact(stores, "early", "y") == "ready\n"


def test_main_finds_no_secret(cluster, stores):
    script = """
        env > seen
        cat /proc/[0-9]*/environ >> seen 2>/dev/null || true
        cut -d ' ' -f 2 /proc/mounts | grep -vE '^/($|proc|sys|dev)' > mounts
        find $(cat mounts) -type f ! -name seen -exec cat {} + | strings >> seen
    """
    target = "$(LW_S3_SECRET_KEY) `id`"
    cluster.apply(render(job("curious", script, target=target, pass_env="*")))
    cluster.completes("curious")

    seen = artifact(stores, target, "seen")
    assert f"LW_TARGET_ID={target}" in seen
    assert "HOSTNAME=curious" in seen
    assert not [
        value for value in (*cluster.secret().values(), "dev-mongodb-password") if value in seen
    ]
    mounts = artifact(stores, target, "mounts").split()
    assert {path for path in mounts if not path.startswith("/etc/")} == {
        "/lw/in",
        "/lw/out",
        "/lw/control",
    }


def test_the_image_trusts_a_ca_that_plain_openssl_made(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    request = ["openssl", "req", "-x509", "-newkey=rsa:2048", "-nodes", "-subj=/CN=private"]
    call(*request, "-keyout", key, "-out", certificate)
    authority = trustme.CA.from_pem(certificate.read_bytes(), key.read_bytes())
    served = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes().decode()
    files = [f"--env=CA={certificate.read_text()}", f"--env=SERVED={served}"]
    said = call("docker", "run", "--rm", *files, "--entrypoint=python", IMAGE, "-c", OVER_TLS)
    assert said == "trusted\n"


def test_a_file_of_6_gib_under_a_limit_of_256_mib(cluster, stores):
    limited = {"resources": {"limits": {"memory": "256Mi"}}}
    (made,) = render(job("huge", "truncate -s 6G x"))
    pod_of(made)["containers"][1] |= limited
    cluster.apply([made])
    cluster.completes("huge")
    assert pod_of(cluster.get("job", "huge"))["containers"][1]["name"] == "lw-publish"
    key = stores.record("w", "huge")["prefix"] + "files/x"
    assert stores.s3.stat_object(bucket_name=stores.bucket, object_name=key).size == 6 * 2**30
    stores.delete_object(key)
