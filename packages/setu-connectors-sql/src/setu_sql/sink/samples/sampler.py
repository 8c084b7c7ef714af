"""Choosing which of a writer's rows to keep as samples."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from setu_sql.schema import Column
from setu_sql.sink.layout import TargetLayout
from setu_sql.sink.samples.finder import addresses
from setu_sql.sink.samples.model import Address, Commit, Found, Sample, SampleSet

Change = Literal["insert", "update", "delete", "none"]
_KEPT: Mapping[Change, int] = {"insert": 5, "update": 4, "delete": 4, "none": 3}


def run_of(layout: TargetLayout) -> str:
    return "" if layout.target.changes else layout.target.started_at.isoformat()


class Sampler:
    """Takes a commit's last rows, and its newest by each column that could tell a row's age."""

    def __init__(
        self, layout: TargetLayout, empty: SampleSet, matched: Mapping[str, Column]
    ) -> None:
        self._layout, self._empty = layout, empty
        schema = layout.target.stream.schema
        times = [f.name for f in schema if pa.types.is_temporal(f.type)]
        ages = dict.fromkeys([layout.target.recency or "", *times])
        written = (matched[name] for name in ages if name in matched)
        self.ages = [column.name for column in written if not column.computed][:3]
        self._last: dict[Change, list[Address]] = {}
        self._newest: dict[str, tuple[Any, Address]] = {}
        self._repeated: set[Address] = set()
        self._own: set[str] = set()
        self._best: dict[str, tuple[Any, str]] = {}
        """The commit that holds the writer's newest row, by each column."""

    @property
    def addresses(self) -> list[Address]:
        newest = (at for _, at in self._newest.values())
        return list(dict.fromkeys([*newest, *(at for each in self._last.values() for at in each)]))

    def newest(self, rows: pa.RecordBatch) -> dict[str, int]:
        """The place of the row with the highest value, by column."""
        places = {}
        for name in self.ages:
            kind = rows[name].type
            if pa.types.is_primitive(kind) or kind == pa.string():
                array = rows[name].view(pa.int64()) if pa.types.is_duration(kind) else rows[name]
                if not pa.types.is_interval(kind):
                    places[name] = pc.index(array, pc.max(array)).as_py()
        return {name: place for name, place in places.items() if place >= 0}

    def note(self, change: Change, rows: pa.RecordBatch) -> None:
        """`rows` are prepared, and the target took them."""
        if not (rows.num_rows and self._empty.locator):
            return
        count, newest = _KEPT[change], self.newest(rows) if change == "insert" else {}
        step = max(1, rows.num_rows // count)
        places = [*range(rows.num_rows - 1, -1, -step)[:count], *newest.values()]
        names = dict.fromkeys([*(term.name for term in self._empty.locator), *newest])
        chosen = rows.select(list(names)).take(places)
        found = addresses(self._empty, chosen)
        self._repeated.update(set(self.addresses).intersection(found))
        last = [*filter(None, found[: len(places) - len(newest)]), *self._last.get(change, ())]
        self._last[change] = list(dict.fromkeys(last))[:count]
        for place, name in enumerate(newest, len(places) - len(newest)):
            value, at = _order(chosen[name][place]), found[place]
            if at and _is_newer(value, self._newest.get(name)):
                self._newest[name] = value, at

    def mark(self) -> Callable[[], None]:
        """Returns a function that forgets what is noted from now on."""
        noted = dict(self._last), dict(self._newest), set(self._repeated)

        def forget() -> None:
            self._last, self._newest, self._repeated = noted

        return forget

    def commit(self, sampled: SampleSet, found: Found | None) -> SampleSet:
        """Add what was noted since the last call. `found` is None if it was not read back."""
        newest = [at for _, at in self._newest.values()]
        inserts = [*newest, *self._last.get("insert", ())]
        samples: dict[Address, Sample] = {}

        def add(noted: Iterable[Address], new: bool) -> None:
            for at in noted:
                digest = "" if found is None else found.get(at)
                again = sampled.keyed and at in self._repeated
                samples.setdefault(at, Sample(at, digest, new, again, at in newest))

        add(inserts, new=True)
        add([*self._last.get("update", ()), *self._last.get("delete", ())], new=False)
        if found is not None:
            sampled = sampled.with_unchanged(self._last.get("none", ()), found)
        commit = Commit(secrets.token_hex(4), run_of(self._layout), tuple(samples.values()))
        if samples and not self._layout.target.changes:
            sampled = replace(sampled, commits=self._outdating(commit, sampled.commits))
        self._last, self._newest, self._repeated = {}, {}, set()
        return sampled.adding(commit)

    def _outdating(self, commit: Commit, earlier: Sequence[Commit]) -> tuple[Commit, ...]:
        """Of its own commits, a writer keeps the last and those with its newest rows."""
        self._own.add(commit.id)
        if commit.inserts:
            self._best[""] = 0, commit.id
        for name, (value, _) in self._newest.items():
            if _is_newer(value, self._best.get(name)):
                self._best[name] = value, commit.id
        self._own &= {commit.id, *(each.id for each in earlier)}
        outdated = self._own - {id for _, id in self._best.values()}
        return tuple(each for each in earlier if each.id not in outdated)


def _order(value: pa.Scalar) -> Any:
    """Python has no datetime for every one of Arrow's."""
    return value.value if pa.types.is_temporal(value.type) else value.as_py()


def _is_newer(value: Any, best: tuple[Any, object] | None) -> bool:
    return best is None or type(value) is not type(best[0]) or value >= best[0]
