"""What every request passes first, the console's files and live connection included."""

from __future__ import annotations

import json
import time
from collections import deque
from typing import Any
from urllib.parse import quote, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from setu_pipelines import Workspace
from setu_pipelines.host import MAX_DEPTH
from setu_server.access.tokens import identify
from setu_server.api.errors import reply

COOKIE = "setu_session"
MAX_BODY = 2 << 20
MAX_AGENT_BODY = 32 << 20  # an agent reports the schemas of a whole database
OPEN = "/healthz", "/openapi.json", "/signin"

_HEADERS = {
    # Vue, under the console, compiles its templates in the page.
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' data:; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class LoginThrottle:
    """The latest wrong tokens, by the address they came from."""

    MOST, SECONDS = 10, 60

    def __init__(self) -> None:
        self._failures: deque[tuple[str, float]] = deque(maxlen=10_000)

    def check(self, request: HTTPConnection) -> None:
        address, since = _address(request), time.monotonic() - self.SECONDS
        if sum(who == address and at > since for who, at in list(self._failures)) >= self.MOST:
            message = "too many wrong tokens; wait a minute, then try again"
            raise HTTPException(429, message, {"Retry-After": str(self.SECONDS)})

    def fail(self, request: HTTPConnection) -> None:
        self._failures.append((_address(request), time.monotonic()))


class SecurityMiddleware:
    """Leaves the caller's `Token` in `request.state.token`. Agents' routes check their own."""

    def __init__(self, app: ASGIApp, workspace: Workspace, attempts: LoginThrottle) -> None:
        self._app, self._workspace, self._attempts = app, workspace, attempts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        request, path = HTTPConnection(scope), scope["path"]
        try:
            _check_site(request)
            if path not in OPEN and not path.startswith("/agent/"):
                await self._identify(request)
            if "\0" in path or b"%00" in scope["query_string"]:
                raise HTTPException(400, "the address holds a NUL character; remove it")
            # An upload is streamed to disk by its route, which has a limit of its own.
            is_upload = scope.get("method") == "PUT" and path.startswith("/api/uploads/")
            if scope["type"] == "http" and not is_upload:
                receive = await _bounded(Request(scope, receive))
        except ClientDisconnect:
            return None
        except HTTPException as error:
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close", "code": 1008})
            answer: Response = reply(error.status_code, error.detail, headers=error.headers)
            is_page = "text/html" in request.headers.get("accept", "") and path[:5] != "/api/"
            if error.status_code == 401 and is_page:
                answer = RedirectResponse(_sign_in_address(request), 303)
            return await answer(scope, receive, with_headers)
        return await self._app(scope, receive, with_headers)

    async def _identify(self, request: HTTPConnection) -> None:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        bearer = bearer.strip() if scheme.lower() == "bearer" else ""
        database, secret = self._workspace.database, bearer or request.cookies.get(COOKIE)
        if secret and (token := await run_in_threadpool(identify, database, secret)):
            request.state.token, request.state.secret = token, secret
            return
        if bearer:
            self._attempts.check(request)
            self._attempts.fail(request)
        message = (
            "give a valid token, as `Authorization: Bearer TOKEN`; `setu tokens add` makes one"
        )
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _sign_in_address(request: HTTPConnection) -> str:
    """With the page that was asked for, to go on to."""
    query = request.scope["query_string"].decode("latin-1")
    asked = quote(request.scope["path"]) + f"?{query}" * bool(query)
    if asked == "/" or request.scope["method"] != "GET":
        return "/signin"
    return f"/signin?{urlencode({'next': asked})}"


def _address(request: HTTPConnection) -> str:
    return request.client.host if request.client else ""


def _check_site(request: HTTPConnection) -> None:
    """Browsers say where a request comes from. From elsewhere, they may only follow a link."""
    headers = request.headers
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    if site:
        followed = headers.get("sec-fetch-mode") == "navigate" and request.scope["method"] == "GET"
        foreign = site not in ("same-origin", "none") and not followed
    else:
        foreign = origin is not None and origin.partition("://")[2] != headers.get("host")
    if foreign:
        raise HTTPException(403, "requests from other sites are refused; use the console's address")


async def _bounded(request: Request) -> Receive:
    """Read the body, within its limits, and give it again."""
    most = MAX_AGENT_BODY if request.scope["path"].startswith("/agent/") else MAX_BODY
    too_large = HTTPException(413, f"the body is larger than {most >> 20} MB; send less")
    if int(request.headers.get("content-length") or 0) > most:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise too_large
    if body and request.scope["path"].startswith("/api/"):
        try:
            _check_value(json.loads(body), 0)
        except (ValueError, RecursionError):
            raise HTTPException(
                400, f"send JSON in UTF-8, with no NUL or NaN, at most {MAX_DEPTH} levels deep"
            ) from None
    unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

    async def receive() -> Message:
        return unread.pop() if unread else await request.receive()

    return receive


def _check_value(value: Any, depth: int) -> None:
    """Raises `ValueError` for what a database could not store."""
    if depth > MAX_DEPTH or (isinstance(value, str) and b"\0" in value.encode()):
        raise ValueError
    if isinstance(value, float):
        json.dumps(value, allow_nan=False)
    elif isinstance(value, dict | list):
        for each in (*value, *value.values()) if isinstance(value, dict) else value:
            _check_value(each, depth + 1)
