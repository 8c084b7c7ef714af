"""The MongoDB sink."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import datetime

import setu
from setu_nosql.mongodb import declared
from setu_nosql.mongodb.connection import Server, describe, identity, translated
from setu_nosql.mongodb.identification import identify
from setu_nosql.mongodb.write import layout, rows, witnesses
from setu_nosql.mongodb.write.state import State
from setu_nosql.mongodb.write.witnesses import Witnesses
from setu_nosql.mongodb.write.writer import MongoWriter
from setu_nosql.plugin import MongoSinkConfig


class MongoSink:
    def __init__(self, config: MongoSinkConfig) -> None:
        self._server = Server(config)
        self._state = State(self._server)
        self._as_text = config.timestamps == "text"

    @translated()
    def test(self) -> None:
        self._state.database.list_collection_names(authorizedCollections=True)

    @translated()
    def identify(self) -> setu.SystemId:
        return identify(self._server)

    def interrupt(self) -> None:
        self._server.interrupt()

    def close(self) -> None:
        self._state.close()
        self._server.close()

    @translated()
    def plan_target(self, target: setu.Target) -> setu.TargetPlan:
        database, name = self._state.database, target.stream.name
        entry = describe(database, name)
        problems = list(layout.problems(database, target, entry))
        routed = entry and target.replace and self._server.client.is_mongos
        if routed and database.command("collStats", name).get("sharded"):
            problems.append(f"{name} is sharded, which an overwrite would undo; use merge")
        return setu.TargetPlan(
            name=f"{database.name}.{name}",
            identity=identity(entry),
            has_rows=entry is not None and database[name].find_one({}, ["_id"]) is not None,
            has_staging=layout.staging(database, target) is not None,
            guarantee=None if self._server.replicated else "at-least-once",
            accepts_text_fallback=True,
            missing_columns=layout.missing_columns(
                declared.load(database, entry), target.stream.schema
            ),
            problems=tuple(problems),
        )

    @translated()
    def check_target(self, target: setu.Target) -> str | None:
        database = self._state.database
        if self._state.is_swapping(target.scope):  # the next claim completes it
            return None
        stage = layout.staging(database, target) if target.replace else None
        return Witnesses(database, target.scope, stage or target.stream.name).loss()

    @translated()
    def create_or_migrate_schema(self, target: setu.Target) -> None:
        database, scope, name = self._state.database, target.scope, target.stream.name
        self._state.check(target)
        if target.token is not None:
            self._state.undo(scope, target.token)
        elif not self._server.replicated:
            self._state.undo_unfenced(scope)
        layout.prepare(database, target)
        if not target.resume:
            witnesses.forget(database, scope, but=[name])
        if not target.replace:  # a copy that goes ahead has settled whatever `check_target` told
            Witnesses(database, scope, name).compact(accept_losses=not target.changes)

    @translated()
    def open(self, request: setu.WriteRequest) -> MongoWriter:
        return MongoWriter(self._state, request.targets, self._server.replicated, self._as_text)

    @translated()
    def finalize(self, request: setu.FinalizeRequest) -> None:
        target, checkpoint, database = request.target, request.checkpoint, self._state.database
        self._state.check(target)
        if request.min_rows and self._has_lost(target.stream.name, request.min_rows):
            raise setu.LostRowsError(
                f"{target.stream.name} lost rows while they were being loaded; add --full-refresh "
                "to copy everything again, or --landing-table once if they are removed on purpose"
            )
        if target.replace and not request.discard:
            self._swap(target, checkpoint)
        elif target.delete_missing and not request.discard:
            spare = [
                key
                for keys in (request.protected_keys.to_batches() if request.protected_keys else ())
                for key in rows.convert(
                    keys, target.stream.schema, self._as_text
                ).documents.values()
            ]
            with closing(self.open(setu.WriteRequest(targets=(target,)))) as writer:
                writer.remove_missing(spare)
                writer.commit(checkpoint)
        elif checkpoint is not None:
            self._state.save(checkpoint)
        if target.replace or target.delete_missing:
            self._state.check(target)
            layout.drop_staging(database, target.scope)

    def _has_lost(self, name: str, written: int) -> bool:
        """Whether it has fewer documents, and is not made to let them go by itself."""
        collection = self._state.database[name]
        if collection.count_documents({}, limit=written) >= written:
            return False
        options = collection.options()
        expire = any("expireAfterSeconds" in each for each in (options, *collection.list_indexes()))
        return not (expire or options.get("capped"))

    def _swap(self, target: setu.Target, checkpoint: setu.Checkpoint | None) -> None:
        database, name = self._state.database, target.stream.name
        if (stage := layout.staging(database, target)) is None:
            raise setu.FatalError("the staged rows are gone; give the same command to start afresh")
        layout.copy_indexes(database, name, stage)  # those made while the run went on
        if checkpoint is None:
            layout.swap(database, stage, name)
            witnesses.move(database, target.scope, stage, name, None)
        else:
            self._state.save(checkpoint, (stage, name))

    @translated()
    def claim(self, scopes: Sequence[str]) -> Mapping[str, int]:
        return self._state.claim(list(scopes))

    @translated()
    def release(self, scopes: Sequence[str]) -> None:
        self._state.release(list(scopes))

    @translated()
    def load(self, scopes: Sequence[str]) -> Mapping[str, Mapping[str, bytes]]:
        return {scope: entries for scope in scopes if (entries := self._state.load(scope))}

    @translated()
    def save(self, checkpoints: Sequence[setu.Checkpoint]) -> None:
        for checkpoint in checkpoints:
            self._state.save(checkpoint)

    @translated()
    def purge(self, before: datetime, unless: str) -> int:
        return self._state.purge(before, unless)
