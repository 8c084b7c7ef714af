"""The functions that mean the same in another engine, each as that engine spells it."""

from __future__ import annotations

import re
from dataclasses import replace

from sqlglot import exp

from setu_migrate.schema.model import Type
from setu_migrate.schema.translate.expressions import Node, Operators
from setu_migrate.schema.translate.values import (
    BOOLEAN,
    DATE,
    FLOAT,
    INTEGER,
    MOMENTS,
    TEXT,
    Clock,
    Untranslatable,
    Value,
)
from setu_migrate.schema.types.mysql import RANDOM_UUID

_NOW = ("now", "transaction_timestamp", "statement_timestamp", "clock_timestamp", "sysdate")
_FIELDS = {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H", "minute": "%M"}
# A format's parts: as sqlglot and SQLite have them, then for Postgres and for MySQL.
_FORMATS = {
    "%Y": ("YYYY", "%Y"),
    "%m": ("MM", "%m"),
    "%d": ("DD", "%d"),
    "%H": ("HH24", "%H"),
    "%M": ("MI", "%i"),
    "%S": ("SS", "%s"),
}
_SQLITE_UUID = (
    "lower(printf('%s-%s-4%.3s-%s%.3s-%s', hex(randomblob(4)), hex(randomblob(2)),"
    " hex(randomblob(2)), substr('89ab', 1 + (random() & 3), 1), hex(randomblob(2)),"
    " hex(randomblob(6))))"
)
_ISO = r"%Y-%m-%d[ T]%H:%M:%S(\.%f\w*)?Z?"
_RANKS = (exp.RowNumber, exp.Rank, exp.DenseRank)


class Translator(Operators):
    def call(self, node: Node) -> Value:
        for family in (self._time, self._text_function, self._general, self._json, self._aggregate):
            if value := family(node):
                return value
        raise self.unknown(node)

    def _time(self, node: Node) -> Value | None:
        name, arguments = _named(node)
        utc, moment = self.source == "sqlite", Type("timestamp", 6, zoned=self.source == "postgres")
        if isinstance(node, exp.CurrentTimestamp | exp.Localtimestamp) or name in _NOW:
            return self._clock(Clock(utc), replace(moment, size=0) if utc else moment)
        if isinstance(node, exp.UtcTimestamp):
            return self._clock(Clock(True), moment)
        if isinstance(node, exp.CurrentDate | exp.UtcDate):
            return self.now(Clock(utc or isinstance(node, exp.UtcDate)), DATE)
        if isinstance(node, exp.CurrentTime | exp.Localtime):
            return self.now(Clock(utc), Type("time", 0))
        if isinstance(node, exp.AtTimeZone) or (name == "timezone" and len(arguments) == 2):
            zone, of = arguments or (node.args["zone"], node.this)
            value = self.value(of)
            if value.clock and (self.value(zone).constant or "").lower() == "utc":
                return self._clock(replace(value.clock, utc=True), replace(value.type, zoned=False))
        if utc and name == "datetime" and (words := [a.name for a in arguments])[:1] == ["now"]:
            local = words[1:] == ["localtime"]
            return (
                self._clock(Clock(not local), replace(moment, size=0))
                if local or not words[1:]
                else None
            )
        form = node.text("format") if utc and isinstance(node, exp.TimeToStr) else ""
        if re.fullmatch(_ISO, form) and self.value(node.this).clock:
            return self._clock(Clock(True, as_text=form == "%Y-%m-%d %H:%M:%S"), moment)
        if (form == "%s" and self.value(node.this).clock) or (
            name in ("unixepoch", "unix_timestamp") and [a.name for a in arguments] in ([], ["now"])
        ):
            self.now(Clock(True), moment)  # which refuses where the time may not be used
            postgres = "CAST(floor(EXTRACT(epoch FROM CURRENT_TIMESTAMP)) AS bigint)"
            sqlite = "CAST(strftime('%s', 'now') AS INTEGER)"
            return Value(self.pick(postgres, "UNIX_TIMESTAMP()", sqlite, ""), INTEGER)
        match node:
            case exp.Date() | exp.TsOrDsToDate() if _only(node, "this"):
                return self.to(self._local(node.this), DATE)
            case exp.Year() | exp.Month() | exp.Day():
                return self._field(node.key, node.this)
            case exp.Extract() if node.name.lower() in _FIELDS:
                return self._field(node.name.lower(), node.expression)
            case exp.DateDiff() if self.source == "mysql":
                return self._days_between(node.this, node.expression)
            case exp.TimeToStr() if self.use != "stored" or self.target != "postgres":
                return self._formatted(node)
        return None

    def _clock(self, clock: Clock, type: Type) -> Value:
        return replace(self.now(clock, type), clock=clock)

    def _local(self, node: Node) -> Value:
        """A moment, for a function of its calendar fields."""
        while isinstance(node, exp.TsOrDsToDate | exp.TsOrDsToTimestamp):
            node = node.this
        value = self.value(node)
        if value.type.kind not in MOMENTS:
            raise Untranslatable(f"it takes {value.type.kind} for a date")
        naive = replace(value.type, zoned=False)
        if value.clock:
            return self.now(value.clock, naive)
        if value.type.zoned and self.target == "postgres" and self.use == "stored":
            raise Untranslatable("it depends on the session's time zone")
        return replace(value, type=naive)

    def _days_between(self, later: Node, earlier: Node) -> Value:
        year_zero = any(each.this == "0000-01-01" for each in earlier.find_all(exp.Literal))
        start = self.string("0001-01-01") if year_zero else self._local(earlier)  # from TO_DAYS
        a, b = self.to(self._local(later), DATE), self.to(start, DATE)
        sqlite = f"CAST(julianday({a}) - julianday({b}) AS INTEGER)"
        return Value(
            self.pick(f"{a} - {b}", None, sqlite, "") + " + 365" * year_zero, INTEGER, True
        )

    def _field(self, name: str, node: Node) -> Value:
        value = self._local(node).sql
        sqlite = f"CAST(strftime('{_FIELDS[name]}', {value}) AS INTEGER)"
        extract = f"EXTRACT({name} FROM {value})"
        return Value(self.pick(f"CAST({extract} AS integer)", extract, sqlite, ""), INTEGER)

    def _formatted(self, node: exp.TimeToStr) -> Value | None:
        given = node.args["format"]
        text = self.value(given).constant or ""
        if not given.is_string:  # so sqlglot has left it in the source's own letters
            own = {forms[self.source == "mysql"]: part for part, forms in _FORMATS.items()}
            text = re.sub("|".join(own), lambda found: own[found[0]], text)
        if not re.fullmatch(r"(%[YmdHMS]|[-/:. \d])+", text):
            return None
        value, place = self._local(node.this).sql, self.target == "mysql"
        form = re.sub("%.", lambda found: _FORMATS[found[0]][place], text)
        forms = f"to_char({value}, '{form}')", f"DATE_FORMAT({value}, '{form}')"
        return Value(self.pick(*forms, f"strftime('{text}', {value})", ""), TEXT)

    def _text_function(self, node: Node) -> Value | None:
        match node:
            case exp.Lower() | exp.Upper():
                value = self.as_type(node.this, TEXT)
                if "sqlite" in (self.source, self.target):
                    self.caveats.add(f"SQLite's {node.key}() changes only the letters A to Z")
                return Value(f"{node.key}({value.sql})", value.type)
            case exp.Length():
                value = self.value(node.this)
                if value.type.kind == "binary" or node.args.get("binary"):
                    value = value if value.type.kind == "binary" else self.to(value, TEXT)
                    form = self.pick(
                        "octet_length({})", "length({})", "length(CAST({} AS BLOB))", ""
                    )
                else:
                    value = self.to(value, TEXT)
                    form = self.pick("length({})", "char_length({})", "length({})", "")
                return Value(form.format(value.sql), Type("integer", 32))
            case exp.Trim() if _only(node, "this", "position"):
                side = {"LEADING": "l", "TRAILING": "r"}.get(str(node.args.get("position")), "")
                value = self.as_type(node.this, TEXT)
                return Value(f"{side}trim({value.sql})", value.type)
            case exp.Substring() | exp.Left():
                start = node.args.get("start") or exp.Literal.number(1)
                length = node.args.get("length") or node.args.get("expression")
                bounds = [self.value(each).sql for each in (start, length) if each]
                # Engines differ over a start before the first letter, and a negative length.
                sure = bounds[:1] if isinstance(length, exp.Length) else bounds
                if all(each.isdigit() and int(each) for each in sure):
                    value = self.as_type(node.this, TEXT)
                    size = int(sure[1]) if sure[1:] else value.type.size
                    type = replace(value.type, size=size)
                    return Value(f"substr({value.sql}, {', '.join(bounds)})", type)
            case exp.Replace() if node.args.get("replacement"):
                arguments = [node.this, node.expression, node.args["replacement"]]
                texts = [self.as_type(each, TEXT) for each in arguments]
                return Value(
                    f"replace({', '.join(each.sql for each in texts)})", self._joined(texts).type
                )
            case exp.DPipe():
                return self._joined([self.as_type(each, TEXT) for each in node.flatten()])
            case exp.Concat() if not isinstance(node, exp.ConcatWs):
                texts = [self.as_type(each, TEXT) for each in node.expressions]
                if self.source != "mysql":  # where alone a NULL makes the whole NULL
                    texts = [
                        t if t.constant else Value(f"coalesce({t.sql}, '')", t.type) for t in texts
                    ]
                return self._joined(texts)
            case exp.ConcatWs():
                between, *texts = (self.as_type(each, TEXT) for each in node.expressions)
                if between.constant is not None:  # Postgres's own is not immutable
                    parts = (self._joined([between, text]).sql for text in texts)
                    whole = self._joined([Value(f"coalesce({p}, '')", TEXT) for p in parts])
                    sql = f"substr({whole.sql}, {len(between.constant) + 1})"
                    return Value(sql, self._joined(texts).type)
            case exp.MD5():
                sql = f"md5({self.as_type(node.this, TEXT).sql})"
                return Value(self.pick(sql, None, None, "md5"), Type("text", 32))
        name, arguments = _named(node)
        packed = name == "uuid_to_bin" and isinstance(arguments[0], exp.Uuid)
        if isinstance(node, exp.Uuid) or name == "uuid_generate_v4" or packed:
            sql = self.pick("gen_random_uuid()", RANDOM_UUID, _SQLITE_UUID, "")
            return Value(sql, Type("uuid")) if self.use in ("default", "view") else None
        return None

    def _joined(self, texts: list[Value]) -> Value:
        type = Type("text", ignores_case=any(each.type.ignores_case for each in texts))
        if self.target == "mysql":
            return Value(f"concat({', '.join(each.sql for each in texts)})", type)
        return Value(" || ".join(map(str, texts)), type, True)

    def _general(self, node: Node) -> Value | None:
        match node:
            case exp.Coalesce():
                values, type = self.alike([node.this, *node.expressions])
                return Value(f"coalesce({', '.join(each.sql for each in values)})", type)
            case exp.Nullif():
                same = exp.EQ(this=node.this.copy(), expression=node.expression.copy())
                return self.value(exp.If(this=same, true=exp.Null(), false=node.this.copy()))
            case exp.Greatest() | exp.Least():
                values, type = self.alike([node.this, *node.expressions])
                parts = [self.ordered(each).sql for each in values]
                if self.source == "postgres":  # which alone passes over a NULL
                    parts = [f"coalesce({', '.join([each, *parts])})" for each in parts]
                short = "max" if isinstance(node, exp.Greatest) else "min"
                sql = f"{self.pick(node.key, node.key, short, '')}({', '.join(parts)})"
                if self.target == "postgres":
                    known = " AND ".join(f"{each} IS NOT NULL" for each in values)
                    sql = f"CASE WHEN {known} THEN {sql} END"
                return Value(sql, type)
            case exp.Abs():
                value = self.numeric(node.this)
                return Value(f"abs({value.sql})", value.type)
            case exp.Floor() | exp.Ceil() if _only(node, "this"):
                sql = f"{node.key}({self.numeric(node.this).sql})"
                return self.whole(Value(self.pick(sql, sql, None, node.key), FLOAT))
            case exp.Round():
                value = self.numeric(node.this)
                digits = self.value(node.args.get("decimals") or exp.Literal.number(0)).constant
                if (digits or "").isdigit() and (
                    value.type.kind != "float" or self.source == "sqlite"
                ):
                    return self.rounded(value, int(digits or 0))
        return None

    def _json(self, node: Node) -> Value | None:
        name, arguments = _named(node)
        if isinstance(node, exp.JSONObject | exp.JSONArray) and not node.expressions:
            return self.string("{}" if isinstance(node, exp.JSONObject) else "[]")
        if name == "json_array" and not arguments:
            return self.string("[]")
        if name == "json_unquote":
            node = arguments[0].unnest()
        elif not (isinstance(node, exp.JSONExtractScalar) and self.source == "postgres"):
            return None
        keys: list[str] = []
        while isinstance(node, exp.JSONExtract | exp.JSONExtractScalar):
            step = node.expression
            path = (
                step.sql("mysql")[1:-1]
                if isinstance(step, exp.JSONPath)
                else self.value(step).constant
            )
            if self.source == "mysql" or isinstance(step, exp.JSONPath):
                keys[:0] = (path or "").split(".")[1:] if (path or "").startswith("$.") else [""]
            else:
                keys.insert(0, path or "")
            node = node.this.unnest()
        value = self.value(node)
        if value.type.kind != "json" or not all(
            re.fullmatch(r"[A-Za-z_]\w*", k) for k in keys or [""]
        ):
            return None
        # MySQL gives a JSON null as the text null, and Postgres as NULL.
        steps, path = f"'{{{','.join(keys)}}}'", f"{value}, '$.{'.'.join(keys)}'"
        null = "'null'" if self.source == "mysql" else "NULL"
        sql = self.pick(
            f"coalesce({value} #>> {steps}, CAST({value} #> {steps} AS text))",
            f"CASE WHEN CAST(json_extract({path}) AS char) <> 'null'"
            f" THEN CAST(json_unquote(json_extract({path})) AS char) END",
            f"CASE json_type({path}) WHEN 'null' THEN {null} WHEN 'true' THEN 'true'"
            f" WHEN 'false' THEN 'false' ELSE CAST(json_extract({path}) AS TEXT) END",
            "",
        )
        return Value(sql, TEXT)

    def _aggregate(self, node: Node, over: str = "", only: Node | None = None) -> Value | None:
        if isinstance(node, exp.Window):
            return self._window(node)
        if isinstance(node, exp.Filter):
            return self._aggregate(node.this, over, node.expression.this)
        if not isinstance(
            node, exp.Count | exp.Sum | exp.Avg | exp.Min | exp.Max | exp.GroupConcat
        ):
            return None
        argument, order = node.this or exp.Star(), ""
        if isinstance(argument, exp.Order):
            order, argument = f" {self._order(argument)}", argument.this
        distinct = "DISTINCT " * isinstance(argument, exp.Distinct)
        if node.expressions or (distinct and len(argument.expressions) > 1):
            return None
        argument = argument.expressions[0] if distinct else argument
        if only:
            counted = exp.Literal.number(1) if isinstance(argument, exp.Star) else argument.copy()
            argument = exp.If(this=only.copy(), true=counted)
        if isinstance(argument, exp.Star):
            return Value(f"count(*){over}", INTEGER)
        summed = isinstance(node, exp.Sum | exp.Avg)
        value = self.numeric(argument) if summed else self.value(argument)
        if distinct:
            value = self.ordered(value, equal=True)
        if isinstance(node, exp.GroupConcat):
            text = distinct + self.to(value, TEXT).sql
            between = self.as_type(node.args.get("separator") or exp.Literal.string(","), TEXT)
            if distinct and order:
                return None
            plain = None if order or distinct else f"group_concat({text}, {between})"
            # MySQL's would cut the text at group_concat_max_len.
            sql = self.pick(
                f"string_agg({text}, {between}{order})", None, plain, "its text aggregate"
            )
            return Value(sql + over, TEXT)
        if isinstance(node, exp.Min | exp.Max):
            if value.type.kind in ("enum", "uuid"):
                return None
            value = self.ordered(self.to(value, INTEGER) if value.type == BOOLEAN else value)
        if isinstance(node, exp.Avg) and value.type.kind != "float":
            wide = f"CAST({value.sql} AS decimal(65,20))" if self.target == "mysql" else value.sql
            mean = Value(f"avg({distinct}{wide}){over}", Type("decimal"))
            return (
                self.rounded(mean, (value.type.scale or 0) + 4) if self.source == "mysql" else mean
            )
        sql = f"{node.key}({distinct}{value.sql}){over}"
        if isinstance(node, exp.Sum) and value.type.kind == "integer":
            whole = self.source != "postgres" or (value.type.size or 64) < 64
            if self.target == "postgres" and self.source == "sqlite":
                return self.whole(Value(sql, INTEGER))
            return Value(sql, INTEGER if whole else Type("decimal", scale=0))
        if isinstance(node, exp.Count):
            return Value(sql, INTEGER)
        return self.exact(Value(sql, value.type)) if summed else Value(sql, value.type)

    def _window(self, node: exp.Window) -> Value | None:
        if not _only(node, "this", "partition_by", "order", "over"):
            return None
        groups = [
            self.ordered(self.value(e), equal=True).sql for e in node.args.get("partition_by") or ()
        ]
        clauses = [f"PARTITION BY {', '.join(groups)}"] * bool(groups)
        clauses += [self._order(node.args["order"])] if node.args.get("order") else []
        over, function = f" OVER ({' '.join(clauses)})", node.this
        if isinstance(function, _RANKS):
            return Value(f"{function.sql_name()}(){over}", INTEGER)
        if isinstance(function, exp.Lag | exp.Lead) and _only(function, "this"):
            value = self.value(function.this)
            return Value(f"{function.key}({value.sql}){over}", value.type)
        return self._aggregate(function, over)

    def _order(self, node: exp.Order) -> str:
        return "ORDER BY " + ", ".join(
            self.sort_key(e, self.value(e.this)) for e in node.expressions
        )

    def sort_key(self, node: exp.Ordered, value: Value) -> str:
        value, descending = self.ordered(value), bool(node.args.get("desc"))
        first, key = bool(node.args.get("nulls_first")), f"{value}{' DESC' * descending}"
        if first == (descending == (self.target == "postgres")):
            return key
        if self.target == "mysql":
            return f"{value} IS {'NOT ' * first}NULL, {key}"
        return f"{key} NULLS {'FIRST' if first else 'LAST'}"


def _named(node: Node) -> tuple[str, list[Node]]:
    """The name and arguments of a function that sqlglot has no class for."""
    if isinstance(node, exp.Dot):
        node = node.expression if node.expression.name == "uuid_generate_v4" else node
    return (node.name.lower(), node.expressions) if isinstance(node, exp.Anonymous) else ("", [])


def _only(node: Node, *arguments: str) -> bool:
    return not any(value for name, value in node.args.items() if name not in arguments)
