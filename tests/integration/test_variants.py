"""examples/variants, with Debian's tools on this machine."""

import re
import shutil

import pytest

from tests.support.projects import Project
from tools.programs import ROOT
from tools.variants_data import PLANTED

pytestmark = pytest.mark.slow


def test_it_finds_what_was_planted_and_each_edit_runs_only_what_follows_from_it(tmp_path):
    def submit(*options):
        """The steps that ran, beside the broken sample's, which is tried each time."""
        told = project.lw("submit", *options, LW_LOG_FORMAT="text")
        assert told.wait() == 1
        assert "X4_L1_R2.fq.gz: unexpected end of file" in told.stderr
        ran = {f"{w}@{t}" for w, t in re.findall(r'lw: running "(\S+)" on "(\S+)"', told.stderr)}
        return ran - {"align@X4"}, told.stderr

    def positions(target, work, name):
        lines = project.cat(target, work, name).splitlines()
        return [int(line.split("\t")[1]) for line in lines if not line.startswith("#")]

    project = Project(tmp_path)
    leave_out = shutil.ignore_patterns(".linkwork", "results")
    shutil.copytree(
        ROOT / "examples/variants", project.directory, dirs_exist_ok=True, ignore=leave_out
    )
    sheet = (project.directory / "samples.csv").read_text()
    second_lane = re.search(r"T1,2,.*\n", sheet)[0]
    project.save("samples.csv", sheet.replace(second_lane, ""))
    submit()

    project.save("samples.csv", sheet)
    ran, told = submit()
    of_the_sample = {f"{work}@T1" for work in ("align", "bam", "insert-size", "somatic")}
    assert ran == of_the_sample | {"pooled@north", "report@cohort"}
    assert "1 of its 2 shards are kept" in told
    assert positions("T1", "somatic", "somatic.tsv") == sorted({*PLANTED["T1"]} - {*PLANTED["N1"]})
    assert positions("south", "pooled", "south.vcf") == PLANTED["S3"]
    assert project.cat("cohort", "report", "bam.failed") == "X4\n"
    report = project.cat("cohort", "report", "multiqc_report.html")
    assert all(f'data-original-sn="{name}"' in report for name in ("T1", "S2", "north", "south"))

    project.save("samples.csv", sheet.replace("S3,1,south", "S3,1,north"))
    assert submit()[0] == {"pooled@north", "pooled@south", "report@cohort"}

    assert {"somatic@T1", "pooled@north"} <= submit("--set", "MIN_QUALITY=1000")[0]
    assert positions("T1", "somatic", "somatic.tsv") == []
    assert submit()[0] == set()
