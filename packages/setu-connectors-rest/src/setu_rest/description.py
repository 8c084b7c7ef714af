"""Reading an API's description from a YAML file, with `${NAME}` from the environment."""

from __future__ import annotations

import os
import re
from itertools import count
from pathlib import Path
from typing import Any

import yaml

import setu

_MAX_BYTES, _MAX_VALUES = 1 << 20, 50_000
_REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")


def load(path: str) -> dict[str, Any]:
    """Raises `ValueError`. No message quotes the file, which may hold a secret."""
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise ValueError(f"{path} is larger than 1 MB; split it into several descriptions")
        root = yaml.compose(content, yaml.BaseLoader)
        if not isinstance(root, yaml.MappingNode):
            raise ValueError(f"{path} must be a mapping, with url and streams")
        return dict(_value(root, path, count()))
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}; check the path") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(
            f"{path}, line {line}: this is not YAML; check the indentation (spaces only), "
            "and quote text that has : # { [ or *"
        ) from None
    except yaml.YAMLError:
        raise ValueError(f"{path} is not text; save it as UTF-8") from None
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply; flatten it") from None


def _value(node: yaml.Node, path: str, counter: count[int]) -> Any:
    where = f"{path}, line {node.start_mark.line + 1}"
    if next(counter) > _MAX_VALUES:
        raise ValueError(f"{where}: more than {_MAX_VALUES:,} values, aliases expanded; split it")
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, path, counter) for item in node.value]
    if isinstance(node, yaml.ScalarNode):
        return _scalar(node, where)
    found: dict[str, Any] = {}
    for key, item in node.value:
        if not isinstance(key, yaml.ScalarNode) or key.value in found:
            raise ValueError(
                f"{path}, line {key.start_mark.line + 1}: a key is repeated, or not text"
            )
        found[key.value] = _value(item, path, counter)
    merged = found.pop("<<", {})
    if not isinstance(merged, dict):
        raise ValueError(f"{where}: << takes one mapping")
    return merged | found


def _scalar(node: yaml.ScalarNode, where: str) -> Any:
    if not node.style and not isinstance(value := setu.parse_scalar(node.value), str):
        return value

    def put(match: re.Match[str]) -> str:
        if not match[1] and match[2] not in os.environ:
            raise ValueError(f"{where}: the environment variable {match[2]} is not set")
        return match[0][1:] if match[1] else os.environ[match[2]]

    return _REFERENCE.sub(put, node.value)
