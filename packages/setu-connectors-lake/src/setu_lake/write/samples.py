"""What a copy last did to a table, from which to tell that the table has lost it.

Versions cannot tell: compaction makes new ones and loses nothing, and a restore makes one too.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

import setu
from setu_lake.columns.compare import bare, every, sort_order
from setu_lake.format import DataFile, Table
from setu_lake.write.key_filter import KeyFilter
from setu_lake.write.layout import VALID_TO, Layout

_KEPT, _FROM_ONE_COMMIT, _LONGEST_LOCATOR = 8, 3, 256
_LACKS = "lacks the rows that were last written to it"


class Sample(BaseModel):
    locator: dict[str, str | None]
    """The text of the values that lead to the row: its key, if it has one."""
    digests: dict[str, str] = {}
    """For each column with a value, a digest of its type and one of the value."""


class Receipt(BaseModel):
    """Stored with each commit."""

    table: str
    mark: int = 0
    version: int | None = None
    has_rows: bool = False
    valid_to: str | None = None
    written: list[Sample] = []
    """The last one is checked. The others take its place when a later commit changes its row."""
    deleted: list[Sample] = []
    loss: str | None = None
    """Found before a later commit hid it."""


def has_rows(table: Table) -> bool:
    def is_filled(batches: Iterator[pa.RecordBatch]) -> bool:
        return any(map(len, batches))

    return any(
        bool(file.rows and not file.deletes) or is_filled(table.read(file, table.schema.names[:1]))
        for file in table.files()
    )


def find_loss(receipt: Receipt | None, table: Table | None, scope: str) -> str | None:
    if receipt is None or table is None:
        return None
    if receipt.loss or (table.id, table.version) == (receipt.table, receipt.version):
        return receipt.loss
    if table.id == receipt.table and (
        (table.mark(scope) or 0) < receipt.mark
        or (receipt.version is not None and table.restored_before(receipt.version))
    ):
        return "lacks the commit that was last made to it"
    if receipt.has_rows and not has_rows(table):
        return "was emptied"
    if not all(_is_in(table, sample, receipt.valid_to) for sample in receipt.written[-1:]):
        return _LACKS
    if any(_is_in(table, sample, receipt.valid_to) for sample in receipt.deleted):
        return "has rows again that were deleted from it"
    return None


def _digest(value: object, length: int) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:length]


def _digests(row: pa.RecordBatch) -> dict[str, str]:
    [texts] = setu.text_rows(row)
    return {
        name: f"{_digest(setu.type_name(row[name].type), 4)} {_digest(text, 12)}"
        for name, text in texts.items()
        if text is not None
    }


def _locators(samples: Sequence[Sample], schema: pa.Schema) -> pa.RecordBatch:
    def column(name: str) -> pa.Array:
        texts = pa.array([sample.locator[name] for sample in samples], pa.string())
        return setu.fit(texts, schema.field(name).type)[0]

    return pa.record_batch({name: column(name) for name in samples[0].locator})


def _is_in(table: Table, sample: Sample, valid_to: str | None) -> bool:
    """A value whose column has since got another type is not compared."""
    names = [*sample.locator, *filter(None, [valid_to])]
    if not set(names) <= set(table.schema.names):
        return False
    filter_ = KeyFilter([name for name, text in sample.locator.items() if text is not None])
    filter_.add(_locators([sample], table.schema) if sample.locator else pa.record_batch({}))
    compared = [name for name in table.schema.names if name in sample.digests]

    def found(file: DataFile, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for data in table.read(file, list(dict.fromkeys(columns)) or table.schema.names[:1]):
            mask = filter_.matches(file, data)
            yield data.filter(pc.and_(mask, data[valid_to].is_null()) if valid_to else mask)

    for file in sorted(table.files(), key=lambda file: file.path, reverse=True):
        if filter_.names and not filter_.may_be_in(file):
            continue
        if not any(map(len, found(file, names))):
            continue
        if any(_has_values(data, sample) for data in found(file, [*names, *compared])):
            return True
    return False


def _has_values(rows: pa.RecordBatch, sample: Sample) -> bool:
    for name, digests in sample.digests.items():
        if name not in rows.schema.names:
            return False
        kind, value = digests.split()
        if kind == _digest(setu.type_name(rows[name].type), 4):
            texts = setu.to_text(rows[name])
            equal = [each for each in pc.unique(texts).to_pylist() if _digest(each, 12) == value]
            rows = rows.filter(pc.is_in(texts, pa.array(equal, pa.string())))
    return bool(len(rows))


def _only_key(sample: Sample) -> Sample:
    """A locator alone would match any row where the key is a float."""
    digests = {name: each for name, each in sample.digests.items() if name in sample.locator}
    return Sample(locator=sample.locator, digests=digests)


class Sampler:
    """Watches the rows of one commit go by."""

    def __init__(self, layout: Layout, earlier: Receipt | None) -> None:
        self._layout, target = layout, layout.target
        self._key = layout.own(target.stream.key) if layout.is_keyed else []
        self._recency = layout.own([target.recency or target.cursor or ""])
        self._valid_to = layout.names[VALID_TO] if layout.is_history else None
        self._written = list(earlier.written) if earlier else []
        self._deleted = list(earlier.deleted) if earlier else []
        self._newest: pa.RecordBatch | None = None
        self._gone: pa.RecordBatch | None = None
        self._other: pa.RecordBatch | None = None

    def wrote(self, rows: pa.RecordBatch) -> None:
        self._forget(rows)
        self._newest = self._with_newest(self._newest, rows)

    def kept(self, rows: pa.RecordBatch) -> None:
        """Rows that stay as they were, which serve if there is no better sample."""
        self._other = self._with_newest(self._other, rows[-1:])

    def deleted(self, rows: pa.RecordBatch) -> None:
        self._forget(rows)
        if len(rows):
            self._gone = rows.take([len(rows) - 1])

    def start_anew(self) -> None:
        self._written, self._deleted = [], []

    def receipt(self) -> Receipt:
        assert self._layout.table
        written = self._written + self._samples(self._newest) or self._samples(self._other)
        deleted = self._deleted + list(map(_only_key, self._samples(self._gone)))
        return Receipt(
            table=self._layout.table.id,
            valid_to=self._valid_to,
            written=written[-_KEPT:],
            deleted=deleted[-_KEPT:],
        )

    def _forget(self, rows: pa.RecordBatch) -> None:
        """Drop the samples of keys that this commit changes."""
        for samples in (self._written, self._deleted) if self._key and len(rows) else ():
            samples[:] = [each for each in samples if set(each.locator) == set(self._key)]
            if samples:
                own = _locators(samples, rows.schema)
                masks = (pc.is_in(bare(own[name]), bare(rows[name])) for name in self._key)
                touched = every(masks, len(samples)).to_pylist()
                samples[:] = [each for each, hit in zip(samples, touched, strict=True) if not hit]

    def _with_newest(
        self, known: pa.RecordBatch | None, rows: pa.RecordBatch
    ) -> pa.RecordBatch | None:
        """Those with the highest cursor, which retention spares; or else the last."""
        if self._valid_to and rows[self._valid_to].null_count < len(rows):
            rows = rows.filter(rows[self._valid_to].is_null())
        for data in [rows] if known is None else [rows, known]:
            rows = data if data is rows else pa.concat_batches([known, rows])
            order = pa.arange(0, len(rows))
            for name in self._recency:
                with suppress(pa.ArrowException):  # such values have no order
                    order = sort_order([rows[name].is_valid(), rows[name]])
            rows = rows.take(order[-_FROM_ONE_COMMIT:])
        return rows if len(rows) else None

    def _samples(self, rows: pa.RecordBatch | None) -> list[Sample]:
        if rows is None:
            return []
        rows = rows.select(self._layout.own(self._layout.target.stream.schema.names))
        return [self._sample(rows[index : index + 1]) for index in range(len(rows))]

    def _sample(self, row: pa.RecordBatch) -> Sample:
        [texts] = setu.text_rows(row)
        flat = (field.name for field in row.schema if not pa.types.is_nested(field.type))
        short = [name for name in flat if 0 < len(texts[name] or "") <= _LONGEST_LOCATOR]
        locator = self._key or [name for name in short if name in self._recency] + short[:3]
        return Sample(locator={name: texts[name] for name in locator}, digests=_digests(row))
