"""The services' logs: one JSON object a line, on standard error."""

from __future__ import annotations

import logging

from pythonjsonlogger.json import JsonFormatter

from setu_pipelines import Workspace


class _Redacting(JsonFormatter):
    def __init__(self, workspace: Workspace) -> None:
        renamed = {"levelname": "level", "name": "logger"}
        super().__init__(
            "{levelname}{name}{message}{process}",
            style="{",
            rename_fields=renamed,
            timestamp="time",
        )
        self._workspace = workspace

    def process_log_record(self, log_data: dict[str, object]) -> dict[str, object]:
        log_data.pop("color_message", None)
        return {
            key: self._workspace.redact(value) if isinstance(value, str) else value
            for key, value in log_data.items()
            if value is not None
        }


def start_logging(workspace: Workspace) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Redacting(workspace))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("setu_server").setLevel(logging.INFO)
