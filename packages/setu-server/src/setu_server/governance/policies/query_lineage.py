"""Which columns of a query or a view are made from sensitive ones.

Columns are followed by name alone, through every level at once. So a harmless one may be taken for
a sensitive one's namesake, and never the other way round.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

import sqlglot
from sqlglot import exp

import setu

_DIALECTS = {"sqlserver": "tsql"} | {
    kind: kind
    for kind in ("postgres", "mysql", "sqlite", "duckdb", "oracle", "snowflake", "clickhouse")
}
_RESHAPING = exp.Pivot, exp.Columns, exp.Command, exp.MatchRecognize, exp.Apply
_CHANGING = "replace", "rename"
_WITHOUT_VALUES = exp.Count, exp.Exists


class UntraceableError(Exception):
    """Any of the stream's columns may hold a sensitive value. It says why."""


def trace(
    source: setu.ConfiguredSource, stream: setu.Stream, sensitive: Collection[str]
) -> tuple[dict[str, str], set[str]]:
    """Each column that is made from a sensitive one, with that one; and the names that are read.

    The names of sensitive columns are in lower case.
    """
    if source.spec.kind not in _DIALECTS:
        _check_other_language(source.spec.kind, stream.definition, sensitive)
        return {}, set()
    statement = _Statement(source, sensitive)
    if stream.definition is None:
        statement.add_relation(stream.namespace, stream.name, stream)
    else:
        statement.add_query(stream.definition)
    statement.follow()
    found = {name: statement.origin(name.casefold()) for name in stream.schema.names}
    return {name: origin for name, origin in found.items() if origin}, statement.stored


def _check_other_language(kind: str, query: str | None, sensitive: Collection[str]) -> None:
    if query is None:
        raise UntraceableError("the view's definition cannot be read")
    names = "|".join(map(re.escape, sensitive))
    # MongoDB copies a value only through a path that starts with $, and joins whole documents.
    use = rf'"\$([^"]*\.)?({names})\b|\$\$(ROOT|CURRENT)|\$(getField|function)\b'
    if re.search(use if kind == "mongodb" else rf"\b({names})\b", query, re.I):
        raise UntraceableError("the query uses a sensitive column in a way that cannot be followed")


class _Statement:
    """A query together with the views that it reads."""

    def __init__(self, source: setu.ConfiguredSource, sensitive: Collection[str]) -> None:
        self._source, self._sensitive = source, set(sensitive)
        self._origins = {name: name for name in sensitive}
        self._nodes: list[exp.Expr] = []
        self._columns: dict[str, list[str] | None] = {}
        """By table, where they are known."""
        self._listed: list[tuple[list[str], exp.Expr]] = []
        """The names that are given to a query's columns by position."""
        self._unnamed: str | None = None
        """What a column is made from whose name the server chooses."""
        self._declared: set[str] = set()
        self._relations: set[str] = set()
        self._seen: set[tuple[str | None, str]] = set()
        self.stored: set[str] = set()

    def add_query(self, text: str) -> exp.Expr:
        try:
            tree = sqlglot.parse_one(text, read=_DIALECTS[self._source.spec.kind])
        except (sqlglot.errors.SqlglotError, RecursionError):
            raise UntraceableError("the SQL cannot be followed") from None
        query: exp.Expr = tree.expression if isinstance(tree, exp.Create) else tree
        nodes = list(query.walk())
        self._nodes += nodes
        own = {node.alias.casefold() for node in nodes if isinstance(node, exp.CTE)}
        for node in nodes:
            is_star = isinstance(node, exp.Star)
            if isinstance(node, _RESHAPING) or (is_star and any(map(node.args.get, _CHANGING))):
                raise UntraceableError("the SQL reshapes its columns")
            if isinstance(node, exp.Alias):
                self._declared.add(node.alias.casefold())
            elif isinstance(node, exp.TableAlias):
                self._relations.add(node.name.casefold())
                self._declared.update(each.name.casefold() for each in node.columns)
            elif isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
                self._relations.add(node.name.casefold())
                if node.db or node.name.casefold() not in own:
                    db, name = (self._stored_name(node.args.get(key)) for key in ("db", "this"))
                    self.add_relation(db or None, name)
        return query

    def _stored_name(self, name: exp.Identifier | None) -> str:
        dialect = sqlglot.Dialect.get_or_raise(_DIALECTS[self._source.spec.kind])
        return dialect.normalize_identifier(name.copy()).name if name else ""

    def add_relation(
        self, namespace: str | None, name: str, stream: setu.Stream | None = None
    ) -> None:
        if (namespace, name) in self._seen:
            return
        self._seen.add((namespace, name))
        source, text = self._source, ""
        for selector in [f"{namespace}.{name}"] * bool(namespace) + [name]:
            with suppress(setu.ConfigError):
                stream = stream or source.streams([selector])[0]
        columns = [each.casefold() for each in stream.schema.names] if stream else None
        again = self._columns.get(name.casefold(), columns) != columns
        self._columns[name.casefold()] = None if again else columns
        self.stored.update(columns or ())
        if plugin := source.capability(setu.ViewDescriber):
            with source.calling():
                if (found := plugin.view_query(namespace, name)) is None:
                    return
            text = found
        if text:
            query = self.add_query(text)
            self._listed += [(columns, query)] if columns else []
        elif (stream is None and name.casefold() != "dual") or (stream and stream.type == "view"):
            raise UntraceableError(f"the definition of {name} cannot be read")

    def origin(self, name: str) -> str | None:
        return self._origins.get(name) or (None if self._is_column(name) else self._unnamed)

    def follow(self) -> None:
        before = None
        while before != (before := (len(self._origins), self._unnamed)):
            for name, origin in list(self._links()):
                if origin:
                    self._origins.setdefault(name.casefold(), origin)

    def _links(self) -> Iterator[tuple[str, str | None]]:
        for names, query in self._listed:
            yield from self._by_position(names, query)
        for node in self._nodes:
            if isinstance(node, exp.Alias) and _gives_rows(node.parent_select):
                yield node.alias, self._used(node.this)
            elif isinstance(node, exp.Select) and _gives_rows(node):
                yield from self._unnamed_links(node)
            elif isinstance(node, exp.SetOperation) and _gives_rows(node):
                if (left := self._selected(node.left)) is not None:
                    yield from self._by_position([name for name, _ in left], node.right)
                elif self._used(node):
                    raise UntraceableError("the columns of a UNION's * are not known; list them")
            elif isinstance(node, exp.Table | exp.Subquery | exp.CTE | exp.Lateral | exp.UDTF):
                yield from self._relation_links(node)

    def _unnamed_links(self, select: exp.Select) -> Iterator[tuple[str, str | None]]:
        for each in select.expressions:
            if not isinstance(each, exp.Alias | exp.Column | exp.Star) and (of := self._used(each)):
                self._unnamed = of
                # Postgres names an expression after a column in it.
                yield from ((name.name, of) for name in each.find_all(exp.Identifier))

    def _relation_links(self, node: exp.Expr) -> Iterator[tuple[str, str | None]]:
        inner = node.this
        if not isinstance(inner, exp.Query | exp.Identifier | exp.Table):
            if _gives_rows(node.parent_select) and self._used(node):
                raise UntraceableError("a function in FROM reads a sensitive column")
        elif names := node.alias_column_names:
            yield from self._by_position(names, node if isinstance(node, exp.Table) else inner)

    def _by_position(self, names: list[str], query: exp.Expr) -> Iterator[tuple[str, str | None]]:
        selected = self._selected(query)
        origins = [of for _, of in selected] if selected else [self._whole_row()] * len(names)
        for name, origin in zip(names, origins, strict=False):
            self._unnamed = self._unnamed or (None if name else origin)
            yield name, origin

    def _selected(self, query: exp.Expr) -> list[tuple[str, str | None]] | None:
        """Each column's name and origin, in order. None if a * stands for unknown ones."""
        if isinstance(query, exp.SetOperation | exp.Subquery):
            return self._selected(query.this)
        if isinstance(query, exp.Table):
            names = self._columns.get(query.name.casefold())
            return None if names is None else [(name, self.origin(name)) for name in names]
        if not isinstance(query, exp.Select):
            return None
        found: list[tuple[str, str | None]] = []
        for each in query.expressions:
            if not each.is_star:
                named = isinstance(each, exp.Alias | exp.Column)
                found.append((each.alias_or_name if named else "", self._used(each)))
                continue
            start = next((n for n in query.iter_expressions() if isinstance(n, exp.From)), None)
            if not start or query.args.get("joins") or start.this.alias_column_names:
                return None
            if (columns := self._selected(start.this)) is None:
                return None
            found += columns
        return found

    def _used(self, value: exp.Expr) -> str | None:
        """A sensitive column that the expression reads."""
        for node in value.walk(prune=lambda node: isinstance(node, _WITHOUT_VALUES)):
            found = None
            if isinstance(node, exp.Star):
                found = self._whole_row()
            elif isinstance(node, exp.Column) and not node.is_star:
                name = node.name.casefold()
                is_row = name in self._relations and name not in self.stored
                found = self.origin(name) or (self._whole_row() if is_row else None)
            elif _names_a_member(node):
                words = re.findall(r"\w+", node.name.casefold())
                found = next((word for word in words if word in self._sensitive), None)
            if found:
                return found
        return None

    def _whole_row(self) -> str | None:
        unknown = None in self._columns.values()
        held = (of for name, of in self._origins.items() if unknown or self._is_column(name))
        return next(held, None)

    def _is_column(self, name: str) -> bool:
        return name in self.stored or name in self._declared


def _gives_rows(query: exp.Expr | None) -> bool:
    """False inside an expression, which is judged as a whole."""
    parent = query and query.parent
    while isinstance(parent, exp.Subquery | exp.SetOperation | exp.Paren):
        parent = parent.parent
    return parent is None or isinstance(
        parent, exp.From | exp.Join | exp.CTE | exp.Lateral | exp.Create
    )


def _names_a_member(node: exp.Expr) -> bool:
    """Of a struct or a JSON value."""
    if isinstance(node, exp.Identifier):
        return isinstance(node.parent, exp.Dot)
    if isinstance(node, exp.Literal):
        return isinstance(node.parent, exp.Bracket) or "json" in _called(node.parent)
    return isinstance(node, exp.JSONPathKey)


def _called(node: exp.Expr | None) -> str:
    return (node.name if isinstance(node, exp.Anonymous) else type(node).__name__).lower()
