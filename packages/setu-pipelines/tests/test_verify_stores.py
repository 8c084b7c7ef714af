"""True copies and planted faults, between real stores."""

import uuid
from contextlib import ExitStack
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import setu
import setu.host
from setu_pipelines import (
    Definition,
    VerifyRequest,
    Workspace,
    build,
    run_pipeline,
    verify_pipeline,
)
from setu_pipelines.verify import ranges
from testbed import mongodb, mysql, postgres

DATABASES = "postgres", "mysql", "mongodb", "sqlite"
STORES = (*DATABASES, "csv", "jsonl", "parquet", "xlsx")
AT = datetime(1960, 1, 2, 3, 4, 5, 120_000)


def column(*values, type=None):
    return pa.array([*values, None], type)


TYPED = pa.table(
    {
        "id": [1, 2, 3],
        "huge": column(2**64 - 1, 0, type=pa.uint64()),
        "single": column(0.1, 1e30, type=pa.float32()),
        "double": column(-0.0, 5e-324),
        "price": column(Decimal("1.50"), Decimal(100)),
        "flag": column(True, False),
        "words": column("", ' é\n"\x1e\\,😀'),
        "digits": column("1.50", "2"),
        "answer": column("yes", "no"),
        "raw": column(b"", b"\0\xff"),
        "day": column(date(1000, 1, 1), date.max),
        "wall": column(AT, datetime(2020, 1, 1)),
        "instant": column(*[AT.replace(tzinfo=UTC)] * 2, type=pa.timestamp("us", "Asia/Tokyo")),
        "clock": column(time(0), time.max),
        "span": column(timedelta(days=2, microseconds=1), timedelta(seconds=-1.5)),
        "uuid": column(uuid.UUID(int=2**100).bytes, bytes(16), type=pa.uuid()),
        "tags": column(["a b", "", None, "NULL", '"\\'], []),
        "record": column(*[{"z": Decimal("1.50"), "a": date(2020, 1, 1), "r": b"\1", "w": AT}] * 2),
    }
)
NATIVE = """
CREATE TABLE native (id int PRIMARY KEY, j json, s jsonb, n numeric, c char(5), i interval,
    a int[], f float8, t timestamp);
INSERT INTO native VALUES
    (1, '{"b": 1.0, "a": [1e2, 0.1]}', '"1"', 0.10, 'a', '1 year -3 days',
        '{1}', 1e100, '2020-01-01'),
    (2, 'null', '"a"', 'NaN', '', '0', '{}', 'NaN', '2020-01-01 00:00:00.000001'),
    (3, '1234567890.12345678901234', NULL, NULL, NULL, NULL, NULL, NULL, 'infinity')
"""


@pytest.fixture(scope="module")
def place(postgres_server, mysql_server, mongodb_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    with ExitStack() as stack:
        urls = {
            "postgres": stack.enter_context(postgres.database(postgres_server)),
            "mysql": stack.enter_context(mysql.database(mysql_server)),
            "mongodb": stack.enter_context(mongodb.database(mongodb_server)),
            "sqlite": f"sqlite:///{folder}/store.db",
        }
        execute(urls["postgres"], NATIVE)
        pq.write_table(TYPED, folder / "typed.parquet")
        yield lambda store, name: urls.get(store) or f"{folder}/{name}.{store}"


def execute(url, statement):
    with psycopg.connect(url) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


class Pair:
    def __init__(self, workspace, source, destination, stream, **settings):
        data = {"source": source, "destination": destination, "streams": {stream: settings}}
        self.workspace, self.pipeline = workspace, build(workspace, Definition(data=data))

    def copy(self):
        return run_pipeline(self.workspace, self.pipeline)

    def verify(self, **request):
        request = VerifyRequest(settle_seconds=0, **request)
        [stream] = verify_pipeline(self.workspace, self.pipeline, request).streams
        return stream


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("home")) as workspace:
        yield lambda *arguments, **settings: Pair(workspace, *arguments, **settings)


@pytest.mark.parametrize("store", STORES)
def test_a_true_copy_has_no_differences(place, pair, store):
    onward = STORES[(STORES.index(store) + 3) % len(STORES)]
    hops = [
        ("parquet", "typed", store, f"typed_{store}"),
        (store, f"typed_{store}", onward, f"onward_{store}"),
        ("postgres", "native", store, f"native_{store}"),
        *[(store, f"native_{store}", store, "verbatim")] * (store == "mongodb"),
    ]
    for source, stream, destination, to in hops:
        ends = pair(place(source, stream), place(destination, to), stream, to=to)
        stats, found = ends.copy(), ends.verify()
        assert [each for each in found.samples if not each.reasons] == []
        assert found.differences == found.set_aside
        assert (found.rows_source, found.set_aside) == (stats.rows_read, stats.rows_quarantined)
        assert found.rows_target == stats.rows_written > 0


ROWS = """
CREATE TABLE {0} (id int, line text, price numeric(10,2), at timestamp, note text,
    PRIMARY KEY (id, line));
INSERT INTO {0} SELECT n, 'l''' || n % 3, n / 100.0, timestamp '2024-01-01' + n * interval '1s', ''
FROM generate_series(1, {1}) n
"""
FAULTS = """
DELETE FROM {0} WHERE id = 1;
INSERT INTO {0} VALUES (999999, 'x', 0, NULL, NULL);
UPDATE {0} SET price = price + 0.01 WHERE id = 5;
UPDATE {0} SET price = -price WHERE id = {1} / 2;
UPDATE {0} SET at = at + interval '1 microsecond' WHERE id = 7;
UPDATE {0} SET note = NULL WHERE id = {1};
UPDATE {0} SET price = 0.21 - price WHERE id IN (10, 11)
"""


def planted(rows):
    changed = {5: "price", rows // 2: "price", 7: "at", rows: "note", 10: "price", 11: "price"}
    different = {("different", str(id), name) for id, name in changed.items()}
    return {("missing", "1"), ("extra", "999999"), *different}


def samples(found):
    return {(each.kind, each.key["id"], *each.source) for each in found.samples}


@pytest.mark.parametrize("store", [store for store in STORES if store != "xlsx"])
def test_exactly_the_planted_faults_are_found_and_repaired(place, pair, store):
    good, bad, to, url = f"good_{store}", f"bad_{store}", f"to_{store}", place("postgres", "")
    execute(url, ";".join([ROWS.format(good, 40), ROWS.format(bad, 40), FAULTS.format(bad, 40)]))
    destination = place(store, to)
    if store == "mongodb":
        destination = {"url": destination, "timestamps": "text"}
    pair(url, destination, bad, to=to).copy()
    found = pair(url, destination, good, to=to).verify(repair=True)
    assert samples(found) == planted(40)
    assert (found.missing, found.extra, found.different, found.remaining) == (1, 1, 6, 0)


def test_postgres_reads_only_the_ranges_whose_hashes_differ(place, pair, monkeypatch):
    url, rows, read = place("postgres", ""), 12_000, []
    execute(url, ";".join(ROWS.format(name, rows) for name in ("big", "copied")))
    original = setu.host.ExpectedRows.read

    def counting(self, position=None):
        for batch in original(self, position):
            read.append(len(batch))
            yield batch

    monkeypatch.setattr(setu.host.ExpectedRows, "read", counting)
    monkeypatch.setattr(ranges, "FEW_ROWS", 100)
    ends = pair(url, url, "big", to="copied")
    found = ends.verify()
    assert (found.method, found.rows_target, found.differences, read) == ("hashed", rows, 0, [])
    execute(url, FAULTS.format("copied", rows))
    found = ends.verify(repair=True)
    assert (samples(found), found.rows_source) == (planted(rows), rows)
    assert sum(read) < rows / 10
    both = "(TABLE big EXCEPT TABLE copied) UNION ALL (TABLE copied EXCEPT TABLE big)"
    assert execute(url, both) == []


def test_keys_that_sort_otherwise_are_not_cut_into_ranges(place, pair):
    url = place("postgres", "")
    execute(
        url,
        """
        CREATE TYPE up AS ENUM ('a', 'b'); CREATE TYPE down AS ENUM ('b', 'a');
        CREATE TABLE ups (k up, n int, PRIMARY KEY (k, n));
        CREATE TABLE downs (k down, n int, PRIMARY KEY (k, n));
        INSERT INTO ups SELECT k::up, n FROM unnest('{a,b}'::text[]) k, generate_series(1, 4000) n;
        INSERT INTO downs SELECT k::text::down, n FROM ups WHERE n > 1
        """,
    )
    found = pair(url, url, "ups", to="downs").verify()
    assert (found.missing, found.extra, found.rows_target) == (2, 0, 7998)


def test_a_field_that_shows_late_in_a_collection_is_compared(place, pair):
    url = place("mongodb", "")
    with mongodb.connect(url) as client:
        database = client.get_database()
        database.late.insert_many([{"_id": 1}, {"_id": 2, "rare": 1}, {"_id": 3}])
        ends = pair({"url": url, "sample_documents": 1}, url, "late", to="late_copy")
        ends.copy()
        assert ends.verify().differences == 0
        database.late_copy.update_one({"_id": 2}, {"$set": {"rare": 2}})
        assert ends.verify(repair=True).columns == {"rare": 1}
        assert list(database.late_copy.find()) == list(database.late.find())
