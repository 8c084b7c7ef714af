"""The quarantine in a browser: counts agree on every page, and a user acts on what they chose."""

import time

import pytest
from playwright.sync_api import expect

from testbed.browser import choose, press, visit

pytestmark = [pytest.mark.timeout(300), pytest.mark.slow]
STEPS = "defaults: {mode: upsert, key: id, cursor: id, steps: [validate: {required: [name]}]}"


def write(home, name, named, unnamed):
    rows = sorted([(n, f"name{n}") for n in named] + [(n, "") for n in unnamed])
    lines = "".join(f"{n},{value}\n" for n, value in rows)
    (home / "files" / f"{name}.csv").write_text(f"id,name\n{lines}")


def save(page, name, more=""):
    text = f"source: {name}.csv\ndestination: {name}.db\n{STEPS}\n{more}"
    assert page.request.put(f"/api/pipelines/{name}", data={"text": text}).ok


def run(page, name):
    started = page.request.post(f"/api/pipelines/{name}/runs").json()["id"]
    while page.request.get(f"/api/runs/{started}").json()["status"] in ("queued", "running"):
        time.sleep(0.1)
    return started


def in_quarantine(page, name):
    found = page.request.get(f"/api/rejects?pipeline={name}").json()["items"]
    return [int(each["row"]["id"]) for each in found]


def test_after_a_replay_of_four_of_nine_every_page_says_five(page, home):
    write(home, "nine", [0], range(1, 10))
    save(page, "nine")
    first = run(page, "nine")
    visit(page, f"/rejects?run_id={first}")
    write(home, "nine", range(5), range(5, 10))
    press(page, "Replay")
    expect(page.get_by_text("4 rows landed. 5 rejected again.")).to_be_visible()
    expect(page.get_by_text("name: is required")).to_have_count(5)

    visit(page, f"/runs/{first}")
    expect(page.get_by_role("link", name="In quarantine 5")).to_be_visible()
    said = "9 rows were rejected: 4 landed in a replay, 5 still in quarantine."
    expect(page.get_by_text(said)).to_be_visible()
    visit(page, "/pipelines/nine")
    row = page.get_by_role("row", name=first)
    expect(row.locator("[data-label='In quarantine']")).to_have_text("5")
    visit(page, "/rejects")
    expect(page.get_by_role("row", name="nine").locator("[data-label=Rows]")).to_have_text("5")


def test_a_run_that_fails_on_its_limit_shows_its_rejects_and_a_way_on(page, home, sql):
    write(home, "limit", [0], range(1, 20))
    save(page, "limit", "max_rejects: 3")
    visit(page, f"/runs/{run(page, 'limit')}")
    page.get_by_role("link", name="In quarantine 19").click()
    expect(page.get_by_text("19 rows cannot be replayed")).to_be_visible()
    page.wait_for_function("window.did_handshake")
    write(home, "limit", range(18), [18, 19])
    press(page, "Run again")
    expect(page.locator("header")).to_contain_text("Succeeded")
    assert sql(home / "files" / "limit.db", 'SELECT count(*) FROM "limit"') == [(18,)]
    assert in_quarantine(page, "limit") == [18, 19]


def test_discard_closes_the_rows_chosen_and_none_that_came_since(page, home):
    write(home, "more", [0], range(1, 6))
    save(page, "more")
    run(page, "more")
    visit(page, "/pipelines/more?tab=Quarantine")
    write(home, "more", [0, 6], [*range(1, 6), *range(7, 37)])
    run(page, "more")
    expect(page.get_by_text("now holds 35 rows")).to_be_visible()
    press(page, "Discard")
    page.get_by_role("dialog", name="Discard 5 rows?").get_by_role("button", name="Discard").click()
    expect(page.get_by_text("5 rows discarded.")).to_be_visible()
    assert in_quarantine(page, "more") == list(range(7, 37))

    expect(page.get_by_role("dialog")).to_have_count(0)
    page.get_by_role("checkbox").nth(1).press("Space")
    expect(page.get_by_text("1 row chosen")).to_be_visible()
    page.get_by_role("button", name="Discard").press("Enter")
    page.get_by_role("dialog", name="Discard 1 row?").get_by_role("button", name="Discard").click()
    expect(page.get_by_text("1 row discarded.")).to_be_visible()
    assert in_quarantine(page, "more") == [7, *range(9, 37)]


def test_a_replay_that_needs_a_key_asks_for_one(page, home, sql):
    source = home / "files" / "keyless.csv"
    source.write_text("id,name,pin\n1,a,x\n2,,y\n")
    settings = "{mode: append, sensitive: [pin], steps: [validate: {required: [name]}]}"
    text = f"source: keyless.csv\ndestination: keyless.db\ndefaults: {settings}"
    assert page.request.put("/api/pipelines/keyless", data={"text": text}).ok
    run(page, "keyless")
    source.write_text("id,name,pin\n1,a,x\n2,b,y\n")
    visit(page, "/pipelines/keyless?tab=Quarantine")
    press(page, "Replay")
    press(page, "Replay with a key")
    choose(page, "Key", "id")
    page.get_by_role("heading", name="Replay with a key").click()
    page.get_by_role("dialog").get_by_role("button", name="Replay").click()
    expect(page.get_by_text("1 row landed.")).to_be_visible()
    assert sql(home / "files" / "keyless.db", "SELECT * FROM keyless")[1] == (2, "b", "y")
