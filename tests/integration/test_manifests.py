"""What Kustomize makes of the manifests. No cluster is needed."""

import re
import shutil
import tomllib

import kubernetes_validate
import pytest
import yaml

from tests.support.manifests import (
    K8S,
    as_cronjob,
    job,
    job_spec_of,
    kustomize,
    pod_of,
    render,
    template_of,
)
from tools.programs import ROOT

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
OUR_IMAGE = r"(?:linkwork|linkwork-cluster|quicklook|quicklook-viewer|variants)"
BUILDS = [
    str(path.parent.relative_to(K8S))
    for path in sorted(K8S.rglob("kustomization.yaml"))
    if yaml.safe_load(path.read_text())["kind"] == "Kustomization"
]


def validate(resources):
    assert resources
    for resource in resources:
        kubernetes_validate.validate(resource, "1.34", strict=True)


def names(items):
    return [item["name"] for item in items]


@pytest.fixture(params=["Job", "CronJob"])
def step(request):
    made = job("step", main={"env": [{"name": "OWN", "value": "1"}], "args": ["more"]})
    pod = pod_of(made)
    pod["initContainers"] = [{"name": name, "image": "busybox:1.36"} for name in ("one", "two")]
    pod["containers"].insert(0, {"name": "helper", "image": "busybox:1.36"})
    pod["volumes"] = [{"name": "own", "emptyDir": {}}]
    return made if request.param == "Job" else as_cronjob(made)


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.slow
def test_every_build_fits_the_kubernetes_schema_and_names_this_version(build):
    validate(built := kustomize(K8S / build))
    tags = re.findall(rf"image: (?:\S*/)?{OUR_IMAGE}(?::(\S+))?$", yaml.safe_dump(built), re.M)
    assert set(tags) <= {VERSION}


def test_the_plain_template_fits_the_schema():
    validate([yaml.safe_load((K8S / "examples/plain/job.yaml").read_text())])


@pytest.mark.parametrize(
    ("path", "before"),
    [
        ("k8s/version/kustomization.yaml", "&version "),
        ("k8s/component/pod.yaml", " linkwork:"),
        ("k8s/examples/plain/job.yaml", " linkwork:"),
        ("k8s/helm-plugin/plugin.yaml", "\nversion: "),
        ("examples/quicklook/linkwork.yaml", " quicklook:"),
        ("examples/variants/linkwork.yaml", " variants:"),
    ],
)
def test_a_file_that_must_spell_the_version_has_that_of_pyproject_once(path, before):
    assert re.findall(rf"{before}([\w.]+)", (ROOT / path).read_text()) == [VERSION]


def test_the_changelog_begins_with_this_version():
    assert re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[0] == VERSION


def test_a_step_is_wrapped_and_keeps_what_is_its_own(step):
    (wrapped,) = render(step)
    validate([wrapped])
    pod = pod_of(wrapped)
    main = pod["containers"][0]

    assert names(pod["initContainers"]) == ["one", "two", "lw-prepare"]
    assert names(pod["containers"]) == ["main", "lw-publish", "helper"]
    assert main["command"] == ["/lw/control/lw-wrap", *pod_of(step)["containers"][1]["command"]]
    assert (main["args"], main["image"]) == (["more"], "busybox:1.36")
    assert "OWN" in names(main["env"])
    assert "own" in names(pod["volumes"])
    annotations = template_of(wrapped)["metadata"]["annotations"]
    assert annotations["kubectl.kubernetes.io/default-container"] == "main"


def test_only_our_containers_get_the_stores(step):
    pod = pod_of(render(step)[0])
    ours = [each for each in pod["initContainers"] + pod["containers"] if "envFrom" in each]
    assert names(ours) == ["lw-prepare", "lw-publish"]
    assert all(each["resources"]["limits"]["memory"] for each in ours)
    assert "lw-state" not in names(pod["containers"][0]["volumeMounts"])


def test_a_second_pass_changes_nothing(step):
    once = render(step)
    assert render(*once) == once


def test_a_job_without_the_label_is_left_alone(step):
    del step["metadata"]["labels"]
    assert render(step) == [step]


@pytest.mark.parametrize(
    ("spoil", "hint"),
    [
        (lambda step: pod_of(step)["containers"][1].update(name="app"), "command"),
        (lambda step: pod_of(step)["containers"][1].pop("command"), "command"),
        (lambda step: pod_of(step).update(restartPolicy="OnFailure"), "restartPolicy"),
        (lambda step: pod_of(step)["containers"][1]["env"][0].update(name="LW_TIMEOUT"), "env"),
        (lambda step: template_of(step).pop("metadata"), "linkwork/work"),
        (lambda step: job_spec_of(step).update(podFailurePolicy={"rules": []}), "podFailurePolicy"),
        (lambda step: step.update(apiVersion="apps/v1", kind="Deployment"), "wraps-only-Jobs"),
    ],
)
@pytest.mark.slow
def test_what_cannot_be_wrapped_fails_the_build(step, spoil, hint):
    spoil(step)
    with pytest.raises(ValueError, match=hint):
        render(step)


@pytest.mark.parametrize("order", [1, -1])
def test_the_failure_policy_spares_the_programs_own_codes(step, order):
    (wrapped,) = render(step, components=["component", "failure-policy"][::order])
    ignore, *fail = job_spec_of(wrapped)["podFailurePolicy"]["rules"]
    assert (ignore["action"], ignore["onPodConditions"][0]["type"]) == (
        "Ignore",
        "DisruptionTarget",
    )
    assert [rule["onExitCodes"]["containerName"] for rule in fail] == ["lw-prepare", "lw-publish"]


def test_the_production_overlay_on_a_users_step(step, tmp_path):
    overlay = shutil.copytree(K8S, tmp_path / "k8s") / "overlays/production"
    (overlay / "step.yaml").write_text(yaml.safe_dump(step))
    kustomization = overlay / "kustomization.yaml"
    kustomization.write_text(
        kustomization.read_text().replace("../../examples/pipeline", "step.yaml")
    )

    validate(built := kustomize(overlay))
    pod = pod_of(next(resource for resource in built if resource["kind"] == step["kind"]))
    assert names(pod["initContainers"]) == ["one", "two", "lw-prepare"]
    assert names(pod["containers"])[0] == "main"
    for ours in (pod["initContainers"][-1], pod["containers"][1]):
        assert ours["image"].startswith("registry.example.com/linkwork:")
        assert "SSL_CERT_FILE" in names(ours["env"])
    volumes = {volume.pop("name"): list(volume) for volume in pod["volumes"]}
    assert volumes["lw-in"] == volumes["lw-out"] == ["ephemeral"]
