"""Steps that make several rows of one, whose earlier rows a keyed mode has to remove."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from setu.record.fit import fit_batch
from setu.record.model import Stream
from setu.registry.configured import ConfiguredSink
from setu.spi.sink import KEYED_MODES, Target
from setu.transform.chain import Chain
from setu.transform.rows import Rows


def _has_children(chain: Chain, target: Target) -> bool:
    """Whether rows that a source row no longer gives would otherwise stay in the target."""
    if target.mode not in KEYED_MODES or not chain.fan_outs:
        return False
    if target.delete_missing or target.replace:
        return False
    own = {chain.carries(name) for name in chain.source.key}
    return not (own and own == set(target.stream.key))


def with_parents(chain: Chain, target: Target) -> Target:
    if not _has_children(chain, target) or not (key := parent_key(chain, target.stream.key)):
        return target
    # A parent's rows replace its stored ones together, so the sink has no cursors to compare.
    together = set(key) <= set(target.stream.key)
    return replace(target, parent_key=key, cursor=None if together else target.cursor)


def parent_key(chain: Chain, key: Sequence[str]) -> tuple[str, ...]:
    """The output columns that tell source rows apart, or none if there are no such columns.

    Without a source key, they are what is left of the target's `key` beside the items' positions.
    """
    positions = {stage.name: stage.prepared.position for stage in chain.fan_outs}
    if chain.source.key:
        carried = [chain.carries(name) for name in chain.source.key]
        return () if None in carried else tuple(filter(None, carried))
    if not set(positions.values()) <= set(key):
        return ()
    rest = tuple(name for name in key if name not in positions.values())
    return rest if all(n in chain.lineage and chain.lineage[n].unchanged for n in rest) else ()


def child_problems(sink: ConfiguredSink, chain: Chain, target: Target) -> Iterator[str]:
    if not _has_children(chain, target) or not target.stream.key:
        return
    step = f"step {chain.fan_outs[0].name} makes several rows of one"
    whole = "read everything, with --mode merge or overwrite"
    if not sink.spec.replaces_children:
        yield f"{step}, and {sink.spec.kind} cannot remove those that a row has lost; {whole}"
    elif not target.parent_key:
        remedy = "give it a position, and a key of that and the row's own columns"
        if chain.source.key:
            remedy = f"keep the source's key ({', '.join(chain.source.key)}) as it is"
        yield f"{step}, and those that a row has lost cannot be found; {remedy}, or {whole}"


def parents_of(
    chain: Chain, shape: Stream, key: Sequence[str], source: pa.RecordBatch
) -> pa.RecordBatch:
    """Source rows as `Batch.parents`. A key that does not fit the target cannot be in it."""
    columns = source.select(chain.sources(key)).rename_columns(list(key))
    return fit_batch(columns, pa.schema(shape.schema.field(name) for name in key))[0]


def whole_parents(chain: Chain, target: Target, rows: Rows) -> pa.RecordBatch | None:
    """The parents whose every child is in `rows.data`. A rejected one keeps those that it has."""
    if not target.parent_key or rows.source is None or rows.parents is None:
        return None
    rejected = pc.is_in(rows.parents, pa.array(list(rows.traced), pa.int64()))
    whole = rows.source.take(rows.parents.filter(pc.invert(rejected)))
    return parents_of(chain, target.stream, target.parent_key, whole) if len(whole) else None
