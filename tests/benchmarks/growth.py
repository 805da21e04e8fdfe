"""What commands cost as the store grows. Large stores are copies of a few real records."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.benchmarks.cohorts import cohorts
from tests.benchmarks.measure import LW, heading, in_turn, measure, median, row, verdict
from tests.benchmarks.runner import FILES, SNAKEMAKE
from tests.integration.test_shards import shard
from tests.support.sites import ServerSite, step_settings
from tests.support.trees import fill

ONE, ALL = 2, 11  # the most that ten times the size may cost


def lw(site, *arguments, **settings):
    return measure([LW, *arguments], {k: str(v) for k, v in (site.settings | settings).items()})


def in_shards(site, count, script="echo x > x", *, are_apart=False):
    """The document of a work "w". Unless they `are_apart`, its shards share their objects."""
    site.run("w", script, LW_OUTPUTS="*", **shard(0, count)).ok()
    document = site.document()
    first = document["works"]["w-0"]
    for index in range(1, count):
        name, attempt = f"w-{index}", secrets.token_hex(16)
        own = {"name": name, "attempt": attempt, "shard": {"index": index, "count": count}}
        own |= {"prefix": f"song/{name}/{attempt}/"} if are_apart else {}
        document["works"][name], document["metadata"][name] = first | own, {}
    site.save(document)
    return document


def many_targets(site, count):
    document = in_shards(site, count)
    for number in range(199):
        site.save(document | {"id": f"t{number}"})
    return {
        "`lw status --limit 1`": (ONE, partial(lw, site, "status", "--limit=1")),
        "`lw status`": (ONE, partial(lw, site, "status")),
        "`lw gc` with nothing to free": (ALL, partial(lw, site, "gc")),
    }


def rerun(site, count):
    settings = shard(count - 1, count, LW_WORK_VERSION="2")

    def switch():
        site.collection.delete_many({})
        records = in_shards(site, count, are_apart=True)["works"].values()
        keys = [each["prefix"] + name for each in records for name in ("files/x", "manifest.json")]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda key: site.put_object(key, b"x"), keys))
        lw(site, "run", "true", **step_settings("w", settings | {"JOB_COMPLETION_INDEX": 0}))
        document = site.document()
        (members,) = (each["shards"] for each in document["_lw"]["staged"].values())
        for index in range(1, count - 1):
            members[str(index)] = members["0"] | {"attempt": secrets.token_hex(16)}
        site.save(document)
        cost = lw(site, "run", "true", **step_settings("w", settings))
        assert len(site.document()["_lw"]["retired"]) == count
        return cost

    def collect():
        cost = lw(site, "gc", "--delete", "--grace=0")
        assert site.document()["_lw"]["retired"] == {}
        return cost

    return {"the shard that completes it": (ALL, switch), "`lw gc --delete`": (ALL, collect)}


def large_shards(site, count):
    in_shards(site, count, "mkdir d; cd d; seq 10000 | xargs touch; echo x > 5000")
    return {"`lw cat` of one file": (ONE, partial(lw, site, "cat", "song", "w", "20/d/5000"))}


def split(site, count):
    in_shards(site, count)
    settings = step_settings("next", shard(7, count, LW_DEPENDS="w=x", LW_SPLIT="w"))
    return {"one `LW_SPLIT` shard of it": (ONE, partial(lw, site, "run", "true", **settings))}


def large_directory(site, count):
    fill((directory := site.scratch()) / "d", count, 1)
    site.put_directory("song", "w", directory)
    return {"`lw cat` of one file": (None, partial(lw, site, "cat", "song", "w", "d/020000.bin"))}


def long_journal(site, count):
    site.settings["LW_MONGODB_JOURNAL"] = "journal"
    site.run("w").ok()
    journal = site.collection.database["journal"]
    real = journal.find_one()
    ids = (secrets.token_hex(16) for _ in range(count))
    journal.insert_many(real | {"_id": id, "attempt": id} for id in ids)
    return {
        "`lw status T`": (ONE, partial(lw, site, "status", "song")),
        "`lw status T --json`": (ALL, partial(lw, site, "status", "song", "--json")),
    }


def gathered(site, count):
    file = site.scratch() / "linkwork.yaml"
    report = "  report: {gather: {c@t*: x}, run: 'find in/ -name x -exec cat {} + > out/x'}\n"
    file.write_text(FILES["linkwork.yaml"] + report)
    site.put("t0", "source", {"x": "x"})
    site.lw("submit", "--local", "-f", file, "c", "t0").ok()
    document = site.document("t0")
    for number in range(1, count):
        for record in document["works"].values():
            record["inputs"] = [read | {"target": f"t{number}"} for read in record["inputs"]]
        site.save(document | {"id": f"t{number}"})
    submit = partial(lw, site, "submit", "--local", "-f", file, "report", "all")

    def gather():
        cost = submit("--force")
        assert site.record("report", "all")["bytes"] == count
        return cost

    return {
        "`lw submit` of the report": (ALL, gather),
        "the same, once it is current": (ALL, submit),
    }


CASES = {
    "200 targets of {} shards": (many_targets, 300, 150),
    "a rerun of {} shards": (rerun, 300, 150),
    "{} shards of 10,000 files": (large_shards, 25, 150),
    "a work of {} shards": (split, 300, 150),
    "a directory of {} files": (large_directory, 30_000, 150),
    "{} rows in the journal": (long_journal, 10_000, 150),
    "a gather of {} targets": (gathered, 1000, 200),
}


def snakemake_finding_it_current(directory, count):
    rules = FILES["Snakefile"].split("rule a:")
    report = '    output: "report"\n    shell: "cat {input} > {output}"\n'
    (directory / "Snakefile").write_text(f"{rules[0]}{report}rule a:{rules[1]}")
    for made in ("source", "a", "b", "c"):
        (directory / made).mkdir()
        for number in range(count):
            (directory / made / f"t{number}").write_text("x")
    (directory / "report").write_text("as it was")
    command = [SNAKEMAKE, "--cores", "2", "-s", directory / "Snakefile", "-d", directory]
    cost = median(in_turn([partial(measure, command, {"HOME": directory})], 1)[0])
    assert (directory / "report").read_text() == "as it was"
    return cost


def growth(site):
    cohorts(site)
    heading("Growth", "store", "command", "wall, CPU, memory", "at ten times", "CPU ratio", "MiB")
    for title, (build, size, most_memory) in CASES.items():
        fresh = partial(ServerSite.fresh, mongod=site.mongod, minio=site.minio)
        with fresh(site.scratch()) as small, fresh(site.scratch()) as large:
            usual, tenfold = build(small, size), build(large, 10 * size)
            timed = in_turn([run for each in (usual, tenfold) for _, run in each.values()], 3)
            costs = list(map(median, timed))
            for number, (command, (limit, _)) in enumerate(usual.items()):
                few, many = costs[number], costs[number + len(usual)]
                ratio = f"{many.cpu / few.cpu:.1f}"
                row(
                    *(title.format(f"{size:,}"), command, few, many),
                    verdict(many.cpu / few.cpu, limit, ratio) if limit else ratio,
                    verdict(many.memory, most_memory, f"{many.memory:.0f}"),
                )
            for each in (small, large):
                each.mongo.drop_database(each.bucket)
    theirs = snakemake_finding_it_current(site.scratch(), 10_000)
    ratio = many.wall / theirs.wall
    print(f"\nFinding the report current takes Snakemake {theirs}.")
    print(f"Linkwork's time over that: {verdict(ratio, 0.5, f'{ratio:.2f}')}.")
