import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

import setu
from setu_conformance.memory import Rejects

REGISTRY = setu.Registry.discover()


class Tap:
    """The scripted tap, and a SQLite file to copy it to."""

    def __init__(self, folder):
        self.folder, self.program = folder, folder / "tap-test"
        script = Path(__file__).with_name("scripted_tap.py")
        self.program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{script}" "$@"\n')
        self.program.chmod(0o755)
        self.plan, self.config = folder / "plan.json", folder / "tap.json"
        self.config.write_text(json.dumps({"plan": str(self.plan), "api_token": "s3cr3t/t0ken"}))
        self.options = {"config": str(self.config)}
        self.events, self.rejects = [], Rejects()

    def set(self, **plan):
        self.plan.write_text(json.dumps(plan))

    def ends(self):
        source = REGISTRY.source(f"singer:{self.program}", **self.options)
        return source, REGISTRY.sink(f"sqlite:///{self.folder}/out.db")

    def copy(self, observe=None, **options):
        source, sink = self.ends()
        host = setu.Host(observe=observe or self.events.append, quarantine=self.rejects)
        with source, sink:
            return setu.copy(source, sink, setu.Options(**options), host)

    def rows(self, query="SELECT * FROM t ORDER BY 1, 2"):
        with closing(sqlite3.connect(self.folder / "out.db")) as database:
            return database.execute(query).fetchall()

    @property
    def calls(self):
        return list(map(json.loads, Path(f"{self.plan}.calls").read_text().splitlines()))

    @property
    def notices(self):
        return [each.message for each in self.events if isinstance(each, setu.Notice)]


@pytest.fixture
def tap(tmp_path):
    return Tap(tmp_path)
