"""The document's `subset`, which is an option of the source."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import setu
from setu_pipelines.documents.model import Document, StreamSettings
from setu_pipelines.documents.resolver import Resolver

_INCREMENTAL = "a new row may refer to old ones outside the subset; use --mode overwrite"
_NARROWER = "rows would lose those that they refer to; narrow the subset's own condition"


def with_subset(
    resolver: Resolver,
    document: Document,
    source: Mapping[str, Any],
    settings: Iterable[StreamSettings],
) -> dict[str, Any]:
    """The source's options. What cannot go with a subset is reported."""
    problems, options = [], dict(source)
    if document.subset:
        own = options.get("subset", [])
        options["subset"] = [*([own] if isinstance(own, str) else own), *document.subset]
        problems += _option_problems(resolver.context.registry, options)
    if options.get("subset"):
        given = {"--cdc": _INCREMENTAL} if document.replication else {}
        for each in settings:
            given |= {"--cursor": _INCREMENTAL} if each.cursor else {}
            given |= {"--where": _NARROWER} if each.where else {}
            given |= {"--limit": _NARROWER} if each.limit is not None else {}
        problems += (f"it cannot go with {flag}: {why}" for flag, why in given.items())
    resolver.problems += ((("subset",), problem) for problem in problems)
    return dict(source) if problems else options


def _option_problems(registry: setu.Registry, options: Mapping[str, Any]) -> list[str]:
    spec = registry.spec("source", options["kind"])
    if "subset" not in spec.config.model_fields:
        return [f"{spec.kind} cannot take a subset along foreign keys; choose rows with --where"]
    try:
        registry.configure("source", options, {})
    except setu.ConfigError as error:
        return [str(each).partition("subset: ")[2] or str(each) for each in error.args]
    return []
