import datetime as dt
import io
import zipfile
from decimal import Decimal as D

import pytest
import python_calamine
import xlsxwriter
import xlwt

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


@pytest.mark.parametrize(
    ("shown", "values", "expected"),
    [
        ("yyyy-mm-dd", [12_000_000, -3, 0, 60], [12_000_000, -3, 0, 60]),
        ("yyyy-mm-dd", [59, 61], [dt.date(1900, 2, 28), dt.date(1900, 3, 1)]),
        ("h:mm:ss", [0.5, 2.25, 1, -0.25], ["PT43200S", "PT194400S", "PT86400S", "PT-21600S"]),
        ("[h]:mm", [2.25, 0], ["PT194400S", "PT0S"]),
        ("h:mm AM/PM", [0.5, 0], [dt.time(12), dt.time(0)]),
        ("h:mm", [45_000.5], [dt.datetime(2023, 3, 15, 12)]),
    ],
)
def test_a_number_is_what_its_format_says_only_if_it_can_be(read, shown, values, expected):
    content = workbook(S=[["id", "v"], *([1, (value, shown)] for value in values)])
    assert read(content, "t.xlsx").column("v") == expected


def test_a_note_under_the_table_names_skip_footer(read):
    content = workbook(S=[["area", "people"], ["North", 10], [], ["Source: a survey, 2024"]])
    [problem] = read(content, "t.xlsx").stream.problems
    assert "give skip_footer=1" in problem
    assert read(content, "t.xlsx", skip_footer=1).rows == [("North", 10)]


def test_a_damaged_workbook_in_a_glob_is_rejected(read_path, tmp_path):
    (tmp_path / "a.xlsx").write_bytes(b"PK")
    (tmp_path / "b.xlsx").write_bytes(workbook(S=[["id"], [1]]))
    result = read_path(tmp_path / "*.xlsx")
    assert (result.rows, [each.row["file"][-6:] for each in result.rejected]) == (
        [(1,)],
        ["a.xlsx"],
    )


def test_calamine_is_less_exact_than_openpyxl(read):
    """Once this fails, calamine can read .xlsx too."""
    content = workbook(S=[["code", "at"], [(501, "00000"), (45_000, "yyyy-mm-dd hh:mm")]])
    assert read(content, "t.xlsx").rows == [("00501", dt.datetime(2023, 3, 15))]
    book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    rows = book.get_sheet_by_name("S", load_merged_cells=False).to_python()
    assert rows[1] == [501, dt.date(2023, 3, 15)]


def test_an_xls_workbook_is_read(read):
    book = xlwt.Workbook()
    sheet = book.add_sheet("S")
    cells = {
        "zip": ("00501", "General"),
        "price": (0.1 + 0.2, "General"),
        "day": (45_000, "yyyy-mm-dd"),
        "ref": (12_000_000, "yyyy-mm-dd"),
        "used": (2.25, "[h]:mm"),
        "hours": (2.25, "h:mm:ss"),
        "paid": (True, "General"),
    }
    for column, (name, (value, shown)) in enumerate(cells.items()):
        sheet.write(2, column, name)
        sheet.write(3, column, value, xlwt.easyxf(num_format_str=shown))
    sheet.write(2, 7, "error")
    sheet.row(3).set_cell_error(7, "#DIV/0!")
    book.save(out := io.BytesIO())
    price, day, hours = D("0.30000000000000004"), dt.date(2023, 3, 15), "PT194400S"
    result = read(out.getvalue(), "t.xls", skip_rows=2)
    assert result.rows == [("00501", price, day, 12_000_000, hours, hours, True, "#DIV/0!")]


def test_an_ods_workbook_is_read(read):
    def cell(kind, attribute, value):
        return f'<table:table-cell office:value-type="{kind}" office:{attribute}="{value}"/>'

    values = {
        "zip": cell("string", "string-value", "00501"),
        "price": cell("float", "value", "1.234"),
        "day": cell("date", "date-value", "2024-02-29"),
        "at": cell("date", "date-value", "2024-02-29T09:30:00"),
        "time": cell("time", "time-value", "PT09H30M00S"),
        "used": cell("time", "time-value", "PT54H00M00S"),
    }
    rows = [[cell("string", "string-value", name) for name in values], values.values()]
    xml = "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in rows)
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="S">{xml}</table:table>')
    at = dt.datetime(2024, 2, 29, 9, 30)
    expected = "00501", D("1.234"), at.date(), at, at.time(), "PT194400S"
    assert read(out.getvalue(), "t.ods").rows == [expected]
