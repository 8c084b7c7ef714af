"""Standard output, where nothing can be taken back."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa

import setu
from setu_files.sinks import FileSinkConfig
from setu_files.storage import STANDARD, translate_errors
from setu_files.write.format import Encoder, Format, evolve_schema, prepare_batch
from setu_files.write.sink import FileSink

_NAME = "standard output"


def text_sink(config: FileSinkConfig, format: Format, has_header: bool) -> FileSink | PipeSink:
    if config.path != STANDARD:
        return FileSink(config, format)
    if config.max_rows or config.max_bytes:
        raise setu.ConfigError(f"{_NAME} cannot be cut into files; drop max_rows and max_bytes")
    return PipeSink(format, has_header)


class PipeSink:
    def __init__(self, format: Format, has_header: bool) -> None:
        self._format, self._has_header = format, has_header
        self._schema: pa.Schema | None = None
        self._encoder: Encoder | None = None

    def test(self) -> None:
        if sys.stdout is None or sys.stdout.closed:
            raise setu.FatalError(f"{_NAME} is closed; give a file's path")

    def plan_target(self, target: setu.Target) -> setu.TargetPlan:
        return setu.TargetPlan(
            name=_NAME,
            identity=_NAME,
            guarantee="at-least-once",
            max_writers="one",
            accepts_text_fallback=True,
        )

    def create_or_migrate_schema(self, target: setu.Target) -> None:
        if self._schema is None:
            self._schema = target.stream.schema
            with _writing():
                self._encoder = self._format.encoder(sys.stdout.buffer, self._schema)
        elif target.evolve:
            wider = evolve_schema(self._schema, target.stream.schema, typed=False)
            if self._has_header and (new := wider.names[len(self._schema) :]):
                raise setu.FatalError(
                    f"the column {new[0]} came after the header was printed; write to a file, "
                    "or add --destination-option kind=json"
                )
            self._schema = wider

    def open(self, request: setu.WriteRequest) -> _PipeWriter:
        assert self._encoder
        return _PipeWriter(self._format, self._schema, self._encoder)

    def close(self) -> None:
        if self._encoder:
            self._encoder = None
            with suppress(setu.FatalError), _writing():
                self._format.seal(sys.stdout.buffer, (), 0)


class _PipeWriter:
    def __init__(self, format: Format, schema: pa.Schema, encoder: Encoder) -> None:
        self._format, self._schema, self._encoder = format, schema, encoder

    def write(self, batch: setu.Batch) -> setu.Written:
        data, refused = prepare_batch(batch.data, self._schema, self._format)
        if data.num_rows:
            with _writing():
                self._encoder.write(data)
        return setu.Written(data.num_rows, refused)

    def close(self) -> None:
        pass


@contextmanager
def _writing() -> Iterator[None]:
    with translate_errors(_NAME):
        try:
            yield
            sys.stdout.buffer.flush()
        except BrokenPipeError as error:
            # Or Python would meet the closed pipe again as it exits, and print a traceback.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), sys.stdout.fileno())
            raise setu.FatalError(f"the reader of {_NAME} has closed it") from error
