"""What differs between the servers that speak MySQL's protocol."""

from __future__ import annotations

import re
from dataclasses import dataclass

import pyarrow as pa

import setu
from setu_sql.connection import Connection, rows
from setu_sql.mysql import types

_OLDEST = {"MySQL": (8, 0, 17), "MariaDB": (10, 6, 9)}
_VECTORS_SINCE = {"MySQL": (9,), "MariaDB": (11, 7)}
_ONLY_IN_MARIADB = {"uuid": types.UUID, "inet4": "longtext", "inet6": "longtext"}
_KEY_SETTINGS = "sql_require_primary_key", "innodb_force_primary_key"


def either(mysql: str, mariadb: str) -> str:
    """SQL for both, each of which takes the other's part for a comment."""
    return f"/*!80000 {mysql} */ /*M! {mariadb} */"


def is_mariadb(connection: Connection) -> bool:
    return "MariaDB" in connection.server_version


def check_version(connection: Connection) -> None:
    product, version = _product(connection)
    if version < _OLDEST[product]:
        found, oldest = (".".join(map(str, each)) for each in (version, _OLDEST[product]))
        raise setu.FatalError(f"the server is {product} {found}; Setu needs {oldest} or later")


def _product(connection: Connection) -> tuple[str, tuple[int, ...]]:
    """MariaDB before 11 greets as 5.5.5, with its own version after that."""
    numbers = re.findall(r"\d+", connection.server_version.removeprefix("5.5.5-"))
    return "MariaDB" if is_mariadb(connection) else "MySQL", tuple(map(int, numbers[:3]))


@dataclass(frozen=True)
class Destination:
    """What a server allows in a new table."""

    is_mariadb: bool
    has_vectors: bool
    has_random_bytes: bool
    requires_key: bool
    collations: frozenset[str]

    @classmethod
    def ask(cls, connection: Connection) -> Destination:
        product, version = _product(connection)
        keys = rows(connection, "SHOW VARIABLES WHERE variable_name IN %s", _KEY_SETTINGS)
        # MariaDB has a collation's full name in a column that MySQL lacks.
        names = "SELECT * FROM information_schema.collation_character_set_applicability"
        return cls(
            is_mariadb=is_mariadb(connection),
            has_vectors=version >= _VECTORS_SINCE[product],
            has_random_bytes=product == "MySQL" or version >= (10, 10),
            requires_key=any(value == "ON" for _, value in keys),
            collations=frozenset(str(name) for row in rows(connection, names) for name in row),
        )

    @property
    def table_options(self) -> str:
        return f"ENGINE = InnoDB COLLATE = {types.BINARY_COLLATIONS[self.is_mariadb]}"

    def adapted(self, field: pa.Field) -> pa.Field:
        """The field without the type or collation of another server that this one lacks."""
        if (native := setu.native_type(field, "mysql")) is None:
            return field
        type, own = types.parse(native), native
        if type.collation and type.collation not in self.collations:
            own = native.replace(f" COLLATE {type.collation}", "")
        if type.name == "vector" and not self.has_vectors:
            own = "longblob"
        if type.name == "geomcollection":
            own = "geometrycollection" if self.is_mariadb else type.name
        if not self.is_mariadb:
            own = _ONLY_IN_MARIADB.get(type.name, own)
        marks = setu.column("", field.type, native=("mysql", own)).metadata
        return field.with_metadata({**field.metadata, **marks})
