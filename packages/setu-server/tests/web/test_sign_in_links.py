import re
from datetime import timedelta

from click.testing import CliRunner

from setu_pipelines.cli import main
from setu_server import app
from setu_server.access import tokens


def sign_in(client, code):
    client.cookies.clear()
    return client.post("/signin", data={"token": code}).status_code


def link(*arguments):
    result = CliRunner().invoke(main, ["tokens", "link", *arguments])
    return result.output.strip().partition("/signin#token=")[2] or result.output


def test_the_first_link_works_once_and_is_no_token(workspace, anonymous, monkeypatch, capsys):
    monkeypatch.setattr(app, "create_api", lambda workspace: None)
    monkeypatch.setattr(app, "mount_console", lambda app: None)
    app.create_app(workspace, "http://127.0.0.1:1")
    [code] = re.findall(r"/signin#token=(\S+)", capsys.readouterr().err)
    assert anonymous.get("/api/me", headers={"Authorization": f"Bearer {code}"}).status_code == 401
    assert sign_in(anonymous, code) == 303
    assert anonymous.get("/api/me").json()["role"] == "admin"
    assert sign_in(anonymous, code) == 401

    replaced, another = link(), link()
    assert [sign_in(anonymous, each) for each in (replaced, another, another)] == [401, 303, 401]


def test_a_link_ends_with_its_time_or_its_token(workspace, anonymous, holder, monkeypatch):
    holder("viewer", name="ann")
    assert sign_in(anonymous, link("ann")) == 303
    assert anonymous.get("/api/me").json()["role"] == "viewer"
    with monkeypatch.context() as patch:
        patch.setattr(tokens, "LINK", timedelta(seconds=-1))
        assert sign_in(anonymous, link("ann")) == 401
    code = link("ann")
    CliRunner().invoke(main, ["tokens", "revoke", "ann"])
    assert sign_in(anonymous, code) == 401
    assert "setu tokens add ann" in link("ann")
