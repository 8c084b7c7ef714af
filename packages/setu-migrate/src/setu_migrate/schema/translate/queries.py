"""Translates a view's query. sqlglot resolves its names and writes its clauses."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.qualify import qualify

from setu_migrate.schema.model import Type
from setu_migrate.schema.plan import Engine, Name
from setu_migrate.schema.sql import Sql
from setu_migrate.schema.translate.expressions import UNFORESEEN, Node, parse
from setu_migrate.schema.translate.functions import Translator
from setu_migrate.schema.translate.values import TEXT, UNKNOWN, Untranslatable, Value

Columns = Mapping[str, tuple[str, Type]]
"""By a column's name in the source: its name and type in the destination."""
_Shown = Callable[[Node], Value]
Scope = ChainMap[str, Columns]

_CLAUSES = {
    *("expressions", "from_", "joins", "where", "group", "having", "distinct", "with_"),
    *("order", "limit", "offset", "this", "expression"),
}


@dataclass(frozen=True)
class Relation:
    target: Name
    columns: Columns
    key: tuple[str, ...] = ()
    """The destination's primary key."""
    has_heirs: bool = False
    """Whether Postgres also shows in it the rows of tables that inherit from it."""


@dataclass
class Query:
    source: Engine
    target: Engine
    relations: Mapping[Name, Relation]
    reads: list[Relation] = field(default_factory=list)
    caveats: set[str] = field(default_factory=set)

    def translate(self, text: str) -> tuple[str, list[Type]]:
        tree = parse(text, self.source)
        for identifier in tree.find_all(exp.Identifier):
            identifier.set("this", self._folded(identifier.name))
            identifier.set("quoted", True)
        known = {(n.namespace or "", self._folded(n.name)): r for n, r in self.relations.items()}
        own = {each.alias for each in tree.find_all(exp.CTE)}
        tables: dict[str, Columns] = {}
        for table in list(tree.find_all(exp.Table)):
            if table.name in own and not table.db:
                continue
            if (relation := known.get((table.db, table.name))) is None:
                name = ".".join(part.name for part in table.parts) or "a function's rows"
                raise Untranslatable(f"it reads {name}, which is not carried")
            if relation.has_heirs and not table.args.get("only"):
                raise Untranslatable(f"it also reads the tables that inherit from {table.name}")
            if table.args.get("only") and not relation.has_heirs:
                raise Untranslatable(f"its ONLY {table.name} has no sure translation")
            table.set("only", None)
            stand_in = f"setu relation {len(self.reads)}"
            self.reads.append(relation)
            tables[stand_in] = {self._folded(name): c for name, c in relation.columns.items()}
            table.set("alias", table.args.get("alias") or exp.TableAlias(this=table.this.copy()))
            table.set("this", exp.to_identifier(stand_in, quoted=True))
            table.set("db", None)
        for column in tree.find_all(exp.Column):
            column.set("db", None)
        names = {
            f'"{table}"': {Sql("postgres").quote(name): "text" for name in columns}
            for table, columns in tables.items()
        }
        try:
            tree = qualify(tree, schema=dict(names), dialect="postgres")
            types = self._query(tree, ChainMap(), tables)
            return self._written(tree), types
        except sqlglot.errors.SqlglotError as error:
            raise Untranslatable(f"its query could not be translated ({error})") from None
        except UNFORESEEN:
            raise Untranslatable("its query has a form that is not translated") from None

    def _folded(self, name: str) -> str:
        return name if self.source == "postgres" else name.lower()

    def _written(self, node: Node) -> str:
        return node.sql(self.target, identify=True, unsupported_level=sqlglot.ErrorLevel.RAISE)

    def _query(self, node: Node, outer: Scope, tables: Mapping[str, Columns]) -> list[Type]:
        """Rewrites the query in place, and gives the types of its columns."""
        if isinstance(node, exp.Subquery):
            return self._query(node.this, outer, tables)
        if not isinstance(node, exp.Select | exp.SetOperation):
            raise Untranslatable("it is no plain SELECT")
        if extra := [name for name, value in node.args.items() if value and name not in _CLAUSES]:
            raise Untranslatable(f"its {extra[0].upper()} clause has no sure translation")
        tables = dict(tables)
        for cte in node.ctes:
            if isinstance(cte.this, exp.Union) and node.args["with_"].args.get("recursive"):
                if self.target == "mysql":
                    raise Untranslatable(
                        "MySQL would cut a recursive query's values to its first row's"
                    )
                first = self._query(cte.this.left.copy(), outer, tables)
                tables[cte.alias] = _derived(cte, first)
            tables[cte.alias] = _derived(cte, self._query(cte.this, outer, tables))
            cte.set("materialized", None)
        scope = outer.new_child()
        outputs: dict[str, Value] = {}

        def column(node: exp.Column) -> Value:
            if not node.table and node.name in outputs:
                return outputs[node.name]
            if node.name not in scope.get(node.table, ()):
                raise Untranslatable(f"its column {node.name} is not carried")
            name, type = scope[node.table][node.name]
            return Value(Sql(self.target).quote(Name(node.table, name)), type)

        def subquery(node: Node) -> tuple[str, list[Type]]:
            node = node.copy()
            types = self._query(node, scope, tables)
            return self._written(node), types

        parts = Translator(self.source, self.target, "view", column, subquery, self.caveats)
        shown: _Shown = parts.value
        if isinstance(node, exp.Select):
            types, shown = self._select(node, scope, tables, parts)
        else:
            sides = [self._query(side, outer, tables) for side in (node.left, node.right)]
            types = [
                parts.common([Value("", a), Value("", b)]) for a, b in zip(*sides, strict=True)
            ]
            for side in (node.left, node.right):  # SQLite takes no parentheses here
                inner = side.unnest()
                if isinstance(inner, exp.Select) and not inner.args.keys() & {"order", "with_"}:
                    side.replace(side if inner.args.get("limit") else inner)
        for name, type in zip(node.named_selects, types, strict=True):
            outputs[name] = Value(Sql(self.target).quote(name), type)
            if node.args.get("distinct"):
                parts.ordered(outputs[name], equal=True)
        if order := node.args.get("order"):
            keys = (parts.sort_key(each, shown(each.this)) for each in order.expressions)
            order.set("expressions", [exp.Var(this=key) for key in keys])
        return types

    def _select(
        self, node: exp.Select, scope: Scope, tables: Mapping[str, Columns], parts: Translator
    ) -> tuple[list[Type], _Shown]:
        primary_keys: dict[str, set[str]] = {}
        joins = list(node.args.get("joins") or ())
        sources = [clause.this for clause in (node.args.get("from_"), *joins) if clause]
        for source in sources:
            nested = source.args.get("joins") or ()
            joins += nested
            sources += [each.this for each in nested]
            if isinstance(source, exp.Table) and source.name in tables:
                if source.alias_column_names:
                    raise Untranslatable(f"it renames the columns of {source.alias}")
                scope[source.alias_or_name] = tables[source.name]
                if source.name.startswith("setu relation "):
                    relation, alias = self.reads[int(source.name.split()[-1])], source.alias
                    (namespace, name), quote = relation.target, Sql(self.target).quote
                    primary_keys[alias] = {quote(Name(alias, each)) for each in relation.key}
                    source.set("this", exp.to_identifier(name, quoted=True))
                    source.set("db", namespace and exp.to_identifier(namespace, quoted=True))
            elif isinstance(source, exp.Subquery) and not source.alias:
                sources.append(source.this)
            elif isinstance(source, exp.Subquery):
                scope[source.alias] = _derived(
                    source, self._query(source.this, scope.parents, tables)
                )
            else:
                raise parts.unknown(source)
        for join in joins:
            if join.method or (join.side == "FULL" and self.target == "mysql"):
                raise Untranslatable(f"its {join.method or join.side} JOIN has no sure translation")
            if on := join.args.get("on"):
                join.set("on", exp.Var(this=parts.condition(on).sql))
            join.set("kind", None if on else "CROSS")
        for clause in filter(None, (node.args.get("where"), node.args.get("having"))):
            clause.set("this", exp.Var(this=parts.condition(clause.this).sql))
        shown: _Shown = parts.value
        if group := node.args.get("group"):
            if any(value for name, value in group.args.items() if name != "expressions"):
                raise parts.unknown(group)
            keys = [parts.ordered(parts.value(each), equal=True) for each in group.expressions]
            group.set("expressions", [exp.Var(this=key.sql) for key in keys])
            if (self.source, self.target) == ("mysql", "postgres"):
                shown = partial(_any_of_group, parts, {key.sql for key in keys}, primary_keys)
        if (distinct := node.args.get("distinct")) and distinct.args.get("on"):
            raise Untranslatable("its DISTINCT ON has no sure translation")
        values = [shown(_without_alias(each)) for each in node.expressions]
        named = zip(values, node.named_selects, strict=True)
        node.set("expressions", [exp.alias_(exp.Var(this=v.sql), n, quoted=True) for v, n in named])
        types = [TEXT if v.type == UNKNOWN and v.constant is not None else v.type for v in values]
        return types, shown


def _any_of_group(
    parts: Translator, grouped: set[str], primary_keys: Mapping[str, set[str]], node: Node
) -> Value:
    """MySQL shows a column that is not grouped by from any row. Postgres must be told to."""
    value = parts.value(node)
    if value.sql in grouped or node.find(exp.AggFunc, exp.Window, exp.Select):
        return value
    for column in (each for each in node.find_all(exp.Column) if each.table):
        key = primary_keys.get(column.table)
        if parts.value(column).sql not in grouped and not (key and key <= grouped):
            return Value(f"(array_agg({value.sql}))[1]", value.type)
    return value


def _without_alias(node: Node) -> Node:
    return node.this if isinstance(node, exp.Alias) else node


def _derived(node: Node, types: list[Type]) -> Columns:
    names = node.alias_column_names or node.this.named_selects
    return {name: (name, type) for name, type in zip(names, types, strict=False)}
