"""Checking that each attempt at a job, on whichever machine, makes the same copy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import setu
import setu.host
from setu_pipelines.store import digest

Fingerprint = Mapping[str, str | None]
"""Digests of what a system says that it is, and of the location that it was reached at."""


@runtime_checkable
class _Remote(Protocol):
    """A source on another machine, which takes its own fingerprint."""

    def fingerprint(self) -> Fingerprint: ...


def fingerprint_of(end: setu.ConfiguredSource | setu.ConfiguredSink) -> Fingerprint:
    if remote := end.capability(_Remote):
        return remote.fingerprint()
    system = end.identify()
    return {
        "system": digest(system.name) if system else None,
        "instance": digest(system.instance) if system else None,
        "location": digest(end.identity),
    }


def is_same_system(one: Fingerprint, other: Fingerprint) -> bool:
    """A restart changes the instance and a new spelling the location, but a clone changes both."""
    same = {key for key, value in one.items() if value is not None and value == other[key]}
    if None in (one["system"], other["system"]):
        return "location" in same
    return "system" in same and len(same) > 1


def check_endpoints(pinned: Mapping[str, Any], now: Mapping[str, Fingerprint]) -> None:
    for side, place in now.items():
        if side in pinned and not is_same_system(pinned[side], place):
            raise _mismatch(f"{side} is not the one")


def shapes_of(plans: Sequence[setu.host.StreamPlan]) -> dict[str, str]:
    return {plan.source.qualified_name: plan.shape for plan in plans}


def check_shapes(pinned: Mapping[str, Any], now: Mapping[str, str]) -> None:
    if any(pinned.get("shapes", {}).get(name, shape) != shape for name, shape in now.items()):
        raise _mismatch("steps or mask key are not those")


def _mismatch(what: str) -> setu.TransientError:
    """Transient, since another worker may be the right one."""
    return setu.TransientError(
        f"this machine's {what} that the job began with; give every worker the same variables "
        "and SETU_MASK_KEY, or `setu jobs cancel` it and start another"
    )
