"""What each object store's driver is given to log in with. No store is contacted."""

import pytest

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
