"""The source that every file format shares: streams, positions and the columns about a file."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import pyarrow as pa

import setu
from setu_files.read.content import FREE_BYTES, Content, Piece, Table, assemble
from setu_files.read.decisions import is_plain_text
from setu_files.read.listing import groups, partitions, relative_path, stream_path
from setu_files.read.opening import Opener, is_files_fault, refused_file
from setu_files.sources import ReadConfig
from setu_files.storage import File, Storage, StorageConfig

Scan = Callable[[Sequence[Content], Any, str], Table]
"""Takes the files of one stream, the options, and a scratch folder that lasts until `close`."""

_Member = tuple[File, str | None]
_Members = list[_Member]
T = TypeVar("T")
_DESCRIPTORS = "/dev/stdin", "/dev/fd/", "/proc/self/"
MODIFIED = pa.timestamp("us", "UTC")


@dataclass(frozen=True)
class Dataset:
    """`labels` are the columns that come from the files' names, with a value for each file."""

    stream: setu.Stream
    listed: _Members
    members: _Members
    table: Table
    labels: dict[str, pa.Array]
    refused: Mapping[File, str]
    """The stream's files that cannot be read, which `members` lacks, and why."""


@dataclass(frozen=True)
class ReadOrder:
    """The members to read, in turn; None is one to pass over. Every position carries `saved`."""

    members: Sequence[int | None]
    saved: dict[str, Any]
    earliest: int | None = None
    """The lowest time, in microseconds, that a file is given."""


class FileSource:
    """A format with `sheets` needs to seek; so does one that says `seeks`."""

    def __init__(
        self,
        config: ReadConfig,
        scan: Scan,
        sheets: Callable[[Content], Sequence[str]] | None = None,
        seeks: bool = False,
    ) -> None:
        self._config, self._scan, self._sheets = config, scan, sheets
        self._storage = Storage(config)
        self._lock = threading.RLock()
        self._opener = Opener(self._storage, seeks, sheets is not None)
        self._unreadable: dict[File, str] = {}
        self._datasets: dict[str, Dataset] = {}

    def test(self) -> None:
        first = next(iter(groups(self._storage, self._config.suffixes).values()))[0]
        if not self._opener.is_pipe(first):
            with self._storage.open(first.path) as file:
                file.read(1)

    def identify(self) -> setu.SystemId | None:
        # The real path of /dev/stdin or /dev/fd/63 is another in every process.
        return None if self._storage.path.startswith(_DESCRIPTORS) else self._storage.identify()

    def interrupt(self) -> None:
        self._storage.interrupt()

    def discover(self) -> Sequence[setu.Stream]:
        return self.resolve(())

    def resolve(self, selectors: Sequence[str]) -> Sequence[setu.Stream]:
        with self._lock:
            found = self._members()
            named = setu.select([setu.Stream(name, pa.schema([])) for name in found], selectors)
            sets = [self._dataset(each.name, found[each.name]) for each in named]
        streams = [each.stream for each in sets if each.table.schema or each.table.may_be_bare]
        if not streams:
            raise setu.ConfigError(f"{self._config.path} is empty: it has no columns and no rows")
        # A blank sheet is common; a blank file is what a failed export leaves.
        kept = {stream.name for stream in streams}
        blank = [each.name for each in named if each.name not in kept and not self._sheets]
        warnings = (f"{name} is an empty file, and is left out" for name in blank)
        return [replace(streams[0], warnings=(*streams[0].warnings, *warnings)), *streams[1:]]

    def plan_parts(self, request: setu.ReadRequest) -> Sequence[setu.Position]:
        dataset = self._known(request.stream)
        cuts = [] if self._opener.is_pipe(dataset.members[0][0]) else list(dataset.table.cuts)
        return [
            setu.Position({"file": file, "at": at, "row": None, "until": until and list(until)})
            for (file, at), until in zip([(0, 0), *cuts], [*cuts, None], strict=True)
        ]

    def read(self, request: setu.ReadRequest) -> Iterator[setu.Batch]:
        dataset = self._known(request.stream)
        start = request.position.value if request.position else {}
        if request.position and request.position.version != 1:
            raise setu.FatalError("another version of Setu saved this position; use --restart")
        written = dataset.table.inferred - request.stream.inferred
        texts = {f.name: f for f in request.stream.schema if f.name in written and is_plain_text(f)}
        schema = pa.schema(
            (texts.get(field.name, field) for field in dataset.table.schema),
            dataset.table.schema.metadata,
        )
        if request.columns is not None:
            wanted = [field for field in schema if field.name in request.columns]
            schema = pa.schema(wanted or list(schema)[:1])
        order = self._read_order(dataset, request)
        until = start.get("until") or [len(order.members), 0]
        saved = order.saved | ({"until": until} if start.get("until") else {})
        begun = start.get("file") or start.get("at") or start.get("row") is not None
        if dataset.refused and not begun:
            rejected = tuple(refused_file(file.path, why) for file, why in dataset.refused.items())
            yield setu.Batch(assemble(schema, {}, 0), rejected=rejected)
        for turn in range(start.get("file", 0), min(until[0] + 1, len(order.members))):
            if (index := order.members[turn]) is None:
                continue
            file = dataset.members[index][0]
            pipe = self._opener.is_pipe(file)
            at, done = (start["at"], start["row"]) if turn == start.get("file") else (0, None)
            labels = {name: values[index] for name, values in dataset.labels.items()}
            if column := self._config.modified_column:
                labels[column] = pa.scalar(stamp(file, order.earliest), MODIFIED)
            self._check_unchanged(file)
            table, whole = dataset.table, done is None and not labels
            if table.read_wire and whole and "csv" in request.wire_formats:
                pieces = table.read_wire(index, at, schema, request.batch_rows)
            else:
                pieces = table.read(index, at, schema)
            for piece in pieces:
                if [turn, piece.at] >= until:
                    return
                if not self._storage.scheme:
                    self._check_unchanged(file)
                data = piece.data
                for name, value in labels.items() if dataset.table.schema else ():
                    field = dataset.stream.schema.field(name)
                    data = data.append_column(field, pa.repeat(value, len(data)))
                for row, batch in slices(replace(piece, data=data), done, request):
                    place = {**saved, "file": turn, "at": piece.at, "row": row}
                    yield batch if pipe else replace(batch, position=setu.Position(place))
                done = done - len(data) if done and done > len(data) else None

    def close(self) -> None:
        with self._lock:
            self._datasets.clear()
            self._opener.close()

    def _read_order(self, dataset: Dataset, request: setu.ReadRequest) -> ReadOrder:
        return ReadOrder(range(len(dataset.members)), {})

    def _identity(self, members: _Members) -> object:
        """What must stay the same, beside the options, for a position to hold."""
        return [(file.path, file.version, sheet) for file, sheet in members]

    def _members(self) -> dict[str, _Members]:
        named = groups(self._storage, self._config.suffixes)
        if self._sheets is None:
            return {name: [(file, None) for file in files] for name, files in named.items()}
        found: dict[str, _Members] = {}
        for name, files in named.items():
            listed = self._each([(f, None) for f in files], self._sheets)
            pairs = [(file, sheet) for (file, _), names in listed.items() for sheet in names]
            for file, sheet in pairs:
                if len(pairs) == len(listed) and file.path != self._config.path:
                    stream = name  # workbooks of one sheet each, whatever it is called
                else:
                    stream = sheet if len(named) == 1 else f"{name}_{sheet}"
                found.setdefault(stream, []).append((file, sheet))
            for stream in {n for n, members in found.items() if members[0] in pairs}:
                found[stream] += ((f, None) for f in files if (f, None) not in listed)
        return found

    def _each(self, members: _Members, read: Callable[[Content], T]) -> dict[_Member, T]:
        """What `read` gives for each that is readable. Raises if none is."""
        found, errors = {}, []
        for file, sheet in members:
            try:
                found[file, sheet] = read(self._content(file, sheet))
            except setu.FatalError as error:
                if not is_files_fault(error):
                    raise
                self._unreadable[file] = "; ".join(error.args)
                errors.append(error)
        if not found:
            raise errors[0]
        return found

    def _table(self, members: _Members) -> tuple[_Members, Table]:
        """The members that can be read, and their table."""

        def scan(*contents: Content) -> Table:
            return self._scan(contents, self._config, self._opener.folder())

        def alone(content: Content) -> Table:
            return scan(replace(content, declared=lambda name: None))

        try:
            return members, scan(*(self._content(*each) for each in members))
        except setu.FatalError:
            if len(members) == 1:
                raise
        readable = list(self._each(members, alone))
        return readable, scan(*(self._content(*each) for each in readable))

    def _known(self, stream: setu.Stream) -> Dataset:
        with self._lock:
            if stream.name not in self._datasets:
                self.resolve([stream.name])
            return self._datasets[stream.name]

    def _dataset(self, name: str, members: _Members) -> Dataset:
        known = self._datasets.get(name)
        # A pipe's version moves as it is filled, and it can be read only once.
        if known and (known.listed == members or self._opener.is_pipe(members[0][0])):
            return known
        config, listed = self._config, members
        members, table = self._table(listed)
        refused = {
            file: self._unreadable[file]
            for file, _ in sorted({*listed} - {*members}, key=lambda each: each[0].path)
        }
        paths = [relative_path(config.path, file) for file, _ in members]
        labels = {n: v for n, v in partitions(paths).items() if n not in table.schema.names}
        fields = [*table.schema, *(pa.field(n, values.type) for n, values in labels.items())]
        for option, kind in ("file_column", pa.string()), ("modified_column", MODIFIED):
            if (column := getattr(config, option)) in (field.name for field in fields):
                raise setu.ConfigError(
                    f"{name} has a column {column!r}; give {option} another name"
                )
            fields += [pa.field(column, kind, nullable=False)] if column else []
        if config.file_column:
            labels[config.file_column] = pa.array(paths, pa.string())
        # Without defaults, so that a release with one more option gives the same fingerprint.
        unrelated = {*StorageConfig.model_fields, "max_expansion", "uncalculated_formulas"}
        options = config.model_dump(exclude=unrelated, exclude_defaults=True)
        identity = repr((self._identity(members), sorted(options.items()))).encode()
        stream = setu.Stream(
            name,
            pa.schema(fields if table.schema else []),
            key=table.key,
            type="file",
            path=stream_path(config.path, name, [file for file, _ in members]),
            estimated_rows=table.rows,
            fingerprint=hashlib.sha256(identity).hexdigest()[:32],
            notes=tuple(dict.fromkeys(table.notes)),
            warnings=(
                *dict.fromkeys(table.warnings),
                *(f"set aside: {r}" for r in refused.values()),
            ),
            unreadable=tuple(refused.values()),
            problems=tuple(table.problems),
            inferred=table.inferred,
        )
        self._datasets[name] = Dataset(stream, listed, members, table, labels, refused)
        return self._datasets[name]

    def _content(self, file: File, sheet: str | None) -> Content:
        content = self._opener.content(file, FREE_BYTES, self._config.max_expansion)
        return replace(content, sheet=sheet)

    def _check_unchanged(self, file: File) -> None:
        """What a scan found holds only for the bytes that it saw."""
        if not self._opener.is_pipe(file):
            now = self._storage.stat(file.path)
            if now is None or now.version != file.version:
                raise setu.FatalError(
                    f"{file.path} changed while it was read; once it is complete, use --restart"
                )


def stamp(file: File, earliest: int | None) -> int:
    """The value of `modified_column`, in microseconds."""
    modified = round(file.modified * 1e6)
    return modified if earliest is None else max(modified, earliest)


def slices(
    piece: Piece, done: int | None, request: setu.ReadRequest
) -> Iterator[tuple[int, setu.Batch]]:
    """Batches, each with the count of rows up to its end. The first carries the rejects, so a
    resumed read, which has `done` some rows already, leaves them out."""
    rows, rejected = len(piece.data), piece.rejected if done is None else ()
    if piece.wire:
        yield rows, piece.wire.batch(rows)
        return
    # Each batch costs time for every column, so NULLs alone are no reason to cut one.
    size = sum(each.nbytes * (1 - each.null_count / max(rows, 1)) for each in piece.data.columns)
    count = max(-(-rows // request.batch_rows), round(size / request.batch_bytes), 1)
    step = max(-(-rows // count), 1)
    for start in range(done or 0, max(rows, bool(rejected)), step):
        data = piece.data.slice(start, step)
        yield start + len(data), setu.Batch(data, rejected=rejected)
        rejected = ()
