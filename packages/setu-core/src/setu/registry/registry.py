"""The plugins that a host can use."""

from __future__ import annotations

import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import Any, Self, cast

from pydantic import ValidationError

from setu.registry.configured import ConfiguredSink, ConfiguredSource, Step, translated
from setu.registry.loading import (
    Failure,
    LateStep,
    Origin,
    declarations,
    install_command,
    installed,
)
from setu.spi.config import MASK, Config, redact
from setu.spi.errors import ConfigError, SetuError, suggest
from setu.spi.spec import (
    SPI_VERSION,
    ConnectorSpec,
    OperatorSpec,
    PluginSpec,
    Role,
    SinkSpec,
    SourceSpec,
    Template,
)

# Not only at the start, since a host may have put a folder before what it took for a path.
_MISTYPED_URL = re.compile(r"(?:^|/)([A-Za-z][\w+.-]+)(?::/|//[^/]*:.*@)")
# user:password@host, Oracle's user/password@host, and a string of keywords.
_BARE_LOGIN = re.compile(r"(?is)((?:password|pwd)\s*=|:|/(?=[^/:=]*@))(?:(?<==).*|(?<!=).+(?=@))")


class UnknownKindError(ConfigError):
    """No installed plugin takes this kind, URL scheme or suffix, which is `wanted`."""

    wanted = ""


class Registry:
    """Built by a host, from entry points (`discover`) or by hand (`add`)."""

    def __init__(self) -> None:
        self.failures: list[Failure] = []
        self.templates: list[tuple[Template, Origin]] = []
        self._specs: dict[tuple[Role, str], tuple[PluginSpec | LateStep, Origin]] = {}

    @classmethod
    def discover(cls) -> Self:
        """Load every installed plugin. A broken one is listed in `failures` and harms no other."""
        registry = cls()
        entries, registry.failures = installed()
        for origin, entry in entries:
            try:
                specs, steps, templates = declarations(entry.load(), registry)
                registry.add(*specs, origin=origin)
                for kind, step in steps.items():
                    registry._claim("operator", kind, step, origin)
                for template in templates:
                    registry._add_template(template, origin)
            except (Exception, SystemExit) as error:
                registry.failures.append(_failure(origin, error))
        return registry

    def add(self, *specs: PluginSpec, origin: Origin | None = None) -> None:
        origin = origin or Origin("(added by hand)")
        for spec in specs:
            try:
                self._claim(spec.role, spec.kind, _supported(spec), origin)
            except ConfigError as error:
                self.failures.append(_failure(origin, error))

    def _claim(self, role: Role, kind: str, spec: PluginSpec | LateStep, origin: Origin) -> None:
        if taken := self._specs.get((role, kind)):
            self.failures.append(_clash(f"{role} {kind!r}", taken[1], origin))
        else:
            self._specs[role, kind] = spec, origin

    def _loaded(self, role: Role, kind: str) -> PluginSpec | None:
        """A step of `setu_steps` loads here. If it cannot, it becomes one of the `failures`."""
        if not (found := self._specs.get((role, kind))):
            return None
        spec, origin = found
        if not isinstance(spec, PluginSpec):
            try:
                spec = _supported(spec())
                if (spec.role, spec.kind) != (role, kind):
                    raise ConfigError(f"setu_steps gives {spec.role} {spec.kind!r} as {kind!r}")
            except (Exception, SystemExit) as error:
                if self._specs.pop((role, kind), None):
                    self.failures.append(_failure(origin, error))
                return None
            self._specs[role, kind] = spec, origin
        return spec

    def _add_template(self, template: Template, origin: Origin) -> None:
        if owner := next((o for each, o in self.templates if each.name == template.name), None):
            self.failures.append(_clash(f"template {template.name!r}", owner, origin))
        else:
            self.templates.append((template, origin))

    def specs(self, role: Role | None = None) -> list[PluginSpec]:
        found = (self._loaded(*key) for key in list(self._specs) if role in (None, key[0]))
        return sorted(filter(None, found), key=lambda spec: (spec.kind, spec.role))

    def spec(self, role: Role, kind: str) -> PluginSpec:
        if (found := self._loaded(role, kind)) is None:
            kinds = (spec.kind for spec in self.specs(role))
            raise self._unknown(
                kind, f"there is no {role} of kind {kind!r}; {suggest(kind, kinds)}"
            )
        return found

    def origin(self, spec: PluginSpec) -> Origin:
        return self._specs[spec.role, spec.kind][1]

    def source(self, where: str | Mapping[str, Any], /, **options: Any) -> ConfiguredSource:
        """The source at a URL or path, or the one that a mapping of `kind` and options gives."""
        spec, config = self.configure("source", where, options)
        return ConfiguredSource(cast(SourceSpec, spec), config, self._create(spec, config))

    def sink(self, where: str | Mapping[str, Any], /, **options: Any) -> ConfiguredSink:
        """The sink at a URL or path, or the one that a mapping of `kind` and options gives."""
        spec, config = self.configure("sink", where, options)
        return ConfiguredSink(cast(SinkSpec, spec), config, self._create(spec, config))

    def step(self, kind: str, /, **options: Any) -> Step:
        spec = cast(OperatorSpec, self.spec("operator", kind))
        config = _validate(spec, options)
        return Step(spec, config, partial(self._create, spec, config))

    def configure(
        self, role: Role, where: str | Mapping[str, Any], options: Mapping[str, Any]
    ) -> tuple[ConnectorSpec, Config]:
        """Choose the connector and check its options, without loading its driver.

        For every connector `url` and `path` both give the location, and `format` is `kind`.
        """
        given = {**(where if isinstance(where, Mapping) else {"url": str(where)}), **options}
        kind = given.pop("kind", None) or given.pop("format", None)
        key = next((key for key in ("url", "path") if key in given), None)
        if kind is None and key is None:
            raise ConfigError(f"the {role} has no kind, url or path; give one")
        location = str(given[key]) if key else ""
        if not self.prefixed(location):
            _refuse_mistyped_url(location)
        spec = cast(ConnectorSpec, self.spec(role, kind) if kind else self.locate(role, location))
        if key and spec.location and spec.location not in given:
            given[spec.location] = given.pop(key)
        elif key and not spec.location and location.endswith("://"):
            del given[key]
        return spec, _validate(spec, given)

    def prefixed(self, location: str) -> ConnectorSpec | None:
        """The source whose `prefix` leads this location."""
        specs = cast(Sequence[ConnectorSpec], self.specs("source"))
        return next((s for s in specs if s.prefix and location.startswith(s.prefix)), None)

    def locate(self, role: Role, location: str) -> ConnectorSpec:
        """The connector for a URL or path: by scheme, else by suffix, else by its own claim."""
        if named := self.prefixed(location):
            return cast(ConnectorSpec, self.spec(role, named.kind))
        _refuse_mistyped_url(location)
        specs = cast(Sequence[ConnectorSpec], self.specs(role))
        head, is_url, _ = location.partition("://")
        scheme = head.lower().partition("+")[0] if is_url else None
        path = location.partition("?")[0] if is_url else location
        suffixes = PurePosixPath(path.lower()).suffixes[::-1][:2]  # the format, or its compression
        tests: list[Callable[[Any], bool]] = [
            lambda spec: scheme in spec.schemes,
            *(partial(lambda s, spec: s in spec.suffixes, suffix) for suffix in suffixes),
            lambda spec: spec.claims is not None and spec.claims(location),
        ]
        for test in tests:
            found = [spec for spec in specs if test(spec)]
            if len(found) == 1:
                return found[0]
            if found:
                specs = found
                break
        option = f"--{'source' if role == 'source' else 'destination'}-option kind=KIND"
        kinds = ", ".join(spec.kind for spec in specs) or "none"
        shown = redact(location) if is_url else _BARE_LOGIN.sub(rf"\1{MASK}", location, count=1)
        folder = "end a folder with /, " * (role == "sink" and not (is_url or suffixes))
        raise self._unknown(
            scheme or next(iter(suffixes[-1:]), location.rpartition("/")[2].partition(":")[0]),
            f"cannot tell what kind of {role} {shown!r} is; "
            f"check the URL or path, {folder}or add {option} ({kinds})",
        )

    def _unknown(self, wanted: str, message: str) -> UnknownKindError:
        broken = (f"{f.origin.distribution} failed to load: {f.reason}" for f in self.failures)
        error = UnknownKindError(message, *broken)
        error.wanted = wanted
        return error

    def _create(self, spec: PluginSpec, config: Config) -> Any:
        distribution = self.origin(spec).distribution
        name = f"{spec.kind} (from {distribution})"
        with translated(config):
            try:
                return _factory(spec, name)(config)
            except ImportError as error:
                raise ConfigError(
                    f"{name} lacks its driver: {error}; "
                    f"install it with: {install_command(distribution, spec.extra)}"
                ) from error


def _refuse_mistyped_url(location: str) -> None:
    """Taken for a path, it would become a folder with a password in its name."""
    if "://" not in location and (found := _MISTYPED_URL.search(location)):
        raise ConfigError(
            f"check the URL, which must start with {found[1]}://; "
            "if it is a path, write it as file:///PATH or sqlite:///PATH"
        )


def _factory(spec: PluginSpec, name: str) -> Any:
    if not isinstance(spec.create, str):
        return spec.create
    try:
        return pkgutil.resolve_name(spec.create)
    except Exception as error:
        package = re.split("[.:]", spec.create)[0]
        if isinstance(error, ImportError) and (error.name or "").partition(".")[0] != package:
            raise
        reason = f"{type(error).__name__}: {error}"
        raise ConfigError(f"{name} is broken: cannot load {spec.create} ({reason})") from error


def _supported(spec: PluginSpec) -> PluginSpec:
    if spec.spi != SPI_VERSION:
        raise ConfigError(
            f"{spec.role} {spec.kind!r} is for SPI version {spec.spi}, and this Setu has "
            f"{SPI_VERSION}; upgrade the older of the two"
        )
    return spec


def _failure(origin: Origin, error: BaseException) -> Failure:
    kind = "" if isinstance(error, SetuError) else f"{type(error).__name__}: "
    return Failure(origin, redact(f"{kind}{error}"))


def _clash(name: str, owner: Origin, rival: Origin) -> Failure:
    both = f"{owner.distribution} (in use) and {rival.distribution}"
    return Failure(rival, f"{name} is claimed by both {both}; uninstall one, or rename it")


def _validate(spec: PluginSpec, options: Mapping[str, Any]) -> Config:
    try:
        return spec.config.model_validate(options)
    except ValidationError as error:
        problems = []
        for each in error.errors():
            name = ".".join(map(str, each["loc"]))
            reason = each["msg"].removeprefix("Value error, ")
            if each["type"] == "model_type":  # pydantic would name a class
                reason = "give a mapping of options"
            if each["type"] == "extra_forbidden":
                schema = spec.json_schema()
                nested = schema.get("$defs", {}).values() if len(each["loc"]) > 1 else [schema]
                known = (key for model in nested for key in model.get("properties", ()))
                reason = f"no such option; {suggest(str(each['loc'][-1]), known)}"
            problems.append(redact(f"{spec.kind}{' option ' + name if name else ''}: {reason}"))
        raise ConfigError(*problems) from None
