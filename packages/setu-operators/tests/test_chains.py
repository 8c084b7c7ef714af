"""What holds for every step, and for steps together under the real runner."""

import uuid
from decimal import Decimal as D

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import setu

SCHEMA = pa.schema(
    {
        "n": pa.int64(),
        "text": pa.string(),
        "price": pa.decimal128(6, 2),
        "tags": pa.list_(pa.struct({"a": pa.int8()})),
    }
)
ROWS = st.lists(
    st.fixed_dictionaries(
        {
            "n": st.none() | st.integers(-1, 3),
            "text": st.sampled_from([None, "", "1", "2,é", "x", '{"a": 1.50}', "[3]"]),
            "price": st.none() | st.decimals(-99, 99, places=2),
            "tags": st.sampled_from([None, [], [{"a": 1}], [None, {"a": None}, {"a": 2}]]),
        }
    ),
    max_size=20,
)
STEPS = {
    "aggregate": {"group_by": ["text"], "columns": {"a": "sum(price / n)", "b": "list(n)"}},
    "cast": {"columns": {"text": "int8"}},
    "compute": {"columns": {"each": "price / n"}},
    "dedupe": {"key": ["n"]},
    "dedupe-last": {"key": ["n", "text"], "keep": "last"},
    "expression": {"select": "*, 6 // n AS q"},
    "filter": {"where": "6 // n > 2"},
    "flatten": {"columns": ["tags"], "position": "at"},
    "jsonextract": {"column": "text", "columns": {"a": "$.a"}},
    "limit": {"rows": 3},
    "lookup": {"key": ["n"], "missing": "reject"},
    "mask": {"columns": {"text": "hash"}, "key": "a key"},
    "regex": {"column": "text", "pattern": r"(?P<digit>\d)", "required": True},
    "select": {"drop": ["price"]},
    "split": {"column": "text", "columns": ["a", "b"]},
    "split-rows": {"column": "text", "rows": "piece"},
    "validate": {"required": ["text"], "checks": ["price > n"]},
}


@pytest.fixture(scope="module")
def step(tmp_path_factory):
    words = tmp_path_factory.mktemp("reference") / "words.csv"
    words.write_text("n,word\n1,one\n2,two\n")
    return lambda name: {
        name.partition("-")[0]: STEPS[name] | ({"source": str(words)} if name == "lookup" else {})
    }


def test_every_step_is_covered_here_and_describes_its_options(registry):
    specs = [s for s in registry.specs() if registry.origin(s).distribution == "setu-operators"]
    last_only = {"unnest"}  # it ends a chain, and has its own tests
    assert {spec.kind for spec in specs} == {name.partition("-")[0] for name in STEPS} | last_only
    for schema in (spec.json_schema() for spec in specs):
        for model in schema, *schema.get("$defs", {}).values():
            assert all(option.get("description") for option in model["properties"].values())


@pytest.mark.parametrize("name", STEPS)
def test_the_result_does_not_depend_on_where_batches_are_cut(registry, step, name):
    [(kind, options)] = step(name).items()
    configured = registry.step(kind, **options)

    def result(data, cuts):
        operator, rows, refused = configured.make(), [], []
        operator.prepare(setu.Stream("input", SCHEMA))
        for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
            done = operator.process(data[start:end])
            rows += done.data.to_pylist()
            refused += [(start + each.index, each.reasons) for each in done.refused]
        for flushed in getattr(operator, "flush", tuple)():
            rows += flushed.to_pylist()
        getattr(operator, "close", tuple)()
        return rows, refused

    @settings(max_examples=6 if name == "aggregate" else 12)
    @given(ROWS, st.lists(st.integers(0, 20), min_size=1, max_size=5))
    def check(rows, cuts):
        data = pa.RecordBatch.from_pylist(rows, SCHEMA)
        assert result(data, sorted(cut % (len(data) + 1) for cut in cuts)) == result(data, [])

    check()


@pytest.mark.parametrize("last", ["dedupe", "dedupe-last", "limit"])
@settings(max_examples=8)
@given(rows=ROWS, batch_rows=st.integers(2, 9))
def test_read_is_written_plus_quarantined_plus_filtered(run, step, last, rows, batch_rows):
    steps = map(step, ["filter", "validate", "compute", "lookup", last])
    copied = run(pa.RecordBatch.from_pylist(rows, SCHEMA), *steps, batch_rows=batch_rows)
    [stats] = copied.stats.streams
    assert stats.rows_read == len(copied.rows) + len(copied.rejects) + stats.rows_filtered
    assert (stats.rows_written, stats.rows_quarantined) == (len(copied.rows), len(copied.rejects))
    assert last == "limit" or stats.rows_read == len(rows)


@pytest.mark.parametrize("name", [name for name in STEPS if name != "aggregate"])
def test_untouched_columns_keep_their_native_types(registry, step, name):
    extra = {
        setu.column("big", pa.string(), native=("postgres", "numeric"), logical="decimal"): "1.50",
        setu.column("moment", pa.timestamp("ns", "Asia/Kolkata"), nullable=False): 1,
        setu.column("wide", pa.decimal256(50, 2)): D("1" * 48),
        setu.column("id", pa.uuid()): uuid.UUID(int=1).bytes,
    }
    data = pa.RecordBatch.from_pylist([{"n": 1, "text": "1", "price": D(2)}], SCHEMA)
    for field, value in extra.items():
        data = data.append_column(field, pa.array([value], field.type))
    [(kind, options)] = step(name).items()
    operator = registry.step(kind, **options).make()
    prepared = operator.prepare(setu.Stream("input", data.schema))
    out = pa.Table.from_batches([operator.process(data).data, *getattr(operator, "flush", tuple)()])
    getattr(operator, "close", tuple)()
    for field in extra:
        assert prepared.stream.schema.field(field.name).equals(field, check_metadata=True)
        assert out.field(field.name).equals(field, check_metadata=True)
        assert out[field.name].combine_chunks().equals(data[field.name])


@pytest.mark.parametrize("name", [name for name in STEPS if name != "limit"])
def test_an_unknown_column_is_reported_with_the_nearest_name(prepare, step, name):
    near = SCHEMA.empty_table().rename_columns(["nn", "texts", "prices", "tag"])
    with pytest.raises(setu.ConfigError, match="there is no column '.*'; did you mean"):
        prepare(pa.RecordBatch.from_pylist([], near.schema), step(name))


@pytest.mark.parametrize(
    "rejecting",
    [
        {"cast": {"columns": {"card": "int64"}}},
        {"compute": {"columns": {"n": "card::INT"}}},
        {"validate": {"json_schema": {"properties": {"card": {"maxLength": 1}}}}},
        {"jsonextract": {"column": "card", "columns": {"a": "$.a"}}},
    ],
    ids=lambda step: next(iter(step)),
)
def test_a_masked_value_is_in_no_reject_from_an_earlier_step(run, rejecting):
    copied = run({"card": ["planted", "1"]}, rejecting, {"mask": {"columns": {"card": "redact"}}})
    assert (len(copied.rows), len(copied.rejects)) == (1, 1)
    assert "planted" not in repr(copied)
