"""pytest fixtures. A server starts, and its driver is imported, when a test first asks for it."""

import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from testbed.rented import Rented, module_for

if TYPE_CHECKING:
    from testbed.lakes import SecondReader
    from testbed.s3 import Bucket

NewDatabase = Callable[[], str]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "slow_kit: runs in `nox -s kits`, and always if its class's `quick` matches it"
    )


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """A marker and not a fixture skips them, so that the adoption test can tell."""
    for item in [] if os.environ.get("SETU_TEST_WHOLE_KIT") else items:
        quick = getattr(getattr(item, "cls", None), "quick", "(?!)")
        partly = item.get_closest_marker("slow_kit") and not item.get_closest_marker("servers")
        if partly and not re.search(quick, item.name):
            item.add_marker(pytest.mark.skip("slow on this server; `nox -s kits` runs it"))


def _server_url(name: str) -> Iterator[str]:
    if url := os.environ.get(f"SETU_TEST_{name.upper()}_URL"):
        yield url
    else:
        with import_module(f"testbed.{name}").serve() as server:
            yield server.url


def _databases(name: str, server_url: str) -> Iterator[NewDatabase]:
    database = import_module(f"testbed.{name}").database
    with ExitStack() as stack:
        yield lambda: stack.enter_context(database(server_url))


@pytest.fixture(autouse=True)
def setu_home(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Path:
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("SETU_HOME", str(home))
    monkeypatch.delenv("SETU_STATE_URL", raising=False)
    return home


@pytest.fixture(scope="session")
def rented() -> Iterator[Rented]:
    with closing(Rented()) as servers:
        yield servers


@pytest.fixture
def new_database(rented: Rented) -> Iterator[Callable[[str], str]]:
    """Gives the URL of a new database on a server of `testbed.rented`, such as `mysql-8.4`."""
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(rented.database(name))


@pytest.fixture
def as_owner() -> Iterator[Callable[..., str]]:
    """Gives a database's URL for a new user who is no superuser: see `owner` of each server."""
    with ExitStack() as stack:
        yield lambda url, extra="": stack.enter_context(module_for(url).owner(url, extra))


@pytest.fixture(scope="session")
def postgres_server(rented: Rented) -> str:
    return rented.url(os.environ.get("SETU_TEST_POSTGRES", "postgres"))


@pytest.fixture
def new_postgres(postgres_server: str) -> Iterator[NewDatabase]:
    yield from _databases("postgres", postgres_server)


@pytest.fixture
def postgres_url(new_postgres: NewDatabase) -> str:
    return new_postgres()


@pytest.fixture(scope="session")
def mysql_server(rented: Rented) -> str:
    return rented.url(os.environ.get("SETU_TEST_MYSQL", "mysql"))


@pytest.fixture
def new_mysql(mysql_server: str) -> Iterator[NewDatabase]:
    yield from _databases("mysql", mysql_server)


@pytest.fixture
def mysql_url(new_mysql: NewDatabase) -> str:
    return new_mysql()


@pytest.fixture(scope="session")
def mongodb_server() -> Iterator[str]:
    yield from _server_url("mongodb")


@pytest.fixture
def new_mongodb(mongodb_server: str) -> Iterator[NewDatabase]:
    yield from _databases("mongodb", mongodb_server)


@pytest.fixture
def mongodb_url(new_mongodb: NewDatabase) -> str:
    return new_mongodb()


@pytest.fixture(scope="session")
def clickhouse_server() -> Iterator[str]:
    yield from _server_url("clickhouse")


@pytest.fixture(scope="session")
def snowflake_server() -> Iterator[str]:
    yield from _server_url("snowflake")


@pytest.fixture(scope="session")
def s3_server() -> Iterator[str]:
    yield from _server_url("s3")


@pytest.fixture
def s3_bucket(s3_server: str, monkeypatch: pytest.MonkeyPatch) -> Iterator["Bucket"]:
    from testbed import s3

    with s3.bucket(s3_server) as bucket:
        # So that no client falls back on Amazon's endpoint or the developer's own keys.
        for name, value in bucket.environment.items():
            monkeypatch.setenv(name, value)
        yield bucket


@pytest.fixture(scope="session")
def rest_catalog(s3_server: str) -> str:
    return str(import_module("testbed.s3").catalog(s3_server))


@pytest.fixture(scope="session")
def second_reader() -> Iterator["SecondReader"]:
    with closing(import_module("testbed.lakes").SecondReader()) as reader:
        yield reader


@pytest.fixture(scope="session")
def azure_server() -> Iterator[str]:
    yield from _server_url("azure")


@pytest.fixture
def azure_bucket(azure_server: str, monkeypatch: pytest.MonkeyPatch) -> Iterator[Any]:
    with import_module("testbed.azure").bucket(azure_server) as container:
        # With no key at all, the driver would ask a metadata address for a login.
        monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", container.key)
        yield container


@pytest.fixture(scope="session")
def gcs_server() -> Iterator[str]:
    yield from _server_url("gcs")


@pytest.fixture
def gcs_bucket(gcs_server: str) -> Iterator[Any]:
    with import_module("testbed.gcs").bucket(gcs_server) as bucket:
        yield bucket


@pytest.fixture(scope="session")
def valkey_url() -> Iterator[str]:
    yield from _server_url("valkey")


@pytest.fixture(scope="session")
def shared_data() -> Path:
    """The folder with the public `chinook` and `csv-spectrum` data, which is not committed."""
    default = Path(__file__).parents[3] / "shared" / "data"
    folder = Path(os.environ.get("SETU_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("set SETU_TEST_DATA to a folder that holds chinook and csv-spectrum")
    return folder


@pytest.fixture
def sql() -> Callable[..., list[Any]]:
    """Runs statements on a Postgres URL or a SQLite file, and gives the last one's rows."""

    def execute(place: str | Path, *statements: str) -> list[Any]:
        driver: Any = import_module("psycopg") if "://" in str(place) else sqlite3
        with closing(driver.connect(place)) as connection:
            cursor = [connection.execute(each) for each in statements][-1]
            rows = cursor.fetchall() if cursor.description else []
            connection.commit()
            return rows

    return execute
