"""Rejecting the rows with a text that is not UTF-8, from a database that does not check."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.reads import Fetched


def without_undecodable(fetched: Fetched, key: Sequence[str]) -> Fetched:
    """For data whose string arrays may hold any bytes.

    A reject has such a value under another name, so that no replay takes its escapes for the text.
    """
    data, faults = fetched.data, defaultdict[int, dict[str, str]](dict)
    for place, (field, array) in enumerate(zip(data.schema, data.columns, strict=True)):
        if array.type == pa.string() and not _is_valid(array):
            texts = []
            for row, value in enumerate(array.view(pa.binary()).to_pylist()):
                try:
                    texts.append(None if value is None else value.decode())
                except UnicodeDecodeError:
                    texts.append(None)
                    faults[row][field.name] = value.decode(errors="backslashreplace")
            data = data.set_column(place, field, pa.array(texts, pa.string()))
    if not faults:
        return fetched
    places = pa.array(sorted(faults), pa.int64())
    rejected = tuple(
        setu.Rejected(
            {name: value for name, value in row.items() if name not in faults[at]}
            | {f"{name} (escaped)": text for name, text in faults[at].items()},
            tuple(f"{name}: the text is not valid UTF-8" for name in faults[at]),
        )
        for at, row in zip(sorted(faults), setu.text_rows(data.take(places)), strict=True)
    )
    last = fetched.last or [setu.to_text(data[name][-1:])[0].as_py() for name in key]
    kept = pc.invert(pc.is_in(pa.arange(0, data.num_rows), places))
    return Fetched(data.filter(kept), last, rejected=rejected)


def _is_valid(array: pa.Array) -> bool:
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
