import ast
import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from setu_pipelines.cli.group import main
from setu_pipelines.documents.model import Document, StreamSettings
from setu_pipelines.remedies import Remedy, remedies_in, with_document_keys

PACKAGES = Path(__file__).parents[2]
FOREIGN = re.compile(
    r"--(binlog|log-|performance-schema|repl|catalog|properties|discover|config|state)"
)
"""Flags of database servers and taps."""


@pytest.mark.parametrize(
    ("message", "worded"),
    [
        ("t has rows; give --mode append, overwrite", "t has rows; give `mode: append`, overwrite"),
        (
            "x; give --key and --allow-empty, or not",
            "x; give `key` and `allow_empty: true`, or not",
        ),
        ("x; leave it out with --stream '!a b'", "x; leave it out with `streams: '!a b'`"),
        ("x; copy it without --cdc", "x; copy it without `replication: cdc`"),
        ("x (--source-option paging.type=none)", "x (`paging.type: none` under `source`)"),
        ("--follow needs --cursor", "--follow needs `cursor`"),
        ("3 rows pass --max-rejects 2% (why)", None),
        ("x; add --full-refresh tables", None),
        ("x; use `setu state set --watermark 1 --stream a`", None),
        ("no column '--key'; restart it with --log-bin or --key-file", None),
        ("the tap failed\n  usage: tap --mode append", None),
    ],
)
def test_a_document_s_user_is_given_keys(message, worded):
    assert with_document_keys(message, ["--max-rejects"]) == (worded or message)


def test_only_the_next_step_holds_remedies():
    message = "--cdc failed; add --full-refresh, or --destination-option checkpoints=local"
    assert remedies_in(message) == [
        Remedy("run", "full_refresh", "true", "--full-refresh"),
        Remedy("destination", "checkpoints", "local", "--destination-option"),
    ]


def test_run_names_the_key_and_copy_the_flag(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text("id\n1\n")
    Path("p.yaml").write_text("source: t.csv\ndestination: sqlite:///out.db")
    copy = ["copy", "t.csv", "sqlite:///out.db"]
    assert CliRunner().invoke(main, copy).exit_code == 0
    assert "give --mode append" in CliRunner().invoke(main, copy).stderr
    result = CliRunner().invoke(main, ["run", "p.yaml", "--json"])
    assert "give `mode: append`" in result.stderr
    assert "--mode" not in result.stderr
    assert [each["key"] for each in json.loads(result.stdout)["remedies"]] == ["mode"]


def test_every_flag_in_a_message_of_the_core_or_a_plugin_is_a_key_or_a_run_s_option():
    keys, flags = {*Document.model_fields, *StreamSettings.model_fields}, set()
    for pattern in "setu-core", "setu-connectors-*", "setu-operators":
        for file in PACKAGES.glob(f"{pattern}/src/**/*.py"):
            texts = (
                n.value for n in ast.walk(ast.parse(file.read_text())) if type(n) is ast.Constant
            )
            for text in (each for each in texts if isinstance(each, str) and "--" in each):
                flags.update(
                    re.findall(r"(?<![^\s(])--[a-z][a-z-]+", re.sub(r"`.*?(`|$)", "", text))
                )
    assert len(flags) > 20
    for flag in sorted(flags - {"--watermark"}):
        if not FOREIGN.match(flag):
            [remedy] = remedies_in(f"cause; give {flag}")
            assert remedy.place not in ("pipeline", "stream") or remedy.key in keys, flag
