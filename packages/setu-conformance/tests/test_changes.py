"""A correct source and sink of changes pass the kit, and each broken one fails its check."""

from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa
import pytest

import setu
from setu import Operation
from setu_conformance.sink.changes import ChangeSinkTests
from setu_conformance.source.changes import ChangeSourceTests

from .reference import SINK, SOURCE, Harness, Sink, Source


class LogSource(Source):
    """The log is a list of transactions. A reader's slot is the first that is kept for it."""

    def check_changes(self, request):
        slot = self.system.slots.get(request.name)
        lost = request.position and slot is None
        return ["the position has left the log; add --full-refresh"] if lost else []

    def start_changes(self, request):
        start = request.position or setu.Position(len(self.system.log))
        self.system.slots.setdefault(request.name, start.value)
        return start

    def read_changes(self, request):
        names = {stream.name for stream in request.streams}
        at = max(request.position.value, self.system.slots[request.name])
        while True:
            for transaction in self.system.log[at:]:
                at += 1
                for number, (table, operation, row) in enumerate(transaction):
                    if table.name in names:
                        yield self.batch(table, operation, row, f"{at:04}/{number:04}")
            yield setu.Boundary(setu.Position(at), caught_up=True)

    def batch(self, table, operation, row, place):
        return setu.Batch(
            replace(table, rows=[dict.fromkeys(table.columns) | row]).to_arrow(),
            operations=pa.array([operation.value], pa.int8()),
            stream=table.name,
            log_positions=pa.array([place]),
            log_times=pa.array([datetime.now(UTC)]),
        )

    def acknowledge(self, name, position):
        self.system.slots[name] = position.value

    def stop_changes(self, name):
        return [f"slot {name}"] if self.system.slots.pop(name, None) is not None else []


class ChangeWriter:
    def __init__(self, sink):
        self.sink, self.pending = sink, []

    def write(self, batch):
        changes = zip(batch.operations.to_pylist(), batch.data.to_pylist(), strict=True)
        self.pending += [(batch.stream, *change) for change in changes]
        return setu.Written(len(batch))

    def commit(self, checkpoint):
        self.sink.save([checkpoint])
        self.apply()

    def apply(self):
        tables = self.sink.system.tables
        for name, operation, row in self.pending:
            others = [r for r in tables[name] if r["id"] != row["id"]]
            results = {Operation.DELETE: others, Operation.TRUNCATE: []}
            tables[name] = results.get(operation, [*others, row])
        self.pending = []

    def close(self):
        pass


class LogHarness(Harness):
    def change(self, changes):
        transaction = []
        for change in changes:
            table, operation = change.table, change.operation
            rows = self.rows[table.name]
            row = rows.pop(change.id, {}) | change.values
            if operation == Operation.UPDATE and row["id"] != change.id:
                transaction.append((table, Operation.DELETE, {"id": change.id}))
                operation = Operation.INSERT
            if operation in (Operation.INSERT, Operation.UPDATE):
                rows[row["id"]] = row
            transaction.append((table, operation, row))
        self.system.log.append(transaction)

    def seed(self, table):
        super().seed(table)
        vars(self).setdefault("rows", {})[table.name] = {row["id"]: row for row in table.rows}


def source_spec(source):
    return replace(SOURCE, create=source, policies=(*SOURCE.policies, "changes"))


def sink_spec(writer):
    class ChangeSink(Sink):
        def open(self, request):
            return writer(self) if request.target.changes else super().open(request)

    return replace(SINK, create=ChangeSink, modes=("merge",), changes=True)


class TestSource(LogHarness, ChangeSourceTests):
    spec = source_spec(LogSource)


class TestSink(Harness, ChangeSinkTests):
    spec = sink_spec(ChangeWriter)


class AcknowledgesEarly(LogSource):
    caught_by = "test_changes_are_kept_until_they_are_acknowledged", "are gone"

    def read_changes(self, request):
        for item in super().read_changes(request):
            if isinstance(item, setu.Boundary):
                self.acknowledge(request.name, item.position)
            yield item


class AcknowledgesAllThatItRead(LogSource):
    caught_by = "test_changes_are_kept_until_they_are_acknowledged", "are gone"

    def acknowledge(self, name, position):
        super().acknowledge(name, setu.Position(len(self.system.log)))


class SplitsATransaction(LogSource):
    caught_by = "test_a_boundary_never_splits_a_transaction", "inside the transaction"

    def read_changes(self, request):
        for item in super().read_changes(request):
            yield from (item, setu.Boundary(request.position, caught_up=False))


class RepeatsTheLastTransaction(LogSource):
    caught_by = "test_changes_resume_from_a_boundary", "exactly what follows"

    def read_changes(self, request):
        return super().read_changes(
            replace(request, position=setu.Position(request.position.value - 1))
        )


class PassesUnchangedTextAsNull(LogSource):
    caught_by = "test_changed_rows_are_whole_and_a_new_key_deletes_the_old", "'label': None"

    def batch(self, table, operation, row, place):
        return super().batch(table, operation, row | {"label": None}, place)


class LogsDecimalsAsFloats(LogSource):
    caught_by = "test_the_log_gives_the_values_that_a_read_gives", "changed", "awkward"

    def batch(self, *change):
        batch = super().batch(*change)
        floats = batch.data["a_decimal"].cast("float64")
        data = batch.data.drop_columns("a_decimal").append_column("a_decimal", floats)
        return replace(batch, data=data)


class JumpsOverALostPosition(LogSource):
    caught_by = "test_a_lost_position_is_an_error_and_never_a_jump", "jumped"

    def check_changes(self, request):
        self.system.slots.setdefault(request.name, len(self.system.log))
        return []


class AppliesDeletesLast(ChangeWriter):
    caught_by = "test_changes_are_applied_in_order", "1 missing", "merge"

    def apply(self):
        self.pending.sort(key=lambda change: change[1])
        super().apply()


class AppliesChangesApartFromTheirPosition(ChangeWriter):
    caught_by = "test_a_crash_in_a_capture_shows_only_whole_transactions", "during commit", "merge"

    def commit(self, checkpoint):
        self.apply()
        self.sink.save([checkpoint])


class TruncatesOutsideItsTransaction(ChangeWriter):
    caught_by = "test_changes_to_several_targets_commit_together", "second was not", "merge"

    def write(self, batch):
        if Operation.TRUNCATE in batch.operations.to_pylist():
            self.sink.system.tables[batch.stream] = []
        return super().write(batch)


@pytest.mark.parametrize("broken", [*LogSource.__subclasses__(), *ChangeWriter.__subclasses__()])
def test_a_broken_plugin_fails_its_check(broken):
    check, saying, *case = broken.caught_by
    base, spec = (TestSource, source_spec) if issubclass(broken, Source) else (TestSink, sink_spec)
    suite = type("Suite", (base,), {"spec": spec(broken)})()
    with pytest.raises(AssertionError, match=saying):
        getattr(suite, check)(*case)
