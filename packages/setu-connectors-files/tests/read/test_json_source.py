import datetime as dt
import json
from decimal import Decimal as D
from functools import partial
from random import Random

import pytest

import setu
from setu_files.read import json_file, json_records
from setu_files.read.json_brackets import cut_out


def test_a_key_that_only_the_last_record_has_is_a_column(read):
    result = read('{"id": 1}\n' * 150_000 + '{"id": 2, "late": true}', "t.jsonl")
    assert result.column("late") == [None] * 150_000 + [True]


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (["9007199254740993", "null"], "int64", [9007199254740993, None]),
        (["1", "18446744073709551615"], "decimal128(38, 0)", [1, 2**64 - 1]),
        (["1", "5000000000.000001"], "decimal128(38, 6)", [1, D("5000000000.000001")]),
        (["1", "1e400"], "decimal", ["1", "1e400"]),
        (['"00123"', '""'], "string", ["00123", ""]),
        (["1", '"1"'], "json", ["1", '"1"']),
        (["true", '{"a": [1.10, {}]}'], "json", ["true", '{"a":[1.10,{}]}']),
    ],
)
def test_a_late_value_widens_the_column_without_loss(read, small_blocks, values, kind, expected):
    result = read("".join(f'{{"v": {v}}}\n' for v in [values[0]] * 200 + values), "t.jsonl")
    assert (result.types, result.column("v")[200:]) == ([kind], expected)


def test_a_single_object_is_a_row_and_its_list_is_pointed_out(read):
    text = '{"total": 2, "data": {"items": [{"a": 1}, {"a": 2}]}}'
    result = read(text, "t.json")
    assert result.rows == [(2, '{"items":[{"a":1},{"a":2}]}')]
    assert "records=data.items" in result.warnings
    assert read(text, "t.json", records="$.data.items[*]").rows == [(1,), (2,)]
    with pytest.raises(setu.FatalError, match="did you mean 'items'"):
        read(text, "t.json", records="data.item")


def test_an_array_of_plain_values_is_one_column(read):
    result = read("[1, 2]", "t.json")
    assert (result.names, result.rows) == (["value"], [(1,), (2,)])


def test_no_records_is_an_empty_stream(read):
    assert read("[]", "t.json").rows == read("", "t.jsonl").rows == []


def test_types_convert_strings(read):
    text = '{"day": "01/02/2024", "price": "1,5"}'
    options = {"date_format": "%d/%m/%Y", "decimal_mark": ","}
    result = read(text, "t.json", types="day:date,price:decimal(5,2)", **options)
    assert result.rows == [(dt.date(2024, 2, 1), D("1.5"))]
    with pytest.raises(setu.ConfigError, match="need types"):
        read(text, "t.json", **options)


def test_records_that_would_lose_a_value_are_refused(read, small_blocks):
    result = read('{"a": "x"}\n' * 200 + '{"a": "y", "a": "z"}\n{"a": "\\ud800"}\n', "t.jsonl")
    assert result.rows == [("x",)] * 200
    assert [each.row["line"] for each in result.rejected] == ["201", "202"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"a": 1},\n{"a": "x', "line 2: the file is cut off"),
        ('[{"a": 1},\n{"a": 2}', "line 2: .*cut off"),
        ('{"a": 1}\n' * 200 + '{"a": oops}\n{"a": 1}\n', "line 201: this is not valid JSON"),
        ('[{"a": 1},]', "not valid JSON"),
        ("a,b\n1,2\n", "option kind"),
        (b"PAR1\x15\x04", "Parquet"),
        (b'{"a": "\xf6"}', "option encoding"),
        ("", "is empty"),
        ('{"a":' * 300 + "1" + "}" * 300, "limit of 200 levels"),
        ("[" * 100_000, "limit of 200 levels"),
        ("{" + ",".join(f'"{n}":1' for n in range(16_385)) + "}", "limit of 16,384 columns"),
    ],
    ids=range(11),
)
def test_bad_files_are_refused_by_name_and_place(read, small_blocks, content, message):
    with pytest.raises(setu.SetuError, match=f"t.json.*{message}"):
        read(content, "t.json")


def test_a_record_past_the_limit_is_refused(read, small_blocks, monkeypatch):
    monkeypatch.setattr(json_records, "MAX_ROW_BYTES", 1000)
    text = '{"items": [' + ",".join(['{"a": 1}'] * 2000) + "]}"
    with pytest.raises(setu.FatalError, match="longer than the limit.*option records"):
        read(text, "t.json")
    assert read(text, "t.json", records="items").rows == [(1,)] * 2000


@pytest.mark.parametrize("layout", ["lines", "array", "indented"])
def test_nested_values_have_one_text_however_they_are_read(read, small_blocks, monkeypatch, layout):
    random = Random(layout)
    words = ["a b", "[{", '"}],', "\\", '\\"', "é", "/", "\n", "\x01", "", "😀"]

    def value(depth):
        if depth == 0 or random.random() < 0.3:
            return random.choice([*words, None, True, -1.5e-7, 10**30])
        items = [value(depth - 1) for _ in range(random.randrange(3))]
        return items if depth % 2 else dict(zip(random.sample(words, 3), items, strict=False))

    records = [
        {"s": random.choice(words), "l": [value(2)], "o": random.choice([None, {"k": value(1)}])}
        for _ in range(300)
    ]
    spell = partial(json.dumps, indent=1 if layout == "indented" else None)
    texts = [spell(each, ensure_ascii=n % 7 == 0) for n, each in enumerate(records)]
    text = f"[{', '.join(texts)}]" if layout == "array" else "\n".join(texts)
    cuts = []
    monkeypatch.setattr(json_file, "cut_out", lambda text: cuts.append(1) or cut_out(text))
    compact = partial(json.dumps, ensure_ascii=False, separators=(",", ":"))
    expected = [(r["s"], compact(r["l"]), r["o"] and compact(r["o"])) for r in records]
    assert read(text, "t.json").rows == expected
    assert len(cuts) > 10


def test_bad_json_deep_inside_a_late_record_is_refused(read, small_blocks):
    good = '{"l": [{"a": 1}]}\n' * 200
    with pytest.raises(setu.FatalError, match="line 201"):
        read(good + '{"l": [{"a": 1,}]}\n' + good, "t.jsonl")
