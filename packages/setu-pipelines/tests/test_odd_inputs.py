"""Names and dates that few destinations can hold as they are."""

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pymongo
import pytest
from bson.datetime_ms import DatetimeMS

FAR, SPELLED = 1_700_000_000_000_000, "55840-11-08"


@pytest.fixture
def far(folder):
    moments = pa.array([0, FAR * 1000], pa.timestamp("us", "UTC"))
    days = pa.array([0, FAR // 86_400_000], pa.date32())
    pq.write_table(pa.table({"id": [1, 2], "at": moments, "day": days}), "far.parquet")


@pytest.mark.parametrize("target", ["out.csv", "out.jsonl", "out.db"])
def test_a_far_year_arrives_in_text(cli, far, folder, target):
    cli(f"copy far.parquet {target} --key id")
    assert (folder / target).read_bytes().count(SPELLED.encode()) == 2
    cli(f"verify far.parquet {target} --key id")


def test_a_far_year_arrives_in_postgres(cli, far, postgres_url):
    cli(f"copy far.parquet {postgres_url} --key id")
    with psycopg.connect(postgres_url) as database:
        query = "SELECT (at AT TIME ZONE 'UTC')::text, day::text FROM far WHERE id = 2"
        assert database.execute(query).fetchall() == [(f"{SPELLED} 22:13:20", SPELLED)]
    cli(f"verify far.parquet {postgres_url} --key id")


def test_mysql_rejects_a_far_year(cli, far, mysql_url):
    copied = cli(f"copy far.parquet {mysql_url} --key id --json", 3).json
    assert (copied["rows_written"], copied["rows_quarantined"]) == (1, 1)


def test_a_far_year_arrives_from_mongodb(cli, folder, mongodb_url):
    with pymongo.MongoClient(mongodb_url) as client:
        client.get_database().events.insert_one({"_id": 1, "at": DatetimeMS(FAR)})
    cli(f"copy '{mongodb_url}' out.csv --stream events")
    assert f"{SPELLED}T22:13:20" in (folder / "out.csv").read_text().replace(" ", "T")


def test_a_long_header_loads_with_the_flag_that_its_error_names(cli, write, postgres_url):
    long = "Average number of journeys made on weekdays adjusted for public holidays"
    write("trips.csv", f"Trip ID,{long}\n1,2.5\n")
    assert "--names snake" in cli(f"copy trips.csv {postgres_url}", 2).output
    cli(f"copy trips.csv {postgres_url} --names snake --key trip_id")
    with psycopg.connect(postgres_url) as database:
        cursor = database.execute("SELECT * FROM trips")
        assert [str(value) for value in cursor.fetchone()] == ["1", "2.5"]
        assert cursor.description[1].name.startswith("average_number_of_journeys_")
    cli(f"verify trips.csv {postgres_url} --names snake --key trip_id")


def test_rows_with_few_of_many_columns_keep_their_nulls(cli, write, sql):
    write("wide.jsonl", "".join(f'{{"k{n}": {n if n % 2 else [n]}}}\n' for n in range(30)))
    cli("copy wide.jsonl out.db")
    cells = [
        {i: v for i, v in enumerate(row) if v is not None}
        for row in sql("out.db", "SELECT * FROM wide")
    ]
    assert cells == [{n: n if n % 2 else f"[{n}]"} for n in range(30)]
