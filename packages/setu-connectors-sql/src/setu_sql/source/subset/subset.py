"""A source's `subset` option: checking it, and what it makes of each stream."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import pyarrow as pa

import setu
from setu_sql.choices import Choice
from setu_sql.config import SubsetConfig
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Dialect
from setu_sql.pool import Pool
from setu_sql.reads import ColumnRef
from setu_sql.source import constraints, statements
from setu_sql.source.subset.graph import Graph
from setu_sql.source.subset.queries import Queries, Start

_WHOLE = "no foreign key ties it to the subset, so it is taken whole; --subset {}:0% empties it"
_EMPTY = "no row of the subset leads to it, so it is left empty; --subset {}:all takes it"
_VARYING = re.compile(
    r"(?i)\b(?:(now|rand|random\w*|gen_random_uuid|uuid\w*|sysdate|curdate|curtime|timeofday"
    r"|\w+_timestamp(?= \( \))|unixepoch(?= \( \))) \("
    r"|(current_(?:date|time|timestamp)|localtime(?:stamp)?|utc_(?:date|time|timestamp))\b)"
    r"|('(?:now|today|yesterday|tomorrow)')"
)


class Subset:
    """False, and changing nothing, if the source has no such option."""

    def __init__(self, dialect: Dialect, pool: Pool) -> None:
        self._dialect, self._pool, config = dialect, pool, dialect.config
        self._written = config.subset if isinstance(config, SubsetConfig) else ()

    def __bool__(self) -> bool:
        return bool(self._written)

    def refuse(self, flag: str) -> None:
        if self:
            raise setu.ConfigError(
                f"a new row may refer to old ones outside the subset, so --subset takes no {flag}; "
                "refresh the copy with --mode overwrite"
            )

    def describe(self, connection: Connection, stream: setu.Stream) -> setu.Stream:
        """With what the user should know, and a generation that another subset does not share."""
        if not self:
            return stream
        name = stream.qualified_name
        if stream.definition or name not in self._tables:
            problem = "--subset cannot follow a view, query or partition; copy it by itself"
            return replace(stream, problems=(*stream.problems, problem))
        stream = replace(stream, generation=repr((stream.generation, self._written)))
        if name not in self._related:
            note = _WHOLE.format(stream.name)
            return replace(stream, warnings=(*stream.warnings, note))
        with self._explained(f"{name}: its subset cannot be read"):
            rows(connection, statements.select(self._dialect, self.narrow(stream), "1", limit=0))
        if name not in self._queries.filled:
            note = _EMPTY.format(stream.name)
            stream = replace(stream, warnings=(*stream.warnings, note))
        return replace(stream, estimated_rows=None)

    def covers(self, stream: setu.Stream) -> bool:
        return bool(self) and stream.qualified_name in self._related

    def narrow(self, stream: setu.Stream) -> setu.Stream:
        """The stream to write statements for."""
        if not self.covers(stream):
            return stream
        return replace(stream, definition=self._queries.rows_of(stream.qualified_name))

    @cached_property
    def _tables(self) -> dict[str, setu.Stream]:
        with self._pool.borrow() as connection:
            found = self._dialect.streams(connection, None)
        return {stream.qualified_name: stream for stream in found if stream.type != "view"}

    @cached_property
    def _graph(self) -> Graph:
        keys = constraints.references(self._dialect, self._pool)
        return Graph(key for key in keys if {key.child, key.parent} <= self._tables.keys())

    @cached_property
    def _starts(self) -> list[Start]:
        starts = []
        for choice in map(Choice.parse, self._written):
            try:
                tables = setu.select(list(self._tables.values()), [choice.table])
                for table in tables:
                    condition = self._condition(table, choice)
                    starts.append(Start(table.qualified_name, condition, choice.descends))
            except setu.ConfigError as error:
                raise setu.ConfigError(
                    *(f"subset {choice.table}: {each}" for each in error.args)
                ) from error
        return starts

    @cached_property
    def _related(self) -> set[str]:
        return self._graph.reach((start.table for start in self._starts), up=True, down=True)

    @cached_property
    def _queries(self) -> Queries:
        return Queries(self._dialect, self._tables, self._graph, self._starts)

    def _condition(self, table: setu.Stream, choice: Choice) -> str:
        if choice.condition is None:
            spread = f"{self._spread(table)} < {int(choice.share * 2**32)}"
            return "1 = 1" if choice.share == 1 else spread
        _check_form(statements.words(choice.condition))
        query = f"SELECT 1 FROM {self._dialect.from_table(table)} WHERE (\n{choice.condition}\n)"
        with self._pool.borrow() as connection, self._explained("the condition is not valid"):
            rows(connection, self._dialect.limit(query, 0))
        return choice.condition

    def _spread(self, table: setu.Stream) -> str:
        """A number below 2**32 for each row, which stays the same as other rows come and go."""
        fields = [table.schema.field(name) for name in table.key or table.schema.names]
        columns = [ColumnRef(field, self._dialect.quote(field.name)) for field in fields]
        if len(table.key) > 1 or not (table.key and pa.types.is_integer(fields[0].type)):
            return self._dialect.row_hash(columns)
        # Steps of the golden ratio take an almost exact share of any run of numbers.
        return f"abs({columns[0].sql} % 2147483647) * 2654435769 % 4294967296"

    @contextmanager
    def _explained(self, problem: str) -> Iterator[None]:
        try:
            with self._dialect.errors():
                yield
        except setu.FatalError as error:
            raise setu.ConfigError(f"{problem}. {error}") from error


def _check_form(words: Sequence[str]) -> None:
    depths = list(accumulate((word == "(") - (word == ")") for word in words))
    if ";" in words or not depths or min(depths) < 0 or depths[-1]:
        raise setu.ConfigError("give one condition, as it would follow WHERE")
    bare = (word if word[-1] not in "'\"`" or _VARYING.fullmatch(word) else "?" for word in words)
    if found := _VARYING.search(" ".join(bare)):
        raise setu.ConfigError(
            f"{found[found.lastindex or 0]} would choose other rows for each table; "
            "write a fixed value in its place, or give a share such as 5%"
        )
