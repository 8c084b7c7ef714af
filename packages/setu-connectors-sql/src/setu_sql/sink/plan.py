"""What stands in a target's way, found without touching it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import count

import setu
from setu_sql import messages
from setu_sql.dialect import Dialect, Session
from setu_sql.schema import Column, Table, TableName, match
from setu_sql.sink.layout import VALID_FROM, VALID_TO, Difference, TargetLayout, chunks, difference

_PLAIN_TEXT = re.compile(
    r"(?i)(n?(var)?char2?|character( varying)?|(tiny|medium|long|ci|n)?text|n?clob)( ?\([\w ]+\))?"
    r"( (character set|collate) \w+)*"
)


def plan_targets(
    dialect: Dialect, session: Session | None, layouts: Sequence[TargetLayout]
) -> list[setu.TargetPlan]:
    """`session` is None for a database that does not exist yet."""
    names = [each.name for each in layouts if "\0" not in str(each.name)]
    names += [each.staging for each in layouts if each.needs_staging()]
    found: dict[TableName, Table] = {}
    if session:
        pairs = zip(names, dialect.describe_tables(session, names), strict=True)
        found = {name: table for name, table in pairs if table}
        # Whether a table with foreign keys is staged is decided later, for the whole job.
        linked = (each for each in layouts if each.name in found and _is_linked(found[each.name]))
        if names := [each.staging for each in linked if not each.needs_staging()]:
            pairs = zip(names, dialect.describe_tables(session, names), strict=True)
            found |= {name: table for name, table in pairs if table}
    may_create = cache(partial(dialect.may_create, session)) if session else lambda namespace: True
    tables = [found.get(each.name) for each in layouts]
    problems = [
        list(_problems(dialect, session, *pair, may_create))
        for pair in zip(layouts, tables, strict=True)
    ]
    readable = [table for table, bad in zip(tables, problems, strict=True) if table and not bad]
    filled = with_rows(session, readable) if session else set()
    return [
        replace(
            _plan(dialect, layout, table, filled, layout.staging in found, bad),
            can_stage=_can_stage(dialect, layout, table) and may_create(layout.staging.namespace),
        )
        for layout, table, bad in zip(layouts, tables, problems, strict=True)
    ]


def _can_stage(dialect: Dialect, layout: TargetLayout, table: Table | None) -> bool:
    plain = layout.target.mode != "scd2" and not layout.target.parent_key
    return dialect.lists_foreign_keys and plain and bool(table and _is_linked(table))


def _is_linked(table: Table) -> bool:
    return bool(table.references or table.foreign_keys)


def with_rows(session: Session, tables: Sequence[Table]) -> set[TableName]:
    """The names of those that are not empty."""
    found = set()
    for some in chunks(tables):
        each = (f"EXISTS (SELECT 1 FROM {session.rows_of(table)})" for table in some)
        flags = ", ".join(f"CASE WHEN {any_row} THEN 1 ELSE 0 END" for any_row in each)
        [row] = session.run(f"SELECT {flags}{session.dialect.no_table}")
        found |= {table.name for table, flag in zip(some, row, strict=True) if flag}
    return found


def _problems(
    dialect: Dialect,
    session: Session | None,
    layout: TargetLayout,
    table: Table | None,
    may_create: Callable[[str | None], bool],
) -> Iterator[str]:
    """Those to solve before the table's rows or columns are looked at."""
    if problems := [*_name_problems(dialect, layout), *_type_problems(dialect, layout)]:
        yield from problems
    elif session:
        yield from dialect.target_problems(session, layout.target, table)
        if table and layout.needs_staging(table) and not may_create(layout.staging.namespace):
            yield (
                f"{layout.target.mode} needs a staging table, and this user may not create one in "
                f"{layout.staging.namespace}; grant CREATE, or set the option checkpoint_schema"
            )


def _plan(
    dialect: Dialect,
    layout: TargetLayout,
    table: Table | None,
    filled: set[TableName],
    has_staging: bool,
    problems: list[str],
) -> setu.TargetPlan:
    target, gap = layout.target, Difference({}, [], [], {})
    has_rows = table is not None and table.name in filled
    if table and not problems:
        gap = difference(dialect, layout.fields, table)
        problems = list(_table_problems(dialect, layout, table, gap, has_rows))
    kinds = dialect.kind, *dialect.text_fallbacks_of
    ordered = table and not target.stream.key and _order_matters(table, gap)
    # Writers in a keyed mode read each other's sample rows.
    ordered = ordered or (layout.is_keyed and bool(dialect.no_lock_hint))
    ordered = ordered or (table and not problems and layout.may_collide(table))
    return setu.TargetPlan(
        name=plan_name(dialect, layout.name),
        identity=table.identity if table else None,
        has_rows=has_rows,
        has_staging=has_staging,
        max_writers="one" if dialect.single_writer else "one per target" if ordered else "any",
        accepts_text_fallback=dialect.accepts_text_fallback
        and any(setu.native_type(field, kind) for field in target.stream.schema for kind in kinds),
        missing_columns=tuple(field.name for field in gap.missing),
        text_columns=tuple(name for name, column in gap.matched.items() if is_plain_text(column)),
        column_types={
            name: "enum" if column.labels else column.plain_type
            for name, column in gap.matched.items()
        },
        widenings=tuple(_widenings(table, gap)) if table else (),
        depends_on=tuple(parent_names(dialect, layout.name, table)) if table else (),
        has_other_keys=bool(table and layout.has_other_keys(table)),
        has_opaque_keys=bool(table and table.has_opaque_keys),
        has_other_columns=bool(table and any(not c.computed for c in _unwritten(table, gap))),
        takes_cascades=dialect.lists_foreign_keys or dialect.takes_cascades,
        problems=tuple(problems),
    )


def plan_name(dialect: Dialect, name: TableName) -> str:
    return str(name._replace(name=dialect.fold(name.name)))


def parent_names(dialect: Dialect, own: TableName, table: Table) -> Iterator[str]:
    """Where `orders` finds the table ORDERS, a target may go by either name."""
    for namespace, name in table.references:
        lower = [name.lower()] if dialect.unquoted(name.lower()) == name != name.lower() else []
        for each in name, *lower:
            yield plan_name(dialect, TableName(namespace or own.namespace, each))


def is_plain_text(column: Column) -> bool:
    return bool(_PLAIN_TEXT.fullmatch(column.plain_type))


def _unwritten(table: Table, gap: Difference) -> set[Column]:
    return set(table.columns) - set(gap.matched.values())


def _order_matters(table: Table, gap: Difference) -> bool:
    """Whether the order of rows decides which of two is refused, or which number each gets."""
    unwritten = _unwritten(table, gap)
    return any(index.unique for index in table.indexes) or any(c.has_default for c in unwritten)


def _widenings(table: Table, gap: Difference) -> Iterator[str]:
    types = {column.name: column.type for column in table.columns}
    for column in gap.altered:
        if column.type != types[column.name]:
            yield f"{column.name}: {types[column.name]} becomes {column.type}"
    for name, labels in gap.new_labels.items():
        yield f"{name}: {types[name]} gains {', '.join(map(repr, labels))}"


def _name_problems(dialect: Dialect, layout: TargetLayout) -> Iterator[str]:
    kind, limit = dialect.kind, dialect.max_name_bytes
    names = layout.target.stream.schema.names

    def fault(name: str) -> str | None:
        if not name or "\0" in name:
            return "is empty or holds U+0000"
        too_long = limit and len(name.encode()) > limit
        return f"is longer than the {limit} bytes that {kind} keeps" if too_long else None

    def rename(name: str) -> str:
        stem = name.replace("\0", "").encode()[: limit - 5 if limit else None]
        choices = (f"{stem.decode(errors='ignore') or 'column'}_{n}" for n in count(2))
        new = next(choice for choice in choices if dialect.fold(choice) not in taken)
        taken.add(dialect.fold(new))
        return messages.rename_step(name, new)

    for part in layout.name:
        if part is not None and (why := fault(part)):
            yield f"the name {part!r} {why}; give the target another with --to"
    if not 0 < len(layout.fields) <= dialect.max_columns:
        yield (
            f"{layout.name} would have {len(layout.fields)} columns, and a table in {kind} has "
            f"from 1 to {dialect.max_columns}; choose some with --select"
        )
    taken = set(map(dialect.fold, names))
    history = (VALID_FROM.name, VALID_TO.name) if layout.target.mode == "scd2" else ()
    first = {dialect.fold(name): f"scd2's own {name!r}" for name in history}
    for name in names:
        if why := fault(name):
            yield f"the column name {name!r} {why}; give --names snake, or {rename(name)}"
        elif other := first.get(dialect.fold(name)):
            yield f"the column {name!r} would collide with {other} in {kind}; {rename(name)}"
        first.setdefault(dialect.fold(name), repr(name))


def _type_problems(dialect: Dialect, layout: TargetLayout) -> Iterator[str]:
    for field in layout.fields:
        try:
            dialect.column_type(field)
        except ValueError as error:
            yield f"{field.name}: {error}; add a cast step, or leave it out with --select"


def _table_problems(
    dialect: Dialect, layout: TargetLayout, table: Table, gap: Difference, has_rows: bool
) -> Iterator[str]:
    target, name = layout.target, table.name
    if table.is_view:
        yield f"{name} is not a table; give the target another name with --to"
        return
    for column_name in match([field.name for field in layout.fields], table)[1]:
        yield (
            f"{column_name} matches a column of {name} only if letter case is ignored, and then "
            "ambiguously; rename it to the exact name in a select step"
        )
    filled = {column.name for column in gap.matched.values()}
    if target.evolve:
        filled |= {column.name for column in gap.altered if column.nullable}
    for column in table.columns:
        if not (column.nullable or column.has_default or column.name in filled):
            yield (
                f"{name}.{column.name} is NOT NULL with no default, and the stream has no such "
                "column; give it a default, or supply it with a select or compute step"
            )
    key = [gap.matched.get(column_name) for column_name in target.stream.key]
    if layout.is_keyed and any(column is None or column.computed for column in key):
        yield (
            f"{name} has no writable column for each part of the key "
            f"({', '.join(target.stream.key)}); choose another with --key, or "
            "rename a column in a select step"
        )
    versioned = {VALID_FROM.name, VALID_TO.name}
    for index in table.indexes if target.mode == "scd2" else ():
        timeless = {c.lower() for c in index.columns}.isdisjoint(versioned)
        if index.unique and timeless and filled.issuperset(index.columns):
            yield (
                f"{name} allows one row for each ({', '.join(index.columns)}), and scd2 keeps "
                "several; write the history to a new table with --to, or drop that key"
            )
    if target.replace and has_rows and table.referenced_by and not dialect.lists_foreign_keys:
        yield (
            f"the rows of {name} cannot be replaced while foreign keys of "
            f"{', '.join(table.referenced_by)} point at them; use --mode upsert or --mode merge, "
            "or empty the tables first with TRUNCATE"
        )
