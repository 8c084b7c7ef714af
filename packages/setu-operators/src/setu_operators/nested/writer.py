"""Writing documents to a parent table and its children: each lands whole, or not at all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_operators.columns import key_text
from setu_operators.nested.tables import Family, Rows


@dataclass(frozen=True)
class Tables:
    """One target of the runner's, as the sink's."""

    parent: setu.Target
    children: Sequence[setu.Target] = ()
    family: Family | None = None


class NestedWriter:
    """With `apart`, each table has a writer, and the parent commits last, with the checkpoint."""

    def __init__(
        self, sink: setu.Sink, request: setu.WriteRequest, tables: Sequence[Tables], apart: bool
    ) -> None:
        self._tables = {each.parent.stream.qualified_name: each for each in tables}
        children = [child for each in tables for child in each.children]
        own = tuple(each.parent for each in tables) + (() if apart else tuple(children))
        self._writers: dict[str, tuple[setu.Target, setu.Committer]] = {}
        self._apart = apart
        with ExitStack() as stack:

            def opened(*targets: setu.Target) -> setu.Committer:
                writer = sink.open(replace(request, targets=targets))
                stack.callback(writer.close)
                return cast(setu.Committer, writer)

            self._main = opened(*own)
            for child in children if apart else ():
                self._writers[child.stream.qualified_name] = child, opened(child)
            self.close = stack.pop_all().close
        self._settler = self._main if isinstance(self._main, setu.SettlingWriter) else None
        self._held: list[str] = []
        """The table of each batch that waits for `settle`."""

    def write(self, batch: setu.Batch) -> setu.Written:
        tables = self._tables[batch.stream or next(iter(self._tables))]
        if tables.family is None:
            return self._send(tables.parent, batch)
        refused = [
            replace(each, index=start + each.index)
            for start, piece in _pieces(batch, tables.parent)
            for each in self._write(tables, tables.family, piece)
        ]
        return setu.Written(len(batch) - len(refused), refused)

    def _write(self, tables: Tables, family: Family, batch: setu.Batch) -> list[setu.Refusal]:
        parents, every = family.parent_rows(batch.data), pa.arange(0, len(batch))
        keys = family.keys(parents)
        children = list(zip(tables.children, family.child_rows(batch.data, keys), strict=True))
        names = [each.stream.qualified_name for each in (tables.parent, *tables.children)]
        checker = self._main if children and not self._writers else None
        reasons: dict[int, list[str]] | None = None
        while True:
            undo = checker.mark(names) if isinstance(checker, setu.RowChecker) else None
            if reasons is None:
                reasons = {} if undo else self._misfits(children)
            tried = _without(every, reasons)
            own = _taken(replace(batch, data=parents), tried)
            refused = self._send(tables.parent, own).refused if len(own) else ()
            lost = {tried[each.index].as_py(): list(each.reasons) for each in refused}
            bad = self._write_children(tables.parent, children, keys, _without(tried, lost), batch)
            if not bad:
                reasons |= lost
                return [setu.Refusal(n, tuple(dict.fromkeys(reasons[n]))) for n in sorted(reasons)]
            if undo is None:
                raise _half_written(next(iter(bad.values())))
            undo()
            reasons |= bad

    def _write_children(
        self,
        parent: setu.Target,
        children: Sequence[tuple[setu.Target, Rows]],
        keys: pa.RecordBatch,
        landed: pa.Array,
        batch: setu.Batch,
    ) -> dict[int, list[str]]:
        """Those of the documents that have `landed`. Returns the refusals, by document."""
        keyed, reasons = parent.mode in setu.KEYED_MODES, defaultdict[int, list[str]](list)
        if keyed and not parent.unique:
            landed = _last_of_each(keys.take(landed), landed)
        for target, rows in children if len(landed) else ():
            rows = rows if len(landed) == len(batch) else rows.of(landed)
            made = _child_batch(target, rows.data, keys.take(landed) if keyed else None, batch)
            for each in self._send(target, made).refused if len(made) or keyed else ():
                reasons[rows.origin[each.index].as_py()] += _in_table(target.stream.name, each)
        return reasons

    def _misfits(self, children: Sequence[tuple[setu.Target, Rows]]) -> defaultdict[int, list[str]]:
        """By document, why a child table would refuse one of its rows."""
        reasons = defaultdict[int, list[str]](list)
        for target, rows in children:
            writer, name = self._writer(target), target.stream.qualified_name
            if isinstance(writer, setu.RowChecker) and len(rows.data):
                for each in writer.check(setu.Batch(rows.data, stream=name)):
                    reasons[rows.origin[each.index].as_py()] += _in_table(target.stream.name, each)
        return reasons

    def _writer(self, target: setu.Target) -> setu.Committer:
        return self._writers.get(target.stream.qualified_name, (target, self._main))[1]

    def _send(self, target: setu.Target, batch: setu.Batch) -> setu.Written:
        """A writer of one table may tell a copy's rows from changes by their having no name."""
        name = target.stream.qualified_name
        if self._settler and name in self._settler.held_streams():
            self._held.append(name)
        unnamed = self._apart and batch.stream is None
        return self._writer(target).write(batch if unnamed else replace(batch, stream=name))

    def commit(self, checkpoint: setu.Checkpoint | None) -> None:
        for target, writer in self._writers.values():
            writer.commit(own_checkpoint(target))
        self._main.commit(checkpoint)

    def held_streams(self) -> Collection[str]:
        """Not those with children, whose documents cannot be refused once a part is taken."""
        held = self._settler.held_streams() if self._settler else ()
        return [name for name, each in self._tables.items() if name in held and not each.children]

    def cascade(self, cascade: setu.Cascade) -> None:
        cast(setu.SettlingWriter, self._settler).cascade(cascade)

    def settle(self, discard: Collection[str]) -> Mapping[int, Sequence[setu.Refusal]]:
        below = [c.stream.qualified_name for name in discard for c in self._tables[name].children]
        refused = self._settler.settle([*discard, *below]) if self._settler else {}
        held, self._held, plain = self._held, [], self.held_streams()
        for number in (number for number in refused if held[number] not in plain):
            raise _half_written(_in_table(held[number], refused[number][0]))
        numbers = (number for number, name in enumerate(held) if name in plain)
        return {outer: refused[inner] for outer, inner in enumerate(numbers) if inner in refused}


def own_checkpoint(target: setu.Target) -> setu.Checkpoint | None:
    """A child table has no progress of its own to store, but its writes are fenced."""
    return None if target.token is None else setu.Checkpoint(target.scope, target.token, {})


def _in_table(table: str, refusal: setu.Refusal) -> list[str]:
    return [f"{table}: {reason}" for reason in refusal.reasons]


def _half_written(reasons: Sequence[str]) -> setu.FatalError:
    return setu.FatalError(
        f"a row was refused ({reasons[0]}) when the rest of its document had been written, so "
        "nothing since the last commit is kept; mend that document or the table, or reject it "
        "with a validate step, and give the same command again"
    )


def _pieces(batch: setu.Batch, target: setu.Target) -> Iterator[tuple[int, setu.Batch]]:
    """A truncate goes alone. In a history, so does each of the source's commits."""
    starts = {0, len(batch)}
    if batch.operations is not None and len(batch) > 1:
        truncates = pc.indices_nonzero(pc.equal(batch.operations, setu.Operation.TRUNCATE.value))
        starts.update(place + after for place in truncates.to_pylist() for after in (0, 1))
        if target.mode == "scd2" and (times := batch.log_times) is not None:
            moved = pc.indices_nonzero(pc.not_equal(times[1:], times[:-1]))
            starts.update(place + 1 for place in moved.to_pylist())
    for start, end in pairwise(sorted(starts)):
        yield start, _taken(batch, pa.arange(start, end))


def _taken(batch: setu.Batch, rows: pa.Array) -> setu.Batch:
    if len(rows) == len(batch):
        return batch
    names = "data", "operations", "log_positions", "log_times"
    kept = {name: each.take(rows) for name in names if (each := getattr(batch, name)) is not None}
    return replace(batch, **kept)


def _without(rows: pa.Array, gone: Collection[int]) -> pa.Array:
    return (
        rows.filter(pc.invert(pc.is_in(rows, pa.array(list(gone), pa.int64())))) if gone else rows
    )


def _last_of_each(keys: pa.RecordBatch, rows: pa.Array) -> pa.Array:
    table = pa.table({"key": key_text(keys.columns, keys.schema), "row": rows})
    last = table.group_by("key", use_threads=False).aggregate([("row", "max")])
    return rows if len(last) == len(rows) else last["row_max"].combine_chunks().sort()


def _child_batch(
    target: setu.Target, data: pa.RecordBatch, parents: pa.RecordBatch | None, whole: setu.Batch
) -> setu.Batch:
    """The rows that take the place of all that `parents` have."""
    if not target.changes or whole.operations is None:
        return setu.Batch(data, stream=whole.stream, parents=parents)
    operation = setu.Operation.UPDATE
    if whole.operations[0].as_py() == setu.Operation.TRUNCATE:
        operation, data, parents = setu.Operation.TRUNCATE, data.take(pa.nulls(1, "int64")), None
    at = None if whole.log_times is None else whole.log_times[-1]
    return setu.Batch(
        data,
        stream=whole.stream,
        operations=pa.repeat(pa.scalar(operation.value, pa.int8()), len(data)),
        log_times=None if at is None else pa.repeat(at, len(data)),
        parents=parents,
        parents_at=None if at is None else at.as_py(),
    )
