"""Cursors over real tables that are refilled, altered, or written behind the watermark."""

import secrets
import sqlite3
from contextlib import closing
from urllib.parse import urlsplit

import pytest

import setu
from testbed.server import PASSWORD

TABLE = "CREATE TABLE s (id integer PRIMARY KEY, v varchar(20))"


class Pipe:
    """The table `s` of one database, copied to `t` in a SQLite file."""

    def __init__(self, db, path):
        self.db, self.sql, self.target = db, db.sql, f"sqlite:///{path}"
        self.source = {"kind": db.kind, "path" if db.kind == "sqlite" else "url": db.location}

    def create(self, ids=range(1, 101)):
        self.sql(TABLE)
        self.add(ids)

    def add(self, ids, word="old"):
        self.sql("INSERT INTO s (id, v) VALUES " + ", ".join(f"({n}, '{word} {n}')" for n in ids))

    def sync(self, **options):
        options = {"streams": ["s"], "to": "t", "cursor": "id"} | options
        registry = self.db.registry
        with registry.source(self.source) as source, registry.sink(self.target) as sink:
            return setu.copy(source, sink, setu.Options(**options)).rows_written

    def landed(self, columns="*", where="true"):
        with closing(sqlite3.connect(self.target.removeprefix("sqlite:///"))) as target:
            return target.execute(f"SELECT {columns} FROM t WHERE {where} ORDER BY 1").fetchall()

    def generation(self):
        with self.db.registry.source(self.source) as source:
            return source.streams(["s"])[0].generation


@pytest.fixture
def pipe(to, tmp_path):
    return Pipe(to, tmp_path / "target.db")


@pytest.fixture
def pg(to_postgres, tmp_path):
    return Pipe(to_postgres, tmp_path / "target.db")


@pytest.mark.parametrize(("top", "remade"), [(100, False), (100, True), (1500, False)])
def test_a_table_refilled_below_its_watermark_stops_the_run(pipe, top, remade):
    pipe.create(range(1, top + 1))
    pipe.sync()
    before = pipe.landed()
    pipe.sql("DELETE FROM s" if pipe.db.kind == "sqlite" else "TRUNCATE s")
    if remade:
        pipe.sql("DROP TABLE s", TABLE)
    pipe.add(range(1, 31), "new")
    with pytest.raises(setu.ConfigError, match="below its watermark.*--full-refresh"):
        pipe.sync()
    assert pipe.landed() == before
    assert (pipe.sync(full_refresh=True), pipe.landed()) == (30, pipe.db.rows("s"))


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_table_made_again_with_more_rows_is_read_again_or_stops(pipe, mode):
    pipe.create(range(1, 1501))
    pipe.sync(mode=mode)
    pipe.sql("DROP TABLE s")
    pipe.create([1])
    pipe.add(range(2, 1601), "new")
    if mode == "append":
        with pytest.raises(setu.ConfigError, match="not those that were read"):
            pipe.sync(mode=mode)
    pipe.sync(mode=mode, full_refresh=mode == "append")
    assert pipe.landed() == pipe.db.rows("s")


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_upkeep_and_deletes_are_no_alarm(pipe, mode):
    pipe.create(range(1, 1501))
    pipe.sync(mode=mode)
    upkeep = {"postgres": "VACUUM FULL s", "mysql": "OPTIMIZE TABLE s", "sqlite": "VACUUM"}
    pipe.sql("DELETE FROM s WHERE id = 1500 OR id < 200", upkeep[pipe.db.kind])
    assert pipe.sync(mode=mode) == 0
    pipe.sql("DELETE FROM s")
    assert pipe.sync(mode=mode) == 0
    pipe.add([1501])
    assert pipe.sync(mode=mode) == 1


def test_a_rowid_that_is_used_again_arrives_or_stops_the_run(to_sqlite, tmp_path):
    pipes = {mode: Pipe(to_sqlite, tmp_path / mode) for mode in ("upsert", "append")}
    pipes["upsert"].create()
    for statement in "SELECT 1", "DELETE FROM s WHERE id > 98":
        to_sqlite.sql(statement)
        for mode, pipe in pipes.items():
            pipe.sync(mode=mode)
    to_sqlite.sql("INSERT INTO s (v) VALUES ('new'), ('new')")
    assert (pipes["upsert"].sync(), pipes["upsert"].landed()) == (2, to_sqlite.rows("s"))
    with pytest.raises(setu.ConfigError, match="not those that were read"):
        pipes["append"].sync(mode="append")


def test_rows_added_behind_the_watermark_arrive(pipe):
    pipe.create(range(2, 3000, 2))
    pipe.sync()
    pipe.add([2991])
    assert pipe.sync() == 1
    pipe.add([1])
    pipe.sync()
    assert (pipe.landed(), pipe.sync()) == (pipe.db.rows("s"), 0)


def test_a_new_column_with_a_default_reaches_old_rows(pipe):
    pipe.create(range(1, 1501))
    pipe.sync()
    pipe.sql("ALTER TABLE s ADD COLUMN n integer DEFAULT 5")
    pipe.sync()
    assert (pipe.landed(), pipe.sync()) == (pipe.db.rows("s"), 0)


@pytest.mark.parametrize("mode", ["upsert", "scd2"])
@pytest.mark.parametrize(
    ("change", "column"),
    [
        ("ALTER v TYPE varchar(20) USING nullif(v, 'old 1')", "v"),
        ("RENAME v TO w", "w"),
        ("DROP v, ADD v varchar(20)", "v"),
    ],
)
def test_ddl_that_changes_old_rows_has_them_read_again(pg, mode, change, column):
    pg.create(range(1, 1201))
    pg.sync(mode=mode)
    pg.sql(f"ALTER TABLE s {change}")
    pg.sync(mode=mode)
    current = "valid_to IS NULL" if mode == "scd2" else "true"
    assert pg.landed(f"id, {column}", current) == pg.db.rows("s", f"id, {column}")


def test_ddl_repeats_no_appended_row(pg):
    pg.sql("CREATE TABLE s (id int, v text)")
    pg.add(range(20))
    pg.sync()
    for top, change in enumerate(["ALTER v TYPE text USING upper(v)", "RENAME v TO w"], 20):
        pg.sql(f"ALTER TABLE s {change}", f"INSERT INTO s VALUES ({top})")
        assert pg.sync() == 1


def test_an_unprivileged_mysql_user_waits_for_a_row_that_commits_far_behind(to_mysql, tmp_path):
    pipe, user = Pipe(to_mysql, tmp_path / "target.db"), f"reader_{secrets.token_hex(4)}"
    url = urlsplit(to_mysql.location)
    pipe.create(range(1, 5))
    pipe.sql(
        f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}'",
        f"GRANT SELECT ON {url.path[1:]}.* TO {user}",
    )
    pipe.source["url"] = url._replace(
        netloc=f"{user}:{PASSWORD}@{url.hostname}:{url.port}"
    ).geturl()
    try:
        with to_mysql.connect() as slow:
            slow.begin()
            slow.query("INSERT INTO s VALUES (5, 'late')")
            pipe.add(range(6, 2000))
            assert pipe.sync(mode="append") == 1998
            slow.commit()
        assert (pipe.sync(mode="append"), pipe.landed()) == (1, to_mysql.rows("s"))
    finally:
        pipe.sql(f"DROP USER {user}")


def test_a_mysql_date_that_is_no_day_is_not_taken_for_a_missed_row(to_mysql, tmp_path):
    pipe = Pipe(to_mysql, tmp_path / "target.db")
    pipe.source["zero_dates"] = "null"
    days = ", ".join(f"({n}, DATE '2000-01-01' + INTERVAL {n} DAY)" for n in range(1, 1200))
    pipe.sql(
        "SET sql_mode = ''",
        "CREATE TABLE s (id int PRIMARY KEY, day date)",
        f"INSERT INTO s VALUES (0, '1999-11-00'), {days}",
    )
    assert [pipe.sync(cursor="day", mode="append") for _ in range(2)] == [1200, 0]


def test_the_generation_changes_with_the_table_and_not_with_its_rows(pg):
    pg.create()
    found = [pg.generation()]
    pg.sql("DELETE FROM s WHERE id = 1", "VACUUM ANALYZE s", "CREATE INDEX ON s (v)")
    assert pg.generation() == found[0]
    for change in (
        "TRUNCATE s",
        "ALTER TABLE s DROP v, ADD v varchar(20)",
        "ALTER TABLE s RENAME v TO w",
    ):
        pg.sql(change)
        found.append(pg.generation())
    assert len(set(found)) == 4
