"""The source: streams from first pages, children from their parents, positions between pages."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from itertools import chain, islice
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

import httpx
import pyarrow as pa

import setu
from setu_rest import records
from setu_rest.client import Client, with_params
from setu_rest.config import PLACEHOLDER, CursorParam, OAuth2, RestConfig
from setu_rest.option_types import reveal
from setu_rest.paging import PagePosition, Pages, digest
from setu_rest.records import Record

_VERSION = 1
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}


@dataclass(frozen=True)
class _Page:
    """`here` and `after` are places: where this page is, and where the next is, if any.

    A place is a list of the page's mark and, for a child, the place of its parent's page, the
    parent's index there and a digest of its fields.
    """

    records: list[Record]
    here: list[Any]
    after: list[Any]
    rejected: Sequence[setu.Rejected] = ()


class RestSource:
    def __init__(self, config: RestConfig) -> None:
        self._config, self._resources = config, config.resources()
        self._client = Client(config)
        self._streams: dict[str, setu.Stream] = {}
        self._first_pages: dict[str, _Page] = {}
        """Those that described a stream, for a look at its first rows."""
        self._free_at = 0.0

    def test(self) -> None:
        name = next(name for name, each in self._resources.items() if not each.parent)
        next(self._pages(name, {}, {}, self._pace, retries=0).read(PagePosition()))

    def discover(self) -> Sequence[setu.Stream]:
        return self.resolve(())

    def resolve(self, selectors: Sequence[str]) -> Sequence[setu.Stream]:
        named = [setu.Stream(name, pa.schema([])) for name in self._resources]
        return [self._describe(each.name) for each in setu.select(named, selectors)]

    def rate_limit(self) -> tuple[float, int] | None:
        limit = self._config.rate_limit
        return (limit.per_second, limit.burst) if limit else None

    def read(self, request: setu.ReadRequest) -> Iterator[setu.Batch]:
        name, place, fields = request.stream.name, None, {}
        definition, cursor = self._definition(name), self._resources[name].cursor
        if request.position:
            if request.position.version != _VERSION:
                raise setu.FatalError("the position was saved by a newer Setu; upgrade to use it")
            if request.position.value[0] != definition:
                raise setu.FatalError("its description changed since this run began; add --restart")
            place = request.position.value[1]
        window = request.window
        if cursor and window and window.column == cursor.column and window.low is not None:
            fields[cursor.param] = _since(cursor, window.low)
        first_page = self._first_pages.pop(name, None)
        if first_page and request.limit is not None and place is None and not fields:
            pages = chain([first_page], self._walk(name, first_page.after, {}, request.throttle))
        else:
            pages = chain(self._walk(name, place, fields, request.throttle))
        for page in pages:
            if page.records or page.rejected:
                whole = records.convert(page.records, request.stream.schema)
                *first, last = records.slices(whole.data, request)
                yield from map(setu.Batch, first)
                position = setu.Position([definition, page.after], _VERSION)
                yield setu.Batch(last, position, (*page.rejected, *whole.rejected))

    def identify(self) -> setu.SystemId:
        """An API has no id to ask for, so this is its URL in one spelling.

        The user and the parameters may choose an account, and so are part of it.
        """
        url, shown = self._client.base, urlsplit(str(self._config.url))
        host = "localhost" if url.host in _LOOPBACK else url.host
        port = f":{url.port}" if url.port else ""
        account = digest([shown.username, sorted(parse_qsl(shown.query, True))])
        return setu.SystemId(f"{host}{port}{url.path.rstrip('/')} {account}")

    def interrupt(self) -> None:
        self._client.close()

    def close(self) -> None:
        self._client.close()

    def _describe(self, name: str) -> setu.Stream:
        if name in self._streams:
            return self._streams[name]
        resource, pages = self._resources[name], self._walk(name, None, {}, self._pace)
        first: list[Record] = []
        for number, page in enumerate(pages):
            if first := page.records:
                self._first_pages |= {} if number or resource.parent else {name: page}
                break
        schema, cursor = records.describe(first, resource), resource.cursor
        wanted = [*resource.key, *([cursor.column] if cursor else [])]
        for missing in (column for column in wanted if column not in schema.names):
            if not first:
                return setu.Stream(name, pa.schema([]), type="resource")
            raise setu.ConfigError(
                f"the first records of {name} have no value for {missing!r}; "
                f"{setu.suggest(missing, schema.names)}, or give its type under columns"
            )
        notes = (f"--cursor {cursor.column} asks only for what is new",) if cursor else ()
        stream = setu.Stream(name, schema, key=tuple(resource.key), type="resource", notes=notes)
        stream = replace(stream, settings=self._settings(name))
        return self._streams.setdefault(name, stream) if first else stream

    def _walk(
        self,
        name: str,
        place: list[Any] | None,
        fields: Mapping[str, Any],
        throttle: Callable[[], None],
    ) -> Iterator[_Page]:
        resource = self._resources[name]
        mark = PagePosition() if place is None else place[0] and PagePosition(*place[0])
        if resource.parent is None:
            for here, found, after in self._pages(name, {}, fields, throttle).read(mark):
                yield _Page(found, [here], [after])
            return
        # Parents are read whole: an old one may have new children.
        for parents in self._walk(resource.parent, place and place[1], {}, throttle):
            keys = [{n: each.get(n) for n in resource.placeholders} for each in parents.records]
            start = _find_again(keys, *place[2:]) if place else 0
            for index, key in islice(enumerate(keys), start, None):
                parent = [parents.here, index, digest(key)]
                if unusable := [n for n, value in key.items() if not _fits_a_url(value)]:
                    reason = f"a record of {resource.parent} has no usable {unusable[0]}"
                    rejected = [setu.reject_record(key, reason)] if mark else []
                    yield _Page([], [mark, *parent], [None, *parent], rejected)
                else:
                    for here, found, after in self._pages(name, key, fields, throttle).read(mark):
                        adopted = [self._adopt(resource.parent, key, each) for each in found]
                        yield _Page(adopted, [here, *parent], [after, *parent])
                mark = PagePosition()
            place = None

    def _adopt(self, parent: str, key: Record, child: Record) -> Record:
        """The child, with a column for each field that its parent lent."""
        for field, value in key.items():
            if child.setdefault(column := f"{parent}_{field}", value) != value:
                raise setu.FatalError(
                    f"a record has its own {column}, unlike its parent's {field}; "
                    f"give the stream {parent} another name"
                )
        return child

    def _pages(
        self,
        name: str,
        key: Record,
        fields: Mapping[str, Any],
        throttle: Callable[[], None],
        retries: int | None = None,
    ) -> Pages:
        resource, base = self._resources[name], self._client.base

        def filled(value: Any, spell: Callable[[str], str] = str) -> Any:
            if not (key and isinstance(value, str)):
                return reveal(value)
            return PLACEHOLDER.sub(lambda found: spell(str(key[found[1]])), value)

        path, _, query = filled(resource.path, lambda text: quote(text, safe="")).partition("?")
        root = str(base.copy_with(query=None))
        url = httpx.URL(f"{root.rstrip('/')}/{path.lstrip('/')}" if path else root)
        params = base.params.merge({n: reveal(v) for n, v in self._config.params.items()})
        params = params.merge(query).merge({n: filled(v) for n, v in resource.params.items()})
        url = with_params(url, {n: params.get_list(n) for n in params})
        body = None if resource.body is None else {n: reveal(v) for n, v in resource.body.items()}
        return Pages(self._client, name, resource, url, body, fields, throttle, retries)

    def _definition(self, name: str) -> str:
        """What a position depends on. Secrets print masked: `_settings` has those."""
        each = self._resources[name]
        paging = each.paging and each.paging.model_dump(
            exclude={"max_pages"}, exclude_defaults=True
        )
        own = each.path, each.params, each.body, each.records, self._config.params
        return digest([own, paging, each.parent and self._definition(each.parent)])

    def _settings(self, name: str) -> str:
        """All that may choose an account or rows, unless the user names the account."""
        config, salt = self._config, self.identify().name
        if config.account is not None:
            return setu.settings_digest(config.account, salt)
        auth: Any = config.auth
        if isinstance(auth, OAuth2):  # the client's id says whose the secret is
            auth = auth.token_url, auth.client_id, auth.params
        headers = {n.lower(): v for n, v in config.headers.items() if n.lower() != "user-agent"}
        requests = []
        stream: str | None = name
        while stream:
            each = self._resources[stream]
            fields = {**config.params, **each.params, **(each.body or {})}
            if each.cursor:  # where a first run begins
                fields.pop(each.cursor.param, None)
            requests.append((each.path, fields))
            stream = each.parent
        return setu.settings_digest([[*setu.secrets_of(config.url)], auth, headers, requests], salt)

    def _pace(self) -> None:
        """The rate limit, before a run begins and takes it over."""
        if limit := self._config.rate_limit:
            time.sleep(max(0.0, self._free_at - time.monotonic()))
            self._free_at = time.monotonic() + 1 / limit.per_second


def _find_again(keys: list[Record], index: int, known: str) -> int:
    """The parent at which a run stopped, which may have moved within its page."""
    matches = [number for number, key in enumerate(keys) if digest(key) == known]
    if not matches:
        raise setu.FatalError(
            "the parent at which this run stopped has left its page; add --restart"
        )
    return index if index in matches else matches[0]


def _fits_a_url(value: Any) -> bool:
    """Dots would name another resource."""
    return not (value in (None, "", ".", "..") or isinstance(value, dict | list))


def _since(cursor: CursorParam, low: pa.Scalar) -> Any:
    """The parameter's value, never later than `low`."""
    if pa.types.is_timestamp(low.type):
        low = low.cast(pa.timestamp("us", low.type.tz and "UTC"), safe=False)
    value = low.as_py()
    if isinstance(value, str):
        if cursor.exclusive:
            raise setu.ConfigError(
                f"exclusive needs a time or a number, and {cursor.column} is text"
            )
        return value
    if not isinstance(value, date):
        return math.floor(value) - cursor.exclusive
    if isinstance(value, datetime):
        value = moment = value.replace(microsecond=0) - timedelta(seconds=cursor.exclusive)
    else:
        value -= timedelta(days=cursor.exclusive)
        moment = datetime(value.year, value.month, value.day)
    if cursor.format == "iso":
        return value.isoformat().replace("+00:00", "Z")
    seconds = int(moment.replace(tzinfo=UTC).timestamp())
    return {"unix": seconds, "unix_ms": seconds * 1000}.get(
        cursor.format, f"{moment:{cursor.format}}"
    )
