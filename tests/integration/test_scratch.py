"""Mistakes that a pipeline file's program makes in its scratch directory, here and in a pod."""

import shutil

import pytest

from linkwork.pipeline.file import load_pipeline
from linkwork.runners.kubernetes.component import PUBLISH
from linkwork.runners.kubernetes.inject import container_of
from linkwork.runners.kubernetes.render import template_of
from linkwork.step.wiring import settings_for
from tests.support.processes import Process
from tests.support.projects import Project

pytestmark = pytest.mark.slow


@pytest.fixture
def project(embedded):
    return Project(embedded.directory, embedded)


@pytest.fixture(params=["local", "pod"])
def attempt(request, project, embedded):
    """Runs a work. Gives the process that tells how it went, and its exit code for bad outputs."""

    def locally(work):
        return project.write({"w": work}).submit("w", "song"), 1

    def in_a_pod(work):
        project.write({"w": work})
        definition = load_pipeline(project.directory / "linkwork.yaml").definitions["w"]
        program, pod = definition.body, embedded.pod("w", **settings_for(definition.wiring))
        pod.settings["LW_SCRATCH_DIR"] = scratch = pod.indir.with_name("work")
        if program.code:
            pod.settings["LW_CODE"] = scratch.with_name("code")
            pod.settings["LW_CODE"].write_bytes(program.code.archive)
        pod.prepare().ok()
        environment = pod.main_settings | program.env | {"LW_PASS_ENV": "*", "HERE": project.here}
        Process([pod.control / "lw-wrap", *program.command], environment, cwd=scratch).wait()
        return pod.publish(), 65

    return locally if request.param == "local" else in_a_pod


@pytest.mark.parametrize(
    "script", ["rm -rf out; mkdir out; echo x > out/f", "mkdir d; touch d/f; ln -sfn d out"]
)
def test_a_program_that_replaces_out_fails(attempt, embedded, script):
    run, code = attempt({"run": script})
    run.fails(code, "removed or replaced `out`")
    assert not any(document["works"] for document in embedded.documents())


def test_the_sidecar_can_see_the_link(project):
    project.write({"w": {"run": "true", "image": "i"}})
    definition = load_pipeline(project.directory / "linkwork.yaml").definitions["w"]
    pod = template_of(definition, "linkwork", code_map=None)["spec"]["template"]
    sidecar = container_of(pod, PUBLISH)
    assert {"name": "LW_SCRATCH_DIR", "value": "/lw/work"} in sidecar["env"]
    assert {"name": "lw-work", "mountPath": "/lw/work", "readOnly": True} in sidecar["volumeMounts"]


def test_a_missing_output_is_told_in_the_words_of_the_file(attempt):
    run, code = attempt({"run": "touch out/y", "outputs": "x"})
    run.fails(code, '"x" in out/, which holds: y. Check `outputs`')


@pytest.mark.parametrize(
    ("command", "interpreter"),
    [(["bin/go"], "/bin/sh"), (["bin/go"], "/usr/bin/env sh"), ("bin/go", "/bin/sh")],
)
def test_a_script_with_crlf(attempt, project, command, interpreter):
    project.save("bin/go", f"#!{interpreter}\r\ntrue\r\n")
    (project.directory / "bin/go").chmod(0o755)
    attempt({"run": command, "code": "bin"})[0].fails(1, '"bin/go" ends in CRLF')


def test_any_path_leaves_the_shell_to_be_found(attempt, project):
    shutil.copy("/bin/echo", project.here / "say")
    attempt({"run": "say $PATH > out/x", "env": {"PATH": str(project.here)}})[0].ok()
    assert project.cat("song", "w", "x") == f"{project.here}\n"


def test_an_empty_result_beside_new_files_fails(attempt, project):
    project.save("lib/a.py", "")
    run, code = attempt({"run": "touch x lib/y", "code": "lib"})
    run.fails(code, "left lib/y, x outside it")


@pytest.mark.parametrize(
    "script",
    [
        "mkdir lib/__pycache__; touch .cache lib/__pycache__/a.pyc",
        "touch x out/.y",
        'touch x; echo {} > "$LW_OUTDIR/metadata.json"',
    ],
)
def test_caches_or_any_result_make_it_no_mistake(attempt, project, script):
    project.save("lib/a.py", "")
    assert attempt({"run": script, "code": "lib"})[0].ok().warnings == ""
