"""One JSON Schema for pipeline documents, with the options of every installed plugin."""

from __future__ import annotations

import json
from typing import Any

import setu
from setu_pipelines.documents.keys import ENDPOINTS
from setu_pipelines.documents.model import Document

_TEXT = {"type": "string"}
_REFERENCE = {"type": "string", "pattern": r"\$\{\w+\}"}
_LOCATORS = dict.fromkeys(("url", "path", "connection", "format"), _TEXT)


def json_schema(model: type[Document], registry: setu.Registry) -> dict[str, Any]:
    schema = model.model_json_schema()
    keys, models = schema["properties"], schema["$defs"]
    for spec in registry.specs():
        models |= _models(spec)
    for key, role in ENDPOINTS.items():
        keys[key] = {"description": keys[key]["description"], "$ref": f"#/$defs/{role}"}
    models["source"] = _endpoint(registry.specs("source"))
    models["sink"] = _endpoint(registry.specs("sink"))
    steps = {s.kind: {"$ref": f"#/$defs/operator.{s.kind}"} for s in registry.specs("operator")}
    step = {"properties": steps, "additionalProperties": False, "maxProperties": 1}
    models["StreamSettings"]["properties"]["steps"]["items"] = {
        "type": ["object", "string"],
        **step,
    }
    settings = {"anyOf": [{"$ref": "#/$defs/StreamSettings"}, {"type": "null"}]}
    keys["streams"] |= {"type": ["object", "array", "string"], "additionalProperties": settings}
    keys["params"]["additionalProperties"] = {"type": ["string", "number", "boolean", "null"]}
    keys["$schema"] = _TEXT
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_referable(schema)}


def _models(spec: setu.PluginSpec) -> dict[str, Any]:
    name = f"{spec.role}.{spec.kind}"
    own = json.loads(json.dumps(spec.json_schema()).replace('"#/$defs/', f'"#/$defs/{name}.'))
    del own["$schema"]
    if isinstance(spec, setu.SourceSpec | setu.SinkSpec):
        own["properties"] = _LOCATORS | own["properties"] | {"kind": _TEXT}
        own["required"] = [key for key in own.get("required", ()) if key != spec.location]
    return {f"{name}.{inner}": model for inner, model in own.pop("$defs", {}).items()} | {name: own}


def _endpoint(specs: list[setu.PluginSpec]) -> dict[str, Any]:
    cases = [
        {
            "if": {"properties": {"kind": {"const": spec.kind}}, "required": ["kind"]},
            "then": {"$ref": f"#/$defs/{spec.role}.{spec.kind}"},
        }
        for spec in specs
    ]
    kinds = {"kind": {"enum": [spec.kind for spec in specs]}}
    return {"anyOf": [_TEXT, {"type": "object", "properties": _LOCATORS | kinds, "allOf": cases}]}


def _referable(form: Any) -> Any:
    """`${NAME}` may stand wherever a number, a boolean or a choice does."""
    if isinstance(form, list):
        return list(map(_referable, form))
    if not isinstance(form, dict):
        return form
    if form.get("type") in ("integer", "number", "boolean") or isinstance(form.get("enum"), list):
        about = {key: form[key] for key in ("description", "default") if key in form}
        return about | {"anyOf": [form, _REFERENCE]}
    return {key: _referable(value) for key, value in form.items()}
