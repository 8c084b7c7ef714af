"""The folder that a stream's table has, and the stream that a folder holds."""

from __future__ import annotations

import re

# Not percent-encoding, which the formats' libraries undo in a table's location.
_UNSAFE = re.compile(r"^\.|[/\\%#?*\[\x00-\x1f]|~(?=[0-7][0-9A-F])")


def folder_name(stream: str) -> str:
    return _UNSAFE.sub(lambda found: f"~{ord(found[0]):02X}", stream) or "~"


def stream_name(folder: str) -> str:
    name = re.sub(r"~([0-7][0-9A-F])", lambda found: chr(int(found[1], 16)), folder)
    return name if folder_name(name) == folder else folder
