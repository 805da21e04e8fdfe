"""What `lw doctor -n` finds, beside what the API server really does."""

import subprocess

import pytest
import yaml

from linkwork.core.settings.namespace import NO_RULES, NamespaceRules
from linkwork.runners.kubernetes.api import Api
from linkwork.runners.kubernetes.checks import namespace_checks
from linkwork.runners.kubernetes.inject import inject
from linkwork.stores.retry import Retry
from tests.support.manifests import K8S, job, template_of
from tests.support.results import diagnosis
from tools.cluster import IMAGE, KUBECONFIG, resource


@pytest.fixture
def faults(space, monkeypatch):
    def found(fit=NO_RULES, kubeconfig=KUBECONFIG):
        monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
        findings = list(namespace_checks(Api(space.namespace, Retry(5)), fit))
        assert len(findings) >= 8
        return {f.subject: f"{f.state}: {f.text}" for f in findings if f.state != "ok"}

    return found


def test_the_doctor_asks_the_namespace(space, stores):
    def doctor(**settings):
        return stores.lw("doctor", "-n", space.namespace, KUBECONFIG=KUBECONFIG, **settings)

    space.apply([quota({"limits.cpu": "8"})])
    space.wait(lambda: space.get("quota")["items"][0]["status"], "the quota is counted")
    (refused := doctor()).fails(78, "1 check failed")
    assert "LW_CPU_LIMIT" in refused.stdout
    assert diagnosis(doctor(LW_CPU_LIMIT="1").ok())['Secret "linkwork"'][0] == "ok"
    (mistyped := stores.lw("doctor", "-n", "nowhere", KUBECONFIG=KUBECONFIG)).fails(78, "1 check")
    assert "no namespace nowhere" in mistyped.stdout


def test_the_settings(space, faults):
    assert faults() == {}
    space.kubectl("patch", "configmap", "linkwork", "-p", '{"data": {"LW_S3_REGOIN": "x"}}')
    assert "LW_S3_REGION" in faults()["LW_S3_REGOIN"]
    space.kubectl("patch", "configmap", "linkwork", "-p", '{"data": {"LW_S3_REGOIN": null}}')
    space.apply([resource("Secret", "linkwork", stringData={"LW_S3_BUCKET": 'hunter2") /'})])
    (text,) = faults().values()
    assert text.startswith("failed: bad settings: LW_S3_BUCKET must")
    assert "hunter2" not in text

    space.kubectl("delete", "secret", "linkwork")
    found = faults()
    assert found['Secret "linkwork"'].startswith("failed")
    assert "LW_MONGODB_URI is not set" in found["the steps' settings"]


def test_the_rights(space, faults, tmp_path):
    def states():
        return {key: text.partition(":")[0] for key, text in faults(kubeconfig=limited).items()}

    space.kubectl("apply", "-k", K8S / "role")
    config, limited = yaml.safe_load(KUBECONFIG.read_text()), tmp_path / "kubeconfig"
    token = space.kubectl("create", "token", "linkwork-submitter").strip()
    config["users"][0]["user"] = {"token": token}
    limited.write_text(yaml.safe_dump(config))
    unread = dict.fromkeys(['Secret "linkwork"', "the steps' settings", "quotas"], "warning")
    space.wait(lambda: states() == unread, "the Role is all that the caller needs")

    space.kubectl("delete", "rolebinding", "linkwork-submitter")
    space.wait(lambda: states().get("rights to jobs") == "failed", "the Role is gone")
    assert states()["rights to events"] == "warning"


def quota(hard):
    return resource("ResourceQuota", "rule", spec={"hard": hard})


def limit_range(kind="Container", **rule):
    return resource("LimitRange", "rule", spec={"limits": [{"type": kind, **rule}]})


@pytest.mark.parametrize(
    ("rules", "fit", "phrase"),
    [
        ([quota({"limits.cpu": "8"})], NO_RULES, "LW_CPU_LIMIT"),
        ([quota({"limits.cpu": "8"})], NamespaceRules(1000), None),
        ([quota({"limits.cpu": "8"}), limit_range(default={"cpu": "1"})], NO_RULES, None),
        ([quota({"limits.memory": "1Gi", "cpu": "1"})], NO_RULES, "limits.memory is 1Gi"),
        ([limit_range(max={"memory": "1Gi"})], NO_RULES, "allows 1Gi"),
        ([limit_range("Pod", max={"memory": "1Gi"})], NO_RULES, "allows 1Gi"),
        ([limit_range(max={"cpu": "500m"})], NamespaceRules(1000), "LW_CPU_LIMIT"),
        ([limit_range(min={"memory": "200Mi"})], NO_RULES, "demands 200Mi"),
        ([limit_range(default={"cpu": "50m"})], NO_RULES, "below their request"),
        ([limit_range(maxLimitRequestRatio={"memory": "4"})], NO_RULES, "4 times"),
        ([limit_range(max={"memory": "2Gi", "cpu": "2"})], NO_RULES, None),
    ],
)
def test_it_foretells_what_admission_does(space, faults, rules, fit, phrase):
    space.apply(rules)
    space.wait(lambda: all(q["status"] for q in space.get("quota")["items"]), "quotas are counted")
    space.wait(lambda: space.get("serviceaccounts")["items"], "pods have an account")
    modest = {"resources": {"limits": {"cpu": "200m", "memory": "256Mi"}}}
    pod = inject(template_of(job("p", main=modest)), IMAGE, fit)
    tried = subprocess.run(
        [*space.command, "create", "--dry-run=server", "-f-"],
        input=yaml.safe_dump(resource("Pod", "p", spec=pod["spec"])).encode(),
        capture_output=True,
    )

    said = " ".join(faults(fit).values())
    assert bool(tried.returncode) == said.startswith("failed") == bool(phrase), tried.stderr
    assert (phrase or "") in said
