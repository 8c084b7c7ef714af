"""MongoDB as a one-member replica set, which gives transactions and change streams."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import pymongo

from testbed import server
from testbed.programs import programs
from testbed.server import HOST, Server


def connect(url: str, **options: Any) -> "pymongo.MongoClient[dict[str, Any]]":
    return pymongo.MongoClient(url, **options)


@contextmanager
def serve() -> Iterator[Server]:
    with server.data_folder("mongodb") as folder:
        [port] = server.free_ports(1)
        command = [
            str(programs("mongodb") / "mongod"),
            *(f"--dbpath={folder}", f"--bind_ip={HOST}", f"--port={port}", "--nounixsocket"),
            *("--replSet=testbed", "--oplogSize=1024", "--wiredTigerCacheSizeGB=1", "--quiet"),
            "--setParameter=diagnosticDataCollectionEnabled=false",
        ]
        url = f"mongodb://{HOST}:{port}/?directConnection=true"
        with Server(url, folder, command, _become_primary) as running:
            yield running


@contextmanager
def database(url: str) -> Iterator[str]:
    """The URL of an empty database, dropped afterwards."""
    name = server.fresh_name()
    try:
        yield server.with_database(url, name)
    finally:
        with connect(url) as client:
            client.drop_database(name)


def _become_primary(url: str) -> None:
    with connect(url, serverSelectionTimeoutMS=300) as client:
        if not client.admin.command("hello")["isWritablePrimary"]:
            members = [{"_id": 0, "host": urlsplit(url).netloc}]
            client.admin.command("replSetInitiate", {"_id": "testbed", "members": members})
            raise ConnectionError("the replica set has no primary yet")
