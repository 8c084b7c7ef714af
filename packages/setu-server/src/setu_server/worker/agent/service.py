"""`setu agent`: asking the server for jobs, over TLS. It listens on no port."""

from __future__ import annotations

import logging
import os
import ssl
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import httpx

import setu
from setu_server.worker.agent.tasks import TaskRunner
from setu_server.worker.outcomes import Outcome, failure

log = logging.getLogger(__name__)

_IDLE_SECONDS = 1.0


def client(server: str, token: str, authority: Path | None = None) -> httpx.Client:
    """Trusts the system's certificate authorities, or else only `authority`."""
    try:
        url = httpx.URL(server)
        trust = ssl.create_default_context(cafile=authority)
    except (httpx.InvalidURL, OSError) as error:
        raise setu.ConfigError(f"check --server and --ca-file: {error}") from None
    here = url.scheme == "http" and url.host in ("127.0.0.1", "::1", "localhost")
    if not (here or (url.scheme == "https" and url.host)):
        raise setu.ConfigError("give the server as https://HOST:PORT; a token never travels bare")
    if not (token.isascii() and token.isprintable()):
        raise setu.ConfigError("SETU_AGENT_TOKEN is not a token; copy it from `setu agents add`")
    login = {"Authorization": f"Bearer {token}"}
    return httpx.Client(base_url=url, headers=login, verify=trust, timeout=30, trust_env=not here)


def run_agent(
    server: httpx.Client, runner: TaskRunner, stopping: threading.Event, slots: int = 4
) -> None:
    """Until `stopping` is set. Raises `ConfigError` if the server refuses it or is not trusted."""
    for name in runner.connections:
        runner.source(name).close()
    busy: set[Future[None]] = set()
    active_at, reached = 0.0, None
    with _private_files(), ThreadPoolExecutor(slots, "setu-agent") as pool:
        try:
            while not stopping.is_set():
                job = None
                runner.sessions.close_idle()
                if busy := {each for each in busy if not each.done()}:
                    active_at = time.monotonic()
                try:
                    job = _post(server, "take")["job"] if len(busy) < slots else None
                    if not reached:
                        log.info("connected", extra={"server": str(server.base_url)})
                    reached = True
                except setu.TransientError as error:
                    if reached is not False:
                        log.warning("%s; trying on", error)
                    reached = False
                if job:
                    busy.add(pool.submit(_work, server, runner, job, stopping))
                    active_at = time.monotonic()
                else:  # a run asks several things in a row
                    stopping.wait(min(0.05 + (time.monotonic() - active_at) / 5, _IDLE_SECONDS))
        finally:
            stopping.set()
            pool.shutdown()
            runner.sessions.close_idle(0)


@contextmanager
def _private_files() -> Iterator[None]:
    """Only where the agent is the program, since a umask holds for the whole process."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(os.umask, os.umask(0o077))
        yield


def _work(
    server: httpx.Client, runner: TaskRunner, job: dict[str, Any], stopping: threading.Event
) -> None:
    cancel, held = threading.Event(), {"id": job["id"]}
    with ThreadPoolExecutor(1) as pool:
        doing = pool.submit(_outcome, runner, job["task"], cancel)
        while not doing.done():
            with suppress(TimeoutError):
                doing.result(job["renew_seconds"])
                break
            try:
                if stopping.is_set() or _post(server, "renew", held)["lease"] != "held":
                    cancel.set()
            except setu.ConfigError:
                cancel.set()
            except setu.TransientError:
                pass
    outcome = doing.result()
    log.info(
        outcome.status,
        extra={"job": job["id"], "call": job["task"]["call"], "error": outcome.error},
    )
    while True:
        try:
            _post(server, "finish", held | asdict(outcome))
            return
        except setu.TransientError:
            if stopping.wait(_IDLE_SECONDS):
                return
        except setu.ConfigError as error:
            log.warning("the answer was refused: %s", error, extra={"job": job["id"]})
            return


def _outcome(runner: TaskRunner, task: dict[str, Any], cancel: threading.Event) -> Outcome:
    try:
        return Outcome("succeeded", result={"answer": runner.perform(task, cancel)})
    except Exception as error:
        return failure(runner.workspace, error)


def _post(server: httpx.Client, route: str, body: dict[str, Any] | None = None) -> Any:
    try:
        reply = server.post(f"agent/{route}", json=body)
    except httpx.TransportError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise setu.ConfigError(
                f"the server's certificate is not trusted: {error}; give its issuer's as --ca-file"
            ) from None
        raise setu.TransientError(f"cannot reach {server.base_url}: {error}") from None
    if reply.status_code == 401:
        raise setu.ConfigError("the token is wrong or revoked; get one from `setu agents add NAME`")
    if not reply.is_success:
        passing = reply.is_server_error or reply.status_code == 429
        raise (setu.TransientError if passing else setu.ConfigError)(
            f"{server.base_url} answered {reply.status_code} {reply.reason_phrase}; "
            "check that `setu serve` runs there"
        )
    return reply.json()
