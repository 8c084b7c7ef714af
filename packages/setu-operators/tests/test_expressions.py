import datetime as dt
import random
from decimal import Decimal as D
from fractions import Fraction

import pyarrow as pa
import pytest

import setu
from setu_operators.sql import engine, sandbox

ROW = {
    "i": [7],
    "z": [0],
    "d": pa.array([D("12345678901234.56")], pa.decimal128(18, 2)),
    "f": [0.5],
    "s": ["1.5"],
    "j": ['{"a": 0.12345678901234567890123, "b": 1.5}'],
    "day": [dt.date(2024, 1, 31)],
}


def compute(sql):
    return {"compute": {"columns": {"out": sql}}}


@pytest.mark.parametrize(
    ("sql", "value"),
    [
        ("d * d", D("152415787532388172687092138.3936")),
        ("d / 100", D("123456789012.3456")),
        ("i / 2", D("3.5")),
        ("i / 3", D("2.3333333333333333")),
        ("i / 3 * 3", D(7)),
        ("round(-d / i, 3)", D("-1763668414462.080")),
        ("floor(i / 3)", D(2)),
        ("i / nullif(z, 0)", None),
        ("coalesce(i / nullif(z, 0), 0)", D(0)),
        ("i / 3 > 2.33333333333333333", True),
        ("i / f", 14.0),
        ("z <> 0 AND i // z > 0", False),
        ("CASE WHEN z = 0 THEN 0 ELSE i / z END", D(0)),
        ("(i > 0 AND z = 0)::INT", 1),
        ("s::DECIMAL(4,2)", D("1.50")),
        ("try_cast(s AS INT)", None),
        ("j ->> 'b'", "1.5"),
        ("S.replace('.', ',')", "1,5"),
        ("day >= '2024-01-01' AND year(day) = 2024", True),
        ("list_transform([i], lambda x: x + 1)", [8]),
    ],
)
def test_values_are_exact(run, sql, value):
    [got] = run(ROW, compute(sql)).column("out")
    assert (got, type(got)) == (value, type(value))


@pytest.mark.parametrize(
    "sql", ["i / z", "f / z", "s::INT", "d::INT", "f::INT", "d * d * d", "j ->> 'a'"]
)
def test_a_row_is_rejected_rather_than_rounded(run, sql):
    copied = run(ROW, compute(sql))
    assert copied.rows == []
    assert copied.reasons[0][0].startswith(f"out: {sql} failed")


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("i; DROP TABLE t", "more than an expression"),
        ("content FROM read_text('notes.txt')", "more than an expression"),
        ("(SELECT content FROM read_text('notes.txt'))", "subquery"),
        ("i UNION SELECT 2", "more than an expression"),
        ("getenv('HOME')", "getenv"),
        ("current_setting('threads')", "row alone"),
        ("random()", "another value each time"),
        ("row_number() OVER ()", "window"),
        ("sum(i)", "aggregate step"),
        ("unnest([1, 2])", "flatten"),
        ("i +", "does not parse"),
        ("dya", "did you mean 'day'"),
        ("uper(s)", "did you mean 'upper'"),
        ("d * f", "::DOUBLE"),
        ("day > '31/01/2024'", "not a value of type DATE"),
        ("day = '2024-01-31 05:00'", "not a value of type DATE"),
        (r"regexp_matches(s, '(a)\1')", "RE2"),
        pytest.param("abs(" * 150 + "i" + ")" * 150, "nests", id="deep"),
        pytest.param("i" + " " * 100_000, "longer than", id="long"),
    ],
)
def test_bad_expressions_are_refused_before_any_row(prepare, sql, message):
    with pytest.raises(setu.ConfigError, match=message):
        prepare(ROW, compute(sql))


@pytest.mark.parametrize("spills", [False, True])
def test_the_engine_itself_reaches_no_file(tmp_path, spills):
    import duckdb

    (tmp_path / "notes.txt").write_text("private")
    settings = {"temp_directory": str(tmp_path / "spill")} if spills else {}
    with engine.connect(**settings) as connection:
        for sql in f"FROM read_text('{tmp_path}/notes.txt')", f"COPY (SELECT 1) TO '{tmp_path}/o'":
            with pytest.raises(duckdb.PermissionException):
                connection.execute(sql)
        with pytest.raises(duckdb.Error, match="locked"):
            connection.execute("SET enable_external_access = true")


def test_an_expression_that_builds_too_much_is_stopped(run):
    with pytest.raises(setu.FatalError, match="was stopped"):
        run(ROW, compute("length(repeat(s, 1000000000))"))


@pytest.mark.parametrize(
    "step",
    [
        compute("levenshtein(s, s || 'b')"),
        {"regex": {"column": "s", "pattern": "a*b|a", "replace": ""}},
    ],
    ids=["function", "pattern"],
)
def test_work_that_takes_too_long_is_stopped(run, monkeypatch, step):
    monkeypatch.setattr(engine, "SECONDS", 0.5)
    with pytest.raises(setu.FatalError, match="was stopped"):
        run({"s": ["a" * 1_000_000]}, step)


def test_a_pattern_that_would_backtrack_just_fails_to_match(run):
    copied = run({"s": ["a" * 5000 + "!", "aa"]}, {"validate": {"patterns": {"s": "(a+)+"}}})
    assert copied.column("s") == ["aa"]


def test_everyday_expressions_need_no_second_process(run, monkeypatch):
    monkeypatch.delattr(sandbox, "project")
    assert run(ROW, compute("lpad(regexp_replace(s, '5', ''), 4, '0')")).column("out") == ["001."]


def test_quotients_round_like_exact_fractions(run):
    rng = random.Random(1)
    a = [D(rng.randint(-(10**12), 10**12)).scaleb(-2) for _ in range(300)]
    b = [D(rng.choice([-8, 3, 40, rng.randint(1, 10**6)])).scaleb(-3) for _ in a]

    def rounded(x, y):
        exact = Fraction(x) / Fraction(y) * 100
        return D(int(exact + (Fraction(1, 2) if exact > 0 else Fraction(-1, 2)))).scaleb(-2)

    copied = run({"a": a, "b": b}, compute("round(a / b, 2)"))
    assert copied.column("out") == list(map(rounded, a, b))


@pytest.mark.parametrize(
    ("sql", "value"),
    [
        ("i / 1073741824", Fraction(7, 2**30)),
        ("i / (1024 * 1024 * 1024)", Fraction(7, 2**30)),
        ("i / (i * 65536)", Fraction(1, 2**16)),
        ("round(i / (i * 131072), 17)", Fraction(1, 2**17)),
        ("i * 0.00000000000000000001 / i", Fraction(1, 10**20)),
        ("z / (i * 300000000000000)", 0),
        ("(i / (i * 300000000000000000))::DOUBLE", 1 / 3e17),
        ("floor((i * 100000000000000000 - 1) / (i * 100000000000000000))", 0),
        ("floor(-i / 3)", -3),
        ("ceil(i / 300000000000000000)", 1),
        ("ceil(i / -3)", -2),
        ("trunc(-i * 2 / 3, 2)", Fraction(-466, 100)),
    ],
)
def test_a_quotient_loses_nothing_that_was_asked_for(run, sql, value):
    assert run(ROW, compute(sql)).column("out") == [value]


def test_a_quotient_that_16_places_would_damage_rejects_its_row(run, prepare):
    data = {"a": [1, 1, -1, 1, 1, 3], "b": [3, 2**17, 5**17, 3 * 10**10, 3 * 10**11, -3 * 2**17]}
    copied = run(data, compute("a / b"))
    assert copied.column("out") == [D("0.3333333333333333"), D("0.0000000000333333")]
    assert [int(each.row["b"]) for each in copied.rejects] == [2**17, 5**17, 3 * 10**11, -3 * 2**17]
    assert "more than 16 decimal places" in copied.reasons[0][0]
    assert prepare(data, compute("a / b")).stream.warnings == ()


def test_numbers_of_no_declared_size_are_numbers(run):
    schema = pa.schema([setu.column("n", pa.string(), logical="decimal")])
    data = pa.record_batch([["9.5", "10.25", "NaN", None]], schema=schema)
    copied = run(data, {"filter": {"where": "n > 9.75"}}, compute("n * 2"))
    assert copied.rows == [{"n": "10.25", "out": "20.5"}]
    assert [reject.row for reject in copied.rejects] == [{"n": "NaN"}]


def test_now_moves_on_in_a_chain_that_lives_long(registry):
    columns = {"at": "now()", "day": "current_date", "time": "localtime", "past": '"at" <= now()'}
    operator, data = registry.step("compute", columns=columns).make(), pa.record_batch({"a": [1]})
    assert operator.prepare(setu.Stream("input", data.schema)).derived["at"] == []
    for _ in range(2):
        before = dt.datetime.now(dt.UTC)
        [row] = operator.process(data).data.to_pylist()
        assert before <= row["at"] <= dt.datetime.now(dt.UTC)
        assert (type(row["day"]), type(row["time"]), row["past"]) == (dt.date, dt.time, True)


@pytest.mark.parametrize(
    "condition",
    [
        "n BETWEEN -1 AND 1 AND s <> 'a'",
        "'Z' < s",
        "p >= 0.1 AND b = true",
        "t < '2024-01-01 06:00:00+05:30'",
    ],
)
def test_arrow_and_duckdb_agree_on_comparisons(run, prepare, condition):
    moments = [dt.datetime(2024, 1, 1, hour, tzinfo=dt.UTC) for hour in range(4)]
    data = {
        "n": [None, -1, 2, 0, None],
        "s": ["a", "é", None, "A", "b"],
        "p": [D("0.10"), D("0.09"), None, D(7), None],
        "b": [True, None, False, None, True],
        "t": pa.array([None, *moments], pa.timestamp("ms", "Asia/Kolkata")),
    }
    assert prepare(data, {"filter": {"where": condition}}).where
    through_duckdb = run(data, compute(f"coalesce({condition}, NULL)")).column("out")
    assert run(data, compute(condition)).column("out") == through_duckdb
    assert set(through_duckdb) == {True, False, None}


def test_columns_that_differ_only_in_case_stay_apart(run):
    assert run({"id": [1], "ID": [10]}, compute('"ID" - id')).column("out") == [9]


@pytest.mark.parametrize(
    ("where", "pushed"),
    [
        ("i > 1 AND 'x' = s", [("i", ">", 1), ("s", "=", "x")]),
        (
            "day BETWEEN '2024-01-01' AND DATE '2024-02-01'",
            [("day", ">=", dt.date(2024, 1, 1)), ("day", "<=", dt.date(2024, 2, 1))],
        ),
        ("i > 1 OR z = 0", []),
        ("i > 1.5", []),
        ("f > 1", []),
        ("day < current_date", []),
        ("i > 1 AND 1 // z = 1", []),
        ("s = 'X' COLLATE nocase", []),
    ],
)
def test_only_conditions_with_the_same_result_are_pushed_down(prepare, where, pushed):
    prepared = prepare(ROW, {"filter": {"where": where}})
    assert [(c.column, c.op, c.value.as_py()) for c in prepared.where] == pushed
