"""What a drop folder has delivered, as entries of the copy's checkpoint.

Records are only added, to the last of some numbered entries, so a commit does not grow with them.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pyarrow as pa

import setu

_COLUMNS, _VERSION, _RECORDS_PER_ENTRY = "columns", 1, 250


class Record(NamedTuple):
    """A content has a record for each name and version under which it was seen."""

    digest: str
    name: str
    version: str
    size: int
    modified: float
    extends: str | None
    """The digest of an earlier content that this one begins with."""


class Ledger:
    def __init__(self, entries: Mapping[str, bytes]) -> None:
        self.entries = entries
        self._pages = [_decode(entries[name]) for name in sorted(entries.keys() - {_COLUMNS})]
        records = [record for page in self._pages for record in page]
        self.contents: dict[str, Record] = {}
        """The first record of each, in the order of loading."""
        self.latest: dict[str, Record] = {}
        self.places: dict[str, int] = {}
        """The order in which contents replace each other's rows."""
        for place, record in enumerate(records):
            if record.digest not in self.contents or self.is_return(record):
                self.places[record.digest] = place
            self.contents.setdefault(record.digest, record)
            self.latest[record.name] = record
        self.versions = {(record.name, record.version): record for record in records}
        stored = entries.get(_COLUMNS)
        self.columns = pa.ipc.read_schema(pa.py_buffer(stored)) if stored else pa.schema([])

    def changes(
        self, added: Iterable[Record], columns: pa.Schema, anew: bool
    ) -> dict[str, bytes | None]:
        """The entries to store. With `anew`, the `added` records are all that is left."""
        first = 0 if anew else max(len(self._pages) - 1, 0)
        records = [*(() if anew or not self._pages else self._pages[-1]), *added]
        entries: dict[str, bytes | None] = dict.fromkeys(self.entries if anew else ())
        entries[_COLUMNS] = columns.serialize().to_pybytes()
        for number, start in enumerate(range(0, len(records), _RECORDS_PER_ENTRY), first):
            page = {"version": _VERSION, "files": records[start : start + _RECORDS_PER_ENTRY]}
            entries[f"{number:08}"] = json.dumps(page, separators=(",", ":")).encode()
        return {name: new for name, new in entries.items() if new != self.entries.get(name)}

    def is_return(self, record: Record) -> bool:
        """Whether its file has gone back to a loaded content, as when a change is undone."""
        last = self.latest.get(record.name)
        known = last is not None and record.digest in self.contents
        return known and record.digest not in self.ancestors(last and last.digest)

    def ancestors(self, digest: str | None) -> Iterable[str]:
        """This content, and those that it has grown from."""
        while digest:
            yield digest
            digest = record.extends if (record := self.contents.get(digest)) else None


def _decode(entry: bytes) -> list[Record]:
    page = json.loads(entry)
    if page["version"] != _VERSION:
        raise setu.FatalError("a newer Setu listed the files that were loaded; upgrade this one")
    return [Record(*each) for each in page["files"]]
