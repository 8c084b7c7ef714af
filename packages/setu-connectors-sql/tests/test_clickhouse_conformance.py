"""The conformance kit, for ClickHouse as a source and as a sink."""

import datetime as dt
from contextlib import closing

import pyarrow as pa
import pytest

import setu
from setu_conformance import KINDS, SinkTests, SourceTests
from testbed import clickhouse
from testbed.server import PASSWORD, free_ports, with_database

TYPES = {
    "int": "Int64",
    "text": "String",
    "bool": "Bool",
    "uint64": "UInt64",
    "float": "Float64",
    "decimal": "Decimal(38, 10)",
    "date": "Date32",
    "timestamptz": "DateTime64(6, 'America/New_York')",
    "uuid": "UUID",
}


def quoted(name):
    return "`" + name.replace("`", "\\`") + "`"


@pytest.mark.slow_kit
class Clickhouse:
    kind = "clickhouse"

    @pytest.fixture(autouse=True, scope="class")
    @classmethod
    def database(cls, clickhouse_server):
        with clickhouse.database(clickhouse_server) as cls.url:
            cls.admin = clickhouse.connect(cls.url)
            with closing(cls.admin):
                yield

    def options(self, name):
        return {"url": self.url}

    def faults(self):
        [port] = free_ports(1)
        return [
            ({"url": self.url.replace(PASSWORD, "wr0ng@pa/ss#wörd")}, setu.FatalError),
            ({"url": with_database(self.url, "no_such_database")}, setu.FatalError),
            ({"url": f"clickhouse://me:{PASSWORD}@127.0.0.1:{port}/db"}, setu.TransientError),
            ({"url": f"{self.url}?no_such_parameter=1"}, setu.ConfigError),
        ]


class TestSource(Clickhouse, SourceTests):
    quick = "spec_|option|secret|faults|discover|resum|window|decimal-wide|timestamptz"
    kinds = set(TYPES)
    lacks = ("date-extremes",)

    def options(self, name):
        return {"url": self.url, "part_rows": 100}

    def seed(self, table):
        name = quoted(table.name)
        columns = ", ".join(
            f"{quoted(column)} {TYPES[kind] if column in table.key else f'Nullable({TYPES[kind]})'}"
            for column, kind in table.columns.items()
        )
        self.admin.command(
            f"CREATE OR REPLACE TABLE {name} ({columns})"
            f" ENGINE = {'Replacing' * bool(table.key)}MergeTree ORDER BY ({', '.join(table.key)})"
        )
        if table.rows:
            self.admin.insert_arrow(name, pa.table(table.to_arrow()))


class TestSink(Clickhouse, SinkTests):
    quick = (
        "spec_|option|secret|password|probe|faults|network|planning|rows_land|csv|names|timestamptz"
        "|stale_|already|byte_for|keyed_modes|highest|scd2_keeps|a_parent|overwrite_replaces|widen"
        r"|applied_in_order\[merge]|any_step.*\[append]|small_table.*\[overwrite]"
    )
    as_text = KINDS & {"json", "list", "time"}

    def read(self, name):
        sql = "SELECT name, comment FROM system.columns WHERE database = database() AND table = %s"
        comments = dict(self.admin.query(sql, [name]).result_rows)
        if not comments:
            return []
        formats = {column: "bytes" for column, says in comments.items() if says == "setu:bytes"}
        found = self.admin.query(f"SELECT * FROM {quoted(name)}", column_formats=formats)

        def value(column, given):  # the driver gives UTC without a zone
            zoned = isinstance(given, dt.datetime) and comments[column] != "setu:naive"
            return given.replace(tzinfo=dt.UTC) if zoned else given

        return [{c: value(c, v) for c, v in row.items()} for row in found.named_results()]
