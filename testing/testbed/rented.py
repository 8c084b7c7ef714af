"""Postgres and MySQL as they are rented, each under a name."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from urllib.parse import urlsplit

from testbed import certificates, server
from testbed.server import Server

# What one managed service or another sets, and a server of one's own does not.
MANAGED_MYSQL = (
    "--sql-require-primary-key=ON",
    "--local-infile=0",
    "--gtid-mode=ON",
    "--enforce-gtid-consistency=ON",
    "--sql-mode=ANSI,TRADITIONAL",
    "--default-time-zone=+05:30",
    "--max-execution-time=60000",
)


class Rented:
    """Starts a server when it is first asked for, and keeps it until `close`.

    The names are `postgres`, `postgres-13` or another version, `postgres-pooled`, `postgres-tls`,
    `mysql`, `mysql-8.4` or another version, `mysql-8.4-managed`, `mysql-tls` and `mariadb`.
    `SETU_TEST_<NAME>_URL` names an existing server in the place of one, with `_` for `-` and `.`.
    """

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._urls: dict[str, str] = {}

    def url(self, name: str) -> str:
        """The URL of the server's superuser."""
        if name not in self._urls:
            given = os.environ.get(re.sub(r"\W", "_", f"SETU_TEST_{name.upper()}_URL"))
            self._urls[name] = given or self._stack.enter_context(self._serve(name)).url
        return self._urls[name]

    @contextmanager
    def database(self, name: str) -> Iterator[str]:
        """The superuser's URL of a new database on that server."""
        url = self.url(name)
        with module_for(url).database(self.direct(url)) as made:
            yield server.with_database(url, urlsplit(made).path[1:])

    @contextmanager
    def owned_database(self, name: str, extra: str = "") -> Iterator[str]:
        """The same for a user with only the documented grants, and the `extra` of `owner`."""
        with self.database(name) as url, module_for(url).owner(url, extra) as owned:
            yield owned

    def direct(self, url: str) -> str:
        """The same user and database, past the pooler if there is one."""
        if urlsplit(url).port != urlsplit(self._urls.get("postgres-pooled", "//:0")).port:
            return url
        return server.with_port(url, urlsplit(self.url("postgres")).port or 5432)

    @cached_property
    def certificates(self) -> Path:
        """The folder of `certificates.issue` for the servers with TLS."""
        folder = self._stack.enter_context(server.data_folder("tls"))
        certificates.issue(folder)
        return folder

    def close(self) -> None:
        self._stack.close()

    def _serve(self, name: str) -> AbstractContextManager[Server]:
        from testbed import mariadb, mysql, pgbouncer, postgres

        match name.split("-"):
            case ["postgres", "pooled"]:
                return pgbouncer.serve(self.url("postgres"))
            case ["postgres", "tls"]:
                return postgres.serve(tls=self.certificates)
            case ["postgres", *version]:
                return postgres.serve(*version)
            case ["mysql", "tls"]:
                return mysql.serve(tls=self.certificates)
            case ["mysql", number, "managed"]:
                return mysql.serve(number, *MANAGED_MYSQL)
            case ["mysql", *version]:
                return mysql.serve(*version)
            case ["mariadb"]:
                return mariadb.serve()
        raise ValueError(f"no server is called {name}")


def module_for(url: str) -> ModuleType:
    """The module with `database` and `owner` for this URL."""
    return import_module(f"testbed.{'mysql' if url.startswith('mysql') else 'postgres'}")
