"""What the streams of one run share."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import TypeVar

from setu.registry.configured import ConfiguredSink, ConfiguredSource
from setu.runner.checkpoints import Entries, MemoryCheckpointStore
from setu.runner.keys import Address, Directory, digest
from setu.runner.options import Host, Options
from setu.runner.pacing import backoff, pause, read_ahead, throttle
from setu.runner.plan import Plan
from setu.runner.report import Event, Notice
from setu.spi.connector import SystemId
from setu.spi.errors import ConfigError, Phase, TransientError
from setu.spi.sink import Checkpoint, Transactional
from setu.spi.source import RateLimited

T = TypeVar("T")


class Halted(Exception):
    """The run was cancelled, or failed elsewhere."""


class Session:
    def __init__(
        self,
        source: ConfiguredSource,
        sink: ConfiguredSink,
        options: Options,
        host: Host,
        plans: Sequence[Plan],
        local: bool = False,
        failed: threading.Event | None = None,
    ) -> None:
        self.source, self.sink, self.options, self.host = source, sink, options, host
        self.in_destination = not local and all(p.guarantee != "at-least-once" for p in plans)
        self.store: Transactional = host.checkpoints or MemoryCheckpointStore()
        if self.in_destination and isinstance(sink.plugin, Transactional):
            self.store = sink.plugin
        elif host.checkpoints is None and any(plan.options.cursor for plan in plans):
            raise ConfigError(f"{sink.spec.kind} cannot keep a watermark; give Host.checkpoints")
        self.run_id = options.run_id or ""
        self.tokens: dict[str, int] = {}
        self.commits = 0
        self.failed = failed or threading.Event()
        alone = any(plan.found.max_writers == "one" for plan in plans)
        self.width = 1 if alone else max(options.parallel, 1)
        self.lanes = ThreadPoolExecutor(self.width, "setu-write")
        self.source_system: SystemId | None = None
        self._destination = ""
        self.directory = Directory(self.store, Address(None, None), Address(None, None))
        self.address = self.directory.true
        """Where a change capture keeps its state."""
        limit = source.plugin.rate_limit() if isinstance(source.plugin, RateLimited) else None
        self.pace_requests = throttle(*limit or (math.inf, 1), self.halted)
        self.pace_rows = throttle(options.max_rows_per_second or math.inf, 0, self.halted)
        # A batch must not outrun the rate by more than a second's worth.
        rate = math.ceil(options.max_rows_per_second or options.batch_rows)
        self.batch_rows = min(options.batch_rows, rate)

    def halted(self) -> bool:
        return self.failed.is_set() or self.host.cancel.is_set()

    def emit(self, event: Event) -> None:
        self.host.observe(event)

    def reading(self, stream: str | None, phase: Phase = "read") -> AbstractContextManager[None]:
        return self.source.calling(phase, stream)

    def writing(self, stream: str | None, phase: Phase = "write") -> AbstractContextManager[None]:
        return self.sink.calling(phase, stream)

    def read_ahead(
        self, items: Generator[T, None, None], empty: Callable[[T], bool] = lambda item: False
    ) -> Generator[T | None, None, None]:
        return read_ahead(self.source.calls.each(items, empty))

    def locate(self, plans: Sequence[Plan]) -> list[Plan]:
        """The plans, each with the key of its state. It asks both systems what they are."""
        source, sink, options = self.source, self.sink, self.options
        self.source_system = source.identify()
        here = _system_name(source, self.source_system)
        there = self._destination = _system_name(sink, sink.identify())
        spelled, true, secret = (
            Address(None if options.name else a, None if self.in_destination else b)
            for a, b in (
                (source.identity, sink.identity),
                (here, there),
                (source.key_identity, sink.key_identity),
            )
        )
        folder = plans[0].found.folder if plans else ""
        spelled, secret = spelled._replace(folder=folder), secret._replace(folder=folder)
        with self.writing(None, "plan"):
            self.directory = Directory(self.store, spelled, true, secret)
            if options.cdc:
                [self.address] = self.directory.find([self.log_scope])
                addresses = [self.address] * len(plans)
            else:
                addresses = self.directory.find([partial(p.scope_at, run=options) for p in plans])
        return [
            replace(plan.with_scope(plan.scope_at(address, options)), destination=there)
            for plan, address in zip(plans, addresses, strict=True)
        ]

    def proof(self, plan: Plan) -> str:
        """Equal in two processes only if they would copy the same rows in the same way."""
        source = self.source_system or self.source.identity
        ends = source, plan.name, plan.stream.generation, self._destination, plan.found.name
        return digest([ends, plan.signature()])

    def log_scope(self, address: Address | None = None) -> str:
        """The key of a change capture's state."""
        source, sink, _ = address or self.address
        return digest([self.options.name or source, self.options.prefix, sink, "changes"])

    def claim(self, scopes: Sequence[str]) -> None:
        if new := [scope for scope in scopes if scope not in self.tokens]:
            with self.writing(None, "plan"):
                self.tokens.update(self.store.claim(new))

    def release(self, scopes: Sequence[str]) -> None:
        with self.writing(None, "plan"):
            self.store.release(scopes)
        for scope in scopes:
            del self.tokens[scope]

    def recover(self) -> None:
        """Go on after a stream's failure, once all that it halted has ended."""
        self.failed.clear()
        self.source.calls.interrupted = self.sink.calls.interrupted = False

    def claim_again(self, scope: str) -> None:
        """Take a higher token, which fences everyone who was lent the old one."""
        with self.writing(None):
            self.store.release([scope])
            self.tokens.update(self.store.claim([scope]))

    def load(self, scopes: Sequence[str]) -> Mapping[str, Mapping[str, bytes]]:
        with self.writing(None, "plan"):
            return self.store.load(scopes)

    def checkpoint(self, scope: str, entries: Entries) -> Checkpoint:
        return Checkpoint(scope, self.tokens[scope], entries)

    def save(self, entries: Mapping[str, Entries], stream: str | None = None) -> None:
        with self.writing(stream):
            self.store.save([self.checkpoint(scope, each) for scope, each in entries.items()])

    def retrying(self, attempt: Callable[[bool], T], stream: str | None = None) -> T:
        """Call `attempt(again)` until it has no transient error. A commit resets the count."""
        retries = self.options.retries if self.options.follow is None else math.inf
        failures, commits = 0, self.commits
        while True:
            try:
                return attempt(failures > 0)
            except TransientError as error:
                if self.halted():
                    raise Halted from error
                failures, commits = 1 if self.commits > commits else failures + 1, self.commits
                wait = backoff(error, failures, retries)
                self.emit(Notice(f"{error.args[0]}; trying again in {wait:g} s", stream))
                pause(wait, self.halted)
                if self.halted():
                    raise Halted from error

    def close(self) -> None:
        self.lanes.shutdown()
        if self.tokens:
            try:
                with self.writing(None):
                    self.store.release(list(self.tokens))
            except Exception:  # a claim ends with its connection anyway
                return


def _system_name(end: ConfiguredSource | ConfiguredSink, system: SystemId | None) -> str:
    return f"{end.spec.kind} {system.name}" if system else end.identity
