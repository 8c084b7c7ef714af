"""MySQL, with password login, `LOAD DATA LOCAL` and a full row log."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pymysql

from testbed import server
from testbed.programs import programs
from testbed.server import HOST, PASSWORD, Server

# The documented grants of a destination.
WRITE_GRANTS = "SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, ALTER, INDEX, CREATE TEMPORARY TABLES"


def bin_folder(version: str | None = None) -> Path:
    if version:
        return programs(f"mysql-server={version}")
    return programs("mysql-server", "mysql-client")


def connect(url: str) -> "pymysql.Connection[pymysql.cursors.Cursor]":
    """A PyMySQL connection in autocommit mode."""
    parts = urlsplit(url)
    return pymysql.connect(
        host=parts.hostname,
        port=parts.port or 3306,
        user=unquote(parts.username or ""),
        password=unquote(parts.password or ""),
        database=parts.path[1:] or None,
        autocommit=True,
        local_infile=True,
    )


@contextmanager
def serve(
    version: str | None = None, *settings: str, durable: bool = False, tls: Path | None = None
) -> Iterator[Server]:
    """The newest version by default. `durable` flushes every commit to disk, as a default does.

    With `tls`, a folder of `certificates.issue`, it takes no other logins, and the URL verifies it.
    """
    with server.data_folder("mysql") as folder:
        mysqld = [str(bin_folder(version) / "mysqld"), "--no-defaults", f"--datadir={folder}/data"]
        mysqld += [f"--tmpdir={folder}"]  # a starting server deletes all temporary tables there
        if not durable:
            mysqld += ["--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0"]
            mysqld += ["--innodb-doublewrite=OFF", "--innodb-flush-method=nosync"]
        server.initialize([*mysqld, "--initialize-insecure"], folder)
        login = f"ALTER USER root@localhost IDENTIFIED BY '{PASSWORD}';\n"
        [port] = server.free_ports(1)
        command = [
            *mysqld,
            *(f"--bind-address={HOST}", f"--port={port}", f"--socket={folder}/socket"),
            *("--mysqlx=OFF", "--local-infile=1", "--binlog-row-metadata=FULL"),
            "--max-connections=300",
            f"--init-file={server.write_file(folder / 'login.sql', login)}",
            *settings,
        ]
        url = f"mysql://root:{PASSWORD}@{HOST}:{port}/mysql"
        if tls:
            command += ["--require-secure-transport=ON", f"--ssl-ca={tls}/ca.crt"]
            command += [f"--ssl-cert={tls}/server.crt", f"--ssl-key={tls}/server.key"]
            url += f"?ssl-mode=VERIFY_IDENTITY&ssl-ca={tls}/ca.crt"
        with Server(url, folder, command, lambda url: connect(url).close()) as running:
            yield running


@contextmanager
def database(url: str) -> Iterator[str]:
    """The URL of an empty database, dropped afterwards."""
    name = server.fresh_name()
    with connect(url) as admin, admin.cursor() as cursor:
        cursor.execute(f"CREATE DATABASE {name}")
    try:
        yield server.with_database(url, name)
    finally:
        end_sessions(server.with_database(url, name))  # an open transaction would block the drop
        with connect(url) as admin, admin.cursor() as cursor:
            cursor.execute(f"DROP DATABASE IF EXISTS {name}")


@contextmanager
def owner(url: str, on_server: str = "") -> Iterator[str]:
    """The URL of a new user with only the documented grants to write in this database.

    `on_server` are grants on `*.*`, such as `REPLICATION SLAVE, REPLICATION CLIENT`.
    """
    name = server.fresh_name()
    with connect(url) as admin, admin.cursor() as cursor:
        cursor.execute(f"CREATE USER {name} IDENTIFIED BY '{PASSWORD}'")
        cursor.execute(f"GRANT {WRITE_GRANTS} ON {urlsplit(url).path[1:]}.* TO {name}")
        if on_server:
            cursor.execute(f"GRANT {on_server} ON *.* TO {name}")
        if "REPLICATION" in on_server:
            cursor.execute(f"GRANT SELECT ON performance_schema.metadata_locks TO {name}")
    try:
        yield server.with_user(url, name)
    finally:
        with connect(server.with_database(url, "")) as admin, admin.cursor() as cursor:
            cursor.execute(f"DROP USER {name}")


def end_sessions(url: str) -> None:
    """Drop every connection to this database."""
    with connect(server.with_database(url, "")) as admin, admin.cursor() as cursor:
        name = urlsplit(url).path[1:]
        cursor.execute("SELECT id FROM information_schema.processlist WHERE db = %s", [name])
        for (session,) in cursor.fetchall():
            with suppress(pymysql.OperationalError):  # it may have ended meanwhile
                cursor.execute("KILL %s", [session])
