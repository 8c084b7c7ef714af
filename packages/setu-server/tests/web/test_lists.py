"""The filter and the sort of lists: those read whole, and those that the store pages."""

import pytest

NAMES = ["ada", "Bob", "cy_1", "cyx1", "dee"]


@pytest.fixture
def filled(admin):
    for name in NAMES:
        admin.post("/api/tokens", json={"name": name, "role": "operator"})
    return admin


def every(client, path, field, **query):
    found, after = [], {}
    while True:
        page = client.get(f"/api/{path}", params={"limit": 2, **query, **after}).json()
        found += [each[field] for each in page["items"]]
        if not page["next"]:
            return found
        after = {"after": page["next"]}


def test_a_short_list_is_filtered_and_sorted_across_pages(filled):
    assert every(filled, "tokens", "name", search="OPERATOR", sort="-name") == NAMES[::-1]
    assert every(filled, "tokens", "name", search="oper cy") == ["cy_1", "cyx1"]
    assert every(filled, "tokens", "name", sort="revoked_at") == sorted([*NAMES, "admin"])


def test_a_long_list_is_filtered_and_sorted_across_pages(filled):
    assert every(filled, "audit", "subject", search="ADD y_") == ["cy_1"]
    assert every(filled, "audit", "subject", sort="at") == ["admin", *NAMES]
    assert every(filled, "audit", "subject", sort="-at") == [*NAMES[::-1], "admin"]


@pytest.mark.parametrize("path", ["tokens", "audit"])
def test_an_unknown_field_to_sort_by_is_refused(filled, path):
    refusal = filled.get(f"/api/{path}?sort=nothing")
    assert refusal.status_code == 422
    assert "no 'nothing' to sort by" in refusal.json()["error"]["message"]
