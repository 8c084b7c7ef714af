"""The rows that a keyed mode leaves, as SELECT statements over the target `t` and staging `s`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC

from setu_sql.clickhouse import types
from setu_sql.clickhouse.catalog import table_sql
from setu_sql.clickhouse.connection import quote
from setu_sql.schema import Column, Table, match
from setu_sql.sink.layout import VALID_FROM, VALID_TO, TargetLayout

ORDER = Column("_setu_token", "UInt64", nullable=False), Column("_setu_row", "UInt64", False)
"""Together they put staged rows in the order of their arrival."""
KIND = Column("_setu_kind", "UInt8", nullable=False)
"""Where there are parents. Staging then also has those, each before its rows, and refused keys."""
ROW, PARENT, REFUSED = range(3)


def own_columns(layout: TargetLayout) -> list[Column]:
    return [*ORDER, KIND] if layout.target.parent_key else list(ORDER)


def orphans(layout: TargetLayout, table: Table, staging: Table) -> str:
    """A condition for the rows that their parents no longer have."""
    if not layout.target.parent_key:
        return "0"
    parents, keys = (
        _names(each, table) for each in (layout.target.parent_key, layout.target.stream.key)
    )
    marks = f"SELECT {parents} FROM {table_sql(staging.name)} WHERE {KIND.name} = {PARENT}"
    kept = f"SELECT {keys} FROM {_staged(layout, table, staging, REFUSED)}"
    return f"(({parents}) IN ({marks}) AND ({keys}) NOT IN ({kept}))"


def _staged(layout: TargetLayout, table: Table, staging: Table, also: int = ROW) -> str:
    """Of a parent that came twice, only the later rows count."""
    name = table_sql(staging.name)
    if not layout.target.parent_key:
        return name
    parents, order = (
        _names(layout.target.parent_key, table),
        _names([c.name for c in ORDER], staging),
    )
    last = f"maxIf(({order}), {KIND.name} = {PARENT}) OVER (PARTITION BY {parents})"
    return (
        f"(SELECT * EXCEPT _setu_last FROM (SELECT *, {last} AS _setu_last FROM {name})"
        f" WHERE {KIND.name} IN ({ROW}, {also}) AND ({order}) >= _setu_last)"
    )


def _names(names: Sequence[str], table: Table) -> str:
    return ", ".join(quote(column.name) for column in match(names, table)[0].values())


def selects(
    layout: TargetLayout, table: Table, staging: Table, spared: str | None
) -> Iterator[tuple[Sequence[str], str]]:
    """Column names, each time with a SELECT for them. `spared` is a table of keys.

    Together they give the whole table if the run replaces it or deletes missing keys, and
    otherwise every row of each key that changes.
    """
    target, matched = layout.target, match(layout.target.stream.schema.names, table)[0]
    given = [quote(column.name) for column in staging.columns if column not in (*ORDER, KIND)]
    every = [quote(column.name) for column in table.columns if not column.computed]
    key = [quote(matched[name].name) for name in target.stream.key]
    keys, on = ", ".join(key), " AND ".join(f"t.{name} = s.{name}" for name in key)
    order, wins = [f"{quote(column.name)} DESC" for column in ORDER], "1"
    if (cursor := matched.get(target.cursor or "")) and quote(cursor.name) in given:
        name = quote(cursor.name)
        size = "toDecimal256({}, 28)" if types.parse(cursor.type).logical == "decimal" else "{}"
        order.insert(0, f"{size.format(name)} DESC NULLS LAST")
        wins = f"ifNull({size.format(f's.{name}')} >= {size.format(f't.{name}')}, t.{name} IS NULL)"
    # As bytes, NULL equals NULL and NaN equals NaN.
    old, new = (", ".join(f"{side}.{name}" for name in given) for side in "ts")
    differs = f"formatRow('RowBinary', {old}) != formatRow('RowBinary', {new})"

    staged = _staged(layout, table, staging)
    incoming = f"(SELECT * FROM {staged} ORDER BY {keys}, {', '.join(order)} LIMIT 1 BY {keys})"
    rows = f"(SELECT * FROM {table_sql(table.name)} WHERE {int(not target.replace)})"
    brought = f"({keys}) IN (SELECT {keys} FROM {staged})"
    present = f"({brought} OR ({keys}) IN (SELECT {keys} FROM {spared}))" if spared else brought
    whole, orphaned = target.replace or target.delete_missing, orphans(layout, table, staging)

    if target.mode != "scd2":
        joined = f"FROM (SELECT * FROM {rows} WHERE {brought}) t JOIN {incoming} s ON {on}"
        values = (f"if({wins}, s.{n}, t.{n})" if n in given else f"t.{n}" for n in every)
        changing = "1" if whole else f"{wins} AND {differs}"
        yield every, f"SELECT {', '.join(values)} {joined} WHERE {changing}"
        known = f"SELECT {keys} FROM {rows} WHERE {brought}"
        yield given, f"SELECT {', '.join(given)} FROM {incoming} WHERE ({keys}) NOT IN ({known})"
        if spared:
            yield every, f"SELECT {', '.join(every)} FROM {rows} WHERE {present} AND NOT {brought}"
        return

    start, end = (quote(c.name) for c in match([VALID_FROM.name, VALID_TO.name], table)[0].values())
    now = f"toDateTime64('{target.started_at.astimezone(UTC):%F %T.%f}', 6, 'UTC')"
    current = f"(SELECT * FROM {rows} WHERE {end} IS NULL AND {brought})"
    standing = (
        f"SELECT {', '.join(f't.{name}' for name in key)} FROM {current} t JOIN {incoming} s"
        f" ON {on} WHERE NOT ({wins} AND {differs})"
    )
    changed = f"{brought} AND ({keys}) NOT IN ({standing})"
    closes = f"({changed}) OR NOT {present}" if whole else "1"
    values = (f"if({n} IS NULL AND ({closes}), {now}, {n})" if n == end else n for n in every)
    lost = f"({keys}) IN (SELECT {keys} FROM {rows} WHERE {end} IS NULL AND {orphaned})"
    touched = f"({changed}) OR {lost}" if target.parent_key else changed
    yield every, f"SELECT {', '.join(values)} FROM {rows} WHERE {'1' if whole else touched}"
    yield [*given, start], f"SELECT {', '.join(given)}, {now} FROM {incoming} WHERE {changed}"
