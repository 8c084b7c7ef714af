"""Reading an API's description from a YAML file, with `${NAME}` from the environment."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import setu

_MAX_BYTES = 1 << 20
_REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")


def load(path: str) -> dict[str, Any]:
    """No message quotes the file, which may hold a secret."""
    document, lines, repeated = setu.parse_yaml(_text(path), path)
    if not isinstance(document, dict):
        raise setu.ConfigError(f"{path} must be a mapping, with url and streams")
    for where, _ in repeated:
        raise setu.ConfigError(f"{path}, line {lines[where]}: a key is repeated; remove one")

    def expanded(value: Any, where: tuple[str | int, ...], line: int) -> Any:
        line = lines.get(where, line)  # what an alias brings has the alias's line
        if isinstance(value, dict):
            return {key: expanded(item, (*where, key), line) for key, item in value.items()}
        if isinstance(value, list):
            return [expanded(item, (*where, n), line) for n, item in enumerate(value)]
        return _expand(value, f"{path}, line {line}") if isinstance(value, str) else value

    return dict(expanded(document, (), 1))


def _text(path: str) -> str:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise setu.ConfigError(f"{path} is larger than 1 MB; split it into several")
        return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8")
    except OSError as error:
        raise setu.ConfigError(f"{path}: {error.strerror}; check the path") from None
    except UnicodeError:
        raise setu.ConfigError(f"{path} is not text; save it as UTF-8") from None


def _expand(text: str, where: str) -> str:
    def put(match: re.Match[str]) -> str:
        if not match[1] and match[2] not in os.environ:
            raise setu.ConfigError(f"{where}: the environment variable {match[2]} is not set")
        return match[0][1:] if match[1] else os.environ[match[2]]

    return _REFERENCE.sub(put, text)
