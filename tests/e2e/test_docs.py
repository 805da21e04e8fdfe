"""The commands in the manual that need a cluster or Docker do what it says."""

import os
from pathlib import Path

import pytest
import yaml

from tests.support.documents import Reader, follows
from tools.cluster import KUBECONFIG
from tools.programs import tool


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path)


def work_in(reader, space, stores):
    """Sets the stores, and makes the test's own namespace the current one."""
    config = yaml.safe_load(KUBECONFIG.read_text())
    for context in config["contexts"]:
        context["context"]["namespace"] = space.namespace
    (own := reader.directory.with_name("kubeconfig")).write_text(yaml.safe_dump(config))
    folders = [str(Path(tool(name)).parent) for name in ("kubectl", "helm")]
    path = os.pathsep.join([*folders, reader.environment["PATH"]])
    reader.environment |= stores.settings | {"KUBECONFIG": own, "PATH": path}


@follows("docs/kubernetes.md")
def test_a_job_of_your_own_by_lw_inject_and_by_helm(reader, space, stores):
    def attempt():
        return stores.record("greet", "visitor")["attempt"]

    work_in(reader, space, stores)
    reader.clone()
    reader.run()
    assert stores.lw("cat", "visitor", "greet", "hello.txt").ok().stdout == "hello\n"
    injected = attempt()

    reader.run()
    space.completes("greet-by-helm")
    assert attempt() != injected

    # The last block is for a Job that has failed.
    space.kubectl("delete", "job", "greet", "--cascade=foreground")
    failing = (reader.directory / "job.yaml").read_text().replace("echo hello", "echo why; false")
    failing = failing.replace("  template:", "  backoffLimit: 0\n  template:")
    space.kubectl("apply", "-f", "-", stdin=stores.lw("inject", stdin=failing.encode()).ok().stdout)
    assert space.outcome("greet") == "Failed"
    messages = reader.run().stdout
    assert "why\n" in messages
    assert "code 1" in messages


@follows("docs/pipelines.md#lw submit", "docs/pipelines.md#As Jobs")
def test_the_same_commands_make_jobs_that_their_labels_find(reader, space, stores):
    work_in(reader, space, stores)
    # Other tests have targets that match S* in the same stores.
    reader.placeholders |= {"S1": "page-1", "S*": "page-*"}
    reader.run()
    listed = [line.split()[0] for line in reader.run().stdout.splitlines()]
    (plain,), (hashed,) = space.jobs("page-1"), space.jobs("night 1/a")
    assert listed == ["NAME", plain["metadata"]["name"], "NAME", hashed["metadata"]["name"]]
