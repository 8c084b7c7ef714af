"""The columns that an expression uses: finding them by name, and handing them to DuckDB."""

from __future__ import annotations

from collections.abc import Iterable

import pyarrow as pa

import setu
from setu_operators.columns import is_unbounded_decimal
from setu_operators.problems import Problems, no_column
from setu_operators.sql import engine, syntax
from setu_operators.sql.syntax import Node

NOW = pa.field("now#", pa.timestamp("us", "UTC"))
"""The column through which an expression gets the time, which is read for each batch."""

_CLOCK = {
    **dict.fromkeys(
        ["now", "current_timestamp", "get_current_timestamp", "transaction_timestamp"],
        "TIMESTAMPTZ",
    ),
    **dict.fromkeys(["localtimestamp", "current_localtimestamp"], "TIMESTAMP"),
    **dict.fromkeys(["today", "current_date"], "DATE"),
    **dict.fromkeys(
        ["current_time", "get_current_time", "localtime", "current_localtime"], "TIMESTAMP::TIME"
    ),
}


def find(name: str, names: list[str]) -> str | None:
    """The column that SQL means by `name`: itself, or the only one that differs just in case."""
    alike = [name] if name in names else [each for each in names if each.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else None


def resolve(tree: Node, schema: pa.Schema) -> tuple[Node, dict[str, pa.Field]]:
    """`tree` with its names resolved, and the columns that it uses by those names, `NOW` too."""
    used: dict[str, pa.Field] = {}
    problems = Problems()
    names = schema.names

    def clock(name: str) -> Node:
        used[NOW.name] = NOW
        return syntax.build(f"{engine.identifier(NOW.name)}::{_CLOCK[name]}")

    def visit(node: Node, bound: frozenset[str]) -> Node:
        if node["class"] == "STAR":
            problems.append("* and COLUMNS stand for many columns; name the one you mean")
            return node
        if node["class"] == "LAMBDA" and node.get("syntax_type") == "LAMBDA_KEYWORD":
            own = {n["column_names"][0] for n in syntax.walk(node["lhs"]) if "column_names" in n}
            return node | {"expr": visit(node["expr"], bound | {name.lower() for name in own})}
        node = _as_call(node)
        if syntax.function(node) in _CLOCK and not node["arguments"]:
            return clock(syntax.function(node))
        if node["class"] != "COLUMN_REF":
            return syntax.map_children(node, lambda child: visit(child, bound))
        first, *members = node["column_names"]
        if first.lower() in bound:
            return node
        if (name := find(first, names)) is not None:
            # DuckDB cannot tell Id from ID.
            twins = sum(each.lower() == name.lower() for each in names) > 1
            inner = f"{name}#{names.index(name)}" if twins else name
            used[inner] = schema.field(name)
            return node | {"column_names": [inner, *members]}
        if first.lower() in _CLOCK:
            return clock(first.lower())
        dotted = ".".join(node["column_names"])
        hint = f"write {engine.identifier(dotted)}: a name with a dot needs double quotes"
        missing = f"{no_column(first, names)} (text goes in single quotes)"
        problems.append(hint if dotted in names else missing)
        return node

    resolved = visit(tree, frozenset())
    problems.raise_if_any()
    return resolved, used


def _as_call(node: Node) -> Node:
    """`name.lower()` as `lower(name)`, and `a -> b` as `json_extract(a, b)`."""
    if node["class"] == "LAMBDA":
        return syntax.build(
            f"json_extract({syntax.render(node['lhs'])}, {syntax.render(node['expr'])})"
        )
    *owner, name = node.get("qualified_name", {}).get("path", [""])
    if not owner or owner[0] in ("main", "system", "pg_catalog"):
        return node
    first = {"name": "", "expression": syntax.reference(*owner)}
    plain = {"schema": "", "catalog": "", "qualified_name": {"path": [name]}}
    return node | plain | {"arguments": [first, *node["arguments"]]}


def input_type(field: pa.Field) -> pa.DataType:
    """The Arrow type in which a column goes to DuckDB with nothing lost."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if is_unbounded_decimal(field) or pa.types.is_null(kind):
        return pa.string() if is_unbounded_decimal(field) else kind
    if pa.types.is_decimal(kind) and not 0 <= kind.scale <= kind.precision:
        return pa.decimal128(38, min(max(kind.scale, 0), 38))
    if pa.types.is_duration(kind):
        return pa.duration("us")
    return pa.float64() if pa.types.is_float16(kind) else kind


def from_item(columns: Iterable[tuple[str, pa.DataType]]) -> str:
    """A FROM item with these columns, to bind expressions against."""
    schema = pa.schema(list(columns) or [("_", pa.bool_())])
    with engine.planning_connection() as connection:
        types = connection.from_arrow(schema.empty_table()).types
    items = (
        f"CAST(NULL AS {kind}) AS {engine.identifier(name)}"
        for name, kind in zip(schema.names, types, strict=True)
    )
    return f"(SELECT {', '.join(items)})"


def type_of(sql: str, source: str) -> str:
    """The DuckDB type of `sql` over the FROM item `source`."""
    with engine.planning_connection() as connection:
        return str(connection.sql(f"SELECT {sql} FROM {source}").types[0])


def result_field(name: str, kind: str) -> pa.Field:
    """The field for values of a DuckDB type."""
    if any(word in kind for word in ("BIGNUM", "TIME WITH", "UNION(", "VARIANT")) or kind == "BIT":
        raise setu.ConfigError(f"{kind} has no exact form outside DuckDB; cast it to VARCHAR")
    if kind in ("JSON", "UUID"):
        return setu.column(name, pa.string(), logical="json" if kind == "JSON" else "uuid")
    with engine.planning_connection() as connection:
        arrow = connection.sql(f"SELECT CAST(NULL AS {kind})").to_arrow_table().schema.types[0]
    if pa.types.is_dictionary(arrow) or pa.types.is_null(arrow):
        arrow = pa.string()
    return pa.field(name, pa.timestamp(arrow.unit, "UTC") if getattr(arrow, "tz", None) else arrow)
