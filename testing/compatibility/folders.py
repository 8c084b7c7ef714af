"""Between the folder that Setu worked in and a fixture, which is text where it can be."""

import fcntl
import gzip
import os
import re
import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*/"))
WORKSHOP = Path("/tmp/setu-fixture")
"""Where fixtures are written and opened, on every machine.

State holds digests of paths, and Iceberg's manifests hold the paths themselves, so it cannot be
moved without being rewritten. Only the fixtures of 0.1.0 open in any folder.
"""


@contextmanager
def workshop():
    """`WORKSHOP`, empty, for one process at a time."""
    lock = os.open(WORKSHOP.with_suffix(".lock"), os.O_RDONLY | os.O_CREAT, 0o644)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(WORKSHOP, ignore_errors=True)
        WORKSHOP.mkdir(0o700)
        yield WORKSHOP
    finally:
        shutil.rmtree(WORKSHOP, ignore_errors=True)
        os.close(lock)


def freeze(folder, fixture, places=None, skip=()):
    """`places` gives a name to each text that depends on a database's name. All must occur."""
    places = places or {}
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
        if file.suffix == ".db":
            _write(fixture / f"{name}.sql", general(_dump(file)).encode())
        elif file.suffix == ".duckdb":  # mostly empty blocks
            _write(fixture / f"{name}.gz", gzip.compress(file.read_bytes(), mtime=0))
        elif _is_binary(file):
            _write(fixture / general(name), file.read_bytes())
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
        if file.name.endswith(".duckdb.gz"):
            _write(path.with_suffix(""), gzip.decompress(file.read_bytes()))
        elif _is_binary(file):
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


def _is_binary(file):
    try:
        return "\0" in file.read_bytes().decode()
    except UnicodeDecodeError:
        return True


def _files(folder):
    return sorted(each for each in folder.rglob("*") if each.is_file())


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
