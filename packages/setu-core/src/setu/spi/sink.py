"""What a sink implements. Only `Sink` and `Writer` are required; the rest are capabilities.

For a job the runner calls `plan_target`, `claim` and `load`. For each target it then calls
`create_or_migrate_schema`; per part `open`, `write` and `commit` in turns, and `close`; and
`finalize`. Last comes `finalize_job`. After a transient error or a schema change it closes the
target's writers and starts again from `load`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Protocol, runtime_checkable

import pyarrow as pa

from setu.record.model import Batch, Refusal, Rejected, Stream
from setu.spi.changes import Cascade, CascadingKey

Mode = Literal["append", "overwrite", "upsert", "merge", "scd2"]
Guarantee = Literal["transactional", "repeatable", "at-least-once"]
KEYED_MODES: tuple[Mode, ...] = ("upsert", "merge", "scd2")


@dataclass(frozen=True)
class Checkpoint:
    """Changes to the entries of one scope; None deletes an entry. Values are opaque, up to 1 MB.

    Storing it must fail with `FencedError`, and change nothing, unless `token` is the latest
    that `claim` gave for `scope`.
    """

    scope: str
    token: int
    entries: Mapping[str, bytes | None]


@dataclass(frozen=True, kw_only=True)
class Target:
    """A stream as it shall be in the destination, and how to write it."""

    stream: Stream
    """Name, schema and primary key. A namespace of None is the destination's default."""
    mode: Mode
    scope: str
    """24 hex digits, the same in every run of this copy of this stream. Name staging after it."""
    started_at: datetime
    """When the run first began, in UTC: the `valid_from` of its `scd2` rows."""
    token: int | None = None
    """The fencing token, when the sink holds the checkpoints. Check it before dropping anything."""
    resume: bool = False
    """Keep the rows staged under `scope`. If false, drop them, whatever mode staged them."""
    replace: bool = False
    """The rows replace all the target's rows at `finalize`: `overwrite`, or a full refresh."""
    staged: bool = False
    """The rows wait in staging for `finalize_related`. Only where the plan says `can_stage`."""
    delete_missing: bool = False
    """The read is whole: `finalize` deletes (`merge`) or closes (`scd2`) keys it did not bring."""
    unique: bool = False
    """No key comes twice in this run, so there is no need to look for repeats."""
    cursor: str | None = None
    """Of two rows with one key, the higher value here wins (NULL is lowest), then the later row.

    None where the source has one row for each key, which then always replaces the stored one.
    """
    recency: str | None = None
    """The cursor's column even then. Its highest values mark the rows that retention spares."""
    parent_key: tuple[str, ...] = ()
    """Where a step makes several rows of one: the columns that hold that row's key.

    Only for a keyed mode, and a sink that declares `replaces_children`. See `Batch.parents`.
    """
    evolve: bool = True
    """Add and widen columns. If false, alter nothing and refuse the rows that do not fit."""
    changes: bool = False
    """Batches carry operations, to be applied in order. Only for the keyed modes."""


@dataclass(frozen=True, kw_only=True)
class TargetPlan:
    """What a sink found out about a target, without touching it."""

    name: str
    """Where the rows will be, for messages. Equal for targets that would collide."""
    folder: str = ""
    """The start of `name` that holds the checkpoints too, and so may be moved or spelled anew."""
    identity: str | None = None
    """None if the target does not exist; different after it is dropped and made again."""
    has_rows: bool = False
    has_staging: bool = False
    """Whether the staging that `create_or_migrate_schema` made for this scope is still there."""
    holds_rows_back: bool = False
    """Whether a copy's rows reach the target only at `finalize`, whatever the mode."""
    guarantee: Guarantee | None = None
    """If weaker here than the spec declares. With at-least-once, the host keeps the checkpoints."""
    max_writers: Literal["any", "one per target", "one"] = "any"
    accepts_text_fallback: bool = False
    """Whether the writer takes `text_fallback` columns, as well as the declared types."""
    missing_columns: tuple[str, ...] = ()
    """The stream's columns that the existing target lacks."""
    text_columns: tuple[str, ...] = ()
    """The stream's columns that the existing target holds as plain text."""
    column_types: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The SQL type that the existing target has for each of the stream's columns."""
    widenings: tuple[str, ...] = ()
    """A line for each column whose type `evolve` would change."""
    depends_on: tuple[str, ...] = ()
    """The `name`s of the targets that its foreign keys point at, its own included.

    Those in the job are loaded first. Without `can_stage`, a cycle is cut anywhere.
    """
    can_stage: bool = False
    """Whether a `RelatedFinalizer` would take this target with `Target.staged`."""
    has_other_keys: bool = False
    """Whether it has unique keys besides the stream's."""
    has_opaque_keys: bool = False
    """Whether a staged row could break a unique key unforeseen, and so stop the last step."""
    has_other_columns: bool = False
    """Whether it has columns that the stream does not fill, and that `replace` would empty."""
    takes_cascades: bool = False
    """Whether its writer is a `SettlingWriter` that follows `WriteRequest.cascades`."""
    problems: tuple[str, ...] = ()
    """Reasons that the copy cannot start, each with its remedy."""
    children: tuple[ChildTable, ...] = ()
    """From a `TableSplitter`: the further tables that the target's rows fill."""


@dataclass(frozen=True)
class ChildTable:
    """`lists` names the columns that lead to its rows, from the target's own down."""

    stream: Stream
    lists: tuple[str, ...]
    plan: TargetPlan


@dataclass(frozen=True, kw_only=True)
class WriteRequest:
    """One part of one target. Only a writer of changes has several: see `Batch.stream`."""

    targets: tuple[Target, ...]
    settles: bool = False
    """Each commit ends on a whole source transaction, and a `SettlingWriter` is asked first."""
    cascades: tuple[CascadingKey, ...] = ()
    """In the targets' names. Batches of their children have `log_positions`."""

    @property
    def target(self) -> Target:
        return self.targets[0]


@dataclass(frozen=True)
class Written:
    """`rows` were taken and the others `refused`; together they are the whole batch."""

    rows: int
    refused: Sequence[Refusal] = ()


@runtime_checkable
class Writer(Protocol):
    """Serves one part, on one thread."""

    def write(self, batch: Batch) -> Written:
        """Take rows that have the target stream's schema. Refuse each that would be changed."""

    def close(self) -> None:
        """Make the rows durable. A `Committer` discards what it has not committed instead."""


@runtime_checkable
class Sink(Protocol):
    """Made without touching the network. Its methods may be called from several threads."""

    def test(self) -> None:
        """Reach the system with the given credentials, or raise."""

    def create_or_migrate_schema(self, target: Target) -> TargetPlan | None:
        """Make the target and its staging ready for the stream. Safe to repeat; never narrows.

        To spare a call of `plan_target`, it may return `identity`, `has_rows` and `has_staging`.
        """

    def open(self, request: WriteRequest) -> Writer: ...

    def close(self) -> None:
        """Free everything. May be called twice."""


@runtime_checkable
class TargetPlanner(Protocol):
    """Without it, a target is taken to be always there, empty, and for one writer at a time."""

    def plan_target(self, target: Target) -> TargetPlan: ...


@runtime_checkable
class JobPlanner(Protocol):
    def plan_targets(self, targets: Sequence[Target]) -> Sequence[TargetPlan]:
        """What `plan_target` would give for each, from one look at the destination."""


@runtime_checkable
class TargetChecker(Protocol):
    """Without it, the runner notices only a target that was dropped or emptied."""

    def check_target(self, target: Target) -> str | None:
        """What shows that the target has lost writes committed under `target.scope`, or None.

        Asked before a checkpoint is trusted, so it must be cheap. Restoring an older copy of the
        target, or emptying it, is such a loss. Deleting its oldest rows, adding others' rows and
        the server's upkeep are not. The answer follows the target's name in a message, as in
        "lacks the rows that were last written to it", and quotes no value.
        """


@runtime_checkable
class Committer(Writer, Protocol):
    """The writer of a `Transactional` sink."""

    def commit(self, checkpoint: Checkpoint | None) -> None:
        """Store the rows since the last commit and the checkpoint: both or neither."""


@runtime_checkable
class SettlingWriter(Committer, Protocol):
    """Holds changes back until they are whole transactions, which constraints may require.

    The runner keeps only each stream's own order, so targets with foreign keys need this.
    """

    def held_streams(self) -> Collection[str]:
        """The qualified names of the targets whose changes wait for `settle`."""

    def cascade(self, cascade: Cascade) -> None:
        """Do to the children what the source's key did."""

    def settle(self, discard: Collection[str]) -> Mapping[int, Sequence[Refusal]]:
        """Apply the held changes, but for those of some streams, which are to be copied again.

        Refusals go by their batch's place among those held since the last call, from 0.
        """


@runtime_checkable
class RowChecker(Protocol):
    """A writer that helps to leave out the whole of a document that has a bad child row."""

    def mark(self, streams: Collection[str]) -> Callable[[], None] | None:
        """A function that undoes these targets' writes from here on, if that can be done."""

    def check(self, batch: Batch) -> Sequence[Refusal]:
        """The rows that `write` would refuse for their own values. Writes nothing."""


@runtime_checkable
class WireWriter(Committer, Protocol):
    """Takes rows as their source has them, when no step or cursor needs their values."""

    def wire_formats(self) -> Sequence[str]:
        """Those in which this target would take every value unchanged, or refuse it."""

    def write_wire(self, batch: Batch) -> bool:
        """Take every row of `batch.wire`, unchanged; or return False if any is refused.

        The runner then closes the writer, and reads again from the last commit, as Arrow.
        """


@runtime_checkable
class Transactional(Protocol):
    """Keeps checkpoints: a sink whose writers are `Committer`s, or a host's own store."""

    def claim(self, scopes: Sequence[str]) -> Mapping[str, int]:
        """Take a higher token for each scope, and hold the scopes until `release` or death.

        Raises `AlreadyRunningError` if a live run holds one. Once it returns, no commit with an
        older token can land, not even one that was under way.
        """

    def release(self, scopes: Sequence[str]) -> None: ...

    def load(self, scopes: Sequence[str]) -> Mapping[str, Mapping[str, bytes]]:
        """The entries of each scope that has any. Needs no claim, and creates nothing."""

    def save(self, checkpoints: Sequence[Checkpoint]) -> None:
        """Store checkpoints that come with no rows, each one atomically."""

    def purge(self, before: datetime, unless: str) -> int:
        """Drop idle scopes last saved `before`, with their staging, `unless` they have that entry.

        Returns how many. Tokens given afterwards must still be higher than any given earlier.
        """


@dataclass(frozen=True, kw_only=True)
class FinalizeRequest:
    target: Target
    checkpoint: Checkpoint | None = None
    discard: bool = False
    """Drop the staging and leave the target's rows alone: an incremental run found nothing new."""
    protected_keys: pa.Table | None = None
    """Keys of quarantined rows, which `delete_missing` must count as present.

    A `RelatedFinalizer` may get just the columns of `Target.parent_key`, for all of those rows.
    """
    min_rows: int = 0
    """The target has fewer only if it was emptied during the load: raise `LostRowsError` then."""
    first_row: pa.RecordBatch | None = None
    """One of the first of those to be committed, if it was decoded. Finding it spares a count."""
    refused: int = 0
    """How many staged rows the checkpoint counts as rejected: see `RelatedFinalizer`."""


@runtime_checkable
class StreamFinalizer(Protocol):
    def finalize(self, request: FinalizeRequest) -> None:
        """Do the deferred work (swap, deletes, key) and store the checkpoint: both or neither.

        A sink that needs two steps records its intent first, and the next `claim` completes it.
        """


@runtime_checkable
class FinalizingWriter(Committer, Protocol):
    """Spares a small table a commit. Used only for a target's one writer, before any `commit`."""

    def finalize(self, request: FinalizeRequest) -> None:
        """Do `commit` and the sink's `finalize` in one transaction. Only `close` follows."""


@runtime_checkable
class RelatedFinalizer(Protocol):
    def finalize_related(
        self, requests: Sequence[FinalizeRequest]
    ) -> Mapping[str, Sequence[Rejected]]:
        """Do `finalize` for targets with foreign keys between them: for all, or for none.

        If the number of staged rows that it must refuse is not a request's `refused`, it changes
        nothing and returns those rows by scope, with the columns that it can tell exactly. The
        runner quarantines them, and calls again.
        """


@runtime_checkable
class JobFinalizer(Protocol):
    def finalize_job(self, targets: Sequence[Target]) -> None:
        """Do what needs every target to be loaded, such as adding foreign keys.

        The run closes only after this, so a crash leads to another call: be safe to repeat.
        """


@runtime_checkable
class TableSplitter(Protocol):
    """The sink that `OperatorSpec.adapts_sink` makes. These are for comparing its child tables."""

    def child_rows(self, target: Stream, data: pa.RecordBatch, name: str) -> pa.RecordBatch:
        """The `comparable` rows that a target's rows give the child table of that name."""

    def comparable(self, data: pa.RecordBatch) -> pa.RecordBatch:
        """A child table's rows, less what differs from one load of a document to another."""


@runtime_checkable
class ReadBackSink(Protocol):
    """A sink whose targets the source of its kind reads exactly only with more options."""

    def read_options(
        self, target: Stream, location: str, *, text: Sequence[str] = (), json: Sequence[str] = ()
    ) -> Mapping[str, Any]:
        """Those options. `text` and `json` name columns that a first read took for other types."""
