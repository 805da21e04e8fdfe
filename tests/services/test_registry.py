"""`lw inject` against docker-registry, a stand-in that hands out tokens, and Helm."""

import base64
import json
import os

import pytest
import trustme
import yaml

from linkwork.runners.kubernetes.registry import read_registry_image
from tests.support.images import Images, helm_with_plugin
from tests.support.manifests import job, pod_of
from tests.support.processes import LW, Process
from tests.support.proxies import Reply, S3Proxy
from tools.servers import Registry, free_port

WRAPPER = "/lw/control/lw-wrap"
LOGIN = ("reader", "hunter2")
BASIC = base64.b64encode(":".join(LOGIN).encode()).decode()
HTPASSWD = "reader:$2b$04$aUYuIb2LfbJwCJvSldv.oeWkLfZiYjjiQCosCYxaABaw139w9ftT6"


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as server:
        yield server


@pytest.fixture
def inject(tmp_path):
    def start(image, spec=None, **settings):
        step = job("j", main={"image": image, "command": None})
        pod_of(step).update(spec or {})
        return Process([LW, "inject"], {"HOME": tmp_path} | settings, yaml.safe_dump(step).encode())

    return start


def program_from(run):
    made = pod_of(yaml.safe_load(run.ok().stdout))["containers"][0]
    return made["image"], made["command"][1:] + made.get("args", [])


def pushed(url, name, **options):
    images = Images()
    top = images.image(Entrypoint=["align"], Cmd=["--fast"])
    images.push(url, name, top, **options)
    return top["digest"]


def test_by_tag_and_by_digest(registry, inject):
    digest, name = pushed(f"http://{registry.address}", "a/b"), f"{registry.address}/a/b"
    assert program_from(inject(f"{name}:1")) == (f"{name}:1@{digest}", ["align", "--fast"])
    assert program_from(inject(f"{name}:gone@{digest}"))[0] == f"{name}:gone@{digest}"
    inject(name).fails(78, 'Job "j"', "containers[main].image", "404", "a command")


def test_an_identity_follows_the_tag_and_holds_that_of_each_architecture(registry):
    def read(*architectures):
        images = Images()
        made = [images.image(each, Env=[f"FOR={each}"]) for each in architectures]
        top = images.index(*made) if len(made) > 1 else made[0]
        images.push(f"http://{registry.address}", "moving", top)
        image = read_registry_image(name := f"{registry.address}/moving:1")
        assert image.pinned == f"{name}@{top['digest']}"
        assert read_registry_image(name) is image  # by the digest alone
        return set(image.identity.split("+"))

    assert read("amd64") < read("amd64", "arm64") == read("amd64") | read("arm64")


def test_an_index_is_pinned_whole(registry, inject):
    def push(name, on_arm):
        images = Images()
        both = images.image(Entrypoint=["x"]), images.image("arm64", Entrypoint=[on_arm])
        top = images.index(images.image("unknown", "unknown"), *both)
        images.push(f"http://{registry.address}", name, top)
        return f"{registry.address}/{name}:1", top["digest"]

    def on(architecture):
        return {"nodeSelector": {"kubernetes.io/arch": architecture}}

    image, digest = push("alike", "x")
    assert program_from(inject(image)) == (f"{image}@{digest}", ["x"])
    image, digest = push("unlike", "y")
    inject(image).fails(78, "kubernetes.io/arch")
    assert program_from(inject(image, on("arm64"))) == (f"{image}@{digest}", ["y"])
    inject(image, on("s390x")).fails(78, "linux/s390x")


def test_a_registry_that_is_down_and_a_name_that_is_none(inject):
    inject(f"127.0.0.1:{free_port()}/a:1").fails(69, 'Job "j"', "cannot be reached")
    inject("Not A Name").fails(78, "not the name of an image")


def test_a_private_ca_and_dockers_credentials(tmp_path, inject):
    authority = trustme.CA()
    ca, pem, users = (str(tmp_path / name) for name in ("ca.crt", "server.pem", "users"))
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    (tmp_path / "users").write_text(HTPASSWD)
    helper = tmp_path / "docker-credential-test"
    helper.write_text("""#!/bin/sh\ncat >&2; echo '{"Username": "reader", "Secret": "hunter2"}'""")
    helper.chmod(0o755)
    sections = {"http": {"tls": {"certificate": pem, "key": pem}}}
    sections["auth"] = {"htpasswd": {"realm": "test", "path": users}}

    def run(**config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        path = f"{tmp_path}:{os.environ['PATH']}"
        return inject(image, DOCKER_CONFIG=tmp_path, SSL_CERT_FILE=ca, PATH=path)

    with Registry(tmp_path / "registry", **sections) as private:
        host, image = private.address, f"{private.address}/a:1"
        expected = f"{image}@{pushed(f'https://{host}', 'a', auth=LOGIN, verify=ca)}"
        inject(image).fails(78, "SSL_CERT_FILE")
        run().fails(78, "401", "docker login")
        run(credsStore="absent").fails(78, "credential helper")
        assert program_from(run(auths={f"https://{host}": {"auth": BASIC}}))[0] == expected
        assert program_from(run(credHelpers={host: "test"}))[0] == expected


def test_a_registry_that_hands_out_tokens(registry, inject, tmp_path):
    def handle(request):
        shown = request.headers.get("Authorization")
        if request.path.startswith("/token"):
            is_allowed = "public" in request.path or shown == f"Basic {BASIC}"
            return Reply(200, b'{"token": "issued"}') if is_allowed else Reply(401)
        if shown == "Bearer issued":
            return request.forward()
        scope = f"repository:{request.path.split('/')[2]}:pull"
        challenge = f'Bearer realm="http://{front.address}/token",service="s",scope="{scope}"'
        return Reply(401, headers={"WWW-Authenticate": challenge})

    for name in ("public", "private"):
        digest = pushed(f"http://{registry.address}", name)
    with S3Proxy(registry.port) as front:
        front.handle = handle
        assert program_from(inject(f"{front.address}/public:1"))[0].endswith(digest)
        refused = inject(f"{front.address}/private:1")
        assert refused.fails(78, "docker login")
        assert len(refused.stderr.splitlines()) == 1

        (tmp_path / "config.json").write_text(
            json.dumps({"auths": {front.address: {"auth": BASIC}}})
        )
        run = inject(f"{front.address}/private:1", DOCKER_CONFIG=tmp_path, LW_LOG_LEVEL="debug")
        assert program_from(run)[0].endswith(digest)
        assert run.events("debug")
        assert not [secret for secret in (BASIC, "hunter2", "issued") if secret in run.stderr]


def test_helm_runs_it_as_a_post_renderer(registry, tmp_path):
    digest, image = pushed(f"http://{registry.address}", "chart"), f"{registry.address}/chart:1"
    helm = helm_with_plugin(tmp_path, LW_IMAGE="own:1")

    beside, step = yaml.safe_load_all(helm("template", "s1", f"--set=image={image}").ok().stdout)
    aligner, sidecar = pod_of(step)["containers"]
    assert beside["data"] == {"answer": "no", "size": "1e3"}
    assert (aligner["image"], aligner["command"]) == (f"{image}@{digest}", [WRAPPER, "align"])
    assert sidecar["image"] == "own:1"

    refused = helm("template", "s1", f"--set=image={image}-absent")
    assert refused.wait() != 0
    assert "containers[aligner].image" in refused.stderr
