"""Correct plugins over a system in memory, with their harness. The gallery breaks them."""

import itertools
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_conformance import Example

PASSWORD = "open-sesame"
SYSTEMS = {}


@dataclass
class System:
    streams: dict = field(default_factory=dict)  # name: (stream, Arrow rows), for reading
    tables: dict = field(default_factory=dict)  # name: dicts, for writing
    staged: dict = field(default_factory=dict)
    entries: dict = field(default_factory=dict)
    saved_at: dict = field(default_factory=dict)
    tokens: dict = field(default_factory=dict)
    held: dict = field(default_factory=dict)
    counter: itertools.count = field(default_factory=lambda: itertools.count(1))
    lock: threading.RLock = field(default_factory=threading.RLock)
    parents: dict = field(default_factory=dict)  # a table's name: that of the one it refers to
    log: list = field(default_factory=list)
    slots: dict = field(default_factory=dict)
    drops: int = 0
    snapshot: dict | None = None  # the entries that others see during a transaction

    @contextmanager
    def transaction(self):
        with self.lock:
            self.snapshot = dict(self.entries)
            try:
                yield
            finally:
                self.snapshot = None


class Config(setu.Config):
    url: str
    password: setu.Secret


class Client:
    def __init__(self, config):
        self.config = config

    @property
    def system(self):
        if self.config.url not in SYSTEMS:
            raise setu.TransientError(f"{self.config.url} does not answer")
        if self.config.password.get_secret_value() != PASSWORD:
            raise setu.ConfigError("the password was refused")
        return SYSTEMS[self.config.url]

    def use_connection(self):
        if self.system.drops:
            self.system.drops -= 1
            raise setu.TransientError("the connection was lost")

    def test(self):
        self.use_connection()

    def close(self):
        pass


class Source(Client):
    def discover(self):
        return [stream for stream, _ in self.system.streams.values()]

    def define(self, definition):
        stream, _ = self.system.streams[definition.split()[-1]]
        return replace(stream, definition=definition)

    def plan_parts(self, request):
        rows = len(self.data(request.stream))
        return [setu.Position([0, rows // 2]), setu.Position([rows // 2, rows])]

    def cursor_candidates(self, stream):
        return [(name, "the key") for name in stream.key]

    def horizon(self, stream, window, memo):
        high = pc.max(self.data(stream)[window.column])
        high = high if high.is_valid else None
        return setu.Horizon(high, high, len(self.inside(self.data(stream), window)))

    def data(self, stream):
        return self.system.streams[stream.name][1]

    def inside(self, data, window):
        for bound, holds in (window.low, pc.greater_equal), (window.high, pc.less_equal):
            if bound is not None:
                data = data.filter(holds(data[window.column], bound).fill_null(True))
        return data

    def read(self, request):
        self.use_connection()
        data = self.data(request.stream)
        start, end = request.position.value if request.position else (0, len(data))
        fitting = request.batch_bytes * len(data) // max(data.nbytes, 1)
        size = max(1, min(request.batch_rows, fitting))
        for at in range(start, end, size):
            piece = data.slice(at, min(size, end - at))
            position = setu.Position([at + len(piece), end])
            yield setu.Batch(
                self.inside(piece, request.window) if request.window else piece, position
            )


class Writer:
    def __init__(self, sink, target):
        self.sink, self.target, self.pending = sink, target, []

    def write(self, batch):
        self.sink.use_connection()
        self.pending += batch.data.to_pylist()
        return setu.Written(len(batch))

    def commit(self, checkpoint):
        with self.sink.system.transaction():
            self.sink.save([checkpoint] if checkpoint else [])
            self.store()

    def store(self):
        system, target = self.sink.system, self.target
        if target.replace or target.mode in ("merge", "scd2"):
            system.staged[target.scope] += self.pending
        else:
            name = target.stream.name
            system.tables[name] = self.sink.combine(target, system.tables[name] + self.pending)
        self.pending = []

    def close(self):
        self.pending = []


class Sink(Client):
    writer = Writer

    def plan_target(self, target):
        name = target.stream.name
        return setu.TargetPlan(
            name=name,
            identity=name if name in self.system.tables else None,
            has_rows=bool(self.system.tables.get(name)),
            has_staging=target.scope in self.system.staged,
            max_writers="any",
        )

    def create_or_migrate_schema(self, target):
        self.system.tables.setdefault(target.stream.name, [])
        if not target.resume or target.scope not in self.system.staged:
            self.system.staged[target.scope] = []

    def open(self, request):
        return self.writer(self, request.target)

    def key(self, target, row):
        return tuple(row[name] for name in target.stream.key)

    def combine(self, target, rows):
        if target.mode not in setu.KEYED_MODES:
            return rows
        if cursor := target.cursor:
            rows = sorted(rows, key=lambda row: (row[cursor] is not None, row[cursor]))
        return list({self.key(target, row): row for row in rows}.values())

    def finalize(self, request):
        target, system = request.target, self.system
        with system.lock:
            self.save([request.checkpoint] if request.checkpoint else [])
            staged = system.staged.pop(target.scope, [])
            if not request.discard:
                name = target.stream.name
                system.tables[name] = self.applied(target, system.tables[name], staged)

    def applied(self, target, old, staged):
        if target.mode == "scd2":
            return self.history(target, [] if target.replace else old, self.combine(target, staged))
        return self.combine(
            target, staged if target.replace or target.delete_missing else old + staged
        )

    def history(self, target, old, new):
        fresh = {self.key(target, row): row for row in new}
        for row in (row for row in old if row["valid_to"] is None):
            key = self.key(target, row)
            if key in fresh and all(row.get(name) == value for name, value in fresh[key].items()):
                del fresh[key]
            elif key in fresh or target.delete_missing:
                row["valid_to"] = target.started_at
        return old + [
            {**row, "valid_from": target.started_at, "valid_to": None} for row in fresh.values()
        ]

    def claim(self, scopes):
        system = self.system
        with system.lock:
            if system.held.keys() & scopes:
                raise setu.AlreadyRunningError
            system.held |= dict.fromkeys(scopes, self)
            system.tokens |= {scope: next(system.counter) for scope in scopes}
            return {scope: system.tokens[scope] for scope in scopes}

    def release(self, scopes):
        for scope in scopes:
            if self.system.held.get(scope) is self:
                del self.system.held[scope]

    def load(self, scopes):
        with self.system.lock:
            entries = self.system.entries if self.system.snapshot is None else self.system.snapshot
        return {scope: found for scope in scopes if (found := entries.get(scope))}

    def fence(self, checkpoint):
        if self.system.tokens.get(checkpoint.scope) != checkpoint.token:
            raise setu.FencedError

    def save(self, checkpoints):
        system = self.system
        with system.lock:
            for each in checkpoints:
                self.fence(each)
                entries = {**system.entries.get(each.scope, {}), **each.entries}
                system.entries[each.scope] = {k: v for k, v in entries.items() if v is not None}
                system.saved_at[each.scope] = datetime.now(UTC)

    def purge(self, before, unless):
        system = self.system
        old = [
            scope
            for scope, entries in system.entries.items()
            if system.saved_at[scope] < before
            and unless not in entries
            and scope not in system.held
        ]
        for scope in old:
            del system.entries[scope]
            system.staged.pop(scope, None)
        return len(old)


class OneCommitWriter(Writer):
    def finalize(self, request):
        with self.sink.system.transaction():
            self.sink.save([request.checkpoint])
            self.store()
            self.sink.finalize(request)


class JobSink(Sink):
    """With the capabilities that make a job of many tables cheap."""

    writer = OneCommitWriter

    def plan_target(self, target):
        parent = self.system.parents.get(target.stream.name)
        return replace(super().plan_target(target), depends_on=(parent,) if parent else ())

    def read_options(self, target, location, *, text=(), json=()):
        """Its source sees no written table, but for one that is offered to it."""
        data = pa.RecordBatch.from_pylist(self.system.tables[location], target.schema)
        self.system.streams[location] = target, data
        return {}

    def plan_targets(self, targets):
        return [self.plan_target(target) for target in targets]

    def create_or_migrate_schema(self, target):
        super().create_or_migrate_schema(target)
        return self.plan_target(target)

    def finalize_job(self, targets):
        for target in targets:
            self.system.tables[target.stream.name].sort(key=repr)


class PlainSink(Client):
    """Only the base methods, and its own writer."""

    def create_or_migrate_schema(self, target):
        self.rows = self.system.tables.setdefault(target.stream.name, [])

    def open(self, request):
        return self

    def write(self, batch):
        self.use_connection()
        self.rows += batch.data.to_pylist()
        return setu.Written(len(batch))


class Total:
    """Adds `price * quantity`, and rejects a row without a positive quantity."""

    def __init__(self, config):
        pass

    def prepare(self, stream):
        if missing := {"price", "quantity"} - set(stream.schema.names):
            raise setu.ConfigError(f"there is no column {min(missing)}")
        schema = stream.schema.append(pa.field("total", pa.int64()))
        return setu.Prepared(
            replace(stream, schema=schema), derived={"total": ["price", "quantity"]}
        )

    def process(self, data):
        bad = [n for n, quantity in enumerate(data["quantity"].to_pylist()) if quantity <= 0]
        refused = [setu.Refusal(n, self.reasons(data, n)) for n in bad]
        taken = setu.kept_rows(len(data), refused)
        kept = data.take(taken)
        return setu.Processed(kept.append_column("total", self.total(kept)), taken, refused)

    def reasons(self, data, index):
        return ("quantity: is not positive",)

    def total(self, data):
        return pc.multiply(data["price"], data["quantity"])


ABOUT = {"kind": "memory", "spi": 1, "display_name": "Memory", "description": "For tests"}
SOURCE = setu.SourceSpec(
    **ABOUT, config=Config, create=Source, policies=("parts", "resume", "cursor"), datasets=True
)
SINK = setu.SinkSpec(
    **ABOUT,
    config=Config,
    create=Sink,
    modes=("append", "overwrite", *setu.KEYED_MODES),
    guarantee="transactional",
)
PLAIN_SINK = setu.SinkSpec(**ABOUT, config=Config, create=PlainSink)
OPERATOR = setu.OperatorSpec(**ABOUT, config=setu.Config, create=Total, rejects=True)


class Harness:
    as_text = ("json",)

    @cached_property
    def system(self):
        SYSTEMS["memory://up"] = System()
        return SYSTEMS["memory://up"]

    def options(self, name):
        assert self.system
        return {"url": "memory://up", "password": PASSWORD}

    def seed(self, table):
        data = table.to_arrow()
        self.system.streams[table.name] = setu.Stream(table.name, data.schema, key=table.key), data

    def read(self, name):
        return self.system.tables.get(name, [])

    def faults(self):
        return [
            ({**self.options(""), "password": "not-the-password"}, setu.ConfigError),
            ({**self.options(""), "url": "memory://down"}, setu.TransientError),
        ]

    def disconnect(self):
        self.system.drops += 1


class LinkingHarness(Harness):
    def create_linked_targets(self, parent, child):
        self.system.tables |= {parent: [], child: []}
        self.system.parents[child] = parent


ORDERS = [
    {"email": f"user{n}@example.com", "price": 10 + n, "quantity": quantity}
    for n, quantity in enumerate([2, 0, 3, 1])
]
TOTALS = [{**ORDERS[n], "total": total} for n, total in ((0, 20), (2, 36), (3, 13))]
EXAMPLES = {"orders": Example({}, ORDERS, TOTALS, key=("email",))}
