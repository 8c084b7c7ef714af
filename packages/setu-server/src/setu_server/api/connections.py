"""Saved connections, and trying one out."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field

import setu
from setu_pipelines import host
from setu_pipelines.host import Side, check_connection, describe_streams, probe_connection
from setu_pipelines.store import Page, connections
from setu_server.access import credentials
from setu_server.access.allowlists import files_folder
from setu_server.api.dependencies import Admin, Body, Browsing, Caller, Operator, Paging, Viewer
from setu_server.api.errors import refused_as
from setu_server.governance.policies.clearances import list_clearances, set_clearance
from setu_server.governance.settings import Level

router = APIRouter(tags=["connections"])


class Connection(BaseModel):
    name: str
    kind: str | None
    options: dict[str, Any] = Field(description="With `***` in place of every secret.")
    clearance: str = Field(description="The highest classification that may be written to it.")
    saved_at: str


class ConnectionEdit(Body):
    options: dict[str, Any] = Field(
        description="`kind` and the plugin's options. A `***` keeps the saved secret, if kind "
        "and addresses stay as they are."
    )
    clearance: Level = "public"
    replace: bool = False


class TestRequest(Body):
    connection: str | dict[str, Any] = Field(description="A saved name, URL, path or mapping.")
    side: Side | None = Field(
        default=None,
        description="By default a source. A saved file or folder that no pipeline reads may "
        "also pass as a destination, since it need not exist yet.",
    )
    replaces: str | None = Field(
        default=None, description="The saved connection whose secrets to keep."
    )


class TestReply(BaseModel):
    kind: str
    role: str
    identity: str


class DiscoverRequest(Body):
    connection: str | dict[str, Any] = Field(description="A saved name, URL, path or mapping.")
    streams: list[str] = Field(default=[], description="Names or wildcards; by default all.")
    query: str | None = None


class Column(BaseModel):
    name: str
    type: str
    native_type: Any
    nullable: bool


class Cursor(BaseModel):
    column: str
    advice: str


class Stream(BaseModel):
    stream: str
    name: str
    namespace: str | None
    type: str
    key: list[str]
    estimated_rows: int | None
    columns: list[Column]
    cursors: list[Cursor]
    notes: list[str]


@router.get("/connections")
def list_connections(caller: Viewer, paging: Browsing) -> Page[Connection]:
    levels = list_clearances(caller.database)
    shown = (_shown(caller, each, levels) for each in connections.list_connections(caller.database))
    return paging.of(shown, lambda each: each.name)


@router.get("/connections/{name}")
def get_connection(caller: Viewer, name: str) -> Connection:
    if saved := connections.find_connection(caller.database, name):
        return _shown(caller, saved, list_clearances(caller.database))
    raise HTTPException(404, f"no connection is named {name!r}")


@router.put("/connections/{name}")
def save_connection(caller: Admin, name: str, edit: ConnectionEdit) -> Connection:
    """Secrets are stored encrypted, and no route returns them. Nothing is contacted."""
    with caller.database.lock(f"connection {name}", wait=True):
        if not edit.replace and connections.find_connection(caller.database, name):
            raise HTTPException(409, f"a connection is already named {name!r}; choose another")
        credentials.save_encrypted_connection(caller.workspace, name, edit.options)
    caller.record("connection.save", name)
    if list_clearances(caller.database).get(name) != edit.clearance:
        set_clearance(caller.database, name, edit.clearance, caller.token.actor)
    return get_connection(caller, name)


@router.delete("/connections/{name}", status_code=204)
def remove_connection(caller: Admin, name: str) -> None:
    with refused_as(404):
        host.remove_connection(caller.workspace, name)
    caller.record("connection.remove", name)


@router.post("/test")
def test_connection(caller: Operator, test: TestRequest) -> TestReply:
    """Reach the system. If that fails, the status is 424."""
    workspace, given = caller.workspace, test.connection
    folder = files_folder(workspace.store)
    if isinstance(given, dict) and "connection" not in given:
        if test.replaces and not caller.token.has("admin"):
            raise HTTPException(403, "only an admin may try a saved secret with other options")
        given, folder = credentials.with_kept_secrets(workspace, test.replaces, given)
        check_connection(workspace, given, folder, test.side)
        given = host.own_options(workspace, given, test.side, folder) if test.side else given
    try:
        return TestReply(**probe_connection(workspace, given, test.side, folder))
    except setu.SetuError:
        if test.side is None and _may_be_new_destination(caller, given):
            with suppress(setu.SetuError):
                return TestReply(**probe_connection(workspace, given, "sink", folder))
        raise


@router.post("/discover")
def discover_streams(caller: Operator, paging: Paging, wanted: DiscoverRequest) -> Page[Stream]:
    """A source's streams, with their columns and advice on cursors."""
    folder = files_folder(caller.workspace.store)
    found = describe_streams(
        caller.workspace, wanted.connection, wanted.streams, wanted.query, folder
    )
    return paging.of((Stream(**each) for each in found), lambda each: each.stream)


def _may_be_new_destination(caller: Caller, given: str | dict[str, Any]) -> bool:
    name = str(given.get("connection")) if isinstance(given, dict) else given
    if not connections.find_connection(caller.database, name):
        return False
    with suppress(setu.ConfigError):
        kind = host.resolve_connection(caller.workspace, "sink", {"connection": name})["kind"]
        users = host.dependents(caller.workspace, "connection", name)
        on_disk = getattr(caller.workspace.registry.spec("sink", kind), "location", "") == "path"
        return on_disk and all(each.how != host.READS for each in users)
    return False


def _shown(caller: Caller, saved: connections.Connection, levels: dict[str, str]) -> Connection:
    kind, url = saved.options.get("kind"), str(saved.options.get("url"))
    with suppress(setu.ConfigError):
        kind = kind or caller.workspace.registry.locate("source", url).kind
    return Connection(**vars(saved), kind=kind, clearance=levels.get(saved.name, "public"))
