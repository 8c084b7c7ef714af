"""The text by which state of format 1 knows a connector's location."""

from __future__ import annotations

import re

from setu.spi.config import MASK, SecretUrl

# These are a part of the stored keys, so they cannot change.
_LEFT_OUT = (
    r"(?i)(\b[a-z][\w+.-]{0,30}://?[^:/\s]*:)(?!\d+/\S*[?=])(\S+)(?=@)",
    r"(?i)((?:[?&;][\w.-]{0,30}(?:secret|token|key|sig)"
    r"|[?&; ][\w.-]{0,30}(?:password|passwd|pwd))\w*=)([^&;\s]+)",
)


def keyed_location(place: object) -> str:
    """It may hold a part of a password: make a digest of it, and never show or store it."""
    text = place.get_secret_value() if isinstance(place, SecretUrl) else str(place)
    for pattern in _LEFT_OUT:
        text = re.sub(pattern, rf"\1{MASK}", text)
    return text
