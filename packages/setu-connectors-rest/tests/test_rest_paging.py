import json

import pytest

import setu

ROWS = [{"id": n} for n in range(7)]
IDS = list(range(7))
TOKEN = {"type": "token", "param": "after", "next": "$.next"}


def by_token(pages):
    return lambda request: pages[request.query.get("after")]


def page(ids, following=None, **more):
    return {"data": [{"id": n} for n in ids], "next": following, **more}


def numbered(request, first=1):
    start = (int(request.query["page"]) - first) * 3
    return ROWS[start : start + 3]


def from_offset(request):
    start = int(request.query.get("offset", 0))
    return ROWS[start : start + 3], start + 3 if start + 3 < len(ROWS) else None


def linked(request):
    rows, following = from_offset(request)
    return {"data": rows, "links": {"next": following and f"items?offset={following}"}}


def headed(request):
    rows, following = from_offset(request)
    link = f'</items?offset=0>; rel="first", </items?offset={following}>; rel="next"'
    return 200, {"Link": link} if following else {}, rows


STYLES = {
    "page": ({"type": "page"}, numbered),
    "page from zero": ({"type": "page", "start": 0}, lambda r: numbered(r, 0)),
    "offset under a cap": ({"type": "offset", "size": 100}, lambda r: from_offset(r)[0]),
    "token": (
        {"type": "token", "param": "offset", "next": "meta.next"},
        lambda r: {"data": from_offset(r)[0], "meta": {"next": from_offset(r)[1]}},
    ),
    "next link": ({"type": "next_link", "next": "$.links.next"}, linked),
    "link header": ({"type": "link_header"}, headed),
    "link header unasked": (None, headed),
}


@pytest.mark.parametrize("style", STYLES)
def test_each_style_reads_every_page_and_resumes_after_any(api, style):
    paging, api.routes["/items"] = STYLES[style]
    assert api.ids({"paging": paging}) == IDS
    with api.source({"paging": paging}) as source:
        [stream] = source.discover()
        positions = [
            batch.position for batch in source.plugin.read(setu.ReadRequest(stream=stream))
        ]
        for done, position in zip((3, 6, 7), positions, strict=True):
            stored = setu.Position(json.loads(json.dumps(position.value)))
            rest = source.plugin.read(setu.ReadRequest(stream=stream, position=stored))
            assert [n for batch in rest for n in batch.data["id"].to_pylist()] == IDS[done:]


@pytest.mark.parametrize(
    "pages",
    [
        {None: page([1], "a"), "a": page([2], "a")},
        {None: page([1], "a"), "a": page([2], "b"), "b": page([], "a")},
        {None: page([1], "a", more=True), "a": page([2], "b", more=False), "b": page([3])},
        {None: page([1], "a"), "a": page([], "b"), "b": page([2])},
        {None: page([1], "a"), "a": {"next": "b"}, "b": page([2], "")},
        {None: page([1, 2], "a"), "a": None},
        {None: page([1, 2], "a"), "a": {"data": None}},
        {None: page([1, 2], "a"), "a": (204, {}, b"")},
    ],
    ids=["repeat", "cycle", "no more", "empty", "absent", "null", "null records", "no content"],
)
def test_odd_pages_stop_or_go_on_as_they_should(api, pages):
    api.routes["/items"] = by_token(pages)
    assert api.ids({"records": "$.data[*]", "paging": {**TOKEN, "has_more": "$.more"}}) == [1, 2]


@pytest.mark.parametrize(
    ("pages", "message"),
    [
        ([page([1], "a"), page([2], "a", more=True)], "says there is more"),
        ([page([1], "a"), page([1], "a")], "check paging.param"),
        ([page([1], "a"), page([2], "a"), page([3], "a")], "other records each time"),
    ],
)
def test_a_repeated_token_fails_if_records_may_be_left(api, pages, message):
    later = iter(pages[1:])
    api.routes["/items"] = lambda r: next(later) if TOKEN["param"] in r.query else pages[0]
    with pytest.raises(setu.FatalError, match=message):
        api.ids({"records": "$.data", "paging": {**TOKEN, "has_more": "$.more"}})


def test_a_link_to_the_first_page_ends_the_read(api):
    api.routes["/items"] = page([1], "/items")
    assert api.ids({"paging": {"type": "next_link", "next": "$.next"}}) == [1]


def test_a_total_carries_page_numbers_over_an_empty_page(api):
    api.routes["/items"] = lambda r: page({"1": [1], "2": [], "3": [2]}[r.query["page"]], pages=3)
    assert api.ids({"paging": {"type": "page", "total_pages": "$.pages"}}) == [1, 2]


def test_the_last_page_given_again_is_not_repeated(api):
    api.routes["/items"] = lambda request: numbered(request) or ROWS[6:]
    assert api.ids({"paging": {"type": "page"}}) == IDS


@pytest.mark.parametrize(
    ("stream", "route", "message"),
    [
        ({"paging": {"type": "page"}}, ROWS, "same records.*paging.param"),
        (
            {"paging": {"type": "page", "max_pages": 5}},
            lambda request: [{"id": request.query["page"]}],
            "more than 5 pages",
        ),
        ({"paging": {**TOKEN, "has_more": "$.more"}}, page([1], more=True), "paging.next"),
        ({}, page([1], "a"), "more pages, by its field next"),
        ({"records": "$.rows[*]"}, page([1]), "nothing at .*only data, next"),
        ({}, {"users": ROWS, "groups": []}, r"give records: \$.users"),
    ],
)
def test_a_read_that_would_be_endless_or_short_is_an_error(api, stream, route, message):
    api.routes["/items"] = route
    with pytest.raises(setu.SetuError, match=message):
        api.rows(stream)


def test_a_body_is_posted_with_the_paging_fields(api):
    pages = {None: page([1], 7), 7: page([2])}
    api.routes["/items"] = lambda request: pages[json.loads(request.body).get("after")]
    assert api.ids({"body": {"filter": {"open": True}}, "paging": {**TOKEN, "size": 9}}) == [1, 2]
    last = api.requests[-1]
    sent = {"filter": {"open": True}, "limit": 9, "after": 7}
    assert (last.method, last.query, json.loads(last.body)) == ("POST", {}, sent)


FAMILY = {
    "shops": {"paging": TOKEN},
    "orders": {"parent": "shops", "path": "shops/{id}/orders", "paging": TOKEN},
    "items": {"parent": "orders", "params": {"shop": "{shops_id}", "order": "{id}"}},
}


@pytest.fixture
def family(api):
    api.routes |= {
        "/shops": by_token({None: page(["a/b c", "..", "idle"], "x"), "x": page(["z"])}),
        "/shops/a%2Fb%20c/orders": by_token({None: page([1, 2], "y"), "y": page([3])}),
        "/shops/idle/orders": page([]),
        "/shops/z/orders": page([4]),
        "/items": lambda request: [{"id": int(request.query["order"]) * 10}],
    }
    return api


def test_children_carry_their_parents_fields(family):
    rows = family.rows(streams=FAMILY, copy={"streams": ["orders"]})
    assert [tuple(row.values()) for row in rows] == [
        *((n, "a/b c") for n in (1, 2, 3)),
        (4, "z"),
    ]
    assert [(each.row, each.reasons) for each in family.rejects] == [
        ({"id": ".."}, ("a record of shops has no usable id",))
    ]


def test_grandchildren_resume_after_any_page(family):
    with family.source(streams=FAMILY) as source:
        [stream] = source.streams(["items"])
        batches = list(source.plugin.read(setu.ReadRequest(stream=stream)))
        assert [n for batch in batches for n in batch.data["id"].to_pylist()] == [10, 20, 30, 40]
        for done, batch in enumerate(batches, 1):
            stored = setu.Position(json.loads(json.dumps(batch.position.value)))
            rest = source.plugin.read(setu.ReadRequest(stream=stream, position=stored))
            assert [each.data for each in rest] == [each.data for each in batches[done:]]


def test_a_missing_child_is_an_error_unless_declared_empty(family):
    del family.routes["/shops/z/orders"]
    with pytest.raises(setu.FatalError, match="shops/z/orders answered 404"):
        family.rows(streams=FAMILY)
    lenient = FAMILY | {"orders": FAMILY["orders"] | {"empty_statuses": [404]}}
    assert family.ids(streams=lenient) == [10, 20, 30]


def test_a_long_wait_fails_the_run_and_the_same_copy_resumes(api, registry, tmp_path):
    pages = {None: page([1], "a"), "a": page([2], "b"), "b": (429, {"Retry-After": 3600}, {})}
    api.routes["/items"] = by_token(pages)

    def copy(paging=TOKEN):
        out = tmp_path / "out.csv"
        with api.source({"paging": paging}, retries=4) as source, registry.sink(str(out)) as sink:
            return setu.copy(source, sink, setu.Options(commit_seconds=0)), out.read_text()

    with pytest.raises(setu.TransientError, match="429.*3600 s"):
        copy()
    with pytest.raises(setu.FatalError, match="description changed.*--restart"):
        copy(TOKEN | {"size": 5})
    pages["b"] = page([3])
    stats, text = copy()
    assert (stats.rows_read, text) == (1, "id\n1\n2\n3\n")


def test_the_page_size_goes_in_the_parameter_that_is_named(api):
    def sized(request):
        start = int(request.query["offset"])
        return ROWS[start : start + int(request.query["per_page"])]

    api.routes["/items"] = sized
    assert api.ids({"paging": {"type": "offset", "size": 4, "size_param": "per_page"}}) == IDS
