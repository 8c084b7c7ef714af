"""Masking what `unnest` has made of a member, in the parent's columns and in child tables."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_operators.masking.column import MaskedColumn, Masking
from setu_operators.masking.key import Key
from setu_operators.nested.layout import SEPARATOR, path_of, struct_of, table_suffix, with_path
from setu_operators.snake_case import snake_case

_Words = tuple[str, ...]


def _words(*names: str | None) -> _Words:
    parts = (part for name in names if name for part in name.replace(".", SEPARATOR).split("__"))
    return tuple(snake_case(part).strip("_") for part in parts if part not in ("", "*"))


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


class MemberMasks:
    """A name covers every value whose path has it, however each is spelled. The longest wins."""

    def __init__(
        self, given: Mapping[str, Masking], stream: setu.Stream, key: Callable[[], Key]
    ) -> None:
        pairs = ((words, how) for name, how in given.items() if (words := _words(name)))
        self._given = sorted(pairs, key=lambda pair: -len(pair[0]))
        self._stream, self._key = stream, key
        self._leaves: dict[object, MaskedColumn] = {}

    def _masking(self, field: pa.Field) -> Masking | None:
        table = _words(self._stream.qualified_name)
        words = (*table, *_words(*path_of(field) or ()))
        for wanted, how in self._given:
            ends = range(max(len(table) + 1, len(wanted)), len(words) + 1)
            if any(words[end - len(wanted) : end] == wanted for end in ends):
                return how
        return None

    def prepare(self, field: pa.Field) -> pa.Field | None:
        """The field once it is masked; None if nothing in it is."""
        if (path := path_of(field)) is None:
            return None
        if table_suffix(field) is not None:
            inner = [(each, self.prepare(each)) for each in field.type.value_type]
            kind = pa.list_(pa.struct(own if masked is None else masked for own, masked in inner))
            return field.with_type(kind) if any(m is not None for _, m in inner) else None
        if (how := self._masking(field)) is None:
            return None
        declared = None if None in path else self._stream.target_types.get(field.name)
        self._leaves[path] = MaskedColumn(field, how, declared, False, self._key)
        return with_path(self._leaves[path].field, path)

    def mask(self, field: pa.Field, array: pa.Array) -> tuple[pa.Array, dict[int, str]]:
        """`field` is as `prepare` gave it. Reasons go by row."""
        if table_suffix(field) is None:
            leaf = self._leaves.get(path_of(field))
            return leaf.mask(array) if leaf else (array, {})
        kind, items = field.type.value_type, array.flatten()
        done = [self.mask(*pair) for pair in zip(kind, items.flatten(), strict=True)]
        rows = pc.list_parent_indices(array)
        reasons = {rows[item].as_py(): why for _, each in done for item, why in each.items()}
        lengths = pc.list_value_length(array).fill_null(0)
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
        masked = struct_of([each for each, _ in done], kind, len(items))
        return pa.ListArray.from_arrays(offsets, masked, field.type, mask=array.is_null()), reasons

    def hides(self, column: str, text: str) -> bool:
        """Whether a source value may have one of the members, which may have no column yet."""
        letters = _letters(column + text * text.lstrip().startswith(("{", "[")))
        return any(_letters(words[-1]) in letters for words, _ in self._given)
