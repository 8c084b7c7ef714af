"""Snowflake, emulated by fakesnow, which pins its own duckdb and so lives apart."""

import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from testbed import server
from testbed.environments import PythonServer, python_with
from testbed.server import HOST, PASSWORD, Server

_PROGRAM = Path(__file__).with_name("fakesnow_http.py")
_PACKAGES = "fakesnow[server]==0.12.1", "snowflake-connector-python~=4.8"


@contextmanager
def serve() -> Iterator[Server]:
    with server.data_folder("snowflake") as folder:
        [port] = server.free_ports(1)
        python = python_with("fakesnow", *_PACKAGES)
        command = [str(python), "-P", str(_PROGRAM), HOST, str(port)]
        url = f"snowflake://testbed:{PASSWORD}@testbed/DB?endpoint=http://{HOST}:{port}"
        with PythonServer(url, folder, command, _probe) as running:
            yield running


def connect(url: str) -> Any:
    os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"
    import snowflake.connector

    connection = snowflake.connector.connect(
        account="testbed",
        user="testbed",
        password=PASSWORD,
        protocol="http",
        host=HOST,
        port=int(url.rpartition(":")[2]),
        database=urlsplit(url).path[1:],
        schema="PUBLIC",
        paramstyle="qmark",
        platform_detection_timeout_seconds=0.0,
        session_parameters={"CLIENT_TELEMETRY_ENABLED": False},
    )
    connection.telemetry_enabled = False
    return connection


@contextmanager
def database(url: str) -> Iterator[str]:
    """The emulator makes a database at the first login to it, and forgets it when it stops."""
    own = server.with_database(url, server.fresh_name().upper())
    with closing(connect(own)):
        yield own


def _probe(url: str) -> None:
    socket.create_connection((HOST, int(url.rpartition(":")[2]))).close()
