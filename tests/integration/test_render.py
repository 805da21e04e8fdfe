"""Injection, a pipeline file as templates, and templates as definitions. No cluster is needed."""

import base64
import copy
import os
import re
import subprocess
import sys

import kubernetes_validate
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from linkwork.core.errors import BadConfig
from linkwork.model.definition import Code, Definition, Program
from linkwork.model.wiring import Dependency, Matrix, Wiring
from linkwork.pipeline.file.loader import load_pipeline
from linkwork.pipeline.graph import Pipeline
from linkwork.pipeline.script import recipe_of
from linkwork.runners.images.lookup import ImageLookup
from linkwork.runners.kubernetes.component import FAILURE_POLICY
from linkwork.runners.kubernetes.inject import container_of, inject
from linkwork.runners.kubernetes.render import code_map, render, runs_as_root, template_of
from linkwork.runners.kubernetes.templates import pipeline_of
from linkwork.runners.kubernetes.yaml_stream import as_yaml
from linkwork.runners.surroundings import with_surroundings
from tests.support import manifests
from tests.support.manifests import job_spec_of, pod_of

pytestmark = pytest.mark.slow

IMAGE = re.search(r"linkwork:[\d.]+", (manifests.K8S / "component/pod.yaml").read_text())[0]
CODE = Code("0123456789abcdef" * 2, b"\x1f\x8b archive")
SHARDED = Wiring((Dependency("a_b", "1.0", "hg 38=", ("*.fq", "x/")),), ("o", "*?"), 3, "a_b")
OFF, SITE = ImageLookup("off", for_pods=True), {"data": {"mode": "a", "other": "b"}}
ROOT = {"securityContext": {"runAsUser": 0}}


def define(work="w", version="1", wiring=None, **fields):
    program = Program(**{"command": ("sh", "-ec", "true"), "image": "busybox:1.36"} | fields)
    wiring = wiring or Wiring()
    recipe = recipe_of(
        command=program.command,
        code=program.code and program.code.digest,
        env=program.env,
        image=program.image,
        version=version,
        wiring=wiring,
    )
    return Definition(work, version, wiring, recipe, program)


def file_of(*definitions):
    return Pipeline({each.work: each for each in definitions}, "linkwork.yaml", is_file=True)


def rendered(**fields):
    return render(file_of(define(**fields)), IMAGE)[-1]


def on_main(spec=None, **fields):
    return {"spec": {"containers": [{"name": "main", **fields}], **(spec or {})}}


def main_of(resource):
    return pod_of(resource)["containers"][0]


def annotations_of(resource):
    return manifests.template_of(resource)["metadata"]["annotations"]


def names(items):
    return [item["name"] for item in items]


def env_of(container):
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in container["env"]}


def named(items, name):
    return next(item for item in items if item["name"] == name)


def as_served(value):
    """With what the API server fills in, and without what it drops."""
    if isinstance(value, list):
        return [as_served(each) for each in value]
    if not isinstance(value, dict):
        return value
    defaults = {
        "fieldRef": {"apiVersion": "v1"},
        "resourceFieldRef": {"divisor": "0"},
        "configMap": {"defaultMode": 420},
        "secret": {"defaultMode": 420},
        "hostPath": {"type": ""},
    }
    return {
        key: defaults[key] | as_served(each) if key in defaults else as_served(each)
        for key, each in value.items()
        if (key, each) not in (("value", ""), ("readOnly", False))
    }


def assert_same_pipeline(resources, pipeline):
    parsed = pipeline_of([each for each in resources if each["kind"] == "CronJob"], "ns")
    assert parsed.problems == {}
    assert all(each.is_from_file for each in parsed.definitions.values())
    assert essence_of(parsed) == essence_of(pipeline)


def essence_of(pipeline):
    """All that its keys and verdicts follow from."""
    completed = with_surroundings(pipeline, [*pipeline.definitions.values()], OFF, lambda _: SITE)
    return {
        work: (each.version, each.wiring, each.wiring.hides_index, each.recipe)
        for work, each in completed.definitions.items()
    }


def kustomized(directory, resources, **kustomization):
    (directory / "rendered.yaml").write_text(as_yaml(resources))
    kustomization["resources"] = ["rendered.yaml"]
    (directory / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    return manifests.kustomize(directory)


def recipe_in(cronjob):
    parsed = pipeline_of([cronjob], "ns")
    assert parsed.problems == {}
    return parsed.definitions["w"].recipe


BUSY_POD = {"metadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}}} | on_main(
    env=[
        {"name": "HOME", "value": "/elsewhere"},
        {"name": "BLANK", "value": ""},
        {"name": "LW_KILL_AFTER", "value": "5"},
        {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
        {"name": "MODE", "valueFrom": {"configMapKeyRef": {"name": "site", "key": "mode"}}},
    ],
    envFrom=[{"configMapRef": {"name": "site"}}],
    volumeMounts=[{"name": "site", "mountPath": "/site"}],
    workingDir="/site",
    spec={
        "initContainers": [
            {"name": "lw-prepare", "resources": {"limits": {"memory": "8Gi"}}},
            {"name": "proxy", "image": "proxy:1"},
        ],
        "volumes": [
            {"name": "site", "configMap": {"name": "site"}},
            {"name": "lw-in", "hostPath": {"path": "/scratch"}},
        ],
    },
)
VARIED = file_of(
    define("plain"),
    define("a_b", "1.10", code=CODE, command=("echo", "$(HOME) $$ $", "007", "08", "no", "y", "")),
    define("a-b", code=CODE, env={"A": "$(B)$$", "EMPTY": "", "HOME": "/lw/home", "N": "1e3"}),
    define("A-b", wiring=SHARDED, retries=2, timeout=1.5, secrets=("TOKEN",)),
    define("busy", code=Code("f" * 32, b"other"), env={"A": "1"}, pod=BUSY_POD),
    define("root", pod={"spec": ROOT}, resources={"cpu": "4", "nvidia.com/gpu": "1"}),
    define("x" * 28 + "_" * 172),
    define("x" * 28 + "_" * 171),
)


def test_none_of_it_needs_the_cluster_extra():
    blocked = "import sys; sys.modules.update(httpx2=None, lightkube=None)"
    code = f"{blocked}; from linkwork.runners.kubernetes import inject, render, templates"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


# Injection


def crowded_job():
    own = {
        "env": [{"name": "OWN", "value": "1"}, {"name": "LW_INDIR", "value": "/other"}],
        "args": ["more"],
        "volumeMounts": [{"name": "own", "mountPath": "/own"}],
    }
    made = manifests.job("crowded", main=own)
    pod = pod_of(made)
    setting = {"env": [{"name": "LW_RETRY_FOR", "value": "1"}]}
    pod["initContainers"] = [
        {"name": "one", "image": "busybox:1.36"},
        {"name": "lw-prepare", "resources": {"limits": {"cpu": "1", "memory": "1Gi"}}, **setting},
        {"name": "two", "image": "busybox:1.36"},
    ]
    pod["containers"].insert(0, {"name": "other", "image": "busybox:1.36"})
    pod["containers"].append({"name": "lw-publish", **copy.deepcopy(setting)})
    pod["volumes"] = [{"name": "own", "emptyDir": {}}, {"name": "lw-out", "emptyDir": {}}]
    return made


@pytest.mark.parametrize("as_kind", [dict, manifests.as_cronjob], ids=["Job", "CronJob"])
@pytest.mark.parametrize("made", [manifests.job("bare"), crowded_job()], ids=["bare", "crowded"])
def test_injection_gives_what_the_components_give(made, as_kind):
    step = as_kind(made)
    (wrapped,) = manifests.render(step)
    before = copy.deepcopy(step)

    injected = inject(manifests.template_of(step), IMAGE)

    assert injected == manifests.template_of(wrapped)
    assert job_spec_of(wrapped)["podFailurePolicy"] == FAILURE_POLICY
    assert inject(injected, IMAGE) == injected
    assert step == before


@pytest.mark.parametrize("as_kind", [dict, manifests.as_cronjob], ids=["Job", "CronJob"])
@pytest.mark.parametrize("said", [None, "none", "", "main,proxy"])
def test_the_stores_role_is_kept_from_the_program_unless_the_pod_says_otherwise(as_kind, said):
    key, step = "eks.amazonaws.com/skip-containers", as_kind(manifests.job("step"))
    own = {} if said is None else {key: said}
    annotations_of(step).update(own)
    (wrapped,) = manifests.render(step, components=["component"])
    assert wrapped["metadata"] == step["metadata"] | {"labels": {"linkwork/inject": "done"}}
    for annotations in (
        annotations_of(wrapped),
        inject(manifests.template_of(step), IMAGE)["metadata"]["annotations"],
        annotations_of(rendered(pod={"metadata": {"annotations": own}})),
    ):
        assert annotations[key] == own.get(key, "main")


def test_our_containers_learn_the_name_of_their_pod():
    plain = yaml.safe_load((manifests.K8S / "examples/plain/job.yaml").read_text())
    for step in (plain, rendered()):
        for name in ("lw-prepare", "lw-publish"):
            env = env_of(container_of(manifests.template_of(step), name))
            assert env["LW_POD_NAME"] == {"fieldRef": {"fieldPath": "metadata.name"}}


@pytest.mark.parametrize(
    ("spoil", "hint"),
    [
        (
            lambda step: pod_of(step).update(containers=[{"name": "a"}, {"name": "b"}]),
            'named "main"',
        ),
        (lambda step: main_of(step).pop("command"), "with a command"),
        (lambda step: pod_of(step).update(restartPolicy="OnFailure"), "restartPolicy"),
        (lambda step: main_of(step).update(env=[{"name": "LW_TIMEOUT", "value": "1"}]), "timeout"),
        (lambda step: manifests.template_of(step).pop("metadata"), "linkwork/work"),
    ],
)
def test_injection_refuses_what_the_component_refuses(spoil, hint):
    spoil(step := manifests.job("step"))
    with pytest.raises(BadConfig, match=hint):
        inject(manifests.template_of(step), IMAGE)


# Rendering


def test_a_rendered_file_fits_the_schema_and_passes_the_components_unchanged(tmp_path):
    resources = render(VARIED, IMAGE)
    for resource in resources:
        kubernetes_validate.validate(resource, "1.34", strict=True)
    components = [
        os.path.relpath(manifests.K8S / each, tmp_path) for each in ("component", "failure-policy")
    ]
    built = kustomized(tmp_path, resources, components=components)
    by_name = {each["metadata"]["name"]: each for each in resources}
    assert {each["metadata"]["name"]: each for each in built} == by_name
    assert not re.search(r"&id\d+", as_yaml(resources))


def test_numbers_stay_numbers_and_text_stays_text():
    values = [0.5, -2.0, 1e30, 3, True, None, "0.5", "1e3", "N", "null", " two\nlines\n\n"]
    assert "!!" not in as_yaml([values])
    assert repr(yaml.safe_load(as_yaml([values]))) == repr(values)


def test_each_archive_comes_once_and_then_a_suspended_cronjob_for_each_work():
    resources = render(VARIED, IMAGE)
    maps, cronjobs = resources[:2], resources[2:]
    assert names(each["metadata"] for each in maps) == [
        f"lw-code-{CODE.digest}",
        f"lw-code-{'f' * 32}",
    ]
    assert all(each["metadata"]["labels"]["linkwork/rendered"] == "true" for each in resources)
    assert all(each["spec"]["suspend"] for each in cronjobs)
    distinct = set(names(each["metadata"] for each in cronjobs))
    assert len(distinct) == len(VARIED.definitions)
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9-]{0,50}[a-z0-9]", name) for name in distinct)


def test_code_reaches_only_prepare_from_an_immutable_configmap():
    made = code_map(CODE, "lw-job-code")
    assert made["immutable"]
    assert made["metadata"]["labels"] == {"linkwork/code": "true"}
    assert base64.b64decode(made["binaryData"]["code.tar.gz"]) == CODE.archive

    name = made["metadata"]["name"]
    pod = template_of(define(code=CODE), IMAGE, code_map=name)["spec"]["template"]["spec"]
    (prepare,), (main, publish) = pod["initContainers"], pod["containers"]
    assert named(pod["volumes"], "lw-code")["configMap"] == {"name": name}
    assert env_of(prepare)["LW_CODE"] == "/lw/code/code.tar.gz"
    assert named(prepare["volumeMounts"], "lw-code")["mountPath"] == "/lw/code"
    assert "lw-code" not in names(main["volumeMounts"] + publish["volumeMounts"])
    assert env_of(prepare)["LW_SCRATCH_DIR"] == main["workingDir"] == "/lw/work"
    for container in (prepare, main):
        assert named(container["volumeMounts"], "lw-work")["mountPath"] == "/lw/work"


def test_dollars_are_escaped_and_secrets_are_references():
    main = main_of(rendered(command=("echo", "$(A) $$"), env={"A": "$B"}, secrets=("TOKEN",)))
    assert main["command"] == ["/lw/control/lw-wrap", "echo", "$$(A) $$$$"]
    assert env_of(main)["A"] == "$$B"
    assert env_of(main)["TOKEN"] == {"secretKeyRef": {"name": "linkwork-secrets", "key": "TOKEN"}}


@pytest.mark.parametrize(
    ("seconds", "text"), [(90.0, "90"), (1e-7, "0.0000001"), (3e8, "300000000")]
)
def test_a_timeout_is_a_plain_decimal(seconds, text):
    assert annotations_of(rendered(timeout=seconds))["linkwork/timeout"] == text


def test_everything_but_cpu_is_limited():
    asked = {"cpu": "4", "memory": "1Gi"}
    resources = main_of(rendered(resources=asked))["resources"]
    assert resources == {"requests": asked, "limits": {"memory": "1Gi"}}


def test_retries_count_for_each_shard_and_no_shard_fails_the_others():
    whole = job_spec_of(rendered(retries=2))
    assert (whole["backoffLimit"], whole["podFailurePolicy"]) == (2, FAILURE_POLICY)

    sharded = job_spec_of(rendered(retries=2, wiring=SHARDED))
    assert (sharded["completionMode"], sharded["completions"]) == ("Indexed", 3)
    assert (sharded["backoffLimitPerIndex"], sharded.get("backoffLimit")) == (2, None)
    actions = [rule["action"] for rule in sharded["podFailurePolicy"]["rules"]]
    assert actions == ["Ignore", "FailIndex", "FailIndex"]


def security_of(step, name):
    own = container_of(manifests.template_of(step), name).get("securityContext", {})
    return pod_of(step)["securityContext"] | own


RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 65532,
    "runAsGroup": 65532,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def test_the_pod_is_restricted_and_has_a_home():
    step = rendered(env={"USER": "me"})
    assert security_of(step, "main") == RESTRICTED
    assert (env_of(main_of(step))["USER"], env_of(main_of(step))["HOME"]) == ("me", "/lw/home")
    assert named(main_of(step)["volumeMounts"], "lw-home")["mountPath"] == "/lw/home"
    assert pod_of(step)["enableServiceLinks"] is False


@pytest.mark.parametrize("pod", [{"spec": ROOT}, on_main(**ROOT)])
def test_user_0_lifts_the_restrictions_of_main_alone(pod):
    step = rendered(pod=pod)
    assert runs_as_root(pod)
    assert security_of(step, "main").keys() == {"runAsUser", "seccompProfile"}
    assert not {"USER", "HOME"} & env_of(main_of(step)).keys()
    for name in ("lw-prepare", "lw-publish"):
        assert security_of(step, name).items() >= RESTRICTED.items()


@pytest.mark.parametrize(
    "pod",
    [
        {"spec": {"securityContext": {"runAsUser": 7}}},
        on_main(spec=ROOT, securityContext={"runAsUser": 7}),
    ],
)
def test_another_user_stays_restricted(pod):
    assert not runs_as_root(pod)
    assert security_of(rendered(pod=pod), "main") == RESTRICTED | {"runAsUser": 7}


@pytest.mark.parametrize(
    ("spec", "automount"),
    [
        ({}, False),
        ({"serviceAccountName": "a"}, None),
        ({"automountServiceAccountToken": True}, True),
    ],
)
def test_a_token_is_mounted_only_on_request(spec, automount):
    assert pod_of(rendered(pod={"spec": spec})).get("automountServiceAccountToken") is automount


def test_pod_is_merged_last_and_the_containers_keep_their_places():
    pod = pod_of(rendered(pod=BUSY_POD))
    assert names(pod["initContainers"]) == ["proxy", "lw-prepare"]
    assert names(pod["containers"]) == ["main", "lw-publish"]
    assert pod["initContainers"][1]["resources"]["limits"] == {"memory": "8Gi"}
    assert named(pod["volumes"], "lw-in") == {"name": "lw-in", "hostPath": {"path": "/scratch"}}


@pytest.mark.parametrize(
    ("fields", "hint"),
    [
        ({"image": None}, "has no image.*under defaults"),
        ({"env": {"LW_TIMEOUT": "1"}}, "LW_TIMEOUT"),
        ({"env": {"A": "1"}, "secrets": ("A",)}, "A in env and secrets"),
        ({"pod": {"metadata": {"annotations": {"linkwork/version": "2"}}}}, "linkwork/version"),
        ({"pod": {"metadata": {"annotations": {"linkwork/shards": "2"}}}}, "linkwork/shards"),
        ({"pod": {"metadata": None}}, "linkwork/work"),
        ({"pod": {"spec": {"restartPolicy": "OnFailure"}}}, "restartPolicy"),
        ({"pod": {"spec": {"initContainers": None}}}, "container lw-prepare"),
        ({"pod": {"spec": {"containers": "main"}}}, "wrong type"),
        ({"pod": on_main(image="other")}, "image of main"),
        ({"pod": on_main(args=["more"])}, "command of main"),
        ({"pod": on_main(env=[{"name": "LW_SHARDS", "value": "2"}])}, "LW_SHARDS of main"),
        ({"pod": on_main(env=[{"name": "A", "value": "2"}]), "env": {"A": "1"}}, "variable A"),
        ({"pod": {"spec": {"volumes": [{"name": "lw-code"}]}}, "code": CODE}, "volume lw-code"),
    ],
)
def test_what_cannot_be_rendered_is_refused_with_the_name_of_its_work(fields, hint):
    with pytest.raises(BadConfig, match=f'work "w" .*{hint}'):
        rendered(**fields)


# Templates as definitions

TEXT = st.text('$$(){}A \n"é', max_size=8)


@given(
    st.builds(
        define,
        version=st.sampled_from(["1", "1.10", "a_b+c"]),
        wiring=st.sampled_from([None, SHARDED, Wiring((Dependency("b"), Dependency("a_b")))]),
        command=st.lists(TEXT, min_size=1, max_size=3).map(tuple),
        code=st.sampled_from([None, CODE]),
        env=st.dictionaries(st.sampled_from(["A", "B", "USER", "workingDir"]), TEXT),
        secrets=st.sampled_from([(), ("TOKEN",), ("HOME", "MODE")]),
        pod=st.sampled_from([{}, BUSY_POD, {"spec": ROOT}, on_main(workingDir=None)]),
    )
)
def test_a_rendered_file_is_the_same_pipeline(definition):
    pipeline = file_of(definition)
    resources = render(pipeline, IMAGE)
    assert_same_pipeline(resources, pipeline)
    assert_same_pipeline(as_served(resources), pipeline)


FANS_OUT = """\
defaults: {image: "busybox:1.36"}
works:
  count:
    depends: {sample: part-*, genome@hg38: ref.fa}
    split: sample
    env: {QUALITY: "q${sample.quality} $(HOME) $$", PLAIN: "007"}
    run: "true"
  score:
    depends: {count: lines}
    matrix: {SCALE: [1.10, 007], MODE: [no, "a, b: $(C)"]}
    run: "true"
  plot:
    depends: {score: score}
    split: score
    run: "true"
  report:
    gather: {score@S*: [score, "log?"], plot@*: "*.png"}
    run: "true"
"""


def test_a_file_that_fans_out_and_gathers_is_the_same_pipeline(embedded, tmp_path):
    (file := tmp_path / "linkwork.yaml").write_text(FANS_OUT)
    resources = list(yaml.safe_load_all(embedded.lw("render", "-f", file).ok().stdout))
    assert_same_pipeline(as_served(resources), load_pipeline(file))

    wiring = {work: each.wiring for work, each in pipeline_of(resources, "ns").definitions.items()}
    assert [work for work, each in wiring.items() if each.has_counted_shards] == ["count", "plot"]
    assert "${sample.quality}" in wiring["count"].env["QUALITY"]
    assert wiring["score"].shards == 4
    assert {each.work for each in wiring["report"].gathers} == {"score", "plot"}


def test_it_is_the_same_pipeline_after_kustomize_has_renamed_everything(tmp_path):
    kustomization = {
        "namePrefix": "team-",
        "nameSuffix": "-v2",
        "configMapGenerator": [{"name": "site", "literals": ["mode=a"]}],
        "secretGenerator": [{"name": "linkwork-secrets", "literals": ["TOKEN=t"]}],
    }
    built = kustomized(tmp_path, render(VARIED, IMAGE), **kustomization)

    cronjobs = str([each for each in built if each["kind"] == "CronJob"])
    for renamed in ("team-lw-code-", "team-site-v2-", "team-linkwork-secrets-v2-"):
        assert renamed in cronjobs
    assert_same_pipeline(as_served(built), VARIED)


def mount(step, **source):
    main_of(step)["volumeMounts"].append({"name": "added", "mountPath": "/added"})
    pod_of(step)["volumes"].append({"name": "added", **source})


def swap_code(step):
    named(pod_of(step)["volumes"], "lw-code")["configMap"]["name"] = f"lw-code-{'e' * 32}"


@pytest.mark.parametrize(
    ("patch", "parts"),
    [
        (lambda step: main_of(step).update(image="other"), ["image"]),
        (lambda step: main_of(step).update(args=["more"]), ["run"]),
        (lambda step: named(main_of(step)["env"], "A").update(value="$(B)"), ["env"]),
        (lambda step: named(main_of(step)["env"], "USER").update(value="me"), ["env"]),
        (lambda step: main_of(step)["env"].append({"name": "NEW"}), ["env"]),
        (lambda step: main_of(step)["env"].insert(0, {"name": "A", "value": "1"}), ["env"]),
        (
            lambda step: main_of(step)["envFrom"].append({"configMapRef": {"name": "site2"}}),
            ["env"],
        ),
        (lambda step: main_of(step)["envFrom"].append({"secretRef": {"name": "site2"}}), []),
        (lambda step: mount(step, secret={"secretName": "keys"}), []),
        (lambda step: main_of(step).update(workingDir="/"), ["env"]),
        (lambda step: annotations_of(step).pop("linkwork/pass-env"), ["env"]),
        (lambda step: mount(step, configMap={"name": "scripts"}), ["code"]),
        (swap_code, ["code"]),
        (lambda step: annotations_of(step).update({"linkwork/outputs": "a"}), ["wiring"]),
        (lambda step: annotations_of(step).update({"linkwork/timeout": "5"}), []),
        (lambda step: main_of(step).update(resources={"limits": {"memory": "1Gi"}}), []),
        (lambda step: job_spec_of(step).update(backoffLimit=5), []),
        (lambda step: pod_of(step)["initContainers"][-1].update(image="linkwork:9"), []),
    ],
)
def test_a_patch_changes_the_part_of_the_recipe_that_it_touches(patch, parts):
    step = rendered(code=CODE, env={"A": "$(B)"}, pod=BUSY_POD)
    before = recipe_in(step)
    patch(step)
    assert [part for part, value in recipe_in(step).items() if value != before[part]] == parts


def written_template(**annotations):
    made = manifests.template("w", **annotations)
    job_spec_of(made)["template"] = inject(manifests.template_of(made), IMAGE)
    return made


def test_a_written_template_reads_what_its_annotations_and_its_init_container_name():
    step = written_template(depends="a=x", shards="0")
    pod_of(step)["initContainers"][0]["env"].append({"name": "LW_DEPENDS_b", "value": "y"})
    needed = Dependency("a", items=("x",)), Dependency("b", items=("y",))
    assert pipeline_of([step], "ns").definitions["w"].wiring == Wiring(needed)


def from_site(name, key="mode"):
    return {"name": name, "valueFrom": {"configMapKeyRef": {"name": "site", "key": key}}}


def site_at(source, **fields):
    mounts = [{"name": "v", "mountPath": "/v", **fields}]
    return on_main(volumeMounts=mounts, spec={"volumes": [{"name": "v", **source}]})


@pytest.mark.parametrize(
    ("pod", "seen"),
    [
        (on_main(env=[from_site("A")]), ["mode"]),
        (on_main(envFrom=[{"configMapRef": {"name": "site"}}]), ["mode", "other"]),
        (site_at({"configMap": {"name": "site"}}), ["mode", "other", "LW_X"]),
        (site_at({"configMap": {"name": "site"}}, subPath="other"), ["other"]),
        (site_at({"configMap": {"name": "site", "items": [{"key": "mode"}]}}), ["mode"]),
        (
            site_at({"projected": {"sources": [{"configMap": {"name": "site"}}]}}),
            ["mode", "other", "LW_X"],
        ),
        (site_at({"secret": {"secretName": "site"}}), []),
        ({"spec": {"volumes": [{"name": "unmounted", "configMap": {"name": "site"}}]}}, []),
    ],
)
def test_the_keys_of_a_configmap_count_if_they_reach_the_program(pod, seen):
    def recipe(pipeline, **edited):
        site = {"data": dict.fromkeys(["mode", "other", "LW_X"], "") | edited}
        definitions = [*pipeline.definitions.values()]
        return (
            with_surroundings(pipeline, definitions, OFF, {"site": site}.get)
            .definitions["w"]
            .recipe
        )

    file = file_of(define(pod=pod))
    for pipeline in (file, pipeline_of(as_served(render(file, IMAGE)), "ns")):
        assert recipe(pipeline) == recipe(file)
        keys = ["mode", "other", "LW_X"]
        assert [k for k in keys if recipe(pipeline, **{k: "new"}) != recipe(pipeline)] == seen


def test_of_a_pod_only_what_reaches_the_program_counts():
    def essence(note="a", **fields):
        read = {"fieldRef": {"fieldPath": "metadata.annotations['note']"}}
        env = [{"name": "NOTE", "valueFrom": read}, *fields.pop("env", ())]
        pod = on_main(env=env, **fields) | {"metadata": {"annotations": {"note": note}}}
        assert_same_pipeline(render(file := file_of(define(pod=pod)), IMAGE), file)
        return essence_of(file)

    secret = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "k"}}}
    assert essence(env=[secret], resources={"limits": {"cpu": "1"}}) == essence()
    assert essence(note="b") != essence()
    assert essence(env=[{"name": "OMP_NUM_THREADS", "value": "1"}]) != essence()


def test_a_matrix_too_large_for_annotations_is_not_rendered():
    matrix = Matrix((("V", tuple(f"{index:040}" for index in range(10_000))),))
    with pytest.raises(BadConfig, match="give the file itself"):
        rendered(wiring=Wiring(shards=10_000, matrix=matrix))


def test_a_written_recipe_follows_a_configmaps_hash_but_not_the_servers_defaults():
    step = written_template()
    mount(step, configMap={"name": "scripts-aaaa"})
    main_of(step)["env"] += [
        {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
        {"name": "CORES", "valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}}},
        {"name": "EMPTY", "value": ""},
    ]
    before = recipe_in(step)
    assert recipe_in(as_served(step)) == before
    pod_of(step)["volumes"][-1]["configMap"]["name"] = "scripts-bbbb"
    assert recipe_in(step)["code"] != before["code"]


@pytest.mark.parametrize(
    ("broken", "problem"),
    [
        ([manifests.template("w")], 'the template "w" has no sidecar'),
        ([written_template(version="a b")], 'the template "w" has bad settings: LW_WORK_VERSION'),
        ([written_template(rerun="changes")], "linkwork/rerun, which is gone.*Remove that"),
        ([written_template(not_in_recipe="{")], "Render it again"),
        ([written_template()] * 2, 'work "w" has two templates'),
    ],
)
def test_a_broken_template_spoils_only_its_own_work(broken, problem):
    pipeline = pipeline_of([*broken, rendered(work="sound")], "ns")
    assert [each.work for each in pipeline.needed_for("sound")] == ["sound"]
    with pytest.raises(BadConfig, match=problem):
        pipeline.needed_for("w")


def places_in(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


@pytest.mark.parametrize("junk", [None, 7, "text", "[]", '{"env": 1}', [], [None], {}, {"a": 1}])
def test_junk_in_any_field_of_a_template_raises_nothing(junk):
    step = rendered(code=CODE, wiring=SHARDED, secrets=("TOKEN",), pod=BUSY_POD)
    for holder, key in places_in(step):
        sound, holder[key] = holder[key], junk
        pipeline = pipeline_of([step], "ns")
        assert len(pipeline.definitions) + len(pipeline.problems) == 1
        holder[key] = sound


def test_templates_say_all_that_the_variants_example_does():
    file = load_pipeline(
        manifests.K8S.parent / "examples/variants/linkwork.yaml", {"MIN_QUALITY": "$(7)"}
    )
    templates = pipeline_of(yaml.safe_load_all(as_yaml(render(file, IMAGE))), "ns")
    assert templates.problems == {}
    for work, ours in file.definitions.items():
        theirs = templates.definitions[work]
        assert (theirs.wiring, theirs.recipe) == (ours.wiring, ours.recipe)
        assert theirs.more_memory == ours.more_memory == (("4Gi",) if work == "align" else ())
