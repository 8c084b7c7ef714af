"""The document key `migrate`, and the keys that cannot stand beside it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

if TYPE_CHECKING:
    from setu_pipelines import Pipeline
    from setu_pipelines.host import Where

_WHOLE = "a migration copies whole tables under their own names; drop this, or use `setu copy`"
_REFUSED = {
    "replication": "a migration has its own; write `migrate: {live: true}`",
    "max_rejects": "a migration must end equal to its source; drop this",
    "agent": "a migration reads the source's catalogue itself; run it where the source is in reach",
    **dict.fromkeys(("prefix", "subset", "mask"), _WHOLE),
}


class Migrate(BaseModel):
    """Carry the schema as well as the rows, and end with a verification."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    live: bool = Field(
        default=False,
        description="Keep applying the source's changes, until `setu migrate --finish`.",
    )
    types: dict[str, str] = Field(
        default={},
        description="The destination's type for a column (table.column), or for a source type.",
    )

    @model_validator(mode="before")
    @classmethod
    def _true_means_defaults(cls, value: Any) -> Any:
        return {} if value is True else value


def settings_of(pipeline: Pipeline) -> Migrate:
    return getattr(pipeline.document, "migrate", None) or Migrate()


def misplaced_keys(data: Mapping[str, Any]) -> Iterator[tuple[Where, str]]:
    """Those that would make the destination other than its source."""
    yield from (((key,), why) for key, why in _REFUSED.items() if data.get(key) not in (None, ""))
    places: dict[Where, Any] = {("defaults",): data.get("defaults")}
    if isinstance(streams := data.get("streams"), Mapping):
        places |= {("streams", name): each for name, each in streams.items()}
    for where, given in places.items():
        for key in given if isinstance(given, Mapping) else ():
            if key not in ("key", "sensitive"):
                yield (*where, key), _WHOLE
