"""Everything that would lose changes, each with the statement that mends it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import pymysql
from pymysql.constants import ER

import setu
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Dialect
from setu_sql.mysql import log_status
from setu_sql.mysql.changes import foreign_keys, positions
from setu_sql.mysql.server import is_mariadb

NEEDED = {
    "binlog_format": "ROW",
    "binlog_row_image": "FULL",
    "binlog_row_metadata": "FULL",
    "binlog_row_value_options": "",
    "binlog_transaction_compression": "OFF",
}
_OTHERS = "log_bin", "gtid_mode", "performance_schema"
_PASSED_ON = "log_replica_updates", "log_slave_updates"
_DENIED = 1044, 1045, 1142, 1143, 1227


def fix_sql(setting: str) -> str:
    return f"SET PERSIST {setting} = '{NEEDED[setting]}'"


def problems(dialect: Dialect, connection: Connection, request: setu.ChangeRequest) -> list[str]:
    if is_mariadb(connection):
        return [
            "the server is MariaDB, whose binary log Setu cannot read; "
            "use --cursor for new and changed rows, or --mode merge to follow deletes too"
        ]
    names = (*NEEDED, *_OTHERS, *_PASSED_ON)
    settings = dict(rows(connection, "SHOW GLOBAL VARIABLES WHERE variable_name IN %s", names))
    [(account, schema)] = rows(connection, "SELECT CURRENT_USER(), DATABASE()")
    user = "@".join(map(dialect.literal, account.rsplit("@", 1)))
    found = [
        f"{name} is {settings[name]}; run, and then have the application reconnect: {fix_sql(name)}"
        for name, needed in NEEDED.items()
        if settings.get(name, needed) != needed
    ]
    if settings["log_bin"] != "ON":
        found.append("the binary log is off; restart the server with --log-bin")
    else:
        lists = _may(partial(log_status.status, connection))
        reads = _may(partial(positions.file_start_time, dialect, ""))
        for may, right in (lists, "REPLICATION CLIENT"), (reads, "REPLICATION SLAVE"):
            if not may:
                found.append(f"this user lacks {right}; run: GRANT {right} ON *.* TO {user}")
        if lists:
            found += _left_out(connection, settings, schema)
        if lists and reads and request.position is not None:
            found += positions.gaps(
                dialect, connection, positions.BinlogPosition.of(request.position)
            )
    if settings["gtid_mode"] != "ON":
        why = "without GTIDs, Setu needs the lock table to join its copy to the log"
        if settings["performance_schema"] != "ON":
            found.append(f"{why}; restart the server with --performance-schema=ON")
        elif not _may(partial(log_status.committing, connection)):
            found.append(f"{why}; run: GRANT SELECT ON performance_schema.metadata_locks TO {user}")
    for stream in request.streams:
        label, table = stream.qualified_name, dialect.table(stream.namespace, stream.name)
        if stream.type != "table":
            found.append(f"{label} is not a table, so it has no log; copy it without --cdc")
            continue
        select = f"SELECT {dialect.names(stream.schema.names)} FROM {table} LIMIT 0"
        if not _may(partial(rows, connection, select)):
            found.append(f"this user may not read {label}; run: GRANT SELECT ON {table} TO {user}")
    return [*found, *foreign_keys.problems(connection, request.streams)]


def _may(act: Callable[[], object]) -> bool:
    try:
        act()
    except pymysql.OperationalError as error:
        if error.args[0] not in (*_DENIED, ER.BAD_FIELD_ERROR):  # a column may just have gone
            raise
        return error.args[0] not in _DENIED
    return True


def _left_out(connection: Connection, settings: Mapping[str, str], schema: str) -> Iterator[str]:
    *_, only, ignored = log_status.status(connection)
    if only and schema not in only.split(","):
        yield f"the log leaves {schema} out; restart the server with --binlog-do-db={schema} too"
    elif not only and schema in ignored.split(","):
        yield f"the log leaves {schema} out; restart the server without --binlog-ignore-db={schema}"
    if "OFF" in map(settings.get, _PASSED_ON):
        role = "REPLICA" if _PASSED_ON[0] in settings else "SLAVE"
        if rows(connection, f"SHOW {role} STATUS"):
            yield (
                "this replica does not log what it replicates; connect to its source, "
                f"or restart it with --log-{role.lower()}-updates"
            )
