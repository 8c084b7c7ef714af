import json
from pathlib import Path

import duckdb
import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from setu_pipelines.documents.parser import parse
from setu_pipelines.references import expand_in_sql, expand_references

EXAMPLES = Path(__file__).parents[3] / "examples"
HEAD = "source: sqlite:///in.db\ndestination: sqlite:///out.db\n"


def test_every_problem_is_told_at_once_with_its_line(cli, items, write, folder):
    write(
        "p.yaml",
        HEAD
        + """paralel: 2
streams:
  items:
    cursor: versio
    steps:
      - filtr: {where: id > 1}
      - compute:
          columns:
            fine: id + 1
            twice: amont * 2
      - validate: {required: [twice]}
      - filter: {where: id >}
      - limit: {row: 1}
  itms: {}
""",
    )
    problems = cli("validate p.yaml --json", code=2).json["problems"]
    told = {}
    for each in problems:
        told[each["line"]] = told.get(each["line"], "") + each["message"]
    assert sorted(told) == [3, 6, 8, 12, 14, 15, 16]
    nearest = {3: "parallel", 6: "version", 8: "filter", 12: "amount", 15: "rows", 16: "items"}
    for line, name in nearest.items():
        assert f"'{name}'" in told[line]
    assert "p.yaml, line 12" in cli("run p.yaml", code=2).stderr
    assert not (folder / "out.db").exists()


def test_what_only_the_planner_finds_has_a_line_too(cli, items, write):
    write("p.yaml", HEAD + "streams:\n  items:\n    mode: merge\n    cursor: version\n")
    assert "line 6" in cli("validate p.yaml", code=2).stderr
    cli("validate p.yaml --offline")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a pipeline"),
        ("source: [a\n", "line 2"),
        (HEAD + "source: b.csv\n", "given twice"),
        (HEAD + "mode: append\n", "belongs under defaults"),
        (HEAD + "defaults: {steps: [filter: id > 1]}\n", "mapping of options"),
        (HEAD + "streams: [{items: {}}]\n", "no dashes"),
        (HEAD + "enabled: false\n", "disabled"),
        (HEAD + "prefix: ${NOT_SET}\n", "--param NOT_SET=VALUE"),
        ("source: sqlite:///in.db\n", "no destination"),
        ("destination: a.csv\n", "no source"),
        ("a: !!python/object:x {}\n", "tags are not supported"),
        ("a: " + "[" * 500, "levels deep"),
        ("a: " + "x" * 2**20, "larger than 1 MB"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "aliases expanded",
        ),
    ],
    ids=lambda value: value[-24:],
)
def test_a_wrong_document_is_refused_with_the_cause(cli, items, write, text, cause):
    write("p.yaml", text)
    assert cause in cli("run p.yaml", code=2).stderr


def test_json_with_tabs_and_a_byte_order_mark_runs_from_another_folder(cli, folder, sql):
    (folder / "sub").mkdir()
    (folder / "sub/a.csv").write_text("id\n1\n")
    document = json.dumps({"source": "a.csv", "destination": "sqlite:///out.db"}, indent="\t")
    (folder / "sub/p.json").write_text(document, encoding="utf-8-sig", newline="\r\n")
    cli("run sub/p.json")
    assert sql("sub/out.db", "SELECT id FROM a") == [(1,)]


def test_a_key_left_blank_and_a_capitalised_mode_are_taken(cli, items, write):
    write("p.yaml", HEAD + "description:\nstreams:\ndefaults: {mode: Upsert}\n")
    assert cli("run p.yaml --json").json["streams"][0]["mode"] == "upsert"


def test_a_parameter_stays_a_value_and_a_misspelt_one_is_refused(cli, write, sql):
    write("a.csv", "id,name\n1,x\n2,x' or '1'='1\n")
    write(
        "p.yaml", "source: a.csv\ndestination: sqlite:///out.db\ndefaults:\n  where: name = ${WHO}"
    )
    cli("""run p.yaml --param "WHO=x' or '1'='1" """)
    assert sql("out.db", "SELECT id FROM a") == [(2,)]
    assert "did you mean 'WHO'" in cli("run p.yaml --param WHOM=x", code=2).stderr


@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])))
def test_any_text_comes_out_of_sql_as_it_went_in(value):
    query = expand_in_sql("SELECT '<${A}>' -- ${B}", {"A": value}.__getitem__)
    assert duckdb.execute(query).fetchone() == (f"<{value}>",)


def test_a_password_is_encoded_inside_a_url():
    assert expand_references("x://u:${P}@h/${P}", lambda name: "a@b") == "x://u:a%40b@h/a@b"


@given(st.dictionaries(st.text().filter(lambda key: key != "<<"), st.text() | st.integers()))
def test_json_is_read_unchanged(value):
    assert parse(json.dumps(value), "a")[0] == value


def test_yaml_changes_no_value():
    values = parse("[007, 1.10, no, 12:30, 2025-01-01, 1.5, 12]", "a")[0]
    assert values == ["007", "1.10", "no", "12:30", "2025-01-01", 1.5, 12]


def test_preview_shows_each_step_and_writes_nothing(cli, checked, folder):
    checked()
    [stream] = cli("preview p.yaml --stream items --json").json["streams"]
    seen = [(each["stage"], len(each["rows"]), len(each["rejects"])) for each in stream["stages"]]
    assert seen == [("read", 10, 0), ("validate", 9, 1)]
    assert "items after validate: 9 rows, 1 rejected" in cli("preview p.yaml").stdout
    assert sorted(each.name for each in folder.iterdir()) == ["in.db", "p.yaml"]


def test_the_schema_takes_the_examples_and_refuses_mistakes(cli):
    schema = json.loads(cli("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for path in EXAMPLES.glob("*.yaml"):
        validator.validate(parse(path.read_text(), path.name)[0])
    validator.validate({"source": {"kind": "csv", "path": "a"}, "parallel": "${N}"})
    for wrong in (
        "{source: {kind: csv, path: a, delimitr: x}}",
        "{source: a, defaults: {steps: [filter: {wher: x}]}}",
        "{source: a, streams: {a: {mode: upsrt}}}",
    ):
        assert not validator.is_valid(yaml.safe_load(wrong))
