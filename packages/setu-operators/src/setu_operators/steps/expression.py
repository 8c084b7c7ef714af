"""expression: reshape the row with a SQL select list."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
from pydantic import Field

import setu
from setu_operators.columns import value_columns, with_arrays, with_schema
from setu_operators.problems import Problems, no_column
from setu_operators.rejects import Rejects
from setu_operators.sql import bindings, engine, syntax
from setu_operators.sql.expression import Sql
from setu_operators.sql.projection import Projection


class ExpressionConfig(setu.Config):
    select: Sql = Field(
        description="A SQL select list, such as: id, upper(name) AS name. "
        "* stands for every column, and takes EXCLUDE, REPLACE and RENAME."
    )


class SelectList:
    def __init__(self, config: ExpressionConfig) -> None:
        self._config = config

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        problems, names = Problems(), stream.schema.names
        self._named: list[str] = []
        items = list(self._items(value_columns(stream.schema), problems))
        problems.check_distinct(name for name, _ in items)
        if not items and not problems:
            problems.append("no column would be left; keep at least one")
        if setu.TYPES_COLUMN in names:
            items.append((setu.TYPES_COLUMN, setu.TYPES_COLUMN))
        with problems.collect():
            self._projection = Projection(dict(items), stream.schema)
        problems.raise_if_any()
        expressions, sources = self._projection.expressions, self._projection.sources
        carried = {
            name: each.columns[0]
            for name, each in expressions.items()
            if each.sql is None and each.columns[0] in names
        }
        now_called = {old: new for new, old in reversed(carried.items())}
        key = [now_called[n] for n in stream.key] if now_called.keys() >= set(stream.key) else []
        output = with_schema(stream, self._projection.fields.values(), key)
        self._schema = output.schema
        return setu.Prepared(
            output,
            derived={name: sources[name] for name in sources if name not in carried},
            renamed={new: old for new, old in carried.items() if new != old},
            reads=[*dict.fromkeys([*carried.values(), *self._named])],
        )

    def _items(self, names: list[str], problems: Problems) -> Iterator[tuple[str, str]]:
        """Each output column's name and SQL."""
        for item in syntax.parse_list(self._config.select):
            if item["class"] == "STAR":
                yield from self._star(item, names, problems)
            elif item["alias"]:
                yield item["alias"], syntax.render(item)
            elif path := item.get("column_names"):
                own = bindings.find(path[0], names) if len(path) == 1 else None
                yield own or path[-1], syntax.render(item)
            else:
                problems.append(f"{syntax.render(item)} has no name; add AS and a name")

    def _star(
        self, star: syntax.Node, names: list[str], problems: Problems
    ) -> Iterator[tuple[str, str]]:
        if any(star[k] for k in ("columns", "relation_name", "qualified_exclude_list", "alias")):
            problems.append("only a plain * is allowed; name the columns, or use a flatten step")
            return

        def column(written: str) -> str:
            if (name := bindings.find(written, names)) is None:
                problems.append(no_column(written, names))
                return written
            self._named.append(name)
            return name

        excluded = set(map(column, star["exclude_list"]))
        replaced = {column(e["key"]): syntax.render(e["value"]) for e in star["replace_list"]}
        renamed = {column(e["key"]["column"]): e["value"] for e in star["rename_list"]}
        for name in names:
            if name not in excluded:
                yield renamed.get(name, name), replaced.get(name, engine.identifier(name))

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        rejects = Rejects()
        arrays = self._projection.evaluate(data, rejects)
        return rejects.apply(with_arrays(data, arrays, self._schema))


SPEC = setu.OperatorSpec(
    kind="expression",
    spi=1,
    display_name="Expression",
    description="Reshape the row with a SQL select list. Only the listed columns remain.",
    config=ExpressionConfig,
    create=SelectList,
    rejects=True,
)
