"""Targets that end in one transaction, and what their foreign keys would find afterwards."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import setu
from setu_sql.dialect import Session
from setu_sql.schema import ForeignKey, TableName
from setu_sql.sink.last_step.ending import PARENT, Ending
from setu_sql.sink.plan import parent_names, plan_name

_EFFECTS = {"CASCADE": "delete", "SET NULL": "change", "SET DEFAULT": "change"}


class Group:
    def __init__(self, session: Session, endings: Sequence[Ending]) -> None:
        self.session, self.dialect, self.endings = session, session.dialect, endings
        self._named = {plan_name(self.dialect, each.layout.name): each for each in endings}
        self.keys = list(dict.fromkeys(k for each in endings for k in each.table.foreign_keys))
        self._above = {each: self._ancestors(each) for each in endings}

    def member(self, name: TableName) -> Ending | None:
        return self._named.get(plan_name(self.dialect, name))

    def keys_from(self, ending: Ending) -> list[ForeignKey]:
        return [key for key in ending.table.foreign_keys if self.member(key.child) is ending]

    def keys_to(self, ending: Ending) -> list[ForeignKey]:
        return [key for key in ending.table.foreign_keys if self.member(key.parent) is ending]

    def in_cycle(self, ending: Ending) -> bool:
        return ending in self._above[ending]

    def layers(self) -> list[list[Ending]]:
        """Parents first. The tables of a cycle share a layer, and each other has its own."""
        layers: dict[frozenset[Ending], list[Ending]] = {}
        for each in self.endings:
            layers.setdefault(frozenset({each, *self._above[each]}), []).append(each)
        return [layers[above] for above in sorted(layers, key=len)]

    def _ancestors(self, ending: Ending) -> set[Ending]:
        found, todo = set[Ending](), [ending]
        while todo:
            child = todo.pop()
            names = parent_names(self.dialect, child.layout.name, child.table)
            new = {self._named[name] for name in names if name in self._named} - found
            found |= new
            todo += new
        return found

    def is_orphan(self, key: ForeignKey, alias: str) -> str:
        """A condition on a row of the child: afterwards it would refer to no row."""
        parent, hint = self.member(key.parent), self.dialect.index_hint.format(PARENT)
        same, sources = self.refers(key, alias, PARENT), []
        if parent and parent.brings(key.parent_columns):
            sources.append(f"{parent.staged_rows} {PARENT} WHERE {same}")
        if stays := parent.stays(PARENT, key.parent_columns) if parent else "1 = 1":
            sources.append(f"{self._rows(key.parent)} {PARENT} WHERE {same} AND {stays}")
        absent = (f"NOT EXISTS (SELECT {hint}1 FROM {source})" for source in sources)
        return " AND ".join([self._has_parent(key, alias), *absent])

    def refers(self, key: ForeignKey, child: str, parent: str) -> str:
        """The parent's column comes first, so that SQLite compares by its collation."""
        pairs = zip(key.parent_columns, key.columns, strict=True)
        quote = self.dialect.quote
        return " AND ".join(f"{parent}.{quote(p)} = {child}.{quote(c)}" for p, c in pairs)

    def is_unreferenced(self, ending: Ending) -> Iterator[str]:
        """Conditions on a row of the table. MySQL lets a DELETE read only a copy of that."""
        for key in self.keys_to(ending):
            names = self.dialect.names(key.columns)
            used = f"(SELECT DISTINCT {names} FROM {self._rows(key.child)}) setu_c"
            same = self.refers(key, "setu_c", ending.name)
            yield f"NOT EXISTS (SELECT 1 FROM {used} WHERE {same})" if key.readable else "1 = 0"

    def is_used(self, key: ForeignKey) -> bool:
        rows = f"{self._rows(key.child)} setu_c WHERE {self._has_parent(key, 'setu_c')}"
        return not key.readable or self.has_any(rows)

    def has_any(self, rows: str) -> bool:
        return bool(self.session.run(f"SELECT 1 FROM {rows} {self.dialect.first_rows(1)}"))

    def count(self, rows: str) -> int:
        return int(self.session.run(f"SELECT COUNT(*) FROM (SELECT 1 AS n FROM {rows}) f")[0][0])

    def check_referrers(self) -> None:
        """Stop if a row that stays would lose its parent, or be changed by a cascade."""
        for parent in self.endings:
            for key in self.keys_to(parent):
                moves = parent.key and parent.brings_rows and not parent.is_key(key.parent_columns)
                if (parent.deletes or moves) and self._loses_parents(parent, key):
                    raise self._refusal(parent, key)

    def _loses_parents(self, parent: Ending, key: ForeignKey) -> bool:
        child = self.member(key.child)
        if not (stays := child.stays("setu_c", key.columns) if child else "1 = 1"):
            return False
        self.session.tune_joins(False)
        if not key.readable:  # the database refuses by itself, unless it cascades
            leaving = f"{parent.rows} WHERE {parent.leaves(parent.name)}"
            return key.changes_children and parent.deletes and self.has_any(leaving)
        # A row that has no parent even now is none of this run's doing.
        now = f"SELECT 1 FROM {parent.rows} setu_o WHERE {self.refers(key, 'setu_c', 'setu_o')}"
        lost = f"{self.is_orphan(key, 'setu_c')} AND {stays} AND EXISTS ({now})"
        return self.has_any(f"{self._rows(key.child)} setu_c WHERE {lost}")

    def _refusal(self, parent: Ending, key: ForeignKey) -> setu.SetuError:
        name, effect = parent.table.name, _EFFECTS.get(key.on_delete, "orphan")
        mode = "overwrite" if parent.replaces else "merge"
        remedy = f"copy {key.child} in the same command with --mode {mode}, or delete those rows"
        if not key.readable:
            remedy = f"this user may not read all of {key.child}, so grant it that"
        elif self.member(key.child):
            remedy = "mend those rows in the source, and any of them that are in quarantine"
        problem = (
            f"foreign keys of {key.child} ({', '.join(key.columns)}) point at rows of {name} that "
            f"the source no longer has, and removing these would {effect} rows of {key.child}"
        )
        if parent.replaces:
            return setu.ConfigError(f"{problem}, so the old rows stay; {remedy}")
        return setu.ConstraintError(f"{problem}, so nothing was deleted; {remedy}")

    def _has_parent(self, key: ForeignKey, alias: str) -> str:
        return " AND ".join(f"{alias}.{self.dialect.quote(c)} IS NOT NULL" for c in key.columns)

    def _rows(self, name: TableName) -> str:
        member = self.member(name)
        return member.rows if member else self.session.table(name)
