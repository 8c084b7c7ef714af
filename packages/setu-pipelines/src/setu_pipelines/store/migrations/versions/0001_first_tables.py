"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "setu_checkpoints",
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("entry", sa.Text(), nullable=False),
        sa.Column("value", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("scope", "entry"),
    )
    op.create_table(
        "setu_connections",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("options", sa.JSON()),
        sa.Column("sealed", sa.Text()),
        sa.Column("folder", sa.Text()),
        sa.Column("saved_at", sa.Text()),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "setu_pipeline_tags",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("tag", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", "tag"),
    )
    op.create_table(
        "setu_pipeline_versions",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("text", sa.Text()),
        sa.Column("limited", sa.Boolean()),
        sa.Column("folder", sa.Text()),
        sa.Column("saved_at", sa.Text()),
        sa.PrimaryKeyConstraint("name", "version"),
    )
    op.create_table(
        "setu_pipelines",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer()),
        sa.Column("description", sa.Text()),
        sa.Column("category", sa.Text()),
        sa.Column("enabled", sa.Boolean()),
        sa.Column("saved_at", sa.Text()),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "setu_rejects_kept",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("run_id", sa.Text()),
        sa.Column("pipeline", sa.Text()),
        sa.Column("flow", sa.Text()),
        sa.Column("load", sa.Text()),
        sa.Column("edition", sa.Text()),
        sa.Column("confirmed", sa.Boolean()),
        sa.Column("stream", sa.Text()),
        sa.Column("part", sa.Text()),
        sa.Column("number", sa.BigInteger()),
        sa.Column("stage", sa.Text()),
        sa.Column("reasons", sa.JSON()),
        sa.Column("row", sa.JSON()),
        sa.Column("raw", sa.Boolean()),
        sa.Column("status", sa.Text()),
        sa.Column("outbox", sa.Text()),
        sa.Column("delivery", sa.Text()),
        sa.Column("replay", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("setu_rejects_by_flow", "setu_rejects_kept", ["flow", "status"])
    op.create_index("setu_rejects_by_run", "setu_rejects_kept", ["run_id", "status", "id"])
    op.create_index("setu_rejects_by_outbox", "setu_rejects_kept", ["outbox", "id"])
    op.create_index("setu_rejects_by_part", "setu_rejects_kept", ["part", "number"])
    op.create_index("setu_rejects_by_pipeline", "setu_rejects_kept", ["pipeline", "status", "id"])
    op.create_index("setu_rejects_by_status", "setu_rejects_kept", ["status", "id"])
    op.create_table(
        "setu_runs",
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("pipeline", sa.Text()),
        sa.Column("version", sa.Integer()),
        sa.Column("status", sa.Text()),
        sa.Column("source", sa.Text()),
        sa.Column("destination", sa.Text()),
        sa.Column("started_at", sa.Text()),
        sa.Column("updated_at", sa.Text()),
        sa.Column("attempt", sa.Text()),
        sa.Column("attempts", sa.Integer()),
        sa.Column("seconds", sa.Float()),
        sa.Column("rows_read", sa.BigInteger()),
        sa.Column("rows_written", sa.BigInteger()),
        sa.Column("rows_quarantined", sa.BigInteger()),
        sa.Column("error", sa.Text()),
        sa.Column("streams", sa.JSON()),
        sa.Column("recipe", sa.JSON()),
        sa.PrimaryKeyConstraint("run_id"),
    )
    op.create_index("setu_runs_by_pipeline", "setu_runs", ["pipeline", "started_at", "run_id"])
    op.create_index("setu_runs_by_status", "setu_runs", ["status", "started_at", "run_id"])
    op.create_index("setu_runs_by_time", "setu_runs", ["started_at", "run_id"])
    op.create_table(
        "setu_scopes",
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("token", sa.BigInteger()),
        sa.Column("saved_at", sa.Text()),
        sa.PrimaryKeyConstraint("scope"),
    )
    op.create_table(
        "setu_states",
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("pipeline", sa.Text()),
        sa.Column("updated_at", sa.Text()),
        sa.Column("state", sa.JSON()),
        sa.PrimaryKeyConstraint("scope"),
    )
    op.create_table(
        "setu_traces",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("run_id", sa.Text()),
        sa.Column("stream", sa.Text()),
        sa.Column("source", sa.Text()),
        sa.Column("target", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("setu_traces_by_run", "setu_traces", ["run_id", "id"])
    op.create_table(
        "setu_verifications",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("pipeline", sa.Text()),
        sa.Column("status", sa.Text()),
        sa.Column("started_at", sa.Text()),
        sa.Column("totals", sa.JSON()),
        sa.Column("streams", sa.JSON()),
    )
    op.create_index("setu_verifications_by_time", "setu_verifications", ["started_at", "id"])
    op.create_index(
        "setu_verifications_by_pipeline", "setu_verifications", ["pipeline", "started_at", "id"]
    )
