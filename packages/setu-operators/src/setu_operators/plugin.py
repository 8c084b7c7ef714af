"""The entry point. DuckDB, RE2 and jsonschema load only when a step needs them."""

from __future__ import annotations

import setu
from setu_operators.steps import (
    aggregate,
    cast,
    compute,
    dedupe,
    expression,
    filter,
    flatten,
    jsonextract,
    limit,
    lookup,
    mask,
    regex,
    select,
    split,
    unnest,
    validate,
)


@setu.hookimpl
def setu_plugins(registry: setu.Registry) -> list[setu.PluginSpec]:
    steps = (
        *(aggregate, cast, compute, dedupe, expression, filter, flatten),
        *(jsonextract, limit, mask, regex, select, split, unnest, validate),
    )
    return [*(step.SPEC for step in steps), lookup.spec(registry)]
