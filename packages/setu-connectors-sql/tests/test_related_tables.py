"""Every write mode, into tables that have foreign keys to each other or to themselves."""

from contextlib import closing
from urllib.parse import urlsplit

import pyarrow as pa
import pytest

import setu
from setu_conformance.crash import Crash
from setu_conformance.memory import Feed, Feeds, Rejects

SHOP = {"users": None, "orders": "users", "items": "orders"}
TREE = {"t": "t", "leaves": "t"}
CYCLE = {"a": "b", "b": "a"}
CASCADE, SET_NULL = "ON DELETE CASCADE", "ON DELETE SET NULL"
SCHEMA = pa.schema({"id": pa.int64(), "up": pa.int64(), "v": pa.int64()})


@pytest.fixture(params=["postgres", "sqlite", pytest.param("mysql", marks=pytest.mark.slow)])
def to(request):
    return request.getfixturevalue(f"to_{request.param}")


def create(to, parents, action="", up="bigint", v="bigint"):
    """Tables of (id, up, v), where `up` refers to the parent's id."""
    later = []
    for name, parent in parents.items():
        key = parent and f"FOREIGN KEY (up) REFERENCES {parent} (id) {action}"
        inline = f", {key}" if key and to.kind == "sqlite" else ""
        to.sql(f"CREATE TABLE {name} (id bigint PRIMARY KEY, up {up}, v {v}{inline})")
        later += [f"ALTER TABLE {name} ADD {key}"] if key and not inline else []
    for statement in later:
        to.sql(statement)


def copy(to, tables, mode, *, crash=None, fails=(), each=(), sink=(), **options):
    """`tables` has rows by name; `v` may be left out. `each` has a table's own options."""
    feeds = []
    for name, rows in sorted(tables.items()):
        data = [dict(zip(SCHEMA.names, row, strict=False)) for row in rows]
        pieces = [pa.RecordBatch.from_pylist(data, SCHEMA)]
        feeds.append(Feed(name, pieces, fails_at=dict(fails).get(name)))
    streams = {
        name: setu.StreamOptions(**{"mode": mode, **dict(each).get(name, {})}) for name in tables
    }
    settings = setu.Options(streams=streams, batch_rows=2, commit_seconds=0, retries=0, **options)
    to.rejects = Rejects()
    with to.sink(**dict(sink)) as made:
        if crash:
            made = setu.ConfiguredSink(made.spec, made.config, crash.around(made.plugin))
        host = setu.Host(quarantine=to.rejects, checkpoints=to.local)
        return setu.copy(Feeds(feeds).configured(), made, settings, host)


def held(to, tables):
    width = max(len(row) for rows in tables.values() for row in rows)
    return {name: to.rows(name, ", ".join(SCHEMA.names[:width])) for name in tables}


def in_order(tables):
    return {name: sorted(rows) for name, rows in tables.items()}


def mirrors(to, tables, mode, **options):
    assert copy(to, tables, mode, **options).status == "succeeded", list(to.rejects)
    assert held(to, tables) == in_order(tables)
    assert not {name for name in to.tables() if len(name) == 30}, "staging is left"


OLD = {
    "users": [(1, None), (2, None)],
    "orders": [(1, 1), (2, 2), (3, 1)],
    "items": [(1, 1), (3, 3)],
}
NEW = {
    "users": [(2, None), (5, None)],
    "orders": [(2, 2), (3, 5), (4, 5)],
    "items": [(3, 3), (4, 4)],
}


@pytest.mark.parametrize("action", ["", CASCADE])
@pytest.mark.parametrize("mode", ["overwrite", "merge"])
def test_related_tables_become_a_mirror_again(to, mode, action):
    create(to, SHOP, action)
    to.sql("CREATE VIEW sold AS SELECT o.id FROM orders o JOIN users u ON u.id = o.up")
    mirrors(to, OLD, mode)
    mirrors(to, NEW, mode)
    assert to.rows("sold") == [(2,), (3,), (4,)]
    assert copy(to, {"orders": [(9, 9), (8, 2)]}, "append").status == "partial"
    assert "foreign key" in to.reasons[9].lower()


@pytest.mark.parametrize("step", ["source", "before finalize_related", "after finalize_related"])
def test_an_overwrite_that_is_cut_short_leaves_all_old_rows_or_all_new(to, step):
    create(to, SHOP)
    mirrors(to, OLD, "overwrite")
    with pytest.raises(setu.FatalError, match="the kit"):
        copy(
            to, NEW, "overwrite", crash=Crash(step), fails={"orders": 2} if step == "source" else {}
        )
    assert held(to, OLD) == (NEW if step.startswith("after") else OLD)
    mirrors(to, NEW, "overwrite")


def test_bad_rows_in_one_table_make_all_of_an_overwrite_start_afresh(to):
    create(to, SHOP, v="bigint CHECK (v > 0)")
    good = {"users": [(1, None, 1)], "orders": [(1, 1, 1)], "items": [(1, 1, 1)]}
    with pytest.raises(setu.FatalError, match="rejected"):
        copy(to, good | {"items": [(1, 1, 0)]}, "overwrite", parallel=1)
    mirrors(to, good | {"users": [(1, None, 2)]}, "overwrite")


def test_an_orphan_stops_an_overwrite_and_the_mended_source_is_read_anew(to):
    create(to, SHOP)
    mirrors(to, OLD, "overwrite")
    with pytest.raises(setu.ConstraintError, match=r"orders cannot take 2 of the new rows \(up: "):
        copy(to, NEW | {"users": [(2, None)]}, "overwrite")
    assert held(to, OLD) == OLD
    mirrors(to, NEW, "overwrite")


@pytest.mark.parametrize("parents", ["overwrite", "merge"])
@pytest.mark.parametrize("mode", ["overwrite", "merge"])
def test_rows_from_before_an_interruption_that_no_longer_fit_are_read_again(
    to_sqlite, mode, parents
):
    create(to_sqlite, {"users": None, "orders": "users"})
    each = {"users": {"mode": parents}}
    with pytest.raises(setu.FatalError, match="the kit"):
        copy(
            to_sqlite, {"users": [(1, 0)], "orders": [(1, 1)]}, mode, each=each, fails={"orders": 0}
        )
    mirrors(to_sqlite, {"users": [(2, 0)], "orders": [(1, 2)]}, mode, each=each)


def test_a_child_that_has_finished_is_read_again_if_it_holds_up_a_delete(to_sqlite):
    create(to_sqlite, {"users": None, "orders": "users"})
    tables, each = {"users": [(1, 0), (2, 0)], "orders": [(1, 1)]}, {"orders": {"mode": "upsert"}}
    mirrors(to_sqlite, tables, "merge", each=each)
    with pytest.raises(setu.ConstraintError):
        copy(to_sqlite, tables | {"users": [(2, 0)]}, "merge", each=each)
    mirrors(to_sqlite, {"users": [(2, 0)], "orders": [(1, 2)]}, "merge", each=each)


@pytest.mark.parametrize("action", ["", CASCADE, SET_NULL])
@pytest.mark.parametrize("mode", ["overwrite", "merge"])
def test_a_table_outside_the_job_keeps_its_rows(to, mode, action):
    create(to, SHOP, action)
    mirrors(to, OLD, mode)
    job = {"users": NEW["users"], "orders": NEW["orders"]}
    with pytest.raises(setu.SetuError, match=r"foreign keys of (public\.)?items \(up\) point at"):
        copy(to, job, mode)
    assert held(to, OLD)["items"] == OLD["items"]
    to.sql("DELETE FROM items WHERE id = 1")
    mirrors(to, job, mode)
    assert to.rows("items", "id, up") == [(3, 3)]


def test_rows_that_others_refer_to_are_replaced_whole(to):
    create(to, {"users": None, "orders": "users"}, CASCADE, v="bigint UNIQUE")
    to.sql("ALTER TABLE users ADD note int DEFAULT 7")
    to.sql("INSERT INTO users VALUES (1, 0, 1, 0), (2, 0, 2, 0), (3, 0, 3, 0)")
    to.sql("INSERT INTO orders VALUES (1, 1, 1)")
    mirrors(to, {"users": [(1, 5, 2), (2, 5, 3), (4, 5, 1)]}, "overwrite")
    assert (to.rows("users", "note"), to.rows("orders")) == ([(7,)] * 3, [(1, 1, 1)])


@pytest.mark.parametrize("parents", ["overwrite", "merge"])
def test_a_cascade_does_not_reach_rows_that_a_cursor_has_brought(to, parents):
    create(to, SHOP, CASCADE)
    each = {name: {"mode": "upsert", "cursor": "v"} for name in ("orders", "items")}
    tables = {"users": [(1, 0, 0), (2, 0, 0)], "orders": [(1, 1, 1)], "items": [(1, 1, 1)]}
    mirrors(to, tables, parents, each=each)
    tables |= {"users": [(2, 0, 0), (3, 0, 0)], "orders": [(1, 3, 2)]}
    mirrors(to, tables, parents, each=each)
    with pytest.raises(setu.SetuError, match="would delete rows of"):
        copy(to, tables | {"users": [(2, 0, 0)]}, parents, each=each)
    assert held(to, tables) == tables


@pytest.mark.parametrize("mode", ["append", "upsert", "merge", "overwrite"])
@pytest.mark.parametrize(
    ("parents", "first", "second"),
    [
        (
            TREE,
            {"t": [(1, 5), (2, 1), (3, 4), (4, 3), (5, 5)], "leaves": [(1, 2)]},
            {"t": [(6, 9), (7, 6), (8, 7), (9, 8)], "leaves": [(2, 9)]},
        ),
        (
            CYCLE,
            {"a": [(1, 3), (2, 1), (3, 2)], "b": [(1, 3), (2, 1), (3, 2)]},
            {"a": [(4, 5)], "b": [(5, 4)]},
        ),
    ],
    ids=["tree", "cycle"],
)
def test_rows_may_come_before_their_parents(to, mode, parents, first, second):
    create(to, parents, up="bigint NOT NULL")
    mirrors(to, first, mode)
    assert copy(to, second, mode).status == "succeeded"
    kept = mode in ("append", "upsert")
    assert held(to, first) == {name: first[name] * kept + second[name] for name in first}


@pytest.mark.parametrize("mode", ["append", "upsert", "merge"])
def test_only_true_orphans_and_their_descendants_are_rejected(to, mode):
    create(to, TREE, v="bigint UNIQUE")
    to.sql("INSERT INTO t VALUES (8, NULL, 80)")
    rows = [(1, 5, 1), (2, 3, 2), (3, 99, 3), (4, None, 80), (5, None, 5), (8, 99, 8)]
    stats = copy(to, {"t": rows, "leaves": [(11, 1, 1), (12, 2, 2)]}, mode)
    assert (stats.status, stats.rows_written, stats.rows_quarantined) == ("partial", 3, 5)
    assert sorted(to.reasons) == [2, 3, 4, 8, 12]
    assert {"id": "3", "up": "99", "v": "3"} in [each.row for each in to.rejects]
    assert to.rows("t") == [(1, 5, 1), (5, None, 5), (8, None, 80)]
    assert to.rows("leaves") == [(11, 1, 1)]


@pytest.mark.parametrize("mode", ["upsert", "merge", "overwrite"])
def test_rows_of_a_tree_exchange_their_unique_values(to, mode):
    create(to, TREE, CASCADE, v="bigint NOT NULL UNIQUE")
    mirrors(to, {"t": [(1, 2, 1), (2, 1, 2), (3, 1, 3)], "leaves": [(1, 1, 1)]}, mode)
    mirrors(to, {"t": [(1, 2, 2), (2, 1, 1), (3, 1, 4), (4, 3, 3)]}, mode)
    if mode != "overwrite":  # a row that is refused keeps its value
        copy(to, {"t": [(1, 2, 2), (2, 1, 1), (3, 99, 5), (4, 3, 4)]}, mode)
        assert (sorted(to.reasons), to.rows()[2:]) == ([3, 4], [(3, 1, 4), (4, 3, 3)])


def test_a_trigger_that_refuses_a_staged_row_stops_the_run(to_sqlite):
    create(to_sqlite, {"t": "t"})
    refuse = "BEGIN SELECT RAISE(ABORT, 'not two'); END"
    to_sqlite.sql(f"CREATE TRIGGER no BEFORE INSERT ON t WHEN new.id = 2 {refuse}")
    with pytest.raises(setu.ConstraintError, match="not two"):
        copy(to_sqlite, {"t": [(1, 1), (2, 1)]}, "append")
    mirrors(to_sqlite, {"t": [(1, 1), (3, 1)]}, "append")


@pytest.mark.parametrize("mode", ["overwrite", "merge"])
def test_a_new_parent_takes_the_unique_value_of_one_that_goes(to, mode):
    create(to, SHOP, v="bigint NOT NULL UNIQUE")
    items = {"items": [(1, 1, 1)]}
    mirrors(to, {"users": [(1, None, 1), (2, None, 2)], "orders": [(1, 1, 1)]} | items, mode)
    tables = {"users": [(2, None, 2), (3, None, 1)], "orders": [(1, 3, 1)]}
    mirrors(to, tables | items, mode)
    mirrors(to, {"users": [(2, None, 2), (4, None, 1)], "orders": [(1, 4, 1)]}, mode)


@pytest.mark.parametrize("part", ["((abs(v)))", "(v) WHERE v > 0"], ids=["expression", "partial"])
def test_a_unique_index_that_staging_cannot_check_does_not_stop_a_merge(to, part):
    if to.kind == "mysql" and "WHERE" in part:
        pytest.skip("MySQL has no partial indexes")
    create(to, {"users": None}, v="bigint UNIQUE")
    create(to, {"orders": "users"})
    to.sql(f"CREATE UNIQUE INDEX one ON orders {part}")
    users = {"users": [(1, None, 1)]}
    mirrors(to, users | {"orders": [(1, 1, 1), (2, 1, 2)]}, "merge")
    tables = users | {"orders": [(2, 1, 2), (3, 1, 1)]}
    copy(to, tables, "merge")  # which may reject the new row, and deletes the old
    mirrors(to, tables, "merge")


def test_a_merged_tree_keeps_a_quarantined_key_and_frees_a_unique_value(to):
    create(to, {"t": "t"}, CASCADE, up="bigint CHECK (up < 50)", v="bigint UNIQUE")
    mirrors(to, {"t": [(1, None, 1), (2, 1, 2), (3, 1, 3), (4, 3, 4)]}, "merge")
    copy(to, {"t": [(1, None, 1), (2, 50, 2), (9, 2, 3)]}, "merge")
    assert (to.rows(), list(to.reasons)) == ([(1, None, 1), (2, 1, 2), (9, 2, 3)], [2])


@pytest.mark.parametrize("mode", ["append", "upsert", "merge"])
def test_a_cycle_resumes_with_its_keys_valid_meanwhile(to, mode):
    create(to, CYCLE)
    tables = {name: [(1, 3), (2, 1), (3, 2)] for name in CYCLE}
    with pytest.raises(setu.FatalError, match="the kit"):
        copy(to, tables, mode, fails={"b": 2})
    assert held(to, tables) == {"a": [], "b": []}
    if to.kind == "sqlite":
        assert to.sql("PRAGMA foreign_key_check") == []
    stats = copy(to, tables, mode)
    assert (stats.status, held(to, tables)) == ("succeeded", tables)
    assert stats.rows_written < 6


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_cursor_goes_on_in_a_tree_and_notices_lost_rows(to, mode):
    create(to, {"t": "t"})
    rows, each = [(1, 3, 1), (2, 1, 2), (3, None, 3)], {"t": {"cursor": "v"}}
    mirrors(to, {"t": rows}, mode, each=each)
    rows += [(4, 6, 4), (5, 4, 5), (6, 1, 6)]
    assert [copy(to, {"t": rows}, mode, each=each).rows_written for _ in "12"] == [3, 0]
    to.sql(*(f"DELETE FROM t WHERE id = {n}" for n in (5, 4, 6)))
    if mode == "upsert":
        mirrors(to, {"t": rows}, mode, each=each)
        return
    with pytest.raises(setu.ConfigError, match="lacks the"):
        copy(to, {"t": rows}, mode, each=each)


def test_a_history_is_loaded_after_the_parent_that_is_replaced(to):
    create(to, {"users": None})
    to.sql("CREATE TABLE orders (id bigint, up bigint, FOREIGN KEY (up) REFERENCES users (id))")
    tables = {"users": [(1, None)], "orders": [(7, 1)]}
    mirrors(to, tables, "overwrite", each={"orders": {"mode": "scd2"}})


def test_a_deferred_key_rejects_only_its_orphans(to_postgres):
    create(to_postgres, SHOP, "DEFERRABLE INITIALLY DEFERRED")
    assert copy(to_postgres, OLD | {"items": [(1, 1), (2, 9)]}, "append").status == "partial"
    assert (to_postgres.rows("items", "id"), list(to_postgres.reasons)) == ([(1,)], [2])
    mirrors(to_postgres, NEW, "overwrite")


def test_a_long_reader_sees_the_old_rows_and_holds_nothing_up(to_postgres):
    create(to_postgres, SHOP)
    mirrors(to_postgres, OLD, "overwrite")
    with closing(to_postgres.connect()) as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM users")
        mirrors(to_postgres, NEW, "overwrite")
        assert reader.execute("SELECT id, up FROM items ORDER BY 1").fetchall() == OLD["items"]


def test_a_table_named_like_an_alias_loses_its_missing_keys(to):
    create(to, {"s": None})
    mirrors(to, {"s": [(1, 1), (2, 2)]}, "merge")
    mirrors(to, {"s": [(2, 2)]}, "merge")


def test_an_index_that_spares_scans_of_a_child_is_gone_afterwards(to_postgres):
    create(to_postgres, {"users": None, "orders": "users"})
    to_postgres.sql(
        "INSERT INTO users SELECT generate_series(1, 4000)",
        "INSERT INTO orders SELECT id, id FROM users",
        "CREATE TABLE made (tag text)",
        "CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql"
        " AS 'BEGIN INSERT INTO made VALUES (tg_tag); END'",
        "CREATE EVENT TRIGGER note ON ddl_command_end WHEN TAG IN ('CREATE INDEX')"
        " EXECUTE FUNCTION note()",
    )
    mirrors(to_postgres, {"users": [(1, None)], "orders": [(1, 1)]}, "overwrite")
    assert to_postgres.rows("made") == [("CREATE INDEX",)]
    indexes = to_postgres.rows("pg_indexes WHERE tablename = 'orders'", "indexname")
    assert indexes == [("orders_pkey",)]


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_an_owner_who_is_no_superuser_replaces_and_merges_a_cycle(request, as_owner, kind):
    to = request.getfixturevalue(f"to_{kind}")
    to.location = as_owner(to.location)
    if kind == "postgres":
        to.sql(f"SET ROLE {urlsplit(to.location).username}")
    create(to, CYCLE, up="bigint NOT NULL")
    for n, mode in enumerate(["overwrite", "overwrite", "merge"]):
        mirrors(to, {name: [(n, n + 1), (n + 1, n)] for name in CYCLE}, mode)


@pytest.mark.parametrize("v", ["bigint NOT NULL UNIQUE", "bigint UNIQUE CHECK (v IS NOT NULL)"])
def test_a_merged_parent_passes_its_unique_value_to_a_new_key(to, v):
    create(to, {"users": None, "orders": "users"}, CASCADE, v=v)
    mirrors(to, {"users": [(1, 0, 1), (2, 0, 2)], "orders": [(1, 1, 1), (2, 2, 2)]}, "merge")
    mirrors(to, {"users": [(1, 0, 1), (8, 0, 2)], "orders": [(1, 1, 1), (3, 8, 3)]}, "merge")
    if "CHECK" not in v:  # which leaves no placeholder for a row that is still referred to
        mirrors(to, {"users": [(7, 0, 1), (8, 0, 2)], "orders": [(1, 7, 1), (3, 8, 3)]}, "merge")
