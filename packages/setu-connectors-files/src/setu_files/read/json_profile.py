"""The first pass over a JSON file: every key, and the type that holds all its values."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise, zip_longest
from math import prod
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_files.read import shapes
from setu_files.read.content import (
    MAX_DEPTH,
    Content,
)
from setu_files.read.json_brackets import whole_records
from setu_files.read.json_records import Number, RepeatedKeys, Span, Walker
from setu_files.sources import JsonConfig

_CONFIRMED_COLUMNS, _FEW_VALUES = 100, 100
_CONFIRMED_COPIES = 300
"""A pattern has the one for scalars twice over for each level, and takes time to compile."""
_NESTS = dict, list
_WS = r"[ \t\r\n]*"
_HEX = "[0-9a-fA-F]"
_UNIT = f"(?:[0-9a-cefA-CEF]{_HEX}|[dD][0-7]){_HEX}{{2}}"
_PAIR = rf"[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_ESCAPE = rf'\\["\\/bfnrt]|\\u(?:{_UNIT}|{_PAIR})'
_STRING = rf'"(?:[^"\\\x00-\x1f]|{_ESCAPE})*"'
_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
_SCALAR = f"{_STRING}|{_NUMBER}|true|false"


@dataclass
class Column:
    """The kinds of value under one key, and the digits that its numbers need."""

    kinds: set[type] = field(default_factory=set)
    whole: int = 18
    scale: int = 0
    big: bool = False
    unbounded: bool = False
    levels: list[set[type]] = field(default_factory=list)
    """Whether its values have objects, arrays or both, at each depth."""

    def add(self, values: Sequence[Any]) -> None:
        kinds = set(map(type, values)) - {type(None)}
        self.kinds |= kinds
        if kinds & {list, dict, RepeatedKeys}:
            found = zip_longest(self.levels, _levels(values), fillvalue=set[type]())
            self.levels = [known | seen for known, seen in found]
        if self.kinds == {Number} == kinds:
            if len(values) > _FEW_VALUES:
                text = pa.array(values, pa.string())
                known = pc.match_substring_regex(text, f"^{self._number()}$")
                values = text.filter(pc.invert(known)).to_pylist()
            for value in filter(None, values):
                whole, _, fraction = value.lstrip("-").partition(".")
                if not (whole + fraction).isdigit() or len(value) > 80:
                    self.unbounded = True
                    break
                self.whole, self.scale = max(self.whole, len(whole)), max(self.scale, len(fraction))
                self.big = self.big or not -(2**63) <= int(value.partition(".")[0]) < 2**63

    def merge(self, other: Column) -> Column:
        return Column(
            self.kinds | other.kinds,
            max(self.whole, other.whole),
            max(self.scale, other.scale),
            self.big or other.big,
            self.unbounded or other.unbounded,
        )

    def _number(self) -> str:
        if self.unbounded or self.kinds != {Number}:
            return _NUMBER
        whole = f"0|[1-9][0-9]{{0,{self.whole - 1 if self.big else 17}}}"
        whole += "|[1-8][0-9]{18}" * (self.whole > 18)
        return f"-?(?:{whole})" + rf"(?:\.[0-9]{{1,{self.scale}}})?" * bool(self.scale)

    def pattern(self) -> str:
        """Matches a value that tells nothing new."""
        known = {str: _STRING, bool: "true|false", Number: self._number()}
        scalars = (known[kind] for kind in known if kind in self.kinds)
        return "|".join([_nested_pattern(self.levels), *scalars])

    def as_field(self, name: str) -> pa.Field:
        if self.kinds <= {str}:
            return pa.field(name, pa.string())
        if self.kinds == {bool}:
            return pa.field(name, pa.bool_())
        if self.kinds != {Number}:
            return setu.column(name, pa.string(), logical="json")
        if self.unbounded or self.whole + self.scale > 38:
            return setu.column(name, pa.string(), logical="decimal")
        return pa.field(
            name, pa.decimal128(38, self.scale) if self.scale or self.big else pa.int64()
        )


@dataclass
class JsonFile:
    content: Content
    encoding: str
    columns: dict[str, Column] = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)
    rows: int = 0
    parsed: tuple[int, int] = (0, 0)
    """Rows and characters, from which the rows of a confirmed span are estimated."""
    lone_lists: Sequence[str] = ()
    blank: bool = False

    neighbours: dict[tuple[str, str], None] = field(default_factory=dict)
    """The keys that were seen one after the other."""

    def whole_records(self, text: str, in_array: bool) -> int:
        """How much of the text may be whole records that `confirm` can judge."""
        columns = self.columns.values()
        copies = sum(prod(2 * len(kinds) for kinds in each.levels) for each in columns)
        if not 0 < len(columns) <= _CONFIRMED_COLUMNS or copies > _CONFIRMED_COPIES:
            return 0
        lines = not in_array and text.startswith("{", text.find("\n") + 1)
        if not lines and any(column.levels for column in columns):
            return whole_records(text)
        return 1 + (text.rfind("},") if in_array else text.rfind("}", 0, text.rfind("\n") + 1))

    def confirm(self, blocks: Sequence[str], in_array: bool) -> list[bool]:
        """Whether each block is valid records with nothing new in them, and with no key twice."""
        first, *rest = (
            f"{_WS}(?:{_spellings(key)}){_WS}:{_WS}(?:{self.columns[key].pattern()}){_WS}"
            for key in self._written_order()
        )
        record = rf"\{{{first}{''.join(f'(?:,{member})?' for member in rest)}\}}"
        pattern = f"^(?:{record}(?:{_WS}{',' * in_array}{_WS}|$))+$"

        def match(some: Sequence[str]) -> Any:
            try:
                return pc.match_substring_regex(pa.array(some, pa.string()), pattern).to_pylist()
            except pa.ArrowInvalid:  # very long keys make the pattern too large
                return [False] * len(some)

        half = (len(blocks) + 1) // 2
        with ThreadPoolExecutor(1) as pool:
            later = pool.map(match, [blocks[half:]] if blocks[half:] else [])
            return list(chain(match(blocks[:half]), *later))

    def _written_order(self) -> list[str]:
        """A writer that leaves out some keys still has one order for them, as a rule."""
        sorter = TopologicalSorter[str](dict.fromkeys(self.columns, ()))
        for before, key in self.neighbours:
            sorter.add(key, before)
        try:
            return [key for key in sorter.static_order() if key in self.columns]
        except CycleError:
            return list(self.columns)


def profile(content: Content, config: JsonConfig) -> JsonFile:
    file = JsonFile(content, content.encoding(config.encoding))
    path = re.sub(r"^\$\.?|\[\*?\]$", "", config.records or "")
    with content.text(file.encoding) as text:
        walker = Walker(content, text, file)
        file.blank = walker.at_end()
        for span in walker.spans(path.split(".") if path else ()):
            rows, size = file.parsed
            if span.values is None:
                file.rows += round(span.size * rows / size)
                file.spans.append(span)
                continue
            records = [as_record(value) for value in span.values]
            if not file.rows and not span.in_array and not path:
                file.lone_lists = list(_lists(records[0], 3))
            gathered: dict[str, list[Any]] = {}
            for record in records:
                for key, value in record.items():
                    gathered.setdefault(key, []).append(value)
            content.check_width(len(file.columns.keys() | gathered.keys()))
            if len(gathered) <= _CONFIRMED_COLUMNS and len(file.columns) <= _CONFIRMED_COLUMNS:
                orders = dict.fromkeys(map(tuple, records))
                file.neighbours |= dict.fromkeys(chain.from_iterable(map(pairwise, orders)))
            try:
                for key, values in gathered.items():
                    if is_text(key):
                        file.columns.setdefault(key, Column()).add(values)
            except RecursionError:
                raise walker.too_deep() from None
            file.rows += len(records)
            file.parsed = rows + len(records), size + span.size
            file.spans.append(replace(span, values=[]))
    return file


def as_record(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {"value": value}


def is_text(text: str) -> bool:
    return not re.search("[\ud800-\udfff]", text)


def _levels(values: Sequence[Any]) -> Iterator[set[type]]:
    for _ in range(MAX_DEPTH + 1):
        nested = [value for value in values if isinstance(value, _NESTS)]
        if not nested:
            return
        yield {list if kind is list else dict for kind in set(map(type, nested))}
        values = list(chain.from_iterable(v if isinstance(v, list) else v.values() for v in nested))
    raise RecursionError


def _nested_pattern(levels: Sequence[set[type]]) -> str:
    """Any JSON that has objects and arrays only where `levels` does, and null."""
    value = "null"
    for kinds in reversed(levels):
        item = f"(?:{value}|{_SCALAR}){_WS}"
        member = f"{_STRING}{_WS}:{_WS}{item}"
        forms = {
            list: rf"\[{_WS}(?:{item}(?:,{_WS}{item})*)?\]",
            dict: rf"\{{{_WS}(?:{member}(?:,{_WS}{member})*)?\}}",
        }
        value = "|".join(["null", *(form for kind, form in forms.items() if kind in kinds)])
    return value


def _spellings(key: str) -> str:
    forms = {json.dumps(key), json.dumps(key, ensure_ascii=False)}
    return "|".join(map(shapes.literal, sorted(forms)))


def _lists(record: Mapping[str, Any], depth: int) -> Iterator[str]:
    """The paths to arrays of objects."""
    for key, value in record.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            yield key
        elif isinstance(value, dict) and depth:
            yield from (f"{key}.{path}" for path in _lists(value, depth - 1))
