"""Applying the net change of several targets, in whichever way their constraints allow."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import setu
from setu_sql.dialect import Session
from setu_sql.sink.changes.foreign_keys import Faults, KeyCheck, folded
from setu_sql.sink.changes.loader import HoldingLoader
from setu_sql.sink.changes.unique_values import vacating_statements
from setu_sql.sink.changes.versions import DELETE, DERIVED, Versions
from setu_sql.sink.keyed import OPERATION
from setu_sql.sink.placeholders import PLACE
from setu_sql.writes import DataError

_PIECES = 8
_FOREIGN_KEY = re.compile(r"(?i)foreign key|reference constraint|integrity constraint")
_Span = tuple[int, int]
"""The first and last `PLACE`."""
_Step = tuple[HoldingLoader, bool]
"""A target's deletes, or else its inserts and updates."""


class _RefusedError(Exception):
    def __init__(self, error: DataError) -> None:
        self.error = error


class Settlement:
    """Works inside a transaction. `loaders` has parents before their children."""

    def __init__(self, session: Session, loaders: Sequence[HoldingLoader]) -> None:
        self._session, self._dialect = session, session.dialect
        self._loaders = [loader for loader in loaders if loader.versions.size]
        tables = {folded(session, loader.table.name): loader.versions for loader in loaders}
        keys = dict.fromkeys(key for loader in self._loaders for key in loader.table.foreign_keys)
        self._keys = [KeyCheck(session, key, tables) for key in keys]
        self._refused: dict[int, str] = {}

    def run(self) -> dict[int, str]:
        """Returns the reason of each change that was left out, by its `ROW`."""
        while self._loaders:
            self._refuse_orphans()
            if self._apply_all():
                break
        return self._refused

    def _apply_all(self) -> bool:
        """False if more changes were refused, and none was applied."""
        session, dialect = self._session, self._dialect
        checked = filter(self._is_checked, self._keys if dialect.enforces_foreign_keys else ())
        if keys := [each.key for each in checked if each.is_in_the_way()]:
            if not self._can_suspend():
                raise setu.FatalError(
                    f"a value that {keys[0].name} refers to passes to another row of "
                    f"{keys[0].parent}, while tables outside this run depend on the changed "
                    "rows; capture those tables too"
                )
            with dialect.without_foreign_keys(session, keys):
                return self._all_at_once() or self._row_by_row()
        if self._attempt(self._in_order) is None:
            return True
        with dialect.without_foreign_keys(session, ()) if self._can_suspend() else nullcontext():
            applied = self._all_at_once()
        return applied or self._row_by_row()

    def _is_checked(self, key: KeyCheck) -> bool:
        return key.is_checkable and (key.is_inside or not self._dialect.enforces_foreign_keys)

    def _refuse_orphans(self) -> None:
        """A refused row may be another's parent, or keep its own."""
        again = True
        while again:
            again = False
            for key in filter(self._is_checked, self._keys):
                for versions, faults in key.find():
                    self._refuse(versions, faults)
                    again = True

    def _refuse(self, versions: Versions, faults: Faults) -> None:
        for place, row in versions.remove(list(faults)).items():
            if row == DERIVED:
                raise setu.FatalError(
                    f"{versions.table.name} refuses a change that follows from its parent's: "
                    f"{faults[place]}; remove that obstacle, and give the same command"
                )
            self._refused[row] = faults[place]

    @property
    def _steps(self) -> list[_Step]:
        writes = [(loader, False) for loader in self._loaders if loader.versions.writes]
        deletes = [(loader, True) for loader in self._loaders[::-1] if loader.versions.deletes]
        # An early delete frees its unique values, but a parent's must wait for its children.
        early = [step for step in deletes if not _is_parent(step[0])]
        return [*early, *writes, *(step for step in deletes if step not in early)]

    def _in_order(self) -> None:
        with self._checks_deferred():
            for step in self._steps:
                self._apply(step, None)

    def _all_at_once(self) -> bool:
        """For cycles, and for unique values that move. False if that is refused as well."""
        session, dialect, loaders = self._session, self._dialect, self._loaders
        if not dialect.lists_foreign_keys and any(map(_is_parent, loaders)):
            return False
        vacating = [sql for each in loaders for sql in vacating_statements(session, each.versions)]
        deletes = [x.statements(x.versions.net).delete() for x in loaders if x.versions.deletes]
        writing = (x.statements(self._rows((x, False), None)) for x in loaders if x.versions.writes)
        writes = [sql for statements in writing for sql in statements.upsert(False, merges=False)]

        def apply() -> None:
            session.tune_joins(None)
            with self._checks_deferred():
                for sql in *vacating, *dialect.together([*deletes, *writes]):
                    session.run(sql)

        return self._attempt(apply) is None

    def _can_suspend(self) -> bool:
        """Not all of a session's keys, if only the database can reject or cascade for some."""
        unchecked = (key for key in self._keys if not self._is_checked(key))
        return not self._dialect.suspend_foreign_keys or all(
            key.is_checkable and next(key.find(), None) is None for key in unchecked
        )

    def _row_by_row(self) -> bool:
        """Either every change goes in, or none does and those most surely at fault are refused."""
        histories = [(x, x.versions.take_history()) for x in self._loaders if x.versions.writes]
        stuck: dict[tuple[_Step, int], DataError] = {}

        def apply() -> None:
            for sql in self._dialect.defer_checks[1:]:
                self._session.run(sql)
            for loader, count in histories:  # the source's own way round a unique key
                self._narrow(partial(self._replay, loader), (1, count))
            spans = [(step, (1, step[0].versions.size)) for step in self._steps]
            while spans:
                stuck.clear()
                for step, span in spans:
                    errors = self._narrow(partial(self._apply, step), span)
                    stuck.update({(step, place): error for place, error in errors.items()})
                if spans == (spans := [(step, (place, place)) for step, place in stuck]):
                    raise _RefusedError(DataError(""))

        if (error := self._attempt(apply, "setu_all")) is None:
            return True
        if not stuck:
            raise setu.FatalError(f"the destination refuses the changes: {error.reason}")
        surest = min(map(_doubt, stuck.values()))
        for loader in self._loaders:
            own = {place: e for ((x, _), place), e in stuck.items() if x is loader}
            faults = {place: e.reason for place, e in own.items() if _doubt(e) == surest}
            self._refuse(loader.versions, faults)
        return False

    def _narrow(self, apply: Callable[[_Span], None], span: _Span) -> dict[int, DataError]:
        """Apply all that the database takes, in order."""
        (first, last), errors = span, dict[int, DataError]()
        if first <= last and (error := self._attempt(partial(apply, span))):
            if first == last:
                return {first: error}
            size = -(-(last - first + 1) // _PIECES)
            for start in range(first, last + 1, size):
                errors |= self._narrow(apply, (start, min(last, start + size - 1)))
        return errors

    def _rows(self, step: _Step, span: _Span | None) -> str:
        (loader, deletes), quote = step, self._dialect.quote
        where = f"{quote(OPERATION)} {'=' if deletes else '<>'} {DELETE}{self._within(span)}"
        return f"(SELECT * FROM {loader.versions.net} n WHERE {where})"

    def _within(self, span: _Span | None) -> str:
        return f" AND {self._dialect.quote(PLACE)} BETWEEN {span[0]} AND {span[1]}" if span else ""

    def _apply(self, step: _Step, span: _Span | None) -> None:
        (loader, deletes), rows = step, self._rows(step, span)
        if deletes and (reason := loader.cascades_from(rows)):
            raise _RefusedError(DataError(reason))
        statements = loader.statements(rows)
        self._run(loader, [statements.delete()] if deletes else list(statements.upsert(False)))

    def _replay(self, loader: HoldingLoader, span: _Span) -> None:
        rows = f"(SELECT * FROM {loader.versions.scratch.quoted} h WHERE 1 = 1{self._within(span)})"
        self._run(loader, list(replace(loader.statements(rows), distinct=False).upsert(False)))

    def _run(self, loader: HoldingLoader, statements: Sequence[str]) -> None:
        self._session.tune_joins(loader.table.is_indexed(loader.versions.key))
        try:
            for sql in statements:
                self._session.run(sql)
        except Exception as cause:
            if error := self._dialect.data_error(cause, loader.table):
                raise _RefusedError(error) from cause
            raise

    @contextmanager
    def _checks_deferred(self) -> Iterator[None]:
        """What is deferred to the commit would fail there, with no row to blame."""
        for sql in self._dialect.defer_checks[:1]:
            self._session.run(sql)
        yield
        for sql in self._dialect.defer_checks[1:]:
            self._session.run(sql)

    def _attempt(self, action: Callable[[], None], name: str = "setu_some") -> DataError | None:
        """Undo the action if a row is at fault. Attempts of different names may nest."""
        session, found = self._session, None
        mark, undo, release = (
            sql and sql.replace("setu_rows", name) for sql in self._dialect.savepoint or (None,) * 3
        )
        if not (mark and undo):
            action()
            return None
        session.run(mark)
        try:
            action()
        except Exception as cause:
            own = cause.error if isinstance(cause, _RefusedError) else None
            if not (found := own or self._dialect.data_error(cause, self._loaders[0].table)):
                raise
            session.rollback_to_savepoint(undo)
        if release:
            session.run(release)
        return found


def _is_parent(loader: HoldingLoader) -> bool:
    table = loader.table
    parents = *table.references, *(key.parent for key in table.foreign_keys)
    return bool(table.referenced_by) or any(each.name == table.name.name for each in parents)


def _doubt(error: DataError) -> int:
    """A row may break a key only because another row was refused."""
    return 2 if _FOREIGN_KEY.search(error.reason) else int(error.duplicate)
