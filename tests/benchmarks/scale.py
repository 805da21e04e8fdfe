"""Memory and time as files grow large, and many."""

import shutil
from functools import partial

from tests.benchmarks.measure import heading, in_turn, median, row, verdict
from tests.benchmarks.transfers import Linkwork, round_trip
from tests.support.trees import describe, fill


def costs_of(site, count, size):
    outdir = site.scratch() / "artifacts"
    is_directory = count > 1
    fill(source := outdir / "artifacts", count, size, per_directory=1000 if is_directory else None)
    mover = Linkwork(site, site.minio.url, outdir, is_directory)
    (trips,) = in_turn([partial(round_trip, site, mover, describe(source, with_times=False))])
    shutil.rmtree(outdir)
    return [median(costs) for costs in zip(*trips, strict=True)]


def scale(site):
    heading("Scale", "what", "up", "down")
    few, many, large = (
        costs_of(site, *shape) for shape in [(10**4, 10**4), (10**5, 10**4), (1, 6 * 2**30)]
    )
    row("peak MiB, one file of 6 GiB", *(verdict(c.memory, 100, f"{c.memory:.0f}") for c in large))
    row(
        "peak MiB, 100,000 files of 10 kB",
        *(verdict(c.memory, 200, f"{c.memory:.0f}") for c in many),
    )
    row("seconds, 100,000 files of 10 kB", *(f"{cost.wall:.1f}" for cost in many))
    growth = [after.wall / before.wall for before, after in zip(few, many, strict=True)]
    row("that, over the time for 10,000", *(verdict(ratio, 12, f"{ratio:.1f}") for ratio in growth))
