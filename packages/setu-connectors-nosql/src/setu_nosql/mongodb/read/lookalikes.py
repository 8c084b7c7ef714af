"""Keeping 1 and "1" from becoming one value in a text column."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pymongo.collection import Collection as MongoCollection

import setu
from setu_nosql.mongodb import mixed_types
from setu_nosql.mongodb.connection import is_path_safe
from setu_nosql.mongodb.read import scan
from setu_nosql.mongodb.read.query import Query


def any_match(strings: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(strings, pattern)).as_py())


class LookalikeCheck:
    """Stops a read in which a field turns out to have strings that look like its other values."""

    def __init__(self, query: Query, as_text: Collection[str]) -> None:
        self._query, self._as_text = query, as_text
        self._seen: dict[str, set[str]] = {}

    def check(
        self,
        collection: MongoCollection[Any],
        name: str,
        planned: set[str],
        found: set[str],
        strings: Callable[[], pa.Array],
    ) -> None:
        before = self._seen.get(name, set()) | planned
        kinds = before | found
        pattern = mixed_types.pattern(kinds)
        if pattern and "string" in kinds and name not in self._as_text:
            # Strings that other parts or earlier runs read were not checked against a new kind.
            newly_mixed = "string" not in before or pattern != mixed_types.pattern(before)
            if any_match(strings(), pattern) or (
                newly_mixed and self._exists(collection, name, pattern)
            ):
                raise setu.FatalError(
                    f"{name} has strings that look like its values of other types "
                    f"({', '.join(sorted(kinds - {'string'}))}), and a text column cannot tell "
                    f"them apart; add --full-refresh and the source option json_fields={name}, "
                    f"or accept that with text_fields={name}"
                )
        self._seen.setdefault(name, set()).update(kinds)

    def _exists(self, collection: MongoCollection[Any], name: str, pattern: str) -> bool:
        value = f"${name}" if is_path_safe(name) else {"$getField": {"$literal": name}}
        string = {"$cond": [{"$eq": [{"$type": value}, "string"]}, value, ""]}
        alike = {"$expr": {"$regexMatch": {"input": string, "regex": pattern}}}
        stages = [*scan.stages(self._query, [alike]), {"$limit": 1}, {"$count": "found"}]
        return bool(list(collection.aggregate(stages)))
