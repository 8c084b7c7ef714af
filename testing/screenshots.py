"""Screenshots of every page of the console, with 60 pipelines of which some fail.

`python testing/screenshots.py FOLDER` saves each page at 1280 and 390 pixels, in both themes. It
exits with 1 if a page is wider than its window.
"""

import argparse
import logging
import random
import re
import sqlite3
import sys
import threading
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import yaml
from playwright.sync_api import Page

import setu_server.console
from setu_pipelines import VerifyRequest, Workspace, build, verify_pipeline
from setu_pipelines.host import parse_definition, save_connection, save_pipeline, saved_definition
from setu_pipelines.store import connections, runs, timestamp
from setu_server.access import uploads
from setu_server.governance.alerts import delivery
from setu_server.scheduler.schedules import change_schedule
from setu_server.scheduler.ticks import sync
from setu_server.store import audit, tables
from setu_server.store.jobs import Job
from setu_server.store.lag import record_lag
from setu_server.worker import execution, leases, queue
from setu_server.worker.backfill.runs import queue_backfill
from setu_server.worker.outcomes import Outcome
from testbed.browser import browser, console, press, visit

TEAMS = "shop", "billing", "crm", "support", "warehouse", "marketing"
TABLES = "orders customers payments invoices products refunds events accounts shipments reviews"
NAMES = [f"{team}-{table}" for team in TEAMS for table in TABLES.split()]
SHOWN, FAILING, STOPPED, RETRYING = "shop-orders", "billing-invoices", "crm-events", "shop-payments"
FAILED = FAILING, STOPPED, "support-accounts", "marketing-reviews", "warehouse-shipments"
SCHEDULES = {"cron": "0 3 * * *", "timezone": "Europe/Berlin"}, {"every": "6h"}, {"cron": "@weekly"}
ANN = audit.Actor("ann")
_THEMES: tuple[Literal["light", "dark"], ...] = "light", "dark"
_WIDER = "document.documentElement.scrollWidth > innerWidth"


def _source(path: Path) -> None:
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE countries (code TEXT PRIMARY KEY, name TEXT)")
        database.execute("INSERT INTO countries VALUES ('DE', 'Germany'), ('IN', 'India')")
        for number, table in enumerate(TABLES.split(), 1):
            columns = "id INTEGER PRIMARY KEY, email TEXT, country TEXT, amount INTEGER"
            database.execute(f"CREATE TABLE {table} ({columns}, a_note_for_the_courier TEXT)")
            rows = (
                (n, f"user{n}@example.org", ("DE", "IN")[n % 2], n if n % 97 else -n, "")
                for n in range(1, 731 * number)
            )
            database.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?)", rows)


def _document(number: int, name: str) -> dict[str, Any]:
    team, _, table = name.partition("-")
    lookup = {"source": "shop", "stream": "countries", "key": {"country": "code"}}
    steps = [{"validate": {"checks": ["amount > 0"]}}, {"lookup": lookup}]
    stream = {"mode": "upsert", "cursor": "id", "to": f"{team}_{table}"}
    return {
        "description": f"The {table} of {team}, for reporting",
        "tags": [team],
        "source": "legacy" if name == "crm-refunds" else "shop",
        "destination": "warehouse",
        "streams": {
            f"{table}_v2" if name in FAILED else table: stream
            | {"steps": steps if name == SHOWN else []}
        },
        "schedule": SCHEDULES[number % 3] | {"breaker": 1 if name == STOPPED else 5},
        "enabled": name != "marketing-events",
    }


def _work(workspace: Workspace, outcome: Outcome | None = None) -> Job:
    job = leases.claim(workspace.database, "worker-1:4211")
    assert job
    outcome = outcome or execution.execute(workspace, job, threading.Event())
    wait = timedelta(hours=outcome.status == "retry")
    leases.finish_attempt(workspace, job, outcome, datetime.now(UTC) + wait)
    return job


def _earlier_runs(workspace: Workspace, job: Job) -> None:
    """Its one real run is the pattern of a history, for the charts."""
    last, chance = runs.get_run(workspace.database, job.id), random.Random(1)
    for days in range(1, 20):
        at = timestamp(datetime.now(UTC) - timedelta(days=days))
        rows, status = chance.randrange(300, 900), "failed" if days == 6 else "succeeded"
        counts: dict[str, Any] = {"rows_written": rows, "rows_quarantined": 0, "streams": []}
        run = replace(
            last, run_id=f"{at[:10]}-nightly", status=status, seconds=rows / 400, **counts
        )
        runs.save_run(workspace.database, replace(run, started_at=at, updated_at=at))


def _other_jobs(workspace: Workspace, folder: Path) -> list[str]:
    """An upload, a notifier, a replica's lag, a copy that differs, and two migrations."""
    database, chance = workspace.database, random.Random(1)
    with uploads.draft_file(workspace.store) as draft:
        draft.write(b"id,total\n" + b"1,20\n" * 300_000)
        uploads.keep_upload(workspace.store, "Sales 2026 (final).csv", draft, ANN, replace=False)
    ops = delivery.sealed_notifier(workspace, "ops", "https://hooks.example.org/T0/key", True)
    delivery.store_notifier(database, ops, ANN)
    save_connection(workspace, "live", {"url": f"postgresql:///shop?host={folder}"})  # never run
    text = "source: live\ndestination: warehouse\nreplication: cdc"
    save_pipeline(workspace, parse_definition(text), "replica")
    for ago in (*range(0, 500, 5), *range(600, 900, 5)):
        behind = chance.uniform(0.5, 2) + max(40 - abs(ago - 460) / 3, 0) * (ago < 500)
        record_lag(database, "replica", time.time() - ago, behind, int(behind * 900_000))
    for file, note in ("shop.db", "side door"), ("warehouse.db", "front door"):
        with closing(sqlite3.connect(folder / file)) as each, each:
            table = "shop_customers" if file == "warehouse.db" else "customers"
            long = f"{'Ring twice. ' * 30}Leave it at the {note}. {'Thank you. ' * 9}"
            each.execute(f"UPDATE {table} SET a_note_for_the_courier = ? WHERE id < 3", [long])
            each.execute(f"DELETE FROM {table} WHERE id > 1200 AND ?", [file == "warehouse.db"])
    asked: dict[str, Any] = {
        "streams": [],
        "ignore": [],
        "key": [],
        "repair": False,
        "agreed": None,
    }
    queue.enqueue_task(workspace, "shop-customers", ANN, "verify", {}, asked)
    check = _work(workspace)
    for name in "move-planned", "move-finished":
        text = f"source: shop\ndestination: {folder / name}.db\nmigrate: {{}}"
        save_pipeline(workspace, parse_definition(text), name)
    asked = dict.fromkeys(("follow", "finish", "restart"), False)
    queue.enqueue_task(workspace, "move-finished", ANN, "migration", {}, asked)
    _work(workspace)
    shown = "move-planned", "move-finished", "replica"
    return [f"/verifications/{check.id}", *(f"/pipelines/{name}" for name in shown)]


def seed(home: Path) -> list[str]:
    """Fills the home, and gives the pages that show one of the things in it."""
    with Workspace(home) as workspace:
        database, folder, ran = workspace.database, workspace.store.folder("files"), {}
        _source(folder / "shop.db")
        for name, file in ("shop", "shop"), ("legacy", "shop"), ("warehouse", "warehouse"):
            save_connection(workspace, name, {"url": str(folder / f"{file}.db")})
        for number, name in enumerate(NAMES):
            document = _document(number, name)
            save_pipeline(
                workspace, parse_definition(yaml.safe_dump(document, sort_keys=False)), name
            )
            sync(workspace)
            if document["enabled"] and name != "support-reviews":
                queue.enqueue(workspace, name, ANN)
                database.change(tables.jobs.update().values(trigger="cron"))
                ran[name] = _work(workspace)
        _earlier_runs(workspace, ran[SHOWN])
        edited = yaml.safe_dump(_document(0, SHOWN) | {"tags": ["shop", "daily"]}, sort_keys=False)
        save_pipeline(workspace, parse_definition(edited), SHOWN)
        queue_backfill(workspace, SHOWN, ANN, start="600", end="900", window="100")
        backfill = _work(workspace)
        queue.enqueue(workspace, RETRYING, ANN)
        lost = Outcome("retry", "cannot connect to db.example.org:5432: connection refused")
        retrying = _work(workspace, lost)
        change_schedule(workspace, "billing-refunds", "pause", ANN)
        connections.remove_connection(database, "legacy")
        audit.record(database, ANN, "connection.remove", "legacy")
        pipeline = build(workspace, saved_definition(workspace, SHOWN))
        check = verify_pipeline(workspace, pipeline, VerifyRequest()).summary()["id"]
        others = _other_jobs(workspace, folder)
    tabs = "Quarantine", "Lineage", "Verify", "Versions", "Follow", "Watermarks"
    dialogs = "Schedule", "Settings", "Add step", "More settings", "Subset", "Masks"
    return [
        *("/?health=attention", f"/verifications/{check}"),
        *(f"/pipelines/{name}" for name in (SHOWN, STOPPED, RETRYING)),
        *(f"/pipelines/{SHOWN}?tab={tab}" for tab in tabs),
        *(f"/runs/{job.id}" for job in (ran[SHOWN], ran[FAILING], retrying, backfill)),
        *others,
        f"/edit/{SHOWN}",
        *(f"/edit/{SHOWN}#{name}" for name in dialogs),
        *("/connections#Edit shop", "/connections#Remove shop", "/#New migration"),
        "/settings#New notifier",
    ]


def _open(page: Page, path: str) -> None:
    """After a `#` comes the button that opens a dialog."""
    path, _, button = path.partition("#")
    if button and page.url.endswith(path):
        page.keyboard.press("Escape")
    else:
        visit(page, path)
        page.wait_for_timeout(3000 if re.search("/edit|/move", path) else 300)
    assert not page.get_by_text("This page cannot be shown").count(), path
    if button:
        page.get_by_role("dialog").wait_for(state="detached")
        press(page, button)
        page.get_by_role("dialog").wait_for()
        page.wait_for_timeout(1000)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="Only files with such a name.")
    given, wide = parser.parse_args(), []
    logging.disable(logging.WARNING)  # of the runs that are made to fail
    with TemporaryDirectory() as folder:
        paths = [each.path for each in setu_server.console._PAGES if "{" not in each.path]
        paths += seed(home := Path(folder, "home"))
        with console(home) as link, browser() as chromium:
            address = link.partition("/signin")[0]
            page = chromium.new_page(base_url=address, timezone_id="Europe/Berlin", locale="en-GB")
            page.set_default_timeout(120_000)
            visit(page, link)
            shown = ""
            for (number, path), width, theme in product(enumerate(paths), (1280, 390), _THEMES):
                words = re.sub(r"\W+", "-", re.sub(r"/\d{8}.*", "", path)).strip("-").lower()
                name = f"{number:02}-{words or 'overview'}-{width}-{theme}.png"
                if not re.search(given.only, name):
                    continue
                page.set_viewport_size({"width": width, "height": 800})
                page.emulate_media(color_scheme=theme)
                if shown != path:
                    _open(page, shown := path)
                whole = "#" not in path
                page.screenshot(path=given.folder / name, full_page=whole, animations="disabled")
                wide += [name] * page.evaluate(_WIDER)
    for name in wide:
        print(f"{name} is wider than its window")
    return int(bool(wide))


if __name__ == "__main__":
    sys.exit(main())
