"""Each kind of destination, reached with its own driver: dumped, restored and read back.

A dump is a file in the working folder, where SQLite and files keep all that they have anyway.
"""

import json
import re
import subprocess
from contextlib import closing
from urllib.parse import urlsplit

import duckdb
import psycopg
import pyarrow.parquet as pq
from bson import json_util

from compatibility.folders import sql
from testbed import clickhouse, mongodb, mysql, postgres


class Sqlite:
    server = None

    def __init__(self, folder, url=None):
        self.folder, self.url = folder, url
        self.database = url and urlsplit(url).path[1:]
        self.script = folder / "dump.sql"

    def endpoint(self):
        return self.url or f"sqlite:///{self.folder}/out.db"

    def location(self, name):
        return name

    def dump(self):
        pass

    def restore(self):
        pass

    def rows(self, query):
        return sql(self.folder / "out.db", query)

    def ids(self, name):
        return sorted(id for (id,) in self.rows(f"SELECT id FROM {name}"))


class Files(Sqlite):
    def endpoint(self):
        return {"kind": "json", "path": f"{self.folder}/out/"}

    def location(self, name):
        return f"{self.folder}/out/{name}.jsonl"

    def ids(self, name):
        with open(self.location(name), encoding="utf-8") as file:
            return sorted(json.loads(line)["id"] for line in file)


class Duckdb(Sqlite):
    def endpoint(self):
        return f"duckdb:///{self.folder}/out.duckdb"

    def rows(self, query):
        with duckdb.connect(self.folder / "out.duckdb") as connection:
            return connection.execute(query).fetchall()


class Delta(Sqlite):
    def endpoint(self):
        return {"kind": "delta", "path": f"{self.folder}/out/"}

    def ids(self, name):
        from deltalake import DeltaTable  # noqa: PLC0415 (start-up time)

        files = DeltaTable(self.folder / "out" / name).file_uris()
        return sorted(pq.read_table(files)["id"].to_pylist())


class Iceberg(Sqlite):
    def endpoint(self):
        return {"kind": "iceberg", "path": f"{self.folder}/out/"}

    def ids(self, name):
        from pyiceberg.catalog.sql import SqlCatalog  # noqa: PLC0415 (start-up time)

        with SqlCatalog("default", uri=f"sqlite:///{self.folder}/out/catalog.db") as catalog:
            return sorted(catalog.load_table(f"default.{name}").scan().to_arrow()["id"].to_pylist())


class Postgres(Sqlite):
    server = postgres

    def location(self, name):
        return f"public.{name}"

    def dump(self):
        command = [postgres.bin_folder() / "pg_dump", "--inserts", "--no-owner", self.url]
        text = subprocess.check_output(command, text=True)
        self.script.write_text(re.sub(r"(?m)^(--.*|\\.*|SET .*|)\n", "", text), "utf-8")

    def restore(self):
        with psycopg.connect(self.url) as connection:
            connection.execute(self.script.read_text("utf-8"))

    def rows(self, query):
        with psycopg.connect(self.url) as connection:
            return connection.execute(query).fetchall()


class Mysql(Sqlite):
    server = mysql

    def dump(self):
        statements = []
        with mysql.connect(self.url) as connection:
            for (table,) in self.rows("SHOW TABLES"):
                statements.append(self.rows(f"SHOW CREATE TABLE {table}")[0][1])
                for row in self.rows(f"SELECT * FROM {table}"):
                    values = (
                        f"X'{v.hex()}'" if isinstance(v, bytes) else connection.escape(v)
                        for v in row
                    )
                    statements.append(f"INSERT INTO {table} VALUES ({', '.join(values)})")
        self.script.write_text("".join(f"{each};\n" for each in statements), "utf-8")

    def restore(self):
        self.rows(*self.script.read_text("utf-8").split(";\n")[:-1])

    def rows(self, *statements):
        with mysql.connect(self.url) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetchall()


class Clickhouse(Mysql):
    server = clickhouse

    def location(self, name):
        return f"{self.database}.{name}"

    def dump(self):
        statements = []
        for (table,) in self.rows("SHOW TABLES"):
            [(create,)] = self.rows(f"SHOW CREATE TABLE {table}")
            statements.append(create.replace(f"{self.database}.", ""))
            with closing(clickhouse.connect(self.url)) as client:
                rows = client.raw_query(f"SELECT * FROM {table}", fmt="Values")
            escaped = re.sub(rb"[^ -~]", lambda byte: b"\\x%02x" % ord(byte[0]), rows).decode()
            statements += [f"INSERT INTO {table} VALUES {escaped}"] if rows else []
        self.script.write_text("".join(f"{each};\n" for each in statements), "utf-8")

    def restore(self):
        with closing(clickhouse.connect(self.url)) as client:
            for statement in self.script.read_text("utf-8").split(";\n")[:-1]:
                client.command(statement)

    def rows(self, query):
        with closing(clickhouse.connect(self.url)) as client:
            return client.query(query).result_rows


class Mongodb(Sqlite):
    """Setu knows a collection by its UUID, so a restored one has its new UUID put in."""

    server = mongodb

    def location(self, name):
        return f"{self.database}.{name}"

    def dump(self):
        with mongodb.connect(self.url) as client:
            database = client.get_database()
            found = [
                {
                    "name": each["name"],
                    "uuid": bytes(each["info"]["uuid"]).hex(),
                    "indexes": list(database[each["name"]].list_indexes()),
                    "documents": list(database[each["name"]].find()),
                }
                for each in database.list_collections()
            ]
        text = json_util.dumps(found, json_options=json_util.CANONICAL_JSON_OPTIONS, indent=1)
        (self.folder / "dump.json").write_text(text + "\n")

    def restore(self):
        found = json_util.loads((self.folder / "dump.json").read_text())
        with mongodb.connect(self.url) as client:
            database, uuids = client.get_database(), {}
            for each in found:
                database.command("createIndexes", each["name"], indexes=each["indexes"])
                [made] = database.list_collections(filter={"name": each["name"]})
                uuids[each["uuid"]] = bytes(made["info"]["uuid"]).hex()
            for each in found:
                for document in each["documents"]:
                    for old, new in uuids.items():
                        document = {k: _renamed(v, old, new) for k, v in document.items()}
                    database[each["name"]].insert_one(document)

    def ids(self, name):
        with mongodb.connect(self.url) as client:
            return sorted(each["id"] for each in client.get_database()[name].find())


def _renamed(value, old, new):
    if isinstance(value, bytes):
        return value.replace(old.encode(), new.encode())
    return value.replace(old, new) if isinstance(value, str) else value


_KINDS = Sqlite, Files, Postgres, Mysql, Mongodb, Clickhouse, Duckdb, Delta, Iceberg
DESTINATIONS = {kind.__name__.lower(): kind for kind in _KINDS}
