import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

import setu

T0 = datetime(2020, 1, 1, tzinfo=UTC)
SCHEMA = pa.schema({"id": pa.int64(), "at": pa.timestamp("us", "UTC")})


@pytest.fixture(params=[("append", ()), ("append", ("id",)), ("upsert", ("id",))], ids=str)
def sync(request, world):
    """Add (id, minute) rows, run, and return how many rows were written."""
    mode, key = request.param
    world.source.put("t", [], schema=SCHEMA, key=key)

    def run(*rows, **options):
        at = (minute if minute is None else T0 + timedelta(minutes=minute) for _, minute in rows)
        world.source.tables["t"] += [{"id": r[0], "at": t} for r, t in zip(rows, at, strict=True)]
        return world.copy(mode=mode, cursor="at", **options).rows_written

    return run


def test_ties_nulls_and_late_rows_arrive_once(world, sync):
    assert sync((1, 0), (2, 60), (3, None)) == 3
    assert sync() == 0
    assert sync((4, 60), (5, None), (6, 56)) == 3
    assert sync() == 0
    assert world.ids() == [1, 2, 3, 4, 5, 6]
    assert world.source.requests[-1].window.low.as_py() == T0 + timedelta(minutes=55)
    assert world.sink.finalized[-1].discard


def test_the_lookback_is_an_option(sync):
    sync((1, 60), lookback=timedelta(hours=1))
    assert sync((2, 1), lookback=timedelta(hours=1)) == 1


def test_a_cursor_in_the_future_does_not_carry_the_window_past_the_clock(sync):
    now = (datetime.now(UTC) - T0) // timedelta(minutes=1)
    sync((1, now + 10**6))
    assert sync((2, now + 1)) == 1


def test_a_limit_neither_advances_the_watermark_nor_repeats_rows(world, sync, steps):
    assert sync(*((n, 100 * (9 - n)) for n in range(10)), steps=[steps.limit(3)]) == 3
    assert sync(steps=[steps.limit(3)]) == 3
    assert sync() == 4
    assert world.ids() == list(range(10))


def test_a_full_refresh_or_a_dropped_target_forgets_the_watermark(world, sync):
    sync((1, 0), (2, 60))
    assert sync(full_refresh=True) == 2
    assert (sync(), world.ids()) == (0, [1, 2])
    world.sink.tables.clear()
    assert sync() == 2


@pytest.mark.slow
def test_random_arrivals_and_crashes_deliver_each_row_once(world, sync):
    dice, count = random.Random(7), 0
    for minute in range(0, 120, 3):
        late = [dice.choice([None, minute, minute, minute - 2]) for _ in range(dice.randrange(6))]
        rows, count = list(enumerate(late, count)), count + len(late)
        world.fail(
            dice.choice(["before commit", "after commit", "after finalize"]), dice.randint(1, 4)
        )
        try:
            sync(*rows)
        except setu.FatalError:
            sync()
    world.sink.at = lambda step: None
    assert (sync(), world.ids()) == (0, list(range(count)))


def test_equal_rows_of_a_keyless_table_are_counted(world):
    world.source.put("t", [{"id": 1}, {"id": 1}])
    world.copy(cursor="id")
    world.source.tables["t"].append({"id": 1})
    assert [world.copy(cursor="id").rows_written for _ in range(2)] == [1, 0]


def test_a_new_column_or_scale_does_not_repeat_appended_rows(world):
    world.source.put("t", [{"id": 1, "price": 2}])
    world.copy(cursor="id")
    world.source.put("t", [{"id": 1, "price": Decimal("2.00"), "new": "x"}])
    assert world.copy(cursor="id").rows_written == 0


@pytest.mark.parametrize(
    "values",
    [
        [1, 2, 3],
        ["a", "b", "c"],
        [0.5, 1.5, 2.5],
        [Decimal("0.1"), Decimal("0.2"), Decimal("0.3")],
        [date(1, 1, 1), date(1, 1, 1), date(2020, 1, 1)],
        [datetime(2020, 1, day) for day in (1, 2, 3)],
        [10**45, 10**46, 10**47],
    ],
    ids=lambda values: str(values[0]),
)
def test_every_ordered_type_serves_as_a_cursor(world, values):
    rows = [{"id": n, "at": value} for n, value in enumerate(values)]
    world.source.put("t", rows)
    last = rows.pop()
    world.copy(cursor="at")
    rows.append(last)
    assert [world.copy(cursor="at").rows_written for _ in range(2)] == [1, 0]


def test_the_watermark_waits_where_the_source_says_rows_may_still_appear(world):
    world.source.put("t", [{"id": 1}, {"id": 9}])
    horizons = [(9, None), (9, 9), (9, 9)]
    memos = []

    def horizon(stream, window, memo):
        memos.append((memo, window.low))
        high, settled = horizons.pop(0)
        return setu.Horizon(pa.scalar(high), settled and pa.scalar(settled), memo=len(memos))

    world.source.horizon, world.source.cursor_candidates = horizon, lambda stream: []
    world.copy(cursor="id")
    world.source.tables["t"] += [{"id": 5}, {"id": 10}]
    world.copy(cursor="id")
    world.copy(cursor="id")
    assert world.ids() == [1, 5, 9]
    assert memos == [(None, None), (1, None), (2, pa.scalar(9))]


def test_a_watermark_can_be_set_and_reset(world):
    options = setu.Options(cursor="id")
    setu.set_watermark(*world.ends(), options, None, "20")
    assert world.copy(cursor="id").streams[0].watermark == "24"
    assert world.ids() == [20, 21, 22, 23, 24]
    with pytest.raises(setu.ConfigError, match="'soon' is not a value of id"):
        setu.set_watermark(*world.ends(), options, None, "soon")
    with pytest.raises(setu.ConfigError, match="the cursor was 'id'.*--full-refresh"):
        world.copy(cursor="word")
    setu.set_watermark(*world.ends(), options, None, None)
    assert world.copy(cursor="id").rows_written == 25


def test_a_plain_sink_keeps_its_watermark_with_the_host(world):
    world.plain()
    with pytest.raises(setu.ConfigError, match="cannot keep a watermark"):
        world.copy(cursor="id")
    world.local_store()
    assert [world.copy(cursor="id").rows_written for _ in range(2)] == [25, 0]


def test_follow_picks_up_new_rows_until_it_is_cancelled(world):
    def at(step):
        if step == "after finalize":
            rounds = len(world.sink.finalized)
            world.source.tables["t"].append({"id": 24 + rounds, "word": "new"})
            if rounds == 3:
                world.host.cancel.set()

    world.sink.at = at
    stats = world.copy(cursor="id", follow=0)
    assert (stats.status, stats.rows_written, world.ids()) == ("cancelled", 27, list(range(27)))
