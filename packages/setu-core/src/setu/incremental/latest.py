"""Choosing among the source's rows with one key, where the sink is not to compare their cursors."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from setu.incremental.digests import Outcome, digests, entries, has_outcome
from setu.incremental.ledger import Ledger, NewRows
from setu.plan.model import CopyPlan
from setu.record.fit import fit
from setu.state.cursors import ordered_type
from setu.state.records import State
from setu.transform.rows import Rows


def has_repeated_parents(plan: CopyPlan) -> bool:
    """Whether several source rows may be the same parent, of which only one may give children."""
    return bool(plan.target.parent_key) and not plan.stream.key


def has_repeated_keys(plan: CopyPlan) -> bool:
    """Whether source rows with different cursors may have one key in the target."""
    own, key = plan.chain.output.key, plan.target.stream.key
    unique = bool(own) and set(own) <= set(key)
    return has_repeated_parents(plan) or not (unique or plan.target.cursor in (None, *key))


def contested_entries(
    plan: CopyPlan, ledger: Ledger, new_rows: NewRows, rows: Rows, any_key: bool
) -> pa.RecordBatch:
    """Entries for the delivered rows that a stored one, since changed or gone, may have beaten."""
    seen = new_rows.seen
    doubtful = pc.and_(has_outcome(seen, Outcome.NEW), ledger.contested(seen["cursor"]))
    cursor, a, b = seen["cursor"].filter(doubtful), 0, 0
    if len(cursor) and not (any_key or plan.chain.stateful or has_repeated_parents(plan)):
        place = pc.index_in(rows.origin, new_rows.rows.filter(doubtful))
        a, b = digests(rows.data.filter(place.is_valid()), plan.target.stream.key)
        cursor = cursor.take(place.drop_null())
    return entries(ledger.kind, len(cursor), a=a, b=b, cursor=cursor, outcome=Outcome.CONTESTED)


def latest_filter(plan: CopyPlan, ledger: Ledger | None, state: State) -> Callable[[Rows], None]:
    """What leaves only the winners among one part's rows."""
    if has_repeated_parents(plan):
        parents = LatestPerKey(plan.chain.sources(plan.target.parent_key), plan.options.cursor)
        return partial(_pick_parents, parents)
    if ledger is None or not ledger.plan.picks:
        return lambda rows: None
    keys = set[int]()
    if ledger.plan.winners_part is not None:
        seen = ledger.seen(state)
        seen = seen.filter(has_outcome(seen, Outcome.CONTESTED))
        keys = set(_numbers(seen["a"], seen["b"]))
    among = keys if keys and 0 not in keys else None
    return partial(_pick_rows, LatestPerKey(plan.target.stream.key, plan.target.cursor, among))


def _pick_rows(winners: LatestPerKey, rows: Rows) -> None:
    picked = winners.pick(rows.data)
    rows.advance(rows.data.take(picked), picked)


def _pick_parents(winners: LatestPerKey, rows: Rows) -> None:
    if rows.source is not None and rows.parents is not None:
        rows.parents = rows.parents.take(winners.pick(rows.source.take(rows.parents)))
        picked = pc.indices_nonzero(pc.is_in(rows.origin, rows.parents))
        rows.advance(rows.data.take(picked), picked)


def _numbers(a: pa.Array, b: pa.Array) -> list[int]:
    return [high << 64 | low for high, low in zip(a.to_pylist(), b.to_pylist(), strict=True)]


class LatestPerKey:
    """Lets a row pass unless an earlier one had its key and a higher cursor, so the last one wins.

    `among` has the digests of the only keys that are wanted.
    """

    def __init__(
        self, key: Sequence[str], cursor: str | None, among: Collection[int] | None = None
    ) -> None:
        self._key, self._cursor, self._among = key, cursor, among
        self._best: dict[int, Any] = {}

    def pick(self, data: pa.RecordBatch) -> pa.Array:
        """The indices of the rows that pass: at most one for each key."""
        keys = _numbers(*digests(data, self._key))
        best, picked = self._best if self._cursor else {}, {}
        for index, (key, rank) in enumerate(zip(keys, self._ranks(data), strict=True)):
            if self._among is not None and key not in self._among:
                continue
            if (rival := best.get(key)) is None or (rank is not None and rank >= rival):
                best[key], picked[key] = rank, index
        return pa.array(sorted(picked.values()), pa.int64())

    def _ranks(self, data: pa.RecordBatch) -> list[Any]:
        kind = ordered_type(data.field(self._cursor)) if self._cursor in data.schema.names else None
        if kind is None:
            return [None] * len(data)
        values = fit(data[self._cursor], kind)[0]
        values = values.view(pa.int64()) if pa.types.is_timestamp(kind) else values
        return list(values.to_pylist())
