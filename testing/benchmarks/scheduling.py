"""How late the scheduler is when many schedules fall due in the same second.

Every pipeline has `* * * * *`. The delay of a tick runs from its minute to the moment that another
connection can see its job. No job is run.
"""

import argparse
import json
import math
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from benchmarks import results
from setu_pipelines import Workspace
from setu_pipelines.host import parse_definition, save_pipeline
from setu_pipelines.store import timestamp
from setu_server.background import background
from setu_server.scheduler.ticks import fire, sync
from setu_server.store.tables import jobs
from testbed import postgres

ZONES = "UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata"
LIMIT_SECONDS = 1.0


def prepare(workspace: Workspace, count: int) -> None:
    for number in range(count):
        schedule = {"cron": "* * * * *", "timezone": ZONES[number % len(ZONES)]}
        document = {"source": "in.csv", "destination": "sqlite:///out.db", "schedule": schedule}
        save_pipeline(workspace, parse_definition(json.dumps(document)), f"p{number}")
    sync(workspace)


def worst_delay(workspace: Workspace, count: int) -> float:
    """At the next minute, the seconds until every schedule has its job."""
    database = workspace.database
    minute = math.ceil((time.time() + 3) / 60) * 60
    time.sleep(minute - 2 - time.time())
    fire(workspace, datetime.now(UTC))  # ticks from before, which are not measured
    database.change(jobs.update().values(status="succeeded"))
    due = jobs.c.due_at == timestamp(datetime.fromtimestamp(minute, UTC))
    names = sa.func.count(jobs.c.pipeline.distinct()).label("names")
    counting = sa.select(sa.func.count().label("jobs"), names).where(due)
    time.sleep(max(minute - time.time(), 0))
    while (found := database.rows(counting)[0])["names"] < count and time.time() < minute + 30:
        time.sleep(0.01)
    delay = time.time() - minute
    if found != {"jobs": count, "names": count}:
        raise SystemExit(f"{count} schedules gave {found}")
    return delay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=1000)
    parser.add_argument("--minutes", type=int, default=3)
    parser.add_argument("--stores", nargs="+", choices=["sqlite", "postgres"])
    arguments = parser.parse_args()
    print("| State store | Schedules | Longest delay in each minute, seconds |\n|---|--:|---|")
    late = False
    for store in arguments.stores or ["sqlite", "postgres"]:
        with ExitStack() as stack:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            url = f"sqlite:///{home}/state.db"
            if store == "postgres":
                url = stack.enter_context(postgres.serve(durable=True)).url
            workspace = stack.enter_context(Workspace(home, url))
            prepare(workspace, arguments.schedules)
            stack.enter_context(background(workspace, slots=0))
            delays = [worst_delay(workspace, arguments.schedules) for _ in range(arguments.minutes)]
        print(f"| {store} | {arguments.schedules:,} | {', '.join(f'{d:.2f}' for d in delays)} |")
        results.save("scheduling", [results.Result(store, "setu", arguments.schedules, delays)])
        late |= max(delays) >= LIMIT_SECONDS
    raise SystemExit(f"a tick was over {LIMIT_SECONDS:g} s late" if late else 0)


if __name__ == "__main__":
    main()
