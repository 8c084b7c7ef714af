"""The checks for an operator."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import pyarrow as pa
import pytest

import setu
from setu_conformance.compare import canonical
from setu_conformance.spec import SpecTests
from setu_conformance.suite import each
from setu_conformance.values import Row


@dataclass(frozen=True)
class Example:
    """Options, some input rows (dicts, or Arrow for exact types), and the rows that must result."""

    options: Mapping[str, Any]
    rows: Sequence[Row] | pa.RecordBatch
    expected: Sequence[Row] | None = None
    key: tuple[str, ...] = ()

    def data(self) -> pa.RecordBatch:
        """A copy of the input that shares no memory with it."""
        data = self.rows if isinstance(self.rows, pa.RecordBatch) else setu.from_rows(self.rows)
        return data.take(pa.arange(0, len(data)))


@dataclass
class _Outcome:
    prepared: setu.Prepared
    schemas: list[pa.Schema] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    origins: list[int | None] = field(default_factory=list)
    """For each row, the input row behind it; None if it was flushed."""
    refused: dict[int, tuple[str, ...]] = field(default_factory=dict)

    def add(self, data: pa.RecordBatch, origins: Sequence[int | None]) -> None:
        assert len(origins) == len(data), "`taken` needs one input index for each output row"
        self.schemas.append(data.schema)
        self.rows += data.to_pylist()
        self.origins += origins

    def column(self, name: str) -> dict[int, list[Any]]:
        """For each input row that has output, the values that it gave."""
        values: dict[int, list[Any]] = {}
        for origin, row in zip(self.origins, self.rows, strict=True):
            if origin is not None:
                values.setdefault(origin, []).append(canonical(row[name]))
        return values

    def result(self) -> tuple[list[Any], Counter[Any], dict[int, tuple[str, ...]]]:
        """The rows in order, those that were flushed in any order, and the refusals."""
        pairs = list(zip(self.origins, map(canonical, self.rows), strict=True))
        flushed = Counter(row for origin, row in pairs if origin is None)
        return [pair for pair in pairs if pair[0] is not None], flushed, self.refused


def _every(suite: Any) -> list[str]:
    return list(suite.examples)


class OperatorTests(SpecTests):
    """Set `kind` and `examples`. If the operator can reject rows, one example must make it."""

    examples: ClassVar[Mapping[str, Example]] = {}
    _role = "operator"

    def options(self, name: str) -> Mapping[str, Any]:
        """The options of the example `name`. Override it to add what a fixture provides."""
        return self.examples[name].options

    def _operator(self, case: str) -> AbstractContextManager[setu.Operator]:
        return self.registry.step(self.kind, **self.options(case)).operator()

    def _run(self, case: str, data: pa.RecordBatch | None = None, size: int = 0) -> _Outcome:
        """One operator over `data`: whole, or in slices of `size` with empty batches between."""
        example = self.examples[case]
        data = example.data() if data is None else data
        starts = range(0, len(data), size) if size else ()
        cuts = [(start, length) for start in starts for length in (0, size)] or [(0, len(data))]
        stream = setu.Stream("input", data.schema, key=example.key)
        if self.spec.adapts_sink:  # as in planning, it is shown some rows first
            with self._operator(case) as operator:
                operator.prepare(stream)
                stream = replace(stream, shape=operator.process(example.data()).shape)
        with self._operator(case) as operator:
            outcome = _Outcome(operator.prepare(stream))
            for start, length in cuts:
                piece = data.slice(start, length)
                done = operator.process(piece)
                taken = range(len(piece)) if done.taken is None else done.taken.to_pylist()
                refused = [refusal.index for refusal in done.refused]
                assert {*taken, *refused} <= set(range(len(piece))), "an index is not in the batch"
                assert not set(taken) & set(refused), "a refused row was also taken"
                outcome.add(done.data, [start + index for index in taken])
                outcome.refused |= {start + each.index: each.reasons for each in done.refused}
            if isinstance(operator, setu.Flusher):
                assert outcome.prepared.stateful, "an operator that flushes is stateful"
                for flushed in operator.flush():
                    outcome.add(flushed, [None] * len(flushed))
        return outcome

    def test_spec_matches_capabilities(self) -> None:
        assert self.examples, "give at least one example"
        rejects = any(self._run(case).refused for case in self.examples)
        assert rejects == self.spec.rejects, "declare `rejects` if, and only if, an example does"

    @each(lambda suite: [n for n, each in suite.examples.items() if each.expected is not None])
    def test_output_is_as_expected(self, case: str) -> None:
        outcome, expected = self._run(case), list(self.examples[case].expected or ())
        order = Counter if None in outcome.origins else list
        if order(map(canonical, outcome.rows)) != order(map(canonical, expected)):
            pytest.fail(f"expected {expected}\nand got {outcome.rows}")

    @each(_every)
    def test_output_matches_the_prepared_schema(self, case: str) -> None:
        outcome = self._run(case, size=2)
        stream = outcome.prepared.stream
        for schema in outcome.schemas:
            assert [(f.name, f.type) for f in schema] == [(f.name, f.type) for f in stream.schema]
        required = [column.name for column in stream.schema if not column.nullable]
        assert not [name for name in required for row in outcome.rows if row[name] is None]
        assert set(stream.key) <= set(stream.schema.names)
        keys = {canonical([row[name] for name in stream.key]) for row in outcome.rows}
        assert not stream.key or len(keys) == len(outcome.rows), "clear a key that is not unique"

    @each(_every)
    def test_input_is_untouched(self, case: str) -> None:
        data = self.examples[case].data()
        before = data.serialize().to_pybytes()
        self._run(case, data)
        assert data.serialize().to_pybytes() == before

    @each(_every)
    def test_batch_cuts_do_not_matter(self, case: str) -> None:
        whole = self._run(case).result()
        for size in 1, 2, 3:
            assert self._run(case, size=size).result() == whole, f"in batches of {size}"

    @each(_every)
    def test_state_and_dropped_rows_are_declared(self, case: str) -> None:
        data, whole = self.examples[case].data(), self._run(case)
        prepared = whole.prepared
        if prepared.stateful or prepared.limit is not None:
            return
        dropped = set(range(len(data))) - set(whole.origins) - set(whole.refused)
        assert prepared.drops_rows or not dropped, "declare `drops_rows`, or refuse these rows"
        apart = [row for n in range(len(data)) for row in self._run(case, data.slice(n, 1)).rows]
        assert canonical(apart) == canonical(whole.rows), "it remembers rows; declare `stateful`"

    @each(lambda suite: _every(suite) if suite.spec.rejects else ())
    def test_rejects_have_reasons_that_quote_no_value(self, case: str) -> None:
        rows = setu.text_rows(self.examples[case].data())
        for index, reasons in self._run(case).refused.items():
            assert isinstance(reasons, tuple), "reasons are a tuple of sentences"
            assert reasons
            assert all(reason.strip() for reason in reasons)
            public = f"{self.options(case)} {list(rows[index])}"
            private = [v for v in rows[index].values() if v and len(v) > 5 and v not in public]
            assert not [value for value in private if value in " ".join(reasons)]

    @each(_every)
    def test_lineage_is_declared(self, case: str) -> None:
        data, whole = self.examples[case].data(), self._run(case)
        prepared, given = whole.prepared, data.schema.names
        assert {*prepared.derived, *prepared.renamed} <= set(prepared.stream.schema.names)
        assert {*(prepared.reads or ()), *prepared.masks} <= set(given)
        for name in prepared.stream.schema.names:
            sources = prepared.derived.get(name, [prepared.renamed.get(name, name)])
            assert set(sources) <= set(given), f"say in `derived` where {name!r} comes from"
            if name not in prepared.derived:
                values = [canonical(value) for value in data[sources[0]].to_pylist()]
                same = all(set(got) == {values[n]} for n, got in whole.column(name).items())
                assert same, f"{name!r} was changed; list it in `derived`"
        for other in () if prepared.stateful else given:
            rotated = pa.concat_arrays([data[other][1:], data[other][:1]])
            changed = self._run(
                case, data.set_column(given.index(other), data.field(other), rotated)
            )
            for name in (
                name for name, sources in prepared.derived.items() if other not in sources
            ):
                before, after = whole.column(name), changed.column(name)
                same = all(set(before[n]) == set(after[n]) for n in before.keys() & after.keys())
                assert same, f"{name!r} depends on {other!r}; add that to `derived`"

    @each(_every)
    def test_missing_columns_are_found_by_prepare(self, case: str) -> None:
        data = pa.record_batch({"unrelated": [1, 2]})
        with self._operator(case) as operator:
            try:
                prepared = operator.prepare(setu.Stream("input", data.schema))
            except setu.ConfigError:
                return
            assert operator.process(data).data.schema.names == prepared.stream.schema.names
