"""Comparing a target's child tables, and turning what differs there into documents to repair.

A child table is compared by its parent's key, so each finding is about one document.
"""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc

import setu
import setu.host
from setu_pipelines.compare.targets import TargetReader
from setu_pipelines.verify.comparison import Comparison
from setu_pipelines.verify.findings import Differences, Finding
from setu_pipelines.verify.results import StreamResult


class _ChildRows:
    """Stands in for `ExpectedRows`. `winners` numbers the documents that count, if not all do."""

    plain, unique, cursor = False, True, None

    def __init__(
        self, parent: setu.host.ExpectedRows, child: setu.ChildTable, winners: pa.Array | None
    ) -> None:
        self._parent, self._winners, whole = parent, winners, parent.plan
        self.splitter = cast(setu.TableSplitter, parent.sink.capability(setu.TableSplitter))
        names = child.stream.schema.names
        lineage = dict.fromkeys(names, replace(whole.lineage[child.lists[0]], unchanged=False))
        lineage |= {
            own: whole.lineage[of] for own, of in zip(names, whole.target.key, strict=False)
        }
        target = replace(child.stream, key=tuple(names[: len(whole.target.key) or 1]))
        source = replace(whole.source, name=".".join([whole.source.name, *child.lists]))
        self.plan = replace(
            whole,
            source=source,
            target=target,
            location=child.plan.name,
            lineage=lineage,
            children=(),
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parent, name)

    def read(self, position: setu.Position | None) -> Generator[setu.Batch, None, None]:
        whole, name, start = self._parent.plan.target, self.plan.target.name, 0
        with closing(self._parent.read(position)) as batches:
            for batch in batches:
                data, numbers = batch.data, pa.arange(start, start := start + len(batch))
                if self._winners is not None:
                    data = data.filter(pc.is_in(numbers, self._winners))
                yield replace(batch, data=self.splitter.child_rows(whole, data, name))


class _ChildComparison(Comparison):
    counts_rejects = False
    inside: Collection[str] | None = None
    """With `--where` or `--limit`, the keys of the documents that are compared."""

    def _table(self, data: pa.RecordBatch, ours: bool, keys: pa.Array | None) -> pa.Table:
        splitter = cast(_ChildRows, self.expected).splitter
        return super()._table(data if ours else splitter.comparable(data), ours, keys)

    def _findings(
        self, result: StreamResult, keys: Collection[str] | None = None
    ) -> Iterator[Finding]:
        for finding in super()._findings(result, keys):
            if self.inside is None or finding.ours or finding.key in self.inside:
                yield finding
            else:
                result.rows_target -= sum(finding.theirs.values())


def compare_children(parent: Comparison, targets: TargetReader) -> list[Differences]:
    """After the parent's own comparison, whose read has found every list."""
    expected, request, found = parent.expected, parent.request, []
    children = expected.children()
    documents = _documents(parent) if children and (parent.repeats or request.sliced) else None
    winners = _winners(documents) if documents and parent.repeats else None
    for child in children:
        rows = cast(setu.host.ExpectedRows, _ChildRows(expected, child, winners))
        target = targets.open(rows, child.plan.identity is not None)
        whole = replace(request, sliced=False)
        comparison = _ChildComparison(rows, target, whole, parent.refused, parent.history)
        if request.sliced:
            comparison.inside = set(documents["key"].to_pylist()) if documents else ()
        found.append(comparison.run())
    return found


def _documents(parent: Comparison) -> pa.Table | None:
    """Each one's key, and its cursor, in the order of a read."""
    cursor, pieces = parent.expected.cursor, []
    with closing(parent.expected.read()) as batches:
        for data in (batch.data for batch in batches):
            kind = parent.plan.target.schema.field(cursor).type if cursor else pa.int8()
            rank = setu.fit(data[cursor] if cursor else pa.nulls(len(data)), kind)[0]
            pieces.append(pa.table({"key": parent.columns.keys(data, True), "rank": rank}))
    return pa.concat_tables(pieces) if pieces else None


def _winners(documents: pa.Table) -> pa.Array:
    """Of those with one key, the highest cursor wins, and then the last."""
    numbered = documents.append_column("row", pa.arange(0, len(documents)))
    known = numbered.append_column("known", documents["rank"].is_valid())
    ordered = known.sort_by([(name, "ascending") for name in ("known", "rank", "row")])
    last = ordered.group_by("key", use_threads=False).aggregate([("row", "last")])
    return last["row_last"].combine_chunks()


def as_documents(parent: Comparison, own: Differences, below: Sequence[Differences]) -> Differences:
    """The parent's differences, with every document whose children differ."""
    if not any(each.result.differences for each in below):
        return own
    merged = copy(own)
    merged.result = result = replace(own.result)
    if own.findings is None or any(each.findings is None for each in below):
        merged.findings, result.different = None, result.different + 1
        return merged
    keys = {key for each in below for key in each.findings or ()} - own.findings.keys()
    rows = parent.our_rows(keys) if parent.columns.key else ()
    present = {key for data in rows for key in parent.columns.keys(data, True).to_pylist()}
    more = {key: Finding(key, {key: 1} if key in present else {}, {key: 1}) for key in keys}
    merged.findings = own.findings | more
    result.different += len(present)
    result.extra += len(keys - present)
    return merged
