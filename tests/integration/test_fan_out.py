"""Shards whose number follows from the data or from a matrix, and metadata in variables."""

import json
import random

import pytest

from linkwork.model.attempt import RunTag, StepSettings
from linkwork.model.wiring import Dependency, Wiring
from linkwork.step.order import Order, order_setting
from tests.integration.test_shards import run_shards, shard
from tests.support.projects import Project

SEEN = "cd in; find -L . -type f | sort | xargs > $LW_OUTDIR/artifacts/seen"


@pytest.fixture
def project(quick_path):
    return Project(quick_path)


def shards(project, work, name):
    count = project.status("t")[work]["shard_count"]
    return [project.cat("t", work, f"{index}/{name}").strip() for index in range(count)]


def test_a_split_has_a_shard_for_each_match(project):
    cut = "ns=$(cat in/source/x); cd out; for n in $ns; do mkdir -p d/$n; touch d/$n/a d/$n/b; done"
    project.write(
        {
            "cut": {"depends": {"source": "x"}, "run": f"{cut}; touch top other"},
            "each": {"depends": {"cut": ["d/*", "d/*/a", "top"]}, "split": "cut", "run": SEEN},
            "next": {"depends": {"each": "seen"}, "split": "each", "run": SEEN},
        }
    )
    for names, count in ("p q", 3), ("p", 2):
        project.put("t", x=names)
        project.submit("next", "t").ok()
        directories = [f"./cut/d/{name}/a ./cut/d/{name}/b" for name in names.split()]
        assert shards(project, "each", "seen") == [*directories, "./cut/top"]
        assert shards(project, "next", "seen") == ["./each/0/seen"] * count
    project.ran()
    assert "nothing to do" in project.submit("next", "t").ok().stderr


def test_no_match_fails_only_that_target(project):
    project.write({"each": {"depends": {"source": "*.fq"}, "split": "source", "run": "true"}})
    project.put("t", x="")
    project.put("u", **{"a.fq": ""})
    project.submit("each", "t", "u").fails(1, "1 of 2", "published: x")
    assert project.ran() == ["each@u"]


def test_a_count_that_is_not_the_runs_is_an_error(embedded):
    embedded.run("a", "touch 1 2 3").ok()
    wiring = Wiring((Dependency("a", items=("*",)),), split="a")
    order = order_setting(
        Order(StepSettings("song", "b", "1", wiring, run=RunTag("r")), 2).packed()
    )
    split = {"LW_DEPENDS": "a=*", "LW_SPLIT": "a"}
    embedded.run("b", **shard(0, 2, LW_STEP=order, **split)).fails(65, "2 shards", "into 3")
    embedded.run("b", **shard(0, "auto", **split)).fails(78, "for templates")


def test_a_matrix_is_set_recorded_and_carried_on(project):
    metadata = """echo "{\\"n\\": $LW_SHARD_INDEX}" > $LW_OUTDIR/metadata.json"""
    works = {
        "train": {
            "matrix": {"RATE": ["0.10", "no"], "TEXT": ["a b", "$x \U0001f517"]},
            "env": {"RATE": "unused"},
            "run": f'echo "$RATE/$TEXT" > out/x; {metadata}',
        },
        "test": {
            "depends": {"train": "x"},
            "split": "train",
            "env": {"N": "${train.n}"},
            "run": 'echo "$N:$RATE/$TEXT" > out/x',
        },
    }
    project.write(works).submit("test", "t").ok()
    combinations = ["0.10/a b", "0.10/$x \U0001f517", "no/a b", "no/$x \U0001f517"]
    assert shards(project, "train", "x") == combinations
    assert shards(project, "test", "x") == [f"{n}:{each}" for n, each in enumerate(combinations)]
    assert project.status("t")["test"]["shards"][2]["matrix"] == {"RATE": "no", "TEXT": "a b"}


def test_a_matrix_value_in_an_item_gives_each_shard_its_part_of_all_others(project):
    cut = {"shards": 2, "run": "cd out; mkdir a b; touch a/x b/y all '${OTHER}'"}
    join = {"depends": {"cut": ["${PART}/", "${OTHER}"]}, "run": SEEN}
    project.write({"cut": cut, "join": join | {"matrix": {"PART": ["a", "b"]}}})
    project.submit("join", "t").ok()
    assert shards(project, "join", "seen") == [
        " ".join(f"./cut/{shard}/{name}" for shard in "01" for name in ("${OTHER}", part))
        for part in ("a/x", "b/y")
    ]
    project.write({"cut": cut, "join": join | {"matrix": {"PART": ["a", "c"]}}})
    project.submit("join", "t").fails(1, 'needs "c/" from "cut"')


def test_other_values_that_give_the_same_bytes_still_reach_the_dependants(project):
    for values in (["1", "2"], ["1", "3"]):
        after = {"depends": {"a": "x"}, "split": "a", "run": "echo $V > out/x"}
        project.write({"a": {"matrix": {"V": values}, "run": "touch out/x"}, "b": after})
        project.submit("b", "t").ok()
        assert shards(project, "b", "x") == values
    earlier = json.loads(project.lw("history", "t", "a", "--json").ok().stdout)["results"][1]
    project.lw("restore", "t", "a", earlier["id"]).ok()
    assert project.status("t")["a"]["digest"] == earlier["digest"]


def test_metadata_reaches_the_program_as_text(project):
    env = {"A": "<${source.q}|${source.Q}|${source.deep.n}|${source.a b}> $HOME ${A} ${x:-y}"}
    project.write({"w": {"env": env, "run": 'printf %s "$A" > out/x'}})
    metadata = {"q": "$(id) ${source.q}", "deep": {"n": [1.5, None]}, "a b": True}
    project.put("t", metadata=metadata, x="")
    project.submit("w", "t").ok()
    typed = metadata["q"]
    assert (
        project.cat("t", "w", "x") == f"<{typed}|{typed}|[1.5, null]|true> $HOME ${{A}} ${{x:-y}}"
    )

    project.put("t", metadata={"other": 1}, x="")
    project.submit("w", "t").fails(1, "${source.q}", "which has: other")


def test_a_pod_gets_its_variables_through_the_wrapper(embedded):
    embedded.put("song", "a", {"x": ""}, {"k": "one\ntwo"})
    settings = {"LW_ENV": 'K: "${a.k}"', "LW_MATRIX": "{M: [007, 1.10]}", "LW_PASS_ENV": "K;KK"}
    pod = embedded.pod("w", **shard(1, 2, **settings))
    pod.prepare().ok()
    main = pod.main('echo "$K/$KK/$M"; grep -zc ^K= /proc/$$/environ', K="old", KK="kept")
    assert main.ok().stdout == "one\ntwo/kept/1.10\n1\n"
    pod.publish().ok()
    record = embedded.record("w-1")
    assert (record["matrix"], record["inputs"][0]["work"]) == ({"M": "1.10"}, "a")


@pytest.mark.parametrize(
    ("settings", "code", "cause"),
    [
        ({"LW_ENV": "K: ${a.n}"}, 65, "differs between the shards"),
        ({"LW_ENV": "K=1"}, 78, "must be a mapping"),
        ({"LW_ENV": "{K: 1, K: 2}"}, 78, "twice"),
        ({"LW_ENV": "LW_OUTDIR: x"}, 78, "LW_ marks"),
        ({"LW_MATRIX": "M: [1, 2]"}, 78, "LW_SHARDS=2"),
        ({"LW_MATRIX": "M: [1, 2]", **shard(0, 3)}, 78, "must be 2"),
    ],
)
def test_what_cannot_be_a_variable_is_refused(embedded, settings, code, cause):
    run_shards(embedded, "a", 2, """echo "{\\"n\\": $LW_SHARD_INDEX}" > ../metadata.json""")
    embedded.run("w", **settings).fails(code, cause)


def dealt(site, items, count):
    pods = [
        site.pod("r", LW_DEPENDS=f"a={items}", LW_SPLIT="a", **shard(n, count))
        for n in range(count)
    ]
    for prepare in [pod.prepare() for pod in pods]:
        prepare.ok()
    roots = [pod.indir / "artifacts/a" for pod in pods]
    return [sorted(str(path.relative_to(root)) for path in root.rglob("*")) for root in roots]


def test_a_wildcard_that_ends_in_a_slash_deals_whole_directories(embedded):
    embedded.run(
        "a", "for d in 1 2 3; do mkdir -p s/$d; touch s/$d/x s/$d/y; done", LW_OUTPUTS="s"
    ).ok()
    whole = [[f"s/{d}", f"s/{d}/x", f"s/{d}/y"] for d in "123"]
    assert dealt(embedded, "s/*/", 2) == [["s", *whole[0], *whole[1]], ["s", *whole[2]]]


@pytest.mark.parametrize("items", ["*", "d/*;x?", "d;e/", "*/", "*/*", "d/s/*", "d;d/*", "**/*"])
def test_counts_from_the_records_deal_as_the_manifests_do(embedded, items):
    luck = random.Random(0)
    for index in range(4):
        files = luck.sample(["x", "y", "d/1", "d/2", "d/s/3", "d/s/4"], 4)
        given = {"FILES": " ".join(files), "LW_PASS_ENV": "FILES", **shard(index, 4)}
        embedded.run("a", "mkdir -p d/s e; touch $FILES", LW_OUTPUTS="*", **given).ok()
    from_records = dealt(embedded, items, 3)
    embedded.edit(lambda document: [record.pop("leaves") for record in document["works"].values()])
    assert dealt(embedded, items, 3) == from_records
