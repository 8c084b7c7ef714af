"""Planning for a step that takes nested values apart: see `Stream.shape`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

from setu.extract.reader import first_rows
from setu.options import Options, StreamOptions
from setu.record.model import Batch, Stream
from setu.registry.configured import ConfiguredSink, ConfiguredSource, translated
from setu.transform.chain import Chain
from setu.transform.rows import SchemaChange, Transformer


def adapted(sink: ConfiguredSink, options: Options) -> ConfiguredSink:
    """The sink as the run's steps need it."""
    streams = options.streams.values() if isinstance(options.streams, Mapping) else ()
    targets = (target for each in (options, *streams) for target in (each, *each.more_targets))
    for adapt in {step.spec.adapts_sink for target in targets for step in target.steps}:
        sink = adapt(sink) if adapt else sink
    return sink


def with_shape(source: ConfiguredSource, stream: Stream, options: StreamOptions) -> Stream:
    """With what its first rows add, if a step takes nested values apart."""
    places = [place for place, step in enumerate(options.steps) if step.spec.adapts_sink]
    if not (places and len(stream.schema)):
        return stream
    with translated(source.config, "plan", stream.qualified_name):
        first = first_rows(source, stream.without_dropped_columns())
    with closing(Chain(stream, options.steps[: places[-1] + 1], ())) as steps:
        try:
            if first is not None:
                known = [name for name in first.schema.names if name in stream.schema.names]
                Transformer(steps, steps.output).push(Batch(first.select(known)))
        except SchemaChange as change:
            return change.wider
        return replace(stream, shape=steps.output.shape)
