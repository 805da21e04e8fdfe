"""What a step costs beyond its program."""

import base64
import json
import random
import statistics
import time
from datetime import datetime
from functools import partial

from tests.benchmarks.measure import LW, PYTHON, heading, in_turn, measure, median, row, verdict
from tests.support.manifests import job, render
from tests.support.sites import step_settings
from tools.cluster import dev_cluster

RUNS = 9
SECRETS = {
    "A": "tr0ub4dor&3",
    "B": random.Random(1).randbytes(20).hex(),
    "C": base64.encodebytes(random.Random(2).randbytes(26 * 57)).decode(),
}


def exit_to_commit(site):
    pod = site.pod("w")
    pod.prepare().ok()
    sidecar = pod.publish().await_log("waiting for the program")
    main = pod.main("echo small > x; sleep 0.2; exec date +%s.%N")
    sidecar.ok()  # it ends just after the commit, so this errs on the long side
    return time.time() - float(main.ok().stdout)


def start_up(site):
    heading("Start-up and commit", "what", "measured")
    milliseconds = 1000 * statistics.median(*in_turn([partial(exit_to_commit, site)], RUNS))
    row(
        "from the program's exit to the commit, ms",
        verdict(milliseconds, 30, f"{milliseconds:.0f}"),
    )

    commands = [
        [PYTHON, "-c", "import pymongo, minio, structlog, tenacity"],
        [LW, "run", "true"],
        [LW, "--help"],
    ]
    settings = site.settings | step_settings("w", {})
    timed = in_turn([partial(measure, command, settings) for command in commands], RUNS)
    imports, run, usage = (median(costs).wall for costs in timed)
    row("importing the four libraries, ms", f"{imports * 1000:.0f}")
    row("`lw run true`, over that", verdict(run / imports, 1.5, f"{run / imports:.2f}"))
    row("`lw --help`, over that", f"{usage / imports:.2f}")


def on_kind(_site):
    def seconds_to_complete(made):
        name = made["metadata"]["name"]
        start = time.monotonic()
        cluster.apply([made])
        cluster.kubectl("wait", f"job/{name}", "--for=condition=Complete", "--timeout=2m")
        seconds = time.monotonic() - start
        cluster.kubectl("delete", "job", name, "--cascade=foreground")
        return seconds

    main = {"command": ["true"]}
    jobs = [job("bare", main=main), *render(job("wrapped", main=main))]
    with dev_cluster() as cluster:
        timed = in_turn([partial(seconds_to_complete, made) for made in jobs], 5)
    bare, wrapped = map(statistics.median, timed)
    heading("On kind", "a Job that does nothing", "from creation to Complete")
    row("without Linkwork", f"{bare:.1f} s")
    row("as a step", f"{wrapped:.1f} s")
    row("the step, over that", verdict(wrapped / bare, 1.5, f"{wrapped / bare:.2f}"))


def until_committed(site, **settings):
    """Seconds from the program's exit, by the time of the sidecar's line about its commit."""
    pod = site.pod("w", **settings)
    pod.prepare().ok()
    sidecar = pod.publish().await_log("waiting for the program")
    main = pod.main("echo small > x; seq 10000 >&2; sleep 2.5; exec date +%s.%N")
    lines = map(json.loads, sidecar.ok().stderr.splitlines())
    committed = next(line["timestamp"] for line in lines if "committed" in line["event"])
    return datetime.fromisoformat(committed).timestamp() - float(main.ok().stdout)


def logs(site):
    def copying(how):
        pod = site.pod("w", LW_KEEP_LOGS="true")
        pod.prepare().ok()
        flood = f"cat {f'{text} ' * 16}"
        script = {
            "wrapper": f"{pod.control}/lw-wrap {flood} | cat > /dev/null",
            "masking": f"LW_SECRETS='A;B;C' {pod.control}/lw-wrap {flood} | cat > /dev/null",
            "tee": f"{flood} | tee {pod.outdir}/copy | cat > /dev/null",
        }[how]
        settings = {name: str(value) for name, value in pod.main_settings.items()}
        cost = measure(["sh", "-ec", script], settings | SECRETS)
        (pod.outdir / "copy").unlink(missing_ok=True)
        return cost.wall

    # Log lines of words and numbers, with a secret in every thousandth.
    luck, text = random.Random(0), site.directory / "text"
    lines = (
        f"step {number} loss={luck.random():.6f} wrote {luck.randbytes(12).hex()} "
        f"{SECRETS['A'] if number % 1000 == 0 else 'to the usual place'}\n"
        for number in range(1_000_000)
    )
    text.write_text("".join(lines)[: 2**26])

    heading("Kept logs", "what", "measured")
    contenders = [partial(until_committed, site, LW_KEEP_LOGS=keep) for keep in ("false", "true")]
    plain, kept = (1000 * statistics.median(times) for times in in_turn(contenders, RUNS))
    row(
        "added from the program's exit to the commit, ms",
        verdict(kept - plain, 20, f"{kept - plain:.0f}"),
    )
    timed = in_turn([partial(copying, how) for how in ("wrapper", "masking", "tee")])
    ours, masking, tee = map(statistics.median, timed)
    for what, seconds in (
        ("1 GiB of output through the wrapper, over `tee`'s time", ours),
        ("the same while it hides a password, a token and a key of 26 lines", masking),
    ):
        row(what, verdict(seconds / tee, 2, f"{seconds / tee:.2f}"))
