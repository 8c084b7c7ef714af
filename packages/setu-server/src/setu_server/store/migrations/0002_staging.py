"""The folders and keys of staged files."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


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
