import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support", "tools")

from tests.support.processes import Process, end_started_processes  # noqa: E402
from tests.support.proxies import MongoProxy, S3Proxy  # noqa: E402
from tests.support.sites import LocalSite, ServerSite  # noqa: E402
from tests.support.warm import ForkServers  # noqa: E402
from tools.servers import MinioServer, Mongod  # noqa: E402

os.environ["LW_IMAGE_LOOKUP"] = "off"  # for `import linkwork` in the tests' own process

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


_FORK_SERVERS = pytest.StashKey[ForkServers]()


def pytest_addoption(parser):
    parser.addoption(
        "--real-interpreter", action="store_true", help="start every lw anew, never as a fork"
    )


def pytest_ignore_collect(collection_path, config):
    """A module of slow tests may import pandas, the Butler or a browser, once in each worker."""
    if config.getoption("markexpr") != "not slow" or not collection_path.match("test_*.py"):
        return None
    return bool(re.search(r"(?m)^pytestmark = .*mark\.slow", collection_path.read_text())) or None


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """A hook, so that it also holds for the fixtures of a module."""
    config = item.config
    if config.getoption("real_interpreter") or item.get_closest_marker("real_interpreter"):
        Process.fork_servers = None
        return
    if _FORK_SERVERS not in config.stash:
        config.stash[_FORK_SERVERS] = ForkServers()
        config.add_cleanup(config.stash[_FORK_SERVERS].close)
    Process.fork_servers = config.stash[_FORK_SERVERS]


@pytest.fixture(autouse=True)
def _leave_no_process():
    yield
    end_started_processes()


@pytest.fixture(scope="session")
def in_memory():
    """For stores: on a disk that another test is filling, one fsync can outlast a short timeout."""
    has_room = shutil.disk_usage("/dev/shm").free > 4 * 2**30
    with tempfile.TemporaryDirectory(dir="/dev/shm" if has_room else None) as directory:
        yield Path(directory)


@pytest.fixture
def quick_path(in_memory):
    with tempfile.TemporaryDirectory(dir=in_memory) as directory:
        yield Path(directory)


@pytest.fixture(scope="session")
def mongod(in_memory):
    with Mongod(in_memory / "mongod") as server:
        yield server


@pytest.fixture(scope="session")
def minio(in_memory):
    with MinioServer(in_memory / "minio") as server:
        yield server


@pytest.fixture
def servers(tmp_path, mongod, minio):
    """A collection and a bucket of the test's own."""
    with ServerSite.fresh(tmp_path, mongod, minio) as site:
        yield site
        site.mongo.drop_database(site.bucket)


@pytest.fixture
def embedded(tmp_path):
    return LocalSite(tmp_path)


@pytest.fixture(params=["servers", "embedded"])
def site(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def s3_proxy(minio):
    with S3Proxy(minio.port) as proxy:
        yield proxy


@pytest.fixture
def mongo_proxy(mongod):
    with MongoProxy(mongod.port) as proxy:
        yield proxy
