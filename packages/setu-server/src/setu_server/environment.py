"""The server's settings, which come from environment variables."""

from __future__ import annotations

import os

import setu

_DEFAULTS = {
    "SETU_DIRECT_MAX_ROWS": 50_000,
    "SETU_LEASE_SECONDS": 30,
    "SETU_KEEP_JOBS_DAYS": 30,
    "SETU_UPLOAD_MAX_MB": 1024,
}


def number(name: str) -> int:
    text, least = os.environ.get(name) or _DEFAULTS[name], int(name != "SETU_DIRECT_MAX_ROWS")
    try:
        if least <= int(text) < 10 ** (5 if least else 18):
            return int(text)
    except ValueError:
        pass
    raise setu.ConfigError(f"{name} is {text!r}; give a whole number such as {_DEFAULTS[name]}")


def renewal_seconds() -> float:
    """How often a lease is renewed, which is also how soon a job hears that it is cancelled."""
    return min(number("SETU_LEASE_SECONDS") / 5, 2)


def staging_url() -> str | None:
    url = os.environ.get("SETU_STAGING_URL")
    scheme, remote, rest = (url or "").partition("://")
    if remote and (scheme not in ("s3", "gs", "az") or "@" in rest.partition("/")[0]):
        raise setu.ConfigError(
            "SETU_STAGING_URL must be a folder, or an s3://, gs:// or az:// URL with no login; "
            "give keys in the store's own variables, such as AWS_ACCESS_KEY_ID"
        )
    return (url if remote else os.path.abspath(url)).rstrip("/") if url else None


def check() -> None:
    """Refuse a wrong setting when a service starts, and not in its first job."""
    staging_url()
    for name in _DEFAULTS:
        number(name)
