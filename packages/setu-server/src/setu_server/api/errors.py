"""The one form of every error reply."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

import setu
from setu_pipelines import Workspace
from setu_pipelines.host import NAME, PipelineError, Remedy, remedies_in
from setu_pipelines.store import ConflictError
from setu_server.store.jobs import JobStateError

log = logging.getLogger(__name__)

_CODES = {
    400: ("malformed", "The request cannot be read."),
    401: ("unauthorized", "There is no valid token."),
    403: ("forbidden", "The token lacks the role or permission, or the request is cross-site."),
    404: ("not_found", "There is no such thing."),
    409: ("conflict", "It has changed, or is not in a state that allows this."),
    413: ("too_large", "The body is over the limit."),
    422: ("invalid", "A value, document or plan is wrong. Nothing was touched."),
    424: ("failed", "A database, file or service that the request needs has failed."),
    429: ("too_many_attempts", "Too many wrong tokens have come from this address."),
}


class Problem(BaseModel):
    message: str
    where: list[str | int] = Field(
        default=[], description="The keys that lead to the value at fault."
    )
    line: int | None = Field(default=None, description="Its line in a document.")


class Error(BaseModel):
    code: str
    message: str = Field(description="The cause and the next step.")
    problems: list[Problem] = []
    remedies: list[Remedy] = Field(default=[], description="The settings that the message advises.")


class ErrorReply(BaseModel):
    error: Error


RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": ErrorReply, "description": text} for status, (_, text) in _CODES.items()
}


def reply(
    status: int,
    message: str,
    problems: Sequence[Problem] = (),
    headers: Mapping[str, str] | None = None,
) -> JSONResponse:
    code = _CODES[status][0] if status in _CODES else "internal" if status >= 500 else "refused"
    error = Error(code=code, message=message, problems=[*problems], remedies=remedies_in(message))
    return JSONResponse(ErrorReply(error=error).model_dump(), status, headers)


@contextmanager
def refused_as(status: int) -> Iterator[None]:
    """Give the block's `ConfigError` another status than 422."""
    try:
        yield
    except setu.ConfigError as error:
        raise HTTPException(status, str(error)) from error


def handle_errors(app: FastAPI, workspace: Workspace) -> None:
    @app.exception_handler(setu.SetuError)
    async def known(request: Request, error: setu.SetuError) -> JSONResponse:
        status, problems = 424, []
        if isinstance(error, ConflictError | JobStateError | setu.AlreadyRunningError):
            status = 409
        elif isinstance(error, setu.ConfigError):
            status = 422
        for each in error.problems if isinstance(error, PipelineError) else ():
            where = [key for key in each.where if key != ""]
            problems.append(
                Problem(message=workspace.redact(each.message), where=where, line=each.line)
            )
        return reply(status, workspace.explain(error), problems)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        # Not the errors whole: they repeat the input, which may be a secret.
        problems = [Problem(message=_reason(e), where=list(e["loc"][1:])) for e in error.errors()]
        lines = (f"{'.'.join(map(str, p.where)) or 'the body'}: {p.message}" for p in problems)
        return reply(422, "\n".join(lines), problems)

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> JSONResponse:
        return reply(error.status_code, error.detail, headers=error.headers)

    @app.exception_handler(Exception)
    async def unexpected(request: Request, error: Exception) -> JSONResponse:
        log.error("%s %s failed: %s", request.method, request.url.path, workspace.explain(error))
        return reply(500, "the server failed; its log has the cause")


def _reason(error: Mapping[str, Any]) -> str:
    if error.get("ctx", {}).get("pattern") == NAME:
        return "a name is up to 100 letters, digits, spaces, dots and dashes"
    return str(error["msg"])
