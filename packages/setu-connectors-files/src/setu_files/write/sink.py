"""The sink that every file format shares: plan, stage aside, then publish by rename."""

from __future__ import annotations

import hashlib
import os
import secrets
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import groupby
from pathlib import Path

import pyarrow as pa

import setu
from setu_files.sinks import FileSinkConfig, is_folder
from setu_files.storage import STANDARD, File, Storage, split_name, translated
from setu_files.write.compression import compress
from setu_files.write.format import Format, Found, Merge, evolved
from setu_files.write.layout import Layout
from setu_files.write.ledger import Intent, Ledger, Move, Piece, Staged, pack_schema, unpack_schema
from setu_files.write.publications import Publications
from setu_files.write.writer import Cut, Drafts, PieceWriter

_PUBLISHED = b"+"


class FileSink(Ledger):
    def __init__(
        self, config: FileSinkConfig, format: Format, layout: Layout | None = None
    ) -> None:
        if config.path == STANDARD:
            raise setu.ConfigError("standard output takes csv or json; give a file's path")
        if split_name(config.path)[2] and not (format.compressible or is_folder(config.path)):
            raise setu.ConfigError(
                f"{config.path}: the format is compressed already; end the name in {format.suffix}"
            )
        self.format, self._cut = format, Cut(config.max_rows, config.max_bytes)
        self.layout = layout or Layout.of(config.path, format.suffix, self._cut != Cut())
        super().__init__(Storage(config), self.layout.root)
        self._drafts = Drafts()
        self._checked: dict[Piece, bool] = {}
        self._publishing: dict[str, threading.Lock] = {}

    def test(self) -> None:
        if self.storage.scheme:
            with translated(self.storage.path):
                self.storage.fs.ls("/".join(self.root.split("/")[:3]))
        elif problem := _unwritable(Path(self.root or "/")):
            raise setu.ConfigError(problem)

    def identify(self) -> setu.SystemId | None:
        return self.storage.identify()

    def interrupt(self) -> None:
        self.storage.interrupt()

    def plan_target(self, target: setu.Target) -> setu.TargetPlan:
        path, manifest = self.layout.path(target.stream), self.manifest(target.scope)
        staged = manifest.staged
        files, found = self._inspect(target)
        problems = []
        if found.problem and (found.precious or not target.replace):
            remedy = "" if found.precious else ", or replace it with --mode overwrite"
            problems.append(f"{files[-1].path} {found.problem}; write to another path{remedy}")
        if (limit := self.format.column_limit) and len(target.stream.schema) > limit:
            problems.append(f"{path} can hold at most {limit:,} columns; choose some with --select")
        if not self.storage.scheme:
            problems += filter(None, [_unwritable(Path(path).parent)])
            if os.path.exists(path) and not os.path.isfile(path):
                problems.append(f"{path} is not an ordinary file; for standard output, give -")
        known = new = pa.schema([])
        if found.schema is not None and not target.replace:
            known = found.schema
            new = evolved(known, self.format.columns(target.stream.schema), self.format.typed)
        with translated(path):
            born = self.shelf.read(self._marker(target)) or b"found"
            kept = staged is not None and (
                manifest.intent is not None or all(map(self._is_sound, staged.pieces))
            )
        exists = (files and not found.absent) or (staged and staged.fresh)
        return setu.TargetPlan(
            name=self.format.label(path, target.stream),
            folder=f"{self.root}/",
            identity=born.rstrip(_PUBLISHED).decode() if exists else None,
            has_rows=found.has_rows or len(files) > 1,
            has_staging=kept,
            max_writers="one per target",
            accepts_text_fallback=self.format.accepts_text_fallback,
            missing_columns=tuple(new.names[len(known) :]),
            widenings=tuple(
                f"{old.name}: {old.type} to {wide.type}"
                for old, wide in zip(known, new, strict=False)
                if old.type != wide.type
            ),
            problems=tuple(problems),
        )

    def _is_sound(self, piece: Piece) -> bool:
        """Another run's piece is read through, once."""
        if not self.shelf.has_ranges(piece.name, piece.ends):
            return False
        if piece.checksum is None or piece.name in self._drafts.own:
            return True
        if piece not in self._checked:
            found = None
            with suppress(FileNotFoundError):
                found = self.shelf.checksum(piece.name, piece.ends)
            self._checked[piece] = found == piece.checksum
        return self._checked[piece]

    def check_target(self, target: setu.Target) -> str | None:
        manifest = self.manifest(target.scope)
        if manifest.generation is None or manifest.intent or (manifest.staged and target.replace):
            return None
        with translated(self.storage.path):
            return self._publications(target).loss(manifest.generation, manifest.witnesses)

    def create_or_migrate_schema(self, target: setu.Target) -> None:
        scope, format = target.scope, self.format
        with translated(self.storage.path):
            self.complete(scope, target.token)
            staged = self.manifest(scope, target.token).staged if target.resume else None
            schema = format.columns(target.stream.schema)
            if staged:
                known = unpack_schema(staged.columns)
                schema = format.columns(evolved(known, schema, format.typed))
                if target.evolve and not schema.equals(known):
                    staged = staged.but(columns=pack_schema(schema), revision=staged.revision + 1)
                    self.store(scope, target.token, None, staged=staged)
                return
            files, found = self._inspect(target)
            adding = not target.replace
            if adding and found.schema is not None:
                wide = format.columns(evolved(found.schema, schema, format.typed))
                schema = wide if target.evolve else found.schema
            unique = not (adding and (found.has_rows or len(files) > 1))
            schema = format.describe(schema, target.stream.key if unique else ())
            if fresh := not files or found.absent:
                self._mark(target, published=False)
            staged = Staged(columns=pack_schema(schema), fresh=fresh)
            self.store(scope, target.token, None, staged=staged)
            self._drafts.drop(scope)
            self.clear(scope)

    def open(self, request: setu.WriteRequest) -> PieceWriter:
        target = request.target
        staged = self.manifest(target.scope, target.token).staged
        if staged is None:
            raise setu.FatalError(f"{self.shelf.path} lost this run's staging; add --restart")
        return PieceWriter(self, self.format, self._cut, target, staged, self._drafts)

    def finalize(self, request: setu.FinalizeRequest) -> None:
        target, checkpoint = request.target, request.checkpoint
        scope, token = target.scope, checkpoint.token if checkpoint else target.token
        path = self.layout.path(target.stream)
        with translated(path), self._publishing.setdefault(path, threading.Lock()):
            self.complete(scope, token)
            manifest = self.manifest(scope, token)
            self._drafts.drop(scope)
            scratch = f"{self.shelf.path}/{scope}/ready"
            intent = Intent()
            if manifest.staged and not request.discard:
                self.shelf.remove(scratch)
                try:
                    make = partial(self.assemble, target, manifest.staged)
                    intent = self._publications(target).next(make, manifest.staged.witnesses)
                    for move in intent.moves:
                        self.shelf.keep(move.name)
                    self._mark(target, published=True)
                except BaseException:
                    self.shelf.remove(scratch)
                    raise
            intent = intent.but(entries=manifest.entries_after(checkpoint))
            self.store(scope, token, None, intent=intent)
            if not self.complete(scope, token, resumed=False):
                raise setu.TransientError(f"{path} was changed by another program meanwhile")

    def close(self) -> None:
        for scope in list(self._drafts.open):
            self._drafts.drop(scope)
        with translated(self.storage.path):
            self.shelf.close()

    def assemble(self, target: setu.Target, staged: Staged) -> Intent:
        """Make the output files aside."""
        files = self.layout.existing(self.storage, target.stream)
        present = {file.path: file for file in files}
        groups = [list(group) for _, group in groupby(staged.pieces, lambda piece: piece.file)]
        if not groups and files and self.layout.cut and not target.replace:
            return Intent()
        groups = groups if groups and self.layout.cut else [list(staged.pieces)]
        paths = self.layout.names(target.stream, len(groups), [] if target.replace else files)
        moves = []
        for path, pieces in zip(paths, groups, strict=True):
            file = present.pop(path, None)
            name = self._build(target, staged, pieces, path, file)
            moves.append(self.move(name, path, file))
        stale = present if target.replace else ()
        return Intent(moves=tuple(moves), removals=tuple(p[len(self.root) + 1 :] for p in stale))

    def _publications(self, target: setu.Target) -> Publications:
        label = self._label(target)
        return Publications(self.storage, self.shelf, self.layout, self.format, target, label)

    def _label(self, target: setu.Target) -> str:
        return self.format.label(self.layout.path(target.stream), target.stream)[len(self.root) :]

    def move(self, name: str, path: str, over: File | None) -> Move:
        size, version = self.shelf.local(name).stat().st_size, over.version if over else None
        return Move(name=name, path=path[len(self.root) + 1 :], size=size, over=version)

    def scratch(self, target: setu.Target) -> str:
        return f"{target.scope}/ready/{secrets.token_hex(8)}"

    def sealed(self, target: setu.Target, piece: Piece) -> tuple[str, bool]:
        """A whole local file with the piece's rows, and whether it will do as an output."""
        own = piece.name in self._drafts.own
        name = piece.name if own else self.scratch(target)
        with self.shelf.local(name).open("r+b" if own else "x+b") as file:
            if not own:
                self.shelf.fetch(piece.name, piece.ends, file)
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
        sealed = [self.sealed(target, piece) for piece in pieces]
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
                    pieces=[self.shelf.local(each) for each, _ in sealed],
                )
                self.format.merge(merge, stack.enter_context(self.shelf.local(name).open("xb")))
        if split_name(path)[2] is None:
            return name
        packed = self.scratch(target)
        compress(self.shelf.local(name), self.shelf.local(packed), path, self.format.suffix)
        return packed

    def _inspect(self, target: setu.Target) -> tuple[list[File], Found]:
        files = self.layout.existing(self.storage, target.stream)
        if not (files and files[-1].size):
            return files, Found()
        try:
            with self.storage.open(files[-1].path) as file:
                return files, self.format.inspect(file, target.stream)
        except setu.FatalError:
            if not target.replace or self.format.shared:
                raise
            return files, Found(has_rows=True)

    def _marker(self, target: setu.Target) -> str:
        """The file that tells one life of a target from the next, which renames cannot."""
        return f"{hashlib.sha256(self._label(target).encode()).hexdigest()[:24]}.id"

    def _mark(self, target: setu.Target, published: bool) -> None:
        """A missing target begins a new life only if the last was published: two copies that
        start into one new file must agree on what it is."""
        with self.shelf.locked():
            tag = self.shelf.tag(marker := self._marker(target))
            born = self.shelf.read(marker)
            pending = born is not None and not born.endswith(_PUBLISHED)
            if born and pending and published:
                self.shelf.write(marker, born + _PUBLISHED, tag)
            elif not (pending or published):
                self.shelf.write(marker, secrets.token_hex(8).encode(), tag)


def _unwritable(folder: Path) -> str | None:
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if not nearest.is_dir():
        return f"{nearest} is a file, not a folder; choose another path"
    if not os.access(nearest, os.W_OK | os.X_OK):
        return f"you may not write in {nearest}; choose another folder, or change its permissions"
    return None
