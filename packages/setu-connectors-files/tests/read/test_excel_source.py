import datetime as dt
import io
from decimal import Decimal as D

import pytest
import xlsxwriter

import setu


def workbook(**sheets):
    """A cell is a value, a (value, number format) or a [formula, cached result]."""
    out = io.BytesIO()
    with xlsxwriter.Workbook(out) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for r, c, cell in ((r, c, x) for r, row in enumerate(rows) for c, x in enumerate(row)):
                if isinstance(cell, list):
                    sheet.write_formula(r, c, cell[0], None, cell[1])
                elif isinstance(cell, tuple):
                    sheet.write(r, c, cell[0], book.add_format({"num_format": cell[1]}))
                else:
                    sheet.write(r, c, cell)
    return out.getvalue()


def test_each_sheet_with_content_is_a_stream(registry, read_path, tmp_path):
    path = tmp_path / "book.XLSX"
    path.write_bytes(workbook(Orders=[["id"], [1]], Blank=[], People=[["name"], ["Ann"]]))
    with registry.source(str(path)) as source:
        assert [stream.name for stream in source.discover()] == ["Orders", "People"]
    assert read_path(path, "People").rows == [("Ann",)]


def test_cells_keep_their_meaning_under_a_title(read):
    day, at = dt.date(2024, 2, 29), dt.datetime(2024, 2, 29, 9, 30)
    names = ["code", "shown", "price", "day", "at", "double", "paid", "note"]
    dates = (day, "dd/mm/yy"), (at, "m/d/yy h:mm")
    row = ["10115", (501, "00000"), 1.234, *dates, ["=D4*2", 2.468], True, 'a\t"b"\r\nc']
    result = read(workbook(S=[[None, "Sales"], [], [None, *names], [None, *row]]), "t.xlsx")
    assert result.names == names
    assert result.rows == [("10115", "00501", D("1.234"), day, at, D("2.468"), True, row[-1])]


@pytest.mark.parametrize("options", [{}, {"decimal_mark": ","}])
def test_text_with_a_decimal_comma_does_not_change_real_numbers(read, options):
    content = workbook(S=[["real", "typed"], [1.234, "2,5"]])
    assert read(content, "t.xlsx", **options).rows == [(D("1.234"), "2,5")]
    declared = read(content, "t.xlsx", types="typed:decimal", **options)
    assert declared.rows == [(D("1.234"), D("2.5"))]


def test_a_formula_that_was_never_calculated_stops_a_copy_unless_it_may_be_null(
    read, registry, tmp_path
):
    content = workbook(S=[["a", "b"], [1, ["=A2", ""]]])
    assert read(content, "t.xlsx", uncalculated_formulas="null").rows == [(1, None)]
    path, out = str(tmp_path / "t.xlsx"), tmp_path / "out.csv"
    with registry.sink(str(out)) as sink:
        with (
            registry.source(path) as source,
            pytest.raises(setu.ConfigError, match="no saved result"),
        ):
            setu.copy(source, sink, setu.Options())
        assert not out.exists()
        with registry.source(path, uncalculated_formulas="null") as source:
            setu.copy(source, sink, setu.Options())
    assert out.read_text() == "a,b\n1,\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (workbook(S=[["a"], [1]])[:900], "damaged, cut off"),
        (b"a,b\n1,2\n", "not a workbook"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "old or password-protected"),
        (b"", "is empty"),
    ],
    ids=range(4),
)
def test_bad_workbooks_are_refused_by_name(read, content, message):
    with pytest.raises(setu.FatalError, match=f"t.xlsx: .*{message}"):
        read(content, "t.xlsx")
