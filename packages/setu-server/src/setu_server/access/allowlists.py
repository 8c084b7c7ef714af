"""The files, programs and environment variables that a pipeline may use through the server."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

import setu
from setu_pipelines.host import Store
from setu_server.store.audit import Actor, audited
from setu_server.store.tables import allowed

Kind = Literal["path", "program", "variable"]

_URL = re.compile(r"(?s)([A-Za-z][\w+.-]*)://([^/?]*)[^?]*\??(.*)")
# Drivers take files in their URLs: sslkey, passfile, ssl-ca, socket, tlsCAFile and the like.
_FILE_PARAMETER = re.compile(r"(?i)(ssl|tls).*(ca|cert|key|crl)|.*(file|dir|path|socket|location)")
# These have a driver find a login on this machine, and hand it to the host in the URL.
_OWN_LOGIN = re.compile(
    r"(?i)(service|connection_name|trusted_connection|externalauth)=.*"
    r"|auth\w*=(mongodb-aws|mongodb-oidc|gssapi|workload_identity|externalbrowser"
    r"|activedirectory(?!password|serviceprincipal).*)"
)


@dataclass(frozen=True)
class Allowance:
    kind: Kind
    value: str


def files_folder(store: Store) -> Path:
    """Always allowed, and where relative paths start."""
    return store.folder("files")


def list_allowed(store: Store) -> list[Allowance]:
    rows = store.database.rows(allowed.select().order_by(*allowed.c))
    return [Allowance(**row) for row in rows]


def allow(store: Store, kind: Kind, value: str, actor: Actor) -> Allowance:
    if kind == "variable":
        if not re.fullmatch(r"[A-Za-z_]\w*\*?", value) or value.startswith("SETU_"):
            raise setu.ConfigError(
                "give a variable's name, or its start and a star, as in SHOP_*; "
                "Setu's own, SETU_*, cannot be allowed"
            )
    elif kind == "program":
        value = _program(store, value)
    elif "://" in value:
        if not re.fullmatch(r"(?!file:)[a-z][\w+.-]*://[^/@\s]+(/.*)?", value):
            raise setu.ConfigError("write it as s3://BUCKET/PREFIX, or give a plain path")
        value = value.rstrip("/")
    elif not os.path.isabs(value):
        raise setu.ConfigError(f"give the whole path, such as /data/exports, and not {value!r}")
    elif _exposes_state(store, value := os.path.normpath(value)):
        raise setu.ConfigError(
            f"{value} would open Setu's own state and keys to pipelines; allow a folder beside it"
        )
    with audited(store.database, actor, f"{kind}.allow", value) as connection:
        connection.execute(store.database.upsert(allowed, {"kind": kind, "value": value}))
    return Allowance(kind, value)


def disallow(store: Store, kind: Kind, value: str, actor: Actor) -> None:
    row = allowed.delete().where(allowed.c.kind == kind, allowed.c.value == value)
    with audited(store.database, actor, f"{kind}.disallow", value) as connection:
        if not connection.execute(row).rowcount:
            raise setu.ConfigError(
                f"the {kind} {value!r} is not on the list; see `setu allow list`"
            )


class AllowLists:
    """The allow-lists as they are now, for `setu_pipelines.hooks.Limits`."""

    def __init__(
        self, store: Store, environ: Mapping[str, str], without: tuple[str, str] | None = None
    ) -> None:
        self._store, self._environ = store, environ
        found = [each for each in list_allowed(store) if (each.kind, each.value) != without]
        self._names = [each.value for each in found if each.kind == "variable"]
        self._programs = {each.value for each in found if each.kind == "program"}
        self._places = [each.value for each in found if each.kind == "path"]

    @cached_property
    def environ(self) -> Mapping[str, str]:
        return {
            name: value
            for name, value in self._environ.items()
            if any(fnmatchcase(name, each) for each in self._names) and not name.startswith("SETU_")
        }

    @cached_property
    def _roots(self) -> list[str]:
        folders = (each for each in self._places if "://" not in each)
        safe = (each for each in folders if not _exposes_state(self._store, each))
        return [os.path.realpath(each) for each in (str(files_folder(self._store)), *safe)]

    def check_path(self, location: str, schemes: Sequence[str] = ()) -> None:
        scheme, is_url, rest = location.partition("://")
        if not is_url:
            fits = self._holds(location)
        elif ".." in re.split(r"[/\\]", unquote(rest)):
            fits = False
        elif scheme.lower().partition("+")[0] in ("file", *schemes):
            # Connectors differ in what they make of escapes and a query, so every reading must fit.
            spellings = {rest, rest.partition("?")[0]}
            fits = all(map(self._holds, spellings | set(map(unquote, spellings))))
        else:
            fits = any(f"{location}/".startswith(f"{each}/") for each in self._places)
        if not fits:
            raise setu.ConfigError(
                f"{setu.redact(location)} is outside what the server may use; choose a path under "
                f"{files_folder(self._store)}, or have an admin allow it under Settings"
            )

    def check_program(self, program: str) -> None:
        if program not in self._programs:
            raise setu.ConfigError(
                f"the server may not run {program}; have an admin allow it under Settings"
            )

    def check_url(self, url: str) -> None:
        if not (parts := _URL.fullmatch(url)):
            raise setu.ConfigError(
                "give a whole URL, as in scheme://host/name; "
                "through the server, a connector cannot take its settings from a file"
            )
        if (scheme := parts[1].lower()) in ("http", "https"):
            return
        if "@" in url[parts.end(2) :].partition("/")[0]:  # drivers disagree on where the host is
            raise setu.ConfigError("write a ? in the URL's login as %3F")
        try:  # as connectors read it, which also keeps a password out of what is said below
            parts = _URL.fullmatch(setu.escape_url(url, lambda name: True)) or parts
        except ValueError as error:
            raise setu.ConfigError(f"the URL: {error}") from None
        login, _, hosts = parts[2].rpartition("@")
        pairs = (each.partition("=")[::2] for each in re.split("[&;?]", parts[3]))
        parameters = [(unquote(name).strip(), unquote(value).strip()) for name, value in pairs]
        places = [each for name, value in parameters if name == "host" for each in value.split(",")]
        for host in [*unquote(hosts).split(","), *places] if hosts or not places else places:
            if not host.partition(":")[0] or host.startswith("@"):
                raise setu.ConfigError("the URL has no host; add one, such as localhost")
            if "/" in host:  # a socket, which knows the server by its account
                self.check_path(host)
        for name, value in parameters:
            if _OWN_LOGIN.fullmatch(f"{name}={value}"):
                raise setu.ConfigError(
                    f"{name} would use the server's own login; put one in the URL"
                )
            if _FILE_PARAMETER.fullmatch(name) and (name, value) != ("sslrootcert", "system"):
                self.check_path(value)
        has_password = login.partition(":")[2] and "password" not in dict(parameters)
        if scheme.startswith("postgres") and not (has_password or dict(parameters).get("password")):
            self._check_libpq_login()

    def _check_libpq_login(self) -> None:
        """Given no password, libpq sends the one in its variable or its file."""
        file = os.environ.get("PGPASSFILE") or os.path.expanduser("~/.pgpass")
        if ("PGPASSWORD" in os.environ and "PGPASSWORD" not in self.environ) or (
            os.path.exists(file) and not self._holds(file)
        ):
            raise setu.ConfigError(
                "with no password, this would use the server's own (PGPASSWORD or .pgpass); "
                "put the password in the URL"
            )

    def _holds(self, path: str) -> bool:
        try:
            return os.path.isabs(path) and all(
                any(Path(os.path.realpath(each)).is_relative_to(root) for root in self._roots)
                for each in _reached(path)
            )
        except (OSError, ValueError):
            return False


def _program(store: Store, value: str) -> str:
    if not (re.fullmatch(r"\w[\w.-]*", value) or os.path.isabs(value)):
        raise setu.ConfigError("give the program's name, such as tap-github, or its whole path")
    if Path(os.path.realpath(value)).is_relative_to(files_folder(store).resolve()):
        raise setu.ConfigError(f"pipelines can write to {value}; install it in another folder")
    return value


def _reached(path: str) -> Iterator[str]:
    """The path, with `..` taken before and after links; what it matches; and the links below."""
    yield path
    yield (plain := os.path.normpath(path))
    is_glob = glob.has_magic(plain) and not os.path.isdir(plain)
    for each in glob.iglob(plain, recursive=True) if is_glob else [plain]:
        yield each
        yield from _links_below(each)


def _links_below(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        yield from filter(os.path.islink, (os.path.join(parent, n) for n in (*folders, *files)))


def _exposes_state(store: Store, path: str) -> bool:
    folder, home = Path(os.path.realpath(path)), store.home.resolve()
    file = store.database.is_sqlite and store.database.engine.url.database
    own = [home, Path(file).resolve()] if file else [home]
    inside = folder.is_relative_to(home) and not folder.is_relative_to(home / "files")
    return inside or any(each.is_relative_to(folder) for each in own)
