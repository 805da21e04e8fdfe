"""Promises 7 and 8, with real Jobs."""

import json
import re
import secrets
from functools import partial

from linkwork.runners.images.engine import id_on_kind
from tests.e2e.test_file import write
from tests.support.manifests import job_spec_of, pod_of, render, template
from tools.cluster import NAME, call, resource

FAILS_IF_TOLD = """\
test "$(cat "$LW_INDIR/artifacts/source/x")/$LW_SHARD_INDEX" != "${FAIL:-}"
echo "$(cat "$LW_INDIR/artifacts/source/x") $LW_SHARD_INDEX $JOB_COMPLETION_INDEX $LW_SHARDS" > x
"""


def pods_started_by(space, submit, code=0):
    earlier = {pod["metadata"]["name"] for pod in space.get("pods")["items"]}
    assert (process := submit()).wait() == code, process.stderr
    return len({pod["metadata"]["name"] for pod in space.get("pods")["items"]} - earlier)


def test_a_failed_shard_leaves_the_old_result_and_is_retried_alone(stores, space):
    def shards():
        got = stores.scratch()
        stores.lw("get", "three", "w", "--output", got).ok()
        return [path.read_text() for path in sorted(got.glob("*/x"))]

    def run(failing, code=0):
        """A Secret is no part of the recipe."""
        space.apply([resource("Secret", "told", stringData={"FAIL": failing})])
        submit = partial(stores.lw, "submit", "w", "three", "-n", space.namespace)
        return pods_started_by(space, submit, code)

    main = {"envFrom": [{"secretRef": {"name": "told"}}]}
    made = template("w", FAILS_IF_TOLD, main=main, depends="source=x", shards="3")
    del job_spec_of(made)["backoffLimit"]
    job_spec_of(made).update(completionMode="Indexed", completions=3, backoffLimitPerIndex=0)
    space.apply(render(made, components=["component"]))
    stores.put("three", "source", {"x": "old"})
    assert run("") == 3
    stores.put("three", "source", {"x": "new"})
    assert (run("new/2", code=1), shards()) == (3, [f"old {i} {i} 3\n" for i in range(3)])
    assert (run(""), shards()) == (1, [f"new {i} {i} 3\n" for i in range(3)])


def test_a_seventh_value_starts_one_pod_and_its_return_none(stores, space, file, submit):
    def sweep(*values):
        write(file, sweep={"run": 'echo "$RATE" > out/x', "matrix": {"RATE": list(values)}})
        pods = pods_started_by(space, partial(submit, "sweep", "swept"))
        stores.lw("get", "swept", "sweep", "--output", got := stores.scratch()).ok()
        assert [int(path.read_text()) for path in sorted(got.glob("*/x"))] == list(values)
        return pods

    six, seven = (1, 2, 3, 5, 6, 7), range(1, 8)
    assert [sweep(*values) for values in (six, seven, six, seven)] == [6, 1, 0, 0]


def test_a_template_is_rerun_for_its_configmap_and_for_an_edit(stores, space):
    def apply(script, word):
        made = template("w", script, main={"volumeMounts": [{"name": "site", "mountPath": "/s"}]})
        pod_of(made)["volumes"] = [{"name": "site", "configMap": {"name": "site"}}]
        space.apply([*render(made), resource("ConfigMap", "site", data={"word": word})])

    def submit(*options):
        return stores.lw("submit", "w", "edited", "-n", space.namespace, *options).ok()

    for word in ("old", "new"):
        apply("cat /s/word > x", word)
        submit()
        assert stores.lw("cat", "edited", "w", "x").ok().stdout == word
    apply("cat /s/word /s/word > x", "new")
    assert "its command changed" in submit("--dry-run").stdout


def test_a_tag_is_built_again_between_two_targets(cluster, stores, space, file):
    def build(word):
        """With the tag in it, no earlier test can have loaded the same image."""
        recipe = f"FROM busybox:1.36\nENV BUILD={word} TAG={tag}"
        call("docker", "build", f"--tag={tag}", "-", stdin=recipe)

    def lw(*arguments):
        place = [] if "--docker" in arguments else ["-n", space.namespace]
        return stores.lw(*arguments, "-f", file, *place, LW_IMAGE_LOOKUP=None)

    def stale(target, *options):
        status = json.loads(lw("status", target, "--json", *options).ok().stdout)["works"]["w"]
        return status["stale_because"], status.get("unchecked")

    tag = f"moving:{secrets.token_hex(4)}"
    write(file, w={"run": 'echo "$BUILD" > out/x', "image": tag})
    build("old")
    lw("submit", "--docker", "w", "built-1").ok()
    assert stale("built-1") == (None, None)

    build("new")
    assert stale("built-1") == stale("built-1", "--docker") == ("its image changed", None)
    waiting = lw("submit", "w", "built-2").await_log("kind load docker-image", seconds=300)
    cluster.load(tag)
    waiting.ok()
    assert stores.lw("cat", "built-2", "w", "x").ok().stdout == "new\n"
    assert stale("built-2", "--docker") == (None, None)

    # With containerd's image store, Docker tells only the digest of the manifest.
    ctr = "docker", "exec", f"{NAME}-control-plane", "ctr", "--namespace=k8s.io"
    manifest = re.search(r"sha256:\w+", call(*ctr, "images", "list", f"name~={tag}"))[0]
    architecture = json.loads(call("docker", "inspect", tag))[0]["Architecture"]
    (job,) = space.jobs("built-2")
    assert id_on_kind(manifest, architecture, NAME) == pod_of(job)["containers"][0]["image"]
