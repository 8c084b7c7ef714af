"""Two taps from PyPI read a Postgres server, while the `setu` command is killed again and again."""

import json

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from soak.command import Attempt
from testbed.environments import python_with

pytestmark = pytest.mark.servers

TAPS = {
    "sdk": ("meltanolabs-tap-postgres==0.10.0",),
    "pipelinewise": ("pipelinewise-tap-postgres==2.1.0", "setuptools<80"),
}
ROWS = 45_000
FILL = """
INSERT INTO orders
SELECT n, n * 1234567.000001, 'é ' || n, timestamptz '2024-01-01Z' + n * interval '1 s'
FROM generate_series(%s::int, %s) n
"""


def rows(url, query):
    with psycopg.connect(url) as database:
        return database.execute(query).fetchall()


def committed(url, table):
    try:
        return rows(url, f'SELECT count(*) FROM "{table}"')[0][0]
    except psycopg.errors.UndefinedTable:
        return 0


@pytest.mark.parametrize("name", TAPS)
def test_a_real_tap_ends_equal_through_kills(name, new_postgres, tmp_path):
    tap = python_with(f"tap-{name}", *TAPS[name]).with_name("tap-postgres")
    origin, copy = new_postgres(), new_postgres()
    login = {"password": "unused"} | conninfo_to_dict(origin)
    settings = login | {"port": int(login["port"]), "database": login["dbname"]}
    settings |= {"filter_schemas": ["public"] if name == "sdk" else "public"}
    (tmp_path / "tap.json").write_text(json.dumps(settings))
    prefix = "public-" if name == "sdk" else ""
    document = {
        "source": {
            "url": f"singer:{tap}",
            "config": "tap.json",
            "replication_keys": {f"{prefix}orders": "at"},
        },
        "destination": copy,
        "commit_seconds": 0,
        "max_rows_per_second": 10_000,
    }
    (tmp_path / "taps.yaml").write_text(json.dumps(document))
    command = ["run", str(tmp_path / "taps.yaml")]

    def run():
        with Attempt(command, tmp_path) as attempt:
            report = attempt.report()
        for table, columns in ("orders", "id, amount, note, at"), ("tags", "word"):
            query = f'SELECT {columns} FROM "{{}}{table}" ORDER BY 1'
            assert rows(copy, query.format(prefix)) == rows(origin, query.format(""))
        return report

    with psycopg.connect(origin, autocommit=True) as database:
        database.execute(
            "CREATE TABLE orders (id bigint PRIMARY KEY, amount numeric(30,6), note text, "
            "at timestamptz NOT NULL); CREATE TABLE tags (word text); "
            "INSERT INTO tags VALUES ('a'), ('a'), ('b')"
        )
        database.execute(FILL, (1, ROWS))
        for _ in range(3):
            before = committed(copy, f"{prefix}orders")
            with Attempt(command, tmp_path) as attempt:
                attempt.run_until(lambda n=before: committed(copy, f"{prefix}orders") > n, 0.05)
                assert attempt.kill(), attempt.report()
        assert run()["rows_read"] < ROWS
        database.execute(FILL, (ROWS + 1, ROWS + 50))
        database.execute("UPDATE orders SET note = NULL, at = '2025-01-01Z' WHERE id = 7")
        database.execute("DELETE FROM tags WHERE word = 'b'")
        assert run()["rows_read"] < 100
