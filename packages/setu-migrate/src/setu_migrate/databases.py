"""The source and the destination of a migration, open."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, cast, get_args

import setu
from setu_migrate.schema import Engine, Name
from setu_pipelines import Pipeline, Workspace
from setu_pipelines.host import connect
from setu_sql import Dialect, SqlSink, SqlSource


@dataclass(frozen=True)
class Databases:
    source: setu.ConfiguredSource
    sink: setu.ConfiguredSink

    @property
    def source_engine(self) -> Engine:
        return cast(Engine, self.source.spec.kind)

    @property
    def target_engine(self) -> Engine:
        return cast(Engine, self.sink.spec.kind)

    @property
    def target_dialect(self) -> Dialect:
        return cast(SqlSink, self.sink.plugin).dialect

    @contextmanager
    def source_connection(self) -> Iterator[Any]:
        """A new one, with the driver's errors translated."""
        dialect = cast(SqlSource, self.source.plugin).dialect
        with self.source.calling(), dialect.errors(), closing(dialect.connect()) as connection:
            yield connection

    @contextmanager
    def target_connection(self) -> Iterator[Any]:
        """A SQLite file that does not exist is not created: an empty database stands for it."""
        dialect = self.target_dialect
        with self.sink.calling(), dialect.errors():
            real = dialect.exists()
            connection = dialect.connect() if real else sqlite3.connect(":memory:")
            with closing(connection):
                yield connection

    def name_of(self, stream: setu.Stream) -> Name:
        return Name(stream.namespace if self.source_engine == "postgres" else None, stream.name)


@contextmanager
def open_databases(workspace: Workspace, pipeline: Pipeline) -> Iterator[Databases]:
    with connect(workspace, pipeline) as (source, sink):
        problems = [
            f"the {side} is {end.spec.display_name}, and a migration is between PostgreSQL, MySQL "
            "and SQLite; `setu copy` moves the rows alone"
            for side, end in (("source", source), ("destination", sink))
            if end.spec.kind not in get_args(Engine)
        ]
        if getattr(sink.config, "checkpoints", None) == "local":
            problems.append("a migration keeps its progress in the destination; drop checkpoints")
        if problems:
            raise setu.ConfigError(*problems)
        yield Databases(source, sink)
