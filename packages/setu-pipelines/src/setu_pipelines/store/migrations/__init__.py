"""Alembic revisions of the state store."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Migrations:
    """An extension's own line of Alembic revisions in the state store."""

    name: str
    """Its revision is kept in the table `setu_version_NAME`."""
    versions: Path
    """The folder of revision scripts. Their ids sort in order: 0001, 0002 and so on."""
    head: str
    """The latest id. While the store is at it, Alembic is not loaded."""
