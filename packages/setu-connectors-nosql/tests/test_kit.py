"""The conformance kit, on a real replica set."""

import datetime as dt
import uuid
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest
from bson import Binary, Decimal128
from pymongo.errors import OperationFailure

import setu
from setu_conformance import KINDS, DistributionTests, SinkTests, SourceTests
from testbed import mongodb, server

TO_BSON = {
    "decimal": Decimal128,
    "uuid": lambda text: Binary.from_uuid(uuid.UUID(text)),
}


@pytest.fixture(scope="module")
def shared_url(mongodb_server):
    with mongodb.database(mongodb_server) as url:
        yield url


@pytest.fixture(scope="module")
def shared_database(shared_url):
    with mongodb.connect(shared_url) as client:
        yield client.get_database()


class Mongo:
    kind = "mongodb"

    @pytest.fixture(autouse=True)
    def database(self, shared_url, shared_database):
        self.app = server.fresh_name()
        self.url, self.db = f"{shared_url}&appName={self.app}", shared_database

    def options(self, name):
        return {"url": self.url}

    def faults(self):
        [closed] = server.free_ports(1)
        absent = f"mongodb://ann:s3cret-word@127.0.0.1:{closed}/x?serverSelectionTimeoutMS=50"
        stranger = self.url.replace("//", "//nobody:s3cret@word@")
        return [({"url": absent}, setu.TransientError), ({"url": stranger}, setu.FatalError)]

    def disconnect(self):
        """End the sessions of this test's plugin, and with them its transactions."""
        mine = [{"$currentOp": {"idleSessions": True}}, {"$match": {"appName": self.app}}]
        admin = self.db.client.admin
        sessions = [{"id": op["lsid"]["id"]} for op in admin.aggregate(mine) if "lsid" in op]
        with suppress(OperationFailure):
            if sessions:
                admin.command("killSessions", sessions)


class TestSource(Mongo, SourceTests):
    kinds = KINDS - {"uint64", "date", "time", "timestamp"}  # BSON has none of these

    def options(self, name):
        return {"url": self.url, "part_rows": 50}

    def query(self, name):
        return f"db.{name}.find({{}})"

    def seed(self, table):
        if self.db.list_collection_names(filter={"name": table.name}):
            self.db[table.name].delete_many({})
        else:
            self.db.create_collection(table.name, changeStreamPreAndPostImages={"enabled": True})
        if table.rows:
            self.db[table.name].insert_many(document(table, row) for row in table.rows)

    @contextmanager
    def _captured(self, *tables):
        """The kit looks for `id` in a delete, which has only `_id` unless `id` is the key."""
        with super()._captured(*tables) as log:
            streams = tuple(replace(stream, key=("id",)) for stream in log.request.streams)
            yield replace(log, request=replace(log.request, streams=streams))

    def change(self, changes):
        if changes[0].operation == setu.Operation.TRUNCATE:
            self.db.drop_collection(changes[0].table.name)
            self.seed(replace(changes[0].table, rows=[]))
            return
        with self.db.client.start_session() as session, session.start_transaction():
            for each in changes:
                collection, row = self.db[each.table.name], {"_id": each.id}
                if each.operation == setu.Operation.INSERT:
                    collection.insert_one(document(each.table, each.values), session=session)
                elif each.operation == setu.Operation.DELETE:
                    collection.delete_one(row, session=session)
                elif "id" in each.values:  # an _id cannot be updated
                    old = collection.find_one_and_delete(row, session=session)
                    collection.insert_one(old | document(each.table, each.values), session=session)
                else:
                    collection.update_one(row, {"$set": each.values}, session=session)


def document(table, row):
    values = {
        name: value if value is None else TO_BSON.get(table.columns[name], lambda v: v)(value)
        for name, value in row.items()
    }
    return {"_id": row["id"], **values} if table.key else values


def plain(value):
    if isinstance(value, Decimal128):
        return value.to_decimal()
    return value.as_uuid() if isinstance(value, Binary) else value


@pytest.mark.slow_kit
class TestSink(Mongo, SinkTests):
    quick = "^(?!.*(any_sequence|crash|small_table|parts))"
    as_text = frozenset({"time"})

    def _expect(self, table, why="", refused=0):
        self.instants = {name for name, kind in table.columns.items() if kind == "timestamptz"}
        super()._expect(table, why, refused)

    instants = frozenset()

    def read(self, name):
        """A BSON date has no zone of its own: it is an instant where the column was one."""
        return [
            {
                field: value.replace(tzinfo=dt.UTC)
                if value and field in self.instants
                else plain(value)
                for field, value in document.items()
            }
            for document in self.db[name].find({}, {"_id": False})
        ]


class TestDistribution(DistributionTests):
    distribution = "setu-connectors-nosql"
