"""The entry point."""

from __future__ import annotations

from collections.abc import Sequence

import setu
from setu_lake.delta import specs as delta
from setu_lake.iceberg import specs as iceberg


@setu.hookimpl
def setu_plugins() -> Sequence[setu.PluginSpec]:
    return [*delta.SPECS, *iceberg.SPECS]
