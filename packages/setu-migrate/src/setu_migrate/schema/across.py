"""Plans a schema for another engine: names it, translates it, and lists what is left out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from sqlglot import exp

from setu_migrate.schema import column_types
from setu_migrate.schema.model import (
    Check,
    Column,
    Definition,
    ForeignKey,
    Index,
    Partitioning,
    Schema,
    Table,
    Type,
    View,
)
from setu_migrate.schema.overrides import Place
from setu_migrate.schema.plan import Counter, LeftOut, Name, TableCopy
from setu_migrate.schema.probe import Probe, refine_mysql, refine_postgres, refine_sqlite
from setu_migrate.schema.target import Target
from setu_migrate.schema.translate.expressions import parse
from setu_migrate.schema.translate.functions import Translator
from setu_migrate.schema.translate.queries import Query, Relation
from setu_migrate.schema.translate.values import Untranslatable, Use, Value

_SUFFIXES = {"primary key": "pkey", "unique key": "key", "index": "idx", "foreign key": "fkey"}
_EXACT = "text is compared exactly, so case, accents and trailing spaces count, also in its keys"


class Across:
    def __init__(
        self, schema: Schema, probe: Probe, target: Target, given: Mapping[Place, str]
    ) -> None:
        self.schema, self.probe, self.target, self.given = schema, probe, target, given
        self.report = target.report
        self.zero_dates: dict[Name, tuple[str, ...]] = {}
        self.tables = {table.name: table for table in self._typed()}
        self.relations: dict[Name, Relation] = {}
        self.names: dict[Name, Name] = {}
        relations: list[Table | View] = [*schema.tables, *schema.views]
        for name in sorted(
            (each.name for each in relations), key=lambda n: n.namespace != "public"
        ):
            longer = f"{name.namespace}_{name.name}" if name.namespace else name.name
            self.names[name] = Name(
                target.namespace, self._take("relation", name, name.name, longer)
            )
        for table in self.tables.values():
            key = table.primary_key.columns if table.primary_key else ()
            self._relate(table.name, {column.name: column.type for column in table.columns}, key)
            if table.children and not table.partitioning:
                self.relations[table.name] = replace(self.relations[table.name], has_heirs=True)

    def _typed(self) -> list[Table]:
        tables = []
        for table in self.schema.tables:
            if not table.columns:
                self.report.leave("table", table.name, "only Postgres allows no columns", "()")
            elif self.schema.engine == "mysql":
                table, self.zero_dates[table.name] = refine_mysql(self.probe, table, self.report)
                tables.append(table)
            elif self.schema.engine == "sqlite":
                tables.append(refine_sqlite(self.probe, table, self.report))
            else:
                tables.append(refine_postgres(self.probe, table))
        types = column_types.choose(tables, self.target.engine, self.probe, self.report)
        for place, declared in self.given.items():
            blind = types[place].ignores_case
            types[place] = replace(self.target.parse_type(declared), ignores_case=blind)
        return self.target.fit(list(column_types.with_types(tables, types)), self.given, self.probe)

    def _take(self, scope: object, label: object, *choices: str) -> str:
        name = self.target.names.take(scope, *choices)
        if label and name != choices[0]:
            self.report.note(label, f"is named {name}")
        return name

    def _relate(self, name: Name, types: Mapping[str, Type], key: tuple[str, ...] = ()) -> None:
        scope = "columns", name
        for reserved in self.target.reserved_columns:
            self.target.names.take(scope, reserved)
        columns = {c: (self._take(scope, f"{name}.{c}", c), type) for c, type in types.items()}
        self.relations[name] = Relation(
            self.names[name], columns, tuple(columns[c][0] for c in key)
        )

    def plan(self) -> tuple[list[Definition], list[TableCopy], list[Counter]]:
        tables = {name: self._table(table) for name, table in self.tables.items()}
        for name, table in tables.items():
            tables[name] = replace(table, foreign_keys=tuple(self._foreign_keys(name, tables)))
        referred = {key.parent for table in tables.values() for key in table.foreign_keys}
        definitions, copies, counters = list[Definition](), [], []
        for name, table in tables.items():
            definitions += self.target.definitions(table, table.name in referred)
            copies.append(self._copy(self.tables[name], table))
            counters += [
                Counter(c.identity, table.name, c.name) for c in table.columns if c.identity
            ]
        keys = defaultdict(list)
        for each in definitions:
            if each.phase == "after" and each.step.kind in ("primary key", "unique key", "index"):
                keys[each.step.table].append(each.step.name)
        for at, each in enumerate(definitions):
            if each.step.kind == "foreign key":
                needs = tuple(name for table in each.step.locks for name in keys[table])
                definitions[at] = replace(each, step=replace(each.step, needs=needs))
        definitions.sort(
            key=lambda each: (each.step.kind == "check", each.step.kind == "foreign key")
        )
        for view in self.schema.views:
            definitions += self._view(view, definitions)
        if self.target.engine == "postgres":
            self._note_capitals()
        return definitions, copies, counters

    def _note_capitals(self) -> None:
        """The other engines find such a name unquoted, and an application may count on that."""
        named = (
            name
            for each in self.relations.values()
            for name in (each.target.name, *(column for column, _ in each.columns.values()))
        )
        if capital := next((name for name in named if name != name.lower()), None):
            self.report.note(
                self.target.sql.quote(capital),
                "keeps its capitals, as all names do; Postgres finds such a name only in quotes",
            )

    def _copy(self, source: Table, table: Table) -> TableCopy:
        pairs = list(zip(source.columns, table.columns, strict=True))
        own = {new.name: old.name for old, new in pairs}
        copy = table.copy_to(table.name)
        return TableCopy(
            source.name,
            table.name,
            tuple(own[name] for name in copy.columns),
            tuple(own[name] for name in copy.key),
            {old: new for new, old in own.items() if old != new},
            self.zero_dates.get(source.name, ()),
        )

    def _translator(self, table: Table, use: Use) -> Translator:
        source, known = self.schema.engine, self.relations[table.name].columns
        fold = str if source == "postgres" else str.lower
        columns = {fold(name): column for name, column in known.items()}

        def column(node: exp.Column) -> Value:
            if fold(node.name) in columns and use != "default":
                name, type = columns[fold(node.name)]
                if use == "stored" and self.target.engine == "postgres":
                    return self._inlined(table, node.name, parts) or Value(quote(name), type)
                return Value(quote(name), type)
            if source == "sqlite":  # which takes an unknown "name" for text
                return parts.string(node.name)
            raise Untranslatable(f"it reads the column {node.name}")

        quote = self.target.sql.quote
        parts = Translator(source, self.target.engine, use, column)
        return parts

    def _inlined(self, table: Table, name: str, parts: Translator) -> Value | None:
        """In Postgres, one generated column cannot read another."""
        column = next(each for each in table.columns if each.name.lower() == name.lower())
        if not column.generated:
            return None
        value = self._stored(parts, column.generated, column.type)
        return Value(f"CAST({value.sql} AS {self._declared(table, column)})", column.type)

    def _stored(self, parts: Translator, text: str, type: Type) -> Value:
        value = parts.as_type(parse(text, self.schema.engine), type)
        scale = 0 if type.kind == "integer" else type.scale
        inexact = value.type.kind in ("decimal", "float") and value.constant is None
        if self.target.engine == "sqlite" and inexact and type.kind != "float":
            if scale is None and value.type.scale is None:
                raise Untranslatable("SQLite would reckon it in floats")
            if scale is not None and scale != value.type.scale:
                return parts.rounded(value, scale)
        return value

    def _declared(self, table: Table, column: Column) -> str:
        return self.given.get((table.name, column.name)) or self.target.type_sql(column.type)

    def _table(self, table: Table) -> Table:
        collated = defaultdict(list)
        for column in table.columns:
            if column.collation:
                collated[column.collation].append(column.name)
        for collation, names in collated.items():
            label = f"{table.name} ({', '.join(names)})"
            self.report.leave("collation", label, _EXACT, f"COLLATE {collation}")
        named = replace(table, name=self.names[table.name])
        return replace(
            named,
            columns=tuple(self._column(table, column) for column in table.columns),
            indexes=tuple(i for index in table.indexes for i in self._index(table, named, index)),
            checks=tuple(c for check in table.checks for c in self._check(table, named, check)),
            partitioning=table.partitioning and self._partitioning(table, table.partitioning),
        )

    def _column(self, table: Table, column: Column) -> Column:
        label, default, generated = f"{table.name}.{column.name}", None, None
        try:
            if column.generated:
                parts = self._translator(table, "stored")
                generated = self._stored(parts, column.generated, column.type).sql
                self._caveats("generated column", label, parts.caveats, column.original)
            elif column.default:
                value = self._stored(
                    self._translator(table, "default"), column.default, column.type
                )
                default = value.sql if value.constant is not None else f"({value.sql})"
        except Untranslatable as error:
            if column.generated:
                reason = f"{error}; its values are copied to a plain column"
                self.report.leave("generated column", label, reason, column.original)
            else:
                self.report.leave("default", label, error, column.original)
        if column.identity and column.type.kind != "integer":
            self.report.leave("identity", label, "only an integer can be one", column.original)
            column = replace(column, identity=None)
        return replace(
            column,
            name=self._renamed(table.name, column.name),
            declared=self._declared(table, column),
            default=default,
            generated=generated,
        )

    def _renamed(self, table: Name, column: str) -> str:
        return self.relations[table].columns[column][0]

    def _name(self, table: Table, kind: str, name: str | None, *columns: str | None) -> str:
        made = "_".join([table.name.name, *filter(None, columns), _SUFFIXES.get(kind, kind)])
        choices = (name, f"{table.name.name}_{name}") if name else (made,)
        label = name and f"the {kind} {name} of {table.name.name}"
        return self._take(self.target.scope(kind, table), label, *choices)

    def _index(self, table: Table, named: Table, index: Index) -> Iterator[Index]:
        label, kind = f"{table.name}.{index.name or 'PRIMARY'}", index.kind
        if index.method:
            kind_ = "exclusion" if index.method == "exclusion" else kind
            reason = f"{self.target.sql.title} has no equal of this {index.method} index"
            self.report.leave(kind_, label, reason, index.original)
            return
        if kind == "primary key" and any(table.column(c).nullable for c in index.columns):
            self.report.leave(
                kind, label, "it holds NULL, so it becomes a unique key", index.original
            )
            kind = "unique key"
        translator, parts = self._translator(table, "stored"), []
        try:
            where = index.where and translator.condition(parse(index.where, self.schema.engine)).sql
            for part in index.parts:
                if part.column and part.prefix and kind == "unique key":
                    name, type = self.relations[table.name].columns[part.column]
                    cut = f"substr({self.target.sql.quote(name)}, 1, {part.prefix})"
                    parts.append(replace(part, column=None, expression=cut, prefix=None, type=type))
                elif part.column:
                    parts.append(replace(part, column=self._renamed(table.name, part.column)))
                else:
                    value = translator.value(parse(part.expression or "", self.schema.engine))
                    parts.append(replace(part, expression=value.sql, type=value.type))
        except Untranslatable as error:
            self.report.leave(kind, label, error, index.original)
            return
        self._particulars(kind, label, index.particulars, index.original)
        if kind != "index":
            self._caveats(kind, label, translator.caveats, index.original)
        columns = () if kind == "primary key" else (part.column for part in parts)
        name = self._name(named, kind, index.name, *columns)
        if kind != "index" and self.target.engine == "postgres":  # it is a constraint too
            self.target.names.take(self.target.scope("check", named), name)
        yield replace(index, name=name, kind=kind, parts=tuple(parts), where=where)

    def _particulars(self, kind: str, label: object, lost: tuple[str, ...], original: str) -> None:
        if lost:
            reason = f"the {kind} is carried without {', '.join(lost)}"
            self.report.leave(f"{kind} option", label, reason, original)

    def _caveats(self, kind: str, label: object, caveats: set[str], original: str) -> None:
        if caveats:
            reason = f"the {kind} is carried, but {' and '.join(sorted(caveats))}"
            self.report.leave("collation", label, reason, original)

    def _check(self, table: Table, named: Table, check: Check) -> Iterator[Check]:
        label, parts = f"{table.name}.{check.name or 'check'}", self._translator(table, "check")
        try:
            if not check.valid:
                raise Untranslatable("the source's rows need not satisfy it")
            condition = parts.condition(parse(check.expression, self.schema.engine)).sql
        except Untranslatable as error:
            self.report.leave("check", label, error, check.original)
        else:
            self._caveats("check", label, parts.caveats, check.original)
            yield replace(check, name=self._name(named, "check", check.name), expression=condition)

    def _foreign_keys(self, name: Name, made: Mapping[Name, Table]) -> Iterator[ForeignKey]:
        table = self.tables[name]
        for key in table.foreign_keys:
            label, parent = f"{name}.{key.name or '_'.join(key.columns)}", self.tables[key.parent]
            pairs = list(zip(key.columns, key.parent_columns, strict=True))
            own = {self._renamed(key.parent, b): self._renamed(name, a) for a, b in pairs}
            keys = (i.columns for i in made[key.parent].indexes if i.kind != "index")
            referred = next((columns for columns in keys if {*columns} == {*own}), None)
            kinds = ({table.column(a).type.kind, parent.column(b).type.kind} for a, b in pairs)
            if referred is None:
                reason = f"what it refers to is no unique key of {key.parent}"
                self.report.leave("foreign key", label, reason, key.original)
                continue
            if any(len(each) > 1 for each in kinds) and self.target.engine != "sqlite":
                reason = (
                    "its columns' types differ from those that it refers to; give them one type"
                )
                self.report.leave("foreign key", label, reason, key.original)
                continue
            if self.schema.engine == "sqlite" and self.probe.has_orphans(table, key):
                key = replace(key, valid=False)
            if not key.valid:
                reason = "rows of the source may break it, so it holds only for new rows"
                self.report.leave("foreign key's validation", label, reason, key.original)
            self._particulars("foreign key", label, key.particulars, key.original)
            yield replace(
                key,
                name=self._name(made[name], "foreign key", key.name, *own.values()),
                columns=tuple(own[column] for column in referred),
                parent=self.names[key.parent],
                parent_columns=referred,
            )

    def _partitioning(self, table: Table, partitioning: Partitioning) -> Partitioning:
        if not partitioning.method:
            return partitioning
        column, parts = table.column(partitioning.column), self._translator(table, "default")
        by_text = column.type.kind == "text" and not column.collation
        by_value = column.type.kind in ("integer", "date", "timestamp")
        try:
            if partitioning.method != "hash" and not (by_value or by_text):
                raise Untranslatable
            partitions = tuple(
                replace(
                    each, values=tuple(self._stored(parts, v, column.type).sql for v in each.values)
                )
                for each in partitioning.partitions
            )
        except Untranslatable:
            return replace(partitioning, method=None)
        renamed = self._renamed(table.name, column.name)
        return replace(partitioning, column=renamed, partitions=partitions)

    def _view(self, view: View, earlier: list[Definition]) -> list[Definition]:
        query, sql = Query(self.schema.engine, self.target.engine, self.relations), self.target.sql
        try:
            text, types = query.translate(view.query)
            if len(types) != len(view.columns):
                raise Untranslatable("its columns could not be told")
        except Untranslatable as error:
            self.report.leave("view", view.name, error, view.original)
            return []
        self._relate(view.name, dict(zip(view.columns, types, strict=True)))
        lost = (*view.particulars, *["MATERIALIZED"] * view.materialized)
        self._particulars("view", view.name, lost, view.original)
        self._caveats("view", view.name, query.caveats, view.original)
        name, columns = self.names[view.name], self.relations[view.name].columns.values()
        create = f"CREATE VIEW {sql.quote(name)} ({sql.names(c for c, _ in columns)}) AS {text}"
        step = sql.relation_step(
            "view", name, *self.target.view_statements(create, sql.quote(name), text)
        )
        read = {relation.target for relation in query.reads}
        # A query that groups by a primary key may show its table's other columns.
        steps = (each.step for each in earlier if each.step.kind in ("view", "primary key"))
        needs = tuple(each.name for each in steps if each.table in read)
        refused = LeftOut("view", str(view.name), "", view.original)
        return [Definition("after", replace(step, needs=needs, if_refused=refused))]
