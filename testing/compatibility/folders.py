"""Between a folder that Setu worked in and a fixture, which is text and names no machine."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*/"))
_BINARY = ".arrow", ".parquet", ".xlsx"


def freeze(folder, fixture, places, skip=()):
    """`places` gives a name to each text that depends on the machine. All must occur."""
    unused = set(places)

    def general(text):
        for name, value in places.items():
            if value in text:
                unused.discard(name)
                text = text.replace(value, f"@{name}@")
        return text

    for file in _files(folder):
        name = str(file.relative_to(folder))
        if name in skip or name.endswith(("-wal", "-shm", "lock")):
            continue
        if file.suffix in _BINARY:
            _write(fixture / general(name), file.read_bytes())
        elif file.suffix == ".db":
            _write(fixture / f"{name}.sql", general(_dump(file)).encode())
        else:
            _write(fixture / general(name), general(file.read_bytes().decode()).encode())
    assert not unused, f"Setu no longer stores {unused} as digests.py works them out"


def thaw(fixture, folder, places=None, edit=None):
    """`edit` is a pattern and its replacement, for every text."""

    def local(text):
        text = re.sub(r"@([a-z_]+)@", lambda found: places[found[1]], text)
        return re.sub(*edit, text) if edit else text

    for file in _files(fixture):
        path = folder / local(str(file.relative_to(fixture)))
        if file.suffix in _BINARY:
            _write(path, file.read_bytes())
        elif file.name.endswith(".db.sql"):
            path.parent.mkdir(parents=True, exist_ok=True)
            sql(path.with_suffix(""), local(file.read_text("utf-8")), "SELECT 1")
        else:
            _write(path, local(file.read_bytes().decode()).encode())


def sql(file, *scripts):
    """Runs scripts on a SQLite file, and gives the rows of the last, which is one statement."""
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        for script in scripts[:-1]:
            connection.executescript(script)
        return connection.execute(scripts[-1]).fetchall()


def _dump(file):
    def readable(found):
        return "CAST('{}' AS BLOB)".format(bytes.fromhex(found[1]).decode().replace("'", "''"))

    with closing(sqlite3.connect(file)) as connection:
        return re.sub(r"X'(7B22\w+)'", readable, "\n".join(connection.iterdump())) + "\n"


def _files(folder):
    return sorted(each for each in folder.rglob("*") if each.is_file())


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
