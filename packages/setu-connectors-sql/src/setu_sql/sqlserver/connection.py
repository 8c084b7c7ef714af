"""Connecting to SQL Server, and translating its errors."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import mssql_python

import setu
from setu_sql.connection import rows
from setu_sql.dialect import Dialect
from setu_sql.quoting import quote_text
from setu_sql.sqlserver.config import SqlserverConfig
from setu_sql.urls import check_parameters, port_of

LOGIN_SECONDS = 15

# The driver gives no error numbers, so the messages must be in English.
_SESSION = (
    "SET LANGUAGE us_english; SET ANSI_NULL_DFLT_ON ON;"
    " SET ANSI_WARNINGS, ANSI_PADDING, ANSI_NULLS, ARITHABORT,"
    " QUOTED_IDENTIFIER ON; SET NOCOUNT, XACT_ABORT, IMPLICIT_TRANSACTIONS, NUMERIC_ROUNDABORT OFF;"
)
_PARAMETERS = (
    *("Encrypt", "TrustServerCertificate", "HostNameInCertificate", "ServerCertificate"),
    *("Authentication", "Trusted_Connection", "ApplicationIntent", "MultiSubnetFailover"),
)
_NEXT_STEP = {
    "Failed to load the driver": "on Debian or Ubuntu, install libltdl7, libkrb5-3 and "
    "libgssapi-krb5-2",
    "certificate": "if the server's certificate is self-signed, name it with ?ServerCertificate="
    "FILE in the URL, or skip the check with ?TrustServerCertificate=yes",
    "Login failed|Cannot open database": "check the user, password and database",
    "permission": "grant it to this user, or connect as another",
    "is full|Could not allocate space": "free some space on the server, and run again",
}
_TRANSIENT = re.compile(
    "(?i)deadlock|time.?out|communication link|connection (is broken|failure|not open)"
    "|kill state|not currently available|service is (currently )?busy|shutdown is in progress"
)


class BulkCopyError(Exception):
    """The driver's bulk copy raises only built-in errors, for faults of the network too."""


class BatchCursor:
    """Reads a batch to its end, since the error of a later statement shows only then."""

    def __init__(self, cursor: Any) -> None:
        self._cursor = cursor
        self._rows: list[Any] = []
        self.description: Any = None
        self.rowcount = -1

    def execute(self, sql: str) -> None:
        cursor = self._cursor
        cursor.execute(sql)
        self.rowcount = cursor.rowcount
        while True:
            if cursor.description:
                self.description, self._rows = cursor.description, cursor.fetchall()
            if not cursor.nextset():
                return

    def fetchall(self) -> list[Any]:
        return [tuple(row) for row in self._rows]

    def close(self) -> None:
        self._cursor.close()


class SqlserverConnection:
    """In autocommit, where the driver's own `commit` ignores a transaction begun in SQL."""

    def __init__(self, driver: Any, connect: Callable[[], SqlserverConnection]) -> None:
        self.driver = driver
        self._latest: Any = None
        self._connect = connect
        self._second: SqlserverConnection | None = None

    @property
    def second(self) -> SqlserverConnection:
        """A second connection, for work that must commit at once."""
        self._second = self._second or self._connect()
        return self._second

    def cursor(self) -> BatchCursor:
        self._latest = self.driver.cursor()
        return BatchCursor(self._latest)

    def cancel(self) -> None:
        self._latest.cancel()

    def commit(self) -> None:
        """Fails if an error has rolled the transaction back."""
        rows(self, "COMMIT TRANSACTION")

    def rollback(self) -> None:
        rows(self, "IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION")

    def close(self) -> None:
        for connection in self._second, self.driver:
            with suppress(mssql_python.Error):
                if connection is not None:
                    connection.close()


def quote(name: str) -> str:
    return "[" + name.replace("]", "]]") + "]"


def literal(text: str) -> str:
    """Between quotes, a backslash before a line break would vanish with it."""
    if re.search(r"\\[\r\n]|\x00", text):
        return f"CONVERT(nvarchar(max), 0x{text.encode('utf-16-le').hex()})"
    return "N" + quote_text(text)


class SqlserverDialect(Dialect):
    kind = "sqlserver"
    config: SqlserverConfig
    identity_sql = (
        "SELECT CONCAT(service_broker_guid, N'/', name), CONCAT(SERVERPROPERTY('ServerName'), N''),"
        " COALESCE(SCHEMA_NAME(), N'') FROM sys.databases WHERE name = DB_NAME()"
    )
    session_settings: str
    quote = staticmethod(quote)
    literal = staticmethod(literal)

    def new_connection(self) -> SqlserverConnection:
        # A pooled connection would keep its locks and its transaction after it is closed,
        mssql_python.pooling(enabled=False)
        # and one that reconnects by itself would lose them unnoticed.
        keywords = settings(self.config.url.get_secret_value())
        driver = mssql_python.connect(
            **keywords, autocommit=True, timeout=LOGIN_SECONDS, ConnectRetryCount=0
        )
        return SqlserverConnection(driver, self.connect)

    def configure(self, connection: SqlserverConnection) -> None:
        rows(connection, f"{_SESSION} {self.session_settings}")

    def table(self, namespace: str | None, name: str) -> str:
        """Only a temporary table has no schema."""
        return super().table(namespace, name if namespace else f"#{name}")

    def default_namespace(self, connection: SqlserverConnection) -> str:
        return str(rows(connection, "SELECT COALESCE(SCHEMA_NAME(), N'dbo')")[0][0])

    def translate(self, error: Exception) -> setu.SetuError | None:
        if isinstance(error, mssql_python.Error):
            detail = re.sub(r"^(\[[^]]*\])+", "", error.ddbc_error)
            message = f"SQL Server: {error.driver_error}: {detail}"
        elif isinstance(error, BulkCopyError):
            message = f"SQL Server: bulk copy failed: {error}"
        else:
            return None
        for sign, step in _NEXT_STEP.items():
            if re.search(sign, message):
                return setu.FatalError(f"{message}; {step}")
        if re.search("unable to establish|Login timeout", message):
            return setu.TransientError(
                f"{message}; check the host and port, and that the server is up"
            )
        lost = isinstance(error, BulkCopyError) and re.search("(?i)connect|i/?o error", message)
        return (setu.TransientError if lost or _TRANSIENT.search(message) else setu.FatalError)(
            message
        )


def settings(url: str) -> dict[str, Any]:
    """The keywords of `mssql_python.connect` for a URL. The driver escapes their values."""
    parts = urlsplit(url)
    known = {name.replace("_", "").lower(): name for name in _PARAMETERS}
    given = {}
    for name, value in parse_qsl(parts.query):
        keyword = known.get(re.sub("[-_ ]", "", name).lower(), name)
        given[keyword] = {"true": "yes", "false": "no"}.get(value.lower(), value)
    check_parameters("SQL Server", given, _PARAMETERS)
    port = f",{number}" if (number := port_of("SQL Server", parts)) else ""
    login = {"UID": parts.username, "PWD": parts.password}
    return {
        "Server": f"tcp:{unquote(parts.hostname or '')}{port}",
        "Database": unquote(parts.path[1:]),
        **{keyword: unquote(value) for keyword, value in login.items() if value},
        **given,
    }
