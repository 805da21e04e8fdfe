import copy
import io
import json
import os
import random
import re
import tarfile
from pathlib import Path

import jsonschema
import pytest
import yaml

from linkwork.core.errors import BadConfig
from linkwork.core.settings.reader import Reader
from linkwork.model.definition import ALL_OUTPUTS, Program
from linkwork.model.wiring import Dependency, Wiring
from linkwork.pipeline.file import load_pipeline
from linkwork.pipeline.file.loader import DEFAULT_KEYS, FILE_KEYS, WORK_KEYS
from linkwork.pipeline.pods import merge_pods
from linkwork.pipeline.script import command_of
from linkwork.step.wiring import read_dependencies, settings_for

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "pipeline-file.md").read_text()
EXAMPLE = re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1]
SCHEMA = json.loads((DOCS / "linkwork.schema.json").read_text())


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("align.py", b"print(1)\n")
    write("lib/a.py", b"A = 1\n")


def write(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)


def load(text):
    write("linkwork.yaml", text if isinstance(text, bytes) else text.encode())
    return load_pipeline(Path("linkwork.yaml"))


def file_with(*lines):
    """A file whose work `a` has these lines, from line 3 on."""
    has_run = any(line.startswith("run:") for line in lines)
    keys = lines if has_run else (*lines, "run: x")
    return "works:\n  a:\n" + "".join(f"    {line}\n" for line in keys)


def work(*lines):
    return load(file_with(*lines)).definitions["a"]


def refusal(text):
    with pytest.raises(BadConfig) as caught:
        load(text)
    return str(caught.value)


def fits_schema(text):
    return jsonschema.Draft7Validator(SCHEMA).is_valid(yaml.safe_load(text))


def members(code):
    with tarfile.open(fileobj=io.BytesIO(code.archive), mode="r:gz") as tar:
        assert {(m.isreg(), m.mtime, m.uid, m.gid, m.uname) for m in tar} == {(True, 0, 0, 0, "")}
        return {m.name: (m.mode, tar.extractfile(m).read()) for m in tar}


def test_the_documented_example_loads():
    pipeline = load(EXAMPLE)
    assert (pipeline.origin, pipeline.is_file) == ("linkwork.yaml", True)
    assert list(pipeline.definitions) == ["split-reads", "align", "report"]
    align = pipeline.definitions["align"]
    assert align.version == "1"
    assert align.wiring == Wiring(
        dependencies=(
            Dependency("split-reads", items=("chunks/*",)),
            Dependency("genome", target="hg38", items=("ref.fa",)),
        ),
        outputs=("hits.tsv", ALL_OUTPUTS),
        shards=8,
        split="split-reads",
    )
    assert align.body == Program(
        command=("python", "align.py"),
        image="python:3.13-slim-bookworm",
        code=align.body.code,
        env={"MIN_QUALITY": "30"},
        resources={"cpu": "2", "memory": "4Gi"},
    )
    assert list(members(align.body.code)) == ["align.py", "lib/a.py"]
    assert fits_schema(EXAMPLE)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_line_ends_and_byte_order_marks_change_no_definition_or_recipe(encoding, line_end):
    text = EXAMPLE + "    env: {WORD: grüß}\n"
    assert load(("\ufeff" + text.replace("\n", line_end)).encode(encoding)) == load(text)


def test_the_variants_example_fits_the_schema():
    assert fits_schema((DOCS.parent / "examples/variants/linkwork.yaml").read_text())


def test_the_schema_the_page_and_the_reader_know_the_same_keys():
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    assert set(SCHEMA["properties"]) == set(FILE_KEYS)
    assert set(SCHEMA["properties"]["defaults"]["properties"]) == set(DEFAULT_KEYS)
    assert set(SCHEMA["definitions"]["work"]["properties"]) == set(WORK_KEYS)
    assert set(re.findall(r"^\| `(\w+)` \| (?:● )?\|", PAGE, re.MULTILINE)) == set(WORK_KEYS)


@pytest.mark.parametrize(
    ("line", "field", "expected"),
    [
        ("run: echo $HOME ${a.b}", "command", command_of("echo $HOME ${a.b}")),
        ("run: true", "command", command_of("true")),
        ("run: [./my tool, 007, 1.10, no, '']", "command", ("./my tool", "007", "1.10", "no", "")),
        ("env: {A: 1.10, NO: no, C: '', D: }", "env", {"A": "1.10", "NO": "no", "C": ""}),
        ("env: {A: null, B: '$1 ${X} ${F%.gz}'}", "env", {"A": "null", "B": "$1 ${X} ${F%.gz}"}),
        ("secrets: TOKEN", "secrets", ("TOKEN",)),
        ("secrets: [B, A, B]", "secrets", ("B", "A")),
        ("image:", "image", None),
        ("code: []", "code", None),
        ("timeout: 1.5h", "timeout", 5400),
        ("timeout: 0", "timeout", None),
        ("retries: 010", "retries", 10),
        ("resources: {cpu: 500m}", "cores", 0.5),
        ("resources: {cpu: 1e1}", "cores", 10),
        ("resources: {nvidia.com/gpu: 1}", "resources", {"nvidia.com/gpu": "1"}),
        (
            "pod: {spec: {a: 1, b: true, c: 2024-01-02, d: '1', e: [1.5], 7: 12:30}}",
            "pod",
            {"spec": {"a": 1, "b": True, "c": "2024-01-02", "d": "1", "e": [1.5], "7": "12:30"}},
        ),
        (
            "pod: {spec: {containers: [{name: proxy, image: p}]}}",
            "pod",
            {"spec": {"containers": [{"name": "proxy", "image": "p"}]}},
        ),
    ],
)
def test_a_value_reaches_the_program(line, field, expected):
    assert getattr(work(line).body, field) == expected
    assert fits_schema(file_with(line))


@pytest.mark.parametrize(
    ("depends", "expected"),
    [
        ("", []),
        ("b_2", [Dependency("b_2")]),
        ("[b, c@007]", [Dependency("b"), Dependency("c", target="007")]),
        ("{b: , c: []}", [Dependency("b"), Dependency("c")]),
        ("{b@x@y=%41 z: [1.10, 'a=b?']}", [Dependency("b", None, "x@y=%41 z", ("1.10", "a=b?"))]),
    ],
)
def test_dependencies_reach_the_step_as_typed(depends, expected):
    wiring = work(f"depends: {depends}").wiring
    assert list(wiring.dependencies) == expected
    with Reader(settings_for(wiring)) as read:
        assert list(read_dependencies(read)) == expected
    assert fits_schema(file_with(f"depends: {depends}"))


def test_a_work_merges_with_the_defaults_and_leaves_them_to_the_next():
    definitions = load("""
        defaults:
          image: base
          code: lib
          env: {A: 1, B: 2, C: 3}
          secrets: [S]
          timeout: 1m
          retries: 2
          resources: {cpu: 4, memory: 1Gi}
          pod: {spec: {hostIPC: true, containers: [{name: main, tty: true}]}}
        works:
          own:
            run: x
            image:
            code: []
            env: {B: two, C: }
            secrets: T
            timeout: 0
            retries: 0
            resources: {cpu: }
            pod: {spec: {hostIPC: null, containers: [{name: main, stdin: true}]}}
          plain: {run: x}
    """).definitions
    assert definitions["own"].body == Program(
        command=command_of("x"),
        image="base",
        env={"A": "1", "B": "two"},
        secrets=("T",),
        resources={"memory": "1Gi"},
        pod={"spec": {"containers": [{"name": "main", "tty": True, "stdin": True}]}},
    )
    plain = definitions["plain"].body
    assert plain.env == {"A": "1", "B": "2", "C": "3"}
    assert (plain.secrets, plain.timeout, plain.retries, plain.cores) == (("S",), 60, 2, 4)
    assert plain.pod == {"spec": {"hostIPC": True, "containers": [{"name": "main", "tty": True}]}}
    assert list(members(plain.code)) == ["lib/a.py"]


def test_pods_merge_by_name_without_touching_either():
    base, overlay, expected = yaml.safe_load_all(
        """
        tolerations: [{key: a}]
        volumes: [{name: v, emptyDir: {}}, {name: w, emptyDir: {}}]
        containers:
          - {name: main, env: [{name: A, value: a}], volumeMounts: [{name: v, mountPath: /v}]}
        \n---
        tolerations: [{key: b}]
        volumes: [{name: u}, {name: v, hostPath: {path: /}}]
        containers:
          - {name: side, tty: null}
          - {name: main, env: [{name: A, valueFrom: {}}], volumeMounts: [{name: v, mountPath: /w}]}
        \n---
        tolerations: [{key: b}]
        volumes: [{name: v, hostPath: {path: /}}, {name: w, emptyDir: {}}, {name: u}]
        containers:
          - name: main
            env: [{name: A, valueFrom: {}}]
            volumeMounts: [{name: v, mountPath: /v}, {name: v, mountPath: /w}]
          - name: side
        """
    )
    before = copy.deepcopy((base, overlay))
    merged = merge_pods(base, overlay)
    assert merged == expected
    for entry in (*merged["volumes"], *merged["tolerations"]):
        entry.clear()
    assert (base, overlay) == before


def test_own_keys_win_over_merged_ones_and_the_first_merge_over_the_second():
    last = load("""
        works:
          a: &a {run: one, version: 1.10, retries: 1}
          b: &b {run: two, version: 2, image: i}
          c: {retries: 3, <<: [*a, *b]}
    """).definitions["c"]
    assert last.version == "1.10"
    assert last.body == Program(command_of("one"), image="i", retries=3)


@pytest.mark.parametrize(
    ("line", "changed"),
    [
        ("run: y", ["run"]),
        ("code: lib", ["code"]),
        ("env: {A: b}", ["env"]),
        ("image: i", ["image"]),
        ("version: 2", ["version"]),
        ("depends: b", ["wiring"]),
        ("outputs: o", ["wiring"]),
        ("shards: 2", ["wiring"]),
        ("version: 1", []),
        ("secrets: S", []),
        ("timeout: 1", []),
        ("retries: 1", []),
        ("resources: {cpu: 2}", []),
        ("pod: {spec: {priority: 1}}", []),
    ],
)
def test_a_key_changes_only_its_part_of_the_recipe(line, changed):
    before, after = work().recipe, work(line).recipe
    assert [part for part in before if before[part] != after[part]] == changed


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("depend: b", 'unknown key "depend". The nearest known key is "depends"'),
        ("gather: {b: x}", "write b@*"),
        ("gather: {b: {item: x}}", 'The nearest known key is "items"'),
        ("gather: {b: {partial: maybe}}", "true"),
        ("gather: {b: {where: {group: a}}}", "Write work.key"),
        ("depends: {b: {partial: true}}", "it takes work, items, target, metadata"),
        ("depends: {b: {work: c-1}}", "try c_1"),
        ("when: sample.paired", "must be a mapping"),
        ("when: {sample.normal: }", 'Write "*" for any text'),
        ("target: [x, y]", "must be one value"),
        ("resources: {memory: []}", "lists no size"),
        ("matrix: {A: []}", "gives A no value"),
        ("matrix: {LW_A: [1]}", "LW_ marks"),
        ("matrix: [A]", "must be a mapping"),
        ("checkpoint: often", "must be seconds"),
        ("run: {echo a: b}", "Put the script in quotes"),
        ("run: [echo, a: b]", "put it in quotes"),
        ("run: []", "names no program"),
        ("image: [a]", "must be one value, but is a list"),
        ("version: 1 2", "must be letters, digits"),
        ("depends: b-1", "try b_1"),
        ("depends: b@", "the target is empty"),
        ("depends: [b: x]", "without the dash"),
        ("depends: {b: x;y}", "as a list"),
        ('depends: {b: "x\\ny"}', "as a list"),
        ("outputs: x;y", "as a list"),
        ("outputs: out/x", 'drop out/, and write "x"'),
        ("outputs: d/x", "directly in out/: name the file or its top directory"),
        ("split: b", "from which `depends` takes no items"),
        ("shards: 0", "from 1 to 10,000"),
        ("shards: 10001", "from 1 to 10,000"),
        ("env: [A=b]", "must be a mapping"),
        ("env: {A-B: c}", "not a variable's name"),
        ("env: {LW_X: c}", "LW_ marks"),
        ("secrets: A=hunter2", 'has "A=...", which'),
        ("timeout: soon", "must be seconds"),
        ("retries: -1", "whole number"),
        ("resources: {cpu: 0}", "above 0"),
        ("resources: {cpu: nan}", "above 0"),
        ("resources: {memory: 16GB}", "16Gi"),
        ("resources: {memory: 512m}", "write 512Mi"),
        ("resources: {gpu: 1}", "nvidia.com/gpu"),
        ("resources: {limits: {cpu: 1}}", "Directly under it"),
        ("resources: {nvidia.com/gpu: 0.5}", "whole number"),
        ("pod: {nodeSelector: {}}", "it takes spec, metadata"),
        ("pod: {metadata: x}", "must be a mapping"),
        ("pod: {spec: {restartPolicy: OnFailure}}", "`retries`"),
        ("pod: {spec: {containers: [{name: main, image: i}]}}", "the work's `image`"),
        ("pod: {spec: {containers: [{name: main, command: [c]}]}}", "the work's `run`"),
        ("pod: {spec: {containers: [{name: main, args: [c]}]}}", "the work's `run`"),
        ("pod: {spec: {containers: [{name: main, workingDir: /}]}}", "use cd"),
        ("pod: {spec: {containers: {main: {}}}}", "a list of mappings"),
        ("pod: {spec: {containers: [{name: main, env: [A=b]}]}}", "each have a name"),
        ("pod: {spec: {volumes: [{emptyDir: {}}]}}", "each have a name"),
        ("code: /etc/hosts", "beside the pipeline file"),
        ("code: lib/../../x", "beside the pipeline file"),
        ("code: .git", "always left out"),
        ("code: lib/__pycache__", "always left out"),
        ("code: ./out/x", "in and out"),
    ],
)
def test_the_reader_and_the_schema_refuse(line, advice):
    message = refusal(file_with(line))
    assert message.startswith("linkwork.yaml, line 3: works.a")
    assert advice in message
    assert not fits_schema(file_with(line))


@pytest.mark.parametrize(
    ("text", "line", "advice"),
    [
        ("", 1, "is empty"),
        ("# nothing\n", 1, "is empty"),
        ("works:\n", 1, "defines no work"),
        (file_with("resources: {memory: [2Gi, 1Gi]}"), 3, "from small to large"),
        (file_with("env: {A: '${params.Q}'}"), 3, "Declare it under `params`"),
        (file_with("when: {params.q: 1}") + "params: {Q: 1}\n", 3, "Did you mean Q?"),
        (file_with() + "params: {Q: }\n", 4, "--set Q=VALUE"),
        *(
            (file_with(f"env: {{A: '{text}'}}") + "params: {Q: 1}\n", 3, "looks like a reference")
            for text in (
                "${Q}",
                "${param.Q}",
                "$params.Q",
                "{params.Q}",
                "${{ params.Q }}",
                "${b.c",
            )
        ),
        (file_with("env: {A: '${target}'}"), 3, "$LW_TARGET_ID"),
        (file_with("matrix: {A: ['${b.c}']}"), 3, "the same on every target"),
        (file_with("when: {b.c: '${b.d}'}"), 3, "the same on every target"),
        (file_with("depends: {b: {target: '${normal}'}}"), 3, "looks like a reference"),
        (file_with("depends: {b: '${params.Q}'}"), 3, "cannot hold a param"),
        (file_with("depends: {b: {target: '${b.c}'}}"), 3, "is found only later"),
        (file_with("depends: {b@x: {target: y}}"), 3, "Keep one"),
        (file_with("depends: {o: {work: a, target: '${b.c}'}}"), 3, "even from another target"),
        (file_with("gather: {c: {where: {b.k: v}}}") + "  b: {run: x}\n", 2, "only about sources"),
        (file_with("depends: b@y") + "  b: {run: x, target: z}\n", 2, 'made only on "z"'),
        (file_with() + "sources: {a@t: x}\n", 4, "is also under `works`"),
        (file_with() + "sources: {b: x.csv}\n", 4, "b: {sheet: PATH}"),
        (file_with() + "sources: {b: {sheet: x, file: y}}\n", 4, 'nearest known key is "files"'),
        ("- a\n", 1, "must be a mapping"),
        ("work:\n  a: {run: x}\n", 1, 'nearest known key is "works"'),
        ("works:\n  a:\n", 2, "has no `run`"),
        ("works:\n  a: echo\n", 2, "keys such as run"),
        ("works:\n  a-1: {run: x}\n", 2, "try a_1"),
        ("works:\n\ta: {run: x}\n", 2, "Indent with spaces"),
        (file_with() + "  a: {run: y}\n", 4, '"a" twice, first on line 2'),
        (file_with() + "---\nworks:\n", 4, "second YAML document"),
        (file_with() + "defaults: {run: x}\n", 4, 'unknown key "run"'),
        (file_with("code: lib") + "defaults: {code: /x}\n", 5, "beside the pipeline file"),
        (file_with("run: x", "run: y"), 4, '"run" twice, first on line 3'),
        (file_with("depends: {b: *.fq}"), 3, "wildcard in quotes"),
        (file_with("outputs: *_R1"), 3, "wildcard in quotes"),
        (file_with("run: echo a: b"), 3, "in quotes"),
        (file_with("run:", "  echo a: b"), 3, "Put the script in quotes"),
        (file_with("run: ! grep error log"), 3, "as a tag"),
        (file_with("run: [ -f x ] && y"), 3, "not YAML"),
        (file_with("run: [python x.py]"), 3, "an item of its own"),
        (file_with("run: a\0b"), 3, "NUL"),
        (file_with("run: a\0b").encode("utf-16"), 3, "NUL"),
        (file_with('run: "a\\0b"'), 3, "NUL"),
        (file_with("run: grüß dich").encode("cp1252"), 3, "save the file as UTF-8"),
        (file_with("image:\xa0i"), 3, "no-break space"),
        ("params:\n  depth:\xa05\n" + file_with(), 2, "no-break space"),
        (f"```yaml\n{file_with()}```\n", 1, "Markdown fence"),
        (file_with("<<: x"), 3, "only mappings"),
        (file_with("depends: [b, b@other]"), 3, '"b" twice'),
        (file_with("depends: b", "split: b", "shards: 2"), 4, "takes no items"),
        (file_with("matrix: {A: [1, 2]}", "shards: 2"), 3, "cannot have `shards`"),
        (file_with("matrix: {A: [1, 2, 1]}"), 3, '"1" twice'),
        (file_with(f"matrix: {{A: {[*range(101)]}, B: {[*range(100)]}}}"), 3, "10,000"),
        (file_with("matrix: {A: 1}", "secrets: A"), 3, "also in `secrets`"),
        (file_with("depends: {b: x}", "gather: {b@*: x}"), 4, "one directory"),
        (file_with("gather: a@*"), 3, "a needs a"),
        (file_with("depends: b@hg38", "env: {A: '${b.key}'}"), 4, 'read from "hg38"'),
        (file_with("env: {A: b}") + "defaults: {secrets: A}\n", 3, "both `env` and `secrets`"),
        (file_with("pod: {spec: {a: .inf}}"), 3, "no JSON form"),
        (file_with("pod: {spec: {a: !!bool x}}"), 3, "no JSON form"),
        (file_with("pod: {spec: {a: !!binary eA==}}"), 3, "as a tag"),
        (file_with("pod: {spec: {volumes: [name: v, name: v]}}"), 3, '"v" twice'),
        (file_with("pod: &p {spec: *p}"), 3, "inside its anchor"),
        (file_with("code: missing.py"), 3, '"missing.py", which is not in'),
        (file_with("code: '*.py'"), 3, "Wildcards do not work"),
        (file_with("depends: a"), 3, "a needs a"),
        (
            file_with() + "  b: {run: x, depends: c}\n  c: {run: x, depends: b@t}\n",
            4,
            "b needs c needs b",
        ),
    ],
)
def test_a_mistake_has_its_line_and_its_cure(text, line, advice):
    message = refusal(text)
    assert message.startswith(f"linkwork.yaml, line {line}: ")
    assert advice in message


def test_a_missing_file_is_named():
    with pytest.raises(BadConfig, match=r'"absent\.yaml": No such file'):
        load_pipeline(Path("absent.yaml"))


def test_a_file_that_is_too_large_or_too_deep_is_refused():
    assert "limit of 1 MiB" in refusal(file_with() + "#" * 2**20)
    assert "nested more than" in refusal("[" * 500_000 + "]" * 500_000)
    assert "nested more than" in refusal("- " * 500_000)
    doubling = "".join(f"- &n{i + 1} [*n{i}, *n{i}]\n" for i in range(40))
    assert "past 1 MiB" in refusal(f"- &n0 x\n{doubling}")
    chain = "".join(f"- &n{i + 1} {{<<: *n{i}}}\n" for i in range(500))
    assert "nested more than" in refusal(f"- &n0 {{}}\n{chain}")


def test_code_holds_regular_files_with_links_followed_and_clutter_left_out():
    for name in ("lib/.env", "lib/.git/config", "lib/__pycache__/a.pyc"):
        write(name, b"clutter")
    write("lib/out/é.txt", b"deep")
    os.symlink("../align.py", "lib/linked.py")
    os.chmod("align.py", 0o740)
    os.chmod("lib/a.py", 0o600)
    assert members(work("code: [lib/, ./lib/a.py]").body.code) == {
        "lib/a.py": (0o644, b"A = 1\n"),
        "lib/linked.py": (0o755, b"print(1)\n"),
        "lib/out/é.txt": (0o644, b"deep"),
    }


def test_code_lies_beside_the_file_wherever_the_caller_is():
    write("lib/p.yaml", file_with("code: .").encode())
    code = load_pipeline(Path("lib/p.yaml")).definitions["a"].body.code
    assert list(members(code)) == ["a.py", "p.yaml"]


def test_the_digest_follows_paths_executable_bits_and_contents_alone():
    def code():
        return work("code: lib").body.code

    first = code()
    assert (
        first.digest == "196b990c522213e881b870bd4938f5f6"
    )  # results store it, so it must not drift
    os.utime("lib/a.py", (1, 1))
    os.chmod("lib/a.py", 0o664)
    assert code() == first
    digests = {first.digest}
    os.chmod("lib/a.py", 0o755)
    digests.add(code().digest)
    write("lib/a.py", b"A = 2\n")
    digests.add(code().digest)
    os.rename("lib/a.py", "lib/b.py")
    assert len(digests | {code().digest}) == 4


def test_works_with_the_same_code_share_one_reading():
    a, b = load("""
        works:
          a: {run: x, code: [lib/, align.py]}
          b: {run: x, code: [./align.py, lib]}
    """).definitions.values()
    assert a.body.code is b.body.code


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: os.symlink("nowhere", "lib/x"), '"lib/x", a link that leads to nothing'),
        (lambda: os.symlink("x", "lib/x"), "into a cycle"),
        (lambda: os.symlink(".", "lib/x"), '"lib/x", where links form a cycle'),
        (lambda: os.mkfifo("lib/x"), "pipe, socket or device"),
        (lambda: os.mkdir("in"), "in and out"),
        (lambda: os.truncate("align.py", 2**26), 'unpacked. Its largest files are "align.py"'),
        (
            lambda: write("lib/data", random.Random(0).randbytes(701 * 1024)),
            '700 KiB compressed. Its largest files are "lib/data" (701.0 KiB)',
        ),
        (lambda: [Path(f"lib/{i}").touch() for i in range(10_000)], "more than 10,000 files"),
    ],
)
def test_code_that_cannot_travel_is_refused(make, advice):
    make()
    message = refusal(file_with("code: ."))
    assert message.startswith("linkwork.yaml, line 3: works.a.code ")
    assert advice in message


def test_the_limit_on_code_counts_compressed_bytes():
    write("lib/a.py", random.Random(0).randbytes(680 * 1024) + bytes(2**22))
    assert 680 * 1024 < len(work("code: lib").body.code.archive) <= 700 * 1024
