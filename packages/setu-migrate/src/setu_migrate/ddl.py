"""Running a plan's steps in the destination: several at once, and again after a lost connection."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import count
from queue import LifoQueue
from typing import Any, TypeVar

import setu
from setu_migrate import stored_forms
from setu_migrate.databases import Databases
from setu_migrate.schema import (
    LeftOut,
    Name,
    Plan,
    Step,
    TableCopy,
    apply_step,
    drop_step,
    set_counters,
)
from setu_sql import Session
from setu_sql.connection import discard

T = TypeVar("T")

_ANALYZE = {"postgres": "ANALYZE {}", "mysql": "ANALYZE TABLE {}"}
_SORTING = "primary key", "unique key", "index", "foreign key"
# For this transaction: as much as the server's shared buffers, up to 512 MB, if that is more.
_SORT_MEMORY = """
SELECT set_config('maintenance_work_mem', greatest(setting::int8,
    least(pg_size_bytes(current_setting('shared_buffers')) / 1024, 524288))::text, true)
FROM pg_settings WHERE name = 'maintenance_work_mem'
"""
# With no statistics yet, Postgres would check a foreign key by walking the child's new index.
_HASH_JOINS = "SET LOCAL enable_mergejoin = off", "SET LOCAL enable_nestloop = off"


class Cancelled(Exception):
    """The request's `cancel` was set."""


@dataclass(frozen=True)
class Builder:
    databases: Databases
    options: setu.Options
    cancel: threading.Event
    tell: Callable[[str], None]

    def apply(
        self, plan: Plan, steps: Sequence[Step], sizes: Mapping[Name, int] | None = None
    ) -> list[LeftOut]:
        """Returns what the destination refused. With `sizes`, in parallel, large tables first."""
        width = self.options.parallel if sizes and plan.target != "sqlite" else 1
        waiting = list(steps)
        if sizes and width > 1:
            waiting.sort(key=lambda step: -sizes.get(step.table, 0) if step.table else 0)
        unfinished, refused = {step.name for step in steps}, dict[str, LeftOut | None]()
        running: dict[Future[LeftOut | None], Step] = {}

        def is_ready(step: Step) -> bool:
            busy = any(_blocks(step, each) or _blocks(each, step) for each in running.values())
            return unfinished.isdisjoint(step.needs) and not busy

        with self._workers(width) as submit:
            while waiting or running:
                while len(running) < width and (step := next(filter(is_ready, waiting), None)):
                    waiting.remove(step)
                    running[submit(_making(plan, step), f"cannot make {_label(step)}")] = step
                assert running, "the plan's steps need each other in a circle"
                for future in self._finished(running):
                    name = running.pop(future).name
                    refused[name] = future.result()
                    unfinished.remove(name)
        return [each for step in steps if (each := refused[step.name])]

    def drop(self, plan: Plan, steps: Sequence[Step]) -> None:
        """Last first."""

        def drop_all(connection: Any) -> None:
            for step in reversed(steps):
                drop_step(plan, step, connection)

        if steps:
            self._run(drop_all, "cannot drop what this migration made")

    def set_counters(self, plan: Plan) -> None:
        def copy_counters(connection: Any) -> None:
            with self.databases.source_connection() as source:
                set_counters(plan, source, connection)

        if plan.counters:
            self._run(copy_counters, "cannot set the sequences")

    def restore_forms(self, table: TableCopy) -> int:
        def restore(connection: Any) -> int:
            with self.databases.source_connection() as source:
                return stored_forms.restore(table, source, connection)

        return self._run(restore, f"cannot copy {table.source} as it is stored")

    def analyze(self, plan: Plan) -> None:
        """Without statistics, the application's first queries would get bad plans."""
        dialect = self.databases.target_dialect

        def analyze_all(connection: Any) -> None:
            for table in plan.tables:
                sql = _ANALYZE[plan.target].format(dialect.table(*table.target))
                Session(dialect, connection).run(sql)

        if plan.target in _ANALYZE:
            self._run(analyze_all, "cannot analyze the tables")

    def _run(self, work: Callable[[Any], T], failure: str) -> T:
        with self._workers(1) as submit:
            done: Future[T] = self._finished([submit(work, failure)]).pop()
            return done.result()

    def _finished(self, futures: Iterable[Future[T]]) -> set[Future[T]]:
        while not self.cancel.is_set():
            if done := wait(futures, 0.1, FIRST_COMPLETED).done:
                return done
        raise Cancelled

    @contextmanager
    def _workers(self, width: int) -> Iterator[Callable[[Callable[[Any], Any], str], Future[Any]]]:
        """Threads with a connection each. An error or a cancel ends the others' statements."""
        idle, stopped = LifoQueue[_Worker](), threading.Event()

        def run(work: Callable[[Any], T], failure: str) -> T:
            worker = idle.get()
            try:
                return self._retrying(worker, work, failure, stopped)
            finally:
                idle.put(worker)

        with ExitStack() as stack:
            for _ in range(width):
                idle.put(stack.enter_context(_Worker(self.databases)))
            pool = stack.enter_context(ThreadPoolExecutor(width, "setu-ddl"))
            try:
                yield lambda work, failure: pool.submit(run, work, failure)
            except BaseException:
                stopped.set()
                if idle.qsize() < width:
                    self.databases.target_dialect.interrupt()
                raise

    def _retrying(
        self, worker: _Worker, work: Callable[[Any], T], failure: str, stopped: threading.Event
    ) -> T:
        attempts = count()
        while True:
            try:
                return worker.run(work)
            except setu.SetuError as error:
                failed = next(attempts)
                again = isinstance(error, setu.TransientError) and failed < self.options.retries
                if not again or stopped.is_set():
                    error.args = (f"{failure}: {error}",)
                    raise
                self.tell(f"{failure}: {error}; trying again")
            if stopped.wait(min(2**failed, 30) / 2):
                raise Cancelled


class _Worker(ExitStack):
    """Connects when it first has work, and again after an error."""

    def __init__(self, databases: Databases) -> None:
        super().__init__()
        self._databases, self._connection = databases, None

    def run(self, work: Callable[[Any], T]) -> T:
        dialect = self._databases.target_dialect
        with self._databases.sink.calling(), dialect.errors():
            try:
                if self._connection is None:
                    self._connection = dialect.connect()
                    self.callback(discard, self._connection)
                return work(self._connection)
            except BaseException:
                self._connection = None
                self.close()
                raise


def with_needs(steps: Sequence[Step], chosen: Iterable[Step]) -> list[Step]:
    """The chosen steps and all that they need, in the order of `steps`."""
    names = {step.name for step in chosen}
    for step in reversed(steps):
        if step.name in names:
            names.update(step.needs)
    return [step for step in steps if step.name in names]


def with_dependents(steps: Sequence[Step], chosen: Iterable[Step]) -> list[Step]:
    """The chosen steps and all that need them, in the order of `steps`."""
    names = {step.name for step in chosen}
    for step in steps:
        if not names.isdisjoint(step.needs):
            names.add(step.name)
    return [step for step in steps if step.name in names]


def _blocks(step: Step, other: Step) -> bool:
    return not {other.table, *other.locks}.isdisjoint(step.locks)


def _making(plan: Plan, step: Step) -> Callable[[Any], LeftOut | None]:
    if plan.target == "postgres" and step.kind in _SORTING:
        joins = _HASH_JOINS if step.kind == "foreign key" else ()
        step = replace(step, sql=(_SORT_MEMORY, *joins, *step.sql))
    return lambda connection: apply_step(plan, step, connection)


def _label(step: Step) -> str:
    return step.name if step.name.startswith(step.kind) else f"{step.kind} {step.name}"
