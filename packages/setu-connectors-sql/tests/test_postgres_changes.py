"""Change capture from Postgres, read back with the native driver."""

import itertools
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import psycopg
import pytest

import setu
from setu_sql.postgres.changes import slots
from testbed import postgres
from testbed.server import PASSWORD

REGISTRY = setu.Registry.discover()
NOISE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 3200) n)"
"""100 kB that do not compress."""


@pytest.fixture(scope="module")
def urls(postgres_server):
    with postgres.database(postgres_server) as one, postgres.database(postgres_server) as other:
        with psycopg.connect(one) as connection:
            connection.execute(
                f"ALTER DATABASE {connection.info.dbname} SET TimeZone = 'Asia/Aden'"
            )
        yield one, other


class Pair:
    def __init__(self, urls):
        self.urls = urls
        self.source, self.target = (psycopg.connect(url, autocommit=True) for url in urls)
        for connection in self.source, self.target:
            connection.execute(
                "DROP SCHEMA public CASCADE; CREATE SCHEMA public; SET TimeZone = UTC"
            )

    def do(self, *transactions):
        for sql in transactions:
            self.source.execute(sql)

    def copy(self, streams=("t",), host=None, **options):
        with REGISTRY.source(self.urls[0]) as source, REGISTRY.sink(self.urls[1]) as sink:
            return setu.copy(source, sink, setu.Options(streams=streams, cdc=True, **options), host)

    def sync(self, streams=("t",), **options):
        """Catch up, after which the target must equal the source."""
        stats = self.copy(streams, **options)
        for table in streams:
            rows = f"SELECT to_jsonb(r) FROM {table} r ORDER BY 1"
            assert self.target.execute(rows).fetchall() == self.source.execute(rows).fetchall()
        return stats

    def made(self):
        return [
            name
            for (name,) in self.source.execute(
                "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
                " UNION ALL SELECT pubname FROM pg_publication"
            )
        ]


@pytest.fixture
def pair(urls):
    pair = Pair(urls)
    with pair.source, pair.target:
        yield pair
        with REGISTRY.source(urls[0]) as source:
            for name in set(pair.made()):
                source.plugin.stop_changes(name.removeprefix("setu_"))


@pytest.fixture
def source(urls):
    with REGISTRY.source(urls[0]) as source:
        yield source


def start(source, *names):
    request = setu.ChangeRequest(name=secrets.token_hex(12), streams=tuple(source.streams(names)))
    return replace(request, position=source.plugin.start_changes(request))


def backlog(source, request, **settings):
    with closing(source.plugin.read_changes(replace(request, **settings))) as items:
        return list(itertools.takewhile(lambda each: not getattr(each, "caught_up", 0), items))


def batches(items):
    return [item for item in items if isinstance(item, setu.Batch)]


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_large_text_survives_updates_of_another_column_and_of_the_key(pair, identity):
    pair.do(f"""
        CREATE TABLE t (id int PRIMARY KEY, n int, body text NOT NULL, raw bytea);
        ALTER TABLE t REPLICA IDENTITY {identity};
        INSERT INTO t SELECT id, 0, id || {NOISE}, {NOISE}::bytea FROM generate_series(1, 4) id
    """)
    pair.sync()
    pair.do(
        "UPDATE t SET n = 1",
        "UPDATE t SET id = 9 WHERE id = 1",
        "UPDATE t SET id = 1, raw = NULL WHERE id = 2",
        "DELETE FROM t WHERE id = 3",
        "INSERT INTO t VALUES (5, 0, 'small')",
    )
    assert pair.sync().rows_read == {"DEFAULT": 9, "FULL": 10}[identity]


def test_large_values_are_looked_up_in_bounded_pieces(pair, source):
    pair.do(f"""
        CREATE TABLE t (id int PRIMARY KEY, n int, body text);
        INSERT INTO t SELECT id, 0, id || {NOISE} FROM generate_series(1, 9) id
    """)
    request = start(source, "t")
    pair.do(*(f"UPDATE t SET n = {n}" for n in range(5)))
    found = batches(backlog(source, request, batch_bytes=200_000))
    rows = [(r["n"], r["id"], r["body"][0]) for batch in found for r in batch.data.to_pylist()]
    assert sorted(rows) == [(n, id, str(id)) for n in range(5) for id in range(1, 10)]
    assert max(batch.data.nbytes for batch in found) < 1_000_000


def test_added_columns_and_a_truncate_arrive_among_pending_changes(pair):
    pair.do("CREATE TABLE t (id int PRIMARY KEY, a text); INSERT INTO t VALUES (1, 'old')")
    pair.sync()
    pair.do(
        "INSERT INTO t VALUES (2, 'gone')",
        "TRUNCATE t; INSERT INTO t VALUES (3, 'before')",
        "ALTER TABLE t ADD b date, ADD c int NOT NULL DEFAULT 7, ALTER id TYPE bigint",
        "INSERT INTO t VALUES (5000000000, 'after', '2024-01-02', 8)",
    )
    pair.sync()
    pair.do("TRUNCATE t")
    pair.sync()


def test_following_applies_changes_and_new_columns_and_outlives_a_dropped_connection(pair):
    pair.do("CREATE TABLE t (id int PRIMARY KEY, at timestamptz DEFAULT '2024-01-02 03:04+03')")
    pair.do("INSERT INTO t VALUES (1)")
    steps = [
        "INSERT INTO t VALUES (2)",
        "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots"
        " WHERE database = current_database(); INSERT INTO t VALUES (3)",
        "ALTER TABLE t ADD note text; INSERT INTO t (id, note) VALUES (4, 'new')",
    ]
    cancel, lags = threading.Event(), []

    def observe(event):
        if isinstance(event, setu.Lag):
            lags.append(event)
            if pair.target.execute("SELECT count(*) FROM t").fetchone()[0] == 4 - len(steps):
                pair.do(steps.pop(0)) if steps else cancel.set()

    pair.copy(host=setu.Host(observe=observe, cancel=cancel), follow=0, commit_seconds=0)
    assert pair.sync().rows_read == 0
    assert pair.target.execute("SELECT count(DISTINCT at) FROM t").fetchone() == (1,)
    assert all(lag.retained_bytes > 0 for lag in lags)


def test_the_slot_advances_while_only_other_tables_are_written(pair):
    pair.do("CREATE TABLE t (id int PRIMARY KEY)")
    pair.sync()
    pair.do("CREATE TABLE busy AS SELECT generate_series(1, 20000)")
    [(written,)] = pair.source.execute("SELECT pg_current_wal_lsn()")
    assert pair.sync().rows_read == 0
    passed = "SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots WHERE slot_name = %s"
    assert pair.source.execute(passed, [written, pair.made()[0]]).fetchone() == (True,)


def test_a_lost_position_is_an_error_that_a_full_refresh_mends(pair):
    pair.do("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    pair.sync()
    slots.drop(pair.source, pair.made()[0])
    pair.do("INSERT INTO t VALUES (2)")
    with pytest.raises(setu.ConfigError, match="slot .* is gone.*--full-refresh"):
        pair.copy()
    assert pair.target.execute("TABLE t").fetchall() == [(1,)]
    pair.sync(full_refresh=True)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("SELECT pg_replication_slot_advance('{0}', pg_current_wal_lsn())", "has been moved on"),
        ("DROP PUBLICATION {0}", "taken out of publication"),
        ("ALTER PUBLICATION {0} DROP TABLE t; ALTER PUBLICATION {0} ADD TABLE t", "taken out"),
        ("ALTER PUBLICATION {0} SET (publish = 'insert')", "leaves some changes out"),
        ("DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY)", "was replaced"),
    ],
)
def test_every_gap_in_the_log_is_found(pair, source, damage, message):
    pair.do("CREATE TABLE t (id int PRIMARY KEY)")
    request = start(source, "t")
    pair.do("INSERT INTO t VALUES (1)", damage.format(f"setu_{request.name}"))
    with pytest.raises(setu.ConfigError, match=f"{message}.*--full-refresh"):
        source.plugin.start_changes(request)


def test_log_that_the_server_removed_and_a_harmful_setting_are_reported():
    with (
        postgres.serve() as server,
        psycopg.connect(server.url, autocommit=True) as admin,
        REGISTRY.source(server.url) as source,
    ):
        admin.execute("CREATE TABLE t (id int PRIMARY KEY); SET synchronous_commit = local")
        request = start(source, "t")
        admin.execute("ALTER SYSTEM SET max_slot_wal_keep_size = 0")
        admin.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
        admin.execute("SELECT pg_reload_conf()")
        for _ in range(20):
            admin.execute("INSERT INTO t SELECT count(*) FROM t; SELECT pg_switch_wal()")
            admin.execute("CHECKPOINT")
            if len(problems := source.plugin.check_changes(request)) == 2:
                break
    assert "commits could wait for Setu" in problems[0]
    assert "the server has removed log" in problems[1]


def test_a_table_that_leaves_the_publication_stops_a_live_read(pair, source, monkeypatch):
    monkeypatch.setattr("setu_sql.postgres.changes.reader._WATCH_SECONDS", 0)
    pair.do("CREATE TABLE t (id int PRIMARY KEY)")
    with closing(source.plugin.read_changes(start(source, "t"))) as items:
        next(items)
        pair.do("ALTER TABLE t RENAME TO old; CREATE TABLE t (id int PRIMARY KEY)")
        with pytest.raises(setu.FatalError, match="public.t was replaced"):
            next(items)


def test_a_table_added_later_waits_for_those_who_were_writing_to_it(pair, source):
    pair.do("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY)")
    request = replace(start(source, "t"), streams=tuple(source.streams(["t", "u"])))
    with ThreadPoolExecutor(1) as pool, psycopg.connect(pair.urls[0]) as writer:
        writer.execute("INSERT INTO u VALUES (1)")  # too early for the log, too late for a read
        started = pool.submit(source.plugin.start_changes, request)
        with pytest.raises(TimeoutError):
            started.result(0.3)
    assert started.result().value["tables"].keys() == {"public.t", "public.u"}


def test_partitions_and_generated_columns_arrive_through_their_table(pair):
    pair.do("""
        CREATE TABLE t (id int PRIMARY KEY, a text) PARTITION BY RANGE (id);
        CREATE TABLE low (a text, id int NOT NULL);
        ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10);
        INSERT INTO t VALUES (1, 'one'), (2, 'two')
    """)
    pair.sync()
    virtual = pair.source.info.server_version >= 18_00_00
    pair.do(f"""
        CREATE TABLE u (id int PRIMARY KEY, a int GENERATED ALWAYS AS (id * 2) STORED,
            b int GENERATED ALWAYS AS (id * 3) {"VIRTUAL" if virtual else "STORED"});
        INSERT INTO u VALUES (1)
    """)
    pair.sync(["t", "u"])
    pair.do(
        "CREATE TABLE rest PARTITION OF t DEFAULT; UPDATE t SET id = 20 WHERE id = 1",
        "UPDATE t SET a = a || '!'; INSERT INTO u VALUES (2); UPDATE u SET id = 3 WHERE id = 1",
    )
    pair.sync(["t", "u"])


def test_a_keyless_table_gives_a_change_log_with_whole_old_rows(pair):
    pair.do("CREATE TABLE t (a int, b text); ALTER TABLE t REPLICA IDENTITY FULL")
    pair.copy(mode="append")
    pair.do("INSERT INTO t VALUES (1, '')", "UPDATE t SET a = NULL", "DELETE FROM t")
    pair.copy(mode="append")
    lines = pair.target.execute("SELECT _setu_op, a, b FROM t ORDER BY _setu_position").fetchall()
    assert lines == [("insert", 1, ""), ("update", None, ""), ("delete", None, "")]


def test_a_large_transaction_comes_in_small_pieces_with_no_boundary_inside(pair, source):
    pair.do("CREATE TABLE t (id int PRIMARY KEY, body text)")
    request = start(source, "t")
    pair.do("INSERT INTO t SELECT n, repeat('x', n % 300) FROM generate_series(1, 10000) n")
    pair.do("INSERT INTO t VALUES (10001, repeat('x', 101))")
    items = backlog(source, request, batch_bytes=50_000)
    found = batches(items)
    rows = [(row["id"], len(row["body"])) for batch in found for row in batch.data.to_pylist()]
    assert rows == [(n, n % 300) for n in range(1, 10002)]
    assert max(map(len, found)) < 2500
    sizes = itertools.accumulate(len(i) if isinstance(i, setu.Batch) else 0 for i in items)
    cuts = {size for size, i in zip(sizes, items, strict=True) if isinstance(i, setu.Boundary)}
    assert cuts <= {0, 10000, 10001}

    def places(found):
        return [place for batch in found for place in batch.log_positions.to_pylist()]

    assert places(found) == sorted(set(places(batches(backlog(source, request)))))


def test_preflight_reports_every_table_and_its_statements_mend_them(pair):
    pair.do("""
        CREATE TABLE keyless (id int); CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
        CREATE TABLE nothing (id int PRIMARY KEY); ALTER TABLE nothing REPLICA IDENTITY NOTHING;
        CREATE TABLE other_key (id int, k int PRIMARY KEY);
        CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY);
        CREATE TABLE parent (id int) PARTITION BY HASH (id);
        CREATE TABLE child PARTITION OF parent FOR VALUES WITH (MODULUS 1, REMAINDER 0)
    """)
    with pytest.raises(setu.ConfigError) as caught:
        pair.copy([], key=["id"])
    assert pair.made() == []
    assert len(caught.value.args) == 7
    pair.do(*(problem.partition("run: ")[2] for problem in caught.value.args))
    pair.copy([], key=["id"])
    for table in "keyless", "deferred", "nothing", "parent":
        pair.do(f"INSERT INTO {table} VALUES (1); UPDATE {table} SET id = 2")
    pair.sync(["keyless", "deferred", "nothing", "parent"], key=["id"])


def test_preflight_refuses_what_no_identity_can_mend(pair, source):
    if pair.source.info.server_version < 18_00_00:
        pytest.skip("virtual columns came with Postgres 18")
    pair.do("""
        CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) VIRTUAL);
        ALTER TABLE t REPLICA IDENTITY FULL; CREATE VIEW v AS TABLE t; INSERT INTO t VALUES (1)
    """)
    with pytest.raises(setu.ConfigError, match="would make its updates fail.*\n.*v is not a table"):
        start(source, "t", "v")
    pair.do("UPDATE t SET id = 2")


def test_preflight_lists_missing_privileges_and_they_are_enough(pair):
    role = f"capture_{secrets.token_hex(4)}"
    pair.do(f"""
        CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; CREATE ROLE {role}_owner;
        GRANT USAGE ON SCHEMA public TO {role};
        CREATE TABLE t (id int PRIMARY KEY); ALTER TABLE t OWNER TO {role}_owner
    """)
    pair.urls = pair.urls[0].replace("//postgres:", f"//{role}:"), pair.urls[1]
    try:
        with pytest.raises(setu.ConfigError) as caught:
            pair.copy()
        assert len(caught.value.args) == 4
        pair.do(*(problem.partition("run: ")[2] for problem in caught.value.args))
        pair.sync()
        pair.do("INSERT INTO t VALUES (1)")
        pair.sync()
        with REGISTRY.source(pair.urls[0]) as source, REGISTRY.sink(pair.urls[1]) as sink:
            removed = setu.remove_changes(source, sink, setu.Options(streams=["t"], cdc=True))
        assert (len(removed), pair.made()) == (2, [])
    finally:
        pair.do(f"DROP OWNED BY {role}, {role}_owner; DROP ROLE {role}, {role}_owner")
