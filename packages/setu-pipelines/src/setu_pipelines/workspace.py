"""What every host function takes first: the plugins, the state store and the environment."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import pluggy

    import setu
    from setu_pipelines.documents.model import Document
    from setu_pipelines.store.database import Database
    from setu_pipelines.store.lazy import LazyCheckpoints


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
        self.home = (home or _default_home()).expanduser().absolute()
        self.state_url = state_url or os.environ.get("SETU_STATE_URL") or None
        self.environ = environ
        self.secrets: set[str] = set()
        """Every secret resolved so far, to hide in tracebacks."""
        self._database: Database | None = None
        self._opening = threading.Lock()
        if registry is not None:
            self.registry = registry

    @cached_property
    def registry(self) -> setu.Registry:
        import setu

        return setu.Registry.discover()

    @cached_property
    def extensions(self) -> tuple[pluggy.PluginManager, list[str]]:
        from setu_pipelines.hooks import load_hooks

        return load_hooks()

    @property
    def hook(self) -> pluggy.HookRelay:
        return self.extensions[0].hook

    @cached_property
    def document_model(self) -> type[Document]:
        from setu_pipelines.documents.model import document_model

        return document_model(self.hook.setu_document_keys())

    @cached_property
    def _plain_model(self) -> type[Document]:
        from setu_pipelines.documents.model import document_model

        return document_model([dict.fromkeys(k, str) for k in self.hook.setu_document_keys()])

    def model_for(self, data: Mapping[str, object]) -> type[Document]:
        added = (key in data for keys in self.hook.setu_document_keys() for key in keys)
        return self.document_model if any(added) else self._plain_model

    @property
    def store(self) -> Self:
        return self

    def checkpoints(self) -> LazyCheckpoints:
        from setu_pipelines.store.lazy import LazyCheckpoints

        return LazyCheckpoints(self)

    def lock(self, name: str) -> AbstractContextManager[bool]:
        from setu_pipelines.store.locks import file_lock

        return self.database.lock(name) if self.state_url else file_lock(self.folder("locks"), name)

    @property
    def database(self) -> Database:
        with self._opening:
            if self._database is None:
                from setu_pipelines.store.database import Database

                if not self.state_url:
                    self.folder("locks")
                self._database = Database(self.home, self.state_url, self.hook.setu_migrations())
            return self._database

    @property
    def has_database(self) -> bool:
        """False if nothing can have been stored yet, which spares opening the store."""
        return bool(self.state_url) or (self.home / "state.db").exists()

    @property
    def has_history(self) -> bool:
        """As `has_database`, but for runs, which may wait in the journal."""
        return self.has_database or (self.home / "journal").exists()

    def folder(self, name: str) -> Path:
        """A folder under the home, which only its owner can read."""
        try:
            self.home.mkdir(0o700, parents=True, exist_ok=True)
            (self.home / name).mkdir(exist_ok=True)
        except OSError as error:
            import setu

            raise setu.ConfigError(
                f"cannot keep state in {self.home}: {error.strerror}; "
                "set SETU_HOME to a folder that you can write"
            ) from error
        return self.home / name

    def redact(self, text: str) -> str:
        from setu import redact

        return redact(text, self.secrets)

    def explain(self, error: BaseException) -> str:
        """An error's message, fit to show and to store."""
        from setu import SetuError

        kind = "" if isinstance(error, SetuError) else f"{type(error).__name__}: "
        return self.redact(f"{kind}{error}")

    def close(self) -> None:
        if self._database is not None:
            self._database.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def _default_home() -> Path:
    if home := os.environ.get("SETU_HOME"):
        return Path(home)
    from platformdirs import user_data_path

    return user_data_path("setu")
