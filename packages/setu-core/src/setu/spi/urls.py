"""Finding the secrets in URLs and connection strings.

Drivers disagree on where a password ends if it is typed with a bare @, /, ?, # or &. So whatever
any of them could take for one is hidden, and a URL that has two sound readings is refused.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote

MASK = "***"

Span = tuple[int, int]

_LONGEST_SECRET = 8192

# One slash is enough, since a URL that is taken for a path loses the other.
_SCHEME = re.compile(r"(?i)\b[a-z][\w+.-]{0,30}:(?://|/)")
_LEADING = re.compile(r"(?i)\s*(?:\w+:)?[a-z][\w+.-]*://")
_HOST = r"(?:[\w.%${}-]+|\[[\w:.%]+\])(?::[\w${}]+)?"
_HOSTS = rf"{_HOST}(?:,{_HOST})*"
_PORT = re.compile(rf"\d+(?:,{_HOSTS})?(?=[/?])")
_QUERY = r"(?:/[^?@]*)?\?[\w.-]+="
_TOKEN_AS_USER = re.compile(r"([^:/?#@\s]{16,}):?@(?![^/]*@)")

_PASSWORD = r"(?:[\w.-]{0,30}(?:password|passwd|pwd)\w*|(?<=[?&])pass(?:phrase)?)"
_PARAMETER = re.compile(
    rf"(?i)(?:(?P<lead>[?&; ]|^){_PASSWORD}=|[?&;][\w.-]{{0,30}}(?:secret|token|key|sig)\w*="
    r"|[=,]\w{0,30}session_token:)(?=[^&;]|[&;][^=]*(?:[&;]|$))"
)
_NAME = r"[\w.-]+="
_QUOTED = re.compile(r"""(?s)(?:'(?:[^'\\]|\\.)*'|"[^"]*"|\{(?:[^}]|\}\})*\})(?=[\s;]|$)""")
_PASSWORD_END = re.compile(rf"&{_NAME}|&?\Z")
_KEYWORD_END = re.compile(rf"\s{_NAME}|; ?[\w. -]+=|;?\Z")
_TOKEN_END = re.compile(rf"&|;{_NAME}|;?\Z")
_WORD_END = re.compile(r"[&;\s]|\Z")


class _Login(NamedTuple):
    start: int
    end: int
    ambiguous: bool = False


def secret_spans(text: str) -> list[Span]:
    """Where the secrets are. Spans may overlap, as there is one for each reading.

    Text that starts with a URL is taken to be one. Inside other text, a URL ends with its line.
    """
    whole = bool(_LEADING.match(text))
    spans = [(found.end(), _value_end(text, found, whole)) for found in _parameters(text)]
    for login in _logins(text):
        spans.append((login.start, login.end))
        if login.ambiguous and (at := text.find("@", login.start, login.end)) > 0:
            spans.append((login.start, at))
    return [(start, end) for start, end in spans if start < end]


def hide(text: str, spans: Iterable[Span]) -> str:
    pieces, done = list[str](), 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += text[done:start], MASK
        done = max(done, end)
    return "".join(pieces) + text[done:]


def check_url(url: str, is_parameter: Callable[[str], bool] = lambda name: True) -> None:
    """Raise `ValueError`, quoting nothing, unless it is clear where each password ends."""
    login = _login(url, scheme.end(), len(url), True) if (scheme := _LEADING.match(url)) else None
    if login and login.ambiguous:
        raise ValueError(
            "cannot tell where its password ends; percent-encode the password (@ is %40, / is %2F, "
            "? is %3F and # is %23), and write any @ after the host as %40"
        )
    for found in _PARAMETER.finditer(url, login.end if login else 0):
        if found["lead"] in ("?", "&"):
            following = url[found.end() :].removesuffix("&").split("&")[1:]
            if not all(re.match(_NAME, p) and is_parameter(p.partition("=")[0]) for p in following):
                raise ValueError(
                    "what follows the password in its query is not a known parameter; "
                    "write an & in the password as %26, or check the parameters after it"
                )


def escape_url(url: str, is_parameter: Callable[[str], bool] = lambda name: False) -> str:
    """The URL with the password of its login percent-encoded, so that every parser agrees on it.

    For a validator: raises `ValueError` if the URL is ambiguous. `is_parameter` is asked about the
    names that follow a password in the query, since any other may be a part of that password.
    """
    check_url(url)
    if (scheme := _LEADING.match(url)) and (login := _login(url, scheme.end(), len(url), True)):
        password = quote(unquote(url[login.start : login.end]), safe="")
        url = url[: login.start] + password + url[login.end :]
    check_url(url, is_parameter)
    return url


def _parameters(text: str) -> Iterator[re.Match[str]]:
    return _PARAMETER.finditer(text) if "=" in text else iter(())


def _value_end(text: str, name: re.Match[str], whole: bool) -> int:
    start, lead = name.end(), name["lead"]
    limit = len(text) if whole else _line_end(text, start)
    if text.startswith(MASK, start) or (lead is None and not whole):
        ending = _WORD_END
    elif lead is None:
        ending = _TOKEN_END
    elif lead in ("?", "&"):
        ending = _PASSWORD_END
    elif quoted := _QUOTED.match(text, start):
        return quoted.end()
    else:
        ending = _KEYWORD_END
    found = ending.search(text, start, limit)
    return found.start() if found else limit


def _line_end(text: str, start: int) -> int:
    """Or where the next URL begins. It looks only so far, or long text would take for ever."""
    limit = min(len(text), start + _LONGEST_SECRET)
    if (newline := text.find("\n", start, limit)) >= 0:
        limit = newline
    space = text.find(" ", start, limit)
    following = text.find("://", space, limit) if space >= 0 else -1
    return text.rfind(" ", start, following) if following >= 0 else limit


def _logins(text: str) -> Iterator[_Login]:
    if "@" not in text:
        return
    leading = _LEADING.match(text)
    for scheme in _SCHEME.finditer(text):
        whole = leading is not None and scheme.end() == leading.end()
        limit = len(text) if whole else _line_end(text, scheme.end())
        if login := _login(text, scheme.end(), limit, whole):
            yield login


def _login(text: str, start: int, limit: int, whole: bool) -> _Login | None:
    """The secret in the login of the URL whose authority begins at `start`."""
    web = text[max(start - 8, 0) : start].lower().endswith(("http://", "https://"))
    if web and (token := _TOKEN_AS_USER.match(text, start, limit)):
        return _Login(*token.span(1))
    user = re.match(r"(?!\[)[^:/]*:" if whole else r"(?!\[)[^:/\s]*:", text[start:limit])
    if user is None:
        return None
    start += user.end()
    rest = text[start:limit]
    # Only in prose can a space end a URL, and then only one that has shown its host.
    if rest.startswith(f"{MASK}@") or (not whole and re.match(r"\d+\b|\$\{\w+\}", rest)):
        rest = rest.split(maxsplit=1)[0]
    password, _, after = rest.rpartition("@")
    if not password:
        return None
    end = start + len(password)
    names_a_server = bool(re.match(rf"{_HOSTS}/", after))
    if port := _PORT.match(password):
        in_query = bool(re.match(_QUERY, password[port.end() :]))
        if web and re.search(r"[?=\s]", rest) and password[port.end()] == "/":
            return None
        if in_query and not names_a_server and password[port.end()] == "/":
            return None
        return _Login(start, end, ambiguous=in_query and not web)
    in_query = bool(re.search(rf"@{_HOSTS}{_QUERY}", password))
    if web and re.search(r"[/?#]", password):  # an HTTP client ends the login at the first of these
        return _Login(start, end, ambiguous=names_a_server or not in_query)
    return _Login(start, end, ambiguous=in_query)
