"""The options of the SQL Server connector. No driver is imported here."""

from __future__ import annotations

from pydantic import Field

import setu
from setu_sql.config import (
    NanosecondSourceConfig,
    SchemaSinkConfig,
    url_validator,
)


class SqlserverConfig(setu.Config):
    url: setu.Url = Field(
        description="sqlserver://user:password@host:1433/database, with any of the parameters "
        "Encrypt, TrustServerCertificate, HostNameInCertificate, Authentication and others."
    )
    _url = url_validator(
        "sqlserver|mssql", r"[^/]*[^/@]/[^/?]+", "sqlserver://user:password@host:1433/database"
    )


class SqlserverSourceConfig(NanosecondSourceConfig, SqlserverConfig):
    pass


class SqlserverSinkConfig(SchemaSinkConfig, SqlserverConfig):
    pass
