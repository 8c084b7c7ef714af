"""Hiding the passwords in text that is stored as it was written. `${NAME}` stays."""

from __future__ import annotations

import re
from typing import Any

import setu
from setu_pipelines.references import REFERENCE

SECRET_KEY = r"(?:password|passwd|secret|token|(?:api|private|secret|access)_?key)"
"""How the name of a secret option ends, for where no schema marks it."""

_SECRET_OPTION = re.compile(rf"""(?i)({SECRET_KEY}["']?(?:: +| *= +| *=))(\S.*)""")
_CUT_SHORT = re.compile(rf"(?<==){re.escape(setu.MASK)}")
_LIBPQ_QUOTATION = re.compile(r"(?s)(?<=the Postgres URL is not valid) \(.*\)(?=; write it as)")


def scrubbed(value: Any) -> Any:
    """A text or JSON value without the secrets in its URLs."""
    if isinstance(value, dict):
        return {key: scrubbed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(scrubbed, value))
    if not isinstance(value, str) or not ("://" in value or _LIBPQ_QUOTATION.search(value)):
        return value
    text = _LIBPQ_QUOTATION.sub("", value)
    whole = _CUT_SHORT.sub("x", text)  # so that what follows a mask counts as its password
    written_out = not all(map(REFERENCE.search, setu.secrets_of(whole)))
    return setu.redact(whole) if written_out else text


def scrub_comments(text: str) -> str:
    """A YAML document without the secrets in its comments: in URLs, and after `password:`."""
    import yaml  # noqa: PLC0415 (start-up time)

    def option(found: re.Match[str]) -> str:
        return found[0] if REFERENCE.match(found[2].lstrip("'\"")) else found[1] + setu.MASK

    def comment(found: re.Match[str]) -> str:
        return _SECRET_OPTION.sub(option, scrubbed(found[0]))

    pieces, done = list[str](), 0
    tokens: Any = yaml.scan(text.replace("\t", " ") if re.match(r"\ufeff?\s*{", text) else text)
    for token in tokens:
        start, end = token.start_mark.index, token.end_mark.index
        if getattr(token, "style", None) in ("|", ">"):  # a comment may follow the indicator
            start += len(text[start:end].partition("\n")[0])
        if end > done:
            pieces += re.sub(r"#[^\r\n]*", comment, text[done:start]), text[start:end]
            done = end
    return "".join(pieces)
