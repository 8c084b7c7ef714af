"""The `setu` command, entered in this process, where a run can be crashed at a chosen step."""

import io
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import setu
from setu_conformance.model.rig import Interruption, Outcome
from setu_pipelines import RunRequest, Workspace
from setu_pipelines.cli import main
from setu_pipelines.hooks import hookimpl


class CommandLine:
    def __init__(self, home: Path, echo: bool = False) -> None:
        self._workspace, self._echo = Workspace(home), echo
        self._workspace.extensions[0].register(self)
        self._interruption = Interruption()

    def __call__(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        interruption: Interruption | None = None,
    ) -> Outcome:
        self._interruption = interruption = interruption or Interruption()
        registry, output, errors = self._workspace.registry, io.StringIO(), io.StringIO()
        make_sink = registry.sink

        def sink(*where: Any, **options: Any) -> setu.ConfiguredSink:
            return interruption.around(make_sink(*where, **options))

        with (
            patch.dict(os.environ, environment),
            patch.object(registry, "sink", sink),
            redirect_stdout(output),
            redirect_stderr(errors),
        ):
            try:
                main([*arguments, "--json"], "setu", obj=self._workspace)
            except SystemExit as exit:
                status = int(exit.code or 0)
        if status == 130 and not interruption.cancel_at:
            raise KeyboardInterrupt  # the command took a signal that was meant for this process
        if self._echo:
            print(f"$ setu {setu.redact(' '.join(arguments))}\n{errors.getvalue()}-> {status}")
        report = json.loads(output.getvalue() or "{}")
        message = report.get("error") or errors.getvalue()
        return Outcome(status, message.strip(), report.get("status", "failed") != "failed")

    @hookimpl
    @contextmanager
    def setu_wrap_run(self, request: RunRequest) -> Iterator[Callable[[setu.Event], None]]:
        yield lambda event: self._interruption.observe(event, request.cancel)
