"""The streams that a run's options select, each with its settings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from setu.extract.reader import can_reread, peek
from setu.options import Options, StreamOptions
from setu.record.model import Stream
from setu.record.widen import widen_schema
from setu.registry.configured import ConfiguredSource, translated
from setu.spi.errors import ConfigError, collecting
from setu.spi.selection import split_selectors
from setu.spi.source import DropSource


def select_streams(
    source: ConfiguredSource, options: Options, only: str | None = None, *, checked: bool = True
) -> list[tuple[Stream, StreamOptions]]:
    """Each selected stream with the settings of each of its targets; with `only`, just that one.

    Unless they are `checked` here, the caller must raise the streams' own problems.
    """
    left_out = source.left_out(options.streams)
    pairs = [pair for pair in _selected(source, options) if pair[0].qualified_name not in left_out]
    if not pairs:
        raise ConfigError("the source has no streams to copy; views are read only when named")
    streams = source.together([stream for stream, _ in pairs], left_out)
    problems = [f"{s.qualified_name}: {each}" for s in streams for each in s.problems if checked]
    for stream, (alone, _) in zip(streams, pairs, strict=True):
        if options.cdc and stream.definition != alone.definition:  # no log has just these rows
            problems.append(f"{stream.qualified_name}: {'; '.join(stream.notes)}")
    pairs = [(stream, settings) for stream, (_, settings) in zip(streams, pairs, strict=True)]
    for stream, settings in pairs:
        if settings.more_targets and (options.cdc or not can_reread(source)):
            once = "change capture" if options.cdc else f"{source.spec.kind}, which is read once,"
            problems.append(f"{stream.qualified_name}: {once} feeds one target; drop more_targets")
        if any(each.query or each.more_targets for each in settings.more_targets):
            problems.append(f"{stream.qualified_name}: more_targets take no query or more_targets")
    if problems:
        raise ConfigError(*problems)
    if source.capability(DropSource):
        if pairs[0][1].more_targets:
            raise ConfigError("--new-files feeds one target; drop more_targets")
        return pairs
    pairs = [
        (_with_columns(source, s), each) for s, each in pairs if only in (None, s.qualified_name)
    ]
    return [
        (stream, each)
        for stream, first in pairs
        for each in (first, *(replace(more, query=first.query) for more in first.more_targets))
    ]


def _selected(source: ConfiguredSource, options: Options) -> list[tuple[Stream, StreamOptions]]:
    """A stream's own name wins over a wildcard."""
    wanted, _ = split_selectors(options.streams)
    if not isinstance(options.streams, Mapping) or (options.streams and not wanted):
        if options.query is not None and options.streams:
            raise ConfigError("give --query or --stream, not both; --to names a query's target")
        return [(stream, options) for stream in source.streams(wanted, options.query)]
    picked, problems = dict[str, tuple[Stream, StreamOptions]](), list[str]()
    for selector in wanted:
        settings = options.streams[selector]
        with collecting(problems):
            for stream in source.streams([selector], settings.query):
                named = stream if settings.query is None else replace(stream, name=selector)
                if "*" not in selector or named.qualified_name not in picked:
                    picked[named.qualified_name] = named, settings
    if problems:
        raise ConfigError(*dict.fromkeys(problems))
    return list(picked.values())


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
