"""A REST catalog."""

from __future__ import annotations

from functools import partial
from typing import Any

import requests
from pyiceberg.catalog.rest import RestCatalog

import setu
from setu_lake.iceberg.config import IcebergConfig
from setu_lake.iceberg.files import Files

_TIMEOUT_SECONDS = 120


class _Client(RestCatalog):
    def _config_headers(self, session: Any) -> None:
        """Each session comes here before its first request, and would wait for ever."""
        super()._config_headers(session)
        session.request = partial(session.request, timeout=_TIMEOUT_SECONDS)

    def _load_file_io(self, properties: Any = None, location: str | None = None) -> Files:
        """Whichever class the server or a table's properties ask for."""
        return Files(self.properties)


class RestConnection:
    def __init__(self, config: IcebergConfig, files: Files) -> None:
        self._config, self._files = config, files
        self._client: _Client | None = None

    def client(self, create: bool) -> RestCatalog:
        try:
            self._client = self._client or _Client("", **self._settings(), **self._files.properties)
        except ImportError:
            raise setu.ConfigError("sigv4 needs a driver; run: pip install boto3") from None
        return self._client

    def _settings(self) -> dict[str, Any]:
        config, url = self._config, self._config.catalog_url.rstrip("/")
        settings: dict[str, Any] = {
            "uri": url,
            "warehouse": config.warehouse,
            "token": config.token,
            "credential": config.credential,
            "scope": config.oauth_scope,
            "oauth2-server-uri": config.oauth_url or f"{url}/v1/oauth/tokens",
        }
        if not (config.token or config.credential):
            settings["auth"] = {"type": "noop"}  # else it sends "Bearer None"
        if config.sigv4:
            settings |= {
                "rest.sigv4-enabled": "true",
                "rest.signing-name": config.sigv4,
                "client.region": config.region,
                "client.access-key-id": config.access_key,
                "client.secret-access-key": config.secret_key,
                "client.session-token": config.session_token,
            }
        return {
            name: value.get_secret_value() if hasattr(value, "get_secret_value") else value
            for name, value in settings.items()
            if value
        }

    def is_passing(self, error: Exception) -> bool:
        cut = requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError
        return isinstance(error, cut) and not isinstance(error, requests.exceptions.SSLError)

    def close(self) -> None:
        if client := self._client:
            self._client = None
            client._session.close()
