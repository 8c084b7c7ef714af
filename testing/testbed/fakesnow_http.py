"""fakesnow's server, taught the few things that Setu needs and it lacks. Run as a program."""

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import duckdb
import uvicorn
from fakesnow import arrow, info_schema  # type: ignore[import-not-found]
from snowflake.connector import ProgrammingError

info_schema.SQL_CREATE_GLOBAL_INFORMATION_SCHEMA_COLUMNS_VIEW = (
    info_schema.SQL_CREATE_GLOBAL_INFORMATION_SCHEMA_COLUMNS_VIEW.replace(
        "COLLATION_NAME,",
        "IF(columns.data_type LIKE 'TIME%', 6, NULL) AS DATETIME_PRECISION, COLLATION_NAME,",
    )
)

server: Any = import_module("fakesnow.server")  # which makes those views

_LOCK_SECONDS = 30
_turns = threading.Condition()
_descriptions: dict[str, Any] = {}
_STAND_INS = {
    r"BEGIN NAME \w+$": "BEGIN",
    "SHOW PRIMARY KEYS IN DATABASE": "SHOW PRIMARY KEYS",
    "SHOW TRANSACTIONS$": 'SELECT 0 AS "id", \'\' AS "name" WHERE FALSE',
    r"SELECT GET_DDL\(": "SELECT ''",
    "EXPLAIN ": "SELECT ''",
}


def _standing_in(original: Any, position: int) -> Any:
    def call(*arguments: Any, **options: Any) -> Any:
        given = list(arguments)
        for pattern, statement in _STAND_INS.items():
            if re.match(pattern, given[position]):
                given[position] = statement
        try:
            return original(*given, **options)
        except duckdb.Error as error:  # as a 500, it would have the driver retry for ever
            raise ProgrammingError(str(error), errno=9999) from error

    return call


class _Sessions(dict[str, Any]):
    def __delitem__(self, token: str) -> None:
        """The end of a session undoes its transaction."""
        self.pop(token).rollback()


def _reply(content: Any, **options: Any) -> Any:
    """Without a master token, the driver does not tell the server that it has closed."""
    if token := (content.get("data") or {}).get("token"):
        content["data"]["masterToken"] = token
    return _json_reply(content, **options)


def _step(cursor: Any, statement: Any, *arguments: Any) -> None:
    """fakesnow begins a MERGE by making a table, which must not commit as real DDL does."""
    connection, autocommit = cursor._conn, cursor._conn._autocommit
    if statement.key == "create" and statement.this.name.lower() == "merge_candidates":
        connection._autocommit = True
        for note in "table_comment", "text_lengths":  # which it would write to another database
            statement.args.pop(note, None)
    try:
        with _in_turn(connection, statement.key):
            _run_step(cursor, statement, *arguments)
    finally:
        connection._autocommit = autocommit


@contextmanager
def _in_turn(connection: Any, kind: str) -> Iterator[None]:
    """DuckDB fails the second writer of a row, where Snowflake has it wait."""

    def is_free() -> bool:
        others = (each for each in list(server.sessions.values()) if each is not connection)
        return not any(o._in_transaction and o.database == connection.database for o in others)

    if kind not in ("transaction", "commit", "rollback"):
        yield
        return
    with _turns:
        if kind == "transaction":
            _turns.wait_for(is_free, _LOCK_SECONDS)
        yield
        _turns.notify_all()


def _moments(values: Any) -> Any:
    """fakesnow sends a NULL timestamp as the year 1970."""
    sent = _as_struct(values)
    missing = sent.field("epoch").is_null()
    return type(sent).from_arrays(sent.flatten(), fields=list(sent.type), mask=missing)


def _described(cursor: Any) -> Any:
    """fakesnow plans a statement again to describe its result. Some never change their shape."""
    statement = cursor._last_sql
    if "INFORMATION_SCHEMA" in statement.upper():
        statement = re.sub(r"'(?:[^']|'')*'", "''", statement)
    elif " FROM " in statement.upper() or cursor._last_params or not statement.startswith("SELECT"):
        return _describe(cursor)
    if statement not in _descriptions:
        _descriptions[statement] = _describe(cursor)
    return _descriptions[statement]


def _escaping(original: Any) -> Any:
    """fakesnow puts the names that it notes between quotes as they are."""

    def escaped(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [escaped(each) for each in value]
        return value.replace("'", "''") if isinstance(value, str) else value

    return lambda *arguments: original(*escaped(arguments))


info_schema.insert_table_comment_sql = _escaping(info_schema.insert_table_comment_sql)
info_schema.insert_text_lengths_sql = _escaping(info_schema.insert_text_lengths_sql)
_as_struct, arrow.timestamp_to_sf_struct = arrow.timestamp_to_sf_struct, _moments
_json_reply, server.JSONResponse = server.JSONResponse, _reply
_run_step, server.FakeSnowflakeCursor._execute = server.FakeSnowflakeCursor._execute, _step
_describe = server.FakeSnowflakeCursor._describe_last_sql
server.FakeSnowflakeCursor._describe_last_sql = _described
server.shared_fs.duck_conn.execute("SET GLOBAL threads = 1")  # small tables gain nothing from more
server.sessions = _Sessions()
server.parse_one = _standing_in(server.parse_one, 0)
server.FakeSnowflakeCursor.execute = _standing_in(server.FakeSnowflakeCursor.execute, 1)
uvicorn.run(server.app, host=sys.argv[1], port=int(sys.argv[2]), access_log=False)
