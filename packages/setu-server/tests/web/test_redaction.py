"""Stored source values reach only the callers who may see them."""

import json
import threading
from pathlib import Path

import pytest

from setu_pipelines import build, find_definition, run_pipeline
from setu_server.worker import execution, leases

CHECK = {"validate": {"checks": ["ssn <> '987-65-4321'"]}}
ROW = {"id": "2", "email": "bo@example.org", "ssn": "987-65-4321"}
HIDDEN = dict.fromkeys(ROW, "***")


def document(*steps, **keys):
    streams = {"staff": {"mode": "upsert", "key": "id", "steps": [CHECK, *steps]}}
    return json.dumps({"source": "staff.csv", "destination": "out.db", "streams": streams} | keys)


@pytest.fixture
def author(holder, files):
    (files / "staff.csv").write_text(
        "id,email,ssn\n1,al@example.org,123-45-6789\n2,bo@example.org,987-65-4321\n"
    )
    return holder("operator", "pii", name="author")


@pytest.fixture
def run(author, workspace):
    def saved_and_run(text):
        author.put("/api/pipelines/p", json={"text": text}).raise_for_status()
        author.post("/api/pipelines/p/runs").raise_for_status()
        job = leases.claim(workspace.database, "test")
        leases.finish_attempt(workspace, job, execution.execute(workspace, job, threading.Event()))

    return saved_and_run


@pytest.fixture
def difference(author, files, sql):
    def verified():
        sql(files / "out.db", "UPDATE staff SET email = 'other'")
        return "/api/verifications/" + author.post("/api/pipelines/p/verify").json()["id"]

    return verified


def rejected(client):
    [reject] = client.get("/api/rejects").json()["items"]
    return reject


def test_values_need_the_pipelines_permissions(run, difference, author, holder, operator):
    run(document(policy={"permissions": ["pii"]}))
    verification, cleared = difference(), holder("viewer", "pii", name="cleared")
    assert rejected(cleared)["row"] == ROW
    assert "al@example.org" in cleared.get(verification).text
    for client in holder("viewer"), operator:
        assert rejected(client)["row"] == HIDDEN
        assert "permission" in rejected(client)["reasons"][0]
        assert "example" not in client.get(verification).text
    author.delete("/api/pipelines/p").raise_for_status()
    assert rejected(operator)["row"] == HIDDEN


@pytest.mark.parametrize(
    "later",
    [
        document(policy={"sensitive": {"email": "redact"}}),
        document({"mask": {"columns": {"email": "redact"}}}),
    ],
    ids=["policy", "step"],
)
def test_a_new_mask_hides_what_earlier_runs_stored(run, difference, author, later):
    run(document())
    verification = difference()
    assert rejected(author)["row"] == ROW
    author.put("/api/pipelines/p", json={"text": later, "base": 1}).raise_for_status()
    assert rejected(author)["row"] == HIDDEN
    assert "example" not in author.get(verification).text


def test_a_new_mask_in_a_file_hides_what_its_runs_stored(author, workspace, files):
    path = Path(files, "p.yaml")
    path.write_text(document())
    run_pipeline(workspace, build(workspace, find_definition(workspace, str(path))))
    assert rejected(author)["row"] == ROW
    path.write_text(document(policy={"sensitive": {"email": "redact"}}))
    assert rejected(author)["row"] == HIDDEN


def test_a_viewer_sees_no_column_that_is_masked_or_dropped(run, author, holder):
    run(document({"select": {"drop": ["ssn"]}}, policy={"sensitive": {"email": "redact"}}))
    assert rejected(author)["row"] == ROW | {"email": "***"}
    seen = rejected(holder("viewer"))
    assert seen["row"] == HIDDEN | {"id": "2"}
    assert "987" not in str(seen["reasons"])
