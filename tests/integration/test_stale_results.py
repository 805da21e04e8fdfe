"""Whoever reads a result learns whether it is current, or that this was not checked."""

import json

import linkwork
from tests.support.projects import Project


def test_after_an_edit_and_a_rerun_of_half_the_targets(tmp_path, embedded):
    def write(text):
        metadata = """echo '{"state": "own"}' > "$LW_OUTDIR/metadata.json" """
        project.write({"w": {"run": f"echo {text} > out/x; {metadata}"}})

    project = Project(tmp_path, embedded)
    write("old")
    project.submit("w", "a", "b").ok()
    write("new")
    project.submit("w", "a").ok()

    rows = json.loads(project.lw("table", "w", "--json").ok().stdout)
    assert [[*row.items()][-2:] for row in rows] == [
        [("metadata.state", "own"), ("state", state)] for state in ("current", "stale")
    ]
    file = project.directory / "linkwork.yaml"
    with linkwork.connect({"LW_LOCAL": embedded.settings["LW_LOCAL"]}) as store:
        assert store.table("w", pipeline=file) == rows
    assert project.lw("cat", "a", "w", "x").ok().stderr == ""
    for read in (project.lw("cat", "b", "w", "x"), embedded.lw("get", "b", "w", "-f", file)):
        assert "is stale: its command changed" in read.ok().warnings

    shown = embedded.lw("status", "b").ok().stdout
    assert "current (recipe not checked)" in shown
    assert "with -f" in shown
    assert "not checked" not in project.lw("status", "a").ok().stdout
    assert "not checked" in embedded.lw("table", "w").ok().warnings

    file.write_text("works: [")
    cat = project.lw("cat", "b", "w", "x").ok()
    assert (cat.stdout, "not checked" in cat.warnings) == ("old\n", True)
