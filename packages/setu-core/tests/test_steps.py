import pyarrow as pa
import pytest

import setu
import setu.host


def test_read_equals_written_plus_quarantined_plus_filtered(world, steps):
    chain = [steps.keep(lambda r: r["id"] % 2), steps.keep(lambda r: r["id"] > 4, reject=True)]
    [stream] = world.copy(steps=chain).streams
    assert (stream.rows_written, stream.rows_quarantined, stream.rows_filtered) == (10, 2, 13)
    assert [tuple(vars(stage).values()) for stage in stream.stages] == [
        ("read", 25, 25, 0),
        ("filter", 25, 12, 0),
        ("check", 12, 10, 2),
        ("write", 10, 10, 0),
    ]


def test_a_source_row_lands_whole_or_is_rejected_whole(world, steps):
    check = steps.keep(lambda row: (row["id"], row["copy"]) != (3, 1), reject=True)
    world.copy(steps=[steps.twice(), check])
    assert (world.ids().count(2), world.ids().count(3)) == (2, 0)
    assert [each.row for each in world.quarantine.rejects] == [{"id": "3", "word": "w3"}]


def test_a_masked_column_is_hidden_in_rejects_from_before_the_mask(world, steps):
    world.copy(steps=[steps.keep(lambda row: row["id"] != 3, reject=True), steps.mask("word")])
    [reject] = world.quarantine.rejects
    assert reject.row == {"id": "3", "word": "***"}
    assert "w3" not in reject.reasons[0]


def test_an_unparsed_line_is_hidden_when_any_column_is_sensitive(world):
    line = setu.Rejected({"line": "7", "text": "1,w1,x"}, ("ragged",), raw=True)
    data = setu.from_rows(world.source.tables["t"][:1])
    world.source.put("t", world.source.tables["t"][:1])
    world.source.read = lambda request: iter([setu.Batch(data, rejected=(line,))])
    world.copy(sensitive=["word"])
    assert world.quarantine.rejects[0].row == {"line": "7", "text": "***"}


def test_a_sensitive_key_is_stored_in_no_position(world):
    world.copy(sensitive=["id"])
    assert [request.position for request in world.source.requests] == [None]


def test_columns_conditions_and_limits_are_pushed_down_only_from_the_front(world, steps):
    where = (setu.Comparison("id", ">", pa.scalar(3)),)
    above = steps.keep(lambda row: row["id"] > 3, where=where)
    check = steps.keep(lambda row: True, reject=True)
    hints = []
    for chain in [above, steps.limit(2)], [check, above], [steps.select("id"), steps.limit(2)]:
        world.copy(steps=chain, mode="overwrite")
        request = world.source.requests[-1]
        hints.append((request.columns, request.where, request.limit))
    assert hints == [(None, where, None), (None, (), None), (("id",), (), 2)]


def test_a_filter_halves_the_batches_since_its_rows_are_a_copy(world, steps):
    sizes = []
    for chain in [steps.select("id")], [steps.keep(lambda row: row["id"] > 3)]:
        world.copy(steps=chain, mode="overwrite")
        sizes.append(world.source.requests[-1].batch_bytes)
    assert sizes == [4 << 20, 2 << 20]


def test_a_limit_stops_the_read_and_ignores_what_lies_past_it(world, steps):
    check = steps.keep(lambda row: row["id"] not in (1, 7), reject=True)
    stats = world.copy(steps=[check, steps.limit(5)])
    assert world.ids() == [0, 2, 3, 4, 5]
    assert (stats.rows_read, stats.rows_quarantined, stats.streams[0].rows_filtered) == (6, 1, 0)


def test_held_rows_go_through_later_steps_in_one_commit(world, steps):
    commits = []
    world.sink.at = lambda step: step == "after commit" and commits.append(step)
    world.copy(steps=[steps.hold(), steps.keep(lambda row: row["id"] != 3, reject=True)])
    assert (len(world.ids()), len(commits)) == (24, 1)
    assert world.quarantine.rejects[0].raw
    with pytest.raises(setu.ConfigError, match="step hold needs every row"):
        world.copy(steps=[steps.hold()], cursor="id")


def test_lineage_and_traces_lead_back_to_the_source(world, steps):
    stats = world.copy(steps=[steps.mask("word"), steps.twice()], trace=True)
    assert stats.plans[0].lineage["word"] == setu.host.ColumnLineage(("word",), ("mask",), False)
    traced = next(event for event in world.events if isinstance(event, setu.Traced))
    assert traced.source.to_pylist()[:2] == [{"id": 0, "word": "***"}] * 2
    assert traced.target["copy"].to_pylist()[:2] == [0, 1]


def test_a_preview_shows_each_stage_masked(world, steps):
    chain = [steps.keep(lambda row: row["id"], reject=True), steps.mask("word")]
    [shown] = setu.preview(world.ends()[0], setu.Options(steps=chain), rows=2)
    assert [(s.stage, s.data["word"].to_pylist(), len(s.rejects)) for s in shown.stages] == [
        ("read", ["***", "***"], 0),
        ("check", ["***"], 1),
        ("mask", ["W1"], 0),
    ]
