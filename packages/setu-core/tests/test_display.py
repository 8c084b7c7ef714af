from datetime import date, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

import setu


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (pa.date32(), "date"),
        (pa.uint64(), "unsigned bigint"),
        (pa.decimal128(10, 2), "decimal(10,2)"),
        (pa.timestamp("us", "UTC"), "timestamp(6) with time zone"),
        (pa.time64("ns"), "time(9)"),
        (pa.dictionary(pa.int8(), pa.large_string()), "text"),
        (pa.list_(pa.struct({"at": pa.date32()})), "struct(at date)[]"),
        (pa.map_(pa.string(), pa.binary(4)), "map(text, binary(4))"),
    ],
)
def test_a_type_is_named_as_in_sql(kind, name):
    assert setu.type_name(kind) == name


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (pa.scalar(timedelta(seconds=34200)), "09:30:00"),
        (pa.scalar(-timedelta(hours=100, milliseconds=500)), "-100:00:00.5"),
        (pa.scalar((14, 1, 0), pa.month_day_nano_interval()), "14 months 1 day"),
        (pa.scalar(date(2024, 2, 29)), "2024-02-29"),
        (pa.scalar(Decimal("1.50")), "1.50"),
        (pa.scalar(None, pa.int8()), "NULL"),
    ],
)
def test_a_value_is_shown_as_in_sql(value, shown):
    assert setu.show_values(pa.repeat(value, 1)) == [shown]


def test_a_misfit_names_its_type_as_in_sql():
    _, [refusal] = setu.fit_batch(pa.record_batch({"day": ["x"]}), pa.schema({"day": pa.date32()}))
    assert refusal.reasons == ("day: the value does not fit date",)
