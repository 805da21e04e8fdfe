"""`lw status`, the journal, and the command line's own help."""

import json
import re
import signal
from datetime import UTC, datetime
from importlib.metadata import version

import pytest

import linkwork
from tests.support.projects import Project
from tests.support.served import Served
from tests.support.sites import LocalSite
from tests.support.waiting import wait_until

JOURNAL = {"LW_MONGODB_JOURNAL": "journal"}
ESCAPE = "\x1b[2J"


@pytest.fixture
def embedded(quick_path):
    """The journal does not wait for a busy disk."""
    return LocalSite(quick_path)


def status(site, *arguments):
    return site.lw("status", *arguments, **JOURNAL).ok().stdout


def states(site):
    rows = [re.split(r"  +", line, maxsplit=4) for line in status(site, "song").splitlines()[1:]]
    return [(row[0], row[4]) for row in rows]


def attempts(site):
    shown = site.lw("status", "song", "--json", **JOURNAL)
    return json.loads(shown.stdout)["attempts"] if shown.wait() == 0 else []


def test_staleness_spreads_and_is_explained(site):
    site.run("genome", LW_TARGET_ID="hg38").ok()
    site.run("a", LW_DEPENDS="genome@hg38").ok()
    site.run("b", "printf 123 > x", LW_DEPENDS="a").ok()
    site.run("apart").ok()
    assert {state for _, state in states(site)} == {"current"}

    site.run("genome", LW_TARGET_ID="hg38").ok()
    assert states(site) == [
        ("a", "stale: genome@hg38 was replaced"),
        ("b", "stale: a is stale"),
        ("apart", "current"),
    ]
    shown = json.loads(status(site, "song", "--json"))
    assert (shown["id"], shown["attempts"]) == ("song", [])
    assert [work["stale"] for work in shown["works"].values()] == [True, True, False]
    assert set(site.record("b")) < set(shown["works"]["b"])
    assert status(site, "song", "--graph").splitlines() == [
        "flowchart LR",
        '    n0["a v1 (stale)"]',
        '    n1["b v1 (stale)"]',
        '    n2["apart v1"]',
        '    n3["genome#64;hg38"]',
        "    n3 --> n0",
        "    n0 --> n1",
    ]


def test_a_plain_input_is_replaced_when_its_time_changes(embedded):
    embedded.add_plain_record("a", {})
    embedded.run("b", LW_DEPENDS="a").ok()
    assert states(embedded)[1] == ("b", "current")
    embedded.add_plain_record("a", {}, updated=datetime.now(UTC))
    assert states(embedded)[1] == ("b", "stale: a was replaced")


def test_neither_a_removed_input_nor_its_own_past_makes_a_work_stale(embedded):
    for work, depends in [("a", None), ("b", None), ("b", "a\nb")]:
        embedded.run(work, LW_DEPENDS=depends).ok()
    embedded.lw("rm", "song", "a", "--yes").ok()
    assert states(embedded) == [("b", "current")]


def test_names_and_messages_stay_text(site):
    hostile = f'x"] --> y[%%{{init}}%% <b>`{ESCAPE}\n'
    site.add_plain_record(hostile, {}, version=hostile, status=hostile)
    site.save({"id": f"bad{ESCAPE}", "works": {"broken": 1}})
    site.run("a", r"touch $(printf 'f\033[2J')").ok()
    site.lw(
        "run", ESCAPE, LW_TARGET_ID="song", LW_WORK_NAME="b", LW_WORK_VERSION="1", **JOURNAL
    ).fails(127)

    forms = [["song"], ["song", "--json"], ["song", "--graph"], [], ["--plain"], ["--json"]]
    outputs = [status(site, *form) for form in forms] + [site.lw("ls", "song", "a").ok().stdout]
    assert not [output for output in outputs if "\x1b" in output]
    assert all(re.fullmatch(r' +n\d\["[\w ()#;]+"\]', line) for line in outputs[2].splitlines()[1:])


def test_watch_follows(site):
    site.run("first").ok()
    watch = site.lw("status", "song", "--watch")
    wait_until(lambda: "first" in watch.stdout, "the table is shown")
    site.run("second").ok()
    wait_until(lambda: "second" in watch.stdout, "the change is shown")
    assert watch.signal(signal.SIGINT).ok().stdout.count("WORK") == 2


def test_targets_are_listed_in_pages(site):
    targets = [f"t{number:03}" for number in range(130)]
    for number, target in enumerate(targets):
        site.save(
            {
                "id": target,
                "works": {"w": {"status": "Failed" if number % 60 == 0 else "Succeeded"}},
            }
        )

    first = site.lw("status").ok()
    assert (len(first.stdout.splitlines()), "--after t049" in first.stderr) == (51, True)
    assert status(site, "--plain").split() == targets
    assert status(site, "--plain", "--missing", "w").split() == ["t000", "t060", "t120"]
    assert json.loads(status(site, "--json", "--after", "t127", "--limit", "2")) == {
        "targets": [{"id": "t128", "works": ["w"]}, {"id": "t129", "works": ["w"]}],
        "next": None,
    }


@pytest.mark.slow
def test_a_lineage_of_2000_nights(servers):
    servers.run("total", LW_TARGET_ID="n0").ok()
    servers.run("total", LW_TARGET_ID="n1", LW_DEPENDS="total@n0").ok()
    first = servers.record("total", "n1")

    def night(number):
        read = {"target": f"n{number - 1}", "work": "total", "attempt": first["attempt"]}
        own = {"inputs": [read], "prefix": f"n{number}/total/{first['attempt']}/"}
        return {"id": f"n{number}", "works": {"total": first | own}}

    def why_stale():
        return json.loads(status(servers, "n2000", "--json"))["works"]["total"]["stale_because"]

    servers.collection.insert_many(map(night, range(2, 2001)))
    assert why_stale() is None
    servers.run("total", LW_TARGET_ID="n0").ok()
    assert why_stale() == "total@n1999 is stale"


@pytest.mark.slow
def test_100_000_targets_need_no_collection_scan(servers):
    servers.run("w", **JOURNAL).ok()
    servers.run("w", "exit 1", **JOURNAL).fails(1)
    servers.collection.insert_many({"id": f"t{number}", "works": {}} for number in range(100_000))
    database = servers.collection.database
    database.command("profile", 2)
    for arguments in ([], ["t99999"], ["--after", "t5"], ["--missing", "w"], ["--failed"]):
        status(servers, *arguments)
    database.command("profile", 0)

    reads = list(database["system.profile"].find({"planSummary": {"$exists": True}}))
    assert len(reads) >= 5
    assert not [read for read in reads if "COLLSCAN" in read["planSummary"]]
    assert max(read["docsExamined"] for read in reads) <= 100


def test_a_failure_shows_until_it_is_made_up_for(site):
    site.run("w", LW_TARGET_ID="fine", **JOURNAL).ok()
    site.run("w", "exit 3", **JOURNAL).fails(3)
    assert re.fullmatch(r"failed on \S+ \(exit 3\): .*its own code 3.*", states(site)[0][1])
    assert status(site, "--failed", "--plain") == "song\n"
    assert site.document() is None

    site.run("w", "echo x > x", **JOURNAL).ok()
    assert (states(site), status(site, "--failed", "--plain")) == ([("w", "current")], "")
    failed, succeeded = attempts(site)
    assert (failed["stage"], succeeded["stage"]) == ("failed", "succeeded")
    assert (succeeded["bytes_done"], succeeded["bytes_total"]) == (2, 2)
    assert {"preparing_seconds", "running_seconds", "publishing_seconds"} < set(succeeded)


@pytest.mark.slow
def test_a_vanished_pod_shows_as_lost_and_a_living_one_does_not(site):
    pods = [site.pod(work, **JOURNAL) for work in ("gone", "alive")]
    for pod in pods:
        pod.prepare().ok()
    sidecars = [pod.publish().await_log("waiting") for pod in reversed(pods)]
    wait_until(lambda: [row["lost_after"] for row in attempts(site)] == [30, 30], "both report")
    assert [row["stage"] for row in attempts(site)] == ["running", "running"]

    sidecars[1].signal(signal.SIGKILL)
    wait_until(lambda: attempts(site)[0]["stage"] == "lost", "it is lost", every=4)
    assert [state.split()[0] for _, state in states(site)] == ["failed", "running"]


def test_without_the_journal_a_failure_writes_nothing(servers, embedded):
    for site in (servers, embedded):
        site.run("w", "touch x; exit 1").fails(1)
        site.lw("status", "--failed").fails(78, "LW_MONGODB_JOURNAL")
    assert servers.collection.database.list_collection_names() == servers.object_keys() == []
    assert not (embedded.directory / "store").exists()


def test_a_journal_that_hangs_does_not_stop_the_step(servers, mongo_proxy):
    def stall_the_journal(message, forward):
        return mongo_proxy.closing.wait() and None if b"journal\0" in message[:64] else forward()

    mongo_proxy.handle = stall_the_journal
    servers.run("w", "touch x", LW_RETRY_FOR="1d", **JOURNAL, **mongo_proxy.settings).ok()
    assert attempts(servers) == []


@pytest.mark.parametrize(
    "arguments", [["--watch"], ["song", "--failed"], ["song", "--json", "--graph"]]
)
def test_options_that_do_not_fit(embedded, arguments):
    assert embedded.lw("status", *arguments).wait() == 2


def test_every_command_has_an_example(embedded):
    listed = embedded.lw("--help").ok().stdout.partition("Commands:")[2]
    commands = re.findall(r"^  (\w+)", listed, re.MULTILINE)
    assert {"run", "put", "get", "ls", "cat", "status", "rm", "gc"} < set(commands)
    for command in commands:
        assert (
            f"lw {command}" in embedded.lw(command, "--help").ok().stdout.partition("Example:")[2]
        )
    assert version("linkwork") in embedded.lw("--version").ok().stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("sta", "status"), ("get so", "song"), ("ls song m", "mix"), ("rm --y", "--yes")],
)
def test_shell_completion(site, typed, offered):
    site.run("mix").ok()
    line = {"COMP_WORDS": f"lw {typed}", "COMP_CWORD": len(typed.split())}
    assert site.lw(_LW_COMPLETE="bash_complete", **line).ok().stdout == f"plain,{offered}\n"


CHAIN = {
    "good": {"run": "true"},
    "bad": {"run": "exit 3", "depends": ["good"], "shards": 2},
    "last": {"run": "true", "depends": ["bad"]},
}


def states_by_each_asker(project):
    """What `lw status`, its JSON and Python say of the target t."""
    table = project.lw("status", "t").ok().stdout.partition("\n\n")[0]
    rows = [re.split(r"  +", line, maxsplit=4) for line in table.splitlines()[1:]]
    shown = json.loads(project.lw("status", "t", "--json").ok().stdout)["states"]
    with linkwork.connect({"LW_LOCAL": project.settings["LW_LOCAL"]}) as store:
        found = store.status("t", pipeline=project.directory / "linkwork.yaml")
    return [
        {row[0].partition("-")[0]: re.match(r"\w+", row[4])[0] for row in rows},
        {work: each["state"] for work, each in shown.items()},
        {work: each.state for work, each in found.items()},
    ]


@pytest.mark.parametrize("journal", [None, "on"])
def test_after_a_failed_first_run_every_work_has_its_state(tmp_path, embedded, journal):
    project = Project(tmp_path, embedded).write(CHAIN)
    project.settings["LW_MONGODB_JOURNAL"] = journal
    project.submit("last", "t").fails(1)
    expected = {"good": "current", "bad": "failed", "last": "missing"}
    assert states_by_each_asker(project) == [expected] * 3
    assert project.lw("status", "--failed").ok().stdout.split() == ["TARGET", "FAILED", "t", "bad"]


def test_a_damaged_record_is_broken_whoever_asks(tmp_path, embedded):
    project = Project(tmp_path, embedded).write({"good": CHAIN["good"], "torn": CHAIN["good"]})
    for work in ("good", "torn"):
        project.submit(work, "t").ok()
    embedded.edit(lambda document: document["works"]["torn"].update(bytes="many"), "t")
    said = [*states_by_each_asker(project), Served(project).states("t")]
    assert said == [{"good": "current", "torn": "broken"}] * 4
