"""Setu's home folder, and the state database, which opens only when it is needed."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import setu
from setu_pipelines import store as stored
from setu_pipelines.store import journal
from setu_pipelines.store.locks import file_lock
from setu_pipelines.store.migrations import Migrations

_MOST_FILES = 200


class Store:
    """With no `state_url`, the database is a SQLite file in `home`."""

    def __init__(
        self, home: Path, state_url: str | None, migrations: Callable[[], Sequence[Migrations]]
    ) -> None:
        self.home, self.state_url, self._migrations = home, state_url, migrations
        self._database: stored.Database | None = None
        self._opening = threading.Lock()

    @property
    def database(self) -> stored.Database:
        with self._opening:
            if self._database is None:
                if not self.state_url:
                    self.folder("locks")
                self._database = stored.Database(self.home, self.state_url, self._migrations())
            return self._database

    @property
    def has_database(self) -> bool:
        """False if nothing can have been stored yet, so that there is no need to open it."""
        return bool(self.state_url) or (self.home / "state.db").exists()

    @property
    def has_history(self) -> bool:
        """As `has_database`, but for runs, which may wait in the journal."""
        return self.has_database or (self.home / journal.RUNS).exists()

    def folder(self, name: str) -> Path:
        """A folder under the home, which only its owner can read."""
        try:
            self.home.mkdir(0o700, parents=True, exist_ok=True)
            (self.home / name).mkdir(exist_ok=True)
        except OSError as error:
            raise setu.ConfigError(
                f"cannot keep state in {self.home}: {error.strerror}; "
                "set SETU_HOME to a folder that you can write"
            ) from error
        return self.home / name

    def lock(self, name: str) -> AbstractContextManager[bool]:
        """As `Database.lock`, without opening a local database."""
        return self.database.lock(name) if self.state_url else file_lock(self.folder("locks"), name)

    def checkpoints(self) -> setu.Transactional:
        """For destinations that cannot hold their own."""
        return _LazyCheckpoints(self)

    def save_run(self, run: journal.Run) -> None:
        if self.state_url:
            stored.runs.save_run(self.database, run)
        elif self.journal_run(run) and run.status != "running":
            stored.refresh_runs(self.database)

    def journal_run(self, run: journal.Run) -> bool:
        """Write it to the journal. True if the journal is due to be moved into the database."""
        self.folder("locks")  # whoever reads the journal needs it
        return self._journal(journal.RUNS, run.attempt, run=vars(run))

    def save_verification(self, result: Mapping[str, Any]) -> None:
        if self.state_url or self._journal(journal.VERIFICATIONS, result["id"], result=result):
            stored.verifications.save_verifications(self.database, result)

    def _journal(self, folder: str, name: str, **entry: Any) -> bool:
        journal.write_entry(self.folder(folder) / f"{name}.json", entry)
        return len(os.listdir(self.home / folder)) > _MOST_FILES

    def close(self) -> None:
        if self._database is not None:
            self._database.engine.dispose()


class _LazyCheckpoints:
    """Most destinations hold their own, and then the database stays closed."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @cached_property
    def _opened(self) -> setu.Transactional:
        return stored.StoredCheckpoints(self._store.database)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._opened, name)

    def load(self, scopes: Sequence[str]) -> Mapping[str, Mapping[str, bytes]]:
        return self._opened.load(scopes) if self._store.has_database else {}
