"""MariaDB with its default settings. The rest of `testbed.mysql` works on it too."""

from collections.abc import Iterator
from contextlib import contextmanager

from testbed import debian, mysql, server
from testbed.server import HOST, PASSWORD, Server

_SYSTEM_TABLES = "system_tables", "performance_tables", "system_tables_data"


@contextmanager
def serve() -> Iterator[Server]:
    root = debian.unpacked("mariadb-server-core")
    [share] = {path.parent for path in root.glob("usr/share/*/*_system_tables.sql")}
    scripts = [next(share.glob(f"m*_{name}.sql")).read_text() for name in _SYSTEM_TABLES]
    with server.data_folder("mariadb") as folder:
        mariadbd = [*debian.command(root, "usr/sbin/mariadbd"), "--no-defaults"]
        mariadbd += [f"--datadir={folder}", f"--lc-messages-dir={share}"]
        mariadbd += [f"--tmpdir={folder}"]  # a starting server deletes all temporary tables there
        mariadbd += ["--innodb-flush-log-at-trx-commit=2", "--debug-no-sync"]
        # What `mariadb-install-db` does, which works only where the package is installed.
        start = "CREATE DATABASE mysql;\nUSE mysql;\nSET @auth_root_socket = NULL;\n"
        tables = server.write_file(folder / "tables.sql", "".join([start, *scripts]))
        server.initialize(["sh", "-c", f'"$@" < {tables}', "-", *mariadbd, "--bootstrap"], folder)
        login = f"ALTER USER root@localhost IDENTIFIED BY '{PASSWORD}';\n"
        [port] = server.free_ports(1)
        command = [
            *mariadbd,
            *(f"--bind-address={HOST}", f"--port={port}", f"--socket={folder}/socket"),
            f"--init-file={server.write_file(folder / 'login.sql', login)}",
        ]
        url = f"mysql://root:{PASSWORD}@{HOST}:{port}/mysql"
        with Server(url, folder, command, lambda url: mysql.connect(url).close()) as running:
            yield running
