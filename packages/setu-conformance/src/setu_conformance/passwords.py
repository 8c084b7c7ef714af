"""Passwords as people type them into URLs: with delimiters, and not percent-encoded."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator

_DELIMITERS = [*" @/#?&%:;=+,'\"[]{}\\\té", "  ", "://", "%40", "%zz"]
_WORD = re.compile(r"(?i)zq[a-z]{4}")


def passwords(count: int, seed: int = 0) -> Iterator[str]:
    """Words that `shown_words` finds, joined by each delimiter and then by any."""
    draw = random.Random(seed)

    def word() -> str:
        return "Zq" + "".join(draw.choices("ghjkmnpvwx", k=4))

    for index in range(count):
        joints = _DELIMITERS[index : index + 1] or draw.choices(_DELIMITERS, k=draw.randint(1, 4))
        ends = draw.choices(["", "", "", *joints], k=2)
        yield ends[0] + word() + "".join(joint + word() for joint in joints) + ends[1]


def shown_words(text: str) -> list[str]:
    """The parts of any of those passwords that `text` holds, in any letter case."""
    return _WORD.findall(text)


def with_password(url: str, password: str) -> Iterator[str]:
    """The URL with that password in its login, and with it in its query."""
    scheme, _, rest = url.partition("://")
    authority = re.split("[/?]", rest)[0]
    login, _, host = authority.rpartition("@")
    user = login.partition(":")[0] or "user"
    yield f"{scheme}://{user}:{password}@{host}{rest[len(authority) :]}"
    if not re.search(r"&\w+=", password):  # every parser takes that for the next parameter
        yield f"{url}{'&' if '?' in url else '?'}password={password}"
