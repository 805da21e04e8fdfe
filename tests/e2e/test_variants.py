"""examples/variants, with its real tools."""

import shutil

from tests.support.trees import exported
from tools.cluster import VERSION
from tools.programs import ROOT


def test_it_gives_the_same_tree_on_this_machine_and_on_kind(
    cluster, stores, space, own_collection, file, embedded
):
    def lw(place, *arguments):
        if place == "here":
            return embedded.lw(*arguments, "-f", file)
        return stores.lw(*arguments, "-f", file, "-n", space.namespace, **own_collection)

    cluster.load(f"variants:{VERSION}")
    leave_out = shutil.ignore_patterns(".linkwork", "results")
    shutil.copytree(ROOT / "examples/variants", file.parent, dirs_exist_ok=True, ignore=leave_out)
    places = ["kind", "here"]
    for place, submit in [(place, lw(place, "submit")) for place in places]:
        submit.fails(1, "1 of 9 targets failed", "unexpected end of file", "went without X4")
        lw(place, "export", file.with_name(place), "--stale").ok()
    on_kind, here = (exported(file.with_name(place)) for place in places)
    assert [path for path in on_kind | here if on_kind.get(path) != here.get(path)] == []
    assert {"T1/align/lane=2/lane.bam", "cohort/report/multiqc_report.html"} <= here.keys()
