"""Postgres to Postgres without decoding."""

import threading

import psycopg
import pytest

import setu
from setu_conformance.memory import Rejects
from setu_sql.postgres.sink import PostgresSinkDialect


class Pair:
    def __init__(self, urls, monkeypatch):
        self.urls, self.rejects, self.pieces = urls, Rejects(), []
        self.source, self.target = (psycopg.connect(url, autocommit=True) for url in urls)
        load = PostgresSinkDialect.load_wire
        monkeypatch.setattr(
            PostgresSinkDialect,
            "load_wire",
            lambda _, *given: self.pieces.append(1) or load(*given),
        )

    def copy(self, observe=lambda event: None, cancel=None, **options):
        registry, cancel = setu.Registry.discover(), cancel or threading.Event()
        host = setu.Host(quarantine=self.rejects, observe=observe, cancel=cancel)
        with registry.source(self.urls[0]) as source, registry.sink(self.urls[1]) as sink:
            return setu.copy(source, sink, setu.Options(**{"mode": "append", **options}), host)

    def rows(self):
        query = "SELECT t::text FROM t ORDER BY 1"
        return [[row for (row,) in side.execute(query)] for side in (self.source, self.target)]


@pytest.fixture
def pair(new_postgres, monkeypatch):
    made = Pair((new_postgres(), new_postgres()), monkeypatch)
    with made.source, made.target:
        yield made


@pytest.mark.parametrize("mode", ["append", "overwrite", "upsert"])
def test_values_that_arrow_lacks_pass_unchanged(pair, mode):
    pair.source.execute(r"""
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE t (id int PRIMARY KEY, n numeric, d numeric(5,2), f real, day date, at time,
            tz timetz, ts timestamptz(3), c char(3), b bytea, j json, jb jsonb, u uuid, ip inet,
            net cidr, mac macaddr, bits varbit, ints int[], words varchar(2)[], m mood);
        INSERT INTO t VALUES (1, 1e60 + 0.10, 'NaN', '-0', 'infinity', '24:00', '01:02+05:30',
            '0044-03-15 12:00+00 BC', 'é', '\xffff', '{"a":  1, "a": 2}', '[1.10]',
            gen_random_uuid(), '::1', '10/8', '08:00:2b:01:02:03', '101', '[0:1]={1,NULL}',
            '{""}', 'glad');
        INSERT INTO t (id) VALUES (2)""")
    assert pair.copy(mode=mode, full_refresh=mode == "upsert").rows_written == 2
    source, target = pair.rows()
    assert pair.pieces
    assert target == source


@pytest.mark.parametrize(
    ("type", "value"),
    [
        ("bigint", "n * -1000000000000"),
        ("numeric", "n * 1e40 + 1e-30"),
        ("text", r"E'é''\\' || n"),
        ("char(4)", "n::text"),
        ("uuid", "md5(n::text)::uuid"),
        ("date", "date '0001-01-05' - n"),
        ("timestamp", "timestamp '0900-01-01' + n * interval '1 microsecond'"),
        ("timestamptz", "timestamptz '1850-01-01 00:00+05' + n * interval '1.000001 second'"),
    ],
)
def test_a_stopped_copy_goes_on_after_its_last_key(pair, type, value):
    pair.source.execute(f"""
        CREATE TABLE t (gap text, id {type}, n int, PRIMARY KEY (id, n));
        INSERT INTO t SELECT NULL, {value}, n FROM generate_series(1, 30) n""")
    cancel = threading.Event()

    def stop(event):
        if isinstance(event, setu.Committed):
            cancel.set()

    first = pair.copy(stop, cancel, batch_rows=4, commit_seconds=0)
    second = pair.copy(batch_rows=4)
    source, target = pair.rows()
    assert pair.pieces
    assert 0 < first.rows_written == 30 - second.rows_read < 30
    assert target == source


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_refused_row_is_quarantined_and_the_others_land_once(pair, key):
    pair.source.execute(
        f"CREATE TABLE t (id int {key}); INSERT INTO t SELECT generate_series(1, 20)"
    )
    pair.target.execute("CREATE TABLE t (id int CHECK (id <> 11))")
    stats = pair.copy(batch_rows=4, commit_seconds=0)
    source, target = pair.rows()
    assert len(pair.pieces) == 3
    assert (stats.rows_read, stats.rows_written) == (20, 19)
    assert [each.row for each in pair.rejects] == [{"id": "11"}]
    assert target == [row for row in source if row != "(11)"]


@pytest.mark.parametrize(
    ("source", "target", "value", "arrives"),
    [
        ("bigint", "float8", "1", ["(1)"]),
        ("numeric(6,3)", "numeric(6,2)", "1.239", []),
        ("timestamp", "timestamp(0)", "'2024-01-01 00:00:00.5'", []),
        ("interval", "interval", "'1 day'", ['("1 day")']),
    ],
)
def test_other_types_are_read(pair, source, target, value, arrives):
    pair.source.execute(f"CREATE TABLE t (v {source}); INSERT INTO t VALUES ({value})")
    pair.target.execute(f"CREATE TABLE t (v {target})")
    pair.copy(max_rejects="100%")
    assert not pair.pieces
    assert pair.rows()[1] == arrives


def test_a_type_changed_after_planning_is_not_mistaken_for_the_old_one(pair):
    pair.source.execute("CREATE TABLE t (v int); INSERT INTO t VALUES (7)")

    def alter(event):
        if isinstance(event, setu.Started):
            pair.source.execute("ALTER TABLE t ALTER v TYPE real")

    pair.copy(alter)
    assert pair.rows()[1] == ["(7)"]
