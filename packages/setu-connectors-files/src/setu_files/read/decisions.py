"""From the shapes in a column to the type that loses nothing."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_files.read import shapes
from setu_files.read.shapes import COMMA, DAY_FIRST, MONTH_FIRST, POINT, TEXT, TIME, Shape
from setu_files.sources import TypedConfig

MARKS = {".": POINT, ",": COMMA}
_USUAL_NULLS = "(?i: *(?:null|none|nil|nan|n/?a|#n/a|-+|\\?|\\\\N) *)"
_SHORT_YEAR = re.compile(r"\d\d?([/.-])(\d\d?|[A-Za-z]{3})\1\d\d( \d\d?:.*)?")
_MAYBE_NULL = Shape(_USUAL_NULLS, flags=frozenset({"void"}))
_CODE = re.compile(r"[0-9]+([eE][0-9]+)?")
_SERIAL = re.compile(r"\d{1,3}((\.\d{3}){2,}|( \d{3})+)")
_SAMPLE = 20


@dataclass
class ColumnProfile:
    """The shapes seen in a column so far, each with its first value. Once it is known to be
    text, nothing more is added; its first values, the `sample`, then show what else it holds."""

    seen: dict[Shape, str] = field(default_factory=dict)
    sample: list[str] = field(default_factory=list)
    nulls: bool = False
    twins: tuple[str, str] | None = None
    """Two values that are the same only as numbers, such as 1.1 and 1.10."""

    @property
    def blank(self) -> bool:
        return all("void" in shape.flags and shape is not _MAYBE_NULL for shape in self.seen)

    @property
    def uneven(self) -> bool:
        return len({shape.fraction for shape in self.seen if shape.fraction}) > 1

    @property
    def may_have_twins(self) -> bool:
        return TEXT not in self.seen and self.uneven and "padded" in _flags(self.seen)

    def widest(self) -> dict[Shape, str]:
        """`seen`, without the numbers that a wider shape takes in, to keep a pattern small."""
        order = sorted(self.seen, key=lambda shape: shape.fraction)
        return {
            shape: self.seen[shape]
            for index, shape in enumerate(order, 1)
            if not any(_takes_in(wide, shape, self.seen[shape]) for wide in order[index:])
        }

    def merge(self, other: ColumnProfile) -> ColumnProfile:
        sample, twins = [*self.sample, *other.sample][:_SAMPLE], self.twins or other.twins
        return ColumnProfile(other.seen | self.seen, sample, self.nulls or other.nulls, twins)

    def add(self, values: pa.Array, date_format: str | None, null_words: Sequence[str]) -> None:
        self.nulls = self.nulls or values.null_count > 0
        if TEXT in self.seen:
            return
        values = values.drop_null()
        if len(self.sample) < _SAMPLE:
            self.sample += [value[:100] for value in values[:_SAMPLE].to_pylist()]
        pattern = "|".join(shape.pattern for shape in self.seen) if self.seen else None
        while len(values):
            if pattern is not None:
                values = values.filter(pc.invert(full_match(values, pattern)))
            if len(values):
                value = values[0].as_py()
                shape = shapes.shape_of(value, date_format, self.uneven)
                if value in null_words:  # in quotes, or the parser would have made it NULL
                    shape = Shape(shapes.literal(value), flags=frozenset({"void"}))
                elif shape is TEXT and re.fullmatch(_USUAL_NULLS, value):
                    shape = _MAYBE_NULL
                even = not self.uneven
                self.seen.setdefault(shape, value)
                for each in [
                    v for s, v in self.seen.items() if s.fraction and even and self.uneven
                ]:
                    self.seen.setdefault(shapes.shape_of(each, date_format, uneven=True), each)
                if shape is TEXT or not _readings(self.seen):
                    self.seen.setdefault(TEXT, value)
                    return
                values, pattern = values[1:], shape.pattern


def _takes_in(wide: Shape, narrow: Shape, example: str) -> bool:
    zeros = "padded" in wide.flags or "padded" not in narrow.flags
    return zeros and narrow.fraction > 0 and bool(re.fullmatch(wide.pattern, example))


@dataclass(frozen=True)
class Decision:
    """How a column is read. If `plain`, Arrow's CSV parser can produce the type by itself.

    A text column keeps what the option `types` would need: the type that it would `otherwise`
    have, and any `doubt` that another option must settle first.
    """

    field: pa.Field
    plain: bool = True
    mark: str = POINT
    date_formats: tuple[str, ...] = ()
    declared: bool = False
    note: str | None = None
    warning: str | None = None
    otherwise: pa.DataType | None = None
    doubt: str | None = None
    also: str | None = None
    """For a text column, the word for a type that would hold every value as well."""

    @property
    def is_text(self) -> bool:
        return is_plain_text(self.field)

    def as_text(self, warning: str | None = None) -> Decision:
        name, kind = self.field.name, self.field.type
        text = replace(self, field=pa.field(name, pa.string()), plain=True, otherwise=kind)
        return replace(text, note=None, warning=warning and f"{name}: {warning}")


def is_plain_text(field: pa.Field) -> bool:
    return setu.is_text(field.type) and not setu.logical_type(field)


def wider(known: pa.Field, seen: pa.Field) -> pa.Field:
    """As `setu.widen`, except that inferred numbers, which seldom fill 38 digits, stay decimals."""
    kinds = known.type, seen.type
    if all(pa.types.is_integer(kind) or pa.types.is_decimal(kind) for kind in kinds):
        scale = max(getattr(kind, "scale", 0) for kind in kinds)
        if 0 < scale <= 18 and max(getattr(kind, "precision", 0) for kind in kinds) == 38:
            return known.with_type(pa.decimal128(38, scale))
    if is_plain_text(seen) and not is_plain_text(known):
        return pa.field(known.name, pa.string())
    return setu.widen(known, seen)


def _doubtful(name: str, doubt: str) -> Decision:
    text = pa.field(name, pa.string())
    return Decision(text, warning=f"{name}: stays text, as {doubt}", doubt=doubt)


def full_match(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, f"^(?:{pattern})$")


def _readings(seen: Iterable[Shape]) -> set[str]:
    """The ways in which every value can be read; a stand-in while there are no values."""
    each = [{name for name, _ in s.readings} for s in seen if "void" not in s.flags]
    return set.intersection(*each) if each else {""}


def proven_marks(columns: Iterable[ColumnProfile]) -> set[str]:
    """The decimal marks of the columns that leave no doubt."""
    found = [_readings(c.seen) for c in columns if TEXT not in c.seen and not _is_serial(c.seen)]
    return {mark for mark in (POINT, COMMA) if {mark} in found}


def _is_serial(seen: Mapping[Shape, str]) -> bool:
    """Whether every value has the same groups of digits, as addresses and tax numbers do."""
    values = [value for shape, value in seen.items() if "void" not in shape.flags]
    return len(values) == 1 and bool(_SERIAL.fullmatch(values[0].strip()))


def decide(
    name: str, profile: ColumnProfile, config: TypedConfig, likely_mark: str | None
) -> Decision:
    """The type that loses nothing. `likely_mark` settles 1.234 where the column cannot."""
    seen = profile.seen
    if TEXT in seen or not _readings(seen):
        return _text(name, profile, config, likely_mark)
    decision = _typed(name, seen, config, likely_mark)
    if decision.is_text:
        return decision
    if profile.twins:
        advice = f"if they are the same, give types={name}:decimal"
        return decision.as_text(
            f"stays text, to keep {' and '.join(profile.twins)} apart; {advice}"
        )
    if _MAYBE_NULL in seen:
        word = seen[_MAYBE_NULL].strip()
        advice = f"if that means no value, give null_words={word}"
        return decision.as_text(f"stays text because of {word!r}; {advice}")
    return replace(decision, plain=decision.plain and all("plain" in s.flags for s in seen))


def _text(
    name: str, profile: ColumnProfile, config: TypedConfig, likely_mark: str | None
) -> Decision:
    """A text column, with a warning if half of its first values are something else."""
    text = Decision(pa.field(name, pa.string()), mark=likely_mark or POINT)
    odd = profile.seen.get(TEXT) or next(iter(profile.seen.values()))
    if _SHORT_YEAR.fullmatch(odd) and not config.date_format:
        return _doubtful(name, f"{odd} has no plain year; give date_format, such as %d/%m/%y")
    digited = [value for value in profile.sample if re.search("[0-9]", value)]
    if not digited or 2 * len(digited) < len(profile.sample):
        return text
    found = [
        (shapes.shape_of(shapes.without_formatting(v), config.date_format), v) for v in digited
    ]
    usual = [(shape, value) for shape, value in found if shape is not TEXT]
    if 2 * len(usual) < len(profile.sample) or _CODE.fullmatch(odd):
        return replace(text, note=f"{name}: text, to keep its codes" if usual else None)
    because = f"stays text because of {odd[:40]!r}"
    most = _typed(name, dict(reversed(usual)), config, likely_mark)
    if most.is_text:
        advice = "its values are written in more than one way"
        return replace(text, doubt=most.doubt, warning=f"{name}: {because}; {most.doubt or advice}")
    word = str(most.field.type).partition("[")[0].rstrip("0123456789")
    word = "timestamptz" if getattr(most.field.type, "tz", None) else word
    word = word if pa.types.is_temporal(most.field.type) else "decimal"
    advice = f"to convert it, and quarantine what does not fit, give types={name}:{word}"
    # The sample cannot vouch for the scale, nor for a mark that it does not show.
    mark = most.mark if "marked" in _flags(shape for shape, _ in usual) else text.mark
    return replace(most.as_text(f"{because}; {advice}"), otherwise=None, mark=mark)


def _typed(
    name: str, seen: Mapping[Shape, str], config: TypedConfig, likely_mark: str | None
) -> Decision:
    valued = {shape: value for shape, value in seen.items() if "void" not in shape.flags}
    readings = _readings(valued)
    if readings & {DAY_FIRST, MONTH_FIRST}:
        return _moments(name, valued, readings)
    if readings & {POINT, COMMA}:
        if not config.decimal_mark and _is_serial(valued):
            value = next(iter(valued.values())).strip()
            return _doubtful(name, f"{value} may be a code; if it is a number, give decimal_mark=,")
        if config.decimal_mark:
            readings &= {MARKS[config.decimal_mark]}
        return _numbers(name, valued, readings, likely_mark)
    if TIME in readings:
        return Decision(pa.field(name, pa.time64("ns" if _digits(valued, TIME) else "us")))
    # A lone N or no is as likely a grade or Norway.
    truth = readings == {"true"} or (readings and len(_flags(valued)) == 2)
    also = "boolean" if valued and not truth else None
    return Decision(pa.field(name, pa.bool_() if truth else pa.string()), also=also)


def _flags(seen: Iterable[Shape]) -> set[str]:
    return {flag for shape in seen for flag in shape.flags}


def _digits(seen: Iterable[Shape], reading: str) -> int:
    return max(dict(shape.readings)[reading] for shape in seen)


def _numbers(
    name: str, seen: Mapping[Shape, str], readings: set[str], likely_mark: str | None
) -> Decision:
    text, flags = Decision(pa.field(name, pa.string())), _flags(seen)
    doubtful = [v for s, v in seen.items() if "marked" in s.flags and re.search("[.,]", v)]
    if len(readings) == 2 and doubtful:
        if likely_mark is None:
            return _doubtful(
                name,
                f"the mark in {doubtful[0].strip()} could be for decimals or for thousands; "
                "give decimal_mark=. or decimal_mark=,",
            )
        readings = {likely_mark}
    if not readings:
        return text.as_text("stays text, as its numbers do not agree with decimal_mark")
    if all("word" in shape.flags for shape in seen):
        return text
    mark = POINT if POINT in readings else COMMA
    scale = _digits(seen, mark)
    if not scale and "unbounded" not in flags and flags & {"plus", "big"}:
        why = "a leading +" if "plus" in flags else "more digits than an integer holds"
        return replace(text, note=f"{name}: text, to keep {why}")
    if "unbounded" in flags or max(shape.whole for shape in seen) + scale > 38:
        column = setu.column(name, pa.string(), logical="decimal")
    else:
        column = pa.field(name, pa.decimal128(38, scale) if scale else pa.int64())
    grouped = mark == POINT and any("," in value for value in doubtful)
    note = f"{name}: read with a {mark}" if mark == COMMA or grouped else None
    return Decision(column, mark == POINT, mark, note=note)


def _moments(name: str, seen: Mapping[Shape, str], readings: set[str]) -> Decision:
    text, flags = Decision(pa.field(name, pa.string())), _flags(seen)
    order = DAY_FIRST if DAY_FIRST in readings else MONTH_FIRST
    digits, problem = _digits(seen, order), None
    formats = {shape.date_format or "": value for shape, value in seen.items()}
    if "either" in flags and len(readings) > 1:
        shape = next(shape for shape in seen if "either" in shape.flags)
        day_first = shape.date_format or ""
        return _doubtful(
            name,
            f"{seen[shape].strip()} could be day first or month first; give "
            f"date_format={day_first} or date_format={_swapped(day_first)}",
        )
    if {"zoned", "naive"} <= flags:
        problem = "only some of its times have a zone"
    elif digits and "far" in flags:
        problem = "no timestamp holds both its years and its nanoseconds"
    if problem:
        return replace(text, warning=f"{name}: stays text, as {problem}")
    if order == MONTH_FIRST:
        formats = {
            _swapped(s.date_format or "") if "either" in s.flags else s.date_format or "": value
            for s, value in seen.items()
        }
    kind = pa.timestamp("ns" if digits else "us", "UTC" if "zoned" in flags else None)
    spelling = " and ".join(formats)
    return Decision(
        pa.field(name, kind if "clock" in flags else pa.date32()),
        date_formats=tuple(formats),
        note=None if spelling == "%Y-%m-%d" else f"{name}: dates read as {spelling}",
    )


def _swapped(day_first: str) -> str:
    return f"%m{day_first[2]}%d{day_first[5:]}"
