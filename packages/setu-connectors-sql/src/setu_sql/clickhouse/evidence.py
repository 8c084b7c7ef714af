"""Samples of the rows written, in a database whose commits come before their rows have moved."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace

from setu_sql.clickhouse import catalog
from setu_sql.clickhouse.connection import Client
from setu_sql.schema import TableName
from setu_sql.sink.evidence import keeping
from setu_sql.sink.evidence.keeping import ENTRY, STAGED, Entries
from setu_sql.sink.evidence.lookups import Finder, blank
from setu_sql.sink.evidence.samples import Address, Commit, Evidence, Found, Sample
from setu_sql.sink.evidence.sampling import run_of
from setu_sql.sink.layout import Layout


def keeps_rows(client: Client, name: TableName) -> bool:
    """The other engines fold rows together in the background."""
    engines = "('MergeTree', 'ReplacingMergeTree')"
    sql = f"SELECT 1 FROM system.tables WHERE {catalog.row_of(name)} AND engine IN {engines}"
    return bool(client.run(sql))


def finish(
    finder: Finder, layout: Layout, stored: Mapping[str, bytes], work: TableName | None
) -> Entries:
    """`work` has a staged run's result: the whole table, or all the rows of each changed key."""
    target, empty = layout.target, blank(finder.dialect, layout, finder.table)
    coming = replace(finder, table=replace(finder.table, name=work or finder.table.name))
    if work is None or not layout.is_keyed:
        return keeping.finish(coming, layout, stored, discard=work is None)

    def read(evidence: Evidence, wanted: Sequence[Address]) -> Found:
        whole = target.replace or target.delete_missing
        return {**({} if whole else finder.read(evidence, wanted)), **coming.read(evidence, wanted)}

    evidence = empty if target.replace else keeping.alike(stored.get(ENTRY), empty)
    noted = keeping.alike(stored.get(STAGED), empty).closing(run_of(layout)).addresses
    wanted = list(dict.fromkeys([*evidence.addresses, *noted]))
    before, after = {} if target.replace else finder.read(empty, wanted), read(empty, wanted)
    changed = [at for at in noted if before.get(at) != after.get(at)]
    samples = [Sample(at, after.get(at), new=at not in before) for at in changed]
    evidence = replace(evidence.following(wanted, before, after), columns=empty.columns)
    evidence = evidence.standing_on([at for at in noted if at not in changed], after)
    evidence = evidence.adding(Commit(secrets.token_hex(4), run_of(layout), tuple(samples)))
    entry = STAGED if target.replace else ENTRY
    entries: Entries = {entry: evidence.encode()}
    return entries | keeping.finish(
        finder, layout, {**stored, entry: evidence.encode()}, False, read=read
    )
