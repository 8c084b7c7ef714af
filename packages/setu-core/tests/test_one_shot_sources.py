"""A source whose `read` yields from one iterator delivers every row, or stops the run."""

import threading

import pyarrow as pa
import pytest

import setu


class Once:
    def __init__(self, *rows, schema=()):
        self.stream, self.threads = setu.Stream("t", pa.schema(schema)), set()
        self.rows = (each for each in rows)

    def test(self): ...

    def close(self): ...

    def discover(self):
        return [self.stream]

    def read(self, request):
        for each in self.rows:
            self.threads.add(threading.get_ident())
            if isinstance(each, Exception):
                raise each
            yield setu.Batch(setu.from_rows(each if isinstance(each, list) else [each]))


THREE = {"id": 1}, {"id": 2}, {"id": 3}


@pytest.mark.parametrize("plain", [False, True])
def test_looking_for_its_columns_takes_no_row(world, plain):
    world.source = Once(*THREE)
    if plain:
        world.plain()
    world.copy()
    assert (world.ids(), len(world.source.threads)) == ([1, 2, 3], 1)


def test_a_preview_shows_its_first_row(world):
    world.source = Once(*THREE)
    [shown] = setu.preview(world.ends()[0], setu.Options())
    assert shown.stages[0].data.to_pylist() == list(THREE)


def test_a_new_column_in_mid_stream_loses_no_row(world):
    world.source = Once({"id": 1}, {"id": 2, "new": "x"}, {"id": 3}, schema={"id": pa.int64()})
    world.copy()
    assert world.ids() == [1, 2, 3]


def test_a_retry_of_the_destination_loses_no_row(world):
    world.source = Once(*THREE, schema={"id": pa.int64()})
    world.fail("write", 2, setu.TransientError("lost"))
    world.copy()
    assert world.ids() == [1, 2, 3]


def test_a_retry_of_the_source_stops_the_run(world):
    world.source = Once(THREE[0], setu.TransientError("lost"), *THREE[1:])
    with pytest.raises(setu.FatalError, match="only once"):
        world.copy()
    assert world.ids() == []


def test_a_retry_after_more_than_can_be_kept_stops_the_run(world):
    world.source = Once(*({"id": n, "text": "x" * (9 << 20)} for n in range(3)))
    world.fail("before commit", 1, setu.TransientError("lost"))
    with pytest.raises(setu.FatalError, match="only once"):
        world.copy()


def test_a_copy_after_a_dry_run_stops(world):
    world.source = Once(*THREE)
    ends = world.ends()
    setu.copy(*ends, setu.Options(dry_run=True))
    with pytest.raises(setu.FatalError, match="only once"):
        setu.copy(*ends, setu.Options())


def test_a_row_below_the_watermark_arrives(world):
    for ids in (1, 3), (2, 4):
        world.source = Once(*({"id": n} for n in ids))
        world.copy(cursor="id")
    assert world.ids() == [1, 2, 3, 4]
