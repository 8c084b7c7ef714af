"""Which server a URL leads to, and ending the calls that it does not answer."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pyarrow as pa
import pytest

import setu
from testbed import mongodb


def identify(registry, url):
    with registry.source(url) as source, registry.sink(url) as sink:
        assert source.plugin.identify() == sink.plugin.identify()
        return source.plugin.identify()


def test_a_database_is_one_system_however_its_url_is_spelled(registry, db, mongodb_url, other_url):
    one = identify(registry, mongodb_url)
    own_id = db.client.admin.command("replSetGetConfig")["config"]["settings"]["replicaSetId"]
    assert one.name == f"{own_id}/{db.name}"
    respelled = mongodb_url.replace("127.0.0.1", "localhost") + "&connectTimeoutMS=9000"
    assert identify(registry, respelled) == one
    assert identify(registry, other_url).name != one.name


def test_a_collection_that_is_made_again_has_another_generation(registry, db, mongodb_url):
    def generation():
        db.c.insert_one({})
        with registry.source(mongodb_url) as source:
            return source.streams(["c"])[0].generation

    first = generation()
    assert generation() == first
    db.c.drop()
    assert generation() not in (first, None)


def open_writer(sink):
    stream = setu.Stream("c", pa.schema({"text": pa.string()}))
    target = setu.Target(stream=stream, mode="append", scope="0" * 24, started_at=datetime.now(UTC))
    sink.plugin.create_or_migrate_schema(target)
    return closing(sink.plugin.open(setu.WriteRequest(targets=(target,))))


def test_an_interrupt_ends_the_servers_transaction(registry, db, mongodb_url):
    stages = [{"$currentOp": {}}, {"$match": {"appName": db.name, "transaction": {"$exists": 1}}}]
    with registry.sink(f"{mongodb_url}&appName={db.name}") as sink, open_writer(sink) as writer:
        writer.write(setu.Batch(pa.record_batch({"text": ["a"]})))
        assert len(list(db.client.admin.aggregate(stages))) == 1
        sink.plugin.interrupt()
        assert list(db.client.admin.aggregate(stages)) == []
        with pytest.raises(setu.TransientError, match="interrupted"):
            writer.commit(None)
    assert db.c.count_documents({}) == 0


def test_an_interrupt_ends_calls_to_a_stopped_server(registry, standalone):
    url = standalone.url + "&connectTimeoutMS=600000"
    large = setu.Batch(pa.record_batch({"text": ["x" * (1 << 20)] * 30}))  # fills the socket
    with (
        registry.source(url) as source,
        registry.sink(url) as sink,
        open_writer(sink) as writer,
        ThreadPoolExecutor(2) as pool,
    ):
        source.test()
        os.kill(standalone.process.pid, signal.SIGSTOP)
        try:
            calls = pool.submit(source.discover), pool.submit(writer.write, large)
            time.sleep(0.5)
            for call, end in zip(calls, (source, sink), strict=True):
                end.plugin.interrupt()
                with pytest.raises(setu.TransientError):
                    call.result(60)
        finally:
            os.kill(standalone.process.pid, signal.SIGCONT)
        assert "c" in [stream.name for stream in source.discover()]
    with mongodb.connect(url) as client:
        assert client.get_database().c.count_documents({}) == 0
