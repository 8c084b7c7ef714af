"""The keys of a pipeline document."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import timedelta
from pkgutil import resolve_name
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    create_model,
)

import setu

NAME = r"^\w[\w .-]{0,99}$"
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_duration(text: str) -> timedelta:
    """A length of time such as `90s`, `5m`, `2 hours` or `30d`."""
    match = re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?([a-z]+)", text.strip().lower())
    unit = _UNITS.get(match[2][0], "") if match else ""
    if not match or not unit.startswith(match[2].removesuffix("s") or "s") or match[2] == "ms":
        raise ValueError("give a time with its unit, such as 90s, 5m, 2h or 30d")
    return timedelta(**{unit: float(match[1])})


def _lookback(value: Any) -> timedelta | int:
    return int(value) if str(value).isdecimal() else parse_duration(str(value))


def _max_rejects(value: Any) -> int | str:
    if str(value).isdecimal():
        return int(value)
    if not re.fullmatch(r"(100|\d\d?(\.\d+)?)%", str(value)):
        raise ValueError("give a count such as 100, or a share such as 2%")
    return str(value)


def _name(value: str) -> str:
    if not re.fullmatch(NAME, value):
        raise ValueError("use up to 100 letters, digits, spaces, dots, dashes and underscores")
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value or []


ANY_CASE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_EITHER = WithJsonSchema({"type": ["integer", "string"]})
Names = Annotated[
    list[str],
    BeforeValidator(_listed),
    WithJsonSchema({"type": ["array", "string"], "items": {"type": "string"}}),
]


class _Keys(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        defer_build=True,
    )


class StreamSettings(_Keys):
    """How one stream is copied."""

    to: str | None = Field(default=None, description="The target's name; by default the stream's.")
    mode: Annotated[setu.Mode | None, ANY_CASE] = Field(
        default=None, description="How rows are written."
    )
    key: Names = Field(default=[], description="Target columns that identify a row.")
    cursor: str | None = Field(
        default=None, description="A column that grows; only new rows are read."
    )
    lookback: Annotated[timedelta | int, BeforeValidator(_lookback), _EITHER] | None = Field(
        default=None,
        description="How far behind the watermark to look for late rows: 10m, or a number.",
    )
    query: str | None = Field(default=None, description="A query in the source's own language.")
    where: str | None = Field(default=None, description="Keep the rows for which this SQL is true.")
    limit: int | None = Field(default=None, ge=0, description="Copy at most this many rows.")
    select: Names = Field(default=[], description="The source columns to keep.")
    names: Annotated[Literal["snake"] | None, ANY_CASE] = Field(
        default=None, description="Tidy the columns' names: `Order ID` becomes `order_id`."
    )
    nested: Annotated[Literal["tables"] | None, ANY_CASE] = Field(
        default=None, description="Make columns of objects' members, and child tables of lists."
    )
    keep_json: Names = Field(
        default=[], description="With nested: paths that stay JSON, such as `items.attributes`."
    )
    max_depth: int | None = Field(
        default=None, ge=1, le=20, description="With nested: how many levels are taken apart."
    )
    steps: Annotated[list[Any], BeforeValidator(_listed)] = Field(
        default=[], description="Steps, applied in order after where, limit, select and names."
    )
    on_schema_change: Annotated[Literal["evolve", "freeze", "quarantine"], ANY_CASE] = Field(
        default="evolve", description="What to do with new columns and wider types."
    )
    allow_empty: bool = Field(
        default=False, description="Let an empty source delete (merge) or close (scd2) every row."
    )
    landing_table: bool = Field(
        default=False,
        description="The target's readers empty it, so appended rows that are gone are no loss.",
    )
    sensitive: Names = Field(
        default=[], description="Source columns to hide in rejects and previews."
    )


def _streams(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: {} if each is None else each for name, each in value.items()}
    names = _listed(value)
    if not all(isinstance(name, str | int) for name in names):
        raise ValueError("give a list of names, or map each name to its settings (with no dashes)")
    return {str(name): {} for name in names}


def _version(value: Any) -> Any:
    if isinstance(value, int) and value > 1:
        raise ValueError(f"version {value} is for a newer Setu; upgrade this one, which reads 1")
    return value


class Document(_Keys):
    """A Setu pipeline."""

    version: Annotated[Literal[1], BeforeValidator(_version)] = Field(
        default=1, description="The version of this format."
    )
    name: Annotated[str, AfterValidator(_name)] | None = Field(
        default=None, description="Names the pipeline in history, and keys its state."
    )
    description: str = Field(default="", description="What it is for.")
    category: str = Field(default="", description="A group to file it under.")
    tags: Names = Field(default=[], description="Words to find it by.")
    enabled: bool = Field(default=True, description="If false, it is refused when run.")
    params: dict[str, str | bool | None] = Field(
        default={},
        description="Parameters for ${NAME}, each with its default; null makes one required.",
    )
    source: Any = Field(description="A URL, path or saved connection, or a mapping of options.")
    destination: Any = Field(
        default=None, description="Where rows go, in the same forms as source."
    )
    rejects: Any = Field(
        default=None, description="A destination that also gets the rejected rows."
    )
    max_rejects: Annotated[int | str, BeforeValidator(_max_rejects), _EITHER] | None = Field(
        default=None, description="Accept this many rejects a stream, and fail past it: 100, or 2%."
    )
    replication: Annotated[Literal["cdc"] | None, ANY_CASE] = Field(
        default=None, description="Copy each stream once, then apply the source's log of changes."
    )
    new_files: bool = Field(
        default=False, description="The source is a drop folder: load each of its files once."
    )
    defaults: StreamSettings | None = Field(default=None, description="Settings for every stream.")
    streams: Annotated[dict[str, StreamSettings], BeforeValidator(_streams)] = Field(
        default={},
        description="Names or wildcards, each with its settings; by default every stream.",
    )
    subset: Names = Field(
        default=[],
        description="Copy these rows, those that belong to them, and all that these refer to. "
        "Each is TABLE:N%, TABLE:CONDITION or TABLE:all.",
    )
    mask: dict[str, Any] = Field(
        default={},
        description="For each TABLE.COLUMN, or COLUMN of any table, a method of the mask step. "
        "The columns that foreign keys tie to it are masked alike.",
    )
    prefix: str = Field(default="", description="Text to put before each target's name.")
    parallel: int | None = Field(default=None, ge=1, le=256, description="Parts to copy at once.")
    batch_rows: int | None = Field(default=None, ge=1, description="The most rows in a batch.")
    commit_seconds: float | None = Field(default=None, ge=0, description="Time between commits.")
    retries: int | None = Field(default=None, ge=0, description="Tries after a transient error.")
    max_rows_per_second: float | None = Field(
        default=None, gt=0, description="A limit on the rate."
    )
    poll_seconds: float = Field(
        default=2.0, gt=0, description="With --follow, the wait between reads."
    )
    record_lineage: bool = Field(
        default=False, description="Record which source rows made each row."
    )
    openlineage: str | None = Field(
        default=None, description="A file or URL for OpenLineage events."
    )


def document_model(added: Mapping[str, Any]) -> type[Document]:
    """`Document`, with the keys that other distributions add."""
    keys: dict[str, Any] = {
        key: ((resolve_name(kind) if isinstance(kind, str) else kind) | None, None)
        for key, kind in added.items()
    }
    return create_model("Document", __base__=Document, **keys) if keys else Document
