"""The built-in triggers."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field

import setu
from setu_pipelines import Workspace, build, store
from setu_pipelines.host import Names, parse_duration, saved_definition
from setu_server.hooks import Look, Seen, Trigger

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@lru_cache(1024)
def _cron(text: str) -> str:
    fields = _ALIASES.get(text.strip().lower(), text).split()
    advice = "give minute, hour, day, month and weekday, such as '*/15 * * * *'"
    if len(fields) != 5:
        raise ValueError(f"a cron expression has five fields, not {len(fields)}; {advice}")
    try:
        next(CronSim(" ".join(fields), datetime.now(UTC)))
    except CronSimError as error:
        raise ValueError(f"{error} in {text!r}; {advice}") from None
    except StopIteration:
        raise ValueError(f"{text!r} never comes; {advice}") from None
    return " ".join(fields)


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        zones = {zone.lower(): zone for zone in available_timezones()}
        if found := zones.get(name.strip().lower()):
            return found
        # The nearest spelling of an abbreviation is another zone: EST for CEST.
        hint = setu.suggest(name, zones.values()) if "/" in name else "write it as in Europe/Berlin"
        raise ValueError(f"no time zone is named {name!r}; {hint}") from None


def _interval(text: str) -> str:
    if parse_duration(text) < timedelta(seconds=1):
        raise ValueError("give a time of at least 1s")
    return text


Interval = Annotated[str, AfterValidator(_interval)]


class Cron(Trigger):
    key = "cron"
    watches = False
    cron: Annotated[str, AfterValidator(_cron)] = Field(
        description="Minute, hour, day, month and weekday, or a word such as @daily."
    )
    timezone: Annotated[str, AfterValidator(_zone)] = Field(
        default="UTC", description="The zone that cron is read in, such as Europe/Berlin."
    )

    def first(self, saved_at: datetime) -> datetime:
        return self._nearest(saved_at)

    def look(self, look: Look) -> Seen:
        tick, following = look.due, self._nearest(look.due)
        if following <= look.now:
            tick = self._nearest(look.now + timedelta(seconds=1), reverse=True)
            following = self._nearest(look.now)
        return Seen(following, tick)

    def describe(self) -> str:
        return f"{self.cron} ({self.timezone})"

    def _nearest(self, moment: datetime, *, reverse: bool = False) -> datetime:
        return _nearest_tick(self.cron, self.timezone, moment, reverse)


@lru_cache(1024)  # schedules that fall due together mostly share their expression
def _nearest_tick(cron: str, zone: str, moment: datetime, reverse: bool) -> datetime:
    local = moment.astimezone(ZoneInfo(zone))
    ticks = (each.astimezone(UTC) for each in CronSim(cron, local, reverse=reverse))
    # In an hour that comes twice, the first tick by the wall clock may be on the wrong side.
    return next(tick for tick in ticks if (tick <= moment) == reverse)


class Every(Trigger):
    key = "every"
    watches = False
    every: Interval = Field(description="An interval such as 90s or 2h, counted from saving.")

    def first(self, saved_at: datetime) -> datetime:
        return saved_at + parse_duration(self.every)

    def look(self, look: Look) -> Seen:
        step = parse_duration(self.every)
        tick = look.due + (look.now - look.due) // step * step
        return Seen(tick + step, tick)

    def describe(self) -> str:
        return f"every {self.every}"


class After(Trigger):
    key = "after"
    after: Names = Field(
        min_length=1, description="Pipelines that must each have succeeded since the last firing."
    )

    def look(self, look: Look) -> Seen:
        memory = look.memory or {name: ["", store.timestamp(look.due)] for name in self.after}
        again, latest = look.now + timedelta(seconds=1), {}
        for name, (run_id, at) in memory.items():
            runs = store.runs.list_runs(
                look.workspace.database, pipeline=name, status="succeeded", kind="run", limit=1
            )
            if not any(run.run_id != run_id and run.updated_at > at for run in runs.items):
                return Seen(again, memory=memory)
            latest[name] = [runs.items[0].run_id, runs.items[0].updated_at]
        return Seen(again, datetime.fromisoformat(max(at for _, at in latest.values())), latest)

    def describe(self) -> str:
        return f"after {' and '.join(self.after)}"

    def problems(self, workspace: Workspace, pipeline: str) -> Sequence[str]:
        saved = {row["name"] for row in workspace.database.rows(store.tables.pipelines.select())}
        if unknown := [name for name in self.after if name not in {*saved, pipeline}]:
            hint = setu.suggest(unknown[0], saved) if saved else "save that one first"
            return [f"schedule.after: no saved pipeline is named {unknown[0]!r}; {hint}"]
        waits, todo = {pipeline: self.after}, [*self.after]
        while todo:
            if (name := todo.pop()) in saved and name not in waits:
                document = build(workspace, saved_definition(workspace, name)).document
                waits[name] = getattr(getattr(document, "schedule", None), "after", None) or []
                todo += waits[name]
        try:
            TopologicalSorter(waits).prepare()
        except CycleError as error:
            circle = " after ".join(reversed(error.args[1]))
            return [f"schedule.after: this makes a cycle ({circle}); take one of them out"]
        return ()


class Files(Trigger):
    key = "files"
    files: str = Field(min_length=1, description="A folder or glob, on disk or an object store.")
    poll: Interval = Field(default="5s", description="The time between looks for files.")

    def look(self, look: Look) -> Seen:
        """Fires for a new or changed file once two looks agree, so that it is not half written."""
        memory = look.memory or {"last": [], "fired": []}
        present = self._listing(look.folder)
        known = set(memory["fired"]) & set(present)
        fires = present == memory["last"] and len(known) < len(set(present))
        memory = {"last": present, "fired": present if fires else sorted(known)}
        return Seen(look.now + parse_duration(self.poll), look.now if fires else None, memory)

    def describe(self) -> str:
        return f"on files in {self.files}"

    def paths(self) -> Sequence[str]:
        return [self.files]

    def problems(self, workspace: Workspace, pipeline: str) -> Sequence[str]:
        scheme, remote, rest = self.files.partition("://")
        if remote and (scheme not in ("s3", "gs", "az") or "@" in rest.partition("/")[0]):
            return ["schedule.files: give a path, or an s3://, gs:// or az:// URL with no login"]
        return ()

    def _listing(self, folder: str) -> list[str]:
        from fsspec.core import url_to_fs  # noqa: PLC0415 (start-up time)

        local = os.path.join(folder, os.path.expanduser(self.files))
        files, pattern = url_to_fs(self.files if "://" in self.files else local)
        files.invalidate_cache()
        literal = pattern
        while glob.has_magic(literal) and not files.exists(literal):
            literal = os.path.dirname(literal)
        pattern = glob.escape(literal) + (pattern[len(literal) :] or "/*" * files.isdir(literal))
        return sorted(
            store.digest(path, *map(info.get, ("size", "mtime", "ETag", "etag")))[:12]
            for path, info in files.glob(pattern, detail=True).items()
            if info["type"] != "directory" and not os.path.basename(path).startswith(".")
        )
