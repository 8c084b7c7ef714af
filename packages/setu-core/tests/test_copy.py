import traceback
from dataclasses import replace

import pyarrow as pa
import pytest

import setu

ALL = list(range(25))


@pytest.mark.parametrize("parallel", [1, 3])
def test_every_row_arrives_with_its_key(world, parallel):
    stats = world.copy(parallel=parallel)
    assert world.ids() == ALL
    assert (stats.status, stats.rows_read, stats.rows_written) == ("succeeded", 25, 25)
    assert world.sink.targets[0].stream.key == ("id",)


def test_a_target_takes_the_given_name_and_prefix(world):
    world.copy(to="u", prefix="raw_")
    assert list(world.sink.tables) == ["raw_u"]


def test_a_dry_run_plans_and_touches_nothing(world):
    stats = world.copy(dry_run=True)
    assert (stats.status, stats.plans[0].guarantee) == ("planned", "transactional")
    assert not world.sink.tables
    assert not world.sink.tokens


def test_a_plain_copy_asks_for_a_mode_when_the_target_has_rows(world):
    world.copy()
    with pytest.raises(setu.ConfigError, match="already has rows; give --mode") as raised:
        world.copy()
    assert raised.value.stats is None


def test_planning_reports_every_problem_at_once(world):
    world.source.put("t", [{"id": 1, "flag": True}])
    with pytest.raises(setu.ConfigError) as raised:
        world.copy(mode="scd2", cursor="flag", parallel=0, max_rejects="few")
    expected = "parallel", "max_rejects", "no mode 'scd2'", "needs a key", "has no order"
    assert [any(each in p for p in raised.value.args) for each in expected] == [True] * 5


def test_two_streams_cannot_share_a_target(world):
    world.source.put("u", [{"id": 1}])
    with pytest.raises(setu.ConfigError, match="t and u would both land in both"):
        world.copy(to="both")


def test_streams_have_their_own_settings(world):
    world.source.put("u", [{"id": 1}])
    world.copy(streams={"u": setu.StreamOptions(to="v"), "*": setu.StreamOptions()})
    assert sorted(world.sink.tables) == ["t", "v"]


def test_an_error_names_stream_and_phase_and_no_password(world):
    def fail(start):
        if start >= 8:
            raise OSError("lost " + "hunter2".lower())

    world.source.before_batch = fail
    with pytest.raises(setu.FatalError) as raised:
        world.copy()
    assert str(raised.value) == "t (read): OSError: lost ***"
    assert "lost hunter2" not in "".join(traceback.format_exception(raised.value))
    assert raised.value.stats.rows_written == 8


def test_cancelling_returns_partial_stats_and_can_be_resumed(world):
    world.sink.at = lambda step: step == "after commit" and world.host.cancel.set()
    stats = world.copy()
    assert (stats.status, stats.rows_written) == ("cancelled", len(world.ids()))
    assert 0 < stats.rows_written < 25
    world.sink.at = lambda step: None
    world.host.cancel.clear()
    assert world.copy().rows_written == 25 - stats.rows_written
    assert world.ids() == ALL


def test_reading_stays_a_bounded_way_ahead_of_writing(world):
    world.source.put("t", [{"id": n} for n in range(10)])
    read, ahead = [], []
    world.source.before_batch = read.append
    world.sink.at = lambda step: step == "write" and ahead.append(len(read) - len(ahead))
    world.copy(batch_rows=1)
    assert max(ahead) <= 4


def test_a_run_keeps_to_its_row_rate_and_a_source_to_its_own(world, monkeypatch):
    waits = []
    monkeypatch.setattr("setu.extract.pacing.pause", lambda seconds, stopped: waits.append(seconds))
    monkeypatch.setattr("setu.extract.pacing.time.monotonic", lambda: 100.0)
    world.source.rate_limit = lambda: (2.0, 1)
    world.copy(max_rows_per_second=5)
    assert waits[-1] == pytest.approx(5)
    for _ in range(3):
        world.source.requests[0].throttle()
    assert waits[-3:] == pytest.approx([0, 0.5, 1])


def test_a_plain_sink_is_at_least_once_and_says_so(world):
    world.plain()
    stats = world.copy()
    assert world.ids() == ALL
    assert stats.plans[0].guarantee == "at-least-once"
    assert "rows may be repeated" in world.notices[0]


@pytest.mark.parametrize("plain", [False, True])
def test_a_late_column_and_a_wider_type_evolve_the_target(world, plain):
    rows = [{"id": n, "size": n} for n in range(25)]
    world.source.put("t", rows)
    rows[13]["note"], rows[22]["size"] = "late", "large"
    if plain:
        world.plain()
    assert world.copy().rows_written == 25
    assert world.ids() == ALL
    assert world.sink.targets[-1].stream.schema.types == [pa.int64(), pa.string(), pa.string()]
    assert {"id": 22, "size": "large", "note": None} in world.sink.tables["t"]


def test_freeze_stops_at_a_change_and_quarantine_rejects_its_rows(world):
    world.source.tables["t"][13]["note"] = "late"
    with pytest.raises(setu.FatalError, match=r"note \(text\); the schema is frozen"):
        world.copy(on_schema_change="freeze")
    world.copy(on_schema_change="quarantine")
    assert world.ids() == [n for n in ALL if n != 13]
    assert world.quarantine.rejects[0].row == {"id": "13", "word": "w13", "note": "late"}


def test_a_column_that_the_target_lacks_follows_the_policy(world):
    world.sink.found = {"missing_columns": ("word",)}
    world.source.tables["t"][0]["word"] = None
    with pytest.raises(setu.ConfigError, match="no column 'word'"):
        world.copy(on_schema_change="freeze")
    stats = world.copy(on_schema_change="quarantine")
    assert (world.sink.tables["t"], stats.rows_quarantined) == ([{"id": 0}], 24)


def test_a_source_that_declares_no_columns_takes_them_from_its_rows(world):
    world.source.put("t", [{"id": 1}], schema=pa.schema([]))
    world.source.put("empty", [])
    assert [each.status for each in world.copy().streams] == ["succeeded", "skipped"]
    assert world.sink.tables == {"t": [{"id": 1}]}


@pytest.mark.parametrize("takes", [False, True])
def test_a_spelled_value_reaches_only_a_sink_that_takes_it(world, steps, takes):
    price = pa.field("price", pa.decimal128(5, 2))
    world.source.put("t", [{"id": 1}], schema=pa.schema([pa.field("id", pa.int64()), price]))
    schema = pa.schema([pa.field("id", pa.int64()), setu.text_fallback(price)])
    data = pa.record_batch([[1, 2, 3], ["1.50", "NaN", "NaN"]], schema)
    world.source.read = lambda request: iter([setu.Batch(data)])
    world.sink.found = {"accepts_text_fallback": takes}
    world.copy(steps=[steps.keep(lambda row: row["id"] < 3)])
    prices = [str(row["price"]) for row in world.sink.tables["t"]]
    assert prices == (["1.50", "NaN"] if takes else ["1.50"])


def test_a_row_without_a_quarantine_stops_the_run(world):
    world.host = replace(world.host, quarantine=None)
    world.sink.refuses = lambda row: row["id"] == 2
    with pytest.raises(setu.FatalError, match=r"t \(write\): a row was rejected at write: no"):
        world.copy()
    assert world.ids() == []


def test_a_url_as_the_targets_name_is_refused_unseen(world):
    with pytest.raises(setu.ConfigError, match="takes no URL") as caught:
        world.copy(to="postgresql://ann:pa55@db/shop")
    assert "pa55" not in str(caught.value)
