"""What a file format supplies, and how a stream's columns are matched to a file's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

import pyarrow as pa
import pyarrow.compute as pc

import setu

Opener = Callable[[str], AbstractContextManager[BinaryIO]]
Record = Mapping[str, object]


class Encoder(Protocol):
    def write(self, data: pa.RecordBatch) -> None: ...

    def flush(self) -> None:
        """Write out everything given so far, so that the bytes up to here can be sealed."""


@dataclass(frozen=True)
class ExistingFile:
    """What a file already holds. `problem` says why rows cannot be added to it."""

    has_rows: bool = False
    schema: pa.Schema | None = None
    problem: str | None = None
    blocks_overwrite: bool = False
    absent: bool = False
    """Whether the file holds only other streams."""


@dataclass(frozen=True, kw_only=True)
class Merge:
    """One output file to make: `base`, which is what is at `path` now, and then `pieces`."""

    path: str
    target: setu.Target
    schema: pa.Schema
    base: BinaryIO | None
    pieces: Sequence[Path]


class Format(ABC):
    """Rows are encoded once, into pieces. Usually there is one, and sealing it makes the output."""

    suffix: str
    typed = False
    """Whether the file has column types. If not, it takes any value."""
    accepts_text_fallback = True
    compressible = True
    """Whether the whole file may be compressed, as a suffix such as .gz asks."""
    shared = False
    """Whether one file holds several streams, and so is merged even in an overwrite."""
    row_limit: int | None = None
    column_limit: int | None = None

    def label(self, path: str, stream: setu.Stream) -> str:
        return path

    def read_options(self, text_columns: Sequence[str]) -> dict[str, object]:
        """The options with which the format's source reads such a file back exactly."""
        return {} if self.typed else {"types": dict.fromkeys(text_columns, "text")}

    def layout_options(self, file: BinaryIO, stream: setu.Stream) -> dict[str, object]:
        """Those that leave the source nothing to guess, unless a person has rearranged the file."""
        return {}

    def columns(self, schema: pa.Schema) -> pa.Schema:
        """The schema as the format can store it."""
        return schema

    def describe(self, schema: pa.Schema, key: Sequence[str]) -> pa.Schema:
        """The schema with what the file shall say about itself."""
        return schema

    def prepare(self, data: pa.RecordBatch) -> tuple[pa.RecordBatch, list[setu.Refusal]]:
        """The rows as the encoder takes them, and those it cannot."""
        return data, []

    @abstractmethod
    def inspect(self, file: BinaryIO, stream: setu.Stream) -> ExistingFile: ...

    @abstractmethod
    def encoder(self, out: BinaryIO, schema: pa.Schema) -> Encoder: ...

    def seal(self, file: BinaryIO, ends: Sequence[int], rows: int) -> bool:
        """Complete a piece that was flushed at `ends`. True if it will do as an output file."""
        return True

    @abstractmethod
    def records(self, file: BinaryIO) -> Iterator[Record]:
        """The rows of what an encoder wrote. Raises `ValueError` where it is damaged."""

    def published_records(self, open: Opener, path: str, stream: setu.Stream) -> Iterator[Record]:
        """The same for the stream's rows at `path`, whichever program wrote them."""
        with open(path) as file:
            yield from self.records(file)

    @abstractmethod
    def merge(self, merge: Merge, out: BinaryIO) -> None: ...


def match_case(names: Sequence[str], known: Sequence[str]) -> list[str]:
    """`names`, each in the letter case of the one `known` name that it alone matches."""
    if set(names) <= set(known):
        return list(names)

    def folded(these: Sequence[str], others: Sequence[str]) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in set(these) - set(others):
            groups.setdefault(name.casefold(), []).append(name)
        return groups

    theirs = folded(known, names)
    pairs = ((ours, theirs.get(key, [])) for key, ours in folded(names, known).items())
    cased = {ours[0]: match[0] for ours, match in pairs if len(ours) == len(match) == 1}
    return [cased.get(name, name) for name in names]


def evolve_schema(known: pa.Schema, stream: pa.Schema, typed: bool) -> pa.Schema:
    """`known`, able to hold `stream`'s rows."""
    names = match_case(stream.names, known.names)
    seen = pa.schema(field.with_name(name) for field, name in zip(stream, names, strict=True))
    if not typed:
        return pa.schema([*known, *(f for f in seen if f.name not in known.names)], known.metadata)
    wide = setu.widen_schema(known, seen)
    return pa.schema((f if f.name in names else f.with_nullable(True) for f in wide), wide.metadata)


def align_batch(
    data: pa.RecordBatch, schema: pa.Schema, typed: bool
) -> tuple[pa.RecordBatch, list[setu.Refusal]]:
    """The rows with `schema`'s columns, and its types if `typed`; and those that do not fit."""
    names = match_case(data.schema.names, schema.names)
    given = {name: field.with_name(name) for name, field in zip(names, data.schema, strict=True)}
    data = pa.RecordBatch.from_arrays(data.columns, schema=pa.schema(given.values()))

    def stored(field: pa.Field) -> pa.Field:
        own = given.get(field.name, pa.field(field.name, pa.string()))
        return field if typed and not setu.is_text_fallback(own) else own

    return setu.fit_batch(data, pa.schema(map(stored, schema), schema.metadata))


def prepare_batch(
    batch: pa.RecordBatch, schema: pa.Schema, format: Format
) -> tuple[pa.RecordBatch, list[setu.Refusal]]:
    """The rows as the format's encoder takes them, and the others by their index in `batch`."""
    data, refused = align_batch(batch, schema, format.typed)
    data, more = format.prepare(data)
    if more:
        kept = setu.kept_rows(len(batch), refused).to_pylist()
        refused += [setu.Refusal(kept[each.index], each.reasons) for each in more]
    return data, sorted(refused, key=lambda each: each.index)


def refuse_rows(
    data: pa.RecordBatch, reasons: Mapping[str, pa.Array]
) -> tuple[pa.RecordBatch, list[setu.Refusal]]:
    """The rows for which no reason's mask is true, and a refusal for each of the others."""
    found: dict[int, list[str]] = {}
    for reason, mask in reasons.items():
        for index in pc.indices_nonzero(mask).to_pylist():
            found.setdefault(index, []).append(reason)
    refused = [setu.Refusal(index, tuple(found[index])) for index in sorted(found)]
    return data.take(setu.kept_rows(data.num_rows, refused)) if refused else data, refused
