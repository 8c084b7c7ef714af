"""Broken plugins: each is the reference with one mistake, and must fail the check meant for it."""

import inspect
import logging
import socket
import threading
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import setu
from setu_conformance import OperatorTests, SinkTests, SourceTests
from setu_conformance.values import SPECIMEN

from .reference import (
    EXAMPLES,
    OPERATOR,
    SINK,
    SOURCE,
    Config,
    JobSink,
    LinkingHarness,
    OneCommitWriter,
    Sink,
    Source,
    Total,
    Writer,
)

GALLERY = []


def caught_by(check, case=None, saying=None, **declares):
    def add(broken):
        GALLERY.append(pytest.param(broken, declares, check, case, saying, id=broken.__name__))
        return broken

    return add


def suite_for(broken, declares):
    if issubclass(broken, Writer):
        broken = type("Sink", (Sink,), {"writer": broken})
    roles = (Source, SOURCE, SourceTests), (Sink, SINK, SinkTests), (Total, OPERATOR, OperatorTests)
    spec, tests = next(role[1:] for role in roles if issubclass(broken, role[0]))
    settings = {"spec": replace(spec, create=broken, **declares), "examples": EXAMPLES}
    suite = type("Suite", (tests,) if spec is OPERATOR else (LinkingHarness, tests), settings)
    if spec is SINK:
        suite.registry.add(SOURCE)
    return suite()


def changed(batch, change):
    return replace(batch, data=batch.data.set_column(1, SPECIMEN, change(batch.data[SPECIMEN])))


VALUES = "test_values_are_exact_or_refused"
CRASH = "test_a_crash_at_any_step_keeps_the_guarantee"
CAPABILITIES = "test_spec_matches_capabilities"


@caught_by("test_every_row_is_read_whatever_the_batch_size", saying="1 missing")
class DropsTheLastBatch(Source):
    def read(self, request):
        yield from list(super().read(request))[:-1]


class HashesEachColumnApart(Source):
    def key_order(self, stream):
        return None

    def split_range(self, stream, within):
        return [setu.Position([0, len(self.data(stream))])]

    def hash_ranges(self, stream, columns, ranges):
        data = self.data(stream)
        total = sum(hash((n, v)) for n, name in enumerate(columns) for v in data[name].to_pylist())
        return [setu.RangeHash(len(data), str(total))]


HASHES = {"policies": (*SOURCE.policies, "hashes")}
caught_by("test_a_hash_follows_the_values_alone", saying="swapped", **HASHES)(HashesEachColumnApart)


@caught_by("test_ranges_hold_each_row_once", saying="each row once", **HASHES)
class SplitsShortOfTheEnd(HashesEachColumnApart):
    def split_range(self, stream, within):
        return [setu.Position([0, len(self.data(stream)) - 1])]

    def key_order(self, stream):
        return "as stored"


@caught_by(VALUES, "decimal", "44.12")
class RoundsDecimals(Source):
    def read(self, request):
        return (changed(batch, lambda v: pc.round(v, 2)) for batch in super().read(request))


@caught_by(VALUES, "int-extremes", "3 changed")
class ReadsIntegersAsFloats(Source):
    def read(self, request):
        return (changed(b, lambda v: v.cast("float64", safe=False)) for b in super().read(request))


@caught_by(VALUES, "timestamptz", "2 changed")
class DropsTheTimeZone(Source):
    def read(self, request):
        return (changed(b, lambda v: v.view(pa.timestamp("us"))) for b in super().read(request))


@caught_by("test_resuming_from_every_position_gives_the_rows_that_follow", saying="from Position")
class RepeatsARowOnResume(Source):
    def read(self, request):
        for batch in super().read(request):
            at, end = batch.position.value
            yield replace(batch, position=setu.Position([at - 1, end]))


@caught_by("test_parts_together_give_each_row_once")
class LeavesAHoleBetweenParts(Source):
    def plan_parts(self, request):
        first, second = super().plan_parts(request)
        return [first, setu.Position([second.value[0] + 1, second.value[1]])]


@caught_by("test_window_is_pushed_down_and_keeps_its_edges_and_nulls", saying="are missing")
class LosesNullCursors(Source):
    def inside(self, data, window):
        return super().inside(data, window).drop_null()


@caught_by("test_incremental_copies_bring_each_row_once", saying="2 missing")
class SkipsTiesWithTheWatermark(Source):
    def inside(self, data, window):
        low = window.low and pc.add(window.low, 1)
        return super().inside(data, replace(window, low=low))


@caught_by("test_hints_never_lose_rows", saying="where label")
class FiltersWithoutRegardToCase(Source):
    def read(self, request):
        for batch in super().read(request):
            for where in (
                each for each in request.where if (each.column, each.op) == ("label", "<>")
            ):
                differs = pc.not_equal(pc.utf8_lower(batch.data["label"]), where.value)
                batch = replace(batch, data=batch.data.filter(differs))
            yield batch


@caught_by("test_reading_is_lazy_and_bounded_in_bytes", saying="loaded most")
class LoadsEverythingFirst(Source):
    def read(self, request):
        yield from [setu.Batch(setu.from_rows(b.data.to_pylist())) for b in super().read(request)]


@caught_by("test_batches_are_bounded_in_rows", saying="batch_rows")
class IgnoresTheBatchSize(Source):
    def read(self, request):
        return super().read(replace(request, batch_rows=65_536))


@caught_by(CAPABILITIES, saying="IncrementalSource")
class AdvertisesACursorThatItLacks(Source):
    horizon = None


@caught_by(CAPABILITIES, saying="ResumePlanner", policies=("resume", "cursor"))
class HidesThatItHasParts(Source):
    pass


@caught_by("test_positions_are_given_only_if_declared")
class AdvertisesResumeWithoutPositions(Source):
    def read(self, request):
        return (setu.Batch(batch.data) for batch in super().read(request))


@caught_by("test_a_rate_limited_source_throttles", saying="throttle")
class IgnoresItsRateLimit(Source):
    def rate_limit(self):
        return 5.0, 1


@caught_by("test_a_verbatim_stream_has_the_columns_asked_for", saying="seq")
class LeavesItsCursorOutOfVerbatimRecords(Source):
    def verbatim(self, stream, columns):
        return replace(stream, schema=pa.schema([stream.schema.field("id")]))


class PlainPassword(Config):
    password: str


@caught_by("test_secret_options_are_declared_secret", saying="setu.Secret", config=PlainPassword)
class TakesItsPasswordAsPlainText(Source):
    pass


@caught_by("test_no_part_of_any_password_is_shown", saying="setu.Url", schemes=("memory",))
class TakesItsUrlAsPlainText(Source):
    pass


@caught_by("test_secrets_are_not_shown", saying="open-sesame")
class LogsItsPassword(Source):
    def discover(self):
        logging.getLogger(__name__).info("login %s", self.config.password.get_secret_value())
        return super().discover()


@caught_by("test_errors_show_no_secret", saying="not-the-password", config=PlainPassword)
class LeaksItsPasswordInAnError(Source):
    def test(self):
        raise setu.ConfigError(f"cannot log in with {self.config.password}")


@caught_by("test_faults_raise_the_right_kind_of_error", saying="TransientError")
class CallsAnOutageFatal(Source):
    def test(self):
        try:
            super().test()
        except setu.TransientError as error:
            raise setu.FatalError(str(error)) from error


@caught_by("test_making_it_touches_no_network", saying="connect in test")
class ConnectsWhenMade(Source):
    def __init__(self, config):
        super().__init__(config)
        socket.getaddrinfo("127.0.0.1", 0)


@caught_by("test_closing_leaves_no_thread_behind", saying="keepalive")
class LeavesAThreadRunning(Source):
    def __init__(self, config):
        super().__init__(config)
        threading.Thread(target=TEST_ENDED.wait, name="keepalive").start()


@caught_by(VALUES, "text", "'specimen': ''")
class TurnsNullIntoEmptyText(Writer):
    def write(self, batch):
        return super().write(changed(batch, lambda values: values.fill_null("")))


@caught_by(VALUES, "text-spaces", "'specimen': 'padded'")
class TrimsText(Writer):
    def write(self, batch):
        return super().write(changed(batch, pc.utf8_trim_whitespace))


@caught_by(VALUES, "list", "changed or repeated")
class IgnoresTheOffsetOfASlice(Writer):
    def write(self, batch):
        def from_the_start(lists):
            return pa.Array.from_buffers(
                lists.type, len(lists), lists.buffers()[:2], children=[lists.values]
            )

        return super().write(changed(batch, from_the_start))


@caught_by(VALUES, "date", "ordinary values")
class RefusesWhatItCouldStore(Writer):
    def write(self, batch):
        super().write(setu.Batch(batch.data.slice(1)))
        return setu.Written(len(batch) - 1, [setu.Refusal(0, ("value: too hard",))])


@caught_by("test_awkward_names_are_kept_or_refused", "case-twins", "2 missing")
class FoldsColumnNames(Writer):
    def store(self):
        self.pending = [{k.lower(): v for k, v in row.items()} for row in self.pending]
        super().store()


@caught_by(CRASH, "append", "repeated")
class CommitsItsCheckpointApartFromItsRows(Writer):
    def commit(self, checkpoint):
        self.store()
        self.sink.save([checkpoint])


@caught_by("test_a_checkpoint_never_shows_before_its_rows", saying="3 missing")
class CommitsItsCheckpointBeforeItsRows(Writer):
    def commit(self, checkpoint):
        self.sink.save([checkpoint])
        self.store()


@caught_by(CRASH, "append-cursor", "repeated")
class KeepsUncommittedRowsOnClose(Writer):
    def close(self):
        self.store()


@caught_by(CRASH, "overwrite", "neither the old rows nor the new")
class DropsItsStagingOnResume(Sink):
    def create_or_migrate_schema(self, target):
        super().create_or_migrate_schema(replace(target, resume=False))


@caught_by(CRASH, "merge", "missing")
class FinalizesApartFromItsCheckpoint(Sink):
    def plan_target(self, target):
        return replace(super().plan_target(target), has_staging=True)

    def finalize(self, request):
        super().finalize(replace(request, checkpoint=None))
        self.save([request.checkpoint])


@caught_by("test_a_failed_overwrite_keeps_the_old_rows", saying="5 missing")
class EmptiesTheTargetFirst(Sink):
    def create_or_migrate_schema(self, target):
        self.system.tables[target.stream.name] = []
        super().create_or_migrate_schema(target)


@caught_by("test_the_last_version_of_a_key_wins", "upsert", "'old'")
class KeepsTheFirstVersionOfAKey(Sink):
    def combine(self, target, rows):
        return super().combine(target, rows[::-1])


@caught_by("test_keyed_modes_update_insert_and_delete", "merge", "3 changed")
class MergesWithoutDeleting(Sink):
    def applied(self, target, old, staged):
        return super().applied(replace(target, delete_missing=False), old, staged)


@caught_by("test_a_stale_writer_cannot_commit", saying="DID NOT RAISE")
class LetsAStaleWriterCommit(Sink):
    def fence(self, checkpoint):
        pass


@caught_by("test_a_second_run_is_told_already_running", saying="DID NOT RAISE")
class LetsTwoRunsIn(Sink):
    def claim(self, scopes):
        self.system.held.clear()
        return super().claim(scopes)


@caught_by("test_planning_touches_nothing_and_sees_the_target", saying="in the order asked")
class PlansTargetsInAnotherOrder(JobSink):
    def plan_targets(self, targets):
        return super().plan_targets(targets[::-1])


@caught_by("test_planning_touches_nothing_and_sees_the_target", saying="otherwise than plan_target")
class CallsEveryPreparedTargetEmpty(JobSink):
    def create_or_migrate_schema(self, target):
        return replace(super().create_or_migrate_schema(target), has_rows=False)


@caught_by("test_a_stale_writer_cannot_replace_a_small_table", saying="DID NOT RAISE")
class FinalizesWithoutFencing(OneCommitWriter):
    def finalize(self, request):
        self.store()
        self.sink.finalize(replace(request, checkpoint=None))


@caught_by("test_a_parent_table_is_loaded_before_its_child", saying="of the parent's plan")
class NamesAParentOtherwiseThanItsPlan(JobSink):
    def plan_target(self, target):
        plan = super().plan_target(target)
        return replace(plan, name=f"main.{plan.name}")


@caught_by("test_read_options_lead_its_source_to_the_rows", saying="misreads it")
class LetsItsSourceTakeTextForNumbers(JobSink):
    def read_options(self, target, location, **misread):
        super().read_options(target, location)
        data = self.system.streams[location][1]
        data = data.set_column(1, "label", data["label"].cast("float64"))
        self.system.streams[location] = replace(target, schema=data.schema), data
        return {}


@caught_by("test_finishing_a_job_again_changes_no_row", saying="safe to repeat")
class AddsRowsWheneverAJobEnds(JobSink):
    def finalize_job(self, targets):
        self.system.tables[targets[0].stream.name] *= 2


@caught_by(CAPABILITIES, saying="Transactional")
class AdvertisesAGuaranteeThatItLacks(Sink):
    claim = None


@caught_by("test_output_matches_the_prepared_schema", "orders", "double")
class PreparesOneTypeAndGivesAnother(Total):
    def total(self, data):
        return super().total(data).cast("float64")


@caught_by("test_input_is_untouched", "orders")
class WritesIntoItsInput(Total):
    def process(self, data):
        memoryview(data["price"].buffers()[1])[0] = 99
        return super().process(data)


@caught_by("test_batch_cuts_do_not_matter", "orders", "in batches of 1")
class SumsWithinEachBatch(Total):
    def total(self, data):
        return pc.cumulative_sum(super().total(data))


@caught_by("test_state_and_dropped_rows_are_declared", "orders", "stateful")
class HidesItsState(Total):
    seen = 0

    def total(self, data):
        self.seen += len(data)
        return pa.arange(self.seen - len(data), self.seen)


@caught_by("test_state_and_dropped_rows_are_declared", "orders", "drops_rows")
class DropsRowsSilently(Total):
    def process(self, data):
        return replace(super().process(data), refused=())


@caught_by("test_rejects_have_reasons_that_quote_no_value", "orders")
class RejectsWithoutAReason(Total):
    def reasons(self, data, index):
        return ()


@caught_by("test_rejects_have_reasons_that_quote_no_value", "orders", "example.com")
class QuotesAValueInAReason(Total):
    def reasons(self, data, index):
        return (f"{data['email'][index]} ordered nothing",)


@caught_by("test_lineage_is_declared", "orders", "depends on 'quantity'")
class OmitsASourceColumn(Total):
    def prepare(self, stream):
        return replace(super().prepare(stream), derived={"total": ["price"]})


TEST_ENDED = threading.Event()


@pytest.mark.parametrize(("broken", "declares", "check", "case", "saying"), GALLERY)
def test_a_broken_plugin_fails_its_check(broken, declares, check, case, saying, request):
    test = getattr(suite_for(broken, declares), check)
    names = inspect.signature(test).parameters
    arguments = [case if name == "case" else request.getfixturevalue(name) for name in names]
    TEST_ENDED.clear()
    request.addfinalizer(TEST_ENDED.set)
    with pytest.raises((AssertionError, pytest.fail.Exception), match=saying):
        test(*arguments)
