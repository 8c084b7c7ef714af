"""What is wrong with a stream's settings, given its steps and the sink."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import get_args

from setu.options import Options, SchemaPolicy, StreamOptions
from setu.record.columns import is_number
from setu.registry.configured import ConfiguredSink
from setu.spi.errors import suggest
from setu.spi.sink import (
    KEYED_MODES,
    Guarantee,
    Mode,
    Target,
)
from setu.state.cursors import is_time, ordered_type
from setu.transform.chain import Chain
from setu.transform.children import child_problems, with_parents

LAKE_TABLE = "write a lake table with --destination-option kind=delta or kind=iceberg"


def key_problems(target: Target) -> Iterator[str]:
    names = target.stream.schema.names
    for name in (name for name in target.stream.key if name not in names):
        yield f"there is no key column {name!r}; {suggest(name, names)}"


def stream_problems(
    sink: ConfiguredSink, run: Options, options: StreamOptions, chain: Chain, target: Target
) -> Iterator[str]:
    mode, modes, out = target.mode, sink.spec.modes, target.stream
    if mode not in modes:
        lake = f", or {LAKE_TABLE}" if sink.spec.category == "file" and mode in KEYED_MODES else ""
        yield f"{sink.spec.kind} has no mode {mode!r}; choose from {', '.join(modes)}{lake}"
    if run.full_refresh and "overwrite" not in modes:
        yield f"{sink.spec.kind} cannot replace its rows, which --full-refresh needs"
    if mode in KEYED_MODES and not out.key:
        yield f"{mode} needs a key and this has none; give --key, or choose others with --stream"
    if options.on_schema_change not in get_args(SchemaPolicy):
        yield f"on_schema_change: {suggest(options.on_schema_change, get_args(SchemaPolicy))}"
    columns, cursor = chain.source.schema.names, [options.cursor] if options.cursor else []
    for what, names in ("sensitive", options.sensitive), ("cursor", cursor):
        for name in (name for name in names if name not in columns):
            yield f"there is no {what} column {name!r}; {suggest(name, columns)}"
    if len(set(out.schema.names)) < len(out.schema):
        yield "two columns have the same name; rename one"
    if run.cdc:
        yield from _change_problems(options, chain, mode)
    elif mode == "merge" and not (target.delete_missing or target.replace):
        yield "merge deletes only after a whole read, with no filter, limit or cursor; use upsert"
    if run.cdc:  # whatever its snapshot does, its changes come row by row
        each = with_parents(chain, replace(target, replace=False, delete_missing=False))
        yield from child_problems(sink, chain, each)
    elif not options.repairing:
        yield from child_problems(sink, chain, target)
    if options.lookback is not None and not options.cursor:
        yield "--lookback needs --cursor"
    if options.cursor in chain.source.schema.names:
        yield from _cursor_problems(options, chain)
        yield from partial_read_problems(chain, target, "a cursor")


def file_problems(
    sink: ConfiguredSink,
    run: Options,
    options: StreamOptions,
    chain: Chain,
    target: Target,
    new_files: bool,
) -> Iterator[str]:
    if not new_files:
        if target.replace or target.delete_missing:  # the file's earlier rows would be lost
            yield from chain.source.unreadable
        return
    if options.cursor or chain.limited:
        yield "--new-files loads each file whole, so it takes no --cursor or --limit"
    if target.mode == "overwrite" or sink.spec.stages_streams:
        yield "--new-files adds to its target, so it cannot overwrite or be staged"
    yield from partial_read_problems(chain, target, "--new-files")


def follow_problems(run: Options, options: StreamOptions, reads_on: bool) -> Iterator[str]:
    if run.follow is not None and not (options.cursor or run.cdc or reads_on):
        yield "--follow needs --cursor or --cdc; for a folder, --new-files"


def partial_read_problems(chain: Chain, target: Target, how: str) -> Iterator[str]:
    for stage in (stage for stage in chain.stages if stage.prepared.needs_all_rows):
        yield f"step {stage.name} needs every row, so it cannot run with {how}"
    yield from _dedupe_problems(chain, target)


def nesting_problems(
    sink: ConfiguredSink, run: Options, target: Target, guarantee: Guarantee
) -> Iterator[str]:
    """A parent and its children must end alike after any crash."""
    name, keyed = sink.spec.display_name, target.mode in KEYED_MODES
    if target.stream.shape is None:
        return
    if guarantee == "at-least-once" or sink.spec.stages_streams:
        yield f"{name} keeps no checkpoints for child tables here; drop --nested, or choose another"
    elif keyed and not sink.spec.replaces_children:
        yield f"{name} cannot remove the children that a row has lost; give --mode overwrite"
    elif not (sink.spec.commits_together or target.replace or target.mode in ("upsert", "merge")):
        modes = " or ".join(m for m in ("overwrite", "upsert", "merge") if m in sink.spec.modes)
        yield (
            f"{name} commits each table alone, so a crash in {target.mode} could repeat child "
            f"rows; give --mode {modes}"
        )
    if keyed and run.keep_newer:
        yield "child tables cannot be written beside another run; stop that, and use one window"


def _change_problems(options: StreamOptions, chain: Chain, mode: Mode) -> Iterator[str]:
    if mode in ("overwrite", "upsert"):
        yield f"--cdc has no mode {mode}; choose merge (a mirror), scd2 (history) or append (a log)"
    if options.cursor or options.query:
        yield "--cdc follows whole tables, so it takes no --cursor or --query"
    for stage in (stage for stage in chain.stages if stage.prepared.stateful):
        yield f"step {stage.name} remembers earlier rows, so it cannot run with --cdc"
    for name in options.key if mode == "append" else ():
        if name not in chain.lineage:
            yield f"there is no key column {name!r}; {suggest(name, chain.lineage)}"


def _cursor_problems(options: StreamOptions, chain: Chain) -> Iterator[str]:
    field = chain.source.schema.field(options.cursor)
    kind, lookback = ordered_type(field), options.lookback
    if kind is None:
        yield f"cursor {field.name!r} has no order; choose a time, number or text column"
    elif lookback and not (is_time(kind) if isinstance(lookback, timedelta) else is_number(kind)):
        yield "--lookback is a duration for a time cursor, or a number for a numeric one"
    if field.name in chain.sensitive:
        yield f"cursor {field.name!r} is sensitive and its value would be stored; choose another"


def _dedupe_problems(chain: Chain, target: Target) -> Iterator[str]:
    key = set(target.stream.key if target.mode in KEYED_MODES else ())
    for stage in reversed(chain.stages):
        columns = stage.prepared.dedupes_on
        if columns is not None and not (key and key <= set(columns)):
            yield (
                f"step {stage.name} compares only the rows of one run, so a cursor could bring a "
                "duplicate; upsert on the step's key and keep the last row, or use no cursor"
            )
        key = {each for name in key for each in stage.inputs(name)}
