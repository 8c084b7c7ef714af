"""Regular expressions. They are RE2's, whose searches take time in proportion to the text."""

from __future__ import annotations

from typing import Any

import setu


def compile_pattern(pattern: str) -> Any:
    """Raises `ConfigError`."""
    import re2  # type: ignore[import-untyped]  # noqa: PLC0415 (start-up time)

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode() if isinstance(error.args[0], bytes) else error.args[0]
        raise setu.ConfigError(
            f"{pattern!r} is not an RE2 pattern ({cause}); "
            "RE2 has no look-around or back-references"
        ) from None
