"""Postgres behind a pooler, as a standby, with TLS, and in its oldest version."""

import random
import time
from contextlib import ExitStack

import psycopg
import pytest

import setu
from setu_sql.postgres.pooler import PostgresConnection
from testbed import postgres
from testbed.server import HOST, with_database, with_parameters

DOUBLES = [(n, random.Random(n).random()) for n in range(1000)]
MODES = "append", "overwrite", "upsert", "merge", "scd2"

# All that a session of the server could keep from an earlier client.
LEFT_BEHIND = """
SELECT name FROM pg_settings WHERE source = 'session' AND setting IS DISTINCT FROM reset_val
    AND name <> 'transaction_isolation'
UNION ALL SELECT name FROM pg_prepared_statements
UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
UNION ALL SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()
"""


@pytest.fixture
def copy(sql_registry):
    def run(source, destination, **options):
        with sql_registry.source(source) as origin, sql_registry.sink(destination) as sink:
            return setu.copy(origin, sink, setu.Options(**{"retries": 0, **options}))

    return run


def fill(url):
    """A table of doubles, in a database whose own settings would round them."""
    with psycopg.connect(url, autocommit=True) as native:
        native.execute("CREATE TABLE t (id int PRIMARY KEY, v float8)")
        with native.cursor().copy("COPY t FROM STDIN") as rows:
            for row in DOUBLES:
                rows.write_row(row)
        for setting in "extra_float_digits = 0", "default_transaction_isolation = serializable":
            native.execute(f"ALTER DATABASE {native.info.dbname} SET {setting}")


def stored(url, table):
    with psycopg.connect(url) as native:
        return native.execute(f"SELECT id, v FROM {table} ORDER BY id", binary=True).fetchall()


def sessions(url, count=8):
    """What each of the pool's sessions has kept. An open transaction holds on to its session."""
    with ExitStack() as stack:
        clients = [stack.enter_context(psycopg.connect(url)) for _ in range(count)]
        return [client.execute(LEFT_BEHIND).fetchall() for client in clients]


@pytest.mark.servers
def test_doubles_are_exact_through_a_pooler(rented, new_database, copy, sql, tmp_path):
    url = new_database("postgres-pooled")
    fill(rented.direct(url))
    sessions(url)
    copy(url, f"{tmp_path}/a.db")
    copy(url, f"{tmp_path}/a.db", query="SELECT * FROM t")
    assert sql(tmp_path / "a.db", "SELECT * FROM t ORDER BY id") == DOUBLES
    assert sql(tmp_path / "a.db", "SELECT * FROM query ORDER BY id") == DOUBLES
    assert sessions(url) == [[]] * 8


@pytest.mark.servers
@pytest.mark.parametrize("mode", MODES)
def test_a_pooler_is_left_as_it_was_found(rented, new_database, copy, mode):
    url = new_database("postgres-pooled")
    fill(rented.direct(url))
    sessions(url)
    for _ in range(1 if mode == "append" else 2):
        copy(url, url, streams=["t"], to="u", mode=mode, batch_rows=300, commit_seconds=0.001)
    assert stored(url, "u") == DOUBLES
    assert sessions(url, 20) == [[]] * 20


def test_a_session_that_seems_pooled_keeps_nothing(postgres_url, copy, monkeypatch):
    """Needs no pooler: each connection is looked at as it closes."""
    found, close = [], PostgresConnection.close

    def look_and_close(connection):
        connection.rollback()
        found.append(psycopg.Cursor(connection).execute(LEFT_BEHIND).fetchall())
        close(connection)

    monkeypatch.setattr(PostgresConnection, "is_pooled", lambda _: True)
    monkeypatch.setattr(PostgresConnection, "close", look_and_close)
    fill(postgres_url)
    for _ in range(2):
        options = {"mode": "upsert", "batch_rows": 300, "commit_seconds": 0.001}
        copy(postgres_url, postgres_url, streams=["t"], to="u", **options)
    assert stored(postgres_url, "u") == DOUBLES
    assert found
    assert not any(found)


@pytest.mark.servers
def test_one_claim_is_given_up_and_another_kept_behind_a_pooler(new_database, sql_registry):
    url = new_database("postgres-pooled")
    with sql_registry.sink(url) as first, sql_registry.sink(url) as second:
        first.plugin.claim(["a", "b"])
        first.plugin.release(["a"])
        assert second.plugin.claim(["a"]) == {"a": 2}
        with pytest.raises(setu.AlreadyRunningError):
            second.plugin.claim(["b"])


@pytest.mark.servers
def test_capture_through_a_pooler_is_refused_and_makes_nothing(new_database, copy, sql, tmp_path):
    url = new_database("postgres-pooled")
    sql(url, "CREATE TABLE t (id int PRIMARY KEY)")
    with pytest.raises(setu.ConfigError, match="this pooler does not pass on"):
        copy(url, f"{tmp_path}/a.db", cdc=True)
    slots = "SELECT 1 FROM pg_replication_slots WHERE database = current_database()"
    assert sql(url, f"{slots} UNION ALL SELECT 1 FROM pg_publication") == []


@pytest.mark.parametrize(
    "version",
    ["13", *(pytest.param(str(n), marks=pytest.mark.servers) for n in range(14, 18))],
)
def test_each_version_is_read_and_written_by_key(rented, copy, sql, version):
    with rented.owned_database(f"postgres-{version}", "REPLICATION") as url:
        sql(url, "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2)")
        runs = {"a": {"cursor": "v"}, "b": {"mode": "merge"}, "c": {"cdc": True}}
        for change in "SELECT", "UPDATE t SET v = 3 WHERE id = 1; INSERT INTO t VALUES (4, 4)":
            sql(url, change)
            for name, options in runs.items():
                copy(url, url, streams=["t"], to=name, name=name, **options)
        assert [stored(url, name) for name in runs] == [[(1, 3), (2, 2), (4, 4)]] * 3


@pytest.fixture(scope="module")
def replicated():
    """The URLs of a primary and its standby, and a function that waits for the standby."""
    with postgres.serve() as primary, postgres.standby(primary) as standby:

        def catch_up():
            with psycopg.connect(primary.url) as first, psycopg.connect(standby.url) as second:
                first.execute("SELECT pg_switch_wal()")
                end = first.execute("SELECT pg_current_wal_flush_lsn()").fetchone()
                while not second.execute("SELECT pg_last_wal_replay_lsn() >= %s", end).fetchone()[
                    0
                ]:
                    time.sleep(0.01)

        yield primary.url, standby.url, catch_up


@pytest.fixture
def pair(replicated):
    primary, standby, catch_up = replicated
    with postgres.database(primary) as url:
        yield url, with_database(standby, url.rpartition("/")[2]), catch_up


@pytest.mark.servers
def test_a_standby_is_read_in_parts_without_its_unlogged_table(pair, copy, sql, tmp_path):
    (primary, standby, catch_up), target = pair, tmp_path / "a.db"
    fill(primary)
    sql(primary, "CREATE UNLOGGED TABLE scratch (id int)")
    catch_up()
    with pytest.raises(setu.ConfigError, match="is unlogged.*--stream '!public.scratch'"):
        copy(standby, str(target))
    assert not target.exists()
    source = {"kind": "postgres", "url": standby, "part_rows": 100}
    copy(source, str(target), streams=["!public.scratch"])
    assert sql(target, "SELECT * FROM t ORDER BY id") == DOUBLES


@pytest.mark.servers
def test_a_cursor_on_a_standby_finds_a_late_commit(pair, copy, sql, tmp_path):
    (primary, standby, catch_up), target = pair, tmp_path / "a.db"
    sql(primary, "CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1), (3)")
    with psycopg.connect(primary) as late:
        late.execute("INSERT INTO t VALUES (2)")
        catch_up()
        copy(standby, str(target), cursor="id")
    catch_up()
    copy(standby, str(target), cursor="id")
    assert sql(target, "SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,)]


@pytest.mark.servers
def test_a_standby_is_refused_as_a_destination(pair, copy):
    primary, standby, catch_up = pair
    fill(primary)
    catch_up()
    with pytest.raises(setu.FatalError, match="read-only transaction.*connect to its primary"):
        copy(primary, standby, to="u")


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"sslrootcert": "other.crt"}, "certificate verify failed"),
        ({"sslrootcert": "none.crt"}, "root certificate file .* does not exist; check sslmode"),
        ({"host": "elsewhere", "hostaddr": HOST}, 'does not match host name "elsewhere"'),
        ({"sslmode": "disable"}, "no encryption; the server may demand TLS"),
    ],
    ids=["authority", "file", "name", "plain"],
)
def test_a_fault_of_tls_is_named_and_not_retried(rented, sql_registry, parameters, cause):
    files = {k: rented.certificates / v for k, v in parameters.items() if v.endswith(".crt")}
    with sql_registry.source(url := rented.url("postgres-tls")) as source:
        source.plugin.test()
    with (
        sql_registry.source(with_parameters(url, **parameters | files)) as source,
        pytest.raises(setu.FatalError, match=cause),
    ):
        source.plugin.test()


@pytest.mark.parametrize(
    ("parameters", "kind", "cause"),
    [
        ({"options": "-clog_statement=all"}, setu.FatalError, "permission denied to set parameter"),
        ({"options": "-clock_timeout=x"}, setu.FatalError, "invalid value for parameter"),
        ({"sslmode": "require"}, setu.FatalError, "server does not support SSL"),
        ({"sslmode": "on"}, setu.ConfigError, "invalid sslmode value"),
        ("NOLOGIN", setu.FatalError, "is not permitted to log in"),
        ("CONNECTION LIMIT 0", setu.TransientError, "too many connections"),
    ],
    ids=["denied", "value", "no tls", "mode", "no login", "limit"],
)
def test_a_refused_login_gives_its_cause(
    postgres_url, as_owner, sql, sql_registry, parameters, kind, cause
):
    url = as_owner(postgres_url)
    if isinstance(parameters, str):
        sql(postgres_url, f"ALTER ROLE {sql(url, 'SELECT current_user')[0][0]} {parameters}")
    else:
        url = with_parameters(url, **parameters)
    with sql_registry.source(url) as source, pytest.raises(kind, match=cause) as caught:
        source.plugin.test()
    assert "host and port" not in str(caught.value)
