"""A run's progress: live bars on a terminal, plain lines otherwise."""

from __future__ import annotations

import sys
import threading
import time

import setu
from setu_pipelines.cli.output import counted, printable, say, wording

_BAR_AFTER = 0.3
_LINE_EVERY = 10.0


class Display:
    """Draws from a thread of its own, so that a short copy never loads the drawing library."""

    def __init__(self) -> None:
        self._worded = wording()
        self.stats: setu.Stats | None = None
        self._over = threading.Event()
        draw = self._bars if sys.stderr.isatty() else self._lines
        self._thread = threading.Thread(target=draw, name="setu-progress", daemon=True)
        self._lag: setu.Lag | None = None
        self._told: dict[str, int] = {}
        self._since: dict[str, float] = {}

    def observe(self, event: setu.Event) -> None:
        if isinstance(event, setu.Started):
            if event.stats.resumed:
                say(f"resuming run {event.stats.run_id}")
            if self.stats is None:
                self._thread.start()
            self.stats = event.stats
        elif isinstance(event, setu.Notice):
            say(f"note: {event.stream + ': ' if event.stream else ''}{self._worded(event.message)}")
        elif isinstance(event, setu.Lag):
            self._lag = event
        elif isinstance(event, setu.Progress):
            stream = event.stream
            self._since.setdefault(stream.stream, time.monotonic())
            if stream.status == "succeeded" and self._told.get(stream.stream) != stream.rows_read:
                self._told[stream.stream] = stream.rows_read
                say(_outcome(stream))
                for table, rows in stream.child_rows.items():
                    say(f"  child table {table}: {counted(rows)} written")

    @property
    def retains_log(self) -> bool:
        return self._lag is not None and self._lag.retained_bytes is not None

    def close(self) -> None:
        self._over.set()
        if self._thread.is_alive():
            self._thread.join(2)

    def _running(self) -> list[setu.StreamStats]:
        streams = self.stats.streams if self.stats else []
        return [each for each in streams if each.status == "running"]

    def _pace(self, stream: setu.StreamStats) -> str:
        now = time.monotonic()
        rate = stream.rows_read / max(now - self._since.get(stream.stream, now), 1e-3)
        pace = f"{counted(stream.rows_read)}, {rate:,.0f} a second"
        if stream.rows_quarantined:
            pace += f", {stream.rows_quarantined:,} quarantined"
        if lag := self._lag:
            pace += f", lag {lag.seconds:.1f} s"
            if lag.retained_bytes is not None:
                pace += f", {lag.retained_bytes / 1e6:,.1f} MB of log retained"
        return pace

    def _lines(self) -> None:
        while not self._over.wait(_LINE_EVERY):
            for stream in self._running():
                total = f", of about {stream.rows_expected:,}" if stream.rows_expected else ""
                say(f"{stream.stream}: {self._pace(stream)}{total}")

    def _bars(self) -> None:
        if self._over.wait(_BAR_AFTER):
            return
        from rich import progress  # noqa: PLC0415 (start-up time)
        from rich.console import Console  # noqa: PLC0415 (start-up time)

        bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[pace]}", markup=False),
            progress.TimeRemainingColumn(),
            console=Console(file=sys.stderr),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
        )
        tasks: dict[str, progress.TaskID] = {}
        with bars:
            while not self._over.is_set():
                running = {stream.stream: stream for stream in self._running()}
                for name in tasks.keys() - running.keys():
                    bars.remove_task(tasks.pop(name))
                for name, stream in running.items():
                    if name not in tasks:
                        tasks[name] = bars.add_task(printable(name), total=None, pace="")
                    read, expected = stream.rows_read, stream.rows_expected
                    total = max(expected, read + 1) if expected else None
                    bars.update(tasks[name], completed=read, total=total, pace=self._pace(stream))
                bars.refresh()
                self._over.wait(0.2)


def _outcome(stream: setu.StreamStats) -> str:
    counts = {
        "filtered": stream.rows_filtered,
        "quarantined": stream.rows_quarantined,
        "written earlier": stream.rows_resumed,
    }
    more = "".join(f", {number:,} {what}" for what, number in counts.items() if number)
    mark = f", watermark {stream.watermark}" if stream.watermark else ""
    written = f"{counted(stream.rows_written)} written ({stream.mode})"
    return f"{stream.stream} -> {stream.target}: {written}{more}{mark}"
