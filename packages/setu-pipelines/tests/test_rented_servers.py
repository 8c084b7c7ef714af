"""Whole commands on servers as they are rented."""

from contextlib import closing

import psycopg
import pytest

from testbed import mysql


def run(url, statement):
    connect = mysql.connect if url.startswith("mysql") else psycopg.connect
    with closing(connect(url)) as native, native.cursor() as cursor:
        cursor.execute(statement)
        found = list(cursor.fetchall()) if cursor.description else None
        native.commit()
    return found


@pytest.mark.servers
@pytest.mark.parametrize(
    "name", ["postgres-13", "postgres-pooled", "mysql-8.0-managed", "mysql-8.4-managed", "mariadb"]
)
def test_a_cursor_copies_and_verify_repairs(name, new_database, as_owner, cli):
    source, target = (as_owner(new_database(name)) for _ in range(2))
    run(source, "CREATE TABLE t (id int PRIMARY KEY, v int)")
    for rows in "(1, 1), (2, 2)", "(3, 3)":
        run(source, f"INSERT INTO t VALUES {rows}")
        cli(f"copy {source} {target} --cursor v")
    run(target, "UPDATE t SET v = 0 WHERE id = 1")
    cli(f"verify {source} {target} --cursor v --settle-seconds 0", 1)
    cli(f"verify {source} {target} --cursor v --settle-seconds 0 --repair")
    assert run(target, "SELECT * FROM t ORDER BY id") == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.servers
def test_a_table_without_a_key_is_verified_where_the_server_needs_one(new_database, cli, sql):
    target = new_database("mysql-8.4-managed")
    sql("in.db", "CREATE TABLE t (v INT)", "INSERT INTO t VALUES (1), (1), (2)")
    cli(f"copy in.db {target}")
    cli(f"verify in.db {target}")
    run(target, "DELETE FROM t WHERE v = 1 LIMIT 1")
    cli(f"verify in.db {target} --settle-seconds 0", 1)


def test_a_text_that_was_not_utf8_is_replayed_once_it_is_mended(cli, sql):
    rows = "INSERT INTO t VALUES (1, 'a'), (2, CAST(x'e9' AS TEXT))"
    sql("in.db", "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT)", rows)
    run_id = cli("copy in.db out.db --json", 3).json["run_id"]
    cli("verify in.db out.db --settle-seconds 0", 1)
    cli(f"rejects replay --run {run_id}", 1)
    assert sql("out.db", "SELECT * FROM t") == [(1, "a")]
    sql("in.db", "UPDATE t SET v = 'é' WHERE id = 2")
    cli(f"rejects replay --run {run_id}")
    assert sql("out.db", "SELECT * FROM t") == [(1, "a"), (2, "é")]
