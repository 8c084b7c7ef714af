"""`setu plugins`."""

from __future__ import annotations

from pathlib import Path

import click

import setu
from setu_pipelines.catalog import abilities, describe_plugin, option_rows
from setu_pipelines.cli.options import json_option
from setu_pipelines.cli.output import say, show, show_json, show_table
from setu_pipelines.scaffold import new_pack, next_steps
from setu_pipelines.workspace import Workspace


@click.group()
def plugins() -> None:
    """List connectors, steps and templates, or start your own."""


@plugins.command("list")
@json_option
@click.pass_obj
def list_(workspace: Workspace, as_json: bool) -> None:
    """List the installed plugins, and those that failed to load."""
    registry = workspace.registry
    found = [describe_plugin(registry, spec) for spec in registry.specs()]
    failures = [vars(each.origin) | {"reason": each.reason} for each in registry.failures]
    if as_json:
        show_json({"plugins": found, "failures": failures})
    else:
        found.sort(key=lambda each: each["role"] == "operator")
        keys = "kind", "role", "distribution", "version", "description"
        show_table(keys, ([each[key] for key in keys] for each in found))
    for each in failures:
        say("warning: {distribution} {version} failed to load: {reason}".format(**each))


@plugins.command("show")
@click.argument("kind")
@json_option
@click.pass_obj
def show_(workspace: Workspace, kind: str, as_json: bool) -> None:
    """Show what a connector or step can do, and its options."""
    registry = workspace.registry
    if not (specs := [spec for spec in registry.specs() if spec.kind == kind.lower()]):
        hint = setu.suggest(kind, (spec.kind for spec in registry.specs()))
        raise setu.ConfigError(f"no plugin is of kind {kind!r}; {hint}")
    if as_json:
        found = [describe_plugin(registry, s) | {"schema": s.json_schema()} for s in specs]
        show_json({"plugins": found})
        return
    for spec in specs:
        origin = registry.origin(spec)
        show(f"{spec.kind} ({spec.role}, from {origin.distribution} {origin.version})")
        show(f"  {spec.description}")
        for name, value in abilities(spec).items():
            show(f"  {name}: {value}")
        show()
        show_table(("option", "type", "default", ""), option_rows(spec.json_schema()), indent=2)
        show()


@plugins.command()
@click.argument("name", required=False)
@click.pass_obj
def templates(workspace: Workspace, name: str | None) -> None:
    """List the pipeline templates that Domain Packs offer, or print the one named."""
    offered = workspace.registry.templates
    if name is None:
        rows = ((each.name, origin.distribution, each.description) for each, origin in offered)
        show_table(("name", "distribution", "description"), rows)
        return
    documents = {each.name: each.document for each, _ in offered}
    if name not in documents:
        raise setu.ConfigError(f"no template is named {name!r}; {setu.suggest(name, documents)}")
    click.echo(documents[name].rstrip("\n"))


@plugins.command()
@click.argument("name")
def new(name: str) -> None:
    """Start a Domain Pack, a working plugin package, in the folder setu-NAME."""
    folder = new_pack(name, Path())
    say("\n  ".join([f"created {folder}; next:", *next_steps(folder)]))
