"""Where files are: a local path, standard input or output, or an object store."""

from __future__ import annotations

import errno
import glob
import hashlib
import os
import posixpath
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, field_validator, model_validator

import setu
from setu_files.compression import decompressed, split_name

STANDARD = "-"

_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az", "abfs": "az"}
_OPTIONS = {
    "s3": ("endpoint", "region", "access_key", "secret_key", "session_token", "anonymous"),
    "gs": ("endpoint", "credentials_file", "anonymous"),
    "az": ("endpoint", "access_key", "secret_key", "session_token", "anonymous"),
}
_ENDPOINT_VARIABLES = {
    "s3": ("FSSPEC_S3_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
    "gs": ("STORAGE_EMULATOR_HOST",),
    "az": (),
}
_AZURE_ACCOUNT = "AZURE_STORAGE_ACCOUNT_NAME"
_AZURE_CONNECTION = "AZURE_STORAGE_CONNECTION_STRING"
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}
_REMOTE_IO = getattr(errno, "EREMOTEIO", errno.EIO)
_EXTRAS = {"gs": "gcs", "az": "azure"}


class StorageConfig(setu.Config):
    """The options that every file source and sink shares."""

    path: setu.Location = Field(
        min_length=1,
        description="A file, folder or glob; an s3://, gs:// or az:// URL; or - for a pipe.",
    )
    endpoint: str | None = Field(None, description="The object store's URL, if not the maker's.")
    region: str | None = Field(None, description="The S3 region.")
    access_key: setu.Secret | None = Field(None, description="S3 key id, or Azure account name.")
    secret_key: setu.Secret | None = Field(None, description="S3 secret, or Azure account key.")
    session_token: setu.Secret | None = Field(None, description="S3 session or Azure SAS token.")
    credentials_file: setu.Location | None = Field(None, description="A GCS service account file.")
    anonymous: bool = Field(False, description="Use a public bucket without logging in.")

    @field_validator("path")
    @classmethod
    def _absolute(cls, path: str) -> str:
        head, is_url, rest = path.partition("://")
        if is_url and head.lower() == "file":
            path = unquote(rest)
        elif is_url:
            if head.lower() not in _SCHEMES:
                raise ValueError(f"files cannot be at {head}://; use a path, s3://, gs:// or az://")
            if {"@", ":"} & set(bucket := rest.partition("/")[0]) or not bucket:
                raise ValueError(f"write it as {head}://BUCKET/PATH, and give keys as options")
            return f"{_SCHEMES[head.lower()]}://{rest}"
        if path == STANDARD:
            return path
        whole = os.path.abspath(os.path.expanduser(path)).replace(os.sep, "/")
        return whole.rstrip("/") + "/" if path.endswith(("/", os.sep)) else whole

    @field_validator("endpoint")
    @classmethod
    def _has_no_login(cls, endpoint: str | None) -> str | None:
        if endpoint and ("@" in endpoint or setu.redact(endpoint) != endpoint):
            raise ValueError("write it as https://HOST:PORT, and give keys as options")
        return endpoint

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        usable = ("path", *_OPTIONS.get(scheme_of(self.path), ()))
        for name in StorageConfig.model_fields:
            if name not in usable and getattr(self, name):
                raise ValueError(f"{name} does not apply to {self.path}; leave it out")
        return self


@dataclass(frozen=True)
class File:
    """`path` is absolute, a URL or `-`. `version` changes when the content does."""

    path: str
    size: int = 0
    modified: float = 0.0
    version: str = ""


def scheme_of(path: str) -> str:
    head, is_url, _ = path.partition("://")
    return head if is_url else ""


def handles(location: str) -> bool:
    """Whether a location is a path, or the URL of a place where files can be."""
    return scheme_of(location).lower() in ("", "file", *_SCHEMES)


@contextmanager
def translate_errors(path: str) -> Iterator[None]:
    """Turn what the operating system or an object store raises into a `SetuError` about `path`."""
    try:
        yield
    except Exception as error:
        if (known := _explain(error, path)) is None:
            raise
        raise known from error


def _explain(error: Exception, path: str) -> setu.SetuError | None:
    remote, name = bool(scheme_of(path)), type(error).__name__
    library = type(error).__module__.partition(".")[0]
    clients = "botocore", "aiobotocore", "aiohttp", "azure", "gcsfs", "google", "fsspec"
    if not (isinstance(error, OSError) or library in clients):
        return None
    reason = getattr(error, "strerror", None) or str(error) or name
    if isinstance(error, FileNotFoundError):
        return setu.FatalError(f"{path} does not exist; check the path{' and bucket' * remote}")
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    unknown = any(word in name for word in ("Credential", "Authentication", "Signing"))
    if isinstance(error, PermissionError) or unknown or status in (401, 403):
        remedy = "check the keys and what they may do" if remote else "check its permissions"
        return setu.FatalError(f"{path}: {reason}; {remedy}")
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return setu.FatalError(f"{path}: {reason}; free some space and give the same command again")
    passing = any(word in name for word in ("Connect", "Timeout", "Payload", "ServiceRequest"))
    passing = passing or status in (408, 429, 500, 502, 503, 504)
    if remote and (
        passing or getattr(error, "errno", None) in (errno.EBUSY, errno.EIO, _REMOTE_IO)
    ):
        return setu.TransientError(f"{path}: {reason}; check the endpoint and the network")
    return setu.FatalError(f"{path}: {reason}")


class Storage:
    """The files at one configured location. Made without touching the network."""

    def __init__(self, config: StorageConfig) -> None:
        self.config = config
        self.path = config.path
        self.scheme = scheme_of(config.path)

    def identify(self) -> setu.SystemId | None:
        if self.path == STANDARD:
            return None
        if not self.scheme:
            return setu.SystemId(os.path.realpath(self.path))
        return setu.SystemId(f"{self.path.rstrip('/')} {self._service()}".rstrip())

    def _service(self) -> str:
        """What a bucket's name is unique within, if not its maker's whole service."""
        config, variables = self.config, _ENDPOINT_VARIABLES[self.scheme]
        endpoint = config.endpoint or next(filter(None, map(os.environ.get, variables)), "")
        url = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
        host = "localhost" if url.hostname in _LOOPBACK else url.hostname or ""
        if host.endswith((".amazonaws.com", ".googleapis.com")):
            return ""
        if self.scheme == "az" and (not host or host.endswith(".core.windows.net")):
            named = config.access_key and config.access_key.get_secret_value()
            shared = re.search(r"(?i)AccountName=(\w+)", os.environ.get(_AZURE_CONNECTION, ""))
            default = shared[1] if shared else os.environ.get(_AZURE_ACCOUNT, "")
            account = host.partition(".")[0] or named or default
            return hashlib.sha256(account.encode()).hexdigest()[:16]  # it is given as a secret
        port = "" if url.port in (None, 80, 443) else f":{url.port}"
        return host + port + url.path.rstrip("/")

    def interrupt(self) -> None:
        if "fs" in vars(self):
            self.fs.interrupt()

    @cached_property
    def fs(self) -> Any:
        """The object store's fsspec file system. A local path never needs one."""
        from setu_files.remote import FileSystem  # noqa: PLC0415 (start-up time)

        try:
            return FileSystem(self.scheme, self._login())
        except ImportError as error:
            command = setu.install_command("setu-connectors-files", _EXTRAS.get(self.scheme))
            raise setu.ConfigError(f"{self.scheme}:// needs a driver; run: {command}") from error

    def _login(self) -> dict[str, Any]:
        config = self.config
        key, secret, token = (
            value and value.get_secret_value()
            for value in (config.access_key, config.secret_key, config.session_token)
        )
        options: dict[str, Any]
        if self.scheme == "s3":
            options = {"key": key, "secret": secret, "token": token, "anon": config.anonymous}
            options["endpoint_url"] = config.endpoint
            options["client_kwargs"] = config.region and {"region_name": config.region}
        elif self.scheme == "gs":
            options = {"token": "anon" if config.anonymous else config.credentials_file}
            options["endpoint_url"] = config.endpoint
        else:
            options = {"account_name": key, "account_key": secret, "sas_token": token}
            options["endpoint"] = config.endpoint
            options["anon"] = config.anonymous
        return {name: value for name, value in options.items() if value is not None}

    def stat(self, path: str) -> File | None:
        """None unless `path` is a file."""
        with translate_errors(path):
            try:
                if self.scheme:
                    info = self.fs.info(path)
                    return self._remote(info) if info["type"] == "file" else None
                found = os.stat(path)
            except (FileNotFoundError, NotADirectoryError):
                return None
        version = f"{found.st_size}-{found.st_mtime_ns}"
        return None if os.path.isdir(path) else File(path, found.st_size, found.st_mtime, version)

    def is_folder(self, path: str) -> bool:
        with translate_errors(path):
            return bool(self.fs.isdir(path)) if self.scheme else os.path.isdir(path)

    def files(self, suffixes: Sequence[str] = ()) -> list[File]:
        """The file at the path, the glob's matches, or the folder's files with one of `suffixes`.

        Sorted by path, without hidden files. Finding none is a `ConfigError`.
        """
        path = self.path
        if path == STANDARD:
            return [File(path)]
        if not path.endswith("/") and (file := self.stat(path)):
            return [file]
        if self.is_folder(path):
            found = self.glob(path, "*")
            found = [file for file in found if not suffixes or split_name(file.path)[1] in suffixes]
            problem = f"the folder {path} has no {' or '.join(suffixes)}{' ' * any(suffixes)}files"
        elif glob.has_magic(path):
            folder = posixpath.dirname(path)
            while glob.has_magic(folder) and not self.is_folder(folder):
                folder = posixpath.dirname(folder)
            found = self.glob(folder, path[len(folder) :].lstrip("/"))
            problem = f"no file matches {path}"
        else:
            found, problem = [], f"{path} does not exist"
        if not found:
            raise setu.ConfigError(f"{problem}; check the path")
        return found

    def glob(self, folder: str, pattern: str) -> list[File]:
        """The files that match `pattern` under `folder`, which is taken literally."""
        folder = folder.rstrip("/") + "/"
        with translate_errors(folder):
            if self.scheme:
                infos = self.fs.glob(glob.escape(folder) + pattern, detail=True).values()
                found = [self._remote(info) for info in infos if info["type"] == "file"]
                hidden = "/." not in f"/{pattern}"
                found = [f for f in found if not (hidden and "/." in f.path[len(folder) - 1 :])]
            else:
                names = glob.glob(pattern, root_dir=folder, recursive=True)
                found = [file for name in names if (file := self.stat(folder + name))]
        return sorted(found, key=lambda file: file.path)

    def _remote(self, info: dict[str, Any]) -> File:
        time = info.get("LastModified") or info.get("mtime") or info.get("last_modified")
        tag = str(info.get("ETag") or info.get("etag") or time).strip('"')
        path, size = f"{self.scheme}://{info['name']}", info["size"]
        return File(path, size, time.timestamp() if time else 0.0, f"{size}-{tag}")

    @contextmanager
    def open_raw(self, path: str, read_ahead: bool = True) -> Iterator[BinaryIO]:
        """The stored bytes, seekable unless they come from a pipe. Errors are translated."""
        with translate_errors(path):
            if path == STANDARD:
                yield sys.stdin.buffer
            else:
                options = {} if read_ahead else {"cache_type": "none"}
                with self.fs.open(path, **options) if self.scheme else open(path, "rb") as file:
                    yield file

    @contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        """The content, decompressed as the suffix says. Errors are translated."""
        with self.open_raw(path) as raw, decompressed(raw, path) as file:
            yield file


def sync(path: str | os.PathLike[str]) -> None:
    """Make a local file, or the names in a folder, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
