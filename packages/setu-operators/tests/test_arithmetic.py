"""Arithmetic that Arrow does in DuckDB's place."""

from dataclasses import replace
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest

from setu_operators.rejects import Rejects
from setu_operators.sql.expression import compile_expression

DECIMALS = {"a": (15, 2), "b": (4, 4), "c": (18, 0), "d": (9, 3), "e": (30, 10)}
INTEGERS = {"i": pa.int8(), "j": pa.int32(), "k": pa.int64(), "u": pa.uint64()}
CONSTANTS = "0", "1", "100", "0.5", "0.010", "-3", "2147483647"


def extremes(random):
    """Each column has its highest and lowest values, in every mix with the others'."""

    def column(low, high, make, kind):
        picks = (random.choice([low, high, 0, None, random.randint(low, high)]) for _ in range(300))
        return pa.array([None if each is None else make(each) for each in picks], kind)

    columns = {}
    for name, (digits, places) in DECIMALS.items():
        most, kind = 10**digits - 1, pa.decimal128(digits, places)
        columns[name] = column(-most, most, lambda n, s=places: Decimal(f"{n}e-{s}"), kind)
    for name, kind in INTEGERS.items():
        low = -(2 ** (kind.bit_width - 1)) if pa.types.is_signed_integer(kind) else 0
        columns[name] = column(low, low + 2**kind.bit_width - 1, int, kind)
    return pa.record_batch(columns)


def arithmetic(random, depth):
    if not depth:
        return random.choice(random.choice([[*DECIMALS], [*DECIMALS], [*INTEGERS], CONSTANTS]))
    sides = [arithmetic(random, depth - 1), arithmetic(random, random.randrange(depth))]
    random.shuffle(sides)
    return f"({sides[0]} {random.choice('+-*')} {sides[1]})"


@pytest.mark.parametrize("count", [25, pytest.param(600, marks=pytest.mark.slow)])
def test_arrow_gives_the_values_and_types_that_duckdb_gives(count):
    random, compared = Random(count), 0
    data = extremes(random)[1:]
    for _ in range(count):
        text = arithmetic(random, random.randint(1, 2))
        expression, rejects = compile_expression(text, data.schema), Rejects()
        if expression.formula:
            compared += 1
            expected = replace(expression, formula=None).evaluate(data, rejects, "")
            assert expression.evaluate(data, rejects, "").equals(expected), text
            assert not rejects.refused, text
    assert compared > count / 3


@pytest.mark.parametrize(
    ("text", "in_arrow"),
    [("a * (1 - b)", True), ("j * a", True), ("e * e", False), ("j * j * a", False)],
)
def test_arithmetic_that_can_overflow_still_rejects_its_rows(text, in_arrow):
    data, rejects = extremes(Random(0)), Rejects()
    expression = compile_expression(text, data.schema)
    expression.evaluate(data, rejects, "")
    assert (bool(expression.formula), not rejects.refused) == (in_arrow, in_arrow)
