"""Makes the destination's sequences and identities go on where the source's are now."""

from __future__ import annotations

from setu_migrate.schema.plan import Counter, Engine, Name, Plan
from setu_migrate.schema.sql import Sql
from setu_migrate.schema.words import words
from setu_sql.connection import Connection, rows


def set_counters(plan: Plan, source: Connection, destination: Connection) -> None:
    sql = Sql(plan.target)
    for counter in plan.counters:
        if counter.column is None:
            [state] = rows(source, f"SELECT last_value, is_called FROM {sql.quote(counter.source)}")
            rows(
                destination,
                "SELECT setval(%s::regclass, %s, %s)",
                sql.quote(counter.target),
                *state,
            )
        else:
            most = f"SELECT max({sql.quote(counter.column)}) FROM {sql.quote(counter.target)}"
            used = int(rows(destination, most)[0][0] or 0)
            _set(
                sql, counter, max(used, _last(plan.source, counter.source, source), 0), destination
            )


def _last(engine: Engine, name: Name, connection: Connection) -> int:
    """The value before the next that the source would give, or 0 if it does not say."""
    quoted = Sql(engine).quote(name)
    if engine == "mysql":  # information_schema's figure may be a day old
        statement = words(engine, rows(connection, f"SHOW CREATE TABLE {quoted}")[0][1])
        following = statement.after("AUTO_INCREMENT =")
        return int(following[0].text) - 1 if following else 0
    if engine == "postgres":
        if not rows(connection, "SELECT has_sequence_privilege(%s, 'SELECT')", quoted)[0][0]:
            return 0
        [(value, called)] = rows(connection, f"SELECT last_value, is_called FROM {quoted}")
        return int(value) - (not called)
    if not rows(connection, "SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'"):
        return 0
    found = rows(connection, "SELECT max(seq) FROM sqlite_sequence WHERE name = ?", name.name)
    return int(found[0][0] or 0)


def _set(sql: Sql, counter: Counter, last: int, connection: Connection) -> None:
    table, name = sql.quote(counter.target), counter.target.name
    if sql.engine == "postgres":
        setval = "SELECT setval(pg_get_serial_sequence(%s, %s), %s, %s)"
        rows(connection, setval, table, counter.column, max(last, 1), last > 0)
    elif sql.engine == "mysql":
        rows(connection, f"ALTER TABLE {table} AUTO_INCREMENT = {last + 1:d}")
    elif rows(connection, "SELECT 1 FROM sqlite_sequence WHERE name = ?", name):
        rows(connection, "UPDATE sqlite_sequence SET seq = ? WHERE name = ?", last, name)
    else:
        rows(connection, "INSERT INTO sqlite_sequence VALUES (?, ?)", name, last)
