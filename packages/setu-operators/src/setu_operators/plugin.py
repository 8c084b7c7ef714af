"""The entry point. A step is imported when it is named, and DuckDB when a step needs it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name

import setu

_KINDS = (
    *("aggregate", "cast", "compute", "dedupe", "expression", "filter", "flatten"),
    *("jsonextract", "limit", "mask", "regex", "select", "split", "unnest", "validate"),
)


@setu.hookimpl
def setu_steps(registry: setu.Registry) -> dict[str, Callable[[], setu.OperatorSpec]]:
    steps = {kind: partial(resolve_name, f"setu_operators.steps.{kind}:SPEC") for kind in _KINDS}
    return {**steps, "lookup": lambda: resolve_name("setu_operators.steps.lookup:spec")(registry)}
