"""How a new version's targets differ in shape from the previous version's."""

from __future__ import annotations

from collections.abc import Mapping

import pyarrow as pa

import setu
import setu.host
from setu_pipelines import Pipeline, Workspace
from setu_pipelines.host import connect, locate_errors

Plans = Mapping[str, setu.host.StreamPlan]
"""By source stream."""


def plans_of(workspace: Workspace, pipeline: Pipeline) -> Plans:
    with connect(workspace, pipeline) as (source, sink), locate_errors(pipeline, source):
        plans = (each.plan for each in setu.host.expected_rows(source, sink, pipeline.options))
        return {plan.source.qualified_name: plan for plan in plans}


def breaking_changes(old: Plans, new: Plans) -> list[str]:
    targets = {plan.location: plan.target.schema for plan in new.values()}
    found = []
    for plan in old.values():
        if (schema := targets.get(plan.location)) is None:
            found.append(f"{plan.location} is no longer written")
            continue
        for field in plan.target.schema:
            if field.name not in schema.names:
                found.append(f"{plan.location}.{field.name} is dropped")
            elif (before := _type(field)) != (after := _type(schema.field(field.name))):
                found.append(f"{plan.location}.{field.name} changes from {before} to {after}")
    return found


def additions(old: Plans, new: Plans) -> list[str]:
    targets = {plan.location: plan.target.schema.names for plan in old.values()}
    found = []
    for plan in new.values():
        if (names := targets.get(plan.location)) is None:
            found.append(f"{plan.location} is new")
            continue
        found += (f"{plan.location}.{n} is new" for n in plan.target.schema.names if n not in names)
    return found


def _type(field: pa.Field) -> str:
    return setu.logical_type(field) or setu.type_name(field.type)
