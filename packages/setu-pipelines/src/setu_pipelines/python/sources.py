"""The sources that stand for a caller's data: rows that are all in hand, or a function."""

from __future__ import annotations

import base64
import secrets
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_pipelines.documents.keys import PYTHON
from setu_pipelines.python.inputs import Inputs
from setu_pipelines.python.labels import function_label
from setu_pipelines.python.members import MemberTypes
from setu_pipelines.python.spool import Spool

_WESTMOST = timedelta(hours=12)
_MEMO_VERSION = 1


class PythonConfig(setu.Config):
    name: str


SPEC = setu.SourceSpec(
    kind=PYTHON,
    spi=1,
    display_name="Python",
    description="A frame, an iterable or a function that a program gives to setu.copy.",
    config=PythonConfig,
    create=lambda config: None,
    location="name",
    policies=("parts",),
)


class RowsSource:
    """It gives no positions, so a copy from it commits once: all of it lands, or none.

    `generation` tells an unfinished run whether these are the rows that it was copying.
    """

    def __init__(self, name: str, spool: Spool) -> None:
        self.name, self.spool = name, spool
        self.generation: str | None = None
        self.settings: str | None = None
        self.members: MemberTypes | None = None
        """Given if nested values are to be taken apart."""

    @property
    def schema(self) -> pa.Schema:
        return self.members.added_to(self.spool.schema) if self.members else self.spool.schema

    def test(self) -> None:
        pass

    def discover(self) -> Sequence[setu.Stream]:
        schema = self.schema
        stream = setu.Stream(
            self.name,
            schema,
            estimated_rows=self.spool.rows,
            inferred=frozenset(field.name for field in schema if field.type == pa.null()),
            generation=self.generation,
            settings=self.settings,
        )
        return [stream]

    def resolve(self, selectors: Sequence[str]) -> Sequence[setu.Stream]:
        return setu.select(self.discover(), selectors)

    def plan_parts(self, request: setu.ReadRequest) -> Sequence[setu.Position]:
        """One part, which can be read any number of times."""
        return [setu.Position(None)]

    def read(self, request: setu.ReadRequest) -> Iterator[setu.Batch]:
        return self.spool.read(request.batch_rows, request.batch_bytes)

    def close(self) -> None:
        """The spool is its maker's to close, since a call opens the source more than once."""


Fetch = Callable[[Any, Spool], None]
"""Calls the user's function with the watermark, and adds what it gives to the spool."""


class FunctionSource(RowsSource):
    """A run is planned before the function can be given its watermark.

    So the columns that it has shown are kept with the watermark, as the cursor's memo. With none,
    the function is asked for everything first.
    """

    def __init__(self, name: str, fetch: Fetch, function: Any = None, same: bool = False) -> None:
        """A watermark left by another `function` is not used, unless that is called the `same`."""
        super().__init__(name, Spool())
        self._fetch, self._function, self._same = fetch, function, same
        self._label = None if function is None or same else function_label(function)
        self._inputs = None if function is None else Inputs(function)
        self.changed: str | None = None
        """The variable of the function that differs from the last run's."""
        self._asked: list[Any] = []
        """The watermark that the spool's rows were fetched for, if they have been."""

    def begin(self, memo: Any, afresh: bool = False) -> None:
        if memo and memo["version"] > _MEMO_VERSION:
            raise setu.ConfigError("the watermark was saved by a newer Setu; upgrade to use it")
        known = memo or {}
        if self._inputs and not self._same:
            self.changed = self._inputs.differing(known.get("inputs", {}))
        # The runner only asks whether it is the same as before.
        self.settings = secrets.token_hex(4) if self.changed else known.get("settings", "first")
        if afresh or not memo:
            self._hold(None)
        if memo and not self.spool.rows:
            self.spool.close()
            self.spool = Spool(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(memo["columns"]))))

    def identify(self) -> setu.SystemId | None:
        return None if self._label is None else setu.SystemId(self._label)

    def cursor_candidates(self, stream: setu.Stream) -> Sequence[tuple[str, str]]:
        return []

    def horizon(self, stream: setu.Stream, window: setu.Window, memo: Any) -> setu.Horizon:
        before = stream.schema.field(window.column)
        self._hold(window.low)
        schema = self.schema
        if setu.is_text(schema.field(window.column).type) and not setu.is_text(before.type):
            raise setu.ConfigError(
                f"the cursor {window.column} was {setu.type_name(before.type)}, and the function "
                "now gives values of another kind; mend them, or add --full-refresh"
            )
        columns = base64.b64encode(schema.serialize()).decode()
        memo = {"version": _MEMO_VERSION, "columns": columns, "settings": self.settings}
        if self._inputs:
            memo["inputs"] = self._inputs.to_store(Inputs(self._function))
        return setu.Horizon(None, self._settled(before), self.spool.rows, memo, exact=True)

    def _settled(self, cursor: pa.Field) -> pa.Scalar | None:
        """A time in the future must not take the watermark past rows that are still to come."""
        kind = cursor.type
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            now = self._began
            now = now if getattr(kind, "tz", None) else (now - _WESTMOST).replace(tzinfo=None)
            return pa.scalar(now).cast(kind, safe=False)
        if setu.logical_type(cursor) == "decimal":
            kind = pa.decimal256(76, 28)
        batches = self.spool.read(1 << 16, 4 << 20)
        tops = [pc.max(_finite(setu.fit(each.data[cursor.name], kind)[0])) for each in batches]
        top = pc.max(pa.array(tops, kind))
        return top if top.is_valid else None

    def read(self, request: setu.ReadRequest) -> Iterator[setu.Batch]:
        self._hold(request.window.low if request.window else None)
        yield from super().read(request)

    def _hold(self, low: pa.Scalar | None) -> None:
        """Have the rows since `low` in the spool. A retry reads those that are there."""
        if low is not None and getattr(low.type, "unit", None) == "ns":  # a datetime has none
            low = pc.floor_temporal(low, unit="microsecond").cast(pa.timestamp("us", low.type.tz))
        since = None if low is None else low.as_py()
        if self._asked != [since]:
            self._asked, self._began = [], datetime.now(UTC)
            known = self.spool.schema
            self.spool.close()
            self.spool = Spool(known)
            self._fetch(since, self.spool)
            self._asked = [since]


def _finite(array: pa.Array) -> pa.Array:
    return array.filter(pc.is_finite(array)) if pa.types.is_floating(array.type) else array
