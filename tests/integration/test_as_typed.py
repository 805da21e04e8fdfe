"""What users ordinarily type and write means what they meant."""

import json
import sys

import pytest

from tests.support import faults
from tests.support.processes import Process
from tests.support.projects import Project
from tests.support.trees import describe

pytestmark = pytest.mark.slow

IN = "$LW_INDIR/artifacts"


def files_in(root):
    return {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}


def test_two_stars_reach_any_depth(embedded):
    embedded.run(
        "a", "mkdir -p d/s/t; touch d/1.csv d/s/2.csv d/s/t/3.csv d/x", LW_OUTPUTS="d"
    ).ok()
    assert sorted(files_in(embedded.inputs("a=d/**/*.csv") / "a/d")) == [
        "1.csv",
        "s/2.csv",
        "s/t/3.csv",
    ]


def test_lists_may_have_one_item_a_line(embedded):
    embedded.run("a", "mkdir d; touch x y", LW_OUTPUTS="x\r\n d/\n").ok()
    pod = embedded.pod("b", LW_DEPENDS_a="x\nd\n", LW_PASS_ENV="A\nB\n", A=1, B=2)
    pod.prepare().ok()
    assert pod.main(f"echo $A $B; ls {IN}/a").ok().stdout.split() == ["1", "2", "d", "x"]


def test_links_into_the_steps_own_files_are_published_by_content(site):
    site.run("a", "mkdir d; echo x > x; echo f > d/f; ln -s f d/l", LW_OUTPUTS="d").ok()
    script = f"""
        echo 3 > v3.json; ln -s v3.json best.json; ln -s v3.json undeclared
        mkdir o; ln -s {IN}/a/x {IN}/a/d ../v3.json o/; ln -s x o/again; ln -s {IN}/a/d top
    """
    pod = site.pod("b", LW_DEPENDS="a=*", LW_OUTPUTS="best.json;o;top/").ran(script)
    assert pod.publish().ok().warnings == ""
    got = site.inputs("b=*") / "b"
    assert {path: text.strip() for path, text in files_in(got).items()} == {
        **dict.fromkeys(["best.json", "undeclared", "v3.json", "o/v3.json"], "3"),
        **dict.fromkeys(["o/x", "o/again"], "x"),
        **dict.fromkeys(["o/d/f", "o/d/l", "top/f", "top/l"], "f"),
    }
    assert [path.name for path in got.rglob("*") if path.is_symlink()] in ([], ["l"])


def test_a_files_program_links_through_in(quick_path):
    work = {"depends": {"source": "x"}, "run": 'ln -s "$PWD/in/source/x" out/'}
    project = Project(quick_path).write({"w": work})
    project.put("t", x="same")
    project.submit("w", "t").ok()
    assert project.cat("t", "w", "x") == "same"


@pytest.mark.parametrize(
    "script",
    [
        "ln -s {secret} o/l",
        "ln -s $LW_INDIR/workflow.json o/l",
        "ln -s {secret} {IN}/l; ln -s {IN}/l o/l",
        "rmdir {IN}; ln -s {secret.parent} {IN}; ln -s {IN}/secret o/l",
        "mkdir {IN}/d; ln -s {secret} {IN}/d/s; ln -s {IN}/d o/l",
        "mkfifo {IN}/f; ln -s {IN}/f o/l",
        "ln -s {IN}/absent o/l",
        "ln -s $PWD/o {IN}/back; ln -s {IN} o/l",
    ],
)
def test_a_link_to_anywhere_else_stays_an_error(embedded, script):
    (secret := embedded.scratch() / "secret").write_text("hush")
    pod = embedded.pod("w", LW_OUTPUTS="o").ran("mkdir o; " + script.format(secret=secret, IN=IN))
    pod.publish().fails(65, '"o/l')
    assert embedded.object_keys() == []


def test_an_integer_of_any_length_keeps_its_digits(site):
    given = {"seed": 18000000000000000001, "deep": [{"n": -(10**30)}], "fits": 2**63 - 1}
    warnings = site.run("w", f"echo '{json.dumps(given)}' > ../metadata.json").ok().warnings
    assert "deep.0.n, seed" in warnings
    as_text = {"seed": str(given["seed"]), "deep": [{"n": str(-(10**30))}]}
    assert site.record("w")["metadata"] == given | as_text


SPARSE = """
    mkdir d; truncate -s 40M d/big; truncate -s 900K d/small; ln d/big d/twin
    for at in 0 5 17 33; do echo data | dd of=d/big bs=1M seek=$at conv=notrunc status=none; done
"""


def test_holes_stay_holes(site):
    outdir = site.scratch()
    site.run("a", SPARSE, LW_OUTPUTS="d", LW_OUTDIR=outdir).ok()
    got = site.inputs("a=d") / "a"
    assert describe(got) == describe(outdir / "artifacts")
    assert sum(path.stat().st_blocks for path in (got / "d").iterdir()) * 512 < 2**20


def test_damage_on_the_way_leaves_nothing_in_a_hole(servers, s3_proxy):
    servers.run("a", "truncate -s 2M x").ok()
    assert faults.inject(s3_proxy, faults.flip_reply, "GET", "files/x") == []
    assert servers.read("a", "x", **s3_proxy.settings) == bytes(2 * 2**20)


def test_the_debug_level_tells_of_requests_and_decisions(tmp_path, servers):
    project = Project(tmp_path, servers).write({"w": {"depends": "source", "run": "true"}})
    project.put("t", x="")
    told = "\n".join(project.submit("w", "t", LW_LOG_LEVEL="debug").ok().events("debug"))
    for phrase in (
        "MongoDB answered find",
        "it has no result",
        '"source" on "t" is met',
        "works.w",
    ):
        assert phrase in told
    assert project.submit("w", "t", "--force").ok().events("debug") == []


def test_the_debug_level_gives_a_bugs_traceback_without_its_text(embedded):
    broken = (
        "import linkwork.cli, linkwork.ledger.ledger as ledger\n"
        "ledger.Ledger.read = lambda *_: {}['hu' + 'sh']\n"
        "linkwork.cli.main()"
    )
    settings = embedded.settings | {"LW_LOG_LEVEL": "debug"}
    run = Process([sys.executable, "-c", broken, "ls", "t", "w"], settings)
    assert (run.wait(), "KeyError" in run.events("error")[-1]) == (70, True)
    assert ("in read_existing" in run.events("debug")[-1], "hush" in run.stderr) == (True, False)


def test_items_that_bring_less_than_they_seem_to_are_refused(embedded):
    def taking(items):
        return embedded.run("b", LW_DEPENDS=f"a={items}")

    embedded.run(
        "a", "mkdir -p d/x; touch d/a.csv d/x/b.csv; ln -s x/b.csv d/l.csv", LW_OUTPUTS="d"
    ).ok()
    taking("d/*.csv").fails(65, '"d/l.csv"', 'is a link to "d/x/b.csv"')
    taking("d/**a.csv").fails(78, "write d/**/*a.csv")
    assert taking("d/**/*.csv").ok().warnings == ""
