"""Saved pipelines and their versions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

import setu
from setu_pipelines.store.database import Database
from setu_pipelines.store.journal import Run, timestamp
from setu_pipelines.store.pages import Page
from setu_pipelines.store.runs import BRIEF, refresh_runs
from setu_pipelines.store.tables import pipelines, runs, tags, versions


class ConflictError(setu.ConfigError):
    """Someone else saved the pipeline since the version that this edit started from."""


@dataclass(frozen=True)
class Version:
    name: str
    version: int
    text: str
    folder: str
    limited: bool
    saved_at: str
    author: str | None
    """The user or token that saved it, where that was recorded."""


@dataclass(frozen=True)
class Saved:
    name: str
    version: int
    description: str
    category: str
    enabled: bool
    saved_at: str
    tags: Sequence[str]
    last_run: Run | None
    """The last ordinary one, and so no replay or window of a backfill."""


def store_pipeline(
    database: Database,
    name: str,
    text: str,
    folder: str,
    about: Mapping[str, Any],
    base: int | None,
    limited: bool = False,
    author: str | None = None,
) -> tuple[int, bool]:
    """The latest version, and whether it is new. `base` is 0 for a new pipeline."""
    with database.lock(f"pipeline {name}", wait=True), database.write() as connection:
        current = connection.scalar(sa.select(pipelines.c.version).where(pipelines.c.name == name))
        if base is not None and base != (current or 0):
            raise ConflictError(
                f"{name} is at version {current or 0}, not {base}: someone else has changed it; "
                f"see `setu pipelines show {name}` and make your change again"
            )
        last = connection.execute(_newest_first(name).limit(1)).first()
        if (
            current
            and last
            and (last.text, last.folder) == (text, folder)
            and limited >= last.limited
        ):
            return current, False
        head: dict[str, Any] = {
            "name": name,
            "version": last.version + 1 if last else 1,
            "saved_at": timestamp(),
        }
        columns = {key: value for key, value in about.items() if key != "tags"}
        connection.execute(
            versions.insert().values(
                **head, text=text, folder=folder, limited=limited, author=author
            )
        )
        connection.execute(database.upsert(pipelines, head | columns))
        connection.execute(tags.delete().where(tags.c.name == name))
        for tag in set(about["tags"]):
            connection.execute(tags.insert().values(name=name, tag=tag))
        return head["version"], True


def list_versions(database: Database, name: str) -> list[Version]:
    return [Version(**row) for row in database.rows(_newest_first(name))]


def get_version(database: Database, name: str, version: int | None = None) -> Version:
    """That version, or the current one."""
    wanted = pipelines.c.version if version is None else version
    query = _newest_first(name).join(pipelines, pipelines.c.name == versions.c.name)
    for row in database.rows(query.where(versions.c.version == wanted)):
        return Version(**row)
    if version is not None:
        latest = get_version(database, name).version
        raise setu.ConfigError(f"{name} has no version {version}; its latest is {latest}")
    raise unknown_pipeline(database, name)


def text_with_secrets(database: Database, version: Version) -> str:
    """The text to run, which has the secrets that a sealed version's `text` hides."""
    if setu.MASK in version.text:
        this = versions.c.name == version.name, versions.c.version == version.version
        if sealed := database.rows(sa.select(versions.c.sealed).where(*this))[0]["sealed"]:
            from setu_pipelines.store.encryption import unseal  # noqa: PLC0415 (start-up time)

            return str(unseal(database.home, sealed))
    return version.text


def unknown_pipeline(database: Database, name: str) -> setu.ConfigError:
    names = [row["name"] for row in database.rows(sa.select(pipelines.c.name))]
    hint = setu.suggest(name, names) if names else "save one with `setu pipelines add FILE`"
    return setu.ConfigError(f"no file or saved pipeline is named {name!r}; {hint}")


def list_pipelines(
    database: Database,
    *,
    name: str | None = None,
    tag: Sequence[str] = (),
    category: str | None = None,
    search: str | None = None,
    limit: int = 50,
    after: str | None = None,
) -> Page[Saved]:
    """By name. A pipeline must have every `tag`; `search` looks in all that describes it."""
    refresh_runs(database)
    own = runs.c.pipeline == pipelines.c.name, runs.c.kind == "run"
    latest = sa.select(runs.c.run_id).where(*own).order_by(runs.c.updated_at.desc()).limit(1)
    query = sa.select(pipelines, latest.scalar_subquery().label("last_run"))
    for each in tag:
        query = query.where(sa.exists().where(tags.c.name == pipelines.c.name, tags.c.tag == each))
    for column, value in (pipelines.c.name, name), (pipelines.c.category, category):
        query = query if value is None else query.where(column == value)
    words = pipelines.c.name + " " + pipelines.c.description
    for word in (search or "").split():
        has_tag = tags.c.name == pipelines.c.name, tags.c.tag.icontains(word, autoescape=True)
        query = query.where(words.icontains(word, autoescape=True) | sa.exists().where(*has_tag))
    query = query.where(pipelines.c.name > (after or "")).order_by(pipelines.c.name)
    rows = database.rows(query.limit(limit + 1))

    recent = sa.select(*BRIEF).where(runs.c.run_id.in_([row["last_run"] for row in rows]))
    last_runs = {(row["pipeline"], row["run_id"]): Run(**row) for row in database.rows(recent)}
    tagged: dict[str, list[str]] = {row["name"]: [] for row in rows}
    for row in database.rows(tags.select().where(tags.c.name.in_(list(tagged))).order_by("tag")):
        tagged[row["name"]].append(row["tag"])
    for row in rows:
        last_run = last_runs.get((row["name"], row["last_run"]))
        row |= {"tags": tagged[row["name"]], "last_run": last_run}
    return Page.of([Saved(**row) for row in rows], limit, lambda saved: saved.name)


def remove_pipeline(database: Database, name: str) -> None:
    """Its runs and the versions they used stay, so a later pipeline of that name counts on."""
    with database.write() as connection:
        connection.execute(tags.delete().where(tags.c.name == name))
        removed = connection.execute(pipelines.delete().where(pipelines.c.name == name)).rowcount
    if not removed:
        raise unknown_pipeline(database, name)


def _newest_first(name: str) -> sa.Select:  # type: ignore[type-arg]
    shown = sa.select(*(each for each in versions.c if each.name != "sealed"))
    return shown.where(versions.c.name == name).order_by(versions.c.version.desc())
