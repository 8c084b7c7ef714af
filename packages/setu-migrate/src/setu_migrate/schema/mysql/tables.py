"""A MySQL table, from what SHOW CREATE TABLE says.

information_schema mangles the quotes and non-ASCII text of expressions, and cuts binary defaults.
"""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date

from setu_migrate.schema.model import (
    Check,
    Column,
    ForeignKey,
    Index,
    Part,
    Partition,
    Partitioning,
    Table,
    own_comment,
)
from setu_migrate.schema.plan import Name
from setu_migrate.schema.types.mysql import meant, parse_type
from setu_migrate.schema.words import Words, action, words

ROW_ID = "_setu_row_id"
"""The invisible key that Setu gives a table where the server demands one. It is never copied."""
_AFTER_DEFAULT = (
    "ON",
    "AUTO_INCREMENT",
    "COMMENT",
    "INVISIBLE",
    "COLUMN_FORMAT",
    "CHECK",
    "STORAGE",
    "SRID",
)


def is_column(element: Words) -> bool:
    return element[0].text.startswith("`")


def is_foreign_key(element: Words) -> bool:
    return element.key(0) == "CONSTRAINT" and element.key(2) == "FOREIGN"


def is_index(element: Words) -> bool:
    return element.key(0) in ("PRIMARY", "UNIQUE", "KEY", "FULLTEXT", "SPATIAL")


def parse_table(name: Name, statement: str, collations: dict[str, str]) -> Table:
    said = words("mysql", statement)
    elements, options = said.group().items(), said.cut(said.index(said.group()) + 1)
    elements = [e for e in elements if all(word.name != ROW_ID for word in e.flat())]
    comment = options.until("PARTITION").after("COMMENT =")
    columns = tuple(_column(name, each, collations) for each in elements if is_column(each))
    spelled = {column.name.lower(): column.name for column in columns}
    return Table(
        name,
        columns,
        tuple(parse_index(each) for each in elements if is_index(each)),
        tuple(_check(each) for each in elements if each.has("CHECK")),
        tuple(_foreign_key(each) for each in elements if is_foreign_key(each)),
        own_comment(comment[0].mysql_string) if comment else None,
        _partitioning(options.after("PARTITION BY"), spelled),
    )


def _column(table: Name, said: Words, collations: dict[str, str]) -> Column:
    end = 2
    while said.key(end) in ("UNSIGNED", "ZEROFILL") or said.key(end).startswith("("):
        end += 1
    declared, collation = said.cut(1, end).text, collations.get(said[0].name)
    default = said.after("DEFAULT").until(*_AFTER_DEFAULT).text
    generated, comment = said.after("GENERATED ALWAYS AS"), said.after("COMMENT")
    type, remark = meant(
        parse_type(declared, collation), comment[0].mysql_string if comment else ""
    )
    if type.kind == "enum" and said.has("NOT NULL") and not (default or generated):
        default = said[2].items()[0].text  # even a strict MySQL takes the first label
    return Column(
        said[0].name,
        type,
        declared,
        said.text,
        nullable=not said.has("NOT NULL"),
        default=None if default in ("", "NULL") else default,
        generated=generated[0].text if generated else None,
        stored=not said.has("VIRTUAL"),
        identity=table if said.has("AUTO_INCREMENT") else None,
        touched=said.has("ON UPDATE"),
        collation=None if not collation or collation.endswith("_bin") else collation,
        comment=remark,
    )


def parse_index(said: Words) -> Index:
    parts = []
    for item in said.group().items():
        descending = item.key(len(item) - 1) == "DESC"
        if item[0].within is not None:
            parts.append(Part(None, item[0].text, descending))
        else:
            prefix = int(item[1].text[1:-1]) if item.key(1).startswith("(") else None
            parts.append(Part(item[0].name, None, descending, prefix))
    first = said.key(0)
    return Index(
        None if first == "PRIMARY" else said.after("KEY")[0].name,
        "primary key" if first == "PRIMARY" else "unique key" if first == "UNIQUE" else "index",
        tuple(parts),
        said.text,
        method=first.lower() if first in ("FULLTEXT", "SPATIAL") else None,
        particulars=tuple(word for word in ("INVISIBLE", "COMMENT") if said.has(word)),
    )


def _check(said: Words) -> Check:
    name = None if is_column(said) else said[1].name  # MariaDB keeps some with their column
    return Check(name, said.after("CHECK")[0].text, said.text, not said.has("NOT ENFORCED"))


def _foreign_key(said: Words) -> ForeignKey:
    refers = said.after("REFERENCES")
    elsewhere = refers.key(1) == "."
    return ForeignKey(
        said[1].name,
        tuple(item[0].name for item in said.group().items()),
        Name(refers[0].name, refers[2].name) if elsewhere else Name(None, refers[0].name),
        tuple(item[0].name for item in refers.group().items()),
        said.text,
        action(refers, "DELETE"),
        action(refers, "UPDATE"),
    )


def _partitioning(said: Words, columns: dict[str, str]) -> Partitioning | None:
    if not said:
        return None
    original, key = f"PARTITION BY {said.text}", Words(said.group().within or ())
    function = key.key(0) if len(key) == 2 else None
    named = Words(key[1].within or ()) if function else key
    column = columns.get(named[0].name.lower()) if len(named) == 1 else None
    listed = said[-1].items() if said[-1] != said.group() else []
    if not column or said.has("SUBPARTITION"):
        return Partitioning(original)
    if said.has("HASH") or said.has("KEY"):
        count = said.after("PARTITIONS")
        numbered = [f"p{n}" for n in range(int(count[0].text) if count else 1)]
        names = [item[1].name for item in listed] or numbered
        return Partitioning(original, "hash", column, tuple(map(Partition, names)))
    if function and not (said.key(0) == "RANGE" and function in ("YEAR", "TO_DAYS")):
        return Partitioning(original)
    try:
        partitions = [Partition(item[1].name, tuple(_bounds(item, function))) for item in listed]
    except ValueError:  # a day before the year 1
        return Partitioning(original)
    method = said.key(0) == "RANGE"
    return Partitioning(original, "range" if method else "list", column, tuple(partitions))


def _bounds(partition: Words, function: str | None) -> Iterator[str]:
    values = partition.after("LESS THAN") or partition.after("VALUES IN")
    for value in (item.text for item in values[0].items() if item.key(0) != "MAXVALUE"):
        if function == "YEAR":
            yield f"'{date(int(value), 1, 1)}'"
        else:
            yield f"'{date.fromordinal(int(value) - 365)}'" if function else value
