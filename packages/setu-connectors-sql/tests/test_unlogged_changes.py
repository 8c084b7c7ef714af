"""Change capture into Postgres, through what the logs of Postgres and MySQL do not show."""

import os
import select
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from urllib.parse import urlsplit

import psycopg
import pytest

import setu
from testbed import mysql, postgres

pytestmark = pytest.mark.slow

NOISE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)"
"""Too large to be kept in its row."""
TABLES = (
    "CREATE TABLE t (id int PRIMARY KEY, v int, price numeric(10,3), word varchar(9))",
    "INSERT INTO t VALUES (1, 10, 1.239, 'a'), (2, 20, 2.251, 'b'), (3, 30, 3.5, 'c')",
    "CREATE TABLE u (id int PRIMARY KEY, v int)",
    "INSERT INTO u VALUES (1, 1), (2, 2)",
)
both = pytest.mark.parametrize("pair", ["postgres", "mysql"], indirect=True)


class Kept:
    def __init__(self):
        self.parts = defaultdict(list)

    def keep(self, log):
        self.parts[log.part][log.start :] = log.rejects


class Pair:
    def __init__(self, url, target):
        self.url, self.target, self.events = url, target, []
        self.is_mysql = url.startswith("mysql")
        self.native = self.connect()
        target.native.prepare_threshold = None  # its columns change type

    def connect(self):
        url = self.url
        return mysql.connect(url) if self.is_mysql else psycopg.connect(url, autocommit=True)

    def do(self, *statements):
        with self.native.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            self.names = [column[0] for column in cursor.description or ()]
            return list(cursor.fetchall()) if self.names else None

    def copy(self, streams=("t",), observe=None, cancel=None, url=None, **options):
        options = setu.Options(streams=streams, cdc=True, **options)
        cancel = cancel or threading.Event()
        host = setu.Host(observe=observe or self.events.append, cancel=cancel, quarantine=Kept())
        with self.target.registry.source(url or self.url) as source, self.target.sink() as sink:
            return setu.copy(source, sink, options, host)

    def remove(self, *streams):
        with self.target.registry.source(self.url) as source, self.target.sink() as sink:
            return setu.remove_changes(source, sink, setu.Options(streams=streams))

    def compared(self, table="t", mode="merge"):
        """The source's rows and the target's current ones, as text."""
        wanted = self.do(f"SELECT * FROM {table} ORDER BY id")
        names = ", ".join(self.names)
        if mode == "append":
            found, order = {}, '_setu_position COLLATE "C" NULLS FIRST'
            for op, *row in self.target.sql(
                f"SELECT _setu_op, {names} FROM {table} ORDER BY {order}"
            ):
                found = {} if op == "truncate" else found | {row[0]: op != "delete" and row}
            found = sorted(filter(None, found.values()))
        else:
            current = "valid_to IS NULL" if mode == "scd2" else "true"
            found = self.target.sql(f"SELECT {names} FROM {table} WHERE {current} ORDER BY id")
        return [[[_text(value) for value in row] for row in rows] for rows in (found, wanted)]

    def sync(self, streams=("t",), mode="merge", **options):
        """Catch up, after which the target must equal the source. Returns the rows read of each."""
        stats = self.copy(streams, mode=mode, **options)
        assert stats.status == "succeeded"
        for table in streams:
            found, wanted = self.compared(table, mode)
            assert found == wanted
        return [stream.rows_read for stream in stats.streams]

    def slots(self):
        own = "SELECT active_pid FROM pg_replication_slots WHERE database = current_database()"
        return [pid for (pid,) in self.do(own)]

    def seen(self, kind):
        return [event for event in list(self.events) if isinstance(event, kind)]

    @contextmanager
    def following(self, streams=("t",), **options):
        """Gives a function that waits until a condition holds."""
        cancel = threading.Event()

        def until(condition):
            deadline = time.monotonic() + 40
            while True:
                with suppress(psycopg.errors.UndefinedColumn, psycopg.errors.UndefinedTable):
                    if condition():
                        return
                assert not run.done(), run.result()
                assert time.monotonic() < deadline, self.seen(setu.Notice)
                time.sleep(0.03)

        with ThreadPoolExecutor(1) as pool:
            run = pool.submit(self.copy, streams, cancel=cancel, follow=0, **options)
            try:
                until(lambda: self.seen(setu.Lag) and self.agrees(streams[0], options.get("mode")))
                yield until
            finally:
                cancel.set()
            assert run.result().status == "cancelled"

    def agrees(self, table="t", mode=None):
        found, wanted = self.compared(table, mode)
        return found == wanted


def _text(value):
    return str(value.normalize() if hasattr(value, "normalize") else value)


@pytest.fixture(scope="module")
def postgres_source(postgres_server):
    with postgres.database(postgres_server) as url:
        yield url


@pytest.fixture
def pair(request, to_postgres, monkeypatch):
    for module in "postgres.changes.reader", "mysql.changes.schema_changes":
        monkeypatch.setattr(f"setu_sql.{module}._WATCH_SECONDS", 0.1)
    is_mysql = getattr(request, "param", None) == "mysql"
    made = Pair(
        request.getfixturevalue("mysql_url" if is_mysql else "postgres_source"), to_postgres
    )
    with made.native:
        if not is_mysql:
            made.do("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        made.do(*TABLES)
        yield made
        made.remove()


SWAP = "CREATE TABLE new (id int PRIMARY KEY, v int)", "INSERT INTO new VALUES (7, 70)"
ALTERATIONS = {
    "a default": [
        "ALTER TABLE t ADD extra int DEFAULT 5",
        "ALTER TABLE t ALTER extra DROP DEFAULT",
    ],
    "a rename": ["ALTER TABLE t RENAME COLUMN v TO w", "UPDATE t SET w = 0 WHERE id = 3"],
    "a drop and an add": ["ALTER TABLE t DROP word", "ALTER TABLE t ADD word varchar(9)"],
    "a column that came under another name": [
        *("ALTER TABLE t ADD x int", "UPDATE t SET x = id", "ALTER TABLE t RENAME COLUMN x TO y")
    ],
    "a table made again": ["DROP TABLE t", TABLES[0]],
    "a swap": [*SWAP, "ALTER TABLE t RENAME TO old", "ALTER TABLE new RENAME TO t"],
}
OWN_ALTERATIONS = {
    "postgres": {
        "a new type": ["ALTER TABLE t ALTER v TYPE text USING 'n' || v"],
        "the same type": ["ALTER TABLE t ALTER v TYPE int USING v + 1"],
        "a smaller scale": ["ALTER TABLE t ALTER price TYPE numeric(10,1)"],
        "a filter on the publication": [
            "DO $$ BEGIN EXECUTE format('ALTER PUBLICATION %I SET TABLE t WHERE (id < 0)',"
            " (SELECT pubname FROM pg_publication)); END $$"
        ],
        "a volatile default": ["ALTER TABLE t ADD extra serial"],
    },
    "mysql": {
        "a smaller scale": ["ALTER TABLE t MODIFY price decimal(10,1)"],
        "an implicit default": ["ALTER TABLE t ADD extra int NOT NULL"],
        "unlogged DDL": ["SET sql_log_bin = 0", "ALTER TABLE t ADD extra int DEFAULT 5"],
    },
}


@pytest.mark.parametrize(
    ("pair", "statements"),
    [
        pytest.param(kind, statements, id=f"{kind}: {name}")
        for kind, own in OWN_ALTERATIONS.items()
        for name, statements in (ALTERATIONS | own).items()
    ],
    indirect=["pair"],
)
def test_an_altered_table_is_copied_again(pair, statements):
    pair.sync()
    pair.do("UPDATE t SET v = v + 100, word = 'old' WHERE id = 1", "DELETE FROM t WHERE id = 2")
    pair.do(*statements)
    pair.sync()


def test_only_that_table_is_copied_and_a_column_that_left_keeps_no_stale_values(pair):
    pair.sync(["t", "u"])
    pair.do("UPDATE u SET v = 9 WHERE id = 1")
    pair.do("ALTER TABLE t RENAME COLUMN v TO w", "ALTER TABLE t DROP word")
    assert pair.sync(["t", "u"]) == [3, 1]
    assert pair.target.rows(columns="v, word, w") == [(None, None, n) for n in (10, 20, 30)]
    pair.do("UPDATE t SET w = 0 WHERE id = 1")
    assert pair.sync(["t", "u"]) == [1, 0]


def test_a_rewrite_of_a_column_that_has_a_default_and_a_renamed_label_arrive(pair):
    pair.do("CREATE TYPE mood AS ENUM ('sad', 'ok')", "ALTER TABLE t ADD m mood DEFAULT 'sad'")
    pair.do("ALTER TABLE t ADD n int DEFAULT 5")
    pair.sync()
    pair.do("ALTER TYPE mood ADD VALUE 'fine'", "VACUUM FULL t")
    assert pair.sync() == [0]
    pair.do("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'")
    pair.sync()
    pair.do("ALTER TABLE t ALTER n TYPE int USING n + 1")
    pair.sync()


@both
def test_upkeep_and_a_plain_new_column_cost_no_copy(pair):
    pair.sync()
    pair.do("CREATE INDEX i ON t (v)", "OPTIMIZE TABLE t" if pair.is_mysql else "VACUUM FULL t")
    assert pair.sync() == [0]
    pair.do("ALTER TABLE t ADD extra int", "ALTER TABLE t ALTER v SET DEFAULT 1")
    assert pair.sync() == [0]
    pair.do("TRUNCATE t", "INSERT INTO t (id, extra) VALUES (1, 2)")
    assert pair.sync() == [2]
    pair.do("ALTER TABLE t DROP extra", "ALTER TABLE t ADD extra int")
    pair.sync()


@both
def test_following_notices_though_no_row_changes(pair):
    with pair.following() as until:
        for change in "ADD plain int", "ADD extra int DEFAULT 5", "RENAME COLUMN v TO w":
            pair.do(f"ALTER TABLE t {change}")
            until(pair.agrees)
        pair.do("DROP TABLE t", *TABLES[:2])
        until(pair.agrees)
    assert len([each for each in pair.seen(setu.Notice) if "copied again" in each.message]) == 3


def test_following_widens_the_target_for_a_longer_text_and_a_new_label(pair):
    pair.do("CREATE TYPE mood AS ENUM ('sad')", "ALTER TABLE t ADD m mood")
    with pair.following() as until:
        pair.do("ALTER TABLE t ALTER word TYPE varchar(20)", "UPDATE t SET word = repeat('x', 20)")
        until(pair.agrees)
        pair.do("ALTER TYPE mood ADD VALUE 'fine'", "UPDATE t SET m = 'fine'")
        until(pair.agrees)


@pytest.mark.parametrize(
    ("pair", "mode"), [("postgres", "append"), ("mysql", "merge")], indirect=["pair"]
)
def test_the_other_tables_go_on_during_a_copy(pair, mode):
    copying, release = threading.Event(), threading.Event()

    class Gate:
        def prepare(self, stream):
            return setu.Prepared(stream)

        def process(self, data):
            if "extra" in data.schema.names and not copying.is_set():
                copying.set()
                release.wait(60)
            return setu.Processed(data)

    declared = {"spi": 1, "display_name": "Gate", "description": "", "create": "unused:unused"}
    gate = setu.Step(
        setu.OperatorSpec(kind="gate", config=setu.Config, **declared), setu.Config(), Gate
    )
    with pair.following(["t", "u"], mode=mode, steps=[gate], commit_seconds=0.1) as until:
        try:
            pair.do("ALTER TABLE t ADD extra int DEFAULT 5")
            until(copying.is_set)
            pair.do("UPDATE t SET v = 0 WHERE id = 1", "INSERT INTO u VALUES (3, 3)")
            until(lambda: pair.agrees("u", mode))
            until(lambda: pair.seen(setu.Lag)[-1].seconds > 0.5)
        finally:
            release.set()
        until(lambda: pair.agrees("t", mode))
    assert pair.target.sql("SELECT count(*) FROM u") == [(3,)]


def test_a_new_copy_keeps_the_history(pair):
    pair.sync(mode="scd2")
    pair.do("UPDATE t SET v = 11 WHERE id = 1", "UPDATE t SET v = 12 WHERE id = 1")
    pair.do("ALTER TABLE t ADD extra int DEFAULT 5")
    pair.sync(mode="scd2")
    pair.sync(mode="scd2", full_refresh=True)
    versions = pair.target.sql("SELECT v, extra FROM t WHERE id = 1 ORDER BY valid_from")
    assert versions == [(10, None), (11, None), (12, None), (12, 5)]


@both
def test_a_new_copy_and_a_full_refresh_add_to_a_change_log(pair):
    pair.do("DELETE FROM t WHERE id = 3")
    pair.sync(mode="append")
    pair.do("DELETE FROM t WHERE id = 2", "ALTER TABLE t ADD extra int DEFAULT 5")
    pair.sync(mode="append")
    pair.do("UPDATE t SET v = 11")
    pair.sync(mode="append")
    pair.sync(mode="append", full_refresh=True)
    lines = "SELECT _setu_op, v, extra FROM t ORDER BY _setu_position NULLS FIRST, id"
    assert pair.target.sql(lines) == [
        *[("snapshot", 10, None), ("snapshot", 20, None), ("delete", None, None)],
        *[("truncate", None, None), ("snapshot", 10, 5), ("update", 11, 5)],
        *[("truncate", None, None), ("snapshot", 11, 5)],
    ]


def test_a_new_copy_under_a_filter_removes_what_has_left_it(pair):
    steps = [pair.target.registry.step("filter", where="v < 25")]
    pair.copy(steps=steps)
    pair.do("ALTER TABLE t ALTER v TYPE int USING v + 10")
    pair.copy(steps=steps)
    assert pair.target.rows(columns="id, v") == [(1, 20)]


def partition(pair):
    if pair.is_mysql:
        parts = (f"PARTITION p{n} VALUES LESS THAN ({10 * n})" for n in (1, 2))
        pair.do(f"CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id) ({', '.join(parts)})")
    else:
        pair.do("CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id)")
        pair.do("CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10)")
        pair.do("CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20)")
    pair.do("INSERT INTO p VALUES (1), (2), (11), (12)")
    pair.sync(["p"])


LOOSE = "CREATE TABLE p3 (id int PRIMARY KEY)"
THIRD = "FOR VALUES FROM (20) TO (30)"
PARTITION_CHANGES = {
    "postgres": [
        f"{LOOSE}; INSERT INTO p3 VALUES (21); ALTER TABLE p ATTACH PARTITION p3 {THIRD}",
        "ALTER TABLE p DETACH PARTITION p3",
        f"ALTER TABLE p ATTACH PARTITION p3 {THIRD}",
        "DROP TABLE p3",
        f"CREATE TABLE p3 PARTITION OF p {THIRD}; INSERT INTO p VALUES (22); DROP TABLE p3",
        "TRUNCATE p1; INSERT INTO p VALUES (3)",
        "DROP TABLE p1, p2",
    ],
    "mysql": [
        f"{LOOSE}; INSERT INTO p3 VALUES (5); ALTER TABLE p EXCHANGE PARTITION p1 WITH TABLE p3",
        "ALTER TABLE p TRUNCATE PARTITION p1; INSERT INTO p VALUES (3)",
        "ALTER TABLE p DROP PARTITION p1",
    ],
}


@both
def test_rows_that_come_and_go_with_a_partition_arrive(pair):
    partition(pair)
    for change in PARTITION_CHANGES["mysql" if pair.is_mysql else "postgres"]:
        pair.do(*change.split("; ") if pair.is_mysql else [change])
        pair.sync(["p"])


@both
def test_a_new_partition_and_upkeep_cost_no_copy(pair):
    partition(pair)
    if pair.is_mysql:
        pair.do("ALTER TABLE p ADD PARTITION (PARTITION p3 VALUES LESS THAN (30))")
    else:
        pair.do("VACUUM FULL p", f"CREATE TABLE p3 PARTITION OF p {THIRD}")
    pair.do("INSERT INTO p VALUES (21)")
    assert pair.sync(["p"]) == [1]


@pytest.mark.parametrize("mode", ["merge", "append"])
def test_a_deferrable_key_may_be_shifted_and_swapped(pair, mode):
    pair.do("""
        CREATE TABLE d (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v int);
        ALTER TABLE d REPLICA IDENTITY FULL;
        INSERT INTO d SELECT n, n / 2 FROM generate_series(1, 5) n
    """)
    pair.sync(["d"], mode)
    pair.do("UPDATE d SET id = id + 1")
    pair.sync(["d"], mode, batch_rows=2)
    assert len(pair.compared("d", mode)[0]) == 5
    pair.do(
        "UPDATE d SET id = 8 - id",
        "INSERT INTO d VALUES (2, 99); DELETE FROM d WHERE v = 99",
        "INSERT INTO d VALUES (3, 98); UPDATE d SET v = 97 WHERE v = 98;"
        " DELETE FROM d WHERE id = 3 AND v <> 97",
    )
    pair.sync(["d"], mode)


@both
def test_a_given_key_need_not_be_unique_inside_a_transaction(pair):
    if not pair.is_mysql:
        pair.do("ALTER TABLE t REPLICA IDENTITY FULL")
    pair.sync(key=["v"])
    pair.do("UPDATE t SET v = v + 10")
    pair.sync(key=["v"])


@pytest.mark.parametrize("mode", ["scd2", "append"])
def test_a_history_never_gets_a_large_value_from_later(pair, mode):
    pair.do("ALTER TABLE t ADD body text")
    pair.sync(mode=mode)
    pair.do(f"UPDATE t SET body = 'first' || {NOISE}", "UPDATE t SET v = 0")
    pair.do(f"UPDATE t SET v = 1, body = 'later' || {NOISE}")
    with pytest.raises(setu.ConfigError, match="large values") as caught:
        pair.copy(mode=mode)
    pair.do(caught.value.args[0].partition("run: ")[2])
    pair.sync(mode=mode)
    pair.do("UPDATE t SET v = 2", f"UPDATE t SET v = 3, body = 'final' || {NOISE}")
    pair.sync(mode=mode)
    found = pair.target.sql("SELECT DISTINCT v, left(body, 5) FROM t WHERE v < 10 ORDER BY 1")
    assert found == [(1, "later"), (2, "later"), (3, "final")]


def test_a_history_refuses_a_generated_column_that_the_log_lacks(pair):
    kind = "VIRTUAL" if pair.native.info.server_version >= 18_00_00 else "STORED"
    pair.do(f"ALTER TABLE t ADD twice int GENERATED ALWAYS AS (v * 2) {kind}")
    with pytest.raises(setu.ConfigError, match=r"generated column twice.*--select"):
        pair.copy(mode="scd2")
    steps = [pair.target.registry.step("select", columns=["id", "v"])]
    pair.copy(mode="scd2", steps=steps)
    pair.do("UPDATE t SET v = 11 WHERE id = 1", "DELETE FROM t WHERE id = 1")
    pair.copy(mode="scd2", steps=steps)
    assert pair.target.sql("SELECT v FROM t WHERE id = 1 ORDER BY valid_from") == [(10,), (11,)]


@pytest.mark.parametrize("mode", ["merge", "scd2"])
def test_a_changed_or_deleted_row_replaces_what_a_step_made_of_it(pair, mode):
    pair.do("CREATE TABLE f (id int PRIMARY KEY, items jsonb)")
    pair.do("INSERT INTO f SELECT n, '[1, 2, 3]' FROM generate_series(1, 5) n")
    steps = [pair.target.registry.step("flatten", columns=["items"], position="place")]

    def children(*changes):
        pair.do(*changes)
        pair.copy(["f"], mode=mode, steps=steps, key=["id", "place"])
        current = "valid_to IS NULL" if mode == "scd2" else "true"
        return pair.target.sql(f"SELECT id, count(*) FROM f WHERE {current} GROUP BY 1 ORDER BY 1")

    assert children() == [(n, 3) for n in range(1, 6)]
    assert children(
        "DELETE FROM f WHERE id = 2",
        "UPDATE f SET items = '[1, 2, 3, 4]' WHERE id = 1",
        "UPDATE f SET items = '[1]' WHERE id = 1",
        "UPDATE f SET items = '[]' WHERE id = 3",
        "UPDATE f SET id = 9, items = '[7, 8]' WHERE id = 4",
    ) == [(1, 1), (3, 1), (5, 3), (9, 2)]
    assert children(
        "UPDATE f SET id = 6 WHERE id = 5; TRUNCATE f", "INSERT INTO f VALUES (5, '[1]')"
    ) == [(5, 1)]
    if mode == "scd2":
        ends = "SELECT max(valid_to) FROM f WHERE id = 2"
        began = "SELECT valid_from FROM f WHERE id = 1 AND items::text = '4'"
        assert pair.target.sql(f"SELECT ({ends}) < ({began})") == [(True,)]


def test_a_refused_update_makes_the_run_partial(pair):
    pair.sync()
    pair.target.sql("ALTER TABLE t ADD CHECK (v <> 7)")
    pair.do("UPDATE t SET v = 7 WHERE id = 1")
    stats = pair.copy()
    assert (stats.status, stats.rows_quarantined) == ("partial", 1)


def test_commands_for_different_streams_keep_their_own_changes(pair):
    pair.sync(["t"], "append")
    pair.sync(["u"], "append")
    pair.do("DELETE FROM t WHERE id = 1", "DELETE FROM u WHERE id = 2")
    pair.sync(["u"], "append")
    pair.sync(["t"], "append")
    for table, rows in ("t", 3), ("u", 2):
        lines = pair.target.sql(f"SELECT _setu_op FROM {table} ORDER BY 1")
        assert lines == [("delete",), *[("snapshot",)] * rows]


def test_captures_are_joined_and_removed_with_no_slot_left_behind(pair):
    pair.do("CREATE TABLE w (id int PRIMARY KEY)")
    for table in "tuw":
        pair.sync([table], "append")
    pair.do("DELETE FROM u WHERE id = 2")
    pair.sync(["t", "u"], "append")
    assert pair.target.sql("SELECT id FROM u WHERE _setu_op = 'delete'") == [(2,)]
    assert len(pair.slots()) == 2
    pair.sync(["t"], "append")
    assert pair.do("SELECT tablename FROM pg_publication_tables ORDER BY 1") == [("t",), ("w",)]
    assert len(pair.remove("t")) == 2
    assert pair.sync(["w"], "append") == [0]
    pair.remove()
    assert pair.slots() == pair.do("SELECT pubname FROM pg_publication") == []


def test_a_named_copy_that_chooses_other_streams_lets_the_old_ones_go(pair):
    pair.sync(["t"], name="shop")
    pair.sync(["u"], name="shop")
    assert len(pair.slots()) == 1
    with pair.target.registry.source(pair.url) as source, pair.target.sink() as sink:
        assert len(setu.remove_changes(source, sink, setu.Options(name="shop"))) == 2


@pytest.fixture(scope="module")
def server():
    """Of these tests' own, since they stop it and signal its processes."""
    with postgres.serve() as running:
        yield running


def test_a_server_put_back_from_an_older_copy_stops_the_capture(server, to_postgres):
    with postgres.database(server.url) as url:
        data, copy = server.folder / "data", server.folder / "copy"

        def restart(act):
            pair.native.close()
            server.crash()
            act()
            server.start()
            pair.native = pair.connect()

        def put_back():
            shutil.rmtree(data)
            copy.rename(data)

        pair = Pair(url, to_postgres)
        pair.do(*TABLES)
        pair.sync(mode="append")
        pair.do("INSERT INTO t (id) VALUES (4)")
        pair.sync(mode="append")
        pair.sync(["u"])
        restart(lambda: subprocess.run(["cp", "-a", data, copy], check=True))
        pair.do("INSERT INTO t (id) VALUES (5)")
        assert pair.sync(mode="append") == [1]
        pair.do("INSERT INTO u VALUES (3, 3)")
        pair.sync(["u"], full_refresh=True)
        restart(put_back)
        pair.do("INSERT INTO t (id) SELECT generate_series(6, 999)")
        with pytest.raises(setu.SetuError, match=r"restored.*--full-refresh"):
            pair.copy(mode="append")
        pair.do("CREATE TABLE filler AS SELECT generate_series(1, 9999)")
        with pytest.raises(setu.SetuError, match=r"older than.*--full-refresh"):
            pair.copy(["u"])
        pair.sync(mode="append", full_refresh=True)
        pair.native.close()


@contextmanager
def proxy(url):
    """Another URL of the server, and a function that silences the connections made so far."""
    parts, peers, over = urlsplit(url), {}, threading.Event()

    def relay():
        while not over.is_set():
            for ready in select.select([listener, *peers.copy()], [], [], 0.05)[0]:
                if ready is listener:
                    near = stack.enter_context(listener.accept()[0])
                    far = stack.enter_context(
                        socket.create_connection((parts.hostname, parts.port))
                    )
                    peers.update({near: far, far: near})
                elif other := peers.get(ready):
                    with suppress(OSError):
                        if data := ready.recv(1 << 16):
                            other.sendall(data)
                            continue
                        other.shutdown(socket.SHUT_WR)
                    peers.pop(ready, None)

    with socket.create_server((parts.hostname, 0)) as listener, ExitStack() as stack:
        thread = threading.Thread(target=relay)
        thread.start()
        try:
            yield url.replace(f":{parts.port}", f":{listener.getsockname()[1]}"), peers.clear
        finally:
            over.set()
            thread.join()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("setu.cdc.apply.SILENCE_SECONDS", 2.0)


@both
@pytest.mark.usefixtures("impatient")
def test_lag_rises_while_the_connection_is_cut_and_the_capture_reconnects(pair):
    with proxy(pair.url) as (url, cut), pair.following(url=url) as until:
        cut()
        pair.do("DELETE FROM t WHERE id = 1")
        until(lambda: pair.seen(setu.Lag)[-1].seconds > 0.9)
        until(pair.agrees)
        until(lambda: pair.seen(setu.Lag)[-1].seconds < 0.9)


@pytest.mark.usefixtures("impatient")
def test_a_stopped_walsender_is_worked_around_until_its_slot_is_free(server, to_postgres):
    with postgres.database(server.url) as url, closing((pair := Pair(url, to_postgres)).native):
        pair.do(*TABLES)
        with pair.following(commit_seconds=0.1) as until:
            [sender] = pair.slots()
            os.kill(sender, signal.SIGSTOP)
            try:
                pair.do("DELETE FROM t WHERE id = 1")
                until(lambda: pair.seen(setu.Lag)[-1].seconds > 0.9)
                until(pair.agrees)
            finally:
                os.kill(sender, signal.SIGCONT)
            until(lambda: len(slots := pair.slots()) == 1 and slots[0] not in (None, sender))
            pair.do("DELETE FROM t WHERE id = 2")
            until(pair.agrees)
        assert pair.sync() == [0]


def test_a_silent_capture_can_be_cancelled(pair):
    with proxy(pair.url) as (url, cut):
        with pair.following(url=url):
            cut()
        assert not [each for each in pair.seen(setu.Notice) if "sent nothing" in each.message]


def test_following_refills_a_target_that_was_emptied(pair, monkeypatch):
    monkeypatch.setattr("setu.cdc.apply.CHECK_SECONDS", 0)
    with pair.following(commit_seconds=0.1) as until:
        pair.target.sql("TRUNCATE t")
        until(pair.agrees)
