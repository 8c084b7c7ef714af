"""Reading a database's URL, with each mistake in it told the same way."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from urllib.parse import SplitResult

import setu

ORACLE_PARAMETERS = "schema", "protocol", "wallet_location", "wallet_password"


def is_libpq_parameter(name: str) -> bool:
    from psycopg.pq import Conninfo  # noqa: PLC0415 (optional driver)

    return name == "ssl" or any(name.encode() == each.keyword for each in Conninfo.get_defaults())


def check_parameters(system: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            hint = setu.suggest(name, known)
            raise setu.ConfigError(f"the {system} URL has no parameter {name!r}; {hint}")


def port_of(system: str, url: SplitResult) -> int | None:
    try:
        return url.port
    except ValueError:
        raise setu.ConfigError(f"the {system} URL's port is not a number up to 65535") from None
