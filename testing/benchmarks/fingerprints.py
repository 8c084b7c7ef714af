"""Whether a copy of lineitem holds its values, by a row count and a hash that ignores order.

Values are hashed in wide types, so that each tool may choose its own column types.
"""

import subprocess
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import duckdb

from benchmarks import lineitem
from benchmarks.rounds import Trial
from benchmarks.stores import IN_POSTGRES, LAKES, mysql_client, query
from testbed import lakes

_IN_DUCKDB = {"varchar": "varchar", "date": "timestamp"}
# Each takes a column and the hash of those before it. Postgres's hash of a numeric has no sign.
_IN_POSTGRES = {
    "bigint": "hashint8extended({0}::bigint, {1})",
    "integer": "hashint8extended({0}::bigint, {1})",
    "decimal": "hash_numeric_extended({0}::numeric, {1} # ({0}::numeric < 0)::int)",
    "date": "timestamp_hash_extended({0}::timestamp, {1})",
    "varchar": "hashtextextended({0}::text, {1})",
}


@dataclass(frozen=True, eq=False)
class Expected:
    """The rows that a copy should hold, and its added numeric columns, as SQL."""

    where: str = "true"
    computed: dict[str, str] = field(default_factory=dict)

    def difference(self, trial: Trial, copy: str = "lineitem") -> str:
        """`copy` is the FROM item of a target in Postgres."""
        if trial.kind.endswith("postgres"):  # hashed where they are, which is several times faster
            rows, digest = _of_source(IN_POSTGRES(trial.stores, trial.scale), self)
            copied_rows, copied_digest = self.in_postgres(trial.target, copy)
        else:
            rows, digest = _of_file(trial.scale, self)
            copied_rows, copied_digest = self.in_duckdb(_read_back(trial))
        if copied_rows != rows:
            return f"{copied_rows:,} rows, not {rows:,}"
        return "" if copied_digest == digest else "values differ"

    @property
    def kinds(self) -> dict[str, str]:
        own = {name: kind.partition("(")[0] for name, kind in lineitem.COLUMNS.items()}
        return own | dict.fromkeys(self.computed, "decimal")

    @property
    def select(self) -> str:
        return ", ".join(["*", *(f"{sql} AS {name}" for name, sql in self.computed.items())])

    def in_postgres(self, url: str, rows: str) -> tuple[int, int]:
        hashed = "0"
        for name, kind in self.kinds.items():
            hashed = _IN_POSTGRES[kind].format(name, hashed)
        [(count, digest)] = query(url, f"SELECT count(*), sum({hashed}) FROM {rows}")
        return count, digest

    def in_duckdb(self, rows: duckdb.DuckDBPyRelation) -> tuple[int, int]:
        values = (f"{n}::{_IN_DUCKDB.get(kind, 'decimal(18,6)')}" for n, kind in self.kinds.items())
        [(count, digest)] = rows.aggregate(f"count(*), sum(hash({', '.join(values)}))").fetchall()
        return count, digest


def difference_unquoted(trial: Trial) -> str:
    """For a copy whose decimals are text in double quotes."""
    columns = (
        f"btrim({name}::text, '\"') AS {name}" if kind.startswith("decimal") else name
        for name, kind in lineitem.COLUMNS.items()
    )
    return Expected().difference(trial, f"(SELECT {', '.join(columns)} FROM lineitem) AS copy")


@cache
def _of_source(url: str, expected: Expected) -> tuple[int, int]:
    rows = f"(SELECT {expected.select} FROM lineitem WHERE {expected.where}) AS expected"
    return expected.in_postgres(url, rows)


@cache
def _of_file(scale: float, expected: Expected) -> tuple[int, int]:
    file = str(lineitem.csv_file(scale))
    rows = duckdb.connect().read_csv(file, header=True, dtype=lineitem.COLUMNS)
    return expected.in_duckdb(rows.filter(expected.where).select(expected.select))


def _read_back(trial: Trial) -> duckdb.DuckDBPyRelation:
    folder = trial.folder
    if trial.kind == "parquet":
        return duckdb.connect().read_parquet(f"{folder}/output/**/*.parquet")
    if trial.kind == "duckdb":
        copy = duckdb.connect(folder / "output.duckdb", read_only=True)
        [(schema,)] = copy.execute(
            "SELECT schema_name FROM duckdb_tables() WHERE table_name = 'lineitem'"
        ).fetchall()
        return copy.sql(f'FROM "{schema}".lineitem')
    if trial.kind in LAKES:
        with closing(lakes.SecondReader()) as reader:
            scan = _lake_scan(trial.kind, folder)
            reader.query(f"COPY (FROM {scan}) TO '{folder}/copied.parquet'")
        return duckdb.connect().read_parquet(f"{folder}/copied.parquet")
    command = [*mysql_client(trial.target), "--batch", "--quick", "-e", "SELECT * FROM lineitem"]
    with (folder / "copied.tsv").open("wb") as file:
        subprocess.run(command, stdout=file, stderr=subprocess.PIPE, check=True)
    return duckdb.connect().read_csv(file.name, sep="\t", header=True, all_varchar=True)


def _lake_scan(kind: str, folder: Path) -> str:
    """Each tool has its own place for the table, and not all have a catalog."""
    [table] = folder.glob("output/*/lineitem")
    if kind == "delta":
        return lakes.delta_scan(table)
    newest = max(table.glob("metadata/*.metadata.json"), key=lambda file: file.stat().st_mtime_ns)
    return lakes.iceberg_scan(str(newest))
