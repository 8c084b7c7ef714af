"""With a cursor, a keyed target ends with the rows that the source holds now."""

import sqlite3
from contextlib import closing

import pytest

import setu
from setu_conformance.memory import Checkpoints, Rejects

AT = "'2020-01-01 10:00:{:02}'".format
SHAPES = {
    "keyed": ("PRIMARY KEY", {"streams": ["s"]}),
    "keyless": ("", {"streams": ["s"], "key": ["id"]}),
    "query": ("PRIMARY KEY", {"query": "SELECT * FROM s", "key": ["id"]}),
}


@pytest.fixture
def src(tmp_path):
    with closing(sqlite3.connect(tmp_path / "source.db", isolation_level=None)) as connection:
        yield connection


@pytest.fixture
def sync(tmp_path):
    local = Checkpoints()

    def run(to, sink=(), steps=(), **options):
        made = [to.registry.step(kind, **config) for kind, config in steps]
        options = setu.Options(**{"to": "t", "cursor": "at", "steps": made} | options)
        host = setu.Host(quarantine=Rejects(), checkpoints=local)
        with (
            to.registry.source(f"sqlite:///{tmp_path}/source.db") as source,
            to.sink(**dict(sink)) as made,
        ):
            return setu.copy(source, made, options, host)

    return run


def current(to, columns, mode):
    where = "WHERE valid_to IS NULL" if mode == "scd2" else ""
    return to.sql(f"SELECT {columns} FROM t {where} ORDER BY 1, 2")


@pytest.mark.parametrize("mode", ["upsert", "scd2"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_cursor_that_moves_back_or_to_null_brings_the_new_row(
    to_postgres, src, sync, shape, mode
):
    constraint, options = SHAPES[shape]
    src.execute(f"CREATE TABLE s (id integer {constraint}, v text, at timestamp)")
    src.execute(f"INSERT INTO s VALUES (1, 'old', {AT(30)}), (2, 'old', {AT(30)})")
    sync(to_postgres, mode=mode, **options)
    for word, at in ("back", AT(29)), ("far back", "'2019-01-01 00:00:00'"), ("null", "NULL"):
        src.execute(f"UPDATE s SET v = '{word}', at = {at} WHERE id = 1")
        sync(to_postgres, mode=mode, **options)
        assert current(to_postgres, "id, v", mode) == [(1, word), (2, "old")]


def test_it_does_so_where_rows_may_come_twice(to_sqlite, src, sync):
    src.execute("CREATE TABLE s (id integer PRIMARY KEY, v text, at timestamp)")
    for word, second in ("old", 30), ("new", 29):
        src.execute(f"REPLACE INTO s VALUES (1, '{word}', {AT(second)})")
        sync(to_sqlite, sink={"checkpoints": "local"}, streams=["s"])
    assert to_sqlite.rows(columns="v") == [("new",)]


def test_of_the_present_rows_with_one_key_the_highest_cursor_wins(to, src, sync):
    def winner(statement):
        src.execute(statement)
        sync(to, streams=["s"], key=["id"], batch_rows=1)
        return to.rows(columns="v")

    src.execute("CREATE TABLE s (id integer, v text, at timestamp)")
    assert winner(f"INSERT INTO s VALUES (1, 'a', {AT(30)}), (1, 'b', {AT(20)})") == [("a",)]
    assert winner(f"INSERT INTO s VALUES (1, 'late', {AT(10)}), (1, 'null', NULL)") == [("a",)]
    assert winner(f"UPDATE s SET at = {AT(15)} WHERE v = 'a'") == [("b",)]


FLATTEN = "flatten", {"columns": ["items"], "position": "line"}


def put(src, items, second):
    src.execute(f"REPLACE INTO s VALUES (1, '{items}', {AT(second)})")


@pytest.mark.parametrize("mode", ["upsert", "scd2"])
def test_a_list_that_shrinks_leaves_no_rows_behind(to, src, sync, mode):
    src.execute("CREATE TABLE s (id integer PRIMARY KEY, items json, at timestamp)")
    src.execute(f"INSERT INTO s VALUES (2, '[7, 8]', {AT(0)})")
    for second, (items, lines) in enumerate([("[1, 2, 3]", [1, 2, 3]), ("[1]", [1]), ("[]", [0])]):
        put(src, items, second)
        sync(to, streams=["s"], steps=[FLATTEN], mode=mode)
        assert current(to, "id, line", mode) == [*((1, n) for n in lines), (2, 1), (2, 2)]


@pytest.mark.parametrize("cursor", ["at", None])
def test_a_parent_loses_its_last_child_but_a_rejected_one_keeps_them(to_sqlite, src, sync, cursor):
    src.execute("CREATE TABLE s (id integer PRIMARY KEY, items json, at timestamp)")
    steps = [FLATTEN, ("filter", {"where": "line > 0"})]
    for second, (items, left) in enumerate([("[1, 2]", 2), ("{}", 2), ("[]", 0)]):
        put(src, items, second)
        sync(
            to_sqlite, streams=["s"], steps=steps, mode="upsert", cursor=cursor, max_rejects="100%"
        )
        assert len(to_sqlite.rows()) == left


def test_only_the_latest_of_a_repeated_parent_has_children(to_sqlite, src, sync):
    src.execute("CREATE TABLE s (id integer, items json, at timestamp)")
    for rows in [("[1, 2, 3]", 5), ("[4]", 9), ("[5, 6]", 7)], [("[7, 8, 9]", 8)]:
        for row in rows:
            put(src, *row)
        sync(to_sqlite, streams=["s"], steps=[FLATTEN], key=["id", "line"], batch_rows=2)
        assert to_sqlite.rows(columns="line, CAST(items AS text)") == [(1, "4")]


def test_children_that_could_not_be_found_again_are_refused(to_sqlite, src, sync):
    src.execute("CREATE TABLE s (id integer PRIMARY KEY, tags text, at timestamp)")
    steps = [("split", {"column": "tags", "rows": "tag"}), ("select", {"drop": ["id"]})]
    with pytest.raises(
        setu.ConfigError, match=r"several rows of one.*keep the source's key \(id\)"
    ):
        sync(to_sqlite, streams=["s"], steps=steps, key=["tag"])


@pytest.mark.parametrize(
    ("step", "key", "status", "left"),
    [
        (("compute", {"columns": {"k": "id * 10"}}), ["k"], "succeeded", [1, 2]),
        (FLATTEN, ["id", "line"], "partial", [1, 2, 3]),
    ],
)
def test_a_merge_deletes_around_a_rejected_row_or_is_partial(
    to_sqlite, src, sync, step, key, status, left
):
    src.execute("CREATE TABLE s (id integer PRIMARY KEY, items json, n integer)")
    src.execute("INSERT INTO s VALUES (1, '[1]', 1), (2, '[1]', 1), (3, '[1]', 1)")
    steps = [("validate", {"required": ["n"]}), step]
    options = {"streams": ["s"], "steps": steps, "key": key, "mode": "merge", "cursor": None}
    sync(to_sqlite, **options)
    src.executescript("UPDATE s SET n = NULL WHERE id = 2; DELETE FROM s WHERE id = 3")
    assert sync(to_sqlite, **options).status == status
    assert to_sqlite.rows(columns="id") == [(n,) for n in left]
