"""How an API is described."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    model_validator,
)

import setu
from setu_rest.option_types import (
    Body,
    HeaderName,
    Headers,
    HttpUrl,
    JsonPath,
    Names,
    Params,
    Token,
    TypeName,
)

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


class Part(setu.Config):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class Bearer(Part):
    type: Literal["bearer"]
    token: Token


class Basic(Part):
    type: Literal["basic"]
    username: setu.Secret = Field(description="Hidden too, since some APIs put the key here.")
    password: setu.Secret = SecretStr("")


class ApiKey(Part):
    type: Literal["api_key"]
    key: Token
    header: HeaderName | None = Field(default=None, description="The header that carries the key.")
    param: str | None = Field(default=None, description="Or the query parameter that does.")

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.header is None) == (self.param is None):
            raise ValueError("give either header or param, to say where the key goes")
        return self


class OAuth2(Part):
    """The client-credentials grant."""

    type: Literal["oauth2"]
    token_url: HttpUrl
    client_id: str
    client_secret: setu.Secret
    scopes: Names = Field(default=[])
    params: Params = Field(
        default={}, description="More fields for the token request, such as audience."
    )
    send: Literal["header", "body"] = Field(
        default="header", description="Where the id and secret go."
    )


class Paged(Part):
    has_more: JsonPath | None = Field(
        default=None, description="A flag that is false on the last page."
    )
    size: PositiveInt | None = Field(default=None, description="The page size to ask for.")
    size_param: str = Field(default="limit", description="The parameter that takes the size.")
    max_pages: PositiveInt = Field(default=100_000, description="More pages than this is an error.")


class ByPage(Paged):
    type: Literal["page"]
    param: str = "page"
    start: NonNegativeInt = Field(default=1, description="The number of the first page.")
    total_pages: JsonPath | None = Field(default=None, description="How many pages there are.")


class ByOffset(Paged):
    type: Literal["offset"]
    param: str = "offset"
    start: NonNegativeInt = Field(default=0, description="The offset of the first record.")
    total: JsonPath | None = Field(default=None, description="How many records there are.")


class ByToken(Paged):
    type: Literal["token"]
    param: str = Field(description="The parameter that takes the token.")
    next: JsonPath = Field(description="The next page's token.")


class ByLink(Paged):
    type: Literal["next_link"]
    next: JsonPath = Field(description="The next page's URL.")


class ByHeader(Paged):
    type: Literal["link_header"]


class OnePage(Part):
    type: Literal["none"]


Auth = Annotated[Bearer | Basic | ApiKey | OAuth2, Field(discriminator="type")]
Paging = Annotated[
    ByPage | ByOffset | ByToken | ByLink | ByHeader | OnePage, Field(discriminator="type")
]


class CursorParam(Part):
    """How to ask for only what is new, when a copy has this column as its cursor."""

    column: str
    param: str
    format: str = Field(
        default="iso",
        pattern="^(iso|unix|unix_ms|.*%.*)$",
        description="For times; or a strftime pattern.",
    )
    exclusive: bool = Field(
        default=False, description="The API leaves out records equal to the value."
    )


class Resource(Part):
    path: str | None = Field(
        default=None, description="Under the base URL. By default, the stream's name."
    )
    params: Params = Field(default={})
    body: Body | None = Field(
        default=None,
        description="POST this JSON, with the paging and cursor parameters added to it.",
    )
    records: JsonPath | None = Field(default=None, description="Where the records are in a reply.")
    records_optional: bool = Field(
        default=False, description="A reply that lacks them is an empty page."
    )
    ignore_errors: bool = Field(
        default=False, description="Take the records of a reply that reports errors beside them."
    )
    paging: Paging | None = None
    key: Names = Field(default=[], description="The fields that identify a record.")
    columns: dict[str, TypeName] = Field(
        default={}, description="Types, in place of those of the values."
    )
    cursor: CursorParam | None = None
    parent: str | None = Field(
        default=None,
        description="Read once for each record of this stream, which fills in each {field}.",
    )
    empty_statuses: list[Annotated[int, Field(ge=400, lt=500)]] = Field(
        default=[], description="Statuses, such as 404, that mean there are no more records."
    )

    @property
    def placeholders(self) -> list[str]:
        texts = [value for value in self.params.values() if self.parent and isinstance(value, str)]
        found = (name for text in (self.path or "", *texts) for name in PLACEHOLDER.findall(text))
        return list(dict.fromkeys(found))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if "://" in (self.path or "").partition("?")[0]:
            raise ValueError("path is relative to url; leave out the scheme and host")
        if bool(self.parent) != bool(self.placeholders):
            raise ValueError("a child needs both a parent and a {field} of it in path or params")
        return self


class RateLimit(Part):
    per_second: PositiveFloat
    burst: PositiveInt = 1


class RestConfig(Part):
    url: HttpUrl = Field(description="The base URL, or a YAML file that holds these options.")
    auth: Auth | None = Field(default=None, description="How to log in.")
    account: str | None = Field(
        default=None,
        description="Any name for the account that is read. While it stays, a new login, "
        "header or parameter keeps the watermarks.",
    )
    headers: Headers = Field(
        default={}, description="Sent with every request to the API's own host."
    )
    params: Params = Field(default={}, description="Query parameters for every stream.")
    records: JsonPath | None = Field(
        default=None, description="For streams that give none of their own."
    )
    paging: Paging | None = Field(
        default=None, description="For streams that give none of their own."
    )
    streams: dict[str, Resource | None] = Field(
        default={},
        description="The resources by name. With none, the URL itself is the one stream.",
    )
    rate_limit: RateLimit | None = Field(default=None, description="For all streams together.")
    timeout: PositiveFloat = Field(
        default=60, description="Seconds of silence before a request fails."
    )
    retries: NonNegativeInt = Field(
        default=4, description="Further tries of a request that failed."
    )
    max_reply_bytes: PositiveInt = Field(default=64 << 20, description="After decompression.")

    def resources(self) -> dict[str, Resource]:
        """Every stream, with the defaults filled in."""
        url = urlsplit(self.url.get_secret_value())
        last = unquote(url.path.rstrip("/").rpartition("/")[2]).removesuffix(".json")
        found = {}
        for name, given in (self.streams or {last or "records": Resource(path="")}).items():
            own = given or Resource()
            found[name] = own.model_copy(
                update={
                    "path": name if own.path is None else own.path,
                    "records": own.records or self.records,
                    "paging": own.paging or self.paging,
                }
            )
        return found

    @model_validator(mode="before")
    @classmethod
    def _from_file(cls, given: Any) -> Any:
        path = given.get("url") if isinstance(given, dict) else None
        if isinstance(path, str) and "://" not in path and path.lower().endswith((".yaml", ".yml")):
            from setu_rest.description import load  # noqa: PLC0415 (start-up time)

            return load(path) | {name: value for name, value in given.items() if name != "url"}
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.auth and urlsplit(self.url.get_secret_value()).username:
            raise ValueError("there is a login both in url and under auth; give one")
        parents = {name: each and each.parent for name, each in self.streams.items()}
        for name in parents:
            line = [name]
            while parent := parents[line[-1]]:
                if parent not in parents:
                    raise ValueError(
                        f"{line[-1]}: no parent {parent!r}; {setu.suggest(parent, parents)}"
                    )
                if parent in line:
                    raise ValueError(f"{name} leads back to {parent} through parent; remove one")
                line.append(parent)
        return self
