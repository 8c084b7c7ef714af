"""The oldest servers that Setu supports, and MariaDB."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.servers


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("postgres-13", "postgres-13"),
        ("postgres-13", "mysql-8.0"),
        ("mysql-8.0", "postgres-13"),
        ("mysql-8.0", "mysql-8.4-managed"),
        ("postgres", "mysql-8.4-managed"),
        ("postgres-pooled", "mariadb"),
        ("mariadb", "postgres-pooled"),
        ("mariadb", "mariadb"),
        ("mysql", "mariadb"),
    ],
)
def test_the_shop_arrives(database, first, second):
    source, target = (
        database("postgres" if name.startswith("postgres") else "mysql", server=name)
        for name in (first, second)
    )
    lines = (Path(__file__).parent / f"shop.{source.engine}.sql").read_text().splitlines()
    # MariaDB has no index of an expression, and the trigger's routine is another user's.
    lacking = ("((IF(", "CALL log_ticket") if "mariadb" in (first, second) else ()
    kept = (line for line in lines if not any(each in line for each in lacking))
    report = source.script("\n".join(kept), admin=source.engine == "mysql").migrate(target)
    assert [each for each in report["left_out"] if "refused it" in each["reason"]] == []
    assert target("SELECT * FROM big_spenders") == [("ann@example.com",)]
    target("INSERT INTO users (email) VALUES ('cy@example.com')")
    target("INSERT INTO tickets (title) VALUES ('first')")
    assert target("SELECT max(id) FROM users WHERE active") == [(3,)]
    assert target("SELECT id FROM tickets") == [(5000,)]
    assert target.refuses("INSERT INTO users (email) VALUES ('no sign')")
    assert target.refuses("INSERT INTO orders (user_id, number) VALUES (9, 1)")
