"""The columns and child tables of a shape, and their names.

A child table travels as a column: a list of structs, which are flat but for further such lists.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_operators.nested.shape import Found, Node, Path, dotted

SEPARATOR, VALUE = "__", "value"
MAX_COLUMNS, MAX_TABLES = 1000, 200
_MOST_BYTES = 63  # in Postgres, which takes the shortest names
_PATH, _TABLE = b"setu:path", b"setu:table"


@dataclass(frozen=True)
class Column:
    """With `columns`, it is a child table."""

    path: Path
    field: pa.Field
    columns: Sequence[Column] | None = None


def shortened(name: str) -> str:
    """A name that every database keeps whole. Its end tells it from others that begin alike."""
    encoded = name.encode()
    if len(encoded) <= _MOST_BYTES:
        return name
    start = encoded[: _MOST_BYTES - 9].decode(errors="ignore")
    return f"{start}_{hashlib.sha256(encoded).hexdigest()[:8]}"


def path_of(field: pa.Field) -> Path | None:
    """Where a column's values were, if it was made from a nested value."""
    written = (field.metadata or {}).get(_PATH)
    return None if written is None else tuple(json.loads(written))


def with_path(field: pa.Field, path: Path) -> pa.Field:
    return field.with_metadata({**(field.metadata or {}), _PATH: json.dumps(path)})


def table_suffix(field: pa.Field) -> str | None:
    """What a child table adds to its parent's name; None for any other column."""
    written = (field.metadata or {}).get(_TABLE)
    return None if written is None or not pa.types.is_list(field.type) else str(written.decode())


def too_wide(path: Path) -> setu.ConfigError:
    return setu.ConfigError(
        f"{dotted(path)} would make more than {MAX_COLUMNS:,} columns; if its keys are data, "
        f"give --keep-json {dotted(path)}"
    )


def lay_out(
    path: Path, node: Node, spell: Callable[[str], str], words: tuple[str, ...]
) -> Iterator[Column]:
    """`words` make the name so far, within the table that the columns are for."""
    name = SEPARATOR.join(words) if words else VALUE
    if node.scalar is not None:
        yield Column(path, with_path(node.scalar.with_name(shortened(name)), path))
    for key, member in node.members.items():
        yield from lay_out((*path, key), member, spell, (*words, spell(key) or "_"))
    if node.items:
        columns = list(lay_out((*path, None), node.items, spell, ()))
        kind = pa.list_(pa.struct(column.field for column in columns))
        table = pa.field(f"{name}[]", kind, metadata={_TABLE: name})
        yield Column(path, with_path(table, path), columns)


def dotted_paths(columns: Sequence[Column]) -> Iterator[str]:
    for column in columns:
        yield from (dotted(column.path[:end]) for end in range(1, len(column.path) + 1))
        yield from dotted_paths(column.columns or ())


def problems(columns: Sequence[Column], others: Sequence[str]) -> Iterator[str]:
    """`others` are the table's columns that were never nested."""
    yield from _column_problems(columns, others)
    tables: dict[str, Path] = {}
    for name, column in _tables(columns, ()):
        if (other := tables.setdefault(name.casefold(), column.path)) != column.path:
            yield _clash(other, column.path, f"the table ...{SEPARATOR}{name}")
    if len(tables) > MAX_TABLES:
        yield (
            f"the lists would make more than {MAX_TABLES} tables; keep some as JSON with "
            "--keep-json PATH, or give --max-depth"
        )


def _tables(columns: Sequence[Column], above: tuple[str, ...]) -> Iterator[tuple[str, Column]]:
    for column in columns:
        if column.columns is not None:
            words = (*above, str(table_suffix(column.field)))
            yield SEPARATOR.join(words), column
            yield from _tables(column.columns, words)


def _column_problems(columns: Sequence[Column], others: Sequence[str]) -> Iterator[str]:
    """Letter case does not count, since it does not in most databases."""
    first: dict[str, Path] = {name.casefold(): (name,) for name in others}
    for column in columns:
        name = column.field.name
        if (other := first.setdefault(name.casefold(), column.path)) != column.path:
            if column.columns is None or other[:1] == (name,):
                yield _clash(other, column.path, f"the column {name}")
        elif column.columns is not None:
            yield from _column_problems(column.columns, ())
    if len(first) > MAX_COLUMNS + len(others):
        roots = [column.path[: len(columns[0].path) - 1] or column.path[:1] for column in columns]
        yield str(too_wide(max(set(roots), key=roots.count)))


def _clash(one: Path, two: Path, what: str) -> str:
    def shown(path: Path) -> str:
        return "".join("[]" if step is None else f".{step}" for step in path)[1:]

    holder = dotted(max(one, two, key=len)[:-1]) or str(two[0])
    return (
        f"{shown(one)} and {shown(two)} would both be {what}; give --keep-json {holder}, "
        "or rename a column in a select step"
    )


def assemble(columns: Sequence[Column], found: Found, rows: int) -> list[pa.Array]:
    """An array for each column. An empty list is NULL."""
    arrays = []
    for column in columns:
        kind = column.field.type
        if column.columns is None:
            values = found.values.get(column.path)
            arrays.append(pa.nulls(rows, kind) if values is None else _exactly(values, kind))
        elif (lengths := found.lengths.get(column.path)) is None:
            arrays.append(pa.nulls(rows, kind))
        else:
            lengths = lengths.fill_null(0).cast(pa.int32())
            offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
            count = offsets[-1].as_py()
            items = struct_of(assemble(column.columns, found, count), kind.value_type, count)
            empty = pc.equal(lengths, 0)
            arrays.append(pa.ListArray.from_arrays(offsets, items, kind, mask=empty))
    return arrays


def struct_of(arrays: Sequence[pa.Array], kind: pa.StructType, rows: int) -> pa.Array:
    """With no members too."""
    return pa.Array.from_buffers(kind, rows, [None], children=arrays)


def _exactly(values: pa.Array, kind: pa.DataType) -> pa.Array:
    fitted, misfits = setu.fit(values, kind)
    if misfits:
        raise setu.FatalError(f"a nested value does not fit {setu.type_name(kind)}")
    return fitted
