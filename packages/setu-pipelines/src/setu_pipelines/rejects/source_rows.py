"""The row to replay for each reject: the source's present one if found, else the stored one."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_pipelines.store.rejects import Reject

Row = Mapping[str, str | None]
Key = tuple[str | None, ...]

_UNPARSED = "they never were whole rows; mend the source and copy it again, or discard them"
_INCOMPLETE = "they lack masked or unread columns, and were not found in the source; give --key"
_UNREADABLE = "the source still cannot read them; mend them there, or change its options"
_CHANGED = "they have changed in the source, and may be newer in the target; give --key"
_LOGGED = "they have changed in the source; the next run brings their versions from the log"
_UNCONVERTED = "they must be read from the source again, and were not found there; give --key"


def find_rows(
    source: setu.ConfiguredSource,
    stream: setu.Stream,
    rejects: Sequence[Reject],
    *,
    key: Sequence[str],
    needed: Collection[str],
    hidden: Collection[str],
    cursor: str | None,
    mirrors: bool,
    upserts: bool,
    one_per_key: bool,
    logged: bool,
) -> tuple[dict[int, Row], list[int], Counter[str]]:
    """Rows by reject; the rejects that are superseded; and how many cannot be replayed, by reason.

    A row is superseded if it has left a source that the target `mirrors`, or if it is appended and
    has a new `cursor` value, so that the next run brings it. Where the target `upserts`, an older
    row must not land: with `one_per_key`, only the winner among the source's rows of a key does.
    A history that is `logged` takes a changed row only from the log, which has every version.
    """
    left = Counter(_UNPARSED for each in rejects if each.raw)
    whole = [each for each in rejects if not each.raw]
    # A step may also have hidden single values, for what was inside them.
    hidden = {*hidden, *(n for each in whole for n, text in each.row.items() if text == setu.MASK)}
    visible = [
        name
        for name in stream.schema.names
        if name not in hidden and all(name in each.row for each in whole)
    ]
    keyed = bool(key) and set(key) <= set(visible)
    risky = upserts and mirrors  # the stored row may be older than the target's, or deleted
    by = list(key) if keyed else visible if risky or set(needed) - set(visible) else []
    present, unreadable = _present(source, stream, by, whole) if by and whole else ({}, set())
    rows: dict[int, Row] = {}
    superseded = []
    for each in whole:
        own = tuple(each.row[name] for name in by)
        found = present.get(own, [])
        if own in unreadable and not found:
            left[_UNREADABLE] += 1
            continue
        if logged and not any(all(row.get(n) == each.row[n] for n in visible) for row in found):
            left[_LOGGED] += 1
            continue
        if len(found) > 1 and keyed and one_per_key:
            found = [_winner(found, stream, cursor)]
        elif len(found) > 1:
            found = [row for row in found if all(row.get(n) == each.row[n] for n in visible)]
            found = found[:1] if all(row == found[0] for row in found) else []
        elif keyed and mirrors and not found:
            superseded.append(each.id)
            continue
        if found and cursor and not upserts and found[0].get(cursor) != each.row.get(cursor):
            superseded.append(each.id)
        elif found:
            rows[each.id] = found[0]
        elif risky:
            left[_CHANGED] += 1
        elif each.stage == "read" and not _reads_one_way(each.row, stream.schema):
            left[_UNCONVERTED] += 1
        elif all(n in each.row and (n not in hidden or not each.row[n]) for n in needed):
            rows[each.id] = each.row
        else:
            left[_INCOMPLETE] += 1
    return rows, superseded, left


def _winner(rows: Sequence[Row], stream: setu.Stream, cursor: str | None) -> Row:
    """As in an upsert: the highest cursor, of which NULL is the lowest, and then the last row."""
    if cursor is None:
        return rows[-1]
    text = pa.array([row.get(cursor) for row in rows], pa.string())
    ranks = setu.fit(text, stream.schema.field(cursor).type)[0]
    highest = pc.indices_nonzero(pc.equal(ranks, pc.max(ranks)).fill_null(False)).to_pylist()
    return rows[highest[-1] if highest else -1]


def _reads_one_way(row: Row, schema: pa.Schema) -> bool:
    """A source keeps what it rejects in its own format, where 1.000 may be a thousand."""
    typed = (each for each in schema if not setu.is_text(each.type) or setu.logical_type(each))
    return all(re.fullmatch(r"-?\d*", row.get(each.name) or "") for each in typed)


def _present(
    source: setu.ConfiguredSource, stream: setu.Stream, by: Sequence[str], rejects: Sequence[Reject]
) -> tuple[dict[Key, list[Row]], set[Key]]:
    """One pass over the source: the rows that match a reject, and the keys that it rejects."""
    wanted = {tuple(each.row[name] for name in by) for each in rejects}
    wanted_values = [pa.array({key[n] for key in wanted}, pa.string()) for n in range(len(by))]
    found: dict[Key, list[Row]] = defaultdict(list)
    unreadable: set[Key] = set()
    for batch in source.plugin.read(setu.ReadRequest(stream=stream)):
        data = batch.data
        unreadable |= wanted & {tuple(map(each.row.get, by)) for each in batch.rejected}
        for name, values in zip(by, wanted_values, strict=True):
            if name in data.schema.names:
                data = data.filter(pc.is_in(setu.to_text(data[name]), values))
        for row in setu.text_rows(data):
            if (key := tuple(row.get(name) for name in by)) in wanted:
                found[key].append(row)
    return found, unreadable
