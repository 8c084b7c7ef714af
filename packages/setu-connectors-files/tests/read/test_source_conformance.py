import json
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import setu
from setu_conformance import KINDS, SourceTests


class Folder(SourceTests):
    @pytest.fixture(autouse=True)
    def _folder(self, tmp_path):
        self.folder = tmp_path

    def options(self, name):
        return {"path": str(self.folder)}

    def faults(self):
        return [({"path": str(self.folder / "missing" / "a.csv")}, setu.ConfigError)]


def spelt(value):
    if isinstance(value, Decimal):
        return f"{value:f}"
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


class TestCsvSource(Folder):
    kind = "csv"
    kinds = KINDS - {"bytes", "json", "list"}
    as_text = frozenset({"decimal", "uint64", "float"})

    def seed(self, table):
        def field(value):
            text = "" if value is None else spelt(value)
            quote = value == "" or any(mark in text for mark in ',"\r\n')
            return '"' + text.replace('"', '""') + '"' if quote else text

        rows = [table.columns, *([row[name] for name in table.columns] for row in table.rows)]
        text = "".join(",".join(map(field, row)) + "\n" for row in rows)
        (self.folder / f"{table.name}.csv").write_bytes(text.encode())


class TestJsonSource(Folder):
    kind = "json"
    kinds = KINDS - {"bytes", "date", "time", "timestamp", "timestamptz"}
    as_text = frozenset({"decimal", "float", "json", "list"})

    def seed(self, table):
        def member(name, value):
            number = isinstance(value, Decimal)
            return f"{json.dumps(name)}: {spelt(value) if number else json.dumps(value)}"

        rows = (", ".join(member(*pair) for pair in row.items()) for row in table.rows)
        (self.folder / f"{table.name}.jsonl").write_text("".join(f"{{{r}}}\n" for r in rows))


class TestParquetSource(Folder):
    kind = "parquet"
    as_text = frozenset({"json"})

    def seed(self, table):
        # A page is the least that can be read, and by default one holds 1,024 rows however wide.
        path = self.folder / f"{table.name}.parquet"
        pq.write_table(pa.table(table.to_arrow()), path, write_batch_size=64)


class TestExcelSource(Folder):
    kind = "excel"
    kinds = frozenset({"int", "text", "bool", "float", "date", "time", "timestamp"})
    # A workbook cannot hold these, or openpyxl cannot write them.
    lacks = (
        *("int-extremes", "float-extremes", "float-nan", "text-empty", "text-nul", "text-long"),
        *("text-return", "date-extremes", "time-micros", "timestamp-micros", "timestamp-extremes"),
    )

    def seed(self, table):
        book = openpyxl.Workbook()
        book.active.append(list(table.columns))
        for row in table.rows:
            book.active.append([row[name] for name in table.columns])
        for cell in (cell for row in book.active.rows for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
        book.save(self.folder / f"{table.name}.xlsx")


class TestDropFolder(TestCsvSource):
    """It has one stream, so each table gets a folder of its own."""

    kind = "drop"

    def options(self, name):
        return {"path": f"{self.folder / name}/", "settle_seconds": 0}

    def seed(self, table):
        super().seed(table)
        (self.folder / table.name).mkdir(exist_ok=True)
        (self.folder / f"{table.name}.csv").replace(self.folder / table.name / "a.csv")
