"""Finding values that only their trailing zeros tell apart, as the versions 1.1 and 1.10."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from setu_files.read.csv_scan import CsvFile
from setu_files.read.csv_syntax import with_line_end

_MAX_DISTINCT = 500_000
"""A column with this many different fractions, and no twins among them, is a measurement."""


def find_twins(file: CsvFile) -> None:
    """Read again the columns whose shapes allow for twins, and note a pair in their profiles."""
    found = {i: list[pa.Array]() for i, each in enumerate(file.profiles) if each.may_have_twins}
    if not found:
        return
    with file.content.utf8(file.config.encoding, file.blocks[0].start) as stream:
        for block in file.blocks:
            data = with_line_end(stream.read(block.size))
            if rows := data if block.clean else file.check_rows(data).rows:
                table = file.parse(rows, dict.fromkeys(found, pa.string()), final=False)
                for index, chunks in found.items():
                    values = pc.utf8_trim(pc.unique(table[str(index)]), " ")
                    chunks.append(
                        values.filter(pc.match_substring_regex(values, r"[.,]0*[1-9]\d*$"))
                    )
            for index, chunks in list(found.items()):
                due = chunks and sum(map(len, chunks[1:])) >= len(chunks[0])
                if due or (chunks and block is file.blocks[-1]):
                    chunks[:] = [pc.unique(pa.concat_arrays(chunks))]
                    file.profiles[index].twins = _twins(chunks[0])
                    if file.profiles[index].twins or len(chunks[0]) > _MAX_DISTINCT:
                        del found[index]
            if not found:
                return


def _twins(distinct: pa.Array) -> tuple[str, str] | None:
    trimmed = pc.utf8_rtrim(distinct, "0")
    counts = trimmed.value_counts()
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    if not len(repeated):
        return None
    first, second = distinct.filter(pc.equal(trimmed, repeated[0]))[:2].to_pylist()
    return first, second
