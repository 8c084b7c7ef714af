"""Headless Chromium, from the system's packages, and a `setu serve` for it to visit."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import httpx
from playwright.sync_api import Browser, Page, expect, sync_playwright
from playwright.sync_api import TimeoutError as BrowserTimeoutError

from testbed.programs import AS_ROOT, cache_folder

_NAMES = "chromium", "chromium-browser", "google-chrome"
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def chromium() -> str:
    """The path of SETU_TEST_BROWSER, or of the one on PATH. If there is none, apt installs it."""

    def find() -> str | None:
        found = (os.environ.get("SETU_TEST_BROWSER"), *map(shutil.which, _NAMES))
        return next(filter(None, found), None)

    with open(cache_folder() / "chromium.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not find() and shutil.which("apt-get"):
            apt = [*([] if AS_ROOT else ["sudo", "-n"]), "env", "DEBIAN_FRONTEND=noninteractive"]
            for words in ["update"], ["install", "-y", "--no-install-recommends", "chromium"]:
                subprocess.run([*apt, "apt-get", "-qq", *words], check=False)
    if path := find():
        return path
    raise RuntimeError("install Chromium, or set SETU_TEST_BROWSER to the path of one")


@contextmanager
def browser() -> Iterator[Browser]:
    """It can resolve no host name, so a page reaches nothing but loopback."""
    path = chromium()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_QUIET)


@contextmanager
def console(home: Path, environ: Mapping[str, str] = {}) -> Iterator[str]:
    """Runs `setu serve` on a home with no token yet, and gives the sign-in link that it prints."""
    log = home.with_name(f"{home.name}.log")
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("SETU_", "PYTEST_"))}
    command = [sys.executable, "-m", "setu_pipelines", "serve", "--port", "0"]
    variables |= {"SETU_HOME": str(home), **environ}
    with log.open("w") as out, subprocess.Popen(command, env=variables, stderr=out) as server:
        try:
            while not (link := re.search(r"(http://\S+)/signin#token=\S+\n", log.read_text())):
                if server.poll() is not None:
                    raise RuntimeError(f"setu serve did not start:\n{log.read_text()}")
                time.sleep(0.05)
            httpx.get(f"{link[1]}/healthz", timeout=60, trust_env=False).raise_for_status()
            yield link[0].strip()
        finally:
            server.terminate()


def visit(page: Page, path: str) -> None:
    page.goto(path)
    page.wait_for_function("window.did_handshake")


def press(page: Page, name: str) -> None:
    page.get_by_role("button", name=name, exact=True).last.click()


def choose(page: Page, label: str, option: str) -> None:
    """From the field's own list: that of the last field may still be fading, with like options."""
    field = page.get_by_role("combobox", name=label, exact=True).last
    for tries_left in range(15, -1, -1):  # a page that draws the field anew closes its list
        if field.get_attribute("aria-expanded") != "true":
            field.click()
        try:
            expect(field).to_have_attribute("aria-controls", re.compile("."), timeout=3000)
            options = page.locator(f"[id='{field.get_attribute('aria-controls')}']")
            options.get_by_role("option", name=option, exact=True).click(timeout=3000)
            return
        except (AssertionError, BrowserTimeoutError):
            if not tries_left:
                raise
