"""The streams that a run's options select, each with its settings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from setu.record.model import Stream
from setu.record.widen import widen_schema
from setu.registry.configured import ConfiguredSource, translated
from setu.runner.options import Options, StreamOptions
from setu.runner.rereading import peek
from setu.spi.errors import ConfigError


def chosen(source: ConfiguredSource, options: Options) -> list[tuple[Stream, StreamOptions]]:
    """Each selected stream with its settings. A stream's own name wins over a wildcard."""
    if not isinstance(options.streams, Mapping):
        if options.query is not None and options.streams:
            raise ConfigError("give --query or --stream, not both; --to names a query's target")
        pairs: list[tuple[Stream, StreamOptions]]
        pairs = [(stream, options) for stream in source.streams(options.streams, options.query)]
    else:
        picked: dict[str, tuple[Stream, StreamOptions]] = {}
        problems: list[str] = []
        for selector, settings in options.streams.items():
            try:
                streams = source.streams([selector], settings.query)
            except ConfigError as error:
                problems += error.args
                continue
            for stream in streams:
                named = stream if settings.query is None else replace(stream, name=selector)
                if "*" not in selector or named.qualified_name not in picked:
                    picked[named.qualified_name] = named, settings
        if problems:
            raise ConfigError(*dict.fromkeys(problems))
        pairs = list(picked.values())
    if not pairs:
        raise ConfigError("the source has no streams to copy; views are read only when named")
    if refusals := [f"{s.qualified_name}: {each}" for s, _ in pairs for each in s.problems]:
        raise ConfigError(*refusals)
    return [(_with_columns(source, stream), settings) for stream, settings in pairs]


def _with_columns(source: ConfiguredSource, stream: Stream) -> Stream:
    """A source that declares no columns is asked for its first rows."""
    if len(stream.schema):
        return stream
    with translated(source.config, "plan", stream.qualified_name):
        first = peek(source, stream)
    if first is None:
        return stream
    typed = pa.schema(field for field in first.data.schema if field.type != pa.null())
    return replace(stream, schema=widen_schema(stream.schema, typed))
