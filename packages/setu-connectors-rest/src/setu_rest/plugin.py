"""The entry point."""

from __future__ import annotations

from collections.abc import Sequence

import setu

SPEC = setu.SourceSpec(
    kind="rest",
    spi=1,
    display_name="REST API",
    description="The records of a JSON API, described in YAML.",
    category="api",
    config="setu_rest.config:RestConfig",
    create="setu_rest.source:RestSource",
    schemes=("http", "https"),
    suffixes=(".yaml", ".yml"),
    policies=("resume",),
)


@setu.hookimpl
def setu_plugins() -> Sequence[setu.PluginSpec]:
    return [SPEC]
