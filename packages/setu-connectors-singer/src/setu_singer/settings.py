"""A tap's own config, all of which is a secret."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import setu
from setu_singer.plugin import SingerConfig

_CHANGES_BY_ITSELF = re.compile(
    r"(?i)token|secret|passw|passphrase|credential|expir|end_?date|auth(?!or(?!iz))|^key$"
    r"|(api|app|application|access|account|consumer|developer|licen[cs]e|private|ssh|ssl)[-_]?key"
)
"""Not any `key`: a `project_key` or a `keyspace` chooses what is read, as an `author` does."""
_MOMENT = re.compile(r"(?i)expir|end_?date")
_BELONGS_TO = {
    "password": ("user", "username"),
    "client_secret": ("client_id",),
    "access_token": ("refresh_token",),
}
"""Secrets that choose no account beside a setting that says whose they are."""


def read_json(what: str, path: str) -> Any:
    try:
        return parse_json(f"the {what} {path}", Path(path).read_bytes())
    except OSError as error:
        raise setu.ConfigError(f"cannot read the {what} {path}: {error.strerror}") from None


def parse_json(what: str, text: bytes | str) -> Any:
    """The error quotes none of the text."""
    try:
        found = json.loads(text)
    except json.JSONDecodeError as error:
        raise setu.ConfigError(f"{what} is not JSON: {error.msg}, line {error.lineno}") from None
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise setu.ConfigError(f"{what} is not a JSON object")
    return found


def load_settings(config: SingerConfig) -> dict[str, Any]:
    if config.config:
        return dict(read_json("tap's config", config.config))
    text = config.settings.get_secret_value() if config.settings else "{}"
    return dict(parse_json("the option settings", text))


def secrets_in(value: Any) -> Iterator[str]:
    """Each text and long number, as a log may spell it."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from secrets_in(each)
    elif isinstance(value, str):
        yield from (value, json.dumps(value)[1:-1], repr(value)[1:-1], quote(value, safe=""))
        yield from (*value.splitlines(), *setu.secrets_of(value))
    elif isinstance(value, int) and value > 999:
        yield str(value)


def account(config: SingerConfig) -> str:
    """A digest that tells one use of a tap from another, and outlasts a new password."""

    def lasting(value: Any) -> Any:
        if isinstance(value, dict):
            return {k: lasting(v) for k, v in value.items() if not _CHANGES_BY_ITSELF.search(k)}
        return setu.redact(value) if isinstance(value, str) else value

    facts = Path(config.config or "").name, lasting(load_settings(config))
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def login(config: SingerConfig) -> str:
    """A digest of what `account` leaves out, though it may be all that two accounts differ in."""

    def choosing(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        owned = {name for name, owners in _BELONGS_TO.items() if any(map(value.get, owners))}
        return {k: choosing(v) for k, v in value.items() if not (k in owned or _MOMENT.search(k))}

    chosen = choosing(load_settings(config)) if config.account is None else config.account
    return setu.settings_digest(chosen, os.path.basename(config.program))
