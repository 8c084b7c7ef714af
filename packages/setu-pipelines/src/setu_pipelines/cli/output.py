"""Results go to standard output; progress, summaries and errors to standard error."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, is_dataclass
from functools import partial
from typing import Any

import click

from setu_pipelines.remedies import with_document_keys

_ON_DOCUMENTS = "run", "validate", "preview", "pipelines", "backfill", "rollouts", "jobs"


def printable(text: str) -> str:
    """Data must not be able to steer the terminal."""
    return re.sub(r"[\0-\t\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def wording() -> Callable[[str], str]:
    """Turns the flags that the current command lacks into keys, if it works on a document."""
    root = (now := click.get_current_context(silent=True)) and now.find_root()
    command = root and root.meta.get("setu.command")
    if not command or command.name not in _ON_DOCUMENTS:
        return str
    commands = command.commands.values() if isinstance(command, click.Group) else [command]
    flags = {flag for each in commands for option in each.params for flag in option.opts}
    return partial(with_document_keys, flags=flags)


def say(message: str) -> None:
    click.echo(printable(message), file=sys.stderr)


def show(text: str = "") -> None:
    click.echo(printable(text))


def show_json(value: Any) -> None:
    def plain(each: Any) -> Any:
        return asdict(each) if is_dataclass(each) and not isinstance(each, type) else str(each)

    click.echo(json.dumps(value, indent=2, default=plain))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: int = 0) -> None:
    from rich.console import Console  # noqa: PLC0415 (start-up time)
    from rich.table import Column, Table  # noqa: PLC0415 (start-up time)
    from rich.text import Text  # noqa: PLC0415 (start-up time)

    def cell(value: object) -> Text:
        text = f"{value:,}" if type(value) is int else "" if value is None else str(value)
        return Text(printable(text).replace("\n", "\\n"))

    columns = (Column(cell(name), overflow="fold") for name in header)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(cell, row))
    console = Console()
    console.width = console.width - indent if console.is_terminal else 100_000
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        click.echo(" " * indent + line.rstrip())


def show_more(after: str | None) -> None:
    if after:
        say(f"there are more; add --after {after}")


def counted(number: int, noun: str = "row") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
