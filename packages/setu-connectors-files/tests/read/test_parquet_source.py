import datetime as dt
import io
from decimal import Decimal as D

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import setu


def parquet(columns, **options):
    out = io.BytesIO()
    pq.write_table(pa.table(columns), out, **options)
    return out.getvalue()


def test_files_with_different_types_widen_into_one_stream(read_path, tmp_path):
    tag = pa.array(["x"]).dictionary_encode()
    (tmp_path / "a.parquet").write_bytes(parquet({"v": pa.array([1], pa.int32()), "tag": tag}))
    (tmp_path / "b.parquet").write_bytes(parquet({"V": [D("2.50")]}))
    assert read_path(tmp_path / "*.parquet").rows == [(1, "x"), (D("2.5"), None)]


def test_a_partitioned_folder_is_one_stream_with_its_partition_columns(read_path, tmp_path):
    table = pa.table({"id": [1, 2], "year": [2023, 2024], "city": ["São Paulo", None]})
    pq.write_to_dataset(table, tmp_path / "sales", ["year", "city"])
    (tmp_path / "sales" / "_SUCCESS").touch()
    for path in tmp_path / "sales", tmp_path, tmp_path / "sales/**/*.parquet":
        result = read_path(path)
        assert result.stream.name == "sales"
        assert result.rows == [(1, 2023, "São Paulo"), (2, 2024, None)]


@pytest.mark.parametrize(
    "values", [pa.array([dt.datetime(9999, 12, 31)]), pa.array([10**18 + 1], pa.timestamp("ns"))]
)
def test_int96_timestamps_are_neither_wrapped_nor_cut(read, values):
    content = parquet({"at": values}, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(content, "t.parquet").batches[0].data["at"] == values


@pytest.mark.parametrize("kind", [{}, {"kind": "drop", "settle_seconds": 0}], ids=["file", "drop"])
def test_int96_with_far_years_and_nanoseconds_is_cut_only_when_asked(
    read, read_path, tmp_path, kind
):
    far, fine = dt.datetime(9999, 12, 31), pa.array([1001], pa.timestamp("ns"))
    content = parquet(
        {"a": [far], "b": fine}, use_deprecated_int96_timestamps=True, store_schema=False
    )
    with pytest.raises(setu.FatalError, match="give the option cut_nanoseconds=true"):
        read(content, "t.parquet")
    result = read_path(tmp_path / "*.parquet", cut_nanoseconds=True, **kind)
    assert result.rows == [(far, dt.datetime(1970, 1, 1, microsecond=1))]


@pytest.mark.parametrize("content", [parquet({"a": [1]})[:-9], b"a,b\n1,2\n", b""], ids=range(3))
def test_a_bad_file_is_refused_by_name(read, content):
    with pytest.raises(setu.FatalError, match="t.parquet: is damaged, cut off or not Parquet"):
        read(content, "t.parquet")
