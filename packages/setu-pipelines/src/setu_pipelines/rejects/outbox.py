"""Sending quarantined rows to a pipeline's `rejects` destination, each once."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import pyarrow as pa

import setu
from setu_pipelines.rows import InMemorySource
from setu_pipelines.store import rejects
from setu_pipelines.store.database import Database
from setu_pipelines.store.home import Store

_TEXT = [pa.field(name, pa.string()) for name in ("run_id", "pipeline", "stream", "stage")]
_JSON = [setu.column(name, pa.string(), logical="json") for name in ("reasons", "row")]
_STREAM = setu.Stream("rejects", pa.schema(_TEXT + _JSON))
_SPEC = setu.SourceSpec(
    kind="quarantine",
    spi=setu.SPI_VERSION,
    display_name="Quarantine",
    description="Rejected rows.",
    config=setu.Config,
    create=lambda config: None,
    location=None,
)


def send_rejects(
    store: Store, registry: setu.Registry, endpoint: Mapping[str, Any], outbox: str, run_id: str
) -> None:
    """A delivery is a copy with a run id of its own, so one that is repeated does nothing."""
    database = store.database
    host = setu.Host(checkpoints=store.checkpoints())
    with database.lock(f"outbox {outbox}", wait=True), registry.sink(endpoint) as sink:
        for delivery in rejects.deliveries(database, outbox, run_id):
            rows = InMemorySource(_STREAM, partial(_batches, database, outbox, delivery))
            options = setu.Options(mode="append", name="rejects", run_id=delivery)
            setu.copy(setu.ConfiguredSource(_SPEC, setu.Config(), rows), sink, options, host)
            rejects.change(database, {"outbox": outbox, "delivery": delivery}, outbox=None)


def _batches(database: Database, outbox: str, delivery: str) -> Iterator[setu.Batch]:
    for chunk in rejects.in_chunks(database, outbox=outbox, delivery=delivery):
        rows = [
            vars(each) | {f.name: json.dumps(vars(each)[f.name], ensure_ascii=False) for f in _JSON}
            for each in chunk
        ]
        yield setu.Batch(pa.RecordBatch.from_pylist(rows, _STREAM.schema))
