"""Loading the entry points of installed distributions, whatever state they are in."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import Distribution, EntryPoint
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pluggy

from setu.spi import spec as hooks
from setu.spi.errors import ConfigError, suggest
from setu.spi.spec import PluginSpec, Template

_HOOKS = "setu_plugins", "setu_steps", "setu_templates"

LateStep = Callable[[], PluginSpec]


@dataclass(frozen=True)
class Origin:
    """The distribution that a plugin came from."""

    distribution: str
    version: str = ""


@dataclass(frozen=True)
class Failure:
    """A plugin that could not be loaded."""

    origin: Origin
    reason: str


def installed() -> tuple[list[tuple[Origin, EntryPoint]], list[Failure]]:
    """Every entry point, sorted, and the distributions whose own cannot be read.

    Not `entry_points()`, which one damaged distribution, even an unrelated one, makes raise.
    """
    found: dict[str, list[tuple[Origin, EntryPoint]]] = {}
    failures = []
    for distribution in Distribution.discover():
        origin = Origin("(a distribution without a name)")
        try:
            if "[setu]" in (distribution.read_text("entry_points.txt") or ""):
                about = distribution.metadata
                origin = Origin(about["Name"], about["Version"])
                entries = distribution.entry_points.select(group="setu")
                pairs = [(origin, entry) for entry in sorted(entries, key=lambda e: e.name)]
                found.setdefault(origin.distribution, pairs)  # the first on the path is imported
        except Exception as error:
            reason = f"its entry points cannot be read ({error}); install it again"
            failures.append(Failure(origin, reason))
    return [pair for name in sorted(found) for pair in found[name]], failures


def declarations(
    plugin: object, registry: Any
) -> tuple[list[PluginSpec], dict[str, LateStep], list[Template]]:
    """Call one plugin's hooks. Each gets a manager of its own, so that it can only break itself."""
    manager = pluggy.PluginManager("setu")
    manager.add_hookspecs(hooks)
    marked = [name for name in dir(plugin) if manager.parse_hookimpl_opts(plugin, name) is not None]
    for name in marked:
        if name not in _HOOKS:
            raise ConfigError(f"there is no hook {name!r}; {suggest(name, _HOOKS)}")
    for name in _HOOKS:
        if hasattr(plugin, name) and name not in marked:
            raise ConfigError(f"a hook is not marked; mark {name} with @setu.hookimpl")
    if not marked:
        raise ConfigError("it has no hook; mark a function setu_plugins with @setu.hookimpl")
    manager.register(plugin)
    specs = _listed(
        manager.hook.setu_plugins(registry=registry),
        PluginSpec,
        "setu_plugins must return a list of SourceSpec, SinkSpec and OperatorSpec",
    )
    steps = dict(*manager.hook.setu_steps(registry=registry))
    problem = "setu_templates must return a list of Template"
    return specs, steps, _listed(manager.hook.setu_templates(), Template, problem)


def _listed(results: Sequence[Any], kind: type, problem: str) -> list[Any]:
    if all(isinstance(result, Iterable) for result in results):
        items = [item for result in results for item in result]
        if all(isinstance(item, kind) for item in items):
            return items
    raise ConfigError(problem)


def install_command(distribution: str, extra: str | None = None) -> str:
    """How to install a distribution from where it came or, if absent, from beside the core."""
    extras = f"[{extra}]" if extra else ""
    own = next(iter(Distribution.discover(name=distribution)), None)
    direct = _came_from(distribution if own else "setu-core")
    if own and not direct:  # it came from an index, under this name
        return f'pip install "{distribution}{extras}"'
    if vcs := direct.get("vcs_info"):
        folder = direct.get("subdirectory", "")
        folder = folder if own else folder.replace("setu-core", distribution)
        url = f"{vcs['vcs']}+{direct['url']}"
        url += f"@{vcs['requested_revision']}" if "requested_revision" in vcs else ""
        url += f"#subdirectory={folder}" if folder else ""
        return f'pip install "{distribution}{extras} @ {url}"'
    if direct.get("url", "").startswith("file:"):
        path = Path(unquote(urlsplit(direct["url"]).path))
        path = path if own else path.with_name(distribution)
        editable = "-e " if direct.get("dir_info", {}).get("editable") else ""
        if path.exists():  # an installer's own clone is gone by now
            return f'pip install {editable}"{path}{extras}"'
    elif own:
        return f'pip install "{distribution}{extras} @ {direct["url"]}"'
    for direct in map(_came_from, ("setu-slim", "setu-all")):  # what pip made that clone for
        if vcs := direct.get("vcs_info"):
            url = f"{vcs['vcs']}+{direct['url']}@{vcs['commit_id']}"
            url += f"#subdirectory=packages/{distribution}"
            return f'pip install "{distribution}{extras} @ {url}"'
    return f'pip install "./packages/{distribution}{extras}" (in a checkout of its source)'


def _came_from(distribution: str) -> Any:
    found = next(iter(Distribution.discover(name=distribution)), None)
    return json.loads((found and found.read_text("direct_url.json")) or "{}")
