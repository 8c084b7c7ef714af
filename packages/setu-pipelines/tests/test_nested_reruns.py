"""Child tables through later runs that have other rows or options."""

import pytest

import setu
from setu_lake.sink import LakeSink

ORDER = {"id": 1, "to": {"city": "Pune"}, "items": [{"sku": "a", "tags": ["x"]}]}


@pytest.fixture
def copy(folder):
    def run(rows, destination="sqlite:///out.db", **keywords):
        keywords = {"to": "t", "key": "id", "mode": "upsert", "nested": "tables"} | keywords
        return setu.copy(rows, destination, **keywords)

    return run


@pytest.mark.parametrize(
    "how",
    [
        {"mode": "overwrite"},
        {"mode": "overwrite", "key": None},
        {"mode": "merge", "allow_empty": True},
    ],
)
def test_no_rows_empty_the_children_too(copy, sql, how):
    copy([ORDER], **how)
    copy([], **how)
    assert [sql("out.db", f"SELECT * FROM {name}") for name in ("t", "t__items")] == [[], []]
    copy([ORDER], **how)
    assert sql("out.db", "SELECT sku FROM t__items") == [("a",)]


@pytest.mark.parametrize("nested", [None, "tables"])
def test_an_empty_file_has_no_key_column_and_is_still_copied(copy, sql, write, nested):
    write("empty.jsonl", "")
    copy([ORDER], nested=nested)
    copy("empty.jsonl", nested=nested)
    assert sql("out.db", "SELECT id FROM t") == [(1,)]
    copy("empty.jsonl", nested=nested, mode="overwrite")
    assert sql("out.db", "SELECT id FROM t") == []


@pytest.mark.parametrize("kept", [{"keep_json": ["to", "items.tags"]}, {"max_depth": 1}])
def test_what_is_now_kept_as_json_leaves_no_old_values(copy, sql, kept):
    copy([ORDER])
    copy([{"id": 1, "to": {"city": "Goa"}, "items": [{"tags": ["y"]}]}], **kept)
    assert sql("out.db", "SELECT to__city FROM t") == [("Goa" if "max_depth" in kept else None,)]
    assert sql("out.db", "SELECT tags FROM t__items") == [('["y"]',)]
    assert sql("out.db", "SELECT * FROM t__items__tags") == []


def test_two_paths_of_two_runs_never_share_a_name(copy, sql):
    copy([{"id": 1, "a__b": 5}])
    with pytest.raises(setu.ConfigError, match=r"a__b and a\.b would both be"):
        copy([{"id": 2, "a": {"b": 6}}])
    copy([{"id": 2, "a": {"b": 6}}], keep_json="a")
    assert sql("out.db", "SELECT a__b, a FROM t ORDER BY id") == [(5, None), (None, '{"b":6}')]


def test_another_table_with_a_child_s_name_is_never_replaced(copy, sql):
    sql("out.db", "CREATE TABLE t__items (sku TEXT)", "INSERT INTO t__items VALUES ('mine')")
    with pytest.raises(setu.ConfigError, match="t__items has rows, and is no child table"):
        copy([ORDER], mode="overwrite")
    assert sql("out.db", "SELECT * FROM t__items") == [("mine",)]


@pytest.mark.parametrize("kind", ["delta", pytest.param("iceberg", marks=pytest.mark.slow)])
def test_lake_tables_are_loaded_and_replaced(copy, kind):
    def skus():
        rows = setu.read("lake/", "t__items", source_options={"kind": kind}).read_all()
        return sorted(rows["sku"].to_pylist())

    lake = {"destination": "lake/", "destination_options": {"kind": kind}}
    copy([ORDER, {"id": 2, "items": [{"sku": "b"}]}], **lake)
    copy([{"id": 1, "items": [{"sku": "c"}]}], **lake)
    assert skus() == ["b", "c"]
    copy([{"id": 3, "items": [{"sku": "d"}]}], **lake, mode="overwrite")
    assert skus() == ["d"]


def test_other_rows_wait_for_an_upsert_that_died_between_its_tables(copy, monkeypatch):
    def finalize(sink, request, real=LakeSink.finalize):
        if request.target.stream.name == "t":
            raise setu.FatalError("died")
        real(sink, request)

    lake = {"destination": "lake/", "destination_options": {"kind": "delta"}}
    with monkeypatch.context() as patch:
        patch.setattr(LakeSink, "finalize", finalize)
        with pytest.raises(setu.FatalError, match="died"):
            copy([{"id": 1, "l": [1]}], **lake)
    with pytest.raises(setu.ConfigError, match="children without their parents"):
        copy([{"id": 2, "l": [2]}], **lake)
    for n in 1, 2:
        copy([{"id": n, "l": [n]}], **lake)
    for name, column in ("t", "id"), ("t__l", "_parent_id"):
        rows = setu.read("lake/", name, source_options={"kind": "delta"}).read_all()
        assert sorted(rows[column].to_pylist()) == [1, 2]


def test_a_new_key_needs_new_child_tables(copy, sql):
    rows = [{"id": 1, "code": 5, "l": [1]}]
    copy(rows)
    with pytest.raises(setu.ConfigError, match="t__l was written with another key; drop it"):
        copy(rows, key="code", mode="overwrite")
    sql("out.db", "DROP TABLE t__l")
    copy(rows, key="code", mode="overwrite")
    assert sql("out.db", "SELECT _parent_code, value FROM t__l") == [(5, 1)]


MOVED = {"id": 1, "to": {"city": "Goa"}, "items": []}


@pytest.mark.parametrize("mode", ["upsert", "merge"])
def test_nesting_a_flat_table_waits_for_a_full_refresh(copy, sql, mode):
    copy([ORDER], nested=None)
    with pytest.raises(setu.ConfigError, match="holds to, items whole.*full_refresh=True"):
        copy([MOVED], mode=mode)
    copy([ORDER], mode=mode, full_refresh=True)
    copy([MOVED], mode=mode)
    assert sql("out.db", 'SELECT "to", items, to__city FROM t') == [(None, None, "Goa")]


def test_flattening_waits_until_nothing_would_be_stale(copy, sql):
    copy([ORDER])
    for how in {}, {"mode": "overwrite"}:
        with pytest.raises(setu.ConfigError, match="stale.*drop t__items, t__items__tags"):
            copy([MOVED], nested=None, **how)
    sql("out.db", "DROP TABLE t__items", "DROP TABLE t__items__tags")
    with pytest.raises(setu.ConfigError, match="its columns stale.*full_refresh=True"):
        copy([MOVED], nested=None)
    copy([ORDER], nested=None, full_refresh=True)
    copy([MOVED], nested=None)
    assert sql("out.db", 'SELECT "to", to__city FROM t') == [('{"city":"Goa"}', None)]
    with pytest.raises(setu.ConfigError, match="whole"):
        copy([ORDER])


def test_child_tables_do_not_outlive_a_dropped_parent_unseen(copy, sql):
    copy([ORDER])
    sql("out.db", "DROP TABLE t")
    with pytest.raises(setu.ConfigError, match="child tables stale"):
        copy([MOVED], nested=None)


def test_a_list_may_be_left_out_only_where_its_parents_stay(copy, sql):
    copy([ORDER])
    copy([{"id": 1, "note": "x"}], nested=None)
    with pytest.raises(setu.ConfigError, match="copy those lists too, or drop t__items"):
        copy([ORDER | {"id": 2}], mode="merge", select=["id", "to"])
    assert sql("out.db", "SELECT id, to__city, note FROM t") == [(1, "Pune", "x")]


def test_a_folder_of_nested_files_is_not_half_replaced(copy):
    how = {"destination": "lake/", "mode": "overwrite"}
    copy([ORDER], **how)
    with pytest.raises(setu.ConfigError, match="child tables stale"):
        copy([MOVED], nested=None, **how)
