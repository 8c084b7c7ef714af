"""No part of a password is shown or stored, whatever it holds. Nothing here connects."""

import socket
from urllib.parse import unquote, urlsplit

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict
from pymongo.uri_parser import parse_uri

import setu
from setu_conformance.passwords import passwords, shown_words, with_password
from setu_pipelines import Definition, Workspace, build
from setu_pipelines.host import save_connection, save_pipeline
from setu_pipelines.store.database import Database

DATABASES = "postgresql", "mysql", "oracle", "sqlserver", "snowflake", "clickhouse", "mongodb"


@pytest.fixture(autouse=True)
def _no_network(monkeypatch):
    def refuse(*args, **kwargs):
        raise psycopg.OperationalError(f"no network for {args}")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(psycopg, "connect", lambda *args, **given: refuse(given["host"]))


@pytest.fixture
def place(tmp_path):
    with Workspace(tmp_path / "home") as workspace:
        yield workspace


def urls(scheme, count):
    for password in passwords(count):
        yield from with_password(f"{scheme}://ann@localhost/shop", password)


@pytest.mark.parametrize("scheme", DATABASES)
def test_the_driver_gets_the_password_as_it_was_typed(scheme, place):
    read = {
        "postgresql": lambda url: tuple(map(conninfo_to_dict(url).get, ("host", "password"))),
        "mongodb": lambda url: (parse_uri(url)["nodelist"][0][0], parse_uri(url)["password"]),
    }.get(scheme, lambda url: (urlsplit(url).hostname, unquote(urlsplit(url).password)))
    for password in passwords(200):
        url = f"{scheme}://ann:{password}@localhost/shop"
        _, config = place.registry.configure("source", url, {})
        assert read(config.url.get_secret_value()) == ("localhost", unquote(password))


@pytest.mark.parametrize("scheme", [*DATABASES, "https", "s3", "unknown"])
def test_a_document_records_and_reports_no_part_of_a_password(scheme, place):
    for url in urls(scheme, 60):
        pipeline = build(place, Definition(data={"source": url, "destination": "out.db"}))
        shown = f"{pipeline.problems} {pipeline.recipe()} {pipeline!r}"
        assert not shown_words(shown), url


@pytest.mark.parametrize("scheme", [*DATABASES, "https", "s3"])
def test_the_command_line_saves_no_password(scheme, place):
    for url in urls(scheme, 30):
        with pytest.raises(setu.ConfigError) as connection:
            save_connection(place, "shop", url)
        with pytest.raises(setu.ConfigError) as pipeline:
            save_pipeline(place, Definition(data={"source": url, "destination": "out.db"}), "a")
        assert not shown_words(f"{connection.value} {pipeline.value}"), url


def test_libpq_quotes_no_part_of_a_password(place):
    for url in urls("postgresql", 60):
        with pytest.raises(setu.SetuError) as caught, place.registry.source(url) as source:
            source.test()
        assert not shown_words(str(caught.value)), url


@pytest.mark.parametrize("scheme", ["postgresql", "mongodb", "oracle", "mysql"])
def test_an_unknown_parameter_after_a_password_may_be_a_part_of_it(scheme, place):
    with pytest.raises(setu.ConfigError, match="%26") as caught:
        place.registry.source(f"{scheme}://ann@localhost/shop?password=Zqaaaa&Zqbbbb=Zqcccc")
    assert not shown_words(str(caught.value))


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://localhost/shop?password=a&sslmode=require&user=ann@corp",
        "mongodb://localhost/shop?tlsCertificateKeyFilePassword=a&authSource=admin",
        "oracle://ann@localhost/shop?wallet_password=a b&schema=sales",
    ],
)
def test_a_known_parameter_may_follow_a_password(url, place):
    assert place.registry.configure("source", url, {})[1].url.get_secret_value() == url


def test_the_state_store_is_named_without_its_password(tmp_path):
    for url in urls("postgresql", 40):
        with pytest.raises(setu.SetuError) as caught:
            Database(tmp_path, url)
        assert not shown_words(str(caught.value)), url


def test_a_secret_in_a_comment_is_not_saved(cli, write, setu_home):
    write(
        "p.yaml",
        """
        # was postgresql://ann:Zqfirst@db.invalid/shop
        source: a.csv  # password: Zqsecond
        destination: "b#token=1.csv"  # or mysql://ann:${PASSWORD}@db.invalid/shop
        """,
    )
    cli("pipelines add p.yaml")
    assert cli("pipelines show p --version 1").stdout.splitlines() == [
        "# was postgresql://ann:***@db.invalid/shop",
        "source: a.csv  # password: ***",
        'destination: "b#token=1.csv"  # or mysql://ann:${PASSWORD}@db.invalid/shop',
    ]
    assert not any(b"Zq" in each.read_bytes() for each in setu_home.rglob("*") if each.is_file())
