"""The plan of a job: a frozen value with every target, in the order in which they are loaded."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from setu.options import Options, StreamOptions
from setu.record.model import Stream
from setu.registry.configured import ConfiguredSink, ConfiguredSource, Step
from setu.report import StreamPlan, StreamState
from setu.spi.connector import SystemId
from setu.spi.sink import Guarantee, Target, TargetPlan
from setu.spi.source import ReadRequest
from setu.state.keys import Address, Directory, digest
from setu.state.records import State
from setu.state.store import StateStore
from setu.transform.chain import Chain, compile_chain
from setu.transform.rows import Transformer


@dataclass(frozen=True)
class CopyPlan:
    """One stream into one target."""

    stream: Stream
    """As the source gave it."""
    options: StreamOptions
    chain: Chain
    """The steps, prepared on the columns to read, and closed."""
    target: Target
    existing: TargetPlan
    """What the sink found in the target's place."""
    guarantee: Guarantee = "at-least-once"
    notices: tuple[str, ...] = ()
    full_refresh: bool = False
    destination: str = ""
    """The system that the target is in."""
    enclosed: tuple[str, ...] = ()
    """The source's columns that travel inside whole records."""
    new_files: bool = False
    """The source is a `DropSource`."""
    bookmarked: bool = False
    """It reads on from where a `BookmarkSource` stood after the last run."""

    @property
    def incremental(self) -> bool:
        return self.new_files or self.bookmarked or bool(self.options.cursor)

    @property
    def name(self) -> str:
        return self.stream.qualified_name

    @property
    def scope(self) -> str:
        return self.target.scope

    @property
    def state_key(self) -> str:
        return digest([self.scope, self.destination])

    @property
    def tables(self) -> list[TargetPlan]:
        """The target, and its child tables."""
        return [self.existing, *(child.plan for child in self.existing.children)]

    @property
    def untouched(self) -> bool:
        """Whether nothing between source and sink looks at a value."""
        same = self.target.stream.schema.equals(self.stream.schema)
        looks = self.chain.stages or self.options.cursor or self.stream.dropped_columns
        return same and not looks

    @cached_property
    def takes_new_columns(self) -> bool:
        """Whether the steps would pass on, or use, a column that the source has yet to show."""
        probe = pa.field("_setu_new", pa.string())
        wider = replace(self.stream, schema=self.stream.schema.append(probe))
        return probe.name in compile_chain(wider, self.options).source.schema.names

    @property
    def mirrors(self) -> bool:
        """With no mode given, a copy goes only into an empty target."""
        return self.options.mode not in ("append", "upsert") and not self.incremental

    def scope_at(self, address: Address, run: Options, unfiltered: bool = False) -> str:
        """The one formula for the key of a copy's state. Stored state depends on it."""
        filters = [describe_step(stage.step) for stage in self.chain.filters]
        unfiltered |= self.new_files  # its state is found before there are columns to filter by
        selection: list[Any] = [[], None] if unfiltered else [filters, self.options.query]
        origin = run.name or [address.source, *selection]
        place = address.sink if self.guarantee == "at-least-once" else None
        target = address.folder + self.existing.name.removeprefix(self.existing.folder)
        return digest([origin, self.name, target, place])

    def with_target(self, **changes: Any) -> CopyPlan:
        return replace(self, target=replace(self.target, **changes))

    @contextmanager
    def transformer(self) -> Iterator[Transformer]:
        """New operators, for one thread."""
        with closing(Chain(self.chain.source, self.options.steps, self.options.sensitive)) as chain:
            as_text = self.existing.accepts_text_fallback
            yield Transformer(chain, self.target.stream, as_text, stream=self.stream)

    def request(self, batch_rows: int) -> ReadRequest:
        where, limit = self.chain.pushdown()
        names, dropped = self.chain.source.schema.names, self.stream.dropped_columns
        wanted = names if len(names) < len(self.stream.schema) else []
        return ReadRequest(
            stream=self.stream.without_dropped_columns(),
            columns=tuple(name for name in wanted if name not in dropped) or None,
            others=bool(wanted) and (self.takes_new_columns or not dropped.isdisjoint(wanted)),
            where=where,
            limit=None if self.options.cursor else limit,
            batch_rows=batch_rows,
            # The rows that pass a filter are a copy, which is held beside the batch until written.
            batch_bytes=ReadRequest.batch_bytes // (2 if self.chain.filters else 1),
        )

    def signature(self) -> dict[str, Any]:
        """What must stay the same for a run to be resumed."""
        refresh = self.full_refresh and self.target.mode != "overwrite"
        secrets = [stage.prepared.fingerprint for stage in self.chain.stages]
        return {
            "mode": self.target.mode,
            "key": list(self.target.stream.key),
            "cursor": self.options.cursor,
            "steps": digest([describe_step(step) for step in self.options.steps]),
            "--full-refresh": refresh and (self.target.replace or "in place"),
            "mask key": digest(list(filter(None, secrets))),
            "query": self.stream.definition,
            "source file": self.stream.fingerprint,
        }

    def report(self) -> StreamPlan:
        existing, signature, stages = self.existing, self.signature(), self.chain.stages
        exists = existing.identity is not None
        specs = {stage.name: stage.step.spec for stage in stages}
        checks = (name for name, of in specs.items() if of.validates or of.category == "validate")
        return StreamPlan(
            source=self.stream,
            target=self.target.stream,
            location=existing.name,
            scope=self.scope,
            state_key=self.state_key,
            target_key=f"{digest(self.destination)}/{digest(existing.name)}",
            target_rows="some" if existing.has_rows else "none" if exists else "absent",
            mirrors=self.mirrors,
            shape=digest([signature[each] for each in ("steps", "mask key", "query")]),
            validations=frozenset(checks),
            masks=frozenset(stage.name for stage in stages if stage.prepared.masks),
            filters=tuple(
                stage.step.config.model_dump(exclude_defaults=True)
                for stage in stages
                if stage.prepared.drops_rows and stage.prepared.dedupes_on is None
            ),
            mode=self.target.mode,
            guarantee=self.guarantee,
            cursor=self.options.cursor,
            lineage={name: self.chain.lineage[name] for name in self.target.stream.schema.names},
            sensitive=frozenset(self.chain.sensitive),
            notices=self.notices,
            new_files=self.new_files,
            incremental=self.incremental,
            children=existing.children,
        )

    def report_state(self, state: State) -> StreamState:
        run, mark, parts = state.run, state.watermark, state.parts
        return StreamState(
            scope=self.scope,
            stream=self.name,
            target=self.existing.name,
            run_id=run.id if run else None,
            status="new" if run is None else "unfinished" if run.status == "open" else "finished",
            parts=len(parts),
            parts_done=sum(part.done for part in parts),
            rows_written=state.count("written"),
            rows_quarantined=state.count("rejected"),
            cursor=mark.column if mark else None,
            watermark=mark.high if mark else None,
            state_key=self.state_key,
            window_start=mark.low if mark else None,
        )


@dataclass(frozen=True)
class JobPlan:
    source: ConfiguredSource
    sink: ConfiguredSink
    options: Options
    copies: tuple[CopyPlan, ...]
    """Each after those that its target depends on."""
    store: StateStore
    directory: Directory
    address: Address
    """Where a change capture keeps its state."""
    source_system: SystemId | None
    flattened: frozenset[str] = frozenset()
    """The scopes whose targets were nested, and are to be so no more."""

    def states(self) -> dict[str, State]:
        return self.store.load([plan.scope for plan in self.copies])

    def fingerprint(self, plan: CopyPlan) -> str:
        """Equal in two processes only if they would copy the same rows in the same way."""
        source = self.source_system or self.source.identity
        ends = source, plan.name, plan.stream.generation, plan.destination, plan.existing.name
        return digest([ends, plan.signature()])


def capture_scope(address: Address, options: Options) -> str:
    """The key of a change capture's position in the log, which all its streams share."""
    origin, folder = options.name or address.source, [address.folder] * bool(address.folder)
    return digest([origin, options.prefix, address.sink, "changes", *folder])


def describe_step(step: Step) -> Any:
    return step.spec.kind, step.config.model_dump(exclude_defaults=True)
