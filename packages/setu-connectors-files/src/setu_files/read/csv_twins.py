"""Finding values that only their trailing zeros tell apart, as the versions 1.1 and 1.10."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from setu_files.read.csv_scan import CsvFile
from setu_files.read.csv_syntax import with_line_end

_MAX_DISTINCT = 500_000
"""A column with this many different fractions, and no twins among them, is a measurement."""


def find_twins(files: Sequence[CsvFile], columns: Sequence[Mapping[str, int]]) -> None:
    """Read again the columns whose shapes allow for twins, and note a pair in a profile.

    Zeros are only a file's format if it always pads, or never does: so 3.5 in one file and 3.50 in
    another are one number, unless some file has both 1.9 and 1.10.
    """
    pairs = list(zip(files, columns, strict=True))
    found = {
        name: list[pa.Array]()
        for file, names in pairs
        for name, index in names.items()
        if file.profiles[index].may_have_twins
    }
    for file, names in pairs:
        if file.blocks and (wanted := {names[name]: name for name in found if name in names}):
            _search(file, wanted, found)


def _search(file: CsvFile, wanted: dict[int, str], found: dict[str, list[pa.Array]]) -> None:
    """Add to the fractions `found` in each column, which leaves there once it is settled."""
    with file.content.utf8(file.config.encoding, file.blocks[0].start) as stream:
        for block in file.blocks:
            data = with_line_end(stream.read(block.size))
            if rows := data if block.clean else file.check_rows(data).rows:
                table = file.parse(rows, dict.fromkeys(wanted, pa.string()), final=False)
                for index, name in wanted.items():
                    values = pc.utf8_trim(pc.unique(table[str(index)]), " ")
                    found[name].append(
                        values.filter(pc.match_substring_regex(values, r"[.,]0*[1-9]\d*$"))
                    )
            for index, name in list(wanted.items()):
                chunks = found[name]
                due = chunks and sum(map(len, chunks[1:])) >= len(chunks[0])
                if due or (chunks and block is file.blocks[-1]):
                    chunks[:] = [pc.unique(pa.concat_arrays(chunks))]
                    file.profiles[index].twins = _twins(chunks[0])
                    if file.profiles[index].twins or len(chunks[0]) > _MAX_DISTINCT:
                        del found[name], wanted[index]
            if not wanted:
                return


def _twins(distinct: pa.Array) -> tuple[str, str] | None:
    trimmed = pc.utf8_rtrim(distinct, "0")
    counts = trimmed.value_counts()
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    if not len(repeated):
        return None
    first, second = distinct.filter(pc.equal(trimmed, repeated[0]))[:2].to_pylist()
    return first, second
