"""Checkpoints, claims and fencing, in the destination's `_setu_state` collection.

    SCOPE            the fencing token, who holds the scope, and a swap that is still to be done
    SCOPE/entry/…    one entry of its checkpoint
    SCOPE/writer/…   an open writer; a claim deletes it, and then that writer cannot commit
    SCOPE/undo/…     the ids that an oversized transaction inserted ahead of its checkpoint
    SCOPE/witnesses/…  samples of the documents that a writer wrote last

Writers have a document each because two transactions that change one document conflict.
"""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from bson import DatetimeMS
from pymongo import DeleteOne, ReadPreference, ReplaceOne, WriteConcern
from pymongo.client_session import ClientSession, TransactionOptions  # type: ignore[attr-defined]
from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import DuplicateKeyError, PyMongoError
from pymongo.read_concern import ReadConcern

import setu
from setu_nosql.mongodb.client import Client
from setu_nosql.mongodb.connection import RAW, STATE, Server, state_filter
from setu_nosql.mongodb.write import samples, targets

_VERSION = 1
_DURABLE = WriteConcern("majority")


class CheckpointStore:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._name = f"setu-{secrets.token_hex(8)}"
        self._lock = threading.RLock()
        self._presence: Client | None = None
        self._own_session: ClientSession | None = None

    @property
    def database(self) -> Database[Any]:
        return self._server.database.with_options(
            read_preference=ReadPreference.PRIMARY,
            write_concern=_DURABLE,
            read_concern=ReadConcern(),
        )

    @property
    def _documents(self) -> Collection[Any]:
        return self.database[STATE]

    def new_session(self) -> ClientSession:
        options = TransactionOptions(ReadConcern("local"), _DURABLE, ReadPreference.PRIMARY)
        return self._server.client.start_session(False, options)

    @property
    def _session(self) -> ClientSession:
        if self._own_session is None or self._own_session.client is not self._server.client:
            self._own_session = self.new_session()
        return self._own_session

    def _atomically(self, work: Callable[[ClientSession], object]) -> None:
        with self._lock:
            self._session.with_transaction(work)

    def close(self) -> None:
        with self._lock:
            if self._own_session:
                with suppress(PyMongoError):
                    self._own_session.end_session()
            if self._presence is not None:
                self._presence.close()
            self._own_session = self._presence = None

    def claim(self, scopes: Sequence[str]) -> dict[str, int]:
        """MongoDB has no lock that ends with its owner, so a holder keeps a connection open under
        a name of its own, and is alive for as long as the server lists that name."""
        with self._lock:
            if self._presence is None or self._presence.aborted:
                self._presence = self._server.connect(appname=self._name, minPoolSize=1)
            self._presence.admin.command("ping")
            found = {each["_id"]: each for each in self._documents.find({"_id": {"$in": scopes}})}
            holders = {each.get("holder") for each in found.values()} - {None, self._name}
            if any(map(self._is_alive, holders)):
                raise setu.AlreadyRunningError
            tokens: dict[str, int] = {}
            try:
                for scope in scopes:
                    tokens[scope] = self._take(scope, found.get(scope, {}))
            except DuplicateKeyError:  # another claim came between the look and the write
                self.release(list(tokens))
                raise setu.AlreadyRunningError from None
            return tokens

    def _is_alive(self, holder: str) -> bool:
        own_connections = {"$currentOp": {"idleConnections": True, "localOps": True}}
        stages: list[dict[str, Any]] = [own_connections, {"$match": {"appName": holder}}]
        admin = self._server.client.get_database("admin", read_preference=ReadPreference.PRIMARY)
        return bool(list(admin.aggregate(stages)))

    def _take(self, scope: str, old: Mapping[str, Any]) -> int:
        if old.get("version", _VERSION) != _VERSION:
            raise setu.FatalError("the checkpoint was written by a newer Setu; upgrade to use it")
        # A dead run's transactions would keep their locks for another minute.
        sessions = [each["session"] for each in self._documents.find(state_filter(scope, "writer"))]
        if old.get("holder") not in (None, self._name):
            sessions.append(old["session"])
        if sessions:
            self._server.client.admin.command("killSessions", sessions)
        token = int(old.get("token", 0))
        mine = {"version": _VERSION, "holder": self._name, "session": self._session.session_id}
        taken = {"$set": {**mine, "token": token + 1}}
        self._documents.update_one({"_id": scope, "token": token}, taken, upsert=True)
        if old:
            self._documents.delete_many(state_filter(scope, "writer"))
            self.complete_swap(scope)
        return token + 1

    def release(self, scopes: Sequence[str]) -> None:
        mine = {"_id": {"$in": scopes}, "holder": self._name}
        with self._server.cleanup_timeout():
            self._documents.update_many(mine, {"$set": {"holder": None}})

    def load(self, scope: str) -> dict[str, bytes]:
        found = self._documents.find(state_filter(scope, "entry"))
        return {each["_id"].split("/", 2)[2]: each["value"] for each in found}

    def save(self, checkpoint: setu.Checkpoint, swap: tuple[str, str] | None = None) -> None:
        """A rename cannot be in a transaction, so `swap` is stored as an intent and then done."""

        def work(session: ClientSession) -> None:
            self.fence(checkpoint.scope, checkpoint.token, session, swap)
            self.store(checkpoint, session)
            if swap:
                samples.move(self.database, checkpoint.scope, *swap, session)

        self._atomically(work)
        self.complete_swap(checkpoint.scope)

    def complete_swap(self, scope: str) -> None:
        pending = self._documents.find_one({"_id": scope, "swap": {"$exists": True}})
        if pending:
            targets.swap(self.database, *pending["swap"])
            done = {"_id": scope, "swap": pending["swap"]}
            self._documents.update_one(done, {"$unset": {"swap": ""}})

    def is_swapping(self, scope: str) -> bool:
        return self._documents.find_one({"_id": scope, "swap": {"$exists": True}}) is not None

    def check_token(self, target: setu.Target) -> None:
        latest = {"_id": target.scope, "token": target.token}
        if target.token is not None and self._documents.find_one(latest) is None:
            raise setu.FencedError

    def fence(
        self, scope: str, token: int, session: ClientSession, swap: tuple[str, str] | None = None
    ) -> None:
        """A write, unlike a read, makes a claim wait for this transaction or abort it."""
        change = {"$inc": {"writes": 1}, **({"$set": {"swap": swap}} if swap else {})}
        latest = {"_id": scope, "token": token}
        if not self._documents.update_one(latest, change, session=session).matched_count:
            raise setu.FencedError

    def store(self, checkpoint: setu.Checkpoint, session: ClientSession) -> None:
        now, changes = datetime.now(UTC), list[Any]()
        for name, value in checkpoint.entries.items():
            entry = {"_id": f"{checkpoint.scope}/entry/{name}"}
            kept = {"value": value, "saved": now}
            changes.append(DeleteOne(entry) if value is None else ReplaceOne(entry, kept, True))
        if changes:
            self._documents.bulk_write(changes, session=session)

    def register_writer(self, scope: str, token: int, writer: ClientSession) -> str:
        """Make a writer known to later claims. Returns the id to pass to `fence_writer`."""
        record = {"_id": f"{scope}/writer/{secrets.token_hex(8)}", "session": writer.session_id}

        def work(session: ClientSession) -> None:
            self.fence(scope, token, session)
            self._documents.insert_one(record, session=session)

        self._atomically(work)
        return str(record["_id"])

    def fence_writer(self, writer: str, session: ClientSession) -> None:
        change = {"$inc": {"commits": 1}}
        if not self._documents.update_one({"_id": writer}, change, session=session).matched_count:
            raise setu.FencedError

    def unregister_writers(self, writers: Sequence[str]) -> None:
        with suppress(PyMongoError), self._server.cleanup_timeout():  # or the next claim does it
            quick = self._documents.with_options(write_concern=WriteConcern(1))
            quick.delete_many({"_id": {"$in": writers}})

    def record_undo(
        self, scope: str, collection: str, ids: list[Any], session: ClientSession | None
    ) -> str:
        name = f"{scope}/undo/{secrets.token_hex(8)}"
        record = {"_id": name, "collection": collection, "ids": ids}
        documents = self._documents.with_options(write_concern=WriteConcern(1))  # logged in order
        documents.insert_one(record, session=session)
        return name

    def cancel_undo(self, names: Sequence[str], session: ClientSession | None) -> None:
        waiting = {"_id": {"$in": names}, "begun": {"$exists": False}}
        if self._documents.delete_many(waiting, session=session).deleted_count < len(names):
            raise setu.FencedError

    def undo_unfenced(self, scope: str) -> None:
        """`undo` for a server without transactions. A writer that is still alive cannot commit."""
        raw = self._documents.with_options(RAW)
        while record := raw.find_one_and_update(
            state_filter(scope, "undo"), {"$set": {"begun": True}}
        ):
            self.database[record["collection"]].delete_many({"_id": {"$in": record["ids"]}})
            raw.delete_one({"_id": record["_id"]})

    def undo(self, scope: str, token: int) -> None:
        """Take back what was inserted ahead of a checkpoint that never came."""
        for name in [
            each["_id"] for each in self._documents.find(state_filter(scope, "undo"), ["_id"])
        ]:

            def work(session: ClientSession, name: str = name) -> None:
                self.fence(scope, token, session)
                raw = self._documents.with_options(RAW)
                if record := raw.find_one_and_delete({"_id": name}, session=session):
                    inserted = {"_id": {"$in": record["ids"]}}
                    self.database[record["collection"]].delete_many(inserted, session=session)

            self._atomically(work)

    def purge(self, before: datetime, unless: str) -> int:
        latest: dict[str, DatetimeMS] = {}
        spared = set()
        for entry in self._documents.find({"saved": {"$exists": True}}, ["saved"]):
            scope, _, name = entry["_id"].split("/", 2)
            latest[scope] = max(entry["saved"], latest.get(scope, entry["saved"]))
            if name == unless:
                spared.add(scope)
        held = set(self._documents.distinct("_id", {"holder": self._name}))
        old = {scope for scope, saved in latest.items() if saved < DatetimeMS(before)}
        purged = 0
        for scope in old - spared - held:
            try:
                token = self.claim([scope])[scope]
            except setu.AlreadyRunningError:
                continue
            self.undo(scope, token)
            targets.drop_staging(self.database, scope)
            samples.forget(self.database, scope)
            self._documents.delete_many(state_filter(scope, "entry"))  # the token stays
            self.release([scope])
            purged += 1
        return purged
