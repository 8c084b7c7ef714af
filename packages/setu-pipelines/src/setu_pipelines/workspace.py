"""What every public function takes first: the plugins, the state store and the environment."""

from __future__ import annotations

import os
from collections.abc import Container, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pluggy
from platformdirs import user_data_path

import setu
from setu_pipelines import store as stored
from setu_pipelines.documents.context import BuildContext
from setu_pipelines.documents.definition import Definition
from setu_pipelines.documents.model import Document, document_model
from setu_pipelines.hooks import load_hooks
from setu_pipelines.store.home import Store


class Workspace:
    """Each part loads on first use, so a plain copy never imports SQLAlchemy.

    `environ` is what `${NAME}` can read; a server passes only the variables it allows.
    """

    def __init__(
        self,
        home: Path | None = None,
        state_url: str | None = None,
        *,
        environ: Mapping[str, str] = os.environ,
        registry: setu.Registry | None = None,
    ) -> None:
        home = Path(home or os.environ.get("SETU_HOME") or user_data_path("setu"))
        self.home = home.expanduser().absolute()
        url = state_url or os.environ.get("SETU_STATE_URL") or None
        self.store = Store(self.home, url, lambda: self.hook.setu_migrations())
        self.environ = environ
        self.secrets: set[str] = set()
        """Every secret resolved so far, to hide in messages and tracebacks."""
        if registry is not None:
            self.registry = registry

    @property
    def state_url(self) -> str | None:
        return self.store.state_url

    @property
    def database(self) -> stored.Database:
        return self.store.database

    @cached_property
    def registry(self) -> setu.Registry:
        return setu.Registry.discover()

    @cached_property
    def extensions(self) -> tuple[pluggy.PluginManager, list[str]]:
        return load_hooks()

    @property
    def hook(self) -> pluggy.HookRelay:
        return self.extensions[0].hook

    @cached_property
    def document_model(self) -> type[Document]:
        return document_model(self._added_keys)

    @cached_property
    def _added_keys(self) -> dict[str, Any]:
        return {key: kind for some in self.hook.setu_document_keys() for key, kind in some.items()}

    def build_context(self, keys: Container[str] = ()) -> BuildContext:
        """Extensions' types are imported only for a document whose `keys` include one of theirs."""
        added = self._added_keys
        extended = any(key in keys for key in added)
        return BuildContext(
            registry=self.registry,
            environ=self.environ,
            secrets=self.secrets,
            model=self.document_model if extended else document_model(dict.fromkeys(added, str)),
            limits=lambda: self.hook.setu_limits(workspace=self),
            last_steps=lambda document: self.hook.setu_last_steps(
                workspace=self, document=document
            ),
            check=lambda definition: self.hook.setu_check_document(definition=definition),
            connection=self._connection,
            unseal=lambda sealed: stored.unseal(self.home, sealed),
        )

    def _connection(self, name: str, required: bool) -> Definition | None:
        found = self.store.has_database and stored.connections.find_connection(self.database, name)
        if found:
            options = stored.unseal(self.home, found.sealed) if found.sealed else found.options
            return Definition(data=options, folder=Path(found.folder), limited=found.limited)
        if required:
            raise stored.connections.unknown_connection(self.database, name)
        return None

    def redact(self, text: str) -> str:
        return setu.redact(text, self.secrets)

    def explain(self, error: BaseException) -> str:
        """An error's message, fit to show and to store."""
        kind = "" if isinstance(error, setu.SetuError) else f"{type(error).__name__}: "
        return self.redact(f"{kind}{error}")

    def close(self) -> None:
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
