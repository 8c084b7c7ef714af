"""What each object store's driver is given to log in with. No store is contacted."""

import pytest

import setu
from setu_files import remote
from setu_files.storage import Storage, StorageConfig


@pytest.mark.parametrize(
    ("scheme", "option", "argument"),
    [
        ("s3", "session_token", "token"),
        ("az", "session_token", "sas_token"),
        ("gs", "credentials_file", "token"),
    ],
)
def test_a_login_option_reaches_the_driver(monkeypatch, scheme, option, argument):
    monkeypatch.setattr(remote, "_driver", lambda scheme, login: dict)
    config = StorageConfig(path=f"{scheme}://bucket/a.csv", **{option: "given"})
    assert Storage(config).fs.get(argument) == "given"


def test_a_gcs_endpoint_gets_the_driver_that_asks_google_nothing(monkeypatch):
    monkeypatch.setattr(remote.fsspec, "get_filesystem_class", pytest.fail)
    config = StorageConfig(path="gs://bucket/a.csv", endpoint="http://127.0.0.1:1", anonymous=True)
    assert type(Storage(config).fs._fs).__module__ == "gcsfs.core"


def test_an_azure_key_needs_its_account(monkeypatch):
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_NAME", raising=False)
    config = StorageConfig(path="az://bucket/a.csv", endpoint="127.0.0.1:1", secret_key="a2V5")
    with pytest.raises(setu.ConfigError, match="account's name; give it as the option access_key"):
        Storage(config).stat(config.path)
