"""Fits a plan to one server, which may lack a collation or demand a key of every table."""

from __future__ import annotations

from dataclasses import replace

from setu_migrate.schema.model import Definition
from setu_migrate.schema.mysql.tables import ROW_ID
from setu_migrate.schema.plan import Step
from setu_migrate.schema.report import Report
from setu_migrate.schema.words import Words, words
from setu_sql.mysql.server import Destination
from setu_sql.mysql.types import BINARY_COLLATIONS

_COLLATES = ("COLLATE", "COLLATION_CONNECTION")


def adapted(definitions: list[Definition], server: Destination, report: Report) -> list[Definition]:
    def adapt(step: Step) -> Step:
        sql = [_collated(step, statement, server, report) for statement in step.sql]
        if server.requires_key and step.kind == "table":
            body = words("mysql", sql[-1]).group()
            if not any(element.has("PRIMARY KEY") for element in body.items()):
                report.note(step.table, f"gains the invisible key {ROW_ID}, as its server demands")
                key = f"{ROW_ID} bigint unsigned NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY"
                sql[-1] = f"{sql[-1][: body.end - 1].rstrip()},\n  {key}\n{sql[-1][body.end - 1 :]}"
        return replace(step, sql=tuple(sql))

    return [replace(each, step=adapt(each.step)) for each in definitions]


def _collated(step: Step, statement: str, server: Destination, report: Report) -> str:
    """MySQL and MariaDB each have collations of utf8mb4 that the other lacks."""
    tokens = Words(words("mysql", statement).flat())
    for at, token in reversed(list(enumerate(tokens))):
        named = tokens.key(at - 2 if tokens.key(at - 1) == "=" else at - 1) in _COLLATES
        if named and token.name.startswith("utf8mb4_") and token.name not in server.collations:
            exact = BINARY_COLLATIONS[server.is_mariadb]
            nearest = "utf8mb4_unicode_520_ci" if token.name.endswith("_ci") else exact
            reason = f"the destination lacks it, and uses {nearest}"
            report.leave("collation", f"of {step.name}", reason, f"COLLATE {token.name}")
            statement = statement[: token.start] + nearest + statement[token.end :]
    return statement
