"""The columns that Setu wrote to a collection.

BSON has one type for dates, wall times and instants, and a collection has no column that is
always NULL. With this record, a table comes back from MongoDB as it went in.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from pymongo.database import Database

import setu
from setu_nosql.mongodb.connection import STATE, collection_uuid

_VERSION = 1


def load(database: Database[Any], entry: Mapping[str, Any] | None) -> pa.Schema | None:
    """None unless Setu wrote columns to this very collection."""
    found = entry and database[STATE].find_one(_record(entry))
    if found and found["version"] != _VERSION:
        raise setu.FatalError(f"a newer Setu recorded the columns in {STATE}; upgrade this one")
    return pa.ipc.read_schema(pa.py_buffer(found["schema"])) if found else None


def save(database: Database[Any], entry: Mapping[str, Any], schema: pa.Schema) -> None:
    portable = pa.schema(setu.column(f.name, f.type, logical=setu.logical_type(f)) for f in schema)
    record = {"version": _VERSION, "schema": portable.serialize().to_pybytes()}
    database[STATE].replace_one(_record(entry), record, upsert=True)


def forget(database: Database[Any], entry: Mapping[str, Any]) -> None:
    database[STATE].delete_one(_record(entry))


def _record(entry: Mapping[str, Any]) -> dict[str, str]:
    return {"_id": f"columns/{collection_uuid(entry)}"}  # which a rename keeps, and a drop does not
