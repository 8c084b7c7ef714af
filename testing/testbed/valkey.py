"""Valkey, the broker for Celery's Redis transport."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from testbed import server
from testbed.programs import programs
from testbed.server import HOST, Server


@contextmanager
def serve() -> Iterator[Server]:
    with server.data_folder("valkey") as folder:
        [port] = server.free_ports(1)
        command = [str(programs("valkey-server") / "valkey-server")]
        command += ["--bind", HOST, "--port", str(port), "--save", ""]
        with Server(f"redis://{HOST}:{port}/0", folder, command, _probe) as running:
            yield running


def _probe(url: str) -> None:
    socket.create_connection((HOST, urlsplit(url).port or 6379)).close()
