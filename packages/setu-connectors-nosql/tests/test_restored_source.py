"""A replica set that requires logins, and is restarted or put back from an older copy."""

import shutil
from contextlib import suppress

import pytest
from pymongo.errors import OperationFailure

import setu
from testbed import mongodb, server
from testbed.programs import AS_ROOT


def become_primary(url):
    with suppress(OperationFailure):  # it has been initiated, and is electing itself
        mongodb._become_primary(url)
    with mongodb.connect(url) as client:
        assert client.admin.command("hello")["isWritablePrimary"]


def login(url, user):
    return url.replace("//", f"//{user}:{server.PASSWORD}@") + "&authSource=admin"


@pytest.fixture
def source(mongod):
    with server.data_folder("key") as folder:
        key = server.write_file(folder / "key", "testbedkey")
        key.chmod(0o600)
        if AS_ROOT:
            shutil.chown(key, "nobody")
        quick = "--setParameter=shutdownTimeoutMillisForSignaledShutdown=0"
        flags = "--replSet=testbed", "--oplogSize=8", f"--keyFile={key}", quick
        with mongod(become_primary, *flags) as it:
            yield it


@pytest.mark.slow
def test_a_restart_goes_on_and_a_restore_is_noticed(copy, registry, source, new_mongodb, tmp_path):
    def restart(meanwhile):
        source.process.terminate()
        source.process.wait()
        meanwhile()
        source.start()

    def put_back():
        shutil.rmtree(source.folder)
        shutil.copytree(tmp_path / "older", source.folder)
        for path in [source.folder, *source.folder.rglob("*")] if AS_ROOT else ():
            shutil.chown(path, "nobody")

    def insert(id):
        with mongodb.connect(root, w="majority") as client:
            client.shop.c.insert_one({"_id": id})

    def ids(url):
        with mongodb.connect(url) as client:
            return sorted(each["_id"] for each in client.get_database().c.find())

    root, reader = login(source.url, "root"), login(source.url, "reader")
    with mongodb.connect(source.url) as client:
        client.admin.command("createUser", "root", pwd=server.PASSWORD, roles=["root"])
    with mongodb.connect(root) as client:
        roles = [{"role": "read", "db": "shop"}]
        client.admin.command("createUser", "reader", pwd=server.PASSWORD, roles=roles)
    with registry.source(root) as one, registry.source(reader) as other:
        assert one.plugin.identify() == other.plugin.identify()
    followers = [(root, new_mongodb()), (reader, new_mongodb())]
    for id in 1, 2:
        insert(id)
        for url, target in followers:
            copy(url, target, cdc=True)

    restart(lambda: shutil.copytree(source.folder, tmp_path / "older"))
    insert(3)
    for url, target in followers:
        assert copy(url, target, cdc=True).rows_written == 1
    copy(reader, only_copied := new_mongodb(), cdc=True)

    restart(put_back)
    insert(4)
    for url, target in followers:
        with pytest.raises(setu.ConfigError, match="restored or rolled back.*--full-refresh"):
            copy(url, target, cdc=True)
        copy(url, target, cdc=True, full_refresh=True)
        assert ids(target) == [1, 2, 4]
    copy(reader, only_copied, cdc=True)
    assert ids(only_copied) == [1, 2, 4]
