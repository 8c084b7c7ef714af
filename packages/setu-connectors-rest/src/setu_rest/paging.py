"""Going through one resource's pages, in a way that always ends."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import httpx

import setu
from setu_rest import records
from setu_rest.client import Client, Reply, shown, with_params
from setu_rest.config import ByHeader, ByLink, ByOffset, ByPage, ByToken, OnePage, Resource
from setu_rest.envelope import Envelope, header_link
from setu_rest.records import Record

_Paged = ByPage | ByOffset | ByToken | ByLink | ByHeader
_REMEMBERED = 8


class PagePosition(NamedTuple):
    """A page to fetch, as JSON. `at` is a page number, offset, token or link, or else the
    parameter that a convention asks for."""

    number: int = 0
    at: Any = None
    visited: tuple[str, ...] = ()
    """Digests of the last few tokens or links, so that a resumed run sees a loop too."""
    content: str = ""
    """A digest of the page before; `short` says whether an earlier one was longer."""
    short: bool = False
    largest: int = 0
    counted: int = 0
    total: int = 0
    """With no `paging`: the records so far, and the first page's count of them all."""


def digest(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(errors="replace"), digest_size=10).hexdigest()


@dataclass(frozen=True)
class Pages:
    """`fields` are parameters for the query, or for the body if the resource has one."""

    client: Client
    name: str
    resource: Resource
    url: httpx.URL
    body: Mapping[str, Any] | None
    fields: Mapping[str, Any]
    throttle: Callable[[], None]
    retries: int | None = None

    def read(
        self, mark: PagePosition | None
    ) -> Iterator[tuple[PagePosition, list[Record], PagePosition | None]]:
        """Each page's mark, its records, and the next page's mark if there is one."""
        paging = self.resource.paging or ByHeader(type="link_header")
        visited = set(mark.visited if mark else ())
        while mark is not None:
            url, (reply, found) = self._request(mark)[0], self._fetch(mark)
            page, here = found or [], digest(mark.at or str(url))
            envelope = Envelope(reply, self.resource.records, page)
            self._check_succeeded(reply, envelope)
            if self.resource.paging is None:
                link = envelope.link()
                at = str(self.client.link(reply.url, link)[0]) if link else envelope.token()
            else:
                at = None if isinstance(paging, OnePage) else self._next(paging, mark, reply, found)
            if at is None:
                self._check_records(reply, found)
                self._check_no_way_on(mark, reply, envelope)
            visited.add(here)
            if at is not None and digest(at) in visited:
                self._check_loop(mark, at, reply, page)
                logging.getLogger("setu_rest").warning(
                    "%s: page %d points back to a page that was read, so it is taken as the last",
                    *(self.name, mark.number + 1),
                )
                at = None
            content = digest(page) if page else ""
            if content and content == mark.content:
                if at is not None and not mark.short:
                    raise setu.FatalError(
                        f"{shown(url)} gave the same records for page {mark.number + 1} as for the "
                        "one before; check paging.param, or give paging.has_more or a total"
                    )
                page, at = [], None  # some APIs answer any page past the end with the last
            if at is None:
                self._check_whole(mark, reply, envelope)
            following = None
            if at is not None and not isinstance(paging, OnePage):
                if mark.number + 1 >= paging.max_pages:
                    raise setu.FatalError(
                        f"{shown(url)} has more than {paging.max_pages:,} pages; if that is right, "
                        "raise paging.max_pages and give the same command again"
                    )
                recent = (*mark.visited, here)[-_REMEMBERED:]
                short, largest = len(page) < mark.largest, max(len(page), mark.largest)
                counts = mark.counted + envelope.count, _total(mark, envelope)
                following = PagePosition(
                    mark.number + 1, at, recent, content, short, largest, *counts
                )
            yield mark, page, following
            mark = following

    def _fetch(self, mark: PagePosition) -> tuple[Reply, list[Record] | None]:
        empty = self.resource.empty_statuses
        reply = self.client.fetch(*self._request(mark), self.throttle, empty, self.retries)
        return reply, records.extract(self.name, self.resource.records, reply.document)

    def _request(self, mark: PagePosition) -> tuple[httpx.URL, Mapping[str, Any] | None]:
        paging, fields = self.resource.paging, dict(self.fields)
        if paging and not isinstance(paging, OnePage) and paging.size:
            fields[paging.size_param] = paging.size
        if isinstance(paging, ByPage | ByOffset):
            fields[paging.param] = paging.start if mark.at is None else mark.at
        elif isinstance(paging, ByToken) and mark.at is not None:
            fields[paging.param] = mark.at
        elif isinstance(mark.at, dict):
            fields |= mark.at
        body = None if self.body is None else {**self.body, **fields}
        if isinstance(mark.at, str) and not isinstance(paging, ByToken):
            link = httpx.URL(mark.at)  # it has all the parameters but those that are credentials
            secret = self.client.link(self.url, str(self.url))[1]
            return with_params(link, secret) if self.client.is_home(link) else link, body
        return with_params(self.url, fields) if body is None else self.url, body

    def _next(
        self, paging: _Paged, mark: PagePosition, reply: Reply, found: list[Record] | None
    ) -> Any:
        more = self._flag(paging.has_more, reply)
        if more is False:
            return None
        if isinstance(paging, ByPage | ByOffset):
            step = 1 if isinstance(paging, ByPage) else len(found or ()) or paging.size or 0
            at = (paging.start if mark.at is None else mark.at) + step
            path = paging.total_pages if isinstance(paging, ByPage) else paging.total
            if more is None and (total := self._count(path, reply)) is not None:
                more = at - paging.start < total
            if more and not step:
                raise self._lost(reply, "is empty, yet there is more", "size")
            return at if (bool(found) if more is None else more) else None
        pointer = header_link(reply) if isinstance(paging, ByHeader) else _last(paging.next, reply)
        if pointer is None or pointer is False or pointer == "":
            if more:
                raise self._lost(reply, "says there is more, but not where", "next")
            return None
        if isinstance(pointer, dict | list | bool):
            raise self._lost(reply, "has no token or link at that path", "next")
        if isinstance(paging, ByToken):
            return pointer if isinstance(pointer, int) else str(pointer)
        return str(self.client.link(reply.url, str(pointer))[0])

    def _check_loop(self, mark: PagePosition, at: Any, reply: Reply, page: list[Record]) -> None:
        """A token or link that was seen before ends the stream, unless records may be left."""
        paging = self.resource.paging
        if paging and not isinstance(paging, OnePage) and self._flag(paging.has_more, reply):
            raise self._lost(
                reply, "says there is more, but points to a page that was read", "next"
            )
        if isinstance(at, dict):
            raise setu.ConfigError(
                f"{shown(reply.url)} has more pages, but the parameter {next(iter(at))} does not "
                "lead to them; describe them under paging"
            )
        if not (isinstance(paging, ByToken) and page and at == mark.at):
            return
        if digest(page) == mark.content and not mark.short:
            raise self._lost(reply, "has the same records and token as the one before", "param")
        if self._fetch(mark)[1] not in (None, [], page):
            raise setu.FatalError(
                f"{shown(reply.url)} gives other records each time for one token, so a read could "
                "not be retried; page it in another way, such as by the last record's id"
            )

    def _check_succeeded(self, reply: Reply, envelope: Envelope) -> None:
        """Many APIs report a failure with status 200, beside some of the records or none."""
        if not self.resource.ignore_errors and (failure := envelope.failure()):
            said = self.client.quote(f"{failure[0]}: {setu.dump_json(failure[1])}")
            raise setu.FatalError(
                f"{shown(reply.url)} says that it failed or left records out ({said}); mend the "
                "request or try later, or set the stream's ignore_errors to take what comes"
            )

    def _check_records(self, reply: Reply, found: list[Record] | None) -> None:
        fields = reply.document if isinstance(reply.document, dict) else {}
        if found is None and not self.resource.records_optional:
            raise setu.FatalError(
                f"{shown(reply.url)} has nothing at {self.resource.records}, only "
                f"{', '.join(list(fields)[:10]) or 'a list or a value'}; correct records, or set "
                "records_optional if the API leaves it out of an empty page"
            )

    def _check_no_way_on(self, mark: PagePosition, reply: Reply, envelope: Envelope) -> None:
        """Once pages have been followed, their last may well carry a token of another kind."""
        paging = self.resource.paging
        if mark.number or isinstance(paging, OnePage | ByPage | ByOffset):
            return
        if paging is None:
            sign = envelope.pointer() or envelope.flag() or envelope.hint()
        else:
            stated = not isinstance(paging, ByHeader) and records.find(paging.next, reply.document)
            sign = None if stated or paging.has_more else envelope.pointer()
        if sign:
            raise self._more(reply, sign)

    def _check_whole(self, mark: PagePosition, reply: Reply, envelope: Envelope) -> None:
        """Ending here by mistake would pass off a part of the stream as the whole."""
        paging = self.resource.paging
        if isinstance(paging, OnePage) or (paging and paging.has_more):
            return
        if sign := envelope.flag():
            raise self._more(reply, sign)
        # The smaller of two counts, since records may come or go during the read.
        (label, last), read = envelope.total(), mark.counted + envelope.count
        if paging is None and read < (total := min(last, _total(mark, envelope))):
            if not mark.number:
                raise self._more(reply, f"{label} ({total:,}, and {read:,} came)")
            raise setu.FatalError(
                f"the pages of {shown(reply.url)} end after {read:,} records, but its {label} "
                f"says {total:,}; if the API caps a listing, ask for less at a time; if it only "
                "estimates, describe its pages under paging"
            )

    def _more(self, reply: Reply, sign: str) -> setu.ConfigError:
        remedy = (
            "correct paging, or name what marks the last page as paging.has_more"
            if self.resource.paging
            else "describe them under paging, or read only the first with paging: {type: none} "
            "(--source-option paging.type=none)"
        )
        return setu.ConfigError(f"{shown(reply.url)} has more pages, by its {sign}; {remedy}")

    def _flag(self, path: str | None, reply: Reply) -> bool | None:
        if (value := _last(path, reply)) is None:
            return None
        if (word := str(value).lower()) not in ("true", "false", "1", "0"):
            raise self._lost(reply, f"has neither true nor false at {path}", "has_more")
        return word in ("true", "1")

    def _count(self, path: str | None, reply: Reply) -> int | None:
        if (value := _last(path, reply)) is None:
            return None
        if not str(value).isdecimal():
            raise self._lost(reply, f"has no whole number at {path}", "total")
        return int(value)

    def _lost(self, reply: Reply, problem: str, option: str) -> setu.FatalError:
        return setu.FatalError(f"a page of {shown(reply.url)} {problem}; check paging.{option}")


def _total(mark: PagePosition, envelope: Envelope) -> int:
    return mark.total if mark.number else envelope.total()[1]


def _last(path: str | None, reply: Reply) -> Any:
    found = records.find(path, reply.document) if path else []
    return found[-1] if found else None
