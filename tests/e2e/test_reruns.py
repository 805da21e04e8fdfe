"""Promises 7 and 8, with real Jobs."""

import json
import secrets
from functools import partial

from linkwork.runners.images.engine import image_on_kind, read_engine_image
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
    job_spec_of(made)["backoffLimitPerIndex"] = 0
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


def test_a_template_is_rerun_for_an_edit_and_for_its_configmap(stores, space):
    def run(script, word):
        made = template("w", script, main={"volumeMounts": [{"name": "site", "mountPath": "/s"}]})
        pod_of(made)["volumes"] = [{"name": "site", "configMap": {"name": "site"}}]
        space.apply([*render(made), resource("ConfigMap", "site", data={"word": word})])
        stores.lw("submit", "w", "edited", "-n", space.namespace).ok()
        return len(space.jobs("edited")), stores.lw("cat", "edited", "w", "x").ok().stdout

    assert run("cat /s/word > x", "old") == (1, "old")
    assert run("cat /s/word > x", "new") == (2, "new")
    assert run("cat /s/word /s/word > x", "new") == (3, "newnew")
    assert run("cat /s/word > x", "old") == (3, "old")


def test_a_tag_is_built_again_between_two_targets(cluster, stores, space, file):
    def build(word):
        call("docker", "build", f"--tag={tag}", "-", stdin=f"FROM busybox:1.36\nENV BUILD={word}")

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

    image = read_engine_image(tag, for_pods=True, kind_cluster=NAME)
    assert image_on_kind(tag, NAME, image.identity) == image
