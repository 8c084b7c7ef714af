"""One run id may name runs of several copies."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    named = {"pk": "%(table_name)s_pkey"}  # as on Postgres; SQLite leaves it without a name
    with op.batch_alter_table("setu_runs", naming_convention=named) as runs:
        runs.add_column(sa.Column("number", sa.Integer(), nullable=False, server_default="1"))
        runs.drop_constraint("setu_runs_pkey")
        runs.create_primary_key("setu_runs_pkey", ["run_id", "number"])
    op.add_column("setu_traces", sa.Column("state_key", sa.Text()))
    op.alter_column("setu_states", "scope", new_column_name="state_key")
    op.add_column("setu_states", sa.Column("destination", sa.Text()))
