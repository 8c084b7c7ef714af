"""What each destination's catalog says about foreign keys."""

from contextlib import closing
from dataclasses import replace

import pytest

from setu_sql import ForeignKey, Session, TableName
from setu_sql.sqlite.foreign_keys import without


def test_a_key_is_listed_at_both_its_ends(to):
    to.sql(
        "CREATE TABLE p (a int, b int, PRIMARY KEY (b, a))",
        "CREATE TABLE c (x int, y int, FOREIGN KEY (y, x) REFERENCES p (b, a) ON DELETE SET NULL)",
    )
    child, parent = (TableName("public" if to.kind == "postgres" else None, n) for n in "cp")
    expected = ForeignKey("", child, ("y", "x"), parent, ("b", "a"), "SET NULL")
    with to.sink() as sink, closing((dialect := sink.plugin._dialect).connect()) as connection:
        for name in child, parent:
            [key] = dialect.describe_table(Session(dialect, connection), name).foreign_keys
            assert replace(key, name="") == expected


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("(a int REFERENCES p NOT NULL, b)", "(a int NOT NULL, b)"),
        (
            "(a references [p)] (b) on delete set null on update no action default 1)",
            "(a default 1)",
        ),
        (
            '(a, CONSTRAINT "k" FOREIGN KEY (a) /* , */ REFERENCES p(b) DEFERRABLE, CHECK (a))',
            "(a , CHECK (a))",
        ),
        ("(a REFERENCES p NOT DEFERRABLE INITIALLY DEFERRED UNIQUE)", "(a UNIQUE)"),
        ("(\"references\" DEFAULT 'references p', my_references int)", None),
    ],
)
def test_sqlite_staging_keeps_all_but_the_foreign_keys(body, left):
    assert without(body).split() == (left or body).split()
