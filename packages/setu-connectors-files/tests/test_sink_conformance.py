"""The kit on every file sink. Each output is read back without Setu."""

import csv
import gzip
import io
import json
import re
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.escape import unescape
from pyarrow.fs import FileSelector, LocalFileSystem

from setu_conformance import KINDS, SinkTests


class Folder:
    suffix = ""
    settings = {}

    @pytest.fixture(autouse=True)
    def place(self, tmp_path):
        self.url = self.root = str(tmp_path)
        self.fs = LocalFileSystem()

    def options(self, name):
        return {"path": f"{self.url}/*{self.suffix}", **self.settings}

    def content(self, path):
        with self.fs.open_input_stream(path, compression=None) as file:
            return file.read()

    def read(self, name):
        wanted = re.escape(name) + r"(\.\d{5})?" + re.escape(self.suffix)
        found = self.fs.get_file_info(FileSelector(self.root))
        paths = sorted(each.path for each in found if re.fullmatch(wanted, each.base_name))
        return [row for path in paths for row in self.parse(self.content(path))]


class InBucket:
    @pytest.fixture(autouse=True)
    def place(self, s3_bucket):
        self.url, self.root, self.fs = s3_bucket.url, s3_bucket.name, s3_bucket.filesystem()


class Variant:
    """Runs the checks whose names match `only`; another class has run the rest on the same code."""

    kinds = frozenset({"int", "text"})

    @classmethod
    def _tests(cls):
        tests = super()._tests()
        for name in tests:
            setattr(cls, name, None)
        return {name: test for name, test in tests.items() if re.search(cls.only, name)}


class TestCsv(Folder, SinkTests):
    kind, suffix, as_text = "csv", ".csv", KINDS

    def parse(self, content):
        # Python's reader cannot tell "" from nothing before 3.13.
        options = pa.csv.ConvertOptions(
            column_types=dict.fromkeys(
                next(csv.reader([content.decode().split("\n")[0]])), "string"
            ),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        lines = pa.csv.ParseOptions(newlines_in_values=True)
        return pa.csv.read_csv(io.BytesIO(content), None, lines, options).to_pylist()


class TestJsonArray(Folder, SinkTests):
    kind, suffix = "json", ".json"
    as_text = frozenset({"float", "date", "time", "timestamp", "timestamptz", "bytes"})

    def parse(self, content):
        return json.loads(content, parse_float=Decimal, parse_constant=pytest.fail)


class TestJsonLinesInGzip(Variant, Folder, SinkTests):
    only = "cancelled|mid_stream|empty|overwrite|columns_are_added"
    kind, suffix, as_text = "json", ".jsonl.gz", ()

    def parse(self, content):
        return [json.loads(line) for line in gzip.decompress(content).splitlines()]


class TestParquet(Folder, SinkTests):
    kind, suffix, as_text = "parquet", ".parquet", frozenset({"json"})

    def parse(self, content):
        return pq.ParquetFile(io.BytesIO(content)).read().to_pylist()


class TestParquetInS3(Variant, InBucket, TestParquet):
    only = "stale"


class TestExcel(Folder, SinkTests):
    kind, suffix, as_text = "excel", ".xlsx", KINDS

    def parse(self, content):
        rows = openpyxl.load_workbook(io.BytesIO(content)).active.values
        names = next(rows)
        return [
            {n: unescape(v) if isinstance(v, str) else v for n, v in zip(names, row, strict=True)}
            for row in rows
        ]


class TestBlob(Folder, SinkTests):
    kind, as_text = "blob", frozenset({"json"})

    def options(self, name):
        return {"path": self.url, "max_rows": 25, **self.settings}

    def read(self, name):
        try:
            files = json.loads(self.content(f"{self.root}/{name}/manifest.json"))["stream"]["files"]
        except FileNotFoundError:
            return []
        contents = (self.content(f"{self.root}/{name}/{file['name']}") for file in files)
        return [row for content in contents for row in self.parse(content)]

    def parse(self, content):
        return pa.ipc.open_stream(content).read_all().to_pylist()


class TestBlobAsParquet(Variant, TestBlob):
    only, kinds = "cancelled|values|mid_stream|checker", KINDS
    settings = {"file_format": "parquet"}
    parse = TestParquet.parse
