"""Logging in to Snowflake, and translating its errors."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import snowflake.connector
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from snowflake.connector import errors
from snowflake.connector.vendored.requests.exceptions import RequestException

import setu
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Dialect
from setu_sql.snowflake.config import SnowflakeConfig
from setu_sql.urls import check_parameters

_MOMENT = "YYYY-MM-DD HH24:MI:SS.FF9"
# These shape the text of values and the meaning of names, or would cut a result short.
_SESSION = {
    "TIMEZONE": "UTC",
    "TIME_OUTPUT_FORMAT": "HH24:MI:SS.FF9",
    "TIMESTAMP_NTZ_OUTPUT_FORMAT": _MOMENT,
    "TIMESTAMP_LTZ_OUTPUT_FORMAT": f"{_MOMENT}TZH:TZM",
    "TIMESTAMP_TZ_OUTPUT_FORMAT": f"{_MOMENT}TZH:TZM",
    "DATE_INPUT_FORMAT": "AUTO",
    "TIME_INPUT_FORMAT": "AUTO",
    "TIMESTAMP_INPUT_FORMAT": "AUTO",
    "BINARY_INPUT_FORMAT": "HEX",
    "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
    "ROWS_PER_RESULTSET": 0,
    "PYTHON_CONNECTOR_QUERY_RESULT_FORMAT": "ARROW",
    "CLIENT_TELEMETRY_ENABLED": False,
}
_PARAMETERS = ("warehouse", "role", "endpoint")

# A cancelled statement, a lock timeout, an expired session and a closed connection.
_TRANSIENT = (604, 625, 390111, 390112, 390114, 250002)
_PASSING = (
    errors.OperationalError,
    errors.BadGatewayError,
    errors.GatewayTimeoutError,
    errors.InternalServerError,
    errors.OtherHTTPRetryableError,
    errors.RequestExceedMaxRetryError,
    errors.RequestTimeoutError,
    errors.ServiceUnavailableError,
    errors.TooManyRequests,
)
_NEXT_STEP = {
    606: "name a warehouse that this role may use, with ?warehouse=NAME in the URL",
    2003: "check the name, and that this role has privileges on it",
    3001: "grant the privilege to this role, or name another with ?role=NAME in the URL",
    90105: "check the URL's database, and that this role may use it",
    90106: "check the URL's schema, and that this role may use it",
    250001: "check the account, the user and the password or key",
    290404: "check the account's name in the URL",
}


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "''").replace("\0", "\\x00") + "'"


class SnowflakeDialect(Dialect):
    kind = "snowflake"
    config: SnowflakeConfig
    autocommit = True
    literal = staticmethod(literal)

    def new_connection(self) -> Connection:
        return snowflake.connector.connect(
            **settings(self.config),
            autocommit=self.autocommit,
            paramstyle="qmark",
            arrow_number_to_decimal=True,
            session_parameters=dict(_SESSION),
            application="Setu",
            login_timeout=30,
            # Otherwise it asks the metadata services of three clouds where it is running.
            platform_detection_timeout_seconds=0.0,
            log_imported_packages_in_telemetry=False,
        )

    def configure(self, connection: Connection) -> None:
        if not (connection.database and connection.schema):  # the login succeeds without them
            raise setu.FatalError(
                "Snowflake: this role finds no such database or schema; check the URL"
            )

    def cancel(self, connection: Connection) -> None:
        rows(connection, f"SELECT SYSTEM$CANCEL_ALL_QUERIES({connection.session_id:d})")

    def identify(self, run: Callable[[str], list[Any]]) -> setu.SystemId:
        """An account's name is unique by itself."""
        place = settings(self.config)
        name = f"{place['account'].upper().replace('_', '-')}/{place['database'].upper()}"
        return setu.SystemId(name, place.get("host", ""), place["schema"].upper())

    def default_namespace(self, connection: Connection) -> str:
        return str(connection.schema)

    def translate(self, error: Exception) -> setu.SetuError | None:
        if isinstance(error, RequestException):  # its text has a chunk's signed address
            return setu.TransientError(f"Snowflake: a download failed ({type(error).__name__})")
        if not isinstance(error, errors.Error):
            return None
        text = f"Snowflake: {' '.join(str(error.raw_msg or error).split())}"
        if isinstance(error, errors.NonRetryableTlsError):
            return setu.FatalError(f"{text}; check the account, and the certificates of any proxy")
        if isinstance(error, _PASSING) or error.errno in _TRANSIENT:
            return setu.TransientError(text)
        step = _NEXT_STEP.get(error.errno or 0)
        return setu.FatalError(text + (f"; {step}" if step else ""))


def settings(config: SnowflakeConfig) -> dict[str, Any]:
    """The arguments of the driver's `connect`."""
    parts = urlsplit(config.url.get_secret_value())
    given: dict[str, Any] = dict(parse_qsl(parts.query))
    check_parameters("Snowflake", given, _PARAMETERS)
    if "endpoint" in given:
        endpoint = urlsplit(given.pop("endpoint"))
        if endpoint.scheme not in ("http", "https") or not endpoint.hostname:
            raise setu.ConfigError("write the Snowflake URL's endpoint as https://host:port")
        given |= {"protocol": endpoint.scheme, "host": endpoint.hostname}
        given["port"] = endpoint.port or (443 if endpoint.scheme == "https" else 80)
    name, _, schema = map(unquote, parts.path[1:].partition("/"))
    return {
        "account": (parts.hostname or "").removesuffix(".snowflakecomputing.com"),
        "user": unquote(parts.username or ""),
        "database": name,
        "schema": schema or "PUBLIC",
        **_login(config, unquote(parts.password or "")),
        **given,
    }


def _login(config: SnowflakeConfig, password: str) -> dict[str, Any]:
    ways = password, config.private_key, config.private_key_file
    if sum(map(bool, ways)) != 1:
        raise setu.ConfigError(
            "give Snowflake one of a password in the URL, private_key and private_key_file"
        )
    if password:
        return {"password": password}
    phrase = config.private_key_password
    try:
        if config.private_key:
            pem = config.private_key.get_secret_value().encode()
        else:
            pem = Path(config.private_key_file or "").expanduser().read_bytes()
        key = load_pem_private_key(pem, phrase.get_secret_value().encode() if phrase else None)
    except (OSError, TypeError, ValueError) as error:
        raise setu.ConfigError(
            f"cannot read the private key ({error}); check it and private_key_password"
        ) from None
    return {"authenticator": "SNOWFLAKE_JWT", "private_key": key}


def show(connection: Connection, sql: str) -> list[dict[str, Any]]:
    """The rows of a SHOW command, whose columns have no fixed places."""
    with connection.cursor(snowflake.connector.DictCursor) as cursor:
        return list(cursor.execute(sql).fetchall())
