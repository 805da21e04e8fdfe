"""Which cluster `lw submit` asks, and as whom. The stand-in only says what token it saw."""

import json

import pytest
import yaml

from tests.support.processes import LW, Process
from tests.support.proxies import Reply, S3Proxy

PLUGIN_REPLY = json.dumps({"status": {"token": "from-plugin"}})


@pytest.fixture
def write_config(tmp_path):
    def refuse(request):
        return Reply(403, json.dumps({"message": request.headers["Authorization"]}).encode())

    def write(name, user, current=""):
        config = {
            "current-context": current,
            "clusters": [{"name": name, "cluster": {"server": f"http://{api.address}"}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "users": [{"name": name, "user": user}],
        }
        (tmp_path / name).write_text(yaml.safe_dump(config))
        return tmp_path / name

    with S3Proxy(upstream_port=None) as api:
        api.handle = refuse
        yield write


def test_several_files(embedded, write_config):
    files = [write_config("a", {"token": "one"}, "b"), write_config("b", {"token": "two"}, "a")]
    run = embedded.lw("submit", "w", "t", KUBECONFIG=f"/absent:{files[0]}:{files[1]}:")
    run.fails(78, "Bearer two")


@pytest.mark.parametrize(
    ("command", "phrase"), [("echo", "Bearer from-plugin"), ("absent", "exec plugin")]
)
def test_an_exec_plugin(embedded, write_config, command, phrase):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": command}
    path = write_config("a", {"exec": plugin | {"args": [PLUGIN_REPLY]}}, "a")
    embedded.lw("submit", "w", "t", KUBECONFIG=path).fails(78, phrase)


def test_in_a_pod_kubeconfig_comes_before_the_service_account(embedded, write_config):
    in_a_pod = """
        mount -t tmpfs none /var/run
        mkdir -p "$1"; echo own > "$1/token"; echo default > "$1/namespace"
        exec "$0" submit w t
    """
    own = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "1"}
    own["KUBECONFIG"] = write_config("a", {"token": "named"}, "a")
    account = "/var/run/secrets/kubernetes.io/serviceaccount"
    command = ["unshare", "-rm", "sh", "-ec", in_a_pod, LW, account]
    Process(command, embedded.settings | own).fails(78, "Bearer named")
