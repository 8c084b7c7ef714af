"""Every step under the conformance kit, which also feeds it empty batches. All have NULLs."""

import datetime as dt
from decimal import Decimal as D

import pyarrow as pa
import pytest

import setu
from setu_conformance import DistributionTests, Example, OperatorTests

ORDERS = [
    {"id": 1, "who": "ann@example.org", "n": 2, "price": D("1.10")},
    {"id": 2, "who": None, "n": 0, "price": D("2.25")},
    {"id": 3, "who": "bob@example.org", "n": None, "price": None},
    {"id": 4, "who": "ann@example.org", "n": 4, "price": D("-0.05")},
]


def orders(options, expected):
    return Example(options, ORDERS, expected, key=("id",))


def pick(*ids, **added):
    return [
        ORDERS[id - 1] | {name: values[n] for name, values in added.items()}
        for n, id in enumerate(ids)
    ]


def rows(**columns):
    return pa.table(columns).to_pylist()


class TestDistribution(DistributionTests):
    distribution = "setu-operators"


class TestSelect(OperatorTests):
    kind = "select"
    examples = {
        "reorder": orders(
            {"columns": ["n", "id"], "rename": {"id": "key"}},
            rows(n=[2, 0, None, 4], key=[1, 2, 3, 4]),
        ),
        "drop": orders({"drop": ["id", "who", "price"]}, rows(n=[2, 0, None, 4])),
    }


class TestLimit(OperatorTests):
    kind = "limit"
    examples = {"some": orders({"rows": 3}, pick(1, 2, 3)), "none": orders({"rows": 0}, [])}


class TestFilter(OperatorTests):
    kind = "filter"
    examples = {
        "null-is-left-out": orders({"where": "n > 0"}, pick(1, 4)),
        "failing": orders({"where": "4 // n = 1"}, pick(4)),
    }


class TestCompute(OperatorTests):
    kind = "compute"
    examples = {
        "chained": orders(
            {"columns": {"total": "price * n", "twice": "total * 2"}},
            pick(
                *(1, 2, 3, 4),
                total=[D("2.2"), D(0), None, D("-0.2")],
                twice=[D("4.4"), D(0), None, D("-0.4")],
            ),
        ),
        "failing": orders(
            {"columns": {"each": "price / n"}}, pick(1, 3, 4, each=[D("0.55"), None, D("-0.0125")])
        ),
    }


class TestExpression(OperatorTests):
    kind = "expression"
    examples = {
        "list": orders({"select": "id AS key, 4 // n AS q"}, rows(key=[1, 3, 4], q=[2, None, 1])),
        "star": orders(
            {"select": "* EXCLUDE (who, PRICE) REPLACE (n + 1 AS n) RENAME (id AS key)"},
            rows(key=[1, 2, 3, 4], n=[3, 1, None, 5]),
        ),
    }


class TestCast(OperatorTests):
    kind = "cast"
    examples = {
        "exact": Example(
            {"columns": {"a": "int64"}},
            rows(a=["1", None, "1.5", "nineteen", "007", "2.0"]),
            rows(a=[1, None, 2]),
        ),
        "rounded": Example(
            {"columns": {"a": {"type": "decimal(4,1)", "round": "half_even"}}},
            rows(a=["1.25", None, "x", "1.35", "1000"]),
            rows(a=[D("1.2"), None, D("1.4")]),
        ),
        "format": Example(
            {"columns": {"a": {"type": "date", "format": "%d/%m/%Y"}}},
            rows(a=["02/01/2024", None, "31/02/2024"]),
            rows(a=[dt.date(2024, 1, 2), None]),
        ),
    }


class TestValidate(OperatorTests):
    kind = "validate"
    examples = {
        "required": orders({"required": ["who"], "checks": ["price >= 0"]}, pick(1, 3)),
        "ranges": orders({"ranges": {"n": {"min": 1, "max": 3}}}, pick(1, 3)),
        "patterns": orders({"patterns": {"who": "b.*"}}, pick(2, 3)),
        "allowed": orders({"allowed": {"n": [0, 4]}}, pick(2, 3, 4)),
        "schema": orders(
            {"json_schema": {"required": ["n"], "properties": {"price": {"multipleOf": 0.1}}}},
            pick(1),
        ),
    }


class TestDedupe(OperatorTests):
    kind = "dedupe"
    examples = {
        "first": orders({"key": ["who"]}, pick(1, 2, 3)),
        "last": orders({"key": ["who"], "keep": "last"}, pick(2, 3, 4)),
        "whole-rows": Example(
            {},
            rows(a=[None, "null", None, "x,y", "x"], b=["1", "1", "1", "z", "y,z"]),
            rows(a=[None, "null", "x,y", "x"], b=["1", "1", "z", "y,z"]),
        ),
    }


class TestAggregate(OperatorTests):
    kind = "aggregate"
    examples = {
        "grouped": orders(
            {"group_by": ["who"], "columns": {"n": "count(*)", "mean": "avg(price)"}},
            [
                {"who": "ann@example.org", "n": 2, "mean": D("0.525")},
                {"who": "bob@example.org", "n": 1, "mean": None},
                {"who": None, "n": 1, "mean": D("2.25")},
            ],
        ),
        "failing": orders({"columns": {"q": "sum(4 // n)"}}, [{"q": 3}]),
    }


class TestRegex(OperatorTests):
    kind = "regex"
    examples = {
        "named": Example(
            {"column": "a", "pattern": r"(?P<word>[a-z]+)(-|_)(?P<n>\d+)"},
            rows(a=["!ab-12", None, "no"]),
            rows(a=["!ab-12", None, "no"], word=["ab", None, None], n=["12", None, None]),
        ),
        "required": Example(
            {"column": "a", "pattern": r"\d+", "into": ["a"], "required": True},
            rows(a=["ab-12", None, "no digits"]),
            rows(a=["12", None]),
        ),
        "replace": Example(
            {"column": "a", "pattern": r"(\d)'", "replace": r"<\1>"},
            rows(a=["1'2'", None, "é"]),
            rows(a=["<1><2>", None, "é"]),
        ),
    }


class TestJsonExtract(OperatorTests):
    kind = "jsonextract"
    examples = {
        "typed": Example(
            {"column": "a", "columns": {"a": "$.b[-1]", "n": {"path": "n", "type": "int8"}}},
            rows(a=['{"b": [1, "x"], "n": 2}', None, "{broken", '{"n": 300}', "[]"]),
            rows(a=["x", None, None], n=[2, None, None]),
        )
    }


class TestSplit(OperatorTests):
    kind = "split"
    examples = {
        "columns": Example(
            {"column": "a", "columns": ["a", "b"], "trim": True},
            rows(a=["x, y,z", None, "", "w"]),
            rows(a=["x", None, "", "w"], b=["y,z", None, None, None]),
        ),
        "rows": Example(
            {"column": "a", "separator": "|", "rows": "tag", "position": "at"},
            rows(id=[1, 2, 3], a=["x||y", None, "z"]),
            rows(id=[1, 1, 1, 2, 3], tag=["x", "", "y", None, "z"], at=[1, 2, 3, 0, 1]),
            key=("id",),
        ),
    }


class TestFlatten(OperatorTests):
    kind = "flatten"
    examples = {
        "structs": Example(
            {"separator": "."},
            pa.record_batch({"a": [{"b": 1, "c": {"d": "x"}}, None, {"b": 2, "c": None}]}),
            rows(**{"a.b": [1, None, 2], "a.c.d": ["x", None, None]}),
        ),
        "list": Example(
            {"columns": ["a"], "position": "at"},
            pa.record_batch({"id": [1, 2, 3, 4], "a": [[{"b": 1}, None], None, [], [{"b": 2}]]}),
            rows(id=[1, 1, 2, 3, 4], a_b=[1, None, None, None, 2], at=[1, 2, 0, 0, 1]),
            key=("id",),
        ),
        "json": Example(
            {"columns": ["a"]},
            [{"a": {"b": 1}}, {"a": [D("1.10"), {"b": "x"}]}, {"a": None}],
            rows(a=["1.10", '{"b":"x"}', None]),
        ),
    }


class TestMask(OperatorTests):
    kind = "mask"
    examples = {
        "methods": Example(
            {"columns": {"a": "redact", "b": "partial", "c": "hash"}, "key": "Jefe"},
            rows(
                a=[1, None],
                b=["4111111111111111", "1234567"],
                c=[None, "what do ya want for nothing?"],
            ),
            rows(
                a=["***", None],
                b=["***1111", "***"],
                # The second test case of RFC 4231.
                c=[None, "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"],
            ),
        ),
        "shift": Example(
            {"columns": {"day": "shift"}, "key": "k"},
            rows(day=["1990-01-01 09:30", "soon", None]),
            rows(day=["1989-11-26 09:30", None]),
        ),
    }


class TestLookup(OperatorTests):
    kind = "lookup"
    examples = {
        "keep": orders({}, pick(1, 2, 3, 4, word=["two", None, None, "four"])),
        "reject": orders({"missing": "reject"}, pick(1, 4, word=["two", "four"])),
        "drop": orders(
            {"missing": "drop", "columns": {"said": "word"}}, pick(1, 4, said=["two", "four"])
        ),
    }

    @pytest.fixture(autouse=True)
    def reference(self, tmp_path):
        self.path = tmp_path / "words.csv"
        self.path.write_text("number,word\n2,two\n4,four\n,none\n")

    def options(self, name):
        return {"source": str(self.path), "key": {"n": "number"}, **super().options(name)}


class TestUnnest(OperatorTests):
    kind = "unnest"
    examples = {
        "json": Example(
            {},
            rows(id=[1, 2, 3], to=[{"city": "Pune"}, None, {"city": None}], ns=[[1, 2], [], None]),
            rows(
                id=[1, 2, 3],
                to__city=["Pune", None, None],
                **{"ns[]": [[{"value": 1}, {"value": 2}], None, None]},
            ),
            key=("id",),
        ),
        "bad": Example(
            {},
            pa.record_batch(
                [['{"a": 1}', '{"a": 1 "a": 2}', '{"a": null, "a": 2}', '{"a": "\\udc00"}', None]],
                pa.schema([setu.column("v", pa.string(), logical="json")]),
            ),
            rows(v__a=[1, None]),
        ),
    }
