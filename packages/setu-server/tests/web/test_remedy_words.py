import pytest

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
            "There is none; save one in Settings",
        ),
    ],
)
def test_the_console_names_fields_and_pages(message, shown):
    assert sentence(message) == shown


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
