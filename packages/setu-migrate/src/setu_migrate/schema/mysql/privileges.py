"""What a MySQL user may do, so that what it cannot see or make is known before the start."""

from __future__ import annotations

import re
from dataclasses import replace

import setu
from setu_migrate.schema.model import Definition
from setu_migrate.schema.report import Report
from setu_migrate.schema.words import words
from setu_sql.connection import Connection, rows

_NEEDED = {
    "foreign key": "REFERENCES",
    "view": "CREATE VIEW",
    "trigger": "TRIGGER",
    "function": "CREATE ROUTINE",
    "procedure": "CREATE ROUTINE",
    "event": "EVENT",
}
_GUARDED = "the destination lets only SUPER make it; set log_bin_trust_function_creators=1 there"


def privileges(connection: Connection, *, server_wide: bool = False) -> set[str]:
    """Those that the user has on the whole database, through its roles too."""
    [(database,)] = rows(connection, "SELECT DATABASE()")
    found: set[str] = set()
    for (line,) in rows(connection, "SHOW GRANTS"):
        said = words("mysql", line)
        place = said.after("ON")
        if said.key(0) != "GRANT" or place.key(2) != "*":
            continue
        wildcards = {"%": ".*", "_": "."}
        pattern = "".join(
            wildcards.get(each) or re.escape(each[-1])
            for each in re.findall(r"\\?.", place[0].name)
        )
        if place.key(0) == "*" or (not server_wide and re.fullmatch(pattern, database)):
            found.update(each.strip() for each in said.cut(1).until("ON").text.split(","))
    return found


def permitted(
    definitions: list[Definition], destination: Connection, report: Report
) -> list[Definition]:
    """Without those that the destination's user may not make, which are listed instead."""
    held = privileges(destination)
    barred = {
        kind: f"the destination's user may not make it; grant it {privilege}"
        for kind, privilege in _NEEDED.items()
        if held.isdisjoint((privilege, "ALL PRIVILEGES"))
    }
    # While the binary log is on, these could write to it unseen.
    [(guarded,)] = rows(destination, "SELECT @@log_bin AND NOT @@log_bin_trust_function_creators")
    if guarded and privileges(destination, server_wide=True).isdisjoint(
        ("SUPER", "ALL PRIVILEGES")
    ):
        barred = {"function": _GUARDED, "trigger": _GUARDED, **barred}
    for step in (each.step for each in definitions if each.step.kind in barred):
        if step.kind == "foreign key" or not step.if_refused:
            raise setu.ConfigError(
                f"the destination's user may not make the {step.name}; "
                f"grant it {_NEEDED[step.kind]} on the database"
            )
        report.left_out.append(replace(step.if_refused, reason=barred[step.kind]))
    return [each for each in definitions if each.step.kind not in barred]
