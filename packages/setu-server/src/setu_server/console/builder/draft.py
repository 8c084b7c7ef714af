"""A document under edit. A change from a form leaves the rest, comments included, as written."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError

import setu
from setu_pipelines.host import parse_definition
from setu_server.console.client import ApiError, Json


@dataclass(frozen=True)
class Draft:
    text: str = ""

    @cached_property
    def data(self) -> Json:
        """Raises `ApiError` if the text is not a document."""
        try:
            return dict(parse_definition(self.text).data) if self.text.strip() else {}
        except setu.ConfigError as error:
            raise ApiError(422, str(error)) from None

    @property
    def streams(self) -> dict[str, Json]:
        """Each selector's settings, however the document lists them."""
        given = self.data.get("streams") or {}
        if not isinstance(given, Mapping):
            return {str(name): {} for name in (given if isinstance(given, list) else [given])}
        return {name: each if isinstance(each, dict) else {} for name, each in given.items()}

    def steps(self, stream: str) -> list[Any]:
        steps = self.streams[stream].get("steps") or []
        return steps if isinstance(steps, list) else [steps]

    def with_keys(self, values: Mapping[str, Any], stream: str | None = None) -> Draft:
        """At the top or under a stream. None removes a key."""
        old = self.streams[stream] if stream else self.data

        def change(root: Any) -> None:
            owner = self._settings(root, stream) if stream else root
            for key, value in values.items():
                if value is None:
                    owner.pop(key, None)
                elif value != old.get(key):
                    owner[key] = value

        return self._changed(change)

    def with_streams(self, names: Sequence[str]) -> Draft:
        def change(root: Any) -> None:
            streams = self._streams(root)
            for name in [name for name in streams if str(name) not in names]:
                del streams[name]
            streams.update({name: {} for name in names if name not in self.streams})
            if not streams:
                del root["streams"]

        return self._changed(change)

    def with_steps(self, stream: str, edit: Callable[[list[Any]], object]) -> Draft:
        def change(root: Any) -> None:
            settings = self._settings(root, stream)
            if not isinstance(settings.get("steps"), list):
                settings["steps"] = list(self.steps(stream))
            edit(settings["steps"])
            if not settings["steps"]:
                del settings["steps"]

        return self._changed(change)

    def _streams(self, root: Any) -> Any:
        if not (isinstance(root.get("streams"), dict) and root["streams"]):
            root["streams"] = {name: {} for name in self.streams}
        return root["streams"]

    def _settings(self, root: Any, stream: str) -> Any:
        """A copy, since an alias may share the settings with another stream."""
        streams = self._streams(root)
        key = next(each for each in streams if str(each) == stream)
        if not streams[key] or not isinstance(streams[key], dict) or streams[key].anchor.value:
            streams[key] = dict(self.streams[stream])
        return streams[key]

    def _changed(self, change: Callable[[Any], None]) -> Draft:
        yaml, out = YAML(), StringIO()
        yaml.preserve_quotes, yaml.width = True, 1000
        yaml.indent(mapping=2, sequence=4, offset=2)
        try:
            root = yaml.load(self.text) if self.data else CommentedMap()
        except (YAMLError, ValueError):
            raise ApiError(422, "forms cannot edit this text; change it under Document") from None
        change(root)
        yaml.dump(root, out)
        return Draft(out.getvalue() if root else "")
