"""What routes share: the caller and their role, paging, and the base of request bodies."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, HTTPException, Query, Request, Security
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field

from setu_pipelines import Pipeline, Workspace
from setu_pipelines.store import Database, Page
from setu_server.access.tokens import Role, Token
from setu_server.api.errors import refused_as
from setu_server.governance.policies.permissions import check_actor
from setu_server.store import audit

T = TypeVar("T")
_BEARER = HTTPBearer(auto_error=False, scheme_name="token")


@dataclass(frozen=True)
class Caller:
    workspace: Workspace
    token: Token

    @property
    def database(self) -> Database:
        return self.workspace.database

    def record(self, action: str, subject: str, reason: str = "", **details: Any) -> None:
        audit.record(self.database, self.token.actor, action, subject, reason, **details)

    def permitted(self, pipeline: Pipeline) -> Pipeline:
        """Refuses a caller who lacks the permissions that the pipeline requires."""
        with refused_as(403):
            check_actor(self.database, pipeline, self.token.actor)
        return pipeline


def _requires(role: Role) -> Any:
    async def caller(request: Request, _: Any = Security(_BEARER, scopes=[role])) -> Caller:  # noqa: B008
        token: Token = request.state.token
        if not token.has(role):
            raise HTTPException(
                403, f"this needs the {role} role, and {token.name} has {token.role}; ask an admin"
            )
        return Caller(request.app.state.workspace, token)

    return Depends(caller)


Viewer = Annotated[Caller, _requires("viewer")]
Operator = Annotated[Caller, _requires("operator")]
Admin = Annotated[Caller, _requires("admin")]


@dataclass(frozen=True)
class _Paging:
    limit: Annotated[int, Query(ge=1, le=500)] = 50
    after: Annotated[str | None, Query(description="The `next` of the page before.")] = None

    def of(self, items: Iterable[T], mark: Callable[[T], str]) -> Page[T]:
        """One page of a list that is short enough to be read whole."""
        later = (each for each in items if mark(each) > (self.after or ""))
        return Page.of(sorted(later, key=mark), self.limit, mark)


Paging = Annotated[_Paging, Depends()]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class WithReason(Body):
    reason: str = Field(default="", max_length=1000, description="Why, for the audit log.")


def _reason(why: WithReason | None = None) -> str:
    return why.reason if why else ""


Reason = Annotated[str, Depends(_reason)]
"""From a body that holds nothing else, and may be left out."""
