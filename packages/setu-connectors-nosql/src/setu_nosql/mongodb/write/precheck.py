"""Finding in bulk the writes that a collection would refuse.

In a transaction the server tells of one refusal at a time, each at the cost of a new transaction.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pymongo import WriteConcern
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import BulkWriteError

from setu_nosql.mongodb.connection import OWN_PREFIX, RAW, collection_info, is_path_safe
from setu_nosql.mongodb.write import keys, targets
from setu_nosql.mongodb.write.operations import DUPLICATE, REFUSALS, Write, WriteError, write_error

_PER_INSERT = 500
"""The server leaves the details out of a long list of errors."""


def precheck(
    database: Database[Any],
    scope: str,
    name: str,
    writes: Sequence[Write],
    session: ClientSession | None,
) -> dict[int, WriteError]:
    """The errors by row. It may miss some, but reports no write that would succeed."""
    options = (collection_info(database, name) or {}).get("options", {})
    lenient = options.get("validationLevel") == "moderate"
    whole = [
        w for w in writes if w.new is not None and (w.old is None or not (lenient or w.partial))
    ]
    refused = dict(_invalid(database, scope, name, options, whole))
    if all(write.old is None for write in writes):  # else one might make room for another
        rest = [write for write in whole if write.row not in refused]
        refused |= _duplicates(database.get_collection(name, RAW), rest, session)
    return refused


def _invalid(
    database: Database[Any],
    scope: str,
    name: str,
    options: Mapping[str, Any],
    writes: Sequence[Write],
) -> Iterator[tuple[int, WriteError]]:
    """Writes that fail in an empty collection with the same options, outside any transaction."""
    database = database.with_options(write_concern=WriteConcern(1))
    trial = database.get_collection(f"{OWN_PREFIX}{scope}_trial_{secrets.token_hex(4)}", RAW)
    try:
        database.command("create", trial.name, **options)
        targets.copy_indexes(database, name, trial.name)
        for start in range(0, len(writes), _PER_INSERT):
            some = writes[start : start + _PER_INSERT]
            try:
                trial.insert_many((write.new for write in some), ordered=False)
            except BulkWriteError as failure:
                for error in failure.details["writeErrors"]:
                    if error["code"] != DUPLICATE:
                        yield some[error["index"]].row, write_error(error)
    finally:
        trial.drop()


def _duplicates(
    collection: Collection[Any], writes: Sequence[Write], session: ClientSession | None
) -> dict[int, WriteError]:
    refused = {}
    for index in collection.list_indexes():
        key = list(index["key"])
        unique = index.get("unique") or key == ["_id"]
        if not unique or "partialFilterExpression" in index or not all(map(is_path_safe, key)):
            continue
        reason = f"{', '.join(key)}: {REFUSALS[DUPLICATE]}"
        given = [(write.row, write.new) for write in writes if write.new is not None]
        given = [(row, new) for row, new in given if keys.has_key(new, key)]
        found = keys.matching(collection, key, [new for _, new in given], {}, session)
        taken = {keys.key_of(document, key) for document in found}
        for row, new in given:
            if keys.key_of(new, key) in taken:
                refused[row] = WriteError(reason, {field: new[field] for field in key})
    return refused
