"""Checks of a source whose rows can pass to a sink without being decoded."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

from pyarrow import csv

import setu
from setu_conformance.compare import assert_rows
from setu_conformance.source.harness import SourceHarness, ids_of, rows_of, stored
from setu_conformance.suite import each, when
from setu_conformance.values import KINDS, SAMPLES, Table, fresh_name, numbered, punctuated


def _wired(suite: Any) -> bool:
    return "wire" in suite.spec.policies


class WireTests(SourceHarness):
    def _pass_through(self, table: Table, **options: Any) -> tuple[str, list[setu.Batch]]:
        """Copy a stream within its system. Returns the copy's name, and the batches that moved."""
        name, moved = fresh_name(), list[setu.Batch]()
        with (
            self._make(self.options(table.name)) as source,
            self.registry.sink({**self.sink_options(name), "kind": self.kind}) as sink,
        ):
            read = source.plugin.read

            def watched(request: setu.ReadRequest) -> Iterator[setu.Batch]:
                for batch in read(request):
                    moved.append(batch)
                    yield batch

            source.plugin.read = watched
            settings = setu.Options(streams=[table.name], to=name, parallel=1, **options)
            assert setu.copy(source, sink, settings, self._host()).rows_written == len(table.rows)
        return name, moved

    def sink_options(self, name: str) -> Any:
        """For the policy `wire`: the options of the sink of this kind, if not the source's."""
        return self.options(name)

    @each(lambda suite: suite._samples() if _wired(suite) else ())
    def test_values_pass_by_wire_unchanged(self, case: str) -> None:
        table = self._seeded(SAMPLES[case].table())
        name, moved = self._pass_through(table)
        assert case != "text" or moved[0].wire is not None, "it declares the policy `wire`"
        copy = self._read(name)
        fell_back = any(
            setu.is_text_fallback(field) for batch in copy for field in batch.data.schema
        )
        assert_rows(rows_of(copy), table, KINDS if fell_back else self.as_text)

    @when(_wired)
    def test_wire_batches_count_their_rows_and_resume_after_them(self) -> None:
        table = self._seeded(numbered(range(12)))
        name, moved = self._pass_through(table, batch_rows=4)
        assert all(batch.wire is not None for batch in moved), "it declares the policy `wire`"
        assert max(map(len, moved)) <= 4, "a batch has more than batch_rows"
        assert_rows(rows_of(self._read(name)), table, self.as_text)
        done = 0
        for batch in moved:
            done += len(batch)
            if batch.position:
                rest = ids_of(self._read(table.name, position=stored(batch.position)))
                assert rest == list(range(done, done + len(rest))), f"not the rows after {done}"

    @when(_wired)
    def test_an_unknown_wire_format_is_answered_with_arrow(self) -> None:
        table = self._seeded(numbered(range(3)))
        batches = self._read(table.name, wire_formats=("another system's",))
        assert all(batch.wire is None for batch in batches), "it ignored what the format says"
        assert_rows(rows_of(batches), table, self.as_text)

    def test_rows_given_as_csv_are_the_same_rows(self) -> None:
        table = self._seeded(punctuated())
        with self._open(table.name) as (source, stream):
            batches = list(source.read(setu.ReadRequest(stream=stream, wire_formats=("csv",))))
        found = rows_of(batch for batch in batches if batch.wire is None)
        names = csv.ReadOptions(column_names=stream.schema.names)
        types = csv.ConvertOptions(
            column_types=stream.schema,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        for batch in batches:
            if batch.wire:
                parsed = csv.read_csv(io.BytesIO(batch.wire.content), names, convert_options=types)
                assert len(parsed) == len(batch), "a batch miscounts its rows"
                found += parsed.to_pylist()
        assert_rows(found, table, self.as_text)
