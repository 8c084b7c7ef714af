"""The sink that every file format shares: plan, stage aside, then publish by rename."""

from __future__ import annotations

import hashlib
import os
import secrets
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa

import setu
from setu_files.compression import compress, split_name
from setu_files.sinks import FileSinkConfig, is_folder
from setu_files.storage import STANDARD, File, Storage, translate_errors
from setu_files.write.format import ExistingFile, Format, Merge, evolve_schema
from setu_files.write.paths import OutputPaths
from setu_files.write.receipts import Receipts
from setu_files.write.state import (
    Intent,
    Move,
    Piece,
    Published,
    Staged,
    pack_schema,
    unpack_schema,
)
from setu_files.write.store import FileStore
from setu_files.write.writer import FileLimits, OpenPieces, PieceWriter

_PUBLISHED = b"+"


class FileSink(FileStore):
    def __init__(
        self, config: FileSinkConfig, format: Format, paths: OutputPaths | None = None
    ) -> None:
        if config.path == STANDARD:
            raise setu.ConfigError("standard output takes csv or json; give a file's path")
        if split_name(config.path)[2] and not (format.compressible or is_folder(config.path)):
            raise setu.ConfigError(
                f"{config.path}: the format is compressed already; end the name in {format.suffix}"
            )
        self.format, self._limits = format, FileLimits(config.max_rows, config.max_bytes)
        self.paths = paths or OutputPaths.of(
            config.path, format.suffix, self._limits != FileLimits()
        )
        super().__init__(Storage(config), self.paths.root)
        self._is_default = format.suffix == ".parquet" and is_folder(config.path)
        self._open_pieces = OpenPieces()
        self._checked: dict[Piece, bool] = {}
        self._publishing: dict[str, threading.Lock] = {}

    def test(self) -> None:
        if self.storage.scheme:
            with translate_errors(self.storage.path):
                self.storage.fs.ls("/".join(self.root.split("/")[:3]))
        elif problem := _unwritable(Path(self.root or "/")):
            raise setu.ConfigError(problem)

    def identify(self) -> setu.SystemId | None:
        return self.storage.identify()

    def interrupt(self) -> None:
        self.storage.interrupt()

    def plan_target(self, target: setu.Target) -> setu.TargetPlan:
        path, manifest = self.paths.path(target.stream), self.manifest(target.scope)
        staged = Staged.model_validate(manifest.staged) if manifest.staged else None
        files, found = self._inspect(target)
        problems = []
        if found.problem and (found.blocks_overwrite or not target.replace):
            remedy = "" if found.blocks_overwrite else ", or replace it with --mode overwrite"
            problems.append(f"{files[-1].path} {found.problem}; write to another path{remedy}")
        if (limit := self.format.column_limit) and len(target.stream.schema) > limit:
            problems.append(f"{path} can hold at most {limit:,} columns; choose some with --select")
        if not self.storage.scheme:
            problems += filter(None, [_unwritable(Path(path).parent)])
            if os.path.exists(path) and not os.path.isfile(path):
                problems.append(f"{path} is not an ordinary file; for standard output, give -")
        if not files:
            problems += filter(None, [self._lake_table(path)])
        known = new = pa.schema([])
        if found.schema is not None and not target.replace:
            known = found.schema
            new = evolve_schema(known, self.format.columns(target.stream.schema), self.format.typed)
        with translate_errors(path):
            identity, _ = self.staging.read(self._identity_file(target)) or (b"found", None)
            kept = staged is not None and (
                manifest.intent is not None or all(map(self._is_intact, staged.pieces))
            )
        exists = (files and not found.absent) or (staged and staged.fresh)
        return setu.TargetPlan(
            name=self.format.label(path, target.stream),
            folder=f"{self.root}/",
            identity=identity.rstrip(_PUBLISHED).decode() if exists else None,
            has_rows=found.has_rows or len(files) > 1,
            has_staging=kept,
            max_writers="one per target",
            accepts_text_fallback=self.format.accepts_text_fallback,
            missing_columns=tuple(new.names[len(known) :]),
            widenings=tuple(
                f"{old.name}: {setu.type_name(old.type)} to {setu.type_name(wide.type)}"
                for old, wide in zip(known, new, strict=False)
                if old.type != wide.type
            ),
            problems=tuple(problems),
        )

    def _lake_table(self, path: str) -> str | None:
        """A folder is Parquet when its `kind` is forgotten, and the table would stay as it was."""
        table, storage = path.removesuffix(self.format.suffix), self.storage
        if not (self._is_default and storage.is_folder(table)):
            return None
        delta = storage.is_folder(f"{table}/_delta_log")
        if not (delta or storage.glob(table, "metadata/*.metadata.json")):
            return None
        return (
            f"{table} is a lake table; add --destination-option "
            f"kind={'delta' if delta else 'iceberg'}, or for files beside it give "
            f"'{self.root}/*.parquet'"
        )

    def _is_intact(self, piece: Piece) -> bool:
        """Whether the piece is still staged. Another run's is checked against its checksum."""
        if not self.staging.has_ranges(piece.name, piece.ends):
            return False
        if piece.checksum is None or piece.name in self._open_pieces.own:
            return True
        if piece not in self._checked:
            found = None
            with suppress(FileNotFoundError):
                found = self.staging.checksum(piece.name, piece.ends)
            self._checked[piece] = found == piece.checksum
        return self._checked[piece]

    def check_target(self, target: setu.Target) -> str | None:
        manifest = self.manifest(target.scope)
        if manifest.published is None or manifest.intent or (manifest.staged and target.replace):
            return None
        with translate_errors(self.storage.path):
            return self._receipts(target).loss(Published.model_validate(manifest.published))

    def read_options(
        self,
        target: setu.Stream,
        location: str,
        *,
        text: Sequence[str] = (),
        json: Sequence[str] = (),
    ) -> Mapping[str, Any]:
        options = {"path": self.paths.source_path(target), **self.format.read_options(text)}
        with translate_errors(self.storage.path):
            for last in self.paths.existing(self.storage, target)[-1:]:
                with self.storage.open(last.path) as file:
                    options |= self.format.layout_options(file, target)
        return options

    def create_or_migrate_schema(self, target: setu.Target) -> None:
        scope, format = target.scope, self.format
        with translate_errors(self.storage.path):
            staged = self.staged(scope, target.token) if target.resume else None
            schema = format.columns(target.stream.schema)
            if staged:
                known = unpack_schema(staged.columns)
                schema = format.columns(evolve_schema(known, schema, format.typed))
                if target.evolve and not schema.equals(known):
                    staged = staged.replace(
                        columns=pack_schema(schema), revision=staged.revision + 1
                    )
                    self.stage(target, None, staged.model_dump())
                return
            files, found = self._inspect(target)
            adding = not target.replace
            if adding and found.schema is not None:
                wide = format.columns(evolve_schema(found.schema, schema, format.typed))
                schema = wide if target.evolve else found.schema
            unique = not (adding and (found.has_rows or len(files) > 1))
            schema = format.describe(schema, target.stream.key if unique else ())
            if fresh := not files or found.absent:
                self._update_identity(target, published=False)
            staged = Staged(columns=pack_schema(schema), fresh=fresh)
            self.stage(target, None, staged.model_dump())
            self._open_pieces.drop(scope)
            self.discard(scope)

    def open(self, request: setu.WriteRequest) -> PieceWriter:
        target = request.target
        staged = self.staged(target.scope, target.token)
        if staged is None:
            raise setu.FatalError(f"{self.staging.path} lost this run's staging; add --restart")
        return PieceWriter(self, self.format, self._limits, target, staged, self._open_pieces)

    def finalize(self, request: setu.FinalizeRequest) -> None:
        target, checkpoint = request.target, request.checkpoint
        scope, token = target.scope, checkpoint.token if checkpoint else target.token
        path = self.paths.path(target.stream)
        with translate_errors(path), self._publishing.setdefault(path, threading.Lock()):
            staged = self.staged(scope, token)
            self._open_pieces.drop(scope)
            scratch = f"{self.staging.path}/{scope}/ready"
            intent = Intent()
            if staged and not request.discard:
                self.staging.remove(scratch)
                try:
                    make = partial(self.assemble, target, staged)
                    intent = self._receipts(target).add_to(make, staged.samples)
                    for move in intent.moves:
                        self.staging.persist(move.name)
                    self._update_identity(target, published=True)
                except BaseException:
                    self.staging.remove(scratch)
                    raise
            self.commit(target, checkpoint, intent.model_dump())

    def close(self) -> None:
        for scope in list(self._open_pieces.open):
            self._open_pieces.drop(scope)
        with translate_errors(self.storage.path):
            super().close()
            self.staging.close()

    def assemble(self, target: setu.Target, staged: Staged) -> Intent:
        """Make the output files in the staging folder."""
        files = self.paths.existing(self.storage, target.stream)
        present = {file.path: file for file in files}
        groups = [list(group) for _, group in groupby(staged.pieces, lambda piece: piece.file)]
        if not groups and files and self.paths.numbered and not target.replace:
            return Intent()
        groups = groups if groups and self.paths.numbered else [list(staged.pieces)]
        names = self.paths.names(target.stream, len(groups), [] if target.replace else files)
        moves = []
        for path, pieces in zip(names, groups, strict=True):
            file = present.pop(path, None)
            name = self._build(target, staged, pieces, path, file)
            moves.append(self.move(name, path, file))
        stale = present if target.replace else ()
        return Intent(moves=tuple(moves), removals=tuple(p[len(self.root) + 1 :] for p in stale))

    def _receipts(self, target: setu.Target) -> Receipts:
        label = self._label(target)
        return Receipts(self, self.paths, self.format, target, label)

    def _label(self, target: setu.Target) -> str:
        return self.format.label(self.paths.path(target.stream), target.stream)[len(self.root) :]

    def move(self, name: str, path: str, over: File | None) -> Move:
        size, version = self.staging.local(name).stat().st_size, over.version if over else None
        return Move(name=name, path=path[len(self.root) + 1 :], size=size, over=version)

    def scratch(self, target: setu.Target) -> str:
        return f"{target.scope}/ready/{secrets.token_hex(8)}"

    def seal(self, target: setu.Target, piece: Piece) -> tuple[str, bool]:
        """A whole local file with the piece's rows, and whether it will do as an output."""
        own = piece.name in self._open_pieces.own
        name = piece.name if own else self.scratch(target)
        with self.staging.local(name).open("r+b" if own else "x+b") as file:
            if not own:
                self.staging.fetch(piece.name, piece.ends, file)
            file.truncate(file.seek(piece.ends[-1]))
            return name, self.format.seal(file, piece.ends, piece.rows)

    def _build(
        self,
        target: setu.Target,
        staged: Staged,
        pieces: Sequence[Piece],
        path: str,
        file: File | None,
    ) -> str:
        sealed = [self.seal(target, piece) for piece in pieces]
        on_top = file and file.size and (self.format.shared or not target.replace)
        if (
            len(pieces) == 1
            and sealed[0][1]
            and pieces[0].revision == staged.revision
            and not on_top
        ):
            name = sealed[0][0]
        else:
            name = self.scratch(target)
            with ExitStack() as stack:
                merge = Merge(
                    path=path,
                    target=target,
                    schema=unpack_schema(staged.columns),
                    base=stack.enter_context(self.storage.open(path)) if on_top else None,
                    pieces=[self.staging.local(each) for each, _ in sealed],
                )
                self.format.merge(merge, stack.enter_context(self.staging.local(name).open("xb")))
        if split_name(path)[2] is None:
            return name
        packed = self.scratch(target)
        compress(self.staging.local(name), self.staging.local(packed), path, self.format.suffix)
        return packed

    def _inspect(self, target: setu.Target) -> tuple[list[File], ExistingFile]:
        files = self.paths.existing(self.storage, target.stream)
        if not (files and files[-1].size):
            return files, ExistingFile()
        try:
            with self.storage.open(files[-1].path) as file:
                return files, self.format.inspect(file, target.stream)
        except setu.FatalError:
            if not target.replace or self.format.shared:
                raise
            return files, ExistingFile(has_rows=True)

    def _identity_file(self, target: setu.Target) -> str:
        """Holds an id that changes when the target is deleted and made again. An inode would
        change at every append."""
        return f"{hashlib.sha256(self._label(target).encode()).hexdigest()[:24]}.id"

    def _update_identity(self, target: setu.Target, published: bool) -> None:
        """A missing target gets a new id only if the last one was published, so that two copies
        which start into one new file agree on it."""
        name = self._identity_file(target)
        identity, version = self.staging.read(name) or (_PUBLISHED, None)
        pending = not identity.endswith(_PUBLISHED)
        if pending and published:
            self.staging.write(name, identity + _PUBLISHED, version)
        elif not (pending or published):
            self.staging.write(name, secrets.token_hex(8).encode(), version)


def _unwritable(folder: Path) -> str | None:
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if not nearest.is_dir():
        return f"{nearest} is a file, not a folder; choose another path"
    if not os.access(nearest, os.W_OK | os.X_OK):
        return f"you may not write in {nearest}; choose another folder, or change its permissions"
    return None
