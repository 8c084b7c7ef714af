"""What a plugin declares, and the hooks through which it does."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal

import pluggy

from setu.spi.config import Config
from setu.spi.errors import ConfigError
from setu.spi.sink import Guarantee, Mode

SPI_VERSION = 1

Role = Literal["source", "sink", "operator"]
ReadPolicy = Literal[
    "parts", "resume", "cursor", "changes", "hashes", "wire", "new files", "bookmarks"
]

hookimpl = pluggy.HookimplMarker("setu")
hookspec = pluggy.HookspecMarker("setu")


class _ConfigField:
    """Takes a class or its "module:name", and gives the class."""

    def __set__(self, spec: PluginSpec, config: type[Config] | str) -> None:
        vars(spec)["config"] = config

    def __get__(self, spec: PluginSpec | None, owner: type) -> type[Config]:
        if spec is None:
            raise AttributeError("config")  # which tells `dataclass` that there is no default
        given = vars(spec)["config"]
        try:
            config: type[Config] = resolve_name(given) if isinstance(given, str) else given
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            raise ConfigError(f"{spec.kind} is broken: cannot load {given} ({reason})") from error
        return config


@dataclass(frozen=True, kw_only=True)
class PluginSpec:
    """One kind in one role. A connector that reads and writes declares two specs of one kind."""

    role: ClassVar[Role]

    kind: str
    spi: int
    """The SPI version it was written for, as a literal number."""
    display_name: str
    description: str
    config: _ConfigField = _ConfigField()
    """The class of its options. Given as "module:name", it is imported on first use."""
    create: Callable[[Any], Any] | str
    """Makes the plugin from its config. Given as "module:name", it is imported on first use."""
    category: str = "other"
    extra: str | None = None
    """The extra of its distribution that installs the driver."""

    def json_schema(self) -> dict[str, Any]:
        """The config as JSON Schema, draft 2020-12."""
        return {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            **self.config.model_json_schema(),
            "title": self.display_name,
            "description": self.description,
        }


@dataclass(frozen=True, kw_only=True)
class ConnectorSpec(PluginSpec):
    location: str | None = "url"
    """The config field that takes the URL or path. Less its secrets, it identifies the system."""
    schemes: tuple[str, ...] = ()
    prefix: str | None = None
    """Leads a location that names a program, as "singer:" does."""
    suffixes: tuple[str, ...] = ()
    """Lower case, with the dot."""
    claims: Callable[[str], bool] | None = None
    """Whether it takes a location that no scheme or suffix decides, such as a folder."""


@dataclass(frozen=True, kw_only=True)
class SourceSpec(ConnectorSpec):
    role: ClassVar[Role] = "source"

    policies: tuple[ReadPolicy, ...] = ()
    """For listings and the kit, which must know before a driver is imported. A run asks the plugin.

    parts: `ResumePlanner`; resume: batches carry positions; cursor: `IncrementalSource`;
    changes: `ChangeSource`; hashes: `RangeHasher`; wire: a `Wire` format of its own;
    new files: `DropSource`; bookmarks: `BookmarkSource`."""
    datasets: bool = False
    """Whether it is a `Definer`."""


@dataclass(frozen=True, kw_only=True)
class SinkSpec(ConnectorSpec):
    role: ClassVar[Role] = "sink"

    modes: tuple[Mode, ...] = ("append",)
    guarantee: Guarantee = "at-least-once"
    """Anything stronger needs `Transactional`."""
    namespaces: bool = False
    """Whether a dot in a target's name separates a namespace."""
    stages_streams: bool = False
    """Whether it only stages streams, and so keeps their namespace and `Stream.system`."""
    changes: bool = False
    """Whether its writers apply operations, by default to several targets in one commit."""
    commits_apart: bool = False
    """With `changes`: a commit holds only one target, so each gets a writer of its own."""
    commit_seconds: float | None = None
    """The time between commits, where they are costly. A run's own setting comes first."""
    replaces_children: bool = False
    """Whether its keyed modes honour `Target.parent_key`."""
    respells: tuple[Literal["json", "empty text"], ...] = ()
    """What reads back in another form: JSON as a value and not its text; empty text as NULL."""

    @property
    def commits_together(self) -> bool:
        """Whether one writer takes several targets."""
        return self.changes and not self.commits_apart


@dataclass(frozen=True, kw_only=True)
class OperatorSpec(PluginSpec):
    role: ClassVar[Role] = "operator"

    category: Literal["transform", "validate"] = "transform"
    rejects: bool = False
    """Whether it can refuse rows, and so has a second output port."""
    validates: bool = False
    """Whether refusing rows is what it is asked to do, as in the category "validate"."""
    adapts_sink: Callable[[Any], Any] | None = None
    """For a step that sets `Stream.shape`: makes a `ConfiguredSink` one that takes its rows."""


@dataclass(frozen=True, kw_only=True)
class Template:
    """A pipeline document that a Domain Pack offers as a starting point."""

    name: str
    description: str
    document: str


@hookspec
def setu_plugins(registry: Any) -> Sequence[PluginSpec]:
    """Return specs, and do nothing else. Take `registry` only to open other plugins later."""
    raise NotImplementedError


@hookspec
def setu_steps(registry: Any) -> Mapping[str, Callable[[], OperatorSpec]]:
    """For steps that are slow to import: by kind, a function that gives the spec on first use."""
    raise NotImplementedError


@hookspec
def setu_templates() -> Sequence[Template]:
    """Return pipeline templates."""
    raise NotImplementedError
