"""A Singer tap as a source. Each stream is one run of the tap, with a state of its own."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import setu
from setu_singer.catalog import Catalog
from setu_singer.messages import StreamReader
from setu_singer.plugin import SingerConfig
from setu_singer.process import MAX_LINE_BYTES, TapProcess
from setu_singer.settings import account, login, parse_json, read_json


class SingerSource:
    def __init__(self, config: SingerConfig) -> None:
        self._config = config
        self._running: set[TapProcess] = set()

    def test(self) -> None:
        self._discovered()

    def identify(self) -> setu.SystemId:
        return setu.SystemId(f"{os.path.basename(self._config.program)} {account(self._config)}")

    def discover(self) -> Sequence[setu.Stream]:
        return [replace(stream, settings=self._login) for stream in self._catalog.streams]

    def read(self, request: setu.ReadRequest) -> Iterator[setu.Batch]:
        entry = self._catalog.entries[request.stream.name]
        if request.position and request.position.version != 1:
            raise setu.FatalError("the tap's state was saved by a newer Setu; upgrade to use it")
        state = request.position.value["state"] if request.position else None
        whole = entry.method == "FULL_TABLE" or not _has_values(json.loads(state or "{}"))
        if request.position and whole and not entry.key:
            raise setu.StartOverError("the tap sends all its rows each time, with no key")
        files: dict[str, str] = {
            self._config.catalog_flag: json.dumps(self._catalog.selecting(entry))
        }
        with self._tap(files={**files, **({"--state": state} if state else {})}) as tap:
            yield from StreamReader(tap, self._catalog, entry, request).batches()

    def describe_bookmark(self, position: setu.Position) -> str | None:
        """Only the usual member is shown, since a state may hold tokens too."""
        bookmarks = json.loads(position.value["state"] or "{}", parse_float=str).get("bookmarks")
        each = bookmarks.values() if isinstance(bookmarks, dict) else ()
        found = {str(b.get("replication_key_value")) for b in each if isinstance(b, dict)}
        return min(found - {"None"}, default=None)

    def interrupt(self) -> None:
        for tap in list(self._running):
            tap.stop()

    def close(self) -> None:
        self.interrupt()

    @cached_property
    def _login(self) -> str:
        """Taken once, since a tap may write a new token into its config."""
        return login(self._config)

    @cached_property
    def _catalog(self) -> Catalog:
        config = self._config
        raw = read_json("catalog", config.catalog) if config.catalog else self._discovered()
        return Catalog(raw, config.replication_keys, from_user=bool(config.catalog))

    def _discovered(self) -> dict[str, object]:
        printed = bytearray()
        with self._tap("--discover") as tap:
            for lines in tap.lines():
                printed += b"".join(line + b"\n" for line in lines)
                if len(printed) > MAX_LINE_BYTES:
                    raise tap.error(f"printed a catalog of over {MAX_LINE_BYTES >> 20} MB")
            try:
                return dict(parse_json("its catalog", bytes(printed)))
            except setu.ConfigError as error:
                problem = f"cannot discover its streams: {error}"
                raise tap.error(f"{problem}; give a file with the option catalog") from None

    @contextmanager
    def _tap(self, *flags: str, files: Mapping[str, str] = {}) -> Iterator[TapProcess]:
        with TapProcess(self._config, flags, files) as tap:
            self._running.add(tap)
            try:
                yield tap
            finally:
                self._running.discard(tap)


def _has_values(state: object) -> bool:
    return any(map(_has_values, state.values())) if isinstance(state, dict) else state is not None
