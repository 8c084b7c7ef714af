"""The values of the `TYPES` column: what each document loses when its fields become columns."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

import bson
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from setu_nosql.mongodb.elements import Documents, Elements, Field, Type, nested_elements
from setu_nosql.mongodb.read import values

_UNLIKE_JSON = bytes([Type.long, Type.symbol, Type.undefined])
_MAY_BE_UNLIKE_JSON = re.compile(b"[$%s]" % _UNLIKE_JSON).search


def describe(documents: Documents, fields: Mapping[str, Field]) -> pa.Array:
    entries, parts = [], []
    for name, field in fields.items():
        for type, elements in field.items():
            for kind, some in values.kinds_of(documents, type, elements).items():
                head, details = json.dumps([name, kind])[:-1], _details(documents, type, some)
                entries.append(pc.binary_join_element_wise(f"{head},", details, "]", ""))
                parts.append(some)
    if not parts:
        return pa.repeat("[]", len(documents))
    order = np.argsort(np.concatenate([some.at for some in parts]))
    counts = np.bincount(np.concatenate([some.rows for some in parts]), minlength=len(documents))
    offsets = pa.array(np.concatenate([[0], np.cumsum(counts)]), pa.int32())
    lists = pa.ListArray.from_arrays(offsets, pa.concat_arrays(entries).take(order))
    return pc.binary_join_element_wise("[", pc.binary_join(lists, ","), "]", "")


def _details(documents: Documents, type: Type, elements: Elements) -> pa.Array:
    if type == Type.decimal:
        raw = documents.slices(elements.at, 16).to_pylist()
        exponents = (bson.Decimal128.from_bid(v).to_decimal().as_tuple().exponent for v in raw)
        return pa.array([str(each) if isinstance(each, int) else "null" for each in exponents])
    if type in (Type.object, Type.array):
        raw = documents.slices(elements.at, elements.size).to_pylist()
        return pa.array([_nested_types(each) for each in raw])
    return pa.repeat("null", len(elements.at))


def _nested_types(raw: bytes) -> str:
    """Without the names, which may be data. One that starts with $ could pass for a type's."""
    found = list(nested_elements(raw)) if _MAY_BE_UNLIKE_JSON(raw) else []
    if any(type in _UNLIKE_JSON or name.startswith(b"$") for type, name in found):
        return f'"{bytes(type for type, _ in found).hex()}"'
    return "null"
