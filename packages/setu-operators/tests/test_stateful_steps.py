import datetime as dt
import tempfile
import uuid
from decimal import Decimal as D

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import setu
from setu_conformance.memory import Collector

SALES = {"g": ["a", "b", "a", "a"], "n": [3, 0, 1, 3], "p": [D("0.10"), None, D("0.20"), D("0.20")]}


def aggregate(sql, *group_by):
    return {"aggregate": {"group_by": list(group_by), "columns": {"out": sql}}}


@pytest.fixture
def spill(tmp_path, monkeypatch):
    (tmp_path / "spill").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spill"))
    return tmp_path / "spill"


@pytest.mark.parametrize(
    ("sql", "values"),
    [
        ("sum(p)", [D("0.50"), None]),
        ("sum(n)", [7, 0]),
        ("avg(n)", [D("2.3333333333333333"), D(0)]),
        ("round(avg(p), 3)", [D("0.167"), None]),
        ("avg(n::DOUBLE)", [7 / 3, 0.0]),
        ("count(DISTINCT n)", [2, 1]),
        ("sum(3 // n) FILTER (WHERE n <> 0)", [5, None]),
        ("last(p)", [D("0.20"), None]),
        ("string_agg(n::VARCHAR, '+')", ["3+1+3", "0"]),
        ("list(DISTINCT n)", [[1, 3], [0]]),
        ("list(n ORDER BY n DESC)", [[3, 3, 1], [0]]),
        ("g || max(n)", ["a3", "b0"]),
    ],
)
def test_aggregates_are_exact(run, sql, values):
    got = run(SALES, aggregate(sql, "g"), batch_rows=2).column("out")
    assert (got, type(got[0])) == (values, type(values[0]))


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("n", "add it to group_by"),
        ("sum(sum(n))", "two aggregate steps"),
        ("median(p)", "::DOUBLE"),
        ("stddev(p)", "p is an exact number"),
        ("sum(g)", "sum.VARCHAR"),
        ("sum(nn)", "did you mean 'n'"),
    ],
)
def test_bad_aggregates_are_refused(prepare, sql, message):
    with pytest.raises(setu.ConfigError, match=message):
        prepare(SALES, aggregate(sql, "g"))


def test_no_rows_make_no_group_but_one_total(run):
    empty = pa.record_batch(SALES)[:0]
    assert run(empty, aggregate("count(*)", "g")).rows == []
    assert run(empty, aggregate("count(*)")).rows == [{"out": 0}]


@pytest.mark.parametrize(
    "values", [pa.array([2**62] * 2), pa.array([D("6e37")] * 2, pa.decimal128(38, 0))]
)
def test_a_total_that_overflows_stops_the_run_and_quotes_nothing(run, values):
    with pytest.raises(setu.FatalError, match="does not fit") as caught:
        run({"n": values}, aggregate("sum(n)"))
    assert str(int(values[0].as_py()) * 2) not in f"{caught.value} {caught.value.__context__}"


def test_a_group_that_fails_says_how_to_reject_it(run):
    with pytest.raises(setu.FatalError, match="compute step after this one"):
        run(SALES, aggregate("1 / sum(n)", "g"))


def test_groups_go_through_later_steps(run):
    copied = run(SALES, aggregate("sum(n)", "g"), {"validate": {"checks": ["out > 0"]}})
    assert copied.rows == [{"g": "a", "out": 7}]
    assert [reject.row for reject in copied.rejects] == [{"g": "b", "out": "0"}]


def test_aggregate_is_refused_with_a_cursor(run):
    with pytest.raises(setu.ConfigError, match="step aggregate"):
        run(SALES, aggregate("count(*)", "n"), cursor="n")


@pytest.fixture
def deduped_events(registry, sql, tmp_path):
    """Adds an event with the same email as all before it, copies, and gives the target's rows."""
    source, target = tmp_path / "in.db", tmp_path / "out.db"
    sql(source, "CREATE TABLE t (id integer PRIMARY KEY, email text)")

    def add_and_copy(keep, **options):
        sql(source, "INSERT INTO t (email) VALUES ('a'), ('a')")
        steps = [registry.step("dedupe", key=["email"], keep=keep)]
        with registry.source(f"sqlite:///{source}") as a, registry.sink(f"sqlite:///{target}") as b:
            setu.copy(a, b, setu.Options(steps=steps, cursor="id", **options))
        return sql(target, "SELECT id, email FROM t")

    return add_and_copy


def test_dedupe_holds_across_runs_when_the_target_has_its_key(deduped_events):
    assert deduped_events("last", key=["email"]) == [(2, "a")]
    assert deduped_events("last", key=["email"]) == [(4, "a")]


@pytest.mark.parametrize(
    ("keep", "options"),
    [("last", {}), ("last", {"mode": "append", "key": ["email"]}), ("first", {"key": ["email"]})],
    ids=["another key", "append", "the first would be replaced"],
)
def test_dedupe_is_refused_where_a_later_run_could_undo_it(deduped_events, keep, options):
    with pytest.raises(setu.ConfigError, match="step dedupe compares only the rows of one run"):
        deduped_events(keep, **options)


@pytest.mark.parametrize(
    "step",
    [
        {"select": {"columns": ["n"]}},
        {"expression": {"select": "n"}},
        {"expression": {"select": "*"}},
        {"dedupe": {}},
        {"validate": {"json_schema": {"maxProperties": 1}}},
    ],
    ids=str,
)
def test_a_step_passes_native_types_on_and_does_not_look_at_them(run, step):
    rows = [{"n": 1, setu.TYPES_COLUMN: types} for types in (b"a", b"b")]
    assert run(pa.RecordBatch.from_pylist(rows), step).rows == rows[: 1 if "dedupe" in step else 2]


@pytest.mark.parametrize(
    "value",
    [uuid.UUID(int=5), b"\x00\xff", dt.datetime(2024, 1, 2, tzinfo=dt.UTC), dt.timedelta(1), [1]],
    ids=lambda value: type(value).__name__,
)
def test_any_type_can_make_a_group(run, value):
    copied = run({"k": [value, None, value]}, aggregate("count(*)", "k"))
    assert copied.rows == [{"k": value, "out": 2}, {"k": None, "out": 1}]


def test_equal_numbers_are_one_key_however_they_are_spelled(run):
    schema = pa.schema([setu.column("n", pa.string(), logical="decimal"), ("f", pa.float64())])
    data = pa.record_batch([["1.50", "1.5"], [0.0, -0.0]], schema=schema)
    assert run(data, {"dedupe": {}}).column("n") == ["1.50"]
    assert run(data, aggregate("sum(n)", "n", "f")).rows == [{"n": "1.5", "f": 0.0, "out": "3"}]


def wide_keys(batches, rows=10_000):
    for start in range(0, batches * rows, rows):
        numbers = pa.arange(start, start + rows)
        yield pa.record_batch({"k": pc.utf8_lpad(numbers.cast(pa.string()), 400), "n": numbers})


def test_aggregate_spills_and_cleans_up(registry, spill):
    options = {"group_by": ["k"], "columns": {"n": "sum(n)"}, "memory_mib": 96}
    operator = registry.step("aggregate", **options).make()
    operator.prepare(setu.Stream("input", next(wide_keys(1)).schema))
    for data in wide_keys(30):
        operator.process(data)
    flushed = operator.flush()
    numbers = [next(flushed)["n"]]
    assert [path for path in spill.rglob("*") if path.is_file()]
    numbers += [data["n"] for data in flushed]
    operator.close()
    assert pa.concat_arrays(numbers).equals(pa.arange(0, 300_000))
    assert not list(spill.iterdir())


def test_dedupe_is_right_when_its_keys_outgrow_memory(registry, spill):
    operator = registry.step("dedupe", key=["k"], keep="last", memory_mib=32).make()
    operator.prepare(setu.Stream("input", next(wide_keys(1)).schema))
    for data in *wide_keys(10), *wide_keys(1):
        operator.process(data)
    assert not list(spill.iterdir())  # so a kill leaves no value behind
    numbers = pa.concat_arrays([data["n"] for data in operator.flush()])
    operator.close()
    assert numbers.to_pylist() == [*range(10_000, 100_000), *range(10_000)]


def test_a_missing_spill_folder_is_named(run, spill):
    spill.rmdir()
    with pytest.raises(setu.FatalError, match="set TMPDIR"):
        run(SALES, aggregate("count(*)"))


LINEITEM = """
SELECT setseed(0.5);
CREATE TABLE lineitem AS SELECT
    n AS l_orderkey,
    (1 + floor(random() * 50))::numeric(15,2) AS l_quantity,
    (900 + random() * 104000)::numeric(15,2) AS l_extendedprice,
    (random() / 10)::numeric(15,2) AS l_discount,
    (random() * 0.08)::numeric(15,2) AS l_tax,
    substr('ANR', 1 + n % 3, 1)::char(1) AS l_returnflag,
    substr('FO', 1 + n % 2, 1)::char(1) AS l_linestatus,
    date '1992-01-02' + (random() * 2525)::int AS l_shipdate
FROM generate_series(1, 30000) n
"""
QUERY_1 = """
SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice),
    sum(l_extendedprice * (1 - l_discount)), sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
    round(avg(l_quantity), 8), round(avg(l_extendedprice), 8), round(avg(l_discount), 8), count(*)
FROM lineitem WHERE l_shipdate <= date '1998-12-01' - interval '90' day GROUP BY 1, 2 ORDER BY 1, 2
"""


def test_tpch_query_1_equals_postgres(registry, postgres_url):
    with psycopg.connect(postgres_url) as connection:
        connection.execute(LINEITEM)
        expected = connection.execute(QUERY_1).fetchall()
    prices = {"net": "l_extendedprice * (1 - l_discount)", "charge": "net * (1 + l_tax)"}
    totals = {f"sum_{n}": f"sum({n})" for n in ("l_quantity", "l_extendedprice", *prices)}
    for name in "l_quantity", "l_extendedprice", "l_discount":
        totals[f"avg_{name}"] = f"round(avg({name}), 8)"
    steps = [
        registry.step("filter", where="l_shipdate <= date '1998-12-01' - interval '90' day"),
        registry.step("compute", columns=prices),
        registry.step(
            "aggregate",
            group_by=["l_returnflag", "l_linestatus"],
            columns=totals | {"count_order": "count(*)"},
        ),
    ]
    sink = Collector()
    with registry.source(postgres_url) as source:
        setu.copy(source, sink.configured(), setu.Options(steps=steps, batch_rows=7000))
    assert len(expected) == 6
    assert [tuple(row.values()) for row in sink.rows] == expected
