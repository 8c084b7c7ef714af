"""The options of the Oracle connector. No driver is imported here."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

import setu
from setu_sql.config import (
    NanosecondSourceConfig,
    SchemaSinkConfig,
    url_validator,
)
from setu_sql.urls import ORACLE_PARAMETERS


class OracleConfig(setu.Config):
    url: setu.Url = Field(
        description="oracle://user:password@host:1521/service, with any of the parameters schema, "
        "protocol, wallet_location and wallet_password."
    )
    _url = url_validator(
        "oracle",
        "[^/]+@[^/@]+/[^/?]+",
        "oracle://user:password@host:1521/service",
        *ORACLE_PARAMETERS,
    )


class OracleSourceConfig(NanosecondSourceConfig, OracleConfig):
    pass


class OracleSinkConfig(SchemaSinkConfig, OracleConfig):
    empty_values: Literal["reject", "null"] = Field(
        "reject",
        description="What becomes of empty text or bytes, which Oracle stores as NULL: the row is "
        "rejected, or the value is written as NULL.",
    )
    text_type: Literal["varchar2", "clob"] = Field(
        "varchar2",
        description="The type of new text columns. VARCHAR2 rejects a value of over 4,000 bytes. "
        "CLOB takes any, and cannot be sorted, grouped or joined on.",
    )
