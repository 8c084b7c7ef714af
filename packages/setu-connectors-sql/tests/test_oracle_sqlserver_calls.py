"""Oracle and SQL Server without a server: whole copies against the drivers' own signatures.

The statements are pinned in `snapshots/`. After a deliberate change, delete the file and run again.
"""

import re
import socket
import sys
import traceback
from dataclasses import replace
from pathlib import Path
from unittest.mock import create_autospec

import mssql_python
import oracledb
import pyarrow as pa
import pytest
import sqlglot

import setu
from setu_conformance.memory import Checkpoints, Feed, Rejects
from setu_sql.oracle.sink import OracleSinkDialect
from setu_sql.schema import Column, Table
from setu_sql.sqlserver import connection as sqlserver_connection
from setu_sql.sqlserver.sink import SqlserverSinkDialect

PASSWORD = "s3cr@t;}word"
ANSWERS = {
    "oracle": {
        "r WHERE n <= 4": [(9, 1)],
        "'CON_NAME'": [("ORCL/SHOP/APP", "db")],
        "DBMS_LOCK|^SELECT 1 FROM dual|^SELECT CASE": [(1,)],
        "FROM all_objects o": [("T", "TABLE", 7, "Made by Setu (v1)", "AL32UTF8")],
        "FROM all_tab_cols": [
            ("id", "N", None, "NO", "NUMBER", 0, None, 5, 0),
            ("v", "Y", None, "NO", "VARCHAR2", 4000, "C", None, None),
        ],
        "FROM all_indexes": [("PK", "UNIQUE", "P", "id")],
        "FROM all_mviews": [("APP", "t", "table", 2)],
        "FROM all_tab_columns": [
            ("t", "id", "N", "NUMBER", 0, None, None, None),
            ("t", "v", "Y", "TIMESTAMP(9) WITH TIME ZONE", 0, None, None, 9),
        ],
        "JOIN all_cons_columns": [("t", "id")],
    },
    "sqlserver": {
        "r WHERE n <= 4": [(9, 1)],
        "service_broker_guid": [("0A1B/shop", "db", "dbo")],
        r"SELECT @r|^SELECT (1$|CASE|SCHEMA_ID|HAS_PERMS)": [(1,)],
        r"SCHEMA_NAME\(\)": [("dbo",)],
        "sys.extended_properties": [(7, "U", "2024", 1)],
        "c.is_identity": [
            ("id", 0, 0, 0, 0, None, "smallint", 2, 5, 0, None),
            ("v", 1, 0, 0, 0, 1252, "nvarchar", -1, 0, 0, "Latin1_General_100_BIN2"),
        ],
        "i.has_filter": [("PK", 1, 1, "id")],
        "sys.partitions": [(7, "dbo", "t", "U", 2)],
        "c.graph_type": [
            (7, "id", 0, "int", 4, 10, 0, None),
            (7, "v", 1, "datetimeoffset", 10, 34, 7, None),
        ],
        "i.is_primary_key = 1": [(7, "id")],
    },
}


class StandIn:
    """Takes the calls that the driver would, and answers those that ask about the catalogue."""

    def __init__(self, kind, monkeypatch):
        self.kind, self.log, self.bulk, self.made, self.error = kind, [], [], {}, None
        self.options = {"kind": kind, "url": f"{kind}://me:{PASSWORD}@db.invalid/shop"}
        self.driver = oracledb if kind == "oracle" else mssql_python
        connection, self.cursor = (
            create_autospec(each, instance=True)
            for each in (self.driver.Connection, self.driver.Cursor)
        )
        connect = create_autospec(self.driver.connect, return_value=connection)
        monkeypatch.setattr(self.driver, "connect", connect)
        self.connection, self.connect, self.cursor.rowcount = connection, connect, 1
        connection.cursor.return_value = self.cursor
        self.cursor.execute.side_effect = self.execute
        if kind == "oracle":
            connection.commit.side_effect = lambda: self.log.append("COMMIT")
            self.cursor.executemany.side_effect = self.load
        else:
            self.cursor.nextset.return_value = False
            self.cursor.bulkcopy_arrow.side_effect = self.load
        dialect = OracleSinkDialect if kind == "oracle" else SqlserverSinkDialect
        self.real_describe, self.existing = dialect.describe_table, False
        monkeypatch.setattr(dialect, "describe_table", self.describe)

    def execute(self, sql):
        self.log.append(sql)
        if self.error and "N'bad'" in sql:
            raise self.error
        if made := re.match(r"CREATE TABLE (\S+) \((.*)\)", sql):
            lines = re.findall(r'["\[](\w+)["\]] (.+?)( NOT NULL)?(?:, |$)', made[2])
            self.made[made[1]] = tuple(Column(name, type, not null) for name, type, null in lines)
        answer = next((v for k, v in ANSWERS[self.kind].items() if re.search(k, sql)), [])
        self.cursor.description, self.cursor.fetchall.return_value = answer and [()], answer

    def load(self, what, data, **options):
        self.log.append(what if self.kind == "oracle" else f"-- bulk copy into {what}")
        if self.kind == "oracle":
            assert oracledb.from_arrow(data).num_rows() == data.num_rows
        if self.error and "bad" in data.columns[-1].to_pylist():
            raise self.error
        self.bulk.append(data)
        return {"rows_copied": data.num_rows}

    def describe(self, session, name):
        if self.existing and name.name.lower() == "t":
            own = [session.dialect] * (self.kind == "sqlserver")
            return self.real_describe(*own, session, name)
        columns = self.made.get(session.table(name))
        return columns and Table(name=name, columns=columns, identity="1", managed=True)

    def copy(self, registry, values, **options):
        data = pa.record_batch({"id": pa.array(range(len(values)), pa.int32()), "v": values})
        self.rejects = Rejects()
        host = setu.Host(quarantine=self.rejects, checkpoints=Checkpoints())
        with registry.sink(self.options) as sink:
            source = Feed("t", [data], ("id",)).configured()
            return setu.copy(source, sink, setu.Options(retries=0, **options), host)

    def assert_pinned(self, name):
        """Every statement, in order, without what differs from run to run."""
        for sql in self.log:
            if re.match(r"\s*(SELECT|INSERT|UPDATE|DELETE|MERGE|CREATE)", sql):
                sql = re.sub(r"(?<=[( ]):(?=\d)", ":p", sql)  # it knows only named parameters
                tree = sqlglot.parse_one(sql, read="oracle" if self.kind == "oracle" else "tsql")
                assert not isinstance(tree, sqlglot.exp.Command), sql
        changing = r"(?<![A-Za-z0-9])(0x)?[0-9a-f]{12,}|\d{4}-\d\d-\d\d [\d:.]+(?= \+00)"
        text = "".join(re.sub(changing, "…", " ".join(sql.split())) + "\n" for sql in self.log)
        # Which entries a checkpoint has is the core's affair.
        text = re.sub(r"(?m)(_setu_checkpoints. \(.*VALUES (?=\(N)|entry IN ).*$", r"\1…", text)
        path = Path(__file__).parent / "snapshots" / f"{self.kind}_{name}.sql"
        if not path.exists():
            path.write_text(text, "utf-8")
            pytest.fail(f"wrote {path.name}; read it, and run again")
        assert text == path.read_text("utf-8")


@pytest.fixture(params=ANSWERS)
def server(request, monkeypatch):
    return StandIn(request.param, monkeypatch)


def test_the_statements_of_every_mode_are_pinned(server, sql_registry):
    for mode in "scd2", "append", "upsert", "merge", "overwrite":
        server.existing = mode != "scd2"
        assert server.copy(sql_registry, ["a", "it's"], mode=mode).rows_written == 2
    server.assert_pinned("sink")


def test_many_rows_go_as_arrow(server, sql_registry):
    values = [f"世界 {n}" for n in range(300)]
    assert server.copy(sql_registry, values, mode="append").rows_written == 300
    assert values in [data.columns[-1].to_pylist() for data in server.bulk]


def test_a_row_that_the_server_refuses_is_rejected_alone(server, sql_registry):
    if server.kind == "oracle":
        message = "ORA-00001: unique constraint (APP.PK) violated"
        server.error = oracledb.IntegrityError(oracledb._Error(message, code=1))
    else:
        message = "Violation of PRIMARY KEY constraint 'PK'. Cannot insert duplicate key"
        server.error = mssql_python.IntegrityError("Integrity constraint violation", message)
    server.existing = True
    assert server.copy(sql_registry, ["a", "bad", "c"], mode="append").rows_written == 2
    [reject] = server.rejects
    assert reject.row["v"] == "bad"
    assert reject.reasons[0].startswith("id: the target already has a row")


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_row_that_an_index_would_drop_unseen_is_rejected(sql_registry, monkeypatch, mode):
    """The stand-in does as SQL Server's manual says: only a MERGE fails under IGNORE_DUP_KEY."""
    server = StandIn("sqlserver", monkeypatch)
    monkeypatch.setitem(ANSWERS["sqlserver"], "ignore_dup_key", [("PK",)])
    server.existing, staged = True, ""

    def execute(sql):
        nonlocal staged
        server.execute(sql)
        staged = sql if sql.startswith("INSERT INTO [#") else staged
        if merge := re.search(r"MERGE INTO \[dbo\]\.\[t\].*?;", sql):
            assert isinstance(sqlglot.parse_one(merge[0], read="tsql"), sqlglot.exp.Merge)
            if "N'taken'" in sql + staged:
                raise mssql_python.IntegrityError("", "Cannot insert duplicate key in index 'PK'")

    server.cursor.execute.side_effect = execute
    assert server.copy(sql_registry, ["a", "taken", "c"], mode=mode).rows_written == 2
    assert [each.row["v"] for each in server.rejects] == ["taken"]


def test_a_read_keeps_every_digit_and_resumes_by_key(server, sql_registry):
    def text(*values):
        return pa.array(values, pa.large_string())

    if server.kind == "oracle":
        sent = pa.table({"c0": text("7"), "c1": text(" 2024-01-02 03:04:05.123456700")})
        server.connection.fetch_df_batches.side_effect = lambda sql, **options: (
            server.log.append(sql) or [oracledb.from_arrow(sent.cast(options["requested_schema"]))]
        )
    else:
        sent = pa.record_batch(
            {"id": pa.array([7], "int32"), "": text("2024-01-02 03:04:05.1234567")}
        )
        server.cursor.arrow_batch.side_effect = [sent, sent[:0]] * 2
    with sql_registry.source(server.options) as source:
        [stream] = source.plugin.resolve(["t"])
        request = setu.ReadRequest(stream=stream)
        [batch] = source.plugin.read(request)
        low = batch.data["v"][0]
        window = setu.Window(column="v", low=low, high=None)
        list(source.plugin.read(replace(request, position=batch.position, window=window, limit=5)))
    assert setu.text_rows(batch.data) == [{"id": "7", "v": "2024-01-02 03:04:05.123456700Z"}]
    server.assert_pinned("source")


def read(server, registry, first, second, **options):
    """The rows that Setu reads when the driver sends these values of `id` and `v`."""
    sent = pa.table({"c0": [first], "c1": pa.array([second], pa.large_string())})
    if server.kind == "oracle":
        server.connection.fetch_df_batches.side_effect = lambda sql, **asked: (
            server.log.append(sql) or [oracledb.from_arrow(sent.cast(asked["requested_schema"]))]
        )
    else:
        server.cursor.arrow_batch.side_effect = [*sent.to_batches(), sent[:0]]
    with registry.source(server.options | options) as source:
        [stream] = source.plugin.resolve(["t"])
        [batch] = source.plugin.read(setu.ReadRequest(stream=stream))
    return setu.text_rows(batch.data)


@pytest.mark.parametrize("zone", ["+01:00", "-00:30", "Europe/London"])
def test_a_zone_is_dropped_only_when_asked(server, sql_registry, zone):
    time, rows = "2024-01-02 03:04:05.1234567", [{"id": "7", "v": "2024-01-02 03:04:05.123456700Z"}]
    assert read(server, sql_registry, 7, f"{time} +00:00") == rows
    with pytest.raises(setu.ConfigError, match="v: .* zone other than UTC.*zone_offsets=utc"):
        read(server, sql_registry, 7, f"{time} {zone}")
    assert read(server, sql_registry, 7, time, zone_offsets="utc") == rows
    assert re.search(r"SYS_EXTRACT_UTC\(s|SWITCHOFFSET\(s", server.log[-1])


def test_a_row_policy_stops_a_copy_unless_the_visible_rows_are_wanted(
    server, sql_registry, monkeypatch
):
    def problems(**options):
        with sql_registry.source(server.options | options) as source:
            return source.plugin.resolve(["t"])[0].problems

    assert problems() == ()
    monkeypatch.setitem(ANSWERS[server.kind], "all_policies|security_policies", [(1,)])
    assert "row_security=visible" in problems()[0]
    assert problems(row_security="visible") == ()


def test_half_a_surrogate_pair_is_not_read_as_another_character(sql_registry, monkeypatch):
    server = StandIn("sqlserver", monkeypatch)
    columns = [(7, "id", 0, "int", 4, 10, 0, None), (7, "v", 1, "nvarchar", 20, 0, 0, None)]
    monkeypatch.setitem(ANSWERS["sqlserver"], "c.graph_type", columns)
    assert read(server, sql_registry, 7, "a\ufffd") == [{"id": "7", "v": "a\ufffd"}]
    sqlglot.parse_one(server.log[-1], read="tsql")
    monkeypatch.setitem(ANSWERS["sqlserver"], r"NCHAR\(55296\)", [(1,)])
    with pytest.raises(setu.ConfigError, match="v: a value holds half of a surrogate pair"):
        read(server, sql_registry, 7, "a\ufffd")


def test_no_list_is_longer_than_oracle_takes(sql_registry, monkeypatch):
    server, scopes = StandIn("oracle", monkeypatch), [f"s{n}" for n in range(2001)]
    server.copy(sql_registry, ["a"], mode="append")
    with sql_registry.sink(server.options) as sink:
        sink.plugin.load(scopes)
    lists = [re.findall(r"'(\w+)'", each) for each in re.findall(r" IN \(.*?\)", server.log[-1])]
    assert lists == [scopes[:1000], scopes[1000:2000], scopes[2000:]]


def test_sqlserver_counts_past_32_bits(sql_registry, monkeypatch):
    server = StandIn("sqlserver", monkeypatch)
    monkeypatch.setitem(ANSWERS["sqlserver"], r"COUNT_BIG\(\*\)", [(2**31,)])
    server.cursor.arrow_batch.return_value = pa.record_batch({"id": pa.array([], "int32")})
    with sql_registry.source(server.options) as source:
        [stream] = source.plugin.resolve(["t"])
        window = setu.Window(column="id", low=None, high=None)
        assert source.plugin.horizon(stream, window, None).remaining == 2**31


@pytest.mark.parametrize("kind", ANSWERS)
def test_a_refused_connection_says_what_to_do_and_shows_no_password(
    kind, sql_registry, monkeypatch
):
    monkeypatch.setattr(sqlserver_connection, "LOGIN_SECONDS", 1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"{kind}://me:{PASSWORD}@127.0.0.1:{deaf.getsockname()[1]}/shop"
        with pytest.raises(setu.SetuError) as caught, sql_registry.source(url) as source:
            source.test()
    assert "s3cr" not in "".join(traceback.format_exception(caught.value, limit=0))
    if "install libltdl7" in str(caught.value):
        pytest.skip("the ODBC driver lacks a system library")
    assert isinstance(caught.value, setu.TransientError)
    assert "check the host and port" in str(caught.value)


@pytest.mark.parametrize(
    ("kind", "driver"), [("oracle", "oracledb"), ("sqlserver", "mssql_python")]
)
def test_a_missing_driver_names_its_extra(kind, driver, sql_registry, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(f"setu_sql.{kind}.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(setu.ConfigError, match=rf"lacks its driver.*\[{kind}\]"):
        sql_registry.sink(f"{kind}://me:{PASSWORD}@db.invalid/shop")
