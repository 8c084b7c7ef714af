"""Options that commands of any distribution share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click
from click import option

F = TypeVar("F", bound=Callable[..., Any])


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for each in reversed(options):
            command = each(command)
        return command

    return decorate


def _pairs(ctx: click.Context, param: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    if not all("=" in each[1:] for each in given):
        raise click.BadParameter("write it as KEY=VALUE")
    return dict(each.split("=", 1) for each in given)


def commas(ctx: click.Context, param: click.Parameter, given: Sequence[str]) -> list[str]:
    return [name.strip() for each in given for name in each.split(",") if name.strip()]


def pairs_option(*names: str, help: str) -> Callable[[F], F]:
    return option(*names, multiple=True, metavar="K=V", callback=_pairs, help=help)


json_option = option("--json", "as_json", is_flag=True, help="Print one JSON object.")
param_option = pairs_option("--param", "params", help="A value for ${K} in the pipeline.")
reason_option = option("--reason", default="", metavar="TEXT", help="Why, for the audit log.")
paged = together(
    option("--limit", type=click.IntRange(1, 10**9), default=50, help="How many to show."),
    option("--after", metavar="MARK", help="Go on from the end of an earlier page."),
)
