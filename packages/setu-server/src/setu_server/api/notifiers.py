"""The webhooks and e-mail addresses that alerts go to."""

from __future__ import annotations

from dataclasses import replace

from fastapi import APIRouter
from pydantic import BaseModel, Field

import setu
from setu_pipelines.store import Page
from setu_server.api.dependencies import Admin, Body, Browsing, Caller, Viewer
from setu_server.api.errors import refused_as
from setu_server.governance.alerts import delivery
from setu_server.governance.alerts.delivery import SavedNotifier

router = APIRouter(prefix="/notifiers", tags=["alerts"])


class Notifier(BaseModel):
    name: str
    default: bool
    url: str | None = Field(description="Without its secrets, and only for an admin.")


class NotifierEdit(Body):
    url: str | None = Field(
        default=None,
        max_length=4000,
        description="A webhook, or mailtos://USER:PASSWORD@HOST?from=ADDRESS&to=ADDRESS. "
        "It is stored encrypted. Leave it out to keep the saved one.",
        json_schema_extra={"x-setu-secret": True},
    )
    default: bool = Field(
        default=False, description="Tell it for pipelines that name no notifiers."
    )


@router.get("")
def list_notifiers(caller: Viewer, paging: Browsing) -> Page[Notifier]:
    found = (_shown(caller, each) for each in delivery.list_notifiers(caller.database))
    return paging.of(found, lambda each: each.name)


@router.put("/{name}")
def save_notifier(caller: Admin, name: str, edit: NotifierEdit) -> Notifier:
    if edit.url:
        saved = delivery.sealed_notifier(caller.workspace, name, edit.url, edit.default)
    elif old := [each for each in delivery.list_notifiers(caller.database) if each.name == name]:
        saved = replace(old[0], default=edit.default)
    else:
        raise setu.ConfigError("a new notifier needs a URL; give one")
    delivery.store_notifier(caller.database, saved, caller.token.actor)
    return _shown(caller, saved)


@router.post("/{name}/test", status_code=204)
def test_notifier(caller: Admin, name: str) -> None:
    """Send it a test alert. If it does not take that, the status is 424."""
    with refused_as(404):
        delivery.find_notifier(caller.database, name)
    caller.record("notifier.test", name)
    delivery.send_test(caller.workspace, name)


@router.delete("/{name}", status_code=204)
def remove_notifier(caller: Admin, name: str) -> None:
    with refused_as(404):
        delivery.remove_notifier(caller.database, name, caller.token.actor)


def _shown(caller: Caller, saved: SavedNotifier) -> Notifier:
    url = saved.shown if caller.token.has("admin") else None
    return Notifier(name=saved.name, default=saved.default, url=url)
