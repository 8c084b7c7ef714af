"""The MongoDB connector's options and declarations. No driver is imported here."""

from __future__ import annotations

import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

import setu

_URL = re.compile(r"mongodb(\+srv)?://[^/?]+/[^/?]+(\?.*)?")


def _is_parameter(name: str) -> bool:
    from pymongo.common import VALIDATORS  # noqa: PLC0415 (optional driver)

    return name.lower() in VALIDATORS


class MongoConfig(setu.Config):
    url: setu.Url = Field(
        description="mongodb://user:password@host:27017/database, with any driver parameters."
    )

    @field_validator("url", mode="before")
    @classmethod
    def _names_a_database(cls, url: Any) -> Any:
        if not isinstance(url, str):
            return url
        url = setu.escape_url(url, _is_parameter)
        if not _URL.fullmatch(url):
            raise ValueError("name the server and the database, as in mongodb://host:27017/shop")
        return url


class MongoSourceConfig(MongoConfig):
    json_fields: list[str] = Field(
        [],
        description='Fields to read as JSON whatever they hold, so that 1 and "1" stay apart.',
    )
    text_fields: list[str] = Field(
        [],
        description='Fields of mixed types to read as text, even where 1 and "1" then look alike.',
    )
    sample_documents: int = Field(
        5000,
        ge=1,
        description="How many documents, at each end of a collection, give its first columns.",
    )
    part_rows: int = Field(
        250_000,
        ge=1,
        description="The fewest documents worth a part of their own, to read in parallel.",
    )

    @field_validator("json_fields", "text_fields", mode="before")
    @classmethod
    def _as_typed(cls, names: Any) -> Any:
        return [name.strip() for name in names.split(",")] if isinstance(names, str) else names

    @model_validator(mode="after")
    def _json_or_text(self) -> Self:
        if both := sorted({*self.json_fields} & {*self.text_fields}):
            raise ValueError(f"{both[0]} is in json_fields and in text_fields; leave it out of one")
        return self


class MongoSinkConfig(MongoConfig):
    timestamps: Literal["date", "text"] = Field(
        "date",
        description="Timestamps as BSON dates, which refuses those finer than a millisecond, "
        "or as text, which keeps every digit.",
    )
    merge_json_nulls: bool = Field(
        False, description="Store a JSON column's null like NULL, instead of rejecting its row."
    )


_MONGODB: dict[str, Any] = {
    "kind": "mongodb",
    "spi": 1,
    "display_name": "MongoDB",
    "category": "database",
    "schemes": ("mongodb", "mongodb+srv"),
    "extra": "mongodb",
}


@setu.hookimpl
def setu_plugins() -> list[setu.PluginSpec]:
    return [
        setu.SourceSpec(
            **_MONGODB,
            description="Reads collections, queries and change streams; no field is left out.",
            config=MongoSourceConfig,
            create="setu_nosql.mongodb.read.source:MongoSource",
            policies=("parts", "resume", "cursor", "changes"),
            datasets=True,
        ),
        setu.SinkSpec(
            **_MONGODB,
            description="Writes collections, committing documents and checkpoint together.",
            config=MongoSinkConfig,
            create="setu_nosql.mongodb.write.sink:MongoSink",
            modes=("append", "overwrite", "upsert", "merge", "scd2"),
            guarantee="transactional",
            changes=True,
            replaces_children=True,
            respells=("json",),
        ),
    ]
