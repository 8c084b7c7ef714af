"""The TPC-H lineitem table: generating it, and telling whether a copy holds its values."""

import subprocess
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import duckdb
import pyarrow as pa

from testbed.programs import cache_folder

COLUMNS = {
    "l_orderkey": "bigint",
    "l_partkey": "bigint",
    "l_suppkey": "bigint",
    "l_linenumber": "integer",
    "l_quantity": "decimal(15,2)",
    "l_extendedprice": "decimal(15,2)",
    "l_discount": "decimal(15,2)",
    "l_tax": "decimal(15,2)",
    "l_returnflag": "varchar(1)",
    "l_linestatus": "varchar(1)",
    "l_shipdate": "date",
    "l_commitdate": "date",
    "l_receiptdate": "date",
    "l_shipinstruct": "varchar(25)",
    "l_shipmode": "varchar(10)",
    "l_comment": "varchar(44)",
}
KEY = ("l_orderkey", "l_linenumber")
CREATE = f"CREATE TABLE lineitem ({', '.join(f'{n} {t} NOT NULL' for n, t in COLUMNS.items())})"
ADD_KEY = f"ALTER TABLE lineitem ADD PRIMARY KEY ({', '.join(KEY)})"

# Values are compared in wide types, so that each tool may choose its own column types.
_WIDE = {"varchar": "varchar", "date": "timestamp"}
_WIDE_NUMBER = "decimal(18,6)"


@dataclass(frozen=True, eq=False)
class Expected:
    """The rows that a copy should hold, and its added numeric columns, as SQL."""

    where: str = "true"
    computed: dict[str, str] = field(default_factory=dict)


def schema() -> pa.Schema:
    return duckdb.connect().sql(f"{CREATE}; FROM lineitem").to_arrow_table().schema


def csv_file(scale: float, table: str = "lineitem") -> Path:
    path = cache_folder() / "tpch" / f"{scale:g}" / f"{table}.csv"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        generator = Path(sys.executable).with_name("tpchgen-cli")
        with path.with_suffix(".partial").open("wb") as partial:
            arguments = ["csv", "--quiet", "--stdout", f"--tables={table}", f"-s{scale:g}"]
            subprocess.run([generator, *arguments], stdout=partial, check=True)
        Path(partial.name).rename(path)
    return path


@cache
def expected_fingerprint(scale: float, expected: Expected) -> tuple[int, int]:
    added = [f"{sql} AS {name}" for name, sql in expected.computed.items()]
    source = duckdb.connect().read_csv(str(csv_file(scale)), header=True, dtype=COLUMNS)
    rows = source.filter(expected.where).select(", ".join(["*", *added]))
    return fingerprint(rows, expected)


def fingerprint(rows: duckdb.DuckDBPyRelation, expected: Expected) -> tuple[int, int]:
    """The number of rows, and a hash of every value that ignores their order."""
    columns = COLUMNS | dict.fromkeys(expected.computed, "decimal")
    values = ", ".join(
        f"{name}::{_WIDE.get(kind.partition('(')[0], _WIDE_NUMBER)}"
        for name, kind in columns.items()
    )
    [(count, digest)] = rows.aggregate(f"count(*), sum(hash({values}))").fetchall()
    return count, digest
