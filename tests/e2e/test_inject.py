"""Steps from Helm and `lw inject`, in namespaces with rules of their own."""

import subprocess

import yaml

from tests.e2e.test_file import write
from tests.support.images import Images, helm_with_plugin
from tests.support.manifests import job, pod_of, render, template
from tools.cluster import KUBECONFIG, NAME, call, resource
from tools.servers import Registry


def busybox_layer():
    container = call("docker", "create", "busybox:1.36", "true").strip()
    try:
        return subprocess.check_output(["docker", "export", container])
    finally:
        call("docker", "rm", container)


def inject_and_apply(stores, space, step, **settings):
    made = stores.lw("inject", stdin=yaml.safe_dump(step).encode(), **settings).ok()
    space.kubectl("apply", "-f", "-", stdin=made.stdout)


def test_a_chart_that_relies_on_its_entrypoint(stores, space, tmp_path):
    script = 'echo "$0" > "$LW_OUTDIR/artifacts/said"'
    images = Images()
    architecture = space.get("nodes")["items"][0]["status"]["nodeInfo"]["architecture"]
    config = {"Entrypoint": ["/bin/sh", "-ec", script], "Cmd": ["$(LW_OUTDIR) $$"]}
    top = images.index(images.image(architecture, layer=busybox_layer(), **config))

    with Registry(tmp_path / "registry") as registry:
        name = f"{registry.address}/aligner"
        images.push(f"http://{registry.address}", "aligner", top)
        # The node cannot reach this registry. It knows the image by its digest alone.
        load = ["docker", "exec", "-i", f"{NAME}-control-plane", "ctr", "--namespace=k8s.io"]
        archive = images.archive(f"{name}@{top['digest']}", top)
        subprocess.run([*load, "images", "import", "-"], input=archive, check=True)
        helm = helm_with_plugin(tmp_path, KUBECONFIG=KUBECONFIG)
        helm("install", "charted", f"--namespace={space.namespace}", f"--set=image={name}:1").ok()

    space.completes("charted")
    assert stores.lw("cat", "charted", "align", "said").ok().stdout == "$(LW_OUTDIR) $$\n"


def test_a_quota_on_cpu_limits(stores, space, file, submit):
    space.apply([resource("ResourceQuota", "cpu", spec={"hard": {"limits.cpu": "16"}})])
    space.wait(lambda: space.get("quota", "cpu")["status"].get("used"), "the quota is counted")

    def step(name):
        return job(name, "echo made > x", main={"resources": {"limits": {"cpu": "200m"}}})

    space.apply(render(step("refused")))
    space.wait(lambda: "must specify limits.cpu" in space.kubectl("get", "events"), "it is refused")

    space.apply(render(step("by-component"), components=["component", "cpu-limit"]))
    inject_and_apply(stores, space, step("by-inject"), LW_CPU_LIMIT="1")
    write(file, w={"run": "echo made > out/x"})
    submit("w", "by-file", LW_CPU_LIMIT="500m").ok()
    space.completes("by-component")
    space.completes("by-inject")
    for target in ("by-component", "by-inject", "by-file"):
        assert stores.lw("cat", target, "w", "x").ok().stdout == "made\n"


def test_a_template_with_another_container_and_a_user_as_openshift_assigns(stores, space):
    def submit(script):
        step = template("w", script, main={"name": "aligner"})
        pod_of(step)["securityContext"] |= {"runAsUser": 1000680000, "fsGroup": 1000680000}
        inject_and_apply(stores, space, step, LW_ASSIGNED_USER="true")
        return stores.lw("submit", "w", "assigned", "-n", space.namespace)

    submit("stat -c %u /lw/control/lw-wrap > x").ok()
    assert stores.lw("cat", "assigned", "w", "x").ok().stdout == "1000680000\n"
    submit("echo last words; exit 3").fails(1, "| last words")


def test_a_step_beyond_its_disk_limit_fails_for_good(space):
    limit = {"resources": {"limits": {"ephemeral-storage": "16Mi"}}}
    script = "head -c 64000000 /dev/zero > x; exec tail -f /dev/null"
    space.apply(render(job("greedy", script, main=limit)))
    assert space.outcome("greedy") == "Failed"
    (pod,) = space.pods("greedy")
    assert "ephemeral local storage" in pod["status"]["message"]
