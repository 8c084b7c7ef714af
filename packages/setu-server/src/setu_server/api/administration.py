"""Tokens, allow-lists, agents and the audit log."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field

from setu_pipelines.host import NAME
from setu_pipelines.store import Page
from setu_server.access import agent_tokens as agents
from setu_server.access import allowlists, tokens
from setu_server.access.allowlists import Allowance
from setu_server.access.tokens import Role, Token
from setu_server.api.dependencies import Admin, Body, Browsing, Viewer
from setu_server.api.errors import refused_as
from setu_server.store import audit

router = APIRouter(tags=["administration"])
Name = Annotated[str, Field(pattern=NAME)]


class Me(BaseModel):
    name: str
    role: Role
    permissions: list[str]
    folder: str = Field(description="Where relative paths start. It is always allowed.")


class NewAgent(Body):
    name: Name


class NewToken(NewAgent):
    role: Role = "viewer"
    permissions: list[Name] = Field(default=[], description="Those that pipelines may require.")


class IssuedToken(BaseModel):
    name: str
    token: str = Field(description="Shown only this once.")


class NewAllowance(Body):
    kind: allowlists.Kind
    value: str = Field(max_length=1000, description="A folder, s3://BUCKET/PREFIX, NAME or NAME_*.")


@router.get("/me")
def get_me(caller: Viewer) -> Me:
    return Me(**vars(caller.token), folder=str(allowlists.files_folder(caller.workspace.store)))


@router.get("/tokens")
def list_tokens(caller: Admin, paging: Browsing) -> Page[Token]:
    return paging.of(tokens.list_tokens(caller.database), lambda each: each.name)


@router.post("/tokens", status_code=201)
def add_token(caller: Admin, new: NewToken) -> IssuedToken:
    made = tokens.add_token(caller.database, actor=caller.token.actor, **dict(new))
    return IssuedToken(name=new.name, token=made)


@router.delete("/tokens/{name}", status_code=204)
def revoke_token(caller: Admin, name: str) -> None:
    if name == caller.token.name:
        raise HTTPException(409, "that would lock you out; revoke it with another admin's token")
    with refused_as(404):
        tokens.revoke_token(caller.database, name, caller.token.actor)


@router.get("/allowed")
def list_allowed(caller: Viewer, paging: Browsing) -> Page[Allowance]:
    """The paths and variables that pipelines may use through the server."""
    return paging.of(
        allowlists.list_allowed(caller.workspace.store), lambda e: f"{e.kind} {e.value}"
    )


@router.post("/allowed", status_code=201)
def allow(caller: Admin, new: NewAllowance) -> Allowance:
    return allowlists.allow(caller.workspace.store, new.kind, new.value, caller.token.actor)


@router.delete("/allowed", status_code=204)
def disallow(caller: Admin, kind: allowlists.Kind, value: str) -> None:
    with refused_as(404):
        allowlists.disallow(caller.workspace.store, kind, value, caller.token.actor)


@router.get("/agents")
def list_agents(caller: Viewer, paging: Browsing) -> Page[agents.Agent]:
    return paging.of(agents.list_agents(caller.database), lambda each: each.name)


@router.post("/agents", status_code=201)
def add_agent(caller: Admin, new: NewAgent) -> IssuedToken:
    made = agents.add_agent(caller.database, new.name, caller.token.actor)
    return IssuedToken(name=new.name, token=made)


@router.delete("/agents/{name}", status_code=204)
def revoke_agent(caller: Admin, name: str) -> None:
    with refused_as(404):
        agents.revoke_agent(caller.database, name, caller.token.actor)


@router.get("/audit")
def list_audit(
    caller: Admin,
    paging: Browsing,
    subject: str | None = None,
    actor: str | None = None,
    action: str | None = None,
) -> Page[audit.Entry]:
    """Who changed, triggered or reset what, newest first."""
    wanted: dict[str, Any] = {"subject": subject, "actor": actor, "action": action}
    return audit.list_audit(caller.database, **wanted, **vars(paging))
