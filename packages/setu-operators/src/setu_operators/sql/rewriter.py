"""Rewrites the parts of an expression in which DuckDB would silently round, or use a float."""

from __future__ import annotations

import re
from collections.abc import Collection
from decimal import Context, Decimal, Inexact
from functools import reduce

import setu
from setu_operators.sql import bindings, engine, syntax
from setu_operators.sql.syntax import Node, arguments, build, constant, function, render

COMPARISONS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
}
FLOATS = "FLOAT", "DOUBLE"
PLACES = 16
"""Decimal places of a quotient, where the expression does not say how many to keep."""
MIN_DIGITS = 6
"""The fewest significant digits to which such a quotient may be rounded."""
_MAX_PLACES = 30
_ROUNDINGS = {
    "round": "(2 * a + sign(a) * abs(b)) // (2 * b)",  # a half goes away from zero
    "trunc": "a // b",
    "floor": "a // b - (a % b <> 0 AND sign(a) <> sign(b))::INT",
    **dict.fromkeys(["ceil", "ceiling"], "a // b + (a % b <> 0 AND sign(a) = sign(b))::INT"),
}
"""Each rounding function of the quotient of the integers a and b."""
_COMMON_TYPE = {"greatest", "least", "if", "ifnull", "list_value", "CASE_EXPR", "OPERATOR_COALESCE"}
_TAKES_TEXT = {"||", "concat", "OPERATOR_CAST", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"}
_JSON_READERS = {"->>", "json_extract", "json_extract_string", "json_value"}


def scale_of(kind: str) -> int | None:
    """The decimal places of an exact number type; None for any other type."""
    if found := re.fullmatch(r"DECIMAL\(\d+,(\d+)\)", kind):
        return int(found[1])
    return 0 if re.fullmatch(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)", kind) else None


def exact_cast(sql: str, source: str, target: str) -> str:
    """SQL for a cast that fails where DuckDB's own would drop digits."""
    cast, scale = f"CAST({sql} AS {target})", scale_of(target)
    if source in ("VARCHAR", "JSON") and scale is not None:
        lossy = (
            f"CASE WHEN regexp_matches({sql}, '\\d\\.?[eE][-+]?\\d') "
            f"THEN CAST({sql} AS DOUBLE) <> CAST({cast} AS DOUBLE) "
            f"ELSE regexp_matches({sql}, '\\.\\d{{{scale}}}0*[1-9]') END"
        )
    elif source == "VARCHAR" and target in ("TIME", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"):
        zone = "" if "ZONE" in target else r"|:\d\d(\.\d+)? ?[+-](00:?)?0*[1-9]"
        lossy = f"regexp_matches({sql}, '\\.\\d{{6}}0*[1-9]{zone}')"
    elif scale is not None and source in FLOATS:
        lossy = f"CAST(CAST({cast} AS VARCHAR) AS {source}) <> {sql}"
    elif scale is not None and (scale_of(source) or 0) > scale:
        lossy = f"trunc({sql}, {scale}) <> {sql}"
    else:
        return cast
    return _failing(lossy, cast, target)


def _failing(condition: str, sql: str, kind: str) -> str:
    # Not error(): TRY, which finds the rows that fail, refuses it.
    return f"CASE WHEN {condition} THEN CAST(CAST('inexact' AS JSON) AS {kind}) ELSE {sql} END"


class Rewriter:
    """Makes expressions over the FROM item `source` exact, or raises `ConfigError`.

    The columns in `unbounded` are text. Their digits are not known beforehand, so they get as
    many decimal places as 38 digits leave room for.
    """

    def __init__(self, source: str, unbounded: Collection[str], tree: Node) -> None:
        self._source, self._unbounded = source, unbounded
        multiplies = any(function(node) in ("*", "/") for node in syntax.walk(tree))
        self.unbounded_type = f"DECIMAL(38,{9 if multiplies else 20})"
        self._done: dict[tuple[int, bool], tuple[Node, Node]] = {}
        self.read_unbounded = False
        self.quotient_places: int | None = None
        """The places that it chose for a quotient, if it had to."""

    def rewrite(self, node: Node, parent: str = "") -> Node:
        # Remembered, or trying each division as a fraction first would take exponential time.
        key = id(node), parent in _TAKES_TEXT
        if key not in self._done:
            self._done[key] = node, self._rewrite(node, parent)
        return self._done[key][1]

    def _rewrite(self, node: Node, parent: str) -> Node:
        name = function(node) or node["type"]
        if node["class"] == "COLUMN_REF":
            if node["column_names"][0] not in self._unbounded or parent in _TAKES_TEXT:
                return node
            self.read_unbounded = True
            return build(exact_cast(render(node), "VARCHAR", self.unbounded_type))
        if name in (*_ROUNDINGS, *COMPARISONS) and (whole := self._without_division(node, name)):
            return whole
        if name == "OPERATOR_CAST" and (divided := self._as_float(node)):
            return divided
        if _divides(node) and (fraction := self._fraction(node)):
            return self._quotient(*fraction)
        done = syntax.map_children(node, lambda child: self.rewrite(child, name))
        if name == "OPERATOR_CAST":
            return self._cast(done)
        if done["class"] == "CONJUNCTION" and not all(map(syntax.is_infallible, done["children"])):
            return _in_order(done)
        if name in ("/", "//", "divide"):
            return self._divide(done)
        if name in ("*", "+", "-") or name in _COMMON_TYPE:
            return self._widen(done, name)
        return self._read_json(done) if name in _JSON_READERS else done

    def _type(self, node: Node) -> str:
        """Empty inside a lambda, whose parameters have no type here; `check_plan` covers those."""
        try:
            return bindings.type_of(render(node), self._source)
        except setu.ConfigError:
            return ""

    def _cast(self, node: Node) -> Node:
        source, target = self._type(node["child"]), self._type(node)
        sql = exact_cast(render(node["child"]), source, target)
        if sql.startswith("CAST"):
            return node
        return build(f"TRY({sql})" if node["try_cast"] else sql)

    def _widen(self, node: Node, name: str) -> Node:
        """DuckDB caps arithmetic at 18 digits, and drops places to unite two 38-digit types."""
        kind = self._type(node)
        if not kind.startswith("DECIMAL(38" if name in _COMMON_TYPE else "DECIMAL(18"):
            return node
        most = max(map(self._scale, syntax.children(node)))

        def widened(child: Node) -> Node:
            scale = scale_of(self._type(child))
            if scale is None:
                return child
            places = most if name in _COMMON_TYPE else scale
            return build(f"CAST({render(child)} AS DECIMAL(38,{places}))")

        return syntax.map_children(node, widened)

    def _divide(self, node: Node) -> Node:
        kinds = [self._type(operand) for operand in arguments(node)]
        if any(scale_of(kind) is None for kind in kinds) or self._type(node) not in FLOATS:
            return node
        left, right = arguments(node)
        if function(node) == "/" and (factor := _reciprocal(right)):
            return self._combine(left, "*", build(factor))
        raise setu.ConfigError(
            "// and divide() would turn decimals into floats; write round(a / b, 2) or floor(a / b)"
        )

    def _combine(self, left: Node, operator: str, right: Node) -> Node:
        """Arithmetic that Setu adds, with room for all its digits."""
        if constant(right, "INTEGER") == "1" and operator == "*":
            return left
        wide = f"CAST({render(left)} AS DECIMAL(38,{scale_of(self._type(left))}))"
        return build(f"{wide} {operator} ({render(right)})")

    def _fraction(self, node: Node) -> tuple[Node, Node] | None:
        """Arithmetic on exact numbers as one numerator and one denominator."""
        name, operands = function(node), arguments(node)
        if name not in ("/", "*", "+", "-") or len(operands) != 2 or not _divides(node):
            whole = self.rewrite(node)
            return None if scale_of(self._type(whole)) is None else (whole, build("1"))
        left, right = map(self._fraction, operands)
        if left is None or right is None:
            return None
        (a, b), (c, d) = left, right

        def times(*factors: Node) -> Node:
            return reduce(lambda x, y: self._combine(x, "*", y), factors)

        if name == "*":
            return times(a, c), times(b, d)
        if name == "/":  # d goes below the line too, so that a zero there still fails
            return times(a, d, d), times(b, c, d)
        return self._combine(times(a, d), name, times(c, b)), times(b, d)

    def _without_division(self, node: Node, name: str) -> Node | None:
        """A rounded or compared quotient, worked out in integers."""
        operands = syntax.children(node)
        if not any(map(_divides, operands)):
            return None
        if name in _ROUNDINGS:
            places = constant(operands[1], "INTEGER") if operands[1:] else "0"
            if places is None or not 0 <= int(places) <= _MAX_PLACES:
                return None
            fraction = self._fraction(operands[0])
            return build(self._rounded(*fraction, int(places), name)) if fraction else None
        fraction = self._fraction(build(" - ".join(f"({render(each)})" for each in operands)))
        if fraction is None:
            return None
        signs = (f"(({sql} > 0)::INT - ({sql} < 0)::INT)" for sql in map(render, fraction))
        return build(f"{' // '.join(signs)} {COMPARISONS[name]} 0")

    def _as_float(self, cast: Node) -> Node | None:
        """A quotient that is cast to a float, divided as floats so that a small one has digits."""
        kind = self._type(cast | {"child": build("NULL")})
        if kind not in FLOATS or not _divides(cast["child"]):
            return None
        if (fraction := self._fraction(cast["child"])) is None:
            return None
        above, below = (f"CAST({render(each)} AS DOUBLE)" for each in fraction)
        return cast | {"child": build(f"{above} / {below}")}

    def _quotient(self, above: Node, below: Node) -> Node:
        """A quotient whose places the expression leaves open.

        The row fails if rounding would cut a quotient that a decimal can hold exactly, or leave
        fewer than `MIN_DIGITS` significant digits.
        """
        if syntax.is_constant(below):
            factor = _reciprocal_of(Decimal(engine.scalar(f"SELECT {render(below)}") or 0), 38)
            if factor and PLACES < self._scale(above) + self._scale(build(factor)) <= _MAX_PLACES:
                return self._combine(above, "*", build(factor))
        places = min(max(PLACES, self._scale(above) - self._scale(below)), _MAX_PLACES)
        self.quotient_places = places
        a, b = self._integers(above, below, places)
        small = f"abs({a} // {b}) < {10 ** (MIN_DIGITS - 1)}"
        ends_later = f"{10 ** (38 - places)} % ({b} // gcd({a}, {b})) = 0"
        damaged = f"CASE WHEN {small} OR {ends_later} THEN {a} % {b} <> 0 END"
        return build(
            _failing(damaged, self._rounded(above, below, places), f"DECIMAL(38,{places})")
        )

    def _rounded(self, above: Node, below: Node, places: int, how: str = "round") -> str:
        integers = dict(zip("ab", self._integers(above, below, places), strict=True))
        whole = re.sub(r"\b[ab]\b", lambda name: integers[name[0]], _ROUNDINGS[how])
        return f"CAST({whole} AS DECIMAL(38,0)) * {Decimal(1).scaleb(-places):f}"

    def _integers(self, above: Node, below: Node, places: int) -> tuple[str, str]:
        """SQL for two integers whose quotient is that of these nodes, times 10 ** `places`."""
        shift = places + self._scale(below) - self._scale(above)
        a, b = (
            f"(CAST(replace(CAST({render(node)} AS VARCHAR), '.', '') AS HUGEINT) * {10**power})"
            for node, power in ((above, max(shift, 0)), (below, max(-shift, 0)))
        )
        return a, b

    def _scale(self, node: Node) -> int:
        return scale_of(self._type(node)) or 0

    def _read_json(self, node: Node) -> Node:
        """DuckDB reads a JSON fraction as a float. Fail where that did not print as written."""
        if len(arguments(node)) != 2 or (kind := self._type(node)) not in ("JSON", "VARCHAR"):
            return node
        (document, path), sql = map(render, arguments(node)), render(node)
        lossy = (
            f"CASE WHEN regexp_matches({document}, '[0-9.]{{17}}') "
            f"AND json_type({document}, {path}) = 'DOUBLE' THEN NOT regexp_matches({document}, "
            f"'(^|[^0-9.])' || regexp_escape(({sql})) || '0*([^0-9]|$)') END"
        )
        return build(_failing(lossy, sql, kind))


def _in_order(node: Node) -> Node:
    """AND and OR from left to right, so that `n <> 0 AND 1 // n > 0` never fails."""
    decisive = node["type"] == "CONJUNCTION_OR"
    terms = [f"({render(term)})" for term in node["children"]]
    early = " ".join(f"WHEN {term} = {decisive} THEN {decisive}" for term in terms[:-1])
    return build(f"CASE {early} ELSE {render(node)} END")


def _divides(node: Node) -> bool:
    """Whether `node` is arithmetic with a division in it whose digits might not end."""
    name, operands = function(node), arguments(node)
    if name == "/" and not _reciprocal(operands[1]):
        return True
    return name in ("/", "*", "+", "-") and len(operands) == 2 and any(map(_divides, operands))


def _reciprocal(node: Node) -> str | None:
    """One over a constant such as 100 or 2.5, where that is a short decimal."""
    return _reciprocal_of(Decimal(constant(node, "INTEGER", "NUMERIC") or 0), 10)


def _reciprocal_of(number: Decimal, digits: int) -> str | None:
    if not number or abs(number.adjusted()) > 18:
        return None
    try:
        return f"{Context(prec=digits, traps=[Inexact]).divide(1, number):f}"
    except Inexact:
        return None
