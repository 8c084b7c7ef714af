"""Keys and types as applications declare them."""

import uuid
from contextlib import closing
from datetime import time, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import setu
from testbed import mysql

ID = uuid.UUID("0189f7a2-5c1e-7b3a-9d42-6f0e8c1b2a34")


def my(url, *statements):
    with closing(mysql.connect(url)) as connection, connection.cursor() as cursor:
        for each in statements:
            cursor.execute(each)
        return list(cursor.fetchall())


def test_times_and_uuids_pass_between_mysql_and_postgres(cli, verify, sql, mysql_url, postgres_url):
    my(
        mysql_url,
        "CREATE TABLE t (id binary(16) PRIMARY KEY, at time(3))",
        f"INSERT INTO t VALUES (x'{ID.hex}', '09:30:00.250')",
    )
    sql(postgres_url, "CREATE TABLE t (id uuid PRIMARY KEY, at time)")
    cli(f"copy {mysql_url} {postgres_url} --mode overwrite")
    assert sql(postgres_url, "SELECT * FROM t") == [(ID, time(9, 30, 0, 250_000))]
    verify(f"{mysql_url} {postgres_url}")
    sql(postgres_url, "UPDATE t SET at = '10:00'", "INSERT INTO t VALUES (gen_random_uuid(), NULL)")
    assert verify(f"{mysql_url} {postgres_url} --repair").found == (0, 1, 1)
    assert sql(postgres_url, "SELECT * FROM t") == [(ID, time(9, 30, 0, 250_000))]

    my(mysql_url, "CREATE TABLE back LIKE t")
    cli(f"copy {postgres_url} {mysql_url} --stream t --to back")
    assert my(mysql_url, "SELECT * FROM back") == my(mysql_url, "SELECT * FROM t")
    verify(f"{postgres_url} {mysql_url} --stream t --to back")


def test_only_a_duration_within_a_day_is_a_time_and_only_16_bytes_a_uuid():
    hours = pa.array([timedelta(hours=n) for n in (-1, 0, 23, 24)])
    times, misfits = setu.fit(hours, pa.time64("us"))
    assert (times.to_pylist(), misfits) == ([None, time(0), time(23), None], [0, 3])
    uuids, misfits = setu.fit(pa.array([b"short", ID.bytes, None]), pa.uuid())
    assert (uuids.to_pylist(), misfits) == ([None, ID, None], [0])


def test_only_a_column_with_a_zero_date_loses_not_null(cli, sql, mysql_url, postgres_url):
    my(
        mysql_url,
        "SET sql_mode = ''",
        "CREATE TABLE t (id int PRIMARY KEY, a date NOT NULL, b datetime NOT NULL)",
        "INSERT INTO t VALUES (1, '2020-01-01', '2020-01-01'), (2, '2020-01-02', 0)",
    )
    line = f"copy {mysql_url} {postgres_url} --mode upsert --source-option zero_dates=null"
    nullable = (
        "SELECT column_name FROM information_schema.columns"
        " WHERE table_name = 't' AND is_nullable = 'YES' ORDER BY 1"
    )
    cli(line)
    assert sql(postgres_url, nullable) == [("b",)]
    my(mysql_url, "SET sql_mode = ''", "UPDATE t SET a = '2020-01-00' WHERE id = 1")
    cli(line)
    assert sql(postgres_url, nullable) == [("a",), ("b",)]
    assert sql(postgres_url, "SELECT id FROM t WHERE a IS NULL") == [(1,)]


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mysql"])
def test_a_unique_key_that_is_never_null_is_the_key(request, folder, sql, kind):
    url = "in.db" if kind == "sqlite" else request.getfixturevalue(f"{kind}_url")
    partial = "(b(3))" if kind == "mysql" else "(b) WHERE a > 0"
    (my if kind == "mysql" else sql)(
        url,
        "CREATE TABLE one (a int UNIQUE, b varchar(9) NOT NULL UNIQUE)",
        "CREATE TABLE pair (a int NOT NULL, b int NOT NULL, UNIQUE (b, a))",
        "CREATE TABLE narrowest (a int NOT NULL, b int NOT NULL, UNIQUE (a, b), UNIQUE (b))",
        "CREATE TABLE has_primary (a int NOT NULL UNIQUE, b int, c int, PRIMARY KEY (b, c))",
        "CREATE TABLE nullable (a int NOT NULL, b int, UNIQUE (a, b))",
        "CREATE TABLE in_part (a int NOT NULL, b varchar(9) NOT NULL)",
        f"CREATE UNIQUE INDEX some_rows ON in_part {partial}",
        "CREATE UNIQUE INDEX computed ON in_part (a, (a + 1))",
    )
    with setu.Registry.discover().source(url) as source:
        assert {stream.name: stream.key for stream in source.discover()} == {
            "one": ("b",),
            "pair": ("b", "a"),
            "narrowest": ("b",),
            "has_primary": ("b", "c"),
            "nullable": (),
            "in_part": (),
        }


def test_a_copy_that_began_by_appending_keeps_its_versions_when_a_key_appears(cli, sql):
    line = "copy in.db out.db --cursor n"
    sql("in.db", "CREATE TABLE t (code TEXT NOT NULL, n INTEGER)", "INSERT INTO t VALUES ('a', 1)")
    cli(line)
    sql("in.db", "CREATE UNIQUE INDEX code ON t (code)")
    for n in 2, 3:
        sql("in.db", f"UPDATE t SET n = {n}")
        cli(line)
    assert sql("out.db", "SELECT n FROM t") == [(1,), (2,), (3,)]
    cli(f"{line} --full-refresh")
    sql("in.db", "UPDATE t SET n = 4")
    cli(line)
    assert sql("out.db", "SELECT n FROM t") == [(4,)]


def test_a_rejected_duration_is_shown_as_a_clock_would(cli, verify, write):
    rows = {"wait": [timedelta(hours=9.5), None], "note": ["PT30S", "1"]}
    pq.write_table(pa.table(rows), "t.parquet")
    steps = "[cast: {columns: {note: int64}}]"
    write("p.yaml", f"source: t.parquet\ndestination: out.db\ndefaults: {{steps: {steps}}}")
    cli("run p.yaml", code=3)
    for shown in cli("rejects list").stdout, verify("p.yaml", 1).stderr:
        assert "09:30:00" in shown
        assert "PT30S" in shown
