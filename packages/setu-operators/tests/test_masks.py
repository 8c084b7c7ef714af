"""Each method gives values that fit their column, and the keyed ones keep values apart."""

import datetime as dt
import random
import re
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest

import setu

REGISTRY = setu.Registry.discover()


def masked(values, how, type=None, native=None, key="k", logical=None):
    array = pa.array(values, type)
    field = setu.column("c", array.type, native=native and ("postgres", native), logical=logical)
    how = {"keep_type": True} | (how if isinstance(how, dict) else {"method": how})
    with REGISTRY.step("mask", columns={"c": how}, key=key).operator() as mask:
        output = mask.prepare(setu.Stream("t", pa.schema([field]))).stream
        done = mask.process(pa.record_batch([array], schema=pa.schema([field])))
    assert output.schema.field("c").equals(field, check_metadata=True)
    assert not done.refused
    return done.data["c"].to_pylist()


def texts(count, length):
    chance = random.Random(length)
    made = (
        "".join(chance.choices("abAB019 -.", k=chance.randint(2, length))) for _ in range(count)
    )
    return sorted({text for text in made if re.search(r"\w", text)})


@pytest.mark.parametrize("length", [2, 8, 17, 20, 25, 80])
@pytest.mark.parametrize("method", ["hash", "fake_email", "fake_name", "fake_phone"])
def test_a_keyed_text_fits_and_stays_unique(method, length):
    length = max(length, 17) if method == "fake_email" else length
    values, native = texts(200, length), f"character varying({length})"
    how = {"method": method, "unique": method == "fake_name"}
    made = masked([*values, None], how, native=native)
    assert made.pop() is None
    assert len(set(made)) == len(values)
    assert max(map(len, made)) <= length
    assert not [value for value, mask in zip(values, made, strict=True) if value == mask]
    assert masked(values[::-1], how, native=native) == made[::-1]
    assert masked(values, how, native=native, key="other") != made


@pytest.mark.parametrize("type", [pa.int8(), pa.uint8()], ids=str)
def test_a_hashed_integer_is_another_of_its_type_whatever_its_width(type):
    every = list(range(-128, 128) if type == pa.int8() else range(256))
    made = masked(every, "hash", type)
    assert sorted(made) == every
    assert [n for n, mask in zip(every, made, strict=True) if n == mask] == [0]
    assert masked(every, "hash", pa.int64()) == made == masked(every, "hash", pa.decimal128(3))


def test_hashes_of_other_types_are_distinct_values_of_those_types():
    cents = [Decimal(n).scaleb(-2) for n in range(-300, 300)]
    assert len(set(masked(cents, "hash", pa.decimal128(3, 2)))) == 600
    assert len(set(masked([2**63 - 1, -(2**63), 2**31], "hash"))) == 3
    assert [len(each) for each in masked([b"", b"ab", bytes(40)], "hash")] == [0, 2, 40]
    [made] = masked([str(uuid.UUID(int=1))], "hash", native="uuid", logical="uuid")
    assert uuid.UUID(made).version == 4


def test_shift_moves_each_day_to_another_nearby_and_keeps_the_time():
    days = [dt.datetime(1969, 6, 1, 9, 30, tzinfo=dt.UTC) + dt.timedelta(n) for n in range(400)]
    made = masked(days, {"method": "shift", "days": 30})
    moves = {new - old for old, new in zip(days, made, strict=True)}
    assert len(set(made)) == len(days)
    assert len(moves) > 30
    assert moves <= {dt.timedelta(n) for n in range(-30, 31) if n}
    assert (
        masked([day.date() for day in days], {"method": "shift", "days": 30})[0] == made[0].date()
    )
    ordered = masked(days, {"method": "shift", "keep_order": True})
    [move] = {new - old for old, new in zip(days, ordered, strict=True)}
    assert -90 <= move.days < 0
    assert masked([dt.date.max], "shift") == [dt.date.max]


@pytest.mark.parametrize(
    ("value", "blank"),
    [
        (7, 0),
        (1.5, 0),
        (Decimal("1.50"), 0),
        (True, False),
        (dt.date(1990, 5, 6), dt.date(2000, 1, 1)),
        (dt.datetime(1990, 5, 6, tzinfo=dt.UTC), dt.datetime(2000, 1, 1, tzinfo=dt.UTC)),
        (dt.time(9), dt.time(0)),
        (dt.timedelta(1), dt.timedelta(0)),
        (b"secret", b""),
        ([1], []),
    ],
    ids=repr,
)
def test_redact_has_a_blank_of_each_type(value, blank):
    assert masked([value, None], "redact") == [blank, None]


def test_redact_and_partial_fit_a_short_column():
    assert masked(["ab"], "redact", native="character(2)") == ["**"]
    assert masked(["abcd"], {"method": "partial", "keep": 2}, native="character(4)") == ["**cd"]


def test_what_a_key_gives_never_changes():
    methods = {"fake_email": "a@b.org", "fake_name": "Jo Doe", "fake_phone": "+44 20 7946 0018"}
    made = [masked([value], how)[0] for how, value in (methods | {"shift": "1990-01-01"}).items()]
    assert [*made, *masked([12345], "hash")] == [
        "zoe.iyer.ste6q20myq@example.com",
        "Omar Reed",
        "+46 42 0487 2433",
        "1989-11-26",
        22418,
    ]
