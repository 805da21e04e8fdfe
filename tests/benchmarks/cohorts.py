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


def cohort(directory, count):
    """The costs of the three submits, and how many data files one with nothing to do opens."""

    def submit(group_of_the_first):
        groups = [group_of_the_first, *(number // 10 for number in range(1, count))]
        rows = (f"S{number},G{group},data/{number}.fq\n" for number, group in enumerate(groups))
        (directory / "samples.csv").write_text("id,group,reads\n" + "".join(rows))
        return measure([LW, "submit", "-f", directory / "linkwork.yaml"], {"TMPDIR": directory})

    (directory / "linkwork.yaml").write_text(COHORT)
    (directory / "data").mkdir()
    for number in range(count):
        (directory / f"data/{number}.fq").write_text("x")
    costs = [submit(0), median([submit(0) for _ in range(3)]), submit(1)]
    assert Process([LW, "cat", "G1", "pooled", "x"], {}, cwd=directory).ok().stdout == "x" * 11
    opened = Process([PYTHON, "-c", SPY, "submit"], {}, cwd=directory).ok().stdout
    return costs, len(opened.splitlines())


def cohorts(site):
    heading("A sheet", "1,000 samples", "wall, CPU, memory", "10,000", "CPU ratio", "MiB")
    (small, _), (large, opened) = (cohort(site.scratch(), count) for count in (1000, 10_000))
    cases = ["the first submit", "nothing to do", "a sample moves to another group"]
    for case, few, many in zip(cases, small, large, strict=True):
        ratio, memory = many.cpu / few.cpu, many.memory
        limits = verdict(ratio, 11, f"{ratio:.1f}"), verdict(memory, 200, f"{memory:.0f}")
        row(case, few, many, *limits)
    print(f"\nData files opened with nothing to do: {verdict(opened, 0, opened)}.")
