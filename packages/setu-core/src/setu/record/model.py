"""The values that pass between sources, operators and sinks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import IntEnum
from typing import Any

import pyarrow as pa


@dataclass(frozen=True)
class Stream:
    """A table, file, collection or API resource.

    `key` is a promise that no two rows share those columns' values. `type` is advisory, except
    that a "view" is read only when it is named. `fingerprint` changes when positions into the
    stream stop being valid (a file's size and time). `notes` tell the user what was decided;
    `warnings` are shown before every run as well. `system` is the kind of connector that a staged
    stream first came from. `inferred` names the columns whose type was worked out from text: if a
    request's stream has one as a string, the source gives it as it is written; one of null type
    has had no value yet, and a table gains it only with its first. `generation`
    changes when the catalogue shows that a table was made again, emptied or altered, so that rows
    read before and after do not belong together.
    """

    name: str
    schema: pa.Schema
    namespace: str | None = None
    key: tuple[str, ...] = ()
    type: str = "table"
    definition: str | None = None
    estimated_rows: int | None = None
    fingerprint: str | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    system: str | None = None
    inferred: frozenset[str] = frozenset()
    generation: str | None = field(default=None, compare=False)
    problems: tuple[str, ...] = ()
    """Reasons that it must not be copied or verified, each with its remedy."""
    unreadable: tuple[str, ...] = ()
    """Why each file that is set aside whole, as a reject at the stage "file", cannot be read."""
    dropped_columns: frozenset[str] = frozenset()
    """Columns that the runner has added, since it wrote them before the source lost them."""
    path: str | None = field(default=None, compare=False)
    """Its file or folder, where the source's location holds several streams."""
    target_types: Mapping[str, str] = field(default_factory=dict, compare=False)
    """For a step that masks: the SQL type of the existing column that each result is to fit."""
    shape: tuple[tuple[str, str], ...] | None = None
    """For a step that takes nested values apart: what it has found, as pairs of its input column
    and a text of its own. The step takes their union, so the runner keeps and adds them unread."""
    settings: str | None = field(default=None, compare=False)
    """A `settings_digest` of what may choose other rows under this name, such as an API's token.

    After it changes, a watermark or position is not trusted: it may be another account's.
    """

    @property
    def qualified_name(self) -> str:
        return f"{self.namespace}.{self.name}" if self.namespace else self.name

    def without_dropped_columns(self) -> Stream:
        """As its source knows it."""
        if not self.dropped_columns:
            return self
        fields = [field for field in self.schema if field.name not in self.dropped_columns]
        return replace(
            self, schema=pa.schema(fields, self.schema.metadata), dropped_columns=frozenset()
        )


@dataclass(frozen=True)
class Position:
    """A point in a source. `value` is JSON that only that source understands."""

    value: Any
    version: int = 1


class Operation(IntEnum):
    """What a row of a change batch means. A delete needs only its key; a truncate, no values."""

    INSERT = 0
    UPDATE = 1
    DELETE = 2
    TRUNCATE = 3


@dataclass(frozen=True)
class Refusal:
    """A row that an operator or writer did not take, by its index in the batch it was given."""

    index: int
    reasons: tuple[str, ...]


@dataclass(frozen=True)
class Rejected:
    """A quarantined row, each value as its canonical text.

    `row` is the source row, with sensitive columns masked. Where there is no source row to show
    (a line that does not parse, an aggregate), it is the row as `stage` saw it and `raw` is true.
    Such a line goes under the name `text`.
    """

    row: Mapping[str, str | None]
    reasons: tuple[str, ...]
    stage: str = "read"
    raw: bool = False


@dataclass(frozen=True)
class Wire:
    """Rows that nobody has decoded, in one of the formats that a `WireWriter` asked for.

    A format is a connector's own, except "csv": the stream's columns in order, in UTF-8, with
    commas, a line for each row, and quotes only around whole values, where they are doubled. A
    bare empty value is NULL; numbers are plain digits with a point, and times are ISO 8601.
    """

    format: str
    content: bytes | bytearray

    def batch(self, rows: int, position: Position | None = None) -> Batch:
        return Batch(pa.record_batch({"": pa.nulls(rows)}).select([]), position, wire=self)


@dataclass(frozen=True)
class Batch:
    """Some rows, and where the source stands after them.

    Reading from `position` gives exactly the rows that follow; None means that the source cannot
    resume here. `rejected` holds what the source could not make into rows. Changes carry an
    `Operation` per row (int8), the qualified name of their `stream`, and for each row its place in
    the log (text that sorts in the log's order) and its commit time (microseconds, UTC).
    With `wire`, the rows are there, and `data` has no columns and only counts them.
    `parents` has values of `Target.parent_key`: each one's rows are all in `data`, which may have
    none, and the writer deletes (in `scd2`, closes) the target's other rows of that parent.
    With changes, `parents_at` is their commit time.
    """

    data: pa.RecordBatch
    position: Position | None = None
    rejected: tuple[Rejected, ...] = ()
    operations: pa.Array | None = None
    stream: str | None = None
    log_positions: pa.Array | None = None
    log_times: pa.Array | None = None
    wire: Wire | None = None
    parents: pa.RecordBatch | None = None
    parents_at: datetime | None = None

    def __len__(self) -> int:
        return int(self.data.num_rows)
