"""How soon `lw submit` moves on, and how its requests grow with the targets."""

import json
import re
import statistics
import subprocess
import threading
import time
from contextlib import contextmanager
from itertools import pairwise

import urllib3

from linkwork.core.text import iso_time
from linkwork.ledger.ledger import Ledger
from linkwork.model.draft import Draft
from linkwork.step.order import parse_order
from tests.benchmarks.measure import heading, row, verdict
from tests.benchmarks.relay import Relay
from tests.support.manifests import job_spec_of, render, template
from tests.support.proxies import MongoProxy
from tools.cluster import dev_cluster

JOBS = "/apis/batch/v1/namespaces/linkwork/jobs"


@contextmanager
def watched_api(cluster, directory):
    """The API server without TLS, a kubeconfig through a relay to it, and what the relay saw."""
    command = [*cluster.command, "proxy", "--address=127.0.0.1", "--port=0"]
    requests = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as proxy:
        try:
            port = int(re.search(r":(\d+)", proxy.stdout.readline())[1])
            with Relay(port, lambda start: requests.append((time.time(), start))) as relay:
                context = {"cluster": "c", "user": "u", "namespace": "linkwork"}
                config = {
                    "clusters": [{"name": "c", "cluster": {"server": f"http://{relay.address}"}}],
                    "users": [{"name": "u", "user": {}}],
                    "contexts": [{"name": "x", "context": context}],
                    "current-context": "x",
                }
                (kubeconfig := directory / "kubeconfig").write_text(json.dumps(config))
                yield f"http://127.0.0.1:{port}", kubeconfig, requests
        finally:
            proxy.terminate()


def hand_over_times(cluster, directory, kubeconfig, requests):
    works = [f"link{number}" for number in range(6)]
    cluster.apply(render(*(template(w, depends=d) for d, w in pairwise([None, *works]))))
    with cluster.site(directory) as site:
        site.lw("submit", works[-1], "chain", KUBECONFIG=kubeconfig).ok()
        commits = [site.record(work, "chain")["updated"].timestamp() for work in works[:-1]]
    creations = [at for at, start in requests if start.startswith(b"POST")]
    return [created - committed for committed, created in zip(commits, creations[1:], strict=True)]


def ordered_step(job):
    containers = job["spec"]["template"]["spec"]["initContainers"]
    settings = {entry["name"]: entry.get("value") for c in containers for entry in c.get("env", ())}
    return parse_order(settings["LW_STEP"]).step


def finish_jobs(api_url, site):
    """Stands in for the pods: commits each new Job's result, and marks the Job complete."""
    ledger, http = Ledger(site.stores()), urllib3.PoolManager(retries=False)
    watch = http.request("GET", f"{api_url}{JOBS}?watch=true", preload_content=False)
    try:
        for event in map(json.loads, watch):
            metadata = event["object"]["metadata"]
            if event["type"] == "ADDED" and "managedBy" in event["object"]["spec"]:
                step = ordered_step(event["object"])
                attempt = ledger.begin(step.target, step.work, step.version, run=step.run)
                ledger.commit(ledger.open_ticket(Draft(attempt, (), (), 0, {})), "0" * 64)
                now = iso_time(attempt.started)
                ended = [
                    {"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")
                ]
                status = {"startTime": now, "completionTime": now, "conditions": ended}
                patch = {"Content-Type": "application/merge-patch+json"}
                url = f"{api_url}{JOBS}/{metadata['name']}/status"
                reply = http.request("PATCH", url, headers=patch, json={"status": status})
                assert reply.status == 200, reply.data
    except urllib3.exceptions.ProtocolError:
        pass  # the benchmark is over


def count_requests(site, kubeconfig, requests, count):
    commands = []

    def note(message, forward):
        if b"hello\0" not in message[:64]:
            commands.append(1)
        return forward()

    requests.clear()
    with MongoProxy(site.mongod.port) as mongo:
        mongo.handle = note
        targets = [f"{count}-{number}" for number in range(count)]
        site.lw("submit", "podless", *targets, KUBECONFIG=kubeconfig, **mongo.settings).ok()
    return len(requests), len(commands)


def submit(site):
    with dev_cluster() as cluster, watched_api(cluster, site.directory) as (url, *relayed):
        times = hand_over_times(cluster, site.directory, *relayed)
        podless = template("podless")
        job_spec_of(podless)["managedBy"] = "linkwork.example/benchmark"
        cluster.apply(render(podless))
        threading.Thread(target=finish_jobs, args=(url, site), daemon=True).start()
        few, many = (count_requests(site, *relayed, count) for count in (100, 1000))

    heading("lw submit", "what", "measured")
    row("from a commit to the next Job, median s", f"{statistics.median(times):.2f}")
    row("the same, slowest of 5", verdict(max(times), 1, f"{max(times):.2f}"))
    for server, before, after in zip(("the API server", "MongoDB"), few, many, strict=True):
        growth = verdict(round(after / before, 1), 10, f"{after / before:.1f} times")
        row(f"requests to {server}, 100 and 1,000 targets", f"{before:,} and {after:,}: {growth}")
