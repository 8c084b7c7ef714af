"""Documents as a record batch: which type each field's column gets.

A value has the same text whatever else its field holds, so a column that widens to text in one
run and starts as text in the next has the same contents.
"""

from __future__ import annotations

import base64
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_nosql.mongodb.connection import SYSTEM
from setu_nosql.mongodb.elements import Documents, Elements, Field
from setu_nosql.mongodb.mixed_types import LIKE_ANOTHER_KIND
from setu_nosql.mongodb.read import types_column, values
from setu_nosql.mongodb.verbatim import is_types, is_verbatim

NUMBERS = frozenset({"int", "long", "double", "decimal"})
_QUOTED = frozenset({"string", "objectId", "date", "binData", "uuid"})
"""The kinds whose text is not JSON."""
_SCALARS = NUMBERS | _QUOTED | {"bool"}
_DECLARED, _MIXED = b"setu:mongodb:declared", b"setu:mongodb:mixed"

Check = Callable[[str, set[str], set[str], Callable[[], pa.Array]], None]
"""Is given a field's name, its kinds so far, its kinds in a batch, and the batch's strings."""


def declared(field: pa.Field) -> pa.Field:
    """A field whose type was given, rather than found: its values are converted to it."""
    return field.with_metadata({**(field.metadata or {}), _DECLARED: b"1"})


def mixed(field: pa.Field) -> pa.Field:
    """The field as JSON, in which its strings stay apart from its other values."""
    native = {**field.metadata, _MIXED: b"1"}
    json = setu.column(field.name, pa.string(), logical="json")
    return declared(json.with_metadata(native | json.metadata))


def is_declared(field: pa.Field) -> bool:
    return _DECLARED in (field.metadata or {})


def kinds(field: pa.Field) -> set[str]:
    """The kinds of value that were seen in a field."""
    return set((setu.native_type(field, SYSTEM) or "").split("|")) - {""}


def id_format(stream: setu.Stream) -> str | None:
    """Among ids of other types, a string that looks like one is in quotes. None without strings."""
    if "_id" not in stream.schema.names or any(map(is_verbatim, stream.schema)):
        return None
    found = kinds(stream.schema.field("_id"))
    return None if "string" not in found else "plain" if len(found) == 1 else "quoted"


def mixed_as_json(stream: setu.Stream) -> list[str]:
    """The fields that are JSON only because the sample has strings that look like other values."""
    return [
        field.name
        for field in stream.schema
        if setu.logical_type(field) == "json" and is_declared(field) and _MIXED in field.metadata
    ]


@dataclass(frozen=True)
class AllBut:
    names: Collection[str]

    def __contains__(self, name: object) -> bool:
        return name not in self.names


@dataclass(frozen=True)
class Decoded:
    data: pa.RecordBatch
    rejected: Mapping[int, setu.Rejected]
    """By the document's index."""


def decode(
    documents: Documents,
    known: pa.Schema,
    only: Container[str] | None = None,
    as_json: Collection[str] = (),
    check: Check | None = None,
) -> Decoded:
    """The `known` columns, widened where they must be, and then any new ones.

    A column outside `only` is left out. Where whole documents are asked for, none is added.
    """
    if any(map(is_verbatim, known)):
        only, check = known.names, None
    rows, rejected = np.arange(len(documents)), dict[int, setu.Rejected]()
    while True:
        try:
            return Decoded(_batch(documents[rows], known, only, as_json, check), rejected)
        except values.Unreadable as unreadable:
            for index, reason in unreadable.reasons.items():
                row = int(rows[index])
                raw = documents.data[documents.starts[row] : documents.ends[row]]
                shown = {"bson": base64.b64encode(raw).decode()}
                rejected[row] = setu.Rejected(shown, (reason,), raw=True)
            rows = np.delete(rows, list(unreadable.reasons))


def _batch(
    documents: Documents,
    known: pa.Schema,
    only: Container[str] | None,
    as_json: Collection[str],
    check: Check | None,
) -> pa.RecordBatch:
    found, repeated = documents.fields(only)
    if repeated:
        raise values.Unreadable(dict.fromkeys(repeated, "the document has a field name twice"))
    old = {field.name: field for field in known if only is None or field.name in only}
    for name in (name for name in found if name in as_json and name not in old):
        old[name] = declared(setu.column(name, pa.string(), native=(SYSTEM, "any"), logical="json"))
    pairs = []
    for name in {**old, **found}:
        if name in old and is_verbatim(old[name]):
            pairs.append((old[name], documents.whole()))
            continue
        if name in old and is_types(old[name]):
            if taken := [row for some in found.get(name, {}).values() for row in some.rows]:
                raise values.Unreadable(
                    dict.fromkeys(taken, f"the field name {name} is Setu's own")
                )
            pairs.append((old[name], types_column.describe(documents, found)))
            continue
        try:
            column = _Column(documents, name, found.get(name, {}))
            pairs.append(column.conform(old.get(name)))
            if check and name != "_id":
                column.submit(check, old.get(name), pairs[-1][0])
        except values.Unreadable as unreadable:
            reasons = {row: f"{name}: {reason}" for row, reason in unreadable.reasons.items()}
            raise values.Unreadable(reasons) from None
    if not pairs:  # empty documents are rows too
        pairs.append((setu.column("_id", pa.null()), pa.nulls(len(documents))))
    return pa.RecordBatch.from_arrays([a for _, a in pairs], schema=pa.schema(f for f, _ in pairs))


class _Column:
    def __init__(self, documents: Documents, name: str, field: Field) -> None:
        self._documents, self._name = documents, name
        self._elements = {
            kind: some
            for type, elements in field.items()
            for kind, some in values.kinds_of(documents, type, elements).items()
            if name == "_id" or kind not in ("null", "undefined")  # null is an _id like any other
        }
        self._kinds = self._elements.keys()

    def conform(self, known: pa.Field | None) -> tuple[pa.Field, pa.Array]:
        """The column as `known` if that holds it, else in a type for the runner to widen to."""
        if known is None or pa.types.is_null(known.type):
            return self._natural()
        if not self._kinds:
            return known.with_nullable(True), pa.nulls(len(self._documents), known.type)
        if setu.is_text(known.type):
            return self._conform_text(known)
        field, array = self._natural()
        if array.type == known.type:
            return known, array
        if is_declared(known):
            if array.type == values.INSTANT and not getattr(known.type, "tz", None):
                array = array.view(pa.timestamp("ms"))
            fitted, misfits = setu.fit(array, known.type)
            return self._natural() if misfits else (known, fitted)
        if setu.is_number(known.type) and setu.is_number(array.type):
            if setu.widen(known, field).type == known.type:
                return known, setu.fit(array, known.type)[0]
            if known.type == pa.float64() and (floats := _as_floats(array)) is not None:
                return known, floats
        return field, array

    def submit(self, check: Check, known: pa.Field | None, now: pa.Field) -> None:
        if is_declared(now) and setu.logical_type(now) == "json":
            return
        strings, planned = self._elements.get("string"), kinds(known) if known else set()
        check(
            self._name,
            planned - {"null"},
            set(self._kinds),
            lambda: self._scalars("string", strings) if strings else pa.array([], pa.string()),
        )

    def _conform_text(self, known: pa.Field) -> tuple[pa.Field, pa.Array]:
        logical = setu.logical_type(known)
        if self._name == "_id" and kinds(known) == {"string"} and self._kinds - {"string"}:
            raise setu.FatalError(
                "_id held only strings when the run began, and now has other types, which could "
                "be taken for them; add --full-refresh"
            )
        if logical == "json" and (is_declared(known) or not self._kinds & _QUOTED):
            return known, self._json().cast(known.type)
        text = self._text(apart=self._name == "_id" and kinds(known) != {"string"})
        holds = {None: self._kinds, "decimal": NUMBERS, "uuid": {"uuid"}, "json": set()}[logical]
        if self._kinds <= holds:
            return known, text.cast(known.type)
        # The runner notices a change of type, but not one of meaning alone.
        other = pa.large_string() if known.type == pa.string() else pa.string()
        return self._field(other), text.cast(other)

    def _natural(self) -> tuple[pa.Field, pa.Array]:
        found = self._kinds
        if not found:
            return self._field(pa.null()), pa.nulls(len(self._documents))
        if found <= {"int", "long"} or (len(found) == 1 and found <= _SCALARS):
            array = self._gather(self._scalars)
        elif found <= NUMBERS:
            array = self._numbers()
        elif found & _QUOTED:
            return self._field(pa.string()), self._text(apart=self._name == "_id")
        else:
            return self._field(pa.string(), "json"), self._json()
        if found <= NUMBERS and array.type == pa.string():
            return self._field(array.type, "decimal"), array
        return self._field(array.type, "uuid" if "uuid" in found else None), array

    def _field(self, type: pa.DataType, logical: str | None = None) -> pa.Field:
        native = SYSTEM, "|".join(sorted(self._kinds)) or "null"
        return setu.column(self._name, type, native=native, logical=logical)  # type: ignore[arg-type]

    def _numbers(self) -> pa.Array:
        if "double" not in self._kinds:
            return values.as_decimals(self._text())
        if "decimal" not in self._kinds:
            floats = {
                k: _as_floats(self._scalars(k, elements)) for k, elements in self._elements.items()
            }
            if all(array is not None for array in floats.values()):
                return self._gather(lambda kind, _: floats[kind])
        return self._text()

    def _scalars(self, kind: str, elements: Elements) -> pa.Array:
        return values.scalars(self._documents, kind, elements)

    def _json(self) -> pa.Array:
        def render(kind: str, elements: Elements) -> pa.Array:
            if kind in ("int", "long", "bool", "string"):
                return setu.to_json(self._scalars(kind, elements))
            if kind not in NUMBERS:
                return values.json_text(self._documents, kind, elements)
            text = self._text_of(kind, elements)
            wrapper = '{"$numberDouble":"' if kind == "double" else '{"$numberDecimal":"'
            wrapped = pc.binary_join_element_wise(wrapper, text, '"}', "")
            return pc.if_else(pc.match_substring_regex(text, "[NI]"), wrapped, text)

        return self._gather(render)

    def _text(self, apart: bool = False) -> pa.Array:
        """With `apart`, a string that reads like a value of another kind is put in quotes."""

        def render(kind: str, elements: Elements) -> pa.Array:
            text = self._text_of(kind, elements)
            if apart and kind == "string":
                alike = pc.match_substring_regex(text, LIKE_ANOTHER_KIND)
                return pc.if_else(alike, setu.to_json(text), text)
            return text

        return self._gather(render)

    def _text_of(self, kind: str, elements: Elements) -> pa.Array:
        if kind == "decimal":
            return values.decimal_text(self._documents, elements)
        if kind in _SCALARS:
            return setu.to_text(self._scalars(kind, elements))
        return values.json_text(self._documents, kind, elements)

    def _gather(self, convert: Callable[[str, Elements], pa.Array]) -> pa.Array:
        """Each kind's values, put in their documents' order, with NULL for the rest."""
        arrays = [convert(kind, elements) for kind, elements in self._elements.items()]
        if len(arrays) == 1 and len(arrays[0]) == len(self._documents):
            return arrays[0]
        rows = np.concatenate([elements.rows for elements in self._elements.values()])
        places = np.full(len(self._documents), -1)
        places[rows] = np.arange(len(rows))
        return pa.concat_arrays(arrays).take(pa.array(places, mask=places < 0))


def _as_floats(array: pa.Array) -> pa.Array | None:
    """None if a double cannot hold each of them."""
    try:
        return None if pa.types.is_decimal(array.type) else array.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
