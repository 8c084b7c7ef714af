"""Files that users send to the server, kept in a folder that every pipeline may read."""

from __future__ import annotations

import hashlib
import os
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Any

import setu
from setu_pipelines import Pipeline
from setu_pipelines.host import Store
from setu_pipelines.store import ConflictError, Database, timestamp
from setu_server.access.allowlists import files_folder
from setu_server.store.audit import Actor, audited
from setu_server.store.tables import uploads

FOLDER = "uploads"
_NAME = re.compile(r"\w[\w .()+,-]*\.[A-Za-z0-9]+")
_LONGEST_NAME, _ABANDONED_SECONDS = 200, 86400


@dataclass(frozen=True)
class Upload:
    name: str
    location: str
    """Its whole path, on the server that took it."""
    size: int
    sha256: str
    uploaded_by: str
    uploaded_at: str


def list_uploads(database: Database) -> list[Upload]:
    return [Upload(**row) for row in database.rows(uploads.select().order_by("name"))]


def find_upload(database: Database, name: str) -> Upload | None:
    rows = database.rows(uploads.select().where(uploads.c.name == name))
    return Upload(**rows[0]) if rows else None


def place_of(store: Store, name: str) -> Path:
    """Refuses a name that could lead elsewhere, or that a source would read as a pattern."""
    if not _NAME.fullmatch(name) or len(name.encode()) > _LONGEST_NAME:
        raise setu.ConfigError(
            f"a file's name is up to {_LONGEST_NAME} letters, digits, spaces and marks of "
            "_.()+,- with an ending such as .csv; rename it"
        )
    folder = files_folder(store) / FOLDER
    if folder.is_symlink():
        raise setu.ConfigError(f"{folder} is a link; make it a folder")
    return folder / name


def require_free(store: Store, name: str) -> None:
    if find_upload(store.database, name) or os.path.lexists(place_of(store, name)):
        raise ConflictError(f"there is a file named {name} already; replace it, or rename yours")


@contextmanager
def draft_file(store: Store) -> Iterator[IO[bytes]]:
    """Outside the folders that pipelines read, so that none sees half a file."""
    folder = store.folder("incoming")
    for each in folder.iterdir():  # a server that was killed leaves its drafts behind
        with suppress(OSError):
            if each.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                each.unlink()
    path = folder / secrets.token_hex(8)
    try:
        with path.open("xb") as draft:
            yield draft
    finally:
        path.unlink(missing_ok=True)


def keep_upload(store: Store, name: str, draft: IO[bytes], actor: Actor, replace: bool) -> Upload:
    place, size = place_of(store, name), draft.tell()
    draft.flush()
    os.fsync(draft.fileno())
    made = Upload(name, str(place), size, _digest(draft.name), actor.name, timestamp())
    with store.database.lock(f"upload {name}", wait=True):
        if not replace:
            require_free(store, name)
        with audited(store.database, actor, "upload.save", name, bytes=size) as connection:
            connection.execute(store.database.upsert(uploads, vars(made)))
            place.parent.mkdir(exist_ok=True)
            os.replace(draft.name, place)
    return made


def remove_upload(database: Database, upload: Upload, actor: Actor) -> None:
    with audited(database, actor, "upload.remove", upload.name) as connection:
        connection.execute(uploads.delete().where(uploads.c.name == upload.name))
        Path(upload.location).unlink(missing_ok=True)


def is_read_by(location: str, pipeline: Pipeline) -> bool:
    """Whether the pipeline names the file, a folder above it, or a pattern that it matches."""
    for text in _places({**pipeline.definition.data, "": pipeline.endpoints.get("source")}):
        written = re.sub(r"^[a-z+]+:///?(?=/|uploads/)|^file://", "", text).partition("?")[0]
        path = os.path.normpath(os.path.join(pipeline.definition.folder, written))
        if written and (fnmatchcase(location, path) or location.startswith(f"{path}/")):
            return True
    return False


def upload_problem(database: Database, pipeline: Pipeline) -> str | None:
    """A worker on another machine must read the file that was sent, and no other of its name."""
    for upload in (each for each in list_uploads(database) if is_read_by(each.location, pipeline)):
        found = None
        with suppress(OSError):
            found = _digest(upload.location)
        # A drop folder moves its loaded files away, so only the folder itself must be there.
        moved_on = (
            pipeline.document.new_files and not found and Path(upload.location).parent.exists()
        )
        if found != upload.sha256 and not moved_on:
            what = "has another file" if found else "has no file"
            return (
                f"{upload.name} was uploaded to the server, and the machine that runs this job "
                f"{what} at {upload.location}; share that folder with every worker, or upload "
                "the file again"
            )
    return None


def _digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _places(value: Any, key: object = None) -> Iterator[str]:
    """What a document, or one of its steps, gives as somewhere to read."""
    if isinstance(value, str) and key in ("source", "path", "url"):
        yield value
    elif isinstance(value, Mapping):
        for name in value.keys() - {"destination", "rejects"}:
            yield from _places(value[name], name)
    elif isinstance(value, list):
        for each in value:
            yield from _places(each, key)
