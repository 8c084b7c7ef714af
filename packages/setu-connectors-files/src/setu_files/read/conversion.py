"""From a column's text to its values, in the type that was decided or that the user declared."""

from __future__ import annotations

import re
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_files.read import shapes
from setu_files.read.content import Content
from setu_files.read.decisions import MARKS, Decision, full_match
from setu_files.read.shapes import POINT
from setu_files.sources import TypedConfig

_DECLARED = {
    "text": pa.string(),
    "integer": pa.int64(),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}


def declare(
    decisions: Mapping[str, Decision], config: TypedConfig, content: Content
) -> dict[str, Decision]:
    """`decisions`, overruled by the option `types`."""
    for name in () if content.declared else config.types.keys() - decisions.keys() - {"*"}:
        raise setu.ConfigError(
            f"types: there is no column {name!r}; {setu.suggest(name, decisions)}"
        )
    result = dict(decisions)
    for name, found in decisions.items():
        word = config.types.get(name) or config.types.get("*")
        word = content.declared(name) if content.declared else word
        if word is None:
            continue
        if word == "decimal":
            kind = found.otherwise or found.field.type
            unbounded = setu.column(name, pa.string(), logical="decimal")
            column = pa.field(name, kind) if pa.types.is_decimal(kind) else unbounded
        else:
            kind = _DECLARED.get(word) or pa.decimal128(*map(int, re.findall(r"\d+", word)))
            column = pa.field(name, kind)
        mark = MARKS[config.decimal_mark] if config.decimal_mark else found.mark
        if word != "text" and found.doubt:
            raise setu.ConfigError(f"{name}: {found.doubt}")
        formats = (*filter(None, [config.date_format]), *found.date_formats, *shapes.CERTAIN)
        result[name] = Decision(column, word == "text", mark, formats, declared=word != "text")
    return result


def convert(text: pa.Array, decision: Decision) -> tuple[pa.Array, list[int]]:
    """The values of a column that is not plain, and the indices of those that do not fit."""
    kind = decision.field.type
    text = pc.utf8_trim(text, " ")
    text = pc.if_else(pc.equal(text, ""), None, text)
    if pa.types.is_boolean(kind):
        text = pc.utf8_lower(text)
        for words, value in (shapes.TRUE_WORDS.keys(), "1"), (shapes.TRUE_WORDS.values(), "0"):
            text = pc.if_else(pc.is_in(text, pa.array(list(words))), value, text)
    elif pa.types.is_temporal(kind):
        coded = text.dictionary_encode()
        spelt = [shapes.iso_moment(v, decision.date_formats) for v in coded.dictionary.to_pylist()]
        text = pa.array(spelt, pa.string()).take(coded.indices)
    else:
        text = _plain_numbers(text, decision)
    if pa.types.is_string(kind):
        number = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?|NaN|-?Infinity"
        return text, pc.indices_nonzero(pc.invert(full_match(text, number))).to_pylist()
    if decision.declared or pa.types.is_time(kind):
        return setu.fit(text, kind)
    return text.cast(kind), []


def _plain_numbers(text: pa.Array, decision: Decision) -> pa.Array:
    mark = "." if decision.mark == POINT else ","
    groups = shapes.GROUP_MARKS.replace(mark, "")
    for old, new in shapes.FORMATTING if decision.declared else ():
        text = pc.replace_substring_regex(text, old, new)
    plain = text
    for old, new in [*((group, "") for group in groups), (mark, "."), ("\u2212", "-")]:
        plain = pc.replace_substring(plain, old, new)
    plain = pc.utf8_ltrim(plain, "+")
    if pa.types.is_string(decision.field.type):
        plain = pc.replace_substring_regex(plain, "^(-?)[iI]nf$", r"\1Infinity")
    if not decision.declared:
        return plain
    # No profile vouches for these values: 1,5 must not become 15, while 007 is meant to be 7.
    sound = rf"[-+\x{{2212}}]?(\d*|\d{{1,3}}([{groups}]\d{{2,3}})*[{groups}]\d{{3}})([{mark}]\d*)?"
    plain = pc.replace_substring_regex(plain, r"^(-?)0+(\d)", r"\1\2")
    sound += "|-?[iI]nf"
    unsound = text if mark == "." else pc.replace_substring(text, ".", ",")
    return pc.if_else(full_match(text, sound), plain, unsound)


def convert_columns(
    arrays: Mapping[str, pa.Array], decisions: Mapping[str, Decision], label: str
) -> tuple[dict[str, pa.Array], list[setu.Rejected]]:
    """Convert the columns that need it, and take out the rows that defy a declared type."""
    converted = dict(arrays)
    reasons: dict[int, list[str]] = {}
    for name, array in arrays.items():
        if not (decision := decisions[name]).plain:
            converted[name], misfits = convert(array, decision)
            wanted = setu.logical_type(decision.field) or setu.type_name(decision.field.type)
            for index in misfits:
                reason = f"{name}: the value in {label} does not fit {wanted}, which types asks for"
                if pa.types.is_temporal(decision.field.type):
                    reason += "; if it is spelt another way, give date_format"
                reasons.setdefault(index, []).append(reason)
    if not reasons:
        return converted, []
    refused = [setu.Refusal(index, tuple(reasons[index])) for index in sorted(reasons)]
    given = pa.record_batch(dict(arrays))
    rows = setu.text_rows(given.take([each.index for each in refused]))
    kept = setu.kept_rows(len(given), refused)
    return {name: array.take(kept) for name, array in converted.items()}, [
        setu.Rejected(row, each.reasons) for row, each in zip(rows, refused, strict=True)
    ]
