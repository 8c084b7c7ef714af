"""Change capture from a MySQL server of these tests' own, whose settings and log they change."""

import itertools
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime

import pytest

import setu
from setu_sql.mysql.changes import preflight
from testbed import mysql
from testbed.server import PASSWORD

pytestmark = pytest.mark.slow

TABLE = "CREATE TABLE t (id int PRIMARY KEY, n int, body longtext)"


@pytest.fixture(scope="module")
def server():
    with mysql.serve() as running:
        with mysql.connect(running.url) as admin:
            admin.query("SET GLOBAL time_zone = '+03:00'")
        yield running.url


class Pair:
    """MySQL, captured into Postgres."""

    def __init__(self, url, target):
        self.url, self.target, self.native = url, target, mysql.connect(url)

    def do(self, *statements):
        with self.native.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    def copy(self, streams=("t",), host=None, url=None, **options):
        options = setu.Options(streams=streams, cdc=True, **{"retries": 0, **options})
        with self.target.registry.source(url or self.url) as source, self.target.sink() as sink:
            return setu.copy(source, sink, options, host)

    def sync(self, streams=("t",), **options):
        """Catch up, after which the target must equal the source."""
        self.copy(streams, **options)
        for table in streams:
            names = ", ".join(name for name, *_ in self.do(f"SHOW COLUMNS FROM {table}"))
            assert self.target.rows(table, names) == self.do(f"SELECT * FROM {table} ORDER BY 1")

    @contextmanager
    def globally(self, **settings):
        before = {name: self.do(f"SELECT @@global.{name}")[0][0] for name in settings}
        self.do(*(f"SET GLOBAL {name} = {value!r}" for name, value in settings.items()))
        try:
            yield
        finally:
            self.do(*(f"SET GLOBAL {name} = {value!r}" for name, value in before.items()))


@pytest.fixture
def pair(server, to_postgres):
    with mysql.database(server) as url:
        made = Pair(url, to_postgres)
        with made.native:
            made.do(TABLE, "INSERT INTO t (id, n) VALUES (1, 0), (2, 0)")
            yield made


@pytest.fixture
def source(pair, sql_registry):
    with sql_registry.source(pair.url) as source:
        yield source


def start(source):
    request = setu.ChangeRequest(name=secrets.token_hex(12), streams=tuple(source.streams(["t"])))
    return replace(request, position=source.plugin.start_changes(request))


def backlog(source, request, **settings):
    with closing(source.plugin.read_changes(replace(request, **settings))) as items:
        return list(itertools.takewhile(lambda each: not getattr(each, "caught_up", 0), items))


def test_large_text_survives_updates_of_another_column_and_of_the_key(pair):
    pair.do(f"UPDATE t SET body = '{secrets.token_hex(50_000)}'")
    pair.sync()
    pair.do("UPDATE t SET n = 1", "UPDATE t SET id = id + 1 ORDER BY id DESC")
    pair.sync()
    assert pair.target.rows(columns="id, length(body)") == [(2, 100_000), (3, 100_000)]


def test_a_column_added_mid_table_with_changes_on_both_sides_and_a_truncate(pair):
    pair.sync()
    pair.do(
        "INSERT INTO t VALUES (3, 3, 'before')",
        "ALTER TABLE t ADD extra enum('x', 'y') AFTER id, MODIFY n bigint unsigned",
        f"INSERT INTO t VALUES (4, 'y', {2**64 - 1}, 'after')",
    )
    pair.sync()
    pair.do("DELETE FROM t WHERE id = 4", "TRUNCATE t", "INSERT INTO t (id) VALUES (5)")
    pair.sync()
    assert pair.target.rows(columns="id") == [(5,)]


def test_a_truncate_is_understood_in_its_clients_character_set(pair):
    pair.do("CREATE TABLE é (id int PRIMARY KEY)", "INSERT INTO é VALUES (1)")
    pair.sync(["é"])
    pair.native.set_character_set("latin1")
    pair.do("TRUNCATE é")
    pair.sync(["é"])


def test_the_same_instant_before_and_after_the_snapshot_with_the_server_at_plus_three(pair):
    pair.do("ALTER TABLE t ADD at timestamp(6)", "UPDATE t SET at = '2024-06-01 02:00:00.000001'")
    pair.copy()
    pair.do("UPDATE t SET n = 1 WHERE id = 2")
    pair.copy()
    instant = datetime(2024, 5, 31, 23, 0, 0, 1, UTC)
    assert pair.target.rows(columns="n, at") == [(0, instant), (1, instant)]


def test_an_idle_capture_advances_through_rotations_and_outlives_the_old_files(pair):
    pair.sync()
    pair.do("UPDATE t SET n = 1", "FLUSH BINARY LOGS", "UPDATE t SET n = 2 WHERE id = 1")
    with pair.globally(binlog_checksum="NONE"):  # this too begins a file
        pair.do("INSERT INTO t (id) VALUES (3)")
    pair.sync()
    pair.do("FLUSH BINARY LOGS", "CREATE TABLE other SELECT * FROM t", "FLUSH BINARY LOGS")
    pair.sync()
    pair.do(f"PURGE BINARY LOGS TO '{pair.do('SHOW BINARY LOG STATUS')[0][0]}'")
    pair.do("UPDATE t SET n = 3")
    pair.sync()


def test_a_position_gone_from_the_log_is_an_error_that_a_full_refresh_mends(pair):
    pair.sync()
    pair.do("UPDATE t SET n = 1", "FLUSH BINARY LOGS")
    pair.do(f"PURGE BINARY LOGS TO '{pair.do('SHOW BINARY LOG STATUS')[0][0]}'")
    with pytest.raises(setu.ConfigError, match=r"no longer has.*--full-refresh"):
        pair.copy()
    assert pair.target.rows(columns="n") == [(0,), (0,)]
    pair.sync(full_refresh=True)


@pytest.mark.parametrize(
    ("other", "cause"),
    [({"begun": 1}, "reset"), ({"offset": 10**9}, "cut short"), ({"server": "x"}, "failover")],
)
def test_another_log_with_a_file_of_the_same_name_is_not_read(source, other, cause):
    request = start(source)
    request = replace(request, position=setu.Position(request.position.value | other))
    [problem] = source.plugin.check_changes(request)
    assert cause in problem
    with pytest.raises(setu.FatalError, match=f"{cause}.*--full-refresh"):
        backlog(source, request)


UPDATE = "UPDATE t SET n = 1"
UNREADABLE = {
    "binlog_row_metadata": [
        *("SET GLOBAL binlog_row_metadata = MINIMAL", UPDATE),
        "SET GLOBAL binlog_row_metadata = FULL",
    ],
    "binlog_row_image": ["SET binlog_row_image = MINIMAL", UPDATE],
    "partial rows": ["SET binlog_row_image = NOBLOB", UPDATE],
    "binlog_format": ["SET binlog_format = STATEMENT", UPDATE],
    "as a statement": ["SET binlog_format = STATEMENT", "USE mysql", "DELETE FROM {db}.t"],
    "binlog_transaction_compression": [
        "SET binlog_transaction_compression = ON",
        "UPDATE t SET body = repeat('a', 999)",
    ],
    "binlog_row_value_options": [
        "ALTER TABLE t ADD j json",
        "UPDATE t SET j = JSON_OBJECT('a', 1, 'b', repeat('b', 99))",
        "SET binlog_row_value_options = PARTIAL_JSON",
        "UPDATE t SET j = JSON_SET(j, '$.a', 2)",
    ],
    "XA": ["XA START 'x'", UPDATE, "XA END 'x'", "XA PREPARE 'x'", "XA ROLLBACK 'x'"],
    "dropped": ["DROP TABLE t", TABLE],
    "renamed": ["CREATE TABLE new LIKE t", "RENAME TABLE t TO old, new TO t"],
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_a_change_that_the_log_does_not_hold_whole_is_an_error(pair, source, cause):
    request = start(source)
    pair.do(*(each.format(db=request.streams[0].namespace) for each in UNREADABLE[cause]))
    with pytest.raises(setu.FatalError, match=f"{cause}.*--full-refresh"):
        backlog(source, request)


def test_without_gtids_rows_that_were_rolled_back_do_not_arrive(pair, source):
    with (
        pair.globally(gtid_mode="ON_PERMISSIVE"),
        pair.globally(gtid_mode="OFF_PERMISSIVE"),
        pair.globally(enforce_gtid_consistency="OFF"),
    ):
        request = start(source)
        pair.do("CREATE TABLE m (id int) ENGINE MyISAM", "BEGIN", "DELETE FROM t WHERE id = 2")
        pair.do("SAVEPOINT s", UPDATE, "INSERT INTO m VALUES (1)", "ROLLBACK TO s", "COMMIT")
        [batch] = (each for each in backlog(source, request) if isinstance(each, setu.Batch))
        assert batch.operations.to_pylist() == [setu.Operation.DELETE]
    with pytest.raises(setu.FatalError, match=r"anonymous transaction.*--full-refresh"):
        backlog(source, request)  # with GTIDs on again, the server will not send that part


def test_other_ways_to_write_arrive_and_statements_elsewhere_do_no_harm(pair, server):
    pair.do("CREATE TABLE m (id int PRIMARY KEY) ENGINE MyISAM")
    pair.sync(["t", "m"])
    with mysql.database(server) as url, mysql.connect(url) as other:
        for sql in "SET binlog_format = STATEMENT", TABLE, "INSERT INTO t VALUES (9, 9, uuid())":
            other.query(sql)
    pair.do(
        *("SET binlog_rows_query_log_events = ON", "INSERT INTO m VALUES (1)"),
        *("XA START 'x'", UPDATE, "XA END 'x'", "XA COMMIT 'x' ONE PHASE"),
        *("BEGIN", "REPLACE INTO t (id) VALUES (2)", "SAVEPOINT s", "DELETE FROM t"),
        *("ROLLBACK TO s", "COMMIT", "OPTIMIZE TABLE t"),
        "SET gtid_next = 'AUTOMATIC:tagged'",
        "INSERT INTO t (id) VALUES (3)",
    )
    pair.sync(["t", "m"])


def test_a_table_added_later_may_have_been_made_again_before_its_copy(pair):
    pair.sync()
    pair.do(
        *("CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO u VALUES (7)", "DROP TABLE u"),
        "CREATE TABLE u (PRIMARY KEY (id)) SELECT * FROM t",
    )
    pair.sync(["t", "u"])
    pair.do("UPDATE t, u SET t.n = 5, u.n = 6")
    pair.sync(["t", "u"])


def test_a_large_transaction_comes_in_small_batches_with_no_boundary_inside(pair, source):
    request, before = start(source), datetime.now(UTC)
    pair.do(
        "INSERT INTO t WITH RECURSIVE s(id) AS (SELECT 3 UNION ALL SELECT id + 1 FROM s"
        " WHERE id < 502) SELECT id, 0, repeat('x', 4000) FROM s"
    )
    items = backlog(source, request, batch_bytes=100_000)
    batches = list(itertools.dropwhile(lambda each: isinstance(each, setu.Boundary), items))
    assert sum(map(len, batches)) == 500
    assert max(batch.data.nbytes for batch in batches) < 120_000
    assert before < batches[0].log_times[0].as_py() < datetime.now(UTC)


def test_a_row_larger_than_a_packet_arrives(pair, source):
    request = start(source)
    pair.do("INSERT INTO t VALUES (3, 0, repeat('x', 17000000))")
    [batch] = (each for each in backlog(source, request) if isinstance(each, setu.Batch))
    assert batch.data["body"].to_pylist() == ["x" * 17_000_000]


@pytest.mark.parametrize("gtid_mode", ["ON", "ON_PERMISSIVE"])
def test_a_start_waits_for_a_commit_that_is_logged_but_not_yet_visible(pair, source, gtid_mode):
    slow = pair.globally(gtid_mode=gtid_mode, binlog_group_commit_sync_delay=500_000)
    with slow, mysql.connect(pair.url) as writer, ThreadPoolExecutor(1) as pool:
        before = pair.do("SHOW BINARY LOG STATUS")[0][1]
        pool.submit(writer.query, UPDATE)
        while pair.do("SHOW BINARY LOG STATUS")[0][1] == before:
            time.sleep(0.005)
        assert start(source).position.value["offset"] > before
        assert pair.do("SELECT n FROM t") == [(1,), (1,)]


def test_the_preflight_gives_every_problem_and_its_statements_mend_them(pair, sql_registry):
    pair.do(
        "CREATE USER reader IDENTIFIED BY 'pw'",
        "GRANT INSERT ON t TO reader",
        "CREATE VIEW v AS SELECT 1 a",
        "GRANT SELECT ON v TO reader",
    )
    url = pair.url.replace(f"root:{PASSWORD}", "reader:pw")
    wrong = ["MIXED", "NOBLOB", "MINIMAL", "PARTIAL_JSON", 1]
    settings = dict(zip(preflight.NEEDED, wrong, strict=True))
    with pair.globally(**settings, gtid_mode="ON_PERMISSIVE"):
        with sql_registry.source(url) as source:
            request = setu.ChangeRequest(name="0" * 24, streams=tuple(source.streams(["t", "v"])))
            *problems, view = source.plugin.check_changes(request)
        assert len(problems) == 9, problems
        assert "v is not a table" in view
        pair.do(*(problem.rpartition(": ")[2] for problem in problems))
        pair.sync(url=url)
        pair.do(UPDATE)
        pair.sync(url=url)


def test_cascades_arrive(pair):
    pair.do(
        "CREATE TABLE u (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id)"
        " ON DELETE CASCADE ON UPDATE CASCADE)",
        "INSERT INTO u VALUES (1), (2)",
    )
    pair.sync(["t", "u"])
    pair.do("DELETE FROM t WHERE id = 1", "UPDATE t SET id = 5")
    pair.sync(["t", "u"])


def test_following_goes_on_after_a_lost_connection_and_a_new_column(pair):
    pair.sync()
    stop = threading.Event()

    def arrives(n):
        pair.do(f"UPDATE t SET n = {n}")
        deadline = time.monotonic() + 30
        while pair.target.sql("SELECT min(n) FROM t") != [(n,)]:
            assert not run.done(), run.result()
            assert time.monotonic() < deadline
            time.sleep(0.02)

    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(pair.copy, host=setu.Host(cancel=stop), follow=0, retries=3)
        try:
            arrives(1)
            mysql.end_sessions(pair.url)
            pair.native.connect()
            pair.do("ALTER TABLE t ADD extra varchar(5) DEFAULT 'new' FIRST")
            arrives(2)
        finally:
            stop.set()
    assert pair.target.rows(columns="id, extra") == [(1, "new"), (2, "new")]
