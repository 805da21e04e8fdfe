"""A sheet of samples in groups of ten, from one `lw submit` on the embedded store."""

from tests.benchmarks.measure import LW, PYTHON, heading, measure, median, row, verdict
from tests.support.processes import Process

COHORT = """
sources:
  sample: {sheet: samples.csv, files: reads}
  group: {sheet: samples.csv, id: group, columns: []}
works:
  first: {depends: {sample: {items: "*", metadata: []}}, run: cat in/sample/* > out/x}
  pooled:
    depends: group
    gather: {first: {where: {sample.group: "${target}"}, items: x}}
    run: cat in/first/*/x > out/x
"""
# Prints a line for each data file that `lw` opens.
SPY = """
import sys
from linkwork.cli import main
sys.addaudithook(lambda event, a: event == "open" and str(a[0]).endswith(".fq") and print(a[0]))
main()
"""


class Cohort:
    def __init__(self, directory, count):
        self.directory, self.count = directory, count
        (directory / "linkwork.yaml").write_text(COHORT)
        (directory / "data").mkdir()
        for number in range(count):
            (directory / f"data/{number}.fq").write_text("x")

    def submit(self, group_of_the_first):
        groups = [group_of_the_first, *(number // 10 for number in range(1, self.count))]
        rows = (f"S{number},G{group},data/{number}.fq\n" for number, group in enumerate(groups))
        (self.directory / "samples.csv").write_text("id,group,reads\n" + "".join(rows))
        file = self.directory / "linkwork.yaml"
        return measure([LW, "submit", "-f", file], {"TMPDIR": self.directory})

    def output_of(self, *command):
        return Process(list(command), {}, cwd=self.directory).ok().stdout


def cohorts(site):
    heading("A sheet", "1,000 samples", "wall, CPU, memory", "10,000", "CPU ratio", "MiB")
    both = [Cohort(site.scratch(), count) for count in (1000, 10_000)]
    first, idle, moves = [[each.submit(0) for each in both]], [], []
    for group in (1, 2, 3):  # the sizes take turns, since the machine's speed drifts
        moves.append([each.submit(group) for each in both])
        idle.append([each.submit(group) for each in both])
    assert all(each.output_of(LW, "cat", "G3", "pooled", "x") == "x" * 11 for each in both)
    cases = {"the first submit": first, "a sample moves to another group": moves}
    for case, runs in (cases | {"nothing to do": idle}).items():
        few, many = map(median, zip(*runs, strict=True))
        ratio, memory = many.cpu / few.cpu, many.memory
        limits = verdict(ratio, 11, f"{ratio:.1f}"), verdict(memory, 200, f"{memory:.0f}")
        row(case, few, many, *limits)
    opened = len(both[0].output_of(PYTHON, "-c", SPY, "submit").splitlines())
    print(f"\nData files opened with nothing to do: {verdict(opened, 0, opened)}.")
