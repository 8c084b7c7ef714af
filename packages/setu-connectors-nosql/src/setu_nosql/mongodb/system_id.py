"""A server's identity, whatever its URL. Finding it needs only the role `read`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pymongo.errors import OperationFailure

import setu
from setu_nosql.mongodb.connection import PLAIN, Server, collection_info, collection_uuid

_LOOPBACK = {"localhost", "127.0.0.1", "::1"}


def identify(server: Server) -> setu.SystemId:
    hello = server.hello()
    name = _replica_set(server, hello) or _installation(server) or _addresses(server)
    # Members and routers are one system. A clone of a replica set needs addresses of its own.
    instance = ",".join(sorted(hello.get("hosts", ())))
    if not server.replicated:
        instance = str(hello.get("topologyVersion", {}).get("processId", ""))
    return setu.SystemId(f"{name}/{server.database.name}", instance)


def _replica_set(server: Server, hello: Mapping[str, Any]) -> str | None:
    """`replSetGetConfig` has the same id, but needs a cluster role."""
    if "setName" in hello:
        with suppress(OperationFailure, KeyError):
            reply = server.database.command({"ping": 1, "$replData": 1}, codec_options=PLAIN)
            return str(reply["$replData"]["replicaSetId"])
    return None


def _installation(server: Server) -> str | None:
    """This collection is made with the data folder, and never again."""
    with suppress(OperationFailure):
        return collection_uuid(collection_info(server.client.admin, "system.version"))
    return None


def _addresses(server: Server) -> str:
    nodes = (("localhost" if host in _LOOPBACK else host, port) for host, port in server.seeds)
    return ",".join(sorted({f"{host}:{port or ''}" for host, port in nodes}))
