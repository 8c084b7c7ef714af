"""A pipeline as it was written, before any reference is resolved."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import setu

MAX_BYTES = 1 << 20
_FOR_DATA = "`setu copy` and `setu verify` take a source and a destination"

Where = tuple[str | int, ...]
"""The keys and indices that lead to a value in a document."""


def value_at(data: Any, where: Where) -> Any:
    return value_at(data[where[0]], where[1:]) if where else data


@dataclass(frozen=True)
class Problem:
    message: str
    where: Where = ()
    line: int | None = None
    label: str | None = None

    def __str__(self) -> str:
        if self.where == ("",):
            return self.message
        if self.label is None:
            flag, *deeper = [key for key in self.where if key != "defaults"] or ["source"]
            if deeper or flag in ("source", "destination"):
                return self.message
            return f"--{str(flag).replace('_', '-')}: {self.message}"
        path = "".join(f"[{k}]" if isinstance(k, int) else f".{k}" for k in self.where)[1:]
        place = f"{self.label}, line {self.line}" if self.line else self.label
        return ": ".join(filter(None, (place, path, self.message)))


@dataclass(frozen=True, kw_only=True)
class Definition:
    data: Mapping[str, Any]
    folder: Path = field(default_factory=Path.cwd)
    """Where relative paths start."""
    label: str | None = None
    """What messages call it; None if it came from flags."""
    path: Path | None = None
    saved_as: str | None = None
    version: int | None = None
    limited: bool = False
    """Whether it came through a server, and so may reach only what `setu_limits` allows."""
    text: str | None = field(default=None, repr=False)
    lines: Mapping[Where, int] = field(default_factory=dict, repr=False)
    flaws: Sequence[tuple[Where, str]] = ()

    def problem(self, where: Where, message: str) -> Problem:
        """A problem on the line of `where`, or of the nearest value that holds it."""
        lines = (self.lines.get(where[:length]) for length in range(len(where), -1, -1))
        return Problem(setu.redact(message), where, next(filter(None, lines), None), self.label)


def parse_definition(
    text: str, label: str = "the document", folder: Path | None = None
) -> Definition:
    from setu_pipelines.documents.parser import parse  # noqa: PLC0415 (start-up time)

    if len(text) > MAX_BYTES:
        raise setu.ConfigError(f"{label} is larger than 1 MB; split it into several pipelines")
    data, lines, flaws = parse(text, label)
    if not isinstance(data, dict):
        raise setu.ConfigError(
            f"{label} is not a pipeline: it needs the keys source and destination, "
            f"each written as `key: value`; {_FOR_DATA}"
        )
    folder = folder or Path.cwd()
    return Definition(data=data, folder=folder, label=label, text=text, lines=lines, flaws=flaws)


def read_definition(path: Path) -> Definition:
    try:
        with path.open(encoding="utf-8") as file:
            text = file.read(MAX_BYTES + 2)
    except OSError as error:
        raise setu.ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise setu.ConfigError(
            f"{path} is not UTF-8 text; save it again as UTF-8"
            if path.suffix.lower() in (".yaml", ".yml", ".json")
            else f"{path} is not a pipeline, which is a YAML or JSON file; {_FOR_DATA}"
        ) from None
    whole = path.absolute()
    return replace(parse_definition(text, str(path), whole.parent), path=whole)
