"""Checkpoints, fencing and commits, in a database that has no transactions.

Rows wait in a work table. One INSERT into the journal stores the checkpoint together with the
`Step` that will bring those rows to their table, and that INSERT is the commit. A step uses up its
work table, so it is safe to repeat, and whoever holds the scope next completes it.
"""

from __future__ import annotations

import json
import secrets
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Literal

from clickhouse_connect.driver.exceptions import Error

import setu
from setu_sql.clickhouse import catalog
from setu_sql.clickhouse.catalog import table_sql
from setu_sql.clickhouse.connection import Client, literal, quote
from setu_sql.dialect import Dialect
from setu_sql.locks import Locks
from setu_sql.schema import TableName
from setu_sql.sink.layout import staging_name
from setu_sql.sink.samples.tracking import ENTRY, STAGED

FORMAT = "Setu's checkpoints (v1)"

_THROWN, _NO_TABLE, _NOTHING_TO_KILL, _DISABLED = 395, 60, 785, 344
_JOURNAL = """
CREATE TABLE IF NOT EXISTS {} (
    scope String, kind Enum8('claim' = 1, 'entry' = 2, 'step' = 3), name String,
    content Nullable(String), version UInt64, saved DateTime64(3, 'UTC') DEFAULT now64(3)
) ENGINE = ReplacingMergeTree(version) ORDER BY (scope, kind, name)
TTL toDateTime(saved) + INTERVAL 1 DAY DELETE WHERE kind = 'step' AND content IS NULL
COMMENT {}
"""


@dataclass(frozen=True)
class Step:
    """What to do with the work table that has this UUID."""

    uuid: str
    action: Literal["add", "exchange", "replace keys"]
    target: TableName
    key: Sequence[str] = ()
    staging: TableName | None = None
    """The staging that the work table was made from, and that is no longer needed."""
    slot: str = "last"
    """Its name in the journal. A writer's next step overwrites the one that it has completed."""


def work_name(staging: TableName) -> TableName:
    return staging._replace(name=f"{staging.name}_{secrets.token_hex(6)}")


class Journal:
    def __init__(self, dialect: Dialect, name: TableName, locks: Locks) -> None:
        self._dialect, self._name, self._locks = dialect, name, locks
        self._table = table_sql(name)
        self._held: dict[str, int] = {}
        self._mutex = threading.Lock()
        self._created = False

    @property
    def _client(self) -> Client:
        client: Client = self._dialect.connect()
        return client

    def claim(self, scopes: Sequence[str]) -> dict[str, int]:
        scopes = list(dict.fromkeys(scopes))
        with self._mutex:
            taken = self._locks.take(scopes)
        try:
            if len(taken) < len(scopes):
                raise setu.AlreadyRunningError
            if scopes and not self._exists():
                self._client.run(_JOURNAL.format(self._table, literal(FORMAT)))
            tokens = {scope: self._take_over(scope) for scope in scopes}
        except BaseException:
            self.release(taken)
            raise
        self._held |= tokens
        return tokens

    def release(self, scopes: Sequence[str]) -> None:
        with self._mutex:
            self._locks.release(scopes)
            for scope in scopes:
                self._held.pop(scope, None)

    def load(self, scopes: Sequence[str]) -> dict[str, dict[str, bytes]]:
        if not (scopes and self._exists()):
            return {}
        for scope in scopes:
            if token := self._held.get(scope):  # a commit may have failed halfway
                self._recover(scope, token, fenced=False)
        found: dict[str, dict[str, bytes]] = {}
        for scope, name, content in self._client.run(
            f"SELECT scope, name, hex(content) FROM {self._table} FINAL WHERE kind = 'entry'"
            f" AND scope IN ({', '.join(map(literal, scopes))}) AND content IS NOT NULL"
        ):
            if name not in (ENTRY, STAGED):
                found.setdefault(scope, {})[name] = bytes.fromhex(content)
        return found

    def own_entries(self, scope: str) -> dict[str, bytes]:
        """The sink's own, which `load` leaves out."""
        return self._entries(scope, "IN")

    def entries(self, scope: str) -> dict[str, bytes]:
        """As `load` gives them, but it completes nothing."""
        return self._entries(scope, "NOT IN")

    def _entries(self, scope: str, among_own: str) -> dict[str, bytes]:
        sql = (
            f"SELECT name, hex(content) FROM {self._table} FINAL WHERE kind = 'entry'"
            f" AND scope = {literal(scope)} AND content IS NOT NULL"
            f" AND name {among_own} ({literal(ENTRY)}, {literal(STAGED)})"
        )
        found = self._client.run(sql) if self._exists() else ()
        return {name: bytes.fromhex(content) for name, content in found}

    def is_applied(self, scope: str) -> bool:
        """False while rows may be on their way to the target."""
        return not self._tables(f"{staging_name(scope)}_")

    def save(self, checkpoint: setu.Checkpoint, step: Step | None = None) -> None:
        rows = [("entry", name, content) for name, content in checkpoint.entries.items()]
        if step:
            rows.append(("step", step.slot, json.dumps(asdict(step)).encode()))
        self._append(checkpoint.scope, checkpoint.token, rows)

    def commit(self, checkpoint: setu.Checkpoint | None, work: TableName, step: Step) -> None:
        """Without a checkpoint, which the host then keeps, the step is only carried out."""
        if checkpoint:
            self.save(checkpoint, step)
        self._apply(work, step, checkpoint and replace(checkpoint, entries={}))

    def fence(self, scope: str, token: int | None) -> None:
        if token is not None and self._client.run(f"SELECT {self._latest(scope)}")[0][0] != token:
            raise setu.FencedError

    def purge(self, before: datetime, unless: str) -> int:
        idle = (
            f"SELECT scope FROM {self._table} FINAL WHERE content IS NOT NULL GROUP BY scope"
            f" HAVING toUnixTimestamp64Milli(max(saved)) < {before.timestamp() * 1000:.0f}"
            f" AND countIf(kind = 'entry') > 0 AND countIf(name = {literal(unless)}) = 0"
        )
        purged = 0
        for (scope,) in self._client.run(idle) if self._exists() else ():
            try:
                token = self.claim([scope])[scope]
            except setu.AlreadyRunningError:
                continue
            try:
                entries = self.load([scope]).get(scope, {})
                if unless not in entries:
                    gone = dict.fromkeys([*entries, *self.own_entries(scope)])
                    self.save(setu.Checkpoint(scope, token, gone))
                    for name, _ in self._tables(staging_name(scope)):
                        catalog.drop(self._client, name)
                    purged += 1
            finally:
                self.release([scope])
        return purged

    def drop_work(self, scope: str) -> None:
        for name, _ in self._tables(f"{staging_name(scope)}_"):
            catalog.drop(self._client, name)

    def close(self) -> None:
        self.release(list(self._held))

    def _take_over(self, scope: str) -> int:
        # The clock keeps apart two claims that see the same journal.
        [(token,)] = self._client.run(
            f"SELECT greatest(max(version) + 1, toUInt64(toUnixTimestamp64Micro(now64(6))))"
            f" FROM {self._table} WHERE scope = {literal(scope)}"
        )
        self._client.run(
            f"INSERT INTO {self._table} (scope, kind, version)"
            f" SELECT {literal(scope)}, 'claim', {token}"
        )
        self._recover(scope, token, fenced=True)
        return int(token)

    def _recover(self, scope: str, token: int, *, fenced: bool) -> None:
        """Complete what was committed. If all its writers are `fenced`, drop what was not."""
        client, prefix = self._client, f"{staging_name(scope)}_"
        # An INSERT that starts from now on sees the claim, and an earlier one is in this list.
        self._kill(f"QUERY WHERE query_id BETWEEN '{prefix}' AND '{prefix}{token:020}~' SYNC")
        steps = {}
        for (content,) in client.run(
            f"SELECT content FROM {self._table} FINAL"
            f" WHERE scope = {literal(scope)} AND kind = 'step' AND content IS NOT NULL"
        ):
            step = Step(**json.loads(content))
            steps[step.uuid] = replace(step, target=TableName(*step.target))
        for name, uuid in self._tables(prefix):
            if uuid in steps:
                self.fence(scope, token)
                # A delete that still names the work table could never end once that is gone.
                target = catalog.row_of(steps[uuid].target, "table")
                self._kill(f"MUTATION WHERE {target} AND position(command, '{prefix}') > 0")
                # Under a new name, it is out of reach of a stalled run that wakes up.
                ours = work_name(name._replace(name=staging_name(scope)))
                client.run(f"RENAME TABLE {table_sql(name)} TO {table_sql(ours)}")
                if (ours, uuid) in self._tables(prefix):
                    self._apply(ours, steps[uuid], setu.Checkpoint(scope, token, {}))
                catalog.drop(client, ours)
            elif fenced:
                self.fence(scope, token)
                self._kill(f"MUTATION WHERE position(command, {literal(name.name)}) > 0")
                catalog.drop(client, name)
        if steps and fenced:
            self._append(scope, token, [("step", step.slot, None) for step in steps.values()])

    def _apply(self, work: TableName, step: Step, claim: setu.Checkpoint | None) -> None:
        client, target = self._client, table_sql(step.target)
        if step.staging:
            catalog.drop(client, TableName(*step.staging))
        try:
            if step.action == "replace keys" and catalog.partitions(client, work):
                key = ", ".join(map(quote, step.key))
                self.delete(target, f"({key}) IN (SELECT {key} FROM {table_sql(work)})")
                if claim:  # so that a repeat spares the partitions that have moved by then
                    self.save(claim, replace(step, action="add"))
            if step.action == "exchange":
                client.run(f"EXCHANGE TABLES {table_sql(work)} AND {target}")
            else:
                for partition in catalog.partitions(client, work):
                    client.run(f"ALTER TABLE {table_sql(work)} MOVE {partition} TO TABLE {target}")
        except Error as error:
            # If the target was dropped, its rows go with it and the next run starts afresh.
            if error.code != _NO_TABLE or catalog.describe(client, step.target):
                raise
            catalog.drop(client, work)
            raise setu.FatalError(f"{step.target} was dropped during a run; run again") from error
        catalog.drop(client, work)

    def delete(self, table: str, where: str) -> None:
        try:
            self._client.run(f"DELETE FROM {table} WHERE {where}", lightweight_deletes_sync=2)
        except Error as error:
            if error.code != _DISABLED:
                raise
            # A table with projections takes only the slower kind, which rewrites its parts.
            self._client.run(f"ALTER TABLE {table} DELETE WHERE {where}", mutations_sync=2)

    def _append(
        self, scope: str, token: int, rows: Sequence[tuple[str, str, bytes | None]]
    ) -> None:
        """One block, so all or nothing, and only while the token is the latest."""
        if not rows:
            return self.fence(scope, token)
        values = ", ".join(
            f"('{kind}', {literal(name)}, {'NULL' if v is None else f'unhex({literal(v.hex())})'})"
            for kind, name, v in rows
        )
        sql = (
            f"INSERT INTO {self._table} (scope, kind, name, content, version)"
            f" SELECT {literal(scope)}, r.1, r.2, r.3, throwIf({self._latest(scope)} != {token:d})"
            f" + (SELECT max(version) + 1 FROM {self._table} WHERE scope = {literal(scope)})"
            f" FROM (SELECT arrayJoin([{values}]) AS r)"
        )
        name = f"{staging_name(scope)}_{token:020}_{secrets.token_hex(4)}"
        try:
            self._client.run(sql, query_id=name, max_query_size=max(1 << 18, 2 * len(sql)))
        except Error as error:
            if error.code == _THROWN:
                raise setu.FencedError from None
            raise

    def _kill(self, what: str) -> None:
        try:
            self._client.run(f"KILL {what}", default_format="Null")
        except Error as error:
            if error.code != _NOTHING_TO_KILL:
                raise

    def _latest(self, scope: str) -> str:
        return (
            f"(SELECT max(version) FROM {self._table}"
            f" WHERE scope = {literal(scope)} AND kind = 'claim')"
        )

    def _tables(self, prefix: str) -> Sequence[tuple[TableName, str]]:
        found = self._client.run(
            f"SELECT name, toString(uuid) FROM system.tables WHERE startsWith(name,"
            f" {literal(prefix)}) AND database = {literal(self._name.namespace or '')}"
        )
        return [(self._name._replace(name=name), uuid) for name, uuid in found]

    def _exists(self) -> bool:
        if not self._created:
            sql = f"SELECT comment FROM system.tables WHERE {catalog.row_of(self._name)}"
            for (comment,) in self._client.run(sql):
                if comment != FORMAT:
                    raise setu.FatalError(f"a newer Setu wrote {self._name}; upgrade this one")
                self._created = True
        return self._created
