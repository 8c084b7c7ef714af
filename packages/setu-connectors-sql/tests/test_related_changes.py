"""Change capture of an application's schema: cascades, cycles and unique values that move."""

import random
import sqlite3
from contextlib import closing, suppress

import psycopg
import pymysql
import pytest

import setu
from testbed import mysql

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
            self.native = psycopg.connect(url, autocommit=True)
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
        self.kept, self.notices = Kept(), []

    def copy(self, observe=lambda event: None, **options):
        def watch(event):
            if isinstance(event, setu.Notice):
                self.notices.append(event.message)
            observe(event)

        with self.registry.source(self.source.url) as a, self.registry.sink(self.target.url) as b:
            options = setu.Options(**{"cdc": True, "retries": 0, **options})
            return setu.copy(a, b, options, setu.Host(quarantine=self.kept, observe=watch))

    def sync(self, streams=tuple(COLUMNS), **options):
        assert self.copy(streams=streams, **options).status == "succeeded", self.kept.rejects
        assert self.target.rows(streams) == self.source.rows(streams)

    def close(self):
        with self.registry.source(self.source.url) as a, self.registry.sink(self.target.url) as b:
            setu.remove_changes(a, b, setu.Options())
        self.source.native.close()
        self.target.native.close()


@pytest.fixture
def capture(sql_registry, new_database, as_owner, tmp_path):
    """Between users who are no superusers."""
    made = []

    def database(name, grants=""):
        if name == "sqlite":
            return Database(f"sqlite:///{tmp_path}/target.db")
        admin = new_database(name)
        url = as_owner(admin, grants)
        if "CLIENT" in grants:
            with mysql.connect(admin) as connection:
                user = url.split("//")[1].partition(":")[0]
                connection.query(f"GRANT SELECT ON performance_schema.metadata_locks TO {user}")
        return Database(url, admin)

    def make(source, target, keys=None):
        grants = "REPLICATION" if source == "postgres" else "REPLICATION SLAVE, REPLICATION CLIENT"
        made.append(Capture(sql_registry, database(source, grants), database(target)))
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
    chance = random.Random(seed)
    pair.sync()
    for number in range(rounds):
        write_at_random(pair.source, chance, (80, 30, 8)[number % 3])
        pair.sync(batch_rows=(1000, 3)[number % 2])
    assert not [each for each in pair.notices if "copied again" in each]


@pytest.mark.parametrize("target", ["postgres", "mysql", "sqlite"])
def test_every_valid_transaction_is_applied(capture, target):
    follows_random_writes(capture("postgres", target, "same"), 1, 2)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["postgres", "mysql"])
@pytest.mark.parametrize("keys", ["same", "plain"])
def test_many_more_valid_transactions_are_applied(capture, target, keys):
    follows_random_writes(capture("postgres", target, keys), 2, 9)


@pytest.mark.servers
@pytest.mark.parametrize(
    ("source", "target", "keys"),
    [
        ("mysql-8.4", "postgres", "none"),
        ("mysql-8.4", "postgres", "same"),
        ("mysql-8.4", "sqlite", "plain"),
        ("mysql-8.4", "mysql-8.4", "same"),
        ("mysql-8.0", "postgres", "plain"),
    ],
)
def test_cascades_that_the_log_lacks_are_followed(capture, source, target, keys):
    follows_random_writes(capture(source, target, keys), 3, 9)
