"""What routes share: the caller and their role, paging, and the base of request bodies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Annotated, Any, TypeVar

from fastapi import Depends, HTTPException, Query, Request, Security
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field

import setu
from setu_pipelines import Pipeline, Workspace
from setu_pipelines.store import Database, Page, serial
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


@dataclass(frozen=True)
class _Browsing(_Paging):
    search: Annotated[
        str | None, Query(max_length=200, description="Words that an item must all hold.")
    ] = None
    sort: Annotated[
        str | None, Query(description="A field to order by; after a `-`, in falling order.")
    ] = None

    def of(self, items: Iterable[T], mark: Callable[[T], str]) -> Page[T]:
        if words := (self.search or "").casefold().split():
            texts = ((each, " ".join(_texts(each)).casefold()) for each in items)
            items = (each for each, text in texts if all(word in text for word in words))
        if not self.sort:
            return super().of(items, mark)
        name, passed = self.sort.removeprefix("-"), serial(self.after or "0")
        keyed = [(_sort_key(each, name), each) for each in sorted(items, key=mark)]
        known = [pair for pair in keyed if pair[0] is not None]
        known.sort(key=itemgetter(0), reverse=name != self.sort)
        found = [each for _, each in known] + [each for key, each in keyed if key is None]
        return Page.of(found[passed:], self.limit, lambda _: str(passed + self.limit))


def browse(items: Iterable[T], mark: Callable[[T], str], **asked: Any) -> Page[T]:
    """What a route with `Browsing` would give, for a list that is already at hand."""
    return _Browsing(**asked).of(items, mark)


def _fields(item: Any) -> Mapping[str, Any]:
    return item if isinstance(item, Mapping) else getattr(item, "__dict__", {})


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    else:
        for each in value if isinstance(value, list | tuple) else _fields(value).values():
            yield from _texts(each)


def _sort_key(value: Any, path: str) -> tuple[bool, str | float] | None:
    """`path` has a dot before each inner field."""
    for name in path.split("."):
        if value is not None and name not in (fields := _fields(value)):
            raise setu.ConfigError(f"there is no {name!r} to sort by; {setu.suggest(name, fields)}")
        value = None if value is None else fields[name]
    if isinstance(value, int | float):
        return False, value
    return None if value is None else (True, " ".join(_texts(value)).casefold())


Paging = Annotated[_Paging, Depends()]
Browsing = Annotated[_Browsing, Depends()]
"""Paging with a filter and a sort. `of` looks in every field, so give it only what is shown."""


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class WithReason(Body):
    reason: str = Field(default="", max_length=1000, description="Why, for the audit log.")


def _reason(why: WithReason | None = None) -> str:
    return why.reason if why else ""


Reason = Annotated[str, Depends(_reason)]
"""From a body that holds nothing else, and may be left out."""
