"""Calling the API from a page, in this process and with the visitor's own session."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import httpx
from fastapi import FastAPI, Request

from setu_server.access.tokens import Role, Token
from setu_server.api.middleware import COOKIE

Json = dict[str, Any]


class ApiError(Exception):
    """An error reply. Each of `problems` has `message`, `where` and `line`."""

    def __init__(self, status: int, message: str, problems: Sequence[Json] = ()) -> None:
        super().__init__(message)
        self.status, self.problems = status, problems


def reference(run: Json) -> str:
    """What names a run, and no other with its id."""
    return str(run["run_id"]) if run["number"] == 1 else f"{run['run_id']}~{run['number']}"


def run_state(run: Json) -> str:
    """The word for how a run stands, on every page."""
    return "retrying" if run["retrying"] else str(run["status"])


def url_path(*parts: object) -> str:
    """The path made of these parts, whatever they hold."""
    return "".join(f"/{quote(str(each), safe='')}" for each in parts)


class ApiClient:
    """One open page. Every call passes the API's checks, so a revoked token stops at once."""

    def __init__(self, app: FastAPI, request: Request) -> None:
        self._transport = httpx.ASGITransport(app, raise_app_exceptions=False)
        self._cookie = f"{COOKIE}={request.state.secret}"
        self.token: Token = request.state.token
        self.given = {**request.query_params, **request.path_params}

    def may(self, role: Role) -> bool:
        return self.token.has(role)

    async def call(self, method: str, path: str, body: Any = None, /, **query: Any) -> Any:
        params = {key: value for key, value in query.items() if value not in (None, "")}
        request = httpx.Request(
            method,
            f"http://setu/api{path}",
            params=params,
            json=body,
            headers={"cookie": self._cookie},
        )
        answer = await self._transport.handle_async_request(request)
        found = answer.json() if await answer.aread() else None
        if answer.is_success:
            return found
        error: Json = found["error"] if found else {"message": "no such page", "problems": []}
        if answer.status_code == 401:
            error["message"] = "your sign-in has ended; sign in again"
        raise ApiError(answer.status_code, error["message"], error["problems"])

    async def get(self, path: str, /, **query: Any) -> Any:
        return await self.call("GET", path, **query)

    async def post(self, path: str, /, **body: Any) -> Any:
        return await self.call("POST", path, body)

    async def every(self, path: str, body: Json | None = None, /, **query: Any) -> list[Json]:
        """The items of all pages."""
        items, after = [], None
        while True:
            method = "POST" if body else "GET"
            page = await self.call(method, path, body, **query, limit=500, after=after)
            items += page["items"]
            if not (after := page["next"]):
                return items
