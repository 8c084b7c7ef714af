"""The sign-in page, which trades a token for a session cookie. It needs no other file."""

from __future__ import annotations

import re
from html import escape
from importlib.resources import files
from urllib.parse import parse_qs

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from setu_server.access.tokens import SESSION, close_session, identify, open_session
from setu_server.api.middleware import COOKIE

router = APIRouter(include_in_schema=False)


@router.get("/signin")
def page(request: Request) -> Response:
    """One who has signed in meanwhile, in another tab, goes straight on."""
    session, database = request.cookies.get(COOKIE), request.app.state.workspace.database
    if "next" in request.query_params and session and identify(database, session):
        return RedirectResponse(_next(request), 303)
    return _page("", 200)


@router.post("/signin")
async def sign_in(request: Request) -> Response:
    state = request.app.state
    try:
        state.attempts.check(request)
    except HTTPException as error:
        return _page(f"{error.detail.capitalize()}.", error.status_code)
    token = parse_qs((await request.body()).decode(errors="replace")).get("token", [""])[0]
    session = await run_in_threadpool(open_session, state.workspace.database, token.strip())
    if session is None:
        state.attempts.fail(request)
        return _page("That token is not valid or has been revoked, or the link is used up.", 401)
    answer = RedirectResponse(_next(request), 303)
    secure = request.url.scheme == "https"
    answer.set_cookie(COOKIE, session, int(SESSION.total_seconds()), httponly=True, secure=secure)
    return answer


@router.post("/signout")
def sign_out(request: Request) -> Response:
    close_session(request.app.state.workspace.database, request.state.secret)
    answer = RedirectResponse("/signin", 303)
    answer.delete_cookie(COOKIE)
    return answer


def _next(request: Request) -> str:
    """Only a page of this server, so that a link cannot lead through the sign-in to another."""
    asked = request.query_params.get("next", "")
    return asked if re.fullmatch(r"/(?!/)[!-\[\]-~]*", asked) else "/"


def _page(error: str, status: int) -> Response:
    page = files(__package__).joinpath("signin.html").read_text("utf-8")
    return HTMLResponse(page.replace("{error}", escape(error)), status)
