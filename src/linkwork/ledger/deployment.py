"""Tells the database that wrote a document from a copy of it, which names the same objects.

A collection's UUID is the same on every member of a replica set, so it outlasts a failover, and
it does not depend on the address by which the server is reached. A dump that is restored gets a
new one. A snapshot of the files keeps it, but a replica set made from that has other members.
"""

from collections.abc import Mapping

from linkwork.model.record import Fields

DEPLOYMENT_PATH = "_lw.deployment"


def is_same_deployment(recorded: object, here: Fields) -> bool:
    """Members may come and go, so one in common is enough."""
    if not (isinstance(recorded, Mapping) and isinstance(recorded.get("members"), list)):
        return False
    members = recorded["members"]
    has_same_servers = members == here["members"] or any(m in members for m in here["members"])
    return recorded.get("collection") == here["collection"] and has_same_servers
