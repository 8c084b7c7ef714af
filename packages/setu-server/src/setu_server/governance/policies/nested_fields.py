"""Finding a sensitive name inside a struct, a map, a JSON value or a whole document."""

from __future__ import annotations

import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

import setu

_MEMBER = r"""["']{}\\*["']\s*:\s*[^n\s]"""
# A BSON element is its type, of which 10 is null, and then its name.
_ELEMENT = r"[\x01-\x09\x0b-\x13]{}\x00"


def is_container(field: pa.Field) -> bool:
    return bool(pa.types.is_nested(field.type)) or _is_json(field)


def is_document(field: pa.Field) -> bool:
    """Whether it carries the source's documents whole, with fields that have no column."""
    return setu.native_type(field, "mongodb") == "bson"


def declared_member(kind: pa.DataType, names: Collection[str]) -> str | None:
    """`names` are in lower case, here and below."""
    if pa.types.is_map(kind):
        return declared_member(kind.item_type, names)
    for child in map(kind.field, range(kind.num_fields)):
        if pa.types.is_struct(kind) and child.name.casefold() in names:
            return str(child.name)
        if found := declared_member(child.type, names):
            return found
    return None


def held_member(field: pa.Field, values: pa.Array, names: Collection[str]) -> str | None:
    """One of the names under which a value has something other than null."""
    return next((name for name in names if _holds(field, values, name)), None)


def text_holds(text: str, names: Collection[str]) -> bool:
    """As `held_member`, for one value as text, where a document's bytes are in hex."""
    words = "|".join(map(re.escape, names))
    if re.fullmatch(r"\\x(?:[0-9a-f]{2})+", text):
        text, pattern = bytes.fromhex(text[2:]).decode(errors="replace"), _ELEMENT
    else:
        pattern = _MEMBER
    return bool(re.search(pattern.format(f"(?:{words})"), text, re.IGNORECASE))


def _holds(field: pa.Field, values: pa.Array, name: str) -> bool:
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    kind, word = values.type, re.escape(name)
    if pa.types.is_struct(kind):
        return any(_holds(*member, name) for member in zip(kind, values.flatten(), strict=True))
    if pa.types.is_map(kind):
        keyed = _matches(setu.to_text(values.keys), f"^{word}$")
        return keyed or _holds(kind.item_field, values.items, name)
    if setu.is_list(kind):
        return _holds(kind.value_field, values.flatten(), name)
    if is_document(field):
        return _matches(values, _ELEMENT.format(word))
    if not (pa.types.is_string(kind) or pa.types.is_large_string(kind)):
        return False
    may_be_json = _is_json(field) or any(pc.any(pc.starts_with(values, c)).as_py() for c in "{[")
    return may_be_json and _matches(values, _MEMBER.format(word))


def _matches(values: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(values, pattern, ignore_case=True)).as_py())


def _is_json(field: pa.Field) -> bool:
    return bool(setu.logical_type(field) == "json" or field.type == pa.json_())
