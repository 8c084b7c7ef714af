"""JSON files as a table, with the columns that `json_profile` finds.

Blocks of records with nothing new in them are confirmed by a regular expression and then
read by msgspec; the others are parsed in Python.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_files.compression import split_name
from setu_files.read.content import (
    Content,
    Piece,
    Table,
    assemble,
    match_names,
    refused_text,
)
from setu_files.read.conversion import convert_columns, declare
from setu_files.read.decisions import Decision
from setu_files.read.json_confirmed import ConfirmedReader, can_read
from setu_files.read.json_profile import Column, JsonFile, as_record, is_text, profile
from setu_files.read.json_records import Number, RepeatedKeys, Span, dump, values_in
from setu_files.read.new_files import file_source
from setu_files.read.source import FileSource
from setu_files.sources import JsonConfig

_Part = tuple[int, dict[str, pa.Array], int, list[setu.Rejected]]
"""Where some records begin, their columns, the count of their rows, and those that are none."""
_PIECE_CELLS = 4 << 20
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def source(config: JsonConfig) -> FileSource:
    return file_source(config, scan)


def scan(contents: Sequence[Content], config: JsonConfig, scratch: str) -> Table:
    files = [profile(content, config) for content in contents]
    spellings = match_names([list(file.columns) for file in files])
    keys = [dict(zip(n, f.columns, strict=True)) for n, f in zip(spellings, files, strict=True)]
    columns: dict[str, Column] = {}
    for file, names in zip(files, keys, strict=True):
        for name, key in names.items():
            columns[name] = file.columns[key].merge(columns.get(name, Column()))
    contents[0].check_width(len(columns))
    found = {name: Decision(column.as_field(name)) for name, column in columns.items()}
    decisions = declare(found, config, contents[0])

    def read(index: int, at: int, schema: pa.Schema) -> Iterator[Piece]:
        file = files[index]
        wanted = set(schema.names)
        names = {n: k for n, k in keys[index].items() if n in wanted or decisions[n].declared}
        # Columns with a type from the options are taken as text, and converted like CSV's.
        fields = {
            name: found[name].field if decisions[name] is found[name] else pa.field(name, "string")
            for name in names
        }
        most = max(_PIECE_CELLS // max(len(schema), 1), 1)
        for start, arrays, count, rejected in _pieces(file, at, names, fields, most):
            for name in arrays:
                if decisions[name].declared and columns[name].kinds == {Number}:
                    mark = config.decimal_mark or "."
                    arrays[name] = pc.replace_substring(arrays[name], ".", mark)
            arrays, misfits = convert_columns(arrays, decisions, file.content.label)
            data = assemble(schema, arrays, count - len(misfits))
            yield Piece(start, data, (*rejected, *misfits))

    mixed = [name for name, column in columns.items() if len(column.kinds - {RepeatedKeys}) > 1]
    return Table(
        schema=pa.schema(decision.field for decision in decisions.values()),
        read=read,
        rows=sum(file.rows for file in files),
        blank=frozenset(n for n, c in columns.items() if not c.kinds and decisions[n].is_text),
        warnings=[
            *(f"{name}: read as JSON, as its values are of several kinds" for name in mixed),
            *(
                f"the whole object is read as one row; for a row per item, give records={path}"
                for file in files
                if file.rows == 1
                for path in file.lone_lists[:3]
            ),
        ],
        # No lines at all is how JSON Lines says "no rows", but a .json file must hold something.
        may_be_bare=all(not f.blank or split_name(f.content.path)[1] != ".json" for f in files),
    )


def _texts(file: JsonFile, start: int) -> Iterator[tuple[Span, str]]:
    with file.content.text(file.encoding) as text:
        at = 0
        for span in file.spans:
            if span.start + span.size > start:
                while at < span.start and (skipped := text.read(min(span.start - at, 1 << 20))):
                    at += len(skipped)
                yield span, text.read(span.size)
                at += span.size


def _pieces(
    file: JsonFile, at: int, keys: Mapping[str, str], fields: Mapping[str, pa.Field], most: int
) -> Iterator[_Part]:
    """From character `at` on. Records that are parsed come at `most` so many at a time, since a
    few short ones may make many cells."""
    wanted = {key: fields[name] for name, key in keys.items()}
    reader = None
    if any(span.values is None for span in file.spans) and all(
        can_read(key, file.columns[key], field) for key, field in wanted.items()
    ):
        reader = ConfirmedReader(file.columns, wanted) if wanted else None
    for span, text in _texts(file, at):
        if span.values is None and reader and span.start >= at:
            arrays = reader.read(text, span.in_array)
            yield span.start, dict(zip(keys, arrays, strict=True)), len(arrays[0]), []
            continue
        records = _records(file, span, text, at - span.start)
        while some := list(islice(records, most)):
            rejected = [each for _, each in some if isinstance(each, setu.Rejected)]
            rows = [each for _, each in some if not isinstance(each, setu.Rejected)]
            yield span.start + some[0][0], _arrays(rows, keys, fields), len(rows), rejected


def _records(
    file: JsonFile, span: Span, text: str, first: int
) -> Iterator[tuple[int, Mapping[str, Any] | setu.Rejected]]:
    """Each record from character `first` of the span on, with where it begins."""
    suspect, line, counted = _SURROGATE.search(text), span.line, 0
    for start, end, value in values_in(text):
        if start < first:
            continue
        if type(value) is RepeatedKeys:
            reason = "the record has a key twice; remove one"
        elif suspect and not is_text(dump(value, 0)):
            reason = "the record has half of a surrogate pair, which is not text; mend the escape"
        else:
            yield start, as_record(value)
            continue
        line, counted = line + text.count("\n", counted, start), start
        yield start, refused_text(file.content, line, text[start:end], reason)


def _arrays(
    records: Sequence[Mapping[str, Any]], keys: Mapping[str, str], fields: Mapping[str, pa.Field]
) -> dict[str, pa.Array]:
    if sum(map(len, records)) * 8 >= len(records) * len(keys):
        return {n: _array((r.get(key) for r in records), fields[n]) for n, key in keys.items()}
    rows: defaultdict[str, list[int]] = defaultdict(list)
    for index, record in enumerate(records):
        for key in record:
            rows[key].append(index)
    # A call into Arrow costs more than a sparse column's values, so alike columns are made as one.
    alike: defaultdict[object, list[str]] = defaultdict(list)
    for name, key in keys.items():
        if key in rows:
            alike[fields[name].type, setu.logical_type(fields[name])].append(name)
    arrays, size = dict[str, pa.Array](), len(records)
    for names in alike.values():
        cells = [(n, keys[name], row) for n, name in enumerate(names) for row in rows[keys[name]]]
        values = _array((records[row][key] for _, key, row in cells), fields[names[0]])
        places = pa.array([n * size + row for n, _, row in cells], pa.int32())
        joined = pc.scatter(values, places, max_index=len(names) * size - 1)
        arrays |= {name: joined.slice(n * size, size) for n, name in enumerate(names)}
    return arrays


def _array(values: Iterable[Any], column: pa.Field) -> pa.Array:
    if pa.types.is_boolean(column.type):
        return pa.array(list(values), pa.bool_())
    as_json = setu.logical_type(column) == "json"
    texts = [v if v is None or (isinstance(v, str) and not as_json) else dump(v) for v in values]
    return pa.array(texts, pa.string()).cast(column.type)
