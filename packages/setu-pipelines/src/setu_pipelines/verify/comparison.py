"""One stream against its target."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

import setu
import setu.host
from setu_pipelines.compare.columns import Columns, matching_column
from setu_pipelines.compare.targets import Target
from setu_pipelines.verify.findings import MOST_FINDINGS, Differences, Finding, Refused, RowMatcher
from setu_pipelines.verify.ranges import Narrowed, narrow
from setu_pipelines.verify.results import Sample, StreamResult, VerifyProgress, VerifyRequest
from setu_pipelines.verify.slices import Slice
from setu_pipelines.verify.target_history import TargetHistory
from setu_pipelines.verify.unmatched import UnmatchedRows

_RECHECKS = 3
_Tables = Generator[tuple[int, pa.Table], None, None]


class Comparison:
    counts_rejects = True

    def __init__(
        self,
        expected: setu.host.ExpectedRows,
        target: Target,
        request: VerifyRequest,
        refused: Refused,
        history: TargetHistory,
    ) -> None:
        self.expected, self.target, self.request = expected, target, request
        self.plan = plan = expected.plan
        self.history = history
        self.refused = refused
        shape, theirs = plan.target, target.stream
        key = shape.key or _borrowed_key(shape, theirs)
        key = tuple(name for name in key if name in shape.schema.names)
        ignored = {*request.ignore, *(child.lists[0] for child in plan.children)}
        compared = pa.schema(f for f in shape.schema if f.name in key or f.name not in ignored)
        self.columns = Columns(compared, theirs.schema, key, expected.sink.spec.respells)
        self._hidden = {n for n, of in plan.lineage.items() if plan.sensitive & set(of.sources)}
        paired = {self.columns.pairs[name].theirs for name in key}
        self.enforced = bool(theirs.key) and set(theirs.key) <= paired
        """The target itself holds at most one row for each key."""
        mode = expected.options.mode
        by_key = mode in setu.KEYED_MODES and (history.mode is None or set(history.key) == set(key))
        # Only then may a source row be absent because another has its key.
        upserted = by_key if history.mode else (by_key and not theirs.key) or self.enforced
        upserted &= mode in (None, *setu.KEYED_MODES) and "upsert" in expected.sink.spec.modes
        upserted |= by_key and bool(target.valid_to)
        self.one_per_key = bool(key) and upserted and not expected.unique
        self._narrowed = Narrowed([None])
        self._unreadable = 0
        self.keys_unknown = self.repeats = False
        self.unconverted = 0
        """Source rows that cannot be read or converted."""
        self._examples: list[Sample] = []

    @property
    def leaves_out(self) -> list[str]:
        """Source columns that the target has, and that the rows compared do not."""
        ours, theirs = self.plan.target.schema.names, self.target.stream.schema.names
        read = {name for of in self.plan.lineage.values() for name in of.sources}
        unread = (name for name in self.plan.source.schema.names if name not in {*read, *ours})
        return [name for name in unread if matching_column(name, ours, theirs)]

    def run(self) -> Differences:
        """Compare everything, then look again at what differs."""
        plan, columns = self.plan, self.columns
        result = StreamResult(
            stream=plan.source.qualified_name, target=plan.location, key=columns.key
        )
        self.request.progress(VerifyProgress(result.stream, "comparing"))
        if plan.new_files:  # such as of files that were loaded, and are gone
            result.notices += (each for each in plan.source.warnings if each.startswith("files: "))
        if narrowed := narrow(self.expected, self.target, columns, self.request.pause):
            self._narrowed, result.method = narrowed, "hashed"
            result.rows_source = result.rows_target = narrowed.equal
        differences = self._new_count(result)
        for finding in self._findings(result):
            differences.add(finding)
        if self.target.source is None:
            result.notices.append(f"{plan.location} does not exist")
        elif plan.source.type != "file" and differences.findings is None:
            result.notices.append("there are too many differences to check each again")
        elif plan.source.type != "file" and differences.findings:
            differences = self._rechecked(differences.findings, result)
        differences.add_set_aside(self.unconverted, self._examples)
        result = differences.result
        if self._unreadable:
            result.extra += self._unreadable
            result.remaining += self._unreadable
            result.notices.append(f"{self._unreadable:,} of the extra rows cannot be read")
        absent = [name for name, pair in columns.pairs.items() if pair.theirs is None]
        if absent and result.differences and result.rows_target:
            result.notices.append(f"the target has no column {', '.join(absent)}")
        return differences

    def _new_count(self, result: StreamResult) -> Differences:
        fresh = replace(result, missing=0, extra=0, different=0, set_aside=0, remaining=0)
        fresh = replace(fresh, columns={}, samples=[]) if result.differences else result
        return Differences(fresh, self.columns, self._hidden, self.request.samples)

    def _rechecked(self, suspects: dict[str, Finding], result: StreamResult) -> Differences:
        """A difference stands if it is still there, and the target's row has not moved since."""
        differences = self._new_count(result)
        for _ in range(_RECHECKS):
            self.request.pause(self.request.settle_seconds)
            moving = {}
            for finding in self._findings(StreamResult(stream="", target=""), suspects):
                if finding.theirs == suspects[finding.key].theirs:
                    differences.add(finding)
                else:
                    moving[finding.key] = finding
            if not (suspects := moving):
                break
        if suspects:
            differences.result.changing = len(suspects)
            differences.result.notices.append(
                "the changing rows were written at each look, so are unproved"
            )
        return differences

    def our_rows(self, keys: Collection[str], **which: bool) -> Iterator[pa.RecordBatch]:
        """The source's rows with these keys, as they are now. `which` is passed to `read`."""
        wanted = pa.array(keys, pa.string())
        for position in self._narrowed.ranges:
            with closing(self.expected.read(position, **which)) as batches:
                for batch in batches:
                    self.request.pause()
                    if len(data := self._only(batch.data, True, wanted)):
                        yield data

    def _only(self, data: pa.RecordBatch, ours: bool, keys: pa.Array | None) -> pa.RecordBatch:
        return data if keys is None else data.filter(pc.is_in(self.columns.keys(data, ours), keys))

    def _findings(
        self, result: StreamResult, keys: Collection[str] | None = None
    ) -> Iterator[Finding]:
        examples = MOST_FINDINGS if self.request.listed else self.request.samples
        matcher = RowMatcher(self.plan, self.columns, self.refused, self.one_per_key, examples)
        source = self.plan.source
        phase: Literal["comparing", "checking again"] = "checking again" if keys else "comparing"
        begun = VerifyProgress(source.qualified_name, phase, 0, source.estimated_rows)
        wanted = None if keys is None else pa.array(keys, pa.string())
        self._unreadable = 0
        with (
            UnmatchedRows(self.one_per_key) as unmatched,
            Slice(self.expected, self.request.sliced) as part,
        ):

            def ours() -> _Tables:
                for position in self._narrowed.ranges:
                    with closing(self.expected.read(position)) as batches:
                        for batch in batches:
                            matcher.add_rejects(batch.rejected)
                            result.rows_source += (
                                len(batch) + len(batch.rejected) * self.counts_rejects
                            )
                            yield len(batch), self._table(batch.data, True, wanted)

            def theirs() -> _Tables:
                for position in self._narrowed.ranges:
                    with closing(self.target.read(position)) as batches:
                        for batch in batches:
                            self._unreadable += len(batch.rejected)
                            data = part.inside(batch.data, self.columns)
                            result.rows_target += len(data)
                            yield len(data), self._table(data, False, wanted)

            for table in _interleaved(ours(), theirs()):
                self.request.pause()
                self.request.progress(replace(begun, rows=result.rows_source))
                unmatched.add(table)
            for group in unmatched.groups():
                self.request.pause()
                for finding in matcher.findings(group):
                    if not finding.ours and (part.limited or self._is_blank(finding)):
                        result.rows_target -= sum(finding.theirs.values())
                        part.outside += sum(finding.theirs.values()) * part.limited
                    else:
                        yield finding
        if self.counts_rejects:
            result.quarantined = matcher.quarantined
            self.unconverted, self._examples = matcher.set_aside, matcher.examples
        self.repeats |= bool(matcher.superseded)
        self.keys_unknown |= matcher.keys_unknown
        if matcher.superseded:
            result.notices.append(
                f"{matcher.superseded:,} source rows give way to one with their key"
            )
        if part.outside:
            result.notices.append(f"{part.outside:,} target rows are outside --where or --limit")

    def _is_blank(self, finding: Finding) -> bool:
        """An empty line in a file is a row of NULLs only where the source has one."""
        values = (v for row in finding.theirs for v in self.columns.values(row).values())
        return self.target.stream.type == "file" and all(value is None for value in values)

    def _table(self, data: pa.RecordBatch, ours: bool, keys: pa.Array | None) -> pa.Table:
        data = self._only(data, ours, keys)
        table = {"row": self.columns.rows(data, ours), "n": pa.repeat(1 if ours else -1, len(data))}
        if self.one_per_key:
            cursor = self.expected.cursor
            kind = self.plan.target.schema.field(cursor).type if cursor else pa.int8()
            rank = setu.fit(data[cursor] if cursor and ours else pa.nulls(len(data)), kind)[0]
            table |= {"known": rank.is_valid(), "rank": rank}
        return pa.table(table)


def _borrowed_key(ours: setu.Stream, theirs: setu.Stream) -> tuple[str, ...]:
    """The target's own key, if the source has its columns."""
    key = [matching_column(name, theirs.schema.names, ours.schema.names) for name in theirs.key]
    return tuple(filter(None, key)) if all(key) else ()


def _interleaved(*sides: _Tables) -> Iterator[pa.Table]:
    """Each side is read ahead on a thread of its own, and the one that is behind goes next."""
    with ExitStack() as stack:
        pools = {side: stack.enter_context(ThreadPoolExecutor(1, "setu-verify")) for side in sides}
        coming = {side: pools[side].submit(next, side, None) for side in sides}
        rows = dict.fromkeys(sides, 0)
        for side in sides:
            stack.callback(pools[side].submit, side.close)
        while coming:
            side = min(coming, key=rows.__getitem__)
            if (item := coming.pop(side).result()) is not None:
                coming[side] = pools[side].submit(next, side, None)
                rows[side] += item[0]
                yield item[1]
