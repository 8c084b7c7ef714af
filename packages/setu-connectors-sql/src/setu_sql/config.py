"""The options that SQL connectors share. No driver is imported here."""

from __future__ import annotations

import os
import re
from typing import Any, Literal
from zoneinfo import available_timezones

from pydantic import Field, field_validator

import setu
from setu_sql.choices import Choice


def url_validator(scheme: str, rest: str, example: str, *after_password: str) -> Any:
    """Drops a driver's name from the scheme, escapes the password, and checks the URL's form."""

    def normalize(url: Any) -> Any:
        if not isinstance(url, str):
            return url
        url = re.sub(rf"(?i)^({scheme})(\+\w+)?://", lambda found: f"{found[1].lower()}://", url)
        url = setu.escape_url(re.sub("^mssql:", "sqlserver:", url), after_password.__contains__)
        if not re.fullmatch(rf"(?:{scheme})://{rest}(\?.*)?", url):
            raise ValueError(f"write it as {example}")
        return url

    return field_validator("url", mode="before")(normalize)


def path_validator(scheme: str, example: str) -> Any:
    """The path identifies the database in saved state, so it is made canonical."""

    def absolute(path: str) -> str:
        if url := re.match(rf"(?is){scheme}(?:\+\w+)?:///?(.*)", path):
            path = url[1]
        if path in ("", ":memory:"):
            raise ValueError(f"name a file, as in {example}")
        return os.path.realpath(os.path.expanduser(path))

    return field_validator("path")(absolute)


class SourceConfig(setu.Config):
    """The options of every SQL source."""

    cursor_zone: str | None = Field(
        None,
        description="The time zone in which a cursor without one is written, such as UTC or "
        "Europe/Berlin. By default any zone is allowed for, and up to a day is read again.",
    )

    @field_validator("cursor_zone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        if name is not None and name not in (known := available_timezones()):
            raise ValueError(f"no such time zone; {setu.suggest(name, known)}")
        return name


class ParallelSourceConfig(SourceConfig):
    """The options of a source whose dialect has `boundaries`."""

    part_rows: int = Field(
        250_000, ge=1, description="The fewest rows worth a part of their own, to read in parallel."
    )


class SubsetConfig(setu.Config):
    """The options of a source whose dialect has `row_hash`."""

    subset: tuple[str, ...] = Field(
        (),
        description="Read only some rows, those that belong to them, and all that these refer to. "
        "Each is TABLE:N%, TABLE:CONDITION or TABLE:all.",
    )

    @field_validator("subset", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_validator("subset")
    @classmethod
    def _each_a_choice(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        for each in given:
            Choice.parse(each)
        return given


class RowSecurityConfig(setu.Config):
    """The options of a source whose database can hide rows from a user."""

    row_security: Literal["stop", "visible"] = Field(
        "stop",
        description="What to do where row-level security applies to this user: stop, or take the "
        "visible rows for the whole table.",
    )


class ZoneOffsetConfig(setu.Config):
    """The options of a source whose database stores a zone with each timestamp."""

    zone_offsets: Literal["stop", "utc"] = Field(
        "stop",
        description="What to do at a timestamp that is stored with a zone other than UTC: stop, "
        "or read its instant and drop the zone.",
    )


class SinkConfig(setu.Config):
    """The options of every SQL sink."""

    checkpoints: Literal["destination", "local"] = Field(
        "destination",
        description="Where a run's progress is kept. With local, Setu creates no checkpoint "
        "tables in the destination, and a crash may repeat rows.",
    )


class TriggerConfig(setu.Config):
    """The options of a sink whose dialect fills `Table.has_triggers`."""

    triggers: Literal["check", "assume", "trust"] = Field(
        "check",
        description="With check, a run stops if a table's trigger or rule changes or drops its "
        "rows. assume checks every table, for a user who cannot see triggers; trust checks none.",
    )
    trigger_columns: tuple[str, ...] = Field(
        (), description="The columns that triggers are meant to set, such as updated_at."
    )

    @field_validator("trigger_columns", mode="before")
    @classmethod
    def _split(cls, given: Any) -> Any:
        return [name.strip() for name in given.split(",")] if isinstance(given, str) else given


class SchemaSinkConfig(SinkConfig):
    """The options of every SQL sink whose database has schemas."""

    checkpoint_schema: str | None = Field(
        None,
        min_length=1,
        description="The schema for Setu's checkpoint and staging tables. By default checkpoints "
        "go in the connection's default schema, and staging beside its target.",
    )


class NanosecondSourceConfig(ZoneOffsetConfig, RowSecurityConfig, ParallelSourceConfig):
    """The options of a source whose times can be finer than a microsecond."""

    nanoseconds: Literal["keep", "cut"] = Field(
        "keep",
        description="What becomes of a column with more than six digits after the second: it keeps "
        "them, and holds the years 1678 to 2261 only, or it is cut to microseconds.",
    )
