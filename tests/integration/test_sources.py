"""Nothing that a user put in is lost, or silently left out."""

import json
import re
import shlex

import pytest

from tests.support.projects import Project
from tests.support.results import age_replaced_results, collect_all

REPORT = {
    "count": {"depends": {"sample": "*?"}, "run": "echo $LW_TARGET_ID > out/x"},
    "report": {"gather": {"count@S*": "x"}, "run": "cat in/count/*/x > out/x"},
}


@pytest.fixture
def project(site):
    return Project(site.directory, site)


@pytest.fixture
def here(embedded):
    return Project(embedded.directory, embedded)


def importing(project, text, *options, name="samples.csv", work="sample"):
    return project.save(name, text).lw("import", name, "--work", work, *options)


def go_back(project, warning):
    project.lw(*shlex.split(re.search(r"`lw (restore .*?)`", warning)[1])).ok()


def history(project, target, work):
    return json.loads(project.lw("history", target, work, "--json").ok().stdout)["results"]


def test_a_replaced_source_outlasts_gc(project, site):
    project.put("S1", R1="first")
    warning = project.put("S1", R2="second").warnings
    assert "no longer holds R1." in warning
    collect_all(site).ok()
    go_back(project, warning)
    assert project.cat("S1", "source", "R1") == "first"

    site.lw("gc", "--grace=0", "--delete", "--sources").ok()
    assert site.object_keys() == site.object_keys(site.record("source", "S1")["prefix"])


def test_removing_the_work_frees_its_sources_after_the_grace(here, embedded):
    for text in "ab":
        here.put("S1", x=text)
    age_replaced_results(embedded, "S1", days=9)
    here.lw("rm", "S1", "source", "--yes").ok()
    here.put("S1", x="c")
    here.lw("gc", "--delete").ok()
    assert len(history(here, "S1", "source")) == 3
    collect_all(embedded).ok()
    assert len(history(here, "S1", "source")) == 1


def test_putting_what_is_there_changes_nothing(project, site):
    project.put("S1", x="a")
    before = site.snapshot()
    assert "already holds exactly this" in project.put("S1", x="a").stderr
    assert site.snapshot() == before


def test_an_import_that_drops_files_says_so_and_a_lost_object_is_mended(project, site):
    sheet = "id,reads\nS1,a.fq\n"
    importing(project.save("a.fq", "ACGT"), sheet, "--files=reads").ok()
    site.delete_object(site.record("sample", "S1")["prefix"] + "files/a.fq")
    (verify := project.lw("verify")).fails(65)
    assert "samples.csv --work=sample" in verify.stdout
    assert "1 changed" in importing(project, sheet, "--files=reads").ok().stderr

    warning = importing(project, sheet).ok().warnings
    assert "no longer holds a.fq." in warning
    collect_all(site).ok()
    go_back(project, warning)
    assert project.cat("S1", "sample", "a.fq") == "ACGT"


def test_a_linked_file_that_has_moved_gets_its_new_address(servers):
    project = Project(servers.directory, servers)
    for folder in ("old", "new"):
        servers.put_object(f"{folder}/a.fq", b"ACGT")
        url = f"s3://{servers.bucket}/{folder}/a.fq"
        importing(project, f"id,reads\nS1,{url}\n", "--files=reads").ok()
    assert url in project.lw("ls", "S1", "sample").ok().stdout


def test_only_a_restore_replaces_a_pinned_result(project, site):
    importing(project, "id,dose\nS1,1\n").ok()
    project.put("S1", "sample", {"dose": "2"}, note="corrected")
    project.lw("pin", "S1", "sample").ok()
    before, cure = site.snapshot(), "lw pin S1 sample --off"

    assert "pinned, and stay as they are: S1" in importing(project, "id,dose\nS1,1\n").ok().warnings
    names = ["--target=S1", "--work=sample", "--version=1"]
    project.lw("put", *names, "samples.csv").fails(65, cure)
    site.run("sample", f"touch {site.directory}/ran", LW_TARGET_ID="S1").fails(65, cure)
    assert (site.snapshot(), (site.directory / "ran").exists()) == (before, False)

    importing(project, "id,dose\nS2,1\n").fails(65, "S1")
    importing(project, "id,dose\nS2,1\n", "--prune").ok()
    assert site.record("sample", "S1")["metadata"] == {"dose": "2"}


def test_a_submit_never_replaces_a_source(project, site):
    project.put("S1", x="mine")
    project.write({"source": {"run": "true"}, "slow": {"run": "true"}})
    before = site.snapshot()
    project.submit("source", "S1", "--force").fails(75, "came from `lw put`", "lw rm S1 source")
    assert site.snapshot() == before


def test_a_source_that_is_put_during_a_run_stays(here):
    here.write({"w": {"run": 'until [ -e "$HERE/go" ]; do sleep 0.02; done; touch out/x'}})
    run = here.submit("w", "t").await_log("running")
    here.put("t", "w", x="mine")
    (here.here / "go").touch()
    run.fails(1, "came from `lw put`")
    assert here.cat("t", "w", "x") == "mine"


def test_the_report_follows_the_rows_that_leave(project, site):
    def report():
        project.submit("report", "all").ok()
        return project.cat("all", "report", "x").split()

    importing(project.write(REPORT), "id,n\nS1,1\nS2,1\nS3,1\nS4,1\n").ok()
    importing(project, "id,n\nT1,1\n", name="more/samples.csv").ok()
    assert report() == ["S1", "S2", "S3", "S4"]
    before = site.snapshot()
    importing(project, "id,n\nS1,2\nS3,1\n").fails(65, "2 rows", "S2, S4", "--prune", "--keep")
    assert site.snapshot() == before

    importing(project, "id,n\nS1,1\nS2,1\nS3,1\n", "--keep").ok()
    importing(project, "id,n\nS1,1\nS3,1\n", "--prune").ok()
    project.lw("rm", "S3", "sample", "--yes").ok()
    assert report() == ["S1", "S4"]
    without_definitions = site.lw("status", "all", "--json").ok().stdout
    assert json.loads(without_definitions)["works"]["report"]["stale"] is False


def test_a_sheet_is_known_again_under_a_new_name_but_not_by_a_shared_control(here):
    importing(here.write({}), "id,n\nS1,1\nS2,1\nNTC,1\n").ok()
    importing(here, "id,n\nS1,1\nNTC,1\n", name="v2.csv").fails(65, "name samples.csv", ": S2.")
    importing(here, "id,n\nT1,1\nNTC,1\n", name="next/samples.csv").ok()


def test_a_target_with_only_some_sources_fails_the_gather(here):
    here.write(REPORT | {"count": REPORT["count"] | {"depends": ["sample", "notes"]}})
    importing(here, "id,n\nS1,1\nS3,1\n").ok()
    importing(here, "id,n\nS1,1\nS03,1\n", name="notes.csv", work="notes").ok()
    here.submit("report", "all").fails(75, '"S03" lacks sample', '"S3" lacks notes')
    assert here.ran() == []


def test_the_table_is_found_by_the_column_that_id_names(here, embedded):
    head = "[Header],,\n" + "".join(f"Key{n},value,\n" for n in range(10)) + "\n[Reads]\n151\n"
    table = "[Data],,\nLane,Sample_ID,index\n1,S1,ACGT\n1,S2,TTGA\n\n[Cloud],,\nVersion,1,\n"
    importing(here, head + table, "--id=Sample_ID").ok()
    found = {each["id"]: each["metadata"]["sample"]["index"] for each in embedded.documents()}
    assert found == {"S1": "ACGT", "S2": "TTGA"}
    twice = f"{head}{table}[Cloud_Data]\nSample_ID,project\nS1,p\n"
    importing(here, twice, "--id=Sample_ID").fails(65, "two tables")


def test_a_first_column_that_may_not_hold_the_ids(here, embedded):
    importing(here, "dose,name,id\n1.5,Ann,S1\n").fails(65, "--id name or --id id or --id dose")
    importing(here, ",sample,dose\n0,S1,1.5\n").fails(65, "has no name", "--id sample")
    importing(here, "id,reads\nS1,http://example.invalid/a.fq\n", "--files=reads").fails(
        65, "only paths and s3://"
    )
    assert embedded.documents() == []
    importing(here, ",sample,dose\n0,S1,1.5\n", "--id=sample").ok()
    assert embedded.record("sample", "S1")["metadata"] == {"dose": "1.5"}


def test_a_list_of_targets_as_people_type_it(here):
    def submit(text):
        return here.submit("w", "--targets=-", stdin=text.encode())

    here.write({"w": {"run": "true"}}).put("#7, b", x="")
    submit("# the first batch\nS1  \r\n\n#7, b\n").ok()
    assert here.ran() == ["w@#7, b", "w@S1"]
    for line in ('"S1"', "S2,S3", "S4 # again"):
        submit(f"S1\n{line}\n").fails(65, "line 2", "one id a line")
    submit("# none\n").fails(65, "lists no target")


def test_force_runs_every_shard_unless_it_is_to_resume(here):
    script = '[ $LW_SHARD_INDEX != 2 -o -e "$HERE/mended" ]; cat "$HERE/cause" > out/x'
    here.write({"w": {"run": script, "shards": 3}})

    def submit(cause, *options):
        (here.here / "cause").write_text(cause)
        return here.submit("w", "t", *options).wait(), len(here.ran())

    assert [submit("faulty"), submit("faulty", "--force")] == [(1, 3), (1, 3)]
    assert [submit("good", "--force"), submit("good", "--force", "--resume")] == [(1, 3), (1, 1)]
    (here.here / "mended").touch()
    assert submit("good") == (0, 1)
    assert [here.cat("t", "w", f"{index}/x") for index in range(3)] == ["good"] * 3


def test_own_shards_of_a_rerun_appear_together_and_only_with_their_kind(site):
    def shard(index, text, script="echo $TEXT > x"):
        settings = {"LW_SHARDS": 2, "JOB_COMPLETION_INDEX": index, "LW_PASS_ENV": "TEXT"}
        site.run("w", script, TEXT=text, **settings).ok()

    def texts():
        return [site.lw("cat", "song", "w", f"{index}/x").ok().stdout.strip() for index in (0, 1)]

    for index, text in ((0, "old"), (1, "old"), (0, "new")):
        shard(index, text)
    shard(1, "other", script="echo $TEXT > x # another command")
    assert texts() == ["old", "old"]
    shard(1, "new")
    assert texts() == ["new", "new"]


def test_lw_run_resumes_only_the_checkpoint_of_the_same_command(embedded):
    def found(argument):
        script = f'ls "$LW_CHECKPOINT_DIR"; touch "$LW_CHECKPOINT_DIR/{argument}"; exit 1'
        run = embedded.run("w", script, LW_CHECKPOINT="1h")
        run.fails(1)
        return run.stdout.split()

    assert [found("a"), found("b"), found("a")] == [[], [], ["a"]]


def test_only_the_last_failures_are_kept_and_rm_frees_those(site):
    for number in range(4):
        site.run("w", f"echo {number}; exit 1", LW_KEEP_LOGS="true").fails(1)
    site.lw("gc", "--delete").ok()
    logs = {site.get_object(key) for key in site.object_keys() if key.endswith("log/0")}
    assert logs == {b"0\n1\n", b"0\n2\n", b"0\n3\n"}
    site.lw("rm", "song", "w", "--yes").ok()
    site.lw("gc", "--delete").ok()
    assert (site.object_keys(), site.document()["_lw"]["logs"]) == ([], {})


def test_failures_leave_room_for_the_mended_work(embedded):
    embedded.run("w", "exit 1", LW_KEEP_LOGS="true").fails(1)
    (entry,) = embedded.document()["_lw"]["logs"].values()
    embedded.edit(lambda d: d["_lw"]["logs"].update({f"{n:032x}": entry for n in range(10_000)}))
    failed = embedded.run("w", "exit 1", LW_KEEP_LOGS="true")
    failed.fails(1)
    assert ("no room" in failed.warnings, len(embedded.document()["_lw"]["logs"])) == (True, 10_001)


def test_a_collection_that_ignores_case_is_refused(servers):
    collation = {"locale": "en", "strength": 2}
    servers.collection.database.create_collection("targets", collation=collation)
    servers.collection.insert_one({"id": "S1"})
    for target in ("s1", "other"):
        servers.run("w", LW_TARGET_ID=target).fails(78, "collation")
    (doctor := servers.lw("doctor")).fails(78)
    assert "collation" in doctor.stdout
    assert servers.documents() == [{"id": "S1"}]
