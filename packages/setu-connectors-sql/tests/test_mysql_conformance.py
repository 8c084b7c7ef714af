"""The conformance kit, for MySQL as a source and as a sink."""

import datetime as dt
import os
from dataclasses import replace

import pymysql
import pytest

import setu
from setu_conformance import KINDS, SinkTests, SourceTests
from setu_conformance.source.changes import ChangeSourceTests
from testbed import mysql
from testbed.server import PASSWORD, free_ports, with_database, with_parameters

TYPES = {kind: kind for kind in KINDS} | {
    "int": "bigint",
    "text": "longtext",
    "bool": "bit(1)",
    "uint64": "bigint unsigned",
    "float": "double",
    "decimal": "decimal(38,10)",
    "timestamp": "datetime(6)",
    "timestamptz": "timestamp(6)",
    "time": "time(6)",
    "bytes": "longblob",
    "uuid": "char(36)",
}


# An application's older tables may lack a key on a server that now requires one.
ADMIN_SETTINGS = "SET time_zone = '+00:00' /*!80013 , sql_require_primary_key = 0 */"


def quoted(name):
    return "`" + name.replace("`", "``") + "`"


class Mysql:
    kind = "mysql"
    server = os.environ.get("SETU_TEST_MYSQL", "mysql")
    grants = ""

    @pytest.fixture(autouse=True, scope="class")
    @classmethod
    def database(cls, rented):
        """Setu has only the documented grants."""
        with (
            rented.database(cls.server) as cls.admin_url,
            mysql.owner(cls.admin_url, cls.grants) as cls.url,
            mysql.connect(cls.admin_url) as cls.admin,
        ):
            cls.admin.query(ADMIN_SETTINGS)
            yield

    def options(self, name):
        return {"url": self.url}

    def faults(self):
        [port] = free_ports(1)
        return [
            ({"url": self.url.replace(PASSWORD, "wr0ng@pa/ss#wörd")}, setu.FatalError),
            ({"url": with_database(self.url, "no_such_database")}, setu.FatalError),
            ({"url": f"mysql://me:{PASSWORD}@127.0.0.1:{port}/db"}, setu.TransientError),
            ({"url": with_parameters(self.url, no_such_parameter=1)}, setu.ConfigError),
            ({"url": f"{self.url.partition('?')[0]}?ssl-mode=VERIFY_IDENTITY"}, setu.FatalError),
        ]

    def disconnect(self):
        mysql.end_sessions(self.admin_url)
        self.admin.connect()
        self.admin.query(ADMIN_SETTINGS)


class TestSource(Mysql, SourceTests):
    kinds = KINDS - {"list"}
    lacks = ("float-nan", "case-twins", "long-twins")
    grants = "REPLICATION SLAVE, REPLICATION CLIENT"

    def options(self, name):
        return {"url": self.url, "part_rows": 100}

    def seed(self, table):
        def type(name, kind):
            return "varchar(200)" if kind == "text" and name in table.key else TYPES[kind]

        name = quoted(table.name)
        lines = [f"{quoted(column)} {type(column, kind)}" for column, kind in table.columns.items()]
        lines += [f"PRIMARY KEY ({', '.join(map(quoted, table.key))})"] if table.key else []
        with self.admin.cursor() as cursor:
            cursor.execute(f"DROP TABLE IF EXISTS {name}")
            cursor.execute(f"CREATE TABLE {name} ({', '.join(lines)}) CHARSET utf8mb4")
            cursor.executemany(
                f"INSERT INTO {name} VALUES ({', '.join(['%s'] * len(table.columns))})",
                [list(row.values()) for row in table.to_arrow().to_pylist()],
            )
            cursor.execute(f"ANALYZE TABLE {name}")

    def change(self, changes):
        self.admin.begin()
        with self.admin.cursor() as cursor:
            for each in changes:
                name, row = each.table.name, f"WHERE id = {each.id}"
                sets = ", ".join(f"{column} = %({column})s" for column in each.values)
                if each.operation == setu.Operation.INSERT:
                    [values] = replace(each.table, rows=[each.values]).to_arrow().to_pylist()
                    cursor.execute(f"INSERT INTO {name} SET {sets}", values)
                elif each.operation == setu.Operation.UPDATE:
                    cursor.execute(f"UPDATE {name} SET {sets} {row}", each.values)
                elif each.operation == setu.Operation.DELETE:
                    cursor.execute(f"DELETE FROM {name} {row}")
                else:
                    cursor.execute(f"TRUNCATE {name}")
        self.admin.commit()


@pytest.mark.slow_kit
class TestSink(Mysql, SinkTests):
    quick = "^(?!.*(any_sequence|crash|small_table|parts))"
    as_text = ("json", "list")

    def create_linked_targets(self, parent, child):
        columns = "id BIGINT PRIMARY KEY, label TEXT, seq BIGINT"
        with self.admin.cursor() as cursor:
            cursor.execute(f"CREATE TABLE {parent} ({columns})")
            link = f"FOREIGN KEY (seq) REFERENCES {parent} (id)"
            cursor.execute(f"CREATE TABLE {child} ({columns}, {link})")

    def create_tree_target(self, name):
        columns = "id BIGINT PRIMARY KEY, label TEXT, seq BIGINT"
        with self.admin.cursor() as cursor:
            link = f"FOREIGN KEY (seq) REFERENCES {name} (id)"
            cursor.execute(f"CREATE TABLE {name} ({columns}, {link})")

    def read(self, name):
        with self.admin.cursor(pymysql.cursors.DictCursor) as cursor:
            try:
                cursor.execute(f"SHOW FULL COLUMNS FROM {quoted(name)}")
            except pymysql.ProgrammingError:
                return []
            in_utc = [column["Field"] for column in cursor if column["Comment"] == "setu:utc"]
            cursor.execute(f"SELECT * FROM {quoted(name)}")
            return [
                row | {c: row[c].replace(tzinfo=dt.UTC) for c in in_utc if row[c]} for row in cursor
            ]


@pytest.mark.servers
class TestManaged80Source(TestSource):
    server = "mysql-8.0-managed"


@pytest.mark.servers
class TestManaged80Sink(TestSink):
    server = "mysql-8.0-managed"


@pytest.mark.servers
class TestManaged84Source(TestSource):
    server = "mysql-8.4-managed"


@pytest.mark.servers
class TestManaged84Sink(TestSink):
    server = "mysql-8.4-managed"


@pytest.mark.servers
class TestTlsSource(TestSource):
    server = "mysql-tls"


@pytest.mark.servers
class TestTlsSink(TestSink):
    server = "mysql-tls"


@pytest.mark.servers
class TestMariadbSource(TestSource):
    server = "mariadb"
    gaps = {
        name: "change capture from MariaDB is refused"
        for name in vars(ChangeSourceTests)
        if name.startswith("test_")
    }


@pytest.mark.servers
class TestMariadbSink(TestSink):
    server = "mariadb"
