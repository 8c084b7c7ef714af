"""CSV in which NULL is an empty field and the empty string is a quoted one."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, TextIO

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_files.compression import split_name
from setu_files.sinks import FORMULA, CsvSinkConfig
from setu_files.write.format import ExistingFile, Format, Merge, Record, match_case
from setu_files.write.pipe import text_sink

_SEPARATORS = ",;\t|"
_BOM = "\ufeff"


def create(config: CsvSinkConfig) -> setu.Sink:
    delimiter = config.delimiter or ("\t" if split_name(config.path)[1] == ".tsv" else ",")
    return text_sink(config, Csv(delimiter, config.escape_formulas), has_header=True)


@dataclass(frozen=True)
class Csv(Format):
    delimiter: str
    escape_formulas: bool
    suffix = ".csv"

    def read_options(self, text_columns: Sequence[str]) -> dict[str, object]:
        return {**super().read_options(text_columns), "header": True, "keep_blank_rows": True}

    def layout_options(self, file: BinaryIO, stream: setu.Stream) -> dict[str, object]:
        return {} if self.inspect(file, stream).problem else {"skip_rows": 0, "skip_footer": 0}

    def prepare(self, data: pa.RecordBatch) -> tuple[pa.RecordBatch, list[setu.Refusal]]:
        fields = []
        for field, array in zip(data.schema, data.columns, strict=True):
            kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
            number = setu.logical_type(field) == "decimal" or setu.is_text_fallback(field)
            fields.append(self._field(array, setu.is_text(kind) and not number, data.num_columns))
        return pa.RecordBatch.from_arrays(fields, names=data.schema.names), []

    def encoder(self, out: BinaryIO, schema: pa.Schema) -> _Encoder:
        out.write(f"{self._header(schema.names)}\n".encode())
        return _Encoder(out, self.delimiter)

    def inspect(self, file: BinaryIO, stream: setu.Stream) -> ExistingFile:
        try:
            with _text(file) as text:
                records = self._records(text)
                _, names = next(records, ("", None))
                has_rows = next(records, None) is not None
        except (UnicodeError, csv.Error) as error:
            return ExistingFile(True, problem=f"is not CSV in UTF-8 ({error})")
        if names is None:
            return ExistingFile()
        ours = {self._shown(name): name for name in stream.schema.names}
        names = [
            ours.get(name.strip(), ours.get(name, name)) if name not in ours else ours[name]
            for name in names
        ]
        if len(set(names)) < len(names):
            return ExistingFile(True, problem="has a header that repeats a name")
        if not set(match_case(stream.schema.names, names)) & set(names):
            return ExistingFile(
                True,
                problem=f"has none of these columns in its first line, cut at {self.delimiter!r} "
                "(the destination option delimiter)",
            )
        return ExistingFile(has_rows, pa.schema((name, pa.string()) for name in names))

    def records(self, file: BinaryIO) -> Iterator[Record]:
        try:
            with _text(file) as text:
                records = self._records(text)
                _, names = next(records, ("", []))
                yield from (dict(zip(names, fields, strict=False)) for _, fields in records)
        except csv.Error as error:
            raise ValueError(error) from error

    def merge(self, merge: Merge, out: BinaryIO) -> None:
        names, ending = merge.schema.names, "\n"
        header = self._header(names)
        try:
            if merge.base is None:
                out.write(f"{header}\n".encode())
            else:
                with _text(merge.base) as text:
                    ending = self._copy_base(text, names, out)
            for piece in merge.pieces:
                with piece.open(encoding="utf-8", newline="") as text:
                    records = self._records(text)
                    more = len(names) - len(next(records)[1])
                    if more or ending != "\n":
                        self._pad(records, more, ending, out)
                    else:
                        while block := text.read(1 << 20):
                            out.write(block.encode())
        except (UnicodeError, csv.Error) as error:
            raise setu.FatalError(
                f"{merge.path} is not CSV in UTF-8 ({error}), so nothing was added to it; "
                "mend it and give the same command again"
            ) from error

    def _copy_base(self, text: TextIO, names: list[str], out: BinaryIO) -> str:
        """Copy the existing file, with any new columns. Returns its line ending."""
        records = self._records(text)
        line, known = next(records, ("", []))
        expected = [self._shown(name).strip() for name in names[: len(known)]]
        if [name.strip() for name in known] != expected:
            raise csv.Error("its header has changed since this run began, which needs --restart")
        ending = line[len(line.rstrip("\r\n")) :] or "\n"
        new = names[len(known) :]
        parts = [line.rstrip("\r\n")] * bool(known) + [self._header(new)] * bool(new)
        out.write((self.delimiter.join(parts) + ending).encode())
        self._pad(records, len(new), ending, out, blank_is_row=len(known) == 1)
        return ending

    def _pad(
        self,
        records: Iterator[tuple[str, list[str]]],
        more: int,
        ending: str,
        out: BinaryIO,
        blank_is_row: bool = True,
    ) -> None:
        for line, fields in records:
            padding = self.delimiter * more if fields or blank_is_row else ""
            out.write((line.rstrip("\r\n") + padding + ending).encode())

    def _records(self, text: TextIO) -> Iterator[tuple[str, list[str]]]:
        """Each record as it is written, and as fields."""
        csv.field_size_limit(2**31 - 1)
        taken: list[str] = []

        def lines() -> Iterator[str]:
            for number, line in enumerate(iter(text.readline, "")):
                taken.append(line)
                yield line if number else line.removeprefix(_BOM)

        for fields in csv.reader(lines(), delimiter=self.delimiter, strict=True):
            yield "".join(taken), fields
            taken.clear()

    def _shown(self, name: str) -> str:
        return str(self._guarded(pa.array([name]))[0].as_py()) if self.escape_formulas else name

    def _header(self, names: list[str]) -> str:
        return self.delimiter.join(self._field(pa.array(names, pa.string()), True, 1).to_pylist())

    def _guarded(self, text: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(text, f"^({FORMULA})", r"'\1")

    def _field(self, array: pa.Array, is_text: bool, width: int) -> pa.Array:
        text = setu.to_text(array)
        if self.escape_formulas and is_text:
            text = self._guarded(text)
        # With no delimiter on a line, a reader might take another separator for one.
        special = '"\r\n' + self.delimiter + (_SEPARATORS if width == 1 else "")
        content = setu.text_bytes(text).to_pybytes()
        quote = pc.equal(pc.binary_length(text), 0)
        if b" " in content or b"\t" in content:  # a row of bare spaces would pass for a blank one
            quote = pc.or_(quote, pc.ascii_is_space(text))
        for character in special:
            if character.encode() in content:
                quote = pc.or_(quote, pc.match_substring(text, character))
        if pc.any(quote).as_py():
            inner = pc.replace_substring(text, '"', '""') if b'"' in content else text
            text = pc.if_else(quote, pc.binary_join_element_wise('"', inner, '"', ""), text)
        return text.fill_null("")


@dataclass(frozen=True)
class _Encoder:
    out: BinaryIO
    delimiter: str

    def write(self, data: pa.RecordBatch) -> None:
        *first, last = data.columns
        last = pc.binary_join_element_wise(last, "\n", "")
        self.out.write(setu.text_bytes(pc.binary_join_element_wise(*first, last, self.delimiter)))

    def flush(self) -> None:
        pass


@contextmanager
def _text(file: BinaryIO) -> Iterator[TextIO]:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    try:
        yield text
    finally:
        text.detach()
