"""Checks that need pandas: PANDAS_FOLDER POSTGRES_URL. test_python_values.py runs them."""

import math
import sys
from datetime import UTC, datetime
from decimal import Decimal
from importlib import import_module

sys.path.append(sys.argv[1])
np, pd, pq, setu = map(import_module, ("numpy", "pandas", "pyarrow.parquet", "setu"))
NANO = "2024-01-01 00:00:00.000000001"


def stored(data, **keywords):
    setu.copy(data, "out.parquet", mode="overwrite", **keywords)
    return pq.read_table("out.parquet")


def texts(table):
    return {
        name: setu.to_text(table[name].combine_chunks()).to_pylist() for name in table.schema.names
    }


def check_missing_values_are_null():
    frame = pd.DataFrame(
        {
            "float": [1.5, np.nan],
            "int": pd.array([2**62 + 1, None], "Int64"),
            "text": ["a", None],
            "time": pd.to_datetime(["2024-01-01T00:00+05:30", None]),
            "kind": pd.Categorical(["x", None]),
            "object": [Decimal("0.10"), np.nan],
            "month": pd.PeriodIndex(["2024-01", None], freq="M"),
        }
    )
    first = 1.5, 2**62 + 1, "a", datetime(2023, 12, 31, 18, 30, tzinfo=UTC), "x", Decimal("0.10")
    found = [tuple(row.values()) for row in stored(frame).to_pylist()]
    assert found == [(*first, "2024-01"), (None,) * 7], found
    assert stored(frame[:0]).schema.names == list(frame)


def check_objects_are_not_forced_into_one_type():
    columns = {"n": [2**53 + 1, 0.5], "doc": [{"a": 1}, {"b": [2]}], "big": [2**70, 1]}
    found = texts(stored(pd.DataFrame(columns, dtype=object)))
    assert found["n"] == ["9007199254740993", "0.5"], found
    assert (found["doc"], found["big"]) == (['{"a":1}', '{"b":[2]}'], [str(2**70), "1"]), found


def check_an_index_that_holds_data_is_kept():
    frame = pd.DataFrame({"id": [5, 6], "k": ["a", "b"], 0: [1, 2]})
    cases = [
        (frame[frame.id > 5], ["id", "k", "0"]),
        (frame.set_index("k"), ["k", "id", "0"]),
        (frame.set_index("id", drop=False), ["id", "k", "0"]),
        (frame.set_index(["k", "id"]), ["k", "id", "0"]),
        (frame.set_axis(pd.date_range("2024", periods=2)), ["index", "id", "k", "0"]),
        (frame.groupby("k").agg({"id": ["min", "max"]}), ["k", "id_min", "id_max"]),
    ]
    assert [stored(each).schema.names for each, _ in cases] == [names for _, names in cases]


def check_a_rejected_row_is_whole():
    frame = pd.DataFrame({"id": [1, 2, 3], "v": ["a", object(), "c"]})
    stats = setu.copy(frame, "out.parquet", mode="overwrite", max_rejects=1)
    assert [each.row["id"] for each in stats.rejects] == ["2"]
    assert pq.read_table("out.parquet").to_pydict() == {"id": [1, 3], "v": ["a", "c"]}


def check_scalars_in_dicts():
    rows = [
        {"at": pd.Timestamp(NANO, tz="UTC"), "span": pd.Timedelta(1), "n": np.int64(2**62 + 1)},
        {"at": pd.Timestamp("2024-01-01 05:30+05:30"), "span": pd.NaT, "n": pd.NA},
        {"wall": np.datetime64(NANO), "f": np.float64("nan"), "list": np.array([1, 2])},
    ]
    found = texts(table := stored(rows))
    assert found["at"] == [f"{NANO}Z", "2024-01-01 00:00:00.000000000Z", None], found
    assert (found["span"][:2], found["wall"][2]) == (["PT0.000000001S", None], NANO), found
    assert table["n"].to_pylist() == [2**62 + 1, None, None]
    assert (math.isnan(table["f"][2].as_py()), found["list"][2]) == (True, "[1,2]")


def check_no_nanosecond_is_cut_off():
    times = pd.to_datetime([NANO, "2024-01-01 00:00:00.000001000"])
    frame = pd.DataFrame({"id": [1, 2], "at": times, "span": pd.to_timedelta([1, 1000])})
    for place in sys.argv[2], "sqlite:///out.db":
        for column in "at", "span":
            stats = setu.copy(frame[["id", column]], place, to=column, max_rejects=1)
            back = setu.read(place, column).read_all()
            values = setu.fit(back[column].combine_chunks(), stored(frame)[column].type)[0]
            due = frame[frame.id.isin(back["id"].to_pylist())][column]
            assert values.to_pylist() == due.tolist(), (place, values)
            assert len(back) + len(stats.rejects) == 2
    for name in "out.csv", "out.jsonl":
        setu.copy(frame, name)
        with open(name) as file:
            assert "00:00:00.000000001" in file.read()


def check_a_watermark_in_nanoseconds_loses_no_row():
    frame, asked = pd.DataFrame({"at": pd.to_datetime([NANO]).repeat(3)}), []
    frame["at"] += pd.to_timedelta([0, 1, 2])

    def rows(since):
        asked.append(since)
        return frame[: len(asked) + 1]

    for _ in range(3):
        setu.copy(rows, "sqlite:///out.db", cursor="at", lookback=0)
    assert asked[1:] == [datetime(2024, 1, 1)] * 2, asked
    assert len(setu.read("sqlite:///out.db", "rows").read_all()) == 3


checks = [check() for name, check in list(globals().items()) if name.startswith("check_")]
print(len(checks), "checks")
