import random
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

import setu
from setu_pipelines.compare import long_values
from setu_pipelines.compare.columns import Columns, key_of
from setu_pipelines.verify import unmatched

NOON = datetime(2024, 1, 2, 12)


def json(text):
    return setu.column("v", pa.string(), logical="json"), pa.array([text])


def spelled(ours, theirs, respells=()):
    def batch(value):
        if not isinstance(value, tuple):
            array = value if isinstance(value, pa.Array) else pa.array([value])
            value = pa.field("v", array.type), array
        return pa.record_batch([value[1]], schema=pa.schema([value[0]]))

    one, two = batch(ours), batch(theirs)
    columns = Columns(one.schema, two.schema, (), respells)
    return columns.rows(one, True)[0].as_py(), columns.rows(two, False)[0].as_py()


@pytest.mark.parametrize(
    ("ours", "same", "other"),
    [
        (Decimal("1.50"), 1.5, 1.51),
        (Decimal("100.00"), 100, 1),
        (Decimal("0.00"), -0.0, None),
        (7, "7.0", "007"),
        (2**53 + 1, Decimal(2**53 + 1), float(2**53)),
        (1e30, "1" + "0" * 30, "1e31"),
        (float("nan"), "NaN", None),
        (pa.array([0.1], pa.float32()), 0.10000000149011612, 0.1000000015),
        (True, 1, 2),
        ("1.50", "1.50", "1.5"),
        ("a", "a", "a "),
        ("", "", None),
        (None, None, "\x1e"),
        (date(2024, 1, 2), datetime(2024, 1, 2, tzinfo=UTC), NOON),
        (NOON, "2024-01-02T12:00", "2024-01-02 12:00:00.000001"),
        (NOON.replace(tzinfo=UTC), "2024-01-02 17:30:00+05:30", "2024-01-02 12:00:00+00:30"),
        (time(1, 2, 3), timedelta(seconds=3723), timedelta(days=1, seconds=3723)),
        (timedelta(hours=-26), "-1 days -02:00:00", "-1 days +02:00:00"),
        (b"\0", "\\x00", "\\x"),
        (json('{"b": 1.0, "a": []}'), '{"a":[],"b":1}', '{"a":[],"b":"1"}'),
        (json("null"), "null", None),
        ([1, None], "{1,NULL}", "{NULL,1}"),
        (["NULL"], '{"NULL"}', "{NULL}"),
    ],
)
def test_values_are_equal_by_value_and_only_then(ours, same, other):
    assert len(set(spelled(ours, same))) == 1
    assert len(set(spelled(ours, other))) == 2


def test_numbers_keep_their_value_in_every_spelling():
    rng = random.Random(1)
    for _ in range(200):
        value = Decimal(rng.randint(-(10**9), 10**9) * 10 ** rng.randint(0, 3)).scaleb(
            -rng.randint(0, 12)
        )
        for other in float(value), f"{value:E}", f"{value:f}":
            ours, theirs = spelled(value, other)
            assert ours == theirs
            assert Decimal(ours) == value


def test_text_cannot_move_between_columns():
    rng = random.Random(2)
    cells = [None, *("".join(rng.choices("a1\x1c\x1d\x1e\x1f", k=n % 4)) for n in range(40))]
    rows = [{name: rng.choice(cells) for name in "kab"} for _ in range(500)]
    data = pa.RecordBatch.from_pylist(rows)
    columns = Columns(data.schema, data.schema, ["k"], ())
    assert [columns.values(row) for row in columns.rows(data, True).to_pylist()] == rows


def test_a_mark_is_found_at_either_end_of_a_long_slice():
    data = pa.record_batch({"a": ["\x1f", *["plain" * 100] * 300, "\x1f"], "b": ["b"] * 302})
    columns = Columns(data.schema, data.schema, [], ())
    for part in data[1:], data[:-1], data[-1:]:
        rows = columns.rows(part, True).to_pylist()
        assert [columns.values(row) for row in rows] == part.to_pylist()


@pytest.mark.parametrize("keep", [False, True])
def test_rows_past_the_memory_limit_are_compared_on_disk(monkeypatch, keep):
    monkeypatch.setattr(unmatched, "MEMORY", 2000)
    monkeypatch.setattr(unmatched, "_BITS", 2)
    rng = random.Random(3)
    rows = [
        (f"{rng.randrange(900)}\x1d{rng.randrange(2)}", rng.choice((1, -1))) for _ in range(3000)
    ]
    expected, found, seen = Counter(), Counter(), set()
    with unmatched.UnmatchedRows(keep) as left:
        for start in range(0, len(rows), 50):
            left.add(pa.table(list(zip(*rows[start : start + 50], strict=True)), ["row", "n"]))
        for group in left.groups():
            keys = set(map(key_of, group["row"].to_pylist()))
            assert group.nbytes <= 2000
            assert not keys & seen
            seen |= keys
            for each in group.to_pylist():
                found[each["row"]] += each["n"]
    for row, n in rows:
        expected[row] += n
    assert found == expected


@pytest.mark.parametrize("size", [7, 8, 9, 3 << 19])
def test_huge_values_are_abridged_and_still_differ_in_their_last_byte(monkeypatch, size):
    monkeypatch.setattr(long_values, "LONGEST", 18)
    values = [b"a", None, b"\1" * size, b"\1" * (size - 1) + b"\2", b""]
    texts = [None if value is None else f"\\x{value.hex()}" for value in values]
    ours, theirs = (pa.record_batch({"v": each})[1:] for each in (values, texts))
    columns = Columns(ours.schema, theirs.schema, (), ())
    rows = columns.rows(ours, True).to_pylist()
    assert rows == columns.rows(theirs, False).to_pylist()
    assert len(set(rows)) == 4
    assert max(map(len, rows)) < 200
    assert (rows[1] == texts[2]) == (size <= 8)


def test_a_huge_key_stays_whole(monkeypatch):
    monkeypatch.setattr(long_values, "LONGEST", 18)
    data = pa.record_batch({"k": ["é" * 100], "v": ["é" * 100]})
    columns = Columns(data.schema, data.schema, ["k"], ())
    values = columns.values(columns.rows(data, True)[0].as_py())
    assert values["k"] == "é" * 100
    assert values["v"].startswith("é" * 9 + "... (SHA-256")
