"""Fanning out, gathering and links, in templates as users write them."""

import json

from tests.e2e.service import Service
from tests.support.manifests import render, template

IN = "$LW_INDIR/artifacts"
TEMPLATES = [
    template(
        "shout",
        f'echo "$(cat {IN}/sample/part-*)$MARK" > word',
        depends="sample=part-*",
        split="sample",
        shards="auto",
        env='{MARK: "${sample.mark}"}',
    ),
    template(
        "join",
        f'cat {IN}/shout/*/word | paste -s -d "$GLUE" > line',
        depends="shout=word",
        matrix='{GLUE: ["+", "/"]}',
    ),
    template(
        "report",
        f'cat {IN}/join/*/*/line > lines; cp "$LW_INDIR/gathered/join.jsonl" .',
        gather="join@fan-*=line",
    ),
]


def test_written_templates_fan_out_read_a_link_and_gather_on_request(stores, space):
    stores.put_object("sequencer/part-2", b"linked")
    for name in ("part-1", "part-3"):
        (stores.directory / name).write_text(f"copied-{name}")
    sheet = stores.directory / "fan.csv"
    sheet.write_text(
        f"id,mark,a,b\nfan-1,!,part-1,s3://{stores.bucket}/sequencer/part-2\nfan-2,?,part-3,\n"
    )
    stores.lw("import", sheet, "--work=sample", "--files=a,b").ok()
    assert [key for key in stores.object_keys() if key.endswith("part-2")] == ["sequencer/part-2"]

    space.apply(render(*TEMPLATES))
    service = Service.started_by(stores.lw("serve", "--port=0", "-n", space.namespace))
    reply = service.post("fans", "report", "wait=240")
    assert reply.status == 200, reply.data

    def lines(name):
        return stores.lw("cat", "fans", "report", name).ok().stdout.splitlines()

    assert lines("lines") == [
        "copied-part-1!+linked!",
        "copied-part-1!/linked!",
        "copied-part-3?",
        "copied-part-3?",
    ]
    members = [(each["target"], each["matrix"]) for each in map(json.loads, lines("join.jsonl"))]
    assert members == [(target, {"GLUE": glue}) for target in ("fan-1", "fan-2") for glue in "+/"]
    jobs = space.get("jobs", "-l", "linkwork/work=shout")["items"]
    counts = {
        job["metadata"]["labels"]["linkwork/target"]: job["spec"]["completions"] for job in jobs
    }
    assert counts == {"fan-1": 2, "fan-2": 1}


FOLLOWING_A_SHEET = """\
params: {MIB: 1}
sources:
  sample: {sheet: s.csv}
defaults: {image: "busybox:1.36"}
works:
  first:
    when: {sample.kind: "*"}
    matrix: {MIB: [1, "${params.MIB}0"]}
    resources: {memory: [24Mi, 128Mi]}
    run: |
      [ "$LW_TARGET_ID" != broken ]
      dd if=/dev/zero of=/dev/null bs="${MIB}M" count=1
      echo "$LW_TARGET_ID $MIB" > out/x
  last:
    target: all
    depends: {chosen: {work: sample, target: good, metadata: kind}}
    gather:
      members: {work: first, where: {sample.kind: ["${chosen.kind}", ""]}, items: x, partial: true}
    run: cat in/members/*/*/x "$LW_INDIR/gathered/members.failed" > out/x
"""


def test_a_rendered_file_and_docker_follow_a_sheet_and_raise_the_memory(
    stores, space, own_collection, file, embedded
):
    file.write_text(FOLLOWING_A_SHEET)
    file.with_name("s.csv").write_text("id,kind\ngood,a\nbroken,a\nskipped,\n")
    of_the_file, in_cluster = ["-f", file, "--set=MIB=6"], ["-n", space.namespace]
    in_docker = embedded.lw("submit", "--docker", *of_the_file)
    stores.lw("import", file.with_name("s.csv"), "--work=sample", **own_collection).ok()
    rendered = stores.lw("render", *of_the_file).ok().stdout
    space.kubectl("apply", "--server-side", "-f", "-", stdin=rendered)

    for submit in (stores.lw("submit", *in_cluster, **own_collection), in_docker):
        submit.fails(1, "went without broken")
        assert submit.stderr.count("it ran out of memory, and now gets 128Mi") == 1
    for site, settings in ((stores, own_collection), (embedded, {})):
        assert (
            site.lw("cat", "all", "last", "x", **settings).ok().stdout
            == "good 1\ngood 60\nbroken\n"
        )
    # The second Job has a pod only for the shard that was killed.
    assert [job["spec"]["completions"] for job in space.jobs("good")] == [1]
    planned = stores.lw("submit", "--dry-run", *of_the_file, *in_cluster, **own_collection).ok()
    assert [line.partition(":")[0] for line in planned.stdout.splitlines()] == [
        *('first on "broken"', 'last on "all"')
    ]
