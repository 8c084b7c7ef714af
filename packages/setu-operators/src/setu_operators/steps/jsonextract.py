"""jsonextract: take values out of JSON documents, with every digit of every number."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Annotated, Any, Self

import pyarrow as pa
from pydantic import Field, model_validator

import setu
from setu_operators import json_values, type_names
from setu_operators.columns import with_arrays, with_fields
from setu_operators.conversion import convert
from setu_operators.problems import Problems
from setu_operators.rejects import Rejects
from setu_operators.shorthand import shorthand

_SEGMENT = re.compile(
    r"""\.(?P<name>[^.\[\]"'*]+)|\."(?P<quoted>[^"]*)"|\[(?P<index>-?\d{1,9})\]"""
    r"""|\["(?P<double>[^"]*)"\]|\['(?P<single>[^']*)'\]"""
)


class Extraction(setu.Config):
    path: str = Field(
        description="The way to one value, such as $.address.city, $.tags[0] or $['a.b']. "
        "A value that is not there is NULL."
    )
    type: str = Field("string", description=f"The value's type: {type_names.DESCRIPTION}.")

    @model_validator(mode="after")
    def _is_readable(self) -> Self:
        _segments(self.path)
        type_names.named_field("", self.type)
        return self


class JsonExtractConfig(setu.Config):
    column: str = Field(description="The column that holds JSON text, or a struct or list.")
    columns: dict[str, Annotated[Extraction, shorthand(Extraction, "path")]] = Field(
        min_length=1,
        description="New column names, each with its path, or with a mapping that adds a type.",
    )


class JsonExtract:
    def __init__(self, config: JsonExtractConfig) -> None:
        self._config = config

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        config, problems = self._config, Problems()
        problems.check_exist([config.column], stream.schema)
        problems.raise_if_any()
        fields = (type_names.named_field(name, how.type) for name, how in config.columns.items())
        output = with_fields(stream, fields)
        self._schema = output.schema
        return setu.Prepared(output, derived={n: [config.column] for n in config.columns}, reads=())

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        config, rejects, arrays = self._config, Rejects(), {}
        loaded = json_values.load(data[config.column])
        broken = (index for index, each in enumerate(loaded) if each is json_values.INVALID)
        rejects.add(broken, f"{config.column}: {json_values.NOT_JSON}")
        for name, how in config.columns.items():
            values, field = loaded, self._schema.field(name)
            for segment in _segments(how.path):
                values = [_member(value, segment) for value in values]
            render = setu.dump_json if setu.logical_type(field) == "json" else _text
            texts = [None if v is None or v is json_values.INVALID else render(v) for v in values]
            text = pa.array(texts, pa.string())
            source = field if render is setu.dump_json else pa.field(name, pa.string())
            arrays[name], misfits = convert(text, source, field)
            rejects.add(misfits, f"{name}: the value at {how.path} does not fit {how.type}")
        return rejects.apply(with_arrays(data, arrays, self._schema))


def _segments(path: str) -> list[str | int]:
    """The member names and indexes along `path`, whose leading $ is optional."""
    rest = path[1:] if re.match(r"\$($|[.\[])", path) else path if path[:1] == "[" else f".{path}"
    found = list(_SEGMENT.finditer(rest))
    if "".join(match[0] for match in found) != rest:
        raise ValueError(
            f"{path!r} is not a path to one value, such as $.items[0].sku; for every item of "
            "a list, extract the list with the type json and add a flatten step"
        )
    return [int(m["index"]) if m["index"] else m[m.lastgroup or 0] for m in found]


def _member(value: Any, segment: str | int) -> Any:
    if isinstance(segment, str):
        return value.get(segment) if isinstance(value, dict) else None
    inside = isinstance(value, list) and -len(value) <= segment < len(value)
    return value[segment] if inside else None


def _text(value: Any) -> str:
    if isinstance(value, Decimal) and abs(value.adjusted()) < 100:
        return f"{value:f}"
    return value if isinstance(value, str) else setu.dump_json(value)


SPEC = setu.OperatorSpec(
    kind="jsonextract",
    spi=1,
    display_name="Extract JSON",
    description="Take values out of a JSON column, into typed columns.",
    config=JsonExtractConfig,
    create=JsonExtract,
    rejects=True,
)
