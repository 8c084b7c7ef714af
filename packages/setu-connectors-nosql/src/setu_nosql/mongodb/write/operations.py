"""One write to a collection, and the reasons for which a server refuses it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from bson.raw_bson import RawBSONDocument
from pymongo import UpdateOne
from pymongo.errors import OperationFailure

from setu_nosql.mongodb.write.documents import Document

DUPLICATE = 11000
REFUSALS = {
    DUPLICATE: "a document with this key is already there",
    121: "the collection's validator refuses the document",
    **dict.fromkeys((2, 52, 53, 66), "MongoDB takes no such _id or field name"),
    15: "the document is nested too deeply",
    **dict.fromkeys((10334, 17419), "the document is too large"),
    **dict.fromkeys((171, 16755, 16766, 17261, 17262, 13026, 13027), "an index cannot hold it"),
}


class Write(NamedTuple):
    """One operation for the batch's row `row`. A row's operations lie side by side.

    An insert has only `new`, and a delete only `old`. An update's `new` has what it sets.
    """

    row: int
    operation: Any
    new: RawBSONDocument | None = None
    old: Document | None = None
    undoable: bool = False
    """It cannot be repeated, so it is taken back if its checkpoint never comes."""

    @property
    def partial(self) -> bool:
        return isinstance(self.operation, UpdateOne)


class WriteError(NamedTuple):
    reason: str
    duplicate_of: Mapping[str, Any] | None


def write_error(error: Mapping[str, Any]) -> WriteError:
    """The server's own message quotes the values, which a reason must not."""
    if error["code"] not in REFUSALS:
        raise OperationFailure(error["errmsg"], error["code"], dict(error)) from None
    fields = ", ".join(error.get("keyPattern") or _unsatisfied(error.get("errInfo")))
    reason = REFUSALS[error["code"]]
    return WriteError(f"{fields}: {reason}" if fields else reason, error.get("keyValue"))


def _unsatisfied(detail: Any) -> list[str]:
    """The fields that a validator's explanation names."""
    if isinstance(detail, list):
        return [name for each in detail for name in _unsatisfied(each)]
    if not isinstance(detail, Mapping):
        return []
    if "propertyName" in detail:
        return [detail["propertyName"]]
    inner = (
        detail.get(name)
        for name in ("details", "schemaRulesNotSatisfied", "propertiesNotSatisfied")
    )
    return [*detail.get("missingProperties", ()), *_unsatisfied(list(inner))]
