"""Connecting to Oracle, and translating its errors."""

from __future__ import annotations

import re
import socket
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import oracledb

import setu
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Dialect
from setu_sql.oracle.config import OracleConfig
from setu_sql.urls import ORACLE_PARAMETERS, check_parameters, port_of

SECONDS = "YYYY-MM-DD HH24:MI:SS"
THIS_SCHEMA = "SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA')"

_SESSION = (
    "ALTER SESSION SET TIME_ZONE = '+00:00' NLS_CALENDAR = 'GREGORIAN'"
    " NLS_NUMERIC_CHARACTERS = '.,' NLS_SORT = BINARY NLS_COMP = BINARY"
)

# Too many sessions, lock waits, deadlocks, start-up, shutdown, an old snapshot, a lost connection.
_TRANSIENT = re.compile(
    r"ORA-0(0018|0020|0054|0060|1033|1034|1089|1090|1555|4021|4068)|DPY-(1001|4011|4024)"
)
_NEXT_STEP = {
    "ORA-01017": "check the user and password",
    "DPY-6001": "check the service name at the end of the URL",
    "CERTIFICATE_VERIFY_FAILED": "check wallet_location and the host's name",
    "DBMS_LOCK": "run GRANT EXECUTE ON SYS.DBMS_LOCK TO this user",
    "ORA-01031": "grant the privilege to this user, or connect as another",
    "ORA-01435": "check the URL's schema",
    "ORA-01950": "give this user a quota on the tablespace",
    "ORA-01653": "free some space on the server, then give the command again",
}


class _OracleConnection(oracledb.Connection):
    def close(self) -> None:
        with suppress(oracledb.Error):  # the driver refuses to close one that is already lost
            super().close()


class OracleDialect(Dialect):
    kind = "oracle"
    config: OracleConfig
    no_table = " FROM dual"
    identity_sql = (
        "SELECT SYS_CONTEXT('USERENV', 'DB_NAME') || '/' || SYS_CONTEXT('USERENV', 'CON_NAME')"
        f" || '/' || {THIS_SCHEMA}, SYS_CONTEXT('USERENV', 'SERVER_HOST') FROM dual"
    )
    session_settings = ""

    def new_connection(self) -> Connection:
        """As good as autocommit: only a write begins a transaction, and each is committed."""
        arguments, _ = settings(self.config.url.get_secret_value())
        return oracledb.connect(
            **arguments,
            conn_class=_OracleConnection,
            tcp_connect_timeout=15,
            expire_time=2,
            program="setu",
        )

    def configure(self, connection: Connection) -> None:
        connection.outputtypehandler = _blobs_as_bytes
        rows(connection, _SESSION + self.session_settings)
        if schema := settings(self.config.url.get_secret_value())[1]:
            rows(connection, f"ALTER SESSION SET CURRENT_SCHEMA = {self.quote(schema)}")

    def translate(self, error: Exception) -> setu.SetuError | None:
        if isinstance(error, socket.gaierror | ConnectionError):  # the driver lets some through
            return setu.TransientError(f"Oracle: {error}; check the host and port")
        if not isinstance(error, oracledb.Error):
            return None
        message = " ".join(re.sub(r"\nHelp: \S+| \(CONNECTION_ID=\S+\)", "", str(error)).split())
        for sign, step in _NEXT_STEP.items():
            if sign in message:
                return setu.FatalError(f"Oracle: {message}; {step}")
        if "DPY-6005" in message:
            return setu.TransientError(
                f"Oracle: {message}; check the host and port, and that the listener is running"
            )
        kind = setu.TransientError if _TRANSIENT.search(message) else setu.FatalError
        return kind(f"Oracle: {message}")


def code(error: Exception) -> int:
    """The number after ORA-, or 0."""
    return getattr(error.args[0], "code", 0) if isinstance(error, oracledb.Error) else 0


def settings(url: str) -> tuple[dict[str, Any], str | None]:
    """The arguments of `oracledb.connect` for a URL, and the schema that it names."""
    parts = urlsplit(url)
    given = dict(parse_qsl(parts.query))
    check_parameters("Oracle", given, ORACLE_PARAMETERS)
    if given.get("protocol", "tcp").lower() not in ("tcp", "tcps"):
        raise setu.ConfigError("the Oracle URL's protocol must be tcp or tcps")
    port = port_of("Oracle", parts) or 1521
    if schema := given.pop("schema", None):
        schema = schema.strip('"') if schema.startswith('"') else schema.upper()
    return {
        "host": parts.hostname,
        "port": port,
        "service_name": unquote(parts.path[1:]),
        "user": unquote(parts.username or ""),
        "password": unquote(parts.password or ""),
        **given,
    }, schema


def _blobs_as_bytes(cursor: Any, column: Any) -> Any:
    if column.type_code is oracledb.DB_TYPE_BLOB:
        return cursor.var(oracledb.DB_TYPE_LONG_RAW, arraysize=cursor.arraysize)
    return None
