"""What surrounds every page: navigation, the theme and the visitor."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from fastapi import FastAPI, Request, Response
from nicegui import ui

from setu_server.access.tokens import Role
from setu_server.api.errors import reply
from setu_server.console.client import ApiClient, ApiError
from setu_server.console.widgets import box, empty, icon_button, link_button, sentence, text

log = logging.getLogger(__name__)

_SECTIONS: tuple[tuple[str, str, str, Role], ...] = (
    ("Pipelines", "/", "account_tree", "viewer"),
    ("Connections", "/connections", "cable", "viewer"),
    ("Files", "/files", "upload_file", "viewer"),
    ("Runs", "/runs", "play_circle", "viewer"),
    ("Quarantine", "/rejects", "report", "viewer"),
    ("Verify", "/verifications", "verified", "viewer"),
    ("Schedules", "/schedules", "schedule", "viewer"),
    ("Alerts", "/alerts", "notifications", "viewer"),
    ("Workers", "/workers", "dns", "viewer"),
    ("Audit log", "/audit", "history", "admin"),
    ("Settings", "/settings", "settings", "admin"),
)
_SWITCH_THEME = """() => {
    Quasar.Dark.toggle();
    document.cookie = `setu_dark=${Quasar.Dark.isActive}; path=/; max-age=31536000; samesite=lax`;
}"""
_SWITCH_MENU = """() => {
    const menu = document.querySelector("nav .menu");
    menu.ariaExpanded = menu.ariaExpanded !== "true";
}"""


@dataclass(frozen=True)
class Page:
    path: str
    section: str
    draw: Callable[[ApiClient], Awaitable[None]]
    role: Role = "viewer"

    def register(self, app: FastAPI) -> None:
        @ui.page(self.path, title=f"{self.section} · Setu", response_timeout=30)
        async def page(request: Request) -> None:
            await self.show(app, request)

    async def show(self, app: FastAPI, request: Request) -> None:
        api = ApiClient(app, request)
        ui.dark_mode({"true": True, "false": False}.get(request.cookies.get("setu_dark", "")))
        ui.link("Skip to content", "#content").classes("skip")
        with box("shell"):
            with box("side"):
                _navigation(api, self.section)
            main = box("stack")
        with main:
            box(tag="a").props("name=content tabindex=-1").style("position: absolute")
            try:
                if not api.may(self.role):
                    raise ApiError(403, f"it needs the {self.role} role; ask an admin")
                await self.draw(api)
            except Exception as error:
                if not isinstance(refusal := error, ApiError):  # NiceGUI would show its text
                    log.exception("the page %s failed", request.url.path)
                    refusal = ApiError(500, "the server failed; its log has the cause")
                ui.status_code(refusal.status)
                main.clear()
                with (
                    box("card"),
                    empty("report", "This page cannot be shown", sentence(refusal)),
                ):
                    link_button("Back to pipelines", "/")


def not_found(app: FastAPI) -> Callable[[Request], Awaitable[Response | None]]:
    """The page for an address that no other has."""

    async def refuse(api: ApiClient) -> None:
        raise ApiError(404, "there is nothing at this address")

    async def page(request: Request) -> Response | None:
        if request.url.path.startswith("/api/"):
            return reply(404, "no route has this method and path; /openapi.json lists them")
        await Page("", "", refuse).show(app, request)
        return None

    return page


def _navigation(api: ApiClient, section: str) -> None:
    with box(tag="nav"):
        text("Setu", "brand")
        menu = icon_button("menu", "Menu").classes("menu").props("aria-expanded=false")
        menu.on("click", js_handler=_SWITCH_MENU)
        for name, path, icon, role in _SECTIONS:
            if api.may(role):
                with ui.link(target=path).props("aria-current=page" * (name == section)):
                    ui.icon(f"o_{icon}")
                    text(name)
        with box("line who", "form").props("method=post action=/signout"):
            with box("grow"):
                text(api.token.name, "strong ellipsis")
                text(api.token.role.capitalize(), "muted small")
            icon_button("dark_mode", "Switch between light and dark").on(
                "click", js_handler=_SWITCH_THEME
            )
            icon_button("logout", "Sign out").props("type=submit")
