"""How the library logs in to a store, and what its errors mean."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from deltalake.exceptions import CommitFailedError, DeltaError, DeltaProtocolError

import setu
from setu_files.storage import StorageConfig, scheme_of
from setu_lake.format import ConflictError

_S3_ENDPOINTS = "FSSPEC_S3_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"
_DENIED = re.compile(r"(?i)\b40[13]\b|AccessDenied|Forbidden|credential|Permission denied")
_PASSING = re.compile(
    r"(?i)error sending request|timed? ?out|connection|decoding response|HTTP error"
    r"|status code:? (408|429|5\d\d)"
)
_LOST_RACE = re.compile(r"Failed to commit transaction: \d+$|(?i:already exists|concurrent)")
_LOG_CLEANED = re.compile(r"Start version \d+ is not available")


def storage_options(config: StorageConfig) -> dict[str, str] | None:
    """Whatever is not given comes from the environment, as it does for the data files."""
    key, secret, token = (
        value.get_secret_value() if value else None
        for value in (config.access_key, config.secret_key, config.session_token)
    )
    scheme, endpoint = scheme_of(config.path), config.endpoint
    options: dict[str, str | None]
    if scheme == "s3":
        endpoint = endpoint or next(filter(None, map(os.environ.get, _S3_ENDPOINTS)), None)
        known = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        options = {
            "aws_access_key_id": key,
            "aws_secret_access_key": secret,
            "aws_session_token": token,
            "aws_endpoint_url": endpoint,
            "aws_region": config.region or known or (endpoint and "us-east-1"),
            "aws_skip_signature": "true" if config.anonymous else None,
        }
    elif scheme == "gs":
        endpoint = endpoint or os.environ.get("STORAGE_EMULATOR_HOST")
        options = {
            "google_service_account": config.credentials_file,
            "google_base_url": endpoint,
            "google_skip_signature": "true" if config.anonymous else None,
        }
    elif scheme == "az":
        parts = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";")
        shared = dict(part.split("=", 1) for part in parts if "=" in part)
        if not (secret or token or config.anonymous) and key in (None, shared.get("AccountName")):
            key, secret, token = map(
                shared.get, ("AccountName", "AccountKey", "SharedAccessSignature")
            )
            endpoint = endpoint or shared.get("BlobEndpoint")
        endpoint = f"https://{endpoint}" if endpoint and "://" not in endpoint else endpoint
        options = {
            "azure_storage_account_name": key,
            "azure_storage_account_key": secret,
            "azure_storage_sas_token": token,
            "azure_storage_endpoint": endpoint,
            "azure_skip_signature": "true" if config.anonymous else None,
        }
    else:
        return None
    options["allow_http"] = "true" if (endpoint or "").startswith("http://") else None
    options["max_retries"] = "3"  # the runner backs off, and can be stopped meanwhile
    return {name: value for name, value in options.items() if value}


@contextmanager
def translated(path: str) -> Iterator[None]:
    try:
        yield
    except (setu.SetuError, ConflictError):
        raise
    except Exception as error:
        # The library raises a bare Exception or ValueError for some damaged logs.
        if not (isinstance(error, DeltaError | OSError | ValueError) or type(error) is Exception):
            raise
        reason = " ".join(re.sub(r"\x1b\[[\d;]*m|↳", "", str(error)).split())
        plain = reason.replace(path, "")
        overtaken = isinstance(error, CommitFailedError) and _LOST_RACE.search(plain)
        if overtaken or _LOG_CLEANED.search(plain):
            raise ConflictError(reason) from error
        if isinstance(error, DeltaProtocolError):
            remedy = "it uses a feature that deltalake lacks, so use another table"
            raise setu.FatalError(f"{path}: {reason}; {remedy}") from error
        if scheme_of(path) and _PASSING.search(plain):
            remedy = "check the endpoint and the network"
            raise setu.TransientError(f"{path}: {reason}; {remedy}") from error
        remedy = "; check the keys and what they may do" if _DENIED.search(plain) else ""
        raise setu.FatalError(f"{path}: {reason}{remedy}") from error
