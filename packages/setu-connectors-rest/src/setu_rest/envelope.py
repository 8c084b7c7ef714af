"""What a reply says beside its records: where the next page is, or that there is one."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import link_header

import setu
from setu_rest import records
from setu_rest.client import Reply, shown
from setu_rest.records import Record

_DEPTH = 6
_TOKENS = {
    ("nextPageToken",): "pageToken",
    ("nextToken",): "nextToken",
    ("NextToken",): "NextToken",
    ("response_metadata", "next_cursor"): "cursor",
}

# These match a whole name, in lower case and without punctuation.
_MAKER = "(?:x|ms|wp|odata|hydra|pagination|paging)*"
_THINGS = "(?:page|record|result|item|row|element|hit|value|entrie|batch|data)s?"
_ADDRESS = "link|url|uri|href"
_PLACE = f"{_ADDRESS}|token|cursor|offset|marker|key|id|number|index|start|range|continuation"
_LINK = re.compile(f"{_MAKER}next(?:{_THINGS})?(?:{_ADDRESS})?")
_POINTER = re.compile(
    f"{_MAKER}(?:next|continuation)(?:{_THINGS}|{_PLACE})*|continue|lastevaluatedkey"
)
_MORE = re.compile(
    f"{_MAKER}(?:(?:has|is)?more|hasnext)(?:{_THINGS}|available|remaining|in[a-z]+)*"
    "|(?:is)?truncated|exceededtransferlimit"
)
_ENDED = re.compile("(?:is)?(?:done|last|lastpage|end|complete|finished)|endofstream|eof")
_TOKEN = re.compile(
    "(?!.*(?:prev|before|startcursor|current|sync|delta|nextjs))"
    ".*(?:next|cursor|bookmark|scrollid|marker$|(?<!retry)after$|locator$|pag(?:e|ing)state"
    "|(?:page|paging|pagination|resumption|resume|skip)token).*"
)
_PAGES = re.compile(f"{_MAKER}(?:(?:total|num|nb|numberof)?pages|(?:total)?pagecount|lastpage)")
_TOTAL = re.compile(
    f"(?!.*page){_MAKER}(?:total(?:{_THINGS})?(?:count|size)?|(?:{_THINGS})?count"
    "|numfound|nbhits|numbermatched)"
)
_SIZE = re.compile(f"{_MAKER}(?:limit|perpage|pagesize|maxresults)")
_LEFT = re.compile(f"{_MAKER}(?:{_THINGS})?remaining(?:{_THINGS}|count)*")
_ABOUT_PAGES = re.compile(
    ".*(?:link|pag|meta|info|cursor|summary).*|hydraview|view|response|additionaldata"
)
_SUCCESS = re.compile("ok|(?:is)?success(?:ful)?|succeeded")
_PARTIAL = re.compile("(?:is)?(?:incomplete|partial)(?:results?)?|timedout")


class _Field(NamedTuple):
    path: tuple[str, ...]
    names: tuple[str, ...]
    """The plain names along the path, but for those that lead to the records."""
    value: Any
    header: bool = False

    @property
    def label(self) -> str:
        return f"{'header' if self.header else 'field'} {'.'.join(self.path)[:100]}"

    @property
    def is_set(self) -> bool:
        return bool(self.value) and str(self.value).lower() not in ("0", "-1", "false", "null")

    def named(self, pattern: re.Pattern[str]) -> bool:
        """Whether it has such a name, and is about these records and not others in the reply."""
        *outer, name = self.names or ("",)
        return bool(pattern.fullmatch(name)) and all(map(_ABOUT_PAGES.fullmatch, outer))

    def within(self, pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.fullmatch, self.names))


class Envelope:
    """The headers of a reply, and the fields that are not in its records."""

    def __init__(self, reply: Reply, path: str | None, found: list[Record]) -> None:
        self._reply, self._found = reply, found
        self._records = set(map(id, found))
        self._way = set(re.findall(r"[^$.\[\]'\"]+", path or ""))
        holder = records.find(records.container(path), reply.document) if path else []
        self.count = len(holder[0] if holder and isinstance(holder[0], list) else found)
        """As the API counts them, before a path has filtered them or gone into them."""
        self._fields = [*self._walk(reply.document, (), ())]
        if records.has_header(reply.document):
            for index, item in enumerate(reply.document):
                self._fields += self._walk(item, (str(index),), ())
        for name, value in reply.headers.items():
            if name == "content-range":
                self._fields.append(_Field((name,), ("total",), value.rpartition("/")[2], True))
            else:
                self._fields.append(_Field((name,), (_plain(name),), value, True))
            if "pag" in name and value.startswith("{"):
                with suppress(ValueError, RecursionError):
                    inner = self._walk(json.loads(value), (name,), ())
                    self._fields += (field._replace(header=True) for field in inner)

    def failure(self) -> tuple[str, Any] | None:
        """The field by which the reply says that it failed, or lacks records, and its value."""
        document, found = self._reply.document, []
        if not isinstance(document, dict) or id(document) in self._records:
            return None
        for key, value in document.items():
            name = _plain(key)
            if isinstance(value, list) and (key in self._way or self._holds_records(value)):
                continue
            if name == "errors" and value and isinstance(value, list | dict):
                return key, value
            # Beside records, these may as well hold a word for "none".
            if name == "error" and not self._found and _Field((), (), value).is_set:
                return key, value
            if (
                (value is False and _SUCCESS.fullmatch(name))
                or (value is True and _PARTIAL.fullmatch(name))
                or (name == "status" and str(value).lower() in ("error", "fail", "failed"))
            ):
                found.append((key, value))
        return next(iter(found), None)

    def _holds_records(self, values: list[Any]) -> bool:
        return any(id(each) in self._records for each in values[:1])

    def link(self) -> str | None:
        if link := header_link(self._reply):
            return link
        if not self.count and self._says_ended():
            return None  # a feed gives a link even then, to ask again later
        for field in self._fields:
            if field.header or not (isinstance(field.value, str) and field.is_set):
                continue
            wrapped = re.fullmatch(_ADDRESS, field.names[-1]) if field.names else None
            # A bare `next` may be a token, and base64 may begin with a slash.
            is_address = re.search(_ADDRESS, "".join(field.names)) or re.search(
                r"^https?://|\?.*=", field.value
            )
            own = field._replace(names=field.names[:-1]) if wrapped else field
            if is_address and own.named(_LINK):
                return field.value
        return None

    def token(self) -> dict[str, Any] | None:
        """The parameter that asks for the next page, where a convention settles its name."""
        given = {field.path: field.value for field in self._fields if field.is_set}
        for path, param in _TOKENS.items():
            if isinstance(given.get(path), str):
                return {param: given[path]}
        if given.get(("object",)) == "list" and given.get(("has_more",)) is True:
            if isinstance(cursor := given.get(("next_cursor",)), str):
                return {"start_cursor": cursor}
            if ("url",) in given and self._found and isinstance(self._found[-1].get("id"), str):
                return {"starting_after": self._found[-1]["id"]}
        return None

    def flag(self) -> str | None:
        """What says outright that there is more."""
        for field in self._fields:
            if (field.is_set and field.named(_MORE)) or (
                field.value is False and field.named(_ENDED)
            ):
                return field.label
        return None

    def pointer(self) -> str | None:
        """What is named as the way to a next page."""
        if header_link(self._reply):
            return "header Link"
        return next((f.label for f in self._fields if f.is_set and f.within(_POINTER)), None)

    def hint(self) -> str | None:
        """What suggests that a first page is not the only one."""
        label, pages = self._largest(_PAGES)
        if pages > 1:
            return label
        if self._says_ended():
            return None
        for field in self._fields:
            opaque = field.names == ("offset",) and not re.fullmatch(r"[-+:\d]+", str(field.value))
            named = field.named(_TOKEN) or field.named(_LEFT) or field.within(_MORE)
            if field.is_set and (opaque or named):
                return field.label
        label, size = self._largest(_SIZE)
        counter, total = self.total()
        counted = pages or (total and "total" in counter.lower())  # a count may be the page's own
        return label if size == self.count > 0 and not counted else None

    def total(self) -> tuple[str, int]:
        """What counts the records, and its count; 0 if nothing does."""
        return self._largest(_TOTAL)

    def _largest(self, pattern: re.Pattern[str]) -> tuple[str, int]:
        numbers = (
            (field.label, int(field.value))
            for field in self._fields
            if field.named(pattern) and re.fullmatch("[0-9]{1,18}", str(field.value))
        )
        return max(numbers, key=lambda pair: pair[1], default=("", 0))

    def _says_ended(self) -> bool:
        return any(
            field.value is True and field.named(_ENDED)
            if field.is_set
            else field.named(_MORE) or field.named(_POINTER)
            for field in self._fields
        )

    def _walk(self, value: Any, path: tuple[str, ...], names: tuple[str, ...]) -> Iterator[_Field]:
        if id(value) in self._records or len(path) > _DEPTH:
            return
        if isinstance(value, dict):
            for key, item in value.items():
                leads = key in self._way and isinstance(item, dict | list)
                silent = leads or (key == "value" and names == ("total",))
                yield from self._walk(
                    item, (*path, key), names if silent else (*names, _plain(key))
                )
        elif not isinstance(value, list):
            yield _Field(path, names, value)
        elif value and isinstance(value[0], dict):
            for link in value if names and "link" in names[-1] else ():
                if isinstance(link, dict) and id(link) not in self._records:
                    relation = str(link.get("rel") or link.get("relation"))
                    address = link.get("href") or link.get("url") or link.get("uri")
                    yield _Field((*path, relation), (*names, _plain(relation)), address)
        elif names:
            yield _Field(path, names, value)


def header_link(reply: Reply) -> str | None:
    """The target of the `Link` whose relation is next, by RFC 8288."""
    for header in reply.headers.get_list("Link"):
        try:
            links = link_header.parse(" ".join(header.split()).strip(", ")).links
        except link_header.ParseException:
            if "next" not in header.lower():
                continue
            raise setu.FatalError(
                f"{shown(reply.url)} has a Link header that names a next page, but breaks "
                "RFC 8288; describe another way to the pages under paging"
            ) from None
        for link in links:
            first = {name.lower(): value for name, value in reversed(link.attr_pairs)}
            about_this = first.get("anchor") in (None, "", str(reply.url), reply.url.path)
            if about_this and "next" in (first.get("rel") or "").lower().split():
                return str(link.href).strip()
    return None


@lru_cache(1024)
def _plain(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name[:64].lower())
