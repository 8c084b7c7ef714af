"""A document's `schedule`: the keys that every schedule has, and those of each trigger."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from setu_server.hooks import Trigger, server_hooks


@cache
def trigger_kinds() -> dict[str, type[Trigger]]:
    return {kind.key: kind for some in reversed(server_hooks().setu_triggers()) for kind in some}


def trigger_of(settings: Mapping[str, Any]) -> Trigger:
    """From the keys that were given."""
    kinds = trigger_kinds()
    chosen = [kind for key, kind in kinds.items() if key in settings]
    if len(chosen) != 1:
        raise ValueError(f"give exactly one of {', '.join(kinds)}")
    [kind] = chosen
    for key in settings.keys() - {*kind.model_fields, *ScheduleSettings.model_fields}:
        raise ValueError(f"{key} does not go with {kind.key}; take it out")
    return kind.model_validate(settings)


class ScheduleSettings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True
    )

    params: dict[str, str] = Field(default={}, description="Parameters for the runs it starts.")
    missed: Literal["once", "skip"] = Field(
        default="once", description="For ticks missed by over a minute: run once for all, or not."
    )
    overlap: Literal["wait", "skip"] = Field(
        default="wait", description="For a tick during a run: have one run wait, or drop the tick."
    )
    breaker: int = Field(
        default=5, ge=0, description="Stop after this many failed runs in a row; 0 never stops."
    )

    def given(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    @model_validator(mode="after")
    def _has_one_trigger(self) -> Self:
        # Having none is refused on saving, since here it may only follow from a wrong value.
        if self.given().keys() & trigger_kinds():
            trigger_of(self.given())
        return self


def schedule_model() -> type[ScheduleSettings]:
    keys: dict[str, Any] = {}
    for kind in trigger_kinds().values():
        for name, field in kind.model_fields.items():
            whole: Any = field.annotation
            whole = Annotated[whole, *map(copy, field.metadata)] if field.metadata else whole
            keys[name] = whole | None, Field(default=None, description=field.description)
    about = "When it runs by itself, once it is saved and `setu serve` runs."
    return create_model("Schedule", __base__=ScheduleSettings, __doc__=about, **keys)


Schedule = schedule_model()
