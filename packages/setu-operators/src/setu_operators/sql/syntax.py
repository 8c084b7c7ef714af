"""DuckDB's own parse tree, as JSON: reading it, walking it and writing it back as SQL."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

import setu
from setu_operators.sql import engine

Node = dict[str, Any]

MAX_CHARACTERS = 100_000
MAX_DEPTH = 100

_NOT_ROW_WISE = {
    "SUBQUERY": "a subquery is not allowed; use a lookup step to read other rows",
    "WINDOW": "a window function needs other rows; use an aggregate or dedupe step, or --query",
    "PARAMETER": "a placeholder has no value here; write the value, or a pipeline parameter",
    "POSITIONAL_REFERENCE": "name the column instead of giving its position",
}
_INFALLIBLE = {
    *("COLUMN_REF", "COMPARISON", "CONJUNCTION", "BETWEEN"),
    *("OPERATOR_NOT", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "COMPARE_IN", "COMPARE_NOT_IN"),
    *("~~", "!~~", "~~*", "!~~*", "lower", "upper", "trim", "length", "starts_with", "contains"),
}
_TOO_DEEP = f"the expression nests more than {MAX_DEPTH} deep; split it, or use IN for many ORs"


def parse_list(text: str) -> list[Node]:
    """The items of a select list. Anything more, or anything that reads other rows, is refused."""
    if len(text) > MAX_CHARACTERS:
        raise setu.ConfigError(
            f"the expression is longer than {MAX_CHARACTERS:,} characters; "
            "use a lookup step for a long list of values"
        )
    parsed = serialized(f"SELECT {text}")
    if parsed["error"] and parsed["error_type"] == "parser":
        raise setu.ConfigError(
            f"{text!r} does not parse: {parsed['error_message']}; text goes in single quotes, "
            "and a column named with spaces or a SQL keyword in double quotes"
        )
    queries = [statement["node"] for statement in parsed.get("statements", ())]
    if len(queries) != 1 or _shape(queries[0]) != _shape(_bare_query()["statements"][0]["node"]):
        raise setu.ConfigError(f"{text!r} is more than an expression; remove the rest")
    items: list[Node] = queries[0]["select_list"]
    level = items
    for _ in range(MAX_DEPTH):
        if found := [_NOT_ROW_WISE[n["class"]] for n in level if n["class"] in _NOT_ROW_WISE]:
            raise setu.ConfigError(*found)
        level = [child for node in level for child in children(node)]
    if level:
        raise setu.ConfigError(_TOO_DEEP)
    return items


def parse(text: str) -> Node:
    first, *rest = parse_list(text)
    if rest or first["alias"]:
        raise setu.ConfigError(f"{text!r} is not one expression; look for a missing operator")
    return first


def build(text: str) -> Node:
    """The tree of SQL that Setu wrote itself."""
    if len(text) > 4 * MAX_CHARACTERS:
        raise setu.ConfigError("the expression nests too many casts or divisions; split it")
    parsed = serialized(f"SELECT {text}")
    if parsed["error"]:
        raise setu.ConfigError(parsed["error_message"])
    node: Node = parsed["statements"][0]["node"]["select_list"][0]
    return node


def render(node: Node) -> str:
    bare = _bare_query()
    query = bare["statements"][0]["node"] | {"select_list": [node | {"alias": ""}]}
    return _deserialized(json.dumps(bare | {"statements": [{"node": query}]}))


@lru_cache(maxsize=256)
def _deserialized(document: str) -> str:
    return str(engine.scalar("SELECT json_deserialize_sql(?)", document)).removeprefix("SELECT ")


def serialized(query: str) -> Node:
    try:
        parsed: Node = json.loads(engine.scalar("SELECT json_serialize_sql(?)", query))
    except RecursionError:
        raise setu.ConfigError(_TOO_DEEP) from None
    return parsed


@cache
def _bare_query() -> Node:
    return serialized("SELECT 1")


def _shape(query: Node) -> Node:
    source = query.get("from_table", {}).get("type")
    rest = {key: value for key, value in query.items() if not key.startswith("query_location")}
    return rest | {"select_list": None, "from_table": source}


def map_children(node: Node, change: Callable[[Node], Node]) -> Node:
    """A copy of `node` with each expression directly under it changed."""

    def visit(value: Any) -> Any:
        if isinstance(value, list):
            return [visit(item) for item in value]
        if not isinstance(value, dict) or value.get("class") == "TYPE":
            return value
        return change(value) if "class" in value else {k: visit(v) for k, v in value.items()}

    return {key: visit(value) for key, value in node.items()}


def children(node: Node) -> list[Node]:
    found: list[Node] = []

    def note(child: Node) -> Node:
        found.append(child)
        return child

    map_children(node, note)
    return found


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in children(node):
        yield from walk(child)


def function(node: Node) -> str:
    """The name of the function or operator that `node` calls; empty if it calls none."""
    return str(node.get("function_name", "")).lower()


def arguments(node: Node) -> list[Node]:
    return [argument["expression"] for argument in node.get("arguments", ())]


def constant(node: Node, *kinds: str) -> str | None:
    """The text of a literal of one of these kinds: INTEGER, NUMERIC, STRING or BOOLEAN."""
    found = node.get("literal", {})
    return str(found["text"]) if found.get("kind") in kinds else None


def is_constant(node: Node) -> bool:
    return all(each["class"] != "COLUMN_REF" for each in walk(node))


def is_infallible(node: Node) -> bool:
    """Whether no row can make it fail."""
    if is_constant(node):
        return True
    known = _INFALLIBLE & {node["class"], node["type"], function(node)}
    return bool(known) and all(map(is_infallible, children(node)))


def reference(*path: str) -> Node:
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": "", "column_names": list(path)}
