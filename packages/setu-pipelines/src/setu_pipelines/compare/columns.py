"""The columns of two sides, paired, and each row as one text that is equal when its values are."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

import setu
import setu.host
from setu_pipelines.compare import long_values, nested, scalars

Normalizer = Callable[[pa.Array], pa.Array]


_ESCAPE, _KEY_END, _NULL, _NEXT = "\x1c", "\x1d", "\x1e", "\x1f"
_MARKS = {mark: f"{_ESCAPE}{n}" for n, mark in enumerate((_ESCAPE, _KEY_END, _NULL, _NEXT))}
_PIECE_BYTES = 1 << 16


@dataclass(frozen=True)
class ColumnPair:
    field: pa.Field
    theirs: str | None
    """Its name in the target, if it is there."""
    normalize_source: Normalizer
    normalize_target: Normalizer


def matching_column(name: str, ours: Collection[str], theirs: Collection[str]) -> str | None:
    """As sinks match columns: by name, and then despite letter case."""
    alike = [each for each in theirs if each.casefold() == name.casefold() and each not in ours]
    return name if name in theirs else alike[0] if len(alike) == 1 else None


def key_of(row: str) -> str:
    """Without a key, the whole row."""
    return row.partition(_KEY_END)[0]


class Columns:
    """`respells` is what the target's `SinkSpec` declares."""

    def __init__(
        self, ours: pa.Schema, theirs: pa.Schema, key: Sequence[str], respells: Collection[str]
    ) -> None:
        embeds, self._blank_is_null = "json" in respells, "empty text" in respells
        self.key = tuple(key)
        self.names = [*key, *(name for name in ours.names if name not in key)]
        self.pairs: dict[str, ColumnPair] = {}
        for name in self.names:
            found = matching_column(name, ours.names, theirs.names)
            other = theirs.field(found) if found else pa.field(name, pa.null())
            self.pairs[name] = ColumnPair(
                ours.field(name), found, *_normalizers(ours.field(name), other, embeds)
            )

    def rows(self, data: pa.RecordBatch, ours: bool) -> pa.Array:
        if not self.key:
            return self.joined(data, ours, self.names)
        rest = self.joined(data, ours, self.names[len(self.key) :])
        return pc.binary_join_element_wise(self.keys(data, ours), rest, _KEY_END)

    def keys(self, data: pa.RecordBatch, ours: bool) -> pa.Array:
        return self.joined(data, ours, self.key or self.names)

    def joined(self, data: pa.RecordBatch, ours: bool, names: Sequence[str]) -> pa.Array:
        texts, there = [], set(data.schema.names)
        for name in names:
            pair = self.pairs[name]
            own = name if ours else pair.theirs or name  # a schemaless target may show it late
            if own not in there or data[own].null_count == len(data):
                texts.append(pa.nulls(len(data), pa.string()))
                continue
            array = data[own]
            array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
            normalize = pair.normalize_source if ours else pair.normalize_target
            # A repair deletes by key, so it needs the key whole.
            text = normalize(array) if name in self.key else long_values.texts(array, normalize)
            if self._blank_is_null:
                text = pc.if_else(pc.equal(text, ""), None, text)
            safe = setu.is_number(array.type) or pa.types.is_temporal(array.type)
            texts.append(text if safe else _escaped(text))
        if not texts:
            return pa.repeat("", len(data))
        return pc.binary_join_element_wise(
            *texts, _NEXT, null_handling="replace", null_replacement=_NULL
        )

    def values(self, row: str) -> dict[str, str | None]:
        """Of a row, or of just its key."""
        return {
            name: None if cell == _NULL else _unescaped(cell)
            for name, cell in zip(self.names, self.cells(row), strict=False)
        }

    def shown(self, name: str, value: str | None) -> str | None:
        """One of `values`, as a person would write it."""
        family = _family(self.pairs[name].field)
        if family == "nested":
            return scalars.with_clocks({name: value})[name]
        return scalars.clock(value) if value and family == "duration" else value

    def cells(self, row: str) -> list[str]:
        return row.replace(_KEY_END, _NEXT).split(_NEXT)

    def part(self, row: str, names: Sequence[str]) -> str:
        """What `joined` gives for these columns of the row."""
        cells = dict(zip(self.names, self.cells(row), strict=False))
        return _NEXT.join(cells[name] for name in names)

    def typed(self, name: str, text: pa.Array) -> pa.Array:
        """A column's canonical texts in the source's type. One that does not fit is NULL."""
        kind = self.pairs[name].field.type
        if getattr(kind, "tz", None):
            return setu.fit(scalars.timestamp(text), pa.timestamp(kind.unit))[0].view(kind)
        if setu.is_bytes(kind) and self.pairs[name].normalize_source is scalars.uuid:
            return setu.fit(setu.fit(text, pa.uuid())[0].storage, kind)[0]
        return setu.fit(text, kind)[0]

    def from_text(
        self, rows: Sequence[Mapping[str, str | None]], origins: Mapping[str, str]
    ) -> list[str]:
        """`joined`, for rejects. `origins` has the source column of each column wanted."""
        arrays = {}
        for name, origin in origins.items():
            text = pa.array([row.get(origin) for row in rows], pa.string())
            typed, misfits = setu.fit(text, self.pairs[name].field.type)
            arrays[name] = text if misfits else typed
        return list(self.joined(pa.record_batch(arrays), True, list(origins)).to_pylist())


def origins(plan: setu.host.StreamPlan, columns: Columns) -> dict[str, str]:
    """The source column of each column whose value can be seen in a reject."""
    plain = (name for name in columns.names if plan.lineage[name].unchanged)
    found = {name: plan.lineage[name].sources[0] for name in plain}
    return {name: origin for name, origin in found.items() if origin not in plan.sensitive}


def _escaped(text: pa.Array) -> pa.Array:
    if _may_have_marks(text):
        for mark, escape in _MARKS.items():
            text = pc.replace_substring(text, mark, escape)
    return text


def _may_have_marks(text: pa.Array) -> bool:
    """Searching all the bytes at once is many times quicker than searching each value."""
    content = memoryview(setu.text_bytes(text))
    pieces = (bytes(content[at : at + _PIECE_BYTES]) for at in range(0, len(content), _PIECE_BYTES))
    return any(mark.encode() in piece for piece in pieces for mark in _MARKS)


def _unescaped(cell: str) -> str:
    return re.sub(rf"{_ESCAPE}(\d)", lambda found: list(_MARKS)[int(found[1])], cell)


def _family(field: pa.Field) -> str:
    kind, types = field.type, pa.types
    kind = kind.value_type if types.is_dictionary(kind) else kind
    logical = setu.logical_type(field)
    tests = {
        "json": logical == "json" or isinstance(kind, pa.JsonType),
        "uuid": logical == "uuid" or kind == pa.uuid(),
        "nested": types.is_nested(kind),
        "boolean": types.is_boolean(kind),
        "float32": kind in (pa.float16(), pa.float32()),
        "number": logical == "decimal" or setu.is_number(kind),
        "timestamp": types.is_timestamp(kind) or types.is_date(kind),
        "duration": types.is_temporal(kind),
    }
    return next((family for family, holds in tests.items() if holds), "text")


# Where the sides are of two families, the earlier one reads both.
_SCALARS: dict[str, Normalizer] = {
    "boolean": scalars.boolean,
    "float32": scalars.float32,
    "number": scalars.number,
    "timestamp": scalars.timestamp,
    "duration": scalars.duration,
    "uuid": scalars.uuid,
    "text": setu.to_text,
}


def _normalizers(ours: pa.Field, theirs: pa.Field, embeds: bool) -> tuple[Normalizer, Normalizer]:
    families = _family(ours), _family(theirs)
    if "nested" in families:
        normalize: Normalizer = partial(_nested, (ours if families[0] == "nested" else theirs).type)
        return normalize, normalize
    if families[0] == "json" or (families == ("text", "json") and not embeds):
        bare = embeds and families[1] != "json"
        return (
            lambda array: nested.document(setu.to_text(array), embeds),
            lambda array: nested.document((setu.to_json if bare else setu.to_text)(array), embeds),
        )
    normalize = next(each for family, each in _SCALARS.items() if family in families)
    if families[1] == "json":
        return normalize, lambda array: normalize(nested.unquoted(setu.to_text(array)))
    if ours.type == theirs.type and families[0] in ("timestamp", "duration"):
        normalize = partial(scalars.as_type, type=ours.type)
    elif families == ("text", "text") and _pads(theirs) and _pads(theirs) != _pads(ours):
        normalize = _trimmed
    return normalize, normalize


def _nested(type: pa.DataType, array: pa.Array) -> pa.Array:
    if array.type != type:
        array = nested.as_json(setu.to_text(array), type)
    return scalars.as_type(array, type)


def _pads(field: pa.Field) -> str | None:
    """The size of a CHAR(n) column, which adds or drops trailing spaces."""
    found = re.fullmatch(r"(?i)n?char(?:acter)?\((\d+)\)", setu.native_type(field) or "")
    return found[1] if found and setu.native_type(field, "sqlite") is None else None


def _trimmed(array: pa.Array) -> pa.Array:
    return pc.ascii_rtrim(setu.to_text(array), " ")
