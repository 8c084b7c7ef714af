"""Values, cursors and the description file."""

import datetime as dt
import random
import re
from decimal import Decimal
from pathlib import Path

import pytest

import setu
from setu_conformance.memory import Collector

PAGED = {"paging": {"type": "page"}}


def pages(*contents):
    return lambda request: [*contents, []][int(request.query["page"]) - 1]


def test_numbers_keep_every_digit_in_any_order(api):
    chance = random.Random(1)
    texts = ["1", "0.1", "1e400", "1E-30", "12345678901234567890", "123456789012345678.0123456789"]
    texts += [
        f"{chance.getrandbits(chance.randint(1, 90))}.{chance.getrandbits(20)}" for _ in "123456"
    ]
    for _ in range(5):
        chance.shuffle(texts)
        api.routes["/items"] = pages(*(b'[{"id": %s}]' % text.encode() for text in texts))
        assert list(map(Decimal, api.ids(PAGED))) == list(map(Decimal, texts))


def test_late_and_mixed_fields_are_kept(api, registry, tmp_path):
    first = [{"id": 1, "code": 7, "empty": None}]
    api.routes["/items"] = pages(first, [{"id": 2, "code": "007", "empty": 5, "late": {"a": [1]}}])
    with api.source(PAGED) as source, registry.sink(str(tmp_path / "out.csv")) as sink:
        setu.copy(source, sink, setu.Options())
    expected = 'id,code,empty,late\n1,7,,\n2,007,5,"{""a"":[1]}"\n'
    assert (tmp_path / "out.csv").read_text() == expected


def test_a_record_with_broken_text_is_quarantined(api):
    api.routes["/items"] = rb'[{"id": 1, "a": "\ud83d\ude42"}, {"id": 2, "a": "\ud800"}]'
    assert api.rows() == [{"id": 1, "a": "🙂"}]
    assert [each.row for each in api.rejects] == [{"id": "2", "a": "\\ud800"}]


def test_too_many_fields_are_refused(api):
    api.routes["/items"] = [{str(n): 1} for n in range(5000)]
    with pytest.raises(setu.FatalError, match="4,096 different fields"):
        api.rows()


@pytest.mark.parametrize(
    ("path", "document", "ids"),
    [
        ("$.a.b", {"a": {"b": [{"id": 1}, {"id": 2}]}}, [1, 2]),
        ("$.groups[*].rows", {"groups": [{"rows": [{"id": 1}]}, {"rows": [{"id": 2}]}]}, [1, 2]),
        ("$.data[?@.id > 1]", {"data": [{"id": 1}, {"id": 2}]}, [2]),
        ("$.by_id.*", {"by_id": {"x": {"id": 1}}}, [1]),
        ("$", {"id": 1, "tags": [], "next": "kin"}, [1]),
        ("$.data[*]", {"data": []}, []),
    ],
)
def test_records_are_found_by_jsonpath(api, path, document, ids):
    api.routes["/items"] = document
    assert api.ids({"records": path}) == ids


def test_records_may_be_declared_optional(api):
    api.routes["/items"] = {"count": 0}
    assert api.rows({"records": "$.data", "records_optional": True}) == []


def test_declared_columns_have_their_types(api):
    api.routes["/items"] = [{"day": "2024-02-29", "n": "12", "code": 5}]
    columns = {"day": "date", "n": "int", "code": "text", "never": "bool"}
    expected = {"day": dt.date(2024, 2, 29), "n": 12, "code": "5", "never": None}
    assert api.rows({"columns": columns}) == [expected]


@pytest.mark.parametrize(
    ("value", "settings", "sent"),
    [
        ("2024-01-01T12:00:00.5+02:00", {}, "2024-01-01T09:55:00Z"),
        ("2024-01-01T10:00:00", {"exclusive": True}, "2024-01-01T09:54:59"),
        ("1970-01-01T00:06:00Z", {"format": "unix"}, "60"),
        ("1970-01-01T00:06:00Z", {"format": "unix_ms"}, "60000"),
        ("2024-03-02", {"format": "%d/%m/%Y"}, "01/03/2024"),
        (41, {"exclusive": True}, "40"),
        ("v41", {}, "v41"),
    ],
)
def test_the_watermark_is_sent_and_ties_arrive_once(api, value, settings, sent):
    api.routes["/items"] = rows = [{"id": 1, "at": value}]
    stream = {"key": "id", "params": {"since": "first"}}
    stream["cursor"] = {"column": "at", "param": "since", **settings}
    assert api.ids(stream, {"cursor": "at"}) == [1]
    assert api.requests[-1].query == {"since": "first"}
    rows.append({"id": 2, "at": value})
    assert api.ids(stream, {"cursor": "at"}) == [2]
    assert api.requests[-1].query == {"since": sent}


def read(source):
    with source:
        setu.copy(source, (sink := Collector()).configured(), setu.Options())
    return sink.rows


def test_a_bare_url_is_one_stream(api, registry):
    api.routes["/v1/users"] = lambda request: {"users": [request.query]}
    assert read(registry.source(f"{api.url}/v1/users?team=a+b")) == [{"team": "a b"}]


def test_a_description_sends_values_as_typed(api, registry, tmp_path, monkeypatch):
    monkeypatch.setenv("PIN", "0042")
    api.routes["/v1/items"] = lambda r: [{**r.query, "login": r.headers["Authorization"]}]
    (file := tmp_path / "api.YAML").write_text(
        f"\ufeffurl: {api.url}/v1/\n"
        "auth:\n  type: bearer\n  token: ${PIN}\n"
        "params: {zip: 007, v: 1.10, day: 2024-01-01, land: NO, all: true}\n"
        "streams:\n  items:\n"
    )
    expected = {"zip": "007", "v": "1.10", "day": "2024-01-01", "land": "NO", "all": "true"}
    assert read(registry.source(str(file))) == [expected | {"login": "Bearer 0042"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("auth: [hunter2", "line 2: this is not YAML"),
        ("params:\n  a: ${SETU_NOT_SET}", "line 3: .*SETU_NOT_SET is not set"),
        ("timeout: 1\ntimeout: 2", "line 3: a key is repeated"),
        ("params: &a {b: *a}", "nested too deeply"),
        ("streams: {a: {recrods: x}}", "did you mean 'records'"),
        ("records: '$.['", "not a JSONPath"),
        ("streams: {a: {parent: b, path: '{id}'}}", "no parent 'b'"),
        ("streams: {a: {parent: a, path: '{id}'}}", "leads back"),
        ("streams: {a: {path: '{id}'}}", "needs both a parent"),
        ("streams: {a: {path: 'http://127.0.0.1/a'}}", "relative to url"),
    ],
)
def test_a_wrong_description_names_the_cause(api, registry, tmp_path, text, message):
    (file := tmp_path / "api.yml").write_text(f"url: {api.url}\n{text}")
    with pytest.raises(setu.ConfigError, match=message) as caught:
        registry.source(str(file))
    assert "hunter2" not in str(caught.value)


def test_the_manuals_description_is_valid(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "x")
    manual = (Path(__file__).parents[3] / "docs/connectors/rest.md").read_text()
    (file := tmp_path / "shop.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.S)[1])
    _, config = registry.configure("source", str(file), {})
    assert config.resources()["order_lines"].placeholders == ["id"]


def test_child_tables_cost_no_more_requests_though_a_list_comes_late(api, tmp_path, sql):
    late = {"id": 2, "tags": ["b"], "more": {"lines": [{"n": 1}]}}
    api.routes["/items"] = pages([{"id": 1, "tags": ["a"], "more": {}}], [late], [{"id": 3}])
    api.rows(PAGED)
    asked, api.requests = [each.query for each in api.requests], []
    options = setu.Options(steps=[api.registry.step("unnest")])
    with api.source(PAGED) as source, api.registry.sink(f"sqlite:///{tmp_path}/o.db") as sink:
        setu.copy(source, sink, options)
    assert [each.query for each in api.requests] == asked
    assert sql(tmp_path / "o.db", "SELECT value FROM items__tags ORDER BY 1") == [("a",), ("b",)]
    assert sql(tmp_path / "o.db", "SELECT id FROM items ORDER BY 1") == [(1,), (2,), (3,)]
    assert sql(tmp_path / "o.db", "SELECT n FROM items__more__lines") == [(1,)]
