"""The TPC-H lineitem table, and generating it."""

import subprocess
import sys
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
def rows(scale: float, table: str = "lineitem") -> int:
    with csv_file(scale, table).open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b"")) - 1
