"""A small stream, read whole so that rows can be looked up in it."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

import setu
from setu_operators.columns import key_text
from setu_operators.conversion import convert
from setu_operators.problems import Problems

MAX_ROWS = 1_000_000
MAX_BYTES = 256 << 20


@dataclass
class Reference:
    data: pa.RecordBatch
    key: Sequence[str]
    name: str
    read_at: float = field(default_factory=time.monotonic)
    _indexes: dict[bytes, dict[str, int]] = field(default_factory=dict)

    def index(self, wanted: pa.Schema) -> dict[str, int]:
        """Row numbers by `key_text`, for keys of the `wanted` types. Raises `ConfigError`."""
        types = wanted.serialize().to_pybytes()
        if types not in self._indexes:
            self._indexes[types] = self._build(wanted)
        return self._indexes[types]

    def _build(self, wanted: pa.Schema) -> dict[str, int]:
        keys = {"row": pa.arange(0, self.data.num_rows)}
        for name, target in zip(self.key, wanted, strict=True):
            # A value that does not fit becomes NULL: it can equal none of the stream's.
            array, misfits = convert(self.data[name], self.data.field(name), target)
            if misfits and array.null_count == len(array) and not pa.types.is_null(target.type):
                raise setu.ConfigError(
                    f"no value of the reference's {name} fits {setu.type_name(target.type)}, "
                    f"the type of {target.name}; check the key, or add a cast step"
                )
            keys[f"key{len(keys)}"] = array
        rows, *arrays = pa.record_batch(keys).drop_null().columns
        index = dict(zip(key_text(arrays, wanted).to_pylist(), rows.to_pylist(), strict=True))
        if repeats := len(rows) - len(index):
            raise setu.ConfigError(
                f"{repeats:,} row(s) of the reference repeat an earlier {', '.join(self.key)}; "
                "remove them, or add columns to the key"
            )
        return index


def read_reference(
    source: setu.ConfiguredSource,
    stream: str | None,
    query: str | None,
    key: Sequence[str],
    columns: Iterable[str] | None,
) -> Reference:
    """The key and `columns`, or all columns. Raises `ConfigError` unless it is small and whole."""
    streams = source.streams([stream] if stream else (), query)
    if len(streams) != 1:
        hint = setu.suggest("", (each.qualified_name for each in streams))
        raise setu.ConfigError(f"the reference has {len(streams)} streams; set stream: {hint}")
    found, problems = streams[0], Problems()
    names = tuple(dict.fromkeys([*key, *(found.schema.names if columns is None else columns)]))
    problems.check_exist(names, found.schema)
    problems.raise_if_any()
    schema = pa.schema(map(found.schema.field, names))
    pieces, rows, size = [], 0, 0
    for batch in source.plugin.read(setu.ReadRequest(stream=found, columns=names)):
        if batch.rejected:
            raise setu.ConfigError(
                f"a row of {found.qualified_name} cannot be read; copy it by itself to see why"
            )
        pieces.append(batch.data.select([n for n in names if n in batch.data.schema.names]))
        schema = setu.widen_schema(schema, pieces[-1].schema)
        rows, size = rows + len(batch), size + pieces[-1].nbytes
        if rows > MAX_ROWS or size > MAX_BYTES:
            raise setu.ConfigError(
                f"{found.qualified_name} has more than {MAX_ROWS:,} rows or {MAX_BYTES >> 20} MiB; "
                "narrow it with query or columns, or join in the source's own query"
            )
    fitted = [setu.fit_batch(piece, schema) for piece in pieces]
    problems.extend(why for _, refused in fitted for each in refused for why in each.reasons)
    problems.raise_if_any()
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, each.type) for each in schema], schema=schema)
    whole = pa.concat_batches([empty, *(data for data, _ in fitted)])
    return Reference(whole, key, found.qualified_name)
