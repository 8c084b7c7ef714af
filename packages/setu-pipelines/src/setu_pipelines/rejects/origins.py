"""Keeping a row that a replay rejects again with the run that rejected it first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain

import setu
from setu_pipelines.rejects.source_rows import Key, Row
from setu_pipelines.store import rejects
from setu_pipelines.store.database import Database


def inherit_origins(
    database: Database, replay_id: str, found: Sequence[rejects.Reject], rows: Mapping[int, Row]
) -> None:
    """`rows` are what the replay was given, by the id of one of `found`."""
    origins = {each.id: each.origin or each.run_id for each in found if each.id in rows}
    if len(runs := set(origins.values())) <= 1:
        if runs:
            rejects.change(database, {"run_id": replay_id}, origin=runs.pop())
        return

    @cache
    def by_values(names: tuple[str, ...]) -> dict[Key, list[str]]:
        index = defaultdict(list)
        for id, origin in origins.items():
            index[tuple(map(rows[id].get, names))].append(origin)
        return index

    heirs = defaultdict(list)
    for each in chain.from_iterable(rejects.in_chunks(database, run_id=replay_id, status="open")):
        names = tuple(name for name, value in each.row.items() if value != setu.MASK)
        alike = by_values(names).get(tuple(map(each.row.get, names)))
        heirs[alike.pop() if alike else origins[max(origins)]].append(each.id)
    for origin, ids in heirs.items():
        rejects.mark(database, ids, origin=origin)
