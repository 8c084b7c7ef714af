"""The parts of a condition that a source, or Arrow, may apply without DuckDB."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

import setu
from setu_operators.columns import is_unbounded_decimal
from setu_operators.sql import bindings, engine, syntax
from setu_operators.sql.rewriter import COMPARISONS
from setu_operators.sql.syntax import Node

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def terms(tree: Node, inputs: Mapping[str, pa.Field]) -> list[setu.Comparison | None]:
    """What AND joins in a condition: each as a comparison with a constant, or else None.

    Empty if a row could fail the condition: a source that left the row out would hide a reject.
    """
    if any(map(is_unbounded_decimal, inputs.values())) or not syntax.is_infallible(tree):
        return []

    def comparison(column: Node, operator: Any, value: Node) -> setu.Comparison | None:
        path = column.get("column_names", ())
        if len(path) != 1 or not syntax.is_constant(value):
            return None
        scalar = _scalar(value, field := inputs[path[0]])
        return None if scalar is None else setu.Comparison(field.name, operator, scalar)

    def visit(node: Node) -> Iterator[setu.Comparison | None]:
        if node["type"] == "CONJUNCTION_AND":
            for child in node["children"]:
                yield from visit(child)
        elif node["type"] == "COMPARE_BETWEEN":
            yield comparison(node["input"], ">=", node["lower"])
            yield comparison(node["input"], "<=", node["upper"])
        elif operator := COMPARISONS.get(node["type"]):
            left, right, mirrored = node["left"], node["right"], _MIRRORED.get(operator, operator)
            yield comparison(left, operator, right) or comparison(right, mirrored, left)
        else:
            yield None

    return list(visit(tree))


def _scalar(node: Node, field: pa.Field) -> pa.Scalar | None:
    """The constant in the column's own type, if it is exactly a value of that type."""
    kind, types = field.type, pa.types
    # Not floats, whose NaN each system orders in its own way.
    families = types.is_integer, types.is_decimal, types.is_date, types.is_timestamp
    plain_text = kind in (pa.string(), pa.large_string()) and setu.logical_type(field) is None
    if not (plain_text or types.is_boolean(kind) or any(test(kind) for test in families)):
        return None
    sql = syntax.render(node)
    if "/" in map(syntax.function, syntax.walk(node)) or "COLLATE" in sql:
        return None
    if syntax.constant(node, "STRING") is not None:
        sql = f"CAST({sql} AS {bindings.type_of('value', bindings.from_item([('value', kind)]))})"
    try:
        value = engine.project(sql, pa.record_batch({"_": [True]}))
    except engine.EvaluationError:
        return None
    if setu.is_text(value.type) != plain_text or types.is_floating(value.type):
        return None
    fitted = setu.fit(value, kind)[0][0]
    try:
        return None if fitted.as_py() is None else fitted
    except (OverflowError, ValueError):  # infinity, or a year that no driver could send
        return None
