import sqlite3
from contextlib import closing
from decimal import Decimal as D

import pyarrow as pa
import pytest

import setu
from setu_operators import fan_out, reference
from setu_operators.type_names import named_field

ROW = {"id": [1], "text": ["a"], "list": [[1]], "struct": [{"a": 1}], "struct_a": [1]}


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("select", {"rename": {"id": "text"}}, "two columns would be named 'text'"),
        ("select", {"columns": []}, "no column would be left"),
        ("expression", {"select": "id + 1"}, "has no name"),
        ("expression", {"select": "*, text"}, "two columns would be named 'text'"),
        ("expression", {"select": "* EXCLUDE (txt)"}, "did you mean 'text'"),
        ("expression", {"select": "* FROM other"}, "more than an expression"),
        ("filter", {"where": "id"}, "not true or false"),
        ("cast", {"columns": {"id": "integr"}}, "did you mean 'integer'"),
        ("cast", {"columns": {"id": {"type": "text", "round": "down"}}}, "round is for"),
        ("validate", {}, "at least one of"),
        ("validate", {"json_schema": {"$ref": "other.json"}}, "outside the schema"),
        ("validate", {"json_schema": {"type": "word"}}, "json_schema: at"),
        ("validate", {"json_schema": {"pattern": "(?=a)"}}, "RE2"),
        ("regex", {"column": "text", "pattern": "(a)(b)", "into": ["x"]}, "gives 2 value"),
        ("regex", {"column": "text", "pattern": "(a)", "replace": r"\2"}, "has 1 group"),
        ("regex", {"column": "text", "pattern": "(a"}, "RE2"),
        ("jsonextract", {"column": "text", "columns": {"a": "$.b[*]"}}, "flatten step"),
        ("split", {"column": "text"}, "either columns"),
        ("split", {"column": "text", "rows": "id"}, "two columns would be named 'id'"),
        ("flatten", {}, "two columns would be named 'struct_a'"),
        ("flatten", {"columns": ["text"]}, "not a struct, list or JSON"),
        ("mask", {"columns": {"text": "scramble"}}, "redact"),
    ],
)
def test_mistakes_are_explained_before_any_row(prepare, kind, options, message):
    with pytest.raises(setu.ConfigError, match=message):
        prepare(ROW, {kind: options})


@pytest.mark.parametrize(
    ("step", "key"),
    [
        ({"expression": {"select": "id AS n, text"}}, ("n",)),
        ({"expression": {"select": "id + 1 AS id"}}, ()),
        ({"cast": {"columns": {"id": "string"}}}, ("id",)),
        ({"mask": {"columns": {"id": "hash"}}}, ("id",)),
        ({"mask": {"columns": {"id": "partial"}}}, ()),
        ({"flatten": {"columns": ["list"]}}, ()),
        ({"flatten": {"columns": ["list"], "position": "at"}}, ("id", "at")),
    ],
)
def test_the_key_lasts_while_it_tells_rows_apart(prepare, step, key):
    assert prepare(ROW, step, key=("id",)).stream.key == key


def test_all_of_a_steps_problems_come_at_once(prepare):
    with pytest.raises(setu.ConfigError) as caught:
        prepare(ROW, {"compute": {"columns": {"a": "idd + txt", "b": "1 +", "c": "a"}}})
    assert [problem[:2] for problem in caught.value.args] == ["a:", "a:", "b:"]


@pytest.mark.parametrize("type", ["int8", "decimal(4,2)", "float64", "date", "timestamp"])
@pytest.mark.parametrize(
    "values",
    [
        [
            *("1", "+1", "-0", "1.", ".5", "1.500", "1.505", "1.5e1", "1.E1", "007", "300", "."),
            *("", "x", "NaN", "-Infinity", "2024-01-02", "2024-01-02 03:04:05", "1/2/2024", None),
        ],
        [1.0, 1.25, 1.255, 1e-9, 1e30, float("nan"), None],
        [D("1.000"), D("-1.250"), D("1.255"), None],
    ],
    ids=["text", "float", "decimal"],
)
def test_cast_takes_just_the_values_that_fit(run, values, type):
    copied = run({"a": values}, {"cast": {"columns": {"a": type}}})
    fitted, misfits = setu.fit(pa.array(values), named_field("a", type).type)
    expected = [value for n, value in enumerate(fitted.to_pylist()) if n not in misfits]
    assert repr(copied.column("a")) == repr(expected)
    assert len(copied.rejects) == len(misfits)


def test_compute_takes_bare_numbers_and_booleans(run):
    copied = run({"a": [1]}, {"compute": {"columns": {"a": 1.1, "b": 2, "c": True}}})
    assert repr(copied.rows) == repr([{"a": D("1.1"), "b": 2, "c": True}])


def test_validate_gives_every_reason(run):
    rules = {
        "required": ["a"],
        "patterns": {"b": r"\d+"},
        "ranges": {"n": {"max": 1.5}},
        "allowed": {"b": ["1", "it's"]},
        "checks": ["n < 0"],
        "json_schema": {"properties": {"n": {"type": "string"}}},
    }
    copied = run({"a": pa.nulls(1, pa.int8()), "b": ["1x"], "n": [2]}, {"validate": rules})
    assert copied.reasons == [
        [
            "a: is required",
            r"b: does not match \d+",
            "b: is not an allowed value",
            "n: is above 1.5",
            "n: fails the check n < 0",
            "n: fails json_schema at properties/n/type",
        ]
    ]


def test_a_schema_that_refers_to_itself_without_end_is_stopped(run):
    with pytest.raises(setu.FatalError, match="was stopped"):
        run(ROW, {"validate": {"json_schema": {"$ref": "#"}}})


def test_json_numbers_keep_every_digit(run):
    digits = "0.123456789012345678901234567890"
    columns = {
        "text": "$['a.b'][0]",
        "number": {"path": '$."a.b"[0]', "type": "decimal(31,30)"},
        "json": {"path": "$['a.b']", "type": "json"},
    }
    step = {"jsonextract": {"column": "j", "columns": columns}}
    [row] = run({"j": [f'{{"a.b": [{digits}]}}']}, step).rows
    assert (row["text"], row["number"], row["json"]) == (digits, D(digits), f"[{digits}]")


def test_json_nested_too_deep_is_rejected(run):
    step = {"jsonextract": {"column": "j", "columns": {"a": "$[0]"}}}
    copied = run({"j": ["[" * 5000 + "]" * 5000, "[1]"]}, step)
    assert (copied.column("a"), len(copied.rejects)) == (["1"], 1)


def test_a_map_gives_a_row_for_each_entry(run):
    maps = pa.array([{"x": 1, "y": 2}, None, {"z": 3}], pa.map_(pa.string(), pa.int8()))
    copied = run({"a": maps}, {"flatten": {"columns": ["a"]}}, batch_rows=2)
    assert copied.column("a_key") == ["x", "y", None, "z"]
    assert copied.column("a_value") == [1, 2, None, 3]


def test_a_piece_that_fails_rejects_its_source_row_whole(run):
    steps = {"split": {"column": "a", "rows": "n"}}, {"cast": {"columns": {"n": "int"}}}
    copied = run({"a": ["1,2", "3,x"]}, *steps)
    assert copied.column("n") == [1, 2]
    assert [reject.row for reject in copied.rejects] == [{"a": "3,x"}]


def test_rows_that_multiply_too_far_are_stopped(run):
    data = {"a": ["," * 2000], "wide": ["x" * (fan_out.MAX_BYTES // 1000)]}
    with pytest.raises(setu.FatalError, match="select step first"):
        run(data, {"split": {"column": "a", "rows": "a"}})


def test_the_hash_needs_no_set_up_and_stays_the_same(run, setu_home, monkeypatch):
    def hashed():
        return run({"a": ["x", "y", "x"]}, {"mask": {"columns": {"a": "hash"}}}).column("a")

    monkeypatch.delenv("SETU_MASK_KEY", raising=False)
    first = hashed()
    assert first[0] == first[2] != first[1]
    assert hashed() == first
    assert (setu_home / "mask.key").stat().st_mode & 0o077 == 0
    monkeypatch.setenv("SETU_MASK_KEY", "another")
    assert hashed() != first


@pytest.fixture
def lookup(tmp_path):
    def lookup(text, **options):
        (tmp_path / "reference.csv").write_text(text)
        return {"lookup": {"source": str(tmp_path / "reference.csv"), "key": ["id"], **options}}

    return lookup


def test_lookup_matches_values_across_types(run, lookup):
    step = lookup("id,word\n1.0,one\n2.5,more\n")
    assert run({"id": [1, 2]}, step).column("word") == ["one", None]
    assert run({"id": [D("1.000"), D("2.500")]}, step).column("word") == ["one", "more"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,word\n1,a\n1,b\n", "repeat an earlier id"),
        ("id,text\n1,a\n", "already is a column 'text'"),
        ("ids,word\n1,a\n", "in the reference: there is no column 'id'; did you mean 'ids'"),
        ("id,word\none,a\n", "no value of the reference's id fits bigint"),
        ("id,word\n1,a\n2,b\n3,c\n", "more than 2 rows"),
    ],
)
def test_a_reference_that_cannot_serve_is_refused(prepare, lookup, monkeypatch, text, message):
    monkeypatch.setattr(reference, "MAX_ROWS", 2)
    with pytest.raises(setu.ConfigError, match=message):
        prepare(ROW, lookup(text))


def test_lookup_reads_a_table_or_a_query(run, tmp_path):
    with closing(sqlite3.connect(tmp_path / "r.db")) as db:
        db.executescript(
            "CREATE TABLE other (a INT); CREATE TABLE rates (a INT, b TEXT, rate INT);"
            "INSERT INTO rates VALUES (1, 'x', 5), (1, 'y', 6)"
        )
    data = {"a": [1, 1], "b": ["y", "z"]}
    options = {"source": f"sqlite:///{tmp_path}/r.db", "key": ["a", "b"]}
    for which in {"stream": "rates"}, {"query": "SELECT * FROM rates"}:
        assert run(data, {"lookup": options | which}).column("rate") == [6, None]
    with pytest.raises(setu.ConfigError, match="set stream: choose from .*other, .*rates"):
        run(data, {"lookup": options})


@pytest.mark.parametrize(("refresh_seconds", "word"), [(0, "new"), (300, "old"), (None, "old")])
def test_lookup_reads_an_old_reference_again(registry, lookup, refresh_seconds, word):
    options = lookup("id,word\n1,old\n", refresh_seconds=refresh_seconds)["lookup"]
    operator, data = registry.step("lookup", **options).make(), pa.record_batch({"id": [1]})
    operator.prepare(setu.Stream("input", data.schema))
    lookup("id,word\n1,new\n")
    assert operator.process(data).data["word"].to_pylist() == [word]
