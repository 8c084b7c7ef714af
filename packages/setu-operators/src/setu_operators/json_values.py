"""JSON columns as Python values, with every digit of every number."""

from __future__ import annotations

import json
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import setu

INVALID = object()
"""Stands for text that is not JSON, or nests more than `MAX_DEPTH` deep."""

MAX_DEPTH = 200
NOT_JSON = f"is not valid JSON, or nests more than {MAX_DEPTH} deep"


def json_text(array: pa.Array) -> pa.Array:
    """Text is taken to be JSON already. NULL stays NULL."""
    if setu.is_text(array.type) or array.type == pa.json_():
        return setu.to_text(array)
    return pc.if_else(array.is_valid(), setu.to_json(array), None)


def load(array: pa.Array) -> list[Any]:
    return [None if text is None else _parse(text) for text in json_text(array).to_pylist()]


def _refuse(word: str) -> None:
    raise ValueError(word)


_decode = json.JSONDecoder(parse_float=Decimal, parse_constant=_refuse).decode


def _parse(text: str) -> Any:
    try:
        value = _decode(text)
        if "\\ud" in text or "\\uD" in text:  # half of a surrogate pair has no UTF-8 form
            setu.dump_json(value).encode()
    except (ValueError, ArithmeticError, RecursionError):
        return INVALID
    return INVALID if text.count("[") + text.count("{") > MAX_DEPTH and _too_deep(value) else value


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        nested = (each for each in level if isinstance(each, dict | list))
        level = [v for each in nested for v in (each.values() if isinstance(each, dict) else each)]
    return bool(level)
