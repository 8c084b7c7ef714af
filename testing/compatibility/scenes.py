"""The sources and copies that `write` leaves unfinished, and that the tests take up again."""

import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import psycopg
import pyarrow as pa

import setu
from compatibility import digests
from compatibility.folders import sql
from setu_conformance.memory import LogFeed
from testbed import mongodb, mysql

REGISTRY = setu.Registry.discover()
IDS = list(range(1, 11))
WHOLE = setu.Window("id", None, None)
EVENTS = """
CREATE TABLE events (id INTEGER PRIMARY KEY, version INTEGER, note TEXT, ratio REAL,
    price DECIMAL(9, 2), seen TIMESTAMP, raw BLOB, absent TEXT)
"""


def add_events(folder, versions):
    rest = "'naïve', 0.1, 2.50, '2025-01-02 03:04:05.600', X'00ff', NULL"
    rows = ", ".join(f"({id}, {version}, {rest})" for id, version in versions.items())
    sql(folder / "in.db", f"INSERT INTO events VALUES {rows}")


def copy(source, sink, stop_at=None, batch_rows=2, **options):
    """With `stop_at`, the copy is interrupted once it has written that many batches."""
    cancel, batches = threading.Event(), []

    def observe(event):
        if isinstance(event, setu.Progress) and event.stream.status == "running":
            batches.append(event)
            if stop_at and len(batches) > stop_at:
                cancel.set()

    settings = setu.Options(batch_rows=batch_rows, commit_seconds=0 if stop_at else 60, **options)
    with REGISTRY.source(source) as reading, REGISTRY.sink(sink) as writing:
        stats = setu.copy(reading, writing, settings, setu.Host(observe=observe, cancel=cancel))
    assert stats.status == ("cancelled" if stop_at else "succeeded")
    return stats


def copy_events(destination, to, stop_at=None):
    """Three copies: by a cursor, an overwrite, and a first load whose state has no name."""
    options = {
        "tail": {"name": "tail", "mode": "append", "cursor": "version"},
        "swapped": {"name": "swapped", "mode": "overwrite"},
        "begun": {"mode": "append", "steps": [REGISTRY.step("filter", where="id > 0")]},
    }[to]
    source = f"sqlite:///{destination.folder}/in.db"
    return copy(source, destination.endpoint(), stop_at, streams=["events"], to=to, **options)


def copy_keyless(folder):
    """With no key to tell rows apart, the ledger's digests cover every column."""
    source, sink = f"sqlite:///{folder}/in.db", f"sqlite:///{folder}/out.db"
    return copy(source, sink, name="keyless", cursor="version")


def destination_places(destination):
    unnamed = [f"sqlite {destination.folder}/in.db", [["filter", {"where": "id > 0"}]], None]
    origins = {"tail": "tail", "swapped": "swapped", "begun": unnamed}
    return {
        f"scope_{to}": digests.scope(origin, "events", destination.location(to))
        for to, origin in origins.items()
    }


def add_file(folder, name, ids, modified):
    file = folder / "in" / name
    file.parent.mkdir(exist_ok=True)
    file.write_text("id\n" + "".join(f"{id}\n" for id in ids))
    os.utime(file, (modified, modified))


def make_files(folder):
    add_file(folder, "a.csv", IDS[:6], 1_700_000_000)
    add_file(folder, "b.csv", IDS[6:], 1_700_000_100)


def copy_files(folder, to, stop_at=None):
    """`whole` reads the files once, and `arrived` picks up new ones."""
    source, options = {"kind": "csv", "path": f"{folder}/in/*.csv"}, {"name": to, "to": to}
    if to == "arrived":
        source["modified_column"] = options["cursor"] = "modified"
    return copy(source, f"sqlite:///{folder}/out.db", stop_at, mode="append", **options)


def file_places(folder):
    a, b = folder / "in/a.csv", folder / "in/b.csv"
    return {
        "fingerprint": digests.fingerprint([a, b]),
        "any_files": digests.fingerprint(None, modified_column="modified"),
        "a": digests.arrival(a),
        "b": digests.arrival(b),
    }


def capture(folder, ids):
    """A log of the changes to a table that began with the id 1. Each inserts one of `ids`."""
    insert = pa.array([setu.Operation.INSERT], pa.int8())
    log = [setu.Batch(pa.record_batch({"id": [i]}), operations=insert, stream="log") for i in ids]
    source = LogFeed("log", [pa.record_batch({"id": [1]})], log=log).configured()
    with REGISTRY.sink(f"sqlite:///{folder}/out.db") as sink:
        return setu.copy(source, sink, setu.Options(name="log", mode="append", cdc=True))


def seed(kind, url, ids, create=True):
    """Adds rows to the table or collection `items`."""
    statements = ["CREATE TABLE items (id integer PRIMARY KEY)"] * create
    statements.append(f"INSERT INTO items VALUES {', '.join(f'({id})' for id in ids)}")
    if kind == "mongodb":
        with mongodb.connect(url) as client:
            database = client.get_database()
            if create:
                database.create_collection("items", changeStreamPreAndPostImages={"enabled": True})
            database.items.insert_many({"_id": id, "id": id} for id in ids)
    elif kind == "sqlite":
        sql(url.removeprefix("sqlite:///"), *statements)
    else:
        connection = (psycopg if kind == "postgres" else mysql).connect(url)
        with connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)


@contextmanager
def rest_api():
    """The description of an API that gives `IDS` in pages of four."""

    class Pages(BaseHTTPRequestHandler):
        def do_GET(self):
            at = int(dict(parse_qsl(urlsplit(self.path).query)).get("after", 0))
            page = [{"id": id} for id in IDS[at : at + 4]]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"data": page, "next": at + 4 if at < 8 else None}).encode()
            )

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield {
                "kind": "rest",
                "url": f"http://127.0.0.1:{server.server_port}",
                "paging": {"type": "token", "param": "after", "next": "$.next"},
                "streams": {"items": {}},
            }
        finally:
            server.shutdown()


FILE_SOURCES = {
    "csv": "items.csv",
    "jsonl": "items.jsonl",
    "json": "items.json",
    "parquet": "items.parquet",
    "excel": "items.xlsx",
    "blob": "blob",
    "delta": "delta/",
    "iceberg": "iceberg/",
}
LOGS = "postgres", "mysql", "mongodb"
SOURCES = *FILE_SOURCES, "rest", "sqlite", *LOGS


def file_endpoint(kind, folder):
    name = FILE_SOURCES[kind]
    return f"{folder}/{name}" if "." in name else {"kind": kind, "path": f"{folder}/{name}"}


@contextmanager
def source_of(kind, folder, url=None):
    """A source with `IDS` in its stream `items`. `folder` has the files."""
    if kind == "rest":
        with rest_api() as endpoint, REGISTRY.source(endpoint) as source:
            yield source
        return
    if kind not in FILE_SOURCES:
        url = url or f"sqlite:///{folder}/items.db"
        seed(kind, url, IDS)
    with REGISTRY.source(url or file_endpoint(kind, folder)) as source:
        yield source


def home_places(folder):
    source, sink = f"sqlite {folder}/in.db", f"sqlite {folder}/out.db"
    sent = f"{folder}/rejects.jsonl"
    return {
        "scope": digests.scope("orders", "orders", "orders", sink),
        "rejects_scope": digests.scope("rejects", "rejects", sent),
        "flow": digests.label("orders", "orders", "orders", sink),
        "edition": digests.label((source, None, [{"where": "id > 0"}]), "key ('id',)"),
        "folder": str(folder),
    }
