"""Data unlike lineitem: many tables, many columns, documents, one large value, and ten rows."""

import sqlite3
import sys
from contextlib import closing
from functools import cache

import duckdb
import psycopg

from benchmarks import orders, rounds, tools
from benchmarks.rounds import Job, Tool, Trial
from benchmarks.stores import database, query
from benchmarks.timing import program, timed

_KINDS = ("n + {}", "(n * {} / 100.0)::numeric(12,2)", "left(md5((n + {})::text), 9)")
_WIDE = ", ".join(f"{_KINDS[place % 3].format(place)} AS c{place}" for place in range(200))
_DOCUMENTS = """
    gen_random_uuid() AS uuid, timestamptz '2020-01-01Z' + n * interval '1.5 s' AS at,
    (SELECT string_agg(md5((n + k)::text), E' "é",\\n') FROM generate_series(1, 20) k) AS body,
    jsonb_build_object('n', n, 'price', n / 100.0, 'tags', array_fill(md5(n::text), '{8}')) AS doc
"""
_VALUE_BYTES = 50_000_000
_TEN_ROWS = [(n, f"name {n}", n * 7) for n in range(10)]


def _copy(trial: Trial) -> list[str]:
    return [program(), "copy", trial.source, trial.target]


COPY = Tool("setu", _copy)


def _tables(name: str, title: str, columns: str, rows: int, each: int | None = None) -> Job:
    """Postgres to Postgres. The rows are in one table, or in tables of `each`."""
    in_all = rounds.scaled(rows)

    def names(scale: float) -> list[str]:
        return [f"t{number}" for number in range(max(1, in_all(scale) // each) if each else 1)]

    def fill(url: str, scale: float) -> None:
        series = f"SELECT n, {columns} FROM generate_series(1, {each or in_all(scale)}) n"
        with psycopg.connect(url, autocommit=True) as connection:
            for table in names(scale):
                connection.execute(f"CREATE TABLE {table} AS {series}; {_add_key(table)}")
            connection.execute("VACUUM ANALYZE")

    def with_duckdb(trial: Trial) -> list[str]:
        copies = (f"CREATE TABLE t.{table} AS FROM s.{table}" for table in names(trial.scale))
        keys = tools.on_target("; ".join(map(_add_key, names(trial.scale))))
        return tools.duckdb_running(trial, "BEGIN", *copies, keys, "COMMIT")

    def difference(trial: Trial) -> str:
        tables = tuple(names(trial.scale))
        same = _fingerprint(trial.target, tables) == _fingerprint(trial.source, tables)
        return "" if same else "values differ"

    taking_part = COPY, Tool("floor", tools.dump_and_restore), Tool("duckdb", with_duckdb)
    return Job(name, title, database("postgres", fill), "postgres", taking_part, difference, in_all)


def _add_key(table: str) -> str:
    return f"ALTER TABLE {table} ADD PRIMARY KEY (n)"


@cache
def _fingerprint(url: str, tables: tuple[str, ...]) -> list[object]:
    hashed = "SELECT count(*), sum(hashtextextended(t::text, 0)) FROM {} t"
    with psycopg.connect(url) as connection:
        return [connection.execute(hashed.format(table)).fetchone() for table in tables]


def _duckdb_to_parquet(trial: Trial, rows: str) -> list[str]:
    return tools.duckdb_running(trial, f"COPY (FROM {rows}) TO '{trial.target}'")


@cache
def _hashed_orders(rows: str) -> object:
    """A tool may keep a nested value as a structure or as JSON text."""
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        texts = connection.sql(f"FROM {rows}").select_types(["VARCHAR"]).columns
        values = (
            f"{name}{'::JSON' * (name in texts and 'STRUCT' in kind)}::{kind}"
            for name, kind in orders.COLUMNS.items()
        )
        hashed = f"SELECT count(*), sum(hash({', '.join(values)})) FROM {rows}"
        return connection.sql(hashed).fetchall()


def _orders_differ(trial: Trial) -> str:
    same = _hashed_orders(f"'{trial.target}'") == _hashed_orders(orders.typed(trial.source))
    return "" if same else "values differ"


def _fill_large_value(url: str, scale: float) -> None:
    """Text that does not compress away, between two short values."""
    pieces = rounds.scaled(_VALUE_BYTES // 32)(scale)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(
            "CREATE TABLE documents (n int PRIMARY KEY, body text);"
            "INSERT INTO documents VALUES (1, 'a'), (3, 'c'),"
            f" (2, (SELECT string_agg(md5(k::text), '') FROM generate_series(1, {pieces}) k))"
        )


def _large_value_differs(trial: Trial) -> str:
    hashed = "SELECT n, md5(body) FROM {} ORDER BY n"
    copied = duckdb.connect().sql(hashed.format(f"'{trial.target}'")).fetchall()
    return "" if copied == query(trial.source, hashed.format("documents")) else "values differ"


def _write_ten_rows(trial: Trial) -> None:
    lines = (",".join(map(str, row)) + "\n" for row in [("id", "name", "amount"), *_TEN_ROWS])
    (trial.folder / trial.source).write_text("".join(lines))


def _ten_rows_differ(trial: Trial) -> str:
    with closing(sqlite3.connect(trial.target.removeprefix("sqlite:///"))) as copy:
        same = copy.execute("SELECT * FROM ten ORDER BY id").fetchall() == _TEN_ROWS
    return "" if same else "values differ"


def _imports(trial: Trial) -> list[str]:
    return [program("python"), "-c", "import pyarrow; from pydantic import BaseModel"]


JOBS = (
    _tables("small-tables", "500 tables of 100 rows", "md5(n::text) AS note", 50_000, each=100),
    _tables("wide", "201 columns", _WIDE, 50_000),
    _tables("text-json", "Text and JSON", _DOCUMENTS, 100_000),
    Job(
        "json-parquet",
        "Nested JSON lines to Parquet",
        orders.in_json_lines,
        "parquet",
        (COPY, Tool("duckdb", lambda trial: _duckdb_to_parquet(trial, f"'{trial.source}'"))),
        _orders_differ,
        orders.rows,
    ),
    Job(
        "large-value",
        "One 50 MB value to Parquet",
        database("postgres", _fill_large_value),
        "parquet",
        (
            COPY,
            Tool("duckdb", lambda trial: _duckdb_to_parquet(trial, "s.documents")),
            Tool(
                "setu-verify",
                lambda trial: [program(), "verify", trial.source, trial.target],
                prepare=lambda trial: timed(_copy(trial), trial.folder),
            ),
        ),
        _large_value_differs,
        lambda scale: 3,
    ),
    Job(
        "start-up",
        "Ten CSV rows to SQLite",
        lambda stores, scale: "ten.csv",
        "sqlite",
        (
            Tool("setu", _copy, prepare=_write_ten_rows),
            Tool("floor", _imports, rounds.writes_nothing),
        ),
        _ten_rows_differ,
        lambda scale: len(_TEN_ROWS),
        repeats=7,
    ),
)

if __name__ == "__main__":
    sys.exit(rounds.main("shapes", __doc__, JOBS))
