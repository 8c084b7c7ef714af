"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "setu_agents",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text()),
        sa.Column("created_at", sa.Text()),
        sa.Column("seen_at", sa.Text()),
        sa.Column("revoked_at", sa.Text()),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "setu_audit",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("at", sa.Text()),
        sa.Column("actor", sa.Text()),
        sa.Column("action", sa.Text()),
        sa.Column("subject", sa.Text()),
        sa.Column("reason", sa.Text()),
        sa.Column("details", sa.JSON()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("setu_audit_by_subject", "setu_audit", ["subject", "id"])
    op.create_table(
        "setu_jobs",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text()),
        sa.Column("pipeline", sa.Text()),
        sa.Column("version", sa.Integer()),
        sa.Column("params", sa.JSON()),
        sa.Column("options", sa.JSON()),
        sa.Column("trigger", sa.Text()),
        sa.Column("actor", sa.Text()),
        sa.Column("permissions", sa.JSON()),
        sa.Column("workload", sa.Text()),
        sa.Column("priority", sa.Integer()),
        sa.Column("agent", sa.Text()),
        sa.Column("parent", sa.Text()),
        sa.Column("status", sa.Text()),
        sa.Column("due_at", sa.Text()),
        sa.Column("queued_at", sa.Text()),
        sa.Column("not_before", sa.Text()),
        sa.Column("started_at", sa.Text()),
        sa.Column("finished_at", sa.Text()),
        sa.Column("attempts", sa.Integer()),
        sa.Column("failures", sa.Integer()),
        sa.Column("worker", sa.Text()),
        sa.Column("lease_until", sa.Text()),
        sa.Column("cancelling", sa.Boolean()),
        sa.Column("error", sa.Text()),
        sa.Column("result", sa.JSON(none_as_null=True)),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("setu_jobs_by_parent", "setu_jobs", ["parent"])
    op.create_index("setu_jobs_by_pipeline", "setu_jobs", ["pipeline", "status"])
    op.create_index("setu_jobs_by_status", "setu_jobs", ["status", "queued_at", "id"])
    op.create_index("setu_jobs_by_time", "setu_jobs", ["queued_at", "id"])
    op.create_table(
        "setu_schedules",
        sa.Column("pipeline", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer()),
        sa.Column("settings", sa.JSON(none_as_null=True)),
        sa.Column("job", sa.JSON()),
        sa.Column("memory", sa.JSON()),
        sa.Column("next_at", sa.Text()),
        sa.Column("fired_at", sa.Text()),
        sa.Column("paused", sa.Boolean()),
        sa.Column("failures", sa.Integer()),
        sa.Column("tripped_at", sa.Text()),
        sa.Column("skipped", sa.Integer()),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("pipeline"),
    )
    op.create_index("setu_schedules_by_time", "setu_schedules", ["next_at"])
    op.create_table(
        "setu_workloads",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("concurrency", sa.Integer()),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "setu_alerts",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("pipeline", sa.Text()),
        sa.Column("rule", sa.Text()),
        sa.Column("message", sa.Text()),
        sa.Column("run_id", sa.Text()),
        sa.Column("status", sa.Text()),
        sa.Column("raised_at", sa.Text()),
        sa.Column("acknowledged_at", sa.Text()),
        sa.Column("acknowledged_by", sa.Text()),
        sa.Column("resolved_at", sa.Text()),
        sa.Column("unsent", sa.JSON()),
        sa.Column("tries", sa.Integer()),
        sa.Column("error", sa.Text()),
        sa.Column("send_at", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("setu_alerts_by_pipeline", "setu_alerts", ["pipeline", "status"])
    op.create_index("setu_alerts_by_status", "setu_alerts", ["status", "id"])
    op.create_index("setu_alerts_to_send", "setu_alerts", ["send_at"])
    op.create_table(
        "setu_clearances",
        sa.Column("connection", sa.Text(), nullable=False),
        sa.Column("level", sa.Text()),
        sa.Column("address", sa.Text()),
        sa.PrimaryKeyConstraint("connection"),
    )
    op.create_table(
        "setu_metrics",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("pipeline", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("value", sa.Double()),
        sa.PrimaryKeyConstraint("name", "pipeline", "label"),
    )
    op.create_table(
        "setu_notifiers",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("url", sa.Text()),
        sa.Column("default", sa.Boolean()),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "setu_trials",
        sa.Column("pipeline", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("status", sa.Text()),
        sa.Column("summary", sa.Text()),
        sa.Column("report", sa.JSON()),
        sa.Column("decided_at", sa.Text()),
        sa.PrimaryKeyConstraint("pipeline", "version"),
    )
    op.create_table(
        "setu_tokens",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("digest", sa.Text(), unique=True),
        sa.Column("role", sa.Text()),
        sa.Column("permissions", sa.JSON()),
        sa.Column("created_at", sa.Text()),
        sa.Column("revoked_at", sa.Text()),
    )
    op.create_table(
        "setu_sessions",
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("token", sa.Text()),
        sa.Column("expires_at", sa.Text()),
    )
    op.create_table(
        "setu_allowed",
        sa.Column("kind", sa.Text(), primary_key=True),
        sa.Column("value", sa.Text(), primary_key=True),
    )
