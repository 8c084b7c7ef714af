"""The installed plugins, described as plain data."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import setu

_CODE = "config", "create", "claims"


def describe_plugin(registry: setu.Registry, spec: setu.PluginSpec) -> dict[str, Any]:
    declared = {f.name: getattr(spec, f.name) for f in fields(spec) if f.name not in _CODE}
    return {"role": spec.role, **declared, **vars(registry.origin(spec))}


def abilities(spec: setu.PluginSpec) -> dict[str, str]:
    """What a spec declares, as a reader would have it."""
    names = "schemes", "suffixes", "policies", "modes"
    found = {name: ", ".join(getattr(spec, name, ())) for name in names}
    found["guarantee"] = getattr(spec, "guarantee", "")
    found["takes a query"] = "yes" if getattr(spec, "datasets", False) else ""
    found["can reject rows"] = "yes" if getattr(spec, "rejects", False) else ""
    return {name: value for name, value in found.items() if value}


def option_rows(schema: Mapping[str, Any]) -> list[tuple[str, str, str, str]]:
    """Name, type, default and description of each option, the nested ones under dotted names."""
    models = schema.get("$defs", {})

    def kind(form: Mapping[str, Any]) -> str:
        form = models[form["$ref"].rpartition("/")[2]] if "$ref" in form else form
        if choices := form.get("enum") or ("const" in form and [form["const"]]):
            return " or ".join(map(str, choices))
        if forms := form.get("anyOf") or form.get("oneOf"):
            return " or ".join(dict.fromkeys(name for f in forms if (name := kind(f)) != "null"))
        named = form.get("type", "any")
        return " or ".join(named) if isinstance(named, list) else str(named)

    def nested(form: Any, path: str) -> Iterator[tuple[str, str]]:
        if isinstance(form, Mapping):
            if "$ref" in form:
                yield path, form["$ref"].rpartition("/")[2]
            for each in (*form.get("anyOf", ()), *form.get("oneOf", ())):
                yield from nested(each, path)
            yield from nested(form.get("items"), f"{path}[]")
            yield from nested(form.get("additionalProperties"), f"{path}.NAME")

    def rows(model: Mapping[str, Any], prefix: str, seen: set[str]) -> Iterator[Any]:
        for name, form in model.get("properties", {}).items():
            value = form.get("default")
            default = "" if value in (None, "", [], {}) else json.dumps(value, ensure_ascii=False)
            default = "required" if name in model.get("required", ()) else default
            yield prefix + name, kind(form), default, " ".join(form.get("description", "").split())
            for path, inner in nested(form, prefix + name):
                if inner not in seen:
                    yield from rows(models[inner], f"{path}.", seen | {inner})

    return list(dict.fromkeys(rows(schema, "", set())))
