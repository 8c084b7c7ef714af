import datetime as dt
import json
from decimal import Decimal as D
from functools import partial
from random import Random

import pytest

import setu
from setu_files.read import json_profile, json_records
from setu_files.read.json_confirmed import ConfirmedReader


@pytest.fixture
def fast_blocks(small_blocks, monkeypatch):
    """The blocks that were read without parsing in Python."""
    blocks, read = [], ConfirmedReader.read
    monkeypatch.setattr(ConfirmedReader, "read", lambda *a: blocks.append(a[1]) or read(*a))
    return blocks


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
def test_nested_values_have_one_text_however_they_are_read(read, fast_blocks, layout):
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
    compact = partial(json.dumps, ensure_ascii=False, separators=(",", ":"))
    expected = [(r["s"], compact(r["l"]), r["o"] and compact(r["o"])) for r in records]
    assert read(text, "t.json").rows == expected
    assert len(fast_blocks) > 10


def test_bad_json_deep_inside_a_late_record_is_refused(read, small_blocks):
    good = '{"l": [{"a": 1}]}\n' * 200
    with pytest.raises(setu.FatalError, match="line 201"):
        read(good + '{"l": [{"a": 1,}]}\n' + good, "t.jsonl")


_STRINGS = ['""', '"null"', '"a b"', '"},\\n{"', '"\\\\u0041"', '"\\u00E9\\/"', '"é\u2028\x7f"']
_STRINGS += ['"\\ud83d\\uDE00"', '"\\u0022\\u005c\\u000a\\u0000\\u001F"', '"\\\\\\""']
_POOLS = [
    _STRINGS,
    ["true", "false"],
    ["0", "-0", "7", "1700000000000000001", "-8999999999999999999"],
    ["1.10", "-0.0", "3", "123456789012345678.000000001"],
    ["1", str(2**64), str(-(10**30))],
    ["1e400", "-1.50E-7", "9" * 90],
    [f'[ {{"k" : {s}, "k":1.0e2}} , [{s}]]' for s in _STRINGS] + ["[]", f"[{'9' * 40}]"],
    ['{"a": {"b": null}}', "{ }", "1.0", "true", *_STRINGS],
]
_RARE = ['"\\ud800"', '["\\udc00\\ud800"]', "NaN", str(2**63), "0.1234567891", '"1"', "[[[[1]]]]"]


def _random_file(random):
    keys = random.sample(["a", "b c", "é", "", "f0", "😀", "a/b", "0"], random.randint(1, 4))
    keys += ['q"'] * (random.random() < 0.1)
    pools = [["null", *random.choice(_POOLS)] for _ in keys]
    space = random.choice(["", " ", " ", "\n\t"])

    def record():
        values = [random.choice(_RARE if random.random() < 0.002 else pool) for pool in pools]
        names = (json.dumps(key, ensure_ascii=random.random() < 0.5) for key in keys)
        first, *rest = (f"{name}:{space}{v}" for name, v in zip(names, values, strict=True))
        members = [first, *(each for each in rest if random.random() < 0.8)]
        members += [first] * (random.random() < 0.01)
        return f"{{{f',{space}'.join(members)}}}"

    gap = random.choice(["\n", "\n", "\r\n", "\n\n", ",", " ,\n"])
    text = gap.join(record() for _ in range(80))
    return f"[{text}]" if "," in gap else text


@pytest.mark.parametrize("seed", range(20))
def test_confirmed_blocks_give_what_parsing_gives(read, small_blocks, monkeypatch, seed):
    def outcome():
        result = read(text, "t.json", **{"types": "*:text"} if seed % 5 == 0 else {})
        return result.stream.schema, result.types, result.rows, result.rejected, result.warnings

    text = _random_file(Random(seed))
    fast = outcome()
    monkeypatch.setattr(json_profile, "_CONFIRMED_COLUMNS", 0)
    assert fast == outcome()


@pytest.mark.parametrize(
    "members",
    [
        '"v": "\\ud83d\\ude00"',
        '"v": 1700000000000000001',
        f'"v": {2**64}',
        '"v": 1e-7',
        '"v": [1]|"v": "x"',
        '"z": 1|"v": 1, "z": 1',
    ],
)
def test_common_files_are_not_parsed_in_python(read, fast_blocks, members):
    text = "".join(f'{{"id": 1, {each}}}\n' for each in members.split("|") * 100)
    assert len(read(text, "t.jsonl").rows) == text.count("\n")
    assert sum(map(len, fast_blocks)) > 0.8 * len(text)


def test_a_key_too_long_for_a_pattern_is_read(read, small_blocks):
    key = "k" * 1_000_000
    result = read(f'{{"a": 1, "{key}": 2}}\n' + '{"a": 1}\n' * 3, "t.jsonl")
    assert result.column(key) == [2, None, None, None]
