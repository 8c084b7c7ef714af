"""ClickHouse and Snowflake: round trips, their types, and the faults that each invites."""

import datetime as dt
import json
import re
from contextlib import closing
from decimal import Decimal
from types import SimpleNamespace

import psycopg
import pyarrow as pa
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

import setu
from setu_conformance.memory import Checkpoints, Collector, Feed, Rejects
from setu_sql.clickhouse import connection as clickhouse_connection
from setu_sql.clickhouse import types as clickhouse_types
from setu_sql.dialect import Session
from setu_sql.schema import Column, Table, TableName
from setu_sql.snowflake import sink as snowflake_sink
from setu_sql.snowflake import types as snowflake_types
from setu_sql.snowflake.sink import SnowflakeSinkDialect
from setu_sql.snowflake.source import SnowflakeSourceDialect
from testbed import clickhouse, snowflake

pytestmark = pytest.mark.slow

UTC = dt.UTC


@pytest.fixture
def copy(sql_registry):
    """Copy columns (as the stream `t`) or a source, and return the rejects' reasons by id."""
    state = Checkpoints()

    def copy(source, sink, key=("id",), **options):
        fed = isinstance(source, dict) and "kind" not in source
        feed = Feed("t", [pa.record_batch(source)], key) if fed else None
        reader = feed.configured() if feed else sql_registry.source(source)
        made = sink.configured() if isinstance(sink, Collector) else sql_registry.sink(sink)
        rejects = Rejects()
        with reader, made:
            host = setu.Host(quarantine=rejects, checkpoints=state)
            copy.stats = setu.copy(reader, made, setu.Options(**{"retries": 0, **options}), host)
        return {int(each.row["id"]): "; ".join(each.reasons) for each in rejects}

    return copy


@pytest.fixture
def ch(clickhouse_server):
    with clickhouse.database(clickhouse_server) as url, closing(clickhouse.connect(url)) as client:

        def sql(*statements):
            for statement in statements[:-1]:
                client.command(statement)
            return [tuple(row) for row in client.query(statements[-1]).result_rows]

        yield SimpleNamespace(url=url, sql=sql, run=client.command)


@pytest.fixture
def sf(snowflake_server):
    with snowflake.database(snowflake_server) as url, closing(snowflake.connect(url)) as connection:

        def sql(*statements):
            return [connection.cursor().execute(each).fetchall() for each in statements][-1]

        yield SimpleNamespace(url=url, sql=sql)


@pytest.mark.parametrize(
    "store", ["ch", pytest.param("sf", marks=pytest.mark.slow_kit), "to_mysql", "to_sqlite"]
)
def test_chinook_goes_there_and_back(request, store, shared_data, new_postgres, copy):
    made, first, last = request.getfixturevalue(store), new_postgres(), new_postgres()
    middle = made.location if store.startswith("to_") else made.url
    script = (shared_data / "chinook" / "Chinook_PostgreSql.sql").read_text("utf-8-sig")
    with psycopg.connect(first, autocommit=True) as there, psycopg.connect(last) as back:
        there.execute(script.partition("\\c chinook;")[2])
        assert copy(first, middle) == copy(middle, last) == {}
        names = there.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        total = 0
        for (name,) in names.fetchall():
            sql = f"SELECT * FROM {name} ORDER BY 1, 2"
            rows = there.execute(sql).fetchall()
            assert back.execute(sql).fetchall() == rows
            total += len(rows)
    assert total == 15_607


# A type, a value of it, and what Setu reads.
CLICKHOUSE = [
    *((f"Int{bits}", -(2 ** (bits - 1)), -(2 ** (bits - 1))) for bits in (8, 16, 32, 64)),
    *((f"UInt{bits}", 2**bits - 1, 2**bits - 1) for bits in (8, 16, 32, 64)),
    *((f"Int{bits}", f"'{-(2**100)}'", str(-(2**100))) for bits in (128, 256)),
    *((f"UInt{bits}", f"'{2**bits - 1}'", str(2**bits - 1)) for bits in (128, 256)),
    ("Float32", 0.5, 0.5),
    ("Float64", "-inf", float("-inf")),
    ("BFloat16", 1.5, 1.5),
    ("Bool", "true", True),
    ("Decimal(9, 6)", "'44.123456'", Decimal("44.123456")),
    ("Decimal(60, 5)", f"'{10**50}.00001'", f"{10**50}.00001"),
    ("String", "'世界'", "世界"),
    ("LowCardinality(Nullable(String))", "'low'", "low"),
    ("FixedString(2)", "unhex('FF00')", b"\xff\0"),
    ("UUID", "'123e4567-e89b-12d3-a456-426614174000'", "123e4567-e89b-12d3-a456-426614174000"),
    ("Enum8('it\\'s' = 1, 'b' = 2)", "'it\\'s'", "it's"),
    ("Enum16('a' = 300)", "'a'", "a"),
    ("IPv4", "'192.0.2.1'", "192.0.2.1"),
    ("IPv6", "'2001:db8::1234:56'", "2001:db8::1234:56"),
    ("Date", "'2149-06-06'", dt.date(2149, 6, 6)),
    ("Date32", "'1900-01-01'", dt.date(1900, 1, 1)),
    ("DateTime('Asia/Tokyo')", "'2024-01-01 09:00:00'", dt.datetime(2024, 1, 1, tzinfo=UTC)),
    (
        "DateTime64(3, 'UTC')",
        "'1950-01-01 00:00:00.5'",
        dt.datetime(1950, 1, 1, 0, 0, 0, 500000, UTC),
    ),
    ("Time", "'100:00:01'", "100:00:01"),
    ("Time64(3)", "'12:00:01.5'", "12:00:01.500"),
    ("Array(Nullable(Int32))", "[1, NULL]", [1, None]),
    ("Array(Array(Date))", "[['2024-02-29'], []]", [[dt.date(2024, 2, 29)], []]),
    ("Map(String, UInt64)", f"{{'a': {2**64 - 1}}}", f'{{"a":{2**64 - 1}}}'),
    ("Tuple(a Int8, b String)", "(1, 'x')", '{"a":1,"b":"x"}'),
    ("JSON", "'{\"a\": 1}'", '{"a":1}'),
    ("Variant(String, Int8)", "NULL", None),
    ("Dynamic", "'word'", '"word"'),
    ("Point", "(1.5, 2)", "[1.5,2]"),
    ("SimpleAggregateFunction(max, Int32)", 7, 7),
]


def test_every_clickhouse_type_is_mapped_or_refused(ch):
    families = ch.sql("SELECT name FROM system.data_type_families WHERE alias_to = ''")
    arguments = {"Decimal": "(9, 2)", "Array": "(Int8)"}
    found = {
        n for (n,) in families if clickhouse_types.parse(n + arguments.get(n, "")).arrow is None
    }
    # The catalogue spells these otherwise, or they only wrap another type.
    respelled = {"Decimal32", "Decimal64", "Decimal128", "Decimal256", "DateTime32", "Enum"}
    wrappers = {"Nullable", "LowCardinality", "SimpleAggregateFunction"}
    refused = {name for name in found - respelled - wrappers if not name.startswith("Interval")}
    assert refused == {"AggregateFunction", "QBit"}


def test_clickhouse_types_are_read_and_copied_exactly(ch, copy, clickhouse_server):
    columns = ", ".join(f"c{n} {type}" for n, (type, *_) in enumerate(CLICKHOUSE))
    ch.run(f"CREATE TABLE t (id Int8, {columns}) ENGINE = MergeTree ORDER BY id")
    ch.run(f"INSERT INTO t VALUES (1, {', '.join(str(value) for _, value, _ in CLICKHOUSE)})")
    expected = {"id": 1} | {f"c{n}": value for n, (*_, value) in enumerate(CLICKHOUSE)}
    with clickhouse.database(clickhouse_server) as other:
        assert copy(ch.url, other) == {}
        for url in ch.url, other:
            copy(url, sink := Collector())
            assert sink.rows == [expected]


def test_a_clickhouse_column_that_cannot_be_read_is_named(ch, copy):
    ch.run("CREATE TABLE a (id Int8, sums AggregateFunction(sum, Int8)) ENGINE = Memory")
    ch.run("CREATE TABLE b ENGINE = Memory AS SELECT 1 AS id, unhex('FF') AS raw")
    with pytest.raises(setu.SetuError, match="sums: .*AggregateFunction.*--select"):
        copy(ch.url, Collector(), streams=["a"])
    with pytest.raises(setu.FatalError, match="raw: .*binary_columns"):
        copy(ch.url, Collector(), streams=["b"])
    source = {"kind": "clickhouse", "url": ch.url, "binary_columns": ["raw"]}
    copy(source, sink := Collector(), streams=["b"])
    assert sink.rows == [{"id": 1, "raw": b"\xff"}]


def test_a_replacing_table_is_read_merged_and_a_plain_one_whole(ch, copy):
    for name, engine in ("r", "ReplacingMergeTree"), ("p", "MergeTree"):
        ch.run(f"CREATE TABLE {name} (id Int8, v Int8) ENGINE = {engine} ORDER BY id")
        ch.run(f"SYSTEM STOP MERGES {name}")
        for version in 1, 2:
            ch.run(f"INSERT INTO {name} VALUES (1, {version})")
    for name, versions in ("r", [2]), ("p", [1, 2]):
        copy(ch.url, sink := Collector(), streams=[name])
        assert sorted(row["v"] for row in sink.rows) == versions


def test_clickhouse_refuses_what_it_would_wrap_round_or_zero(ch, copy):
    good_and_bad = {
        "Int8": (1, 300),
        "Int16 DEFAULT 5": (1, None),
        "Decimal(10, 2)": (Decimal("1.25"), Decimal("1.239")),
        "Float64": (3, 2**53 + 1),
        "Date": (dt.date(2024, 1, 1), dt.date(1969, 12, 31)),
        "Date32": (dt.date(1900, 1, 1), dt.date(1600, 1, 1)),
        "DateTime": [dt.datetime(2024, 1, 1, 0, 0, 0, n, UTC) for n in (0, 1)],
        "DateTime64(6)": [dt.datetime(year, 1, 1, tzinfo=UTC) for year in (2299, 9999)],
        "FixedString(2)": (b"ab", b"a"),
        "Enum8('a' = 1)": ("a", "1"),
        "UUID": ("123e4567-e89b-12d3-a456-426614174000", "123"),
        "IPv4": ("192.0.2.1", "192.0.2"),
        "UInt128": ("5", "-5"),
        "Array(Int8)": ([1], [1, None]),
        "Array(Int16)": ([], None),
        "Int32, CONSTRAINT positive CHECK c16 > 0": (1, -1),
    }
    columns = ", ".join(f"c{n} {type}" for n, type in enumerate(good_and_bad, 1))
    ch.run(f"CREATE TABLE t (id Int8, {columns}) ENGINE = MergeTree ORDER BY id")
    ids = range(len(good_and_bad) + 1)
    data = {f"c{n}": [p[n == i] for i in ids] for n, p in enumerate(good_and_bad.values(), 1)}
    reasons = copy({"id": ids, **data}, ch.url, mode="append")
    assert "positive" in reasons.pop(16)
    assert {n: why.partition(":")[0] for n, why in reasons.items()} == {
        n: f"c{n}" for n in ids[1:-1]
    }
    found = ch.sql("SELECT id, c3, c4, toString(c6), toString(c8, 'UTC'), toString(c13) FROM t")
    assert found == [(0, Decimal("1.25"), 3.0, "1900-01-01", "2299-01-01 00:00:00.000000", "5")]


def test_a_partitioned_clickhouse_table_keeps_its_definition_in_every_mode(ch, copy):
    ch.run(
        "CREATE TABLE t (id Int64, v Int64, note String DEFAULT 'new', INDEX i v TYPE minmax)"
        " ENGINE = MergeTree PARTITION BY v ORDER BY id COMMENT 'kept'"
    )
    ch.run("CREATE VIEW w AS SELECT * FROM t")
    ch.run("INSERT INTO t VALUES (1, 1, 'mine'), (2, 2, 'mine')")
    definition = ch.sql("SHOW CREATE TABLE t")
    for mode, data, rows in [
        ("upsert", {"id": [2, 3], "v": [5, 6]}, [(1, 1, "mine"), (2, 5, "mine"), (3, 6, "new")]),
        ("merge", {"id": [1, 2], "v": [2.5, 7.0]}, [(1, 1, "mine"), (2, 7, "mine")]),
        ("overwrite", {"id": [8, 9], "v": [1, 2]}, [(8, 1, "new"), (9, 2, "new")]),
    ]:
        assert list(copy(data, ch.url, mode=mode)) == [1] * (mode == "merge")
        assert ch.sql("SELECT * FROM w ORDER BY id") == rows
    assert ch.sql("SHOW CREATE TABLE t") == definition
    assert ch.sql("SHOW TABLES") == [("_setu_checkpoints",), ("t",), ("w",)]


@pytest.mark.parametrize("mode", ["append", pytest.param("upsert", marks=pytest.mark.slow)])
def test_a_batch_may_span_over_100_clickhouse_partitions(ch, copy, mode):
    ch.run("CREATE TABLE t (id Int64) ENGINE = MergeTree PARTITION BY id ORDER BY id")
    assert copy({"id": range(101)}, ch.url, mode=mode) == {}
    assert ch.sql("SELECT id FROM t ORDER BY id") == [(n,) for n in range(101)]


@pytest.mark.parametrize(
    ("mode", "after", "rows"),
    [
        ("append", "MOVE PARTITION", [(1, 1), (1, 2), (2, 3)]),
        ("upsert", "DELETE FROM", [(1, 2), (2, 3)]),
        ("upsert", "MOVE PARTITION.* TO TABLE .*`t`", [(1, 2), (2, 3)]),
        ("overwrite", "'step', 'last'", [(1, 2), (2, 3)]),
        ("overwrite", "EXCHANGE", [(1, 2), (2, 3)]),
    ],
)
def test_a_clickhouse_commit_cut_short_is_completed_once(ch, copy, monkeypatch, mode, after, rows):
    ch.run("CREATE TABLE t (id Int64, v Int64) ENGINE = MergeTree PARTITION BY v ORDER BY id")
    ch.run("INSERT INTO t VALUES (1, 1)")
    run, dead = clickhouse_connection.Client.run, []

    def dying(link, sql, **settings):
        if not dead:
            result = run(link, sql, **settings)
            dead.extend(re.findall(after, sql))
        if dead:
            raise setu.FatalError("killed")
        return result

    data = {"id": [1, 2], "v": [2, 3]}
    with monkeypatch.context() as patch:
        patch.setattr(clickhouse_connection.Client, "run", dying)
        with pytest.raises(setu.FatalError, match="killed"):
            copy(data, ch.url, mode=mode)
    copy(data, ch.url, mode=mode)
    assert ch.sql("SELECT * FROM t ORDER BY id, v") == rows
    assert ch.sql("SHOW TABLES") == [("_setu_checkpoints",), ("t",)]


@pytest.mark.parametrize(("mode", "key"), [("append", ()), ("upsert", ("id",)), ("scd2", ("id",))])
def test_a_clickhouse_table_that_is_put_back_has_lost_rows(ch, copy, sql_registry, mode, key):
    def loss():
        [plan], now = copy.stats.plans, dt.datetime.now(UTC)
        target = setu.Target(stream=plan.target, mode=mode, scope=plan.scope, started_at=now)
        with sql_registry.sink(to) as sink:
            return sink.plugin.check_target(target)

    to = {"kind": "clickhouse", "url": ch.url}
    for count in 20, 40:
        times = [dt.datetime(2024, 1, 1, 0, 0, n, 5, UTC) for n in range(count)]
        data = {"id": range(count), "at": times, "v": [f"é{n}" for n in range(count)]}
        copy(data, to, key, mode=mode, cursor="at")
    ch.run("DELETE FROM t WHERE id < 35")
    assert loss() is None
    ch.run("TRUNCATE TABLE t")
    ch.run("INSERT INTO t (id) VALUES (1)")
    assert loss() == "lacks the rows that were last written to it"


def test_a_clickhouse_table_with_a_projection_takes_an_upsert(ch, copy):
    ch.run(
        "CREATE TABLE t (id Int64, v Int64, PROJECTION p (SELECT sum(v)))"
        " ENGINE = MergeTree ORDER BY id"
    )
    ch.run("INSERT INTO t VALUES (1, 1), (2, 2)")
    copy({"id": [2, 3], "v": [20, 30]}, ch.url, mode="upsert")
    assert ch.sql("SELECT * FROM t ORDER BY id") == [(1, 1), (2, 20), (3, 30)]
    assert ch.sql("SELECT sum(v) FROM t SETTINGS force_optimize_projection = 1") == [(51,)]


def test_a_materialized_view_is_fed_and_the_guarantee_is_weaker(ch, copy):
    ch.run("CREATE TABLE t (id Int64) ENGINE = MergeTree ORDER BY id")
    ch.run("CREATE MATERIALIZED VIEW m ENGINE = Memory AS SELECT id FROM t")
    copy({"id": [1, 2]}, ch.url, mode="append")
    assert [each.guarantee for each in copy.stats.streams] == ["at-least-once"]
    assert ch.sql("SELECT id FROM m ORDER BY id") == [(1,), (2,)]
    with pytest.raises(setu.ConfigError, match="materialized view m"):
        copy({"id": [3]}, ch.url, mode="overwrite")


def test_every_snowflake_type_is_mapped_or_refused():
    from snowflake.connector.constants import FIELD_ID_TO_NAME

    names = {*FIELD_ID_TO_NAME.values()} - {"TIMESTAMP"}  # the server says which of the three
    parsed = {name: snowflake_types.parse(snowflake_types.type_sql(name, 9, 0)) for name in names}
    refused = {name for name, type in parsed.items() if type.arrow is None}
    assert refused == {"FILE", "INTERVAL_YEAR_MONTH", "INTERVAL_DAY_TIME"}


@pytest.mark.parametrize(
    ("type", "values"),
    [
        ("NUMBER(10,2)", [Decimal("1.25"), Decimal("1.239")]),
        ("NUMBER(2,0)", [99, 300]),
        ("FLOAT", [3, 2**53 + 1]),
        ("VARCHAR(2)", ["世界", "abc"]),
        ("BINARY(2)", [b"ab", b"abc"]),
        ("DATE", pa.array([0, 3_000_000], pa.date32())),
        ("TIME(0)", [dt.time(1), dt.time(1, 0, 0, 1)]),
        ("TIMESTAMP_NTZ(6)", pa.array([1000, 1100], pa.timestamp("ns"))),
        ("TIMESTAMP_TZ(9)", pa.array([None, 0], pa.timestamp("us"))),
        ("VARIANT", ['{"a": 1}', '{"a": 1, "a": 2}']),
        ("VARIANT", [str(10**30 + 1), str(10**50 + 1)]),
        ("VARIANT", ["[]", "not json"]),
        ("OBJECT", ["{}", "[]"]),
    ],
)
def test_what_snowflake_would_change_is_refused_before_it_is_sent(type, values):
    array = pa.array(values)
    assert snowflake_types.prepare(pa.field("v", array.type), array, Column("v", type))[1] == [1]


def test_a_snowflake_table_made_without_quotes_is_found_and_merged(sf, copy):
    sf.sql(
        "CREATE TABLE t (id INT, price NUMBER(10,2), code VARCHAR(2), doc VARIANT)",
        "INSERT INTO t (id, price, code) VALUES (1, 9, 'a'), (4, 9, 'd')",
    )
    data = {
        "id": [1, 2, 3],
        "price": [1, 2, 3],
        "code": ["\\N", "long", None],
        "doc": [[1], [], [3]],
    }
    assert list(copy(data, sf.url, mode="upsert")) == [2]
    found = [
        (*row[:3], row[3] and json.loads(row[3])) for row in sf.sql("SELECT * FROM t ORDER BY 1")
    ]
    assert found == [(1, 1, "\\N", [1]), (3, 3, None, [3]), (4, 9, "d", None)]


def test_a_snowflake_refill_leaves_the_scopes_unlocked_and_is_fenced(sf, copy, monkeypatch):
    """The emulator has no such locks, so this watches for the statement that would take one."""
    sf.sql("CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1)")
    begin, change, locks, held = Session.begin, Session.change, [], []

    def after_refill(dialect, session, *_):
        held.append(list(locks))
        if len(held) == 1:  # as another run's claim would
            session.run('UPDATE "_setu_scopes" SET token = token + 1')

    monkeypatch.setattr(Session, "begin", lambda *given: locks.clear() or begin(*given))
    monkeypatch.setattr(Session, "change", lambda own, sql: locks.append(sql) or change(own, sql))
    monkeypatch.setattr(SnowflakeSinkDialect, "after_load", after_refill)
    with pytest.raises(setu.FencedError):
        copy({"id": [2]}, sf.url, mode="overwrite")
    assert (held, sf.sql("SELECT id FROM t")) == ([[]], [(1,)])
    copy({"id": [2]}, sf.url, mode="overwrite")
    assert (held, sf.sql("SELECT id FROM t")) == ([[], []], [(2,)])


def test_a_key_pair_signs_the_snowflake_login(sf, sql_registry, tmp_path, monkeypatch):
    import jwt
    from snowflake.connector.network import SnowflakeRestful

    key, path = rsa.generate_private_key(65537, 2048), tmp_path / "key.p8"
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path.write_bytes(key.private_bytes(*form, serialization.BestAvailableEncryption(b"phrase")))
    post, sent = SnowflakeRestful._post_request, []

    def watched(rest, url, headers, body, **options):
        sent.append(json.loads(body))
        return post(rest, url, headers, body, **options)

    monkeypatch.setattr(SnowflakeRestful, "_post_request", watched)
    url = "snowflake://testbed@" + sf.url.partition("@")[2]
    options = {"kind": "snowflake", "url": url, "private_key_file": str(path)}
    with sql_registry.source({**options, "private_key_password": "phrase"}) as source:
        source.test()
    login = sent[0]["data"]
    assert jwt.decode(login["TOKEN"], key.public_key(), ["RS256"])["sub"] == "TESTBED.TESTBED"
    assert login["SESSION_PARAMETERS"]["CLIENT_TELEMETRY_ENABLED"] is False
    wrong = sql_registry.source({**options, "private_key_password": "other"})
    with wrong, pytest.raises(setu.ConfigError, match="private_key_password"):
        wrong.test()


def test_snowflake_errors_that_pass_are_told_from_those_that_stay():
    from snowflake.connector import errors
    from snowflake.connector.vendored import requests

    for error, kind in [
        (errors.TooManyRequests(), setu.TransientError),
        (requests.ConnectionError("/chunk?signature=s3cret"), setu.TransientError),
        (errors.NonRetryableTlsError(msg="untrusted"), setu.FatalError),
    ]:
        translated = SnowflakeSinkDialect(None).translate(error)
        assert isinstance(translated, kind)
        assert "s3cret" not in str(translated)


def test_only_the_transactions_of_earlier_runs_are_aborted_in_snowflake(monkeypatch):
    ours, other, ran = "a1" * 12, "b2" * 12, []
    names = [SnowflakeSinkDialect(None).begin(s).split()[-1] for s in ([other], [other, ours])]
    running = [{"id": n, "name": name} for n, name in enumerate([*names, ours[:12]])]
    monkeypatch.setattr(snowflake_sink, "show", lambda *_: running)
    SnowflakeSinkDialect(None).evict(SimpleNamespace(connection=None, run=ran.append), [ours])
    assert ran == ["SELECT SYSTEM$ABORT_TRANSACTION(1)"]


@pytest.mark.parametrize(("nanoseconds", "unit"), [(False, "us"), (True, "ns")])
def test_snowflake_times_are_read_in_the_unit_asked_for(sf, sql_registry, nanoseconds, unit):
    with sql_registry.source(sf.url, nanoseconds=nanoseconds) as source:
        [stream] = source.streams(query="SELECT '2024-01-02'::TIMESTAMP_NTZ AS t")
    assert stream.schema[0].type == pa.timestamp(unit)


def test_a_snowflake_table_is_not_made_again_without_its_policy():
    sent = []

    def run(sql):
        sent.append(sql)
        return [('create table "t" ("default" NUMBER(9,2) WITH MASKING POLICY hide)',)]

    session = SimpleNamespace(run=run)
    table = Table(name=TableName("S", "t"), columns=(Column("v", "NUMBER(9,2)"),), identity="1")
    with pytest.raises(setu.FatalError, match=r"v NUMBER\(10,3\).*would lose its policy"):
        SnowflakeSinkDialect(None).alter_columns(session, table, [Column("v", "NUMBER(10,3)")])
    assert not any(sql.startswith("CREATE") for sql in sent)


@pytest.mark.parametrize("what", [{"streams": ["v"]}, {"query": "SELECT id FROM default.guarded"}])
def test_a_clickhouse_row_policy_stops_a_copy(ch, copy, what):
    ch.run(
        "CREATE OR REPLACE TABLE default.guarded ORDER BY id AS SELECT number id FROM numbers(9)"
    )
    ch.run("CREATE VIEW v AS SELECT * FROM default.guarded")
    source = {"kind": "clickhouse", "url": ch.url}
    with pytest.raises(setu.ConfigError, match="row-level security.*row_security=visible"):
        copy(source, Collector(), **what)
    copy(source | {"row_security": "visible"}, Collector(), **what)
    assert copy.stats.rows_written == 2


def test_a_clickhouse_row_policy_on_the_target_stops_a_keyed_mode(clickhouse_server, ch, copy):
    ch.run(
        "CREATE OR REPLACE TABLE default.guarded ORDER BY id AS SELECT number id FROM numbers(9)"
    )
    with pytest.raises(setu.ConfigError, match="a row policy hides rows of default.guarded"):
        copy({"id": [1]}, clickhouse_server, to="guarded", mode="upsert")


def test_a_snowflake_row_policy_stops_a_copy(sf, copy, monkeypatch):
    """The emulator has no policies, so the plan is one as Snowflake's manual shows it."""
    sf.sql("CREATE TABLE t (id NUMBER)", "INSERT INTO t VALUES (1)")
    source, plan = (
        {"kind": "snowflake", "url": sf.url},
        [("DynamicSecureView", "T (+ RowAccessPolicy)")],
    )
    copy(source, Collector())
    monkeypatch.setattr("setu_sql.source.statements.rows", lambda connection, sql: plan)
    with pytest.raises(setu.ConfigError, match="row-level security.*row_security=visible"):
        copy(source, Collector())
    copy(source | {"row_security": "visible"}, Collector())
    assert copy.stats.rows_written == 1


def test_a_snowflake_zone_offset_is_dropped_only_when_asked(sql_registry):
    def read(offset, **options):
        _, config = sql_registry.configure("source", "snowflake://me:pw@account/db", options)
        field = snowflake_types.field("t", "TIMESTAMP_TZ(9)", True, False)
        sent = pa.array([f"2024-01-02 03:00:00.000000000{offset}", None])
        return SnowflakeSourceDialect(config)._decode(field, sent)[1][0].as_py()

    assert read("+00:00") == dt.datetime(2024, 1, 2, 3, tzinfo=UTC)
    with pytest.raises(setu.ConfigError, match="t: .* zone other than UTC.*zone_offsets=utc"):
        read("+02:00")
    assert read("+02:00", zone_offsets="utc") == dt.datetime(2024, 1, 2, 1, tzinfo=UTC)
