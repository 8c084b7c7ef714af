"""The tables of one namespace in a REST or SQL catalog.

The catalog classes are made directly, so nothing comes from `.pyiceberg.yaml`. Commits go straight
to `commit_table`, because a pyiceberg transaction would try again on top of another writer's.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol
from urllib.parse import quote_plus

from pydantic import ValidationError
from pyiceberg import exceptions
from pyiceberg.catalog import Catalog as Client
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.update import TableRequirement, TableUpdate

import setu
from setu_lake.format import ConflictError
from setu_lake.iceberg.config import IcebergConfig
from setu_lake.iceberg.files import Files

_DENIED = (
    exceptions.UnauthorizedError,
    exceptions.ForbiddenError,
    exceptions.OAuthError,
    exceptions.AuthorizationExpiredError,
)
_PASSING = (
    exceptions.ServerError,
    exceptions.ServiceUnavailableError,
    exceptions.TooManyRequestsError,
    exceptions.CommitStateUnknownException,
)


class Connection(Protocol):
    def client(self, create: bool) -> Client | None:
        """None if the catalog is not there yet, and is not to be created."""

    def is_passing(self, error: Exception) -> bool: ...

    def close(self) -> None:
        """The next `client` connects again."""


def _connection(config: IcebergConfig, files: Files) -> Connection:
    if config.has_rest_catalog:
        from setu_lake.iceberg.rest import RestConnection  # noqa: PLC0415 (start-up time)

        return RestConnection(config, files)
    from setu_lake.iceberg.sql import SqlConnection  # noqa: PLC0415 (start-up time)

    return SqlConnection(config, files)


class Catalog:
    def __init__(self, config: IcebergConfig, files: Files) -> None:
        self._config, self.files, self._lock = config, files, threading.RLock()
        self._namespace = tuple(config.namespace.split("."))
        self._connection = _connection(config, files)

    def names(self) -> list[str]:
        with self._client() as client, suppress(exceptions.NoSuchNamespaceError):
            return (
                sorted(each[-1] for each in client.list_tables(self._namespace)) if client else []
            )
        return []

    def load(self, name: str) -> Table | None:
        absent = exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError
        with self._client() as client, suppress(*absent):
            table = client.load_table((*self._namespace, name)) if client else None
            if table:
                self.files.path(table.location())
            return table
        return None

    def other_owner(self, name: str) -> str | None:
        """The table of another namespace that is in the folder of this name."""
        folder = f"{self.files.storage.path.rstrip('/')}/{name}"
        hidden = exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError, *_DENIED
        with self._client() as client:
            due, listed = [tuple[str, ...]()], set[tuple[str, ...]]()
            while client and due:
                listed.add(namespace := due.pop())
                with suppress(*hidden):
                    due += set(client.list_namespaces(namespace)) - listed
                if namespace not in ((), self._namespace):
                    # Setu opens no table outside its path, which is a `ConfigError`.
                    with suppress(setu.ConfigError, *hidden):
                        table = client.load_table((*namespace, name))
                        if self.files.is_inside(table.location(), folder):
                            return ".".join(table.name())
        return None

    def create(self, name: str, **definition: Any) -> Table | None:
        """None if there is a table of that name already."""
        location = f"{self.files.storage.path.rstrip('/')}/{name}"
        with self._client(create=True) as client, suppress(exceptions.TableAlreadyExistsError):
            assert client
            for depth in range(1, len(self._namespace) + 1):
                _add_namespace(client, self._namespace[:depth])
            return client.create_table((*self._namespace, name), location=location, **definition)
        return None

    def commit(
        self, table: Table, requirements: Sequence[TableRequirement], updates: Sequence[TableUpdate]
    ) -> TableMetadata:
        """The new metadata. Raises `ConflictError` if the catalog says that it refused."""
        with self._client() as client:
            if client is None:
                raise ConflictError
            try:
                return client.commit_table(table, tuple(requirements), tuple(updates)).metadata
            except (exceptions.CommitFailedException, exceptions.NoSuchTableError):
                raise ConflictError from None

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _client(self, create: bool = False) -> Iterator[Client | None]:
        try:
            with self._lock:
                client = self._connection.client(create)
            yield client
        except (setu.SetuError, ConflictError):
            raise
        except Exception as error:
            with self._lock:
                self._connection.close()
            raise self._explain(error) from None  # the cause may quote a secret

    def _explain(self, error: Exception) -> setu.SetuError:
        config = self._config
        secrets = list(setu.secrets_of(config))
        if config.credential:
            secret = config.credential.get_secret_value().partition(":")[2]
            secrets += secret, quote_plus(secret)
        cause = str(getattr(error, "orig", None) or error) or type(error).__name__
        if isinstance(error, ValidationError):  # it quotes pieces of its input
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or error.title
            cause = f"its answer is not what Iceberg specifies ({where}: {first['msg']})"
        said = setu.redact(f"the catalog {config.catalog_url}: {cause}", secrets)
        said = " ".join(said.split())[:600]
        if isinstance(error, _DENIED):
            return setu.FatalError(f"{said}; check its token or credential, and what they may do")
        if isinstance(error, _PASSING) or self._connection.is_passing(error):
            return setu.TransientError(f"{said}; check that it is running and can be reached")
        return setu.FatalError(said)


def _add_namespace(client: Client, namespace: tuple[str, ...]) -> None:
    """Asks first, since a user may have the right to make tables but not namespaces."""
    try:
        client.load_namespace_properties(namespace)
    except exceptions.NoSuchNamespaceError:
        try:
            client.create_namespace(namespace)
        except Exception:
            if not client.namespace_exists(namespace):  # else another run was quicker
                raise
