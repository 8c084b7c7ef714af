"""dedupe: keep one row for each key."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator
from typing import Literal

import pyarrow as pa
from pydantic import Field

import setu
from setu_operators.columns import key_text, value_columns
from setu_operators.problems import Problems
from setu_operators.spill import MemoryMib, SpillFile, spill_errors


class DedupeConfig(setu.Config):
    key: list[str] | None = Field(
        None,
        min_length=1,
        description="The columns in which duplicates are equal. By default, all of them. "
        "NULL equals NULL.",
    )
    keep: Literal["first", "last"] = Field(
        "first", description="Which duplicate to keep, in the order in which they are read."
    )
    memory_mib: MemoryMib = 64


class _Dedupe:
    """Each key's row number is in a temporary SQLite database, which spills to a nameless file."""

    def __init__(self, config: DedupeConfig) -> None:
        self._config = config
        self._seen = sqlite3.connect("", check_same_thread=False)
        self._seen.executescript(
            f"PRAGMA cache_size = -{config.memory_mib << 10}; PRAGMA journal_mode = OFF;"
            "CREATE TABLE seen (key TEXT PRIMARY KEY, row INTEGER) WITHOUT ROWID; BEGIN"
        )

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        problems = Problems()
        problems.check_exist(self._config.key or (), stream.schema)
        problems.raise_if_any()
        self._key = self._config.key or value_columns(stream.schema)
        # In a target a later run's row replaces an earlier one, which `first` allows only if
        # they are copies of each other, or versions of one source row.
        same_row = set(self._key) >= set(stream.key or value_columns(stream.schema))
        return setu.Prepared(
            stream,
            reads=self._config.key,
            drops_rows=True,
            stateful=True,
            dedupes_on=self._key if self._config.keep == "last" or same_row else (),
        )

    def _record_keys(self, data: pa.RecordBatch, start: int, on_conflict: str) -> list[tuple[int]]:
        keys = data.select(self._key)
        listed = json.dumps(key_text(keys.columns, keys.schema).to_pylist(), ensure_ascii=False)
        with spill_errors(sqlite3.OperationalError):
            return self._seen.execute(
                "INSERT INTO seen SELECT value, key + ? FROM json_each(?) WHERE true "
                f"ON CONFLICT DO {on_conflict}",
                (start, listed),
            ).fetchall()

    def close(self) -> None:
        self._seen.close()


class KeepFirst(_Dedupe):
    def process(self, data: pa.RecordBatch) -> setu.Processed:
        new = self._record_keys(data, 0, "NOTHING RETURNING row")
        taken = pa.array(sorted(row for (row,) in new), pa.int64())
        return setu.Processed(data.take(taken), taken)


class KeepLast(_Dedupe):
    _spill: SpillFile | None = None
    _rows = 0

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        self._record_keys(data, self._rows, "UPDATE SET row = excluded.row")
        self._rows += data.num_rows
        self._spill = self._spill or SpillFile(data.schema)
        self._spill.write(data)
        return setu.Processed(data[:0], pa.arange(0, 0))

    def flush(self) -> Iterator[pa.RecordBatch]:
        start = 0
        with spill_errors(sqlite3.OperationalError):
            self._seen.execute("CREATE INDEX winners ON seen (row)")
            for data in self._spill.read() if self._spill else ():
                winners = self._seen.execute(
                    "SELECT row - :start FROM seen WHERE row >= :start AND row < :end ORDER BY row",
                    {"start": start, "end": start + data.num_rows},
                )
                start += data.num_rows
                if taken := [row for (row,) in winners]:
                    yield data.take(taken)

    def close(self) -> None:
        super().close()
        if self._spill:
            self._spill.close()


SPEC = setu.OperatorSpec(
    kind="dedupe",
    spi=1,
    display_name="Dedupe",
    description="Keep one row for each key.",
    config=DedupeConfig,
    create=lambda config: (KeepFirst if config.keep == "first" else KeepLast)(config),
)
