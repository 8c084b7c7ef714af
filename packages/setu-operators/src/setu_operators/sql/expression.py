"""One SQL expression, checked against a schema and evaluated for each row."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Annotated

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

import setu
from setu_operators.columns import is_unbounded_decimal, strip_trailing_zeros
from setu_operators.rejects import Rejects
from setu_operators.sql import arithmetic, bindings, engine, pushdown, sandbox, syntax
from setu_operators.sql.checks import check_plan, check_text
from setu_operators.sql.rewriter import MIN_DIGITS, Rewriter
from setu_operators.sql.syntax import Node

Sql = Annotated[str, Field(json_schema_extra={"x-setu-sql": True})]
"""SQL text. A pipeline document puts its parameters into it as quoted values."""

_KERNELS = {
    "=": pc.equal,
    "<>": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}
_CAUSES = "division by zero, overflow, or a value that does not convert exactly"


@dataclass(frozen=True)
class Expression:
    text: str
    tree: Node
    """As written, with its columns named as in `inputs`."""
    inputs: Mapping[str, pa.Field]
    field: pa.Field
    sql: str | None
    """What DuckDB runs; None if the expression is just a column."""
    causes: str = _CAUSES
    sandboxed: bool = False
    terms: Sequence[setu.Comparison | None] = ()
    """The terms that AND joins, if it is a condition. One that is no plain comparison is None."""
    formula: arithmetic.Formula | None = None

    @property
    def columns(self) -> list[str]:
        return [field.name for field in self.inputs.values() if field is not bindings.NOW]

    @property
    def comparisons(self) -> list[setu.Comparison]:
        """The comparisons that every row meets for which the condition is true."""
        return list(filter(None, self.terms))

    def evaluate(self, data: pa.RecordBatch, rejects: Rejects, label: str) -> pa.Array:
        """A value for each row. A row that fails gets NULL, and a reason starting with `label`."""
        if not data.num_rows:
            return pa.nulls(0, self.field.type)
        if self.terms and all(self.terms):  # Arrow compares several times faster
            tests = (_KERNELS[each.op](data[each.column], each.value) for each in self.comparisons)
            return reduce(pc.and_kleene, tests)
        arrays = {}
        for name, field in self.inputs.items():
            if field is bindings.NOW:
                arrays[name] = pa.repeat(pa.scalar(dt.datetime.now(dt.UTC), field.type), len(data))
                continue
            kind = bindings.input_type(field) if self.sql else field.type
            arrays[name], misfits = setu.fit(data[field.name], kind)
            rejects.add(misfits, f"{label}: {field.name} does not fit {setu.type_name(kind)}")
        if self.sql is None:
            return next(iter(arrays.values()))
        batch = pa.record_batch(arrays or {"_": pa.repeat(True, data.num_rows)})
        if self.formula:
            return self.formula(batch).cast(self.field.type)
        try:
            values = self._project(self.sql, batch)
        except engine.EvaluationError:
            # TRY gives NULL for a failure; the struct tells that from a NULL result.
            boxed = self._project(f"TRY({{'value': {self.sql}}})", batch)
            rejects.where(boxed.is_null(), f"{label}: {self.text} failed: {self.causes}")
            values = boxed.flatten()[0]
        if setu.logical_type(self.field) == "decimal":
            return strip_trailing_zeros(setu.to_text(values))
        return values.cast(self.field.type)

    def _project(self, sql: str, batch: pa.RecordBatch) -> pa.Array:
        isolated = self.sandboxed or sandbox.is_needed_for(sql, batch)
        try:
            return (sandbox if isolated else engine).project(sql, batch)
        except engine.LimitError:
            raise setu.FatalError(
                f"{self.text} was stopped: it took more than {engine.SECONDS} seconds or "
                f"{sandbox.MEMORY >> 20:,} MiB for one batch; make it build less for each row"
            ) from None
        except engine.EvaluationError as error:
            error.args = (f"{self.text} could not be evaluated ({error.args[0]}); simplify it",)
            raise


def compile_expression(text: str, schema: pa.Schema) -> Expression:
    """Raises `ConfigError`. Every part of a stream shares the result."""
    # Schemas compare equal whatever their metadata, so the cache goes by their bytes.
    return _compile(text, schema.serialize().to_pybytes())


def compile_condition(text: str, schema: pa.Schema) -> Expression:
    expression = compile_expression(text, schema)
    if expression.field.type != pa.bool_():
        kind = setu.type_name(expression.field.type)
        raise setu.ConfigError(f"{text!r} gives {kind}, not true or false; compare it to something")
    return expression


@lru_cache(maxsize=512)
def _compile(text: str, columns: bytes) -> Expression:
    schema = pa.ipc.read_schema(pa.py_buffer(columns))
    tree, inputs = bindings.resolve(syntax.parse(text), schema)
    if len(tree.get("column_names", ())) == 1:
        return Expression(text, tree, inputs, next(iter(inputs.values())), None)
    check_text(tree)
    source = bindings.from_item(
        (name, bindings.input_type(field)) for name, field in inputs.items()
    )
    rewriter = Rewriter(
        source, [n for n, field in inputs.items() if is_unbounded_decimal(field)], tree
    )
    sql = syntax.render(rewriter.rewrite(tree))
    check_plan(sql, source)
    try:
        kind = bindings.type_of(f"TRY({sql})", source)
    except setu.ConfigError as error:
        if "volatile" not in str(error):
            raise
        raise setu.ConfigError(
            f"{text!r} may give another value each time, so no copy could be resumed or "
            "verified; derive the value from the row, as with md5(id::VARCHAR)"
        ) from None
    if kind.endswith("HUGEINT"):
        sql, kind = f"CAST({sql} AS DECIMAL(38,0))", "DECIMAL(38,0)"
    field, causes = bindings.result_field("", kind), _CAUSES
    if rewriter.read_unbounded:
        causes += (
            f" (numbers of no declared size are read as {rewriter.unbounded_type}; a cast step "
        )
        causes += "before this one can choose another)"
        sized = tree["class"] == "CAST" or syntax.function(tree) in ("round", "trunc")
        if pa.types.is_decimal(field.type) and not sized:
            field = setu.column("", pa.string(), logical="decimal")
    if places := rewriter.quotient_places:
        causes += (
            f"; or a quotient that needs more than {places} decimal places to be exact, or to keep "
            f"{MIN_DIGITS} digits (say how many places to keep, as in round(a / b, 4))"
        )
    sandboxed = sandbox.is_needed(tree)
    terms = [] if sandboxed else pushdown.terms(tree, inputs)
    formula = arithmetic.formula(tree, inputs, field.type)
    return Expression(text, tree, inputs, field, sql, causes, sandboxed, terms, formula)
