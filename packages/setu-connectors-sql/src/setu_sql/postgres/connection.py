"""Connecting to PostgreSQL, and translating its errors."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

import setu
from setu_sql.config import PostgresConfig
from setu_sql.connection import Connection, rows, shut_down_socket
from setu_sql.dialect import Dialect, quote_text

READER = "setu reader"
"""The name of a source's sessions, which never write."""

# These shape the text of values, in both directions, or would cut a long copy short.
_SESSION = """
    SET TimeZone = 'UTC'; SET DateStyle = 'ISO, YMD'; SET IntervalStyle = 'postgres';
    SET extra_float_digits = 3; SET bytea_output = 'hex'; SET lc_monetary = 'C';
    SET xmlbinary = 'base64'; SET xmloption = 'content'; SET array_nulls = on;
    SET standard_conforming_strings = on; SET quote_all_identifiers = off;
    SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0;
    SET default_transaction_isolation = 'read committed';
    SELECT pg_catalog.set_config(name, '0', false)
    FROM pg_catalog.unnest(ARRAY['transaction_timeout', 'idle_session_timeout']) AS name
    WHERE pg_catalog.current_setting(name, true) IS NOT NULL
"""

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
_LOGIN = ("authentication failed", "no password supplied", "pg_hba.conf", "does not exist")
_NEXT_STEP = {
    "42501": "grant the privilege to this user, or connect as another",
    "53100": "free some space on the server, then give the same command again",
}


class PostgresDialect(Dialect):
    """Sessions keep the user's `search_path`, which their queries and triggers rely on."""

    kind = "postgres"
    config: PostgresConfig
    application = "setu"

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
            "application_name": self.application,
            **given,
            **more,
            "client_encoding": "UTF8",
        }
        return psycopg.connect(autocommit=True, prepare_threshold=None, **options)

    def configure(self, connection: Connection) -> None:
        connection.execute(_SESSION)
        # Ends a statement whose client has died. Postgres 13 and servers on Windows cannot.
        with suppress(psycopg.errors.UndefinedObject, psycopg.errors.InvalidParameterValue):
            connection.execute("SET client_connection_check_interval = '1s'")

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
            if any(sign in message for sign in _LOGIN):
                reason = message.rpartition("FATAL: ")[2]
                return setu.FatalError(
                    f"Postgres refused the login: {reason}; check the user, password and database"
                )
            return setu.TransientError(
                f"Postgres: {message}; check the host and port, and that the server is running"
            )
        # The detail is left out because it quotes rows, which may hold masked values.
        parts = error.diag.message_primary, _NEXT_STEP.get(state, error.diag.message_hint)
        message = "Postgres: " + ("; ".join(filter(None, parts)) or str(error))
        return (setu.TransientError if state.startswith(_TRANSIENT) else setu.FatalError)(message)
