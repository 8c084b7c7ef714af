"""A binary JSON column never drops a member of a document."""

import pyarrow as pa
import pytest

import setu

KEPT = '{"a": 1, "b": {"a": 2}}', '[{"a": 1}, {"a": 2}]', '{"a": "\\"a\\": 1"}'
REPEATED = '{"a": 1, "a": 2}', '[{"b": {"a": 1, "c": 0, "\\u0061" : 1}}]'


def documents(kind=None):
    field = setu.column("v", pa.string(), logical="json", native=kind)
    schema = pa.schema([("id", pa.int64()), field])
    return [pa.record_batch([range(6), [*KEPT, *REPEATED, None]], schema=schema)]


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_document_that_repeats_a_key_is_rejected(request, kind):
    to = request.getfixturevalue(f"to_{kind}")
    to.copy(documents())
    assert to.rows(columns="id") == [(0,), (1,), (2,), (5,)]
    assert list(to.reasons) == [3, 4]
    assert "casts it to text" in to.reasons[3]


def test_a_json_column_keeps_the_text(to_postgres):
    to_postgres.copy(documents(("postgres", "json")))
    assert to_postgres.rows(columns="id, v::text") == list(enumerate([*KEPT, *REPEATED, None]))
