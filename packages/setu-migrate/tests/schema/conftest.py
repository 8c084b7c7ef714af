import json
import sqlite3
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psycopg
import pymysql
import pytest
from click.testing import CliRunner
from pymysql.constants import CLIENT

from setu_migrate import schema
from setu_pipelines.cli import main

# Beyond those of a copy, as docs/reference/migrate-schema.md gives them.
MYSQL_GRANTS = "REFERENCES, CREATE VIEW, SHOW VIEW, TRIGGER, CREATE ROUTINE, EVENT"


@dataclass
class Database:
    """An empty database, and a native connection of a user who is no superuser."""

    engine: str
    url: str
    admin_url: str
    connection: Any
    stack: ExitStack

    def as_user(self, url):
        connection = self.stack.enter_context(closing(connect(self.engine, url)))
        return replace(self, url=url, connection=connection)

    def __call__(self, statement):
        with closing(self.connection.cursor()) as cursor:
            cursor.execute(statement)
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else []

    def script(self, text, admin=False):
        with closing(connect(self.engine, self.admin_url if admin else self.url)) as connection:
            if self.engine == "sqlite":
                connection.executescript(text)
            else:
                cursor = connection.cursor()
                cursor.execute(text)
                while cursor.nextset():
                    pass
        return self

    def refuses(self, statement):
        try:
            self(statement)
        except (psycopg.Error, pymysql.Error, sqlite3.Error) as error:
            return str(error)
        return ""

    def plan(self, target, types=None, wanted=None):
        read = schema.read_schema(self.engine, self.connection, wanted)
        return schema.plan_schema(read, self.connection, target.engine, target.connection, types)

    def migrate(self, target, *flags, code=0):
        """Runs the command, and returns its report."""
        line = ["migrate", self.url, target.url, "--json", *flags]
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if code == 0 else result.output

    def load(self, name, admin=False):
        return self.script((Path(__file__).parent / f"{name}.{self.engine}.sql").read_text(), admin)

    def make(self, target, types=None, wanted=None):
        """Gives the target this schema without its rows, and returns what is left out."""
        plan = self.plan(target, types, wanted)
        steps = (*plan.before, *plan.after, *plan.last)
        refused = [schema.apply_step(plan, step, target.connection) for step in steps]
        schema.set_counters(plan, self.connection, target.connection)
        return {(each.kind, each.name): each for each in (*plan.left_out, *refused) if each}


def connect(engine, url):
    if engine == "postgres":
        return psycopg.connect(url, autocommit=True)
    if engine == "sqlite":
        connection = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
        connection.execute("PRAGMA foreign_keys = on")
        return connection
    parts = urlsplit(url)
    return pymysql.connect(
        host=parts.hostname,
        port=parts.port,
        user=parts.username,
        password=parts.password,
        database=parts.path[1:],
        autocommit=True,
        client_flag=CLIENT.MULTI_STATEMENTS,
    )


@pytest.fixture
def database(request, as_owner, tmp_path):
    numbers = count()

    def new(engine, admin=False, server=None):
        if engine == "sqlite":
            url = admin_url = f"sqlite:///{tmp_path}/{next(numbers)}.db"
        else:
            fixture = request.getfixturevalue("new_database" if server else f"new_{engine}")
            admin_url = fixture(server) if server else fixture()
            url = admin_url if admin else as_owner(admin_url)
        if engine == "mysql" and not admin:
            with closing(connect(engine, admin_url)) as root:
                place, user = urlsplit(url).path[1:], urlsplit(url).username
                root.cursor().execute(f"GRANT {MYSQL_GRANTS} ON {place}.* TO {user}")
        return Database(engine, url, admin_url, None, stack).as_user(url)

    with ExitStack() as stack:
        yield new
