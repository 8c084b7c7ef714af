"""PgBouncer in transaction mode, before every database of a Postgres server."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import psycopg

from testbed import debian, server
from testbed.server import HOST, Server

# Round robin gives each transaction another of the server's connections, as a busy pool does.
_CONFIG = """
[databases]
* = host={upstream.hostname} port={upstream.port} auth_user={upstream.username}
[pgbouncer]
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = transaction
server_round_robin = 1
max_client_conn = 300
"""


@contextmanager
def serve(postgres_url: str) -> Iterator[Server]:
    program = debian.command(debian.unpacked("pgbouncer"), "usr/sbin/pgbouncer")
    upstream, [port] = urlsplit(postgres_url), server.free_ports(1)
    with server.data_folder("pgbouncer") as folder:
        server.write_file(folder / "users.txt", f'"{upstream.username}" "{upstream.password}"\n')
        config = _CONFIG.format(upstream=upstream, host=HOST, port=port)
        command = [*program, str(server.write_file(folder / "pgbouncer.ini", config))]
        url = server.with_port(postgres_url, port)
        with Server(url, folder, command, lambda url: psycopg.connect(url).close()) as running:
            yield running
