"""An aggregate expression in three parts: inputs per row, aggregate calls, and a result per group.

The first and the last are ordinary expressions, so they are as exact and as guarded as any other.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cache

import pyarrow as pa

import setu
from setu_operators.columns import is_unbounded_decimal, strip_trailing_zeros
from setu_operators.sql import bindings, engine, syntax
from setu_operators.sql.checks import check_plan
from setu_operators.sql.expression import Expression, compile_expression
from setu_operators.sql.rewriter import scale_of
from setu_operators.sql.syntax import Node, build, render

ROW = "row"
"""The column that numbers the rows as they were read."""

_UNBOUNDED = pa.decimal128(38, 18)
_IN_ORDER = re.compile(r"first|last|any_value|arbitrary|list|array_agg|string_agg|group_concat")
_INTERPOLATES = re.compile(r"median|mad|quantile_cont|approx_quantile")


@cache
def _aggregates() -> frozenset[str]:
    query = "SELECT list(function_name) FROM duckdb_functions() WHERE function_type = 'aggregate'"
    return frozenset(engine.scalar(query))


@dataclass(frozen=True)
class AggregateInput:
    """What an aggregate function takes from each row, and the type in which DuckDB gets it."""

    expression: Expression
    type: pa.DataType
    label: str


@dataclass(frozen=True)
class AggregateCall:
    """One call of an aggregate function, over the columns that hold `AggregateInput`s."""

    sql: str
    field: pa.Field
    sources: list[str]
    label: str

    def result(self, array: pa.Array) -> pa.Array:
        try:
            array.validate(full=True)  # DuckDB lets a sum pass its 38 digits
            if setu.logical_type(self.field) == "decimal":
                return strip_trailing_zeros(setu.to_text(array))
            return array.cast(self.field.type)
        except pa.ArrowInvalid:
            raise setu.FatalError(
                f"{self.label}: a total does not fit {setu.type_name(array.type)}; cast the values "
                "to a type with more room, as in sum(x::DECIMAL(38,0)) or sum(x::DOUBLE)"
            ) from None


class AggregatePlan:
    """Collects the inputs and calls of a step's expressions, each only once."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self.values: dict[str, AggregateInput] = {}
        self.totals: dict[str, AggregateCall] = {}

    def add(self, label: str, text: str, keys: list[str]) -> Expression:
        """The expression for a group, over its `keys` and `totals`. Raises `ConfigError`."""

        def visit(node: Node) -> Node:
            if syntax.function(node) in _aggregates():
                return self._call(node, label)
            name = bindings.find(node.get("column_names", [""])[0], self._schema.names)
            if name is not None and name not in keys:
                raise setu.ConfigError(
                    f"{name} may differ within a group; add it to group_by, or write min({name})"
                )
            return syntax.map_children(node, visit)

        sql = render(visit(syntax.parse(text)))
        fields = [*map(self._schema.field, keys), *(each.field for each in self.totals.values())]
        return replace(compile_expression(sql, pa.schema(fields)), text=text)

    def _call(self, call: Node, label: str) -> Node:
        name, operands = syntax.function(call), syntax.arguments(call)
        inner = (each for child in syntax.children(call) for each in syntax.walk(child))
        if _aggregates() & set(map(syntax.function, inner)):
            raise setu.ConfigError("one aggregate is inside another; use two aggregate steps")
        if name in ("avg", "mean") and len(operands) == 1:
            field = compile_expression(render(operands[0]), self._schema).field
            exact = pa.types.is_integer(field.type) or pa.types.is_decimal(field.type)
            if exact or is_unbounded_decimal(field):  # DuckDB's average is a float
                total, count = (
                    render(self._total(_renamed(call, part), label, wide=True))
                    for part in ("sum", "count")
                )
                return build(f"{total} / {count}")
        return self._total(call, label)

    def _total(self, call: Node, label: str, wide: bool = False) -> Node:
        used: dict[str, AggregateInput] = {}

        def column(node: Node) -> Node:
            if syntax.is_constant(node):
                return node
            text = render(node)
            if call["filter"] and node is not call["filter"] and node["class"] != "COLUMN_REF":
                text = f"CASE WHEN {render(call['filter'])} THEN {text} END"  # may guard it
            name = self._value(text, label)
            used[name] = self.values[name]
            return syntax.reference(name)

        name, call = syntax.function(call), syntax.map_children(call, column)
        if _IN_ORDER.fullmatch(name) and call["arguments"]:
            by = render(syntax.arguments(call)[0]) if call["distinct"] else engine.identifier(ROW)
            given, last = call["order_bys"], build(f"first(1 ORDER BY {by})")["order_bys"]
            call["order_bys"] = given | {"orders": given["orders"] + last["orders"]}
        sql = render(call)
        source = bindings.from_item(
            [(ROW, pa.int64()), *((n, each.type) for n, each in used.items())]
        )
        try:
            kind = bindings.type_of(sql, source)
            if _INTERPOLATES.fullmatch(name) and kind.startswith("DECIMAL"):
                raise setu.ConfigError(f"{name}() would round; cast its value with ::DOUBLE")
            check_plan(sql, source, grouped=True)
        except setu.ConfigError as error:
            error.args = tuple(self._as_written(each) for each in error.args)
            raise
        if kind.endswith("HUGEINT"):
            kind = "DECIMAL(38,0)" if wide else "BIGINT"
            sql = f"CAST({sql} AS {kind})"
        field = bindings.result_field("", kind)
        if scale_of(kind) and any(is_unbounded_decimal(v.expression.field) for v in used.values()):
            field = setu.column("", pa.string(), logical="decimal")
        same = (own for own, each in self.totals.items() if each.sql == sql)
        own = next(same, f"total#{len(self.totals)}")
        sources = [each for value in used.values() for each in value.expression.columns]
        self.totals.setdefault(own, AggregateCall(sql, field.with_name(own), sources, label))
        return syntax.reference(own)

    def _value(self, text: str, label: str) -> str:
        same = (name for name, each in self.values.items() if each.expression.text == text)
        name = next(same, f"value#{len(self.values)}")
        expression = compile_expression(text, self._schema)
        kind = (
            _UNBOUNDED
            if is_unbounded_decimal(expression.field)
            else bindings.input_type(expression.field)
        )
        self.values.setdefault(name, AggregateInput(expression, kind, label))
        return name

    def _as_written(self, message: str) -> str:
        return re.sub(r'"(value#\d+)"', lambda m: self.values[m[1]].expression.text, message)


def _renamed(call: Node, name: str) -> Node:
    return call | {"function_name": name, "qualified_name": {"path": [name]}}
