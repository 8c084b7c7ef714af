"""The conformance kit, for Snowflake as a source and as a sink."""

import tempfile
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from snowflake.connector import DictCursor, ProgrammingError

import setu
from setu_conformance import KINDS, SinkTests, SourceTests
from testbed import snowflake

NO_APOSTROPHE = "fakesnow cannot create a table whose name has an apostrophe"
TYPES = {
    "int": "NUMBER(19,0)",
    "text": "VARCHAR",
    "bool": "BOOLEAN",
    "uint64": "NUMBER(20,0)",
    "float": "FLOAT",
    "decimal": "NUMBER(38,10)",
    "date": "DATE",
    "time": "TIME",
    "timestamp": "TIMESTAMP_NTZ",
    "timestamptz": "TIMESTAMP_TZ",
    "bytes": "BINARY",
    "json": "VARIANT",
}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


@pytest.mark.slow_kit
class Snowflake:
    kind = "snowflake"

    @pytest.fixture(autouse=True, scope="class")
    @classmethod
    def database(cls, snowflake_server):
        with snowflake.database(snowflake_server) as cls.url:
            cls.admin = snowflake.connect(cls.url)
            with closing(cls.admin):
                cls.admin.cursor().execute("CREATE STAGE seeds")
                yield

    def options(self, name):
        return {"url": self.url}

    def faults(self):
        return [
            ({"url": f"{self.url}&no_such_parameter=1"}, setu.ConfigError),
            ({"url": self.url, "private_key": "a second way to log in"}, setu.ConfigError),
        ]


class TestSource(Snowflake, SourceTests):
    quick = "spec_|option|secret|faults|discover|resum|window|decimal-wide|timestamptz"
    kinds = set(TYPES)
    gaps = {
        "test_reading_is_lazy_and_bounded_in_bytes": "fakesnow sends a result as one chunk",
        "test_awkward_names_are_kept[stream]": NO_APOSTROPHE,
    }

    def options(self, name):
        return {"url": self.url, "part_rows": 100}

    def seed(self, table):
        name, cursor = quoted(table.name), self.admin.cursor()
        lines = [f"{quoted(column)} {TYPES[kind]}" for column, kind in table.columns.items()]
        lines += [f"PRIMARY KEY ({', '.join(map(quoted, table.key))})"] if table.key else []
        cursor.execute(f"CREATE OR REPLACE TABLE {name} ({', '.join(lines)})")
        names = [f"c{n}" for n in range(len(table.columns))]
        values = (f"$1:{c}::{TYPES[k]}" for c, k in zip(names, table.columns.values(), strict=True))
        with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
            pq.write_table(pa.table(table.to_arrow().columns, names=names), file.name)
            cursor.execute(f"PUT 'file://{file.name}' @seeds AUTO_COMPRESS = FALSE")
        cursor.execute(
            f"COPY INTO {name} FROM (SELECT {', '.join(values)} FROM @seeds)"
            " FILE_FORMAT = (TYPE = PARQUET) PURGE = TRUE"
        )


class TestSink(Snowflake, SinkTests):
    quick = (
        "spec_|option|secret|password|probe|faults|network|planning|rows_land|overwrite_replaces"
        r"|stale_|already|byte_for|keyed_modes.*\[merge]|applied_in_order\[merge]"
        "|decimal-wide|timestamptz|json|text-nullish|float-nan"
    )
    as_text = KINDS & {"json", "list"}
    lacks = ("case-twins",)  # fakesnow, unlike Snowflake, takes them for one name
    gaps = {"test_awkward_names_are_kept_or_refused[stream]": NO_APOSTROPHE}

    def read(self, name):
        try:
            return self.admin.cursor(DictCursor).execute(f"SELECT * FROM {quoted(name)}").fetchall()
        except ProgrammingError as error:
            if error.errno != 2003:
                raise
            return []
