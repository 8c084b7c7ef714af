"""What one more small table costs in a Postgres destination, as the server counts it."""

from contextlib import ExitStack

import psycopg
import pytest

import setu
from testbed import postgres

pytestmark = pytest.mark.slow

FEW, MANY = 3, 6
STATEMENTS = """
SELECT sum(calls) FROM pg_stat_statements JOIN pg_database d ON d.oid = dbid WHERE datname = %s
"""
# A savepoint takes a transaction id too, and shares its transaction's commit time.
COMMITS = """
SELECT count(DISTINCT pg_xact_commit_timestamp(id::text::xid)) FROM generate_series(%s::int8, %s) id
"""


@pytest.fixture(scope="module")
def server():
    """A server of its own, since the transactions of other tests would be counted too."""
    with postgres.serve() as running:
        with psycopg.connect(running.url, autocommit=True) as admin:
            admin.execute("CREATE EXTENSION pg_stat_statements")
            admin.execute("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
            admin.execute("ALTER SYSTEM SET track_commit_timestamp = on")
            admin.execute("ALTER SYSTEM SET autovacuum = off")
        running.crash()
        running.start()
        yield running.url


@pytest.fixture(scope="module", params=["postgres", "sqlite"])
def source_kind(request):
    """Rows from Postgres are sent on as they are, and those from SQLite as Arrow."""
    return request.param


def cost(registry, server, source, destination, **options):
    """The statements and the commits of one copy. A statement that writes alone is a commit."""
    with ExitStack() as stack:
        admin = stack.enter_context(psycopg.connect(server, autocommit=True))
        transaction = "SELECT pg_current_xact_id()::text::int8"
        admin.execute("SELECT pg_stat_statements_reset()")
        [first] = admin.execute(transaction).fetchone()
        ends = map(stack.enter_context, (registry.source(source), registry.sink(destination)))
        stats = setu.copy(*ends, setu.Options(parallel=1, **options))
        assert stats.status == "succeeded"
        [last] = admin.execute(transaction).fetchone()
        [statements] = admin.execute(STATEMENTS, [destination.rpartition("/")[2]]).fetchone()
        return statements, admin.execute(COMMITS, [first + 1, last - 1]).fetchone()[0]


@pytest.fixture
def per_table(sql_registry, server, source_kind, sql, tmp_path):
    """Gives the cost of one more table in the last of some runs."""

    def last_run(count, runs):
        with postgres.database(server) as source, postgres.database(server) as destination:
            if source_kind == "sqlite":
                source = str(tmp_path / f"{count}.db")
            names = [f"t{n}" for n in range(count)]
            sql(source, *(f"CREATE TABLE {n} (id integer PRIMARY KEY, v text)" for n in names))
            for run, options in enumerate(runs):
                key = run if options["mode"] == "append" else 0
                for name in names:
                    fill = f"INSERT INTO {name} VALUES ({key}, '{name} {run}')"
                    sql(source, f"DELETE FROM {name}", fill)
                spent = cost(sql_registry, server, source, destination, **options)
            for name in names:
                assert (key, f"{name} {run}") in sql(destination, f"SELECT id, v FROM {name}")
            return spent

    def measure(*runs):
        few, many = last_run(FEW, runs), last_run(MANY, runs)
        return tuple((b - a) / (MANY - FEW) for a, b in zip(few, many, strict=True))

    return measure


@pytest.mark.parametrize(
    ("modes", "statements", "commits"),
    [
        ([None], 15, 2),
        (["upsert"], 15, 2),
        ([None, "append"], 15, 1),
        (["upsert", "upsert"], 15, 1),
        # These go through a staging table, or keep history.
        (["merge", "merge"], 30, 2),
        (["overwrite"], 33, 2),
        (["overwrite", "overwrite"], 30, 2),
        (["scd2", "scd2"], 31, 2),
    ],
    ids=str,
)
def test_a_small_table_costs_few_statements_and_commits(per_table, modes, statements, commits):
    spent = per_table(*({"mode": mode} for mode in modes))
    assert 0 < spent[0] <= statements, spent
    assert 0 < spent[1] <= commits, spent


def test_a_rerun_by_cursor_has_a_bounded_cost(per_table):
    """It saves its window before it reads, and finalizes apart, since a second pass may follow."""
    statements, commits = per_table(*[{"mode": None, "cursor": "v"}] * 2)
    assert 0 < statements <= 35
    assert 0 < commits <= 4
