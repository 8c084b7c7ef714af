"""The web application that `setu serve` runs."""

from __future__ import annotations

from fastapi import FastAPI

from setu_pipelines import Workspace
from setu_pipelines.cli import say
from setu_server.access.tokens import first_link, link_to
from setu_server.api import create_api
from setu_server.console import mount_console


def create_app(workspace: Workspace, address: str) -> FastAPI:
    """`address` is where it listens, such as `http://127.0.0.1:8470`. One to a process."""
    app = create_api(workspace)
    mount_console(app)
    if code := first_link(workspace.database):
        say("this link signs you in once, and `setu tokens link` gives another:")
        say(link_to(address, code))
    return app
