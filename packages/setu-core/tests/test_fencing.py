"""`FencedStore` over a dict, with failures and other runs between its steps."""

import json
import re
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest

import setu

STREAM = setu.Stream("t", pa.schema([]))
TOMORROW = datetime.now(UTC) + timedelta(days=1)


@dataclass
class System:
    manifests: dict = field(default_factory=dict)
    rows: list = field(default_factory=list)
    discards: int = 0


class Store(setu.FencedStore):
    """`before` maps a method's name to what happens ahead of its next call."""

    def __init__(self, system):
        super().__init__("memory")
        self.system, self.before = system, {}

    def read_manifest(self, scope):
        content = self.system.manifests.get(scope)
        return content and (content, content)

    def write_manifest(self, scope, content, version):
        self.before.pop("write", lambda: None)()
        if unchanged := self.system.manifests.get(scope) == version:
            self.system.manifests[scope] = content
        return unchanged

    def delete_manifest(self, scope):
        del self.system.manifests[scope]

    def list_manifests(self):
        return list(self.system.manifests)

    def publish(self, scope, intent):
        self.before.pop("publish", lambda: None)()
        self.system.rows += [row for row in intent["rows"] if row not in self.system.rows]
        return intent.get("note")

    def discard(self, scope):
        self.system.discards += 1


@pytest.fixture
def system():
    return System()


def claimed(system):
    store = Store(system)
    token = store.claim(["s"])["s"]
    return store, setu.Target(
        stream=STREAM, mode="append", scope="s", started_at=TOMORROW, token=token
    )


def checkpoint(target, **entries):
    return setu.Checkpoint("s", target.token, entries)


def raising(error):
    def fail():
        raise error("failed")

    return fail


def half_committed(system):
    store, target = claimed(system)
    store.stage(target, checkpoint(target, at=b"0", old=b""), {"files": ["a"]})
    store.before["publish"] = raising(setu.TransientError)
    with pytest.raises(setu.TransientError):
        store.commit(target, checkpoint(target, at=b"1", old=None), {"rows": [1]})
    assert Store(system).load(["s"]) == {"s": {"at": b"0", "old": b""}}
    return store


@pytest.mark.parametrize("by", ["the next run", "a retry"])
def test_a_commit_that_failed_halfway_is_completed(system, by):
    store = half_committed(system)
    store = store if by == "a retry" else claimed(system)[0]
    assert (store.load(["s"]), system.rows) == ({"s": {"at": b"1"}}, [1])
    assert store.manifest("s").staged is None


def test_an_impossible_intent_is_dropped_with_its_checkpoint_but_not_its_staging(system):
    half_committed(system)
    store, discards = Store(system), system.discards
    store.before["publish"] = raising(setu.PublishConflictError)
    store.claim(["s"])
    assert (store.load(["s"]), system.rows) == ({"s": {"at": b"0", "old": b""}}, [])
    assert (store.manifest("s").staged, system.discards) == ({"files": ["a"]}, discards)


def test_a_claim_between_a_commits_read_and_its_write_fences_it(system):
    store, target = claimed(system)
    store.before["write"] = lambda: claimed(system)
    with pytest.raises(setu.FencedError):
        store.commit(target, checkpoint(target, at=b"1"), {"rows": [1]})
    assert (Store(system).load(["s"]), system.rows) == ({}, [])


def test_writers_that_share_a_token_lose_no_entry_and_no_staged_file(system):
    store, target = claimed(system)
    discards, other = system.discards, Store(system)
    store.before["publish"] = lambda: other.commit(
        target, checkpoint(target, second=b"2"), {"rows": [2]}
    )
    store.commit(target, checkpoint(target, first=b"1"), {"rows": [1]})
    assert (store.load(["s"]), system.rows) == ({"s": {"first": b"1", "second": b"2"}}, [1, 2])
    assert system.discards == discards


def test_what_publish_returned_last_is_kept(system):
    store, target = claimed(system)
    store.commit(target, None, {"rows": [], "note": {"version": 7}})
    store.commit(replace(target, token=None), None, {"rows": []})
    assert store.manifest("s").published == {"version": 7}


def test_a_purge_spares_an_unfinished_commit_and_a_scope_claimed_meanwhile(system):
    half_committed(system)
    assert Store(system).purge(TOMORROW, "kept") == 0
    claimed(system)
    (purger := Store(system)).before["write"] = lambda: claimed(system)
    assert (purger.purge(TOMORROW, "kept"), purger.load(["s"])) == (0, {"s": {"at": b"1"}})
    assert (purger.purge(TOMORROW, "kept"), system.manifests) == (1, {})


def test_an_intent_of_version_1_replaces_every_entry(system):
    intent = {"rows": [1], "entries": {"run": "Mg=="}}
    stored = {"version": 1, "token": 1, "entries": {"run": "MQ==", "part/0": ""}, "intent": intent}
    system.manifests["s"] = json.dumps(stored).encode()
    assert (claimed(system)[0].load(["s"]), system.rows) == ({"s": {"run": b"2"}}, [1])


@pytest.mark.parametrize(
    ("content", "message"),
    [(b'{"version":3}', "a newer Setu"), (b"{", "is damaged"), (b"[]", "is damaged")],
)
def test_a_manifest_that_cannot_be_read_is_refused_and_kept(system, content, message):
    system.manifests["s"] = content
    with pytest.raises(setu.FatalError, match=message):
        claimed(system)
    assert system.manifests == {"s": content}


def test_the_documented_sink_passes_the_kit(pytester):
    page = (Path(__file__).parents[3] / "docs/reference/exactly-once-sinks.md").read_text()
    for name, code in re.findall(r"^```python\n# (.*?)\n(.*?)^```", page, re.M | re.S):
        (pytester.path / name).write_text(code)
    result = pytester.runpytest_subprocess("-q", "--tb=short")
    assert result.ret == 0
    assert result.parseoutcomes()["passed"] > 30
