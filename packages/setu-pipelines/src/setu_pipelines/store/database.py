"""The connection to the state store, at the schema that this version expects."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import sqlalchemy as sa

import setu
from setu_pipelines.store.locks import digest, file_lock
from setu_pipelines.store.migrations import Migrations
from setu_pipelines.store.tables import REVISION

_OWN = Migrations("pipelines", Path(__file__).parent / "migrations" / "versions", REVISION)


class Database:
    """SQLite under `home`, or the database at `url`. Safe to share between threads."""

    def __init__(self, home: Path, url: str | None, added: Sequence[Migrations] = ()) -> None:
        self.home = home
        self.name = setu.redact(url) if url else str(home / "state.db")
        if url and url.startswith("postgres"):
            try:
                url = setu.escape_url(url, lambda name: True)
            except ValueError as error:
                raise setu.ConfigError(f"SETU_STATE_URL: {error}") from None
        self._secrets = list(setu.secrets_of(url))
        self.engine = _engine(url or sa.URL.create("sqlite", database=self.name))
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        for line in _OWN, *added:
            if self._revision(line) != line.head:
                with self.lock("migration", wait=True):
                    self._migrate(line)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            cause = setu.redact(str(error.orig).strip().partition("\n")[0], self._secrets)
            outage = isinstance(error, sa.exc.OperationalError) and not self.is_sqlite
            raise (setu.TransientError if outage else setu.FatalError)(
                f"the state store {self.name} failed: {cause}; check SETU_HOME and SETU_STATE_URL"
            ) from None

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        with self.read() as connection:
            if self.is_sqlite:  # a reader that turns writer would fail at once, and not wait
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def rows(self, query: sa.Executable) -> list[dict[str, Any]]:
        with self.read() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

    def change(self, statement: sa.Executable) -> int:
        """Run one statement in a transaction of its own, and count the rows it touched."""
        with self.write() as connection:
            return connection.execute(statement).rowcount

    def upsert(
        self, table: sa.Table, row: Mapping[str, Any], where: Any = None, **on_conflict: Any
    ) -> Any:
        """A statement that inserts `row`, or updates the row with its key if `where` holds."""
        insert = resolve_name(f"sqlalchemy.dialects.{self.engine.dialect.name}:insert")(table)
        return insert.values(row).on_conflict_do_update(
            index_elements=list(table.primary_key), set_={**row, **on_conflict}, where=where
        )

    @contextmanager
    def lock(self, *names: str, wait: bool = False) -> Iterator[bool]:
        """Gives whether all the locks were taken. They end with the context, or the process."""
        with ExitStack() as stack:
            if self.is_sqlite:
                folder = Path(f"{self.engine.url.database}").parent / "locks"
                folder.mkdir(exist_ok=True)
                yield all(stack.enter_context(file_lock(folder, n, wait=wait)) for n in names)
                return
            connection = stack.enter_context(self.read())
            connection.execution_options(isolation_level="AUTOCOMMIT")
            stack.callback(_unlock, connection)
            take = sa.func.pg_advisory_lock if wait else sa.func.pg_try_advisory_lock
            keys = (sa.cast(int(digest(name)[:15], 16), sa.BigInteger) for name in names)
            yield all(connection.scalar(sa.select(take(key))) is not False for key in keys)

    def _revision(self, line: Migrations) -> str | None:
        table = sa.table(f"setu_version_{line.name}", sa.column("version_num"))
        with self.read() as connection:
            if not sa.inspect(connection).has_table(table.name):
                return None
            found = connection.scalar(table.select())
        if found and found > line.head:
            raise setu.ConfigError(
                f"the state store {self.name} was written by a newer Setu (schema {found}, and "
                f"this one knows {line.head}); upgrade Setu, or set SETU_HOME to another folder"
            )
        return str(found) if found else None

    def _migrate(self, line: Migrations) -> None:
        if self._revision(line) == line.head:
            return
        from alembic.command import upgrade  # noqa: PLC0415 (start-up time)
        from alembic.config import Config  # noqa: PLC0415 (start-up time)

        if self.is_sqlite:
            with self.read() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        with self.write() as connection:
            given = {"connection": connection, "name": line.name, "home": self.home}
            config = Config(attributes=given)
            config.set_main_option("script_location", "setu_pipelines.store:migrations")
            config.set_main_option("path_separator", "newline")
            config.set_main_option("version_locations", str(line.versions).replace("%", "%%"))
            upgrade(config, "head")
        if self.is_sqlite and config.attributes.get("erased"):  # free pages still hold the bytes
            with self.read() as connection:
                connection.exec_driver_sql("VACUUM")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def _unlock(connection: sa.Connection) -> None:
    try:
        connection.execute(sa.select(sa.func.pg_advisory_unlock_all()))
    except sa.exc.SQLAlchemyError:  # a lost connection has lost its locks already
        connection.invalidate()


def _engine(given: str | sa.URL) -> sa.Engine:
    wrong = setu.ConfigError("SETU_STATE_URL must be a postgresql:// or sqlite:///file URL")
    try:
        url = sa.make_url(given)
    except (sa.exc.ArgumentError, ValueError):
        raise wrong from None
    if url.get_backend_name() == "sqlite" and url.database:
        return sa.create_engine(url, connect_args={"timeout": 60}, hide_parameters=True)
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise wrong
    try:
        return sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args={} if "connect_timeout" in url.query else {"connect_timeout": 10},
            pool_pre_ping=True,
            max_overflow=-1,  # every held lock keeps a connection
            hide_parameters=True,
        )
    except ImportError:
        command = setu.install_command("setu-pipelines", "postgres")
        raise setu.ConfigError(
            f"state on Postgres needs psycopg; install it with: {command}"
        ) from None
