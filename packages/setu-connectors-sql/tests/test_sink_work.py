"""The work of a load grows with its rows, and no faster. It is counted, and never timed."""

import datetime as dt
from contextlib import closing

import pyarrow as pa
import pytest

import setu
from setu_sql.dialect import Session
from setu_sql.schema import TableName
from setu_sql.sink.sink import SqlSink


@pytest.fixture
def statements(monkeypatch):
    sent, run = [], Session.run

    def counting(session, sql, *parameters):
        sent.append(sql)
        return run(session, sql, *parameters)

    monkeypatch.setattr(Session, "run", counting)
    return sent


@pytest.mark.parametrize("mode", ["append", "upsert", "scd2"])
def test_many_refusals_leave_the_other_rows_and_give_each_reason(to, mode):
    times = {"postgres": "timestamptz", "mysql": "datetime(6)", "sqlite": "TIMESTAMPTZ"}[to.kind]
    history = f", valid_from {times}, valid_to {times}" * (mode == "scd2")
    to.sql(f"CREATE TABLE t (id bigint, v bigint{history}, CONSTRAINT odd CHECK (v <> 0))")
    to.copy({"id": range(300), "v": [n % 3 for n in range(300)]}, mode=mode)
    assert to.rows("t", "id") == [(n,) for n in range(300) if n % 3]
    assert list(to.reasons) == list(range(0, 300, 3))
    assert all("odd" in reason for reason in to.reasons.values())


@pytest.mark.parametrize(
    ("column", "mode", "reason"),
    [
        ("text CHECK (v = 'good')", "append", "violates check constraint"),
        ("text CHECK (v = 'good')", "upsert", "violates check constraint"),
        ("inet", "append", "v: invalid input syntax for type inet"),
    ],
)
def test_postgres_refuses_every_row_in_few_statements(
    to_postgres, statements, column, mode, reason
):
    to_postgres.sql(f"CREATE TABLE t (id bigint PRIMARY KEY, v {column})")
    with pytest.raises(setu.FatalError, match=f"all 4,000 rows were rejected.*{reason}"):
        to_postgres.copy({"id": range(4000), "v": ["bad"] * 4000}, mode=mode)
    assert len(statements) < 500


@pytest.mark.parametrize("mode", ["append", "upsert", "scd2"])
def test_mysql_refuses_every_row_in_few_statements(to_mysql, statements, mode):
    history = "valid_from datetime(6), valid_to datetime(6)"
    to_mysql.sql(f"CREATE TABLE t (id bigint, v text CHECK (v = 'good'), {history}, KEY (id))")
    with pytest.raises(setu.FatalError, match=r"all 4,000 rows were rejected.*Check constraint"):
        to_mysql.copy({"id": range(4000), "v": ["bad"] * 4000}, mode=mode)
    assert len(statements) < 600
    assert to_mysql.rows() == []


@pytest.mark.parametrize(
    ("column", "reason"), [("varchar(2)", "for column 'v'"), ("json", "Invalid JSON text")]
)
def test_mysql_finds_many_bad_values_in_few_statements(to_mysql, statements, column, reason):
    to_mysql.sql(f"CREATE TABLE t (id bigint PRIMARY KEY, v {column})")
    to_mysql.copy({"id": range(4000), "v": ["bad" if n % 7 else "12" for n in range(4000)]})
    assert to_mysql.rows() == [(n, "12") for n in range(0, 4000, 7)]
    assert set(to_mysql.reasons) == {n for n in range(4000) if n % 7}
    assert all(reason in each for each in to_mysql.reasons.values())
    assert len(statements) < 600


def test_a_run_stops_once_the_destination_has_refused_ten_thousand_rows_and_taken_none(to_sqlite):
    to_sqlite.sql("CREATE TABLE t (id integer, v integer NOT NULL)")
    data = {"id": range(32_000), "v": pa.nulls(32_000, pa.int64())}
    with pytest.raises(setu.FatalError, match=r"refused all 10,000 rows so far.*v: is NULL"):
        to_sqlite.copy(data, batch_rows=5000)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("made", ["by Setu", "by hand", "by hand, and frozen"])
def test_scd2_never_loops_over_a_batch_for_each_stored_row(to_postgres, monkeypatch, made, timed):
    """Postgres counts the rows that each step of a plan passes over."""
    count, work, run = 8000, [], Session.run

    def rows_in(node):
        own = node["Actual Rows"] + sum(n for k, n in node.items() if k.startswith("Rows Removed"))
        return own * node["Actual Loops"] + sum(map(rows_in, node.get("Plans", ())))

    def explaining(session, sql, *parameters):
        if sql.startswith(("UPDATE", "DELETE", "INSERT")) and "valid_to" in sql:
            [([plan],)] = run(session, f"EXPLAIN (ANALYZE, TIMING OFF, FORMAT JSON) {sql}")
            return work.append(rows_in(plan["Plan"]))
        return run(session, sql, *parameters)

    monkeypatch.setattr(Session, "run", explaining)
    if made != "by Setu":
        to_postgres.sql(
            "CREATE TABLE t (id bigint, v bigint, valid_from timestamptz, valid_to timestamptz)"
        )
    for day in 1, 2:
        ids = range(day * 500, day * 500 + count)
        data = pa.record_batch({"id": ids, "v": [n % 2 * day for n in ids]})
        if timed:
            times = pa.array([dt.datetime(2024, 1, day, tzinfo=dt.UTC)] * count)
            codes = pa.array([setu.Operation.UPDATE.value] * count, pa.int8())
            with to_postgres.writer({"t": data.schema}, "scd2") as (_, writer, _):
                writer.write(setu.Batch(data, operations=codes, log_times=times))
                writer.commit(None)
        else:
            policy = "freeze" if "frozen" in made else "evolve"
            options = {"key": ["id"], "batch_rows": count // 2, "on_schema_change": policy}
            to_postgres.copy([data], promised=(), mode="scd2", **options)
        to_postgres.sql("ANALYZE t")
    assert to_postgres.sql("SELECT count(*) FROM t") == [(count + 500 + (count - 500) // 2,)]
    assert max(work) < 20 * count


def test_a_table_of_the_user_gets_an_index_on_its_key_unless_frozen(to_sqlite):
    to_sqlite.sql("CREATE TABLE t (id integer, v text)")
    indexed = "SELECT i.name FROM pragma_index_list('t') l, pragma_index_info(l.name) i"
    for policy, columns in ("freeze", []), ("evolve", [("id",)]):
        to_sqlite.copy({"id": [1], "v": [policy]}, mode="upsert", on_schema_change=policy)
        assert to_sqlite.sql(indexed) == columns


@pytest.mark.parametrize("indexed", [True, False])
def test_mysql_reads_each_row_of_a_history_only_a_few_times(to_mysql, indexed):
    count, reads = 1000, "SHOW SESSION STATUS LIKE 'Handler_read_rnd_next'"
    schema = pa.schema({"id": pa.int64(), "v": pa.int64()})
    with to_mysql.writer({"t": schema}, "scd2") as (sink, _, targets):
        for _, _, index, *_ in [] if indexed else to_mysql.sql("SHOW INDEX FROM t")[:1]:
            to_mysql.sql(f"DROP INDEX {index} ON t")
        with closing(sink.open(setu.WriteRequest(targets=targets))) as writer:
            for day in 1, 2:
                data = pa.record_batch([range(count), [day] * count], schema)
                times = pa.array([dt.datetime(2024, 1, day, tzinfo=dt.UTC)] * count)
                codes = pa.array([setu.Operation.UPDATE.value] * count, pa.int8())
                writer.write(setu.Batch(data, operations=codes, log_times=times))
            [(_, done)] = writer._session.run(reads)
            writer.commit(None)
    assert to_mysql.sql("SELECT count(*) FROM t") == [(2 * count,)]
    assert int(done) < 100 * count


@pytest.mark.slow
def test_describing_a_postgres_table_reads_no_rows_about_other_tables(postgres_url):
    scanned = """SELECT sum(seq_tup_read) FROM pg_stat_xact_sys_tables
        WHERE relname IN ('pg_type', 'pg_index', 'pg_constraint')"""
    with setu.Registry.discover().sink({"kind": "postgres", "url": postgres_url}) as sink:
        dialect, name = sink.plugin.dialect, TableName("public", "t")
        with closing(dialect.connect()) as connection:
            session = Session(dialect, connection)
            session.run("CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES t)")
            for n in range(70):
                session.run(f"CREATE TABLE t{n} (a int PRIMARY KEY, b int UNIQUE, c int UNIQUE)")
                dialect.describe_table(session, name)
            session.begin()
            before = session.run(scanned)
            assert len(dialect.describe_table(session, name).foreign_keys) == 1
            assert session.run(scanned) == before


def test_a_table_made_after_the_plan_is_written_to(to_postgres, monkeypatch):
    claim = SqlSink.claim

    def claiming(sink, scopes):
        to_postgres.sql("CREATE TABLE IF NOT EXISTS t (id bigint, own int DEFAULT 7)")
        return claim(sink, scopes)

    monkeypatch.setattr(SqlSink, "claim", claiming)
    to_postgres.copy({"id": [1, 2]})
    assert to_postgres.rows() == [(1, 7), (2, 7)]
