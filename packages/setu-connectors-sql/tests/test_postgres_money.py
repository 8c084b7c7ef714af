"""Money in a currency without hundredths is not copied at a hundredth of its value."""

import shutil
import subprocess

import psycopg
import pytest

import setu
from testbed import postgres


@pytest.fixture
def in_yen(monkeypatch):
    plain = postgres.Server

    def server(url, folder, command, *rest):
        define = ["localedef", "-i", "ja_JP", "-f", "UTF-8", folder / "yen.UTF-8"]
        if not shutil.which("localedef") or subprocess.run(define, check=False).returncode:
            pytest.skip("this system cannot build a Japanese locale")
        return plain(url, folder, ["env", f"LOCPATH={folder}", *command], *rest)

    monkeypatch.setattr(postgres, "Server", server)
    with postgres.serve() as running, psycopg.connect(running.url, autocommit=True) as native:
        native.execute("ALTER DATABASE postgres SET lc_monetary = 'yen.UTF-8'")
        native.execute("SET lc_monetary = 'yen.UTF-8'; CREATE TABLE s AS SELECT 1000::money AS m")
        yield running.url, native


def test_yen_stop_a_copy_unless_the_stored_amounts_are_wanted(in_yen, sql_registry):
    def copy(source, sink):
        with sql_registry.source(source) as reader, sql_registry.sink(sink) as writer:
            setu.copy(reader, writer, setu.Options(streams=["s"], to="t"))

    url, native = in_yen
    as_stored = f"{url}?options=-clc_monetary%3DC"
    for pair in (url, as_stored), (as_stored, url):
        with pytest.raises(setu.ConfigError, match="m: money has 0 decimal places"):
            copy(*pair)
    copy(as_stored, as_stored)
    assert native.execute("SELECT m::numeric FROM t").fetchall() == [(1000,)]
