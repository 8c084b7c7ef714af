"""Schemathesis against the OpenAPI document. Hypothesis's profile fixes its seed."""

from contextlib import suppress

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.errors import Unsatisfiable
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

import setu

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
TEXT = "source: people.csv\ndestination: out.db\nschedule: {cron: '0 3 * * *'}\n"


@pytest.fixture
def registry(registry):
    """Only connectors of local files, so that no made-up address can be dialled."""
    local = setu.Registry()
    local.add(*(s for s in registry.specs() if s.role == "operator" or s.kind in ("csv", "sqlite")))
    return local


@pytest.mark.timeout(300)
@pytest.mark.slow
def test_no_request_meets_a_server_error_or_a_reply_outside_the_document(admin, files, monkeypatch):
    monkeypatch.setattr("setu_server.governance.alerts.delivery.send", lambda *_: None)
    schema = schemathesis.openapi.from_asgi("/openapi.json", admin.app)
    modes = list(schemathesis.GenerationMode)
    headers, statuses = {"Authorization": admin.headers["Authorization"]}, set()
    real = {"name": "p", "version": 1, "role": "source", "kind": "csv"}
    for operation in (each.ok() for each in schema.get_all_operations()):
        admin.put("/api/pipelines/p", json={"text": TEXT})
        admin.put("/api/connections/p", json={"options": {"url": "people.csv"}})
        real["id"] = admin.post("/api/pipelines/p/runs").json()["id"]
        for mode in modes:

            @settings(max_examples=4, phases=[Phase.generate], suppress_health_check=HealthCheck)
            @given(case=operation.as_strategy(generation_mode=mode))
            def check(case):
                for known in False, True:  # made-up names reach little but the 404
                    if known and case.path_parameters:
                        case.path_parameters = {key: real[key] for key in case.path_parameters}
                    elif known:
                        break
                    statuses.add(case.call_and_validate(headers=headers, checks=CHECKS).status_code)

            with suppress(*[Unsatisfiable] * mode.is_negative):  # some take no wrong input
                check()
    assert statuses >= {200, 201, 202, 204, 404, 422}
