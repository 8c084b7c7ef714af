"""Sums and products of decimals in Arrow. DuckDB takes longer to plan one than Arrow to do it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from setu_operators.sql import syntax
from setu_operators.sql.syntax import Node

Formula = Callable[[pa.RecordBatch], pa.Array]

_KERNELS = {"+": pc.add, "-": pc.subtract, "*": pc.multiply}


def formula(tree: Node, inputs: Mapping[str, pa.Field], result: pa.DataType) -> Formula | None:
    """None unless the types alone show that every digit fits, so that no row can fail."""
    found = _term(tree, inputs) if inputs and pa.types.is_decimal128(result) else None
    if found is None:
        return None
    empty = pa.record_batch({name: pa.nulls(0, field.type) for name, field in inputs.items()})
    try:
        kind = found(empty).type
    except pa.ArrowInvalid:  # more than 38 digits
        return None
    # Arrow gives a product one digit more than it can need.
    spare = syntax.function(tree) == "*"
    fits = pa.types.is_decimal128(kind) and kind.precision - spare <= result.precision
    return found if fits and kind.scale == result.scale else None


def _term(node: Node, inputs: Mapping[str, pa.Field]) -> Formula | None:
    if re.fullmatch(r"-?\d+(\.\d+)?", text := syntax.constant(node, "INTEGER", "NUMERIC") or ""):
        number = pa.scalar(Decimal(text))
        return lambda data: number
    if (kind := _column_type(node, inputs)) is not None:
        [name] = node["column_names"]
        exact = pa.types.is_integer(kind) or _is_decimal(kind)
        return (lambda data: data[name]) if exact else None
    kernel, operands = _KERNELS.get(syntax.function(node)), syntax.arguments(node)
    # Without a decimal column it is arithmetic on integers, whose overflow rejects the row.
    decimal = any(_is_decimal(_column_type(each, inputs)) for each in syntax.walk(node))
    if not (kernel and len(operands) == 2 and decimal):
        return None
    left, right = (_term(each, inputs) for each in operands)
    return (lambda data: kernel(left(data), right(data))) if left and right else None


def _column_type(node: Node, inputs: Mapping[str, pa.Field]) -> pa.DataType | None:
    path = node.get("column_names", ())
    return inputs[path[0]].type if len(path) == 1 and path[0] in inputs else None


def _is_decimal(kind: pa.DataType | None) -> bool:
    return kind is not None and pa.types.is_decimal128(kind) and 0 <= kind.scale <= kind.precision
