"""Shortening long values so that the part in which they differ stays in sight."""

from __future__ import annotations

from os.path import commonprefix


def excerpt(value: str | None, other: str | None, most: int) -> str | None:
    """At most `most` characters, around the first at which `other` differs. Dots mark each cut."""
    if value is None or len(value) <= most:
        return value
    same = len(commonprefix([value, other or ""]))  # noqa: RUF071 (they are not paths)
    start = same - most // 2 if same >= most * 3 // 4 else 0
    return "..." * bool(start) + value[start : start + most] + "..." * (start + most < len(value))
