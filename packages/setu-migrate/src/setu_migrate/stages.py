"""A migration's stages, in order. Each can be repeated, so a resume goes through them all."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

import setu
from setu_migrate.databases import Databases
from setu_migrate.ddl import Builder, Cancelled, with_dependents, with_needs
from setu_migrate.planning import Course, all_steps
from setu_migrate.record import Record, Records
from setu_migrate.report import MigrateRequest, Migration, Status
from setu_migrate.schema import Name, Step, TableCopy
from setu_pipelines import Pipeline, VerifyRequest, Workspace, verify_pipeline
from setu_pipelines.host import copy_pipeline

_KEPT = "the capture is kept"
_COMPARED = 8192
"""Rows in a batch. Both sides are held as text, on top of the memory that the load has left."""
_RETYPE = "A migration takes no steps: give --type TABLE.COLUMN=TYPE and --restart"


class Stages:
    def __init__(
        self,
        workspace: Workspace,
        databases: Databases,
        records: Records,
        course: Course,
        request: MigrateRequest,
        result: Migration,
    ) -> None:
        self._workspace, self._databases, self._records = workspace, databases, records
        self._course, self._request, self._result = course, request, result
        self._record, self._plan, self._copies = course.record, course.record.plan, course.copies
        options = course.copies.pipeline.options
        self._builder = Builder(databases, options, request.run.cancel, request.tell)
        self._host = setu.Host(checkpoints=workspace.store.checkpoints())

    def run(self) -> Status:
        if self._record.stage == "finished":
            return self._verify_again()
        if self._record.stage == "proved":  # it was killed as it removed the capture
            if self._verify():
                self._end_capture()
                return "equal"
            self._save(stage="finishing")
        with self._timed("create"):
            self._clear()
            self._create()
        if not self._record.live:
            return self._move()
        return self._finish() if self._request.finish else self._stay_current()

    def _move(self) -> Status:
        tables, load = self._plan.tables, self._copies.load()
        restoring = self._plan.source == self._plan.target == "sqlite" and not self._record.restored
        if restoring:  # first, since the copy looks for its rows' parents
            for table in (table for table in tables if table.as_stored):
                self._request.tell(f"{table.source}: copying it as it is stored")
                self._result.rows_as_stored += self._restore([table])
        if load and not self._copy(load, run_id=self._record.run_id):
            return "partial"
        if restoring:
            self._restore([table for table in tables if not table.as_stored])
            self._save(restored=True)
        self._build(self._plan.after)
        if not self._verify():
            self._result.problem = (
                "the destination differs from the source, so it has no triggers yet; if the source "
                "was being written, stop its writers and add --restart, or --restart --live"
            )
            return "different"
        self._complete()
        self._save(stage="finished")
        return "equal"

    def _stay_current(self) -> Status:
        if not self._catch_up():
            return "partial"
        postponed = {step.name for step in self._postponed()}
        self._build([step for step in self._plan.after if step.name not in postponed])
        if self._request.run.follow and self._copies.keyed:
            self._request.tell("caught up, and following; stop this before you give --finish")
            self._copy(self._copies.capture(), follow=True)
        return "live"

    def _finish(self) -> Status:
        """Triggers come after the proof, since they would act on any change that is yet to come."""
        if not self._catch_up():
            return "partial"
        self._save(stage="finishing")
        if self._copies.keyless and not self._copy(self._copies.refill(), restart=True):
            return "partial"
        self._build(self._plan.after)
        equal = self._verify()
        if self._copies.keyed:  # a table may have been written after its own comparison
            self._copy(self._copies.capture(), observe=lambda event: None)
            if self._result.runs[-1].rows_read:
                self._result.problem = (
                    f"the source is still being written, so nothing is proved and {_KEPT}; "
                    "stop the application, and give --finish again"
                )
                return "different"
        if not equal:
            self._result.problem = (
                f"the destination differs from the source, and {_KEPT}; "
                "mend it with `setu verify --repair`, and give --finish again"
            )
            return "different"
        self._complete()
        self._save(stage="proved")
        self._end_capture()
        return "equal"

    def _verify_again(self) -> Status:
        """The application may be running on the destination, so its rows are left alone."""
        self._request.tell("this migration has been finished, so it is only verified")
        if not self._verify():
            self._result.problem = (
                "one of the databases has been written since this migration was proved equal"
            )
            return "different"
        return "equal"

    def _clear(self) -> None:
        """Drop what stands in the way, and only then store the plan that no longer names it."""
        if old := self._course.abandoned:
            self._records.save(replace(old, stage="dropping"))
            if old.live:
                self._remove_capture(old)
            self._builder.drop(
                old.plan, [s for s in all_steps(old.plan) if s.name not in old.found]
            )
        elif stored := self._records.of(self._record.streams):
            for step in (step for step in self._course.outdated if step.kind == "table"):
                self._request.tell(f"{step.name} was altered or dropped in the source")
            unwanted = {step.name for step in self._course.outdated}
            if stored.stage == "finishing":
                unwanted |= {step.name for step in (*self._postponed(), *stored.plan.last)}
            self._builder.drop(
                stored.plan, [s for s in all_steps(stored.plan) if s.name in unwanted]
            )
        self._save(stage="creating" if self._record.stage == "creating" else "copying")

    def _create(self) -> None:
        plan = self._plan
        self._apply(plan.before)
        if self._record.live:  # changes are applied by key
            keyed = {step.table for step in plan.after if step.kind == "primary key"}
            keys = (
                step
                for step in plan.after
                if step.kind == ("primary key" if step.table in keyed else "unique key")
            )
            self._apply(with_needs(plan.after, keys))
        if self._record.stage == "creating":
            if self._record.again and plan.tables:
                ends = self._databases.source, self._databases.sink
                setu.set_watermark(*ends, self._copies.whole().options, self._host, None)
            self._save(stage="copying")

    def _postponed(self) -> list[Step]:
        """The foreign keys of tables that are empty until `--finish`."""
        empty = {table.target for table in self._copies.keyless}
        keys = (step for step in self._plan.after if step.kind == "foreign key")
        return with_dependents(self._plan.after, (s for s in keys if empty & {s.table, *s.locks}))

    def _catch_up(self) -> bool:
        return not self._copies.keyed or self._copy(self._copies.capture())

    def _copy(self, pipeline: Pipeline, **asked: Any) -> bool:
        """Whether every row arrived."""
        run = replace(self._request.run, follow=False, restart=False, full_refresh=False)
        request = replace(run, delegate=None, **asked)
        with self._timed("copy"):
            try:
                stats = copy_pipeline(self._workspace, pipeline, request)
            except setu.FatalError as error:
                if "does not fit" in str(error):  # its own advice is for a copy
                    error.args = (f"{error.args[0]}. {_RETYPE}",)
                raise
        self._result.runs.append(stats)
        if stats.status == "cancelled":
            raise Cancelled
        return stats.status != "partial"

    def _restore(self, tables: Sequence[TableCopy]) -> int:
        with self._timed("copy"):
            return sum(map(self._builder.restore_forms, tables))

    def _build(self, steps: Sequence[Step]) -> None:
        if steps:
            self._request.tell("building keys, indexes and views")
        with self._timed("build"):
            self._apply(steps, self._copies.sizes)
            self._builder.set_counters(self._plan)

    def _verify(self) -> bool:
        if not self._plan.tables:
            return True
        run = self._request.run
        self._request.tell("verifying")
        release = pa.default_memory_pool().release_unused
        request = VerifyRequest(
            settle_seconds=0, cancel=run.cancel, notify=run.observe, observe=lambda table: release()
        )
        pipeline = self._copies.pipeline
        options = replace(pipeline.options, batch_rows=min(pipeline.options.batch_rows, _COMPARED))
        release()
        with self._timed("verify"):
            found = verify_pipeline(self._workspace, replace(pipeline, options=options), request)
        self._result.verification = found
        if found.status == "cancelled":
            raise Cancelled
        return found.status == "equal"

    def _complete(self) -> None:
        with self._timed("complete"):
            self._apply(self._plan.last)
            self._builder.analyze(self._plan)

    def _end_capture(self) -> None:
        with self._timed("complete"):
            self._result.removed = self._remove_capture(self._record)
        self._save(stage="finished")

    def _remove_capture(self, record: Record) -> list[str]:
        ends = self._databases.source, self._databases.sink
        options = replace(self._copies.pipeline.options, name=record.name)
        return setu.remove_changes(*ends, options, self._host)

    def _apply(self, steps: Sequence[Step], sizes: Mapping[Name, int] | None = None) -> None:
        known = self._result.left_out
        known += (
            each for each in self._builder.apply(self._plan, steps, sizes) if each not in known
        )

    def _save(self, **changes: Any) -> None:
        refused = tuple(each for each in self._result.left_out if each not in self._plan.left_out)
        record: Record = replace(self._record, refused=refused, **changes)
        if record != self._records.of(record.streams):
            self._records.save(record)
        self._record = record

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        began, seconds = time.monotonic(), self._result.seconds
        try:
            yield
        finally:
            seconds[stage] = seconds.get(stage, 0) + time.monotonic() - began
