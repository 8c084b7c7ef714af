"""One application's database, moved between each pair of engines and then used."""

from decimal import Decimal

import pytest

ENGINES = ["postgres", "mysql", "sqlite"]
QUICK = [("mysql", "postgres"), ("postgres", "sqlite")]
PAIRS = [
    pytest.param(a, b, marks=() if (a, b) in QUICK else pytest.mark.slow)
    for a in ENGINES
    for b in ENGINES
]
FOREIGN_KEYS = {
    "postgres": "SELECT conrelid::regclass::text, confrelid::regclass::text FROM pg_constraint"
    " WHERE contype = 'f' AND convalidated",
    "mysql": "SELECT table_name, referenced_table_name"
    " FROM information_schema.referential_constraints WHERE constraint_schema = DATABASE()",
    "sqlite": 'SELECT name, lower("table") FROM sqlite_master, pragma_foreign_key_list(name)'
    " WHERE seq = 0",
}
INDEXES = {
    "postgres": "SELECT tablename, indexname FROM pg_indexes",
    "mysql": "SELECT table_name, index_name FROM information_schema.statistics"
    " WHERE table_schema = DATABASE()",
    "sqlite": "SELECT tbl_name, name FROM sqlite_master WHERE type = 'index'",
}
PARTITIONS = {
    "postgres": "SELECT count(*) FROM pg_inherits WHERE inhparent = 'events'::regclass",
    "mysql": "SELECT count(partition_name) FROM information_schema.partitions"
    " WHERE table_schema = DATABASE()",
}
COMMENT = {
    "postgres": "SELECT obj_description('users'::regclass)",
    "mysql": "SELECT table_comment FROM information_schema.tables"
    " WHERE table_schema = DATABASE() AND table_name = 'users'",
}
LISTED = {  # when the destination is another engine: by kind, some of the original text
    "postgres": {"index": "USING gin", "function": "INSERT INTO audit.log", "trigger": "logged"},
    "mysql": {"index": "FULLTEXT KEY", "collation": "_ci", "trigger": "CALL log_ticket"},
    "sqlite": {"collation": "NOCASE", "trigger": "INSERT INTO log"},
}


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_the_application_runs_on_the_destination(database, first, second):
    source, target = database(first).load("shop", admin=first == "mysql"), database(second)
    report = source.migrate(target)
    assert report["status"] == "equal"
    left_out = report["left_out"]
    for kind, text in LISTED[first].items() if first != second else ():
        assert any(each["kind"] == kind and text in each["original"] for each in left_out), kind
    lost = {"check", "default", "foreign key", "generated column", "identity", "unique key", "view"}
    assert [each for each in left_out if each["kind"] in lost] == []

    assert sorted(target(FOREIGN_KEYS[second])) == [
        ("items", "orders"),
        ("orders", "users"),
        ("teams", "users"),
        ("users", "teams"),
        ("users", "users"),
    ]
    indexes = {("items", "by_price"), ("events", "by_what"), ("users", "users_email")}
    assert indexes <= set(target(INDEXES[second]))
    if first != "sqlite" and second != "sqlite":
        assert target(PARTITIONS[second]) == [(2,)]
        assert target(COMMENT[second]) == [("Who's who",)]
    elif first != "sqlite":
        assert {"partitioning", "comment"} <= {each["kind"] for each in left_out}
    spent = [(n, s and str(s), i) for n, _, s, i in target("SELECT * FROM spending ORDER BY 1")]
    assert spent == [(1, "20.29", 2), (2, None, 0)]
    assert target("SELECT * FROM big_spenders") == [("ann@example.com",)]

    target("INSERT INTO users (email, team_id) VALUES ('cy@example.com', 1)")
    recent = "created > '2025-01-01' AND created < '2050-01-01'"
    assert target(f"SELECT id, country, active FROM users WHERE {recent}") == [(3, "IN", True)]
    target("INSERT INTO orders (user_id, number) VALUES (3, 1)")
    assert target("SELECT status, discount, note FROM orders WHERE user_id = 3") == [
        ("new", 0, "a\\b 'c'")
    ]
    target("INSERT INTO items (user_id, number, line, price, quantity) VALUES (3, 1, 1, 0.1, 3)")
    assert Decimal(str(target("SELECT total FROM items WHERE user_id = 3")[0][0])) == Decimal("0.3")
    target("INSERT INTO events (day) VALUES ('2030-01-01')")
    assert target("SELECT max(id) FROM events") == [(3,)]
    target("INSERT INTO tickets (title) VALUES ('first')")
    assert target("SELECT id FROM tickets") == [(5000,)]
    fires = first == second != "mysql"  # which needs SUPER while its binary log is on
    log = "audit.log" if first == second == "postgres" else "log"
    assert target(f"SELECT title FROM {log}") == [("first",)] * fires

    for statement in (
        "INSERT INTO users (email) VALUES ('ann@example.com')",
        "INSERT INTO users (email) VALUES ('no sign')",
        "INSERT INTO users (email) VALUES (NULL)",
        "INSERT INTO users (email, boss_id) VALUES ('di@example.com', 99)",
        "INSERT INTO teams (name) VALUES ('red')",
        "INSERT INTO orders (user_id, number) VALUES (3, 2)",
        "INSERT INTO orders (user_id, number, status) VALUES (3, 1, 'paid')",
        "INSERT INTO orders (user_id, number, status) VALUES (3, 2, 'lost')",
        "INSERT INTO orders (user_id, number, status, discount) VALUES (3, 2, 'paid', 101)",
        "INSERT INTO items (user_id, number, line, price) VALUES (3, 1, 2, 0)",
        "INSERT INTO items (user_id, number, line, price) VALUES (3, 2, 1, 1)",
    ):
        assert target.refuses(statement), statement
    if second != "sqlite":
        assert target.refuses(f"INSERT INTO teams (name) VALUES ('{'x' * 41}')")
    target("INSERT INTO orders (user_id, number, status) VALUES (3, 2, 'paid')")
    target("DELETE FROM users WHERE id = 3")
    assert target("SELECT count(*) FROM items") == [(3,)]

    if first == "mysql":
        target("UPDATE users SET country = 'IN'")
        target("UPDATE users SET country = 'FR' WHERE id = 1")
        target("UPDATE users SET country = 'FR', updated = '2020-01-01 00:00:00' WHERE id = 2")
        assert target("SELECT id FROM users WHERE updated > '2025-01-01'") == [(1,)]
