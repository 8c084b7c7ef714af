"""CSV files as a table: the scans of all its files decide each column, and a second pass reads."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_files.compression import split_name
from setu_files.read import shapes
from setu_files.read.content import UTF8, Content, Piece, Table, assemble, match_names, refused_text
from setu_files.read.conversion import convert_columns
from setu_files.read.csv_columns import Columns, decide_columns
from setu_files.read.csv_rows import footer_lines
from setu_files.read.csv_scan import CsvFile, line_at, scan_file
from setu_files.read.csv_syntax import count_lines, with_line_end
from setu_files.read.csv_twins import find_twins
from setu_files.read.decisions import Decision, proven_marks
from setu_files.read.new_files import file_source
from setu_files.read.source import FileSource
from setu_files.sinks import FORMULA
from setu_files.sources import CsvConfig

PART_BYTES, _MAX_PARTS = 32 << 20, 16
_TOTALS = re.compile(
    rb"(?i)[\W_]*(grand |sub)?(totals?|totale|totaal|sum|summe|gesamt\w*):?[\" ]*[,;|\t]"
)


def source(config: CsvConfig) -> FileSource:
    return file_source(config, scan)


def scan(
    contents: Sequence[Content],
    config: CsvConfig,
    scratch: str,
    cells: bool = False,
    own_marks: bool = False,
) -> Table:
    """With `cells`, the files are sheets written out with quotes around text and nothing else.

    With `own_marks`, the option `decimal_mark` only settles files that prove no mark.
    """
    with ThreadPoolExecutor(1) as pool:
        files = [scan_file(content, config, pool, cells) for content in contents]
    if own_marks and any(proven_marks(file.profiles) for file in files):
        config = config.model_copy(update={"decimal_mark": None})
    headers = [file.layout.names for file in files]
    if config.escape_formulas:
        headers = [_unescaped(pa.array(names, pa.string())).to_pylist() for names in headers]
    spellings = match_names(headers)
    columns = [
        {name: index for index, name in enumerate(names) if not _is_margin(file, index)}
        for file, names in zip(files, spellings, strict=True)
    ]
    find_twins(files, columns)
    decisions, own = decide_columns(files, columns, config, cells)
    contents[0].check_width(len(decisions))

    def read(index: int, at: int, schema: pa.Schema, wire_rows: int = 0) -> Iterator[Piece]:
        texts = (f.name for f in schema if not f.equals(decisions[f.name].field, True))
        chosen = own[index] | {name: decisions[name].as_text() for name in texts}
        if not (wire_rows and _is_wire(files[index], columns[index], chosen, schema)):
            wire_rows = 0
        return _read(files[index], columns[index], chosen, at, schema, wire_rows)

    warnings = [f"{posixpath.basename(f.content.label)}: {w}" for f in files for w in _warnings(f)]
    if len(warnings) > 6:
        warnings[5:] = [f"and {len(warnings) - 5} more like these"]
    if (
        config.date_format
        and not contents[0].declared
        and not any(each.date_formats for each in decisions.values())
    ):
        warnings.append(f"no column has dates like {config.date_format}; check date_format")
    pairs = zip(files, columns, strict=True)
    filled = {n for file, names in pairs for n, i in names.items() if not file.profiles[i].blank}
    return Table(
        schema=pa.schema(decision.field for decision in decisions.values()),
        read=read,
        read_wire=read,
        rows=sum(file.rows for file in files),
        notes=[
            *(note for file in files for note in file.layout.notes),
            *(decision.note for decision in decisions.values() if decision.note),
        ],
        warnings=[*warnings, *(each.warning for each in decisions.values() if each.warning)],
        inferred=frozenset(n for n, d in decisions.items() if not cells and _inferred(d, config)),
        problems=list(filter(None, map(_footer_problem, files, columns))),
        blank=frozenset(n for n, d in decisions.items() if n not in filled and d.is_text),
        doubts={name: each.warning for name, each in decisions.items() if each.warning},
        otherwise={name: each.also for name, each in decisions.items() if each.also},
        cuts=() if cells else list(_cuts(files)),
    )


def _cuts(files: Sequence[CsvFile]) -> Iterator[tuple[int, int]]:
    """Parts of equal size, except that a file which must be read from its start is not cut."""
    total = sum(block.size for file in files for block in file.blocks)
    parts, size = min(total // PART_BYTES, _MAX_PARTS), 0
    for index, file in enumerate(files if parts > 1 else ()):
        seeks = file.config.encoding in UTF8 and not split_name(file.content.path)[2]
        for block in file.blocks:
            if size * parts >= total and (seeks or block is file.blocks[0]):
                yield index, block.start
                size = 0
            size += block.size


def _inferred(decision: Decision, config: CsvConfig) -> bool:
    """Whether the column has a type that no option asked for."""
    kind = decision.field.type
    numeric = setu.is_number(kind) or setu.logical_type(decision.field)
    asked = config.decimal_mark if numeric else decision.date_formats and config.date_format
    return not (decision.is_text or decision.declared or asked)


def _is_margin(file: CsvFile, index: int) -> bool:
    """A column with no name and no values, as a delimiter at the end of each line makes."""
    seen = file.profiles[index].seen
    return index in file.layout.unnamed and seen.keys() <= {shapes.EMPTY, shapes.SPACES}


def _warnings(file: CsvFile) -> Iterator[str]:
    yield from file.layout.warnings
    if not file.layout.names:
        yield "is empty"
    if file.config.keep_blank_rows is None:
        if file.separator_rows:
            rows = f"{file.separator_rows} row{'s' * (file.separator_rows > 1)}"
            yield f"skipped {rows} with no values; to keep such rows, give keep_blank_rows=true"
        if file.keeps_blank and file.profiles[0].nulls:
            yield "blank lines are read as NULL; to skip them, give keep_blank_rows=false"
    lines = [line for line in file.tail.splitlines() if line.strip(b" \t,;|")]
    if [bool(_TOTALS.match(line)) for line in lines[-2:]] == [False, True]:
        yield "the last row looks like totals; to leave it out, give skip_footer=1"


def _footer_problem(file: CsvFile, columns: Columns) -> str | None:
    if file.config.skip_footer is not None or len(columns) < 2:
        return None
    first = min(columns.values())
    if not (lines := footer_lines(file.tail, file.layout.dialect, len(file.profiles), first)):
        return None
    return (
        f"{file.content.label}: the table seems to end in a note; "
        f"give skip_footer={lines} to leave it out, or skip_footer=0 to load it"
    )


def _is_wire(
    file: CsvFile, columns: Columns, decisions: Mapping[str, Decision], schema: pa.Schema
) -> bool:
    """Whether its sound rows are, as they stand, the schema's columns in `setu.Wire`'s CSV."""
    in_order = list(columns) == schema.names and len(columns) == len(file.profiles) > 1
    rewritten = file.all_quoted or file.config.null_words or file.config.escape_formulas
    return file.strict and in_order and not rewritten and all(decisions[n].plain for n in columns)


def _read(
    file: CsvFile,
    columns: Columns,
    decisions: Mapping[str, Decision],
    at: int,
    schema: pa.Schema,
    wire_rows: int,
) -> Iterator[Piece]:
    blocks = [block for block in file.blocks if block.start >= at]
    if not blocks:
        return
    content, encoding = file.content, file.config.encoding
    if at not in (0, blocks[0].start):
        raise content.error("another version of Setu saved this position; use --restart")
    # A declared type can refuse a row, whether or not its column is wanted.
    wanted = set(schema.names)
    names = [name for name in columns if name in wanted or decisions[name].declared]
    types = {
        columns[n]: decisions[n].field.type if decisions[n].plain else pa.string() for n in names
    }
    line = line_at(content, encoding, blocks[0].start) if file.faults else 0
    with content.utf8(encoding, blocks[0].start) as stream:
        for block in blocks:
            rows = data = with_line_end(stream.read(block.size))
            rejected: list[setu.Rejected] = []
            if not block.clean:
                checked = file.check_rows(data)
                rows, counted, here = checked.rows, 0, line
                for offset, text, reason in checked.faults:
                    here, counted = here + count_lines(data[counted:offset]), offset
                    rejected.append(
                        refused_text(content, here, text.decode().rstrip("\r\n"), reason)
                    )
            line += count_lines(data) if file.faults else 0
            if wire_rows and block.clean and (count := _line_feeds(data)) <= wire_rows:
                wire = setu.Wire("csv", data)
                yield Piece(block.start, wire.batch(count).data, wire=wire)
                continue
            arrays, count = {}, 0
            if rows:
                table = file.parse(rows, types or {0: pa.string()}, final=True)
                arrays = {n: _nulled(file, table[str(columns[n])], decisions[n]) for n in names}
                arrays, misfits = convert_columns(arrays, decisions, content.label)
                count, rejected = len(table) - len(misfits), rejected + misfits
            yield Piece(block.start, assemble(schema, arrays, count), tuple(rejected))


def _line_feeds(data: bytes) -> int:
    """`replace` searches with memchr, and so takes a third of the time of `count`."""
    return len(data) - len(data.replace(b"\n", b""))


def _nulled(file: CsvFile, values: pa.ChunkedArray, decision: Decision) -> pa.Array:
    """Outside text, a null word means NULL even in quotes."""
    array = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if file.config.escape_formulas and setu.is_text(array.type):
        array = _unescaped(array)
    if decision.plain or not file.config.null_words:
        return array
    return pc.if_else(pc.is_in(array, pa.array(file.config.null_words)), None, array)


def _unescaped(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, f"^'({FORMULA})", r"\1")
