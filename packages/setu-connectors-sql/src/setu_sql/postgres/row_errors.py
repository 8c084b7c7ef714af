"""Trying rows one at a time inside the server, where a try costs no round trip and no plan."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from setu_sql.dialect import Session
from setu_sql.postgres.copy_in import ROW_FAULTS, describe_error
from setu_sql.postgres.types import TEXTS, split
from setu_sql.schema import Column, Table
from setu_sql.writes import DataError

_LOOP = """
DECLARE
    _setu_place int8; _setu_texts text[] := {texts}; _setu_errors json[] := '{{}}';
    _setu_column text; _setu_constraint text;
BEGIN
    FOREACH _setu_place IN ARRAY '{{{places}}}'::int8[] LOOP
        BEGIN
            {statements};
        EXCEPTION WHEN OTHERS THEN
            IF SQLSTATE !~ '^({faults})' THEN RAISE; END IF;
            GET STACKED DIAGNOSTICS _setu_column = COLUMN_NAME, _setu_constraint = CONSTRAINT_NAME;
            _setu_errors := _setu_errors || pg_catalog.json_build_array(
                _setu_place, SQLSTATE, SQLERRM, _setu_column, _setu_constraint);
        END;
    END LOOP;
    PERFORM pg_catalog.set_config('setu.refused', pg_catalog.to_json(_setu_errors)::text, true);
END
"""


def try_each_row(
    session: Session,
    table: Table,
    numbers: Sequence[int],
    statements: Callable[[str], Sequence[str]],
) -> dict[int, DataError]:
    errors = _loop(session, numbers, "; ".join(statements("_setu_place")), ROW_FAULTS)
    return {place: describe_error(table, *rest) for place, *rest in errors}


def unparsable_rows(
    session: Session, columns: Sequence[Column], arrays: Sequence[pa.Array]
) -> dict[int, str]:
    found: dict[int, str] = {}
    for column, array in zip(columns, arrays, strict=True):
        if array.type != pa.string():
            continue
        nul = pc.match_substring(array, "\0")
        for index in pc.indices_nonzero(nul).to_pylist():
            found.setdefault(
                index, f'{column.name}: invalid byte sequence for encoding "UTF8": 0x00'
            )
        if split(column.plain_type)[0] not in TEXTS:
            texts = pc.if_else(nul, None, array).to_pylist()
            cast = f"PERFORM _setu_texts[_setu_place + 1]::{column.plain_type}"
            faults = (*ROW_FAULTS, "42", "0A", "54")
            for index, _, message, *_ in _loop(session, range(len(texts)), cast, faults, texts):
                found.setdefault(index, f"{column.name}: {message}")
    return found


def _loop(
    session: Session,
    places: Sequence[int],
    statements: str,
    faults: Sequence[str],
    texts: Sequence[str | None] = (),
) -> list[Any]:
    literal = session.dialect.literal
    quoted = ", ".join("NULL" if text is None else literal(text) for text in texts)
    body = _LOOP.format(
        texts=f"ARRAY[{quoted}]::text[]",
        places=",".join(map(str, places)),
        statements=statements,
        faults="|".join(faults),
    )
    session.run(f"DO {literal(body)}")
    return list(json.loads(session.run("SELECT pg_catalog.current_setting('setu.refused')")[0][0]))
