from contextlib import contextmanager
from types import SimpleNamespace

import psycopg
import pytest

import setu
from testbed import mongodb, server
from testbed.programs import programs


class Rejects(list):
    def keep(self, log):
        self.extend(log.rejects)

    @property
    def reasons(self):
        return [reason for reject in self for reason in reject.reasons]


@pytest.fixture(scope="session")
def registry():
    return setu.Registry.discover()


@pytest.fixture
def rejects():
    return Rejects()


@pytest.fixture
def copy(registry, rejects):
    """One run. An end is a URL, or a mapping of options."""

    def run(source, sink, host=None, **options):
        with registry.source(source) as reader, registry.sink(sink) as writer:
            host = setu.Host(quarantine=rejects, **(host or {}))
            return setu.copy(reader, writer, setu.Options(**options), host)

    return run


@pytest.fixture
def db(mongodb_url):
    with mongodb.connect(mongodb_url) as client:
        yield client.get_database()


@pytest.fixture
def other_url(new_mongodb):
    return new_mongodb()


@pytest.fixture
def other(other_url):
    with mongodb.connect(other_url) as client:
        yield client.get_database()


@pytest.fixture
def pg(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


@contextmanager
def _mongod(probe, *flags):
    with server.data_folder("mongodb") as folder:
        [port] = server.free_ports(1)
        command = [
            str(programs("mongodb") / "mongod"),
            *(f"--dbpath={folder}", f"--bind_ip={server.HOST}", f"--port={port}", "--quiet"),
            *("--nounixsocket", "--wiredTigerCacheSizeGB=0.25", *flags),
            "--setParameter=diagnosticDataCollectionEnabled=false",
        ]
        url = f"mongodb://{server.HOST}:{port}/shop?directConnection=true"
        with server.Server(url, folder, command, probe) as running:
            yield running


def _ping(url):
    with mongodb.connect(url, serverSelectionTimeoutMS=300) as client:
        client.admin.command("ping")


@pytest.fixture(scope="session")
def mongod():
    """Starts a server of the test's own."""
    return _mongod


@pytest.fixture(scope="session")
def _standalone():
    with _mongod(_ping) as running:
        yield running


@pytest.fixture
def standalone(_standalone):
    """A server without a replica set, whose `url` names an empty database."""
    with mongodb.database(_standalone.url) as url:
        yield SimpleNamespace(url=url, process=_standalone.process)
