"""Samples of the rows written, in a database whose commits come before their rows have moved."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace

from setu_sql.clickhouse import catalog
from setu_sql.clickhouse.connection import Client
from setu_sql.schema import TableName
from setu_sql.sink.layout import TargetLayout
from setu_sql.sink.samples import tracking
from setu_sql.sink.samples.finder import SampleFinder, empty_samples
from setu_sql.sink.samples.model import Address, Commit, Found, Sample, SampleSet, decode
from setu_sql.sink.samples.sampler import run_of
from setu_sql.sink.samples.tracking import ENTRY, STAGED, Entries


def keeps_rows(client: Client, name: TableName) -> bool:
    """The other engines fold rows together in the background."""
    engines = "('MergeTree', 'ReplacingMergeTree')"
    sql = f"SELECT 1 FROM system.tables WHERE {catalog.row_of(name)} AND engine IN {engines}"
    return bool(client.run(sql))


def finish(
    finder: SampleFinder, layout: TargetLayout, stored: Mapping[str, bytes], work: TableName | None
) -> Entries:
    """`work` has a staged run's result: the whole table, or all the rows of each changed key."""
    target, empty = layout.target, empty_samples(finder.dialect, layout, finder.table)
    coming = replace(finder, table=replace(finder.table, name=work or finder.table.name))
    if work is None or not layout.is_keyed:
        return tracking.finish(coming, layout, stored, discard=work is None)

    def read(sampled: SampleSet, wanted: Sequence[Address]) -> Found:
        whole = target.replace or target.delete_missing
        return {**({} if whole else finder.read(sampled, wanted)), **coming.read(sampled, wanted)}

    sampled = empty if target.replace else tracking.stored_samples(stored.get(ENTRY), empty)
    noted = tracking.stored_samples(stored.get(STAGED), empty).closing(run_of(layout)).addresses
    wanted = list(dict.fromkeys([*sampled.addresses, *noted]))
    before, after = {} if target.replace else finder.read(empty, wanted), read(empty, wanted)
    sampled = replace(_committed(layout, sampled, noted, before, after), columns=empty.columns)
    entry = STAGED if target.replace else ENTRY
    entries: Entries = {entry: sampled.encode()}
    return entries | tracking.finish(
        finder, layout, {**stored, entry: sampled.encode()}, False, read=read
    )


def after_changes(
    finder: SampleFinder,
    layout: TargetLayout,
    stored: Mapping[str, bytes],
    noted: Sequence[Address],
    work: TableName,
    whole: bool,
) -> Entries:
    """`work` has the `whole` table as a commit of changes will leave it, or only its new rows."""
    empty, sampled = empty_samples(finder.dialect, layout, finder.table), decode(stored.get(ENTRY))
    if sampled is None or not sampled.is_like(empty):
        if sampled and layout.target.resume:  # a repair by another key
            return {}
        sampled = empty
    wanted = list(dict.fromkeys([*sampled.addresses, *noted]))
    before = finder.read(empty, wanted)
    if sampled.loss(before, bool(sampled.columns) and sampled.columns == empty.columns):
        return {}  # later rows must not hide that earlier ones are lost
    coming = replace(finder, table=replace(finder.table, name=work))
    after = {**({} if whole else before), **coming.read(empty, wanted)}
    sampled = _committed(layout, sampled, noted, before, after)
    return {ENTRY: replace(sampled, columns=empty.columns, rows=None).encode()}


def _committed(
    layout: TargetLayout, sampled: SampleSet, noted: Sequence[Address], before: Found, after: Found
) -> SampleSet:
    changed = [at for at in noted if before.get(at) != after.get(at)]
    samples = [Sample(at, after.get(at), new=at not in before) for at in changed]
    sampled = sampled.updated([*sampled.addresses, *noted], before, after)
    sampled = sampled.with_unchanged([at for at in noted if at not in changed], after)
    return sampled.adding(Commit(secrets.token_hex(4), run_of(layout), tuple(samples)))
