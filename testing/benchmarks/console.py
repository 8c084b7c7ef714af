"""The API's lists and the console's pages, with 1,000 pipelines and 100,000 runs stored.

`python -m benchmarks.console` exits with 1 if a list takes 200 ms, or a page a second.
"""

import argparse
import random
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import httpx
from playwright.sync_api import Page

from benchmarks import results
from setu_pipelines import Workspace, build, run_pipeline
from setu_pipelines.host import saved_definition
from setu_pipelines.store import tables, timestamp
from setu_pipelines.store.runs import get_run
from setu_server.access.tokens import add_token
from setu_server.store.audit import Actor
from testbed.browser import browser, console

PIPELINES, RUNS = 1_000, 100_000
LISTS = (
    *("overview", "pipelines", "pipelines?limit=500", "pipelines?search=99", "schedules"),
    *("health", "pipelines?sort=-health.severity"),
    *("runs", "runs?status=failed", "runs?pipeline=p0500"),
)
PAGES = "/", "/runs", "/pipelines/p0500", "/runs/run-000500", "/schedules"
DOCUMENT = "source: a.csv\ndestination: a.db\nschedule: {cron: '0 0 1 1 *'}\n"


def fill(home: Path) -> None:
    """One real run is the pattern for all, so that the rows are of a true size."""
    with Workspace(home) as workspace:
        folder, database, now = (
            workspace.store.folder("files"),
            workspace.database,
            datetime.now(UTC),
        )
        (folder / "a.csv").write_text("id,name,price\n1,a,2.50\n")
        heads = [
            {"name": f"p{n:04}", "version": 1, "saved_at": timestamp()} for n in range(PIPELINES)
        ]
        about = {"description": "A nightly copy", "category": "", "enabled": True}
        written = {"text": DOCUMENT, "folder": str(folder), "limited": True}
        with database.write() as connection:
            connection.execute(tables.pipelines.insert(), [each | about for each in heads])
            connection.execute(tables.versions.insert(), [each | written for each in heads])
        stats = run_pipeline(workspace, build(workspace, saved_definition(workspace, "p0000")))
        pattern, chance = vars(get_run(database, stats.run_id)), random.Random(1)
        runs = [
            pattern
            | {
                "run_id": f"run-{n:06}",
                "pipeline": f"p{n % PIPELINES:04}",
                "status": "failed" if chance.random() < 0.02 else "succeeded",
                "started_at": timestamp(now - timedelta(seconds=20 * n)),
                "updated_at": timestamp(now - timedelta(seconds=20 * n - 1)),
                "rows_written": chance.randrange(10**6),
            }
            for n in range(RUNS)
        ]
        with database.write() as connection:
            connection.execute(tables.runs.insert(), runs)


def timed(name: str, work: Callable[[], Any], rounds: int, most: float) -> bool:
    seconds = []
    for _ in range(rounds):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    print(f"| `{name}` | {median(seconds) * 1000:.0f} | {max(seconds) * 1000:.0f} |", flush=True)
    results.save("console", [results.Result(name, "setu", RUNS, seconds)])
    return median(seconds) < most


def usable(page: Page, path: str) -> None:
    """Its rows are drawn, and its live connection takes clicks."""
    page.goto(path, wait_until="commit")
    page.wait_for_function("window.did_handshake && document.querySelector('tbody tr, .graph')")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with TemporaryDirectory() as folder:
        fill(home := Path(folder, "home"))
        with console(home) as link, browser() as chromium:
            address = link.partition("/signin")[0]
            with Workspace(home) as workspace:
                token = add_token(workspace.database, "benchmark", "admin", Actor.local())
            api = httpx.Client(
                headers={"Authorization": f"Bearer {token}"}, timeout=120, trust_env=False
            )

            def call(path: str) -> None:
                api.get(f"{address}/api/{path}").raise_for_status()

            call("schedules")  # waits until the scheduler has taken in every pipeline
            page = chromium.new_page(base_url=address)
            page.goto(link)
            page.wait_for_function("window.did_handshake")
            print("| Request | Median, ms | Slowest, ms |\n|---|---|---|")
            met = [timed(f"/api/{each}", partial(call, each), rounds, 0.2) for each in LISTS]
            met += [timed(each, partial(usable, page, each), rounds, 1) for each in PAGES]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
