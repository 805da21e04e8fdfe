"""`lw export`."""

import pytest

from tests.support.projects import Project
from tests.support.trees import exported

SOURCES = {"sample": {"sheet": "s.csv"}}
WORKS = {
    "cut": {
        "env": {"NAMES": "${sample.names}"},
        "run": "mkdir -p out/parts out/empty; for n in $NAMES; do echo $n > out/parts/$n; done",
    },
    "each": {"depends": {"cut": "parts/*"}, "split": "cut", "run": "cat in/cut/parts/* > out/x"},
    "next": {"depends": {"each": "x"}, "split": "each", "run": "cat in/each/*/x > out/x"},
    "sweep": {
        "when": {"sample.names": "a*"},
        "matrix": {"V": ["1/2", ".."], "A": "z"},
        "run": 'echo "$V" > out/x; chmod +x out/x',
    },
    "numbered": {"depends": "sample", "shards": 2, "run": "echo $LW_SHARD_INDEX > out/x"},
}


def submit(project, rows, *options):
    project.save("s.csv", f"id,names\n{rows}\n").submit(*options).ok()
    return project


@pytest.fixture
def project(quick_path):
    return submit(Project(quick_path).write(WORKS, sources=SOURCES), "s/1,a b\n..,c")


def export(project, *arguments):
    told = project.lw("export", "out", *arguments).ok()
    return exported(project.directory / "out"), told.stderr


def test_shards_are_named_for_their_match_or_their_values(tmp_path, site):
    project = submit(Project(tmp_path, site).write(WORKS, sources=SOURCES), "s/1,a b")
    tree, _ = export(project, "--local")
    assert {path: content for path, content in tree.items() if content} == {
        f"s%2F1/{path}": f"{text}\n".encode()
        for path, text in {
            **{f"cut/parts/{name}": name for name in "ab"},
            **{f"{work}/{name}/x": name for work in ("each", "next") for name in "ab"},
            "sweep/A=z,V=1%2F2/x": "1/2",
            "sweep/A=z,V=../x": "..",
            **{f"numbered/{index}/x": index for index in "01"},
        }.items()
    }
    assert "s%2F1/cut/empty" in tree
    assert (project.directory / "out/s%2F1/sweep/A=z,V=../x").stat().st_mode & 0o100


def test_it_copies_only_what_changed_and_ends_as_a_first_export_would(project):
    export(project)
    assert "Copied 0 files" in export(project)[1]
    kept = project.directory / "out/s%2F1/each/b/x"
    before = kept.stat().st_ino
    (project.directory / "out/s%2F1/numbered/1/x").unlink()

    tree, told = export(submit(project, "s/1,b d", "--prune"))
    assert "Copied 4 files" in told  # three of d, and the one that was deleted
    assert kept.stat().st_ino == before
    project.lw("export", "first").ok()
    assert tree == exported(project.directory / "first")
    assert not [path for path in tree if "sweep" in path or path.startswith("%2E.")]


def test_it_touches_only_what_it_wrote(project):
    export(project)
    project.save("out/notes", "mine").save("out/%2E./each/c/notes", "mine")
    project.save("out/s%2F1/each/a/x", "edited").save("out/s%2F1/each/d/x", "in the way")
    before = exported(project.directory / "out")
    submit(project, "s/1,b d", "--prune")
    project.lw("export", "out").fails(65, '"a/x" would be left over', '"d/x" would be overwritten')
    assert exported(project.directory / "out") == before

    for name in "ad":
        (project.directory / f"out/s%2F1/each/{name}/x").unlink()
    tree, _ = export(project)
    assert [path for path, content in tree.items() if content == b"mine"] == [
        *("%2E./each/c/notes", "notes")
    ]
    assert "%2E./each/c/x" not in tree


def test_stale_results_are_refused_and_a_part_leaves_the_rest(project):
    whole, _ = export(project)
    project.write(WORKS | {"next": WORKS["next"] | {"version": 2}}, sources=SOURCES)
    project.lw("export", "new").fails(75, 'next on "..": it has version', "--stale")
    assert not (project.directory / "new").exists()
    for arguments in (["--stale"], ["cut", "each"], ["sweep", "--match=s*"]):
        assert export(project, *arguments)[0] == whole

    tree, _ = export(project, "sample")
    assert tree == whole  # a row without files has none to export
    project.lw("export", "out", "typo").fails(65, "typo")
    project.lw("export", "out", LW_LOCAL=project.here / "empty").fails(65, "nothing was changed")
    assert exported(project.directory / "out") == whole
    project.save("s.csv", "id,names\ns/1,a\n..,c\n")
    assert "is not submitted yet" in export(project, "cut")[1]


def test_a_pinned_result_does_not_get_the_names_of_later_matches(project):
    project.lw("pin", "s/1", "each").ok()
    tree, _ = export(submit(project, "s/1,b c\n..,c"), "each", "next")
    assert (tree["s%2F1/each/0/x"], tree["s%2F1/next/1/x"]) == (b"a\n", b"b\n")
