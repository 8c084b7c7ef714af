"""`setu.read`."""

import gc
import time
from dataclasses import replace
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pytest

import setu

IN = "sqlite:///in.db"
pytestmark = pytest.mark.usefixtures("folder")


def test_where_select_and_limit_and_every_pass_is_whole(items):
    rows = setu.read(IN, "items", where="amount < 0", select=["id"], limit=3)
    for _ in range(2):
        assert pl.DataFrame(rows).to_dicts() == [{"id": 10}, {"id": 20}, {"id": 30}]
    assert duckdb.connect().sql("SELECT sum(id) FROM rows").fetchall() == [(60,)]
    assert repr(rows) == "items: an Arrow stream of 1 column\n  id: bigint"


def test_a_query_and_a_result_with_no_rows_have_their_columns(items):
    assert pa.table(setu.read(IN, query="SELECT 1 AS one")).to_pylist() == [{"one": 1}]
    table = setu.read(IN, where="id < 0").read_all()
    assert (len(table), table.schema.names) == (0, ["id", "amount", "version"])


def test_it_can_be_copied_and_its_html_is_escaped(sql):
    Path("a.csv").write_text("<b>\n1\n")
    rows = setu.read(Path("a.csv"))
    assert "&lt;b&gt;" in rows._repr_html_()
    setu.copy(rows, "sqlite:///out.db")
    assert sql("out.db", "SELECT * FROM a") == [(1,)]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "has 2 streams; name one.*items, others"),
        ({"stream": "item"}, "did you mean 'items'"),
        ({"stream": "items", "select": "amuont"}, "did you mean 'amount'"),
        ({"stream": "items", "mode": "append"}, "no option 'mode'"),
    ],
)
@pytest.mark.slow
def test_a_mistake_is_raised_by_the_call_itself(items, sql, keywords, message):
    sql("in.db", "CREATE TABLE others (id)")
    with pytest.raises(setu.ConfigError, match=message):
        setu.read(IN, **keywords)


def test_a_row_that_cannot_be_read_is_never_left_out_unasked():
    Path("a.csv").write_text("a,b\n" + "1,2\n" * 20 + "3,4,5\n")
    with pytest.raises(setu.RejectedRowsError, match="a row cannot be read"):
        setu.read("a.csv").read_all()
    with pytest.raises(Exception, match="a row cannot be read"):
        pl.DataFrame(setu.read("a.csv"))
    assert len(setu.read("a.csv", max_rejects=1).read_all()) == 20


def test_documents_that_gain_a_key_late_give_every_column():
    class Documents:
        def test(self): ...

        def close(self): ...

        def discover(self):
            return [setu.Stream("t", pa.schema({"id": pa.int64()}), type="resource")]

        def rate_limit(self): ...

        def read(self, request):
            yield from (setu.Batch(setu.from_rows([row])) for row in ({"id": 1}, {"late": "x"}))

    spec = replace(setu.Registry.discover().spec("source", "rest"), location=None)
    rows = setu.read(setu.ConfiguredSource(spec, setu.Config(), Documents()))
    assert pa.table(rows).to_pydict() == {"id": [1, None], "late": [None, "x"]}


def test_its_connection_closes_when_it_is_dropped_closed_or_read(postgres_url, sql):
    sql(postgres_url, "CREATE TABLE t AS SELECT generate_series(1, 5000) AS id")
    others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() "
    others += "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"

    def wait_for_none():
        while sql(postgres_url, others):  # a backend ends a moment after its client
            time.sleep(0.01)

    gc.disable()
    try:
        rows = setu.read(postgres_url, "t", batch_rows=10)
        assert sql(postgres_url, others)
        del rows
        wait_for_none()

        reader = pa.RecordBatchReader.from_stream(setu.read(postgres_url, "t", batch_rows=10))
        assert reader.read_next_batch()["id"][0].as_py() == 1
        del reader
        wait_for_none()

        with setu.read(postgres_url, "t", batch_rows=10) as rows:
            assert len(rows.read_all()) == 5000
            wait_for_none()
            next(batches := iter(rows))
        wait_for_none()
        with pytest.raises(setu.FatalError, match="closed"):
            next(batches)
    finally:
        gc.enable()
