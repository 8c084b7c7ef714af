"""The state store's tables. A change here needs a migration. Times are ISO 8601 text, in UTC."""

from __future__ import annotations

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Float,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

REVISION = "0003"

metadata = MetaData()
_SERIAL = BigInteger().with_variant(Integer, "sqlite")

runs = Table(
    "setu_runs",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("number", Integer, primary_key=True, server_default="1"),
    Column("kind", Text, server_default="run"),
    Column("pipeline", Text),
    Column("version", Integer),
    Column("status", Text),
    Column("source", Text),
    Column("destination", Text),
    Column("started_at", Text),
    Column("updated_at", Text),
    Column("attempt", Text),
    Column("attempts", Integer),
    Column("seconds", Float),
    Column("rows_read", BigInteger),
    Column("rows_written", BigInteger),
    Column("rows_quarantined", BigInteger),
    Column("error", Text),
    Column("streams", JSON),
    Column("recipe", JSON),
    Index("setu_runs_by_time", "started_at", "run_id"),
    Index("setu_runs_by_pipeline", "pipeline", "started_at", "run_id"),
    Index("setu_runs_by_kind", "pipeline", "kind", "updated_at"),
    Index("setu_runs_by_status", "status", "started_at", "run_id"),
)

verifications = Table(
    "setu_verifications",
    metadata,
    Column("id", Text, primary_key=True),
    Column("pipeline", Text),
    Column("status", Text),
    Column("started_at", Text),
    Column("totals", JSON),
    Column("streams", JSON),
    Index("setu_verifications_by_time", "started_at", "id"),
    Index("setu_verifications_by_pipeline", "pipeline", "started_at", "id"),
)

states = Table(
    "setu_states",
    metadata,
    Column("state_key", Text, primary_key=True),
    Column("pipeline", Text),
    Column("destination", Text),
    Column("updated_at", Text),
    Column("state", JSON),
)

rejects = Table(
    "setu_rejects_kept",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("run_id", Text),
    Column("pipeline", Text),
    Column("flow", Text),
    Column("load", Text),
    Column("edition", Text),
    Column("confirmed", Boolean),
    Column("stream", Text),
    Column("part", Text),
    Column("number", BigInteger),
    Column("stage", Text),
    Column("reasons", JSON),
    Column("row", JSON),
    Column("raw", Boolean),
    Column("status", Text),
    Column("outbox", Text),
    Column("delivery", Text),
    Column("replay", Text),
    Column("origin", Text),
    Index("setu_rejects_by_origin", "origin"),
    Index("setu_rejects_by_part", "part", "number"),
    Index("setu_rejects_by_run", "run_id", "status", "id"),
    Index("setu_rejects_by_pipeline", "pipeline", "status", "id"),
    Index("setu_rejects_by_status", "status", "id"),
    Index("setu_rejects_by_flow", "flow", "status"),
    Index("setu_rejects_by_outbox", "outbox", "id"),
)

traces = Table(
    "setu_traces",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("run_id", Text),
    Column("stream", Text),
    Column("source", Text),
    Column("target", Text),
    Column("state_key", Text),
    Index("setu_traces_by_run", "run_id", "id"),
)

scopes = Table(
    "setu_scopes",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("token", BigInteger),
    Column("saved_at", Text),
)

checkpoints = Table(
    "setu_checkpoints",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("entry", Text, primary_key=True),
    Column("value", LargeBinary),
)

pipelines = Table(
    "setu_pipelines",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Integer),
    Column("description", Text),
    Column("category", Text),
    Column("enabled", Boolean),
    Column("saved_at", Text),
)

tags = Table(
    "setu_pipeline_tags",
    metadata,
    Column("name", Text, primary_key=True),
    Column("tag", Text, primary_key=True),
)

versions = Table(
    "setu_pipeline_versions",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("text", Text),
    Column("sealed", Text),
    Column("folder", Text),
    Column("limited", Boolean),
    Column("saved_at", Text),
    Column("author", Text),
)

connections = Table(
    "setu_connections",
    metadata,
    Column("name", Text, primary_key=True),
    Column("options", JSON),
    Column("sealed", Text),
    Column("limited", Boolean),
    Column("folder", Text),
    Column("saved_at", Text),
)
