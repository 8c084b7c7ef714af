"""A target's collection, its key's index, and the staging beside it."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pymongo.database import Database
from pymongo.errors import CollectionInvalid, DuplicateKeyError

import setu
from setu_nosql.mongodb import saved_schema
from setu_nosql.mongodb.connection import OWN_PREFIX, collection_info, is_path_safe
from setu_nosql.mongodb.verbatim import is_types, is_verbatim

VALID_FROM, VALID_TO = "valid_from", "valid_to"
_MAX_NAMESPACE_BYTES = 235  # 255, less what sharding needs


def stagings(database: Database[Any], scope: str, kind: str = "") -> list[str]:
    """`kind` is "rows" for an overwrite's documents, or "keys" for those that a merge has seen."""
    prefix = f"^{OWN_PREFIX}{scope}_{kind}"
    return sorted(database.list_collection_names(filter={"name": {"$regex": prefix}}))


def staging(database: Database[Any], target: setu.Target) -> str | None:
    kind = _staging_kind(target)
    return next(iter(stagings(database, target.scope, kind)), None) if kind else None


def _staging_kind(target: setu.Target) -> str | None:
    return "rows" if target.replace else "keys" if target.delete_missing else None


def drop_staging(database: Database[Any], scope: str) -> None:
    for name in stagings(database, scope):
        if entry := collection_info(database, name):
            saved_schema.forget(database, entry)
        database.drop_collection(name)


def prepare(database: Database[Any], target: setu.Target) -> None:
    name, kind = target.stream.name, _staging_kind(target)
    if not target.resume:
        drop_staging(database, target.scope)
    entry, stage = collection_info(database, name), staging(database, target)
    if kind and stage is None:
        # Never the same name twice, so a stalled run cannot rename a later run's staging.
        stage = f"{OWN_PREFIX}{target.scope}_{kind}_{secrets.token_hex(4)}"
        options = entry["options"] if entry and target.replace else {}
        database.command("create", stage, **options)
    known = saved_schema.load(database, entry)
    if target.replace and stage:
        copy_indexes(database, name, stage)
        name, known = stage, None if target.evolve else known
    if entry is None or target.mode in setu.KEYED_MODES:
        _index_key(database, name, target)
        _index(database, name, target.parent_key)
    if (made := collection_info(database, name)) is None:
        with suppress(CollectionInvalid):
            database.create_collection(name)
        made = collection_info(database, name)
    schema = pa.schema(field for field in target.stream.schema if not is_types(field))
    if made and not any(map(is_verbatim, schema)):
        wide = schema if known is None else setu.widen_schema(known, schema)
        if target.replace or known is None or (target.evolve and not wide.equals(known)):
            saved_schema.save(database, made, wide if target.evolve or known is None else known)


def copy_indexes(database: Database[Any], source: str, to: str) -> None:
    indexes = [each for each in database[source].list_indexes() if list(each["key"]) != ["_id"]]
    if indexes:
        database.command("createIndexes", to, indexes=indexes)


def _index(database: Database[Any], name: str, key: Sequence[str]) -> None:
    """Ensure an index on `key` that queries can use, or each batch would read the collection."""
    if not key or "_id" in key or not all(map(is_path_safe, key)):
        return
    collation = (collection_info(database, name) or {}).get("options", {}).get("collation")
    for index in _beginning_with(database, name, key):
        whole = not (index.get("hidden") or "partialFilterExpression" in index)
        ordered = not any(isinstance(way, str) for way in index["key"].values())
        own = index.get("collation")
        if whole and ordered and (own if own != {"locale": "simple"} else None) == collation:
            return
    database[name].create_index([*key, "_id"])  # the last field keeps it apart from a hidden one


def _beginning_with(database: Database[Any], name: str, key: Sequence[str]) -> list[Any]:
    indexes = database[name].list_indexes()
    return [each for each in indexes if set(list(each["key"])[: len(key)]) == set(key)]


def _index_key(database: Database[Any], name: str, target: setu.Target) -> None:
    key = target.stream.key
    if not key or "_id" in key or not all(map(is_path_safe, key)):
        return
    if _beginning_with(database, name, key):
        _index(database, name, key)
        return
    fields = [*key, VALID_TO] if target.mode == "scd2" else list(key)
    try:
        database[name].create_index(fields, unique=True)
    except DuplicateKeyError:
        raise setu.FatalError(
            f"{name} has documents that share, or lack, the key ({', '.join(key)}); "
            "remove them, or choose another key"
        ) from None


def swap(database: Database[Any], stage: str, name: str) -> None:
    """Put the staging in the target's place, in one step. Safe to repeat."""
    if collection_info(database, stage) is not None:
        old = collection_info(database, name)
        database[stage].rename(name, dropTarget=True)
        if old:
            saved_schema.forget(database, old)


def problems(
    database: Database[Any], target: setu.Target, entry: Mapping[str, Any] | None
) -> Iterator[str]:
    stream, name, keyed = target.stream, target.stream.name, target.mode in setu.KEYED_MODES
    too_long = len(f"{database.name}.{name}".encode()) > _MAX_NAMESPACE_BYTES
    if too_long or not _is_collection_name(name):
        yield f"MongoDB cannot have a collection named {name!r}; choose another with --to"
        return
    for column in stream.schema.names:
        if "\0" in column or (keyed and column in stream.key and not is_path_safe(column)):
            yield f"MongoDB cannot use {column!r} as a field or key name; rename the column"
    if entry and (entry["type"] != "collection" or entry["options"].get("capped")):
        what = "capped" if entry["type"] == "collection" else f"a {entry['type']}"
        yield f"{name} is {what}, which a transaction cannot write; choose another with --to"
        return
    has_id = "_id" in stream.schema.names or any(map(is_verbatim, stream.schema))
    if target.mode != "scd2":
        return
    if has_id:
        yield "scd2 keeps several versions of a row, which cannot share an _id; rename that column"
    for column in {VALID_FROM, VALID_TO} & set(stream.schema.names):
        yield f"scd2 needs the field {column!r} for itself; rename the column"
    for index in database[name].list_indexes() if entry else ():
        if index.get("unique") and set(index["key"]) <= set(stream.key):
            yield f"the unique index {index['name']} allows one version of a key; drop it for scd2"


def _is_collection_name(name: str) -> bool:
    reserved = name.startswith((OWN_PREFIX, "system.", ".")) or name.endswith(".")
    return bool(name) and not reserved and not any(bad in name for bad in ("$", "\0", ".."))


def missing_columns(known: pa.Schema | None, schema: pa.Schema) -> tuple[str, ...]:
    """A collection that Setu did not write takes any field."""
    if known is None or any(map(is_verbatim, schema)):
        return ()
    return tuple(f.name for f in schema if f.name not in known.names and not is_types(f))
