"""A stream's steps: those its shorthands stand for, those written, and those of extensions."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import setu
from setu_pipelines.documents.definition import Where
from setu_pipelines.documents.masks import TableMasks
from setu_pipelines.documents.model import Document, StreamSettings
from setu_pipelines.documents.plugin_errors import option_problems, with_install_hint
from setu_pipelines.documents.resolver import Resolver

SEALED = "sealed:"
"""Starts the value of a step's option that the server has encrypted."""


@dataclass(frozen=True)
class PlacedStep:
    """A step and where it was written. `step` is None if its options are wrong."""

    where: Where
    written: Any = field(repr=False)
    step: setu.Step | None


def prepare_step(step: setu.Step, stream: setu.Stream) -> setu.Prepared:
    with step.operator() as operator:
        return operator.prepare(stream)


def leading_steps(
    resolver: Resolver, given: StreamSettings, own: Mapping[str, Where], masks: TableMasks | None
) -> list[PlacedStep]:
    """Rows are chosen by their real values, and masked before a column can change its name."""
    shorthands = [
        ("where", "filter", "where", given.where),
        ("limit", "limit", "rows", given.limit),
        ("select", "select", "columns", given.select or None),
        ("names", "select", "names", given.names),
    ]
    steps = [
        _step(resolver, kind, {option: value}, own.get(key, ("defaults", key)))
        for key, kind, option, value in shorthands
        if value is not None
    ]
    if masks:
        after = (given.where is not None) + (given.limit is not None)
        steps.insert(after, PlacedStep(("mask",), {}, masks.step))
    return steps


def nesting_steps(
    resolver: Resolver, given: StreamSettings, own: Mapping[str, Where]
) -> list[PlacedStep]:
    """After the written steps, which therefore see nested values whole."""
    options = {key: value for key in ("keep_json", "max_depth") if (value := getattr(given, key))}
    if not given.nested:
        problem = "it only goes with nested; add --nested tables, or `nested: tables`"
        resolver.problems += ((own[key], problem) for key in options if key in own)
        return []
    options |= {"names": given.names} if given.names else {}
    return [_step(resolver, "unnest", options, own.get("nested", ("defaults", "nested")))]


def with_member_masks(steps: list[PlacedStep], masks: TableMasks | None) -> list[PlacedStep]:
    """The document's masks apply again as soon as nested values have become columns."""
    for place, each in enumerate(steps, 1):
        if masks and each.step and each.step.spec.kind == "unnest":
            return [*steps[:place], PlacedStep(("mask",), {}, masks.member_step), *steps[place:]]
    return steps


def table_masks(
    resolver: Resolver, document: Document, source: Mapping[str, Any] | None
) -> TableMasks | None:
    try:
        if document.mask and source:
            return TableMasks(resolver.context.registry, source, document.mask)
    except setu.ConfigError as error:
        texts = (
            re.sub(r"^mask option columns\.(.*?)(\.method)?:", r"\1:", each)
            for each in with_install_hint(error)
        )
        resolver.problems += ((("mask",), text) for text in texts)
    return None


def written_steps(resolver: Resolver, written: Sequence[Any], owner: Where) -> list[PlacedStep]:
    steps = []
    for index, each in enumerate(written):
        where: Where = (*owner, "steps", index)
        each = {each: None} if isinstance(each, str) else each
        try:
            if not isinstance(each, Mapping) or len(each) != 1:
                raise setu.ConfigError("write a step as `kind: {options}`; indent its options")
            [(kind, options)] = each.items()
            where = (*where, kind)
            schema = resolver.context.registry.spec("operator", kind).json_schema()
            if not isinstance(options, Mapping | None):
                names = ", ".join(schema.get("properties", ()))
                raise setu.ConfigError(f"give a mapping of options ({names})")
            secrets = _unsealed(resolver, kind, options or {})
        except setu.ConfigError as error:
            resolver.problems += option_problems(error, where)
            steps.append(PlacedStep(where, each, None))
        else:
            plain = {key: value for key, value in (options or {}).items() if key not in secrets}
            resolved = resolver.options(plain, where, schema) | secrets
            steps.append(_step(resolver, kind, resolved, where))
    return steps


def _unsealed(resolver: Resolver, kind: str, options: Mapping[str, Any]) -> dict[str, str]:
    """A secret opens only as the option that it was typed into, so no other can show it."""
    found = {}
    for key, value in options.items():
        if isinstance(value, str) and value.startswith(f"{SEALED}gAAAA"):
            match resolver.context.unseal(value.removeprefix(SEALED)):
                case {"step": owner, "secret": str(secret)} if owner == [kind, key]:
                    resolver.context.secrets.add(secret)
                    found[key] = secret
                case _:
                    raise setu.ConfigError(f"{key} holds another option's secret; type its own")
    return found


def last_steps(resolver: Resolver, document: Document) -> list[PlacedStep]:
    try:
        added = resolver.context.last_steps(document)
    except setu.ConfigError as error:
        resolver.problems += option_problems(error, ())
        return []
    return [PlacedStep((), None, step) for some in added for step in some]


def _step(resolver: Resolver, kind: str, options: Any, where: Where) -> PlacedStep:
    step = None
    try:
        if not resolver.incomplete(where):
            step = resolver.context.registry.step(kind, **options)
    except setu.ConfigError as error:
        resolver.problems += option_problems(error, where)
    return PlacedStep(where, options, step)
