"""Azure's driver, made to take a path, an endpoint and a login as they were given."""

from __future__ import annotations

from typing import Any

from adlfs import AzureBlobFileSystem
from azure.core.utils import parse_connection_string
from azure.storage.blob.aio import BlobServiceClient
from fsspec.asyn import sync

import setu


class AzureFileSystem(AzureBlobFileSystem):  # type: ignore[misc]
    def __init__(self, endpoint: str | None = None, **options: Any) -> None:
        self._endpoint = endpoint if not endpoint or "://" in endpoint else f"https://{endpoint}"
        self._given = options
        super().__init__(**options)

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        """adlfs parses it as a URL, and so would drop all that follows a `#`."""
        return path.removeprefix("az://").lstrip("/")

    @property
    def connection_string(self) -> str | None:
        return self._connection_string

    @connection_string.setter
    def connection_string(self, text: str | None) -> None:
        """adlfs lets the environment's win over the options, though it may be another account's."""
        account = text and parse_connection_string(text).get("accountname")
        own_login = any(map(self._given.get, ("account_key", "sas_token", "anon")))
        other_account = self._given.get("account_name", account) != account
        self._connection_string = None if own_login or other_account else text

    def do_connect(self) -> None:
        self.service_client = self._client()

    def upload(self, local: str, path: str, block_size: int) -> None:
        """Unlike `put_file`, whose blocks of 4 MiB reach the limit on their number at 195 GiB."""

        async def send() -> None:
            sizes = {"max_block_size": block_size, "max_single_put_size": block_size}
            async with self._client(**sizes) as client:
                blob = client.get_blob_client(*self.split_path(path)[:2])
                with open(local, "rb") as file:
                    await blob.upload_blob(file, overwrite=True, max_concurrency=2)

        sync(self.loop, send)

    def _client(self, **options: Any) -> BlobServiceClient:
        if text := self.connection_string:
            moved = f";BlobEndpoint={self._endpoint}" if self._endpoint else ""
            return BlobServiceClient.from_connection_string(text.rstrip(";") + moved, **options)
        if not (self.account_name or (self._endpoint and not self.account_key)):
            raise setu.ConfigError(
                "az:// needs the storage account's name; give it as the option access_key, "
                "or set AZURE_STORAGE_ACCOUNT_NAME"
            )
        key = self.account_key and {
            "account_name": self.account_name,
            "account_key": self.account_key,
        }
        logins = self._given.get("sas_token"), self.credential, key, self.sas_token
        login = None if self._given.get("anon") else next(filter(None, logins), None)
        url = self._endpoint or f"https://{self.account_name}.blob.core.windows.net"
        if login is not None and login is self.credential and url.startswith("http://"):
            raise setu.ConfigError(
                f"Azure takes no identity's token at {url}; use https://, or give secret_key, "
                "session_token or anonymous"
            )
        return BlobServiceClient(url, login, **options)
