"""Whichever way a document is read, its columns and child tables give it back."""

import json
from dataclasses import replace
from decimal import Decimal as D
from random import Random

import pyarrow as pa
import pytest

import setu

NUMBERS = ["0", "-7", "1.10", "0.000001", str(2**63), "-9223372036854775808", "1e400", "1" * 40]
TEXTS = ['""', '"a b"', '"\\ud83d\\ude00"', '"}],\\"\\\\"', '"é"', '"007"']


def made(random, depth, kinds, path=()):
    """JSON text, with mostly one kind of value in each place."""
    choices = ["object", "list"] * depth + ["number", "text", "bool"]
    kind = kinds.setdefault(path, random.choice(choices))
    if random.random() < 0.1:
        return "null"
    if depth and random.random() < 0.03:
        kind = random.choice(["object", "list"])
    if kind == "object":
        keys = random.sample([f"{key}{depth}" for key in "abc"], random.randrange(4))
        return "{{{}}}".format(
            ", ".join(f'"{k}": {made(random, depth - 1, kinds, (*path, k))}' for k in keys)
        )
    if kind == "list":
        items = (made(random, depth - 1, kinds, (*path, 0)) for _ in range(random.randrange(3)))
        return f"[{','.join(items)}]"
    usual = NUMBERS[:4] if random.random() < 0.98 else NUMBERS
    return random.choice({"number": usual, "text": TEXTS, "bool": ["true", "false"]}[kind])


def flattened(value, name):
    """The row that a value should give, without its NULLs."""
    if isinstance(value, dict):
        pairs = (flattened(each, f"{name}__{key}".lstrip("_")) for key, each in value.items())
        return {name: each for pair in pairs for name, each in pair.items()}
    if isinstance(value, list):
        return {f"{name or 'value'}[]": [flattened(each, "") for each in value]} if value else {}
    return {} if value is None else {name or "value": value}


def found(row, fields):
    def plain(value, field):
        if isinstance(value, list):
            return [found(each, field.type.value_type) for each in value]
        return D(value) if setu.logical_type(field) == "decimal" else value

    return {f.name: plain(row[f.name], f) for f in fields if row[f.name] is not None}


@pytest.mark.parametrize("seed", range(30))
def test_nothing_is_lost_or_changed(registry, seed):
    random, kinds = Random(seed), {(): "object"}
    texts = [made(random, 3, kinds) for _ in range(60)]
    schema = pa.schema([setu.column("v", pa.string(), logical="json")])
    stream, step = setu.Stream("input", schema), registry.step("unnest")
    for start in range(0, len(texts), 10):
        some = texts[start : start + 10]
        while True:
            (operator := step.make()).prepare(stream)
            done = operator.process(pa.record_batch([some], schema))
            if done.shape is None:
                break
            stream = replace(stream, shape=done.shape)
        done.data.validate(full=True)
        expected = [flattened(json.loads(text, parse_float=D), "v") for text in some]
        assert [found(row, done.data.schema) for row in done.data.to_pylist()] == expected


def test_known_documents_are_not_parsed_in_python(registry, monkeypatch):
    data = setu.from_rows([{"v": {"a": [{"p": D("1.5"), "s": "x"}], "none": None, "empty": []}}])
    stream, step = setu.Stream("input", data.schema), registry.step("unnest")
    (first := step.make()).prepare(stream)
    (second := step.make()).prepare(replace(stream, shape=first.process(data).shape))
    monkeypatch.delattr("setu_operators.nested.parsed.parse")
    assert second.process(data).data.to_pylist() == [{"v__a[]": [{"p": D("1.5"), "s": "x"}]}]
