"""The commands that run until they are stopped."""

from __future__ import annotations

import os
import socket
import threading
from contextlib import suppress
from pathlib import Path

import click

import setu
from setu_pipelines import Workspace
from setu_pipelines.cli import say
from setu_server import environment
from setu_server.logs import start_logging

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_broker = click.option(
    "--broker",
    envvar="SETU_BROKER_URL",
    show_envvar=True,
    metavar="URL",
    help="Valkey's redis:// URL.",
)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8470, show_default=True)
@click.option(
    "--slots", type=click.IntRange(0, 256), help="Jobs to run at once here; 4 by default."
)
@_broker
@click.option("--cert-file", type=_FILE, help="A PEM certificate, to serve over TLS.")
@click.option("--key-file", type=_FILE, help="Its private key, if that is in another file.")
@click.pass_obj
def serve(
    workspace: Workspace,
    host: str,
    port: int,
    slots: int | None,
    broker: str | None,
    cert_file: Path | None,
    key_file: Path | None,
) -> None:
    """Run schedules and queued jobs, with the API and the console.

    With a broker, jobs are left to `setu worker`.
    """
    import uvicorn

    from setu_server.app import create_app
    from setu_server.background import background

    if broker and slots is not None:
        raise click.UsageError("with a broker no job runs here; give --slots to `setu worker`")
    if key_file and not cert_file:
        raise click.UsageError("--key-file goes with --cert-file")
    _ = workspace.database  # so that a store that cannot be opened is one error, not one a loop
    start_logging(workspace)
    with _listening(host, port) as listener:
        name = f"[{host}]" if ":" in host else host
        address = f"{'https' if cert_file else 'http'}://{name}:{listener.getsockname()[1]}"
        with (
            suppress(KeyboardInterrupt),
            background(workspace, slots=4 if slots is None else slots, broker=broker),
        ):
            config = uvicorn.Config(
                create_app(workspace, address),
                host=host,
                port=listener.getsockname()[1],
                ssl_certfile=cert_file,
                ssl_keyfile=key_file,
                log_config=None,
                timeout_graceful_shutdown=3,
            )
            try:
                config.load()
            except OSError as error:
                raise setu.ConfigError(f"check --cert-file and --key-file: {error}") from None
            say(f"Setu is serving at {address}")
            uvicorn.Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise setu.ConfigError(
            f"cannot listen on {host}:{port}: {error.strerror}; give another --port or --host"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


@click.command()
@_broker
@click.option(
    "--slots", type=click.IntRange(1, 256), default=2, show_default=True, help="Jobs at once."
)
@click.option(
    "--workload",
    "classes",
    multiple=True,
    default=["default"],
    show_default=True,
    metavar="NAME",
    help="A workload class to take jobs of.",
)
@click.pass_obj
def worker(workspace: Workspace, broker: str | None, slots: int, classes: tuple[str, ...]) -> None:
    """Run queued jobs on this machine, for a `setu serve` that has a broker."""
    from setu_server.worker.broker import run_worker

    if not broker:
        raise setu.ConfigError(
            "a worker needs a broker; set SETU_BROKER_URL, or let `setu serve` run the jobs itself"
        )
    environment.check()
    start_logging(workspace)
    run_worker(workspace, broker, slots, classes)


@click.command()
@click.option("--server", required=True, metavar="URL", help="Where `setu serve` answers.")
@click.option(
    "--connection",
    "connections",
    required=True,
    multiple=True,
    metavar="NAME",
    help="A variable with a URL or path, or a connection saved here, that jobs may read.",
)
@click.option("--allow-queries", is_flag=True, help="Let jobs run queries of their own.")
@click.option("--ca-file", type=_FILE, help="Trust only this certificate authority.")
@click.option(
    "--slots", type=click.IntRange(1, 256), default=4, show_default=True, help="Jobs at once."
)
@click.pass_obj
def agent(
    workspace: Workspace,
    server: str,
    connections: tuple[str, ...],
    allow_queries: bool,
    ca_file: Path | None,
    slots: int,
) -> None:
    """Extract from a private network, only dialling out. Its token is SETU_AGENT_TOKEN."""
    from setu_server.worker.agent.service import client, run_agent
    from setu_server.worker.agent.tasks import TaskRunner

    if not (token := os.environ.get("SETU_AGENT_TOKEN", "").strip()):
        raise setu.ConfigError("set SETU_AGENT_TOKEN to the token from `setu agents add NAME`")
    workspace.secrets.add(token)
    start_logging(workspace)
    with suppress(KeyboardInterrupt), client(server, token, ca_file) as connection:
        run_agent(
            connection, TaskRunner(workspace, connections, allow_queries), threading.Event(), slots
        )
