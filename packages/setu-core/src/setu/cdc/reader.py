"""Reading a source's log once, with each batch taken through its stream's steps."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import NamedTuple, NoReturn, cast

import pyarrow as pa
import pyarrow.compute as pc

from setu.cdc.capture import Capture, change_key, changes_target
from setu.cdc.parents import by_parent, changed_parents
from setu.execute.session import Session
from setu.plan.model import CopyPlan
from setu.plan.schema_changes import conform
from setu.record.model import Batch, Operation
from setu.spi.changes import Boundary, Cascade, Resnapshot
from setu.spi.connector import Interruptible
from setu.spi.errors import TransientError
from setu.transform.changes import has_values, push_changes, take_changes
from setu.transform.rows import Rows, Transformer


class Changes(NamedTuple):
    plan: CopyPlan
    batch: Batch
    rows: Rows
    parents: pa.RecordBatch | None = None


LogItem = Batch | Boundary | Resnapshot | Cascade
Item = Changes | Boundary | Resnapshot | Cascade


class LogReader:
    """Gives the changes of `plans`, which may be only some of the capture's."""

    def __init__(self, session: Session, capture: Capture, plans: Mapping[str, CopyPlan]) -> None:
        self._session, self._source = session, capture.source
        self._request = capture.request(capture.log)
        members = {name: capture.log.streams[plan.scope] for name, plan in plans.items()}
        self._plans = {name: plans[name] for name in plans if not members[name].get("stale")}
        self._members, self._interruptible = members, session.source.capability(Interruptible)
        self._asked_at: float | None = None

    def read(self) -> Generator[Item, None, None]:
        transformers: dict[str, Transformer] = {}
        with (
            ExitStack() as stack,
            self._session.source.calling("read"),
            closing(self._timed()) as items,
        ):
            for item in items:
                if isinstance(item, Boundary | Cascade):
                    yield item
                elif (plan := self._plans.get(item.stream or "")) is None:
                    continue
                elif isinstance(item, Resnapshot):
                    del self._plans[plan.name]
                    yield item
                else:
                    if plan.name not in transformers:
                        transformers[plan.name] = stack.enter_context(plan.transformer())
                    yield from self._push(plan, transformers[plan.name], item)

    def _push(self, plan: CopyPlan, transformer: Transformer, batch: Batch) -> Iterator[Changes]:
        member, parent_key = self._members[plan.name], changes_target(plan).parent_key
        if (applied := member.get("applied")) and len(batch):
            # The stream took the others while the position stayed behind.
            new = pc.indices_nonzero(pc.greater(batch.log_positions, applied))
            batch = take_changes(batch, new, batch.rejected)
        if member["fresh"]:  # these may be older than the snapshot, so they make no history
            batch = replace(batch, log_times=None)
        timed, sources = plan.target.mode == "scd2", plan.chain.sources(parent_key)
        for piece in by_parent(batch, sources, timed) if parent_key else [batch]:
            whole = conform(plan, piece.data.filter(has_values(piece)))
            if not parent_key or pc.max(piece.operations).as_py() in (None, Operation.TRUNCATE):
                yield Changes(
                    plan, piece, push_changes(transformer, change_key(plan), piece, whole)
                )
            else:
                rows = push_changes(transformer, None, piece, whole)
                yield Changes(plan, piece, rows, changed_parents(plan, parent_key, piece, rows))

    def _timed(self) -> Generator[LogItem, None, None]:
        self._asked_at = time.monotonic()
        with closing(self._changes()) as items:
            for item in items:
                self._asked_at = None
                yield item
                self._asked_at = time.monotonic()

    def _changes(self) -> Generator[LogItem, None, None]:
        yield from self._source.read_changes(self._request)

    def is_silent_for(self, seconds: float) -> bool:
        """Only a source that can be interrupted is ever given up on."""
        asked_at = self._asked_at if self._interruptible else None
        return asked_at is not None and time.monotonic() - asked_at > seconds

    def give_up(self, seconds: float) -> NoReturn:
        with suppress(Exception):
            cast(Interruptible, self._interruptible).interrupt()
        raise TransientError(f"the source has sent nothing of its log for {seconds:g} s")
