"""Types that a format lacks, and tables that evolve."""

import datetime as dt
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest

import setu
from setu_conformance.memory import Feed
from setu_lake.write.events import event_schema

NANO = 1_700_000_000_123_456_789
WIDE = Decimal("1" * 50 + ".25")
INTERVAL = pa.month_day_nano_interval()
# The values as given, and the first of them as another engine sees it.
FORMS = {
    "int8": (pa.array([-128, 127], pa.int8()), -128),
    "uint8": (pa.array([255, 0], pa.uint8()), 255),
    "uint16": (pa.array([65_535, 0], pa.uint16()), 65_535),
    "uint32": (pa.array([2**32 - 1, 0], pa.uint32()), 2**32 - 1),
    "uint64": (pa.array([2**64 - 1, 0], pa.uint64()), Decimal(2**64 - 1)),
    "float16": (pa.array([1.5, 0.1], pa.float32()).cast(pa.float16()), 1.5),
    "wide": (pa.array([WIDE, Decimal("-0.01")], pa.decimal256(60, 2)), str(WIDE)),
    "narrow256": (pa.array([Decimal("1.25"), None], pa.decimal256(9, 2)), Decimal("1.25")),
    "hundreds": (pa.array([Decimal("1200"), None], pa.decimal128(4, -2)), Decimal(1200)),
    "tiny": (
        pa.array([12, None], pa.decimal128(2, 0)).view(pa.decimal128(2, 5)),
        Decimal("0.00012"),
    ),
    "seconds": (pa.array([1, -1], pa.timestamp("s")), dt.datetime(1970, 1, 1, 0, 0, 1)),
    "whole_ns": (pa.array([1000, None], pa.timestamp("ns")), dt.datetime(1970, 1, 1, 0, 0, 0, 1)),
    "zoned": (
        pa.array([0, 1], pa.timestamp("ms", "Asia/Kolkata")),
        dt.datetime.fromtimestamp(0, dt.UTC),
    ),
    "far": (pa.array([0, 2**62], pa.timestamp("us")), dt.datetime(1970, 1, 1)),
    "date64": (pa.array([86_400_000, None], pa.date64()), dt.date(1970, 1, 2)),
    "duration": (pa.array([1500, -1], pa.duration("ms")), "PT1.500S"),
    "interval": (pa.array([(1, -2, 3), None], INTERVAL), "P1M-2DT0.000000003S"),
    "uuid": (pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()), str(uuid.UUID(int=1))),
    "fixed": (pa.array([b"ab", None], pa.binary(2)), b"ab"),
    "nothing": (pa.array([[None], []], pa.list_(pa.null())), [None]),
    "list": (
        pa.array([[2**64 - 1, None], None], pa.list_(pa.uint64())),
        [Decimal(2**64 - 1), None],
    ),
    "struct": (
        pa.array(
            [{"a": [(0, 1, 0)], "b": 1}, None],
            pa.struct({"a": pa.list_(INTERVAL), "b": pa.uint8()}),
        ),
        {"a": ["P0M1DT0.000000000S"], "b": 1},
    ),
    "map": (pa.array([[(7, 5)], []], pa.map_(pa.uint8(), pa.duration("s"))), [(7, "PT5S")]),
}


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_every_type_has_its_stated_form_and_reads_back_as_it_was(lake, mode):
    given = pa.table({"id": [1, 2], **{name: values for name, (values, _) in FORMS.items()}})
    given = given.append_column("time", pa.array([1, 86_399_999], pa.time32("ms")))
    for name, logical, text in ("doc", "json", '{"a": 1.10}'), ("any", "decimal", "1e400"):
        given = given.append_column(setu.column(name, pa.string(), logical=logical), [[text, None]])
    for _ in range(1 + (mode == "upsert")):
        assert lake.copy(given, mode=mode, key=["id"]).rows_written == 2
    [first] = lake.rows("WHERE id = 1")
    assert {name: first[name] for name in FORMS} == {
        name: form for name, (_, form) in FORMS.items()
    }
    assert lake.read_back().equals(given, check_metadata=True)
    assert len(lake.stored_files()) == 1, "equal rows are not written again"


def test_layouts_in_memory_make_no_difference(lake):
    given = {
        "id": [1],
        "coded": pa.array(["a"]).dictionary_encode(),
        "view": pa.array(["b"], pa.string_view()),
        "pair": pa.array([[1, 2]], pa.list_(pa.int8(), 2)),
        "large": pa.array([[b"c"]], pa.large_list(pa.large_binary())),
    }
    lake.copy(given)
    assert lake.rows() == [{"id": 1, "coded": "a", "view": "b", "pair": [1, 2], "large": [b"c"]}]


def test_nanoseconds_are_rejected_until_they_are_kept_as_text(lake):
    kind = pa.timestamp("ns", "UTC")
    given = pa.table(
        {
            "id": [1, 2, 3],
            "at": pa.array([1000, NANO, 0], kind),
            "inner": pa.array(
                [[{"t": 0}], [], [{"t": 0}, {"t": 1}]], pa.list_(pa.struct({"t": kind}))
            ),
        }
    )
    assert lake.copy(given, key=["id"], mode="upsert", max_rejects=2).rows_quarantined == 2
    assert lake.ids() == [1]
    assert all("nanoseconds=text" in each.reasons[0] for each in lake.rejects)
    lake.copy(given[1:], key=["id"], mode="upsert", sink={"nanoseconds": "text"})
    assert lake.rows()[1]["at"] == "2023-11-14 22:13:20.123456789Z"
    lake.copy(given[1:], key=["id"], mode="upsert")
    assert lake.read_back() == given


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_wider_types_and_new_columns_evolve_the_table(lake, mode):
    naive, cents = dt.datetime(2024, 1, 2, 3), Decimal("1.25")
    old = {
        "id": pa.array([1], pa.int32()),
        "price": pa.array([cents], pa.decimal128(4, 2)),
        "day": [naive.date()],
        "code": [7],
        "late": pa.nulls(1),
        "inner": [{"a": 1}],
    }
    new = {
        "id": [2**40],
        "price": pa.array([Decimal("0.001")], pa.decimal128(3, 3)),
        "day": [naive],
        "code": ["007"],
        "late": [True],
        "inner": [{"a": 2, "b": "x"}],
        "added": pa.array([2**63], pa.uint64()),
    }
    lake.copy(old, key=["id"], mode=mode)
    lake.copy(new, key=["id"], mode=mode)
    midnight = naive.replace(hour=0)
    assert [list(row.values()) for row in lake.rows()] == [
        [1, cents, midnight, "7", None, {"a": 1, "b": None}, None],
        [2**40, Decimal("0.001"), naive, "007", True, {"a": 2, "b": "x"}, 2**63],
    ]


def test_a_key_that_is_stored_as_text_still_matches_when_its_type_widens(lake):
    for unit, ticks, label in ("s", 1, "old"), ("ms", 1000, "new"):
        lake.copy({"id": pa.array([ticks], pa.duration(unit)), "v": [label]}, ["id"], mode="upsert")
    assert lake.rows() == [{"id": "PT1.000S", "v": "new"}]


def test_a_decimal_key_never_widens_to_text(lake):
    lake.copy({"id": pa.array([Decimal("1.10")]), "v": ["old"]}, ["id"], mode="upsert")
    stats = lake.copy({"id": ["1.1", "x"], "v": ["new", "no number"]}, ["id"], mode="upsert")
    assert (lake.rows(), stats.rows_quarantined) == ([{"id": Decimal("1.10"), "v": "new"}], 1)


def test_a_new_column_rewrites_no_file(lake):
    lake.copy({"id": [1]})
    before = lake.stored_files()
    lake.copy({"ID": [2], "at": [dt.datetime(2024, 1, 1)]}, mode="append")
    assert before < {file.path for file in lake.files()}
    assert lake.rows() == [{"id": 1, "at": None}, {"id": 2, "at": dt.datetime(2024, 1, 1)}]


def test_an_overwrite_shows_its_new_types_only_with_its_rows(lake):
    lake.copy({"id": pa.array([1], pa.int32())})
    rows = pa.record_batch({"id": [2**40, 2], "at": [dt.datetime(2024, 1, 1)] * 2})
    settings = {"mode": "overwrite", "batch_rows": 1, "commit_seconds": 0}
    with pytest.raises(setu.FatalError):
        lake.copy(Feed("t", [rows], (), fails_at=1), **settings)
    assert lake.rows() == [{"id": 1}]
    assert lake.copy(Feed("t", [rows], ()), **settings).rows_read == 1
    assert lake.ids() == [2, 2**40]


def test_a_numeric_cursor_that_is_stored_as_text_compares_as_a_number(lake):
    field = setu.column("seq", pa.string(), logical="decimal")
    given = pa.table({"id": [1, 1], "v": ["high", "low"]}).append_column(field, [["10", "9"]])
    with lake.writing(given.schema, "upsert", changes=False, cursor="seq") as (
        sink,
        target,
        writer,
    ):
        writer.write(setu.Batch(given.to_batches()[0]))
        writer.commit(None)
        sink.finalize(setu.FinalizeRequest(target=target))
    assert [row["v"] for row in lake.rows()] == ["high"]


def test_a_partition_column_takes_no_type_that_leaves_the_table_unreadable(lake):
    lake.copy({"id": [1], "p": [dt.date(2020, 1, 1)]}, sink={"partition_by": "p"})
    with pytest.raises(setu.ConfigError, match="p partitions the table"):
        lake.copy({"id": [2], "p": [dt.datetime(2020, 1, 1, 5)]}, mode="append")
    assert lake.rows() == [{"id": 1, "p": dt.date(2020, 1, 1)}]


def test_fields_that_differ_only_in_case_are_refused(lake):
    lake.copy({"id": [1], "s": [[{"a": 1}]]})
    with pytest.raises(setu.ConfigError, match="s: its fields 'a' and 'A' would collide"):
        lake.copy({"id": [2], "s": [[{"A": 2}]]}, mode="append")
    assert lake.rows() == [{"id": 1, "s": [{"a": 1}]}]


def test_rows_are_never_taken_for_staged_events(lake):
    names = event_schema(pa.schema({"id": pa.int64()})).names
    with pytest.raises(setu.ConfigError, match="would collide"):
        lake.copy({name: [2] for name in names}, sink={"sort_by": "id"})
