import re

import pytest

from setu_server.console.remedies import help_text
from setu_server.console.widgets import sentence


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("t has rows; give --mode append or upsert", "t has rows; set “Mode: append” or upsert"),
        ("it is gone; add --full-refresh", "It is gone; set “Full refresh”"),
        ("it is taken; choose another with --to", "It is taken; choose another with “Target”"),
        ("no zone; add --source-option zone=utc", "No zone; set “Zone: utc” of the source"),
        ("set aside; see `setu rejects list --run 1`", "Set aside; see the Quarantine page"),
        (
            "there is none; save one with `setu notifiers add N`",
            "There is none; save one on the Settings page",
        ),
        ("it is written; give --finish again", "It is written; press “Finish” again"),
        (
            "no steps: give --type TABLE.COLUMN=TYPE and --restart",
            "No steps: set “Migrate: Types” and “Restart”",
        ),
        ("too deep; give --max-depth 3", "Too deep; set “Max depth: 3”"),
        (
            "mend it with `setu verify --repair`",
            "Mend it with “Repair” on the Verify page",
        ),
        ("taken; `setu agents revoke` it first", "taken; revoke it first"),
        ("restart the server with --log-bin", "Restart the server with --log-bin"),
    ],
)
def test_the_console_names_fields_and_pages(message, shown):
    assert sentence(message) == shown


def _descriptions(value):
    if isinstance(value, dict):
        for key, each in value.items():
            is_one = key == "description" and isinstance(each, str)
            yield from [each] if is_one else _descriptions(each)
    elif isinstance(value, list):
        for each in value:
            yield from _descriptions(each)


def test_no_field_is_explained_by_a_flag_or_a_command(operator):
    forms = [operator.get(f"/api/{path}").json() for path in ("schema", "plugins?limit=500")]
    shown = [help_text(each) for each in _descriptions(forms)]
    assert len(shown) > 100
    taps_own = "--properties"
    assert not [e for e in shown if re.search(r"setu [a-z]|\s--[a-z]", e) and taps_own not in e]


def test_an_error_reply_has_its_remedy_as_data(operator, files):
    (files / "people.csv").write_text("id\n1\n")
    text = "source: people.csv\ndestination: out.db\ndefaults: {mode: upsert}"
    error = operator.post("/api/validate", json={"text": text}).json()["error"]
    assert {"place": "stream", "key": "key", "value": None, "flag": "--key"} in error["remedies"]


def test_a_wrong_step_names_no_class(operator):
    steps = "[{mask: {columns: {name: [1]}}}]"
    text = f"source: people.csv\ndestination: out.db\ndefaults: {{steps: {steps}}}"
    error = operator.post("/api/validate", json={"text": text}).json()["error"]
    assert "give a mapping of options" in error["message"]
