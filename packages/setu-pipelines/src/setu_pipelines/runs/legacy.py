"""Reading what Setu 0.1 stored, which went by the kinds of steps. This must not change."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import setu
import setu.host
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.store.locks import digest


def legacy_reject_key(
    pipeline: Pipeline,
    source: setu.ConfiguredSource,
    sink: setu.ConfiguredSink,
    plan: setu.host.StreamPlan,
) -> str:
    filters = [
        each.config.model_dump(exclude_defaults=True)
        for each in pipeline.settings_of(plan.source).steps
        if each.spec.kind in ("filter", "limit")
    ]
    origin = pipeline.options.name or (source.key_identity, plan.source.definition, filters)
    return digest(origin, plan.source.qualified_name, plan.location, sink.key_identity)


def legacy_filtered(stream: Mapping[str, Any]) -> bool:
    """Whether a stream of a recorded run had a filter."""
    return any(each["stage"].partition("#")[0] == "filter" for each in stream["stages"])
