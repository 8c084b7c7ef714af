"""Postgres's tables, as the model has them and as the statements that make them again."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace as Row

from setu_migrate.schema.model import (
    Check,
    Column,
    ForeignKey,
    Index,
    Part,
    Partition,
    Partitioning,
    Table,
    Type,
    own_comment,
)
from setu_migrate.schema.plan import Name
from setu_migrate.schema.postgres.statements import collate, options, sequence_options
from setu_migrate.schema.sql import Sql
from setu_migrate.schema.types.postgres import parse_type
from setu_migrate.schema.words import action, words
from setu_sql.connection import Connection

SQL = Sql("postgres")
_RELATIONS = f"""
SELECT c.oid, nspname AS namespace, relname AS name, c.oid::regclass::text AS quoted,
    relkind AS kind, relpersistence = 'u' AS unlogged, relispartition AS is_partition,
    coalesce(pg_partition_root(c.oid)::oid, c.oid) AS root,
    ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno) AS parents,
    pg_get_expr(relpartbound, c.oid) AS bound, pg_get_partkeydef(c.oid) AS partition_key,
    {options("reloptions")} AS options, relreplident AS replica_identity,
    (SELECT amname FROM pg_am WHERE oid = relam AND amname <> 'heap') AS method,
    relrowsecurity AS secured, relforcerowsecurity AS forced, relispopulated AS populated,
    obj_description(c.oid, 'pg_class') AS comment,
    CASE WHEN relkind IN ('v', 'm') THEN rtrim(pg_get_viewdef(c.oid), ';') END AS query,
    (SELECT spcname FROM pg_tablespace WHERE oid = reltablespace) AS tablespace,
    CASE WHEN relkind = 'S' THEN has_sequence_privilege(c.oid, 'SELECT') END AS readable,
    (SELECT seqincrement = 1 AND NOT seqcycle FROM pg_sequence WHERE seqrelid = c.oid) AS by_one
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND nspname !~ '^pg_'
ORDER BY nspname, relname
"""
_COLUMNS = f"""
SELECT attrelid AS table, attname AS name, quote_ident(attname) AS quoted, atttypid AS type,
    format_type(atttypid, atttypmod) AS declared, {collate("attcollation", "atttypid")} AS collate,
    attnotnull AND k.convalidated IS NOT FALSE AS required, attislocal AS local,
    CASE WHEN conname <> concat(relname, '_', attname, '_not_null') THEN quote_ident(conname)
        END AS required_by,
    d.oid AS default_oid, pg_get_expr(adbin, adrelid) AS default, attgenerated AS generated,
    attidentity AS identity, owned.objid AS owned, {sequence_options("owned.objid")} AS counting,
    (SELECT min(refobjid) FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid
        AND refclassid = 'pg_class'::regclass AND refobjid <> attrelid) AS counter,
    col_description(attrelid, attnum) AS comment,
    ARRAY['STATISTICS ' || nullif(attstattarget, -1), '(' || {options("attoptions")} || ')',
        'STORAGE ' || CASE nullif(attstorage, typstorage) WHEN 'p' THEN 'PLAIN'
            WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN' WHEN 'x' THEN 'EXTENDED' END,
        'COMPRESSION ' || CASE to_jsonb(a) ->> 'attcompression' WHEN 'p' THEN 'pglz'
            WHEN 'l' THEN 'lz4' END] AS settings
FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid JOIN pg_type t ON t.oid = atttypid
LEFT JOIN pg_attrdef d ON adrelid = attrelid AND adnum = attnum
LEFT JOIN pg_constraint k ON conrelid = attrelid AND contype = 'n' AND conkey = ARRAY[attnum]
LEFT JOIN LATERAL (
    SELECT objid FROM pg_depend JOIN pg_sequence ON seqrelid = objid
    WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = attrelid
    AND refobjsubid = attnum ORDER BY deptype DESC, objid LIMIT 1) owned ON true
WHERE attrelid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f') AND attnum > 0 AND NOT attisdropped
ORDER BY attrelid, attnum
"""
_TYPES = """
SELECT oid, typname AS name, typbasetype AS base, format_type(typbasetype, typtypmod) AS declared,
    typnotnull AS required, pg_get_expr(typdefaultbin, 0) AS default,
    (SELECT array_agg(enumlabel::text ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid)
        AS labels
FROM pg_type t WHERE oid >= 16384 AND typtype IN ('d', 'e')
"""
_INDEXES = """
SELECT indrelid AS table, relname AS name, indisprimary AS primary, indisunique AS unique,
    coalesce(pg_get_constraintdef(k.oid), pg_get_indexdef(indexrelid)) AS original,
    CASE WHEN indisexclusion THEN 'exclusion' ELSE amname END AS method,
    pg_get_expr(indpred, indrelid) AS where, (
    SELECT json_agg(json_build_array(attname,
        CASE WHEN attname IS NULL THEN pg_get_indexdef(indexrelid, n + 1, false) END,
        indoption[n] & 1 = 1) ORDER BY n)
    FROM generate_series(0, indnkeyatts - 1) n
    LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[n]) AS parts,
    ARRAY[CASE WHEN indnatts > indnkeyatts THEN 'INCLUDE' END,
        CASE WHEN NOT indimmediate THEN 'DEFERRABLE' END,
        CASE amname WHEN 'hash' THEN 'USING hash' END,
        CASE WHEN (to_jsonb(x) ->> 'indnullsnotdistinct')::bool THEN 'NULLS NOT DISTINCT' END]
    || ARRAY(SELECT opcname::text FROM pg_opclass WHERE oid = ANY(indclass) AND NOT opcdefault)
    || ARRAY(
        SELECT 'COLLATE ' || indcollation[n]::regcollation FROM generate_series(0, indnkeyatts) n
        LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[n]
        WHERE indcollation[n] NOT IN (0, coalesce(attcollation, 100))) AS particulars
FROM pg_index x JOIN pg_class i ON i.oid = indexrelid JOIN pg_am m ON m.oid = relam
LEFT JOIN pg_constraint k ON conindid = indexrelid AND contype IN ('p', 'u', 'x')
WHERE indrelid >= 16384 AND indisvalid ORDER BY NOT indisprimary, relname
"""
_CONSTRAINTS = """
SELECT conrelid AS table, contypid AS domain, conname AS name, contype AS kind,
    pg_get_constraintdef(oid) AS original, convalidated AS valid, confrelid AS parent
FROM pg_constraint WHERE oid >= 16384 AND contype IN ('c', 'f') AND conparentid = 0 ORDER BY conname
"""


def records(connection: Connection, query: str) -> list[Row]:
    with closing(connection.cursor()) as cursor:
        cursor.execute(query)
        names = [column[0] for column in cursor.description]
        return [Row(**dict(zip(names, row, strict=True))) for row in cursor.fetchall()]


def _grouped(found: list[Row], by: str) -> dict[int, list[Row]]:
    groups = defaultdict(list)
    for row in found:
        groups[getattr(row, by)].append(row)
    return groups


class Tables:
    def __init__(self, connection: Connection) -> None:
        self.relations = {row.oid: row for row in records(connection, _RELATIONS)}
        self.columns = _grouped(records(connection, _COLUMNS), "table")
        self.types = {row.oid: row for row in records(connection, _TYPES)}
        self._indexes = _grouped(records(connection, _INDEXES), "table")
        constraints = records(connection, _CONSTRAINTS)
        self._constraints = _grouped(constraints, "table")
        self._domain_checks = _grouped(constraints, "domain")
        self._children: dict[int, list[Row]] = defaultdict(list)
        for relation in self.relations.values():
            for parent in relation.parents:
                self._children[parent].append(relation)

    def name(self, oid: int) -> Name:
        return Name(self.relations[oid].namespace, self.relations[oid].name)

    def statements(self, oid: int, made: Collection[int], apart: Collection[int]) -> Iterator[str]:
        """`made` has the tables that are migrated, and `apart` the defaults that are set later."""
        table = self.relations[oid]
        parents = [self.relations[each].quoted for each in table.parents if each in made]
        inherits = not table.is_partition and len(parents) == len(table.parents) > 0
        own = [column for column in self.columns[oid] if column.local or not inherits]
        body = ",\n  ".join(self._definition(c, c.default_oid not in apart) for c in own)
        yield (
            f"CREATE {'UNLOGGED ' * table.unlogged}TABLE {table.quoted} (\n  {body}\n)"
            + f" INHERITS ({', '.join(parents)})" * inherits
            + f" PARTITION BY {table.partition_key}" * bool(table.partition_key)
            + f" USING {SQL.quote(table.method or '')}" * bool(table.method)
            + f" WITH ({table.options})" * bool(table.options)
        )
        for column in self.columns[oid]:
            settings = [setting for setting in column.settings if setting]
            if inherits and not column.local:
                default = column.default and not column.generated
                settings += [f"DEFAULT {column.default}"] * bool(default)
                above = (each for parent in table.parents for each in self.columns[parent])
                inherited = any(each.required and each.name == column.name for each in above)
                settings += ["NOT NULL"] * (column.required and not inherited)
            for setting in settings:
                yield f"ALTER TABLE ONLY {table.quoted} ALTER {column.quoted} SET {setting}"
        if identity := {"f": "FULL", "n": "NOTHING"}.get(table.replica_identity):
            yield f"ALTER TABLE {table.quoted} REPLICA IDENTITY {identity}"
        if table.is_partition:
            yield f"ALTER TABLE ONLY {parents[0]} ATTACH PARTITION {table.quoted} {table.bound}"

    def _definition(self, column: Row, with_default: bool = True) -> str:
        text = f"{column.quoted} {column.declared}{column.collate or ''}"
        if column.generated:
            stored = "STORED" if column.generated == "s" else "VIRTUAL"
            text += f" GENERATED ALWAYS AS ({column.default}) {stored}"
        elif column.identity and column.owned:  # a partition shares that of its table
            when = "ALWAYS" if column.identity == "a" else "BY DEFAULT"
            counting = f"SEQUENCE NAME {self.relations[column.owned].quoted} {column.counting}"
            text += f" GENERATED {when} AS IDENTITY ({counting})"
        elif column.default and with_default:
            text += f" DEFAULT {column.default}"
        if column.required:
            text += f" CONSTRAINT {column.required_by}" * bool(column.required_by) + " NOT NULL"
        return text

    def table(self, oid: int) -> Table:
        constraints = self._constraints[oid]
        checks = [_check(each.name, each) for each in constraints if each.kind == "c"]
        for column in self.columns[oid]:
            for domain in self._domains(column):
                for each in self._domain_checks[domain.oid]:
                    checks.append(_check(f"{column.name}_{each.name}", each, column.quoted))
        return Table(
            self.name(oid),
            tuple(self._column(column) for column in self.columns[oid]),
            tuple(map(_index, self._indexes[oid])),
            tuple(checks),
            tuple(self._foreign_key(each) for each in constraints if each.kind == "f"),
            own_comment(self.relations[oid].comment),
            self._partitioning(oid),
            tuple(self.name(child.oid) for child in self._descendants(oid)),
        )

    def _descendants(self, oid: int) -> Iterator[Row]:
        for child in self._children[oid]:
            yield child
            yield from self._descendants(child.oid)

    def _domains(self, column: Row) -> Iterator[Row]:
        type = self.types.get(column.type)
        while type and type.base:
            yield type
            type = self.types.get(type.base)

    def _column(self, column: Row) -> Column:
        domains = list(self._domains(column))
        base = self.types.get(domains[-1].base if domains else column.type)
        if base and base.labels:
            type = Type("enum", labels=tuple(base.labels), name=base.name)
        else:
            type = parse_type(domains[-1].declared if domains else column.declared)
        default = next(filter(None, (each.default for each in (column, *domains))), None)
        counted = re.fullmatch(r"nextval\('(?:[^']|'')*'::regclass\)", default or "")
        counter = column.owned if column.identity else column.counter if counted else None
        if type.kind != "integer" or counter not in self.relations:
            counter = None
        collation = (column.collate or "").removeprefix(" COLLATE ")
        return Column(
            column.name,
            type,
            column.declared,
            self._definition(column),
            nullable=not any(each.required for each in (column, *domains)),
            default=None if counter or column.generated else default,
            generated=column.default if column.generated else None,
            stored=column.generated != "v",
            identity=self.name(counter) if counter else None,
            collation="citext" if type.ignores_case else _unless_binary(collation),
            comment=column.comment,
        )

    def _foreign_key(self, key: Row) -> ForeignKey:
        said = words("postgres", key.original)
        refers = said.after("REFERENCES")
        events = [refers.after(f"ON {event} SET") for event in ("DELETE", "UPDATE")]
        particulars = [
            *(phrase for phrase in ("MATCH FULL", "NOT ENFORCED") if said.has(phrase)),
            *(f"SET {each.cut(0, 2).text}" for each in events if each.key(1).startswith("(")),
        ]
        deferral = "DEFERRABLE" * said.has("DEFERRABLE")
        return ForeignKey(
            key.name,
            tuple(item[-1].name for item in said.group().items()),
            self.name(key.parent),
            tuple(item[-1].name for item in refers.group().items()),
            key.original,
            "NO ACTION" if events[0].key(1).startswith("(") else action(refers, "DELETE"),
            action(refers, "UPDATE"),
            deferral + " INITIALLY DEFERRED" * said.has("INITIALLY DEFERRED"),
            key.valid,
            tuple(particulars),
        )

    def _partitioning(self, oid: int) -> Partitioning | None:
        key, children = self.relations[oid].partition_key, list(self._descendants(oid))
        if not key:
            return None
        listed = "".join(f"\n  {child.quoted} {child.bound}" for child in children)
        only = Partitioning(f"PARTITION BY {key}{listed}")
        said = words("postgres", key)
        parts, bounds = said.group().items(), [words("postgres", c.bound) for c in children]
        if len(parts) > 1 or len(parts[0]) > 1 or any(child.partition_key for child in children):
            return only
        named = replace(only, column=parts[0][0].name)
        if said.key(0) == "HASH":
            return replace(
                named, method="hash", partitions=tuple(Partition(c.name) for c in children)
            )
        if any(bound.key(0) == "DEFAULT" for bound in bounds):
            return only
        if said.key(0) == "LIST":
            lists = (tuple(item.text for item in bound.group().items()) for bound in bounds)
            partitions = tuple(map(Partition, (child.name for child in children), lists))
            return replace(named, method="list", partitions=partitions)
        # The model's ranges follow each other without a gap.
        starts = {
            bound.group().text: (child.name, bound[-1].text)
            for child, bound in zip(children, bounds, strict=True)
        }
        firsts = starts.keys() - {end for _, end in starts.values()}
        if len(firsts) != 1:
            return only
        ranges, (at,) = [], firsts
        while at in starts:
            name, at = starts[at]
            ranges.append(Partition(name, () if at == "(MAXVALUE)" else (at[1:-1],)))
        return replace(named, method="range", partitions=tuple(ranges))


def _unless_binary(collation: str) -> str | None:
    return None if collation in ("", '"C"', '"POSIX"', "ucs_basic") else collation


def _check(name: str, check: Row, value: str = "VALUE") -> Check:
    body = words("postgres", check.original).group()
    text = body.text
    for word in reversed(words("postgres", text).flat()):
        if word.text == "VALUE":
            text = text[: word.start] + value + text[word.end :]
    return Check(name, text, check.original, check.valid)


def _index(index: Row) -> Index:
    return Index(
        index.name,
        "primary key" if index.primary else "unique key" if index.unique else "index",
        tuple(Part(*part) for part in index.parts),
        index.original,
        index.where,
        None if index.method in ("btree", "hash") else index.method,
        tuple(filter(None, index.particulars)),
    )
