import json

import pytest

import setu
from setu_files.read import csv_scan

CLEAN = "id,name,city\n1,Ann,Köln\n2,Bob,Oslo\n3,Cy,Rome\n"
ROWS = [(1, "Ann", "Köln"), (2, "Bob", "Oslo"), (3, "Cy", "Rome")]
LAYOUTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "sep line": "sep=:\n" + CLEAN.replace(",", ":"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "title": "Sales report\n\n" + CLEAN,
    "title as wide as the data": "Sales report,,\n,,\n" + CLEAN,
    "details above": "Exported by,Ann\nOn,2024-01-02\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n2", "\n\n,,\n  \n2") + ",,\n\n",
    "padded names": CLEAN.replace("id,name,city", " id , name,city "),
    "spaces after commas": CLEAN.replace(",", ", ").replace(" Oslo", '"Oslo"'),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_the_clean_table(read, layout):
    result = read(LAYOUTS[layout])
    assert (result.names, result.rows, result.rejected) == (["id", "name", "city"], ROWS, [])


def test_csv_spectrum(read_path, shared_data):
    cases = sorted((shared_data / "csv-spectrum" / "csvs").glob("*.csv"))
    assert len(cases) >= 11
    for path in cases:
        expected = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_text("utf-8"))
        found = [row for batch in read_path(path).batches for row in setu.text_rows(batch.data)]
        assert found == expected, path.name


def test_decisions_are_noted_and_skipped_lines_warned_of(read):
    result = read("Report\n" + LAYOUTS["semicolons"])
    assert result.stream.notes == ("delimiter: semicolon", "header: line 2")
    assert "skipped 1 line above the header" in result.warnings


def test_a_file_without_a_header_keeps_its_first_row(read):
    result = read("1;2,5\n2;3,5\n")
    assert result.names == ["column_1", "column_2"]
    assert [(a, str(b)) for a, b in result.rows] == [(1, "2.5"), (2, "3.5")]
    assert "header=true" in result.warnings


def test_blank_and_repeated_names_are_made_distinct(read):
    assert read("a,,a,a_2\n1,2,3,4\n").names == ["a", "column_2", "a_3", "a_2"]


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("a;b,c\n1;2,3\n", {"delimiter": "comma"}, [("1;2", 3)]),
        ("a,b\nc,d\n", {"header": False}, [("a", "b"), ("c", "d")]),
        ("1,2\n3,4\n", {"header": True}, [(3, 4)]),
        ("x,y\na,b\n1,2\n", {"skip_rows": 1}, [(1, 2)]),
        ("a,b\n1,2\nTotal,2\n,\nby Ann\n\n", {"skip_footer": 2}, [(1, 2)]),
        ("a,b\n'x,y',2\n", {"quote": "'"}, [("x,y", 2)]),
        ('a,b\n"x,2\n', {"quote": "none"}, [('"x', 2)]),
        ('a,b\n"x\\"y",2\n', {"escape": "\\"}, [('x"y', 2)]),
        ("a, b\nx, y\n", {"trim": False}, [("x", " y")]),
        ("a,b\nx , y\n", {"trim": True}, [("x", "y")]),
        ("a,b\n,\n1,2\n", {"keep_blank_rows": True}, [(None, None), (1, 2)]),
        ("a\n1\n\n", {"keep_blank_rows": False}, [(1,)]),
    ],
)
def test_options_overrule_the_layout(read, text, options, rows):
    assert read(text, **options).rows == rows


def test_a_totals_row_is_kept_and_warned_of(read):
    result = read("name,amount\nAnn,1\nBob,2\nTotal,3\n")
    assert len(result.rows) == 3
    assert "skip_footer=1" in result.warnings


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_other_encodings_need_the_option(read, small_blocks, encoding):
    content = (CLEAN + CLEAN.partition("\n")[2] * 99).encode(encoding)
    with pytest.raises(setu.FatalError, match="t.csv, line .*option encoding"):
        read(content)
    assert read(content, encoding=encoding).rows == ROWS * 100


def test_a_late_bad_byte_is_placed(read, small_blocks):
    with pytest.raises(setu.FatalError, match="line 902: is not utf-8 text .byte 0xf6"):
        read(b"a,b\n" + b"1,x\n" * 900 + b"2,\xf6\n")
    with pytest.raises(setu.FatalError, match="is not cp1252 text"):
        read(b"a,b\n" + b"1,x\n" * 900 + b"2,\x81\n", encoding="cp1252")


@pytest.mark.parametrize(("rows", "at"), [(5, 0), (5, 5), (200_000, 1), (200_000, 199_999)])
def test_a_row_with_a_surplus_field_is_refused_with_its_line(read, rows, at):
    lines = [f"{n},name {n}\n" for n in range(rows)]
    result = read("".join(["id,name\n", *lines[:at], "7,too,many\n", *lines[at:]]))
    assert result.column("id") == list(range(rows))
    [rejected] = result.rejected
    assert (rejected.row["line"], rejected.row["text"]) == (str(at + 2), "7,too,many")
    assert rejected.row["file"].endswith("t.csv")
    assert "3 fields where the table has 2" in rejected.reasons[0]


def test_lines_are_counted_through_quoted_newlines(read, small_blocks):
    result = read("a,b\r\n" + '1,"x\r\ny"\r\n' * 300 + 'short\r\n2,"a"b\r\n3,z\r\n')
    assert result.rows == [(1, "x\r\ny")] * 300 + [(3, "z")]
    assert [each.row["line"] for each in result.rejected] == ["602", "603"]


def test_a_row_longer_than_a_chunk_is_read(read, small_blocks):
    long = "line, with more\n" * 2000
    result = read("a,b\n" + "1,x\n" * 500 + f'2,"{long}"\n3,{"y" * 9000}\n4,z')
    assert result.rows[500:] == [(2, long), (3, "y" * 9000), (4, "z")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n1,"open\n2,x\n', "line 2: a quote opens here and is never closed"),
        ('a,b\n1,"open\n2,"x"\n3,y\n', "line 2: a quote opens here"),
        ('"a,b\n1,2\n', "line 1: a quote opens here"),
        ('[{"a": 1}]', "its content is JSON"),
        ("<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04\xff", "workbook or a zip"),
        (b"\x1f\x8b\x08\xff", "gzip"),
        ("a,b\n".encode("utf-16-le"), "option encoding"),
        ("", "is empty"),
        ("," * 16_384 + "x\n", "limit of 16,384 columns"),
        ("," * 50_000, "limit of 16,384 columns"),
    ],
    ids=range(11),
)
def test_bad_files_are_refused_by_name_and_place(read, content, message):
    with pytest.raises(setu.SetuError, match=f"t.csv.*{message}"):
        read(content)


@pytest.mark.parametrize("rest", ["x" * 50_000, '"' + "x\n" * 25_000], ids=["line", "quote"])
@pytest.mark.parametrize("before", [0, 500])
def test_a_row_past_the_limit_is_refused(read, small_blocks, monkeypatch, rest, before):
    monkeypatch.setattr(csv_scan, "MAX_ROW_BYTES", 10_000)
    with pytest.raises(setu.FatalError, match=f"line {before + 2}: a row is longer than the limit"):
        read("a,b\n" + "1,x\n" * before + "2," + rest)
