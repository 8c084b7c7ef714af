"""What only a host needs: a program that stores, verifies or distributes the runs of others."""

from setu.api.expected_rows import ExpectedRows, LastRun, expected_rows
from setu.api.preview import Preview, StagePreview
from setu.execute.watchdog import watch_calls
from setu.options import Claim, PartJob, RejectCloser, RejectCounter
from setu.registry.loading import Origin
from setu.registry.registry import UnknownKindError
from setu.report import ColumnLineage, StreamPlan, StreamState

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
