"""The smallest source, sink and operators that show the runner's behaviour."""

import copy
from collections import defaultdict
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import setu

DECLARED = {"spi": 1, "display_name": "Memory", "description": "", "create": "unused:unused"}


class Place(setu.Config):
    url: setu.Url = "memory://user:hunter2@here"


class Tables:
    """A source of lists of dicts. A position is a row number, and a part is ten rows."""

    def __init__(self):
        self.tables, self.streams, self.requests = {}, {}, []
        self.before_batch = lambda start: None

    def put(self, name, rows, **stream):
        self.tables[name] = rows
        stream.setdefault("schema", setu.from_rows(rows).schema)
        self.streams[name] = setu.Stream(name, **stream)

    def test(self): ...

    def close(self): ...

    def discover(self):
        return list(self.streams.values())

    def plan_parts(self, request):
        size = len(self.tables[request.stream.name])
        return [setu.Position([start, start + 10]) for start in range(0, size, 10)]

    def read(self, request):
        self.requests.append(request)
        rows = self.tables[request.stream.name]
        first, end = request.position.value if request.position else (0, len(rows))
        for start in range(first, min(end, len(rows)), request.batch_rows):
            self.before_batch(start)
            stop = min(start + request.batch_rows, end)
            data = setu.from_rows(rows[start:stop], request.stream.schema)
            yield setu.Batch(data, setu.Position([stop, end]))


class Plain:
    """A sink with only the base methods."""

    def __init__(self):
        self.tables, self.targets = {}, []

    def test(self): ...

    def close(self): ...

    def create_or_migrate_schema(self, target):
        self.targets.append(target)
        self.tables.setdefault(target.stream.name, [])

    def open(self, request):
        rows = self.tables[request.target.stream.name]

        class Writer:
            def write(self, batch):
                rows.extend(batch.data.to_pylist())
                return setu.Written(len(batch))

            def close(self): ...

        return Writer()


class Store:
    def __init__(self):
        self.entries, self.tokens, self.held = defaultdict(dict), defaultdict(int), set()

    def claim(self, scopes):
        if self.held & set(scopes):
            raise setu.AlreadyRunningError()
        self.held |= set(scopes)
        for scope in scopes:
            self.tokens[scope] += 1
        return {scope: self.tokens[scope] for scope in scopes}

    def release(self, scopes):
        self.held -= set(scopes)

    def load(self, scopes):
        return {scope: dict(self.entries[scope]) for scope in scopes if self.entries[scope]}

    def save(self, checkpoints):
        for each in checkpoints:
            if each.token != self.tokens[each.scope]:
                raise setu.FencedError()
            merged = self.entries[each.scope] | dict(each.entries)
            self.entries[each.scope] = {k: v for k, v in merged.items() if v is not None}

    def purge(self, before, unless):
        idle = [scope for scope, found in self.entries.items() if found and unless not in found]
        return len([self.entries.pop(scope) for scope in idle])


class Database(Plain, Store):
    """A transactional sink. `at` is called around each step, so that a test can fail there."""

    def __init__(self):
        Plain.__init__(self)
        Store.__init__(self)
        self.staged, self.present, self.finalized = {}, defaultdict(set), []
        self.at = lambda step: None
        self.refuses = lambda row: False
        self.found = {}

    def plan_target(self, target):
        name = target.stream.name
        plan = setu.TargetPlan(
            name=name,
            identity="table" if name in self.tables else None,
            has_rows=bool(self.tables.get(name)),
            has_staging=target.scope in self.staged,
        )
        return replace(plan, **self.found)

    def create_or_migrate_schema(self, target):
        super().create_or_migrate_schema(target)
        if not target.resume:
            self.staged.pop(target.scope, None)
            self.present.pop(target.scope, None)
        if target.replace:
            self.staged.setdefault(target.scope, [])

    def apply(self, target, batch):
        rows = self.staged[target.scope] if target.replace else self.tables[target.stream.name]
        operations = batch.operations.to_pylist() if batch.operations else [0] * len(batch)
        for row, operation in zip(batch.data.to_pylist(), operations, strict=True):
            if operation == setu.Operation.TRUNCATE:
                rows.clear()
            if target.mode in setu.KEYED_MODES:
                key = [row[name] for name in target.stream.key]
                self.present[target.scope].add(tuple(key))
                rows[:] = [old for old in rows if [old[n] for n in target.stream.key] != key]
            if operation < setu.Operation.DELETE:
                rows.append(row)

    def open(self, request):
        sink, pending = self, []
        targets = {target.stream.qualified_name: target for target in request.targets}

        class Writer:
            def write(self, batch):
                sink.at("write")
                rows = batch.data.to_pylist()
                refused = [setu.Refusal(i, ("no",)) for i, r in enumerate(rows) if sink.refuses(r)]
                if refused:
                    batch = replace(batch, data=batch.data.take(setu.kept_rows(len(rows), refused)))
                pending.append((targets.get(batch.stream, request.target), batch))
                return setu.Written(len(batch), refused)

            def commit(self, checkpoint):
                sink.at("before commit")
                sink.save([checkpoint] if checkpoint else [])
                while pending:
                    sink.apply(*pending.pop(0))
                sink.at("after commit")

            def close(self): ...

        return Writer()

    def finalize(self, request):
        self.at("before finalize")
        self.finalized.append(request)
        target = request.target
        name, key = target.stream.name, target.stream.key
        self.save([request.checkpoint] if request.checkpoint else [])
        staged = self.staged.pop(target.scope, None)
        if target.replace and not request.discard:
            self.tables[name] = staged
        if target.delete_missing:
            spare = request.protected_keys.to_pylist() if request.protected_keys else []
            keep = self.present[target.scope] | {tuple(row.values()) for row in spare}
            self.tables[name] = [r for r in self.tables[name] if tuple(r[n] for n in key) in keep]
        self.at("after finalize")


class Kept:
    def __init__(self):
        self.parts = defaultdict(list)

    def keep(self, log):
        self.parts[log.part][log.start :] = log.rejects

    @property
    def rejects(self):
        return [reject for part in self.parts.values() for reject in part]


class World:
    def __init__(self):
        self.source, self.sink, self.quarantine, self.events = Tables(), Database(), Kept(), []
        self.host = setu.Host(observe=self.events.append, quarantine=self.quarantine)
        self.declared = {}

    def plain(self):
        self.sink = Plain()

    def local_store(self):
        self.host = replace(self.host, checkpoints=Store())

    def ends(self):
        config = Place(url="memory://user:hunter2@here")
        source = setu.SourceSpec(kind="tables", config=Place, **DECLARED)
        modes = "append", "overwrite", "upsert", "merge"
        sink = setu.SinkSpec(
            kind="db",
            config=Place,
            modes=modes,
            guarantee="transactional",
            changes=True,
            **self.declared,
            **DECLARED,
        )
        return (
            setu.ConfiguredSource(source, config, self.source),
            setu.ConfiguredSink(sink, config, self.sink),
        )

    def copy(self, **options):
        defaults = {"batch_rows": 4, "commit_seconds": 0, "parallel": 1}
        return setu.copy(*self.ends(), setu.Options(**defaults | options), self.host)

    def fail(self, step, nth, error=None):
        """Raise `error` the `nth` time that the sink reaches `step`."""
        left = [nth]

        def at(now):
            left[0] -= now == step
            if now == step and left[0] == 0:
                raise error or setu.FatalError("crash")

        self.sink.at = at

    def ids(self, table="t"):
        return sorted(row["id"] for row in self.sink.tables[table])

    @property
    def notices(self):
        return [event.message for event in self.events if isinstance(event, setu.Notice)]


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setattr("setu.execute.session.pause", lambda seconds, stopped: None)
    made = World()
    made.source.put("t", [{"id": n, "word": f"w{n}"} for n in range(25)], key=("id",))
    return made


class Steps:
    """Makes small operators."""

    def step(self, kind, prepare, process, rejects=False, **methods):
        made = type(kind, (), {"prepare": prepare, "process": process, **methods})
        spec = setu.OperatorSpec(kind=kind, config=setu.Config, rejects=rejects, **DECLARED)
        return setu.Step(spec, setu.Config(), made)

    def keep(self, test, reject=False, where=()):
        def prepare(_, stream):
            return setu.Prepared(stream, reads=["id"], drops_rows=not reject, where=where)

        def process(_, data):
            passed = [bool(test(row)) for row in data.to_pylist()]
            taken = pc.indices_nonzero(pa.array(passed, pa.bool_()))
            rows = enumerate(data.to_pylist())
            refused = [setu.Refusal(i, (f"bad {row}",)) for i, row in rows if not passed[i]]
            return setu.Processed(data.take(taken), taken, refused if reject else ())

        return self.step("check" if reject else "filter", prepare, process, rejects=True)

    def select(self, *names):
        def prepare(_, stream):
            schema = pa.schema(stream.schema.field(name) for name in names)
            return setu.Prepared(replace(stream, schema=schema), reads=[])

        return self.step("select", prepare, lambda _, data: setu.Processed(data.select(names)))

    def mask(self, name):
        def process(_, data):
            index = data.schema.get_field_index(name)
            return setu.Processed(
                data.set_column(index, data.field(index), pc.utf8_upper(data[name]))
            )

        def prepare(_, stream):
            return setu.Prepared(stream, derived={name: [name]}, masks=[name], reads=[])

        return self.step("mask", prepare, process)

    def twice(self):
        def process(_, data):
            taken = pa.array([n // 2 for n in range(2 * len(data))], pa.int64())
            data = data.take(taken).append_column("copy", pa.array([0, 1] * len(data), pa.int64()))
            return setu.Processed(data, taken)

        def prepare(_, stream):
            schema = stream.schema.append(pa.field("copy", pa.int64()))
            return setu.Prepared(replace(stream, schema=schema, key=()), derived={"copy": []})

        return self.step("twice", prepare, process)

    def limit(self, rows):
        def prepare(operator, stream):
            operator.left = rows
            return setu.Prepared(stream, reads=[], drops_rows=True, stateful=True, limit=rows)

        def process(operator, data):
            data = data.slice(0, operator.left)
            operator.left -= len(data)
            return setu.Processed(data, pa.arange(0, len(data)))

        return self.step("limit", prepare, process)

    def hold(self):
        def prepare(operator, stream):
            operator.held = []
            return setu.Prepared(stream, stateful=True, needs_all_rows=True)

        def process(operator, data):
            operator.held.append(data)
            return setu.Processed(data.slice(0, 0), pa.arange(0, 0))

        return self.step("hold", prepare, process, flush=lambda op: iter(copy.copy(op.held)))


@pytest.fixture
def steps():
    return Steps()
