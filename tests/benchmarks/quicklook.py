"""The Quicklook example on a full focal plane."""

import json
import random
import shutil
import statistics
import time
from functools import partial
from pathlib import Path

import yaml

from tests.benchmarks.measure import LW, PYTHON, heading, in_turn, measure, row, verdict
from tests.support.browser import browser_page
from tests.support.processes import BASE_ENVIRONMENT
from tests.support.quicklook import ARCHIVE, DRAWN, EXAMPLE, FrontEnd, add_to_archive, sample
from tests.support.sites import step_settings

WORKS = yaml.safe_load((EXAMPLE / "linkwork.yaml").read_text())["works"]
SHARDS, PARTS = WORKS["generate"]["shards"], WORKS["merge"]["matrix"]["PART"]
# What Linkwork gives the programs of a pipeline file, and a bare `lw run` does not.
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], 1)


def cpu_of_work(site, work, count, **settings):
    """All its shards, each a whole `lw run`: download, program and upload."""
    passed = ONE_THREAD | {"PARTS": len(PARTS)}
    settings |= passed | {"LW_PASS_ENV": ";".join(passed), "LW_SHARDS": count}
    environment = {k: str(v) for k, v in (site.settings | step_settings(work, settings)).items()}
    command = [LW, "run", PYTHON, str(EXAMPLE / f"{work}.py")]
    return sum(
        measure(command, environment | {"JOB_COMPLETION_INDEX": str(index)}).cpu
        for index in range(count)
    )


def cpu_of_both(site):
    generating = {"LW_DEPENDS": "raw=*", "LW_SPLIT": "raw", "LW_OUTPUTS": "pieces/;ccds.json"}
    merging = {"LW_DEPENDS": "generate=ccds.json;pieces/${PART}/", "LW_OUTPUTS": "tiles/"}
    seconds = (
        cpu_of_work(site, "generate", SHARDS, **generating),
        cpu_of_work(site, "merge", len(PARTS), LW_MATRIX=json.dumps({"PART": PARTS}), **merging),
    )
    forget(site, "song", "generate", "merge")
    return seconds


def forget(site, visit, *works):
    for named in [[work] for work in works] or [[]]:
        site.lw("rm", visit, *named, "--yes").ok()
    site.lw("gc", "--delete", "--grace=0").ok()


def seconds_on_screen(site, page, front_end):
    """From opening a visit: until its first CCDs are drawn, and until it is ready."""
    start = time.perf_counter()
    page.goto(f"{front_end.url}/app/?token={front_end.token}#visit")
    page.wait_for_function("(drawn) => document.querySelector(drawn)", arg=DRAWN, polling=50)
    first = time.perf_counter() - start
    is_ready = "document.getElementById('stage').textContent === 'ready: 189 CCDs'"
    page.wait_for_function(f"() => {is_ready}", polling=50, timeout=600_000)
    whole = time.perf_counter() - start
    page.goto("about:blank")
    front_end.until("visit", lambda _: "generate-0" not in site.document("visit")["works"])
    forget(site, "visit")
    return first, whole


def medians(runs):
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def focal_plane(site):
    visit = sample(site, "stars", 1024)
    site.put_directory("song", "raw", visit)
    (runs,) = in_turn([partial(cpu_of_both, site)], 3)
    heading("Quicklook", "work", "CPU seconds")
    for work, seconds in zip(WORKS, medians(runs), strict=True):
        row(f"`{work}`", f"{seconds:.1f}")

    heading("In a browser", "source", "first CCDs", "ready", "the first, over the whole")
    add_to_archive(site, "visit", visit)
    with browser_page() as page:
        for kind, source in {"S3": f"s3://{ARCHIVE}/visits", "a directory": visit.parent}.items():
            front_end = FrontEnd.start(site, f"--source={source}", python=PYTHON)
            (runs,) = in_turn([partial(seconds_on_screen, site, page, front_end)], 3)
            first, whole = medians(runs)
            share = verdict(first / whole, 0.25, f"{first / whole:.2f}")
            row(kind, f"{first:.1f} s", f"{whole:.1f} s", share)
            front_end.process.close()


def full_size(site):
    """It needs 30 GiB of disk."""
    visit = sample(site, "stars", 4096)
    site.put_directory("visit", "raw", visit)
    shutil.rmtree(visit)
    heading("A visit of full size", "work", "wall", "program's CPU", "its peak MiB", "GiB")
    settings = {name: str(value) for name, value in site.settings.items()}
    settings["PATH"] = f"{Path(PYTHON).parent}:{BASE_ENVIRONMENT['PATH']}"
    for work in WORKS:
        command = [LW, "submit", "--local", "-f", str(EXAMPLE / "linkwork.yaml"), work, "visit"]
        wall, records = measure(command, settings).wall, site.document("visit")["works"]
        shards = [record for name, record in records.items() if name.startswith(work)]
        peak = max(each["usage"]["peak_bytes"] for each in shards) / 2**20
        row(
            *(f"`{work}`", f"{wall:.0f} s"),
            f"{sum(each['usage']['cpu_seconds'] for each in shards):.0f} s",
            verdict(peak, 1024, f"{peak:.0f}"),
            f"{sum(each['bytes'] for each in shards) / 2**30:.1f}",
        )

    front_end, chance, times = FrontEnd.start(site, python=PYTHON), random.Random(0), []
    opening = time.perf_counter()
    ccds = front_end.ask("GET", "visit").json()["picture"]["ccds"]
    opening = time.perf_counter() - opening
    for left, bottom, right, top in (chance.choice(ccds)["bounds"] for _ in range(300)):
        x, y = chance.randrange(left, right) // 256, chance.randrange(bottom, top) // 256
        start = time.perf_counter()
        assert front_end.ask("GET", "visit", f"/tiles/0/{x}/{y}").data[1:4] == b"PNG"
        times.append(time.perf_counter() - start)
    print(f"\nIt has {shards[0]['metadata']['tiles']:,} tiles. Opening it takes {opening:.1f} s,")
    print(f"and a tile a median of {1000 * statistics.median(times):.1f} ms.")
