"""flatten: turn the members of structs into columns, and the items of a list into rows."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
from pydantic import Field

import setu
from setu_operators import json_values
from setu_operators.columns import with_arrays, with_schema
from setu_operators.fan_out import Position, fan_out, fan_out_stream
from setu_operators.problems import Problems
from setu_operators.rejects import Rejects

_FOR_OBJECTS = "take the members of a JSON object with a jsonextract step"


class FlattenConfig(setu.Config):
    columns: list[str] = Field(
        [],
        description="Structs, and at most one list, map or column of JSON arrays. "
        "By default, every struct.",
    )
    separator: str = Field("_", description="What joins a struct's name to a member's.")
    position: Position = None


class Flatten:
    def __init__(self, config: FlattenConfig) -> None:
        self._config = config

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        config, problems, schema = self._config, Problems(), stream.schema
        problems.check_exist(config.columns, schema)
        structs = [field.name for field in schema if pa.types.is_struct(field.type)]
        self._chosen = [name for name in schema.names if name in (config.columns or structs)]
        lists = [name for name in self._chosen if name not in structs]
        problems.extend(
            f"{name} is {setu.type_name(schema.field(name).type)}, not a struct, list or JSON; "
            "cast it to json, or use a split step"
            for name in lists
            if _item(schema.field(name)) is None
        )
        if len(lists) > 1:
            problems.append(f"{' and '.join(lists)} each make rows; flatten one in each step")
        if not config.columns and not structs:
            problems.append(f"no column is a struct; name a list in columns, or {_FOR_OBJECTS}")
        if config.position and not lists:
            problems.append("position goes with a list; name one in columns")
        problems.raise_if_any()
        self._list = lists[0] if lists else None
        fields, derived = [], {}
        for field in schema:
            if field.name not in self._chosen:
                fields.append(field)
                continue
            whole = _item(field) if field.name == self._list else field
            for member, _ in self._members(whole, pa.nulls(0, whole.type)):
                fields.append(member)
                derived[member.name] = [field.name]
        if self._list:
            output = fan_out_stream(stream, self._list, fields, config.position)
            derived |= {config.position: [self._list]} if config.position else {}
        else:
            output = with_schema(
                stream, fields, () if {*stream.key} & {*self._chosen} else stream.key
            )
        problems.check_distinct(output.schema.names)
        problems.raise_if_any()
        self._schema = output.schema
        return setu.Prepared(
            output,
            derived=derived,
            reads=self._chosen,
            fans_out=bool(self._list),
            position=config.position,
        )

    def _members(self, field: pa.Field, array: pa.Array) -> Iterator[tuple[pa.Field, pa.Array]]:
        if not pa.types.is_struct(field.type) or not field.type.num_fields:
            yield field.with_nullable(True), array
            return
        for member, values in zip(field.type, array.flatten(), strict=True):
            name = f"{field.name}{self._config.separator}{member.name}"
            yield from self._members(member.with_name(name), values)

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        rejects, taken, arrays = Rejects(), None, {}
        if self._list:
            lists = _lists(data[self._list], data.field(self._list), rejects)
            item, others = _item(data.field(self._list)), data.drop_columns([self._list])
            if refused := rejects.refused:
                kept = setu.kept_rows(len(lists), refused)
                lists, others = lists.take(kept), others.take(kept)
            taken, items, positions = fan_out(lists, others)
            data = others.take(taken)
            taken = kept.take(taken) if refused else taken
            arrays = {field.name: array for field, array in self._members(item, items)}
            if self._config.position:
                arrays[self._config.position] = positions
        for name in self._chosen:
            if name != self._list:
                arrays |= {f.name: a for f, a in self._members(data.field(name), data[name])}
        return setu.Processed(with_arrays(data, arrays, self._schema), taken, rejects.refused)


def _item(field: pa.Field) -> pa.Field:
    """The field for the items of a list, under the list's name; None if it is no list."""
    kind = field.type
    if setu.logical_type(field) == "json" or kind == pa.json_():
        return setu.column(field.name, pa.string(), logical="json")
    if pa.types.is_map(kind):
        return pa.field(field.name, pa.struct([kind.key_field, kind.item_field]))
    return kind.value_field.with_name(field.name) if setu.is_list(kind) else None


def _lists(array: pa.Array, field: pa.Field, rejects: Rejects) -> pa.Array:
    if pa.types.is_map(field.type):
        return array.cast(pa.list_(_item(field).type))
    if setu.is_list(field.type):
        return array
    lists: list[list[str | None] | None] = []
    for index, value in enumerate(json_values.load(array)):
        if isinstance(value, list):
            lists.append([None if item is None else setu.dump_json(item) for item in value])
            continue
        lists.append(None)
        if value is json_values.INVALID:
            rejects.add([index], f"{field.name}: {json_values.NOT_JSON}")
        elif value is not None:
            rejects.add([index], f"{field.name}: is not a JSON array; {_FOR_OBJECTS}")
    return pa.array(lists, pa.list_(pa.string()))


SPEC = setu.OperatorSpec(
    kind="flatten",
    spi=1,
    display_name="Flatten",
    description="Turn the members of structs into columns, and the items of a list into rows.",
    config=FlattenConfig,
    create=Flatten,
    rejects=True,
)
