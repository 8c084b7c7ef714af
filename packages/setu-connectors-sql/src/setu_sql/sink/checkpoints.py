"""Checkpoints and fencing tokens, in two tables of the destination."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

import pyarrow as pa

import setu
from setu_sql.dialect import Dialect, Session
from setu_sql.pool import Pool
from setu_sql.schema import Column, TableName, as_key
from setu_sql.sink.evidence.keeping import ENTRY, STAGED
from setu_sql.sink.layout import staging_name
from setu_sql.sink.migration import drop

VERSION = 1
_OWN = ENTRY, STAGED
_MAX_IN = 1000  # Oracle takes no longer list

# A scope's row outlives a purge, so that its tokens never start again. `saved_ms` is then NULL.
_SCOPE, _ENTRY = (as_key(pa.field(name, pa.string()), 2) for name in ("scope", "entry"))
_SCOPES = pa.schema([_SCOPE, *((name, pa.int64()) for name in ("version", "token", "saved_ms"))])
_ENTRIES = pa.schema([_SCOPE, _ENTRY, ("content", pa.binary())])


class Checkpoints:
    def __init__(self, dialect: Dialect, pool: Pool, namespace: str | None) -> None:
        self._dialect, self._pool = dialect, pool
        self._scopes = TableName(namespace, "_setu_scopes")
        self._entries = TableName(namespace, "_setu_checkpoints")
        self._scopes_sql = dialect.table(*self._scopes)
        self._entries_sql = dialect.table(*self._entries)
        self._created = False
        self._locks = dialect.locks()
        self._held: set[str] = set()
        self._mutex = threading.RLock()

    def problems(self, session: Session) -> list[str]:
        namespace = self._scopes.namespace
        if self._exist(session) or self._dialect.may_create(session, namespace):
            return []
        return [
            f"this user may not create Setu's checkpoint tables in {namespace}; name a schema "
            "where it may with --destination-option checkpoint_schema=NAME, or keep the state on "
            "this machine with --destination-option checkpoints=local "
            "(a crash may then repeat rows)"
        ]

    def claim(self, scopes: Sequence[str]) -> dict[str, int]:
        scopes = list(dict.fromkeys(scopes))
        if not scopes:
            return {}
        taken = self._take(scopes)
        try:
            if len(taken) < len(scopes):
                raise setu.AlreadyRunningError
            with self._pool.session() as session:
                self._create(session)
                self._dialect.evict(session, scopes)
                session.run(self._dialect.begin(scopes))
                # The row locks make this wait for any commit that has passed its fence.
                session.run(
                    f"UPDATE {self._scopes_sql} SET token = token + 1, saved_ms = {_now()}"
                    f" WHERE {self._among('scope', scopes)}"
                )
                tokens = self._tokens(session, scopes)
                new = [scope for scope in scopes if scope not in tokens]
                self._insert(session, self._scopes, _SCOPES, [(s, VERSION, 1, _now()) for s in new])
                session.connection.commit()
        except BaseException:
            self.release(taken)
            raise
        return tokens | dict.fromkeys(new, 1)

    def release(self, scopes: Sequence[str]) -> None:
        with self._mutex:
            held = [scope for scope in scopes if scope in self._held]
            self._held.difference_update(held)
            if held:
                self._locks.release(held)

    def load(self, scopes: Sequence[str]) -> dict[str, dict[str, bytes]]:
        found: dict[str, dict[str, bytes]] = {}
        with self._mutex:
            self._hold_on()
        with self._pool.session() as session:
            if scopes and self._exist(session):
                for scope, entry, content, version in session.run(
                    f"SELECT e.scope, entry, content, version FROM {self._entries_sql} e"
                    f" JOIN {self._scopes_sql} s ON s.scope = e.scope"
                    f" WHERE {self._among('e.scope', scopes)}"
                ):
                    self._check(version)
                    if entry not in _OWN:  # Oracle gives NULL for empty content
                        found.setdefault(scope, {})[entry] = bytes(content or b"")
        return found

    def own_entries(self, session: Session, scope: str) -> dict[str, bytes]:
        """The sink's own, which `load` leaves out."""
        sql = (
            f"SELECT entry, content FROM {self._entries_sql}"
            f" WHERE {self._among('scope', [scope])} AND {self._among('entry', _OWN)}"
        )
        found = session.run(sql) if self._exist(session) else ()
        return {entry: bytes(content) for entry, content in found}

    def save(self, checkpoints: Sequence[setu.Checkpoint]) -> None:
        with self._pool.session() as session:
            session.run(self._dialect.begin([checkpoint.scope for checkpoint in checkpoints]))
            for checkpoint in checkpoints:
                self.store(session, checkpoint)
            session.connection.commit()

    def purge(self, before: datetime, unless: str) -> int:
        idle = (
            f"SELECT scope FROM {self._scopes_sql} s WHERE saved_ms < {before.timestamp() * 1000}"
            f" AND NOT EXISTS (SELECT 1 FROM {self._entries_sql} e"
            f" WHERE e.scope = s.scope AND {self._among('entry', [unless])})"
        )
        purged = 0
        with self._pool.session() as session:
            for (scope,) in session.run(idle) if self._exist(session) else ():
                if not self._take([scope]):
                    continue
                try:
                    this = self._among("scope", [scope])
                    if session.run(f"{idle} AND {this}"):  # it may have run since the first look
                        self._forget(session, scope, this)
                        purged += 1
                finally:
                    self.release([scope])
        return purged

    def fence(self, session: Session, scope: str, token: int) -> None:
        """Fail unless the token is the latest, and keep it so until this transaction ends."""
        if not session.change(
            f"UPDATE {self._scopes_sql} SET saved_ms = {_now()}"
            f" WHERE {self._among('scope', [scope])} AND token = {token:d}"
        ):
            raise setu.FencedError

    def store(self, session: Session, checkpoint: setu.Checkpoint) -> None:
        """Inside the session's transaction."""
        self.fence(session, checkpoint.scope, checkpoint.token)
        self.put(session, checkpoint.scope, checkpoint.entries)

    def put(self, session: Session, scope: str, entries: Mapping[str, bytes | None]) -> None:
        """Inside a transaction that has fenced the scope."""
        if entries:
            session.run(
                f"DELETE FROM {self._entries_sql}"
                f" WHERE {self._among('scope', [scope])} AND {self._among('entry', entries)}"
            )
        kept = [(scope, name, value) for name, value in entries.items() if value is not None]
        self._insert(session, self._entries, _ENTRIES, kept)

    def raise_if_fenced(self, tokens: Mapping[str, int]) -> None:
        """Says nothing if the database cannot be asked."""
        latest = tokens
        with suppress(setu.SetuError):
            if tokens:
                with self._pool.session() as session:
                    latest = self._tokens(session, list(tokens))
        if any(token > tokens[scope] for scope, token in latest.items()):
            raise setu.FencedError

    def close(self) -> None:
        with self._mutex:
            self._held.clear()
            self._locks.close()

    def _take(self, scopes: Sequence[str]) -> list[str]:
        with self._mutex, self._dialect.errors():
            self._hold_on()
            taken = self._locks.take([scope for scope in scopes if scope not in self._held])
            self._held.update(taken)
            return taken

    def _hold_on(self) -> None:
        """Lock our scopes again after a lost connection. The tokens stay as they were."""
        with self._dialect.errors():
            if self._locks.are_lost() and self._held:
                taken = set(self._locks.take(list(self._held)))
                lost, self._held = self._held - taken, taken
                if lost:
                    raise setu.FencedError

    def _forget(self, session: Session, scope: str, this: str) -> None:
        self._dialect.evict(session, [scope])
        session.run(self._dialect.begin([scope]))
        session.run(
            f"UPDATE {self._scopes_sql} SET token = token + 1, saved_ms = NULL WHERE {this}"
        )
        session.run(f"DELETE FROM {self._entries_sql} WHERE {this}")
        for staging in self._dialect.find_tables(session, staging_name(scope)):
            drop(session, staging)
        session.connection.commit()

    def _tokens(self, session: Session, scopes: Sequence[str]) -> dict[str, int]:
        found = session.run(
            f"SELECT scope, token, version FROM {self._scopes_sql}"
            f" WHERE {self._among('scope', scopes)}"
        )
        self._check(max((version for *_, version in found), default=VERSION))
        return {scope: token for scope, token, _ in found}

    def _check(self, version: int) -> None:
        if version > VERSION:
            raise setu.FatalError(f"a newer Setu wrote {self._scopes}; upgrade this one")

    def _exist(self, session: Session) -> bool:
        describe = self._dialect.describe_table
        self._created = self._created or describe(session, self._entries) is not None
        return self._created

    def _create(self, session: Session) -> None:
        if self._exist(session):
            return
        session.run(self._dialect.begin([]))
        if self._scopes.namespace:
            self._dialect.create_namespace(session, self._scopes.namespace)
        for name, schema in (self._scopes, _SCOPES), (self._entries, _ENTRIES):
            if self._dialect.describe_table(session, name) is None:
                columns = self._columns(schema)
                key = [column.name for column in columns if not column.nullable]
                body = self._dialect.definitions(columns, key)
                self._dialect.create_table(session, name, body, None)
        session.connection.commit()

    def _columns(self, schema: pa.Schema) -> list[Column]:
        dialect = self._dialect
        return [
            Column(dialect.unquoted(field.name), dialect.column_type(field), field.nullable)
            for field in schema
        ]

    def _insert(
        self,
        session: Session,
        table: TableName,
        schema: pa.Schema,
        rows: Sequence[Sequence[object]],
    ) -> None:
        if rows:
            arrays = [pa.array([row[i] for row in rows], f.type) for i, f in enumerate(schema)]
            self._dialect.load(session, table, self._columns(schema), arrays)

    def _among(self, column: str, values: Iterable[str]) -> str:
        given = list(map(self._dialect.literal, values))
        lists = (", ".join(given[at : at + _MAX_IN]) for at in range(0, len(given), _MAX_IN))
        return f"({' OR '.join(f'{column} IN ({each})' for each in lists)})"


def _now() -> int:
    return time.time_ns() // 1_000_000
