import base64

import pytest
from minio import Minio
from pymongo import MongoClient

pytest.register_assert_rewrite("tests.e2e.cluster")

from tests.e2e.cluster import dev_cluster  # noqa: E402
from tests.support.sites import ServerSite  # noqa: E402


@pytest.fixture(scope="session")
def cluster():
    with dev_cluster() as made:
        yield made


@pytest.fixture(scope="session")
def secret(cluster):
    data = cluster.get("secret", "linkwork")["data"]
    return {name: base64.b64decode(value).decode() for name, value in data.items()}


@pytest.fixture(scope="session")
def stores(cluster, secret, tmp_path_factory):
    """The dev overlay's stores, reached from outside."""
    with (
        cluster.forwarded("service/mongodb", 27017) as mongodb,
        cluster.forwarded("service/minio", 9000) as minio,
    ):
        settings = cluster.get("configmap", "linkwork")["data"] | secret
        settings["LW_MONGODB_URI"] = secret["LW_MONGODB_URI"].replace("mongodb:27017", mongodb)
        settings["LW_S3_ENDPOINT"] = f"http://{minio}"
        keys = {"access_key": secret["LW_S3_ACCESS_KEY"], "secret_key": secret["LW_S3_SECRET_KEY"]}
        with MongoClient(settings["LW_MONGODB_URI"], tz_aware=True) as mongo:
            s3 = Minio(endpoint=minio, secure=False, **keys)
            yield ServerSite(tmp_path_factory.mktemp("outside"), settings, mongo, s3)
