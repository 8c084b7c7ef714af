"""One batch on its way through a chain, with every row traced to the source row it came from."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from setu.record.columns import is_text_fallback
from setu.record.display import show_values
from setu.record.fit import fit_batch, kept_rows
from setu.record.model import Batch, Refusal, Rejected, Stream
from setu.record.text import text_rows
from setu.registry.configured import translated
from setu.spi.config import MASK, redact
from setu.spi.errors import FatalError, SetuError
from setu.spi.operator import Flusher
from setu.transform.chain import Chain, Stage

_LOCATORS = "file", "line"


class SchemaChange(SetuError):
    """The stream must be planned again as `wider` before a batch can be written."""

    def __init__(self, wider: Stream) -> None:
        super().__init__("the schema changed")
        self.wider = wider


def masked(data: pa.RecordBatch, columns: Collection[str]) -> pa.RecordBatch:
    for index, name in enumerate(data.schema.names):
        if name in columns:
            data = data.set_column(index, name, pc.if_else(data[index].is_valid(), MASK, None))
    return data


def _inside(document: str) -> set[str]:
    """The scalars in some JSON, any of which may have become a column's value."""
    scalars = re.findall(r'"((?:[^"\\]|\\.)+)"(\s*:)?|(-?\d[\d.]*)', document)
    texts = {text or number for text, is_key, number in scalars if not is_key}
    with suppress(ValueError):
        texts |= {json.loads(f'"{text}"') for text in texts if "\\" in text}
    return texts


@dataclass
class Rows:
    """Rows at some stage. `origin` has each one's index in `source`; flushed rows have neither."""

    data: pa.RecordBatch
    source: pa.RecordBatch | None
    origin: pa.Array | None
    hidden: Collection[str]
    """Columns of `source` to mask or, without one, of `data`."""
    traced: dict[int, Rejected] = field(default_factory=dict)
    untraced: list[Rejected] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    operations: pa.Array | None = None
    parents: pa.Array | None = None
    """The indices in `source` of the rows that reached a step that makes several of each."""
    chain: Chain | None = None
    """Its steps may hide a value for what is inside it."""

    def shown_source(self) -> pa.RecordBatch:
        """The source row behind each row, less what is sensitive."""
        assert self.source is not None
        source, hidden = self.source.take(self.origin), set(self.hidden)
        if self.chain and self.chain.hides_values:
            hidden |= self.chain.revealing(text_rows(source))
        return masked(source, hidden)

    @property
    def rejects(self) -> list[Rejected]:
        return [*self.untraced, *(self.traced[index] for index in sorted(self.traced))]

    def origins(self) -> pa.Array:
        return pa.arange(0, self.data.num_rows) if self.origin is None else self.origin

    def advance(self, data: pa.RecordBatch, taken: pa.Array | None) -> None:
        self.data = data
        if taken is not None and self.origin is not None:
            self.origin = self.origin.take(taken)

    def remove(self, stage: str, refused: Sequence[Refusal]) -> None:
        """Move the refused rows from `data` to the rejects."""
        if refused:
            self.reject(stage, refused)
            kept = kept_rows(len(self.data), list(refused))
            self.advance(self.data.take(kept), kept)

    def reject(self, stage: str, refused: Sequence[Refusal]) -> None:
        """Record refusals of `data`'s rows; the rows themselves go with `advance`."""
        if not refused:
            return
        indices = pa.array([refusal.index for refusal in refused], pa.int64())
        raw, origins = self.source is None, self.origins().take(indices)
        taken = (self.data if self.source is None else self.source).take(origins)
        shown = [show_values(taken[name]) for name in self.hidden if name in taken.schema.names]
        rows = zip(refused, origins.to_pylist(), text_rows(taken), *shown, strict=True)
        for refusal, origin, row, *forms in rows:
            hidden = {*self.hidden, *(self.chain.revealing([row]) if self.chain else ())}
            secrets = {name: value for name in hidden if (value := row.get(name))}
            quoted = {*forms} - {"NULL"} | {*secrets.values()}
            if self.chain and self.chain.output.shape is not None:
                quoted.update(*map(_inside, secrets.values()))
            reasons = tuple(redact(reason, quoted) for reason in refusal.reasons)
            reject = Rejected(row | dict.fromkeys(secrets, MASK), reasons, stage, raw)
            if raw:
                self.untraced.append(reject)
            elif earlier := self.traced.get(origin):
                merged = tuple(dict.fromkeys(earlier.reasons + reasons))
                self.traced[origin] = replace(earlier, reasons=merged)
            else:
                self.traced[origin] = reject


class Transformer:
    """Takes source batches to target rows. `watch` sees the rows after each stage."""

    def __init__(
        self,
        chain: Chain,
        target: Stream,
        accepts_text_fallback: bool = False,
        watch: Callable[[str, pa.RecordBatch], None] = lambda stage, data: None,
        stream: Stream | None = None,
    ) -> None:
        """`stream` is the whole source, where the chain reads only some of its columns."""
        self._stream = stream or chain.source
        self.chain, self._target, self._watch = chain, target, watch
        self.exhausted = False
        """A limit has been reached, so there is no need to read on."""
        self._admitted: Counter[str] = Counter()
        untouched = set(chain.source.schema.names) - chain.used
        self._may_stay_text = untouched if accepts_text_fallback and not chain.stateful else set()

    def push(self, batch: Batch) -> Rows:
        source = batch.data
        every = pa.arange(0, source.num_rows)
        rows = Rows(source, source, every, self.chain.sensitive, chain=self.chain)
        rows.untraced += map(self._hide, batch.rejected)
        as_text = [
            f.name for f in source.schema if f.name in self._may_stay_text and is_text_fallback(f)
        ]
        schema = self.chain.source.schema
        for name in as_text:  # the steps see NULLs; the text rejoins the rows after them
            index = schema.get_field_index(name)
            schema = schema.set(index, schema.field(index).with_nullable(True))
        data, refused = fit_batch(source.drop_columns(as_text) if as_text else source, schema)
        rows.reject("read", refused)
        rows.advance(data, kept_rows(source.num_rows, refused) if refused else None)
        self._watch("read", data)
        self._run(rows, self.chain.stages)
        for name, of in self.chain.lineage.items() if as_text else ():
            if of.unchanged and of.sources[0] in as_text:
                text = source.schema.field(of.sources[0]).with_name(name)
                values = source[of.sources[0]].take(rows.origin)
                rows.data = rows.data.set_column(
                    rows.data.schema.get_field_index(name), text, values
                )
        assert rows.source is not None
        rows.counts["read"] = rows.source.num_rows + len(batch.rejected)
        rows.counts["bytes"] = rows.source.get_total_buffer_size()
        return self.fit_target(rows)

    def flush(self) -> Iterator[Rows]:
        for index, stage in enumerate(self.chain.stages):
            if isinstance(stage.operator, Flusher):
                with translated(stage.step.config, "transform", self.chain.source.qualified_name):
                    for data in stage.operator.flush():
                        rows = Rows(
                            data, None, None, self.sensitive_columns(index + 1), chain=self.chain
                        )
                        rows.counts[f"{stage.name}/out"] = data.num_rows
                        self._watch(stage.name, data)
                        self._run(rows, self.chain.stages[index + 1 :])
                        yield self.fit_target(rows)

    def sensitive_columns(self, start: int, stop: int | None = None) -> set[str]:
        """The columns that hold sensitive values on their way into stages `start` to `stop`."""
        columns, found = set(self.chain.sensitive), set[str]()
        for index, stage in enumerate(self.chain.stages[:stop]):
            if index >= start:
                found |= columns
            bare = columns - set(stage.prepared.masks)
            columns = {n for n in stage.prepared.stream.schema.names if bare & set(stage.inputs(n))}
        return found | columns

    def _run(self, rows: Rows, stages: Sequence[Stage]) -> None:
        trail = [rows.origins()]
        end = None if rows.source is None else rows.source.num_rows
        for stage in stages:
            if self.chain.fan_outs and stage is self.chain.fan_outs[0]:
                rows.parents = rows.origin
            limit, before = stage.prepared.limit, self._admitted[stage.name]
            self._admitted[stage.name] += rows.data.num_rows
            if limit is not None and self._admitted[stage.name] >= limit:
                self.exhausted = True
                if rows.origin is not None:
                    last = limit - before - 1
                    end = rows.origin[last].as_py() + 1 if last >= 0 else 0
                    if rows.parents is not None:  # the last one may have lost some of its rows
                        rows.parents = rows.parents.filter(pc.less(rows.parents, end - 1))
            with translated(stage.step.config, "transform", self.chain.source.qualified_name):
                done = stage.operator.process(rows.data)
                if done.taken is None and done.data.num_rows != rows.data.num_rows:
                    raise FatalError(f"step {stage.name} changed the rows without giving `taken`")
            if done.shape is not None:
                raise SchemaChange(replace(self._stream, shape=done.shape))
            rows.reject(stage.name, done.refused)
            rows.advance(done.data, done.taken)
            self._watch(stage.name, done.data)
            trail.append(rows.origins())
        if rows.source is not None and end is not None and end < rows.source.num_rows:
            # What lies past the limit was never asked for, so it is neither read nor rejected.
            rows.source = rows.source.slice(0, end)
            rows.traced = {index: each for index, each in rows.traced.items() if index < end}
            trail = [origins.filter(pc.less(origins, end)) for origins in trail]
        for stage, into, out in zip(stages, trail, trail[1:], strict=False):
            rows.counts[f"{stage.name}/in"] += len(into)
            rows.counts[f"{stage.name}/out"] += len(out)

    def fit_target(self, rows: Rows) -> Rows:
        """Give the rows the target's schema, less those with a NULL key or no column to go to."""
        data, schema = rows.data, self._target.schema
        fallbacks = {field.name: field for field in data.schema if is_text_fallback(field)}
        for index, each in enumerate(schema):
            if own := fallbacks.get(each.name):
                schema = schema.set(index, own.with_nullable(each.nullable))
        data, refused = fit_batch(data, schema)
        rows.reject("write", refused)
        rows.advance(data, kept_rows(rows.data.num_rows, refused) if refused else None)
        if rows.traced and rows.origin is not None:
            # A source row lands whole or not at all, so that a replay cannot repeat a part of it.
            rejected = pc.is_in(rows.origin, pa.array(list(rows.traced), pa.int64()))
            whole = pc.indices_nonzero(pc.invert(rejected))
            rows.advance(rows.data.take(whole), whole)
        return rows

    def _hide(self, reject: Rejected) -> Rejected:
        """A line that did not parse may hold a sensitive value anywhere."""
        if not (self.chain.sensitive or self.chain.hides_values):
            return reject
        safe = {*self.chain.source.schema.names, *_LOCATORS} - self.chain.sensitive
        safe -= self.chain.revealing([reject.row])
        secrets = {name: value for name, value in reject.row.items() if value and name not in safe}
        reasons = tuple(redact(reason, secrets.values()) for reason in reject.reasons)
        return replace(reject, row={**reject.row, **dict.fromkeys(secrets, MASK)}, reasons=reasons)
