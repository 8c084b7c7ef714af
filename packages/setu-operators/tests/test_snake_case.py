import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import setu
from setu_operators.snake_case import snake_case


@pytest.mark.parametrize(
    ("name", "tidy"),
    [
        ("Order ID", "order_id"),
        (" unit-price (USD) ", "unit_price_usd"),
        ("HTTPStatusCode", "http_status_code"),
        ("userIDs", "user_ids"),
        ("line1Total", "line1_total"),
        ("Customer's Name", "customers_name"),
        ("Growth %", "growth_percent"),
        ("Price (€)", "price_euro"),
        ("Price $", "price_dollar"),
        ("$ref", "ref"),
        ("2024 Sales", "_2024_sales"),
        ("Größe", "größe"),
        ("ग्राहक नाम", "ग्राहक_नाम"),
        ("_id", "_id"),
        ("address__line1", "address__line1"),
    ],
)
def test_a_name_is_tidied(name, tidy):
    assert snake_case(name) == tidy


@settings(max_examples=200)
@given(st.text(st.characters(codec="utf-8"), max_size=80))
def test_any_name_fits_postgres_and_is_tidied_once(name):
    tidy = snake_case(name)
    assert 0 < len(tidy.encode()) <= 63
    assert snake_case(tidy) == tidy


def test_long_names_that_differ_only_at_the_end_stay_apart():
    assert snake_case("word " * 20 + "a") != snake_case("word " * 20 + "b")


def test_two_columns_never_become_one(run):
    data = {"Order ID": [1], "orderId": [2]}
    with pytest.raises(setu.ConfigError, match="'Order ID' and 'orderId' would both be named"):
        run(data, {"select": {"names": "snake"}})
    step = {"select": {"names": "snake", "rename": {"orderId": "Other"}}}
    assert run(data, step).rows == [{"order_id": 1, "Other": 2}]
