"""A SQL catalog, in a SQLite file or a Postgres database."""

from __future__ import annotations

from pathlib import Path
from typing import Any
from urllib.parse import quote

import sqlalchemy
from pyiceberg.catalog.sql import IcebergTables, SqlCatalog
from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.table import CommitTableResponse, Table
from sqlalchemy.exc import DBAPIError, OperationalError

import setu
from setu_files.storage import translate_errors
from setu_lake.iceberg.config import IcebergConfig
from setu_lake.iceberg.files import Files

_TABLES = "iceberg_tables", "iceberg_namespace_properties"
_LASTING = "authentication failed", "no password", "does not exist", "pg_hba.conf"


class _Client(SqlCatalog):
    """Parses a metadata file once. It has every snapshot, and a commit loads it several times."""

    def __init__(self, name: str, files: Files, in_folder: bool, **settings: str) -> None:
        super().__init__(name, **settings, **files.properties)
        self._files, self._in_folder = files, in_folder
        self._latest: dict[tuple[str, ...], Table] = {}

    def _convert_orm_to_iceberg(self, orm_table: IcebergTables) -> Table:
        name = (*orm_table.table_namespace.split("."), orm_table.table_name)
        location, table = orm_table.metadata_location, self._latest.get(name)
        if location and self._is_deleted(location):
            raise NoSuchTableError(location)
        if table is None or table.metadata_location != location:
            table = self._latest[name] = super()._convert_orm_to_iceberg(orm_table)
        return table

    def commit_table(self, table: Table, requirements: Any, updates: Any) -> CommitTableResponse:
        done = super().commit_table(table, requirements, updates)
        name = table.name()
        self._latest[name] = Table(name, done.metadata, done.metadata_location, table.io, self)
        return done

    def create_table(self, identifier: Any, *arguments: Any, **definition: Any) -> Table:
        row = sqlalchemy.and_(
            IcebergTables.catalog_name == self.name,
            IcebergTables.table_namespace == ".".join(identifier[:-1]),
            IcebergTables.table_name == identifier[-1],
        )
        with self.engine.begin() as database:
            old = database.scalar(sqlalchemy.select(IcebergTables.metadata_location).where(row))
            if old and self._is_deleted(old):
                same = IcebergTables.metadata_location == old
                database.execute(sqlalchemy.delete(IcebergTables).where(row, same))
        return super().create_table(identifier, *arguments, **definition)

    def _is_deleted(self, location: str) -> bool:
        """Beside its own catalog, a table goes with its folder. Elsewhere a disk may be away."""
        return self._in_folder and not Path(self._files.path(location)).parent.exists()


class SqlConnection:
    def __init__(self, config: IcebergConfig, files: Files) -> None:
        self._name, self._files, self._in_folder = config.catalog_name, files, not config.catalog
        self._catalog: SqlCatalog | None = None
        self._file: Path | None = None
        self._inode = 0
        scheme, _, rest = config.catalog_url.partition("://")
        if scheme == "sqlite":
            self._file = Path(rest[1:]).absolute()
            file, query = f"file:{quote(str(self._file))}", {"uri": "true", "timeout": "60"}
            self._url = str(sqlalchemy.URL.create("sqlite", database=file, query=query))
        else:
            self._url = setu.escape_url(f"postgresql+psycopg://{rest}")
            if "connect_timeout=" not in rest:
                self._url += f"{'&' if '?' in rest else '?'}connect_timeout=30"

    def client(self, create: bool) -> SqlCatalog | None:
        if self._file and not self._has_file(self._file, create):
            return None
        if self._catalog is None:
            catalog = self._connect()
            try:
                if not _has_tables(catalog) and not (create and _add_tables(catalog)):
                    return None
                self._catalog = catalog
            finally:
                catalog.engine.dispose()
        return self._catalog

    def _has_file(self, file: Path, create: bool) -> bool:
        with translate_errors(str(file)):
            if create:
                file.parent.mkdir(parents=True, exist_ok=True)
            inode = file.stat().st_ino if file.exists() else 0
        if inode != self._inode:  # open connections would go on with a file that was replaced
            self.close()
            self._inode = inode
        return create or bool(inode)

    def _connect(self) -> SqlCatalog:
        settings = {"uri": self._url, "init_catalog_tables": "false", "pool_pre_ping": "true"}
        try:
            return _Client(self._name, self._files, self._in_folder, **settings)
        except ImportError:
            command = setu.install_command("setu-connectors-sql", "postgres")
            raise setu.ConfigError(f"a Postgres catalog needs a driver; run: {command}") from None

    def is_passing(self, error: Exception) -> bool:
        if not isinstance(error, OperationalError):
            return False
        said = str(error.orig)
        return "locked" in said if self._file else not any(each in said for each in _LASTING)

    def close(self) -> None:
        if catalog := self._catalog:
            self._catalog = None
            catalog.engine.dispose()


def _has_tables(catalog: SqlCatalog) -> bool:
    return all(map(sqlalchemy.inspect(catalog.engine).has_table, _TABLES))


def _add_tables(catalog: SqlCatalog) -> bool:
    for later_tries in reversed(range(len(_TABLES) + 1)):
        try:
            catalog.create_tables()
            break
        except DBAPIError:  # another run may be making each of them too
            if not later_tries:
                raise
    return True
