"""What only a host needs: a program that stores, verifies or distributes the runs of others."""

from setu.registry.loading import Origin
from setu.registry.registry import UnknownKindError
from setu.runner.options import Claim, PartJob, RejectCloser, RejectCounter
from setu.runner.preview import Preview, StagePreview
from setu.runner.rehearsal import ExpectedRows, LastRun, expected_rows
from setu.runner.report import ColumnLineage, StreamPlan, StreamState
from setu.runner.watchdog import watch_calls

__all__ = [
    "Claim",
    "ColumnLineage",
    "ExpectedRows",
    "LastRun",
    "Origin",
    "PartJob",
    "Preview",
    "RejectCloser",
    "RejectCounter",
    "StagePreview",
    "StreamPlan",
    "StreamState",
    "UnknownKindError",
    "expected_rows",
    "watch_calls",
]
