"""Finding documents by the values of some of their fields."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from bson import Regex
from bson.raw_bson import RawBSONDocument
from pymongo.client_session import ClientSession
from pymongo.collection import Collection

from setu_nosql.mongodb.write.documents import Document, comparable

_KEYS_PER_QUERY, _COMPOSITE_KEYS_PER_QUERY = 2000, 200


def has_key(document: Document, key: Sequence[str]) -> bool:
    return all(name in document and not isinstance(document[name], list | Regex) for name in key)


def key_of(document: Document, key: Sequence[str]) -> Hashable:
    return tuple(comparable(document.get(name)) for name in key)


def matching(
    collection: Collection[Any],
    key: Sequence[str],
    wanted: Sequence[Document],
    also: Mapping[str, Any],
    session: ClientSession | None,
) -> Iterator[RawBSONDocument]:
    """Those with the `key` of one of `wanted`, as the collection's collation judges it."""
    step = _KEYS_PER_QUERY if len(key) == 1 else _COMPOSITE_KEYS_PER_QUERY
    for start in range(0, len(wanted), step):
        some = wanted[start : start + step]
        match: dict[str, Any]
        # In $in, a value that looks like an operator is refused; under $eq it is only a value.
        if len(key) == 1 and not any(isinstance(each[key[0]], Mapping) for each in some):
            match = {key[0]: {"$in": [each[key[0]] for each in some]}}
        else:
            match = {"$or": [{name: {"$eq": each[name]} for name in key} for each in some]}
        yield from collection.find({**match, **also}, session=session, batch_size=_KEYS_PER_QUERY)
