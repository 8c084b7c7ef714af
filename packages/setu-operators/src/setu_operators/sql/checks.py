"""Checks that an expression is exact and row-wise, in its text and in DuckDB's bound plan."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

import setu
from setu_operators.patterns import compile_pattern
from setu_operators.problems import Problems
from setu_operators.sql import engine, rewriter, syntax
from setu_operators.sql.syntax import Node

_OUTSIDE_THE_ROW = re.compile(
    r"current_.*|get_current_.*|getvariable|txid_current|in_search_path|json_(de)?serialize_.*"
)
_FLOAT_AGGREGATES = re.compile(r"(list|array)_(aggr|aggregate)")


def check_text(tree: Node) -> None:
    """Raise `ConfigError` for what the plan would no longer show."""
    for node in syntax.walk(tree):
        number = syntax.constant(node, "NUMERIC", "INTEGER") or ""
        if "e" not in number.lower() and len(re.sub(r"\D", "", number)) > 38:
            raise setu.ConfigError(f"{number} has more than 38 digits; shorten it")
        if syntax.function(node).startswith("regexp_") and syntax.arguments(node)[1:]:
            compile_pattern(syntax.constant(syntax.arguments(node)[1], "STRING") or "")


def check_plan(sql: str, source: str, *, grouped: bool = False) -> None:
    """Raise `ConfigError` unless `sql` is exact and, if not `grouped`, depends on one row only."""
    query = f"SELECT {sql} FROM {source}"
    plan = json.loads(engine.scalar("SELECT json_serialize_plan(?, optimize := false)", query))
    if plan["error"]:
        raise setu.ConfigError(engine.summary(plan["error_message"]))
    written = {_span(n) for n in _objects(syntax.serialized(query)) if n.get("class") == "CAST"}
    problems = Problems()
    for node in _objects(plan):
        name = node.get("qname", {}).get("path", [""])[-1]
        if node.get("expression_class") == "BOUND_AGGREGATE" and not grouped:
            problems.append(
                f"{name.removesuffix('_star')}() needs other rows; use it in an aggregate step"
            )
        elif node.get("type") == "LOGICAL_UNNEST":
            problems.append("unnest() makes several rows; use a flatten or split step")
        elif _OUTSIDE_THE_ROW.fullmatch(name) or (name == "age" and len(node["children"]) == 1):
            problems.append(f"{name}() does not depend on the row alone; for the time, use now()")
        elif _FLOAT_AGGREGATES.fullmatch(name):
            takes_decimals = '"DECIMAL"' in json.dumps(node["children"][0].get("return_type"))
            if takes_decimals and _type(node) in rewriter.FLOATS:
                problems.append("this would turn a list of decimals into a float; cast it first")
        elif name == "__cast":
            child = node["children"][0]
            asked = _span(node) in written and _span(node) != _span(child)
            start, length = _span(node)
            text = query.encode()[start : start + length].decode(errors="ignore")
            with problems.collect():
                _check_cast(node, text if 0 < len(text) < 60 else "a value", asked)
    problems.raise_if_any()


def _check_cast(node: Node, text: str, asked: bool) -> None:
    child = node["children"][0]
    source, target = _type(child), _type(node)
    fixed = child["expression_class"] == "BOUND_CONSTANT"
    if fixed and source == "VARCHAR" and not node["function_data"]["try_cast"]:
        if rewriter.scale_of(target) is not None or target.startswith(("DATE", "TIME", "BOOL")):
            value = engine.literal(child["value"].get("value", ""))
            check = f"SELECT TRY({rewriter.exact_cast(value, source, target)}) IS NULL"
            if target == "DATE" and not asked:  # DuckDB would drop the time of day
                check += f" OR regexp_matches({value}, '\\d[ T].*[1-9]')"
            if not child["value"]["is_null"] and value != "'inexact'" and engine.scalar(check):
                raise setu.ConfigError(f"{value} is not a value of type {target}; correct it")
    elif asked and not target.endswith("[]") and not target.startswith(("STRUCT", "MAP")):
        return
    elif source.startswith("DECIMAL") and target in rewriter.FLOATS and not fixed:
        raise setu.ConfigError(
            f"{text} is an exact number that would become a float here; "
            "if that is meant, cast it with ::DOUBLE"
        )
    elif source == "VARCHAR" and (
        rewriter.scale_of(target) is not None or target in rewriter.FLOATS
    ):
        raise setu.ConfigError(
            f"{text} is text, used as a number; put the other side in quotes, or add a cast"
        )
    elif _drops_places(source.rstrip("[]"), target.rstrip("[]")):
        raise setu.ConfigError(f"{text} would be rounded to fit {target}; use round() or a cast")


def _drops_places(source: str, target: str) -> bool:
    places = rewriter.scale_of(target)
    return places is not None and (
        source in rewriter.FLOATS or (rewriter.scale_of(source) or 0) > places
    )


def _type(node: Node) -> str:
    def name(kind: Node) -> str:
        details = kind.get("type_info") or {}
        if kind["id"] == "DECIMAL":
            return f"DECIMAL({details['width']},{details['scale']})"
        if kind["id"] == "LIST":
            return f"{name(details['child_type'])}[]"
        return str(details.get("alias") or kind["id"])

    if node.get("expression_class") == "BOUND_CONJUNCTION":  # the plan gives it no type
        return "BOOLEAN"
    return name(node.get("return_type") or node["value"]["type"])


def _span(node: Node) -> tuple[int, int]:
    return node.get("query_location", 0), node.get("query_location_length", 0)


def _objects(value: Any) -> Iterator[Node]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            pending += value.values()
        elif isinstance(value, list):
            pending += value
