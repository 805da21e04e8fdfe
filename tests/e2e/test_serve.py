"""`lw serve`: two replicas in the cluster, under the project's own Role."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import takewhile

import pytest
import urllib3
from playwright.sync_api import expect

from tests.e2e.service import Service, work_path
from tests.e2e.test_submit import ALL, TEXTS
from tests.support.faults import flipped
from tests.support.manifests import K8S, render, template
from tests.support.page import confirm, edges_behind_nodes, node
from tools.cluster import TOKEN


@pytest.fixture(scope="module")
def replicas(cluster, diamond):
    with ExitStack() as stack:
        pods = cluster.start_service(K8S / "service")
        yield [Service(stack.enter_context(cluster.forwarded(pod, 8080))) for pod in pods]


@pytest.fixture
def service(replicas):
    return replicas[0]


def await_template(cluster, service, work):
    cluster.wait(lambda: f'"{work}"'.encode() in service.get("/templates").data, "it is known")


def test_serve_50_posts_to_two_replicas_make_one_job_for_each_work(cluster, stores, replicas):
    target = "embargo:cam/raw 100%2F?#"
    stores.put(target, "texts", TEXTS)
    assert len(replicas) == 2
    with ThreadPoolExecutor(50) as pool:
        replies = list(pool.map(lambda n: replicas[n % 2].post(target, "summary"), range(50)))
    assert {reply.status for reply in replies} == {202}

    # Nobody asks again: the replicas keep the chain going.
    cluster.wait(lambda: "summary" in stores.document(target)["works"], "the chain has ended")
    done = replicas[1].post(target, "summary")
    assert (done.status, done.json()["attempt"]) == (
        200,
        stores.record("summary", target)["attempt"],
    )
    assert cluster.works_run(target) == ALL
    text = replicas[0].get(f"{work_path(target, 'summary')}/artifacts/summary.txt").data.decode()
    assert text.startswith(f"Report on {target}\n7 words")
    assert replicas[0].get(work_path(target, "").removesuffix("/works/")).json()["id"] == target


def test_serve_streams_stages_and_holds_a_reply(cluster, service):
    cluster.apply(render(template("slow", "sleep 3")))
    await_template(cluster, service, "slow")
    events = service.events("watched")
    with ThreadPoolExecutor() as pool:
        held = pool.submit(service.post, "watched", "slow", "wait=240")
        stages = [event["stage"] for event in takewhile(lambda e: e["stage"] != "ready", events)]
    assert (held.result().status, held.result().json()["name"]) == (200, "slow")
    order = ["queued", "preparing", "running", "publishing"]
    assert {"queued", "running"} <= set(stages)
    assert stages == sorted(stages, key=order.index)


def test_serve_reports_a_failure_and_retries_only_when_told(cluster, service):
    cluster.apply(render(template("doomed", "echo no luck; exit 1")))
    await_template(cluster, service, "doomed")
    failed = service.post("unlucky", "doomed", "wait=240")
    assert (failed.status, "no luck" in failed.json()["error"]) == (409, True)
    assert "no luck" in next(service.events("unlucky"))["error"]
    (first,) = cluster.jobs("unlucky")

    assert service.post("unlucky", "doomed").status == 409
    assert service.post("unlucky", "doomed", "retry=true").status == 202
    (second,) = cluster.jobs("unlucky")
    assert second["metadata"]["uid"] != first["metadata"]["uid"]


def test_serve_explains_what_it_cannot_do(cluster, service):
    unknown = service.post("t", "absent")
    assert (unknown.status, "summary" in unknown.json()["error"]) == (404, True)
    assert service.post("no-texts", "summary").status == 409
    assert (
        service.post("a\tb", "heading").status
        == service.post("t", "heading", "wait=x").status
        == 400
    )
    assert service.get("/targets/nowhere").status == 404
    assert cluster.jobs("no-texts") == cluster.jobs("t") == []


def test_serve_needs_its_token(service):
    paths = ["/", "/page/page.js", "/targets", "/events", "/templates", "/app/", "/targets/x"]
    cookie = f"lw_token_{service.url.rpartition(':')[2]}"
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Cookie": f"{cookie}=é"}):
        assert {service.get(path, headers=headers).status for path in paths} == {401}
        assert service.post("t", "heading", headers=headers).status == 401
    assert service.get("/healthz", headers={}).status == 200
    another_page = {"Cookie": f"{cookie}={TOKEN}", "Origin": "http://127.0.0.1:1"}
    assert service.post("t", "heading", headers=another_page).status == 403


def test_serve_pages_targets(stores, service):
    for number in range(3):
        stores.save({"id": f"~paged{number}"})
    first = service.get("/targets?after=~paged&limit=2").json()
    assert ([target["id"] for target in first["targets"]], first["next"]) == (
        ["~paged0", "~paged1"],
        "~paged1",
    )
    assert service.get("/targets?after=~paged1").json()["next"] is None


def test_serve_artifacts(stores, service):
    script = "mkdir d; echo packed > 'd/a b%.txt'; head -c 17000000 /dev/urandom > big"
    stores.run("w", script, LW_TARGET_ID="files", LW_OUTPUTS="d").ok()
    base = f"{work_path('files', 'w')}/artifacts"
    big = stores.get_object(stores.record("w", "files")["prefix"] + "files/big")
    assert service.get(f"{base}/big").data == big
    packed = service.get(f"{base}/d/a%20b%25.txt")
    assert packed.data == b"packed\n"
    assert {
        service.get(f"{base}/{path}").status for path in ("d", "absent", "..%2Fmanifest.json")
    } == {404}

    cached = {"Authorization": f"Bearer {TOKEN}", "If-None-Match": packed.headers["ETag"]}
    assert service.get(f"{base}/d/a%20b%25.txt", headers=cached).status == 304
    stores.run("w", "mkdir d; echo new > 'd/a b%.txt'", LW_TARGET_ID="files", LW_OUTPUTS="d").ok()
    assert service.get(f"{base}/d/a%20b%25.txt", headers=cached).data == b"new\n"


def test_serve_cuts_a_damaged_artifact_short_and_says_why(stores):
    stores.run("w", "truncate -s 40M big", LW_TARGET_ID="rotten").ok()
    key = stores.record("w", "rotten")["prefix"] + "files/big"
    stores.put_object(key, flipped(stores.get_object(key)))
    process = stores.lw("serve", "--port=0")
    with pytest.raises(urllib3.exceptions.ProtocolError):
        Service.started_by(process).get(f"{work_path('rotten', 'w')}/artifacts/big")
    assert "Traceback" not in process.await_log("does not match its digest").stderr


def test_serve_answers_429_past_its_cap_and_another_replica_carries_on(cluster, stores, replicas):
    stores.put("capped", "texts", TEXTS)
    (stores.directory / "index.html").write_text("my page")
    process = stores.lw("serve", "--port=0", "--max-jobs=1", "--static", stores.directory)
    own = Service.started_by(process)
    assert own.get("/app/").data == b"my page"

    cluster.wait(lambda: own.post("capped", "summary").status == 202, "earlier Jobs have ended")
    refused = own.post("one too many", "heading")
    assert (refused.status, refused.headers["Retry-After"]) == (429, "5")
    process.signal(signal.SIGTERM).ok()
    cluster.wait(lambda: "summary" in stores.document("capped")["works"], "the replicas finish it")
    assert cluster.jobs("one too many") == []


def test_serve_page_on_two_replicas(cluster, stores, replicas, page):
    others = ",".join(f"metadata.name!={work}" for work in ALL)
    cluster.kubectl("delete", "cronjobs", "-l", "linkwork/template", "--field-selector", others)
    made = render(template("endless", "exec sleep 600"), template("torn", "true"))
    annotations = made[-1]["spec"]["jobTemplate"]["spec"]["template"]["metadata"]["annotations"]
    annotations["linkwork/version"] = "not a version"
    cluster.apply(made)
    stores.put("poem 2", "texts", TEXTS)
    first, second = page, page.context.new_page()
    for tab, replica in zip((first, second), replicas, strict=True):
        tab.goto(f"{replica.url}/?token={TOKEN}&target=poem+2")
        assert TOKEN not in tab.url
        expect(node(tab, "summary")).to_contain_text("missing")
        expect(node(tab, "torn")).to_contain_text("broken")
        expect(tab.get_by_role("alert").filter(has_text='template "torn"')).to_be_visible()
    assert edges_behind_nodes(first) == 0

    confirm(first, "Run summary")
    confirm(first, "Run endless")
    expect(node(second, "endless")).to_contain_text("running")
    node(second, "endless").click()
    confirm(second, "Cancel endless", "Stop")
    expect(node(first, "endless")).to_contain_text("cancelled")
    confirm(first, "Retry endless")
    expect(node(second, "endless")).to_contain_text(re.compile("queued|running"))
    cluster.kubectl("delete", "jobs", "-l", "linkwork/work=endless", "--wait=false")
    for tab in (first, second):
        expect(node(tab, "endless")).to_contain_text("cancelled")
        expect(node(tab, "summary")).to_contain_text("current")
    assert cluster.works_run("poem 2") == ALL
    node(second, "summary").click()
    second.get_by_role("link", name="summary.txt").click()
    expect(second.get_by_label("Preview")).to_contain_text("7 words")
    for replica in replicas:
        counted = 'linkwork_steps_total{outcome="cancelled",work="endless"} 2.0'
        assert counted in replica.get("/metrics").data.decode()
    cluster.kubectl("delete", "cronjobs", "endless", "torn")


def test_serve_carries_on_after_a_job_that_ended_while_it_was_down(stores, space, file):
    works = {"first": {"run": "true"}, "second": {"run": "true", "depends": {"first": []}}}
    file.write_text(json.dumps({"defaults": {"image": "busybox:1.36"}, "works": works}))
    serve = partial(stores.lw, "serve", "--port=0", "-f", file, "-n", space.namespace)
    process = serve()
    (step, _) = Service.started_by(process).post("resumed", "second").json()["steps"]
    process.signal(signal.SIGKILL).wait()
    space.completes(step["job"])
    serve()
    space.wait(lambda: space.works_run("resumed") == ["first", "second"], "the chain goes on")


def test_serve_never_runs_an_artifact_or_a_name(stores, service, page):
    hostile = "<img src=x onerror=\"document.title='ran'\">"
    script = "<script>document.title = 'ran'</script>"
    svg = f'<svg xmlns="http://www.w3.org/2000/svg"><title>calm</title>{script}</svg>'
    stores.put(
        hostile,
        "w",
        {"x.html": f"<title>calm</title>{script}", "x.svg": svg, hostile: ""},
        {"a": hostile},
    )
    page.goto(f"{service.url}/?token={TOKEN}")
    page.get_by_role("link", name=hostile).click()
    node(page, "w").click()
    expect(page.get_by_role("region", name="w", exact=True)).to_contain_text(hostile)
    assert (page.title(), page.locator("main img").count()) == (f"w · {hostile} · Linkwork", 0)
    for name in ("x.html", "x.svg"):
        page.goto(f"{service.url}{work_path(hostile, 'w')}/artifacts/{name}")
        assert page.title() == "calm"
