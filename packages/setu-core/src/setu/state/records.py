"""The stored form of a stream's state: versioned entries under the stream's scope.

`run` and `part/N` describe the latest run; `seen/…` and `spare/…` are what its commits add to the
ledger and to the quarantined keys. `watermark` and `ledger/N` are what finished runs published.
`provenance` says where the target's rows came from.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, TypeVar

import pyarrow as pa

from setu.record.model import Position
from setu.spi.errors import FatalError

FORMAT = 2
WATERMARK = "watermark"
KEPT = b'{"format":2,"kept":true}'
"""In place of a watermark, so that a purge keeps what the other entries say about the target."""
_ENTRY_BYTES = 500_000
_RUN_IDS_KEPT = 100

Entries = dict[str, bytes | None]


def timestamp() -> str:
    return datetime.now(UTC).isoformat()


@dataclass
class Run:
    id: str
    load: str
    """Tells this pass over the stream from any other with the same run id."""
    started_at: str
    signature: dict[str, Any]
    """What must stay the same for the run to be resumed."""
    group: str = ""
    """Shared by the streams that close together."""
    status: Literal["open", "finished", "closed"] = "open"
    identity: str | None = None
    """The target's; empty if it exists under an identity not yet known."""
    staged: bool = False
    window: dict[str, Any] = field(default_factory=dict)
    totals: dict[str, int] = field(default_factory=dict)
    """The parts' counts, once it has finished."""
    source: dict[str, str | None] = field(default_factory=dict)
    """Which server, and which generation of the table, it read."""
    finished_at: str | None = None
    lost_rows: bool = False
    staged_columns: list[str] = field(default_factory=list)
    """Of a load that is to replace the target's rows, which takes only the columns then planned."""
    mirrors: bool | None = None
    """As `StreamPlan.mirrors`."""
    cdc: bool = False
    deferred: bool = False
    """As `Target.staged`."""
    parts: int = 0
    """How many it had, once it has finished."""


@dataclass
class Part:
    position: list[Any] | None = None
    done: bool = False
    epochs: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    saved_at: str = field(default_factory=timestamp)

    @property
    def start(self) -> Position | None:
        return None if self.position is None else Position(*self.position)


@dataclass
class Watermark:
    column: str
    low: str | None
    """Where the next window begins. The ledger has every delivered row from here on."""
    high: str | None
    columns: list[str]
    """What the ledger's digests cover."""
    identity: str | None = ""
    memo: Any = None
    baseline: dict[str, Any] | None = None
    """A `Baseline`."""


@dataclass
class Finished:
    run_ids: list[str] = field(default_factory=list)

    def including(self, run_id: str) -> Finished:
        return Finished([*self.run_ids, run_id][-_RUN_IDS_KEPT:])


Record = TypeVar("Record")


def encode(record: Any) -> bytes:
    return json.dumps({"format": FORMAT, **vars(record)}, separators=(",", ":")).encode()


@dataclass
class State:
    """A scope's entries as last committed."""

    entries: dict[str, bytes] = field(default_factory=dict)

    def get(self, name: str, kind: type[Record]) -> Record | None:
        if name not in self.entries:
            return None
        fields = json.loads(self.entries[name])
        if fields.pop("format") > FORMAT:
            raise FatalError("the checkpoint was written by a newer Setu; upgrade to use it")
        return kind(**fields)

    @property
    def run(self) -> Run | None:
        return self.get("run", Run)

    @property
    def watermark(self) -> Watermark | None:
        return None if self.entries.get(WATERMARK) == KEPT else self.get(WATERMARK, Watermark)

    @property
    def finished(self) -> Finished:
        return self.get("finished", Finished) or Finished()

    @property
    def parts(self) -> list[Part]:
        found = (self.get(f"part/{n}", Part) for n in range(len(self.names("part/"))))
        return [part for part in found if part]

    def count(self, name: str) -> int:
        """One of the latest run's counts, whether or not it has finished."""
        totals = self.run.totals if self.run else {}
        return totals.get(name, 0) + sum(part.counts.get(name, 0) for part in self.parts)

    def names(self, *prefixes: str) -> list[str]:
        return [name for name in list(self.entries) if name.startswith(prefixes)]

    def tables(self, prefix: str) -> list[pa.Table]:
        return [pa.ipc.open_stream(self.entries[n]).read_all() for n in self.names(prefix)]

    def without(self, *prefixes: str) -> Entries:
        return dict.fromkeys(self.names(*prefixes))

    def without_progress(self) -> Entries:
        return self.without("part/", "seen/", "spare/")

    def without_run(self) -> Entries:
        return self.without("run") | self.without_progress()

    def apply(self, entries: Mapping[str, bytes | None]) -> None:
        for name, value in entries.items():
            if value is None:
                self.entries.pop(name, None)
            else:
                self.entries[name] = value


def table_entries(prefix: str, tables: Sequence[pa.Table]) -> Entries:
    """Tables of one schema, cut into entries small enough for any store."""
    entries: Entries = {}
    table = pa.concat_tables(tables).combine_chunks() if tables else pa.table({})
    rows = max(1, table.num_rows * _ENTRY_BYTES // max(table.nbytes, 1))
    for number, batch in enumerate(table.to_batches(rows) if table.num_rows else ()):
        buffer = pa.BufferOutputStream()
        with pa.ipc.new_stream(buffer, batch.schema) as writer:
            writer.write_batch(batch)
        entries[f"{prefix}/{number}"] = buffer.getvalue().to_pybytes()
    return entries
