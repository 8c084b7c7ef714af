"""With no `paging` given: what is followed, what stops the run, and what is only a last page."""

import json
from email.utils import formatdate

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import setu
from setu_rest.client import Reply, retry_after, with_params
from setu_rest.envelope import header_link

NEXT = "/items?p=2"


def page(*ids, **more):
    return {"data": [{"id": str(n)} for n in ids], **more}


FOLLOWED = {
    "odata": ({"@odata.nextLink": NEXT}, "p"),
    "json:api": ({"links": {"self": "/items", "next": NEXT}}, "p"),
    "link object": ({"links": {"next": {"href": NEXT}}}, "p"),
    "hal": ({"_links": {"next": {"href": NEXT}}}, "p"),
    "list of links": (
        {"links": [{"rel": "self", "href": "/"}, {"rel": "next", "href": NEXT}]},
        "p",
    ),
    "fhir": ({"link": [{"relation": "next", "url": NEXT}]}, "p"),
    "hydra": ({"hydra:view": {"hydra:next": NEXT}}, "p"),
    "salesforce": ({"done": False, "totalSize": 2, "nextRecordsUrl": NEXT}, "p"),
    "django": ({"count": 2, "next": NEXT}, "p"),
    "facebook": ({"paging": {"cursors": {"after": "x"}, "next": NEXT}}, "p"),
    "hubspot": ({"paging": {"next": {"after": "x", "link": NEXT}}}, "p"),
    "twilio": ({"meta": {"next_page_url": NEXT}}, "p"),
    "google": ({"nextPageToken": "2"}, "pageToken"),
    "aws": ({"NextToken": "2"}, "NextToken"),
    "slack": ({"response_metadata": {"next_cursor": "2"}}, "cursor"),
    "notion": ({"object": "list", "has_more": True, "next_cursor": "2"}, "start_cursor"),
    "stripe": ({"object": "list", "has_more": True, "url": "/items"}, "starting_after"),
}


@pytest.mark.parametrize("style", FOLLOWED)
def test_a_convention_is_followed_and_resumed(api, style):
    fields, param = FOLLOWED[style]
    api.routes["/items"] = lambda r: page(3) if r.query == {param: "2"} else page(2, **fields)
    with api.source() as source:
        [stream] = source.discover()
        batches = list(source.plugin.read(setu.ReadRequest(stream=stream)))
        assert [batch.data["id"].to_pylist() for batch in batches] == [["2"], ["3"]]
        stored = setu.Position(json.loads(json.dumps(batches[0].position.value)))
        rest = source.plugin.read(setu.ReadRequest(stream=stream, position=stored))
        assert [batch.data for batch in rest] == [batches[1].data]


def test_a_link_beside_nested_records_is_followed(api):
    first = {"d": {"results": [{"id": 1}], "__next": NEXT}}
    api.routes["/items"] = lambda r: {"d": {"results": [{"id": 2}]}} if r.query else first
    assert api.ids({"records": "$.d.results"}) == [1, 2]


def test_a_conventional_token_goes_in_a_posted_body(api):
    pages = {None: page(1, NextToken="t"), "t": page(2)}
    api.routes["/items"] = lambda request: pages[json.loads(request.body).get("NextToken")]
    assert api.ids({"body": {}}) == ["1", "2"]


STOPS = {
    "field next": {"next": "/9j/4AAQ=="},
    "field meta.next_cursor": {"meta": {"next_cursor": "x"}},
    "field pagination.nextPage": {"pagination": {"nextPage": 2}},
    "field pageInfo.hasNextPage": {"pageInfo": {"hasNextPage": True}},
    "field continuationToken": {"continuationToken": "x"},
    "field LastEvaluatedKey.id.S": {"LastEvaluatedKey": {"id": {"S": "x"}}},
    "field IsTruncated": {"IsTruncated": True},
    "field isLast": {"isLast": False},
    "field cursor": {"cursor": "x"},
    "field _scroll_id": {"_scroll_id": "x"},
    "field search_after": {"search_after": [7]},
    "field offset": {"offset": "itr1/rec1"},
    "field total_count": {"total_count": 3},
    "field total.value": {"total": {"value": 3}},
    "field meta.total_pages": {"meta": {"total_pages": 2}},
    "field limit": {"limit": 2, "offset": 0},
    "field comments.next": {"comments": {"data": [], "next": "/comments?p=2"}},
    "field remaining": {"remaining": 3},
    "field additional_data.pagination.more_items_in_collection": {
        "additional_data": {"pagination": {"more_items_in_collection": True}}
    },
    "header x-pagination.HasNext": {"X-Pagination": '{"HasNext": true}'},
    "header sforce-locator": {"Sforce-Locator": "MTAw"},
    "header x-next-page": {"X-Next-Page": "2"},
    "header x-ms-continuation": {"x-ms-continuation": "x"},
    "header x-total-count": {"X-Total-Count": "3"},
    "header content-range": {"Content-Range": "items 0-1/3"},
}


@pytest.mark.parametrize("sign", STOPS)
def test_any_other_continuation_is_named(api, sign):
    headers, fields = (STOPS[sign], {}) if sign.startswith("header") else ({}, STOPS[sign])
    api.routes["/items"] = 200, headers, page(1, 2, **fields)
    with pytest.raises(setu.ConfigError, match=f"has more pages, by its {sign}[; ]"):
        api.rows()
    assert api.ids({"paging": {"type": "none"}}) == ["1", "2"]


LAST_PAGES = {
    "null link": page(1, links={"next": None, "prev": "/items?p=0"}, count=1, limit=1),
    "no more": page(1, pageInfo={"hasNextPage": False, "endCursor": "x"}),
    "totals": page(1, total=1, total_pages=1, per_page=1, offset=0),
    "done": page(1, done=True, queryLocator="x"),
    "sync token": page(1, nextSyncToken="x", **{"@odata.deltaLink": NEXT}),
    "in a record": {"data": [{"id": "1", "next": NEXT, "has_more": True, "total": 9}]},
    "no errors": page(1, errors=[], error="none", ok=True, rate={"remaining": 9}),
    "another's total": page(1, account={"total": 9}),
}


@pytest.mark.parametrize("kind", LAST_PAGES)
def test_a_last_page_ends_the_stream(api, kind):
    api.routes["/items"] = 200, {"X-Nextjs-Cache": "HIT", "X-Next-Page": ""}, LAST_PAGES[kind]
    assert api.ids() == ["1"]


def test_a_total_counts_records_before_a_filter(api):
    api.routes["/items"] = page(1, 2, total=2)
    assert api.ids({"records": "$.data[?@.id == '2']"}) == ["2"]


@pytest.mark.parametrize(
    ("first", "last", "message"),
    [
        ({"next": NEXT, "total": 5}, {"total": 5}, "end after 2 records.*total says 5"),
        ({"next": NEXT}, {"has_more": True}, "by its field has_more"),
        ({"next": NEXT}, {"next": NEXT, "has_more": True}, "by its field has_more"),
        ({"nextPageToken": "t"}, {"nextPageToken": "t"}, "pageToken does not lead"),
    ],
    ids=["capped", "flag", "loop", "token ignored"],
)
def test_pages_that_end_early_fail(api, first, last, message):
    api.routes["/items"] = lambda r: page(2, **last) if r.query else page(1, **first)
    with pytest.raises(setu.SetuError, match=message):
        api.rows()


@pytest.mark.parametrize("totals", [(2, 3), (3, 2)], ids=["added", "removed"])
def test_a_total_may_change_during_the_read(api, totals):
    first, last = page(1, next=NEXT, total=totals[0]), page(2, total=totals[1])
    api.routes["/items"] = lambda request: last if request.query else first
    assert api.ids() == ["1", "2"]


@pytest.mark.parametrize(
    "paging", [{"type": "token", "param": "p", "next": "$.nxt"}, {"type": "link_header"}]
)
def test_paging_that_misses_the_way_on_is_an_error(api, paging):
    api.routes["/items"] = page(1, next="x")
    with pytest.raises(setu.ConfigError, match="by its field next; correct paging"):
        api.rows({"paging": paging})


def linked(*headers):
    pairs = httpx.Headers([("Link", each) for each in headers])
    return header_link(Reply(httpx.URL("http://127.0.0.1/items"), None, pairs))


@pytest.mark.parametrize(
    ("headers", "target"),
    [
        (['</n>; title="page=2"; rel="next"'], "/n"),
        (['</p>; title="a, <b>; rel=next"; rel=prev, </n?a=1,2>;\tREL="Last Next",'], "/n?a=1,2"),
        (["</s.css>; rel=preload; crossorigin", "</n>; rel=next; title*=UTF-8''%c3%a4"], "/n"),
        (["</p>; rel=prev; rel=next"], None),
        (['</c?p=2>; rel=next; anchor="/comments"'], None),
        (["no link at all"], None),
    ],
)
def test_link_headers_are_read_by_rfc_8288(headers, target):
    assert linked(*headers) == target


@given(st.text(' ,;="<>\\relnxt'), st.text("ab=;,&?/", min_size=1))
def test_no_title_or_target_hides_the_next_link(title, target):
    quoted = title.replace("\\", "\\\\").replace('"', '\\"')
    assert linked(f'</p>; title="{quoted}", <{target}>; title="{quoted}"; rel=next') == target


def test_a_broken_link_header_is_not_taken_for_the_end():
    with pytest.raises(setu.FatalError, match="breaks RFC 8288"):
        linked("/items?p=2; rel=next")


def test_a_link_is_requested_as_it_is_spelled(api):
    link = {"Link": '</items?a=1;b=2>; title="page=2"; rel="next"'}
    api.routes["/items"] = lambda r: page(2) if r.query == {"a": "1;b=2"} else (200, link, page(1))
    assert api.ids() == ["1", "2"]
    url = with_params(httpx.URL("http://127.0.0.1/?a=1;b=%7e&key=old"), {"key": "a b"})
    assert url.query == b"a=1;b=%7e&key=a+b"


@pytest.mark.parametrize(
    "refusal",
    [
        (403, {"Retry-After": "0.01"}, {}),
        (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "0.01"}, {}),
        (202, {"Retry-After": "0.01"}, page()),
    ],
    ids=["retry-after", "quota", "not ready"],
)
def test_a_refusal_that_asks_for_a_wait_is_tried_again(api, refusal):
    answers = [refusal]
    api.routes["/items"] = lambda request: answers.pop() if answers else page(1)
    assert api.ids({"empty_statuses": [403]}, retries=1) == ["1"]


def test_a_quota_may_give_its_reset_as_a_time():
    now = 1_700_000_000
    headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(now + 9)}
    assert retry_after(httpx.Headers({**headers, "Date": formatdate(now, usegmt=True)})) == 9


FAILURES = {
    "errors.*too slow": page(1, errors=[{"message": "too slow"}]),
    "error.*bad key": page(success=False, error="bad key"),
    "ok: false": page(ok=False),
    "status.*error": page(status="error"),
    "incomplete_results: true": page(1, incomplete_results=True),
}


@pytest.mark.parametrize("said", FAILURES)
def test_a_failure_with_status_200_is_not_taken_for_the_listing(api, said):
    api.routes["/items"] = FAILURES[said]
    with pytest.raises(setu.FatalError, match=f"failed or left records out .{said}"):
        api.rows()
    assert api.rows({"ignore_errors": True}) == FAILURES[said]["data"]


def test_errors_may_be_the_records(api):
    api.routes["/items"] = {"errors": [{"id": 1, "ok": False}]}
    assert api.ids({"records": "$.errors"}) == [1]


def test_an_array_that_begins_with_its_paging_is_not_taken_for_records(api):
    api.routes["/items"] = [{"page": 1, "pages": 3}, [{"id": 1}]]
    with pytest.raises(setu.ConfigError, match=r"give records: \$\[1\]"):
        api.rows()
    with pytest.raises(setu.ConfigError, match="more pages, by its field 0.pages"):
        api.rows({"records": "$[1]"})
