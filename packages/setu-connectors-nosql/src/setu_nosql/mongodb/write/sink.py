"""The MongoDB sink."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import datetime
from typing import Any

import setu
from setu_nosql.mongodb import saved_schema
from setu_nosql.mongodb.connection import Server, collection_info, collection_uuid, translate_errors
from setu_nosql.mongodb.system_id import identify
from setu_nosql.mongodb.write import samples, targets
from setu_nosql.mongodb.write.checkpoints import CheckpointStore
from setu_nosql.mongodb.write.documents import to_documents
from setu_nosql.mongodb.write.samples import WriteSamples
from setu_nosql.mongodb.write.writer import MongoWriter
from setu_nosql.plugin import MongoSinkConfig


class MongoSink:
    def __init__(self, config: MongoSinkConfig) -> None:
        self._server = Server(config)
        self._state = CheckpointStore(self._server)
        self._config = config

    @translate_errors()
    def test(self) -> None:
        self._state.database.list_collection_names(authorizedCollections=True)

    @translate_errors()
    def identify(self) -> setu.SystemId:
        return identify(self._server)

    def interrupt(self) -> None:
        self._server.interrupt()

    def close(self) -> None:
        self._state.close()
        self._server.close()

    @translate_errors()
    def plan_target(self, target: setu.Target) -> setu.TargetPlan:
        database, name = self._state.database, target.stream.name
        entry = collection_info(database, name)
        problems = list(targets.problems(database, target, entry))
        routed = entry and target.replace and self._server.client.is_mongos
        if routed and database.command("collStats", name).get("sharded"):
            problems.append(f"{name} is sharded, which an overwrite would undo; use merge")
        return setu.TargetPlan(
            name=f"{database.name}.{name}",
            identity=collection_uuid(entry),
            has_rows=entry is not None and database[name].find_one({}, ["_id"]) is not None,
            has_staging=targets.staging(database, target) is not None,
            guarantee=None if self._server.replicated else "at-least-once",
            accepts_text_fallback=True,
            missing_columns=targets.missing_columns(
                saved_schema.load(database, entry), target.stream.schema
            ),
            problems=tuple(problems),
        )

    def read_options(
        self,
        target: setu.Stream,
        location: str,
        *,
        text: Sequence[str] = (),
        json: Sequence[str] = (),
    ) -> Mapping[str, Any]:
        return {"json_fields": list(json)} if json else {}

    @translate_errors()
    def check_target(self, target: setu.Target) -> str | None:
        database = self._state.database
        if self._state.is_swapping(target.scope):  # the next claim completes it
            return None
        stage = targets.staging(database, target) if target.replace else None
        return WriteSamples(database, target.scope, stage or target.stream.name).loss()

    @translate_errors()
    def create_or_migrate_schema(self, target: setu.Target) -> None:
        database, scope, name = self._state.database, target.scope, target.stream.name
        self._state.check_token(target)
        if target.token is not None:
            self._state.undo(scope, target.token)
        elif not self._server.replicated:
            self._state.undo_unfenced(scope)
        targets.prepare(database, target)
        if not target.resume:
            samples.forget(database, scope, but=[name])
        if not target.replace:  # a copy that goes ahead has dealt with any loss that was found
            WriteSamples(database, scope, name).compact(accept_losses=not target.changes)

    @translate_errors()
    def open(self, request: setu.WriteRequest) -> MongoWriter:
        return MongoWriter(self._state, request.targets, self._server.replicated, self._config)

    @translate_errors()
    def finalize(self, request: setu.FinalizeRequest) -> None:
        target, checkpoint, database = request.target, request.checkpoint, self._state.database
        self._state.check_token(target)
        if request.min_rows and self._has_lost(target.stream.name, request.min_rows):
            raise setu.LostRowsError(
                f"{target.stream.name} lost rows while they were being loaded; add --full-refresh "
                "to copy everything again, or --landing-table once if they are removed on purpose"
            )
        if target.replace and not request.discard:
            self._swap(target, checkpoint)
        elif target.delete_missing and not request.discard:
            protected = [
                key
                for keys in (request.protected_keys.to_batches() if request.protected_keys else ())
                for key in to_documents(keys, target.stream.schema, self._config).documents.values()
            ]
            with closing(self.open(setu.WriteRequest(targets=(target,)))) as writer:
                writer.remove_missing(protected)
                writer.commit(checkpoint)
        elif checkpoint is not None:
            self._state.save(checkpoint)
        if target.replace or target.delete_missing:
            self._state.check_token(target)
            targets.drop_staging(database, target.scope)

    def _has_lost(self, name: str, written: int) -> bool:
        """Whether it has fewer documents than were written, and is neither capped nor expiring."""
        collection = self._state.database[name]
        if collection.count_documents({}, limit=written) >= written:
            return False
        options = collection.options()
        expire = any("expireAfterSeconds" in each for each in (options, *collection.list_indexes()))
        return not (expire or options.get("capped"))

    def _swap(self, target: setu.Target, checkpoint: setu.Checkpoint | None) -> None:
        database, name = self._state.database, target.stream.name
        if (stage := targets.staging(database, target)) is None:
            raise setu.FatalError("the staged rows are gone; give the same command to start afresh")
        targets.copy_indexes(database, name, stage)  # those made while the run went on
        if checkpoint is None:
            targets.swap(database, stage, name)
            samples.move(database, target.scope, stage, name, None)
        else:
            self._state.save(checkpoint, (stage, name))

    @translate_errors()
    def claim(self, scopes: Sequence[str]) -> Mapping[str, int]:
        return self._state.claim(list(scopes))

    @translate_errors()
    def release(self, scopes: Sequence[str]) -> None:
        self._state.release(list(scopes))

    @translate_errors()
    def load(self, scopes: Sequence[str]) -> Mapping[str, Mapping[str, bytes]]:
        return {scope: entries for scope in scopes if (entries := self._state.load(scope))}

    @translate_errors()
    def save(self, checkpoints: Sequence[setu.Checkpoint]) -> None:
        for checkpoint in checkpoints:
            self._state.save(checkpoint)

    @translate_errors()
    def purge(self, before: datetime, unless: str) -> int:
        return self._state.purge(before, unless)
