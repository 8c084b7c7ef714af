"""The options of the MySQL connector. No driver is imported here."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

import setu
from setu_sql.config import (
    ParallelSourceConfig,
    SchemaSinkConfig,
    SubsetConfig,
    TriggerConfig,
    url_validator,
)


class MysqlConfig(setu.Config):
    url: setu.Url = Field(
        description="mysql://user:password@host:3306/database, with any of the parameters "
        "ssl-mode, ssl-ca, ssl-cert, ssl-key and socket."
    )
    _url = url_validator(
        "mysql|mariadb", "[^/]*/[^/?]+", "mysql://user:password@host:3306/database"
    )


class MysqlSourceConfig(SubsetConfig, ParallelSourceConfig, MysqlConfig):
    zero_dates: Literal["reject", "null"] = Field(
        "reject",
        description="What becomes of a date that is no day, such as 0000-00-00 or 2022-11-00: its "
        "row is rejected, or it is read as NULL.",
    )


class MysqlSinkConfig(TriggerConfig, SchemaSinkConfig, MysqlConfig):
    pass
