"""Translates the operators of an expression that sqlglot has parsed.

sqlglot alone would carry `length`, `/`, LIKE or `=` by their names, though what they do depends on
the engine and the columns. So only what is listed here is carried, and by the types of its parts.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import sqlglot
from sqlglot import exp

from setu_migrate.schema.model import Type
from setu_migrate.schema.plan import Engine
from setu_migrate.schema.translate.values import (
    BOOLEAN,
    FLOAT,
    INTEGER,
    MOMENTS,
    NULL,
    NUMBERS,
    TEXT,
    TEXTS,
    UNKNOWN,
    Clock,
    Conversions,
    Untranslatable,
    Value,
    number,
)
from setu_migrate.schema.types.postgres import parse_type

Node = exp.Expr
_COMPARISONS: dict[type[Node], str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}
_ARITHMETIC: dict[type[Node], str] = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*"}
UNFORESEEN = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
"""From a tree of a shape that is not expected here. It is listed, and the migration goes on."""
_UNITS = ("second", "minute", "hour", "day", "month", "year")
# Escapes, groups and classes that POSIX and ICU do not read alike.
_OWN_REGEX = re.compile(r"\\[^\Wdsw]|\(\?|\[\[:[<>]|\[\[[.=]|&&|--|[*+?}]\+")


def parse(text: str, engine: Engine) -> Node:
    try:
        return sqlglot.parse_one(text, read=engine)
    except (sqlglot.errors.SqlglotError, RecursionError):
        raise Untranslatable("its SQL could not be parsed") from None


@dataclass(frozen=True)
class Operators(Conversions, ABC):
    column: Callable[[exp.Column], Value]
    subquery: Callable[[Node], tuple[str, list[Type]]] | None = None
    caveats: set[str] = field(default_factory=set)
    """Gains each way in which the result depends on a collation that is not carried."""

    @abstractmethod
    def call(self, node: Node) -> Value:
        """Whatever is no operator."""

    def unknown(self, node: Node) -> Untranslatable:
        text = node.sql(self.source, unsupported_level=sqlglot.ErrorLevel.IGNORE)
        return Untranslatable(f"{text[:80]} has no translation that is sure to mean the same")

    def as_type(self, node: Node, wanted: Type) -> Value:
        return self.to(self.value(node), wanted)

    def condition(self, node: Node) -> Value:
        value = self.as_type(node, BOOLEAN)
        if self.target == "mysql" and not value.operator:  # its CHECK takes only a comparison
            return Value(f"{value} <> 0", BOOLEAN, True)
        return value

    def numeric(self, node: Node) -> Value:
        value = self.value(node)
        return self.to(value, value.type if value.type.kind in NUMBERS[1:] else INTEGER)

    def alike(self, nodes: Sequence[Node]) -> tuple[list[Value], Type]:
        values = [self.value(node) for node in nodes]
        type = self.common(values)
        return [self.to(value, type) for value in values], type

    def ordered(self, value: Value, *, equal: bool = False) -> Value:
        """For sorting, or with `equal` for grouping."""
        type = value.type
        if type.kind in ("other", "json"):
            raise Untranslatable(f"each engine compares {type.name or 'JSON'} in its own way")
        by_label = type.kind == "enum" and "sqlite" in (self.source, self.target) and not equal
        if (type.ignores_case and type.kind == "text") or by_label:
            self.caveats.add("it sorts or groups text by its exact letters")
        return self.to(value, type) if type.kind == "decimal" and not equal else value

    def value(self, node: Node) -> Value:
        try:
            return self._value(node)
        except UNFORESEEN:
            raise self.unknown(node) from None

    def _value(self, node: Node) -> Value:
        match node:
            case exp.Paren():
                return self.value(node.this)
            case exp.Introducer():
                value = self.value(node.expression)
                if value.type == UNKNOWN or node.name == "_binary":
                    return value
                return self.string(self.to(value, TEXT).constant or "")
            case exp.Column():
                return self.column(node)
            case exp.Null():
                return NULL
            case exp.Boolean():
                return self.truth(node.this)
            case exp.Literal():
                return (
                    self.string(node.this)
                    if node.is_string
                    else self.to(self.string(node.this), INTEGER)
                )
            case exp.HexString():
                return (
                    self.bytes(node.this)
                    if not node.args.get("is_integer")
                    else number(str(int(node.this, 16)))
                )
            case exp.BitString() if self.source == "mysql":
                return number(str(int(node.this, 2)))
            case exp.Neg():
                value = self.numeric(node.this)
                if value.constant and not value.operator:
                    return number(f"-{value.constant}")
                return Value(f"-{value}", value.type, True)
            case exp.And() | exp.Or():
                parts = (str(self.condition(each)) for each in node.flatten())
                return Value(f" {node.key.upper()} ".join(parts), BOOLEAN, True)
            case exp.Not():
                return Value(f"NOT {self.condition(node.this)}", BOOLEAN, True)
            case exp.Cast():
                return self._cast(node)
            case exp.Add() | exp.Sub() | exp.Mul():
                return self._arithmetic(node)
            case exp.Div() | exp.IntDiv() | exp.Mod():
                return self._division(node)
            case exp.Case() | exp.If():
                return self._case(node)
            case exp.Subquery() | exp.Exists() if self.subquery:
                sql, types = self.subquery(node.this)
                if isinstance(node, exp.Exists):
                    return Value(f"EXISTS ({sql})", BOOLEAN)
                return Value(f"({sql})", types[0])
        if test := self._predicate(node):
            negated = node.args.get("negate")
            return Value(f"NOT ({test})" if negated else test, BOOLEAN, True)
        return self.call(node)

    def _predicate(self, node: Node) -> str | None:
        this, other = node.args.get("this"), node.args.get("expression")
        if type(node) in _COMPARISONS:
            sign = _COMPARISONS[type(node)]
            if items := _array(node.expression, sign):
                return self._among(node.this, items, "IN" if sign == "=" else "NOT IN")
            left, right = self.comparable([node.this, node.expression], sign in ("=", "<>"))
            return f"{left} {sign} {right}"
        match node:
            case exp.Is() if isinstance(other, exp.Null):
                return f"{self.value(node.this)} IS NULL"
            case exp.Is() if isinstance(other, exp.Boolean):
                return f"{self.condition(node.this)} IS {other.sql()}"
            case exp.Is() | exp.NullSafeEQ() | exp.NullSafeNEQ():
                left, right = self.comparable([node.this, node.expression], True)
                same = f"{left} {self.pick('IS NOT DISTINCT FROM', '<=>', 'IS', '')} {right}"
                return f"NOT ({same})" if isinstance(node, exp.NullSafeNEQ) else same
            case exp.Between() if not node.args.get("symmetric"):
                bounds = [node.this, node.args["low"], node.args["high"]]
                return "{} BETWEEN {} AND {}".format(*self.comparable(bounds, False))
            case exp.In() if node.expressions:
                return self._among(node.this, node.expressions, "IN")
            case exp.In() if node.args.get("query") and self.subquery:
                value, (sql, types) = self.value(node.this), self.subquery(node.args["query"].this)
                self.common([value, self.ordered(Value(sql, types[0]), equal=True)])
                return f"{self.ordered(value, equal=True)} IN ({sql})"
            case exp.Like() | exp.ILike() if this and other:
                return self._like(this, other, isinstance(node, exp.ILike))
            case exp.RegexpLike() | exp.RegexpILike() if (
                this and other and not node.args.get("flag")
            ):
                value, pattern = self.as_type(this, TEXT), self.as_type(other, TEXT)
                if self.source == "sqlite" or _OWN_REGEX.search(pattern.constant or "(?"):
                    raise self.unknown(node)
                blind = isinstance(node, exp.RegexpILike) or value.type.ignores_case
                mysql = f"REGEXP_LIKE({value}, {pattern}, '{'i' if blind else 'c'}n')"
                return self.pick(f"{value} ~{'*' * blind} {pattern}", mysql, None, "a regex")
        return None

    def comparable(self, nodes: Sequence[Node], equal: bool) -> list[Value]:
        values = [self.value(node) for node in nodes]
        if self.source == "sqlite" and any(value.type.kind == "text" for value in values):
            # It compares a number with a text column as text.
            values = [
                self.string(v.constant) if v.constant and v.type == INTEGER else v for v in values
            ]
        type = self.common(values, compared=True)
        if type.kind in ("other", "json", "set") or (type.kind == "enum" and not equal):
            raise Untranslatable(
                f"each engine compares values of {type.name or type.kind} in its own way"
            )
        values = [self.to(value, type) for value in values]
        if type.kind != "text" or not type.ignores_case or any(v.constant == "" for v in values):
            return values
        return [self._lower(value) for value in values]

    def _lower(self, value: Value) -> Value:
        if value.constant and value.constant.isascii():
            return self.string(value.constant.lower())
        return Value(f"lower({value.sql})", value.type)

    def _among(self, node: Node, items: Sequence[Node], word: str) -> str:
        value, *rest = self.comparable([node, *items], True)
        return f"{value} {word} ({', '.join(each.sql for each in rest)})"

    def _like(self, node: Node, other: Node, blind: bool) -> str:
        value, pattern = self.as_type(node, TEXT), self.as_type(other, TEXT)
        blind = blind or value.type.ignores_case or self.source == "sqlite"
        text = pattern.constant
        if "sqlite" in (self.source, self.target):  # which has no escape, and ignores case
            if text is None:
                raise Untranslatable("each engine reads a LIKE pattern in its own way")
            if self.source == "sqlite":
                pattern = self.string(text.replace("\\", "\\\\"))
            elif blind:
                return f"{value} LIKE {pattern}" + " ESCAPE '\\'" * ("\\" in text)
            else:
                marks = {"%": "*", "_": "?"}
                glob = "".join(
                    marks.get(each) or (f"[{each[-1]}]" if each[-1] in "*?[" else each[-1])
                    for each in re.findall(r"(?s)\\?.", text)
                )
                return f"{value} GLOB {self.string(glob)}"
        if blind and self.target == "mysql":
            return f"{self._lower(value)} LIKE {self._lower(pattern)}"
        return f"{value} {'ILIKE' if blind else 'LIKE'} {pattern}"

    def _case(self, node: exp.Case | exp.If) -> Value:
        simple = isinstance(node, exp.If)
        branches = [node] if simple else node.args["ifs"]
        otherwise = node.args.get("false" if simple else "default") or exp.Null()
        results, type = self.alike([*(each.args["true"] for each in branches), otherwise])
        tests = (
            self.condition(
                exp.EQ(this=node.this.copy(), expression=each.this.copy())
                if not simple and node.this
                else each.this
            )
            for each in branches
        )
        whens = (f"WHEN {t.sql} THEN {r.sql}" for t, r in zip(tests, results, strict=False))
        return Value(f"CASE {' '.join(whens)} ELSE {results[-1].sql} END", type)

    def _cast(self, node: exp.Cast) -> Value:
        if isinstance(node.this, exp.Array) and not node.this.expressions:
            return self.string("{}")
        value, to = self.value(node.this), node.to
        if (
            to.this.name in ("CHARACTER_SET", "CHAR")
            and self.source == "mysql"
            and not to.expressions
        ):
            return self.to(value, TEXT)
        is_zoned = to.is_type("timestamptz") and self.source == "postgres"
        wanted = replace(parse_type(to.sql("postgres")), zoned=is_zoned)
        if self.source == "sqlite" and wanted.kind == "float":
            wanted = FLOAT
        if value.type == UNKNOWN and self.source == "postgres":
            # Postgres gives every literal a type, which the other operand will give it again.
            if value.constant == "now" and wanted.kind in MOMENTS:
                return self.now(Clock(False), wanted)
            if wanted.kind == "binary" and value.constant:
                return self.bytes(value.constant.removeprefix("\\x"))
            if value == NULL or wanted.kind in ("text", "other", "json"):
                return value
        if wanted.kind == "other" and value.type.kind != "other" and to.is_type("user-defined"):
            raise self.unknown(node)
        if wanted.kind == "text" and wanted.size and not 0 < (value.type.size or 0) <= wanted.size:
            return Value(f"substr({self.to(value, TEXT).sql}, 1, {wanted.size})", wanted)
        if self.source == "sqlite" and wanted.kind not in ("integer", "float", "text"):
            raise self.unknown(node)
        value = self.to(value, wanted)
        if wanted.kind in TEXTS and self.source == "postgres":
            return replace(value, type=replace(value.type, ignores_case=wanted.ignores_case))
        if wanted.kind not in NUMBERS[1:] or value.type.kind == wanted.kind == "integer":
            return value
        if wanted.kind == "float":
            name = self.pick("double precision", "double", "REAL", "")
            return Value(f"CAST({value.sql} AS {name})", FLOAT)
        if value.type.kind == "float" and self.source != "sqlite":  # engines round a half apart
            raise self.unknown(node)
        if wanted.kind == "decimal":
            if wanted.size and value.type.scale != wanted.scale:
                return self.rounded(value, wanted.scale or 0)
            return replace(
                value,
                type=Type("decimal", scale=value.type.scale or 0)
                if value.type.kind == "integer"
                else value.type,
            )
        if self.source == "sqlite":
            whole = (
                f"CAST(trunc({value.sql}) AS bigint)",
                f"CAST(truncate({value.sql}, 0) AS signed)",
            )
            return Value(self.pick(*whole, None, ""), INTEGER)
        return self.whole(self.rounded(value, 0))

    def whole(self, value: Value) -> Value:
        return Value(
            f"CAST({value.sql} AS {self.pick('bigint', 'signed', 'INTEGER', '')})", INTEGER
        )

    def rounded(self, value: Value, scale: int) -> Value:
        exact = self.target == "postgres" and value.type.kind != "decimal"
        sql = f"CAST({value.sql} AS numeric)" if exact else value.sql
        return Value(f"round({sql}, {scale})", Type("decimal", scale=scale))

    def exact(self, value: Value) -> Value:
        """SQLite reckons in floats, whose error this takes off again."""
        scale = value.type.scale if value.type.kind == "decimal" else None
        return self.rounded(value, scale) if self.target == "sqlite" and scale else value

    def _arithmetic(self, node: exp.Binary) -> Value:
        sign = _ARITHMETIC[type(node)]
        if sign != "*" and (shift := self._interval(node.expression)):
            value, (count, unit) = self.value(node.this), shift
            count *= int(f"{sign}1")
            if value.clock and not (self.target == "sqlite" and unit in ("month", "year")):
                clock = replace(value.clock, shifts=(*value.clock.shifts, (count, unit)))
                return replace(self.now(clock, value.type), clock=clock)
            if value.type.kind not in MOMENTS or (value.type.zoned and self.use == "stored"):
                raise self.unknown(node)
            day = value.type.kind == "date" and self.source == "mysql" and unit in _UNITS[3:]
            value = self.to(value, replace(value.type, kind="timestamp", size=6))
            moved = self.shifted(
                replace(value, type=replace(value.type, kind="timestamp")), count, unit
            )
            return self.to(moved, Type("date")) if day else moved
        left, right = self.numeric(node.this), self.numeric(node.expression)
        type_ = self.common([left, right])
        if type_ == BOOLEAN:
            type_ = INTEGER
        if sign == "*" and type_.scale is not None:
            type_ = replace(type_, scale=(left.type.scale or 0) + (right.type.scale or 0))
        narrow = [
            each.constant is not None or (each.type.size or 64) < 64 for each in (left, right)
        ]
        if self.target == "postgres" and type_ == INTEGER and all(narrow):
            left = self.whole(left)  # the others reckon in 64 bits
        return self.exact(Value(f"{left} {sign} {right}", type_, True))

    def _interval(self, node: Node) -> tuple[int, str] | None:
        node = node.unnest()
        if isinstance(node, exp.Interval):
            text = f"{node.name} {node.text('unit')}"
        elif isinstance(node, exp.Cast) and node.to.is_type("interval"):
            text = node.this.name
        else:
            return None
        if clock := re.fullmatch(r"(\d+):(\d\d):(\d\d)", text):
            return int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3]), "second"
        found = re.fullmatch(r"(-?\d+) ([a-z]+?)s?", text.lower())
        unit = found and {"mon": "month"}.get(found[2], found[2])
        if not found or unit not in (*_UNITS, "week"):
            raise self.unknown(node)
        return (int(found[1]) * 7, "day") if unit == "week" else (int(found[1]), str(unit))

    def _division(self, node: exp.Binary) -> Value:
        left, right = self.numeric(node.this), self.numeric(node.expression)
        type = self.common([left, right])
        divisor = str(right)
        if self.target == "postgres" and not (right.constant or "0").strip("0.-"):
            divisor = f"nullif({right.sql}, 0)"  # the others give NULL
        if isinstance(node, exp.Mod | exp.IntDiv) and type != INTEGER:
            raise self.unknown(node)
        if isinstance(node, exp.Mod):
            return Value(f"{left} % {divisor}", type, True)
        if isinstance(node, exp.IntDiv) or (type == INTEGER and self.source != "mysql"):
            return Value(f"{left} {self.pick('/', 'DIV', '/', '')} {divisor}", type, True)
        exact = type.kind != "float"
        wide = self.pick("numeric", "decimal(65,30)", "REAL", "") if exact else None
        quotient = f"CAST({left.sql} AS {wide})" if wide else str(left)
        value = Value(f"{quotient} / {divisor}", Type("decimal") if exact else FLOAT, True)
        if self.target == "sqlite" and not exact:
            value = replace(value, sql=f"CAST({left.sql} AS REAL) / {divisor}")
        shown = self.source == "mysql" and exact and self.use == "view"
        outermost = isinstance(_outside(node), exp.Alias | exp.Select)
        return self.rounded(value, (left.type.scale or 0) + 4) if shown and outermost else value


def _outside(node: Node) -> Node | None:
    parent = node.parent
    return _outside(parent) if isinstance(parent, exp.Paren) else parent


def _array(node: Node, sign: str) -> list[Node] | None:
    """The items of `= ANY (ARRAY[...])` or `<> ALL (...)`, which is how Postgres keeps IN."""
    if (sign == "=" and isinstance(node, exp.Any)) or (sign == "<>" and isinstance(node, exp.All)):
        node = node.this
    elif sign == "<>" and isinstance(node, exp.Anonymous) and node.name.upper() == "ALL":
        node = node.expressions[0]
    else:
        return None
    while isinstance(node, exp.Paren | exp.Cast):
        node = node.this
    return list(node.expressions) if isinstance(node, exp.Array) else None
