"""Staged folders and sign-in links; and no stored password or masked value in clear."""

from typing import Any

import sqlalchemy as sa
from alembic import context, op

from setu_pipelines.store import rewrite, scrub, scrubbed, seal

revision = "0002"
down_revision = "0001"
Row = dict[str, Any]


def upgrade() -> None:
    op.create_table(
        "setu_staging",
        sa.Column("folder", sa.Text(), nullable=False),
        sa.Column("job", sa.Text()),
        sa.Column("key", sa.Text()),
        sa.Column("look_at", sa.Text()),
        sa.PrimaryKeyConstraint("folder"),
    )
    op.create_index("setu_staging_by_job", "setu_staging", ["job"])
    op.create_table(
        "setu_drafts",
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("pipeline", sa.Text()),
        sa.Column("sealed", sa.Text()),
        sa.Column("saved_at", sa.Text()),
        sa.PrimaryKeyConstraint("owner", "id"),
    )
    op.create_table(
        "setu_links",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("token", sa.Text()),
        sa.Column("expires_at", sa.Text()),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "setu_lag",
        sa.Column("pipeline", sa.Text(), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("seconds", sa.Double()),
        sa.Column("retained_bytes", sa.BigInteger()),
        sa.PrimaryKeyConstraint("pipeline", "at"),
    )
    op.create_table(
        "setu_uploads",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("location", sa.Text()),
        sa.Column("size", sa.BigInteger()),
        sa.Column("sha256", sa.Text()),
        sa.Column("uploaded_by", sa.Text()),
        sa.Column("uploaded_at", sa.Text()),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "setu_differences",
        sa.Column("verification", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("stream", sa.Text()),
        sa.Column("sample", sa.JSON()),
        sa.PrimaryKeyConstraint("verification", "number"),
    )
    op.create_table(
        "setu_attempts",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        *(sa.Column(name, sa.Text()) for name in ("job", "part", "worker", "status", "error")),
        *(sa.Column(name, sa.Text()) for name in ("started_at", "finished_at")),
        sa.PrimaryKeyConstraint("id", "number"),
    )
    op.create_index("setu_audit_by_action", "setu_audit", ["action", "id"])
    op.create_index("setu_attempts_by_job", "setu_attempts", ["job"])
    op.create_table(
        "setu_workers",
        sa.Column("name", sa.Text(), nullable=False),
        *(sa.Column(name, sa.Text()) for name in ("role", "started_at", "seen_at")),
        sa.Column("slots", sa.Integer()),
        sa.Column("workloads", sa.JSON()),
        sa.Column("stopped", sa.Boolean()),
        sa.PrimaryKeyConstraint("name"),
    )
    op.execute(
        "UPDATE setu_runs SET kind = 'backfill' WHERE EXISTS (SELECT 1 FROM setu_jobs j "
        "WHERE j.kind = 'backfill' AND substr(run_id, 1, length(j.id) + 1) = j.id || '-')"
    )
    op.add_column("setu_notifiers", sa.Column("sealed", sa.Text()))
    store = op.get_bind()
    masking = "SELECT name FROM setu_pipeline_versions WHERE text LIKE '%sensitive%'"
    governed = set(store.scalars(sa.text(masking)))

    def trial(row: Row) -> Row | None:
        if row["pipeline"] not in governed or "streams" not in row["report"]:
            return None
        return {"report": row["report"] | _without_samples(row["report"])}

    def shadow(row: Row) -> Row | None:
        name, is_trial, _ = (row["pipeline"] or "").partition(" (shadow of version ")
        return _without_samples(row) if is_trial and name in governed else None

    context.config.attributes["erased"] = any(
        [
            rewrite(store, "setu_notifiers", _notifier, "url"),
            rewrite(store, "setu_trials", trial, "report"),
            rewrite(store, "setu_verifications", shadow, "pipeline", "streams"),
            scrub(store, "setu_trials", "summary"),
            scrub(store, "setu_jobs", "params", "options", "error", "result"),
            scrub(store, "setu_schedules", "settings", "job", "error"),
            scrub(store, "setu_alerts", "message", "error"),
            scrub(store, "setu_audit", "reason", "details"),
        ]
    )


def _notifier(row: Row) -> Row | None:
    # Without the slash, an address in the query would read as the end of a login.
    url = row["url"].replace("?", "/?", 1)
    if (shown := scrubbed(url)) == url:
        return None
    return {"url": shown, "sealed": seal(context.config.attributes["home"], row["url"])}


def _without_samples(compared: Row) -> Row:
    return {"streams": [stream | {"samples": []} for stream in compared["streams"]]}
