"""A plugin's options: one pydantic model, from which come its schema, forms and secret masking."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any
from urllib.parse import unquote, unquote_plus

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr

from setu.spi.urls import MASK as MASK
from setu.spi.urls import check_url, hide, secret_spans


class Config(BaseModel):
    """The base of every plugin's options. Checking them makes no network call."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        defer_build=True,
    )


class SecretUrl(SecretStr):
    """A URL that shows without its secrets."""

    def _display(self) -> str:
        return redact(self.get_secret_value())


def _unambiguous(url: SecretUrl) -> SecretUrl:
    check_url(url.get_secret_value())
    return url


Secret = Annotated[SecretStr, Field(json_schema_extra={"x-setu-secret": True})]
"""A password, token or key."""

Url = Annotated[
    SecretUrl, AfterValidator(_unambiguous), Field(json_schema_extra={"x-setu-secret": True})
]
"""A URL that may hold a password. `str()` hides it; `get_secret_value()` gives the whole."""

Location = Annotated[str, Field(json_schema_extra={"x-setu-path": True})]
"""A path. In a pipeline document, a relative one starts at the document's folder."""

Connection = Annotated[str | dict[str, Any], Field(json_schema_extra={"x-setu-connection": True})]
"""Another source, as `Registry.source` takes it. A host resolves saved names and paths first."""


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """`text` without the given secrets, or any password or key inside a URL."""
    spans = secret_spans(text)
    for secret in (each for each in set(secrets) if each and each in text):
        # A short secret is hidden only as a whole word, or it would shred the message.
        found = re.escape(secret) if len(secret) > 11 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        spans += (each.span() for each in re.finditer(found, text))
    return hide(text, spans)


def parse_scalar(text: str) -> Any:
    """An unquoted setting is a number only if it prints back the same: 1.10 and 007 are text."""
    words = {"": None, "~": None, "null": None, "true": True, "false": False}
    if text in words:
        return words[text]
    if re.fullmatch(r"0|-?[1-9][0-9]{0,99}", text):
        return int(text)
    if re.fullmatch(r"-?[0-9]+\.[0-9]+", text) and repr(float(text)) == text:
        return float(text)
    return text


def secrets_of(value: Any) -> Iterator[str]:
    """Every secret in a config, however deep."""
    if isinstance(value, SecretUrl):
        yield from secrets_of(value.get_secret_value())
        yield from _pieces(value.get_secret_value())
    elif isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, str):
        for start, end in secret_spans(value):
            secret = value[start:end]
            yield from (secret, unquote(secret), unquote_plus(secret))
    elif isinstance(value, BaseModel | Mapping):
        yield from secrets_of(list(dict(value).values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_of(item)


def settings_digest(settings: Any, salt: str) -> str:
    """For `Stream.settings`. They may hold secrets, so it is slow to compute and very short."""

    def spell(value: Any) -> Any:
        if isinstance(value, SecretStr):
            return value.get_secret_value()
        return dict(value) if isinstance(value, BaseModel) else str(value)

    text = json.dumps(settings, sort_keys=True, default=spell).encode()
    return hashlib.scrypt(text, salt=f"setu {salt}".encode(), n=4096, r=8, p=1, dklen=4).hex()


def _pieces(url: str) -> Iterator[str]:
    """What a parser that splits a password at a bare delimiter may quote as a host or a port."""
    for start, end in secret_spans(url):
        if re.search(r"[@/?#\[\]]", secret := url[start:end]):
            for piece in re.findall(r"[^@/?#&=:,;\[\]\s]{3,}", secret):
                yield from (piece, piece.lower(), unquote(piece))
