"""The test kit that every Setu plugin must pass: subclass a class and add a small harness.

The harness reaches the system with its own driver, never through the plugin, so that mirrored
bugs in a source and its sink cannot cancel. The plugin's spec decides which tests run.

    class Shelf:
        kind = "shelf"
        kinds = KINDS - {"list"}      # the kinds of column that the harness can make and read
        as_text = {"decimal"}         # those that the system keeps as text

        @pytest.fixture(autouse=True)
        def shelf(self, tmp_path):
            self.db = shelf.connect(tmp_path)

        def options(self, name):      # the plugin's options, for reaching the stream `name`
            return {"path": str(self.db.path)}

        def seed(self, table):        # sources: make the stream, replacing any of that name
            self.db.put(table.name, table.columns, table.key, table.rows)

        def read(self, name):         # sinks: every row as a dict; none if there is no such stream
            return self.db.get(name, [])

    class TestSource(Shelf, SourceTests):
        lacks = {"float-nan"}         # values that cannot be put there natively

    class TestSink(Shelf, SinkTests):
        gaps = {"test_values_are_exact_or_refused[text-empty]": "shelf stores '' as NULL"}

    class TestUpper(OperatorTests):
        kind = "upper"
        examples = {"one": Example({"column": "a"}, [{"a": "x"}], expected=[{"a": "X"}])}

    class TestDistribution(DistributionTests):
        distribution = "setu-shelf"
"""

from pkgutil import iter_modules

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{each.name}" for each in iter_modules(__path__)))

from setu_conformance.distribution import DistributionTests  # noqa: E402
from setu_conformance.operator import Example, OperatorTests  # noqa: E402
from setu_conformance.sink.suite import SinkTests  # noqa: E402
from setu_conformance.source.change_log import Change  # noqa: E402
from setu_conformance.source.suite import SourceTests  # noqa: E402
from setu_conformance.values import KINDS, SAMPLES, Table  # noqa: E402

__all__ = [
    "KINDS",
    "SAMPLES",
    "Change",
    "DistributionTests",
    "Example",
    "OperatorTests",
    "SinkTests",
    "SourceTests",
    "Table",
]
