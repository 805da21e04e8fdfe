"""The driver connects only at the first request, so these names are never looked up."""

import pytest

from linkwork.core.settings.stores import MongoSettings
from linkwork.stores.mongo.connection import MongoConnection


@pytest.mark.parametrize("host", ["a.docdb.amazonaws.com", "a.cosmos.azure.com"])
def test_a_compatible_service_is_not_called_invalid(host):
    connection = MongoConnection(MongoSettings(f"mongodb://{host}/", "pipeline", "targets"), 1)
    assert connection.database.name == "pipeline"
