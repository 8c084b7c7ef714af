"""Prepared arrays into a table: LOAD DATA LOCAL, or INSERT where the server has turned that off.

LOAD DATA LOCAL cuts, rounds or skips what it cannot store, even in strict mode, and only warns. So
any warning is raised, and the caller undoes the load.
"""

from __future__ import annotations

import binascii
import json
import re
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pymysql

import setu
from setu_sql.dialect import Session
from setu_sql.mysql import protocol
from setu_sql.schema import Column, Table, TableName
from setu_sql.sink.keyed import ROW
from setu_sql.values import slices
from setu_sql.writes import DataError

_PIECE_BYTES = 1 << 19
"""The server takes in one piece while the next is encoded. As an INSERT, it fits in a packet."""
_TURNED_OFF = (1148, 3948, 4166)
_HARMLESS = (1287, 1592, 1681)  # about deprecated syntax and the binary log
_DUPLICATE = 1062
_AT_ROW = re.compile(r" at row (\d+)$")
_MARIADB_CHECK = re.compile(r"^CONSTRAINT `(?:_setu_\w+\.)?(.*)` failed for `.*")
_VERB = re.compile(r"^\w+ (/\*\+.*?\*/ )?")
# The classes 22 and 23 of SQLSTATE, which PyMySQL does not keep, and warnings of changed values.
_ROW_FAULTS = (
    *(_DUPLICATE, 1048, 1216, 1217, 1261, 1262, 1263, 1264, 1265, 1292, 1299, 1300, 1301),
    *(1364, 1365, 1366, 1367, 1406, 1416, 1451, 1452, 1526, 1644, 1690, 3037, 3140, 3141, 3157),
    *(3548, 3616, 3617, 3643, 3819, 3854, 3988, 4025, 4079, 6136, 6138),
)


class LoadWarningError(pymysql.DataError):
    """The server took the statement, and warned."""

    messages: Sequence[str] = ()
    """All the warnings of a LOAD DATA, which number its rows from 1."""


def load(
    session: Session, table: TableName, columns: Sequence[Column], arrays: Sequence[pa.Array]
) -> None:
    data = pa.RecordBatch.from_arrays(list(arrays), names=[str(n) for n in range(len(arrays))])
    try:
        _load_data(session, table, columns, data)
    except pymysql.OperationalError as error:
        if error.args[0] not in _TURNED_OFF:
            raise
        _insert(session, table, columns, data)


def _load_data(
    session: Session, table: TableName, columns: Sequence[Column], data: pa.RecordBatch
) -> None:
    names, conversions = [], []
    for place, (column, array) in enumerate(zip(columns, data.columns, strict=True)):
        name, variable = session.dialect.quote(column.name), f"@setu_{place}"
        if array.type == pa.binary():
            conversions.append(f"{name} = UNHEX({variable})")
        elif column.type.startswith("bit("):
            conversions.append(f"{name} = CAST({variable} AS UNSIGNED)")
        else:
            variable = name
        names.append(variable)
    sql = (
        f"LOAD DATA LOCAL INFILE 'setu' INTO TABLE {session.table(table)} CHARACTER SET utf8mb4"
        f" ({', '.join(names)}){' SET ' * bool(conversions)}{', '.join(conversions)}"
    )
    lines = (
        _joined(list(map(_field, p.columns)), "", "\t", "\n") for p in slices(data, _PIECE_BYTES)
    )
    _check(session, data.num_rows, *protocol.load_data(session.connection, sql, lines), whole=True)


def _insert(
    session: Session, table: TableName, columns: Sequence[Column], data: pa.RecordBatch
) -> None:
    names = session.dialect.names(column.name for column in columns)
    start = f"INSERT INTO {session.table(table)} ({names}) VALUES ".encode()
    for piece in slices(data, _PIECE_BYTES):
        tuples = _joined(list(map(_literal, piece.columns)), "(", ",", "),")
        with session.connection.cursor() as cursor:
            cursor.execute(start + tuples[:-1].to_pybytes())
            counts = cursor.rowcount, cursor.warning_count
        _check(session, piece.num_rows, *counts)


def _check(session: Session, sent: int, stored: int, warnings: int, whole: bool = False) -> None:
    if warnings:
        shown = session.run("SHOW WARNINGS LIMIT 256")
        if grave := [(code, message) for _, code, message in shown if code not in _HARMLESS]:
            error = LoadWarningError(*grave[0])
            error.messages = [message for _, message in grave if whole]
            raise error
        if len(shown) < warnings:
            raise LoadWarningError(0, "the server warned of more than it showed")
    if stored != sent:
        raise LoadWarningError(0, "the server skipped the row")


def _joined(values: list[pa.Array], before: str, between: str, after: str) -> pa.Buffer:
    """All the rows' text, end to end."""
    rows = pc.binary_join_element_wise(
        before, pc.binary_join_element_wise(*values, between), after, ""
    )
    return setu.text_bytes(rows)


def _field(array: pa.Array) -> pa.Array:
    return _text(array, {b"\\": "\\\\", b"\t": "\\t", b"\n": "\\n"}).fill_null("\\N")


def _literal(array: pa.Array) -> pa.Array:
    text = _text(array, {b"\\": "\\\\", b"'": "''"})
    if not pa.types.is_integer(array.type):
        text = pc.binary_join_element_wise(
            "x'" if array.type == pa.binary() else "'", text, "'", ""
        )
    return text.fill_null("NULL")


def _text(array: pa.Array, escapes: dict[bytes, str]) -> pa.Array:
    if array.type == pa.binary():
        return _hex(array)
    if array.type != pa.string():
        return array.cast(pa.string())
    content = setu.text_bytes(array).to_pybytes()
    for character, escape in escapes.items():
        if character in content:
            array = pc.replace_substring(array, character, escape)
    return array


def _hex(array: pa.Array) -> pa.Array:
    buffers = [None, array.buffers()[1]]
    offsets = pa.Array.from_buffers(pa.int32(), len(array) + 1, buffers, offset=array.offset)
    doubled = pc.multiply_checked(pc.subtract(offsets, offsets[0]), pa.scalar(2, pa.int32()))
    digits = pa.py_buffer(binascii.hexlify(setu.text_bytes(array)))
    text = pa.Array.from_buffers(pa.string(), len(array), [None, doubled.buffers()[1], digits])
    return pc.if_else(array.is_valid(), text, None)


def try_each_row(
    session: Session,
    table: Table,
    numbers: Sequence[int],
    statements: Callable[[str], Sequence[str]],
) -> dict[int, DataError] | None:
    """MySQL has no loops, but IGNORE shows at once if every row is refused for one reason."""
    errors: list[DataError | None] = []
    session.run("SAVEPOINT setu_probe")
    try:
        for sql in statements(session.dialect.quote(ROW)):
            if session.change(_VERB.sub(r"\g<0>IGNORE ", sql)):
                errors.append(None)
                break
            shown = session.run("SHOW WARNINGS")
            errors += (data_error(LoadWarningError(*w[1:]), table) for w in shown)
    except pymysql.Error as error:  # a trigger's SIGNAL, for one, cannot be ignored
        if data_error(error, table) is None:
            raise
        errors.append(None)
    session.run("ROLLBACK TO SAVEPOINT setu_probe")
    alike = len(errors) == len(numbers) and len(set(errors)) == 1
    return dict.fromkeys(numbers, errors[0]) if alike and errors[0] else None


def unparsable_rows(
    session: Session, columns: Sequence[Column], arrays: Sequence[pa.Array]
) -> dict[int, str]:
    """Bad JSON is an error, and not a warning, so a load names only the first such row."""
    reasons = {}
    for column, array in zip(columns, arrays, strict=True):
        for index, text in enumerate(array.to_pylist() if column.type == "json" else ()):
            try:
                json.loads("null" if text is None else text, parse_int=str)
            except json.JSONDecodeError as error:
                reasons[index] = f"{column.name}: Invalid JSON text: {error}"
            except RecursionError:
                reasons[index] = f"{column.name}: the JSON is nested too deeply"
    return reasons


def data_error(error: Exception, table: Table) -> DataError | None:
    if not isinstance(error, pymysql.Error) or len(error.args) != 2:
        return None
    code, message = error.args
    if not (isinstance(error, LoadWarningError) or code in _ROW_FAULTS):
        return None
    reason = _MARIADB_CHECK.sub(r"Check constraint '\1' is violated.", _AT_ROW.sub("", message))
    if code == _DUPLICATE:  # the message quotes a part of the value, which could not be masked
        index = reason.rpartition(" for key '")[2].rstrip("'").rpartition(".")[2]
        key = ", ".join(table.constraints.get(index, (index,)))
        reason = f"{key}: the target already has a row with this unique key"
    numbered = filter(None, map(_AT_ROW.search, getattr(error, "messages", ())))
    rows = tuple((int(at[1]) - 1, at.string[: at.start()]) for at in numbered)
    return DataError(reason, duplicate=code == _DUPLICATE, rows=rows)
