"""Changing a group's tables in an order that their foreign keys allow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import setu
from setu_sql.schema import Column
from setu_sql.sink.last_step.ending import Ending
from setu_sql.sink.last_step.group import Group
from setu_sql.sink.last_step.moved_values import moves
from setu_sql.sink.last_step.refusals import has_taken_keys, refuse
from setu_sql.sink.migration import existing

_FEW_DELETES, _MANY_READS = 100, 10_000_000
_MOST_PASSES = 20


def apply_in_order(group: Group) -> Mapping[str, Sequence[setu.Rejected]]:
    """Returns the refused rows that a request has yet to count, and must then be rolled back."""
    for each in group.endings:
        each.prepare()
    with _explaining(group), ExitStack() as stack:
        _lock_parents(group)
        _keep_referenced_rows(group, stack)
        if group.dialect.suspend_foreign_keys is None and group.dialect.enforces_foreign_keys:
            _index_children(group, stack)
        _free_unique_keys(group)
        moved = {each: list(moves(each)) for each in group.endings}
        refused = {
            ending.target.scope: rejects
            for ending, rejects in refuse(group, moved).items()
            if len(rejects) != ending.request.refused
        }
        if not refused:
            group.check_referrers()
            _run(group, (), (move.vacate for each in moved.values() for move in each))
            _change(group)
    for each in () if refused else group.endings:
        if not each.request.discard:
            group.dialect.after_load(group.session, each.table, each.written)
    return refused


def _change(group: Group) -> None:
    """Old rows go children first, new ones come parents first, and missing keys go last."""
    session, layers = group.session, group.layers()
    swapped = [e for e in group.endings if e.replaces and not e.table.foreign_keys and e.swap()]
    layers = [[each for each in layer if each not in swapped] for layer in layers]
    for layer in reversed(layers):
        _run(group, layer, (each.empty() for each in layer if each.replaces and not each.in_place))
        for each in (each for each in layer if each.in_place):
            # Fewer old rows leave fewer unique values in the way of the new ones.
            session.run(f"{each.empty()} WHERE {' AND '.join(group.is_unreferenced(each))}")
            _run(group, (), each.reset_others())
    for layer in layers:
        new = [each for each in layer if each.brings_rows]
        if any(each.key and not each.replaces for each in new):
            session.tune_joins(all(_is_indexed(each) for each in new if each.key))
        merges = not any(map(group.in_cycle, layer))
        with ExitStack() as checks:
            for each in (each for each in new if each.triggers):
                checks.enter_context(each.checking_put())
            _run(group, layer, (sql for each in new for sql in each.put(merges)))
    for layer in reversed(layers):
        if removing := [each for each in layer if each.removes_keys or each.in_place]:
            session.tune_joins(False)
            _run(group, layer, (each.remove() for each in removing))
            for each in removing:
                each.check_removed()
    for each in group.endings:
        if each.key and not each.replaces and (each.brings_rows or each.layout.tracks_keys):
            session.tune_joins(_is_indexed(each))  # for the samples, which are read by key


def _run(group: Group, layer: Sequence[Ending], statements: Iterable[str]) -> None:
    together = any(map(group.in_cycle, layer))
    for sql in group.dialect.together(list(statements)) if together else statements:
        group.session.run(sql)


def _is_indexed(ending: Ending) -> bool:
    return ending.table.is_indexed([column.name for column in ending.key])


def _lock_parents(group: Group) -> None:
    """So that nobody refers to a row between the check and its delete."""
    lock = group.dialect.for_update
    for each in group.endings:
        if lock and each.deletes and group.keys_to(each) and "UPDATE" not in each.table.denied:
            group.count(f"{each.rows} WHERE {each.leaves(each.name)} {lock}")


def _keep_referenced_rows(group: Group, stack: ExitStack) -> None:
    """Rows that stay may refer to a table that is replaced, and must not notice."""
    session, dialect = group.session, group.dialect
    if not (dialect.enforces_foreign_keys and group.keys):
        return
    used = []
    for parent in (each for each in group.endings if each.replaces):
        for key in group.keys_to(parent):
            child = group.member(key.child)
            if not (child and child.replaces) and group.is_used(key):
                used.append((parent, key))
    if dialect.suspend_foreign_keys:
        if used or any(map(group.in_cycle, group.endings)):
            stack.enter_context(_suspended(group, *dialect.suspend_foreign_keys))
        return
    while used:
        parent, key = used.pop()
        if not parent.in_place:
            session.tune_joins(False)
            parent.in_place, parent.key = True, _matching_key(parent, key.parent_columns)
            above = ((group.member(each.parent), each) for each in group.keys_from(parent))
            used += [(member, each) for member, each in above if member and member.replaces]


def _matching_key(ending: Ending, referenced: Sequence[str]) -> list[Column]:
    if not ending.brings(referenced):
        raise setu.ConfigError(
            f"other tables' foreign keys point at {ending.table.name} ({', '.join(referenced)}), "
            "for which the stream has no values; use --mode merge"
        )
    return [column for column in ending.table.columns if column.name in referenced]


@contextmanager
def _suspended(group: Group, off: str, on: str) -> Iterator[None]:
    """After an error the connection is closed, and the setting goes with it."""
    group.session.run(off)
    yield
    group.session.run(on)


def _index_children(group: Group, stack: ExitStack) -> None:
    session = group.session
    for parent in (each for each in group.endings if each.deletes and group.keys_to(each)):
        leaving = "1 = 1" if parent.replaces else parent.leaves(parent.name)
        deletes = group.count(f"{parent.rows} WHERE {leaving}")
        for key in group.keys_to(parent) if deletes > _FEW_DELETES else ():
            member = group.member(key.child)
            child = member.table if member else existing(session, key.child)
            if child.is_indexed(key.columns) or not key.readable:
                continue
            # Its new rows are there by the time that missing keys are deleted.
            new = [member.staged_rows] if member and member.brings_rows else []
            tables = [session.rows_of(child), *new]
            if deletes * sum(map(group.count, tables)) > _MANY_READS:
                index = group.dialect.temporary_index(session, child.name, key.columns)
                stack.enter_context(index)


def _free_unique_keys(group: Group) -> None:
    """A new row may have the unique value of a row that is to go, which then goes early."""
    merged = [e for layer in group.layers() for e in layer if e.deletes and not e.replaces]
    for _ in range(_MOST_PASSES):
        if not any(each.brings_rows and has_taken_keys(group, each) for each in merged):
            return
        deleted = 0
        for each in reversed(merged):
            sql = " AND ".join([each.remove(), *group.is_unreferenced(each)])
            deleted += group.session.change(sql)
        if not deleted:
            return


@contextmanager
def _explaining(group: Group) -> Iterator[None]:
    """A trigger, or a constraint that staging lacks, may refuse a row even now."""
    try:
        yield
    except Exception as cause:
        table = group.endings[0].table
        related = group.keys or table.references or table.referenced_by
        if not (related and (error := group.dialect.data_error(cause, table))):
            raise
        names = ", ".join(str(each.table.name) for each in group.endings)
        raise setu.ConstraintError(
            f"the last step of the load into {names} was refused and undone ({error.reason}); "
            "mend the data or the target"
        ) from cause
