"""The drop folder as a source: each pass takes some complete files that the ledger lacks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from math import inf

import pyarrow as pa

import setu
from setu_files.drop.arrival import Arrival, Sheet
from setu_files.drop.columns import Columns
from setu_files.drop.folder import Folder
from setu_files.drop.ledger import Ledger, Record
from setu_files.read.content import Piece, assemble
from setu_files.read.decisions import is_plain_text
from setu_files.read.listing import glob_name
from setu_files.read.opening import is_files_fault, refused_file
from setu_files.read.source import MODIFIED, slices
from setu_files.sources import DropConfig
from setu_files.storage import File, Storage

PASS_FILES, PASS_BYTES = 200, 64 << 20
"""A pass is one commit, so this is the most work that a kill undoes, unless one file is larger."""
_SHOWN = 5
_BUSY = "files: {} is still being written, and is left for later"


@dataclass
class _Pass:
    take: setu.Take
    columns: Columns
    keyed: bool
    files: dict[Arrival, Record] = field(default_factory=dict)
    """To deliver, in order. A content that has been delivered is only recorded."""
    refused: dict[File, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    left: bool = False
    recorded: list[Record] | None = None
    """What the last read to reach its end has covered."""


def _reason(file: File, error: Exception) -> str:
    """A library may fail in any way on a damaged file, which must not hold up the others."""
    known = isinstance(error, setu.SetuError)
    reason = "; ".join(error.args) if known else f"cannot be read ({type(error).__name__}: {error})"
    return _as_text(reason if file.path in reason else f"{file.path}: {reason}")


def _as_text(name: str) -> str:
    """A file's name need not be UTF-8."""
    return name.encode(errors="backslashreplace").decode()


class DropFolder:
    def __init__(self, config: DropConfig) -> None:
        self._config, self._folder, self._ledger = config, Folder(config), Ledger({})
        self._pass: _Pass | None = None
        self._listed: list[File] = []
        self._arrivals: dict[File, Arrival] = {}
        self._reported: set[File] = set()
        """Files that this run has set aside. The next run tries them again."""

    def test(self) -> None:
        self._folder.files()

    def identify(self) -> setu.SystemId | None:
        """The folder alone, so that a glob may be changed without loading anything twice."""
        return Storage(self._config.model_copy(update={"path": self._folder.root + "/"})).identify()

    def interrupt(self) -> None:
        self._folder.interrupt()

    def close(self) -> None:
        while self._arrivals:
            self._arrivals.popitem()[1].close()

    def pick_up(self, ledger: Mapping[str, bytes], take: setu.Take, keyed: bool = False) -> None:
        if ledger or take != "nothing":
            self._recall(ledger)
        known = self._ledger.columns if ledger and take != "afresh" else pa.schema([])
        self._pass = now = _Pass(take, Columns(self._config, known), keyed, left=take == "nothing")
        if take == "nothing":
            return
        files = self._choose(now)
        for file in self._arrivals.keys() - set(files):
            self._arrivals.pop(file).close()
        for file in files:
            self._examine(now, file)
        if take != "new":
            self._as_loaded(now)
        for arrival, reason in now.columns.admit(list(self._to_read(now))).items():
            now.refused[arrival.file] = reason
            del now.files[arrival]

    def _recall(self, entries: Mapping[str, bytes]) -> None:
        if entries != self._ledger.entries:
            self._ledger = Ledger(entries)

    def _unknown(self, files: Sequence[File]) -> list[File]:
        versions, name = self._ledger.versions, self._folder.name
        return [
            f for f in files if (name(f), f.version) not in versions and f not in self._reported
        ]

    def _choose(self, now: _Pass) -> list[File]:
        folder, self._listed = self._folder, self._folder.files()
        wanted = self._unknown(self._listed) if now.take == "new" else self._listed
        closed = taken = folder.closed(wanted)
        if now.take == "new":
            sizes = accumulate((file.size for file in closed[: PASS_FILES - 1]), initial=0)
            taken = closed[: sum(size < PASS_BYTES for size in sizes)]
        ready, now.left = folder.settled(taken), len(taken) < len(closed)
        now.left &= bool(ready)
        busy = (set(wanted) - set(closed)) | (set(taken) - set(ready))
        now.warnings += map(_BUSY.format, sorted(map(folder.name, busy)))
        return ready if now.take == "new" else [*folder.done_files(), *ready]

    def _examine(self, now: _Pass, file: File) -> None:
        folder, ledger, name = self._folder, self._ledger, self._folder.name(file)
        if file not in self._arrivals:
            arrival = Arrival(folder.storage, self._config, file, name, now.columns.declared)
            self._arrivals[file] = arrival
        arrival, done = self._arrivals[file], self._config.done_folder
        try:
            first, earlier = ledger.contents.get(arrival.digest), ledger.latest.get(name)
            if done and file.path.startswith(f"{done}/") and not first:
                return
            grown = not first and earlier and arrival.extends(earlier)
            extends = earlier.digest if earlier and grown else first and first.extends
            record = Record(arrival.digest, name, file.version, file.size, file.modified, extends)
            if self._is_due(now, record):
                arrival.sheets  # noqa: B018 (reading it is the check)
        except Exception as error:
            if not folder.is_unchanged(file):
                now.warnings.append(_BUSY.format(name))
            elif is_files_fault(error):
                now.refused[file] = _reason(file, error)
            else:
                raise
            return
        now.files[arrival] = record

    def _is_due(self, now: _Pass, record: Record) -> bool:
        loaded = now.take == "new" and record.digest in self._ledger.contents
        return not loaded or self._is_due_again(now, record)

    def _is_due_again(self, now: _Pass, record: Record) -> bool:
        return now.keyed and now.take == "new" and self._ledger.is_return(record)

    def _as_loaded(self, now: _Pass) -> None:
        """In the order of loading, under their names then, and without those that have grown."""
        ledger, present = self._ledger, {record.digest for record in now.files.values()}
        outgrown = {d for each in now.files.values() for d in ledger.ancestors(each.extends)}

        def place(each: tuple[Arrival, Record]) -> float:
            waiting = (each[1].name, each[1].version) not in ledger.versions
            returning = waiting and ledger.is_return(each[1])
            return inf if returning else ledger.places.get(each[1].digest, inf)

        now.files = {
            arrival: record
            for arrival, record in sorted(now.files.items(), key=place)
            if record.digest not in outgrown
        }
        present |= outgrown
        if gone := [each.name for each in ledger.contents.values() if each.digest not in present]:
            names = ", ".join(gone[:_SHOWN]) + ", …" * (len(gone) > _SHOWN)
            now.warnings.append(
                f"files: {len(gone):,} that were loaded are gone, changed or unreadable, so the "
                f"source lacks their rows ({names})"
            )

    def _to_read(self, now: _Pass) -> Iterator[Arrival]:
        return (arrival for arrival, record in now.files.items() if self._is_due(now, record))

    def _current(self) -> _Pass:
        if self._pass is None:
            self.pick_up({}, "all")
        assert self._pass is not None
        return self._pass

    def discover(self) -> Sequence[setu.Stream]:
        now, config = self._current(), self._config
        labels = {config.file_column: pa.string(), config.modified_column: MODIFIED}
        own = [pa.field(name, kind, nullable=False) for name, kind in labels.items() if name]
        fields = list(now.columns.fields.values())
        sheets = [sheet for arrival in self._to_read(now) for sheet in arrival.sheets]
        warnings = [*now.warnings, *(f"set aside: {reason}" for reason in now.refused.values())]
        return [
            setu.Stream(
                glob_name(config.path),
                pa.schema([*fields, *own] if fields else []),
                type="file",
                path=self._folder.root,
                estimated_rows=sum(sheet.table.rows for sheet in sheets),
                warnings=(*warnings, *self._advice(now, sheets)),
                inferred=frozenset(
                    f.name for f in fields if not (is_plain_text(f) or now.columns.declared(f.name))
                ),
                unreadable=tuple(now.refused.values()),
            )
        ]

    def _advice(self, now: _Pass, sheets: Sequence[Sheet]) -> Iterator[str]:
        columns, about_files, seen = now.columns, [], dict(self._ledger.contents)
        for record in now.files.values() if now.take == "new" else ():
            first, name = seen.setdefault(record.digest, record), record.name
            replaced = first is record and name in self._ledger.latest and not record.extends
            if first.name != name and not self._is_due_again(now, record):
                about_files.append(f"{name}: not loaded, as it is the same as {first.name}")
            elif self._ledger.is_return(record) and not now.keyed:
                about_files.append(f"{name}: not loaded, as it is the same as an earlier {name}")
            elif replaced and not (now.keyed or self._config.done_folder):
                about_files.append(
                    f"{name}: has changed since it was loaded, so all its rows are added to the "
                    "earlier ones; if they correct those, give --key or --full-refresh"
                )
        doubts: dict[str, str] = {}
        for sheet in sheets:
            table, headers = sheet.table, sheet.table.schema.names
            about_files += (each for each in table.warnings if each not in table.doubts.values())
            for header, name in zip(headers, columns.names(headers), strict=True):
                if doubt := table.doubts.get(header):
                    doubts.setdefault(name, name + doubt.removeprefix(header))
        yield from about_files[:_SHOWN]
        if len(about_files) > _SHOWN:
            yield f"and {len(about_files) - _SHOWN} more like these"
        yield from doubts.values()
        keys = {"*", *map(columns.key, columns.fields)}
        for name in self._config.types if columns.fields else ():
            if columns.key(name) not in keys:
                yield f"types: no file has had a column {name!r}"

    def read(self, request: setu.ReadRequest) -> Iterator[setu.Batch]:
        now, schema, recorded = self._current(), request.stream.schema, []
        delivered = set(self._ledger.contents) if now.take == "new" else set()
        for arrival, record in list(now.files.items()):
            if not self._folder.is_unchanged(arrival.file):
                if now.take != "new":
                    raise setu.FatalError(f"{record.name} has just changed; give the command again")
                continue
            if record.digest not in delivered or self._is_due_again(now, record):
                for piece in self._checked(now, arrival, record, schema):
                    yield from (batch for _, batch in slices(piece, None, request))
            delivered.add(record.digest)
            recorded.append(record)
        if now.refused:
            rejected = tuple(
                refused_file(_as_text(file.path), why) for file, why in now.refused.items()
            )
            yield setu.Batch(assemble(schema, {}, 0), rejected=rejected)
        now.recorded = recorded

    def _checked(
        self, now: _Pass, arrival: Arrival, record: Record, schema: pa.Schema
    ) -> Iterator[Piece]:
        """A fault in mid-file undoes the pass, which is then tried again without that file."""
        try:
            for sheet in arrival.sheets:
                yield from self._pieces(now, arrival, sheet, record, schema)
        except Exception as error:
            if self._folder.is_unchanged(arrival.file):
                if not is_files_fault(error):
                    raise
                del now.files[arrival]
                now.refused[arrival.file] = _reason(arrival.file, error)
                raise setu.TransientError(f"set aside: {now.refused[arrival.file]}") from error
        if not self._folder.is_unchanged(arrival.file):
            raise setu.TransientError(f"{record.name} changed while it was read")

    def _pieces(
        self, now: _Pass, arrival: Arrival, sheet: Sheet, record: Record, schema: pa.Schema
    ) -> Iterator[Piece]:
        config, own, ledger = self._config, sheet.table.schema, self._ledger
        names = now.columns.names(own.names)
        texts = {f.name for f in schema if is_plain_text(f) and arrival.kind in ("csv", "excel")}
        as_written = pa.schema(
            pa.field(f.name, pa.string()) if name in texts and not now.columns.declared(name) else f
            for f, name in zip(own, names, strict=True)
        )
        typed = {f.name for f in schema if not is_plain_text(f)}
        pairs = zip(own.names, names, strict=True)
        blank = [name for header, name in pairs if header in sheet.table.blank and name in typed]
        first = ledger.contents.get(record.digest, record)
        new = now.take == "new" and first is record
        grown = ledger.contents[record.extends].size if new and record.extends else 0
        labels = {
            config.file_column: pa.scalar(_as_text(first.name)),
            config.modified_column: pa.scalar(round(first.modified * 1e6), MODIFIED),
        }
        for piece in arrival.pieces(sheet, as_written, grown):
            data = piece.data.rename_columns(names).drop_columns(blank)
            for name, value in labels.items():
                data = data.append_column(name, pa.repeat(value, len(data))) if name else data
            fitted, refused = setu.fit_batch(data, schema)
            rows = setu.text_rows(data.take([each.index for each in refused])) if refused else []
            misfits = (
                setu.Rejected(r, each.reasons) for r, each in zip(rows, refused, strict=True)
            )
            yield replace(piece, data=fitted, rejected=(*piece.rejected, *misfits))

    def receipt(self) -> Mapping[str, bytes | None]:
        now, ledger = self._current(), self._ledger
        records, anew = now.recorded or [], now.take in ("all", "afresh")
        if anew:  # the first record of a content tells how its rows are labelled
            firsts = [ledger.contents[r.digest] for r in records if r.digest in ledger.contents]
            records = list(dict.fromkeys([*firsts, *records]))
        return ledger.changes(records, pa.schema(now.columns.fields.values()), anew)

    def acknowledge(self, ledger: Mapping[str, bytes]) -> bool:
        now, config, folder = self._current(), self._config, self._folder
        self._recall(ledger)
        if now.recorded is None and now.columns.fields:  # the pass was an earlier run's
            return True
        self._reported = self._reported.intersection(self._listed) | now.refused.keys()
        if not now.columns.fields:  # a file with no columns and no rows waits for a table
            self._reported |= {arrival.file for arrival in now.files}
        for file in self._listed:
            if config.done_folder and (folder.name(file), file.version) in self._ledger.versions:
                folder.move(file, config.done_folder)
            elif config.failed_folder and file in now.refused:
                folder.move(file, config.failed_folder, now.refused[file])
        return now.left

    def has_arrivals(self) -> bool:
        return bool(self._folder.closed(self._unknown(self._folder.files())))
