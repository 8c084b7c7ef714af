"""`Dialect`: all that the shared source and sink need to know about one database."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

import setu
from setu_sql.connection import Connection, OpenConnections, discard, rows
from setu_sql.locks import Locks, MachineLocks
from setu_sql.quoting import assignments, number_literal, quote_name, quote_text
from setu_sql.reads import ColumnRef, Fetched, Key, Select, Snapshot
from setu_sql.schema import Column, ForeignKey, Table, TableName, new_mark, staging_shape
from setu_sql.values import Prepared
from setu_sql.writes import DataError, Join


class Session:
    """A sink's connection, with its dialect."""

    def __init__(self, dialect: Dialect, connection: Connection) -> None:
        self.dialect, self.connection = dialect, connection
        self._join_settings: str | None = None
        self._has_savepoint = self._has_outer = False
        self.transactions = 0
        """How many it has begun."""

    def run(self, sql: str, *parameters: Any) -> list[Any]:
        return rows(self.connection, sql, *parameters)

    def change(self, sql: str) -> int:
        """Run a statement and count the rows that it matched."""
        with closing(self.connection.cursor()) as cursor:
            cursor.execute(sql)
            return int(cursor.rowcount)

    def begin(self, scopes: Iterable[str] = ()) -> None:
        self.run(self.dialect.begin(list(scopes)))
        self._join_settings, self._has_savepoint, self._has_outer = None, False, False
        self.transactions += 1

    def savepoint(self) -> None:
        """Replace the last savepoint, if there is one. The commit releases the very last."""
        mark, _, release = self.dialect.savepoint or ("", "", None)
        if release and self._has_savepoint:
            self.run(release)
        self.run(mark)
        self._has_savepoint = True

    def outer_savepoint(self) -> Callable[[], None]:
        """One that lasts through `savepoint`s, until the next of its kind. Returns its undoing."""
        assert self.dialect.savepoint
        inner = self.dialect.savepoint[2]
        mark, undo, release = (
            (sql or "").replace("setu_rows", "setu_outer") for sql in self.dialect.savepoint
        )
        if inner and (self._has_outer or self._has_savepoint):
            self.run(release if self._has_outer else inner)
        self.run(mark)
        self._has_outer, self._has_savepoint = True, False

        def roll_back() -> None:
            self.rollback_to_savepoint(undo)
            self._has_savepoint = False

        return roll_back

    def rollback_to_savepoint(self, sql: str | None = None) -> None:
        assert self.dialect.savepoint
        self.run(sql or self.dialect.savepoint[1])
        self._join_settings = None

    def tune_joins(self, indexed: bool | None) -> None:
        if (sql := self.dialect.join_settings(indexed)) and sql != self._join_settings:
            self.run(sql)
            self._join_settings = sql

    def table(self, name: TableName) -> str:
        return self.dialect.table(*name)

    def rows_of(self, table: Table) -> str:
        """The table without those that inherit from it, for any statement but an INSERT."""
        return f"{'ONLY ' * table.has_children}{self.table(table.name)}"


class Dialect:
    """One SQL database. Subclass it, and give an instance to `SqlSource` or `SqlSink`.

    The defaults are standard SQL. A method that raises NotImplementedError is required for its
    side, reading or writing. Raise the driver's own errors: the caller translates them.
    """

    kind: str
    """The connector's kind, which is also the system in a column's native type."""

    def __init__(self, config: Any) -> None:
        """`config` is a `SourceConfig` or a `SinkConfig`. Nothing may connect yet."""
        self.config = config
        self._connections = OpenConnections(self.cancel)
        self.created: set[TableName] = set()
        """The targets that its sink has made."""

    # Connecting

    identity_sql: str | None = None
    """A query for one row: the fields of `setu.SystemId`."""

    def new_connection(self) -> Connection:
        """A DB-API connection in autocommit. Any one thread at a time may use it."""
        raise NotImplementedError

    def configure(self, connection: Connection) -> None:
        """Fix the settings of a new session that would change values, such as its time zone."""

    def translate(self, error: Exception) -> setu.SetuError | None:
        """A driver's error as one of Setu's three kinds; None if it is not the driver's."""
        raise NotImplementedError

    def cancel(self, connection: Connection) -> None:
        """End the connection's running statement. Called from another thread."""
        connection.cancel()

    def identify(self, run: Callable[[str], list[Any]]) -> setu.SystemId | None:
        """Which database this is, however its URL is written. `run` gives a query's rows."""
        found = run(self.identity_sql) if self.identity_sql else []
        return setu.SystemId(*found[0]) if found else None

    def connect(self) -> Connection:
        connection = self._connections.add(self.new_connection())
        try:
            self.configure(connection)
        except BaseException:
            discard(connection)
            raise
        return connection

    def interrupt(self) -> None:
        self._connections.interrupt()

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Translate the driver's errors. The driver's own stays as `__cause__`."""
        try:
            yield
        except Exception as cause:
            if error := self.translate(cause):
                raise error from cause
            raise

    # Names and literals

    no_table = ""
    """What must end a SELECT that reads no table, such as ` FROM dual`."""

    def quote(self, name: str) -> str:
        return quote_name(name)

    def literal(self, text: str) -> str:
        return quote_text(text)

    def table(self, namespace: str | None, name: str) -> str:
        return f"{self.quote(namespace)}.{self.quote(name)}" if namespace else self.quote(name)

    def names(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.quote, names))

    # Reading. Each method gets an idle connection and leaves it idle. A read has the form
    #   SELECT <output>, ... FROM <from_table> s WHERE <keys> AND <compare> ORDER BY <key_column>

    count = "count(*)"
    """The number of rows, in 64 bits."""
    row_values = False
    """Whether `(a, b) > (1, 2)` is understood, and is answered from an index."""
    exports_snapshots = False
    """Whether it has `export_snapshot`, so that all parts of a table see one state."""
    opens_snapshots = False
    """Whether it has `open_snapshot`, so that all tables of a job see one state."""
    clock_sql: str | None = None
    """A query for the time, with a zone or in UTC. Without one, this machine's clock is used."""
    open_transactions_sql: str | None = None
    """A query for a lasting name of each open transaction that might write. A cursor's watermark
    waits for them. Without it, a late commit is found only when older rows are checked."""

    def streams(self, connection: Connection, names: Collection[str] | None) -> list[setu.Stream]:
        """The tables and views. Given bare names, it may leave out the others.

        A stream of type "view" is copied only when named. Give a `key` only if it is unique,
        ordered and never NULL; a stream without one is read in one piece, and cannot resume.
        """
        raise NotImplementedError

    def describe_query(self, connection: Connection, query: str) -> pa.Schema:
        """The columns of a query. Raises the driver's error unless the query only reads."""
        raise NotImplementedError

    def refine(self, connection: Connection, stream: setu.Stream) -> setu.Stream:
        """The costly part of describing a stream, which is done only for those selected."""
        return stream

    def has_row_policy(self, connection: Connection, stream: setu.Stream) -> bool:
        """Whether a policy may hide some of the stream's rows from this user."""
        return False

    def view_query(self, connection: Connection, namespace: str | None, name: str) -> str | None:
        """The SQL of a view, for lineage; None for a table, and "" if it is not known."""
        return ""

    def fetch(self, connection: Connection, select: Select) -> Generator[Fetched, None, None]:
        """Stream the rows from one consistent state. If it ends early, the connection is closed."""
        raise NotImplementedError

    def from_table(self, stream: setu.Stream) -> str:
        return self.table(stream.namespace, stream.name)

    def output(self, column: ColumnRef) -> str:
        """The column in a select list."""
        return column.sql

    def limit(self, sql: str, count: int) -> str:
        """A whole SELECT, with any ORDER BY, cut to its first rows."""
        return f"{sql} LIMIT {count}"

    def key_literal(self, field: pa.Field, value: Any) -> str:
        """One value of a `Key`, such that comparing with it agrees with ORDER BY."""
        exact = pa.types.is_integer(field.type) or pa.types.is_decimal(field.type)
        return number_literal(value) if exact else self.literal(value)

    def key_column(self, column: ColumnRef) -> str:
        """A key's column as it is ordered and compared. Any collation will do, if both use it."""
        return column.sql

    def boundaries(self, connection: Connection, stream: setu.Stream, size: int) -> list[Key]:
        """Ascending keys that cut a table into parts of about `size` rows or more. Be cheap."""
        return []

    def export_snapshot(self, connection: Connection, stream: setu.Stream) -> str:
        """A snapshot that `fetch` can join for as long as this connection is open."""
        raise NotImplementedError

    def open_snapshot(self, streams: Sequence[setu.Stream]) -> Snapshot:
        """The database as it is now, for reading these streams."""
        raise NotImplementedError

    def reads_in_turns(self, stream: setu.Stream) -> bool:
        """Whether to read it from a `Snapshot` by one short statement after another, by key."""
        return False

    def sort_key(self, column: ColumnRef) -> str | None:
        """An expression that sorts as Arrow would, text byte by byte. None if there is none."""
        return column.sql if pa.types.is_integer(column.field.type) else None

    def compare(self, column: ColumnRef, op: str, text: str) -> str | None:
        """A filter to push down: true wherever Arrow finds `column op value` true, at least.

        The value comes as `setu.to_text` gives it. With None, Setu filters the rows itself.
        """
        key = self.sort_key(column)
        return key and f"{key} {op} {self.key_literal(column.field, text)}"

    def out_of_range(self, column: ColumnRef) -> str | None:
        """A condition for the values that Arrow cannot hold or order, such as NaN or a zero date.

        They pass every pushed-down filter, so that their rows are rejected and not just skipped.
        """
        return None

    def countable(self, column: ColumnRef) -> str | None:
        """A condition that excludes the unreadable values which `out_of_range` does not find."""
        return None

    def indexed_columns(self, connection: Connection, stream: setu.Stream) -> list[str] | None:
        """The columns that lead an index; None if the database has no use for indexes."""
        return None

    def column_versions(self, connection: Connection, stream: setu.Stream) -> Mapping[str, str]:
        """For each column, a value that changes when DDL alters its data but not its type."""
        return {}

    def count_uncommitted(self, connection: Connection, sql: str) -> int | None:
        """The result of a count at READ UNCOMMITTED. An integer watermark stays below such rows."""
        return None

    def is_denied(self, error: Exception) -> bool:
        """Whether `open_transactions_sql` failed only because this user may not run it."""
        return False

    def open_transactions(self, connection: Connection) -> set[str]:
        try:
            found = self.open_transactions_sql and rows(connection, self.open_transactions_sql)
        except Exception as error:
            if not self.is_denied(error):
                raise
            return set()
        return {str(name) for (name,) in found or ()}

    def clock(self, connection: Connection) -> datetime:
        if self.clock_sql is None:
            return datetime.now(UTC)
        now: datetime = rows(connection, self.clock_sql)[0][0]
        return now if now.tzinfo else now.replace(tzinfo=UTC)

    # Reading related tables, for subsets and masks

    references_sql: str | None = None
    """A query for the columns of each foreign key, in their order. A row has the key's name, the
    qualified names of the child and the parent, a child's column and the parent's."""
    unique_columns_sql: str | None = None
    """A query for the table's qualified name and the column's, for each in a unique index."""
    derived_columns_sql: str | None = None
    """The same for each generated or inherited column, and then for one that it comes from."""
    row_address: tuple[str, ...] = ()
    """The system columns that tell rows apart, if subqueries joined by OR can be slow."""
    recurses_once = False
    """Whether a recursive query may name itself only once. It then joins a LATERAL union."""
    max_expansions: int | None = None
    """If a WITH query is parsed anew wherever it is named, how many times a statement may do so."""

    def row_hash(self, columns: Sequence[ColumnRef]) -> str:
        """A number from 0 to 2**32 - 1, evenly spread, that depends only on these values."""
        raise NotImplementedError

    # Writing: column types

    accepts_text_fallback = False
    """Whether `prepare` takes the text fallback of a column from the same kind of database."""
    text_fallbacks_of: tuple[str, ...] = ()
    """The other kinds of database for which it does so too."""
    widens_keys = True
    """False if a column that is not `updatable` can never change its type."""

    def column_type(self, field: pa.Field) -> str:
        """The type of a new column. Raises ValueError, with the reason, if there is none."""
        raise NotImplementedError

    def wider_type(self, column: Column, field: pa.Field) -> str | None:
        """A type that holds the values of both, or None if the column is to stay as it is."""
        return None

    def prepare(self, field: pa.Field, array: pa.Array, column: Column) -> Prepared:
        """The values as `load` takes them, and the indices of those the column would change.

        Those rows are rejected. The array may be of any type, null included.
        """
        raise NotImplementedError

    def user_types(self, field: pa.Field) -> bytes | None:
        """The definitions of the user-defined types that the field's column needs, in any form."""
        return None

    def create_types(self, session: Session, fields: Sequence[pa.Field]) -> None:
        """Create or extend the user-defined types that these fields' columns need."""

    def new_labels(self, column: Column, field: pa.Field) -> Sequence[str]:
        """The labels that `create_types` would add to the column's enum."""
        return ()

    # Writing: tables

    max_name_bytes: int | None = None
    max_columns = 995
    """Five fewer than a table can have, as the temporary table of incoming rows adds some."""
    tables_sql = (
        "SELECT table_schema, table_name FROM information_schema.tables WHERE table_name = {}"
    )
    """A query for the schema and name of each table whose name fills `{}`."""
    cascades_sql = ""
    """A query for the ON DELETE CASCADE keys to the table `{namespace}`.`{name}`, which are text.

    A row has the child's schema and name, the constraint, a child's column and the parent's.
    """
    defers_primary_key = False
    """Whether it has `add_primary_key`. If not, a table is created with its key."""
    records_keys = False
    """Whether `add_primary_key` only records the key. The sink then looks for repeats itself."""
    creates_atomically = False
    """Whether `create_table` is all or nothing without a transaction around it."""

    def exists(self) -> bool:
        """False while connecting would create the database, which planning must not do."""
        return True

    def before_writing(self, session: Session) -> Callable[[], None] | None:
        """Called once, before the first write. What it returns is called when the sink closes."""
        return None

    def fold(self, name: str, /) -> str:
        """Names with the same result are the same name to the database."""
        return name

    def unquoted(self, name: str, /) -> str:
        """What a lower-case name means without quotes."""
        return name

    def default_namespace(self, connection: Connection) -> str | None:
        """The schema for a stream that names none. With None, streams' schemas are ignored."""
        return None

    def describe_table(self, session: Session, name: TableName) -> Table | None:
        """None if there is no such table. Called inside transactions too, so it must not commit."""
        raise NotImplementedError

    def describe_tables(self, session: Session, names: Sequence[TableName]) -> list[Table | None]:
        """Override it where one query can describe them all."""
        return [self.describe_table(session, name) for name in names]

    def lacks_tables(self, session: Session, names: Sequence[TableName]) -> bool:
        """True if it is certain, at less cost than describing them, that none of these exists."""
        return False

    def find_tables(self, session: Session, name: str) -> list[TableName]:
        """The tables of one name, in any schema."""
        return [TableName(*row) for row in session.run(self.tables_sql.format(self.literal(name)))]

    def target_problems(
        self, session: Session, target: setu.Target, table: Table | None
    ) -> Iterable[str]:
        """What else would stop a load: missing privileges, unwritable types, reserved names."""
        return ()

    def may_create(self, session: Session, namespace: str | None) -> bool:
        """Whether this user may create tables in the schema."""
        return True

    def create_namespace(self, session: Session, name: str) -> None:
        """Create a missing schema, and keep others from creating `_setu_` tables meanwhile."""

    def create_table(
        self, session: Session, name: TableName, body: str, first_load: str | None = None
    ) -> None:
        """Create it from column definitions, marked so that `describe_table` finds it `managed`."""
        session.run(f"CREATE TABLE {self.table(*name)} ({body})")
        session.run(f"COMMENT ON TABLE {self.table(*name)} IS '{new_mark()}'")

    def create_like(self, session: Session, table: Table, name: TableName, indexes: bool) -> None:
        """Create an empty table that rejects the rows that `table` does; indexes only if asked."""
        columns, keys = staging_shape(table)
        unique = [f"UNIQUE ({self.names(key)})" for key in keys if indexes]
        self.create_table(session, name, ", ".join([self.definitions(columns), *unique]))

    def alter_columns(self, session: Session, table: Table, columns: Sequence[Column]) -> None:
        """Give existing columns these types and this nullability, keeping every value."""
        old = {column.name: column for column in table.columns}
        for column in columns:
            alter = f"ALTER TABLE {self.table(*table.name)} ALTER COLUMN {self.quote(column.name)}"
            if column.type != old[column.name].type:
                session.run(f"{alter} SET DATA TYPE {column.type}")
            if column.nullable and not old[column.name].nullable:
                session.run(f"{alter} DROP NOT NULL")

    def add_primary_key(self, session: Session, table: Table, key: Sequence[str]) -> None:
        """End the table's first load, by building the key if there is one."""
        raise NotImplementedError

    def swap_tables(self, session: Session, table: Table, staging: Table) -> bool:
        """Rename staging into the table's place, if DDL is transactional and nothing is lost.

        After False, the sink deletes the old rows and inserts the new ones.
        """
        return False

    def after_load(self, session: Session, table: Table, columns: Sequence[Column]) -> None:
        """Called when a run has written these columns, to advance their sequences."""

    def advance_sequences(self, session: Session, table: Table, highest: Mapping[str, int]) -> None:
        """Called before changes commit, with the highest number written to each column that has a
        default. It must not commit."""

    def drop(self, table: str) -> str:
        return f"DROP TABLE IF EXISTS {table}"

    def index_suffix(self, column: Column) -> str:
        """What follows a column's name in CREATE INDEX, such as the length of a prefix."""
        return ""

    def definition(self, column: Column) -> str:
        collate = column.collation and f"COLLATE {column.collation}"
        parts = self.quote(column.name), column.type, collate, "" if column.nullable else "NOT NULL"
        return " ".join(filter(None, parts))

    def definitions(self, columns: Iterable[Column], key: Sequence[str] = ()) -> str:
        """What stands between the brackets of CREATE TABLE."""
        lines = list(map(self.definition, columns))
        return ", ".join([*lines, f"PRIMARY KEY ({self.names(key)})"] if key else lines)

    # Writing: tables with foreign keys

    lists_foreign_keys = False
    """Whether `describe_table` fills `Table.foreign_keys`. If not, tables only load in order."""
    takes_cascades = False
    """Whether it can follow a source's cascades even if it does not."""
    enforces_foreign_keys = True
    """If false, the sink checks them itself."""
    suspend_foreign_keys: tuple[str, str] | None = None
    """The statements that turn this session's checks and cascades off, and on again."""
    defer_checks: tuple[str, ...] = ()
    """Two statements: one puts off the checks of deferrable constraints, the other makes them."""
    for_update = "FOR UPDATE"
    """What ends a SELECT to keep others from referring to its rows."""

    def together(self, statements: Sequence[str]) -> Sequence[str]:
        """Statements that do the same, with foreign keys checked only after them all."""
        return statements

    @contextmanager
    def without_foreign_keys(self, session: Session, keys: Sequence[ForeignKey]) -> Iterator[None]:
        """Inside it, at least these keys neither check nor cascade. An error ends the session."""
        off, on = self.suspend_foreign_keys or (None, None)
        if off:
            session.run(off)
        yield
        if on:
            session.run(on)

    @contextmanager
    def temporary_index(
        self, session: Session, table: TableName, columns: Sequence[str]
    ) -> Iterator[None]:
        """Around many deletes from a parent, if each would otherwise scan this child."""
        yield

    @contextmanager
    def deferred_triggers_fired(self, session: Session, table: Table) -> Iterator[None]:
        """Inside it, a query sees the table as the triggers that wait for the commit leave it."""
        yield

    # Writing: transactions. One ends with the connection's own `commit` or `rollback`.

    single_writer = False
    """Whether only one transaction can write at a time."""
    locks_rows = True
    """False if an UPDATE locks its whole table. The last step is then fenced only at its end."""
    savepoint: tuple[str, str, str | None] | None = (
        "SAVEPOINT setu_rows",
        "ROLLBACK TO SAVEPOINT setu_rows",
        "RELEASE SAVEPOINT setu_rows",
    )
    """None if there are none. `prepare` must then find every row that the database would refuse."""
    undoes_statements = False
    """Whether a statement that fails has changed nothing, and leaves the transaction usable."""

    def locks(self) -> Locks:
        """Use `SessionLocks` if the server has named locks."""
        return MachineLocks(self.kind)

    def begin(self, scopes: Sequence[str]) -> str:
        """The statement that starts a transaction which writes for these scopes."""
        return "BEGIN"

    def evict(self, session: Session, scopes: Sequence[str]) -> None:
        """End the transactions that earlier runs of these scopes left open."""

    def load(
        self,
        session: Session,
        table: TableName,
        columns: Sequence[Column],
        arrays: Sequence[pa.Array],
    ) -> None:
        """Bulk load prepared values inside the session's transaction: every row, or raise.

        The checkpoint tables' text, int64 and binary arrays come without `prepare`.
        """
        raise NotImplementedError

    def replace_rows(
        self,
        session: Session,
        table: TableName,
        where: str,
        columns: Sequence[Column],
        arrays: Sequence[pa.Array],
    ) -> None:
        """Delete the rows that pass `where` from a checkpoint table, then `load` a few."""
        session.run(f"DELETE FROM {self.table(*table)} WHERE {where}")
        if len(arrays[0]):
            self.load(session, table, columns, arrays)

    def data_error(self, error: Exception, table: Table) -> DataError | None:
        """None unless a row is at fault. The sink then rolls back to a savepoint and finds it."""
        return None

    def try_each_row(
        self,
        session: Session,
        table: Table,
        numbers: Sequence[int],
        statements: Callable[[str], Sequence[str]],
    ) -> Mapping[int, DataError] | None:
        """Run each row's statements in a loop inside the server; None if it cannot.

        `statements` takes the row's number as a SQL expression.
        """
        return None

    def unparsable_rows(
        self, session: Session, columns: Sequence[Column], arrays: Sequence[pa.Array]
    ) -> Mapping[int, str]:
        """The reason for each prepared row with a text that the server cannot parse, by index."""
        return {}

    # Writing: rows that pass from a source undecoded

    def wire_formats(self, schema: pa.Schema, columns: Sequence[Column]) -> Sequence[str]:
        """The formats that `load_wire` takes, given the stream's fields and the column of each."""
        return ()

    def load_wire(
        self, session: Session, table: TableName, columns: Sequence[Column], wire: setu.Wire
    ) -> int:
        """Returns the number of rows that the database took."""
        raise NotImplementedError

    def last_of_wire(
        self, session: Session, columns: Sequence[Column], wire: setu.Wire, names: Sequence[str]
    ) -> pa.RecordBatch:
        """The named columns of the last few rows, as `prepare` would give them, or NULL."""
        raise NotImplementedError

    # Writing by key: rows are loaded into a temporary table `s`, and applied to the target `t`

    temporary_commits = False
    """Whether `create_temporary` commits. It then runs before the writer's first transaction."""
    keeps_temporary = True
    """False if the table of `create_temporary` ends with its transaction."""
    reopens_temporary = True
    """Whether one statement may name a temporary table twice."""
    empty_temporary = "DELETE FROM {}"
    """If it starts with DROP, the table is made again."""
    compares_changes = True
    """False where writing a captured row costs less than seeing whether it differs."""
    hash_joins = True
    """If false, the table of the keys that a run has seen gets an index."""
    index_hint = ""
    """After SELECT, a hint to search the table whose alias fills `{}` by its index."""

    def create_temporary(self, name: str, body: str) -> str:
        return f"CREATE TEMPORARY TABLE {name} ({body})"

    def insert(self, table: str, names: str, source: str) -> str:
        return f"INSERT INTO {table} ({names}) {source}"

    def update(self, join: Join, values: Mapping[str, str], where: str) -> str:
        """Assign the values, by column, to the rows of `t` whose join with `s` passes `where`."""
        return (
            f"UPDATE {join.table} AS t SET {assignments(values)} FROM {join.source} s"
            f" WHERE {join.on} AND {where}"
        )

    def delete(self, join: Join, only: str, where: str) -> str:
        """Delete the rows that pass `only`, of each key whose join with `s` passes `where`."""
        return (
            f"DELETE FROM {join.table} WHERE {only} AND ({', '.join(join.key)}) IN"
            f" (SELECT {', '.join(f't.{name}' for name in join.key)} FROM {join.source} s"
            f" JOIN {join.table} t ON {join.on} WHERE {where})"
        )

    def merge(self, join: Join, values: Mapping[str, str], where: str) -> str | None:
        """One statement that does `update` and inserts the new keys, if there is one."""
        return None

    def differs(self, columns: Sequence[Column]) -> str:
        """A condition: `t` and `s` are not exactly the same in these columns, NULL included."""
        pairs = (self.sides(column, self.ordered) for column in columns)
        return f"({' OR '.join(f'{old} IS DISTINCT FROM {new}' for old, new in pairs)})"

    def sides(self, column: Column, form: Callable[[str, Column], str]) -> tuple[str, str]:
        """The column in `t` and in `s`, each passed through `form`."""
        name = self.quote(column.name)
        return form(f"t.{name}", column), form(f"s.{name}", column)

    def ordered(self, value: str, column: Column) -> str:
        """A column's value as cursors are ordered: numbers by size, text byte by byte."""
        return value

    def join_settings(self, indexed: bool | None) -> str | None:
        """A statement that steers the planner, given whether the target's key has an index.

        With None, the planner is to choose by itself.
        """
        return None

    def unestimated(self, condition: str) -> str:
        """The condition, written so that stale statistics do not make the planner think it rare."""
        return condition

    # Checking a target: a few written rows are looked up again, to notice a truncate or a restore

    decode_errors: tuple[type[Exception], ...] = ()
    """What the driver raises for a value that Python lacks, leaving the transaction usable."""
    no_lock_hint = ""
    """Where readers wait for writers, what follows a table's name so that they do not."""

    def digest(self, value: str, column: Column) -> str:
        """A short value that changes with the column's, and that the driver can always decode."""
        raise NotImplementedError

    def sha256(self, value: str) -> str | None:
        """The SHA-256 of a text in UTF-8, as lower-case hex; None if there is no such function."""
        return None

    def typed_literal(self, text: str, column: Column) -> str:
        """A quoted, prepared value in the form that the column compares with."""
        return text

    def binary_literal(self, digits: str) -> str:
        return f"x'{digits}'"

    def remainder(self, value: str, divisor: int) -> str:
        return f"MOD({value}, {divisor})"

    def first_rows(self, count: int) -> str:
        """What ends a SELECT after this many rows, in any order."""
        return f"LIMIT {count:d}"

    def never_emptied(self, session: Session, table: Table) -> bool:
        """True if it is certain, without counting rows, that the table was never emptied."""
        return False

    def last_rows_filter(self, session: Session, table: Table) -> str | None:
        """A condition that reaches the table's most recently written rows without a scan."""
        return None
