"""One table for files that spell their headers, and type their values, each in its own way."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

import pyarrow as pa

import setu
from setu_files.drop.arrival import Arrival, Sheet
from setu_files.read.decisions import is_plain_text, wider
from setu_files.sources import DropConfig


@lru_cache(maxsize=1 << 16)
def header_key(header: str) -> str:
    """A header without its case, spaces and punctuation. Units such as % and € still count."""
    text = unicodedata.normalize("NFKC", header).casefold()
    marks = (" " if unicodedata.category(c)[0] in "PZC" and c != "%" else c for c in text)
    # q1_1 is not q11.
    return re.sub(r"(?<=\d) +(?=\d)", "_", "".join(marks)).replace(" ", "") or header


class Columns:
    """Those that earlier files have shown keep their spelling, and their type if it is not text."""

    def __init__(self, config: DropConfig, known: pa.Schema) -> None:
        self.fields = {field.name: field for field in known}
        self._aliases = {header_key(alias): name for alias, name in config.aliases.items()}
        self._types = {self.key(name): kind for name, kind in config.types.items()}
        self._other_type = config.types.get("*")
        self._own = [name for name in (config.file_column, config.modified_column) if name]
        self._spellings = {header_key(name): name for name in reversed(self.fields)}

    def key(self, header: str) -> str:
        return header_key(self._aliases.get(header_key(header), header))

    def declared(self, header: str) -> str | None:
        return self._types.get(self.key(header), self._other_type)

    def names(self, headers: Sequence[str]) -> list[str]:
        """The table's name for each of one file's headers. Those it tells apart stay apart."""
        repeats, names = Counter(map(self.key, headers)), []
        for header in headers:
            name, key = self._aliases.get(header_key(header), header), self.key(header)
            alone = repeats[key] == 1 and name not in self.fields
            names.append(self._spellings.setdefault(key, name) if alone else name)
        return names

    def admit(self, arrivals: Sequence[Arrival]) -> dict[Arrival, str]:
        """Widen the table for these files. Returns those that do not belong in it, and why."""
        sheets = [(arrival, sheet) for arrival in arrivals for sheet in arrival.sheets]
        usual = set(map(self.key, self.fields)) or self._usual([sheet for _, sheet in sheets])
        refused = {a: why for a, sheet in sheets if (why := self._misfit(sheet, usual))}
        found: defaultdict[str, list[tuple[Arrival, Sheet, str]]] = defaultdict(list)
        for arrival, sheet in (pair for pair in sheets if pair[0] not in refused):
            headers = sheet.table.schema.names
            for header, name in zip(headers, self.names(headers), strict=True):
                found[name].append((arrival, sheet, header))
        for name, places in found.items():
            refused |= self._conflicts(name, [p for p in places if p[2] not in p[1].table.blank])
        for name, places in found.items():
            if kept := [
                (sheet, header) for arrival, sheet, header in places if arrival not in refused
            ]:
                self.fields[name] = self._widened(name, kept)
        return refused

    def _usual(self, sheets: Sequence[Sheet]) -> set[str]:
        """The keys of the sheet that has most in common with the others."""
        keys = [set(map(self.key, sheet.table.schema.names)) for sheet in sheets]
        counts = Counter(key for each in keys for key in each)
        return max(
            keys, key=lambda each: (max(map(counts.__getitem__, each)), len(each)), default=set()
        )

    def _misfit(self, sheet: Sheet, usual: set[str]) -> str | None:
        headers, label = sheet.table.schema.names, sheet.content.label
        if usual.isdisjoint(map(self.key, headers)):
            remedy = (
                "choose a sheet with the option sheet"
                if sheet.content.sheet
                else "check its header"
            )
            return f"{label}: has none of the other files' columns; {remedy}, or give aliases"
        counts = Counter(name.casefold() for name in (*self.names(headers), *self._own))
        twice = next((name for name, count in counts.items() if count > 1), None)
        return twice and f"{label}: two columns would be named {twice!r}; rename one"

    def _conflicts(
        self, name: str, places: Sequence[tuple[Arrival, Sheet, str]]
    ) -> dict[Arrival, str]:
        """One odd file must not turn a column of numbers or dates into text."""
        votes = Counter(
            sheet.table.schema.field(header).with_name(name).with_nullable(True)
            for _, sheet, header in places
            if header not in sheet.table.doubts and header not in sheet.table.otherwise
        )
        ranked = sorted(votes, key=lambda field: (-votes[field], is_plain_text(field)))
        usual, refused = self.fields.get(name) or next(iter(ranked), None), {}
        if usual is None or is_plain_text(usual) or self.declared(name):
            return {}
        for arrival, sheet, header in places:
            if word := sheet.table.otherwise.get(header) or arrival.time_type(sheet, header, usual):
                arrival.retype(sheet, {header: word})
            own, doubt = sheet.table.schema.field(header), sheet.table.doubts.get(header)
            # Whole numbers are the same as text, and are often the first of a column of codes.
            codes = pa.types.is_integer(usual.type) and is_plain_text(own) and not doubt
            codes = codes and arrival.has_digits(sheet, header)  # N/A or TBD alone is no code
            if is_plain_text(wider(usual, own)) and not codes:
                refused[arrival] = _conflict(sheet, name, usual, doubt or "")
        return refused

    def _widened(self, name: str, places: Iterable[tuple[Sheet, str]]) -> pa.Field:
        field, blank = self.fields.get(name), None
        for sheet, header in places:
            own = sheet.table.schema.field(header).with_name(name).with_nullable(True)
            if header in sheet.table.blank:
                blank = own
            else:
                field = own if field is None else wider(field, own)
        return field or blank


def _conflict(sheet: Sheet, name: str, usual: pa.Field, doubt: str) -> str:
    """It quotes no value, since the column may be a sensitive one."""
    option = [*re.findall("date_format|decimal_mark|null_words", doubt), "types"][0]
    kind = setu.logical_type(usual) or setu.type_name(usual.type)
    return (
        f"{sheet.content.label}: {name} is {kind} in the other files, but not certainly so here "
        f"(`setu discover` on this file says why); mend it, or give {option}"
    )
