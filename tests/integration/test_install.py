"""The package works where users put it: outside the checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.support.documents import save_pipeline_file
from tests.support.processes import BASE_ENVIRONMENT, Process
from tests.support.sites import in_outputs, step_settings
from tools.programs import ROOT


def call(*command, **options):
    subprocess.run(command, check=True, **options)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.slow
def test_an_installed_package_runs_a_step(embedded, tmp_path, origin):
    if origin == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT, cwd=tmp_path)
        (requirement,) = tmp_path.glob("linkwork-*-py3-none-any.whl")
    else:
        # A repository of its own, so that the test sees this tree even if it is not committed.
        copy = tmp_path / "repository"
        shutil.copytree(ROOT / "src", copy / "src")
        for name in ("pyproject.toml", "README.md", ".gitignore"):
            shutil.copy(ROOT / name, copy)
        git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for arguments in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "-m", "copy"]):
            call(*git, *arguments)
        requirement = f"git+file://{copy}"
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python"]
    call(*pip, "install", "--quiet", "--no-compile", requirement)

    command = [tmp_path / "venv/bin/lw", "run", *in_outputs("echo hi > x")]
    Process(command, embedded.settings | step_settings("w", {}), cwd=tmp_path).ok()
    assert embedded.read("w", "x") == b"hi\n"
    Process([command[0], "submit", "w", "song"], embedded.settings).fails(78, "`cluster`")

    (project := tmp_path / "project").mkdir()
    script = save_pipeline_file("README.md", project).split("```")[1].removeprefix("sh")
    path = f"{command[0].parent}:{BASE_ENVIRONMENT['PATH']}"
    assert Process(["sh", "-ec", script], {"PATH": path}, cwd=project).ok().stdout == "6\n"
    assert "kind: CronJob" in Process([command[0], "render"], {}, cwd=project).ok().stdout
