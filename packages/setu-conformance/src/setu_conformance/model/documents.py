"""The model with child tables: each row has a document, which follows from its version."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from setu_conformance.model.oracle import ModelError
from setu_conformance.values import Row

COLUMN = "doc"
_TABLES = {
    "items": ("_position", "n"),
    "items__parts": ("_parent_position", "_position", "value"),
    "late": ("_position", "value"),
}


def _document(version: int) -> dict[str, Any]:
    """Lists grow and shrink from one version to the next, and one is not among the first rows."""
    items = [{"n": version + n, "parts": [version] * n} for n in range(1, version % 3 + 1)]
    late = {"late": [version]} if version > 6 and version % 2 else {}
    return {"version": version, "items": items, **late}


def document(row: Row) -> str | None:
    return None if row.get("version") is None else json.dumps(_document(row["version"]))


def _children(version: int) -> dict[str, list[tuple[int, ...]]]:
    whole = _document(version)
    items = list(enumerate(whole["items"], 1))
    return {
        "items": [(at, item["n"]) for at, item in items],
        "items__parts": [(at, *part) for at, item in items for part in enumerate(item["parts"], 1)],
        "late": list(enumerate(whole.get("late", ()), 1)),
    }


def table_names(parent: str) -> list[str]:
    return [f"{parent}__{COLUMN}__{name}" for name in _TABLES]


def flat(rows: Iterable[Row]) -> list[Row]:
    """The parent's rows without what nesting has added."""
    added = f"{COLUMN}__version", "_setu_id"
    return [{name: value for name, value in row.items() if name not in added} for row in rows]


def check_children(read: Callable[[str], Iterable[Row]], parent: str) -> None:
    """Each current parent has exactly its version's children, and there are no others."""

    def current(name: str) -> list[Mapping[str, Any]]:
        return [row for row in read(name) if row.get("valid_to") in (None, "")]

    parents = [row for row in current(parent) if row["version"] is not None]
    if any(row.get(f"{COLUMN}__version") != row["version"] for row in parents):
        raise ModelError("a member is not that of its row's version")
    for (table, columns), name in zip(_TABLES.items(), table_names(parent), strict=True):
        expected = Counter(
            (row.get("_setu_id") or row["id"], *child)
            for row in parents
            for child in _children(int(row["version"]))[table]
        )
        found = Counter(
            (row.get("_setu_parent") or row["_parent_id"], *(row[each] for each in columns))
            for row in current(name)
        )
        if found != expected:
            lacks, extra = list(expected - found), list(found - expected)
            raise ModelError("children are not their parents'", f"{table}: {lacks=}, {extra=}")
