"""A document under edit. A change from a form leaves the rest, comments included, as written."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import setu
from setu_pipelines import Document
from setu_server.console.client import ApiError, Json
from setu_server.editing.merge import stream_settings
from setu_server.editing.rewrite import data_of, rewrite

Place = tuple[str, ...]
"""Where settings are: `()` at the top, `DEFAULTS`, or `("streams", NAME)`."""
DEFAULTS: Place = ("defaults",)


@dataclass(frozen=True)
class Draft:
    text: str = ""

    @cached_property
    def data(self) -> Json:
        """Raises `ApiError` if the text is not a document."""
        try:
            return data_of(self.text)
        except setu.ConfigError as error:
            raise ApiError(422, str(error)) from None

    @property
    def streams(self) -> dict[str, Json]:
        return stream_settings(self.data)

    @property
    def awaits_streams(self) -> bool:
        """An empty list would copy every stream, so the builder takes it for a choice not made."""
        return self.data.get("streams") in ({}, [])

    def settings(self, place: Place) -> Json:
        if place == DEFAULTS:
            return found if isinstance(found := self.data.get("defaults"), dict) else {}
        return self.streams.get(place[1], {}) if place else self.data

    def steps(self, place: Place) -> list[Any]:
        steps = self.settings(place).get("steps") or []
        return steps if isinstance(steps, list) else [steps]

    def with_keys(self, values: Mapping[str, Any], place: Place = ()) -> Draft:
        """None removes a key."""
        old = self.settings(place)
        new = {k: v for k, v in {**old, **values}.items() if v is not None or k not in values}
        if place == DEFAULTS:
            return self.with_keys({"defaults": new or None})
        if place:
            given = self.data.get("streams")
            streams = given if isinstance(given, dict) else self.streams
            return self if new == old else self.with_keys({"streams": streams | {place[1]: new}})
        return Draft(rewrite(self.text, {key: new[key] for key in _in_order(new, old)}))

    def with_steps(self, place: Place, edit: Callable[[list[Any]], object]) -> Draft:
        edit(steps := deepcopy(self.steps(place)))
        return self.with_keys({"steps": steps or None}, place)


def _in_order(new: Json, old: Json) -> list[str]:
    """A key that is added goes where a document usually has it."""
    usual, keys = list(Document.model_fields), [key for key in new if key in old]
    for key in (key for key in new if key not in old):
        later = usual[usual.index(key) :] if key in usual else []
        keys.insert(next((n for n, each in enumerate(keys) if each in later), len(keys)), key)
    return keys
