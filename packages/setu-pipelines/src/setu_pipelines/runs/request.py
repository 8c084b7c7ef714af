"""What a caller asks of a run."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import setu
import setu.host
from setu_pipelines.documents.pipeline import Pipeline

Observer = Callable[[setu.Event], None]
Ends = tuple[setu.ConfiguredSource, setu.ConfiguredSink]


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """What differs from one run of a pipeline to the next."""

    run_id: str | None = None
    restart: bool = False
    full_refresh: bool = False
    dry_run: bool = False
    follow: bool = False
    observe: Observer = lambda event: None
    cancel: threading.Event = field(default_factory=threading.Event)
    """Set it to stop at a batch boundary; the run can then be resumed."""
    replay_of: str | None = None
    """Set by a replay of rejects, to the state key of the copy that rejected them."""
    delegate: Callable[[setu.host.PartJob], None] | None = None
    """Has parts copied elsewhere; see `setu.Host`."""
    connect: Callable[[Pipeline], AbstractContextManager[Ends]] | None = None
    """Opens the source and the destination. Only a `SetuError` from it is recorded as a run."""
    backfill: bool = False
    """Whether it is one window of a backfill."""

    @property
    def kind(self) -> str:
        """As `Run.kind`. Only an ordinary run says how the pipeline and its state stand."""
        return "replay" if self.replay_of else "backfill" if self.backfill else "run"


@dataclass(frozen=True)
class Attempt:
    """One try at a run, with its source and destination open."""

    pipeline: Pipeline
    request: RunRequest
    source: setu.ConfiguredSource
    sink: setu.ConfiguredSink
