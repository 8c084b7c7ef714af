"""mask: hide the values of sensitive columns."""

from __future__ import annotations

from collections import defaultdict
from functools import cache, partial
from typing import Annotated, Self

import pyarrow as pa
from pydantic import Field, model_validator

import setu
from setu_operators.columns import with_arrays, with_fields
from setu_operators.masking.column import MaskedColumn, Masking, Method
from setu_operators.masking.key import Key
from setu_operators.masking.methods import KEYED
from setu_operators.nested.masks import MemberMasks
from setu_operators.problems import Problems
from setu_operators.shorthand import shorthand


class MaskConfig(setu.Config):
    columns: dict[str, Annotated[Masking, shorthand(Masking, "method", Method)]] = Field(
        {}, description="Column names, each with a method, or with a mapping that says more."
    )
    members: dict[str, Annotated[Masking, shorthand(Masking, "method", Method)]] = Field(
        {},
        description="After unnest: likewise, names or paths of members, such as `email` or "
        "`items.card`. Each is masked wherever and whenever it appears, in child tables too.",
    )
    key: setu.Secret | None = Field(
        None,
        min_length=1,
        description="The key for every method but redact and partial. By default SETU_MASK_KEY, "
        "or else a random key that is made once and kept as mask.key in Setu's data folder.",
    )

    @model_validator(mode="after")
    def _masks_something(self) -> Self:
        if not (self.columns or self.members):
            raise ValueError("give columns, each with a method")
        return self


class Mask:
    def __init__(self, config: MaskConfig) -> None:
        self._config = config
        self._key = cache(lambda: Key(config.key.get_secret_value() if config.key else None))
        self._columns: dict[str, MaskedColumn] = {}

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        given, columns, problems = self._config.columns, self._columns, Problems()
        for name, how in given.items() if problems.check_exist(given, stream.schema) else ():
            with problems.collect():
                field, declared = stream.schema.field(name), stream.target_types.get(name)
                columns[name] = MaskedColumn(field, how, declared, name in stream.key, self._key)
        self._members = members = MemberMasks(self._config.members, stream, self._key)
        if self._config.members and stream.shape is None:
            problems.append("members goes after an unnest step; add one, or give --nested tables")
        self._nested: dict[str, pa.Field] = {}
        for field in stream.schema if self._config.members else ():
            with problems.collect():
                if field.name not in given and (masked := members.prepare(field)) is not None:
                    self._nested[field.name] = masked
        problems.raise_if_any()
        distinct = [name for name, column in columns.items() if column.one_to_one]
        fields = [*(column.field for column in columns.values()), *self._nested.values()]
        output = with_fields(stream, fields, distinct)
        self._schema, mark = output.schema, None
        if any(how.method in KEYED for how in (*given.values(), *self._config.members.values())):
            mark = self._key().fingerprint + "".join(each.fitting for each in columns.values())
        derived = {field.name: [field.name] for field in fields}
        hides = members.hides if self._config.members else None
        return setu.Prepared(
            output, derived=derived, reads=(), masks=list(derived), fingerprint=mark, hides=hides
        )

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        arrays, reasons = {}, defaultdict(list)
        masks = {name: column.mask for name, column in self._columns.items()}
        masks |= {name: partial(self._members.mask, field) for name, field in self._nested.items()}
        for name, mask in masks.items():
            arrays[name], faults = mask(data[name])
            for row, reason in faults.items():
                reasons[row].append(reason)
        masked = with_arrays(data, arrays, self._schema)
        if not reasons:
            return setu.Processed(masked)
        kept = pa.array([row for row in range(len(data)) if row not in reasons], pa.int64())
        refused = [setu.Refusal(row, tuple(reasons[row])) for row in sorted(reasons)]
        return setu.Processed(masked.take(kept), kept, refused)


SPEC = setu.OperatorSpec(
    kind="mask",
    spi=1,
    display_name="Mask",
    description="Hide sensitive columns, in the target and in rejected rows. NULL stays NULL.",
    config=MaskConfig,
    create=Mask,
    rejects=True,
)
