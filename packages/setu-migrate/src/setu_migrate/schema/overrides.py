"""The types that a document asks for, by column or by the source's type."""

from __future__ import annotations

from collections.abc import Mapping

import setu
from setu_migrate.schema.model import Schema
from setu_migrate.schema.plan import Engine, Name
from setu_migrate.schema.words import words

Place = tuple[Name, str]
"""A table, and one of its columns."""


def resolve(schema: Schema, types: Mapping[str, str], target: Engine) -> dict[Place, str]:
    """A column's own entry wins over one for its type."""
    given = {key.lower(): type for key, type in types.items()}
    for key, type in types.items():
        said = words(target, type)
        tokens = {word.text for word in said.flat()}
        balanced = not tokens & {";", ")", "'", '"', "`"} and said.text == type.strip()
        if not said or not balanced or said.has(",") or not said[0].name[:1].isalpha():
            raise setu.ConfigError(f"types: {type!r}, given for {key}, is not the name of a type")
    found, known = {}, set()
    for table in schema.tables:
        for column in table.columns:
            declared = column.declared.lower()
            names = f"{table.name}.{column.name}", f"{table.name.name}.{column.name}"
            keys = [*(name.lower() for name in names), declared, declared.partition("(")[0]]
            known.update(keys)
            if key := next((key for key in keys if key in given), ""):
                found[table.name, column.name] = given[key].strip()
    for key in given.keys() - known:
        raise setu.ConfigError(
            f"types: the source has no column or type {key!r}; {setu.suggest(key, sorted(known))}"
        )
    keys_ = [(table.name, key) for table in schema.tables for key in table.foreign_keys]
    pending = list(found)
    for parent in pending:  # what refers to a column must have its type
        for child, refers in keys_:
            if refers.parent == parent[0] and parent[1] in refers.parent_columns:
                place = child, refers.columns[refers.parent_columns.index(parent[1])]
                if place not in found:
                    found[place] = found[parent]
                    pending.append(place)
    return found
