"""Showing two values so that the part in which they differ stands out."""

from __future__ import annotations

from os.path import commonprefix

from setu_pipelines.host import LONGEST_VALUE
from setu_server.console.client import Json
from setu_server.console.widgets import box, text

_AROUND, _MOST_MARKED = 40, 200
_MORE = "More of it (only the export has it whole)"


def values(own: Json, other: Json | None = None) -> None:
    """A line for each column. A long value is cut around its difference, and unfolds."""
    for name, value in own.items():
        with box("mono value"):
            text(f"{name} = ", "muted", "span")
            if value is None:
                text("NULL", tag="span" if other is None else "mark")
                continue
            parts = [value, "", ""] if other is None else _split(value, other[name] or "")
            _quoted(short := _shortened(parts) if other else [_middle_cut(value), "", ""])
        if short != parts:
            with box("small", "details"):
                whole = f"Whole value ({len(value):,} characters)"
                text(whole if len(value) <= LONGEST_VALUE else _MORE, tag="summary")
                with box("mono value whole").props("tabindex=0"):
                    _quoted(parts)


def _split(value: str, other: str) -> list[str]:
    """What both begin with, what only `value` has, and what both end with."""
    start = len(commonprefix([value, other]))  # noqa: RUF071 (they are not paths)
    end = len(value) - len(commonprefix([value[start:][::-1], other[start:][::-1]]))  # noqa: RUF071
    return [value[:start], value[start:end], value[end:]]


def _shortened(parts: list[str]) -> list[str]:
    before, differing, after = parts
    return [
        "…" * (len(before) > _AROUND) + before[-_AROUND:],
        _middle_cut(differing),
        after[:_AROUND] + "…" * (len(after) > _AROUND),
    ]


def _middle_cut(value: str) -> str:
    half = _MOST_MARKED // 2
    return value if len(value) <= _MOST_MARKED else f"{value[:half]}…{value[-half:]}"


def _quoted(parts: list[str]) -> None:
    before, differing, after = parts
    text(f"'{before}", tag="span")
    if differing:
        text(differing, tag="mark")
    text(f"{after}'", tag="span")
