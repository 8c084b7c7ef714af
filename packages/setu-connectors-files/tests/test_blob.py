"""Staging as a source, and whole trips through it and through Parquet."""

import hashlib
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest

import setu
from setu_conformance import KINDS, SourceTests
from setu_conformance.memory import Collector, Feed

REGISTRY = setu.Registry.discover()


def blob(path, **options):
    return {"kind": "blob", "path": str(path), **options}


def copy(source, sink, **options):
    with (
        source.configured() if isinstance(source, Feed) else REGISTRY.source(source) as reader,
        sink.configured() if isinstance(sink, Collector) else REGISTRY.sink(sink) as writer,
    ):
        return setu.copy(reader, writer, setu.Options(**options))


def rows(source):
    copy(source, sink := Collector())
    return sink.rows


def numbers(*ids):
    return Feed("t", [pa.record_batch({"id": ids})])


class TestBlobSource(SourceTests):
    """Only Setu writes this format, so the kit's tables go in through the sink."""

    kind, as_text = "blob", frozenset({"json"})
    kinds = KINDS

    @pytest.fixture(autouse=True)
    def folder(self, tmp_path):
        self.path = tmp_path

    def options(self, name):
        return {"path": str(self.path)}

    def seed(self, table):
        source = Feed(table.name, [table.to_arrow()], table.key)
        copy(source, blob(self.path, max_rows=max(len(table.rows) // 3, 1)), mode="overwrite")


@pytest.mark.parametrize("file_format", ["arrow", "parquet"])
@pytest.mark.parametrize("damage", ["flipped", "cut", "lost"])
def test_a_damaged_file_gives_no_rows_and_can_be_staged_again(tmp_path, file_format, damage):
    copy(numbers(1, 2, 3), blob(tmp_path, file_format=file_format))
    [file] = tmp_path.glob(f"t/*.{file_format}")
    content = bytearray(file.read_bytes())
    [listed] = json.loads((tmp_path / "t/manifest.json").read_text())["stream"]["files"]
    assert listed["sha256"] == hashlib.sha256(content).hexdigest()
    content[len(content) // 2] ^= damage == "flipped"
    file.unlink() if damage == "lost" else file.write_bytes(
        content[: -8 if damage == "cut" else None]
    )
    with pytest.raises(setu.FatalError, match=f"{file.name} (is damaged|does not exist)"):
        copy(blob(tmp_path), sink := Collector())
    assert sink.rows == []
    copy(numbers(4), blob(tmp_path), mode="overwrite")
    assert rows(blob(tmp_path)) == [{"id": 4}]
    assert len(list(tmp_path.glob("t/*"))) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "has version 2"),
        ('"name": "t"', '"name": "u"', "does not match its checksum"),
        ('.arrow"', '.arrow/../../x"', "is damaged"),
        ("{", "", "is damaged"),
    ],
)
def test_a_changed_manifest_is_refused(tmp_path, old, new, message):
    copy(numbers(1), blob(tmp_path))
    manifest = tmp_path / "t/manifest.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(setu.FatalError, match=message):
        rows(blob(tmp_path))


def test_columns_that_came_or_widened_late_are_read_in_their_last_type(tmp_path):
    pieces = [pa.record_batch({"id": [1]}), pa.record_batch({"id": ["x"], "late": [True]})]
    copy(Feed("t", pieces), blob(tmp_path))
    assert rows(blob(tmp_path)) == [{"id": "1", "late": None}, {"id": "x", "late": True}]


def test_a_namespace_and_a_key_are_kept(tmp_path):
    copy(numbers(1), blob(tmp_path), to="sales.orders")
    with REGISTRY.source(blob(tmp_path)) as source:
        [stream] = source.discover()
    assert (stream.namespace, stream.name, stream.key) == ("sales", "orders", ("id",))


def test_an_empty_folder_is_not_an_empty_source(tmp_path):
    with pytest.raises(setu.ConfigError, match="nothing is staged"):
        rows(blob(tmp_path))


@pytest.mark.parametrize("disposable", [True, False])
def test_purging_deletes_only_disposable_staging(tmp_path, disposable):
    (tmp_path / "mine.txt").touch()
    copy(numbers(1), place := blob(tmp_path, disposable=disposable))
    with REGISTRY.sink(place) as sink:
        setu.purge_state(sink, datetime.now(UTC) + timedelta(seconds=1))
    left = {each.name for each in tmp_path.iterdir()}
    assert left == ({"mine.txt"} if disposable else {"mine.txt", "t", ".setu"})


TABLES = """
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TABLE things (
    a int, b varchar(5), price numeric(10,2), big numeric, day date, at timestamptz, clock time,
    span interval, id uuid, doc jsonb, tags text[], raw bytea, feel mood, within int4range,
    ratio real NOT NULL, PRIMARY KEY (b, a));
INSERT INTO things VALUES
    (1, '', 1.50, 1e49 + 0.5, '0001-01-01', '2024-01-02 03:04:05.000006+02', '23:59:59.999999',
     '1 year -2 days 3.5 s', gen_random_uuid(), '{"a": 1.10}', '{"x,y",NULL}', '\\x00ff', 'glad',
     '[1,5)', 0.1),
    (2, 'é', NULL, 'NaN', NULL, NULL, NULL, NULL, NULL, 'null', '{}', '', NULL, 'empty', 'NaN');
CREATE TABLE nothing (id bigint PRIMARY KEY, note char(3));
"""
ODD = "INSERT INTO things (a, b, price, day, ratio) VALUES (3, 'odd', 'NaN', 'infinity', 0)"
COLUMNS = """
SELECT c.oid::regclass::text, attname, format_type(atttypid, atttypmod), attnotnull,
  (SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p')
FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
WHERE relname IN ('things', 'nothing') AND attnum > 0 ORDER BY 1, attnum
"""


def contents(url):
    with psycopg.connect(url) as db:
        columns = db.execute(COLUMNS).fetchall()
        tables = sorted({column[0] for column in columns})
        return columns, [
            db.execute(f"SELECT t::text FROM {t} t ORDER BY 1").fetchall() for t in tables
        ]


@pytest.mark.parametrize("via", ["folder", "arrow", "parquet on S3"])
def test_postgres_comes_back_as_it_was(new_postgres, tmp_path, s3_bucket, via):
    first, second = new_postgres(), new_postgres()
    with psycopg.connect(first) as db:
        db.execute(TABLES + ("" if via == "folder" else ODD))
    places = {"folder": f"{tmp_path}/", "arrow": blob(tmp_path)}
    place = places.get(via, blob(f"{s3_bucket.url}/job"))
    copy(first, place if via in places else place | {"file_format": "parquet"})
    copy(place, second)
    assert contents(second) == contents(first)


def test_namespaces_survive_staging_as_they_would_a_direct_copy(new_postgres, tmp_path):
    source, target = new_postgres(), new_postgres()
    with psycopg.connect(source) as connection:
        for number, schema in enumerate(["sales", "archive"]):
            connection.execute(f"CREATE SCHEMA {schema}")
            connection.execute(f"CREATE TABLE {schema}.orders AS SELECT {number} AS id")
    copy(source, blob(tmp_path))
    copy(blob(tmp_path), target)
    with psycopg.connect(target) as connection:
        found = connection.execute("SELECT s.id, a.id FROM sales.orders s, archive.orders a")
        assert found.fetchall() == [(0, 1)]


def test_a_folder_whose_extract_is_unfinished_loads_only_named_streams(tmp_path):
    def broken():
        yield pa.record_batch({"id": [1]})
        raise setu.FatalError("cut off")

    copy(numbers(1, 2), blob(tmp_path))
    late = Feed("late", [pa.record_batch({"id": [1]})])
    late.read = lambda request: map(setu.Batch, broken())
    with pytest.raises(setu.FatalError, match="cut off"):
        copy(late, blob(tmp_path))
    with pytest.raises(setu.ConfigError, match="still being staged"):
        rows(blob(tmp_path))
    assert copy(blob(tmp_path), Collector(), streams=["t"]).rows_written == 2
    copy(Feed("late", [pa.record_batch({"id": [1]})]), blob(tmp_path))
    assert copy(blob(tmp_path), Collector()).rows_written == 3


@pytest.mark.parametrize("harm", [Path.unlink, lambda file: file.write_bytes(b"cut")])
def test_a_cursor_does_not_append_to_a_stream_that_has_lost_a_file(tmp_path, harm):
    for ids in (1,), (1, 2):
        copy(numbers(*ids), blob(tmp_path), cursor="id")
    harm(next(tmp_path.glob("t/*.arrow")))
    with pytest.raises(setu.ConfigError, match="lacks a file that its manifest lists"):
        copy(numbers(1, 2, 3), blob(tmp_path), cursor="id")
    copy(numbers(1, 2, 3), blob(tmp_path), cursor="id", full_refresh=True)
    assert len(rows(blob(tmp_path))) == 3
