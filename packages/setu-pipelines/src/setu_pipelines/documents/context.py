"""What building a pipeline needs from its surroundings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import setu
from setu_pipelines.documents.definition import Definition, Where
from setu_pipelines.documents.model import Document
from setu_pipelines.limits import Limits


@dataclass(frozen=True, kw_only=True)
class BuildContext:
    registry: setu.Registry
    environ: Mapping[str, str]
    secrets: set[str]
    """Each secret that is resolved is added to it."""
    model: type[Document]
    limits: Callable[[], Limits | None]
    last_steps: Callable[[Document], Sequence[Sequence[setu.Step]]]
    """From each extension, the steps to put after every stream's own."""
    check: Callable[[Definition], Sequence[Sequence[tuple[Where, str]]]]
    """From each extension, the problems that it finds."""
    connection: Callable[[str, bool], Definition | None]
    """The saved connection of that name. If it is required, raises in place of giving None."""
    unseal: Callable[[str], Any]
    """Decrypts with the store's key."""
