"""What a file's program gets with --docker and in a pod, in BusyBox and in Debian."""

import json

import pytest

from tests.e2e.service import Service, work_path
from tests.support.manifests import job, render
from tests.support.program_cases import (
    CALLER,
    CASES,
    IN_ORDER,
    PIECE_OF_THE_SECRET,
    SECRET,
    SURROUNDINGS,
    Case,
    check_cases,
    surroundings_in,
    write_cases,
)
from tests.support.sites import LocalSite
from tools.cluster import call, resource

BUSYBOX, DEBIAN = "busybox:1.36", "debian:bookworm-slim"
IN_A_CONTAINER = {
    "hungry-child": Case(
        {"run": "echo half > out/x; tail /dev/zero || true", "resources": {"memory": "32Mi"}},
        fails_with="32.0 MiB",
    )
}
SEEN = {"seen": Case({"run": SURROUNDINGS, "resources": {"cpu": "200m", "memory": "300Mi"}})}
WITH_BASH = {
    "shebang": Case({"run": "#!/bin/bash\nset -o pipefail\necho ran > out/x"}, gives="ran\n"),
    "substituted": Case(
        {"run": ["bash", "-c", "seq 3 > >(exec > out/x; sleep 1; tac)"]}, gives="3\n2\n1\n"
    ),
}
PATIENCE = {
    "spec": {"containers": [{"name": "main", "env": [{"name": "LW_KILL_AFTER", "value": "5"}]}]}
}


def differences(seen, other):
    return {name for name in seen.keys() | other.keys() if seen.get(name) != other.get(name)}


@pytest.mark.parametrize("image", [BUSYBOX, DEBIAN])
def test_the_cases_with_docker_and_as_jobs(cluster, stores, space, file, submit, tmp_path, image):
    cluster.load_public(image)
    space.apply([resource("Secret", "linkwork-secrets", stringData={"KEY": SECRET})])
    cases = CASES | SEEN | IN_A_CONTAINER | IN_ORDER | (WITH_BASH if image == DEBIAN else {})
    target = f"cases/{image}"
    write_cases(file, cases, image=image, pod=PATIENCE)
    bare, in_docker = (LocalSite(LocalSite(tmp_path).scratch()) for _ in range(2))

    as_jobs = submit("all", target, **CALLER)
    check_cases(stores, target, cases, as_jobs)
    run = in_docker.lw("submit", "-f", file, "--docker", "all", target, LW_KILL_AFTER=5, **CALLER)
    check_cases(in_docker, target, cases, run)
    bare.lw("submit", "-f", file, "seen", target, **CALLER).ok()

    alone = f"{target}/traced"  # since `lw status` shows the output of only three failures
    submit("traced-secret", alone).fails(1)
    service = Service.started_by(stores.lw("serve", "--port=0", "-f", file, "-n", space.namespace))
    traced = ["-l", "linkwork/work=traced-secret"]
    copies = {
        "lw submit": as_jobs.stderr,
        "lw submit --docker": run.stderr,
        "lw logs": stores.lw("logs", target, "traced-secret").ok().stdout,
        "lw status": stores.lw("status", alone).ok().stdout,
        "the service": service.get(f"{work_path(alone, 'traced-secret')}/log").data.decode(),
        "kubectl logs": space.kubectl("logs", *traced),
        "the termination message": json.dumps(space.get("pods", *traced)),
    }
    for where, text in copies.items():
        assert ("***" in text, PIECE_OF_THE_SECRET in text) == (True, False), where

    here, docker, pod = (
        surroundings_in(site.lw("cat", target, "seen", "x").ok().stdout)
        for site in (bare, in_docker, stores)
    )
    assert pod["options"] == "errexit on nounset on pipefail on"
    assert (pod["cores"], pod["LW_CPUS"], pod["OPENBLAS_NUM_THREADS"]) == ("1", "1", "1")
    assert (pod["temporary"], pod["shared-memory"]) == ("0 1", str(300 * 1024))
    of_the_shell = {"SHLVL", "_"}
    of_kubernetes = {name for name in pod if name.startswith("KUBERNETES_")}
    assert differences(docker, pod) - of_the_shell - {"PATH"} == {"HOSTNAME", *of_kubernetes}
    of_the_image = json.loads(call("docker", "inspect", image))[0]["Config"]["Env"] or ()
    environment = {each.partition("=")[0] for each in of_the_image} | {"PATH", "LANG", "TZ"}
    places = {"PWD", "TMPDIR", "LW_INDIR", "LW_OUTDIR", "shared-memory"}
    unlike = differences(here, docker) - of_the_shell - environment
    assert unlike == {"HOME", "USER", "HOSTNAME", *places}


def test_images_that_lack_a_shell_or_pipefail(embedded, file):
    for name, removed in (("shell", "/bin/sh"), ("bash", "/bin/bash")):
        call(
            "docker",
            "build",
            f"--tag=without-{name}:1",
            "-",
            stdin=f"FROM {DEBIAN}\nRUN rm {removed}",
        )
    cases = {
        "listed": Case({"run": ["touch", "out/x"], "image": "without-shell:1"}, gives=""),
        "script": Case(
            {"run": "touch out/x", "image": "without-bash:1"}, fails_with="Install bash"
        ),
    }
    write_cases(file, cases, image=BUSYBOX)
    check_cases(embedded, "t", cases, embedded.lw("submit", "-f", file, "--docker", "all", "t"))


def test_a_wrapped_job_keeps_its_environment_and_publishes_directories(cluster, stores):
    script = 'mkdir model; echo "${THRESHOLD-none} ${OTHER-none} ${LW_TIMEOUT-none}" > model/x'
    main = {"env": [{"name": "THRESHOLD", "value": "30"}, {"name": "OTHER", "value": "1"}]}
    whole = job("whole-env", script, main=main, timeout="5m")
    cluster.apply(render(whole, job("narrow-env", script, main=main, pass_env="PATH;THRESHOLD")))
    for target, seen in (("whole-env", "30 1 none\n"), ("narrow-env", "30 none none\n")):
        cluster.completes(target)
        assert stores.lw("cat", target, "w", "model/x").ok().stdout == seen
