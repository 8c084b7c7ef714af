"""The entry point."""

from __future__ import annotations

from collections.abc import Sequence

import setu


@setu.hookimpl
def setu_plugins() -> Sequence[setu.PluginSpec]:
    return []
