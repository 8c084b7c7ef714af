"""mask: hide the values of sensitive columns."""

from __future__ import annotations

import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

import setu
from setu_operators.columns import with_arrays, with_fields
from setu_operators.problems import Problems
from setu_operators.shorthand import shorthand

Method = Literal["redact", "partial", "hash"]


class Masking(setu.Config):
    method: Method = Field(
        description="redact gives ***; partial gives *** and the last characters; "
        "hash gives the HMAC-SHA256 of the value's text, in hex."
    )
    keep: int = Field(
        4,
        ge=1,
        description="For partial, how many characters to show. "
        "A value less than twice as long shows none.",
    )

    @model_validator(mode="after")
    def _keep_is_for_partial(self) -> Self:
        if self.keep != type(self).model_fields["keep"].default and self.method != "partial":
            raise ValueError("keep is only for the method partial; remove it")
        return self


class MaskConfig(setu.Config):
    columns: dict[str, Annotated[Masking, shorthand(Masking, "method", Method)]] = Field(
        min_length=1,
        description="Column names, each with redact, partial or hash, "
        "or with a mapping that says more.",
    )
    key: setu.Secret | None = Field(
        None,
        min_length=1,
        description="The key for hash. By default SETU_MASK_KEY, or else a random key "
        "that is made once and kept in the file mask.key in Setu's data folder.",
    )


class Mask:
    def __init__(self, config: MaskConfig) -> None:
        self._config = config

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        columns, problems = self._config.columns, Problems()
        problems.check_exist(columns, stream.schema)
        problems.raise_if_any()
        fields = (pa.field(n, pa.string(), stream.schema.field(n).nullable) for n in columns)
        output = with_fields(stream, fields, [n for n in columns if columns[n].method == "hash"])
        self._schema = output.schema
        derived = {name: [name] for name in columns}
        hashes = any(how.method == "hash" for how in columns.values())
        # Reveals no more of the key than any one hashed value does.
        mark = hmac.digest(self._key, b"\xff fingerprint", "sha256").hex() if hashes else None
        return setu.Prepared(
            output, derived=derived, reads=(), masks=list(columns), fingerprint=mark
        )

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        arrays = {
            name: self._masked(setu.to_text(data[name]), how)
            for name, how in self._config.columns.items()
        }
        return setu.Processed(with_arrays(data, arrays, self._schema))

    def _masked(self, text: pa.Array, how: Masking) -> pa.Array:
        if how.method == "redact":
            return pc.if_else(text.is_valid(), setu.MASK, None)
        if how.method == "partial":
            shown = pc.binary_join_element_wise(
                setu.MASK, pc.utf8_slice_codeunits(text, -how.keep), ""
            )
            return pc.if_else(pc.less(pc.utf8_length(text), 2 * how.keep), setu.MASK, shown)
        encoded = text.cast(pa.binary()).dictionary_encode()
        hashes = [hmac.digest(self._key, v, "sha256").hex() for v in encoded.dictionary.to_pylist()]
        return pa.array(hashes, pa.string()).take(encoded.indices)

    @cached_property
    def _key(self) -> bytes:
        given = self._config.key.get_secret_value() if self._config.key else None
        return (given or os.environ.get("SETU_MASK_KEY") or _stored_key()).encode()


def _stored_key() -> str:
    import platformdirs  # noqa: PLC0415 (start-up time)

    home = Path(os.environ.get("SETU_HOME") or platformdirs.user_data_dir("setu")).expanduser()
    path = home / "mask.key"
    try:
        if not path.exists():
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=home) as draft:
                print(f"v1-{secrets.token_hex(32)}", file=draft, flush=True)
                os.fsync(draft.fileno())
                with suppress(FileExistsError):  # another run got there first, and its key stands
                    os.link(draft.name, path)
        key = path.read_text().strip()
    except OSError as error:
        raise setu.FatalError(
            f"cannot keep the mask key in {path}: {error.strerror}; set SETU_MASK_KEY"
        ) from None
    if not key:
        raise setu.FatalError(f"the mask key in {path} is empty; restore it, or set SETU_MASK_KEY")
    return key


SPEC = setu.OperatorSpec(
    kind="mask",
    spi=1,
    display_name="Mask",
    description="Hide sensitive columns, in the target and in rejected rows. NULL stays NULL.",
    config=MaskConfig,
    create=Mask,
)
