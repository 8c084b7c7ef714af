"""The model passes a correct sink, and tells what is wrong with a broken one."""

from dataclasses import replace

import pytest

import setu
from setu_conformance.model.sequences import Scenario, Setup
from setu_conformance.sink.model import ModelTests

from .reference import SINK, Harness, Sink, Writer


class Tampering(Harness):
    def empty_target(self, name):
        self.system.tables[name] = []

    def drop_target(self, name):
        del self.system.tables[name]

    def delete_from_target(self, name, ids):
        self.system.tables[name] = [row for row in self.read(name) if row["id"] not in ids]


class Restoring(Tampering):
    def back_up_target(self, name):
        rows = [dict(row) for row in self.read(name)]
        return lambda: self.system.tables.update({name: [dict(row) for row in rows]})


def model_of(sink, harness=Tampering):
    return type("Suite", (harness, ModelTests), {"spec": replace(SINK, create=sink)})()._model()


class AlwaysHasRows(Sink):
    def plan_target(self, target):
        found = super().plan_target(target)
        return replace(found, has_rows=found.identity is not None)


class AlwaysStops(Sink):
    def plan_target(self, target):
        if self.system.tables.get(target.stream.name) and not target.replace:
            raise setu.ConfigError("it has rows; add --full-refresh")
        return super().plan_target(target)


class StopsForGood(Sink):
    began = False

    def plan_target(self, target):
        if self.system.tables.get(target.stream.name) == [] and not self.began:
            raise setu.ConfigError("it is empty; add --full-refresh")
        return super().plan_target(target)

    def create_or_migrate_schema(self, target):
        self.began = True
        super().create_or_migrate_schema(target)


class ForgetsHistory(Sink):
    def history(self, target, old, new):
        return [row for row in super().history(target, old, new) if row["valid_to"] is None]


class LosesStagedRows(Sink):
    def create_or_migrate_schema(self, target):
        super().create_or_migrate_schema(replace(target, resume=False))


class WritesBeforeItCommits(Sink):
    class writer(Writer):
        def write(self, batch):
            written = super().write(batch)
            self.store()
            return written


@pytest.mark.parametrize(
    ("broken", "sequence", "rule"),
    [
        (AlwaysHasRows, "cursor-upsert run empty", "a row is missing"),
        (AlwaysStops, "cursor-upsert run insert", "it stopped for no reason"),
        (StopsForGood, "cursor-append run empty", "a stop names no remedy that works"),
        (ForgetsHistory, "scd2 run update", "history was destroyed"),
        (LosesStagedRows, "overwrite kill:1", "a row is missing"),
        (WritesBeforeItCommits, "append kill:3", "a row is repeated"),
    ],
)
def test_a_broken_sink_breaks_its_rule(broken, sequence, rule):
    assert model_of(Sink).play(Scenario.parse(sequence)) is None
    assert model_of(broken).play(Scenario.parse(sequence)).rule == rule


def test_a_sink_that_can_be_restored_must_notice_it():
    error = model_of(Sink, Restoring).play(Scenario.parse("cursor-append run insert:2 run restore"))
    assert error.rule == "a row is missing"


def test_a_failing_sequence_shrinks_to_the_steps_that_matter():
    model, long = model_of(AlwaysHasRows), "cursor-upsert cancel tie restart delete:3 run empty run"
    scenario = Scenario.parse(long)
    assert str(model.shrink(scenario, model.play(scenario))[0]) == "cursor-upsert run empty"


def test_a_seed_gives_one_sequence():
    def drawn(seed):
        return model_of(Sink).draw([Setup("merge")], seed)[0]

    assert drawn("a") == drawn("a") != drawn("b")


@pytest.mark.parametrize("mode", ["append", "merge", "scd2", "cursor-append", "cursor-upsert"])
def test_a_correct_sink_survives_tampering(mode):
    suite = type("Suite", (Tampering, ModelTests), {"spec": SINK, "model_sequences": 4})()
    suite.test_any_sequence_of_events_leaves_the_target_right(mode)
