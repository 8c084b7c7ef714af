"""The sources behind Python data pass the kit."""

from dataclasses import replace

import pytest

from setu_conformance import SourceTests
from setu_pipelines.python.batches import Batches
from setu_pipelines.python.sources import SPEC, FunctionSource, RowsSource
from setu_pipelines.python.spool import Spool

DATA = {}


def fill(spool, data):
    for batch in Batches(data):
        spool.add(batch)
    return spool


def of_rows(config):
    return RowsSource(config.name, DATA[config.name])


def of_function(config):
    def fetch(since, spool):
        rows = DATA[config.name]
        fill(spool, (row for row in rows if None in (since, row.get("seq")) or row["seq"] >= since))

    source = FunctionSource(config.name, fetch)
    source.begin(None)
    return source


class Harness:
    @pytest.fixture(autouse=True)
    def _forget(self):
        yield
        DATA.clear()

    def options(self, name):
        return {"name": name}


class TestRecords(Harness, SourceTests):
    spec = replace(SPEC, create=of_rows)

    def seed(self, table):
        DATA[table.name] = fill(Spool(), iter(table.rows))


class TestFrames(Harness, SourceTests):
    spec = replace(SPEC, create=of_rows)

    def seed(self, table):
        DATA[table.name] = fill(Spool(), table.to_arrow())


class TestFunction(Harness, SourceTests):
    spec = replace(SPEC, create=of_function, policies=("parts", "cursor"))

    def seed(self, table):
        DATA[table.name] = table.rows
