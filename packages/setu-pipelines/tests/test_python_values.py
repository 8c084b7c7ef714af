"""Python values and frames arrive exactly, whatever batch they fall in."""

import json
import math
import random
import subprocess
import sys
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import polars as pl
import pyarrow as pa
import pydantic
import pytest

import setu
from setu_pipelines.python.batches import Batches
from setu_pipelines.python.spool import Spool
from testbed.environments import python_with

NEW_YORK = ZoneInfo("America/New_York")
pytestmark = pytest.mark.usefixtures("folder")


def gathered(*pieces):
    """The table and the rejects, where each piece is converted without sight of the others."""
    spool = Spool()
    for piece in pieces:
        for batch in Batches(piece):
            spool.add(batch)
    batches = list(spool.read(1000, 1 << 20))
    spool.close()
    table = pa.Table.from_batches([each.data for each in batches], spool.schema)
    return table, [reject for each in batches for reject in each.rejected]


class Colour(Enum):
    RED = "red"


class Level(IntEnum):
    LOW = 1


class Moment(datetime):
    pass


@dataclass
class Line:
    sku: str
    price: Decimal


class Order(pydantic.BaseModel):
    id: int
    lines: list[Line]


def test_values_arrive_exactly_in_postgres(postgres_url, sql):
    row = {
        "big": -(2**70),
        "huge": 10**90,
        "price": Decimal("12345678901234567890.123456789"),
        "second_half_past_one": datetime(2024, 11, 3, 1, 30, fold=1, tzinfo=NEW_YORK),
        "wall": datetime(1, 1, 1, 0, 0, 0, 1),
        "day": date(9999, 12, 31),
        "clock": time(23, 59, 59, 999_999),
        "span": timedelta(days=-3, microseconds=1),
        "uid": UUID(int=2**127),
        "raw": b"\0\xff",
        "ratio": 0.1 + 0.2,
    }
    india = datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=5, minutes=30)))
    other = {"second_half_past_one": india, "ratio": math.nan, "big": 1}
    setu.copy([row, other], postgres_url, to="t")
    first, second = sql(postgres_url, f"SELECT {', '.join(row)} FROM t ORDER BY big")
    in_utc = row | {"second_half_past_one": datetime(2024, 11, 3, 6, 30, tzinfo=UTC)}
    assert first[3].astimezone(UTC) == in_utc["second_half_past_one"]
    assert [*first[:3], *first[4:]] == [v for k, v in row.items() if k != "second_half_past_one"]
    assert (second[3], second[2], math.isnan(second[-1])) == (india, None, True)


@pytest.mark.slow
def test_a_column_of_none_waits_for_its_type_and_none_replaces_a_value(postgres_url, sql):
    found = []
    for value in None, Decimal("1.5"), None:
        setu.copy([{"id": 1, "v": value}], postgres_url, to="t", key="id", mode="upsert")
        found += sql(postgres_url, "SELECT * FROM t")
    assert found == [(1,), (1, Decimal("1.5")), (1, None)]


def test_a_key_that_first_appears_late_adds_a_column(sql):
    rows = ({"id": n} | ({"late": "x"} if n == 2999 else {}) for n in range(3000))
    setu.copy(rows, "sqlite:///out.db", to="t")
    assert sql("out.db", "SELECT count(*), count(late), max(late) FROM t") == [(3000, 1, "x")]


def test_records_of_every_kind_and_batches_of_them_may_be_mixed():
    table, _ = gathered(
        [
            Order(id=1, lines=[Line("a", Decimal("0.10"))]),
            [OrderedDict(id=2), namedtuple("Row", "id")(3)],
            pa.record_batch({"id": pa.array([4], pa.int8())}),
            pl.DataFrame({"id": [5]}),
            Line("b", Decimal(2)),
        ]
    )
    assert table["id"].to_pylist() == [1, 2, 3, 4, 5, None]
    assert table["lines"][0].as_py() == '[{"sku":"a","price":0.10}]'
    assert table["price"][5].as_py() == 2


def test_a_row_is_taken_as_it_was_when_it_was_yielded():
    def reusing():
        flat, nested = {}, {"tags": []}
        for n in range(2):
            flat["id"] = n
            nested["tags"].append(n)
            yield from (flat, nested)

    table, _ = gathered(reusing())
    assert table.to_pydict() == {"id": [0, None, 1, None], "tags": [None, "[0]", None, "[0,1]"]}


def test_subclasses_and_common_types_become_their_plain_values():
    moment = Moment(2024, 11, 3, 1, 30, fold=1, tzinfo=NEW_YORK)
    row = {"a": Colour.RED, "b": Level.LOW, "c": moment, "d": Path("/x"), "e": {2, 1}, 7: b""}
    table, _ = gathered([row | {"f": bytearray(b"x"), Colour.RED: {Level.LOW: (moment,)}}])
    assert table.to_pylist() == [
        {
            "a": "red",
            "b": 1,
            "c": datetime(2024, 11, 3, 6, 30, tzinfo=UTC),
            "d": "/x",
            "e": "[1,2]",
            "7": b"",
            "f": b"x",
            "red": '{"1":["2024-11-03 01:30:00-05:00"]}',
        }
    ]


def test_a_value_with_no_exact_form_rejects_only_its_row():
    assert gathered([{}], [{"v": 1}])[0]["v"].to_pylist() == [None, 1]
    loop = []
    loop.append(loop)
    bad = [object(), "\ud800", loop, {1: 1, "1": 2}, 10**5000, pydantic.SecretStr("hunter2")]
    table, rejects = gathered([{"v": each} for each in (*bad, "good")] + [{1: "a", "1": "b"}])
    assert (table.to_pylist(), len(rejects)) == ([{"v": "good"}], 7)
    assert "hunter2" not in repr(rejects)


@pytest.mark.parametrize(
    ("values", "kind", "texts"),
    [
        ([1, 2.5, math.inf], "double", ["1", "2.5", "Infinity"]),
        ([2**53 + 1, 2.5], "decimal", ["9007199254740993", "2.5"]),
        ([1, 2**64], "decimal(38,0)", ["1", "18446744073709551616"]),
        ([1, Decimal("0.25")], "decimal(21,2)", ["1.00", "0.25"]),
        ([Decimal("0.1"), 0.2], "decimal", ["0.1", "0.2"]),
        ([7, "007", True], "text", ["7", "007", "true"]),
        (["a", {"b": 1}, 10**50, None], "json", ['"a"', '{"b":1}', str(10**50), None]),
        ([None, date(2024, 1, 2)], "date", [None, "2024-01-02"]),
    ],
    ids=str,
)
def test_a_type_that_changes_widens_alike_within_a_batch_and_across_batches(values, kind, texts):
    rows = [{"v": each} for each in values]
    for pieces in [rows], [[row] for row in rows]:
        table, _ = gathered(*pieces)
        field = table.schema.field("v")
        assert (setu.logical_type(field) or setu.type_name(field.type)) == kind
        assert setu.to_text(table["v"].combine_chunks()).to_pylist() == texts


def test_a_wall_time_is_never_taken_for_an_instant():
    rows = [{"v": datetime(2024, 1, 1)}, {"v": datetime(2024, 1, 1, tzinfo=NEW_YORK)}]
    for pieces in [rows], [[row] for row in rows]:
        texts = gathered(*pieces)[0]["v"].to_pylist()
        assert list(map(datetime.fromisoformat, texts)) == [row["v"] for row in rows]


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_numbers_keeps_every_value(seed):
    chance = random.Random(seed)
    makers = [
        lambda: chance.randint(-(10 ** chance.randint(0, 45)), 10 ** chance.randint(0, 45)),
        lambda: chance.randint(-99, 99),
        lambda: chance.uniform(-1, 1) * 10 ** chance.randint(-30, 30),
        lambda: Decimal(f"{chance.randint(-(10**20), 10**20)}E{chance.randint(-40, 20)}"),
    ]
    some = chance.sample(makers, chance.randint(1, 3))
    pieces = [[{"v": chance.choice(some)()} for _ in range(chance.randint(1, 3))] for _ in range(4)]
    found = setu.to_text(gathered(*pieces)[0]["v"].combine_chunks()).to_pylist()
    assert list(map(Decimal, found)) == [Decimal(str(row["v"])) for each in pieces for row in each]


def test_a_polars_frame_goes_to_postgres_and_back(postgres_url):
    frame = pl.DataFrame(
        {
            "id": [1, 2],
            "name": ["é", None],
            "kind": pl.Series(["a", "b"], dtype=pl.Categorical),
            "price": [Decimal("0.10"), None],
            "ratio": [math.nan, None],
            "at": [datetime(2024, 1, 1, tzinfo=NEW_YORK), None],
            "place": [{"city": "Pune", "codes": ["x"]}, None],
        }
    )
    setu.copy(frame, postgres_url, to="orders", key="id", mode="upsert")
    back = pl.DataFrame(setu.read(postgres_url, "orders")).sort("id")
    assert json.loads(back["place"][0]) == frame["place"][0]
    assert back.drop("place", "ratio").to_dicts() == frame.drop("place", "ratio").to_dicts()
    assert back["ratio"].is_nan().to_list() == [True, None]


def test_a_frame_with_no_rows_still_makes_its_table(sql):
    setu.copy(pl.DataFrame(schema={"id": pl.Int64}), "sqlite:///out.db", to="t")
    assert sql("out.db", "SELECT count(id) FROM t") == [(0,)]


def test_nested_values_keep_their_types_in_child_tables(postgres_url, sql):
    at, uid = datetime(2024, 1, 1, tzinfo=NEW_YORK), UUID(int=1)
    item = {"at": at, "price": Decimal("0.10"), "weight": 0.5, "uid": uid, "raw": b"x", "odd": at}
    first = {"id": 1, "to": {"since": date(2024, 1, 2)}, "items": [item, {"odd": 1}]}
    orders, keywords = [first], {"to": "t", "key": "id", "cursor": "id", "nested": "tables"}
    columns = f"SELECT {', '.join(item)} FROM t__items WHERE at IS NOT NULL"
    for count in 1, 2:
        setu.copy(lambda since: orders[-1:], postgres_url, **keywords)
        assert sql(postgres_url, columns) == [(*list(item.values())[:-1], str(at))] * count
        orders.append(first | {"id": 2})
    assert sql(postgres_url, "SELECT DISTINCT to__since FROM t") == [(date(2024, 1, 2),)]


@pytest.mark.slow
def test_pandas_frames_and_values(postgres_url):
    """In a process of its own, since pyarrow changes its ways wherever pandas can be imported."""
    [packages] = python_with("pandas", "pandas").parents[1].glob("lib/*/site-packages")
    script = Path(__file__).with_name("with_pandas.py")
    done = subprocess.run(
        [sys.executable, script, packages, postgres_url], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "7 checks\n"), done.stderr


@pytest.mark.slow
def test_no_frame_library_is_imported():
    code = (
        "import setu, sys; setu.copy([{'a': 1}], 'out.csv'); setu.read('out.csv').read_all();"
        "assert not {'pandas', 'polars', 'duckdb'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
