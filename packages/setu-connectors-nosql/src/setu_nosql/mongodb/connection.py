"""The connection to a database, and the driver's errors as Setu's."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import pymongo
from bson import CodecOptions, DatetimeConversion
from bson.raw_bson import RawBSONDocument
from pymongo import errors, uri_parser
from pymongo.database import Database

import setu
from setu_nosql.mongodb.client import CLEANUP_SECONDS, Client
from setu_nosql.plugin import MongoConfig

SYSTEM = "mongodb"
OWN_PREFIX = "_setu_"
STATE = "_setu_state"

PLAIN: CodecOptions[Any] = CodecOptions(datetime_conversion=DatetimeConversion.DATETIME_MS)
RAW: CodecOptions[Any] = PLAIN.with_options(
    document_class=RawBSONDocument, unicode_decode_error_handler="surrogateescape"
)

UNAUTHORIZED, _AUTHENTICATION_FAILED = 13, 18
# A lost cursor, session or transaction; a write conflict; a primary that steps down or stops.
_TRANSIENT = {6, 7, 24, 43, 64, 89, 91, 112, 175, 189, 237, 251, 262, 9001, 11600, 11601, 11602}


@contextmanager
def translate_errors() -> Iterator[None]:
    try:
        yield
    except errors.PyMongoError as error:
        code, text = getattr(error, "code", None), _server_message(error)
        if code == _AUTHENTICATION_FAILED:
            raise setu.FatalError(
                "MongoDB refused the login; check the user and password, and add "
                "?authSource=admin if the user is defined there"
            ) from error
        if code == UNAUTHORIZED:
            # The rest of the server's message is the command, with its documents.
            what = text.partition(",")[0].partition(" {")[0]
            raise setu.ConfigError(
                f"MongoDB: {what}; a source needs the role read, and a destination readWrite"
            ) from error
        if isinstance(error, errors.ConfigurationError | errors.InvalidName):
            raise setu.ConfigError(f"MongoDB: {text}") from error
        if isinstance(error, errors.ServerSelectionTimeoutError):
            raise setu.TransientError(
                f"cannot reach MongoDB ({text.partition(' (configured')[0]}); check the address, "
                "and add ?directConnection=true for one member of a replica set"
            ) from error
        if isinstance(error, errors.InvalidOperation) and "after close" in text:
            raise setu.TransientError("the call to MongoDB was interrupted") from error
        labels = "TransientTransactionError", "UnknownTransactionCommitResult"
        passing = code in _TRANSIENT or any(map(error.has_error_label, labels))
        if passing or isinstance(error, errors.ConnectionFailure):
            raise setu.TransientError(f"MongoDB: {text}") from error
        raise setu.FatalError(f"MongoDB: {text}") from error


def _server_message(error: errors.PyMongoError) -> str:
    """The server's words, without the reply and topology that the driver appends."""
    details = getattr(error, "details", None)
    if isinstance(details, Mapping) and "errmsg" in details:
        return str(details["errmsg"])
    return str(error).partition(", Timeout: ")[0].partition(", full error: ")[0]


class Server:
    """One pool of connections to the URL's database, opened on first use."""

    def __init__(self, config: MongoConfig) -> None:
        self._url = config.url
        self._lock = threading.Lock()
        self._client: Client | None = None
        self._made: WeakValueDictionary[int, Client] = WeakValueDictionary()
        self.interrupted = False

    def connect(self, **options: Any) -> Client:
        url = self._url.get_secret_value()
        if "serverselectiontimeoutms=" not in url.lower():
            options["serverSelectionTimeoutMS"] = 5000
        try:
            client = Client(url, serverMonitoringMode="poll", **options)
        except ValueError as error:
            raise setu.ConfigError(f"the MongoDB URL is wrong: {error}") from error
        self._made[id(client)] = client
        return client

    @property
    def client(self) -> Client:
        with self._lock:
            if self._client is None or self._client.aborted:
                self._client = self.connect()
            return self._client

    @property
    def seeds(self) -> list[tuple[str, int | None]]:
        """The URL's addresses. A name that DNS expands has no port."""
        scheme, _, rest = self._url.get_secret_value().partition("://")
        hosts = rest.partition("/")[0].rpartition("@")[2]
        return uri_parser.split_hosts(hosts, None if scheme.endswith("+srv") else 27017)

    def interrupt(self) -> None:
        self.interrupted, working = True, self._client
        for client in [client for client in list(self._made.values()) if not client.aborted]:
            client.abort()
            client.close()
        if working is not None:
            with closing(self.connect()) as client:
                client.kill_sessions_of(working)

    def cleanup_timeout(self) -> AbstractContextManager[None]:
        """A time limit for cleaning up after an interrupt, since the server may be silent."""
        return pymongo.timeout(CLEANUP_SECONDS if self.interrupted else None)

    @property
    def database(self) -> Database[Any]:
        return self.client.get_default_database(codec_options=PLAIN)

    def hello(self) -> Mapping[str, Any]:
        return dict(self.database.command("hello", codec_options=PLAIN))

    @cached_property
    def replicated(self) -> bool:
        """Whether it has transactions and change streams: a replica set or a sharded cluster."""
        hello = self.hello()
        return "setName" in hello or hello.get("msg") == "isdbgrid"

    def close(self) -> None:
        with self._lock:
            client, self._client = self._client, None
        if client is not None:
            client.close()


def state_filter(scope: str, kind: str) -> dict[str, Any]:
    """The filter for a scope's documents of one kind in the state collection."""
    return {"_id": {"$gte": f"{scope}/{kind}/", "$lt": f"{scope}/{kind}0"}}


def collection_info(database: Database[Any], name: str) -> Mapping[str, Any] | None:
    """The catalogue's entry for a collection or view."""
    return next(iter(database.list_collections(filter={"name": name})), None)


def collection_uuid(entry: Mapping[str, Any] | None) -> str | None:
    """Differs between a collection and a later one of the same name."""
    return None if entry is None else bytes(entry.get("info", {}).get("uuid", b"")).hex()


def is_path_safe(name: str) -> bool:
    """Whether a query can name this field; a dot or a leading $ would mean something else."""
    return bool(name) and "." not in name and not name.startswith("$")
