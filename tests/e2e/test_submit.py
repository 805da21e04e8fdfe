"""`lw submit`, from outside the cluster, on the diamond example."""

import re
import signal
from datetime import UTC, datetime

import pytest

from tests.support.manifests import render, template

pytestmark = pytest.mark.usefixtures("diamond")
TEXTS = {"a.txt": "link by link\n", "b.txt": "a chain\n", "c.txt": "is assembled\n"}
ALL = ["heading", "longest", "summary", "words"]


def summary(stores, target):
    return stores.lw("cat", target, "summary", "summary.txt").ok().stdout


def plan(stores, *arguments):
    lines = stores.lw("submit", "--dry-run", *arguments).ok().stdout.splitlines()
    return {line.split()[0]: line.rpartition(": ")[2] for line in lines}


def as_format_1(document):
    """Then a template accepts a result that has no recipe."""
    for record in document["works"].values():
        record["format"] = 1


def test_submit_runs_only_what_is_needed(cluster, stores):
    target = "a/b: $(LW_S3_SECRET_KEY) `id`"
    stores.put(target, "texts", TEXTS)
    assert (sorted(plan(stores, "summary", target)), cluster.jobs(target)) == (ALL, [])

    stores.lw("submit", "summary", target).ok()
    assert summary(stores, target) == f"Report on {target}\n7 words, and the longest is assembled\n"
    assert stores.record("words-1", target)["shard"] == {"index": 1, "count": 2}
    stores.lw("submit", "summary", target).ok()
    assert cluster.works_run(target) == ALL

    stores.put(target, "texts", {"a.txt": "much shorter\n"})
    stores.lw("submit", "summary", target).ok()
    assert summary(stores, target).endswith("2 words, and the longest is shorter\n")
    assert cluster.works_run(target) == sorted([*ALL, "longest", "summary", "words"])

    before = [stores.record(f"words-{index}", target)["attempt"] for index in (0, 1)]
    stores.lw("submit", "words", target, "--force").ok()
    assert not {stores.record(f"words-{index}", target)["attempt"] for index in (0, 1)} & {*before}
    assert cluster.works_run(target).count("words") == 3
    assert plan(stores, "summary", target) == {}  # words came out the same


def test_submit_plans_around_a_removed_intermediate_and_a_new_version(stores):
    run = {"LW_TARGET_ID": "planned"}
    stores.put("planned", "texts", TEXTS)
    stores.run("heading", **run).ok()
    for work in ("words", "longest"):
        stores.run(work, LW_DEPENDS="texts", **run).ok()
    stores.run("summary", LW_DEPENDS="heading\nwords\nlongest", **run).ok()
    assert plan(stores, "heading", "planned") == {"heading": "it was not made from this definition"}
    stores.edit(as_format_1, "planned")

    for work in ("words", "longest"):
        stores.lw("rm", "planned", work, "--yes").ok()
    assert plan(stores, "summary", "planned") == {}
    stores.put("planned", "texts", TEXTS | {"more.txt": "more\n"})
    assert sorted(plan(stores, "summary", "planned")) == ["longest", "summary", "words"]
    stores.run("heading", LW_WORK_VERSION="0", **run).ok()
    assert plan(stores, "heading", "planned") == {"heading": 'it has version "0", not "1"'}


def test_submit_killed_and_then_run_twice_at_once(cluster, stores):
    stores.put("twice", "texts", TEXTS)
    stores.lw("submit", "summary", "twice").await_log("running").signal(signal.SIGKILL).wait()
    for run in [stores.lw("submit", "summary", "twice") for _ in range(2)]:
        run.ok()
    assert cluster.works_run("twice") == ALL
    attempts = stores.collection.database["journal"].find({"target": "twice"})
    assert sorted(row["work"] for row in attempts) == [
        *ALL[:2],
        "summary",
        "texts",
        "words-0",
        "words-1",
    ]


def test_submit_names_a_failure_and_can_retry_it(cluster, stores):
    script = """grep -q '"fixed"' "$LW_INDIR/workflow.json" || { echo "not fixed yet"; exit 3; }"""
    cluster.apply(render(template("Flaky", f"{script} # \x85 does not end a watch's line")))
    stores.save({"id": "sound", "fixed": True})

    stores.lw("submit", "Flaky", "broken", "sound").fails(
        1, "1 of 2", '"Flaky" failed on "broken"', "not fixed yet", "its own code 3"
    )
    stores.save({"id": "broken", "fixed": True})
    stores.lw("submit", "Flaky", "broken", "sound").ok()
    assert cluster.works_run("broken") == cluster.works_run("sound") == ["Flaky"]

    stores.lw("rm", "broken", "--yes").ok()  # the finished Job still holds the name
    stores.lw("submit", "Flaky", "broken").ok()
    assert stores.record("Flaky", "broken")


def test_submit_refuses_before_any_job_starts(cluster, stores):
    cluster.apply(render(template("hen", depends="egg"), template("egg", depends="hen\nheading")))
    cluster.apply(render(template("picky", depends="heading_2")))
    stores.put("has-texts", "texts", TEXTS)

    stores.lw("submit", "hen", "has-texts").fails(78, "cycle", "hen needs egg")
    stores.lw("submit", "picky", "has-texts").fails(78, 'version "2"')
    stores.lw("submit", "sumary", "has-texts").fails(65, "no template", "summary")
    stores.lw("submit", "summary", "has-texts", "has-none").fails(
        75, '"texts"', '"has-none"', "lw put"
    )
    stores.lw("submit", "summary", "x", KUBECONFIG="/absent").fails(78, "KUBECONFIG")
    cluster.kubectl("delete", "cronjob", "hen", "egg", "picky")
    assert cluster.jobs("has-texts") == []


def test_submit_30_targets_under_max_jobs_4(cluster, stores):
    targets = [f"many {number}" for number in range(30)]
    as_windows_saves_it = ("\r\n".join(targets) + "\r\n\r\n").encode("utf-8-sig")
    stores.lw("submit", "heading", "--targets=-", "--max-jobs=4", stdin=as_windows_saves_it).ok()
    assert all(stores.record("heading", target) for target in targets)

    made = cluster.get("jobs", "-l", "linkwork/run")["items"]
    spans = [
        (job["metadata"]["creationTimestamp"], job["status"].get("completionTime", "9"))
        for job in made
        if job["metadata"]["annotations"]["linkwork/target"] in targets
    ]
    assert len(spans) == 30
    assert max(sum(start <= at < end for start, end in spans) for at, _ in spans) == 4


def test_submit_from_a_cronjob_with_the_date(cluster, stores):
    days = {datetime.now(UTC).date().isoformat()}
    cluster.kubectl("create", "job", "tonight", "--from=cronjob/nightly-heading")
    cluster.completes("tonight")
    day = re.search(r"\d{4}-\d\d-\d\d(?=\\\" is done)", cluster.kubectl("logs", "job/tonight"))[0]
    assert day in days | {datetime.now(UTC).date().isoformat()}
    assert stores.record("heading", day)
