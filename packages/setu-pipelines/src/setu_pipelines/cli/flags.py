"""The flags that describe a pipeline, and the pipeline that they describe."""

from __future__ import annotations

import json
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, get_args

import click
from click import option

import setu
from setu_pipelines.api.pipelines import build, find_definition, version_in_force
from setu_pipelines.cli.options import F, commas, json_option, pairs_option, param_option, together
from setu_pipelines.documents.definition import Definition
from setu_pipelines.documents.keys import ENDPOINTS
from setu_pipelines.documents.model import Document, StreamSettings, parse_duration
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.workspace import Workspace

_TOP = Document.model_fields.keys() - {"params"}


def _ago(ctx: click.Context, param: click.Parameter, given: str) -> datetime:
    try:
        return datetime.now(UTC) - parse_duration(given)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _masks(ctx: click.Context, param: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    masks = {name: method for name, _, method in (each.rpartition("=") for each in given)}
    if "" in masks:
        raise click.BadParameter("write it as TABLE.COLUMN=METHOD, such as users.email=fake_email")
    return masks


stream_option = option(
    "--stream",
    multiple=True,
    metavar="NAME",
    help="A stream or a wildcard, or !NAME to leave out; by default all.",
)
query_option = option("--query", metavar="SQL", help="Read this query's result.")
source_option = pairs_option("--source-option", help="An option of the source.")
destination_option = pairs_option("--destination-option", help="An option of the destination.")
name_option = option("--name", help="Key the state, and the history, by this name.")


def mode_option(help: str) -> Callable[[F], F]:
    return option("--mode", type=click.Choice(get_args(setu.Mode), case_sensitive=False), help=help)


cursor_option = option("--cursor", metavar="COL", help="Read only new rows, by this column.")
cdc_option = option(
    "--cdc", "replication", flag_value="cdc", default=None, help="Apply the source's changes."
)
new_files_option = option(
    "--new-files", is_flag=True, help="Load each file of a drop folder once, by its content."
)
key_option = option(
    "--key", multiple=True, metavar="COL", callback=commas, help="A column that identifies a row."
)
older_than = option(
    "--older-than", "before", required=True, metavar="30d", callback=_ago, help="The least age."
)
secret_options = together(
    param_option,
    *(
        option(f"--{key}", metavar="URL", help=f"The {key} URL, if its secret was not recorded.")
        for key in ENDPOINTS
    ),
)
"""What history leaves out. Give the values to `locations`."""

selection_options = together(
    stream_option,
    query_option,
    option("--to", metavar="NAME", help="The target's name; by default the stream's."),
    option("--prefix", help="Text to put before each target's name."),
    key_option,
    option("--select", multiple=True, metavar="COLS", callback=commas, help="Columns to keep."),
    option(
        "--names",
        type=click.Choice(["snake"], case_sensitive=False),
        help="Tidy the columns' names: `Order ID` becomes `order_id`.",
    ),
    option(
        "--nested",
        type=click.Choice(["tables"], case_sensitive=False),
        help="Make columns of objects' members, and child tables of lists.",
    ),
    option(
        "--keep-json",
        multiple=True,
        metavar="PATH",
        callback=commas,
        help="With --nested, a path that stays JSON, such as items.attributes.",
    ),
    option("--max-depth", type=int, metavar="N", help="With --nested, the levels to take apart."),
    option("--where", metavar="EXPR", help="Keep the rows for which this SQL is true."),
    option("--limit", type=int, metavar="N", help="Take at most this many rows of each stream."),
    option(
        "--subset",
        multiple=True,
        metavar="TABLE:N%|TABLE:CONDITION",
        callback=lambda ctx, param, given: list(given),
        help="Take these rows, those that belong to them, and all that these refer to.",
    ),
    option(
        "--mask",
        multiple=True,
        metavar="TABLE.COLUMN=METHOD",
        callback=_masks,
        help="Mask a column, and those that foreign keys tie to it.",
    ),
    source_option,
    destination_option,
)
"""Which rows, and where they go. Give the values to `from_flags`."""

pipeline_arguments = together(
    click.argument("subject", nargs=-1, metavar="[PIPELINE | SOURCE DESTINATION]"),
    param_option,
    selection_options,
    cursor_option,
    cdc_option,
    new_files_option,
    name_option,
)
"""A pipeline, or the arguments of a copy. Give the values to `pipeline_from_arguments`."""

run_options = together(
    option("--parallel", type=int, metavar="N", help="Parts to copy at once.  [default: 2]"),
    option("--follow", is_flag=True, help="Go on copying new rows until stopped."),
    option("--run-id", metavar="ID", help="Name the run. One that has finished does nothing."),
    option("--restart", is_flag=True, help="Drop the unfinished run, and begin again."),
    option("--full-refresh", is_flag=True, help="Forget the watermark; replace the target's rows."),
    option("--dry-run", is_flag=True, help="Show the plan, and touch nothing."),
    json_option,
    option("--max-rejects", metavar="N|N%", help="Accept this many rejects; fail past it."),
    option("--batch-rows", type=int, metavar="N", help="The most rows in a batch."),
    option(
        "--commit-seconds",
        type=float,
        help="Time between commits.  [default: 2, or the destination's pace]",
    ),
    option("--retries", type=int, metavar="N", help="Tries after a fault.  [default: 5]"),
    option("--max-rows-per-second", type=float, metavar="N", help="Read no faster than this."),
    option("--poll-seconds", type=float, help="With --follow, the wait between reads."),
    option("--lookback", metavar="5m|N", help="How far behind the watermark to look."),
    option(
        "--on-schema-change",
        type=click.Choice(["evolve", "freeze", "quarantine"], case_sensitive=False),
        help="What to do with new columns and wider types.  [default: evolve]",
    ),
    option("--allow-empty", is_flag=True, help="Let an empty source empty a merge's target."),
    option("--landing-table", is_flag=True, help="The target's readers empty it on purpose."),
    option("--record-lineage", is_flag=True, help="Record which source row made each row."),
    option("--openlineage", metavar="FILE|URL", help="Send OpenLineage events there."),
)


def endpoint(location: str, options: Mapping[str, str]) -> str | dict[str, Any]:
    """A document's form of a location and its options. `a.b=c` nests; `[` or `{` starts JSON."""
    found: dict[str, Any] = {"url": location}
    for key, text in options.items():
        *outer, last = key.split(".")
        place = found
        for name in outer:
            if not isinstance(place := place.setdefault(name, {}), dict):
                raise setu.ConfigError(f"the option {name} is given twice; keep one")
        try:
            place[last] = json.loads(text) if text.startswith(("[", "{")) else text
        except ValueError:
            place[last] = text
    return found if options else location


def _given(flags: Mapping[str, Any], keys: Container[str]) -> dict[str, Any]:
    unset: tuple[object, ...] = (None, [], (), {})
    return {k: v for k, v in flags.items() if k in keys and v is not False and v not in unset}


def from_flags(source: str, destination: str | None, flags: Mapping[str, Any]) -> Definition:
    """The pipeline that a command line stands for. A flag sets the document's key of its name."""
    if flags.get("query") and flags.get("stream"):
        raise setu.ConfigError("give --query or --stream, not both; --to names a query's target")
    data = _given(flags, _TOP) | {
        "source": endpoint(source, flags.get("source_option", {})),
        "streams": list(flags.get("stream", ())),
        "defaults": _given(flags, StreamSettings.model_fields),
    }
    if destination is not None:
        data["destination"] = endpoint(destination, flags.get("destination_option", {}))
    return Definition(data=data)


def pipeline_from_arguments(
    workspace: Workspace, flags: Mapping[str, Any]
) -> tuple[Pipeline, Sequence[str]]:
    """The pipeline, and those of its streams that are meant; none means all."""
    match flags["subject"]:
        case [source, destination]:
            return build(workspace, from_flags(source, destination, flags), flags["params"]), ()
        case [name]:
            params = flags["params"]
            definition = version_in_force(workspace, find_definition(workspace, name), params)
            pipeline = build(workspace, overridden(definition, flags), params)
            workspace.hook.setu_check_caller(workspace=workspace, pipeline=pipeline)
            return pipeline, flags["stream"]
    raise click.UsageError("give a pipeline, or a source and a destination")


def locations(flags: Mapping[str, Any]) -> dict[str, str]:
    return {key: flags[key] for key in ENDPOINTS if flags[key]}


def overridden(definition: Definition, flags: Mapping[str, Any]) -> Definition:
    """Flags win over the document's top-level keys and its `defaults`."""
    data = {**definition.data, **_given(flags, _TOP)}
    defaults = data.get("defaults") or {}
    if isinstance(defaults, Mapping) and (settings := _given(flags, StreamSettings.model_fields)):
        data["defaults"] = {**defaults, **settings}
    return replace(definition, data=data)


def record_change(
    workspace: Workspace, action: str, subject: str | None, reason: str, **details: Any
) -> None:
    workspace.hook.setu_changed(
        workspace=workspace,
        action=action,
        subject=subject or "a copy",
        reason=reason,
        details=details,
    )
