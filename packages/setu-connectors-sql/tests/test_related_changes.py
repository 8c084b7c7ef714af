"""A related schema that is being written: one snapshot, cascades, cycles and moving values."""

import random
import sqlite3
import tempfile
import threading
from contextlib import closing, suppress

import psycopg
import pymysql
import pytest

import setu
from setu_sql.mysql import snapshot
from setu_sql.mysql.changes.spellings import Collation, Spellings
from setu_sql.sink.changes.cascades import Cascades
from testbed import mysql

pytestmark = pytest.mark.slow

COLUMNS = {
    "users": "id int PRIMARY KEY, email varchar(20) NOT NULL UNIQUE, boss int, best int",
    "orders": "id int PRIMARY KEY, uid int NOT NULL, payer int",
    "items": "oid int NOT NULL, n int NOT NULL, slot int NOT NULL UNIQUE, PRIMARY KEY (oid, n)",
    "notes": "id int PRIMARY KEY, oid int, n int",
    "tags": "id int PRIMARY KEY, email varchar(20)",
}
BOTH, NULLS = "ON DELETE CASCADE ON UPDATE CASCADE", "ON DELETE SET NULL ON UPDATE CASCADE"
KEYS = [
    ("users", "boss", "users (id)", "ON DELETE CASCADE"),
    ("users", "best", "orders (id)", "ON DELETE SET NULL ON UPDATE SET NULL"),
    ("orders", "uid", "users (id)", BOTH),
    ("orders", "payer", "users (id)", NULLS),
    ("items", "oid", "orders (id)", BOTH),
    ("notes", "oid, n", "items (oid, n)", NULLS),
    ("tags", "email", "users (email)", BOTH),
]
REFUSED = psycopg.IntegrityError, pymysql.IntegrityError, pymysql.OperationalError


class Database:
    def __init__(self, url, admin=None):
        self.url = url
        if url.startswith("sqlite"):
            self.native = sqlite3.connect(url[10:], isolation_level=None, check_same_thread=False)
        elif url.startswith("postgres"):
            self.native = psycopg.connect(url, autocommit=True, prepare_threshold=None)
        else:
            self.native = mysql.connect(admin or url)

    def run(self, *statements):
        with closing(self.native.cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)
            return cursor.description and [tuple(row) for row in cursor.fetchall()]

    def create(self, keys):
        clauses = [
            (table, f"FOREIGN KEY ({own}) REFERENCES {parent} {action * (keys == 'same')}")
            for table, own, parent, action in KEYS * (keys != "none")
        ]
        inline = self.url.startswith("sqlite")
        for name, columns in COLUMNS.items():
            more = [clause for table, clause in clauses if inline and table == name]
            self.run(f"CREATE TABLE {name} ({', '.join([columns, *more])})")
        self.run(*(f"ALTER TABLE {table} ADD {clause}" for table, clause in clauses if not inline))

    def rows(self, tables=COLUMNS):
        return {name: self.run(f"SELECT * FROM {name} ORDER BY 1, 2") for name in tables}


class Kept(dict):
    def keep(self, log):
        self.setdefault(log.part, [])[log.start :] = log.rejects

    @property
    def rejects(self):
        return [each for part in self.values() for each in part]


class Capture:
    def __init__(self, registry, source, target):
        self.registry, self.source, self.target = registry, source, target
        self.kept, self.notices, self.has_capture = Kept(), [], False

    def copy(self, after=(), stops=False, **options):
        """`after` is a table, and what to run in the source once its rows are committed."""
        cancel, due = threading.Event(), [*after]

        def watch(event):
            if isinstance(event, setu.Notice):
                self.notices.append(event.message)
            if due and isinstance(event, setu.Committed) and event.state.stream.endswith(due[0]):
                self.source.run(*due[1:])
                due.clear()
                if stops:
                    cancel.set()

        with self.registry.source(self.source.url) as a, self.registry.sink(self.target.url) as b:
            options = setu.Options(**{"cdc": True, "retries": 0, **options})
            host = setu.Host(quarantine=self.kept, observe=watch, cancel=cancel)
            self.has_capture |= options.cdc
            return setu.copy(a, b, options, host)

    def sync(self, streams=tuple(COLUMNS), **options):
        assert self.copy(streams=streams, **options).status == "succeeded", self.kept.rejects
        assert self.target.rows(streams) == self.source.rows(streams)

    def close(self):
        with self.registry.source(self.source.url) as a, self.registry.sink(self.target.url) as b:
            if self.has_capture:
                setu.remove_changes(a, b, setu.Options())
        self.source.native.close()
        self.target.native.close()


@pytest.fixture
def capture(sql_registry, new_database, as_owner, tmp_path):
    """Between users who are no superusers."""
    made = []

    def database(name, grants="", cdc=False):
        if name == "sqlite":
            return Database(f"sqlite:///{tmp_path}/{bool(grants)}.db")
        admin = new_database(name)
        url = as_owner(admin, grants if cdc else "")
        if cdc and "CLIENT" in grants:
            with mysql.connect(admin) as connection:
                user = url.split("//")[1].partition(":")[0]
                connection.query(f"GRANT SELECT ON performance_schema.metadata_locks TO {user}")
        return Database(url, admin)

    def make(source, target, keys=None, cdc=True):
        grants = "REPLICATION" if source == "postgres" else "REPLICATION SLAVE, REPLICATION CLIENT"
        made.append(Capture(sql_registry, database(source, grants, cdc), database(target)))
        if keys:
            made[-1].source.create("same")
            made[-1].target.create(keys)
        return made[-1]

    yield make
    for each in made:
        each.close()


def write_at_random(source, chance, count):
    """Keys come from a small range, so that each is soon deleted, used again and passed on."""

    def n():
        return chance.randrange(1, 9)

    def some(table, columns="id"):
        found = source.run(f"SELECT {columns} FROM {table} ORDER BY {columns}")
        return ", ".join(map(repr, chance.choice(found))) if found else "0"

    def swap(table, column, spare):
        a, b = some(table, column), some(table, column)
        moves = (spare, a), (a, b), (b, spare)
        return [f"UPDATE {table} SET {column} = {new} WHERE {column} = {old}" for new, old in moves]

    inserts = [
        lambda: [f"INSERT INTO users VALUES ({n()}, 'e{n()}', NULL, NULL)"],
        lambda: [f"INSERT INTO orders VALUES ({n()}, {some('users')}, {some('users')})"],
        lambda: [f"INSERT INTO items VALUES ({some('orders')}, {n() % 3}, {n() * n()})"],
        lambda: [f"INSERT INTO notes SELECT {n()}, oid, n FROM items WHERE oid = {some('orders')}"],
        lambda: [f"INSERT INTO tags SELECT {n()}, email FROM users WHERE id = {some('users')}"],
    ]
    others = [
        lambda: [f"UPDATE users SET best = {some('orders')} WHERE id = {some('users')}"],
        lambda: [f"UPDATE users SET boss = {some('users')} WHERE id = {n()}"],
        lambda: [f"UPDATE users SET email = 'e{n()}' WHERE id = {some('users')}"],
        lambda: [f"UPDATE orders SET uid = {some('users')} WHERE id = {some('orders')}"],
        lambda: [f"UPDATE items SET n = {n() % 3} WHERE oid = {some('orders')}"],
        lambda: [f"UPDATE users SET id = {n()} WHERE id = {some('users')}"],
        lambda: [f"UPDATE orders SET id = {n()} WHERE id = {some('orders')}"],
        lambda: [f"DELETE FROM {chance.choice(['users', 'orders', 'tags'])} WHERE id = {n()}"],
        lambda: [f"DELETE FROM items WHERE n = {n() % 3} AND oid > {n()}"],
        lambda: ["UPDATE orders SET id = id + 10", "UPDATE orders SET id = 19 - id"],
        lambda: swap("users", "email", "'spare'"),
        lambda: swap("items", "slot", 99),
        lambda: swap("users", "id", 99),
    ]
    for _ in range(count):
        statements = chance.choice(inserts * 4 + others)()
        source.run("BEGIN")
        with suppress(*REFUSED, psycopg.errors.UndefinedFunction):
            source.run(*statements, "COMMIT")
        source.run("ROLLBACK")


def follows_random_writes(pair, seed, rounds):
    chance, filled = random.Random(seed), set()
    pair.sync()
    for number in range(rounds):
        write_at_random(pair.source, chance, (80, 30, 8)[number % 3])
        pair.sync(batch_rows=(1000, 3)[number % 2])
        filled.update(name for name, rows in pair.source.rows().items() if rows)
    assert filled == set(COLUMNS)
    assert not [each for each in pair.notices if "copied again" in each]


TARGETS = ["postgres", pytest.param("mysql", marks=pytest.mark.slow), "sqlite"]


@pytest.mark.parametrize("target", TARGETS)
def test_every_valid_transaction_is_applied(capture, target):
    follows_random_writes(capture("postgres", target, "same"), 1, 2)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["postgres", "mysql"])
@pytest.mark.parametrize("keys", ["same", "plain"])
def test_many_more_valid_transactions_are_applied(capture, target, keys):
    follows_random_writes(capture("postgres", target, keys), 2, 6)


@pytest.mark.servers
@pytest.mark.parametrize(
    ("source", "target", "keys"),
    [
        ("mysql-8.4", "postgres", "none"),
        ("mysql-8.4", "sqlite", "plain"),
        ("mysql-8.4", "mysql-8.4", "same"),
        ("mysql-8.0-managed", "postgres-13", "plain"),
        ("mysql-8.4", "postgres-pooled", "same"),
    ],
)
def test_cascades_that_the_log_lacks_are_followed(capture, source, target, keys):
    follows_random_writes(capture(source, target, keys), 3, 6)


SHOP = [
    "CREATE TABLE users (id int PRIMARY KEY, name varchar(9))",
    "CREATE TABLE orders (id int PRIMARY KEY, uid int, FOREIGN KEY (uid) REFERENCES users (id))",
]
PLAIN_SHOP = [SHOP[0], "CREATE TABLE orders (id int PRIMARY KEY, uid int)"]
CASCADING_SHOP = [SHOP[0], f"{SHOP[1][:-1]} {BOTH})"]
TWO = ("users", "orders")
FIRST = "INSERT INTO users VALUES (1, 'a'), (2, 'b')", "INSERT INTO orders VALUES (1, 1), (2, 2)"
LATER = "INSERT INTO users VALUES (3, 'c')", "INSERT INTO orders VALUES (3, 3)"


def shop(pair, ours=SHOP, theirs=SHOP):
    pair.source.run(*ours, *FIRST)
    pair.target.run(*theirs or ["SELECT 1"])
    return pair


@pytest.mark.parametrize("source", ["postgres", "mysql", "sqlite"])
def test_all_tables_are_read_from_one_snapshot(capture, source):
    pair = shop(capture(source, "sqlite", cdc=False))
    before = pair.source.rows(TWO)
    writes = "users", *LATER, "DELETE FROM orders WHERE id = 1"
    assert pair.copy(writes, cdc=False, batch_rows=1).status == "succeeded"
    assert pair.target.rows(TWO) == before != pair.source.rows(TWO)


@pytest.mark.parametrize("source", ["postgres", "mysql"])
def test_a_table_that_is_rebuilt_after_the_snapshot_does_not_look_empty(capture, source):
    pair = shop(capture(source, "sqlite", cdc=False))
    writes = "users", "TRUNCATE orders", FIRST[1], *LATER
    assert pair.copy(writes, cdc=False, mode="merge").status == "succeeded"
    assert pair.target.rows(TWO) == pair.source.rows(TWO)


def test_related_cursors_read_up_to_one_snapshot(capture):
    pair = shop(capture("sqlite", "sqlite"))
    streams = {name: setu.StreamOptions(cursor="id") for name in TWO}
    assert pair.copy(("users", *LATER), cdc=False, streams=streams).status == "succeeded"
    assert pair.target.rows(["orders"]) == {"orders": [(1, 1), (2, 2)]}
    pair.copy(cdc=False, streams=streams)
    assert pair.target.rows(TWO) == pair.source.rows(TWO)


@pytest.mark.parametrize("options", [{"mode": "merge"}, {"mode": "upsert"}, {"cdc": True}], ids=str)
def test_a_resumed_run_copies_again_what_no_longer_fits_together(capture, options):
    pair, options = shop(capture("postgres", "sqlite")), {"cdc": False, **options}
    assert pair.copy(("users", *LATER), stops=True, **options).status == "cancelled"
    pair.sync(TWO, **options)
    assert pair.kept.rejects == []


def test_a_resumed_run_whose_every_child_is_refused_starts_afresh(capture):
    pair, options = shop(capture("sqlite", "sqlite")), {"cdc": False, "mode": "merge"}
    pair.copy(("users", "DELETE FROM orders", *LATER), stops=True, **options)
    pair.sync(TWO, **options)


def test_a_resumed_append_says_why_a_row_has_no_parent(capture):
    pair = shop(capture("sqlite", "sqlite"))
    pair.copy(("users", *LATER), stops=True, cdc=False)
    assert pair.copy(cdc=False).status == "partial"
    assert [each.row["id"] for each in pair.kept.rejects] == ["3"]
    assert "were read at different times" in pair.notices[-1]


def test_a_new_child_is_copied_with_its_parent(capture):
    pair = shop(capture("postgres", "sqlite"))
    pair.sync(["users"])
    pair.source.run(*LATER)
    pair.sync(TWO)


def test_tables_are_copied_again_though_unique_values_have_moved(capture):
    tables = [SHOP[0].replace("varchar(9)", "varchar(9) UNIQUE"), CASCADING_SHOP[1]]
    pair = shop(capture("postgres", "postgres"), tables, tables)
    pair.sync(TWO)
    pair.source.run("UPDATE users SET id = 7 WHERE id = 1", "ALTER TABLE users ADD n int DEFAULT 5")
    pair.sync(TWO)


def test_a_child_that_is_copied_again_does_not_keep_its_parent(capture):
    pair = shop(capture("postgres", "sqlite"))
    pair.sync(TWO)
    pair.source.run("DELETE FROM orders WHERE id = 1", "DELETE FROM users WHERE id = 1", *LATER)
    pair.source.run("ALTER TABLE orders ADD n int DEFAULT 5")
    pair.sync(TWO)
    assert pair.kept.rejects == []


@pytest.mark.parametrize(
    ("target", "key"),
    [
        ("postgres", "int PRIMARY KEY GENERATED ALWAYS AS IDENTITY"),
        ("postgres", "int PRIMARY KEY DEFAULT nextval('shared')"),
        ("mysql", "int PRIMARY KEY AUTO_INCREMENT"),
    ],
)
def test_the_target_gives_the_next_free_id(capture, target, key):
    users = SHOP[0].replace("int PRIMARY KEY", key)
    theirs = [*["CREATE SEQUENCE shared"] * ("shared" in key), users, SHOP[1]]
    pair = shop(capture("postgres", target), theirs=theirs)
    pair.sync(TWO)
    pair.source.run("INSERT INTO users VALUES (70, 'c')")
    pair.sync(TWO)
    pair.target.run("INSERT INTO users (name) VALUES ('new')")
    assert pair.target.run("SELECT id FROM users WHERE name = 'new'") == [(71,)]


@pytest.mark.parametrize("target", TARGETS)
def test_a_bad_row_is_rejected_with_its_children_and_no_other(capture, target):
    strict = SHOP[0].replace("varchar(9)", "varchar(9) UNIQUE CHECK (name <> 'bad')")
    pair = shop(capture("postgres", target), CASCADING_SHOP, [strict, SHOP[1]])
    pair.sync(TWO)
    pair.source.run(
        "UPDATE users SET id = 7 WHERE id = 1",
        "INSERT INTO users VALUES (4, 'bad')",
        "INSERT INTO orders VALUES (4, 4), (5, 7)",
    )
    assert pair.copy().status == "partial"
    assert pair.target.rows(TWO) == {
        "users": [(2, "b"), (7, "a")],
        "orders": [(1, 7), (2, 2), (5, 7)],
    }
    assert [each.row for each in pair.kept.rejects] == [
        {"id": "4", "name": "bad"},
        {"id": "4", "uid": "4"},
    ]


def test_sqlite_keeps_a_parent_whose_children_stay(capture):
    pair = shop(capture("postgres", "sqlite"), PLAIN_SHOP)
    pair.sync(TWO)
    pair.source.run("DELETE FROM users WHERE id = 1")
    assert pair.copy().status == "partial"
    assert pair.target.run("PRAGMA foreign_key_check") == []


def test_held_changes_tell_apart_keys_that_the_target_takes_for_one(capture):
    table = "CREATE TABLE t (id varchar(9) {} PRIMARY KEY, n int UNIQUE)"
    pair = capture("postgres", "sqlite")
    pair.source.run(table.format(""), "INSERT INTO t VALUES ('a', 1)")
    pair.target.run(table.format("COLLATE NOCASE"))
    pair.sync(["t"])
    pair.source.run("UPDATE t SET id = 'A'", "INSERT INTO t VALUES ('b', 2), ('B', 3)")
    assert pair.copy(batch_rows=1).status == "partial"
    assert pair.target.rows(["t"]) == {"t": [("A", 1), ("b", 2)]}


def test_held_changes_replace_all_the_rows_that_a_step_makes_of_one(capture, sql_registry):
    pair = capture("postgres", "sqlite")
    pair.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, tag text)",
        "INSERT INTO t VALUES (1, 'a,b'), (2, 'c'), (3, 'd')",
    )
    pair.target.run("CREATE TABLE t (id int, tag text UNIQUE, PRIMARY KEY (id, tag))")
    options = {"steps": [sql_registry.step("split", column="tag", separator=",", rows="tag")]}
    pair.copy(key=("id", "tag"), **options)
    pair.source.run("UPDATE t SET tag = 'b,c' WHERE id = 2", "UPDATE t SET tag = 'e' WHERE id = 1")
    pair.source.run("DELETE FROM t WHERE id = 3")
    assert pair.copy(key=("id", "tag"), batch_rows=1, **options).status == "succeeded"
    assert pair.target.rows(["t"]) == {"t": [(1, "e"), (2, "b"), (2, "c")]}


def test_unique_dates_trade_places_by_the_sources_own_steps(capture):
    table = "CREATE TABLE t (id int PRIMARY KEY, day date NOT NULL UNIQUE)"
    pair = capture("postgres", "postgres")
    pair.source.run(table, "INSERT INTO t VALUES (1, '2020-01-01'), (2, '2020-01-02')")
    pair.target.run(table)
    pair.sync(["t"])
    moves = (1, 9), (2, 1), (1, 2)
    pair.source.run(*(f"UPDATE t SET day = '2020-01-0{day}' WHERE id = {n}" for n, day in moves))
    pair.sync(["t"])


def test_a_deferred_cycle_and_a_truncate_are_applied(capture):
    tables = [
        "CREATE TABLE a (id int PRIMARY KEY, b int NOT NULL)",
        "CREATE TABLE b (id int PRIMARY KEY, a int NOT NULL REFERENCES a)",
        "ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b",
    ]
    pair = capture("postgres", "postgres")
    pair.source.run(*tables[:2], f"{tables[2]} INITIALLY DEFERRED")
    pair.target.run(*tables)
    pair.sync(["a", "b"])
    both = "INSERT INTO a VALUES ({0}, {0}); INSERT INTO b VALUES ({0}, {0})"
    for statements in [both.format(1), both.format(2)], ["TRUNCATE a, b", both.format(2)]:
        pair.source.run(*statements)
        pair.sync(["a", "b"])


def test_no_masked_value_reaches_a_temporary_file(capture, monkeypatch, sql_registry):
    written, write = [], tempfile.SpooledTemporaryFile.write
    monkeypatch.setattr(
        tempfile.SpooledTemporaryFile,
        "write",
        lambda self, data: written.append(bytes(data)) or write(self, data),
    )
    pair = capture("postgres", "sqlite")
    pair.source.run(
        "CREATE TABLE users (id int PRIMARY KEY DEFERRABLE, name text)",
        "ALTER TABLE users REPLICA IDENTITY FULL",
    )
    pair.target.run(*SHOP)
    steps = [sql_registry.step("mask", columns={"name": "redact"})]
    pair.copy(steps=steps)
    pair.source.run("INSERT INTO users VALUES (1, 'top secret')")
    pair.copy(steps=steps)
    assert pair.target.run("SELECT id FROM users") == [(1,)]
    assert len(written) >= 2
    assert b"top secret" not in b"".join(written)


@pytest.mark.servers
class TestCascadesThatTheLogLacks:
    @pytest.fixture
    def pair(self, capture):
        return shop(capture("mysql-8.4", "postgres"), CASCADING_SHOP, None)

    def test_the_parent_need_not_be_captured(self, pair):
        pair.sync(["orders"])
        pair.source.run("DELETE FROM users WHERE id = 1", "UPDATE users SET id = 5")
        pair.sync(["orders"])
        assert pair.target.rows(["orders"]) == {"orders": [(2, 5)]}

    def test_none_happens_without_foreign_key_checks(self, pair):
        pair.sync(TWO)
        pair.source.run("SET foreign_key_checks = 0", "DELETE FROM users")
        pair.sync(TWO)
        assert pair.target.rows(["orders"]) == {"orders": [(1, 1), (2, 2)]}

    def test_one_during_the_first_copy_is_applied_once(self, pair):
        moves = ["UPDATE users SET id = 3 WHERE id = 2", "UPDATE users SET id = 2 WHERE id = 1"]
        pair.sync(TWO, after=("orders", *moves), parallel=1)
        assert pair.notices == []

    def test_one_while_the_snapshot_begins_has_it_begun_again(self, pair, monkeypatch):
        begin, moves = snapshot._begin, ["UPDATE users SET id = id + 1 ORDER BY id DESC"]

        def begin_while_busy(connection):
            pair.source.run(moves.pop() if moves else "UPDATE users SET name = LEFT(UUID(), 8)")
            begin(connection)

        monkeypatch.setattr(snapshot, "_begin", begin_while_busy)
        monkeypatch.setattr("setu_sql.mysql.changes.source._QUIET_SECONDS", 0)
        pair.sync(TWO)
        assert pair.notices == []

    def test_one_before_a_resume_has_the_child_copied_again(self, pair):
        moves = ["UPDATE users SET id = 3 WHERE id = 2", "UPDATE users SET id = 2 WHERE id = 1"]
        pair.target.run(*SHOP)
        pair.copy(("users", *moves), stops=True)
        pair.sync(TWO)
        assert pair.kept.rejects == []
        assert any("copied again" in each for each in pair.notices)

    def test_a_key_that_came_and_went_has_the_child_copied_again(self, capture):
        pair = shop(capture("mysql-8.4", "sqlite"), PLAIN_SHOP, None)
        pair.sync(TWO)
        pair.source.run(
            f"ALTER TABLE orders ADD CONSTRAINT k FOREIGN KEY (uid) REFERENCES users (id) {BOTH}",
            "DELETE FROM users WHERE id = 1",
            "ALTER TABLE orders DROP FOREIGN KEY k",
        )
        pair.sync(TWO)

    def test_key_changes_are_passed_on_together_across_unrelated_writes(self, pair, monkeypatch):
        sizes, take = [], Cascades.take
        monkeypatch.setattr("setu_sql.mysql.changes.reader._TICK_SECONDS", 600)
        monkeypatch.setattr(
            Cascades, "take", lambda self, each: sizes.append(len(each.old)) or take(self, each)
        )
        pair.source.run("CREATE TABLE visits (id int PRIMARY KEY, n int)")
        pair.sync([*TWO, "visits"])
        pair.source.run(
            "UPDATE users SET id = 5 WHERE id = 1",
            *("INSERT INTO visits VALUES (1, 1)", "INSERT INTO users VALUES (1, 'again')"),
            "UPDATE users SET id = 6 WHERE id = 2",
            "UPDATE users SET id = 7 WHERE id = 1",
            "INSERT INTO orders VALUES (3, 6)",
            "UPDATE users SET id = 8 WHERE id = 6",
        )
        pair.sync([*TWO, "visits"])
        assert sizes == [2, 1, 1]

    def test_a_child_may_spell_its_parent_in_another_case(self, pair):
        pair.source.run(
            "CREATE TABLE lands (code char(2) PRIMARY KEY, n int)",
            "CREATE TABLE towns (id int PRIMARY KEY, land char(2),"
            f" FOREIGN KEY (land) REFERENCES lands (code) {BOTH})",
            "INSERT INTO lands VALUES ('IN', 1), ('FR', 2)",
            "INSERT INTO towns VALUES (1, 'in'), (2, 'fr')",
        )
        pair.sync(["lands", "towns"])
        pair.source.run("DELETE FROM lands WHERE n = 1", "UPDATE lands SET code = 'BE'")
        pair.sync(["lands", "towns"])

    @staticmethod
    def lands(pair, collation, *towns, theirs=None):
        """A town for each spelling, and a land for each that the collation tells apart."""
        kind = f"varchar(9) COLLATE {collation}"
        pair.source.run(
            f"CREATE TABLE lands (n int PRIMARY KEY AUTO_INCREMENT, code {kind} UNIQUE)",
            f"CREATE TABLE towns (id int PRIMARY KEY AUTO_INCREMENT, land {kind},"
            f" FOREIGN KEY (land) REFERENCES lands (code) {BOTH})",
        )
        if theirs:
            pair.target.run(f"CREATE TABLE towns (id int PRIMARY KEY, land {theirs})")
        TestCascadesThatTheLogLacks.add_towns(pair, *towns)
        pair.sync(["towns"])

    @staticmethod
    def add_towns(pair, *towns):
        for land in towns:
            pair.source.run(
                f"INSERT IGNORE INTO lands (code) VALUES ('{land}')",
                f"INSERT INTO towns (land) VALUES ('{land}')",
            )

    @pytest.mark.parametrize(
        ("collation", "parent", "child", "when"),
        [
            ("utf8mb4_0900_ai_ci", "café", "cafe", "copied"),
            ("utf8mb4_0900_ai_ci", "cafe", "café", "copied"),
            ("utf8mb4_0900_ai_ci", "cafe", "CAFÉ", "logged"),
            ("utf8mb4_unicode_ci", "mass", "maß ", "logged"),
            ("utf8mb4_bin", "a", "a  ", "copied"),
            ("latin1_swedish_ci", "e", "é", "logged"),
            ("utf8mb4_roman_ci", "iulia", "julia", "copied"),
            ("utf8mb4_turkish_ci", "i", "I", "copied"),
        ],
    )
    def test_the_collation_says_whose_child_a_row_is(self, capture, collation, parent, child, when):
        pair = capture("mysql-8.4", "postgres")
        self.lands(pair, collation, parent, "x", *[child] * (when == "copied"))
        if when == "logged":
            self.add_towns(pair, child)
            pair.sync(["towns"])
        pair.source.run("DELETE FROM lands WHERE n = 1")
        pair.sync(["towns"])
        left = [land for _, land in pair.target.rows(["towns"])["towns"]]
        assert left == (["x", "I"] if "turkish" in collation else ["x"])

    @pytest.mark.parametrize(
        "collation", ["0900_ai_ci", "general_ci", "unicode_ci", "unicode_520_ci"]
    )
    def test_no_two_plain_characters_are_equal_but_by_case(self, pair, collation):
        name = f"utf8mb4_{collation}"
        unusual = Collation(None, name).unusual
        plain = [ord(c) for c in map(chr, range(0x10000)) if not unusual.search(f"{c}.")]
        [(count,)] = pair.source.run(
            f"SELECT COUNT(DISTINCT CONVERT(CHAR(n USING utf32) USING utf8mb4) COLLATE {name})"
            f" FROM JSON_TABLE('{plain}', '$[*]' COLUMNS (n int PATH '$')) t"
        )
        assert count == len(plain) - 26

    def test_a_changed_key_reaches_every_spelling(self, capture):
        pair = capture("mysql-8.4", "sqlite")
        self.lands(pair, "utf8mb4_0900_ai_ci", "cafe", "café")
        for code in "tea", "thé":
            pair.source.run(f"UPDATE lands SET code = '{code}'")
            pair.sync(["towns"])
        self.add_towns(pair, "the")
        pair.source.run("DELETE FROM lands")
        pair.sync(["towns"])

    def test_another_spelling_is_reached_below_a_numeric_key(self, pair):
        pair.source.run(
            "ALTER TABLE orders ADD code varchar(9) UNIQUE",
            "UPDATE orders SET code = ELT(id, 'café', 'tea')",
            "CREATE TABLE items (id int PRIMARY KEY, code varchar(9),"
            f" FOREIGN KEY (code) REFERENCES orders (code) {BOTH})",
            "INSERT INTO items VALUES (1, 'cafe'), (2, 'tea')",
        )
        pair.sync([*TWO, "items"])
        pair.source.run("UPDATE users SET id = 5 WHERE id = 2")
        pair.sync([*TWO, "items"])
        assert pair.notices == []
        pair.source.run("DELETE FROM users WHERE id = 1")
        pair.sync([*TWO, "items"])

    def test_a_cascade_right_after_the_snapshot_hides_no_spelling(self, capture, monkeypatch):
        pair, stored = capture("mysql-8.4", "sqlite"), Spellings.stored

        def after_a_delete(*arguments):
            pair.source.run("DELETE FROM lands WHERE n = 1")
            return stored(*arguments)

        monkeypatch.setattr(Spellings, "stored", after_a_delete)
        self.lands(pair, "utf8mb4_0900_ai_ci", "cafe", "café", "x")
        assert pair.target.rows(["towns"]) == {"towns": [(3, "x")]}

    def test_more_spellings_than_are_kept_count_as_any(self, capture, monkeypatch):
        monkeypatch.setattr("setu_sql.mysql.changes.spellings._MOST", 1)
        pair = capture("mysql-8.4", "sqlite")
        self.lands(pair, "utf8mb4_0900_ai_ci", "e", "o", "à")
        for n, spelling in enumerate("éö", 1):
            self.add_towns(pair, spelling)
            pair.source.run(f"DELETE FROM lands WHERE n = {n}")
            pair.sync(["towns"])

    @pytest.mark.parametrize(
        ("collation", "plain"), [("utf8mb4_0900_ai_ci", "中国"), ("latin1_swedish_ci", "zh")]
    )
    def test_a_plain_key_costs_no_copy_beside_others(self, capture, collation, plain):
        pair = capture("mysql-8.4", "sqlite")
        self.lands(pair, collation, "IN", "in", "0f-3A", "café", plain)
        self.add_towns(pair, "0F-3a", "olé")
        pair.source.run(
            "DELETE FROM lands WHERE code = 'in' OR code > 'z'",
            "UPDATE lands SET code = 'BE' WHERE code < 'a'",
        )
        pair.sync(["towns"])
        assert pair.notices == []

    @pytest.mark.parametrize(
        ("collation", "target", "theirs", "other"),
        [
            ("utf8mb4_0900_bin", "sqlite", "text COLLATE NOCASE", "A"),
            ("utf8mb4_0900_ai_ci", "sqlite", "text COLLATE RTRIM", "A"),
            ("utf8mb4_0900_as_ci", "mysql-8.4", "varchar(9) COLLATE utf8mb4_0900_ai_ci", "á"),
        ],
    )
    def test_the_targets_collation_has_no_say(self, capture, collation, target, theirs, other):
        pair = capture("mysql-8.4", target)
        self.lands(pair, collation, "a", other, theirs=theirs)
        pair.source.run("DELETE FROM lands WHERE n = 1")
        pair.sync(["towns"])
        assert not [each for each in pair.notices if "copied again" in each]

    def test_what_cannot_be_followed_is_refused(self, capture, sql_registry):
        pair = capture("mysql-8.4", "sqlite")
        pair.source.create("same")
        with pytest.raises(setu.ConfigError, match=r"rows of \w+.orders; capture that table too"):
            pair.copy(streams=["items"])
        with pytest.raises(setu.ConfigError, match="in scd2, only in merge"):
            pair.copy(mode="scd2")
        steps = [sql_registry.step("select", columns=["id"])]
        streams = {"users": setu.StreamOptions(), "tags": setu.StreamOptions(steps=steps)}
        with pytest.raises(setu.ConfigError, match=r"a step changes or drops \w+.tags.email"):
            pair.copy(streams=streams)
