"""Connecting to MySQL, and translating its errors."""

from __future__ import annotations

import re
import ssl
from contextlib import closing
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pymysql
from pymysql.constants import CLIENT, CR, ER

import setu
from setu_sql.connection import Connection, rows, shut_down_socket
from setu_sql.dialect import Dialect
from setu_sql.mysql.config import MysqlConfig
from setu_sql.mysql.server import check_version, either, is_mariadb
from setu_sql.urls import check_parameters, port_of

# These shape the text of values, in both directions, or would cut a long copy short.
_SESSION = (
    "SET SESSION time_zone = '+00:00', sql_auto_is_null = 0, sql_safe_updates = 0,"
    " sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_notes = 1,"
    " max_sort_length = 16384, net_read_timeout = 3600,"
    " net_write_timeout = 86400, wait_timeout = 2000000, explicit_defaults_for_timestamp = 1,"
    + either(
        "max_execution_time = 0, transaction_isolation = 'READ-COMMITTED',",
        "max_statement_time = 0, idle_transaction_timeout = 0, idle_write_transaction_timeout = 0,"
        " idle_readonly_transaction_timeout = 0,",
    )
)

_PARAMETERS = ("ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "socket", "charset")
_SSL_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")

# Too many clients, shutdowns, network errors, lock waits, deadlocks, kills and lost connections.
_TRANSIENT = (0, 1040, 1053, *range(1158, 1162), 1203, 1205, 1213, 1317, 1412, 1927, 4031)
_UNREACHABLE = (2002, 2003, 2006, 2013, 2055)
_TLS = re.compile(r"CERTIFICATE|_ALERT_|\[SSL: (UNSUPPORTED|NO_|WRONG_|DH_KEY)")
_CHECK_TLS = "check ssl-mode, ssl-ca, ssl-cert and ssl-key in the URL, and the host's name"
_NEXT_STEP = {
    **dict.fromkeys((1044, 1045, 1049), "check the user, password and database"),
    **dict.fromkeys((1142, 1143), "grant the privilege to this user, or connect as another"),
    **dict.fromkeys((3, 1021, 1114), "free some space on the server, then give the command again"),
    1118: "the table is too wide for InnoDB; choose fewer columns with --select",
    1153: "raise the server's max_allowed_packet",
    1290: "if the server is a replica, connect to its primary to write",
    2026: _CHECK_TLS,
    3159: "take ssl-mode=DISABLED out of the URL",
    3750: "give that table a primary key",
    1236: "unless another run of this capture has taken over, add --full-refresh",
}
_OWN_TABLES = (
    "name a database where it may with --destination-option checkpoint_schema=NAME, or keep the "
    "state on this machine with --destination-option checkpoints=local"
)


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "''").replace("\0", "\\0") + "'"


class MysqlDialect(Dialect):
    kind = "mysql"
    config: MysqlConfig
    # MariaDB has no id of its own, so its servers are told apart as clones are.
    identity_sql = (
        f"SELECT CONCAT_WS('/', {either('@@server_uuid', '@@server_id')}, DATABASE()),"
        " CONCAT_WS(':', @@hostname, @@port, @@datadir)"
    )
    read_only = False
    _has_logged_in = False
    session_settings: str
    quote = staticmethod(quote)
    literal = staticmethod(literal)

    def new_connection(self, **more: Any) -> Connection:
        """Not yet logged in, so that a login which hangs can be cancelled."""
        url = self.config.url.get_secret_value()
        connection: Any = pymysql.connect(
            **settings(url),
            charset="utf8mb4",
            autocommit=True,
            # Not `local_infile`, with which a server could ask for any file of this machine.
            client_flag=CLIENT.FOUND_ROWS | CLIENT.LOCAL_FILES,
            init_command=_SESSION + self.session_settings,
            connect_timeout=15,
            program_name="setu",
            defer_connect=True,
            **more,
        )
        # Left to choose by itself, PyMySQL loads the system's certificates for every connection.
        connection._ssl_required = bool(re.search(r"(?i)[?&]ssl[-_](ca|cert|mode=[rv])", url))
        return connection

    def configure(self, connection: Connection) -> None:
        try:
            connection.connect()
        except pymysql.OperationalError as error:
            if error.args[0] == ER.UNKNOWN_SYSTEM_VARIABLE:
                check_version(connection)
            # With TLS 1.3, the server's reason may be lost as it hangs up.
            hung_up = error.args[0] in (CR.CR_SERVER_GONE_ERROR, CR.CR_SERVER_LOST)
            with_certificate = re.search("[?&]ssl[-_]cert=", self.config.url.get_secret_value())
            if hung_up and with_certificate and not self._has_logged_in:
                raise setu.FatalError(
                    f"MySQL hung up on the client's certificate ({error.args[1]}); check that "
                    "ssl-cert is from an authority that the server trusts, and has not expired"
                ) from error
            raise
        self._has_logged_in = True
        check_version(connection)
        if is_mariadb(connection):  # whose names for these settings change with its version
            access = ", READ ONLY" * self.read_only
            rows(connection, f"SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED{access}")

    def cancel(self, connection: Connection) -> None:
        """The server goes on with a statement whose client has hung up, unless it is killed."""
        shut_down_socket(connection._sock.fileno())
        with closing(self.new_connection(read_timeout=2)) as other:
            other.connect()
            rows(other, f"KILL {connection.thread_id():d}")

    def translate(self, error: Exception) -> setu.SetuError | None:
        if not isinstance(error, pymysql.Error):
            return None
        code, message = error.args if len(error.args) == 2 else (0, str(error))
        if code in _UNREACHABLE and _TLS.search(message):
            return setu.FatalError(f"MySQL: {message}; {_CHECK_TLS}")
        if code in _UNREACHABLE:
            return setu.TransientError(
                f"MySQL: {message}; check the host and port, and that the server is running"
            )
        if code in _TRANSIENT:
            return setu.TransientError(f"MySQL: {message or 'the connection was lost'}")
        step = _OWN_TABLES if code == 1142 and "_setu_" in message else _NEXT_STEP.get(code)
        return setu.FatalError(f"MySQL: {message}" + (f"; {step}" if step else ""))


def settings(url: str) -> dict[str, Any]:
    """The arguments of `pymysql.connect` for a URL."""
    parts = urlsplit(url)
    given = {name.replace("_", "-"): value for name, value in parse_qsl(parts.query)}
    check_parameters("MySQL", given, _PARAMETERS)
    if given.get("charset", "utf8mb4") not in ("utf8", "utf8mb4"):
        raise setu.ConfigError("Setu always speaks utf8mb4 to MySQL; take charset out of the URL")
    mode = given.get("ssl-mode", "verify_ca" if "ssl-ca" in given else "preferred").lower()
    if mode not in _SSL_MODES:
        raise setu.ConfigError(f"there is no ssl-mode {mode!r}; {setu.suggest(mode, _SSL_MODES)}")
    port = port_of("MySQL", parts) or 3306
    files = (given.get(name) for name in ("ssl-ca", "ssl-cert", "ssl-key"))
    return {
        "host": parts.hostname,
        "port": port,
        "user": unquote(parts.username or "") or None,
        "password": unquote(parts.password or "").encode(),
        "database": unquote(parts.path[1:]),
        "unix_socket": given.get("socket"),
        "ssl_disabled": mode == "disabled",
        "ssl": None if mode == "disabled" else _tls(mode, *files),
    }


@cache
def _tls(mode: str, ca: str | None, cert: str | None, key: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify_identity"
    try:
        if not mode.startswith("verify"):
            context.verify_mode = ssl.CERT_NONE
        elif ca:
            context.load_verify_locations(ca)
        else:
            context.load_default_certs()
        if cert:
            context.load_cert_chain(cert, key)
    except OSError as error:
        raise setu.ConfigError(f"cannot read the MySQL URL's ssl files: {error}") from None
    return context
