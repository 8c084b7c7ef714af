"""One masked column: the type that its stand-ins take, and making them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

import setu
from setu_operators.masking import kinds
from setu_operators.masking.key import Key
from setu_operators.masking.methods import BLANKS, KEYED, LONGEST, SHORTEST_EMAIL, Rule

Method = Literal["redact", "partial", "hash", "fake_email", "fake_name", "fake_phone", "shift"]

_SERVES = {"redact": {*BLANKS}, "partial": {"text"}} | {name: {*by} for name, by in KEYED.items()}
_OF_ANY_TEXT = "redact", "partial", "hash"
"""These can take any value as its text, and do so unless a type is to be kept."""
_NEEDS = {"hash": LONGEST, "fake_email": 37, "fake_name": 26, "fake_phone": 0}
"""The methods whose values depend on their column, and the length past which they do not."""
_OWNERS = {"keep": "partial", "days": "shift", "keep_order": "shift", "unique": "fake_name"}


class Masking(setu.Config):
    method: Method = Field(
        description="redact gives ***; partial gives *** and the last characters; "
        "hash gives the HMAC-SHA256 of the value's text, in hex; the fakes look real; "
        "shift moves a date."
    )
    keep: int = Field(
        4,
        ge=1,
        description="For partial, how many characters to show. "
        "A value less than twice as long shows none.",
    )
    days: int = Field(90, ge=1, le=36_500, description="For shift, the most that a date moves.")
    keep_order: bool = Field(
        False,
        description="For shift: move every date back by the same secret number of days. "
        "One known date then reveals the others.",
    )
    unique: bool = Field(
        False, description="For fake_name: keep different values apart, as in a key's column."
    )
    length: int | None = Field(
        None, ge=1, description="The most characters, if fewer than the column holds."
    )
    keep_type: bool = Field(
        False, description="Give redact, partial and hash the column's own type, and not text."
    )
    ignore_case: bool = Field(
        False, description="Take values that differ only in letter case for one."
    )

    @model_validator(mode="after")
    def _options_of_the_method(self) -> Self:
        for option, method in _OWNERS.items():
            given = getattr(self, option) != type(self).model_fields[option].default
            if given and self.method != method:
                raise ValueError(f"{option} is only for the method {method}; remove it")
        return self


class MaskedColumn:
    """`declared` is the type of the existing column that it goes into, if there is one."""

    def __init__(
        self,
        field: pa.Field,
        how: Masking,
        declared: str | None,
        in_key: bool,
        key: Callable[[], Key],
    ) -> None:
        method, native = how.method, setu.native_type(field)
        keeps, own = how.keep_type or method not in _OF_ANY_TEXT, kinds.of_field(field)
        wanted = kinds.of_declared(declared or "")
        self._how, self._kind = how, _kind(field.name, method, own if keeps else "text", wanted)
        same = self._kind == own and (own != "text" or (keeps and kinds.holds_any_text(field)))
        self.field = field if same else pa.field(field.name, pa.string(), field.nullable)
        lengths = how.length, setu.text_length(declared), keeps and setu.text_length(native)
        self._limit = min(filter(None, lengths), default=None) if self._kind == "text" else None
        self._padded = keeps and bool(re.match(r"character\(|bpchar", native or ""))
        fixed = re.match(r"(binary|bit)\((\d+)", declared or native or "")
        self._bytes = int(fixed[2]) if fixed and fixed[1] == "binary" else 0
        self._bits = int(fixed[2]) if fixed and self._kind == "bit string" else 1
        length, unique = min(self._limit or LONGEST, LONGEST), how.unique or in_key
        if method == "fake_email" and length < SHORTEST_EMAIL:
            raise setu.ConfigError(
                f"{field.name!r} holds {length} characters, and fake_email needs "
                f"{SHORTEST_EMAIL}; choose hash, or widen the column"
            )
        self.one_to_one = method in KEYED and (unique or method != "fake_name")
        self._rule = (
            Rule(key(), length, unique, how.days, how.keep_order) if method in KEYED else None
        )
        facts = self._kind, min(length, _NEEDS.get(method, 0)), unique and method == "fake_name"
        plain = method not in _NEEDS or facts == ("text", _NEEDS[method], False)
        self.fitting = f" {field.name} {facts} {how.ignore_case}" * (how.ignore_case or not plain)
        """What the schema adds to the options in shaping a keyed method's values."""

    def mask(self, array: pa.Array) -> tuple[pa.Array, dict[int, str]]:
        """The stand-ins, and a reason for each row that has none."""
        text, reasons = setu.to_text(array), dict[int, str]()
        text = pc.ascii_rtrim(text, " ") if self._padded else text
        if self._rule:
            text = pc.utf8_lower(text) if self._how.ignore_case else text
            made, reasons = self._keyed(self._rule, text)
        else:
            blank = pc.if_else(text.is_valid(), self._blank(), None)
            made = self._partial(text, blank) if self._how.method == "partial" else blank
        fitted, misfits = setu.fit(made, self.field.type)
        reasons |= dict.fromkeys(
            misfits, f"its mask does not fit {setu.type_name(self.field.type)}"
        )
        return fitted, {row: f"{self.field.name}: {reason}" for row, reason in reasons.items()}

    def _blank(self) -> str:
        blank = BLANKS[self._kind][: self._limit]
        if self._kind == "list" and setu.is_text(self.field.type):
            return "{}"  # as Postgres writes an array that travels as text
        if getattr(self.field.type, "tz", None):
            return f"{blank} 00:00:00Z"
        return blank + "00" * self._bytes if self._kind == "bytes" else blank * self._bits

    def _partial(self, text: pa.Array, blank: pa.Array) -> pa.Array:
        keep = self._how.keep
        shown = pc.binary_join_element_wise(setu.MASK, pc.utf8_slice_codeunits(text, -keep), "")
        shown = pc.utf8_slice_codeunits(shown, -self._limit) if self._limit else shown
        return pc.if_else(pc.less(pc.utf8_length(text), 2 * keep), blank, shown)

    def _keyed(self, rule: Rule, text: pa.Array) -> tuple[pa.Array, dict[int, str]]:
        make, encoded = KEYED[self._how.method][self._kind], text.dictionary_encode()
        made: list[str | None] = []
        faults: dict[int, str] = {}
        for place, value in enumerate(encoded.dictionary.to_pylist()):
            try:
                made.append(make(rule, value))
            except ValueError as error:
                made.append(None)
                faults[place] = f"{error}, as {self._how.method} needs"
        places = encoded.indices.to_pylist() if faults else []
        reasons = {row: faults[place] for row, place in enumerate(places) if place in faults}
        return pa.array(made, pa.string()).take(encoded.indices), reasons


def _kind(name: str, method: str, own: str, wanted: str) -> str:
    """The kind of the stand-ins: the column's own, or else the target's, or else text."""
    if own != "text" and own in _SERVES[method]:
        return own
    kind = own if wanted == "text" and method not in _OF_ANY_TEXT else wanted
    if kind not in _SERVES[method]:
        others = [each for each, served in _SERVES.items() if kind in served]
        advice = f"choose {' or '.join(others)}" if others else "leave the column out with select"
        raise setu.ConfigError(f"{name!r} is of type {kind}, which {method} cannot give; {advice}")
    return kind
