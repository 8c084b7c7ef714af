"""A plugin together with its spec and checked options."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Self, TypeVar, cast

from setu.record.model import Stream
from setu.registry.calls import Calls
from setu.registry.identities import keyed_location
from setu.spi.config import Config, redact, secrets_of
from setu.spi.connector import Identifiable, SystemId
from setu.spi.errors import ConfigError, FatalError, Phase, SetuError, TransientError
from setu.spi.operator import Operator
from setu.spi.selection import select, split_selectors
from setu.spi.sink import Sink
from setu.spi.source import Definer, ResourcePlanner, SelectionPlanner, Source
from setu.spi.spec import OperatorSpec, SinkSpec, SourceSpec

_Spec = TypeVar("_Spec", SourceSpec, SinkSpec)
_Plugin = TypeVar("_Plugin", Source, Sink)
_Capability = TypeVar("_Capability")


@contextmanager
def translated(
    config: Config, phase: Phase | None = None, stream: str | None = None
) -> Iterator[None]:
    """Let only `SetuError`s out of a plugin's code, each saying where it arose and no secret."""
    try:
        yield
    except Exception as cause:
        known = isinstance(cause, SetuError)
        error = (
            cause
            if isinstance(cause, SetuError)
            else FatalError(f"{type(cause).__name__}: {cause}")
        )
        if error.phase is None:
            error.phase, error.stream = phase, stream
        secrets = list(secrets_of(config))
        error.args = tuple(redact(str(problem), secrets) for problem in error.args)
        link: BaseException | None = cause
        while link is not None:  # a traceback prints every link of the chain
            if link is not error and (clean := redact(str(link), secrets)) != str(link):
                hidden = FatalError(f"{type(link).__name__}: {clean}")
                raise error from hidden.with_traceback(link.__traceback__)
            link = link.__cause__ or link.__context__
        if known:
            raise
        raise error from cause


@dataclass(frozen=True)
class _Endpoint(Generic[_Spec, _Plugin]):
    spec: _Spec
    config: Config
    plugin: _Plugin = field(repr=False)
    calls: Calls = field(default_factory=Calls, repr=False, compare=False, kw_only=True)
    lacks: frozenset[type] = field(default=frozenset(), repr=False, kw_only=True)
    """For a wrapper: capabilities whose methods it has, though the plugin behind it does not."""

    def capability(self, protocol: type[_Capability]) -> _Capability | None:
        """The plugin as `protocol`, if it has that capability. The only way to ask."""
        if protocol not in self._has:  # `isinstance` is slow with a protocol
            self._has[protocol] = protocol not in self.lacks and isinstance(self.plugin, protocol)
        return cast(_Capability, self.plugin) if self._has[protocol] else None

    @cached_property
    def _has(self) -> dict[type, bool]:
        return {}

    @cached_property
    def identity(self) -> str:
        """The kind and location, without secrets."""
        return f"{self.spec.kind} {redact(str(self._place))}"

    @property
    def key_identity(self) -> str:
        """As `identity`, for the digests that key stored state. It must never be shown."""
        return f"{self.spec.kind} {keyed_location(self._place)}"

    @property
    def _place(self) -> object:
        return getattr(self.config, self.spec.location) if self.spec.location else repr(self.config)

    def identify(self) -> SystemId | None:
        """What the system says that it is, if the connector can ask."""
        with self.calling():
            return plugin.identify() if (plugin := self.capability(Identifiable)) else None

    @contextmanager
    def calling(self, phase: Phase | None = None, stream: str | None = None) -> Iterator[None]:
        """Around calls into the plugin: translates their errors, and times the wait."""
        try:
            with self.calls.timed(), translated(self.config, phase, stream):
                yield
        except SetuError as error:
            if self.calls.interrupted:
                raise TransientError("the wait was ended") from error
            raise

    def test(self) -> None:
        with translated(self.config):
            self.plugin.test()

    def close(self) -> None:
        with translated(self.config):
            self.plugin.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class ConfiguredSource(_Endpoint[SourceSpec, Source]):
    """What `Registry.source` returns and `copy` reads."""

    @cached_property
    def peeks(self) -> dict[str, Any]:
        """Reads that planning began in order to see a stream's columns, for a run to go on with."""
        return {}

    @cached_property
    def samples(self) -> dict[str, Any]:
        """The first rows of streams, which show what is inside their nested values."""
        return {}

    def close(self) -> None:
        while self.peeks:
            self.peeks.popitem()[1].close()
        super().close()

    def discover(self) -> Sequence[Stream]:
        """Every stream, views included."""
        with translated(self.config):
            return self.plugin.discover()

    def streams(self, selectors: Sequence[str] = (), query: str | None = None) -> Sequence[Stream]:
        """The streams that the selectors name, less those that one with a leading ! names."""
        wanted, unwanted = split_selectors(selectors)
        if unwanted:
            found, left_out = self.streams(wanted, query), self.left_out(selectors)
            return [stream for stream in found if stream.qualified_name not in left_out]
        with self.calling():
            if query is not None:
                if (definer := self.capability(Definer)) is None:
                    raise ConfigError(f"{self.spec.kind} takes no query; use --select and --where")
                return [definer.define(query)]
            if resolver := self.capability(ResourcePlanner):
                return resolver.resolve(selectors)
            return select(self.plugin.discover(), selectors)

    def left_out(self, selectors: Iterable[str]) -> set[str]:
        """The qualified names that the selectors with a leading ! match. A wildcard need not."""
        _, names = split_selectors(selectors)
        exact = [name for name in names if "*" not in name]
        found = list(self.streams(exact) if exact else ())
        for wildcard in set(names).difference(exact):
            with suppress(ConfigError):
                found += self.streams([wildcard])
        return {stream.qualified_name for stream in found}

    def together(self, streams: Sequence[Stream], left_out: Collection[str]) -> Sequence[Stream]:
        """The streams as one run reads them."""
        with self.calling():
            planner = self.capability(SelectionPlanner)
            return planner.plan_selection(streams, left_out) if planner else streams


class ConfiguredSink(_Endpoint[SinkSpec, Sink]):
    """What `Registry.sink` returns and `copy` writes."""


@dataclass(frozen=True)
class Step:
    """What `Registry.step` returns: `make` gives a new operator for each part."""

    spec: OperatorSpec
    config: Config
    make: Callable[[], Operator] = field(repr=False)

    @contextmanager
    def operator(self) -> Iterator[Operator]:
        """A new operator, which is closed afterwards if it has `close`."""
        made = self.make()
        try:
            yield made
        finally:
            if close := getattr(made, "close", None):
                close()
