"""One request: credentials for the API's own host only, retries, and a reply of bounded size."""

from __future__ import annotations

import json
import logging
import re
import ssl
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from decimal import Decimal
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from itertools import count
from typing import Any
from urllib.parse import unquote_plus

import httpx

import setu
from setu_rest.calls import Calls
from setu_rest.config import RestConfig
from setu_rest.login import Login
from setu_rest.option_types import SENSITIVE, reveal

_REDIRECTS, _LONGEST_WAIT, _LONGEST_BACKOFF = 10, 60.0, 30.0
_UNIX_TIMES = 1e9
"""From here up, a number is a moment and not a wait."""
_PASSING = 408, 425, 429, 500, 502, 503, 504
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "setu"}
_LOG = logging.getLogger("httpx")


@dataclass(frozen=True)
class Reply:
    url: httpx.URL
    """Where it came from after any redirects, without the API key."""
    document: Any
    headers: httpx.Headers


def shown(url: httpx.URL) -> str:
    return str(url.copy_with(userinfo=b"", query=None, fragment=None))


class Client:
    def __init__(self, config: RestConfig) -> None:
        self._config, self._calls = config, Calls()
        self._lock = threading.Lock()
        self._http: httpx.Client | None = None
        self.base = httpx.URL(reveal(config.url)).copy_with(userinfo=b"", fragment=None)
        self._login = Login(config, self._token)

    def fetch(
        self,
        url: httpx.URL,
        body: Mapping[str, Any] | None,
        throttle: Callable[[], None],
        empty_statuses: Collection[int] = (),
        retries: int | None = None,
    ) -> Reply:
        """A GET, or a POST if there is a body."""
        retries = self._config.retries if retries is None else retries
        calls = self._calls
        for failures in count():
            try:
                return self._follow(url, body, throttle, empty_statuses)
            except setu.TransientError as error:
                backoff = min(0.25 * 2.0 ** min(failures, 10), _LONGEST_BACKOFF)
                spent = failures >= retries or error.retry_after > _LONGEST_WAIT
                if spent or calls.ended.wait(error.retry_after or backoff):
                    raise
        raise AssertionError

    def link(self, reply_url: httpx.URL, link: str) -> tuple[httpx.URL, dict[str, str]]:
        """Where a link leads, and apart from that the credentials that its query repeats."""
        try:
            url = reply_url.join(link).copy_with(userinfo=b"", fragment=None)
        except (httpx.InvalidURL, ValueError):
            url = None
        if url is None or url.scheme not in ("http", "https") or not url.host:
            raise setu.FatalError(f"{shown(reply_url)} gave a link that is not an HTTP URL")
        kept, secret = [], {}
        for pair in filter(
            None, url.query.decode().split("&")
        ):  # not encoded again: it may be signed
            name, _, value = map(unquote_plus, pair.partition("="))
            # A short secret, such as a user name, may be an ordinary value by chance.
            likely = len(value) >= 12 or name in self._login.params or SENSITIVE.search(name)
            if likely and value in self._login.secrets:
                secret[name] = value
            else:
                kept.append(pair)
        return url.copy_with(query="&".join(kept).encode() or None), secret

    def is_home(self, url: httpx.URL) -> bool:
        base = self.base
        upgraded = url.scheme == "https" and base.port is None
        return (url.host, url.port) == (base.host, base.port) and (
            url.scheme == base.scheme or upgraded
        )

    def close(self) -> None:
        """End the requests under way. A later one connects again."""
        with self._lock:
            calls, self._calls = self._calls, Calls()
            calls.end()
            _LOG.removeFilter(self._mask)
            if self._http:
                self._http.close()
                self._http = None

    def _follow(
        self,
        url: httpx.URL,
        body: Mapping[str, Any] | None,
        throttle: Callable[[], None],
        empty_statuses: Collection[int],
    ) -> Reply:
        renewed = False
        for _ in range(_REDIRECTS + 1):
            throttle()
            response, content = self._send(self._request(url, body))
            status = response.status_code
            if response.has_redirect_location:
                url, secret = self.link(url, response.headers["Location"])
                url = with_params(url, secret) if self.is_home(url) else url
                body = None if status == 303 else body
            elif status == 401 and not renewed and self.is_home(url) and self._login.forget():
                renewed = True
            elif status in empty_statuses and not _asks_to_wait(response):
                return Reply(url, None, httpx.Headers())
            else:
                document = self._document(url, response, content, self.is_home(url))
                return Reply(url, document, response.headers)
        raise setu.FatalError(f"{shown(url)} redirects more than {_REDIRECTS} times; check url")

    def _request(self, url: httpx.URL, body: Mapping[str, Any] | None) -> httpx.Request:
        """Not built by the client, which would add its cookies."""
        headers, content = httpx.Headers(_HEADERS), None
        if body is not None:
            headers["Content-Type"], content = "application/json", setu.dump_json(body)
        if self.is_home(url):
            headers.update(self._login.headers())
            url = with_params(url, self._login.params)
        elif body is not None:
            raise setu.FatalError(
                f"the API points to {shown(url)}, another host, and a body is not sent there; "
                "if the API has moved, change url"
            )
        return httpx.Request(
            "GET" if body is None else "POST", url, headers=headers, content=content
        )

    def _token(self, request: httpx.Request) -> Any:
        return self._document(request.url, *self._send(request), home=True, login=True)

    def _send(self, request: httpx.Request) -> tuple[httpx.Response, bytearray]:
        where, timeout = shown(request.url), self._config.timeout
        request.extensions["timeout"] = httpx.Timeout(timeout).as_dict()
        with self._lock:
            if self._http is None:
                _LOG.addFilter(self._mask)
                self._http = httpx.Client(verify=_certificates())
            http, calls = self._http, self._calls
        request.extensions["trace"] = calls.trace

        def exchange() -> tuple[httpx.Response, bytearray]:
            with closing(http.send(request, stream=True)) as response:
                return response, self._content(response, where, time.monotonic() + 10 * timeout)

        try:
            return calls.run(exchange)
        except httpx.HTTPError as error:
            reason = self.quote(str(error)) or type(error).__name__
        # Outside the handler, so that no traceback shows the library's own message.
        if "CERTIFICATE_VERIFY_FAILED" in reason:
            raise setu.FatalError(f"{where}: {reason}; name your authority in SSL_CERT_FILE")
        raise setu.TransientError(f"{where}: {reason}; check the URL and the network")

    def _content(self, response: httpx.Response, where: str, deadline: float) -> bytearray:
        limit, content = self._config.max_reply_bytes, bytearray()
        too_large = setu.FatalError(
            f"{where}: the reply is larger than {limit:,} bytes; ask for smaller pages with "
            "paging.size, or raise max_reply_bytes"
        )
        # Gzip grows a chunk a thousandfold at most; other codings, or several, have no such bound.
        coding = response.headers.get("Content-Encoding", "").lower()
        if coding not in ("", "identity", "gzip", "deflate"):
            raise setu.FatalError(f"{where}: the reply is coded as {coding[:40]}, not as gzip")
        if int(response.headers.get("Content-Length", 0)) > limit:
            raise too_large
        for chunk in response.iter_bytes():
            if len(content) + len(chunk) > limit:
                raise too_large
            if time.monotonic() > deadline:
                raise setu.TransientError(f"{where}: the reply never ended; raise timeout")
            content += chunk
        return content

    def _document(
        self,
        url: httpx.URL,
        response: httpx.Response,
        content: bytearray,
        home: bool,
        login: bool = False,
    ) -> Any:
        where, status = shown(url), response.status_code
        unready = status == 202 and (
            bytes(content).strip() in (b"", b"{}") or _asks_to_wait(response)
        )
        if unready or not response.is_success:
            said = self.quote(content.decode(errors="replace"))
            answer = f"{where} answered {status}{f' ({said})' * bool(said)}"
            if unready or status in _PASSING or _asks_to_wait(response):
                wait = retry_after(response.headers)
                remedy = f"it asks for a wait of {wait:.0f} s" if wait else "try again later"
                raise setu.TransientError(f"{answer}; {remedy}", wait)
            remedy = "check the stream's path and params"
            if login or status in (401, 403):
                remedy = "check auth" if home else "credentials are not sent to another host"
            raise setu.FatalError(f"{answer}; {remedy}")
        if not content or content.isspace():
            return None
        try:
            return json.loads(content, parse_float=Decimal, parse_constant=Decimal)
        except (ValueError, ArithmeticError, RecursionError) as error:
            reason = "nested too deeply" if isinstance(error, RecursionError) else str(error)
        kind = response.headers.get("Content-Type", "no type")[:60]
        raise setu.FatalError(
            f"{where} gave {kind} that is not usable JSON ({reason}); check the path"
        )

    def quote(self, text: str) -> str:
        """Short, printable and without credentials, which are hidden before anything is cut."""
        text = setu.redact(text[:100_000], self._login.secrets)
        return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()[:200]

    def _mask(self, record: logging.LogRecord) -> bool:
        """httpx logs each URL, and a key may be in its query."""
        record.msg, record.args = setu.redact(record.getMessage(), self._login.secrets), ()
        return True


@cache
def _certificates() -> ssl.SSLContext:
    """Loading them takes longer than most requests."""
    return httpx.create_ssl_context()


def with_params(url: httpx.URL, params: Mapping[str, Any]) -> httpx.URL:
    """The rest of the query stays as it is spelled: it may be signed, or hold a `;`."""
    if not params:
        return url
    pairs = url.query.decode().split("&")
    kept = [pair for pair in pairs if unquote_plus(pair.partition("=")[0]) not in params]
    query = "&".join(filter(None, [*kept, str(httpx.QueryParams(dict(params)))]))
    return url.copy_with(query=query.encode() or None)


def _asks_to_wait(response: httpx.Response) -> bool:
    """Some APIs refuse with 403 when a rate limit is reached, and say so only in a header."""
    status, headers = response.status_code, response.headers
    spent = status in (403, 429) and _quota(headers, "Remaining") == "0"
    return spent or (status != 401 and "Retry-After" in headers)


def _quota(headers: httpx.Headers, part: str) -> str:
    names = (f"{prefix}-{part}" for prefix in ("RateLimit", "X-RateLimit", "X-Rate-Limit"))
    return next((headers[name].strip() for name in names if name in headers), "")


def retry_after(headers: httpx.Headers) -> float:
    """The seconds that the headers ask for; 0 if that is missing, past or nonsense."""
    text = headers.get("Retry-After", "").strip()
    if not text and _quota(headers, "Remaining") == "0":
        text = _quota(headers, "Reset")
    with suppress(ValueError, OverflowError):
        sent = parsedate_tz(headers.get("Date", ""))  # the server's clock may not be ours
        now = mktime_tz(sent) if sent else time.time()
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text):
            return float(text) if float(text) < _UNIX_TIMES else max(0.0, float(text) - now)
        if moment := parsedate_tz(text):
            return max(0.0, mktime_tz(moment) - now)
    return 0.0
