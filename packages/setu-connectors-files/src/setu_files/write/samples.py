"""Sample rows, which show whether a rewritten file still has what a cursor last added to it."""

from __future__ import annotations

import hashlib
import io
import json
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from setu_files.write.format import Format, Record
from setu_files.write.state import RowSamples


def update(
    known: RowSamples | None, format: Format, rows: pa.RecordBatch, cursors: pa.Array
) -> RowSamples | None:
    """`known` after `rows` were written, which are as the encoder takes them."""
    if (last := _digest_of(format, rows[-1:])) is None:
        return None
    earlier = pa.ipc.open_stream(b64decode(known.cursor)).read_next_batch()[0] if known else None
    alike = earlier is not None and earlier.type == cursors.type
    every, index = pa.concat_arrays([cursors, earlier]) if alike else cursors, -1
    with suppress(pa.ArrowException):  # such values have no order
        index = pc.index(every, pc.max(every)).as_py()
    if known and index == len(rows):
        return known.replace(last=last)
    index %= len(rows)
    cursor, packed = pa.record_batch({"": cursors.take([index])}), io.BytesIO()
    with pa.ipc.new_stream(packed, cursor.schema) as stream:
        stream.write_batch(cursor)
    newest = _digest_of(format, rows[index : index + 1]) or last
    return RowSamples(last=last, newest=newest, cursor=b64encode(packed.getvalue()).decode())


def _digest_of(format: Format, row: pa.RecordBatch) -> str | None:
    file = io.BytesIO()
    encoder = format.encoder(file, row.schema)
    encoder.write(row)
    encoder.flush()
    file.seek(0)
    return first(format.records(file))


def first(records: Iterator[Record]) -> str | None:
    """The digest of the first row."""
    with suppress(ValueError):
        return next(map(_digest, records), None)
    return None


def _digest(record: Record) -> str:
    """A column that was added later has no value in it."""
    values = {name: value for name, value in record.items() if value not in (None, "")}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def are_in(samples: RowSamples, records: Iterator[Record]) -> bool:
    """Retention spares the newest row. If it takes the last, it has taken the first as well."""
    missing, head = {samples.newest, samples.last}, None
    with suppress(ValueError):
        for digest in map(_digest, records):
            if head is None and (head := digest) != samples.first:
                missing = {samples.newest}
            missing.discard(digest)
            if not missing:
                return True
    return False
