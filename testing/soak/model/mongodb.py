"""A MongoDB collection, as the model's source or target."""

from collections.abc import Callable, Collection, Mapping, Sequence
from decimal import Decimal
from typing import Any

from bson import Decimal128

from setu_conformance.model.rig import EDITED
from setu_conformance.values import Row
from testbed import mongodb


class Database:
    def __init__(self, url: str) -> None:
        self.url, self._client = url, mongodb.connect(url)
        self.native = self._client.get_database()

    def table(self, name: str) -> "Table":
        return Table(self, name)

    def clear(self) -> None:
        for name in self.native.list_collection_names():
            self.native.drop_collection(name)

    def close(self) -> None:
        self._client.close()


def _document(row: Row) -> dict[str, Any]:
    """`_id` repeats `id`. Only the cursor is ever null; other fields are absent."""
    return {"_id": row["id"]} | {
        name: Decimal128(value) if isinstance(value, Decimal) else value
        for name, value in row.items()
        if value is not None or name == "seq"
    }


class Table:
    schemaless = True

    def __init__(self, database: Database, name: str) -> None:
        self._database, self._name, self.url = database, name, database.url
        self._collection = database.native[name]

    def create(self, columns: Mapping[str, str], keyed: bool) -> None:
        self._database.native.create_collection(self._name)

    def keep_images(self) -> None:
        """Without them, the log does not have each version of a document."""
        self._modify(changeStreamPreAndPostImages={"enabled": True})

    def rows(self) -> list[Row]:
        return list(self._collection.find())

    def insert(self, rows: Sequence[Row]) -> None:
        self._collection.insert_many(map(_document, rows))

    def insert_later(self, row: Row) -> Callable[[], None]:
        return lambda: self.insert([row])

    def update(self, id: int, values: Row) -> None:
        if values["id"] != id:
            self.delete([id])
            self.insert([values])
            return
        fields = _document(values)
        gone = dict.fromkeys(values.keys() - fields.keys(), "")
        self._collection.update_one({"_id": id}, {"$set": fields, "$unset": gone})

    def delete(self, ids: Collection[int]) -> None:
        self._collection.delete_many({"id": {"$in": list(ids)}})

    def truncate(self) -> None:
        self._collection.delete_many({})

    empty = truncate

    def drop(self) -> None:
        self._collection.drop()

    def edit(self, id: int) -> None:
        self._collection.update_many({"id": id, "valid_to": None}, {"$set": {"note": EDITED}})

    def add_stray(self, like: int, id: int) -> None:
        [row] = self._collection.find({"id": like, "valid_to": None}, limit=1)
        names = "id", "_id", "document", "version"
        self._collection.insert_one(row | {name: id for name in names if name in row})

    def recreate(self, same_comment: bool) -> None:
        indexes = self._collection.index_information() if same_comment else {}
        self.drop()
        self._database.native.create_collection(self._name)
        for name, index in indexes.items():
            if name != "_id_":
                self._collection.create_index(index.pop("key"), name=name, **index)

    def refuse(self, negative_versions: bool) -> None:
        self._modify(validator={"version": {"$not": {"$lt": 0}}} if negative_versions else {})

    def back_up(self) -> Callable[[], None]:
        documents = list(self._collection.find())

        def restore() -> None:
            self.truncate()
            if documents:
                self._collection.insert_many(documents)

        return restore

    def back_up_all(self) -> Callable[[], None]:
        database = self._database
        names = database.native.list_collection_names
        backups = {name: database.table(name).back_up() for name in names()}

        def restore() -> None:
            for name in names():
                backups.get(name, database.table(name).drop)()

        return restore

    def _modify(self, **settings: Any) -> None:
        self._database.native.command({"collMod": self._name, **settings})
