"""Values that a row holds for a moment, while its unique one passes to another row."""

from __future__ import annotations

import re
from collections.abc import Sequence

from setu_sql.dialect import Session
from setu_sql.schema import Column
from setu_sql.sink.plan import is_plain_text

PLACE = "_setu_place"
_NUMBER = re.compile(r"(?i)((tiny|small|medium|big)?int(eger)?|numeric|decimal|number)\b")


def placeholder(session: Session, column: Column, tables: Sequence[str]) -> str:
    """A value of its own for each row `s`; empty if there is none for this type."""
    name, place = map(session.dialect.quote, (column.name, PLACE))
    if column.nullable:
        return "NULL"
    if is_plain_text(column):
        return f"-s.{place}"
    if not _NUMBER.match(column.plain_type):
        return ""
    tops = (session.run(f"SELECT MAX({name}) FROM {t}") for t in tables)
    return f"{max(int(top or 0) for [(top,)] in tops) + 1} + s.{place}"
