"""Which place a path is, and ending a call that an object store does not answer."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import setu

REGISTRY = setu.Registry.discover()


def identify(path, **options):
    with REGISTRY.source(path, **options) as source, REGISTRY.sink(path, **options) as sink:
        assert source.plugin.identify() == sink.plugin.identify()
        return source.plugin.identify()


def test_a_file_is_known_by_its_real_path(tmp_path, monkeypatch):
    for name in "one", "two":
        (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to("one")
    monkeypatch.chdir(tmp_path / "one")
    one = identify("a.csv")
    assert identify("./a.csv") == identify("../link/a.csv") == one
    monkeypatch.chdir(tmp_path / "two")
    assert identify("a.csv") != one


def test_a_pipe_has_no_identity():
    for path in "-", "/dev/stdin":
        with REGISTRY.source(path, kind="csv") as source:
            assert source.plugin.identify() is None


def test_a_bucket_is_known_with_its_service(monkeypatch):
    one = identify("s3://lake/a.csv", endpoint="http://localhost:9000/")
    assert identify("s3a://lake/a.csv", endpoint="http://127.0.0.1:9000") == one
    assert identify("s3://lake/a.csv", endpoint="http://localhost:9001") != one
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://localhost:9000")
    assert identify("s3://lake/a.csv") == one


def test_a_container_is_known_with_the_account_of_its_connection_string(monkeypatch):
    named = identify("az://lake/a.csv", access_key="one")
    for account, same in ("one", True), ("two", False):
        text = f"AccountName={account};BlobEndpoint=http://127.0.0.1:9/{account}"
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
        assert (identify("az://lake/a.csv") == named) == same


@pytest.mark.parametrize("role", ["source", "sink"])
def test_an_interrupt_ends_a_call_to_a_silent_store(role):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        login = {"access_key": "ann", "secret_key": "s3cret", "region": "us-east-1"}
        endpoint = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with getattr(REGISTRY, role)("s3://lake/a.csv", endpoint=endpoint, **login) as end:
            for _ in range(2):
                waiting = pool.submit(end.test)
                with listener.accept()[0] as silent:
                    assert b"/lake" in silent.recv(1 << 16)
                    end.plugin.interrupt()
                    with pytest.raises(setu.TransientError, match="interrupted"):
                        waiting.result(60)
                    assert silent.recv(1) == b""


def test_files_that_were_delivered_are_known_through_a_link(tmp_path):
    (tmp_path / "drop/in").mkdir(parents=True)
    (tmp_path / "link").symlink_to("drop")
    for n, folder in enumerate(["link", "drop", "link"]):
        (tmp_path / f"drop/in/{n}.csv").write_text(f"id\n{n}\n")
        with (
            REGISTRY.source(f"{tmp_path}/{folder}/in/*.csv", modified_column="at") as source,
            REGISTRY.sink(f"{tmp_path}/o.csv") as sink,
        ):
            setu.copy(source, sink, setu.Options(mode="append", cursor="at"))
    assert [line[0] for line in (tmp_path / "o.csv").read_text().splitlines()[1:]] == [*"012"]


@pytest.mark.parametrize(
    "options", [{"path": "s3://KEY:sec/ret@lake/a.csv"}, {"endpoint": "http://ann:sec@localhost"}]
)
def test_a_login_in_a_url_is_refused_and_not_shown(options):
    with pytest.raises(setu.ConfigError, match="give keys as options") as caught:
        REGISTRY.source({"kind": "csv", "path": "s3://lake/a.csv", **options})
    assert "sec" not in str(caught.value)
