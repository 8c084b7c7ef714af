"""Write this release's fixtures into a new folder: `python -m compatibility.write`."""

import json
import logging
import os
import shutil
import sys
import threading
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import psycopg
import pyarrow as pa

import setu
from compatibility import jobs, scenes
from compatibility.destinations import DESTINATIONS
from compatibility.folders import WORKSHOP, freeze, sql, workshop
from setu_pipelines import Workspace, build, find_definition, run_pipeline, verify_pipeline
from setu_pipelines.api.pipelines import sealed_option
from setu_pipelines.host import save_pipeline
from setu_server.access.agent_tokens import add_agent
from setu_server.access.credentials import save_encrypted_connection
from setu_server.access.tokens import add_token
from setu_server.scheduler.ticks import sync
from setu_server.store.audit import Actor
from setu_server.store.jobs import Job
from setu_server.worker.agent import remote
from setu_server.worker.agent.tasks import TaskRunner
from setu_server.worker.queue import enqueue
from setu_server.worker.staging.encryption import BatchCipher

DOCUMENT = """\
version: 1
name: orders
source: sqlite:///in.db
destination: {url: "sqlite:///out.db", checkpoints: local}
rejects: rejects.jsonl
params: {LEAST: "0"}
defaults: {mode: append}
streams:
  orders:
    cursor: id
    steps:
      - filter: {where: "id > 0"}
      - validate: {checks: ["amount >= ${LEAST}"]}
      - compute: {columns: {doubled: "amount * 2"}}
      - mask: {columns: {email: hash}}
schedule: {cron: "0 3 * * *", timezone: Europe/Berlin}
"""
SEALED_DOCUMENT = """\
source: sqlite:///in.db
destination: sqlite:///sealed.db
streams:
  orders:
    steps:
      - mask: {columns: {email: hash}, key: "SEALED"}
"""
ORDERS = """
CREATE TABLE orders (id INTEGER PRIMARY KEY, amount INTEGER, email TEXT);
INSERT INTO orders VALUES (1, 10, 'a@example.com'), (2, -5, 'b@example.com'), (3, 30, NULL);
"""


def write_destination(fixture, kind, url):
    with workshop() as folder:
        destination = kind(folder, url)
        sql(folder / "in.db", scenes.EVENTS)
        scenes.add_events(folder, {1: 1, 2: 2, 9: 1, 10: 2})
        for to in "tail", "swapped":
            scenes.copy_events(destination, to)
        scenes.add_events(folder, {3: 4, 4: 2, 5: 3, 6: 3, 7: 4, 8: 4})
        for to in "tail", "swapped", "begun":
            scenes.copy_events(destination, to, stop_at=2)
        destination.dump()
        named = url and destination.database in destination.location("tail")
        freeze(folder, fixture, scenes.destination_places(destination) if named else None)


def write_ledger(fixture):
    with workshop() as folder:
        sql(folder / "in.db", scenes.EVENTS.replace(" PRIMARY KEY", ""))
        scenes.add_events(folder, {1: 1, 2: 2, 3: 2})
        scenes.copy_keyless(folder)
        freeze(folder, fixture)


def write_file_runs(fixture):
    with workshop() as folder:
        scenes.make_files(folder)
        scenes.copy_files(folder, "whole", stop_at=2)
        scenes.copy_files(folder, "arrived")
        freeze(folder, fixture, skip=["in/a.csv", "in/b.csv"])


def write_capture(fixture):
    with workshop() as folder:
        scenes.capture(folder, [])
        scenes.capture(folder, [2, 3])
        freeze(folder, fixture)


def write_positions(fixture, new_database):
    with workshop() as folder:
        scenes.seed("sqlite", origin := f"sqlite:///{folder}/origin.db", scenes.IDS)
        for kind in scenes.FILE_SOURCES:
            scenes.copy(origin, scenes.file_endpoint(kind, folder), batch_rows=4)
        positions = {}
        for kind in scenes.SOURCES:
            url = new_database(kind) if kind in scenes.LOGS else None
            with scenes.source_of(kind, folder, url) as source:
                [stream] = source.streams()
                request = setu.ReadRequest(stream=stream, batch_rows=4)
                with closing(source.plugin.read(request)) as batches:
                    positions[kind] = vars(next(batches).position)
                if url:
                    changes = setu.ChangeRequest(name="0" * 24, streams=(stream,))
                    positions[f"{kind} log"] = vars(source.plugin.start_changes(changes))
        (folder / "positions.json").write_text(json.dumps(positions, indent=1) + "\n")
        ledgers = [str(each.relative_to(folder)) for each in folder.glob("**/.setu/**/*")]
        freeze(folder, fixture, skip=["origin.db", "items.db", *ledgers])


def write_open_transaction(fixture, url):
    """What a cursor keeps of a transaction that was open while it read."""
    with workshop() as folder, scenes.source_of("postgres", folder, url) as source:
        with psycopg.connect(url) as other:
            other.execute("INSERT INTO items VALUES (0)")
            horizon = source.plugin.horizon(source.streams()[0], scenes.WHOLE, None)
        assert horizon.memo
        (folder / "memo.json").write_text(json.dumps(horizon.memo) + "\n")
        freeze(folder, fixture)


def write_staged_batch(fixture):
    packed = BatchCipher(jobs.JOB_KEY).pack(jobs.STAGED)
    cells = {name: value.hex() for name, value in packed.data.to_pylist()[0].items()}
    with workshop() as folder:
        batch = {"cells": cells, "position": vars(packed.position)}
        (folder / "batch.json").write_text(json.dumps(batch, indent=1) + "\n")
        freeze(folder, fixture)


def write_job(fixture, begin):
    with workshop() as folder, patch.dict(os.environ, SETU_HOME=str(folder / "home")):
        begin(folder)
        shutil.rmtree(folder / "home", ignore_errors=True)
        freeze(folder, fixture, skip=["tap"])


def write_home(fixture):
    with workshop() as folder, patch.dict(os.environ, SETU_HOME=str(folder / "home")):
        (folder / "home").mkdir()
        for key in "mask", "secret":
            (folder / f"home/{key}.key").write_text(f"an example {key} key")
        (folder / "orders.yaml").write_text(DOCUMENT)
        sql(folder / "in.db", ORDERS, "SELECT 1")
        with Workspace() as workspace, patch("secrets.token_urlsafe", return_value="example"):
            actor, database = Actor("someone"), workspace.database
            definition = find_definition(workspace, str(folder / "orders.yaml"))
            save_pipeline(workspace, definition, "orders")
            sync(workspace)
            pipeline = build(workspace, find_definition(workspace, "orders"))
            run_pipeline(workspace, pipeline)
            waiting = {file: file.read_bytes() for file in folder.glob("home/journal/*.json")}
            assert waiting
            add_token(database, "reader", "viewer", actor)
            add_agent(database, "branch", actor)
            save_encrypted_connection(
                workspace, "shop", {"url": "postgresql://app:example@db.invalid/shop"}
            )
            sealed = sealed_option(workspace, "mask", "key", "a sealed key")
            (folder / "sealed.yaml").write_text(SEALED_DOCUMENT.replace("SEALED", sealed))
            enqueue(workspace, "orders", actor, params={"LEAST": "1"})
            (folder / "agent.json").write_text(json.dumps(exchanges(folder), indent=1) + "\n")
        with Workspace() as workspace:
            verify_pipeline(workspace, pipeline)
        for file, content in waiting.items():  # as if Setu had died while moving it to the store
            file.write_bytes(content)
        freeze(folder, fixture)


def exchanges(folder):
    """What a server asks of an agent, with each answer."""
    environ, cancel, heard = {"SHOP": f"sqlite:///{folder}/in.db"}, threading.Event(), []

    def run_subjob(database, job, kind, task, *args, **kwargs):
        task = task | {"session": None, "place": {}}  # these belong to this run and this folder
        exchange = {"task": task, "answer": grant.perform(task, cancel)}
        if task["call"] != "identify":
            heard.append(exchange)
        return exchange

    with Workspace(environ=environ) as workspace, patch.object(remote, "run_subjob", run_subjob):
        grant = TaskRunner(workspace, ["SHOP"])
        job = Job(id="example", pipeline="orders", actor="ann")
        source = remote.AgentSource(None, job, "branch", "SHOP", cancel)
        [stream] = source.resolve(["orders"])
        source.horizon(stream, setu.Window("id", pa.scalar(2), None), None)
    return heard


def main():
    release = Path(__file__).parent / version("setu-core")
    if release.exists():
        sys.exit(f"{release} is written already; raise the version first")
    if WORKSHOP.resolve() != WORKSHOP:
        sys.exit(f"{WORKSHOP.parent} is a link on this system; write the fixtures on Linux")
    logging.disable(logging.WARNING)  # the drivers', while their servers start
    for name in "SETU_STATE_URL", "SETU_MASK_KEY", "SETU_SECRET_KEY":
        os.environ.pop(name, None)
    os.environ["LOGNAME"] = "someone"  # it is recorded as the author
    with ExitStack() as stack:
        servers = {}

        def new_database(name):
            module = DESTINATIONS[name].server
            if name not in servers:
                given = os.environ.get(f"SETU_TEST_{name.upper()}_URL")
                servers[name] = given or stack.enter_context(module.serve()).url
            return stack.enter_context(module.database(servers[name]))

        for name, kind in DESTINATIONS.items():
            write_destination(release / name, kind, kind.server and new_database(name))
        write_ledger(release / "ledger")
        write_file_runs(release / "file-runs")
        write_capture(release / "capture")
        write_positions(release / "positions", new_database)
        write_open_transaction(release / "open-transaction", new_database("postgres"))
        write_staged_batch(release / "staged-batch")
        for name, begin in jobs.BEGUN.items():
            write_job(release / name, begin)
        write_home(release / "home")


if __name__ == "__main__":
    main()
