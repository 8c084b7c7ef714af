"""Finding sampled rows in a table again, and judging the table by them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Literal

import pyarrow as pa

import setu
from setu_sql.dialect import Dialect, Session
from setu_sql.schema import Column, Table, match
from setu_sql.sink.layout import VALID_FROM, VALID_TO, TargetLayout
from setu_sql.sink.plan import is_plain_text
from setu_sql.sink.samples.model import Address, Found, SampleSet, Term, Value

_MODULUS, _HASH_DIGITS = 32749, 8
_LONGEST_KEY = 1000
_MOST_COLUMNS = 700
"""With one more for each sample, a select list that every database takes."""


def empty_samples(dialect: Dialect, layout: TargetLayout, table: Table) -> SampleSet:
    """A set with no samples yet. Its locator is empty if no column can find a row."""
    target, schema = layout.target, layout.target.stream.schema
    names = [field.name for field in layout.fields]
    matched = {name: c for name, c in match(names, table)[0].items() if not c.computed}
    if target.stream.key:
        terms = [_term(matched[name], "value") for name in target.stream.key if name in matched]
    else:
        terms = _without_key(dialect, schema, target.recency, matched)
    valid_to = matched.pop(VALID_TO.name, None) if target.mode == "scd2" else None
    covered = sorted(matched.values(), key=lambda column: column.name != VALID_FROM.name)
    columns = tuple((c.name, c.type) for c in covered[:_MOST_COLUMNS] if layout.is_keyed)
    return SampleSet(tuple(terms), layout.is_keyed, valid_to.name if valid_to else None, columns)


def _without_key(
    dialect: Dialect, schema: pa.Schema, cursor: str | None, matched: Mapping[str, Column]
) -> list[Term]:
    terms = [_term(matched[cursor], "value")] if cursor and cursor in matched else []
    others = [(f, matched[f.name]) for f in schema if f.name in matched and f.name != cursor]
    numbers = (c for f, c in others if pa.types.is_integer(f.type) and _holds_integers(c))
    terms += [_term(column, "remainder") for column in numbers][:4]
    texts = [c for _, c in others if is_plain_text(c) or c.type.lower().startswith("uuid")]
    # The last ones too, as a log of changes has its position there.
    chosen = dict.fromkeys([*texts[:2], *texts[-2:]] if dialect.sha256("") else ())
    return terms + [_term(column, "hash") for column in chosen]


def _holds_integers(column: Column) -> bool:
    type = column.plain_type.lower()
    whole = type.startswith("number") and type.endswith(",0)")
    return whole or type.removeprefix("u").startswith(("int", "bigint", "smallint", "mediumint"))


def _term(column: Column, by: Literal["value", "remainder", "hash"]) -> Term:
    return Term(column.name, column.type, by)


def addresses(sampled: SampleSet, rows: pa.RecordBatch) -> list[Address | None]:
    """Of prepared rows. None where a row could not be found again."""
    columns = [[_value(t, each) for each in _plain(rows[t.name])] for t in sampled.locator]
    enough = all if sampled.keyed else any
    return [at if enough(v is not None for v in at) else None for at in zip(*columns, strict=True)]


def _plain(array: pa.Array) -> list[object]:
    kind, types = array.type, pa.types
    if types.is_integer(kind) or types.is_floating(kind) or kind in (pa.string(), pa.binary()):
        return list(array.to_pylist())
    if types.is_nested(kind) or types.is_duration(kind) or types.is_interval(kind):
        return [None] * len(array)
    return [None] * len(array) if setu.is_bytes(kind) else list(setu.to_text(array).to_pylist())


def _value(term: Term, value: object) -> Value:
    if isinstance(value, float) and abs(value) < 2**24 and value.is_integer():
        value = int(value)
    if term.by == "remainder":
        if not isinstance(value, int):
            return None
        return abs(value) % _MODULUS * (-1 if value < 0 else 1)  # as in SQL
    if term.by == "hash":
        text = isinstance(value, str)
        return f"t{sha256(str(value).encode()).hexdigest()[:_HASH_DIGITS]}" if text else None
    if isinstance(value, str) and len(value) <= _LONGEST_KEY and "\0" not in value:
        return f"t{value}"
    if isinstance(value, bytes) and len(value) <= _LONGEST_KEY:
        return f"x{value.hex()}"
    return value if isinstance(value, int) else None


@dataclass(frozen=True)
class SampleFinder:
    session: Session
    table: Table

    def loss(self, sampled: SampleSet, layout: TargetLayout) -> str | None:
        if not self.fits(sampled):
            return None
        if layout.target.replace and sampled.rows is not None and sampled.rows != self._count():
            return "has other rows than those that replaced its old ones"
        now = {column.name: column for column in self.table.columns}
        fields = {f.name.casefold(): f for f in layout.fields}
        for name, type in sampled.columns:
            field, column = fields.get(name.casefold()), now.get(name)
            if field is None or (column and column.type == type):
                continue
            widened = column and self.table.managed and self.dialect.wider_type(column, field)
            if column is None or widened == type:
                return f"no longer has the column {name} as it was written"
        comparable = self.is_comparable(sampled)
        plain = sampled if comparable else replace(sampled, columns=())
        if not sampled.keyed:  # nothing changes appended rows, so the latest tell all
            sampled = replace(sampled, commits=sampled.commits[:1])
        found = self.read(plain, sampled.addresses)
        is_cursor = layout.target.recency in [term.name for term in sampled.locator[:1]]
        if not sampled.keyed and sampled.lacks_highest(found, is_cursor):
            found = self._present(sampled, sampled.addresses)
        repeated = {s.at: s.copies for c in sampled.commits for s in c.samples if s.copies > 1}
        short = {at for at, n in self.counts(sampled, list(repeated)).items() if n < repeated[at]}
        found = {at: digest for at, digest in found.items() if at not in short}
        if sampled.lacks_highest(found, is_cursor):
            return "lacks the newest rows that were written to it"
        return sampled.loss(found, comparable)

    def was_emptied(self, layout: TargetLayout, request: setu.FinalizeRequest) -> bool:
        """During the load. Its rows are counted only if nothing cheaper rules that out."""
        rows, first = request.min_rows, request.first_row
        if not rows or (first is not None and self._has_key(layout, first)):
            return False
        if self.dialect.never_emptied(self.session, self.table):
            return False
        return self._count(self.dialect.first_rows(rows)) < rows

    def _has_key(self, layout: TargetLayout, row: pa.RecordBatch) -> bool:
        sampled, key = empty_samples(self.dialect, layout, self.table), layout.target.stream.key
        matched, arrays = match(list(key), self.table)[0], {}
        names = [column.name for column in matched.values()]
        if not (layout.target.unique and sampled.locator and self.table.is_indexed(names)):
            return False
        for name, column in matched.items():
            arrays[column.name], _ = self.dialect.prepare(row.field(name), row[name], column)
        wanted = [at for at in addresses(sampled, pa.RecordBatch.from_pydict(arrays)) if at]
        return bool(self._present(sampled, wanted))

    def _count(self, limit: str = "") -> int:
        some = f"SELECT 1 AS n FROM {self.session.rows_of(self.table)} {limit}"
        return int(self.session.run(f"SELECT COUNT(*) FROM ({some}) f")[0][0])

    def fits(self, sampled: SampleSet) -> bool:
        """Whether the table still has the columns that find the samples."""
        types = {column.name: column.type for column in self.table.columns}
        located = all(types.get(term.name) == term.type for term in sampled.locator)
        return located and sampled.valid_to in (None, *types)

    def is_comparable(self, sampled: SampleSet) -> bool:
        return {(column.name, column.type) for column in self.table.columns} >= {*sampled.columns}

    def read(self, sampled: SampleSet, wanted: Sequence[Address], hint: str = "") -> Found:
        """Of appended rows it may give only some, since one is enough."""
        if not wanted:
            return {}
        if sampled.columns:
            return self._digests(sampled, wanted)
        key = [term.name for term in sampled.locator if term.by == "value"]
        if not (sampled.keyed or (key and self.table.is_indexed(key))):
            tail = self.dialect.last_rows_filter(self.session, self.table)
            if tail and (found := self._present(sampled, wanted, hint, tail)):
                return found
        return self._present(sampled, wanted, hint)

    def _present(
        self, sampled: SampleSet, wanted: Sequence[Address], hint: str = "", within: str = "1 = 1"
    ) -> Found:
        return {at: "" for at, n in self.counts(sampled, wanted, hint, within).items() if n}

    def counts(
        self, sampled: SampleSet, wanted: Sequence[Address], hint: str = "", within: str = "1 = 1"
    ) -> dict[Address, int]:
        if not wanted:
            return {}
        flags, where = self._search(sampled, wanted)
        [row] = self.session.run(
            f"SELECT {', '.join(f'SUM({flag})' for flag in flags)}"
            f" FROM {self.session.rows_of(self.table)}{hint} WHERE {within} AND {where}"
        )
        return {at: int(count or 0) for at, count in zip(wanted, row, strict=True)}

    def _digests(self, sampled: SampleSet, wanted: Sequence[Address]) -> Found:
        flags, where = self._search(sampled, wanted)
        columns, quote = self._columns, self.dialect.quote
        shown = [self.dialect.digest(quote(n), columns[n]) for n, _ in sampled.columns]
        rows = defaultdict(list)
        for row in self.session.run(
            f"SELECT {', '.join([*flags, *shown])} FROM {self.session.rows_of(self.table)}"
            f" WHERE {where}"
        ):
            for at in (at for at, flag in zip(wanted, row, strict=False) if flag):
                rows[at].append(repr(tuple(row)[len(flags) :]))
        return {at: sha256("".join(sorted(r)).encode()).hexdigest()[:16] for at, r in rows.items()}

    def _search(self, sampled: SampleSet, wanted: Sequence[Address]) -> tuple[list[str], str]:
        """For each address an expression that is 1 in its rows, and a condition for them all."""
        each, columns = [], self._columns
        for at in wanted:
            pairs = zip(sampled.locator, at, strict=True)
            terms = [self._equals(t, columns[t.name], v) for t, v in pairs if v is not None]
            each.append(f"({' AND '.join(terms)})")
        where = f"({' OR '.join(each)})"
        if sampled.valid_to:
            where += f" AND {self.dialect.quote(sampled.valid_to)} IS NULL"
        return [f"CASE WHEN {condition} THEN 1 ELSE 0 END" for condition in each], where

    def _equals(self, term: Term, column: Column, value: int | str) -> str:
        dialect = self.dialect
        name = dialect.quote(term.name)
        if term.by == "remainder":
            return f"{dialect.remainder(name, _MODULUS)} = {int(value)}"
        if isinstance(value, int):
            return f"{name} = {value:d}"
        if term.by == "hash":
            digits = f"SUBSTR({dialect.sha256(name)}, 1, {_HASH_DIGITS})"
            return f"{digits} = {dialect.literal(value[1:])}"
        if value.startswith("x"):
            return f"{name} = {dialect.binary_literal(bytes.fromhex(value[1:]).hex())}"
        return f"{name} = {dialect.typed_literal(dialect.literal(value[1:]), column)}"

    @property
    def dialect(self) -> Dialect:
        return self.session.dialect

    @property
    def _columns(self) -> dict[str, Column]:
        return {column.name: column for column in self.table.columns}
