"""The state store as release 0.1.0 made it, for tests of the migrations."""

import sqlite3
from pathlib import Path

import sqlalchemy as sa

_DUMP = Path(__file__).parents[1] / "compatibility/0.1.0/home/home/state.db.sql"
_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def create_released_store(connection: sa.Connection) -> sa.MetaData:
    """Make its tables, empty but for their revisions, in SQLite or Postgres."""
    dumped, metadata = sqlite3.connect(":memory:"), sa.MetaData()
    dumped.executescript(_DUMP.read_text())
    metadata.reflect(sa.create_engine("sqlite://", creator=lambda: dumped))
    dumped.close()
    for table in metadata.tables.values():
        for column in table.columns:
            serial = column is table.autoincrement_column
            column.type = _SERIAL if serial else column.type.as_generic()
    metadata.create_all(connection)
    for name in "pipelines", "server":
        connection.execute(metadata.tables[f"setu_version_{name}"].insert().values(("0001",)))
    return metadata
