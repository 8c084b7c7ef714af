"""No guess loses a line, or makes two values one."""

import datetime as dt
import json
import random
from decimal import Decimal as D

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import setu
from setu_files.read import json_file, parquet_file
from setu_files.read import source as file_source

STATISTICS = (
    'Doctors by field\nRegion:;North\nSex:;All\nStatus:;Active\n""\n;"";;;\n;"2008";"2009";\n'
    '"Surgery";"729";"742";\n"Heart";"81";"69";\n"Skin";"192";"187";\n"Eyes";"110";"109";\n\n'
)


def test_a_late_delimiter_does_not_turn_one_column_into_titles(read):
    result = read("sku\nA-1\nB-2\nC-3;old\n")
    assert (result.names, result.rows) == (["sku"], [("A-1",), ("B-2",), ("C-3;old",)])


@pytest.mark.parametrize("title", ["", "Sales report\n\n"])
@pytest.mark.parametrize("row", ["{},x", "n{},x"])
def test_rows_that_gain_a_field_are_rejected_under_the_first_header(read, row, title):
    lines = [row.format(n) + ",more" * (n >= 5) for n in range(30)]
    result = read(f"{title}id,name\n" + "\n".join(lines))
    assert (result.names, len(result.rows)) == (["id", "name"], 5)
    assert [each.row["text"] for each in result.rejected] == lines[5:]


def test_a_table_of_years_is_found_between_its_details_and_footnotes(read):
    result = read(STATISTICS + "1.;Counted in December\n2.;Provisional\n")
    assert (result.names, result.rows[0]) == (["column_1", "2008", "2009"], ("Surgery", 729, 742))
    assert (len(result.rows), len(result.rejected)) == (4, 2)


@pytest.mark.parametrize(
    ("text", "skip", "rows"),
    [
        (STATISTICS + "1.;A note\n" * 9, 6, 4),
        ("sku\nA-1\nB-2\nC-3;old\nD-4;new\nE-5;new\n", 3, 2),
        ("name,size\nAnn,1\nBob,2\n\ncity,zip,area\n" + "Oslo,1,2\n" * 5, 4, 5),
        ("id,name\n1,Ann\n\nid,name,city\n" + "2,Bob,Oslo\n" * 5, 3, 5),
    ],
    ids=range(4),
)
def test_lines_above_that_could_be_data_stop_the_read(read, text, skip, rows):
    with pytest.raises(setu.FatalError, match=f"line {skip + 1}: .*give skip_rows={skip} "):
        read(text)
    assert len(read(text, skip_rows=skip).rows) == rows


@pytest.mark.parametrize("seed", range(80))
def test_no_line_of_data_is_skipped_in_a_ragged_file(read, seed):
    r, marks = random.Random(seed), []
    mark, width, numbered = r.choice(",;\t"), r.randint(1, 3), r.random() < 0.5
    lines = [mark.join(["id", "name", "size"][:width])]
    for _ in range(r.randint(1, 3)):
        for _ in range(r.randint(2, 12)):
            marks.append(f"{'' if numbered else 'k'}{7000 + len(marks)}")
            lines.append(mark.join([marks[-1], "word", "12", "more", "34"][:width]))
        width = max(width + r.choice([-1, 1, 1]), 1)
        lines += [""] * (r.random() < 0.3)
    try:
        result = read("\n".join(lines))
    except setu.FatalError as error:
        kept = str(error)
    else:
        kept = repr([result.rows, [each.row["text"] for each in result.rejected]])
    assert "give skip_rows" in kept or [each for each in marks if each not in kept] == []


@pytest.mark.parametrize(
    ("end", "lines"),
    [
        (",,\nMade up,,\n", 1),
        ("Source: a survey,,\n,,\n", 1),
        ('\n"Counted in\nDecember",,\nProvisional,,', 3),
        ("Finland,,\n", 0),
        (",,\nFinland,East,4\n", 0),
    ],
)
def test_a_note_that_fills_a_row_is_a_problem_until_skip_footer_says(read, end, lines):
    text = "country,area,people\nNorway,North,10\nNorway,South,20\n" + end
    asked = [f"give skip_footer={lines} " in each for each in read(text).stream.problems]
    assert asked == [True] * bool(lines)
    settled = read(text, skip_footer=lines)
    assert (len(settled.rows), settled.stream.problems) == (2 if lines else 3, ())
    assert not read(text, skip_footer=0).stream.problems


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-8"])
@pytest.mark.parametrize("options", [{}, {"encoding": "cp1252"}])
def test_a_byte_order_mark_names_the_encoding(read, encoding, options):
    assert read("\ufeffid,name\r\n1,Zoë\r\n".encode(encoding), **options).rows == [(1, "Zoë")]
    assert read('\ufeff[{"a": "Zoë"}]'.encode(encoding), "t.json", **options).rows == [("Zoë",)]


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("pair", [("1.1", "1.10"), ("2.50", "2.5"), ("3.100", "3.10")])
@pytest.mark.parametrize("between", [0, 400])
def test_values_that_differ_in_a_last_zero_stay_apart(read, small_blocks, mark, pair, between):
    values = [pair[0], "9.2", "9.25", *(f"{n}.{n % 90 + 10}" for n in range(10, between)), pair[1]]
    values = [value.replace(".", mark) for value in values]
    result = read("id;v\n" + "".join(f"1;{value}\n" for value in values))
    assert result.column("v") == values
    assert "types=v:decimal" in result.warnings


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("files", "kind"),
    [(["1.1\n1.2", "1.9\n1.10"], "string"), (["3.5\n4.25", "3.50\n4.20"], "decimal128(38, 2)")],
    ids=["versions", "prices"],
)
def test_zeros_count_between_files_if_one_pads_unevenly(read_path, tmp_path, files, kind, order):
    for name, text in zip("ab", files[::order], strict=True):
        (tmp_path / f"{name}.csv").write_text(f"v\n{text}\n")
    result = read_path(tmp_path / "*.csv")
    assert result.types == [kind]
    assert len(set(result.column("v"))) == (4 if kind == "string" else 3)


@pytest.mark.parametrize("seed", range(25))
def test_a_column_is_text_exactly_when_it_has_such_a_pair(read, small_blocks, seed):
    r = random.Random(seed)
    digits = (
        "".join(r.choices("0123456789", k=r.randint(1, 5))) for _ in range(r.choice([9, 300]))
    )
    values = [f"{r.randrange(200)}.{each}" for each in digits]
    fractions = {value for value in values if D(value) % 1}
    twins = len(set(map(D, fractions))) < len(fractions)
    found = read("id,v\n" + "".join(f"1,{value}\n" for value in values)).column("v")
    assert found == (values if twins else list(map(D, values)))


def test_numbers_of_uneven_length_are_still_numbers(read):
    values = ["19.99", "5.5", "10.20", "0", "0.00", "0.0"]
    assert read("id,v\n" + "".join(f"1,{v}\n" for v in values)).column("v") == list(map(D, values))


@pytest.mark.parametrize("options", [{}, {"types": "v:decimal(9,3),day:date"}])
def test_each_file_of_a_glob_has_its_own_decimal_mark_and_dates(read_path, tmp_path, options):
    (tmp_path / "a.csv").write_text("v;day\n1.234,50;31/01/2024\n")
    (tmp_path / "b.csv").write_text("v,day\n3.50,01/30/2024\n")
    (tmp_path / "c.csv").write_text("v;day\n2.500;\n")
    (tmp_path / "d.csv").write_text("v,day\n2.500,\n")
    result = read_path(tmp_path / "*.csv", **options)
    assert result.column("v") == [D("1234.5"), D("3.5"), 2500, D("2.5")]
    assert result.column("day") == [dt.date(2024, 1, 31), dt.date(2024, 1, 30), None, None]


def test_a_file_with_only_empty_strings_keeps_a_column_of_a_glob_text(read_path, tmp_path):
    (tmp_path / "a.csv").write_text("id,v\n1,5\n")
    (tmp_path / "b.csv").write_text('id,v\n2,""\n')
    assert read_path(tmp_path / "*.csv").column("v") == ["5", ""]


def test_an_unreadable_file_of_a_glob_is_rejected_once(read_path, tmp_path):
    (tmp_path / "a.csv").write_bytes(b"id,name\n1,Zo\xeb\n")
    (tmp_path / "b.csv").write_text("id,name\n2,Ann\n3,Bob\n")
    result = read_path(tmp_path / "*.csv", batch_rows=1)
    assert result.rows == [(2, "Ann"), (3, "Bob")]
    assert [(each.stage, each.row["file"][-5:]) for each in result.rejected] == [("file", "a.csv")]
    rest = read_path(tmp_path / "*.csv", position=result.batches[1].position)
    assert (rest.rows, rest.rejected) == ([(3, "Bob")], [])


@pytest.mark.parametrize("nested", [False, True])
def test_a_parquet_file_that_repeats_one_long_value_is_refused(registry, tmp_path, nested):
    values = pa.DictionaryArray.from_arrays([0] * 20_000, ["x" * (1 << 20)])
    values = pa.ListArray.from_arrays(range(20_001), values) if nested else values
    options = {"compression": "zstd", "store_schema": False, "write_statistics": False}
    pq.write_table(pa.table({"v": values}), path := tmp_path / "t.parquet", **options)
    with (
        registry.source(str(path)) as source,
        pytest.raises(setu.FatalError, match="max_expansion"),
    ):
        source.streams()


def test_a_large_parquet_file_is_measured_as_it_is_read(read_path, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_file, "_MEASURED_BYTES", 0)
    monkeypatch.setattr(file_source, "FREE_BYTES", 100_000)
    pq.write_table(pa.table({"v": ["x" * 1000] * 200}), path := tmp_path / "t.parquet")
    assert len(read_path(path).rows) == 200
    with pytest.raises(setu.FatalError, match="max_expansion"):
        read_path(path, max_expansion=1)


def test_records_with_few_of_many_keys_come_in_bounded_pieces(
    read, read_path, tmp_path, monkeypatch
):
    monkeypatch.setattr(json_file, "_PIECE_CELLS", 40 * 30)
    records = [{f"k{n % 40}": n if n % 2 else str(n)} for n in range(100)]
    result = read("\n".join(map(json.dumps, records)), "t.jsonl")
    rows = [row for batch in result.batches for row in batch.data.to_pylist()]
    assert [{k: v for k, v in row.items() if v is not None} for row in rows] == records
    assert list(map(len, result.batches)) == [30, 30, 30, 10]
    rest = read_path(tmp_path / "t.jsonl", position=result.batches[1].position)
    assert rest.rows == result.rows[60:]
