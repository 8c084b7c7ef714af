"""mask: hide the values of sensitive columns."""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from typing import Annotated

import pyarrow as pa
from pydantic import Field

import setu
from setu_operators.columns import with_arrays, with_fields
from setu_operators.masking.column import MaskedColumn, Masking, Method
from setu_operators.masking.key import Key
from setu_operators.masking.methods import KEYED
from setu_operators.problems import Problems
from setu_operators.shorthand import shorthand


class MaskConfig(setu.Config):
    columns: dict[str, Annotated[Masking, shorthand(Masking, "method", Method)]] = Field(
        min_length=1,
        description="Column names, each with a method, or with a mapping that says more.",
    )
    key: setu.Secret | None = Field(
        None,
        min_length=1,
        description="The key for every method but redact and partial. By default SETU_MASK_KEY, "
        "or else a random key that is made once and kept as mask.key in Setu's data folder.",
    )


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
        problems.raise_if_any()
        distinct = [name for name, column in columns.items() if column.one_to_one]
        output = with_fields(stream, (column.field for column in columns.values()), distinct)
        self._schema, mark = output.schema, None
        if any(how.method in KEYED for how in given.values()):
            mark = self._key().fingerprint + "".join(each.fitting for each in columns.values())
        derived = {name: [name] for name in columns}
        return setu.Prepared(
            output, derived=derived, reads=(), masks=list(columns), fingerprint=mark
        )

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        arrays, reasons = {}, defaultdict(list)
        for name, column in self._columns.items():
            arrays[name], faults = column.mask(data[name])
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
