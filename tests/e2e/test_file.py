"""A pipeline file on every runner. Each test has a namespace for its Jobs and templates."""

import hashlib
import json
import os
import random
import re
import secrets
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from tests.e2e.service import Service
from tests.support.manifests import K8S
from tests.support.processes import PATH_WITH_LW, Process
from tests.support.sites import LocalSite
from tests.support.trees import paths_got
from tests.support.waiting import wait_until
from tools.cluster import KUBECONFIG, PYTHON_IMAGE, call, resource
from tools.programs import ROOT, tool

PIPELINE = """\
defaults:
  image: busybox:1.36
works:
  split-reads:
    version: 1.2.0
    depends: {sample: "*.txt"}
    run: mkdir out/chunks && awk '{ print > ("out/chunks/" NR) }' in/sample/*.txt
  count_words:
    depends: {split-reads: "chunks/*"}
    split: split-reads
    shards: 2
    run: [./bin/count.sh, "$(HOME) $$"]
    code: bin/
  report:
    depends: {count_words: counts.txt}
    env: {PRICE: "$5", DOUBLED: "a$$b", BRACKETED: "$(HOME)"}
    secrets: WORD
    run: |
      mkdir -p out/tree/empty
      cat in/count_words/*/counts.txt > out/tree/counts.txt
      echo "$PRICE $DOUBLED $BRACKETED $WORD" '$(PRICE) $$' > out/env.txt
      echo true > out/tool && chmod +x out/tool
      echo '{"chunks": 3}' > "$LW_OUTDIR/metadata.json"
"""
COUNT = """\
#!/bin/sh
. bin/lib/words.sh
{ echo "$1"; cat in/split-reads/chunks/* | words; } > out/counts.txt
"""
WORKS = ["count_words", "report", "split-reads"]
SAMPLE = {"reads.txt": "link by link\na chain\nis assembled here today\n"}
WORD = "hush$$"
HANGS_IF_STUCK = 'case "$LW_TARGET_ID" in stuck*) exec sleep 600;; esac'


def write(file, **works):
    file.write_text(yaml.safe_dump({"defaults": {"image": "busybox:1.36"}, "works": works}))


def write_with_code(file):
    (file.parent / "note.txt").write_text("carried")
    write(file, copy={"run": "cp note.txt out/", "code": "note.txt"})


def names(space, kind, selector):
    return [item["metadata"]["name"] for item in space.get(kind, "-l", selector)["items"]]


def ration(space, kind, count):
    space.apply([resource("ResourceQuota", "few", spec={"hard": {f"count/{kind}": str(count)}})])
    space.wait(lambda: space.get("quota", "few")["status"].get("used"), "the quota counts")


def await_running(space, target):
    """The name of the target's Job, once its program runs."""
    ready = space.wait(
        lambda: [job for job in space.jobs(target) if job["status"].get("ready")], "it runs"
    )
    return ready[0]["metadata"]["name"]


def results(site, target):
    """Each path that `lw get` gives, with its executable bit and bytes, and the versions."""
    root = site.scratch()
    for download in [site.lw("get", target, work, "--output", root / work) for work in WORKS]:
        download.ok()
    tree = {
        str(path.relative_to(root)): path.is_file()
        and (os.access(path, os.X_OK), path.read_bytes())
        for path in paths_got(root)
    }
    records = site.document(target)["works"]
    return tree, {name: record["version"] for name, record in records.items()}


def test_one_file_gives_the_same_results_everywhere(stores, space, file, submit, tmp_path):
    file.write_text(PIPELINE)
    (file.parent / "bin/lib").mkdir(parents=True)
    (file.parent / "bin/lib/words.sh").write_text("words() { wc -w | tr -d ' '; }\n")
    (file.parent / "bin/count.sh").write_text(COUNT)
    (file.parent / "bin/count.sh").chmod(0o755)
    space.apply([resource("Secret", "linkwork-secrets", stringData={"WORD": WORD})])
    rendered = stores.lw("render", "-f", file).ok().stdout
    assert "hush" not in rendered
    space.kubectl("apply", "--server-side", "-f", "-", stdin=rendered)

    bare, in_docker = (LocalSite(LocalSite(tmp_path).scratch()) for _ in range(2))
    as_jobs, served = "file/as Jobs", "file-as-templates"
    places = [(bare, "t"), (in_docker, "t"), (stores, as_jobs), (stores, served)]
    for site, target in places:
        site.put(target, "sample", SAMPLE)
    submits = [
        submit("report", as_jobs),
        bare.lw("submit", "-f", file, "report", "t", WORD=WORD),
        in_docker.lw("submit", "-f", file, "--docker", "report", "t", WORD=WORD),
    ]
    service = Service.started_by(stores.lw("serve", "--port=0", "-n", space.namespace))
    reply = service.post(served, "report", "wait=240")
    assert reply.status == 200, reply.data
    for each in submits:
        each.ok()

    (tree, versions), *others = (results(*place) for place in places)
    assert others == [(tree, versions)] * 3
    assert tree["report/env.txt"] == (False, b"$5 a$$b $(HOME) hush$$ $(PRICE) $$\n")
    assert tree["report/tree/counts.txt"] == (False, b"$(HOME) $$\n5\n$(HOME) $$\n4\n")
    assert (tree["report/tool"], tree["report/tree/empty"]) == ((True, b"true\n"), False)
    assert versions["split-reads"] == "1.2.0"
    assert [site.document(t)["metadata"]["report"] for site, t in places] == [{"chunks": 3}] * 4

    # Switching reruns nothing, either way.
    assert service.post(as_jobs, "report").status == 200
    assert "nothing to do" in submit("report", served).ok().stderr
    assert space.works_run(as_jobs) == space.works_run(served) == WORKS

    for target, label in (served, served), (as_jobs, hashlib.sha256(as_jobs.encode()).hexdigest()):
        own = [job["metadata"]["name"] for job in space.jobs(target)]
        assert names(space, "jobs", f"linkwork/target={label[:40]}") == own
    row = stores.collection.database["journal"].find_one(
        {"target": as_jobs, "work": "count_words-1"}
    )
    assert "count_words-1" in space.kubectl("logs", row["pod"], "--all-containers")


def test_the_documented_apply_prunes_old_works_and_code(space, file):
    page = (ROOT / "docs/pipelines.md").read_text()
    command = re.search(r"```sh\n(lw render .*?)```", page, re.DOTALL)[1]
    path = f"{Path(tool('kubectl')).parent}:{PATH_WITH_LW}"

    def apply():
        shell = ["sh", "-ec", command.replace("NAMESPACE", space.namespace)]
        Process(shell, {"PATH": path, "KUBECONFIG": KUBECONFIG}, cwd=file.parent).ok()
        return [names(space, kind, "linkwork/rendered=true") for kind in ("cronjobs", "configmaps")]

    # Too large for the annotation that a client-side apply adds.
    (file.parent / "note.txt").write_bytes(random.Random(0).randbytes(600_000))
    write(file, copy={"run": "true", "code": "note.txt"}, dropped={"run": "true"})
    (kept, _), (old_code,) = apply()
    write_with_code(file)
    templates, (new_code,) = apply()
    assert templates == [kept]
    assert new_code != old_code


def test_a_deleted_job_cancels_only_its_target(stores, space, file, submit):
    write(file, first={"run": HANGS_IF_STUCK}, second={"run": "true", "depends": {"first": []}})
    waiting = submit("second", "stuck-1", "stuck-2", "spared")
    service = Service.started_by(stores.lw("serve", "--port=0", "-f", file, "-n", space.namespace))
    with ThreadPoolExecutor() as pool:
        held = pool.submit(service.post, "stuck-3", "second", "wait=240")
        space.kubectl("delete", "job", await_running(space, "stuck-1"))
        for target in ("stuck-2", "stuck-3"):
            job = await_running(space, target)
            assert job in stores.lw("cancel", target, "-n", space.namespace).ok().stderr

    assert (held.result().status, "cancelled" in held.result().json()["error"]) == (409, True)
    waiting.fails(1, "2 of 3", 'was cancelled on "stuck-1"', 'was cancelled on "stuck-2"')
    assert stores.record("second", "spared")
    assert names(space, "jobs", "linkwork/target!=spared") == []
    space.wait(lambda: not names(space, "pods", "linkwork/target!=spared"), "their pods are gone")


def test_a_pod_that_cannot_start_says_why_and_outlives_ctrl_c(space, file, submit):
    def main(**fields):
        return {"spec": {"containers": [{"name": "main", **fields}]}}

    cases = {
        "unpulled": ({"image": "127.0.0.1:1/absent:1"}, "127.0.0.1:1/absent:1 cannot be pulled"),
        "unloaded": ({"image": "absent:1", "pod": main(imagePullPolicy="Never")}, "not present"),
        "huge": ({"resources": {"cpu": 4000}, "shards": 2}, "Insufficient cpu"),
        "secretive": ({"secrets": "WORD"}, 'secret "linkwork-secrets" not found'),
        "root": ({"pod": main(securityContext={"runAsUser": 0})}, "violates PodSecurity"),
    }
    write(file, **{work: {"run": "true", **keys} for work, (keys, _) in cases.items()})
    waiting = {work: submit(work, work, LW_LOG_FORMAT="text") for work in cases}
    for work, (_, reason) in cases.items():
        assert waiting[work].await_log(reason, seconds=300).signal(signal.SIGINT).wait() == 130
        advice = f"1 Job goes on: to stop, run `lw cancel {work} -n {space.namespace}`"
        assert advice in waiting[work].stderr
        assert space.works_run(work) == [work]


def test_code_needs_the_right_to_write_config_maps(space, file, submit, tmp_path):
    write_with_code(file)
    space.kubectl("apply", "-k", K8S / "role")
    config = yaml.safe_load(KUBECONFIG.read_text())
    token = space.kubectl("create", "token", "linkwork-submitter").strip()
    config["users"][0]["user"] = {"token": token}
    (kubeconfig := tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))

    def allow(*verbs):
        role = space.get("role", "linkwork-submitter")
        next(rule for rule in role["rules"] if "configmaps" in rule["resources"])["verbs"] = verbs
        space.kubectl("replace", "-f", "-", stdin=json.dumps(role))

    submit("copy", "allowed", KUBECONFIG=kubeconfig).ok()
    space.kubectl("delete", "jobs", "--all")
    space.wait(lambda: not names(space, "configmaps", "linkwork/code"), "the code is gone")
    for verbs in (["patch", "delete"], ["create", "delete"], ["create"]):
        allow(*verbs)
        submit("copy", "forbidden", KUBECONFIG=kubeconfig).fails(78, "ConfigMap", "k8s/role")
        assert space.jobs("forbidden") == names(space, "configmaps", "linkwork/code") == []


def test_jobs_share_their_code_and_take_it_with_them(space, file, submit):
    write_with_code(file)
    submit("copy", "sharing-1", "sharing-2").ok()
    ration(space, "configmaps", len(space.get("configmaps")["items"]))  # sharing needs no room
    submit("copy", "sharing-3").await_log("is done").ok()
    (code,) = names(space, "configmaps", "linkwork/code")
    jobs = space.get("jobs")["items"]
    volumes = [volume for job in jobs for volume in job["spec"]["template"]["spec"]["volumes"]]
    assert [each["configMap"]["name"] for each in volumes if "configMap" in each] == [code] * 3
    owners = space.get("configmap", code)["metadata"]["ownerReferences"]
    assert {owner["uid"] for owner in owners} == {job["metadata"]["uid"] for job in jobs}

    space.kubectl("delete", "jobs", "--all")
    space.wait(lambda: not names(space, "configmaps", "linkwork/code"), "the code is gone")


def test_submit_waits_for_room_under_a_quota(stores, space, file, submit):
    write_with_code(file)
    ration(space, "jobs.batch", 2)
    targets = [f"rationed-{number}" for number in range(3)]
    warnings = submit("copy", *targets).ok().warnings
    assert "waiting for room" in warnings
    assert "exceeded quota: few" in warnings
    assert all(stores.record("copy", target) for target in targets)


def test_a_traceback_appears_once_after_the_retries(cluster, space, file, submit):
    cluster.load_public(PYTHON_IMAGE)
    (file.parent / "fall.py").write_text("def fall():\n    return 1 / 0\n\n\nfall()\n")
    work = {"image": PYTHON_IMAGE, "run": ["python3", "fall.py"], "code": "fall.py", "retries": 1}
    write(file, whole=work, sharded=work | {"shards": 2})
    tries = {"whole": 2, "sharded": 4}
    failing = {work: submit(work, f"falls-{work}", LW_LOG_FORMAT="text") for work in tries}
    for work, process in failing.items():
        assert process.wait() == 1, process.stderr
        lines = [line.lstrip(" |") for line in process.stderr.splitlines()]
        for line in ("Traceback (most recent call last):", "ZeroDivisionError: division by zero"):
            assert (lines.count(line), process.stderr.count(line)) == (1, 1), process.stderr
        assert len(names(space, "pods", f"linkwork/work={work}")) == tries[work]


def containers(marker):
    listed = call("docker", "ps", "--all", "--no-trunc", "--format={{.State}} {{.Command}}")
    return [line.split()[0] for line in listed.splitlines() if marker in line]


def test_docker_leaves_no_container(embedded, file):
    scripts = {"willing": "sleep 600", "deaf": "trap '' TERM INT; sleep 600"}
    marker = secrets.token_hex(8)
    works = {
        f"{name}-{ending}": {"run": f"{script} # {marker}-{ending}", "resources": {"cpu": "100m"}}
        | limit
        for name, script in scripts.items()
        for ending, limit in (("late", {"timeout": "3s"}), ("stopped", {}))
    }
    write(file, **works)
    started = {
        work: embedded.lw("submit", "-f", file, "--docker", work, "t", LW_KILL_AFTER="1")
        for work in works
    }
    wait_until(lambda: containers(f"{marker}-stopped") == ["running"] * 2, "they run", every=0.2)
    for name in scripts:
        assert started[f"{name}-stopped"].signal(signal.SIGINT).wait() == 130
        started[f"{name}-late"].fails(1, "timeout")
    assert containers(marker) == []


def test_docker_refuses_a_missing_image_before_anything_runs(embedded, file):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        image = f"127.0.0.1:{closed.getsockname()[1]}/absent:1"
        second = {"run": "true", "depends": {"first": []}, "image": image}
        write(file, first={"run": "true"}, second=second)
        embedded.lw("submit", "-f", file, "--docker", "second", "t").fails(78, image, "pulled")
    assert embedded.documents() == []
