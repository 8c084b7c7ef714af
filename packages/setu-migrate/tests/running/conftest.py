import json
import shlex
import sqlite3
from contextlib import closing
from itertools import count

import pytest
from click.testing import CliRunner

from setu_pipelines.cli import main

SHOP = """
CREATE TABLE users (id INTEGER PRIMARY KEY AUTOINCREMENT, email TEXT NOT NULL, age INTEGER);
CREATE UNIQUE INDEX users_email ON users (email);
CREATE TABLE orders (id INTEGER PRIMARY KEY, uid INTEGER REFERENCES users (id), total INTEGER);
CREATE INDEX orders_uid ON orders (uid);
CREATE TABLE log (what TEXT);
CREATE VIEW large AS SELECT id FROM orders WHERE total > 10;
INSERT INTO users VALUES (1, 'a@example.com', 30), (2, 'b@example.com', 70000), (9, 'c', NULL);
DELETE FROM users WHERE id = 9;
INSERT INTO orders VALUES (1, 1, 5), (2, 2, 50), (3, 2, 500);
INSERT INTO log VALUES ('opened'), ('opened');
CREATE TRIGGER logged AFTER INSERT ON orders BEGIN INSERT INTO log VALUES ('order'); END;
"""


class Killed(BaseException):
    """Nothing handles it, so nothing is stored after it."""


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """in.db, in the working folder."""
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("in.db")) as connection:
        connection.executescript(SHOP)


@pytest.fixture
def cli():
    """Runs a command line in process, checks its exit status, and parses `--json` as `.json`."""

    def invoke(line, code=0):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == code, result.output
        result.json = json.loads(result.stdout) if "--json" in line and result.stdout else None
        return result

    return invoke


@pytest.fixture
def killed(cli, monkeypatch, tmp_path):
    """Runs a command that dies after its nth change of schema or record, and loses its home.

    Gives False if the command made fewer, and so ended well.
    """
    from setu_migrate import ddl, record

    homes = count()

    def run(line, nth):
        changes = count(1)

        def dying(function):
            def call(*arguments):
                result = function(*arguments)
                if next(changes) >= nth:
                    raise Killed
                return result

            return call

        try:
            with monkeypatch.context() as patch:
                for owner, name in (
                    (ddl, "apply_step"),
                    (ddl, "drop_step"),
                    (record.Records, "save"),
                ):
                    patch.setattr(owner, name, dying(getattr(owner, name)))
                cli(line)
        except Killed:
            return True
        finally:
            monkeypatch.setenv("SETU_HOME", str(tmp_path / f"home-{next(homes)}"))
        return False

    return run


@pytest.fixture
def query(sql):
    """As `sql`, and on MySQL too."""

    def execute(place, *statements):
        if not str(place).startswith("mysql"):
            return sql(place, *statements)
        from testbed import mysql

        with mysql.connect(place) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    return execute
