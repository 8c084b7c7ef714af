"""Existing tables, refused rows, schema changes and overwrites, in every SQL sink."""

from contextlib import closing
from decimal import Decimal
from itertools import groupby

import pyarrow as pa
import pytest

import setu


def decimals(*texts, type=None):
    return pa.array(map(Decimal, texts), type)


def numbers(rows):
    return [Decimal(str(value)) for _, value in rows]


@pytest.mark.parametrize("type", ["numeric(10,2)", "double precision"])
def test_integers_are_encoded_for_the_existing_column(to, type):
    to.sql(f"CREATE TABLE t (id bigint, v {type})")
    to.copy({"id": [1, 2, 3], "v": [1, 2, 3]})
    assert numbers(to.rows()) == [1, 2, 3]


def test_a_value_that_would_be_rounded_is_refused(to):
    to.sql("CREATE TABLE t (id bigint, price numeric(10,2))")
    to.copy({"id": [1, 2, 3], "price": decimals("1.230", "1.239", "123456789.000")})
    assert numbers(to.rows()) == [Decimal("1.23")]
    assert sorted(to.reasons) == [2, 3]
    assert to.reasons[2].lower().startswith("price: 1.239 does not fit ")


def test_null_stays_null_in_a_column_with_a_default(to):
    to.sql("CREATE TABLE t (id bigint, v integer DEFAULT 7, other integer DEFAULT 8)")
    to.copy({"id": [1, 2], "v": [None, 1]})
    assert to.rows() == [(1, None, 8), (2, 1, 8)]


@pytest.mark.parametrize("mode", ["append", "overwrite", "upsert"])
def test_rows_that_the_server_refuses_are_bisected_out(to, mode):
    to.sql("CREATE TABLE t (id bigint PRIMARY KEY, v bigint CHECK (v % 97 <> 5))")
    stats = to.copy({"id": range(300), "v": range(300)}, mode=mode)
    assert sorted(to.reasons) == [5, 102, 199, 296]
    assert "check constraint" in to.reasons[5].lower()
    assert to.rows() == [(n, n) for n in range(300) if n % 97 != 5]
    assert (stats.rows_written, stats.rows_quarantined) == (296, 4)


def test_appended_rows_whose_key_is_taken_are_refused(to):
    to.copy({"id": range(50), "v": ["old"] * 50})
    to.copy({"id": [*range(40, 60), 55], "v": ["new"] * 20 + ["again"]}, promised=())
    assert sorted(to.reasons) == [*range(40, 50), 55]
    assert to.rows() == [(n, "old" if n < 50 else "new") for n in range(60)]


def test_columns_match_despite_letter_case(to):
    to.sql("CREATE TABLE t (id bigint PRIMARY KEY, name text)", "INSERT INTO t VALUES (1, 'old')")
    to.copy({"ID": [1, 2], "Name": ["a", "b"]}, promised=("ID",), mode="upsert")
    assert to.rows() == [(1, "a"), (2, "b")]


def test_an_ambiguous_letter_case_is_refused_at_planning(to):
    to.sql("CREATE TABLE t (id bigint, name text)")
    with pytest.raises(setu.ConfigError, match="rename"):
        to.copy({"id": [1], "Name": ["a"], "NAME": ["b"]})
    assert to.tables() == {"t"}


def test_every_problem_with_an_existing_table_is_reported_at_once(to):
    to.sql("CREATE TABLE t (id bigint PRIMARY KEY, needed bigint NOT NULL)")
    with pytest.raises(setu.ConfigError) as caught:
        to.copy({"id": [1]}, mode="scd2")
    assert "needed is NOT NULL with no default" in str(caught.value)
    assert "allows one row for each (id)" in str(caught.value)


def test_a_view_is_not_a_target(to):
    to.sql("CREATE VIEW t AS SELECT 1 AS id")
    with pytest.raises(setu.ConfigError, match="is not a table"):
        to.copy({"id": [1]})


def test_types_widen_between_runs_and_keep_every_value(to):
    small = {"n": pa.array([7], pa.int16()), "d": decimals("1.50"), "w": [12], "f": [0.1 + 0.2]}
    to.copy({"id": [1], **small})
    to.sql("CREATE INDEX by_n ON t (n)")
    to.copy({"id": [2], "n": [2**40], "d": decimals("12345.678"), "w": ["word"], "f": ["x"]})
    assert [tuple(map(str, row)) for row in to.rows()] == [
        ("1", "7", "1.500", "12", "0.30000000000000004"),
        ("2", "1099511627776", "12345.678", "word", "x"),
    ]
    to.sql("DROP INDEX by_n" + " ON t" * (to.kind == "mysql"))


def test_a_widened_key_still_finds_its_row(to):
    to.copy({"id": decimals("1.5"), "v": ["old"]}, mode="upsert")
    to.copy({"id": decimals("1.50", "1.55"), "v": ["new", "new"]}, mode="upsert")
    assert to.rows(columns="v") == [("new",), ("new",)]


def test_a_required_column_becomes_optional_when_nulls_arrive(to):
    required = pa.schema([("id", pa.int64()), pa.field("v", pa.int64(), nullable=False)])
    to.copy([pa.record_batch([[1], [1]], schema=required)])
    to.copy({"id": [2, 3], "v": [None, 3]})
    assert to.rows() == [(1, 1), (2, None), (3, 3)]


def test_freeze_stops_at_a_new_column_and_quarantine_refuses_its_rows(to):
    to.copy({"id": [1]})
    wider = {"id": [2, 3], "extra": ["x", None]}
    with pytest.raises(setu.ConfigError, match="extra"):
        to.copy(wider, on_schema_change="freeze")
    to.copy(wider, on_schema_change="quarantine")
    assert to.rows() == [(1,), (3,)]
    assert to.reasons == {2: "extra: no such target column"}


def test_overwrite_keeps_views_and_indexes_and_shows_old_rows_until_it_ends(to):
    to.copy({"id": range(5), "v": [0] * 5})
    to.sql("CREATE VIEW total AS SELECT count(*) AS n FROM t", "CREATE INDEX by_v ON t (v)")
    seen = []

    def look(event):
        if isinstance(event, setu.Committed):
            seen.append(to.rows("total")[0][0])

    new = {"id": range(12), "v": [1] * 12}
    to.copy(new, mode="overwrite", batch_rows=4, commit_seconds=0, observe=look)
    assert seen[:3] == [5, 5, 5]
    assert set(seen) == {5, 12}
    to.sql("DROP INDEX by_v" + " ON t" * (to.kind == "mysql"))
    assert to.tables() - {"total"} == {"t", "_setu_scopes", "_setu_checkpoints"}


def test_overwrite_does_not_wait_for_a_long_reader(to):
    to.copy({"id": [1, 2]})
    if to.kind == "sqlite":
        to.sql("PRAGMA journal_mode = WAL")
    with closing(to.connect()) as reader:
        cursor = reader.cursor()
        cursor.execute("BEGIN" + " ISOLATION LEVEL REPEATABLE READ" * (to.kind == "postgres"))
        cursor.execute("SELECT count(*) FROM t")
        assert list(cursor.fetchall()) == [(2,)]
        to.copy({"id": [7, 8, 9]}, mode="overwrite")
        cursor.execute("SELECT count(*) FROM t")
        assert list(cursor.fetchall()) == [(2,)]
    assert to.rows() == [(7,), (8,), (9,)]


@pytest.mark.parametrize("fails_at", [0, 8])
def test_a_failed_overwrite_resumes_into_its_staging(to, fails_at):
    to.copy({"id": [100]})
    new, options = {"id": range(12)}, {"mode": "overwrite", "batch_rows": 4, "commit_seconds": 0}
    with pytest.raises(setu.FatalError, match="fails here"):
        to.copy(new, fails_at=fails_at, **options)
    assert to.rows() == [(100,)]
    assert to.copy(new, **options).rows_read == 12 - fails_at
    assert to.rows() == [(n,) for n in range(12)]
    to.copy({"id": [0, 12]})
    assert list(to.reasons) == [0], "the primary key must outlive the overwrite"


def test_merge_spares_the_key_of_a_refused_row(to):
    to.sql(
        "CREATE TABLE t (id bigint PRIMARY KEY, v bigint CHECK (v > 0))",
        "INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)",
    )
    to.copy({"id": [1, 2], "v": [10, -1]}, mode="merge")
    assert to.rows() == [(1, 10), (2, 2)]


def test_upsert_works_on_a_table_with_no_key_of_its_own(to):
    to.sql("CREATE TABLE t (id bigint, v text)", "INSERT INTO t VALUES (1, 'old'), (2, 'old')")
    to.copy({"id": [2, 3], "v": ["new", "new"]}, mode="upsert")
    assert to.rows() == [(1, "old"), (2, "new"), (3, "new")]


def test_upsert_sees_a_change_of_letter_case_or_padding(to):
    for values in ["a", "b", None], ["A", "b ", ""]:
        to.copy({"id": [1, 2, 3], "v": values}, mode="upsert")
    assert to.rows() == [(1, "A"), (2, "b "), (3, "")]


def test_a_decimal_cursor_is_ordered_as_a_number(to):
    data = {"id": [1, 1, 1], "at": decimals("9.5", "10.5", "2.5")}
    to.copy(data, promised=(), key=["id"], cursor="at", mode="upsert")
    assert numbers(to.rows()) == [Decimal("10.5")]


def test_a_dropped_target_starts_afresh(to):
    data = {"id": [1, 2, 3]}
    to.copy(data, cursor="id")
    to.sql("DROP TABLE t")
    to.copy(data, cursor="id")
    assert to.rows() == [(1,), (2,), (3,)]


def test_local_checkpoints_leave_no_table_and_say_at_least_once(to):
    stats = to.copy({"id": [1, 2]}, sink={"checkpoints": "local"})
    assert [plan.guarantee for plan in stats.plans] == ["at-least-once"]
    assert (to.tables(), to.rows()) == ({"t"}, [(1,), (2,)])


def test_checkpoints_of_a_newer_version_are_not_touched(to):
    to.copy({"id": [1]})
    to.sql("UPDATE _setu_scopes SET version = 2")
    with pytest.raises(setu.FatalError, match="a newer Setu"):
        to.copy({"id": [2]})


def test_a_parent_is_loaded_before_the_tables_that_refer_to_it(to, sql_registry, sql, tmp_path):
    source = str(tmp_path / "source.db")
    for name, parent in ("c", "c"), ("b", "c"), ("a", "b"):
        create = f"CREATE TABLE {name} (id bigint PRIMARY KEY, parent bigint"
        sql(source, f"{create})", f"INSERT INTO {name} VALUES (1, 1)")
        to.sql(f"{create}, FOREIGN KEY (parent) REFERENCES {parent} (id))")
    order = []

    def observe(event):
        if isinstance(event, setu.Progress) and event.stream.status in ("running", "succeeded"):
            order.append(event.stream.stream)

    with sql_registry.source(source) as tables, to.sink() as sink:
        setu.copy(tables, sink, setu.Options(parallel=3), setu.Host(observe=observe))
    assert [name for name, _ in groupby(order)] == ["c", "b", "a"]
    assert to.rows("a") == [(1, 1)]
