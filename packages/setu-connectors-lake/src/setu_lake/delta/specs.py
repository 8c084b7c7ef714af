"""What the Delta Lake connector declares."""

from __future__ import annotations

import glob
import os

from setu_lake.config import LakeConfig, LakeSinkConfig, sink_spec, source_spec


def _has_tables(location: str) -> bool:
    """Whether it is a local table, or a folder of them."""
    root = os.path.expanduser(location.removeprefix("file://"))
    logs = (glob.glob(each, root_dir=root) for each in ("_delta_log", "*/_delta_log"))
    return os.path.isdir(root) and any(logs)


SPECS = (
    source_spec(
        kind="delta",
        display_name="Delta Lake",
        description="One Delta table, or a folder of them.",
        config=LakeConfig,
        create="setu_lake.delta.format:source",
        claims=_has_tables,
        extra="delta",
    ),
    sink_spec(
        kind="delta",
        display_name="Delta Lake",
        description="A Delta table for each stream, in a folder of its name.",
        config=LakeSinkConfig,
        create="setu_lake.delta.format:sink",
        extra="delta",
    ),
)
