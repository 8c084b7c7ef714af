import re

import pytest
from click.testing import CliRunner

from setu_server.access.tokens import ROLES, add_token, first_link
from setu_server.api.middleware import COOKIE, MAX_BODY
from setu_server.cli.access import tokens
from setu_server.store.audit import Actor

VIEWER_MAY_NOT_READ = {
    "/api/tokens": "admin",
    "/api/audit": "admin",
    "/api/drafts": "operator",
    "/api/drafts/{id}": "operator",
    "/api/pipelines/{name}/lineage": "operator",
    "/api/pipelines/{name}/watermarks": "operator",
    "/api/verifications/{id}/differences.csv": "operator",
}


def least_role(method, path):
    """The rules as docs/reference/api.md states them, and not as the routes declare them."""
    if method == "get":
        return VIEWER_MAY_NOT_READ.get(path, "viewer")
    managed = "tokens", "allowed", "agents", "connections", "notifiers"
    return "admin" if path.split("/")[2] in managed else "operator"


def test_every_route_answers_only_the_roles_that_it_should(anonymous, holder):
    clients = {role: holder(role) for role in ROLES}
    paths = anonymous.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path != "/healthz"]
    assert len(routes) > 45
    for method, path in routes:
        url, least = re.sub(r"\{\w+\}", "1", path), least_role(method, path)
        assert paths[path][method]["security"] == [{"token": [least]}], (method, path)
        refusal = anonymous.request(method, url)
        assert (refusal.status_code, refusal.json()["error"]["code"]) == (401, "unauthorized")
        for role, client in clients.items():
            expected = {200, 204, 404, 422} if ROLES.index(role) >= ROLES.index(least) else {403}
            assert client.request(method, url).status_code in expected, (role, method, path)


def test_without_a_token_only_three_pages_answer(anonymous, admin):
    for path in "/healthz", "/openapi.json", "/signin":
        assert anonymous.get(path).status_code == 200
    for path in "/", "/docs", "/api/nothing", "/static/console.css", "/healthz/", "/signout":
        assert anonymous.get(path).status_code == 401
    for client in anonymous, admin:
        for verb in "take", "renew", "finish":
            assert client.post(f"/agent/{verb}").status_code == 401
    assert anonymous.get("/", headers={"Accept": "text/html"}).headers["location"] == "/signin"


def test_a_token_is_shown_once_stored_hashed_and_revocable(admin, anonymous, workspace):
    token = admin.post("/api/tokens", json={"name": "ci", "role": "operator"}).json()["token"]
    bearer = {"Authorization": f"Bearer {token}"}
    anonymous.post("/signin", data={"token": token})
    assert anonymous.get("/api/me").json()["role"] == "operator"
    stored = b"".join(each.read_bytes() for each in workspace.home.glob("state.db*"))
    assert token.encode() not in stored
    assert anonymous.cookies[COOKIE].encode() not in stored
    assert token not in admin.get("/api/tokens").text + admin.get("/api/audit").text
    assert admin.post("/api/tokens", json={"name": "ci"}).status_code == 409

    assert admin.delete("/api/tokens/ci").status_code == 204
    assert admin.post("/api/tokens", json={"name": "ci"}).status_code == 201
    assert anonymous.get("/api/me").status_code == 401
    assert anonymous.get("/api/me", headers=bearer).status_code == 401
    assert admin.delete("/api/tokens/admin").status_code == 409


def test_the_command_makes_and_revokes_a_token(anonymous, workspace):
    def setu_tokens(*words):
        return CliRunner().invoke(tokens, words, obj=workspace).stdout

    token = setu_tokens("add", "ana", "--role", "operator", "--permission", "pii").strip()
    bearer = {"Authorization": f"Bearer {token}"}
    assert anonymous.get("/api/me", headers=bearer).json()["permissions"] == ["pii"]
    setu_tokens("revoke", "ana")
    assert setu_tokens("list").split()[-4:] == ["ana", "operator", "pii", "revoked"]
    assert anonymous.get("/api/me", headers=bearer).status_code == 401


def test_signing_out_ends_the_session_on_the_server(anonymous, workspace):
    answer = anonymous.post("/signin", data={"token": first_link(workspace.database)})
    assert "HttpOnly" in answer.headers["set-cookie"]
    session = anonymous.cookies[COOKIE]
    anonymous.post("/signout")
    assert anonymous.get("/api/me", headers={"Cookie": f"{COOKIE}={session}"}).status_code == 401
    assert first_link(workspace.database) is None


def test_repeated_wrong_tokens_are_refused_and_lock_no_one_out(anonymous, admin, workspace):
    statuses = [anonymous.post("/signin", data={"token": "no"}).status_code for _ in range(11)]
    assert statuses == [401] * 10 + [429]
    right = add_token(workspace.database, "late", "viewer", Actor("test"))
    assert anonymous.post("/signin", data={"token": right}).status_code == 429
    assert anonymous.get("/api/me", headers={"Authorization": "Bearer no"}).status_code == 429
    assert admin.get("/api/me").status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://elsewhere.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "navigate"}, 403),
        ({"Origin": "http://testserver"}, 201),
    ],
)
def test_cross_site_requests_are_refused(admin, headers, status):
    assert admin.post("/api/tokens", json={"name": "x"}, headers=headers).status_code == status


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (lambda: b" " * (MAX_BODY + 1), 413),
        (lambda: iter([b" " * MAX_BODY, b" "]), 413),
        (lambda: b"[" * 100_000, 400),
        (lambda: b'{"text": "\\u0000"}', 400),
        (lambda: b'{"text": "\\ud800"}', 400),
        (lambda: b'{"txet": "hunter2"}', 422),
    ],
)
def test_a_bad_body_is_refused_in_the_one_form(operator, body, status):
    headers = {"Content-Type": "application/json"}
    answer = operator.post("/api/validate", content=body(), headers=headers)
    assert answer.status_code == status
    assert answer.json()["error"].keys() == {"code", "message", "problems", "remedies"}
    assert "hunter2" not in answer.text


def test_a_pipelines_permissions_cannot_be_got_around(holder, operator, files):
    open_text = "source: people.csv\ndestination: out.db\n"
    text = open_text + "policy: {permissions: [pii]}\n"
    cleared = holder("operator", "pii", name="cleared")
    assert cleared.put("/api/pipelines/p", json={"text": text}).status_code == 200
    for method, path, body in [
        ("POST", "/api/pipelines/p/runs", {}),
        ("POST", "/api/pipelines/p/verify", {}),
        ("POST", "/api/pipelines/p/verifications", {}),
        ("POST", "/api/pipelines/p/migration/start", {}),
        ("POST", "/api/pipelines/p/watermarks", {"stream": "people", "watermark": "1"}),
        ("POST", "/api/preview", {"text": text, "name": "p"}),
        ("PUT", "/api/pipelines/p", {"text": open_text, "base": 1}),
        ("DELETE", "/api/pipelines/p", None),
    ]:
        assert operator.request(method, path, json=body).status_code == 403, path
    assert cleared.post("/api/pipelines/p/runs").status_code == 202
