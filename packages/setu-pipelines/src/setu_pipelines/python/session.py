"""What both calls stand on: a workspace in which the kind `python` is the caller's own object."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import setu
from setu_pipelines.documents.keys import PYTHON
from setu_pipelines.python.keywords import reworded
from setu_pipelines.python.sources import SPEC, PythonConfig
from setu_pipelines.workspace import Workspace

log = logging.getLogger("setu")
_SINK = setu.SinkSpec(
    kind=PYTHON,
    spi=1,
    display_name="Python",
    description="A destination that a program has opened itself.",
    config=PythonConfig,
    create=lambda config: None,
    location="name",
)


class _LentSource(setu.ConfiguredSource):
    def close(self) -> None:
        """It is its owner's to close."""


class _LentSink(setu.ConfiguredSink):
    def close(self) -> None:
        """It is its owner's to close."""


class CallRegistry(setu.Registry):
    _source: setu.ConfiguredSource
    _sink: setu.ConfiguredSink

    def lend_source(self, end: setu.ConfiguredSource) -> dict[str, str]:
        """Gives what stands for it in a definition."""
        self._source = _LentSource(end.spec, end.config, end.plugin, lacks=end.lacks)
        self.add(SPEC)
        return {"kind": PYTHON, "name": ""}

    def lend_sink(self, end: setu.ConfiguredSink) -> dict[str, str]:
        self._sink = _LentSink(end.spec, end.config, end.plugin, lacks=end.lacks)
        self.add(_SINK)
        return {"kind": PYTHON, "name": ""}

    def source(self, where: str | Mapping[str, Any], /, **options: Any) -> setu.ConfiguredSource:
        return self._source if _is_lent(where) else super().source(where, **options)

    def sink(self, where: str | Mapping[str, Any], /, **options: Any) -> setu.ConfiguredSink:
        return self._sink if _is_lent(where) else super().sink(where, **options)


def _is_lent(where: str | Mapping[str, Any]) -> bool:
    return isinstance(where, Mapping) and where.get("kind") == PYTHON


def tell(workspace: Workspace, event: setu.Event) -> None:
    if isinstance(event, setu.Notice):
        about = f"{event.stream}: " if event.stream else ""
        log.warning("%s%s", about, reworded(workspace.redact(event.message)))


@contextmanager
def in_python_words(workspace: Workspace) -> Iterator[None]:
    """Errors name keywords, and show no secret."""
    try:
        yield
    except setu.SetuError as error:
        if not isinstance(error, setu.RejectedRowsError):  # which quotes rows
            error.args = tuple(reworded(workspace.redact(str(each))) for each in error.args)
        public = next(each for each in type(error).__mro__ if each.__name__ in setu.__all__)
        if public is type(error):
            raise
        known = public("")
        known.args, known.stats = error.args, error.stats
        raise known.at(error.phase, error.stream) from error
