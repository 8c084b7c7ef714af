"""Where in the queue a pipeline's jobs go."""

from __future__ import annotations

from typing import Any

from setu_pipelines import Document
from setu_server.governance.settings import policy_of
from setu_server.store.jobs import DEFAULT_WORKLOAD

_PRIORITIES = {"critical": 10, "low": -10}


def placement(document: Document) -> dict[str, Any]:
    """The fields of a job that its document decides. A higher priority goes first."""
    return {
        "workload": getattr(document, "workload", None) or DEFAULT_WORKLOAD,
        "priority": _PRIORITIES.get(policy_of(document).tier or "", 0),
    }
