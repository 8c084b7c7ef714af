"""One stream against its target."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

import setu
import setu.host
from setu_pipelines.verify.columns import Columns, counterpart
from setu_pipelines.verify.judging import Finding, Judge, Refused, Tally
from setu_pipelines.verify.leftovers import Leftovers
from setu_pipelines.verify.ranges import Narrowed, narrow
from setu_pipelines.verify.records import TargetRecord
from setu_pipelines.verify.results import Sample, StreamResult, VerifyRequest
from setu_pipelines.verify.slices import Slice
from setu_pipelines.verify.targets import Target

_LOOKS = 3
_Tables = Generator[tuple[int, pa.Table], None, None]


class Comparison:
    def __init__(
        self,
        rehearsal: setu.host.ExpectedRows,
        target: Target,
        request: VerifyRequest,
        refused: Refused,
        record: TargetRecord,
    ) -> None:
        self.rehearsal, self.target, self.request = rehearsal, target, request
        self.plan = plan = rehearsal.plan
        self.record = record
        self._refused = refused
        shape, theirs = plan.target, target.stream
        key = shape.key or _borrowed_key(shape, theirs)
        key = tuple(name for name in key if name in shape.schema.names)
        compared = pa.schema(
            f for f in shape.schema if f.name in key or f.name not in request.ignore
        )
        self.columns = Columns(compared, theirs.schema, key, rehearsal.sink.spec.respells)
        self._hidden = {n for n, of in plan.lineage.items() if plan.sensitive & set(of.sources)}
        paired = {self.columns.pairs[name].theirs for name in key}
        self.enforced = bool(theirs.key) and set(theirs.key) <= paired
        """The target itself holds at most one row for each key."""
        mode = rehearsal.options.mode
        by_key = mode in setu.KEYED_MODES and (record.mode is None or set(record.key) == set(key))
        # Only then may a source row be absent because another has its key.
        upserted = by_key if record.mode else (by_key and not theirs.key) or self.enforced
        upserted &= mode in (None, *setu.KEYED_MODES) and "upsert" in rehearsal.sink.spec.modes
        upserted |= by_key and bool(target.valid_to)
        self.one_per_key = bool(key) and upserted and not rehearsal.unique
        self._narrowed = Narrowed([None])
        self._unreadable = 0
        self.keys_unknown = False
        self.unshaped = 0
        """Source rows that cannot be read or converted."""
        self._examples: list[Sample] = []

    @property
    def leaves_out(self) -> list[str]:
        """Source columns that the target has, and that the rows compared do not."""
        ours, theirs = self.plan.target.schema.names, self.target.stream.schema.names
        read = {name for of in self.plan.lineage.values() for name in of.sources}
        unread = (name for name in self.plan.source.schema.names if name not in {*read, *ours})
        return [name for name in unread if counterpart(name, ours, theirs)]

    def run(self) -> Tally:
        """Compare everything, then look again at what differs."""
        plan, columns = self.plan, self.columns
        result = StreamResult(
            stream=plan.source.qualified_name, target=plan.location, key=columns.key
        )
        if narrowed := narrow(self.rehearsal, self.target, columns, self.request.pause):
            self._narrowed, result.method = narrowed, "hashed"
            result.rows_source = result.rows_target = narrowed.equal
        tally = self._tally(result)
        for finding in self._findings(result):
            tally.add(finding)
        if self.target.source is None:
            result.notices.append(f"{plan.location} does not exist")
        elif plan.source.type != "file" and tally.findings is None:
            result.notices.append("there are too many differences to check each again")
        elif plan.source.type != "file" and tally.findings:
            tally = self._settled(tally.findings, result)
        tally.add_set_aside(self.unshaped, self._examples)
        result = tally.result
        if self._unreadable:
            result.extra += self._unreadable
            result.remaining += self._unreadable
            result.notices.append(f"{self._unreadable:,} of the extra rows cannot be read")
        absent = [name for name, pair in columns.pairs.items() if pair.theirs is None]
        if absent and result.differences and result.rows_target:
            result.notices.append(f"the target has no column {', '.join(absent)}")
        return tally

    def _tally(self, result: StreamResult) -> Tally:
        fresh = replace(result, missing=0, extra=0, different=0, set_aside=0, remaining=0)
        fresh = replace(fresh, columns={}, samples=[]) if result.differences else result
        return Tally(fresh, self.columns, self._hidden, self.request.samples)

    def _settled(self, suspects: dict[str, Finding], result: StreamResult) -> Tally:
        """A difference stands if it is still there, and the target's row has not moved since."""
        tally = self._tally(result)
        for _ in range(_LOOKS):
            self.request.pause(self.request.settle_seconds)
            moving = {}
            for finding in self._findings(StreamResult(stream="", target=""), suspects):
                if finding.theirs == suspects[finding.key].theirs:
                    tally.add(finding)
                else:
                    moving[finding.key] = finding
            if not (suspects := moving):
                break
        if suspects:
            tally.result.changing = len(suspects)
            tally.result.notices.append(
                "the changing rows were written at each look, so are unproved"
            )
        return tally

    def our_rows(self, keys: Collection[str], **which: bool) -> Iterator[pa.RecordBatch]:
        """The source's rows with these keys, as they are now. `which` is passed to `read`."""
        wanted = pa.array(keys, pa.string())
        for position in self._narrowed.ranges:
            with closing(self.rehearsal.read(position, **which)) as batches:
                for batch in batches:
                    self.request.pause()
                    if len(data := self._only(batch.data, True, wanted)):
                        yield data

    def _only(self, data: pa.RecordBatch, ours: bool, keys: pa.Array | None) -> pa.RecordBatch:
        return data if keys is None else data.filter(pc.is_in(self.columns.keys(data, ours), keys))

    def _findings(
        self, result: StreamResult, keys: Collection[str] | None = None
    ) -> Iterator[Finding]:
        judge = Judge(
            self.plan, self.columns, self._refused, self.one_per_key, self.request.samples
        )
        wanted = None if keys is None else pa.array(keys, pa.string())
        self._unreadable = 0
        with (
            Leftovers(self.one_per_key) as leftovers,
            Slice(self.rehearsal, self.request.sliced) as part,
        ):

            def ours() -> _Tables:
                for position in self._narrowed.ranges:
                    with closing(self.rehearsal.read(position)) as batches:
                        for batch in batches:
                            judge.spare(batch.rejected)
                            result.rows_source += len(batch) + len(batch.rejected)
                            yield len(batch), self._table(batch.data, True, wanted)

            def theirs() -> _Tables:
                for position in self._narrowed.ranges:
                    with closing(self.target.read(position)) as batches:
                        for batch in batches:
                            self._unreadable += len(batch.rejected)
                            data = part.inside(batch.data, self.columns)
                            result.rows_target += len(data)
                            yield len(data), self._table(data, False, wanted)

            for table in _abreast(ours(), theirs()):
                self.request.pause()
                leftovers.add(table)
            for group in leftovers.groups():
                self.request.pause()
                for finding in judge.findings(group):
                    if not finding.ours and (part.limited or self._is_blank(finding)):
                        result.rows_target -= sum(finding.theirs.values())
                        part.outside += sum(finding.theirs.values()) * part.limited
                    else:
                        yield finding
        result.quarantined = judge.quarantined
        self.unshaped, self._examples = judge.set_aside, judge.examples
        self.keys_unknown |= judge.keys_unknown
        if judge.superseded:
            result.notices.append(
                f"{judge.superseded:,} source rows give way to one with their key"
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
            cursor = self.rehearsal.cursor
            kind = self.plan.target.schema.field(cursor).type if cursor else pa.int8()
            rank = setu.fit(data[cursor] if cursor and ours else pa.nulls(len(data)), kind)[0]
            table |= {"known": rank.is_valid(), "rank": rank}
        return pa.table(table)


def _borrowed_key(ours: setu.Stream, theirs: setu.Stream) -> tuple[str, ...]:
    """The target's own key, if the source has its columns."""
    key = [counterpart(name, theirs.schema.names, ours.schema.names) for name in theirs.key]
    return tuple(filter(None, key)) if all(key) else ()


def _abreast(*sides: _Tables) -> Iterator[pa.Table]:
    """Each side is read on a thread of its own, and the one that is behind goes next."""
    with ExitStack() as stack:
        readers = dict(enumerate(stack.enter_context(_ahead(side)) for side in sides))
        rows = dict.fromkeys(readers, 0)
        while readers:
            side = min(readers, key=rows.__getitem__)
            if (item := next(readers[side], None)) is None:
                del readers[side]
            else:
                rows[side] += item[0]
                yield item[1]


@contextmanager
def _ahead(side: _Tables) -> Iterator[_Tables]:
    with ThreadPoolExecutor(1, "setu-verify") as pool:
        first = pool.submit(lambda: next(side, None))

        def items() -> _Tables:
            coming = first
            while (item := coming.result()) is not None:
                coming = pool.submit(lambda: next(side, None))
                yield item

        try:
            yield items()
        finally:
            pool.submit(side.close)
