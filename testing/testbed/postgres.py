"""PostgreSQL, with password login and logical replication."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg

from testbed import server
from testbed.programs import programs
from testbed.server import HOST, PASSWORD, Server


def bin_folder(version: str | None = None) -> Path:
    return programs(f"postgresql={version}" if version else "postgresql")


@contextmanager
def serve(
    version: str | None = None, *, durable: bool = False, tls: Path | None = None
) -> Iterator[Server]:
    """The newest version by default. `durable` flushes every commit to disk, as a default does.

    With `tls`, a folder of `certificates.issue`, it takes no other logins, and the URL verifies it.
    """
    with server.data_folder("postgres") as folder:
        password = server.write_file(folder / "password", PASSWORD)
        server.initialize(
            [
                bin_folder(version) / "initdb",
                *("--pgdata=data", "--username=postgres", f"--pwfile={password}"),
                *("--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"),
            ],
            folder,
        )
        [port] = server.free_ports(1)
        settings = {
            "listen_addresses": HOST,
            "port": port,
            "unix_socket_directories": "",
            "timezone": "UTC",
            "wal_level": "logical",
            "max_connections": 300,
            "max_replication_slots": 64,
            "max_wal_senders": 64,
        }
        if not durable:
            settings |= {"fsync": "off", "full_page_writes": "off"}
        if tls:
            server.write_file(folder / "data/pg_hba.conf", "hostssl all all all scram-sha-256")
            settings |= {"ssl": "on", "ssl_ca_file": tls / "ca.crt"}
            settings |= {"ssl_cert_file": tls / "server.crt", "ssl_key_file": tls / "server.key"}
        command = [str(bin_folder(version) / "postgres"), "-D", "data"]
        command += [f"--{name}={value}" for name, value in settings.items()]
        url = f"postgresql://postgres:{PASSWORD}@{HOST}:{port}/postgres"
        url += f"?sslmode=verify-full&sslrootcert={tls}/ca.crt" if tls else ""
        # SIGKILL would orphan the backends; SIGQUIT ends them all, with recovery at the next start.
        with Server(url, folder, command, _probe, signal.SIGQUIT) as running:
            yield running


@contextmanager
def standby(primary: Server, version: str | None = None) -> Iterator[Server]:
    """A hot standby that starts from the primary as it is now, and follows it."""
    with server.data_folder("standby") as folder:
        backup = "--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"
        server.initialize(
            [bin_folder(version) / "pg_basebackup", "-d", primary.url, *backup], folder
        )
        [port] = server.free_ports(1)
        url, command = server.with_port(primary.url, port), [*primary.command, f"--port={port}"]
        with Server(url, folder, command, _probe, signal.SIGQUIT) as running:
            yield running


@contextmanager
def database(url: str, template: str = "template0") -> Iterator[str]:
    """The URL of a new database, dropped afterwards with its replication slots."""
    name = server.fresh_name()
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
    try:
        yield server.with_database(url, name)
    finally:
        with psycopg.connect(url, autocommit=True) as admin:
            while admin.execute(
                "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots"
                " WHERE database = %s AND active",
                [name],
            ).rowcount:
                time.sleep(0.01)
            admin.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


@contextmanager
def owner(url: str, attributes: str = "") -> Iterator[str]:
    """The URL of a new user with only the documented grants to write in this database.

    `attributes` are those of `CREATE ROLE`, such as `REPLICATION`.
    """
    name = server.fresh_name()
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(
            f"CREATE ROLE {name} LOGIN {attributes} PASSWORD '{PASSWORD}';"
            f" GRANT CREATE, TEMPORARY ON DATABASE {admin.info.dbname} TO {name};"
            f" GRANT USAGE, CREATE ON SCHEMA public TO {name}"
        )
    yield server.with_user(url, name)  # it cannot be dropped before its tables, and harms nothing


def end_sessions(connection: psycopg.Connection[Any]) -> None:
    """End this user's other sessions in its database, and wait until they have gone."""
    others = (
        "SELECT pid, pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = current_user"
        " AND datname = current_database() AND pid <> pg_backend_pid()"
    )
    ended = [pid for pid, _ in connection.execute(others)]
    while connection.execute("SELECT FROM pg_stat_activity WHERE pid = ANY(%s)", [ended]).rowcount:
        time.sleep(0.01)


def _probe(url: str) -> None:
    psycopg.connect(url).close()
