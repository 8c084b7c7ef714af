"""Names and values as text in standard SQL."""

from __future__ import annotations

import re
from collections.abc import Mapping

import setu


def quote_name(name: str) -> str:
    """An identifier in standard SQL."""
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    """A string literal in standard SQL."""
    return "'" + text.replace("'", "''") + "'"


def number_literal(text: str) -> str:
    """A number from a checkpoint, checked before it goes into SQL unquoted."""
    if not re.fullmatch(r"-?\d+(\.\d+)?", text):
        raise setu.FatalError(f"the saved position {text!r} is not a number; use --restart")
    return text


def assignments(values: Mapping[str, str]) -> str:
    """What follows SET."""
    return ", ".join(f"{name} = {value}" for name, value in values.items())
