import json
from contextlib import ExitStack

import pytest

from tests.support.browser import browser_page
from tests.support.manifests import K8S
from tools.cluster import VERSION, Cluster, dev_cluster


def pytest_xdist_setupnodes(config):
    """Workers share one cluster, which the process that starts them owns."""
    owner = ExitStack()
    config.add_cleanup(owner.close)
    owner.enter_context(dev_cluster())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests without a namespace of their own would meet each other's templates and services."""
    for item in items:
        if "cluster" in item.fixturenames and "space" not in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("one-namespace"))


@pytest.fixture(scope="session")
def cluster(worker_id):
    if worker_id != "master":
        yield Cluster()
        return
    with dev_cluster() as made:
        yield made


@pytest.fixture(scope="session")
def stores(cluster, tmp_path_factory):
    with cluster.site(tmp_path_factory.mktemp("outside")) as site:
        yield site


@pytest.fixture(scope="session")
def diamond(cluster):
    cluster.load(f"linkwork-cluster:{VERSION}")
    cluster.kubectl("apply", "-k", K8S / "examples/diamond")
    # Or a run at its hour would leave the test of it nothing to do.
    cluster.kubectl("patch", "cronjob/nightly-heading", '--patch={"spec": {"suspend": true}}')


@pytest.fixture
def page():
    with browser_page(seconds=240) as opened:
        yield opened


@pytest.fixture
def space(cluster):
    with cluster.another_namespace() as made:
        yield made


@pytest.fixture
def own_collection(space):
    """The setting for it. A submit that names no target would take those of other tests."""
    setting = {"LW_MONGODB_COLLECTION": space.namespace}
    space.kubectl("patch", "configmap/linkwork", f"--patch={json.dumps({'data': setting})}")
    return setting


@pytest.fixture
def file(tmp_path):
    (tmp_path / "pipeline").mkdir()
    return tmp_path / "pipeline/linkwork.yaml"


@pytest.fixture
def submit(stores, space, file):
    def start(*arguments, **settings):
        return stores.lw("submit", "-f", file, "-n", space.namespace, *arguments, **settings)

    return start
