"""A client whose calls another thread can end.

The driver has no such call: `close` waits for the server, and leaves busy connections alone.
So this uses its pools, which are not public.
"""

from __future__ import annotations

import secrets
import socket
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import pymongo
from pymongo.driver_info import DriverInfo
from pymongo.errors import PyMongoError
from pymongo.synchronous.pool import Connection, Pool

CLEANUP_SECONDS = 1.5
"""How long closing a client, or ending its sessions, may wait for a silent server."""


class _Pool(Pool):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._made: WeakSet[Connection] = WeakSet()

    def connect(self, *args: Any, **options: Any) -> Connection:
        connection = super().connect(*args, **options)
        with self.lock:
            self._made.add(connection)
        return connection

    def abort(self) -> None:
        with self.lock:
            made, contexts = list(self._made), list(self.active_contexts)
        for context in contexts:  # handshakes among them
            context.cancel()
        for connection in made:  # a blocked send never looks at its context
            with suppress(OSError):
                getattr(connection.conn, "get_conn", connection.conn).shutdown(socket.SHUT_RDWR)  # type: ignore[union-attr]


class Client(pymongo.MongoClient[Any]):
    def __init__(self, url: str, **options: Any) -> None:
        self._tag = f"setu-{secrets.token_hex(8)}"
        self.aborted = False
        super().__init__(url, driver=DriverInfo(self._tag), _pool_class=_Pool, **options)

    def abort(self) -> None:
        """End every call under way, and refuse the driver's own second tries."""
        self.aborted = True
        if self._topology is not None:
            self._topology.close()
            for server in list(self._topology._servers.values()):
                assert isinstance(server.pool, _Pool)
                server.pool.abort()

    def kill_sessions_of(self, other: Client) -> None:
        """The server would finish a write, and keep a transaction's locks for a minute."""
        stages: list[dict[str, Any]] = [
            {"$currentOp": {"idleSessions": True, "localOps": True}},
            {"$match": {"clientMetadata.driver.name": {"$regex": other._tag}}},
        ]
        with suppress(PyMongoError), pymongo.timeout(CLEANUP_SECONDS):
            found = [
                {"id": op["lsid"]["id"]} for op in self.admin.aggregate(stages) if "lsid" in op
            ]
            if found:
                self.admin.command("killSessions", found)

    def close(self) -> None:
        with suppress(PyMongoError), pymongo.timeout(CLEANUP_SECONDS):
            super().close()
