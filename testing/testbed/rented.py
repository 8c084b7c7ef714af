"""Postgres and MySQL as they are rented, each under a name."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module

from testbed.server import Server

# What managed services set, and a server of one's own does not.
MANAGED_MYSQL = (
    "--sql-require-primary-key=ON",
    "--local-infile=0",
    "--gtid-mode=ON",
    "--enforce-gtid-consistency=ON",
)


class Rented:
    """Starts a server when it is first asked for, and keeps it until `close`.

    A name is `postgres` or `mysql`, then any of a version and `managed` (MySQL), joined by `-`.
    `SETU_TEST_<NAME>_URL` names an existing server in its place.
    """

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._urls: dict[str, str] = {}

    def url(self, name: str) -> str:
        """The URL of the server's superuser."""
        if name not in self._urls:
            given = os.environ.get(f"SETU_TEST_{name.upper()}_URL")
            self._urls[name] = given or self._stack.enter_context(self._serve(name)).url
        return self._urls[name]

    @contextmanager
    def database(self, name: str) -> Iterator[str]:
        """The URL of a new database on that server."""
        with import_module(f"testbed.{name.split('-')[0]}").database(self.url(name)) as url:
            yield url

    def close(self) -> None:
        self._stack.close()

    def _serve(self, name: str) -> AbstractContextManager[Server]:
        from testbed import mysql, postgres

        match name.split("-"):
            case ["postgres", *version]:
                return postgres.serve(*version)
            case ["mysql", version, "managed"]:
                return mysql.serve(version, *MANAGED_MYSQL)
            case ["mysql", *version]:
                return mysql.serve(*version)
        raise ValueError(f"no server is called {name}")
