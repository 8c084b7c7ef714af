import datetime as dt
import json
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import setu

quick = settings(max_examples=30)
text = st.text(st.characters(codec="utf-8"), max_size=8)


def integers(kind):
    signed = pa.types.is_signed_integer(kind)
    return st.integers(-signed * 2 ** (kind.bit_width - 1), 2 ** (kind.bit_width - signed) - 1)


def decimals(kind):
    top = 10**kind.precision - 1
    return st.integers(-top, top).map(lambda n: Decimal(f"{n}e{-kind.scale}"))


NUMBERS = {
    **{kind: integers(kind) for kind in (pa.int8(), pa.int32(), pa.int64(), pa.uint64())},
    **{
        kind: decimals(kind)
        for kind in (pa.decimal128(5, 2), pa.decimal128(38, 20), pa.decimal256(50, 10))
    },
    pa.float64(): st.floats(allow_nan=False),
}
VALUES = NUMBERS | {
    pa.bool_(): st.booleans(),
    pa.string(): text,
    pa.binary(): st.binary(max_size=8),
    pa.date32(): st.dates(),
    pa.time64("us"): st.times(),
    pa.timestamp("us"): st.datetimes(),
    pa.timestamp("us", "UTC"): st.datetimes(timezones=st.just(dt.UTC)),
    pa.duration("us"): st.timedeltas(dt.timedelta(-9999), dt.timedelta(9999)),
    pa.map_(pa.string(), pa.bool_()): st.dictionaries(text, st.booleans(), max_size=2),
    pa.list_(pa.string()): st.lists(st.none() | text, max_size=3),
    pa.struct({"a b": pa.decimal128(5, 2), '"': pa.string()}): st.fixed_dictionaries(
        {"a b": st.none() | decimals(pa.decimal128(5, 2)), '"': text}
    ),
}


def arrays(kind):
    return st.lists(st.none() | VALUES[kind], max_size=6).map(lambda v: pa.array(v, kind))


def as_number(value):
    return None if value is None else Decimal(repr(value) if isinstance(value, float) else value)


@pytest.mark.parametrize("kind", VALUES, ids=str)
@quick
@given(data=st.data())
def test_canonical_text_reads_back_as_the_same_value(kind, data):
    array = data.draw(arrays(kind))
    back, misfits = setu.fit(setu.to_text(array), kind)
    assert (back.to_pylist(), misfits) == (array.to_pylist(), [])


@settings(max_examples=300)
@given(st.sampled_from(list(NUMBERS)).flatmap(arrays), st.sampled_from(list(NUMBERS)))
def test_a_number_fits_unchanged_or_is_reported(array, kind):
    fitted, misfits = setu.fit(array, kind)
    expected = [None if i in misfits else as_number(v) for i, v in enumerate(array.to_pylist())]
    assert list(map(as_number, fitted.to_pylist())) == expected


@settings(max_examples=200)
@given(st.sampled_from(list(VALUES)).flatmap(arrays), st.sampled_from(list(VALUES)).flatmap(arrays))
def test_a_widened_type_holds_the_values_of_both(a, b):
    wide = setu.widen(pa.field("x", a.type), pa.field("x", b.type)).type
    assert [setu.fit(array, wide)[1] for array in (a, b)] == [[], []]


@quick
@given(st.lists(st.none() | text, max_size=5))
def test_json_text_parses_to_the_same_strings(values):
    documents = setu.to_json(pa.array(values, pa.string())).to_pylist()
    assert list(map(json.loads, documents)) == values


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        ("007", pa.int64()),
        ("1.239", pa.decimal128(10, 2)),
        (2**53 + 1, pa.float64()),
        (300, pa.int8()),
        (dt.datetime(2020, 1, 1, 0, 0, 0, 1), pa.timestamp("ms")),
        (dt.datetime(2020, 1, 1), pa.timestamp("us", "UTC")),
        (dt.datetime(2020, 1, 1, 12), pa.date32()),
    ],
)
def test_a_value_that_would_change_does_not_fit(value, kind):
    assert setu.fit(pa.array([None, value]), kind)[1] == [1]


def test_rows_keep_big_numbers_mixed_types_and_late_keys():
    data = setu.from_rows(
        [{"n": 10**30, "mixed": 1}, {"n": 1, "mixed": "a", "late": {"x": Decimal("0.10")}}]
    )
    assert setu.text_rows(data) == [
        {"n": str(10**30), "mixed": "1", "late": None},
        {"n": "1", "mixed": "a", "late": '{"x":0.10}'},
    ]
    assert [setu.logical_type(field) for field in data.schema] == ["decimal", None, "json"]


@pytest.mark.parametrize(
    ("kind", "ticks", "spelled"),
    [
        (pa.timestamp("s"), 1_700_000_000_000, "55840-11-08 22:13:20"),
        (pa.timestamp("ms", "UTC"), 2**63 - 1, "292278994-08-17 07:12:55.807Z"),
        (pa.timestamp("us"), -(2**63), "-290308-12-21 19:59:05.224192"),
        (pa.date32(), 2**31 - 1, "5881580-07-11"),
        (pa.date32(), -800_000, "-0221-09-04"),
    ],
)
def test_a_far_year_is_written_out_and_reads_back(kind, ticks, spelled):
    array = pa.array([None, ticks, 0], kind)
    assert setu.to_text(array).to_pylist()[:2] == [None, spelled]
    assert setu.fit(setu.to_text(array), kind) == (array, [])


@quick
@given(st.sampled_from(["s", "ms", "us"]), st.lists(integers(pa.int64()), max_size=4))
def test_every_timestamp_reads_back_from_its_text(unit, ticks):
    array = pa.array(ticks, pa.timestamp(unit))
    assert setu.fit(setu.to_text(array), array.type) == (array, [])


def test_a_time_past_the_day_is_written_out_and_a_far_year_fits_no_finer_type():
    times = pa.array([86_400, -1], pa.int32()).view(pa.time32("s"))
    assert setu.to_text(times).to_pylist() == ["24:00:00", "-00:00:01"]
    texts = pa.array(["55840-11-08 22:13:20", "55841-02-29 00:00:00", "2020-01-01 00:00:00"])
    assert setu.fit(texts, pa.timestamp("ns"))[1] == [0, 1]
