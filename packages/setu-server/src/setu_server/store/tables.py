"""The server's tables. A change here needs a migration."""

from __future__ import annotations

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
)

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

attempts = Table(
    "setu_attempts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("job", Text),
    Column("part", Text),
    Column("worker", Text),
    Column("status", Text),
    Column("error", Text),
    Column("started_at", Text),
    Column("finished_at", Text),
    Index("setu_attempts_by_job", "job"),
)

workers = Table(
    "setu_workers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text),
    Column("slots", Integer),
    Column("workloads", JSON),
    Column("started_at", Text),
    Column("seen_at", Text),
    Column("stopped", Boolean),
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
    Index("setu_audit_by_action", "action", "id"),
)

tokens = Table(
    "setu_tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, unique=True),
    Column("role", Text),
    Column("permissions", JSON),
    Column("created_at", Text),
    Column("revoked_at", Text),
)

sessions = Table(
    "setu_sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("token", Text),
    Column("expires_at", Text),
)

links = Table(
    "setu_links",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("token", Text),
    Column("expires_at", Text),
)

drafts = Table(
    "setu_drafts",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("pipeline", Text),
    Column("sealed", Text),
    Column("saved_at", Text),
)

allowed = Table(
    "setu_allowed",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("value", Text, primary_key=True),
)

clearances = Table(
    "setu_clearances",
    metadata,
    Column("connection", Text, primary_key=True),
    Column("level", Text),
    Column("address", Text),
)

alerts = Table(
    "setu_alerts",
    metadata,
    Column("id", SERIAL, primary_key=True),
    Column("pipeline", Text),
    Column("rule", Text),
    Column("message", Text),
    Column("run_id", Text),
    Column("status", Text),
    Column("raised_at", Text),
    Column("acknowledged_at", Text),
    Column("acknowledged_by", Text),
    Column("resolved_at", Text),
    Column("unsent", JSON),
    Column("tries", Integer),
    Column("error", Text),
    Column("send_at", Text),
    Index("setu_alerts_by_pipeline", "pipeline", "status"),
    Index("setu_alerts_by_status", "status", "id"),
    Index("setu_alerts_to_send", "send_at"),
)

notifiers = Table(
    "setu_notifiers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("url", Text),
    Column("default", Boolean),
    Column("sealed", Text),
)

samples = Table(
    "setu_metrics",
    metadata,
    Column("name", Text, primary_key=True),
    Column("pipeline", Text, primary_key=True),
    Column("label", Text, primary_key=True),
    Column("value", Double),
)

trials = Table(
    "setu_trials",
    metadata,
    Column("pipeline", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("status", Text),
    Column("summary", Text),
    Column("report", JSON),
    Column("decided_at", Text),
)

lag = Table(
    "setu_lag",
    metadata,
    Column("pipeline", Text, primary_key=True),
    Column("at", BigInteger, primary_key=True),
    Column("seconds", Double),
    Column("retained_bytes", BigInteger),
)

uploads = Table(
    "setu_uploads",
    metadata,
    Column("name", Text, primary_key=True),
    Column("location", Text),
    Column("size", BigInteger),
    Column("sha256", Text),
    Column("uploaded_by", Text),
    Column("uploaded_at", Text),
)

differences = Table(
    "setu_differences",
    metadata,
    Column("verification", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("stream", Text),
    Column("sample", JSON),
)
