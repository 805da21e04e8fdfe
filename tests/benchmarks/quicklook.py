"""The Quicklook example on a full focal plane."""

import random
import statistics
import time

from tests.benchmarks.measure import LW, heading, measure, row, verdict
from tests.e2e.cluster import KUBECONFIG, dev_cluster
from tests.e2e.service import Service, work_path
from tests.support.processes import Process
from tests.support.quicklook import generate_step, merge_step, sample

SHARDS = 4


def stages(site, ccds):
    target, visit = f"visit{ccds}", sample(site, "stars", 1024, ccds)
    put = ["put", f"--target={target}", "--work=raw", "--version=1", *visit.iterdir()]
    steps = [
        (put, {}),
        *(generate_step(target, i, SHARDS) for i in range(SHARDS)),
        merge_step(target),
    ]
    put, *shards, merge = (measure([LW, *words], site.settings | own) for words, own in steps)
    return put, type(put)(*map(max, zip(*shards, strict=True))), merge


def tile_times(site, target):
    listing = site.lw("ls", target, "merge").ok().stdout.split()
    tiles = random.Random(0).sample([name for name in listing if name.endswith(".png")], 301)
    with dev_cluster():
        process = Process([LW, "serve", "--port=0"], site.settings | {"KUBECONFIG": KUBECONFIG})
        service, times = Service.started_by(process), []
        for tile in tiles:
            start = time.perf_counter()
            assert service.get(f"{work_path(target, 'merge')}/artifacts/{tile}").data[1:4] == b"PNG"
            times.append(1000 * (time.perf_counter() - start))
        process.close()
    return times


def quicklook(site):
    heading("Quicklook", "stage", "21 CCDs: wall, CPU, memory", "189 CCDs")
    names = ("`lw put`", f"`generate`, the slowest of {SHARDS} shards", "`merge`")
    for cells in zip(names, stages(site, 21), stages(site, 189), strict=True):
        row(*cells)
    row("tiles", *(site.record("merge", f"visit{n}")["metadata"]["tiles"] for n in (21, 189)))
    first, *rest = tile_times(site, "visit189")
    middle = statistics.median(rest)
    row("serving the first tile, ms", "", f"{first:.0f}")
    row("serving a tile, median ms", "", verdict(middle, 20, f"{middle:.1f}"))
