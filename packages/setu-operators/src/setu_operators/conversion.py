"""`setu.fit` for fields: it also checks the text that stands for a number, a UUID or JSON."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_operators import json_values

NUMBER = r"^[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?$"


def convert(array: pa.Array, source: pa.Field, target: pa.Field) -> tuple[pa.Array, list[int]]:
    """`array` as `target`, and the indices of the values that do not fit, which become NULL."""
    logical = setu.logical_type(target)
    if logical in (None, setu.logical_type(source)):
        obvious = _obvious_misfits(array, target.type)
        if obvious is None or not obvious.true_count:
            return setu.fit(array, target.type)
        fitted, misfits = setu.fit(pc.if_else(obvious, None, array), target.type)
        return fitted, [*pc.indices_nonzero(obvious).to_pylist(), *misfits]
    if logical == "uuid":
        ids, misfits = setu.fit(array, pa.uuid())
        return setu.to_text(ids), misfits
    if logical == "json":
        text = json_values.json_text(array)
        fits = pa.array([v is not json_values.INVALID for v in json_values.load(text)], pa.bool_())
    else:
        text = setu.to_text(array)
        fits = pc.match_substring_regex(text, f"{NUMBER}|^(NaN|-?Infinity)$").fill_null(True)
    misfits = pc.indices_nonzero(pc.invert(fits)).to_pylist() if fits.false_count else []
    return pc.if_else(fits, text, None), misfits


def _obvious_misfits(array: pa.Array, to: pa.DataType) -> pa.Array | None:
    """True for the usual misfits. `fit` finds each by halving, which is slow if there are many."""
    types, source = pa.types, array.type
    from_text, places = source == pa.string(), getattr(to, "scale", 0)
    if from_text and (types.is_date(to) or types.is_timestamp(to)):
        return pc.invert(pc.match_substring_regex(array, r"^\d{4}-"))
    if from_text and types.is_floating(to):
        return pc.invert(pc.match_substring_regex(array, f"(?i){NUMBER}|nan|inf"))
    finer = types.is_floating(source) or getattr(source, "scale", 0) > places
    if (from_text or finer) and (types.is_integer(to) or types.is_decimal(to)):
        exact = rf"^[+-]?(0|[1-9]\d*)?(\.\d{{0,{places}}}0*)?$|[\d.][eE][+-]?\d"
        text = setu.to_text(array)
        return pc.or_(pc.equal(text, ""), pc.invert(pc.match_substring_regex(text, exact)))
    return None
