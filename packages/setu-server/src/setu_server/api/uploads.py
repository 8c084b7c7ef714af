"""Files that are sent from a user's own computer."""

from __future__ import annotations

from contextlib import suppress

import sqlalchemy as sa
from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

import setu
from setu_pipelines import Pipeline, build
from setu_pipelines.host import saved_definition
from setu_pipelines.store import Page
from setu_pipelines.store.tables import pipelines
from setu_server import environment
from setu_server.access import uploads
from setu_server.api.dependencies import Browsing, Caller, Operator, Viewer

router = APIRouter(prefix="/uploads", tags=["uploads"])
_BYTES = {
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
}


class Upload(BaseModel):
    name: str
    path: str = Field(description="What a pipeline gives as its source.")
    size: int
    sha256: str
    uploaded_by: str
    uploaded_at: str


class UploadDetail(Upload):
    pipelines: list[str] = Field(description="The saved pipelines that read it.")


class UploadLimit(BaseModel):
    bytes: int = Field(description="The most that one file may hold.")


@router.get("")
def list_uploads(caller: Viewer, paging: Browsing) -> Page[Upload]:
    return paging.of(map(_shown, uploads.list_uploads(caller.database)), lambda each: each.name)


@router.get("/limit")
def get_upload_limit(caller: Viewer) -> UploadLimit:
    return UploadLimit(bytes=environment.number("SETU_UPLOAD_MAX_MB") << 20)


@router.get("/{name}")
def get_upload(caller: Viewer, name: str) -> UploadDetail:
    found = _found(caller, name)
    readers = [each.name or "" for each in _readers(caller, found.location)]
    return UploadDetail(**dict(_shown(found)), pipelines=readers)


@router.put("/{name}", status_code=201, openapi_extra={"requestBody": _BYTES})
async def save_upload(
    caller: Operator, name: str, request: Request, replace: bool = False
) -> Upload:
    """The body is the file itself. Unless `replace`, a name that is taken gives 409."""
    store, most = caller.workspace.store, get_upload_limit(caller).bytes
    too_large = HTTPException(
        413,
        f"the file is larger than {most >> 20:,} MB; compress it, or have an admin raise "
        "SETU_UPLOAD_MAX_MB or allow a folder on the server that holds it",
    )
    if int(request.headers.get("content-length") or 0) > most:
        raise too_large
    await run_in_threadpool(_may_change, caller, str(uploads.place_of(store, name)))
    if not replace:
        await run_in_threadpool(uploads.require_free, store, name)
    try:
        with uploads.draft_file(store) as draft:
            async for chunk in request.stream():
                if draft.tell() + len(chunk) > most:
                    raise too_large
                await run_in_threadpool(draft.write, chunk)
            if not draft.tell():
                raise setu.ConfigError(f"{name} is empty; choose another file")
            actor = caller.token.actor
            kept = await run_in_threadpool(uploads.keep_upload, store, name, draft, actor, replace)
    except ClientDisconnect:
        raise HTTPException(400, "the file did not arrive whole; send it again") from None
    except OSError as error:
        raise setu.FatalError(f"the server cannot keep {name}: {error.strerror}") from None
    return _shown(kept)


@router.delete("/{name}", status_code=204)
def remove_upload(caller: Operator, name: str) -> None:
    """The rows that were loaded from it stay."""
    found = _found(caller, name)
    _may_change(caller, found.location)
    uploads.remove_upload(caller.database, found, caller.token.actor)


def _found(caller: Caller, name: str) -> uploads.Upload:
    if found := uploads.find_upload(caller.database, name):
        return found
    raise HTTPException(404, f"no uploaded file is named {name!r}")


def _shown(upload: uploads.Upload) -> Upload:
    return Upload(**vars(upload), path=f"{uploads.FOLDER}/{upload.name}")


def _may_change(caller: Caller, location: str) -> None:
    """Or anyone could choose the rows that a pipeline with permissions writes."""
    for each in () if caller.token.has("admin") else _readers(caller, location):
        caller.permitted(each)


def _readers(caller: Caller, location: str) -> list[Pipeline]:
    found = []
    for row in caller.database.rows(sa.select(pipelines.c.name).order_by("name")):
        with suppress(setu.ConfigError):
            found.append(build(caller.workspace, saved_definition(caller.workspace, row["name"])))
    return [each for each in found if uploads.is_read_by(location, each)]
