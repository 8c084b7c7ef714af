"""A tap's catalog: its streams, and the copy of it that selects one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import pyarrow as pa

import setu
from setu_singer.columns import to_schema

Json = dict[str, Any]

_LOG_BASED = (
    "LOG_BASED replication is not supported, since the tap may drop log that another stream "
    "needs; give the database's own URL with --cdc"
)


class Entry:
    """One stream of a catalog. Old taps put its facts at the top, and new ones in its metadata."""

    def __init__(self, raw: Json, name: str, replication_key: str | None) -> None:
        self.raw, self.name, own = raw, name, _metadata(raw).get((), {})
        keys = own.get("table-key-properties") or own.get("view-key-properties")
        self.key = as_key(keys or raw.get("key_properties"))
        valid = own.get("valid-replication-keys") or [None]
        forced = own.get("forced-replication-method")
        named = own.get("replication-key") or raw.get("replication_key")
        self.replication_key = replication_key or named or (valid[0] if forced else None)
        chosen = own.get("replication-method") or raw.get("replication_method")
        method = forced if isinstance(forced, str) else chosen
        self.method = "INCREMENTAL" if replication_key else method
        self.selected = own.get("selected", raw.get("schema", {}).get("selected"))
        spelled = f"{own.get('schema-name') or own.get('database-name')}-{raw.get('stream')}"
        self.names = {spelled, *map(raw.get, ("stream", "tap_stream_id", "stream_alias"))}
        """What its messages may call it."""

    def stream(self, chosen_by_user: bool) -> setu.Stream:
        left_out = {
            crumb[1]
            for crumb, facts in _metadata(self.raw).items()
            if len(crumb) == 2 and not _is_sent(facts, chosen_by_user)
        }
        fields = [f for f in to_schema(self.raw.get("schema", {})) if f.name not in left_out]
        return setu.Stream(
            self.name,
            pa.schema(fields),
            key=self.key,
            problems=(_LOG_BASED,) if self.method == "LOG_BASED" else (),
        )


class Catalog:
    def __init__(self, raw: Json, replication_keys: Mapping[str, str], from_user: bool) -> None:
        self._raw, self._from_user = raw, from_user
        try:
            counts = Counter(each.get("stream") for each in raw["streams"])
            self.entries = dict[str, Entry]()
            for each in raw["streams"]:
                unique = each.get("stream") and counts[each["stream"]] == 1
                name = each["stream" if unique else "tap_stream_id"]
                self.entries[name] = Entry(each, name, replication_keys.get(name))
            chosen = from_user and any(entry.selected for entry in self.entries.values())
            self.streams = [
                entry.stream(from_user)
                for entry in self.entries.values()
                if entry.selected or not chosen
            ]
        except (AttributeError, LookupError, TypeError, RecursionError):
            raise setu.ConfigError(
                "the catalog is not a list of `streams`, each with a `tap_stream_id` and a `schema`"
            ) from None
        self._check(replication_keys)

    def _check(self, replication_keys: Mapping[str, str]) -> None:
        columns = {stream.name: stream.schema.names for stream in self.streams}
        for name, column in replication_keys.items():
            if name not in columns:
                problem = f"there is no stream {name!r}; {setu.suggest(name, columns)}"
                raise setu.ConfigError(f"replication_keys: {problem}")
            if column not in columns[name]:
                problem = f"{name} has no column {column!r}; {setu.suggest(column, columns[name])}"
                raise setu.ConfigError(f"replication_keys: {problem}")

    def selecting(self, wanted: Entry) -> Json:
        """The others stay, unselected, since a tap may reach a stream through its parent."""
        catalog = deepcopy(self._raw)
        for raw, original in zip(catalog["streams"], self._raw["streams"], strict=True):
            selected, metadata = original is wanted.raw, _metadata(raw)
            own = metadata.setdefault((), {})
            own["selected"] = raw.setdefault("schema", {})["selected"] = selected
            if selected:
                method = wanted.method or (
                    "INCREMENTAL" if wanted.replication_key else "FULL_TABLE"
                )
                own["replication-method"] = raw["replication_method"] = method
                if wanted.replication_key:
                    own["replication-key"] = raw["replication_key"] = wanted.replication_key
                for facts in (facts for crumb, facts in metadata.items() if crumb):
                    facts["selected"] = _is_sent(facts, self._from_user)
            raw["metadata"] = [{"breadcrumb": c, "metadata": m} for c, m in metadata.items()]
        return catalog


def as_key(names: Any) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def _metadata(raw: Json) -> dict[tuple[str, ...], Json]:
    return {tuple(each["breadcrumb"]): each["metadata"] for each in raw.get("metadata") or ()}


def _is_sent(facts: Json, chosen_by_user: bool) -> bool:
    if facts.get("inclusion") in ("automatic", "unsupported"):
        return bool(facts["inclusion"] == "automatic")
    return not chosen_by_user or bool(facts.get("selected", facts.get("selected-by-default", True)))
