"""The first rows of a stream after each step. Nothing is written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace

import pyarrow as pa

from setu.extract.reader import read_once
from setu.options import Options, StreamOptions
from setu.plan.selection import select_streams
from setu.plan.shapes import with_shape
from setu.record.model import Batch, Rejected, Stream
from setu.record.text import text_rows
from setu.record.widen import widen_schema
from setu.registry.configured import ConfiguredSource, translated
from setu.report import ColumnLineage
from setu.spi.errors import ConfigError, collecting
from setu.spi.source import ReadRequest
from setu.transform.chain import Chain
from setu.transform.rows import SchemaChange, Transformer, masked


@dataclass(frozen=True)
class StagePreview:
    stage: str
    data: pa.Table
    rejects: list[Rejected]


@dataclass(frozen=True)
class Preview:
    stream: Stream
    lineage: Mapping[str, ColumnLineage]
    stages: list[StagePreview]


def preview(source: ConfiguredSource, options: Options, rows: int = 10) -> list[Preview]:
    """Take each stream's first `rows` rows through its steps, with sensitive values masked."""
    previews, problems = [], list[str]()
    for stream, settings in select_streams(source, options):
        with collecting(problems, stream.qualified_name):
            stream = with_shape(source, stream, settings)
            previews.append(_preview(stream, settings, _head(source, stream, rows)))
    if problems:
        raise ConfigError(*problems)
    return previews


def _head(source: ConfiguredSource, stream: Stream, rows: int) -> list[Batch]:
    head: list[Batch] = []
    batches = read_once(source, ReadRequest(stream=stream, limit=rows, batch_rows=rows))
    with translated(source.config, "read", stream.qualified_name), closing(batches):
        while rows > 0 and (batch := next(batches, None)) is not None:
            head.append(replace(batch, data=batch.data.slice(0, rows)))
            rows -= len(batch)
    return head


def _preview(stream: Stream, options: StreamOptions, head: list[Batch]) -> Preview:
    for batch in head:
        new = [f for f in batch.data.schema if f.name not in stream.schema.names]
        stream = replace(stream, schema=widen_schema(stream.schema, pa.schema(new)))
    seen: defaultdict[str, list[pa.RecordBatch]] = defaultdict(list)
    with closing(Chain(stream, options.steps, options.sensitive)) as chain:
        transformer = Transformer(
            chain, chain.output, watch=lambda stage, data: seen[stage].append(data)
        )
        try:
            done = [transformer.push(batch) for batch in head if not transformer.exhausted]
            done += transformer.flush()
        except SchemaChange as change:
            return _preview(change.wider, options, head)
    rejects = [reject for rows in done for reject in rows.rejects]
    shapes = [("read", stream), *((stage.name, stage.prepared.stream) for stage in chain.stages)]
    stages = []
    for index, (name, shape) in enumerate(shapes):
        as_written = index == len(chain.stages) and not options.sensitive
        hidden = set() if as_written else transformer.sensitive_columns(index, index)
        batches = seen[name] or [pa.RecordBatch.from_pylist([], shape.schema)]
        if index < len(chain.stages):
            hidden |= chain.revealing(row for batch in batches for row in text_rows(batch))
        data = pa.concat_tables(
            pa.table(masked(b, hidden)).replace_schema_metadata() for b in batches
        )
        stages.append(StagePreview(name, data, [each for each in rejects if each.stage == name]))
    return Preview(stream, chain.lineage, stages)
