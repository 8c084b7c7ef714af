"""A SQLite table, from its pragmas and from the clauses that only its CREATE statement has."""

from __future__ import annotations

from collections.abc import Iterator

from setu_migrate.schema import model
from setu_migrate.schema.model import Check, Column, ForeignKey, Index, Part, Table
from setu_migrate.schema.plan import LeftOut, Name
from setu_migrate.schema.types.sqlite import parse_type
from setu_migrate.schema.words import Words, action, words
from setu_sql.connection import Connection, rows

_COLUMNS = 'SELECT name, type, "notnull", dflt_value, pk, hidden FROM pragma_table_xinfo(?)'
_INDEXES = """
SELECT l.name, l."unique", l.origin, m.sql FROM pragma_index_list(?) l
LEFT JOIN sqlite_master m ON m.name = l.name AND m.type = 'index' ORDER BY l.seq DESC
"""
_PARTS = 'SELECT name, "desc", coll FROM pragma_index_xinfo(?) WHERE key ORDER BY seqno'
_CONSTRAINTS = ("CONSTRAINT", "PRIMARY", "UNIQUE", "CHECK", "FOREIGN")


def parse_table(connection: Connection, plain: str, statement: str) -> tuple[Table, list[LeftOut]]:
    """The table, and what it has that only SQLite has."""
    name, said = Name(None, plain), words("sqlite", statement)
    elements = said.group().items()
    described = rows(connection, _COLUMNS, plain)
    key = [c[0] for c in sorted(described, key=lambda c: c[4]) if c[4]]
    listed = rows(connection, _INDEXES, plain)
    is_rowid = len(key) == 1 and all(origin != "pk" for _, _, origin, _ in listed)
    columns = []
    for (column, declared, required, default, _, hidden), own in zip(
        described, elements, strict=False
    ):
        collate = own.after("COLLATE")
        collation = collate[0].name.upper() if collate else None
        columns.append(
            Column(
                column,
                parse_type(declared, collation),
                declared,
                own.text,
                nullable=not (required or column in key),
                default=None if (default or "NULL").upper() == "NULL" else default,
                generated=own.after("AS")[0].text if hidden else None,
                stored=hidden != 2,
                identity=name if is_rowid and column in key else None,
                collation=None if collation == "BINARY" else collation,
            )
        )
    by_name = {column.name: column for column in columns}
    indexes = [_index(connection, by_name, elements, *row) for row in listed]
    if is_rowid:
        indexes.insert(0, Index(None, "primary key", (Part(key[0]),), f"PRIMARY KEY ({key[0]})"))
    spelled = {column.lower(): column for column in by_name}
    table = Table(
        name,
        tuple(columns),
        tuple(indexes),
        tuple(
            Check(called, clause[1].text, clause.cut(0, 2).text)
            for element in elements
            for called, clause in _clauses(element, "CHECK")
        ),
        tuple(key for element in elements for key in _foreign_keys(element, spelled)),
    )
    resolving = (each for each in elements if each.has("ON CONFLICT"))
    return table, [model.native_only("conflict clause", name, each.text) for each in resolving]


def _clauses(element: Words, keyword: str) -> Iterator[tuple[str | None, Words]]:
    """Each constraint that begins with the keyword: its name, and the words from there on."""
    for at in range(len(element)):
        if element.key(at) == keyword:
            named = element.key(at - 2) == "CONSTRAINT"
            yield element[at - 1].name if named else None, element.cut(at)


def _foreign_keys(element: Words, spelled: dict[str, str]) -> Iterator[ForeignKey]:
    of_table = element.key(0) in _CONSTRAINTS
    for called, clause in _clauses(element, "FOREIGN" if of_table else "REFERENCES"):
        own = [item[0] for item in clause.group().items()] if of_table else element[:1]
        refers = clause.after("REFERENCES").until("REFERENCES", *_CONSTRAINTS)
        deferred = refers.has("INITIALLY DEFERRED") and not refers.has("NOT DEFERRABLE")
        yield ForeignKey(
            called,
            tuple(spelled[word.name.lower()] for word in own),
            Name(None, refers[0].name),
            tuple(item[0].name for item in refers[1].items()) if len(refers) > 1 else (),
            element.text,
            action(refers, "DELETE"),
            action(refers, "UPDATE"),
            "DEFERRABLE INITIALLY DEFERRED" * deferred,
        )


def _index(
    connection: Connection,
    columns: dict[str, Column],
    elements: list[Words],
    name: str,
    unique: int,
    origin: str,
    statement: str | None,
) -> Index:
    said, parts, particulars = words("sqlite", statement or ""), [], []
    for at, (column, descending, collation) in enumerate(rows(connection, _PARTS, name)):
        text = None if column else said.group().items()[at].until("ASC", "DESC", "COLLATE").text
        parts.append(Part(column, text, bool(descending)))
        if collation.upper() != ((column and columns[column].collation) or "BINARY"):
            particulars.append(f"COLLATE {collation}")
    keyword, names = "PRIMARY" if origin == "pk" else "UNIQUE", [p.column or "" for p in parts]
    given = (
        called
        for element in elements
        for called, clause in _clauses(element, keyword)
        for own in [clause.group().items() if element.key(0) in _CONSTRAINTS else [element]]
        if [item[0].name.lower() for item in own] == [each.lower() for each in names]
    )
    return Index(
        name if statement else next(given, None),
        "primary key" if origin == "pk" else "unique key" if unique else "index",
        tuple(parts),
        statement or f"{'PRIMARY KEY' if origin == 'pk' else keyword} ({', '.join(names)})",
        where=said.after("WHERE").text or None,
        particulars=tuple(particulars),
    )
