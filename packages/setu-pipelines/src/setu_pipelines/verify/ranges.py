"""Narrowing to the key ranges that differ, by hashes that the two stores work out themselves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import setu
import setu.host
from setu_pipelines.compare.columns import Columns
from setu_pipelines.compare.targets import Target

FEW_ROWS = 5_000
"""A range of no more rows is read, and not split."""


@dataclass
class Narrowed:
    """None among `ranges` is the whole stream. `equal` counts the rows outside them."""

    ranges: list[setu.Position | None] = field(default_factory=list)
    equal: int = 0


def narrow(
    expected: setu.host.ExpectedRows, target: Target, columns: Columns, pause: Callable[[], None]
) -> Narrowed | None:
    """None if the two sides cannot give the same hash."""
    plan, ours = expected.plan, expected.source.capability(setu.RangeHasher)
    if not target.source or target.source.spec.kind != expected.source.spec.kind:
        return None
    theirs = target.source.capability(setu.RangeHasher)
    if ours is None or theirs is None:
        return None
    our_names = [plan.lineage[name].sources[0] for name in columns.names if expected.plain]
    their_names = [pair.theirs for pair in columns.pairs.values() if pair.theirs]
    if not expected.plain or target.valid_to or len(their_names) < len(our_names):
        return None
    # Every row of one key must fall in the same range on both sides.
    renamed = dict(zip(our_names, their_names, strict=True))
    same_key = tuple(map(renamed.get, plan.source.key)) == target.stream.key
    same_key &= {columns.pairs[name].theirs for name in columns.key} == set(target.stream.key)
    order = ours.key_order(plan.source) if same_key else None
    splits = order is not None and order == theirs.key_order(target.stream)
    found, reader = Narrowed(), target.source

    def hash_theirs(*arguments: Any) -> Any:
        with reader.calling():
            return theirs.hash_ranges(*arguments)

    def descend(within: setu.Position | None) -> None:
        pause()
        parts: Sequence[setu.Position | None]
        with expected.source.calling():
            parts = ours.split_range(plan.source, within) if splits else [None]
            other = pool.submit(hash_theirs, target.stream, their_names, parts)
            own = ours.hash_ranges(plan.source, our_names, parts)
        hashes = zip(own, other.result(), strict=True)
        differing = []
        for part, (one, two) in zip(parts, hashes, strict=True):
            if one == two:
                found.equal += one.rows
            else:
                differing.append((part, min(one.rows, two.rows)))
        # Where faults are dense, more hashing would only put off the read.
        dense = len(parts) == 1 or (within is not None and len(differing) > len(parts) / 2)
        for part, rows in differing:
            if dense or rows <= FEW_ROWS:
                found.ranges.append(part)
            else:
                descend(part)

    with ThreadPoolExecutor(1, "setu-hash") as pool:
        descend(None)
    return found
