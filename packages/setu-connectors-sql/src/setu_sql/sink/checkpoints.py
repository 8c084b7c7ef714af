"""Checkpoints and fencing tokens, in two tables of the destination."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime

import pyarrow as pa

import setu
from setu_sql.dialect import Dialect, Session
from setu_sql.pool import Pool
from setu_sql.schema import Column, TableName, as_key
from setu_sql.sink.layout import chunks, staging_name
from setu_sql.sink.migration import drop
from setu_sql.sink.samples.tracking import ENTRY, STAGED, Entries

VERSION = 1
_OWN = ENTRY, STAGED
_MAX_IN = 1000  # Oracle takes no longer list

# A scope's row outlives a purge, so that its tokens never start again. `saved_ms` is then NULL.
_SCOPE, _ENTRY = (as_key(pa.field(name, pa.string()), 2) for name in ("scope", "entry"))
_SCOPES = pa.schema([_SCOPE, *((name, pa.int64()) for name in ("version", "token", "saved_ms"))])
_ENTRIES = pa.schema([_SCOPE, _ENTRY, ("content", pa.binary())])


class CheckpointTables:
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
        self._loaded: dict[str, dict[str, bytes]] = {}
        """The sink's own entries as `load` found them, until a commit that may change them."""
        self._deferred: dict[str, Entries] = {}
        self.verified: set[str] = set()
        """The scopes whose samples this run has found to hold, or has written itself."""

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
                session.begin(scopes)
                # The row locks make this wait for any commit that has passed its fence.
                session.run(
                    f"UPDATE {self._scopes_sql} SET token = token + 1, saved_ms = {_now()}"
                    f" WHERE {self._in('scope', scopes)}"
                )
                tokens = self._tokens(session, scopes)
                if new := [scope for scope in scopes if scope not in tokens]:
                    arrays = _arrays(_SCOPES, [(scope, VERSION, 1, _now()) for scope in new])
                    self._dialect.load(session, self._scopes, self._columns(_SCOPES), arrays)
                session.connection.commit()
        except BaseException:
            self.release(taken)
            raise
        return tokens | dict.fromkeys(new, 1)

    def release(self, scopes: Sequence[str]) -> None:
        with self._mutex:
            held = [scope for scope in scopes if scope in self._held]
            self._held.difference_update(held)
            self.verified.difference_update(scopes)
            for scope in scopes:
                self._loaded.pop(scope, None)
                self._deferred.pop(scope, None)
            if held:
                self._locks.release(held)

    def load(self, scopes: Sequence[str]) -> dict[str, dict[str, bytes]]:
        found: dict[str, dict[str, bytes]] = {}
        with self._mutex:
            self._relock()
            own: dict[str, dict[str, bytes]] = {s: {} for s in self._held.intersection(scopes)}
        with self._pool.session() as session:
            if scopes and self._exist(session):
                for scope, entry, content, version in session.run(
                    f"SELECT e.scope, entry, content, version FROM {self._entries_sql} e"
                    f" JOIN {self._scopes_sql} s ON s.scope = e.scope"
                    f" WHERE {self._in('e.scope', scopes)}"
                ):
                    self._check(version)
                    into = found.setdefault(scope, {}) if entry not in _OWN else own.get(scope, {})
                    into[entry] = bytes(content or b"")  # Oracle gives NULL for empty content
        self._loaded |= own
        return found

    def own_entries(self, session: Session, scope: str) -> dict[str, bytes]:
        """The sink's own, which `load` leaves out."""
        stored = self._loaded.get(scope)
        if stored is None and self._exist(session):
            found = session.run(
                f"SELECT entry, content FROM {self._entries_sql}"
                f" WHERE {self._in('scope', [scope])} AND {self._in('entry', _OWN)}"
            )
            stored = {entry: bytes(content) for entry, content in found}
        return updated(stored or {}, self._deferred.get(scope, {}))

    def last_saved(self) -> int:
        """When any scope was last fenced, in milliseconds."""
        return int(self._pool.run(f"SELECT MAX(saved_ms) FROM {self._scopes_sql}")[0][0] or 0)

    def defer(self, scope: str, entries: Entries) -> None:
        """Store these entries of the sink's own with the scope's next `put`."""
        self._deferred.setdefault(scope, {}).update(entries)

    def save(self, checkpoints: Sequence[setu.Checkpoint]) -> None:
        entries: dict[str, Entries] = {}
        for each in checkpoints:
            entries.setdefault(each.scope, {}).update(each.entries)
        with self._pool.session() as session, self.transaction(session, tokens_of(*checkpoints)):
            self.put(session, entries)

    def purge(self, before: datetime, unless: str) -> int:
        idle = (
            f"SELECT scope FROM {self._scopes_sql} s WHERE saved_ms < {before.timestamp() * 1000}"
            f" AND NOT EXISTS (SELECT 1 FROM {self._entries_sql} e"
            f" WHERE e.scope = s.scope AND {self._in('entry', [unless])})"
        )
        purged = 0
        with self._pool.session() as session:
            for (scope,) in session.run(idle) if self._exist(session) else ():
                if not self._take([scope]):
                    continue
                try:
                    this = self._in("scope", [scope])
                    if session.run(f"{idle} AND {this}"):  # it may have run since the first look
                        self._forget(session, scope, this)
                        purged += 1
                finally:
                    self.release([scope])
        return purged

    @contextmanager
    def transaction(self, session: Session, tokens: Mapping[str, int]) -> Iterator[None]:
        """A transaction that only the holder of these scopes' latest tokens can begin."""
        session.begin(tokens)
        self._hold(session, tokens)
        yield
        session.connection.commit()

    def fence(self, session: Session, tokens: Mapping[str, int]) -> None:
        """Fail unless each token is the latest, and keep it so until this transaction ends."""
        self._hold(session, tokens)
        for scope in tokens:
            self._loaded.pop(scope, None)

    def _hold(self, session: Session, tokens: Mapping[str, int]) -> None:
        for scopes in chunks(list(tokens)):
            each = (f"({self._in('scope', [s])} AND token = {tokens[s]:d})" for s in scopes)
            sql = f"UPDATE {self._scopes_sql} SET saved_ms = {_now()} WHERE {' OR '.join(each)}"
            if session.change(sql) < len(scopes):
                raise setu.FencedError

    def check(self, session: Session, tokens: Mapping[str, int]) -> None:
        """As `fence`, but it takes no lock, and so holds only for the moment."""
        if tokens and self._tokens(session, list(tokens)) != tokens:
            raise setu.FencedError

    def put(self, session: Session, entries: Mapping[str, Entries]) -> None:
        """By scope, inside a transaction that has fenced those scopes."""
        for scope in entries:
            self._loaded.pop(scope, None)
        entries = {s: self._deferred.pop(s, {}) | each for s, each in entries.items()}
        for scopes in chunks([scope for scope in entries if entries[scope]]):
            each = (
                f"({self._in('scope', [s])} AND {self._in('entry', entries[s])})" for s in scopes
            )
            kept = [(s, *entry) for s in scopes for entry in updated({}, entries[s]).items()]
            columns, arrays = self._columns(_ENTRIES), _arrays(_ENTRIES, kept)
            self._dialect.replace_rows(session, self._entries, " OR ".join(each), columns, arrays)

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
            self._relock()
            taken = self._locks.take([scope for scope in scopes if scope not in self._held])
            self._held.update(taken)
            return taken

    def _relock(self) -> None:
        """Lock our scopes again after a lost connection. The tokens stay as they were."""
        with self._dialect.errors():
            if self._locks.are_lost() and self._held:
                taken = set(self._locks.take(list(self._held)))
                lost, self._held = self._held - taken, taken
                if lost:
                    raise setu.FencedError

    def _forget(self, session: Session, scope: str, this: str) -> None:
        self._dialect.evict(session, [scope])
        session.begin([scope])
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
            f" WHERE {self._in('scope', scopes)}"
        )
        self._check(max((version for *_, version in found), default=VERSION))
        return {scope: token for scope, token, _ in found}

    def _check(self, version: int) -> None:
        if version > VERSION:
            raise setu.FatalError(f"a newer Setu wrote {self._scopes}; upgrade this one")

    def _exist(self, session: Session) -> bool:
        dialect, name = self._dialect, self._entries
        may_exist = not (self._created or dialect.lacks_tables(session, [name]))
        if may_exist and dialect.describe_table(session, name):
            self._created = True
        return self._created

    def _create(self, session: Session) -> None:
        if self._exist(session):
            return
        session.begin()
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

    def _in(self, column: str, values: Iterable[str]) -> str:
        lists = map(", ".join, chunks(list(map(self._dialect.literal, values)), _MAX_IN))
        return f"({' OR '.join(f'{column} IN ({each})' for each in lists)})"


def tokens_of(*holders: setu.Target | setu.Checkpoint | None) -> dict[str, int]:
    """By scope. Of two for one scope the lower counts, since either may be out of date."""
    pairs = ((each.scope, each.token) for each in holders if each and each.token is not None)
    return dict(sorted(pairs, reverse=True))


def updated(stored: Mapping[str, bytes], changes: Entries) -> dict[str, bytes]:
    return {name: value for name, value in {**stored, **changes}.items() if value is not None}


def _arrays(schema: pa.Schema, rows: Sequence[Sequence[object]]) -> list[pa.Array]:
    return [pa.array([row[n] for row in rows], field.type) for n, field in enumerate(schema)]


def _now() -> int:
    return time.time_ns() // 1_000_000
