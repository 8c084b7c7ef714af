"""What a destination of another engine has to supply."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence

from setu_migrate.schema.model import Definition, Table, Type
from setu_migrate.schema.overrides import Place
from setu_migrate.schema.plan import Engine
from setu_migrate.schema.probe import Probe
from setu_migrate.schema.report import Report
from setu_migrate.schema.sql import Namer, Sql
from setu_sql.connection import Connection


class Target(ABC):
    engine: Engine
    namespace: str | None = None
    reserved_columns: tuple[str, ...] = ()

    def __init__(self, connection: Connection, report: Report) -> None:
        self.sql, self.names, self.report = Sql(self.engine), Namer(self.engine), report
        self.inspect(connection)

    def inspect(self, connection: Connection) -> None:  # noqa: B027
        """Learn what differs from server to server."""

    @abstractmethod
    def parse_type(self, declared: str) -> Type: ...

    @abstractmethod
    def type_sql(self, type: Type) -> str: ...

    @abstractmethod
    def fit(self, tables: Sequence[Table], given: Collection[Place], probe: Probe) -> list[Table]:
        """The source's tables, with types and keys that this engine can have.

        The types of the `given` columns are the user's, and stay.
        """

    @abstractmethod
    def scope(self, kind: str, table: Table) -> object:
        """Within which the name of an index or a constraint must be unique."""

    @abstractmethod
    def definitions(self, table: Table, referred: bool) -> Iterator[Definition]:
        """The steps for a table whose names and expressions are the destination's."""

    def view_statements(self, create: str, name: str, query: str) -> tuple[str, ...]:
        return (create,)
