"""The entry point, and the source's options."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

import setu

PREFIX = "singer:"


class SingerConfig(setu.Config):
    tap: str = Field(description="The tap: a program on PATH, or its path.")
    config: setu.Location | None = Field(default=None, description="The tap's config file.")
    settings: setu.Secret | None = Field(
        default=None, description="The tap's config as JSON, in place of a file."
    )
    account: str | None = Field(
        default=None,
        description="Any name for the account that is read. While it stays, a new token or "
        "password keeps the tap's state.",
    )
    catalog: setu.Location | None = Field(
        default=None, description="A catalog file, in place of what the tap discovers."
    )
    replication_keys: dict[str, str] = Field(
        default={}, description="For each stream, the column by which the tap finds new rows."
    )
    catalog_flag: Literal["--catalog", "--properties"] = Field(
        default="--catalog", description="How the tap takes its catalog. Old ones use --properties."
    )
    timeout: float = Field(
        default=1800, gt=0, description="Seconds with no message after which the tap is stopped."
    )

    @field_validator("settings", mode="before")
    @classmethod
    def _as_text(cls, given: object) -> object:
        """A command line and a document read JSON as a mapping, and Python has one."""
        return setu.dump_json(dict(given)) if isinstance(given, Mapping) else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.program:
            raise ValueError("name the tap, as in singer:tap-github")
        if self.config and self.settings:
            raise ValueError("give config or settings, not both")
        return self

    @property
    def program(self) -> str:
        return self.tap.removeprefix(PREFIX)


SPEC = setu.SourceSpec(
    kind="singer",
    spi=1,
    display_name="Singer tap",
    description="The streams of any Singer tap.",
    category="api",
    config=SingerConfig,
    create="setu_singer.source:SingerSource",
    location="tap",
    prefix=PREFIX,
    policies=("bookmarks",),
)


@setu.hookimpl
def setu_plugins() -> Sequence[setu.PluginSpec]:
    return [SPEC]
