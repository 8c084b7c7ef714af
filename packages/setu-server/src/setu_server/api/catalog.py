"""The installed plugins and their JSON Schemas."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

import setu
from setu_pipelines.host import describe_plugin, document_schema
from setu_pipelines.store import Page
from setu_server.api.dependencies import Paging, Viewer
from setu_server.api.errors import refused_as

_schema = lru_cache(maxsize=1)(document_schema)  # plugins load once, at the start
router = APIRouter(tags=["plugins"])
Role = Literal["source", "sink", "operator"]


class Plugin(BaseModel):
    role: Role
    kind: str
    display_name: str
    description: str
    category: str
    distribution: str
    location: str | None = Field(default=None, description="The option that takes the URL or path.")
    schemes: list[str] = []
    modes: list[str] = []
    policies: list[str] = []
    datasets: bool = False
    rejects: bool = False


class PluginDetail(Plugin):
    options: dict[str, Any] = Field(description="A JSON Schema, draft 2020-12.")


@router.get("/plugins")
def list_plugins(caller: Viewer, paging: Paging, role: Role | None = None) -> Page[Plugin]:
    registry = caller.workspace.registry
    found = (Plugin(**describe_plugin(registry, spec)) for spec in registry.specs(role))
    return paging.of(found, lambda each: f"{each.kind} {each.role}")


@router.get("/plugins/{role}/{kind}")
def get_plugin(caller: Viewer, role: Role, kind: str) -> PluginDetail:
    registry = caller.workspace.registry
    with refused_as(404):
        spec = registry.spec(role, kind)
    return PluginDetail(**describe_plugin(registry, spec), options=spec.json_schema())


@router.get("/templates")
def list_templates(caller: Viewer, paging: Paging) -> Page[setu.Template]:
    """Pipelines that Domain Packs offer as a start."""
    found = (each for each, _ in caller.workspace.registry.templates)
    return paging.of(found, lambda each: each.name)


@router.get("/schema")
def get_document_schema(caller: Viewer) -> dict[str, Any]:
    """The JSON Schema of pipeline documents, with every installed plugin."""
    return _schema(caller.workspace)
