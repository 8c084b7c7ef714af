import re

import pytest

import setu


class Login(setu.Config):
    url: setu.Url
    token: setu.Secret


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql://ann:p@ss/#1@db:5432/shop", "postgresql://ann:***@db:5432/shop"),
        ("https://h/items?page=2&api_key=abc&n=1", "https://h/items?page=2&api_key=***&n=1"),
        ("host=db password=abc user=ann", "host=db password=*** user=ann"),
        ("Server=db;PWD=abc;", "Server=db;PWD=***;"),
        ("http://db:8080/a?mail=ann@b.c", "http://db:8080/a?mail=ann@b.c"),
        ("a stream with key=('id',)", "a stream with key=('id',)"),
    ],
)
def test_only_the_secret_in_a_url_is_hidden(text, shown):
    assert setu.redact(text) == shown


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql://u:correct horse battery@host/db", "postgresql://u:***@host/db"),
        ("mysql://Ann Lee:two\nlines@host/db", "mysql://Ann Lee:***@host/db"),
        ("mysql://u:123/a=b@host/db", "mysql://u:***@host/db"),
        ("postgresql://host/db?password=Leak Me4", "postgresql://host/db?password=***"),
        ("postgresql://host/db?password=Leak&Me5", "postgresql://host/db?password=***"),
        ("postgresql://h/db?password=a;b#c&port=1", "postgresql://h/db?password=***&port=1"),
        ("postgresql://u:pw@host/db?password=a@b c", "postgresql://u:***"),
        ("https://sk_live_0123456789:@api/v1", "https://***:@api/v1"),
        ("mailto://host?pass=a b&to=c", "mailto://host?pass=***&to=c"),
        ("mongodb://h/d?x=AWS_SESSION_TOKEN:abc&y=1", "mongodb://h/d?x=AWS_SESSION_TOKEN:***&y=1"),
        ("password='a b=c' host=db", "password=*** host=db"),
        ("host=db password=a b user=ann", "host=db password=*** user=ann"),
        ("Server=db;PWD={a;b=}}c};UID=ann", "Server=db;PWD=***;UID=ann"),
        ("got redis://:a b@c d@host/0\nask a@b.c", "got redis://:***@host/0\nask a@b.c"),
        ("from x://u:a b@h to y://u:c d@h", "from x://u:***@h to y://u:***@h"),
    ],
)
def test_a_password_is_hidden_whole_whatever_it_holds(text, shown):
    assert setu.redact(text) == shown
    assert setu.redact(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://db:5432/shop?user=ann@corp",
        "mongodb://a:27017,b:27017/shop?appName=ann@corp",
        "postgresql://[::1]:5432/shop?user=ann@corp",
        "s3://bucket/10:30/ann@b.c.csv",
        "cannot reach http://db:8080 now; ask ann@b.c",
        "postgresql://u:***@db/shop?password=*** failed; ask ann@b.c",
    ],
)
def test_what_is_no_secret_is_left_as_it_is(text):
    assert setu.redact(text) == text


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:Leak@Me/db?user=ann@corp",
        "postgresql://u:123/Leak?a=Me@host/db",
        "postgresql://host/db?password=Leak&Me5",
        "https://u:Leak@Me/x@host/items",
    ],
)
def test_a_url_with_two_readings_is_refused_and_not_quoted(url):
    with pytest.raises(ValueError, match="password") as caught:
        Login(url=url, token="t")
    assert not {"Leak", "Me"} & set(re.findall("[A-Za-z]+", str(caught.value)))


@pytest.mark.parametrize(
    "location", ["ann:Leak Me@db/shop", "scott/Leak Me@db:1521/x", "/home/password = 'Leak Me'"]
)
def test_a_login_that_is_no_url_is_not_quoted(location):
    with pytest.raises(setu.ConfigError, match="cannot tell what kind") as caught:
        setu.Registry().source(location)
    assert not re.search("Leak|Me", str(caught.value))


def test_a_piece_of_a_password_that_a_driver_takes_for_a_host_is_hidden():
    config = Login(url="cards://ann:first@Second/third@db/shop", token="t")
    assert setu.redact("no host second", setu.secrets_of(config)) == "no host ***"


@pytest.mark.parametrize(
    ("url", "identity", "key"),
    [
        ("x://u:p@h/d?password=a&n=1", "x://u:***@h/d?password=***&n=1", None),
        ("https://h:1/@a/b?key=k&flag", "https://h:1/@a/b?key=***&flag", None),
        ("https://u:p@h/a?to=b@c", "https://u:***@c", None),
        ("x://h/d?password=a;b", "x://h/d?password=***", "x://h/d?password=***;b"),
    ],
)
def test_the_text_that_keys_stored_state_does_not_change(url, identity, key):
    about = {"display_name": "X", "description": "X", "config": Login, "create": repr}
    registry = setu.Registry()
    registry.add(setu.SourceSpec(kind="x", spi=1, **about))
    source = registry.source(url, kind="x", token="t")
    assert source.identity == f"x {identity}"
    assert source.key_identity == f"x {key or identity}"


def test_a_config_shows_no_secret_and_knows_them_all():
    config = Login(url="mysql://ann:a%20b@db/shop", token="t0ken")
    assert set(setu.secrets_of(config)) == {"a%20b", "a b", "t0ken"}
    assert "a%20b" not in repr(config)
    assert "t0ken" not in config.model_dump_json()
