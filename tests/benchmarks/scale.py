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


def peaks(costs, limit):
    return [verdict(cost.memory, limit, f"{cost.memory:.0f}") for cost in costs]


def large_file(site):
    heading("One file of 6 GiB", "what", "up", "down")
    row("peak MiB", *peaks(costs_of(site, 1, 6 * 2**30), 100))


def many_files(site):
    heading("A directory of 100,000 files of 10 kB", "what", "up", "down")
    few, many = (costs_of(site, count, 10_000) for count in (10_000, 100_000))
    row("peak MiB", *peaks(many, 200))
    row("seconds", *(f"{cost.wall:.1f}" for cost in many))
    growth = [after.wall / before.wall for before, after in zip(few, many, strict=True)]
    row("that, over the time for 10,000", *(verdict(ratio, 12, f"{ratio:.1f}") for ratio in growth))
