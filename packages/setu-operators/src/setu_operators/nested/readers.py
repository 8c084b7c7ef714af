"""Taking one column apart: JSON text, or Arrow's own structs, lists and maps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_operators.nested import parsed
from setu_operators.nested.confirmed import Confirmer
from setu_operators.nested.layout import Column, assemble
from setu_operators.nested.shape import Found, Limits, Node, Path, json_field

_PARSED_BYTES = 1 << 20
"""Python takes some twenty times the text's room, so it is given this much at a time."""


def is_json(column: pa.Field) -> bool:
    return bool(setu.logical_type(column) == "json" or column.type == pa.json_())


def is_nested(column: pa.Field) -> bool:
    return is_json(column) or bool(pa.types.is_struct(column.type)) or setu.is_list(column.type)


@dataclass
class Pieces:
    """A column's rows, in groups that were read in one way each. `reasons` go by row."""

    groups: list[tuple[pa.Array, Found]] = field(default_factory=list)
    reasons: dict[int, str] = field(default_factory=dict)

    def arrays(self, columns: Sequence[Column]) -> list[pa.Array]:
        each = [assemble(columns, found, len(rows)) for rows, found in self.groups]
        if len(each) == 1:
            return each[0]
        order = pc.sort_indices(pa.concat_arrays([rows for rows, _ in self.groups]))
        return [pa.concat_arrays(list(arrays)).take(order) for arrays in zip(*each, strict=True)]


class ColumnReader:
    """Grows `shape` to hold what it reads; a type that has its members declared, at once."""

    def __init__(self, column: pa.Field, shape: Node, limits: Limits) -> None:
        self._column, self._shape, self._limits = column, shape, limits
        self._path: Path = (column.name,)
        self._mongodb = setu.native_type(column, "mongodb") is not None
        self._types = {(*self._path, *at): kind for at, kind in setu.member_types(column).items()}
        self._kinds: dict[Path, set[type]] = {}
        self._confirmer: Confirmer | None = None
        self.has_parsed = False
        """Whether the last `read` may have grown the shape."""
        if not is_json(column):
            self._declared(self._path, column, pa.nulls(0, column.type), Found())

    def read(self, array: pa.Array) -> Pieces:
        every, self.has_parsed = pa.arange(0, len(array)), False
        if not is_json(self._column):
            self._declared(self._path, self._column, array, found := Found())
            return Pieces([(every, found)])
        text, node = setu.to_text(array), self._shape.find(self._path) or Node()
        if self._confirmer is None:
            self._confirmer = Confirmer(self._path, node, self._limits, self._kinds, self._mongodb)
        known, pieces = self._confirmer.known(text), Pieces()
        if known.true_count == len(text):
            quick, others = self._confirmer.read(text), every[:0]
        else:
            quick, others = self._confirmer.read(text.filter(known)), every.filter(pc.invert(known))
        if quick is None:
            others = every
        else:
            pieces.groups.append((every.filter(known), quick))
        step = max(1, _PARSED_BYTES * len(text) // max(text.nbytes, 1))
        for start in range(0, len(others), step):
            self._parse(text, others[start : start + step], pieces)
        return pieces

    def _parse(self, text: pa.Array, rows: pa.Array, pieces: Pieces) -> None:
        values, reasons = parsed.parse(text.take(rows).to_pylist(), self._mongodb)
        walk = parsed.Walk(self._shape, self._limits, self._mongodb, self._types)
        walk.take(self._path, values)
        pieces.groups.append((rows, walk.found))
        pieces.reasons |= {rows[index].as_py(): reason for index, reason in reasons.items()}
        self.has_parsed, self._confirmer = True, None
        self._kinds |= walk.kinds

    def _declared(self, path: Path, own: pa.Field, array: pa.Array, found: Found) -> None:
        kind = own.type
        if pa.types.is_null(kind):
            return
        if is_json(own) or not is_nested(own):
            self._shape.at(path).hold(own)
            found.values[path] = array
        elif not self._limits.opens(path):
            self._shape.at(path).hold(json_field())
            found.values[path] = setu.to_text(array)
        elif pa.types.is_struct(kind):
            for member, values in zip(kind, array.flatten(), strict=True):
                self._declared((*path, member.name), member, values, found)
        else:
            if pa.types.is_map(kind):
                entry = pa.struct([kind.key_field, kind.item_field])
                array = array.cast(pa.list_(entry))
            self._shape.at((*path, None))
            found.lengths[path] = pc.list_value_length(array)
            self._declared((*path, None), array.type.value_field, array.flatten(), found)
