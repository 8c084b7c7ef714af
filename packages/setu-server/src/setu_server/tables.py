"""The tables of the queue, schedules, agents and audit log. A change here needs a migration."""

from __future__ import annotations

from sqlalchemy import JSON, BigInteger, Boolean, Column, Index, Integer, MetaData, Table, Text

metadata = MetaData()
SERIAL = BigInteger().with_variant(Integer, "sqlite")
OPEN = "queued", "running"
"""The statuses of a job that has not ended."""

jobs = Table(
    "setu_jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text),
    Column("pipeline", Text),
    Column("version", Integer),
    Column("params", JSON),
    Column("options", JSON),
    Column("trigger", Text),
    Column("actor", Text),
    Column("permissions", JSON),
    Column("workload", Text),
    Column("priority", Integer),
    Column("agent", Text),
    Column("parent", Text),
    Column("status", Text),
    Column("due_at", Text),
    Column("queued_at", Text),
    Column("not_before", Text),
    Column("started_at", Text),
    Column("finished_at", Text),
    Column("attempts", Integer),
    Column("failures", Integer),
    Column("worker", Text),
    Column("lease_until", Text),
    Column("cancelling", Boolean),
    Column("error", Text),
    Column("result", JSON(none_as_null=True)),
    Index("setu_jobs_by_time", "queued_at", "id"),
    Index("setu_jobs_by_status", "status", "queued_at", "id"),
    Index("setu_jobs_by_pipeline", "pipeline", "status"),
    Index("setu_jobs_by_parent", "parent"),
)

staging = Table(
    "setu_staging",
    metadata,
    Column("folder", Text, primary_key=True),
    Column("job", Text),
    Column("key", Text),
    Column("look_at", Text),
    Index("setu_staging_by_job", "job"),
)

workloads = Table(
    "setu_workloads",
    metadata,
    Column("name", Text, primary_key=True),
    Column("concurrency", Integer),
)

schedules = Table(
    "setu_schedules",
    metadata,
    Column("pipeline", Text, primary_key=True),
    Column("version", Integer),
    Column("settings", JSON(none_as_null=True)),
    Column("job", JSON),
    Column("memory", JSON),
    Column("next_at", Text),
    Column("fired_at", Text),
    Column("paused", Boolean),
    Column("failures", Integer),
    Column("tripped_at", Text),
    Column("skipped", Integer),
    Column("error", Text),
    Index("setu_schedules_by_time", "next_at"),
)

agents = Table(
    "setu_agents",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text),
    Column("created_at", Text),
    Column("seen_at", Text),
    Column("revoked_at", Text),
)

audit = Table(
    "setu_audit",
    metadata,
    Column("id", SERIAL, primary_key=True),
    Column("at", Text),
    Column("actor", Text),
    Column("action", Text),
    Column("subject", Text),
    Column("reason", Text),
    Column("details", JSON),
    Index("setu_audit_by_subject", "subject", "id"),
)
