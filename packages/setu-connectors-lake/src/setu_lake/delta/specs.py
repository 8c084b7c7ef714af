"""What the Delta Lake connector declares."""

from __future__ import annotations

from setu_lake.config import LakeConfig, LakeSinkConfig, sink_spec, source_spec

SPECS = (
    source_spec(
        kind="delta",
        display_name="Delta Lake",
        description="One Delta table, or a folder of them.",
        config=LakeConfig,
        create="setu_lake.delta.format:source",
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
