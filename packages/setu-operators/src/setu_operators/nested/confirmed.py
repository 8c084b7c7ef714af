"""JSON values with nothing new in them: a regular expression confirms that, and Arrow reads them.

Arrow's reader would round or wrap some numbers, and drop members that it was not told of. The
pattern admits only values that it reads exactly, and leaves the commas for it to check.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from setu_operators.nested import parsed
from setu_operators.nested.shape import Found, Limits, Node, Path, depth_of, dotted

_WS = r"[ \t\r\n]*"
_UNIT = r"(?:[0-9a-cefA-CEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2}"
_PAIR = r"[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_STRING = rf'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?:{_UNIT}|{_PAIR}))*"'
_WHOLE = "-?(?:0|[1-9][0-9]{0,17})"
_DOUBLE = r"-?[0-9]+\.[0-9]+|-?[0-9]{1,15}"  # a writer of doubles gives their shortest form
_INSTANT = r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:]{8}(?:\.[0-9]{1,3})?Z"


@dataclass(frozen=True)
class _Form:
    """How the values in one place are written. `wrapper` is a key of Extended JSON."""

    pattern: str
    type: pa.DataType
    members: Mapping[str, _Form] | None = None
    items: _Form | None = None
    wrapper: str | None = None


class Confirmer:
    """For one column. `kinds` has what Python last found in each place."""

    def __init__(
        self, path: Path, node: Node, limits: Limits, kinds: Mapping[Path, set[type]], mongodb: bool
    ) -> None:
        self._path, self._limits, self._kinds, self._mongodb = path, limits, kinds, mongodb
        self._form = self._form_of(path, node)

    def known(self, text: pa.Array) -> pa.Array:
        """Which values `read` takes."""
        if self._form:
            with suppress(pa.ArrowInvalid):  # the pattern may be too large
                pattern = f"^{_WS}(?:null|{self._form.pattern}){_WS}$"
                return pc.match_substring_regex(text, pattern).fill_null(True)
        return text.is_null()

    def read(self, text: pa.Array) -> Found | None:
        """None if one is not JSON after all, or has a key twice."""
        found = Found()
        if self._form is None or text.null_count == len(text):
            return found
        lines = pc.binary_join_element_wise('{"v":', text.fill_null("null"), "}\n", "")
        data = lines.buffers()[2].slice(0, pc.sum(pc.binary_length(lines)).as_py())
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=data.size + 1),
                pyarrow.json.ParseOptions(pa.schema({"v": self._form.type}), True, "ignore"),
            )
            _collect(self._path, self._form, table[0].combine_chunks(), found)
        except pa.ArrowInvalid:
            return None
        return found

    def _form_of(self, path: Path, node: Node) -> _Form | None:
        """Of a place with values of several kinds, only one kind is admitted."""
        closed = (node.members or node.items) and not self._limits.opens(path)
        if closed or self._limits.keeps(path):
            return None
        if node.members:
            return self._object(path, node)
        if node.items:
            item = self._form_of((*path, None), node.items)
            return item and _Form(
                rf"\[{_WS}(?:(?:null|{item.pattern}){_WS},?{_WS})*\]",
                pa.list_(item.type),
                items=item,
            )
        return None if node.scalar is None else self._scalar(node.scalar, self._kinds.get(path))

    def _object(self, path: Path, node: Node) -> _Form | None:
        forms = {key: self._form_of((*path, key), each) for key, each in node.members.items()}
        members = {key: form for key, form in forms.items() if form}
        choices = [f"(?:{_spellings(k)}){_WS}:{_WS}(?:{f.pattern})" for k, f in members.items()]
        kept = any(each.startswith(f"{dotted(path)}.") for each in self._limits.kept)
        opened = depth_of(path) < self._limits.depth and not kept
        nothing = rf"null|\[{_WS}\]|\{{{_WS}\}}" if opened else "null"
        choices.append(f"{_STRING}{_WS}:{_WS}(?:{nothing})")
        pattern = rf"\{{{_WS}(?:(?:{'|'.join(choices)}){_WS},?{_WS})*\}}"
        kind = pa.struct({key: form.type for key, form in members.items()})
        return _Form(pattern, kind, members) if members else None

    def _scalar(self, field: pa.Field, kinds: set[type] | None) -> _Form | None:
        kind = field.type
        if kind == pa.string() and not field.metadata:
            if kinds == {parsed.ObjectId}:
                return _wrapped("$oid", "[0-9a-f]{24}", kind)
            return _Form(_STRING, kind)
        if kind == pa.bool_():
            return _Form("true|false", kind)
        if kind == pa.int64():
            return _Form(_WHOLE, kind)
        if pa.types.is_decimal128(kind) and kind.precision - kind.scale >= 18 and kind.scale >= 0:
            number = _WHOLE + rf"(?:\.[0-9]{{1,{kind.scale}}})?" * bool(kind.scale)
            if kinds == {parsed.Decimal128}:
                return _wrapped("$numberDecimal", number, kind)
            return _Form(number, kind)
        if self._mongodb and kind == parsed.INSTANT:
            return _wrapped("$date", _INSTANT, kind)
        return _Form(_DOUBLE, kind) if self._mongodb and kind == pa.float64() else None


def _wrapped(key: str, pattern: str, kind: pa.DataType) -> _Form:
    whole = rf'\{{"{re.escape(key)}":"{pattern}"\}}'
    return _Form(whole, pa.struct({key: kind}), wrapper=key)


def _spellings(key: str) -> str:
    forms = sorted({json.dumps(key), json.dumps(key, ensure_ascii=False)})
    return "|".join(re.sub(r"[][\\.^$|?*+(){}]", r"\\\g<0>", form) for form in forms)


def _collect(path: Path, form: _Form, array: pa.Array, found: Found) -> None:
    if form.members:
        for (key, member), values in zip(form.members.items(), array.flatten(), strict=True):
            _collect((*path, key), member, values, found)
    elif form.items:
        found.lengths[path] = pc.list_value_length(array)
        _collect((*path, None), form.items, array.flatten(), found)
    else:
        found.values[path] = array.flatten()[0] if form.wrapper else array
