"""A document's `policy`, `alerts`, `rollout`, `workload` and `agent`."""

from __future__ import annotations

import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from setu_pipelines import Document
from setu_pipelines.host import ANY_CASE, Names, parse_duration

Level = Literal["public", "internal", "confidential", "restricted"]


def _off(value: Any) -> bool:
    return str(value).strip().lower() in ("off", "false")


def _time(value: Any) -> timedelta | Literal[False]:
    return False if _off(value) else parse_duration(str(value))


def _share(value: Any) -> float | Literal[False]:
    if _off(value):
        return False
    if not (match := re.fullmatch(r"(\d\d?(?:\.\d+)?) ?%", str(value).strip())):
        raise ValueError("give a share below 100% with its sign, such as 2%")
    return float(match[1]) / 100


def _sized(value: Any) -> Any:
    if not re.fullmatch(r"(?i)\d{1,9}(\.\d+)? ?[kmgt]i?b?", text := str(value).strip()):
        raise ValueError("give a size with its unit, such as 512MB or 2GiB")
    return text.lower().removesuffix("b") + "b"


_OR_OFF = WithJsonSchema({"type": ["string", "boolean"]})
Time = Annotated[timedelta | Literal[False], BeforeValidator(_time), _OR_OFF]
Share = Annotated[float | Literal[False], BeforeValidator(_share), _OR_OFF]
Size = Annotated[ByteSize, BeforeValidator(_sized), WithJsonSchema({"type": "string"})]
Strategy = Annotated[Literal["redact", "partial", "hash", "keep"], ANY_CASE]
_NAME = r"^\w[\w.-]{0,99}$"
WorkloadName = Annotated[
    str, Field(pattern=_NAME, description="The class that its jobs are limited and routed by.")
]
AgentName = Annotated[
    str,
    Field(
        pattern=_NAME,
        description="The agent that reads the source, which is then written as ${NAME}.",
    ),
]


class _Keys(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )


class Budget(_Keys):
    """What one run may cost, in any one currency."""

    limit: float = Field(gt=0, description="The run stops when it has cost more than this.")
    per_million_rows: float = Field(default=0, ge=0, description="The price of rows read.")
    per_gb: float = Field(default=0, ge=0, description="The price of 10^9 bytes read.")
    per_hour: float = Field(default=0, ge=0, description="The price of running time.")

    @model_validator(mode="after")
    def _has_a_price(self) -> Self:
        if not (self.per_million_rows or self.per_gb or self.per_hour):
            raise ValueError("give a price: per_million_rows, per_gb or per_hour")
        return self

    def cost(self, rows: int, size: int, seconds: float) -> float:
        data = rows / 1e6 * self.per_million_rows + size / 1e9 * self.per_gb
        return data + seconds / 3600 * self.per_hour


class Policy(_Keys):
    """Limits and safeguards that hold wherever the pipeline runs."""

    max_memory: Size | None = Field(
        default=None, description="Stop the run when its process holds more than this: 2GiB."
    )
    budget: Budget | None = Field(default=None, description="Stop the run when it costs too much.")
    classification: Annotated[Level | None, ANY_CASE] = Field(
        default=None, description="The destination's connection must be cleared for this."
    )
    sensitive: dict[str, Strategy] = Field(
        default={}, description="Columns to mask in every stream, each with its strategy."
    )
    permissions: Names = Field(default=[], description="What the caller must hold.")
    tier: Annotated[Literal["critical", "standard", "low"] | None, ANY_CASE] = Field(
        default=None, description="Sets the priority in the queue, and the default alerts."
    )

    @property
    def has_caps(self) -> bool:
        return bool(self.max_memory or self.budget)


class Alerts(_Keys):
    """When to raise an alert. `off` drops a rule that the tier would bring."""

    failure: bool = Field(default=True, description="When a run fails.")
    breaker: bool = Field(default=True, description="When failures stop its schedule.")
    reject_rate: Share = Field(default=False, description="When more is rejected than this: 2%.")
    duration: Time = Field(default=False, description="When a run lasts longer than this.")
    staleness: Time = Field(default=False, description="When no run has succeeded for this long.")
    lag: Time = Field(default=False, description="When a continuous run is further behind.")
    notify: Names | None = Field(
        default=None, description="The notifiers to tell, in place of the default ones."
    )


class Rollout(_Keys):
    """How this version takes over from the one before it, once it is saved."""

    mode: Annotated[Literal["shadow", "canary"] | None, ANY_CASE] = Field(
        default=None,
        description="shadow reports how it differs, and waits to be promoted; "
        "canary takes over if a sample goes well.",
    )
    compatibility: bool = Field(
        default=False, description="Refuse this version if it drops or retypes a target column."
    )
    sample: int = Field(default=1000, ge=1, description="The canary's rows of each stream.")
    reject_rate: Share = Field(
        default=0.0, description="How much more of the sample may be rejected than before: 1%."
    )
    scratch: str | None = Field(
        default=None, description="A saved connection for trials; by default a temporary file."
    )

    @model_validator(mode="after")
    def _every_key_counts(self) -> Self:
        for key in self.model_fields_set & {"sample", "reject_rate"}:
            if self.mode != "canary":
                raise ValueError(f"{key} goes with `mode: canary`; take it out")
        if self.scratch and not self.mode:
            raise ValueError("scratch goes with `mode: shadow` or `mode: canary`; take it out")
        return self


_TIER_ALERTS: dict[str | None, dict[str, str]] = {
    "critical": {"reject_rate": "1%", "duration": "1h", "staleness": "26h", "lag": "1m"},
    "standard": {"reject_rate": "5%", "lag": "15m"},
}


def policy_of(document: Document) -> Policy:
    return getattr(document, "policy", None) or Policy()


def rollout_of(document: Document) -> Rollout | None:
    rollout: Rollout | None = getattr(document, "rollout", None)
    return rollout if rollout and (rollout.mode or rollout.compatibility) else None


def alerts_of(document: Document) -> Alerts:
    """The document's rules over its tier's, over the defaults."""
    own, tier = getattr(document, "alerts", None), policy_of(document).tier
    given = {key: getattr(own, key) for key in own.model_fields_set} if own else {}
    return Alerts.model_validate(_TIER_ALERTS.get(tier, {})).model_copy(update=given)
