"""A verification's differences as CSV, in which a spreadsheet takes no value for a number."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_HEADER = "stream", "kind", "key", "column", "source", "destination", "why"
_FORMULA = "=", "+", "-", "@"


def differences_csv(streams: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """A line for each value that differs, and for each missing or extra row."""
    yield "\ufeff" + _written([_HEADER])  # by the mark, a spreadsheet knows it for UTF-8
    for each in streams:
        yield _written(line for found in each["samples"] for line in _lines(each["stream"], found))


def _lines(stream: str, sample: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    start = stream, sample["kind"], _row(sample["key"])
    why, source, target = "; ".join(sample["reasons"]), sample["source"], sample["target"]
    if sample["kind"] == "different":
        for name in source:
            yield *start, name, _literal(source[name]), _literal(target[name]), why
    else:
        yield *start, "", _row(source), _row(target), why


def _literal(value: str | None) -> str:
    """As in SQL: the quotes keep 007 and =1+1 as they are, and tell NULL from an empty text."""
    return "NULL" if value is None else "'" + value.replace("'", "''") + "'"


def _row(values: Mapping[str, str | None]) -> str:
    return ", ".join(f"{name} = {_literal(value)}" for name, value in values.items())


def _written(lines: Iterable[Iterable[str]]) -> str:
    out = io.StringIO()
    inert = (["'" * c.lstrip().startswith(_FORMULA) + c for c in line] for line in lines)
    csv.writer(out, quoting=csv.QUOTE_ALL).writerows(inert)
    return out.getvalue()
