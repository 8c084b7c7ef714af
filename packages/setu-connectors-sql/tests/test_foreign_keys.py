"""Change capture into tables that have foreign keys to each other."""

import random
from contextlib import closing

import psycopg
import pytest

import setu
from testbed import mysql

pytestmark = pytest.mark.slow

TABLES = "users", "orders", "items"


def schema(action=""):
    return [
        "CREATE TABLE users (id int PRIMARY KEY, up int)",
        *(
            f"CREATE TABLE {child} (id int PRIMARY KEY, up int,"
            f" FOREIGN KEY (up) REFERENCES {parent} (id) {action})"
            for parent, child in [("users", "orders"), ("orders", "items")]
        ),
    ]


class Kept(dict):
    def keep(self, log):
        self.setdefault(log.part, [])[log.start :] = log.rejects


class Mirror:
    def __init__(self, registry, source, destination):
        self.registry, self.urls, self.rejects = registry, (source, destination), Kept()

    def run(self, side, *statements):
        url = self.urls[side]
        with closing((psycopg if url.startswith("postgres") else mysql).connect(url)) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            rows = cursor.description and list(cursor.fetchall())
            connection.commit()
        return rows

    def rows(self, side, tables=TABLES):
        return [self.run(side, f"SELECT * FROM {table} ORDER BY id") for table in tables]

    def begin(self, ours, theirs):
        self.run(0, *schema(ours), *(f"INSERT INTO {t} VALUES (1, 1), (2, 2)" for t in TABLES))
        self.run(1, *schema(theirs))
        self.sync()

    def copy(self, **options):
        with self.registry.source(self.urls[0]) as source, self.registry.sink(self.urls[1]) as sink:
            host = setu.Host(quarantine=self.rejects)
            return setu.copy(source, sink, setu.Options(cdc=True, **options), host)

    def sync(self, tables=TABLES, **options):
        assert self.copy(**options).status == "succeeded", self.rejects
        assert self.rows(1, tables) == self.rows(0, tables)


@pytest.fixture(params=["postgres", "mysql"])
def mirror(request, sql_registry, new_postgres):
    made = Mirror(sql_registry, new_postgres(), request.getfixturevalue(f"new_{request.param}")())
    yield made
    with sql_registry.source(made.urls[0]) as source, sql_registry.sink(made.urls[1]) as sink:
        setu.remove_changes(source, sink, setu.Options())


CASCADE = "ON DELETE CASCADE"


@pytest.mark.parametrize(("ours", "theirs"), [(CASCADE, CASCADE), (CASCADE, "")])
@pytest.mark.slow
def test_random_transactions_arrive_whatever_the_keys_do(mirror, ours, theirs):
    mirror.begin(ours, theirs)
    chance = random.Random(3)
    for batch_rows in 3, 1000:
        for _ in range(12):
            statements = []
            for _ in range(6):
                level, n = chance.randrange(3), chance.randrange(6)
                table, above = TABLES[level], TABLES[max(level - 1, 0)]
                parent = f"(SELECT max(id) FROM {above} WHERE id <= {chance.randrange(6)})"
                write = f"INSERT INTO {table} VALUES ({n}, {parent}) ON CONFLICT (id) DO UPDATE"
                removes = chance.random() < 0.25
                statements.append(
                    f"DELETE FROM {table} WHERE id = {n}"
                    if removes
                    else f"{write} SET up = {parent}"
                )
            mirror.run(0, *statements)
        mirror.sync(batch_rows=batch_rows)


def test_a_row_that_moved_to_another_parent_keeps_its_children(mirror):
    mirror.begin("", CASCADE)
    mirror.run(
        0,
        "INSERT INTO users VALUES (9, 0)",
        "UPDATE orders SET up = 9 WHERE up = 2",
        "DELETE FROM users WHERE id = 2",
    )
    mirror.sync()
    assert mirror.rows(1, ["items"]) == [[(1, 1), (2, 2)]]


def test_a_parents_new_key_keeps_its_children(mirror):
    mirror.begin("ON UPDATE CASCADE", CASCADE)
    mirror.run(0, "UPDATE users SET id = 7 WHERE id = 2")
    mirror.sync()
    assert mirror.rows(1, TABLES[1:]) == [[(1, 1), (2, 7)], [(1, 1), (2, 2)]]


def test_a_delete_that_would_cascade_to_right_rows_is_rejected(mirror):
    mirror.begin("", CASCADE)
    mirror.run(0, "ALTER TABLE orders DROP CONSTRAINT orders_up_fkey")
    mirror.run(0, "DELETE FROM users WHERE id = 2", "UPDATE users SET up = 5")
    assert mirror.copy().status == "partial"
    assert mirror.rows(1) == [[(1, 5), (2, 2)], [(1, 1), (2, 2)], [(1, 1), (2, 2)]]
    [reject] = (each for part in mirror.rejects.values() for each in part)
    assert "would cascade to rows of" in reject.reasons[0]


def test_a_tree_in_one_table_keeps_its_branches(mirror):
    tree = "CREATE TABLE t (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES t (id) {})"
    branch = "INSERT INTO t VALUES (1, NULL), (2, 1), (3, 2), (4, 3), (5, 4), (6, 5)"
    mirror.run(0, tree.format(f"{CASCADE} ON UPDATE CASCADE"), branch)
    mirror.run(1, tree.format(CASCADE))
    mirror.sync(["t"])
    mirror.run(0, "UPDATE t SET up = 1 WHERE id = 3", "DELETE FROM t WHERE id IN (2, 5)")
    mirror.sync(["t"])
    mirror.run(0, "UPDATE t SET id = 7 WHERE id = 1")
    mirror.sync(["t"])
    assert mirror.rows(1, ["t"]) == [[(3, 7), (4, 3), (7, None)]]


def test_children_are_copied_again_with_their_parent(mirror):
    mirror.begin("", CASCADE)
    mirror.run(0, "UPDATE orders SET up = 1 WHERE up = 2", "DELETE FROM users WHERE id = 2")
    mirror.run(0, "ALTER TABLE users ADD born int DEFAULT 5")
    mirror.sync()
    assert mirror.rows(1, ["items"]) == [[(1, 1), (2, 2)]]
