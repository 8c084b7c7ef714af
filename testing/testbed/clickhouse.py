"""ClickHouse's own engine, as chdb carries it, behind a small HTTP server.

Apart from the tests' environment, because chdb brings pandas, which pyarrow then imports.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import clickhouse_connect

from testbed import server
from testbed.environments import PythonServer, python_with
from testbed.server import HOST, PASSWORD, Server

_PROGRAM = Path(__file__).with_name("chdb_http.py")


@contextmanager
def serve() -> Iterator[Server]:
    with server.data_folder("clickhouse") as folder:
        [port] = server.free_ports(1)
        python = python_with("chdb", "chdb-core~=26.11")
        command = [str(python), "-P", str(_PROGRAM), HOST, str(port), f"testbed:{PASSWORD}"]
        url = f"clickhouse://testbed:{PASSWORD}@{HOST}:{port}/default"
        with PythonServer(url, folder, command, lambda url: connect(url).close()) as running:
            yield running


def connect(url: str) -> Any:
    return clickhouse_connect.get_client(dsn=url, autogenerate_session_id=False, compress=False)


@contextmanager
def database(url: str) -> Iterator[str]:
    name = server.fresh_name()
    with closing(connect(url)) as admin:
        admin.command(f"CREATE DATABASE {name}")
        try:
            yield server.with_database(url, name)
        finally:
            admin.command(f"DROP DATABASE {name}")
