"""JSON objects, one a line: bare, or inside an array."""

from __future__ import annotations

import codecs
import json
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_files.compression import split_name
from setu_files.sinks import JsonSinkConfig
from setu_files.write.format import ExistingFile, Format, Merge, Record, refuse_rows
from setu_files.write.pipe import text_sink
from setu_files.write.staging import BLOCK, copy_bytes

_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$"
_ONLY_NULL = r"^\s*null\s*$"
_OPEN, _CLOSE = b"[", b"\n]\n"
_DECODE = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode
_JSON_NULL = (
    "JSON null would become NULL; allow that with the destination option merge_json_nulls=true"
)
_key = json.JSONEncoder(ensure_ascii=False).encode
_BOM = b"\xef\xbb\xbf"


def create(config: JsonSinkConfig) -> setu.Sink:
    lines = split_name(config.path)[1] != ".json" if config.lines is None else config.lines
    format = (JsonLines if lines else JsonArray)(config.merge_json_nulls)
    return text_sink(config, format, has_header=False)


class JsonLines(Format):
    suffix = ".jsonl"

    def __init__(self, merge_json_nulls: bool) -> None:
        self._merges_nulls = merge_json_nulls

    def prepare(self, data: pa.RecordBatch) -> tuple[pa.RecordBatch, list[setu.Refusal]]:
        data, refused = refuse_rows(data, {} if self._merges_nulls else _json_nulls(data))
        filled = sum(len(data) - each.null_count for each in data.columns)
        if filled * 20 < len(data) * len(data.schema):
            return pa.record_batch({"object": _sparse_objects(data)}), refused
        parts: list[str | pa.Array] = []
        for field, array in zip(data.schema, data.columns, strict=True):
            parts += [f"{',' if parts else '{'}{_key(field.name)}:", _values(field, array)]
        return pa.record_batch({"object": pc.binary_join_element_wise(*parts, "}", "")}), refused

    def encoder(self, out: BinaryIO, schema: pa.Schema) -> _Encoder:
        return _Encoder(out, "", "\n")

    def inspect(self, file: BinaryIO, stream: setu.Stream) -> ExistingFile:
        first = next((line for line in file if line.removeprefix(_BOM).strip()), None)
        if first is None:
            return ExistingFile()
        if not _is_object(first):
            return ExistingFile(True, problem="does not have one JSON object on each line")
        return ExistingFile(True)

    def records(self, file: BinaryIO) -> Iterator[Record]:
        """Of an array too."""
        decode, text = codecs.getincrementaldecoder("utf-8-sig")().decode, ""
        while block := file.read(max(BLOCK, len(text))):
            text, at = text + decode(block), 0
            with suppress(json.JSONDecodeError):  # the rest of this record is in the next block
                while (start := text.find("{", at)) >= 0:
                    record, at = _DECODE(text, start)
                    yield record
            text = text[at:]

    def merge(self, merge: Merge, out: BinaryIO) -> None:
        last = b"\n"
        while merge.base and (block := merge.base.read(BLOCK)):
            out.write(last := block)
        if not last.endswith(b"\n"):
            out.write(b"\n")
        for piece in merge.pieces:
            with piece.open("rb") as file:
                shutil.copyfileobj(file, out, BLOCK)


class JsonArray(JsonLines):
    suffix = ".json"

    def encoder(self, out: BinaryIO, schema: pa.Schema) -> _Encoder:
        out.write(_OPEN)
        return _Encoder(out, ",\n", "", skip=1)

    def seal(self, file: BinaryIO, ends: Sequence[int], rows: int) -> bool:
        file.write(_CLOSE)
        return True

    def inspect(self, file: BinaryIO, stream: setu.Stream) -> ExistingFile:
        start = re.match(rb"\s*\[\s*([{\]])", file.read(BLOCK).removeprefix(_BOM))
        if start is None:
            hint = "(for one object a line, set the destination option lines=true)"
            return ExistingFile(True, problem=f"is not a JSON array of objects {hint}")
        return ExistingFile(start[1] == b"{")

    def merge(self, merge: Merge, out: BinaryIO) -> None:
        tail = _OPEN + b"]"
        if merge.base:
            tail = merge.base.read(BLOCK)
            while block := merge.base.read(BLOCK):
                out.write(tail[:-BLOCK])
                tail = tail[-BLOCK:] + block
        body = tail.rstrip().removesuffix(b"]").rstrip()
        if not (tail.rstrip().endswith(b"]") and body.endswith((b"[", b"}"))):
            raise setu.FatalError(
                f"{merge.path} does not end as a JSON array does, so nothing was added to it; "
                "mend it and give the same command again"
            )
        out.write(body)
        for number, piece in enumerate(merge.pieces):
            out.write(b"," if number or body.endswith(b"}") else b"")
            with piece.open("rb") as file:
                file.seek(len(_OPEN))
                copy_bytes(file, out, piece.stat().st_size - len(_OPEN + _CLOSE))
        out.write(_CLOSE)


@dataclass
class _Encoder:
    out: BinaryIO
    before: str
    after: str
    skip: int = 0

    def write(self, data: pa.RecordBatch) -> None:
        text = pc.binary_join_element_wise(self.before, data.column(0), self.after, "")
        self.out.write(setu.text_bytes(text)[self.skip :])
        self.skip = 0

    def flush(self) -> None:
        pass


def _json_nulls(data: pa.RecordBatch) -> dict[str, pa.Array]:
    """Where a JSON column that may also hold NULL has a JSON null, by the reason to refuse it."""
    return {
        f"{field.name}: {_JSON_NULL}": pc.match_substring_regex(setu.to_text(array), _ONLY_NULL)
        for field, array in zip(data.schema, data.columns, strict=True)
        if field.nullable and setu.logical_type(field) == "json"
    }


def _sparse_objects(data: pa.RecordBatch) -> pa.Array:
    """Each row's few values are set into an object of nulls, at a cost for each value."""
    size, fields, arrays = len(data), list(data.schema), data.columns
    alike: defaultdict[object, list[int]] = defaultdict(list)
    for column, (field, array) in enumerate(zip(fields, arrays, strict=True)):
        if array.null_count < size:
            kind = field.type, *(field.metadata or {}).items()
            alike[column if pa.types.is_dictionary(field.type) else kind].append(column)
    cells: list[list[tuple[int, str]]] = [[] for _ in range(size)]
    for columns in alike.values():
        joined = pa.concat_arrays([arrays[column] for column in columns])
        places = pc.indices_nonzero(joined.is_valid())
        texts = _values(fields[columns[0]], joined.take(places)).to_pylist()
        for place, text in zip(places.to_pylist(), texts, strict=True):
            cells[place % size].append((columns[place // size], text))
    members = [f"{_key(field.name)}:null" for field in fields]
    nulls = memoryview(("{" + ",".join(members) + "}").encode())
    ends = list(accumulate(len(each.encode()) + 1 for each in members))
    parts: list[bytes | memoryview] = []
    offsets = [0]
    for row in cells:
        at, length = 0, len(nulls)
        for column, text in sorted(row):
            parts += nulls[at : ends[column] - len("null")], (value := text.encode())
            at, length = ends[column], length + len(value) - len("null")
        parts.append(nulls[at:])
        offsets.append(offsets[-1] + length)
    buffers = pa.array(offsets, pa.int32()).buffers()[1], pa.py_buffer(b"".join(parts))
    return pa.StringArray.from_buffers(size, *buffers)


def _values(field: pa.Field, array: pa.Array) -> pa.Array:
    logical = setu.logical_type(field)
    if logical == "json" and setu.is_text(field.type):
        documents = [_embedded(text) for text in array.to_pylist()]
        return pa.array(documents, pa.string())
    values = setu.to_json(array)
    if logical == "decimal" or setu.is_text_fallback(field):
        text = setu.to_text(array)
        values = pc.if_else(pc.match_substring_regex(text, _NUMBER).fill_null(False), text, values)
    return values


def _refuse_constant(name: str) -> None:
    raise ValueError(name)


_CHECK = json.JSONDecoder(parse_int=len, parse_float=len, parse_constant=_refuse_constant).decode


def _embedded(text: str | None) -> str:
    """A document on one line. Text that only claims to be JSON stays a string."""
    if text is None:
        return "null"
    try:
        _CHECK(text)
    except (ValueError, RecursionError):
        return json.dumps(text, ensure_ascii=False)
    return text.replace("\n", " ").replace("\r", " ")


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line.decode("utf-8-sig"), parse_int=len), dict)
    except (ValueError, RecursionError):
        return False
