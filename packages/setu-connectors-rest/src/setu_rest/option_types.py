"""The types of an API's options: what each accepts, and which values are secret."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    SecretStr,
)

import setu

SENSITIVE = re.compile(
    r"(?i)auth(?!or(?!iz))|cookie|passw|secret|token|(^|access|api|app|private|subscription).?key$"
)


def reveal(value: Any) -> Any:
    return value.get_secret_value() if isinstance(value, SecretStr) else value


def _hide(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        name: SecretStr(value) if isinstance(value, str) and SENSITIVE.search(name) else value
        for name, value in fields.items()
    }


def _flat(fields: dict[str, Any]) -> dict[str, Any]:
    for name, value in fields.items():
        items = value if isinstance(value, list) else [value]
        if any(isinstance(item, dict | list) for item in items):
            raise ValueError(
                f"{name} must be a value or a list of values; quote one that has {{ }}"
            )
    return fields


def _one_line(value: Any) -> Any:
    if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", str(reveal(value))):
        raise ValueError("must be one line of ASCII, not empty, with no space at either end")
    return value


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("is not a header's name")
    return name


def _json_path(path: str) -> str:
    import jsonpath  # noqa: PLC0415 (start-up time)

    path = path if path.startswith("$") else f"$.{path}"
    try:
        jsonpath.compile(path, strict=True)
    except jsonpath.JSONPathError as error:
        raise ValueError(
            f"is not a JSONPath ({error.args[0]}); write it as $.data or $['odd-name']"
        ) from None
    return path


def _http(url: SecretStr) -> SecretStr:
    try:
        parts = urlsplit(url.get_secret_value())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("write it as https://HOST/PATH, and give logins under auth")
    return url


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


JsonPath = Annotated[str, AfterValidator(_json_path)]
HttpUrl = Annotated[setu.Url, AfterValidator(_http)]
Token = Annotated[setu.Secret, AfterValidator(_one_line)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Params = Annotated[dict[str, Any], AfterValidator(_flat), AfterValidator(_hide)]
Body = Annotated[dict[str, Any], AfterValidator(_hide)]
HeaderName = Annotated[str, AfterValidator(_header_name)]
Headers = Annotated[
    dict[HeaderName, Annotated[Any, AfterValidator(_one_line)]], AfterValidator(_hide)
]
TypeName = Literal["text", "int", "float", "bool", "date", "timestamp", "timestamptz", "json"]
