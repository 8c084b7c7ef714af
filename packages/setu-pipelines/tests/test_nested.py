"""`--nested tables`, from the command line."""

import datetime as dt
import json
import os
from decimal import Decimal as D
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import setu

ORDERS = [
    {
        "id": 1,
        "address": {"city": "Pune", "geo": {"lat": 18.52}},
        "items": [{"sku": "a", "taxes": [{"rate": 18}, {"rate": 5}]}, {"sku": "b"}],
        "tags": ["x", "y"],
    },
    {"id": 2, "address": None, "items": [], "tags": None},
    {"id": 3, "items": [{"sku": "c", "taxes": [{"rate": 7}]}]},
]
COPY = "copy orders.jsonl sqlite:///out.db --nested tables"
BOTH = "orders.jsonl sqlite:///out.db --nested tables"


@pytest.fixture
def orders(folder):
    def put(documents=ORDERS, name="orders.jsonl"):
        lines = (each if isinstance(each, str) else json.dumps(each) for each in documents)
        Path(name).write_text("".join(f"{line}\n" for line in lines))

    put()
    return put


@pytest.fixture
def rows(sql):
    return lambda table, columns="*": sorted(
        sql("out.db", f'SELECT {columns} FROM "{table}"'), key=repr
    )


def tables(sql):
    names = sql("out.db", "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name")
    return [name for (name,) in names if not name.startswith("_setu")]


def test_objects_become_columns_and_lists_child_tables(cli, orders, rows, sql, verify):
    assert "child table orders__items__taxes: 4 columns" in cli(f"{COPY} --key id --dry-run").stderr
    done = cli(f"{COPY} --key id --json").json["streams"][0]
    assert done["child_rows"] == {"orders__items": 3, "orders__items__taxes": 3, "orders__tags": 2}
    assert rows("orders", "id, address__city, address__geo__lat") == [
        (1, "Pune", "18.52"),
        (2, None, None),
        (3, None, None),
    ]
    assert rows("orders__items", "_parent_id, _position, sku") == [
        (1, 1, "a"),
        (1, 2, "b"),
        (3, 1, "c"),
    ]
    assert rows("orders__items__taxes", "_parent_id, _parent_position, _position, rate") == [
        (1, 1, 1, 18),
        (1, 1, 2, 5),
        (3, 1, 1, 7),
    ]
    assert rows("orders__tags", "_parent_id, _position, value") == [(1, 1, "x"), (1, 2, "y")]
    assert [each["rows_target"] for each in verify(BOTH).json["streams"]] == [3, 3, 3, 2]


def test_equal_documents_without_a_key_each_have_their_own_children(cli, orders, sql, verify):
    orders([ORDERS[0], ORDERS[0], ORDERS[2]])
    cli(COPY)
    joined = "SELECT id, count(*) FROM orders JOIN orders__items ON _setu_parent = _setu_id"
    assert sql("out.db", f"{joined} GROUP BY _setu_id ORDER BY id") == [(1, 2), (1, 2), (3, 1)]
    verify(BOTH)
    other = "(SELECT _setu_id FROM orders WHERE id = 3)"
    sql("out.db", f"UPDATE orders__tags SET _setu_parent = {other} WHERE rowid = 1")
    assert verify(BOTH, code=1).found == (1, 1, 0)
    verify(f"{BOTH} --repair")
    verify(BOTH)
    assert "another key" in cli(f"{COPY} --mode upsert --key id", code=2).stderr


@pytest.mark.parametrize("mode", ["upsert", "merge", "scd2", "overwrite"])
def test_a_changed_parent_replaces_its_children(cli, orders, sql, verify, mode):
    cli(f"{COPY} --key id --mode {mode}")
    many = {"id": 1, "items": [{"sku": "p"}, {"sku": "q"}, {"sku": "r"}]}
    orders(
        [many, {"id": 1, "items": [{"sku": "z"}]}, {"id": 2, "items": [{"sku": "n"}]}][
            mode == "overwrite" :
        ]
    )
    cli(f"{COPY} --key id --mode {mode}")

    def current(table, columns):
        where = "WHERE valid_to IS NULL" * (mode == "scd2")
        return sql("out.db", f"SELECT {columns} FROM {table} {where} ORDER BY 1")

    kept = mode == "upsert"
    assert current("orders__items", "_parent_id, sku") == [(1, "z"), (2, "n")] + [(3, "c")] * kept
    assert current("orders__items__taxes", "rate") == [(7,)] * kept
    assert current("orders__tags", "value") == []
    assert current("orders", "address__city") == [(None,)] * (2 + kept)
    assert verify(BOTH, code=kept).found == (0, 3 * kept, 0)


def test_another_file_into_the_same_target_clears_what_it_lacks(cli, orders, rows):
    orders([{"id": 1, "address": "unknown"}], "monday.jsonl")
    orders([{"id": 1}], "friday.jsonl")
    into = "sqlite:///out.db --to orders --nested tables --key id --mode upsert"
    cli(f"copy monday.jsonl {into}")
    cli(f"copy orders.jsonl {into}")
    assert rows("orders", "address, address__city")[0] == (None, "Pune")
    cli(f"copy friday.jsonl {into}")
    assert rows("orders", "address__city") == [(None,)] * 3
    assert (rows("orders__items", "sku"), rows("orders__tags")) == ([("c",)], [])


def test_the_highest_cursor_brings_the_children(cli, orders, rows, verify):
    versions = [{"id": 1, "at": at, "items": [{"n": at}] * at} for at in (1, 3, 2)]
    orders(versions)
    cli(f"{COPY} --key id --cursor at --lookback 10 --batch-rows 1")
    assert rows("orders__items", "n") == [(3,)] * 3
    orders([*versions, {"id": 1, "at": 2, "items": [{"n": 9}]}])
    cli(f"{COPY} --key id --cursor at --lookback 10")
    assert (rows("orders", "at"), rows("orders__items", "n")) == ([(3,)], [(3,)] * 3)
    verify(BOTH)


@pytest.mark.parametrize("mode", ["append", "overwrite", "merge"])
def test_members_lists_and_types_that_come_late(cli, orders, rows, verify, mode):
    late = {"id": 5, "a": {"n": 1.25, "s": 7, "new": True}, "l": [{"n": 2**70, "deep": [[1]]}]}
    orders([*({"id": n, "a": {"n": n, "s": "x"}, "l": [{"n": n}]} for n in range(-1100, 0)), late])
    cli(f"{COPY} --key id --mode {mode} --batch-rows 600")
    assert rows("orders", "id, a__n, a__s, a__new")[-1] == (5, "1.25", "7", 1)
    assert (5, str(2**70)) in rows("orders__l", "_parent_id, CAST(n AS TEXT)")
    assert rows("orders__l__deep__value") == [(5, 1, 1, 1, 1)]
    assert verify(BOTH).json["rows_target"] == 2 * 1101 + 2


def test_a_frozen_schema_stops_at_a_new_member(cli, orders):
    cli(f"{COPY} --key id")
    orders([{"id": 9, "items": [{"sku": "a", "colour": "red"}]}])
    said = cli(f"{COPY} --key id --mode upsert --on-schema-change freeze", code=2).stderr
    assert "orders__items gains the column colour" in said


@pytest.mark.parametrize(
    ("document", "said"),
    [
        ({"a__b": 1, "a": {"b": 2}}, "a__b and a.b would both be the column a__b"),
        ({"m": {"ID": 1, "id": 2}}, "m.ID and m.id would both be"),
        ({"a": {"b": [1]}, "a__b": [2]}, "would both be the table ...__a__b"),
        ({"a": [{"b": [1]}], "a__b": [2]}, "would both be the table ...__a__b"),
        ({"l": [1, {"value": 2}]}, "l[] and l[].value would both be"),
        ({"l": [{"_position": 2}]}, "_position is a member of the items of orders__l"),
        ({"m": {str(n): n for n in range(1001)}}, "give --keep-json m"),
    ],
    ids=["column", "case", "table", "grandchild", "value", "link", "wide"],
)
def test_two_paths_never_share_a_name(cli, orders, document, said):
    orders([document])
    assert said in cli(COPY, code=2).stderr
    assert not Path("out.db").exists()
    cli(f"{COPY} --keep-json {','.join(document)}")


def test_a_child_table_cannot_take_another_streams_place(cli, orders, folder):
    Path("in").mkdir()
    orders(name="in/orders.jsonl")
    orders([{"n": 1}], "in/orders__tags.jsonl")
    said = cli("copy in sqlite:///out.db --nested tables", code=2).stderr
    assert "would both land in orders__tags" in said


def test_long_names_stay_apart_in_postgres(cli, orders, sql, postgres_url):
    long = "k" * 70
    orders([{"id": 1, "a": {f"{long}1": 1, f"{long}2": 2}, f"{long}1": [3], f"{long}2": [4]}])
    cli(f"copy orders.jsonl {postgres_url} --nested tables --key id")
    assert sql(postgres_url, "SELECT * FROM orders") == [(1, 1, 2)]
    children = sql(postgres_url, "SELECT tablename FROM pg_tables WHERE tablename ~ '^orders__k'")
    found = [sql(postgres_url, f"SELECT value FROM {name}") for (name,) in children]
    assert sorted(found) == [[(3,)], [(4,)]]


def test_paths_can_stay_json(cli, orders, rows, sql):
    cli(f"{COPY} --key id --keep-json address.geo,items.taxes --keep-json tags")
    assert tables(sql) == ["orders", "orders__items"]
    assert rows("orders", "address__geo, tags")[0] == ('{"lat":18.52}', '["x","y"]')
    cli(f"{COPY} --key id --max-depth 1 --to shallow")
    assert rows("shallow__items", "taxes")[0] == ('[{"rate":18},{"rate":5}]',)
    assert "did you mean 'items.taxes'" in cli(f"{COPY} --keep-json items.taxs --to x").stderr
    assert "only goes with nested" in cli("copy orders.jsonl o.csv --max-depth 1", code=2).stderr


def test_a_bad_child_sets_its_whole_document_aside(cli, orders, sql, postgres_url):
    copy = f"copy orders.jsonl {postgres_url} --nested tables --key id --mode merge"
    cli(copy)
    bad = {"id": 1, "address": {"city": "Goa"}, "items": [{"sku": "new"}, {"sku": "nul\0"}]}
    orders([bad, ORDERS[1], '{"id": 4, "address": {"city": "A", "city": "B"}}'])
    cli(copy, code=3)
    assert sql(postgres_url, "SELECT id, address__city FROM orders ORDER BY 1") == [
        (1, "Pune"),
        (2, None),
    ]
    assert sql(postgres_url, "SELECT sku FROM orders__items ORDER BY 1") == [("a",), ("b",)]
    assert sql(postgres_url, "SELECT count(*) FROM orders__items__taxes") == [(2,)]
    reasons = str([each["reasons"] for each in cli("rejects list --json").json["rejects"]])
    assert "orders__items: sku" in reasons
    assert "has a key twice" in reasons
    orders([{**bad, "items": [{"sku": "new"}]}, ORDERS[1]])
    assert cli(f"rejects replay --destination {postgres_url} --json").json["rows_written"] == 1
    assert sql(postgres_url, "SELECT sku FROM orders__items") == [("new",)]


def test_a_child_that_breaks_a_check_leaves_no_half_document(cli, orders, sql, rows):
    sql("out.db", "CREATE TABLE orders__items (_parent_id, _position, sku CHECK (sku <> 'b'))")
    cli(f"{COPY} --key id", code=3)
    assert rows("orders", "id") == [(2,), (3,)]
    assert (rows("orders__items", "sku"), rows("orders__tags")) == ([("c",)], [])
    [reject] = cli("rejects list --json").json["rejects"]
    assert (reject["row"]["id"], "orders__items" in reject["reasons"][0]) == ("1", True)


def test_verify_finds_and_repairs_children(cli, orders, sql, rows, verify):
    cli(f"{COPY} --key id --mode merge")
    right = [rows(name) for name in tables(sql)]
    sql(
        "out.db",
        "UPDATE orders__items SET sku = 'edited' WHERE sku = 'c'",
        "DELETE FROM orders__items__taxes WHERE rate = 5",
        "INSERT INTO orders__tags VALUES (2, 1, 'stray'), (99, 1, 'orphan')",
    )
    assert verify(BOTH, code=1).found == (1, 2, 1)
    assert verify(f"{BOTH} --where 'id = 3'", code=1).found == (0, 0, 1)
    assert verify(f"{BOTH} --repair").json["repaired"] == 4
    assert [rows(name) for name in tables(sql)] == right
    sql("out.db", "DROP TABLE orders__items")
    verify(f"{BOTH} --repair")
    assert [rows(name) for name in tables(sql)] == right


def test_a_cursor_notices_a_child_table_that_was_emptied(cli, orders, sql, rows):
    cli(f"{COPY} --key id --cursor id")
    sql("out.db", "DELETE FROM orders__items")
    assert "every row is read again" in cli(f"{COPY} --key id --cursor id").stderr
    assert len(rows("orders__items")) == 3
    sql("out.db", "DROP TABLE orders")
    assert "orders__items has rows and orders has none" in cli(f"{COPY} --key id", code=2).stderr


def test_masks_reach_members_wherever_and_whenever_they_appear(cli, orders, rows, verify):
    first = {"id": 0, "buyer": {"eMail": "a@hush"}, "cards": [{"pan": "hush1", "n": 1}]}
    late = {"id": -1, "to": [{"who": {"e_mail": "b@hush"}}]}
    broken = '{"id": -2, "x": {"e_mail": "c@hush", "n": 1, "n": 2}}'
    orders([*({**first, "id": n} for n in range(1001)), late, broken])
    masks = "--mask e_mail=redact --mask orders__cards.pan=hash"
    cli(f"{COPY} --key id {masks}", code=3)
    assert set(rows("orders", "buyer__eMail")) == {("***",), (None,)}
    assert rows("orders__to", "who__e_mail") == [("***",)]
    assert set(rows("orders__cards", "n")) == {(1,)}
    assert b"hush" not in Path("out.db").read_bytes()
    assert "hush" not in cli("rejects list --json").stdout
    assert verify(f"{BOTH} {masks}", code=1).found == (1, 0, 0)
    assert "no column 'emial'" in cli(f"{COPY} --to other --mask emial=hash", code=2).stderr


def test_parquet_keeps_its_types_in_a_folder_of_tables(cli, folder, verify):
    day, price = dt.date(2024, 2, 29), D("1.10")
    kinds = {"id": pa.int64(), "attrs": pa.map_(pa.string(), pa.int8())}
    kinds["items"] = pa.large_list(pa.struct({"day": pa.date32(), "price": pa.decimal128(5, 2)}))
    documents = [{"id": 1, "attrs": [("k", 1)], "items": [{"day": day, "price": price}]}, {"id": 2}]
    pq.write_table(pa.Table.from_pylist(documents, pa.schema(kinds)), "o.parquet")
    both = "o.parquet out/ --destination-option kind=parquet --nested tables --key id"
    cli(f"copy {both}")
    link = {"_parent_id": 1, "_position": 1}
    assert pq.read_table("out/o__items.parquet").to_pylist() == [link | documents[0]["items"][0]]
    assert pq.read_table("out/o__attrs.parquet").to_pylist() == [link | {"key": "k", "value": 1}]
    verify(both)
    assert "already has rows" in cli(f"copy {both}", code=2).stderr
    assert "commits each table alone" in cli(f"copy {both} --mode append", code=2).stderr
    assert "copy into a folder" in cli("copy o.parquet one.csv --nested tables", code=2).stderr


@pytest.mark.parametrize("mode", ["merge", pytest.param("scd2", marks=pytest.mark.slow)])
def test_captured_changes_of_a_json_column(cli, sql, postgres_url, folder, verify, mode):
    both = f"{postgres_url} sqlite:///out.db --nested tables --cdc"
    now = "WHERE valid_to IS NULL" * (mode == "scd2")
    sql(
        postgres_url,
        "CREATE TABLE t (id int PRIMARY KEY, doc jsonb)",
        """INSERT INTO t SELECT n, '{"l": [1, 2]}' FROM generate_series(1, 3) n""",
    )
    try:
        cli(f"copy {both} --mode {mode}")
        sql(postgres_url, "DELETE FROM t WHERE id = 1", "UPDATE t SET id = 4 WHERE id = 3")
        sql(postgres_url, """UPDATE t SET doc = '{"l": [5], "new": [{"a": true}]}' WHERE id = 2""")
        cli(f"copy {both} --mode {mode}")
        items = f"SELECT _parent_id, value FROM t__doc__l {now} ORDER BY 1, 2"
        assert sql("out.db", items) == [(2, 5), (4, 1), (4, 2)]
        assert sql("out.db", "SELECT _parent_id, a FROM t__doc__new") == [(2, 1)]
        verify(both)
        sql(postgres_url, "TRUNCATE t", """INSERT INTO t VALUES (9, '{"l": [9]}')""")
        cli(f"copy {both} --mode {mode}")
        assert sql("out.db", items) == [(9, 9)]
        assert sql("out.db", f"SELECT * FROM t__doc__new {now}") == []
    finally:
        cli(f"cdc remove {both}")


@pytest.mark.slow
def test_mongodb_values_keep_their_types(cli, sql, mongodb_url, postgres_url, verify):
    import bson
    import pymongo

    at, id = dt.datetime(2024, 2, 29, 1, 2, 3, 4000, dt.UTC), bson.ObjectId()
    item = {"at": at, "price": bson.Decimal128("1.10"), "ref": id, "kg": 0.1, "raw": b"\0"}
    old = {"at": dt.datetime(1900, 1, 1, tzinfo=dt.UTC), "n": 2**62}
    both = f"{mongodb_url} {postgres_url} --nested tables --cdc"
    with pymongo.MongoClient(mongodb_url) as client:
        orders = client.get_database()["orders"]
        orders.insert_many([{"_id": n, "meta": old, "items": [item, item]} for n in (1, 2)])
        cli(f"copy {both}")
        orders.delete_one({"_id": 1})
        orders.update_one({"_id": 2}, {"$pop": {"items": 1}})
        cli(f"copy {both}")
    assert sql(postgres_url, "SELECT * FROM orders") == [(2, *old.values())]
    assert sql(postgres_url, "SELECT * FROM orders__items") == [
        (2, 1, at, D("1.10"), str(id), 0.1, b"\0")
    ]
    verify(both)


def test_a_delete_takes_along_a_list_that_the_snapshot_found_late(cli, sql, postgres_url, folder):
    both = f"{postgres_url} sqlite:///out.db --nested tables --cdc"
    sql(
        postgres_url,
        "CREATE TABLE t (id int PRIMARY KEY, doc jsonb)",
        "INSERT INTO t SELECT n, '{}' FROM generate_series(1, 1000) n",
        """INSERT INTO t VALUES (1001, '{"l": [1]}'), (1002, '{"l": [2]}')""",
    )

    def delete_once(event):
        if isinstance(event, setu.Committed) and not deleted:
            deleted.append(sql(postgres_url, "DELETE FROM t WHERE id = 1001"))

    deleted, registry = [], setu.Registry.discover()
    options = setu.Options(cdc=True, steps=[registry.step("unnest")])
    try:
        with registry.source(postgres_url) as source, registry.sink("sqlite:///out.db") as sink:
            setu.copy(source, sink, options, setu.Host(observe=delete_once))
        assert sql("out.db", "SELECT _parent_id FROM t__doc__l") == [(1002,)]
    finally:
        cli(f"cdc remove {both}")


def test_a_document_may_key_by_a_member_and_hide_a_list(cli, orders, write, sql, rows):
    orders([{"o": {"id": n}, "cards": [{"pan": pan}]} for n, pan in enumerate(["12", "hush-1"])])
    sql("out.db", "CREATE TABLE orders__cards (_parent_o__id, _position, pan INTEGER)")
    write(
        "p.yaml",
        """
        source: orders.jsonl
        destination: sqlite:///out.db
        defaults: {nested: tables, key: o__id, sensitive: cards}
        """,
    )
    cli("validate p.yaml")
    assert "o__id" in cli("preview p.yaml").output
    cli("run p.yaml", code=3)
    assert rows("orders__cards") == [(0, 1, 12)]
    listed = cli("rejects list --json").stdout
    assert ("does not fit" in listed, "hush" in listed) == (True, False)


def test_a_drop_folder_loads_each_files_documents_once(cli, orders, rows):
    Path("drop").mkdir()
    copy = "copy 'drop/*' sqlite:///out.db --to t --new-files --nested tables"
    for day, document in enumerate([{"l": [1]}, {"l": [2], "m": [{"n": 3}]}]):
        orders([{"day": day, **document}], f"drop/{day}.jsonl")
        os.utime(f"drop/{day}.jsonl", (day + 1, day + 1))
        cli(copy)
    assert (rows("t__l", "value"), rows("t__m", "n")) == ([(1,), (2,)], [(3,)])


def test_python_values_are_nested_by_a_keyword(folder, rows):
    documents = ({"id": n, "l": [{"p": D("0.10") * n}]} for n in (1, 2))
    setu.copy(documents, "sqlite:///out.db", to="t", key="id", nested="tables")
    assert rows("t__l") == [(1, 1, "0.10"), (2, 1, "0.20")]


def test_what_a_crashed_run_staged_for_a_late_list_is_not_kept(orders, write, observed, cli):
    orders([*({"n": n} for n in range(1000)), {"n": -1, "late": [1]}, {"n": -2}])
    write(
        "p.yaml",
        """
        source: orders.jsonl
        destination: {kind: parquet, path: out/}
        defaults: {nested: tables, mode: overwrite}
        batch_rows: 1000
        commit_seconds: 0
        """,
    )

    def crash(event):
        if isinstance(event, setu.Committed) and event.state.rows_written > 1000:
            raise setu.FatalError("crashed")

    with pytest.raises(setu.FatalError, match="crashed"):
        observed(crash)
    cli("run p.yaml")
    assert pq.read_table("out/orders__late.parquet")["value"].to_pylist() == [1]


def test_documents_with_only_empty_values_are_still_rows(cli, orders, rows, verify):
    orders([{"l": [], "o": {}}] * 2)
    cli(COPY)
    assert rows("orders", "l") == [(None,), (None,)]
    verify(BOTH)


def test_a_key_may_be_named_like_the_links(cli, orders, rows):
    orders([{"position": 7, "id": 8, "_id": 9, "l": [{"m": [5]}]}])
    cli(f"{COPY} --key position,id,_id")
    links = "_parent__position, _parent_id, _parent__id, _parent_position, _position"
    assert rows("orders__l__m", links) == [(7, 8, 9, 1, 1)]
