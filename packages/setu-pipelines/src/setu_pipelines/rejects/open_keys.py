"""Closing the rejects whose rows a later read brings again, changed or deleted."""

from __future__ import annotations

import re
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_pipelines.store import rejects
from setu_pipelines.store.database import Database

Key = tuple[str | None, ...]


class OpenRejectKeys:
    """The keys of one copy's open rejects.

    A reject closes when its row is read again, and need not wait for the commit: if that fails,
    the row is read once more, and either lands or is rejected anew. A line that did not parse
    has no key, so it closes only for the row that was written in it.
    """

    def __init__(
        self,
        database: Database,
        state_key: str,
        key: Sequence[str],
        *,
        except_run: str | None,
        cursor: pa.Field | None,
        whole_row: bool = False,
    ) -> None:
        """Where a key may repeat, a later row need not win: the rejects of the run `except_run`
        stay, and so do those with a higher `cursor`. If the key is the `whole_row`, a value that
        was hidden in a reject matches any."""
        self._whole_row, self._hidden = whole_row, {frozenset[str]()}
        self._database, self._state_key, self._key = database, state_key, key
        self._except_run, self._cursor = except_run, cursor
        self._ids: defaultdict[Key, list[int]] = defaultdict(list)
        self._lines: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
        """The lines that did not parse, under each of their fields."""
        self._first_values = pa.array([], pa.string())
        self._last, self._stale = 0, True
        self._lock = threading.Lock()

    def note_new(self) -> None:
        self._stale = self._stale or self._except_run is None

    def supersede(self, rows: pa.RecordBatch) -> None:
        with self._lock:
            if self._stale:
                self._load()
            if not len(self._first_values) or not set(self._key) <= set(rows.schema.names):
                return
            if not any(self._key[0] in hidden for hidden in self._hidden):
                rows = rows.filter(pc.is_in(setu.to_text(rows[self._key[0]]), self._first_values))
            met: defaultdict[Key, list[str | None]] = defaultdict(list)
            mended: list[int] = []
            for row in setu.text_rows(rows):
                lines = self._lines.get(row[self._key[0]] or "", ())
                mended += (id for id, line in lines if _is_written_in(line, row))
                for hidden in self._hidden:
                    key = tuple(setu.MASK if n in hidden else row[n] for n in self._key)
                    if key in self._ids:
                        met[key].append(row.get(self._cursor.name) if self._cursor else None)
            ids = [each for key in met for each in self._ids[key]]
        # The id of a reject that was withdrawn may have been given to another.
        found = rejects.with_ids(self._database, ids, flow=self._state_key, status="open")
        outdated = [r.id for r in found if self._loses(r, met.get(self._key_of(r) or (), []))]
        found = rejects.with_ids(self._database, mended, flow=self._state_key, status="open")
        if outdated := outdated + [each.id for each in found if each.raw]:
            rejects.mark(self._database, outdated, status="superseded")

    def _loses(self, reject: rejects.Reject, cursors: Sequence[str | None]) -> bool:
        if not (cursors and self._cursor):
            return bool(cursors)
        text = pa.array([reject.row.get(self._cursor.name), *cursors], pa.string())
        ranks = setu.fit(text, self._cursor.type)[0]
        return not ranks[0].is_valid or bool(pc.any(pc.less_equal(ranks[0], ranks[1:])).as_py())

    def _load(self) -> None:
        self._stale = False
        for chunk in rejects.in_chunks(
            self._database, self._last, flow=self._state_key, status="open"
        ):
            self._last = chunk[-1].id
            for each in chunk:
                if each.run_id == self._except_run:
                    continue
                if each.raw and (text := each.row.get("text")):
                    for field in set(re.split(r'[,;|\t"{}:]', text)):
                        self._lines[field.strip()].append((each.id, text))
                elif key := self._key_of(each):
                    self._ids[key].append(each.id)
                    if self._whole_row:
                        hidden = (name for name in self._key if each.row[name] == setu.MASK)
                        self._hidden.add(frozenset(hidden))
        self._first_values = pa.array({*(key[0] for key in self._ids), *self._lines}, pa.string())

    def _key_of(self, reject: rejects.Reject) -> Key | None:
        whole = not reject.raw and all(name in reject.row for name in self._key)
        return tuple(reject.row[name] for name in self._key) if whole else None


def _is_written_in(line: str, row: Mapping[str, str | None]) -> bool:
    """Whether the line starts with the row's values, but for quotes, delimiters and spaces."""
    values = "".join(filter(None, row.values()))
    return re.sub(r"\W", "", line).startswith(re.sub(r"\W", "", values))
