"""The stream of messages as batches, with a boundary wherever the transactions so far are whole."""

from __future__ import annotations

import struct
from binascii import hexlify
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.changes.heartbeat import ChangeItem
from setu_sql.changes.net_changes import NetChanges
from setu_sql.changes.resnapshots import REFRESH
from setu_sql.dialect import Dialect
from setu_sql.pool import Pool
from setu_sql.postgres.changes import pgoutput, slots
from setu_sql.postgres.changes.decoder import RelationDecoder, UnloggedValueError
from setu_sql.postgres.changes.pgoutput import Messages
from setu_sql.postgres.changes.replication import Replication, format_lsn
from setu_sql.postgres.changes.schema_changes import PostgresSchemaWatcher

_TICK_SECONDS = 0.2
_WATCH_SECONDS = 1.0
_ROWS = pgoutput.INSERT, pgoutput.UPDATE, pgoutput.DELETE
_1970 = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class _Transactions:
    """The transactions of some messages. The first is the one that was open before them."""

    lsns: pa.Array
    times: pa.Array
    xids: pa.Array
    owner: pa.Array
    """Each message's transaction."""
    ordinal: pa.Array
    """How many changes each message's transaction has had, up to and with it."""

    @classmethod
    def none(cls) -> _Transactions:
        zero = pa.array([0], pa.int64())
        return cls(pa.array([""]), zero, zero, zero, zero)

    def then(self, messages: Messages, count: int) -> _Transactions:
        """Those of the first `count` of `messages`, which follow these."""
        begins = messages.tagged(pgoutput.BEGIN)[:count]
        starts = messages.starts[:count].filter(begins)
        changed = messages.tagged(*_ROWS, pgoutput.TRUNCATE)[:count]
        so_far = pc.cumulative_sum(changed.cast(pa.int64()))
        owner = pc.cumulative_sum(begins.cast(pa.int64()))
        before = pa.concat_arrays([pc.negate(self.ordinal[-1:]), so_far.filter(begins)])
        times = pc.add(messages.number(starts, 9, 8), pgoutput.EPOCH)
        return _Transactions(
            pa.concat_arrays([self.lsns[-1:], _hex(messages.number(starts, 1, 8))]),
            pa.concat_arrays([self.times[-1:], times]),
            pa.concat_arrays([self.xids[-1:], messages.number(starts, 17, 4)]),
            owner,
            pc.subtract(so_far, before.take(owner)),
        )

    def since(self, lsn: int) -> pa.Array:
        """For each message, whether its transaction committed at or after this place."""
        return pc.greater_equal(self.lsns, f"{lsn:016X}").take(self.owner)

    def batch(
        self, stream: setu.Stream, data: pa.RecordBatch, operations: pa.Array, order: pa.Array
    ) -> setu.Batch:
        message = pc.shift_right(order, 1)
        owner = self.owner.take(message)
        step = pc.add(pc.multiply(self.ordinal.take(message), 2), pc.bit_wise_and(order, 1))
        steps = pc.ascii_lpad(step.cast(pa.string()), 12, "0")
        return setu.Batch(
            data,
            operations=operations,
            stream=stream.qualified_name,
            log_positions=pc.binary_join_element_wise(self.lsns.take(owner), steps, "-"),
            log_times=self.times.take(owner).view(pa.timestamp("us", "UTC")),
        )


def _hex(numbers: pa.Array) -> pa.Array:
    digits = hexlify(struct.pack(f"!{len(numbers)}q", *numbers.to_pylist())).upper()
    fixed = pa.Array.from_buffers(pa.binary(16), len(numbers), [None, pa.py_buffer(digits)])
    return fixed.cast(pa.string())


class WalReader:
    def __init__(
        self, dialect: Dialect, pool: Pool, request: setu.ChangeRequest, place: slots.WalPosition
    ) -> None:
        self._dialect, self._pool, self._request = dialect, pool, request
        self._relations: dict[int, pgoutput.Relation] = {}
        self._tables: dict[int, RelationDecoder] = {}
        self._net_changes: dict[int, NetChanges] = defaultdict(NetChanges)
        self._transactions = _Transactions.none()
        self._described: int | None = None
        """The stream whose Relation message came last. That of its partition follows it."""
        with pool.borrow() as connection:
            self._goal = slots.mark_log(connection)
        self._watch = PostgresSchemaWatcher(pool, request, place, _WATCH_SECONDS)
        self._streams, self._resumed = self._watch.streams, place.lsn
        last, confirmed = place.last or [place.lsn, None], self._watch.slot.confirmed
        self._last, self.slot = last, self._watch.slot
        # A restored server has an older slot, and other transactions between that and the position.
        self.start = last[0] if confirmed < place.lsn else place.lsn
        self._expected = [last] if confirmed <= self.start < place.lsn and last[1] else []

    def read(
        self, replication: Replication, acknowledged: Callable[[], int]
    ) -> Iterator[ChangeItem | None]:
        inside, size, watch = False, self._request.batch_bytes, self._watch
        while True:
            replication.report(acknowledged())
            behind = watch.place.lsn < self._goal and not inside
            heard = replication.receive(size, _TICK_SECONDS, self._goal if behind else None)
            reached, committed_at = replication.reached, None
            if len(replication.bounds) > 1:
                messages = Messages(replication.data, replication.bounds)
                commits = pc.indices_nonzero(messages.tagged(pgoutput.COMMIT))
                if len(commits):
                    count, inside = commits[-1].as_py() + 1, False
                    end, micros = pgoutput.commit(messages[count - 1])
                    reached = max(reached, end)
                    committed_at = _1970 + timedelta(0, 0, micros) if end > self._resumed else None
                else:  # a transaction is given in pieces only if it is too large to hold
                    count = len(messages.tags) if len(replication.data) >= size else 0
                    inside = inside or count > 0
                if count:
                    replication.drop(count)
                    yield from self._batches(messages, count)
            if heard and not inside and reached >= self._resumed:
                if self._expected:
                    raise self._diverged()
                yield from self._boundary(reached, committed_at)
            elif heard:
                yield None

    def _boundary(self, reached: int, committed_at: datetime | None) -> Iterator[ChangeItem]:
        watch, resnapshots = self._watch, self._watch.resnapshots
        for net_changes in self._net_changes.values():
            yield from net_changes.drain()
        watch.poll()
        self.slot, lsn = watch.slot, max(watch.place.lsn, reached)
        yield from resnapshots.due(lsn)
        watch.place = replace(watch.place, lsn=lsn, last=self._last)
        caught_up, position = lsn >= self._goal and not resnapshots.waiting, watch.place.position
        yield setu.Boundary(
            position, caught_up, committed_at, self.slot.retained, resnapshots.revised()
        )

    def close(self) -> None:
        for net_changes in self._net_changes.values():
            net_changes.close()

    def _diverged(self) -> setu.FatalError:
        return setu.FatalError(
            f"the log before {format_lsn(self._resumed)} is not the one that was read, as after "
            f"the server was restored from an older copy; {REFRESH}"
        )

    def _begin(self, messages: Messages, count: int) -> None:
        """Note the messages' transactions. Any before the position must be the one last read."""
        self._transactions = found = self._transactions.then(messages, count)
        for lsn, micros in zip(found.lsns[1:], found.times[1:], strict=True):
            commit = [int(lsn.as_py(), 16), micros.as_py()]
            if commit[0] >= self._resumed and not self._expected:
                break
            if [commit] != self._expected:
                raise self._diverged()
            self._expected = []
        self._last = [int(found.lsns[-1].as_py(), 16), found.times[-1].as_py()]

    def _batches(self, messages: Messages, count: int) -> Iterator[setu.Batch]:
        """Table by table, since only each one's own order matters."""
        self._begin(messages, count)
        indices = pc.indices_nonzero(messages.tagged(*_ROWS)[:count]).cast(pa.int64())
        oids = messages.number(messages.starts.take(indices), 1, 4)
        events: dict[int, list[int]] = {oid: [] for oid in oids.unique().to_pylist()}
        rare = messages.tagged(pgoutput.RELATION, pgoutput.TRUNCATE)[:count]
        for index in pc.indices_nonzero(rare).to_pylist():
            message = messages[index]
            describes = message[0] == pgoutput.RELATION
            for oid in [int.from_bytes(message[1:5])] if describes else pgoutput.truncated(message):
                events.setdefault(oid, []).append(index)
                if describes:
                    self._note_partition(oid, index)
        for oid in (oid for oid in events if oid in self._streams):
            new = self._transactions.since(max(self._resumed, self._watch.marked_at(oid)))
            own = indices.filter(pc.and_(pc.equal(oids, oid), new.take(indices)))
            for index in events[oid]:
                message = messages[index]
                relation = pgoutput.relation(message) if message[0] == pgoutput.RELATION else None
                if relation and relation == self._relations.get(oid):
                    continue
                earlier = pc.less(own, index).true_count
                yield from self._changes(oid, messages, own[:earlier])
                own = own[earlier:]
                if relation:
                    self._relations[oid] = relation
                    self._tables.pop(oid, None)
                elif new[index].as_py() and self._watch.follows(oid):
                    yield from self._net_changes[oid].drain()
                    yield self._truncation(self._streams[oid], index)
            yield from self._changes(oid, messages, own)

    def _note_partition(self, oid: int, index: int) -> None:
        """One that came and went between two looks at the catalog shows only here."""
        root, self._described = self._described, oid if oid in self._watch.streams else None
        if root is not None and oid not in self._streams:
            after = max(self._resumed, self._watch.marked_at(root))
            if self._transactions.since(after)[index].as_py():
                self._watch.check_partition(root, oid, self._transactions.xids.to_pylist())

    def _table(self, oid: int) -> RelationDecoder:
        if oid not in self._tables:
            stream, relation = self._streams[oid], self._relations[oid]
            exact = self._request.histories.get(stream.qualified_name)
            names = [column.name for column in relation.columns]
            xids = self._transactions.xids.to_pylist()
            with self._pool.borrow() as connection:
                slots.await_writers(connection, xids)  # a commit is logged before it can be seen
                self._tables[oid] = table = RelationDecoder(
                    connection, stream, oid, relation, exact
                )
            self._watch.check_layout(oid, names, table.is_as_planned(), xids)
        return self._tables[oid]

    def _changes(self, oid: int, messages: Messages, indices: pa.Array) -> Iterator[setu.Batch]:
        request, transactions, watch = self._request, self._transactions, self._watch
        if not (len(indices) and watch.follows(oid)):
            return
        table = self._table(oid)
        for start in range(0, len(indices) if watch.follows(oid) else 0, request.batch_rows):
            changes = table.decode(messages, indices[start : start + request.batch_rows])
            pieces = table.completed(
                changes, self._dialect, self._pool, transactions.xids, request.batch_bytes
            )
            try:
                for piece in (piece for piece in pieces if piece.texts.num_rows):
                    data = table.typed(piece.texts)
                    batch = transactions.batch(table.stream, data, piece.operations, piece.order)
                    if table.shares_keys:
                        self._net_changes[oid].add(batch, *table.identities(piece.texts))
                    else:
                        yield batch
            except UnloggedValueError as column:
                reason = f"the log lacks an unchanged large value of {column}"
                watch.resnapshots.request_now(table.stream.qualified_name, reason)
                return
            except setu.FatalError:  # a look-up fails if the table has just been altered
                if not watch.explains(oid):
                    raise
                return

    def _truncation(self, stream: setu.Stream, index: int) -> setu.Batch:
        schema = pa.schema(field.with_nullable(True) for field in stream.schema)
        operation = pa.array([setu.Operation.TRUNCATE], pa.int8())
        nothing = pa.RecordBatch.from_pylist([{}], schema)
        return self._transactions.batch(stream, nothing, operation, pa.array([2 * index]))
