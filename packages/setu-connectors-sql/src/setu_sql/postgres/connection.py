"""Connecting to PostgreSQL, and translating its errors."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

import setu
from setu_sql.connection import Connection, rows, shut_down_socket
from setu_sql.dialect import Dialect
from setu_sql.postgres.config import PostgresConfig
from setu_sql.postgres.pooler import READ_COMMITTED, PostgresConnection
from setu_sql.quoting import quote_text

# These shape the text of values, in both directions, or would cut a long copy short.
_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "lc_monetary": "C",
    "xmlbinary": "base64",
    "xmloption": "content",
    "array_nulls": "on",
    "standard_conforming_strings": "on",
    "quote_all_identifiers": "off",
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "default_transaction_isolation": "read committed",
}
_TIMEOUTS_SINCE = {"idle_session_timeout": 14, "transaction_timeout": 17}

# Without its schema on the path, an extension's `>` gives way to another that ORDER BY disagrees
# with: citext keys would be compared as text.
ADD_EXTENSIONS_TO_PATH = """
SELECT pg_catalog.set_config('search_path', pg_catalog.concat_ws(',',
    nullif(pg_catalog.current_setting('search_path'), ''),
    pg_catalog.string_agg(extnamespace::regnamespace::text, ',')), true)
FROM pg_catalog.pg_extension WHERE extnamespace <> 'pg_catalog'::regnamespace
"""

# Lost connections, deadlocks and serialization failures, too many clients, locks, shutdowns.
_TRANSIENT = ("08", "40", "53300", "55P03", "57P01", "57P02", "57P03", "57P05", "25P03")
_LOGIN = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|does not exist|no such"
)
# libpq keeps no state of a failed login, so these are told by their words.
_REFUSAL = re.compile(r"\b(?:FATAL|ERROR): (.*)")
_PASSING = re.compile(
    r"database system is|too many|connection slots|terminating|canceling|timeout|timed out"
    r"|out of memory|no more connections|max client|shutting down|server conn|connect to|try again"
    r"|server login has been failing|temporarily|not accepting",
    re.I,
)
_TLS = re.compile(r"certificate|private key|not support SSL|SSL error: (tls|ssl|no |unsupported)")
_BAD_VALUE = re.compile(r"invalid (\w+ value|integer value|port number|value for)|weak sslmode")
_NEXT_STEP = {
    "42501": "grant the privilege to this user, or connect as another",
    "25006": "if the server is a standby, connect to its primary to write",
    "53100": "free some space on the server, then give the same command again",
}


class PostgresDialect(Dialect):
    """Sessions keep the user's `search_path`, which their queries and triggers rely on."""

    kind = "postgres"
    config: PostgresConfig
    application = "setu"
    version = 0
    """The server's major version, once a connection has been made."""

    def new_connection(self, **more: str) -> Connection:
        try:
            given = conninfo_to_dict(self.config.url.get_secret_value())
        except psycopg.ProgrammingError as error:
            raise setu.ConfigError(
                f"the Postgres URL is not valid ({str(error).strip()}); write it as "
                "postgresql://user:password@host:5432/database, with any % in the password as %25"
            ) from None
        options: dict[str, Any] = {
            "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", 15),
            "keepalives_idle": 60,
            **given,
            **more,
            "client_encoding": "UTF8",
        }
        return PostgresConnection.connect(autocommit=True, prepare_threshold=None, **options)

    def settings(self) -> dict[str, str]:
        """What holds for every statement."""
        timeouts = {name: "0" for name, since in _TIMEOUTS_SINCE.items() if self.version >= since}
        return _SETTINGS | timeouts

    def configure(self, connection: Connection) -> None:
        self.version = connection.info.server_version // 10_000
        given = connection.info.get_parameters()
        # A pooler that takes a replication connection gives it a session of its own.
        pooled = connection.is_pooled() and "replication" not in given
        # Not at the login: a pooler would pass that name on to the clients that give none.
        named = {} if "application_name" in given else {"application_name": self.application}
        settings = self.settings() | named
        verb = "SET LOCAL" if pooled else "SET"
        statements = [f"{verb} {name} = '{value}'" for name, value in settings.items()]
        if self.version >= 14:
            # Ends a statement whose client has died. A server on Windows cannot.
            check = f"{verb} client_connection_check_interval = '1s'"
            with suppress(psycopg.errors.UndefinedObject, psycopg.errors.InvalidParameterValue):
                connection.execute(f"{READ_COMMITTED}; {check}")
                statements.append(check)
        if pooled:
            self.keeps_temporary = False
            connection.set_in_each_transaction("; ".join(statements))
        else:
            connection.execute("; ".join(statements))

    def cancel(self, connection: Connection) -> None:
        if connection.info.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
            with suppress(psycopg.Error):
                connection.cancel_safe(timeout=1)
            shut_down_socket(connection.fileno())

    def identify(self, run: Callable[[str], list[Any]]) -> setu.SystemId | None:
        [(allowed,)] = run(
            "SELECT pg_catalog.has_function_privilege('pg_catalog.pg_control_system()', 'EXECUTE')"
        )
        if not allowed:
            return None
        [found] = run(
            "SELECT system_identifier || '/' || pg_catalog.current_database(),"
            " pg_catalog.pg_postmaster_start_time()::text,"
            " pg_catalog.current_setting('search_path') FROM pg_catalog.pg_control_system()"
        )
        return setu.SystemId(*found)

    def literal(self, text: str) -> str:
        """Right whatever `standard_conforming_strings` is."""
        quoted = quote_text(text)
        return "E" + quoted.replace("\\", "\\\\") if "\\" in text else quoted

    def default_namespace(self, connection: Connection) -> str:
        return rows(connection, "SELECT pg_catalog.current_schema()")[0][0] or "public"

    def translate(self, error: Exception) -> setu.SetuError | None:
        if not isinstance(error, psycopg.Error):
            return None
        state = error.sqlstate
        if state is None:  # libpq reports no state for a connection that failed or was lost
            message = " ".join(str(error).partition("\n")[0].split())
            if not isinstance(error, psycopg.OperationalError):
                return setu.FatalError(f"Postgres: {message}")
            return _connection_error(message)
        # The detail is left out because it quotes rows, which may hold masked values.
        parts = error.diag.message_primary, _NEXT_STEP.get(state, error.diag.message_hint)
        message = "Postgres: " + ("; ".join(filter(None, parts)) or str(error))
        return (setu.TransientError if state.startswith(_TRANSIENT) else setu.FatalError)(message)


def _connection_error(message: str) -> setu.SetuError:
    refusal = _REFUSAL.search(message)
    reason = refusal[1] if refusal else message
    if _BAD_VALUE.search(message) and not refusal:
        return setu.ConfigError(f"Postgres: {message}; correct the URL or the PG variables")
    if refusal and _PASSING.search(re.sub('"[^"]*"', "", reason)):
        return setu.TransientError(f"Postgres refused the login for now: {reason}")
    if _TLS.search(reason):
        step = "check sslmode, sslrootcert, sslcert and sslkey in the URL, and the host's name"
        return setu.FatalError(f"Postgres: {reason}; {step}")
    if "no encryption" in reason or "SSL off" in reason:
        step = "the server may demand TLS, so add ?sslmode=require, or else allow this client there"
        return setu.FatalError(f"Postgres refused the login: {reason}; {step}")
    if "parameter" in reason and refusal:
        step = "take it out of the URL's options and PGOPTIONS"
        return setu.FatalError(f"Postgres refused the login: {reason}; {step}")
    if _LOGIN.search(reason):
        step = "check the user, password and database"
        return setu.FatalError(f"Postgres refused the login: {reason}; {step}")
    if refusal:
        return setu.FatalError(f"Postgres refused the login: {reason}")
    step = "check the host and port, and that the server is running"
    return setu.TransientError(f"Postgres: {message}; {step}")
