"""PostgreSQL as a sink."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import psycopg
import pyarrow as pa
from psycopg import errors

import setu
from setu_sql.dialect import Session
from setu_sql.locks import Locks
from setu_sql.postgres import (
    catalog,
    copy_in,
    deferred_triggers,
    foreign_keys,
    row_errors,
    types,
    user_types,
    wire,
)
from setu_sql.postgres.connection import PostgresDialect
from setu_sql.postgres.pooler import AdvisoryLocks
from setu_sql.quoting import assignments
from setu_sql.schema import (
    Column,
    Table,
    TableName,
    match,
)
from setu_sql.writes import Join

_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_EQUAL_MEANS_SAME = {*types.ARROW, "text", "character varying", "uuid"} - {
    "real",
    "double precision",
}

_EVICT = """
SELECT pg_catalog.pg_terminate_backend(pid) FROM pg_catalog.pg_locks
JOIN pg_catalog.pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND objsubid = 1 AND usename = session_user
    AND datname = pg_catalog.current_database()
    AND (classid::int8 << 32 | objid::int8) = ANY(%s::int8[])
"""

# Anything that would not outlive the old table, or that the new one would not have.
_NOTHING_HANGS_ON = """
SELECT c.relkind = 'r' AND NOT (c.relrowsecurity OR c.relispartition OR c.relhassubclass)
    AND (c.relowner, c.relacl, c.reloptions, c.reltablespace, c.relreplident, c.relpersistence)
    IS NOT DISTINCT FROM
        (s.relowner, s.relacl, s.reloptions, s.reltablespace, s.relreplident, s.relpersistence)
    AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_depend d
        WHERE d.refobjid IN (c.oid, c.reltype) AND d.deptype <> 'i' AND NOT EXISTS (
            SELECT FROM pg_catalog.pg_constraint k
            WHERE k.oid = d.objid AND k.conrelid = c.oid AND k.contype IN ('p', 'n')))
    AND NOT EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhrelid = c.oid)
    AND NOT EXISTS (SELECT FROM pg_catalog.pg_description WHERE objoid = c.oid AND objsubid > 0)
    AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attacl IS NOT NULL)
    AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_publication p, pg_catalog.pg_get_publication_tables(p.pubname) t
        WHERE t.relid = c.oid)
FROM pg_catalog.pg_class c, pg_catalog.pg_class s
WHERE c.oid = %s::regclass AND s.oid = %s::regclass
"""
_KEYS_AND_COMMENT = """
SELECT (SELECT conname FROM pg_catalog.pg_constraint WHERE conrelid = new AND contype = 'p'),
    (SELECT conname FROM pg_catalog.pg_constraint WHERE conrelid = old AND contype = 'p'),
    pg_catalog.obj_description(old, 'pg_class')
FROM (VALUES (%s::regclass, %s::regclass)) t(old, new)
"""
_SEQUENCE = """
WITH given AS (SELECT %s::text AS tab, %s::text AS col)
SELECT name FROM (
    SELECT pg_catalog.pg_get_serial_sequence(tab, col)::regclass::text FROM given
    UNION SELECT refobjid::regclass::text FROM given, pg_catalog.pg_attribute
    JOIN pg_catalog.pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum)
    JOIN pg_catalog.pg_depend ON (classid, objid) = ('pg_catalog.pg_attrdef'::regclass, d.oid)
    WHERE attrelid = tab::regclass AND attname = col
        AND refclassid = 'pg_catalog.pg_class'::regclass
        AND pg_catalog.pg_get_expr(adbin, adrelid) ~ '^nextval[(][^()]*[)]$'
) found(name)
JOIN pg_catalog.pg_sequence ON seqrelid = name::regclass
WHERE seqincrement > 0 AND pg_catalog.has_sequence_privilege(seqrelid, 'UPDATE')
    AND pg_catalog.has_sequence_privilege(seqrelid, 'SELECT')
"""


class PostgresSinkDialect(PostgresDialect):
    max_name_bytes = 63
    tables_sql = "SELECT schemaname, tablename FROM pg_catalog.pg_tables WHERE tablename = {}"
    cascades_sql = catalog.CASCADES
    max_columns = 1595
    accepts_text_fallback = True
    lists_foreign_keys = True
    defer_checks = "SET CONSTRAINTS ALL DEFERRED", "SET CONSTRAINTS ALL IMMEDIATE"
    defers_primary_key = True
    creates_atomically = True
    empty_temporary = "TRUNCATE {}"
    decode_errors = (psycopg.DataError,)

    column_type = staticmethod(types.column_type)
    wider_type = staticmethod(types.wider_type)
    prepare = staticmethod(types.prepare)
    create_namespace = staticmethod(user_types.create_namespace)
    create_types = staticmethod(user_types.define)
    new_labels = staticmethod(user_types.new_labels)
    user_types = staticmethod(user_types.needed)
    describe_tables = staticmethod(catalog.describe_tables)
    without_foreign_keys = staticmethod(foreign_keys.without)
    together = staticmethod(foreign_keys.together)
    temporary_index = staticmethod(foreign_keys.temporary_index)
    deferred_triggers_fired = staticmethod(deferred_triggers.fired)
    load = staticmethod(copy_in.load)
    data_error = staticmethod(copy_in.data_error)
    try_each_row = staticmethod(row_errors.try_each_row)
    unparsable_rows = staticmethod(row_errors.unparsable_rows)
    wire_formats = staticmethod(wire.formats)
    load_wire = staticmethod(wire.load)
    last_of_wire = staticmethod(wire.last_rows)

    def settings(self) -> dict[str, str]:
        return super().settings() | {"jit": "off"}

    def describe_table(self, session: Session, name: TableName) -> Table | None:
        return self.describe_tables(session, [name])[0]

    def lacks_tables(self, session: Session, names: Sequence[TableName]) -> bool:
        bare = ", ".join(self.literal(name.name) for name in names)
        return not session.run(f"SELECT 1 FROM pg_catalog.pg_class WHERE relname IN ({bare})")

    def locks(self) -> Locks:
        return AdvisoryLocks(self.connect, partial(_lock, "claim"))

    def begin(self, scopes: Sequence[str]) -> str:
        """The shared locks exclude nobody. They show `evict` whose transaction this is."""
        keys = ",".join(str(_lock("write", scope)) for scope in scopes)
        each = f"pg_catalog.unnest('{{{keys}}}'::int8[]) k"
        marks = f"; SELECT pg_catalog.pg_advisory_xact_lock_shared(k) FROM {each}"
        return f"BEGIN{marks if scopes else ''}"

    def evict(self, session: Session, scopes: Sequence[str]) -> None:
        session.run(_EVICT, [_lock("write", scope) for scope in scopes])

    def may_create(self, session: Session, namespace: str | None) -> bool:
        sql = """SELECT coalesce(
            (SELECT pg_catalog.has_schema_privilege(oid, 'CREATE')
             FROM pg_catalog.pg_namespace WHERE nspname = %s),
            pg_catalog.has_database_privilege(pg_catalog.current_database(), 'CREATE'))"""
        return bool(session.run(sql, namespace)[0][0])

    def target_problems(
        self, session: Session, target: setu.Target, table: Table | None
    ) -> Iterator[str]:
        schema, keyed = target.stream.schema, target.mode in setu.KEYED_MODES
        for name in (name for name in schema.names if name in _SYSTEM_COLUMNS):
            yield (
                f"Postgres keeps the column name {name!r} for itself; "
                f"add the step `select: {{rename: {{{name}: {name}_2}}}}`"
            )
        columns = match(schema.names, table)[0] if table else {}
        money = [
            f.name
            for f in schema
            if (columns[f.name].plain_type if f.name in columns else types.base_type(f)) == "money"
        ]
        yield from catalog.money_problems(session.connection, money)
        if table is None:
            yield from user_types.missing_extensions(session, list(schema))
            return
        needed = ["SELECT", "INSERT", *["UPDATE"] * keyed]
        needed += ["DELETE"] * (
            target.replace or target.mode in ("merge", "scd2") or target.changes
        )
        if lacking := ", ".join(privilege for privilege in needed if privilege in table.denied):
            name, user = session.table(table.name), self.quote(session.connection.info.user)
            yield f"{target.mode} needs more privileges; run GRANT {lacking} ON {name} TO {user}"

    def create_table(
        self, session: Session, name: TableName, body: str, first_load: str | None = None
    ) -> None:
        """Statements that are sent together are one transaction."""
        mark = _mark(session, name, str(secrets.randbits(48)), first_load)
        # The commit of a first load's first checkpoint takes this one to the disk too.
        unhurried = bool(first_load) and session.connection.is_idle
        setting = "SET LOCAL synchronous_commit = off; " * unhurried
        session.run(f"{setting}CREATE TABLE {session.table(name)} ({body}); {mark}")

    def create_like(self, session: Session, table: Table, name: TableName, indexes: bool) -> None:
        kept = ["CONSTRAINTS", "DEFAULTS", "GENERATED", "IDENTITY", *["INDEXES"] * indexes]
        including = " ".join(f"INCLUDING {each}" for each in kept)
        session.run(
            f"CREATE TABLE {session.table(name)} (LIKE {session.table(table.name)} {including})"
        )

    def alter_columns(self, session: Session, table: Table, columns: Sequence[Column]) -> None:
        old, changes = {column.name: column for column in table.columns}, []
        for column in columns:
            name, before = self.quote(column.name), old[column.name]
            if column.type != before.type:
                # By way of text, since a direct cast from a float keeps only 15 digits.
                texts = before.type.startswith("character") and column.type.startswith(
                    ("char", "text")
                )
                direct = texts or (before.type, column.type) == ("real", "double precision")
                using = "" if direct else f" USING {name}::text::{column.type}"
                changes.append(f"ALTER {name} TYPE {column.type}{using}")
            if column.nullable and not before.nullable:
                changes.append(f"ALTER {name} DROP NOT NULL")
        try:
            if changes:
                session.run(f"ALTER TABLE {session.table(table.name)} {', '.join(changes)}")
        except errors.FeatureNotSupported as error:
            wanted = ", ".join(f"{column.name} {column.type}" for column in columns)
            raise setu.FatalError(
                f"{table.name} needs the columns {wanted}, but {error.diag.message_detail}; "
                "drop that for this run, or add a cast step"
            ) from error

    def add_primary_key(self, session: Session, table: Table, key: Sequence[str]) -> None:
        mark = _mark(session, table.name, table.identity, None)
        session.run(f"{_add_key(session, table.name, key)}; {mark}" if key else mark)

    def swap_tables(self, session: Session, table: Table, staging: Table) -> bool:
        old, new, quote = session.table(table.name), session.table(staging.name), self.quote
        if not session.run(_NOTHING_HANGS_ON, old, new)[0][0]:
            return False
        if table.primary_key and not staging.primary_key:
            session.run(_add_key(session, staging.name, table.primary_key))
        # Waiting for a long reader would hold up every later one. Refilling waits for none.
        briefly = "SAVEPOINT setu_swap; SET LOCAL lock_timeout = '500ms'"
        try:
            session.run(f"{briefly}; LOCK TABLE {old}; SET LOCAL lock_timeout TO DEFAULT")
        except errors.LockNotAvailable:
            session.run("ROLLBACK TO SAVEPOINT setu_swap")
            return False
        if not session.run(_NOTHING_HANGS_ON, old, new)[0][0]:
            return False
        [(new_key, old_key, comment)] = session.run(_KEYS_AND_COMMENT, old, new)
        steps = [f"DROP TABLE {old}", f"COMMENT ON TABLE {new} IS {self.literal(comment)}"]
        if staging.name.namespace != table.name.namespace:
            steps.append(f"ALTER TABLE {new} SET SCHEMA {quote(table.name.namespace or '')}")
            new = self.table(table.name.namespace, staging.name.name)
        steps.append(f"ALTER TABLE {new} RENAME TO {quote(table.name.name)}")
        if new_key and old_key:
            steps.append(
                f"ALTER TABLE {old} RENAME CONSTRAINT {quote(new_key)} TO {quote(old_key)}"
            )
        session.run("; ".join(steps))
        return True

    def after_load(self, session: Session, table: Table, columns: Sequence[Column]) -> None:
        """Or the application's next insert would take a number that a copied row has."""
        name = session.table(table.name)
        for column in columns:
            if column.has_default and column.plain_type in ("smallint", "integer", "bigint"):
                for (sequence,) in session.run(_SEQUENCE, name, column.name):
                    session.run(
                        f"SELECT pg_catalog.setval({self.literal(sequence)}, highest) FROM"
                        f" (SELECT max({self.quote(column.name)}) FROM {name}) t(highest)"
                        f" WHERE highest >= (SELECT last_value FROM {sequence})"
                    )

    def advance_sequences(self, session: Session, table: Table, highest: Mapping[str, int]) -> None:
        for column, number in highest.items():
            for (sequence,) in session.run(_SEQUENCE, session.table(table.name), column):
                session.run(
                    f"SELECT pg_catalog.setval(seqrelid, least({number:d}, seqmax))"
                    f" FROM pg_catalog.pg_sequence, {sequence}"
                    f" WHERE seqrelid = {self.literal(sequence)}::regclass"
                    f" AND {number:d} >= last_value"
                )

    def replace_rows(
        self,
        session: Session,
        table: TableName,
        where: str,
        columns: Sequence[Column],
        arrays: Sequence[pa.Array],
    ) -> None:
        """In one statement. Counting the deleted rows makes the delete come first."""
        delete = f"DELETE FROM {session.table(table)} WHERE {where} RETURNING 1"
        into = f"{session.table(table)} ({self.names(column.name for column in columns)})"
        lists = ", ".join(f"pg_catalog.unnest(%b::{column.type}[])" for column in columns)
        session.run(
            f"WITH gone AS ({delete}) INSERT INTO {into}".replace("%", "%%")
            + f" SELECT {lists} WHERE (SELECT pg_catalog.count(*) FROM gone) >= 0",
            *(array.to_pylist() for array in arrays),
        )

    def create_temporary(self, name: str, body: str) -> str:
        return super().create_temporary(name, body) + " ON COMMIT DROP" * (not self.keeps_temporary)

    def insert(self, table: str, names: str, source: str) -> str:
        return super().insert(table, names, f"OVERRIDING SYSTEM VALUE {source}")

    def merge(self, join: Join, values: Mapping[str, str], where: str) -> str | None:
        if self.version < 15 or (join.target and join.target.has_triggers):  # it takes no rules
            return None
        update = f"WHEN MATCHED AND {where} THEN UPDATE SET {assignments(values)}" if values else ""
        return (
            f"MERGE INTO {join.table} t USING {join.source} s ON {join.on} {update}"
            f" WHEN NOT MATCHED THEN INSERT ({', '.join(join.columns)}) OVERRIDING SYSTEM VALUE"
            f" VALUES ({', '.join(f's.{name}' for name in join.columns)})"
        )

    def differs(self, columns: Sequence[Column]) -> str:
        return f"({' OR '.join(map(self._differs, columns))})"

    def _differs(self, column: Column) -> str:
        name = self.quote(column.name)
        old, new = f"t.{name}::{column.base}" if column.base else f"t.{name}", f"s.{name}"
        type, size, _ = types.split(column.plain_type)
        if type in _EQUAL_MEANS_SAME or (type == "numeric" and size):
            return f"{self.ordered(old, column)} IS DISTINCT FROM {new}"
        # By stored bytes, which is slower: 1.0 is not 1.00, and json and point have no equality.
        return f"pg_catalog.record_image_ne(ROW({old}), ROW({new}))"

    def ordered(self, value: str, column: Column) -> str:
        return f'{value} COLLATE "C"' if types.split(column.plain_type)[0] in types.TEXTS else value

    def join_settings(self, indexed: bool | None) -> str:
        """A table being loaded has no statistics, and must not be scanned for each batch."""
        lookups, scans = "off" if indexed is False else "on", "off" if indexed else "on"
        settings = dict.fromkeys(["enable_hashjoin", "enable_mergejoin", "enable_seqscan"], scans)
        settings |= {"enable_nestloop": lookups}
        settings |= {"enable_memoize": "off"} if self.version >= 14 else {}
        settings |= {"work_mem": "32MB", "random_page_cost": "0.1"}
        calls = (f"pg_catalog.set_config('{n}', '{value}', true)" for n, value in settings.items())
        return f"SELECT {', '.join(calls)}"

    def unestimated(self, condition: str) -> str:
        return f"COALESCE({condition}, false)"

    def digest(self, value: str, column: Column) -> str:
        return self.sha256(value)

    def sha256(self, value: str) -> str:
        content = f"pg_catalog.convert_to({value}::text, 'UTF8')"
        return f"pg_catalog.encode(pg_catalog.sha256({content}), 'hex')"

    def typed_literal(self, text: str, column: Column) -> str:
        return f"{text}::{column.plain_type}"

    def binary_literal(self, digits: str) -> str:
        return f"pg_catalog.decode('{digits}', 'hex')"

    def never_emptied(self, session: Session, table: Table) -> bool:
        """TRUNCATE gives a table a new file. DELETE takes its first row, and is soon counted."""
        relation = f"{self.literal(session.table(table.name))}::regclass"
        [(untouched,)] = session.run(
            f"SELECT pg_catalog.pg_relation_filenode({relation}) = {relation}"
            f" AND pg_catalog.pg_stat_get_tuples_deleted({relation}) = 0"
            f" AND pg_catalog.has_table_privilege({relation}, 'SELECT')"
        )
        first = f"SELECT 1 FROM {session.rows_of(table)} WHERE ctid = '(0,1)'"
        return bool(untouched and session.run(first))

    def last_rows_filter(self, session: Session, table: Table) -> str | None:
        """The last 64 pages. Before version 14, a range of them takes a scan as well."""
        relation = f"{self.literal(session.table(table.name))}::regclass"
        pages = f"pg_catalog.pg_relation_size({relation}) / current_setting('block_size')::int"
        start = f"(SELECT ('(' || greatest({pages} - 64, 0) || ',0)')::tid)"
        return f"ctid >= {start}" if self.version >= 14 else None


def _lock(purpose: str, key: str) -> int:
    return int(hashlib.sha256(f"setu {purpose} {key}".encode()).hexdigest()[:15], 16)


def _add_key(session: Session, table: TableName, key: Sequence[str]) -> str:
    return f"ALTER TABLE {session.table(table)} ADD PRIMARY KEY ({session.dialect.names(key)})"


def _mark(session: Session, table: TableName, identity: str, first_load: str | None) -> str:
    load = f", first load {first_load}" if first_load else ""
    mark = session.dialect.literal(f"Made by Setu (v1, id {identity}{load})")
    return f"COMMENT ON TABLE {session.table(table)} IS {mark}"
