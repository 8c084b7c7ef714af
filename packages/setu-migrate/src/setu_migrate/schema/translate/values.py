"""A translated expression with its type, and how it becomes one of another type.

MySQL and SQLite convert values without a word where Postgres refuses, so each is spelled out.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Literal
from uuid import UUID

from setu_migrate.schema.model import Type
from setu_migrate.schema.plan import Engine
from setu_migrate.schema.sql import Sql
from setu_migrate.schema.types.sqlite import is_text_decimal

Use = Literal["default", "check", "stored", "view"]
"""`stored` is for generated columns and indexes, whose results may never change."""

BOOLEAN, INTEGER, FLOAT = Type("boolean"), Type("integer", 64), Type("float", 64)
TEXT, DATE, UNKNOWN = Type("text"), Type("date"), Type("unknown")
NUMBERS = ("boolean", "integer", "decimal", "float")
TEXTS = ("text", "enum", "set")
MOMENTS = ("date", "timestamp")
_TRUTHS = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}


class Untranslatable(Exception):
    """Its message completes "it is left out because ..."."""


@dataclass(frozen=True)
class Clock:
    """The present moment, which is written only once it is known what type it must have."""

    utc: bool
    shifts: tuple[tuple[int, str], ...] = ()
    as_text: bool = True
    """Whether, as SQLite's text, it has the usual form."""


@dataclass(frozen=True)
class Value:
    sql: str
    type: Type
    operator: bool = False
    """Whether it needs parentheses to be an operand."""
    constant: str | None = None
    clock: Clock | None = None

    def __str__(self) -> str:
        return f"({self.sql})" if self.operator else self.sql


NULL = Value("NULL", UNKNOWN)


def number(text: str) -> Value:
    exact = Decimal(text)
    if not exact.is_finite() or abs(exact.adjusted()) > 400:
        raise ValueError(text)
    text = f"{exact:f}"
    whole, _, decimals = text.partition(".")
    type = Type("decimal", len(whole + decimals), len(decimals)) if decimals else INTEGER
    return Value(text, type, text.startswith("-"), text)


@dataclass(frozen=True)
class Conversions:
    source: Engine
    target: Engine
    use: Use

    def pick(self, postgres: str | None, mysql: str | None, sqlite: str | None, what: str) -> str:
        chosen = {"postgres": postgres, "mysql": mysql, "sqlite": sqlite}[self.target]
        if chosen is None:
            raise Untranslatable(f"{Sql(self.target).title} has no equal of {what}")
        return chosen

    def string(self, text: str) -> Value:
        if "\0" in text and self.target != "mysql":
            raise Untranslatable("it has a text with a NUL character")
        return Value(Sql(self.target).literal(text), UNKNOWN, constant=text)

    def bytes(self, digits: str) -> Value:
        sql = f"'\\x{digits}'::bytea" if self.target == "postgres" else f"x'{digits}'"
        return Value(sql, Type("binary"), constant=digits)

    def truth(self, true: bool) -> Value:
        return Value("TRUE" if true else "FALSE", BOOLEAN, constant=str(int(true)))

    def common(self, values: Sequence[Value], *, compared: bool = False) -> Type:
        """The type that all can take."""
        known = [value for value in values if value.type.kind != "unknown"]
        known = [value for value in known if not value.clock] or known
        types, kinds = [value.type for value in known], {value.type.kind for value in known}
        if not known:
            return TEXT
        if "boolean" in kinds and all(v.type == BOOLEAN or v.constant in ("0", "1") for v in known):
            return BOOLEAN
        if kinds <= {*NUMBERS}:
            if "decimal" not in kinds or "float" in kinds:
                return FLOAT if "float" in kinds else INTEGER
            scales = [each.scale if each.kind == "decimal" else 0 for each in types]
            return Type("decimal", scale=None if None in scales else max(s or 0 for s in scales))
        if kinds <= {*TEXTS}:
            words = [v.constant for v in values if v.type == UNKNOWN and v.constant is not None]
            if len({*types}) == 1 and types[0].labels and {*types[0].labels} >= {*words}:
                return types[0]
            sizes = [*(each.size for each in types), *map(len, words)]
            size = None if None in sizes or compared else max(each or 0 for each in sizes)
            return Type("text", size, ignores_case=any(each.ignores_case for each in types))
        if kinds <= {*MOMENTS} and len({each.zoned for each in types}) == 1:
            moments = [each for each in types if each.kind == "timestamp"]
            return replace(moments[0], size=6) if moments else DATE
        if len(kinds) == 1 and not kinds & {"other", "timestamp"}:
            return types[0]
        raise Untranslatable(f"it mixes {' and '.join(sorted(map(_called, {*types})))}")

    def to(self, value: Value, wanted: Type) -> Value:
        kind, want = value.type.kind, wanted.kind
        if value == NULL:
            return value
        if value.clock:
            return self.now(value.clock, wanted)
        if value.constant is not None:
            try:
                return self._constant(value, value.constant, wanted)
            except (ValueError, KeyError, ArithmeticError):
                raise Untranslatable(f"{value.sql} is no {_called(wanted)}") from None
        if kind in NUMBERS and want in NUMBERS:
            return self._number(value, wanted)
        if want in ("text", "set"):
            return self._text(value)
        if kind in MOMENTS and want in MOMENTS and value.type.zoned == wanted.zoned:
            if kind == want or (want == "timestamp" and self.target != "sqlite"):
                return value
            day = self.pick("CAST({} AS date)", "CAST({} AS date)", "date({})", "")
            return Value((day if want == "date" else "datetime({})").format(value.sql), wanted)
        if (kind, want) == ("uuid", "binary") and self.use == "default":
            packed = self.pick(f"uuid_send({value.sql})", None, "randomblob(16)", "a binary UUID")
            return Value(packed, wanted)
        if kind == want and kind not in ("timestamp", "other") and value.type.name == wanted.name:
            return value
        raise Untranslatable(f"it turns {_called(value.type)} into {_called(wanted)}")

    def _number(self, value: Value, wanted: Type) -> Value:
        if (value.type == BOOLEAN) == (wanted == BOOLEAN):
            as_text = self.target == "sqlite" and is_text_decimal(value.type)
            column = as_text and value.sql.endswith('"') and not value.operator
            return Value(f"CAST({value.sql} AS NUMERIC)", value.type) if column else value
        if wanted == BOOLEAN:
            return Value(f"{self._number(value, INTEGER)} <> 0", BOOLEAN, True)
        if self.target == "postgres":
            return Value(f"CAST({value.sql} AS integer)", Type("integer", 32))
        return replace(value, type=INTEGER)

    def _text(self, value: Value) -> Value:
        type, postgres = value.type, self.target == "postgres"
        text = Type("text", ignores_case=type.ignores_case)
        if type.padded:
            cut = self.pick(None, "CAST(rtrim({}) AS char)", "rtrim({})", "padded text")
            return Value(cut.format(value.sql), replace(type, padded=False))
        if type.kind in ("text", "set"):
            return value
        if type.kind == "enum" and postgres and self.use == "stored":  # its cast is not immutable
            labels = map(Sql(self.target).literal, type.labels)
            cases = " ".join(f"WHEN {label} THEN {label}" for label in labels)
            return Value(f"CASE {value} {cases} END", text)
        if type.kind in ("enum", "uuid") and not postgres:
            return replace(value, type=text)
        exact = type.kind == "decimal" and type.size and "sqlite" not in (self.source, self.target)
        day = type.kind == "date" and not (postgres and self.use == "stored")
        if type.kind in ("enum", "uuid", "integer") or exact or day:
            return Value(f"CAST({value.sql} AS {self.pick('text', 'char', 'TEXT', '')})", text)
        raise Untranslatable(f"each engine writes {_called(type)} as text in its own way")

    def _constant(self, value: Value, text: str, wanted: Type) -> Value:
        kind, want = value.type.kind, wanted.kind
        if kind == "binary" and want != "binary":
            digits = str(int(text or "0", 16)) if want in NUMBERS else bytes.fromhex(text).decode()
            return self.to(self.string(digits), wanted)
        if want == "binary":
            digits = text if kind == "binary" else text.encode().hex()
            return self.bytes(digits.ljust(2 * (wanted.size or 0) * wanted.fixed, "0"))
        if want == "boolean":
            return self.truth(_TRUTHS[text.lower()])
        if want in NUMBERS:
            return number(text)
        if want == "enum" and text not in wanted.labels:
            raise ValueError(text)
        if want == "json":
            json.loads(text)
        elif want == "uuid":
            text = str(UUID(text))
        elif want == "time":
            text = time.fromisoformat(text).isoformat()
        elif want in MOMENTS:
            text = self._moment(text, wanted)
        made = self.string(text)
        typed = want in (*MOMENTS, "time") and self.target == "postgres" and self.use != "default"
        sql = f"{want}{'tz' * wanted.zoned} {made.sql}" if typed else made.sql
        return replace(made, sql=sql, type=wanted)

    def _moment(self, text: str, wanted: Type) -> str:
        moment = datetime.fromisoformat(text)
        if wanted.kind == "date":
            if moment.time() != time():
                raise ValueError(text)
            return date.isoformat(moment)
        if moment.tzinfo:
            moment = moment.astimezone(UTC).replace(tzinfo=None)
        return moment.isoformat(" ") + "+00:00" * (wanted.zoned and self.target != "mysql")

    def now(self, clock: Clock, wanted: Type) -> Value:
        if self.use == "stored" or (self.use == "check" and self.target != "postgres"):
            raise Untranslatable(f"{Sql(self.target).title} does not let it depend on the time")
        kind, digits = wanted.kind, wanted.size or 0 if wanted.kind == "timestamp" else 0
        if kind not in (*MOMENTS, "time") and (kind, self.source, clock.as_text) != (
            "text",
            "sqlite",
            True,
        ):
            raise Untranslatable(f"it turns the present time into {_called(wanted)}")
        if self.target == "sqlite":
            moved = "".join(f", '{count:+d} {unit}'" for count, unit in clock.shifts)
            seconds = "%f" if digits else "%S"
            form = {"date": "%Y-%m-%d", "time": "%H:%M:%S"}.get(kind, f"%Y-%m-%d %H:%M:{seconds}")
            return Value(f"strftime('{form}{'+00:00' * wanted.zoned}', 'now'{moved})", wanted)
        if self.target == "mysql":
            name = "UTC_TIMESTAMP" if clock.utc or wanted.zoned else "CURRENT_TIMESTAMP"
            value = Value(f"{name}({digits})", wanted)
        elif clock.utc and not wanted.zoned:
            value = Value("CURRENT_TIMESTAMP AT TIME ZONE 'UTC'", wanted, True)
        else:
            value = Value("CURRENT_TIMESTAMP" if wanted.zoned else "LOCALTIMESTAMP", wanted)
        for count, unit in clock.shifts:
            value = self.shifted(value, count, unit)
        if kind == "text" and self.target == "postgres":
            return Value(f"to_char({value.sql}, 'YYYY-MM-DD HH24:MI:SS')", wanted)
        if kind == "timestamp":
            return value
        return Value(f"CAST({value.sql} AS {'char' if kind == 'text' else kind})", wanted)

    def shifted(self, value: Value, count: int, unit: str) -> Value:
        postgres, mysql = (
            f"{value} + interval '{count} {unit}'",
            f"{value} + INTERVAL {count} {unit}",
        )
        return Value(self.pick(postgres, mysql, None, "adding an interval"), value.type, True)


def _called(type: Type) -> str:
    return type.name or "timestamp with time zone" if type.zoned or type.name else type.kind
