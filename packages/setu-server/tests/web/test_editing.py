"""Changing a document's text, and merging two edits of it."""

import json
from copy import deepcopy
from random import Random

import pytest

from setu_server.editing.merge import merge
from setu_server.editing.rewrite import data_of, rewrite

TEXT = """\
# The shop's tables.
source: shop   # read only
destination: 'warehouse'

streams:
  # The big one.
  orders:
    key: [id]  # not the number
    steps:
    # Auditors want these.
    - validate:
        required:
        - email  # for receipts
        checks: [total > 0]
        # ranges: {total: {min: 1}}

    # Marketing may not see it.
    - mask: {columns: {email: hash}}  # stable
    - filter:
        where: |
          note <> '# no comment'
  users: {}  # all of them
  items:
# The end.
"""


def edited(change, text=TEXT):
    data = data_of(text)
    change(data)
    written = rewrite(text, data)
    assert json.dumps(data_of(written), sort_keys=True) == json.dumps(data, sort_keys=True)
    return written


def steps(data):
    return data["streams"]["orders"]["steps"]


def setting(*where, to):
    def change(data):
        for key in where[:-1]:
            data = data[key]
        data[where[-1]] = to

    return change


STEPS = "streams", "orders", "steps"


@pytest.mark.parametrize(
    ("change", "old", "new"),
    [
        (setting("source", to="007"), "shop   #", "'007'   #"),
        (setting("streams", "orders", "key", to=["a", "b"]), "[id]", "[a, b]"),
        (setting(*STEPS, 1, "mask", "columns", "email", to="redact"), "hash", "redact"),
        (lambda d: steps(d)[0]["validate"].pop("checks"), "        checks: [total > 0]\n", ""),
        (
            setting(*STEPS, 0, "validate", "required", to=["email", "id"]),
            "receipts\n",
            "receipts\n        - id\n",
        ),
        (
            setting("streams", "users", to={"mode": "merge"}),
            "users: {}  # all of them\n",
            "users:  # all of them\n    mode: merge\n",
        ),
        (setting("streams", "items", to={"limit": 1}), "items:\n", "items:\n    limit: 1\n"),
        (setting("prefix", to="raw_"), "items:\n", "items:\nprefix: raw_\n"),
    ],
)
def test_a_change_touches_only_its_own_lines(change, old, new):
    assert edited(change) == TEXT.replace(old, new)


def test_a_step_takes_its_comments_with_it():
    mask = "\n    # Marketing may not see it.\n    - mask: {columns: {email: hash}}  # stable\n"
    without = TEXT.replace(mask, "")
    assert edited(lambda data: steps(data).pop(1)) == without
    moved = edited(lambda data: steps(data).insert(0, steps(data).pop(1)))
    assert moved == without.replace("steps:\n", f"steps:\n{mask}")


@pytest.mark.parametrize(
    "text",
    [
        "# note\nstreams:\n  a: &same {mode: append}\n  b: *same\n",
        "streams:  # note\n  a: &same\n    mode: append\n  b:\n    <<: *same\n",
        "\ufeffstreams:\r\n  a: {mode: append}  # note\r\n  b: {mode: append}",
        "{streams: {a: {mode: append},  # note\n  b: {mode: append}}}",
    ],
)
def test_a_change_to_one_stream_reaches_no_other(text):
    written = edited(setting("streams", "a", "mode", to="merge"), text)
    assert data_of(written)["streams"] == {"a": {"mode": "merge"}, "b": {"mode": "append"}}
    assert "# note" in written


def test_any_value_is_written_so_that_it_reads_back_and_other_comments_stay():
    random = Random(1)
    words = [
        "",
        "a",
        "1",
        "1.10",
        "true",
        "~",
        "a: b",
        "# x",
        " x",
        "a\nb",
        "a\n\n",
        "é😀",
        "*",
        "-",
    ]

    def value(depth=0):
        size, pick = random.randrange(3), random.randrange(4 if depth < 2 else 2)
        if pick == 2:
            return [value(depth + 1) for _ in range(size)]
        if pick == 3:
            return {random.choice(words): value(depth + 1) for _ in range(size)}
        return random.choice(words if pick else [None, True, 0, -3, 2.5])

    def change(data):
        owner = data["streams"]
        while True:
            key = random.choice(list(owner) if isinstance(owner, dict) else range(len(owner)))
            if not (owner[key] and isinstance(owner[key], dict | list) and random.random() < 0.8):
                break
            owner = owner[key]
        owner[key] = value()

    for _ in range(20):
        text = TEXT
        for _ in range(3):
            text = edited(change, text)
            assert text.startswith(TEXT.partition("streams:")[0])
            assert text.endswith("# The end.\n")


def test_edits_to_different_parts_merge_with_their_comments():
    def both(*changes):
        return edited(lambda data: [each(data) for each in changes])

    mine = setting("streams", "users", to={"mode": "merge"}), setting(*STEPS, 2, to={"limit": 1})
    theirs = setting("streams", "items", to={"limit": 1}), setting(*STEPS, 1, to="dedupe")
    text, conflicts = merge(TEXT, f"# Mine.\n{both(*mine)}", f"{both(*theirs)}# Theirs.\n", "mine")
    assert (text, conflicts) == (f"# Mine.\n{both(*mine, *theirs)}# Theirs.\n", [])


@pytest.mark.parametrize(
    ("base", "mine", "theirs", "where"),
    [
        ({"a": {}}, {"a": {"limit": 1}}, {"a": {"limit": 2}}, ["a", "limit"]),
        ({"a": {}, "b": {}}, {"b": {}}, {"a": {"limit": 2}, "b": {}}, ["a"]),
        ({"a": {}, "b": {}}, {"a": {}}, {"b": {}}, []),  # none would mean all
        (*({"a": {"steps": list(each)}} for each in ("xy", "yx", "zy")), ["a", "steps"]),
    ],
)
def test_what_both_changed_is_a_conflict_that_follows_the_chosen_side(base, mine, theirs, where):
    texts = [rewrite("", {"streams": deepcopy(each)}) for each in (base, mine, theirs)]
    for keep, wanted in ("mine", mine), ("theirs", theirs):
        text, [conflict] = merge(*texts, keep)
        assert (data_of(text)["streams"], conflict.where) == (wanted, ["streams", *where])
