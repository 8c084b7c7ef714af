"""What the console says of pipelines and runs, in Chromium against one real `setu serve`."""

import json
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import setu_server.console
from setu_pipelines import Workspace
from setu_pipelines.store import timestamp
from setu_server.governance.alerts.monitor import MissedRunMonitor
from setu_server.store.audit import Actor
from setu_server.store.tables import audit, jobs
from setu_server.worker import queue
from testbed import postgres
from testbed.browser import press, visit

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

TABLE = "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER)", "INSERT INTO t VALUES (1, 1), (2, 2)"
BY_ID = {"t": {"mode": "upsert", "cursor": "id"}}


@pytest.fixture(scope="module")
def served(home, link):
    with Workspace(home) as workspace:
        yield workspace


@pytest.fixture(scope="module")
def shop():
    """A server of its own, which may go down."""
    with postgres.serve() as server:
        yield server


@pytest.fixture
def save(page, home, sql):
    """Saves a pipeline from NAME.db, which has the table t if `filled`."""

    def saving(name, filled=True, **keys):
        sql(home / "files" / f"{name}.db", *TABLE if filled else ["CREATE TABLE other (a)"])
        ends = {"source": f"{name}.db", "destination": f"{name}-out.db", "streams": BY_ID}
        reply = page.request.put(f"/api/pipelines/{name}", data={"text": json.dumps(ends | keys)})
        assert reply.ok, reply.text()

    return saving


def connect(page, name, url):
    assert page.request.put(f"/api/connections/{name}", data={"options": {"url": url}}).ok


def start(page, name):
    return page.request.post(f"/api/pipelines/{name}/runs").json()["id"]


def state(page):
    return page.locator("header .badge").first


def row(page, name):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=name, exact=True))


def test_open_pages_follow_a_failure_that_a_backfill_does_not_hide(page, context, save, home, sql):
    save("fine")
    save("broken", filled=False, schedule={"cron": "0 0 1 1 *"})
    alerts = context.new_page()
    visit(alerts, "/alerts")
    visit(page, "/")
    expect(row(page, "broken")).to_contain_text("Never run")
    start(page, "fine")
    start(page, "broken")
    expect(row(page, "broken")).to_contain_text("Failing")
    expect(row(page, "fine")).to_contain_text("Healthy")
    expect(row(alerts, "broken")).to_contain_text("FailingFailure")
    alerts.close()

    sql(home / "files" / "broken.db", *TABLE)
    visit(page, "/pipelines/broken")
    press(page, "More actions")
    page.get_by_text("Backfill", exact=True).click()
    for label, value in ("Start *", "2024-01-01"), ("End *", "2024-02-01"), ("Window *", "7d"):
        page.get_by_label(label).fill(value)
    press(page, "Start")
    expect(page.get_by_role("dialog")).to_contain_text("give the range and the window in numbers")
    for label, value in ("Start *", "1"), ("End *", "7"), ("Window *", "3"):
        page.get_by_label(label).fill(value)
    press(page, "Start")
    expect(row(page, "Window 1")).to_contain_text("Succeeded2 rows")
    expect(row(page, "Window 2")).to_contain_text("SucceededNo rows")
    page.get_by_role("link", name="Window 1").click()
    expect(page.locator(".graph")).to_contain_text("Destinationt2 rows")

    visit(page, "/")
    page.locator("a.card", has_text="Need attention").click()
    page.wait_for_url("**/?health=attention")
    expect(row(page, "broken")).to_contain_text("Failing")
    expect(row(page, "fine")).to_have_count(0)


def test_a_tripped_breaker_shows_through_a_good_run_and_is_reset_there(page, save, home, sql):
    visit(page, "/schedules")
    save("tripping", filled=False, schedule={"every": "1s", "breaker": 1, "overlap": "skip"})
    expect(row(page, "tripping")).to_contain_text("Stopped")
    sql(home / "files" / "tripping.db", *TABLE)
    visit(page, f"/runs/{start(page, 'tripping')}")
    expect(state(page)).to_have_text("Succeeded")
    expect(page.get_by_text("Its schedule is stopped")).to_be_visible()
    page.request.post("/api/schedules/tripping/pause")
    visit(page, "/pipelines/tripping")
    expect(state(page)).to_have_text("Stopped")
    press(page, "Reset breaker")
    expect(state(page)).to_have_text("Paused")


def test_a_failure_offers_the_setting_that_it_advises(page, save, home, sql):
    sql(home / "files" / "filled-out.db", *TABLE)
    save("filled", streams={"t": {}})
    visit(page, f"/runs/{start(page, 'filled')}")
    expect(page.get_by_role("alert")).to_contain_text("Mode: append")
    expect(page.get_by_role("link", name="Set Mode")).to_have_attribute(
        "href", "/edit/filled?setting=mode"
    )

    save("recursored")
    visit(page, f"/runs/{start(page, 'recursored')}")
    expect(state(page)).to_have_text("Succeeded")
    text = page.request.get("/api/pipelines/recursored").json()["text"].replace('"id"', '"n"')
    assert page.request.put("/api/pipelines/recursored", data={"text": text, "base": 1}).ok
    start(page, "recursored")
    visit(page, "/pipelines/recursored")
    expect(state(page)).to_have_text("Failing")
    expect(page.locator("main")).not_to_contain_text("--full-refresh")
    page.get_by_role("link", name="Run with Full refresh").click()
    page.wait_for_url("**?run=full_refresh")
    page.wait_for_function("window.did_handshake")
    page.get_by_role("dialog").get_by_role("button", name="Run", exact=True).click()
    page.wait_for_url("**/runs/*")
    expect(state(page)).to_have_text("Succeeded")


def test_a_page_that_can_no_longer_follow_says_so(page, context, link):
    token = page.request.post("/api/tokens", data={"name": "brief"}).json()["token"]
    headers = {"Authorization": f"Bearer {token}"}
    other = context.browser.new_context(extra_http_headers=headers)
    visit(theirs := other.new_page(), f"http://{urlsplit(link).netloc}/alerts")
    assert page.request.delete("/api/tokens/brief").ok
    expect(theirs.get_by_text("This page is out of date: you are signed out")).to_be_visible()
    other.close()


def test_a_pipeline_whose_connection_is_removed_needs_attention(page, save):
    save("orphan")
    connect(page, "short-lived", "orphan.db")
    text = json.dumps({"source": "short-lived", "destination": "orphan-out.db"})
    assert page.request.put("/api/pipelines/orphan", data={"text": text, "base": 1}).ok
    visit(page, "/pipelines/orphan")
    assert page.request.delete("/api/connections/short-lived").ok
    expect(state(page)).to_have_text("Warning")
    expect(page.get_by_text("Its connection short-lived was removed.")).to_be_visible()


def test_a_failure_on_a_line_of_the_document_offers_the_builder(page, save):
    save("misnamed", filled=False)
    visit(page, f"/runs/{start(page, 'misnamed')}")
    expect(page.get_by_role("link", name="Edit the pipeline")).to_have_attribute(
        "href", "/edit/misnamed"
    )


def test_a_fault_in_a_page_shows_no_python_error(page, save, served):
    save("damaged")
    id = start(page, "damaged")
    visit(page, f"/runs/{id}")
    expect(state(page)).to_have_text("Succeeded")
    served.database.change(jobs.update().where(jobs.c.id == id).values(result={"windows": 1}))
    visit(page, f"/runs/{id}")
    expect(page.get_by_text("The server failed; its log has the cause")).to_be_visible()
    assert "KeyError" not in page.content()


def test_versions_are_sorted(page, save):
    save("twice")
    text = page.request.get("/api/pipelines/twice").json()["text"].replace("upsert", "append")
    assert page.request.put("/api/pipelines/twice", data={"text": text, "base": 1}).ok
    visit(page, "/pipelines/twice?tab=Versions")
    expect(page.locator(".card h2")).to_have_text(["Version 2", "Version 1"])
    press(page, "Oldest first")
    expect(page.locator(".card h2")).to_have_text(["Version 1", "Version 2"])


def test_a_stale_pipeline_needs_attention(page, save, served):
    save("stale", alerts={"staleness": "1s"})
    visit(page, f"/runs/{start(page, 'stale')}")
    expect(state(page)).to_have_text("Succeeded")
    MissedRunMonitor()(served, datetime.now(UTC) + timedelta(seconds=2))
    visit(page, "/?health=attention")
    expect(row(page, "stale")).to_contain_text("Warning")


def test_a_replay_leaves_a_failed_pipeline_failing(page, save, home, sql):
    steps = [{"validate": {"checks": ["n > 1"]}}]
    save("replayed", streams={"t": BY_ID["t"] | {"steps": steps}})
    visit(page, f"/runs/{start(page, 'replayed')}")
    expect(state(page)).to_have_text("Succeeded")
    source = home / "files" / "replayed.db"
    sql(source, "ALTER TABLE t RENAME TO away")
    visit(page, f"/runs/{start(page, 'replayed')}")
    expect(state(page)).to_have_text("Failed")
    sql(source, "ALTER TABLE away RENAME TO t", "UPDATE t SET n = 5")
    visit(page, "/pipelines/replayed?tab=Quarantine")
    press(page, "Replay")
    expect(page.get_by_text("No rows in quarantine")).to_be_visible()
    visit(page, "/?health=failing")
    expect(row(page, "replayed")).to_contain_text("Failing")


def test_a_backfill_that_would_append_rows_twice_is_refused(page, save, home, sql):
    save("appending", streams={"t": {"mode": "append", "cursor": "id"}})
    visit(page, f"/runs/{start(page, 'appending')}")
    expect(state(page)).to_have_text("Succeeded")
    visit(page, "/pipelines/appending")
    press(page, "More actions")
    page.get_by_text("Backfill", exact=True).click()
    for label, value in ("Start *", "1"), ("End *", "2"), ("Window *", "1"):
        page.get_by_label(label).fill(value)
    press(page, "Start")
    expect(page.get_by_text("set “Allow repeats” to append them")).to_be_visible()
    assert sql(home / "files" / "appending-out.db", "SELECT count(*) FROM t") == [(2,)]


def test_a_run_that_retries_says_so_everywhere_and_is_tried_now(page, save, shop, served, sql):
    sql(shop.url, *TABLE)
    connect(page, "shop", shop.url)
    save("waiting", source="shop", streams={"t": {}}, retries=0)
    shop.crash()
    id = start(page, "waiting")
    visit(page, f"/runs/{id}")
    expect(state(page)).to_have_text("Retrying")
    later = timestamp(datetime.now(UTC) + timedelta(days=400))
    put_off = jobs.update().where(jobs.c.id == id, jobs.c.status == "queued")
    while not served.database.change(put_off.values(not_before=later)):
        page.wait_for_timeout(50)
    for path in "/", "/runs":
        visit(page, path)
        expect(row(page, "waiting")).to_contain_text("Retrying")
    visit(page, "/pipelines/waiting")
    expect(page.get_by_role("status").filter(has_text="Next try")).to_contain_text(later[:4])
    shop.start()
    press(page, "Retry now")
    expect(state(page)).to_have_text("Healthy")
    visit(page, f"/runs/{id}")
    page.get_by_role("row").filter(has_text="Succeeded").get_by_role("link").click()
    expect(page.get_by_role("row").filter(has_text="Server")).to_contain_text("Alive")


def test_a_replica_that_loses_its_source_is_retrying_with_its_lag(page, save, shop, served, sql):
    sql(shop.url, "CREATE TABLE live (id int PRIMARY KEY)", "INSERT INTO live VALUES (1)")
    connect(page, "primary", shop.url)
    save("replica", source="primary", streams={"live": {}}, replication="cdc")
    job = queue.enqueue(served, "replica", Actor("test"), follow=True)
    visit(page, "/pipelines/replica")
    expect(page.locator("header")).to_contain_text(re.compile(r"HealthyRunning\d+ s behind"))
    shop.crash()
    expect(page.locator("header")).to_contain_text(re.compile(r"Retrying[1-9]\d* s behind"))
    expect(page.get_by_role("status").filter(has_text="retrying")).to_contain_text("connect")
    shop.start()
    expect(page.locator("header")).to_contain_text("HealthyRunning", timeout=120_000)
    assert page.request.post(f"/api/runs/{job.id}/cancel").ok


def test_the_counts_of_a_table_without_a_key_move(page, save, home, sql):
    rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 9999)"
    sql(home / "files" / "keyless.db", f"CREATE VIEW v AS {rows} SELECT i FROM n")
    save("keyless", streams={"v": {}}, max_rows_per_second=10)
    visit(page, f"/runs/{start(page, 'keyless')}")
    expect(page.locator(".card", has_text="Rows read")).to_have_text(re.compile(r"read[2-9]\d+$"))
    press(page, "Cancel")
    expect(state(page)).to_have_text("Cancelled")


def test_a_run_of_many_streams_lists_them_with_a_filter(page, save, home, sql):
    sql(home / "files" / "many.db", *(f"CREATE TABLE t{n} AS SELECT 1 AS a" for n in range(21)))
    save("many", streams={"*": {}})
    visit(page, f"/runs/{start(page, 'many')}")
    expect(state(page)).to_have_text("Succeeded", timeout=120_000)
    streams = page.locator("section", has_text="All streams")
    streams.get_by_label("Filter").fill("t20")
    expect(streams.locator("tbody tr")).to_have_text(["t20Succeeded10"])


def test_lineage_names_a_reference_and_ends_a_long_name_with_an_ellipsis(page, save, home, sql):
    long = "a_word_that_is_far_too_long_for_the_screen_of_any_phone"
    sql(home / "files" / "looking.db", f"CREATE TABLE words (n INTEGER, {long} TEXT)")
    lookup = {"source": "looking.db", "stream": "words", "key": ["n"]}
    save("looking", streams={"t": {"steps": [{"lookup": lookup}]}})
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, "/pipelines/looking?tab=Lineage")
    name = page.get_by_text(f"words.{long}", exact=True)
    expect(name).to_have_css("text-overflow", "ellipsis")
    assert name.evaluate("e => e.scrollWidth > e.clientWidth")


def test_every_page_fits_a_phone(page, save):
    name = "a pipeline with a name that takes more than one line"
    save(name, description="It has much to say. " * 20, schedule={"cron": "0 0 1 1 *"})
    visit(page, run := f"/runs/{start(page, name)}")
    expect(state(page)).to_have_text("Succeeded")
    page.set_viewport_size({"width": 390, "height": 800})
    plain = [each.path for each in setu_server.console._PAGES if "{" not in each.path]
    for path in run, f"/edit/{name}", *plain, f"/pipelines/{name}":
        visit(page, path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
    assert page.locator("h1").bounding_box()["width"] > 300
    visit(page, "/")
    badge = row(page, name).get_by_text("Healthy").bounding_box()
    assert badge["x"] + badge["width"] < 390
    expect(page.get_by_role("link", name="Schedules")).to_be_hidden()
    press(page, "Menu")
    page.get_by_role("link", name="Schedules").click()
    page.wait_for_url("**/schedules")


def test_a_list_is_filtered_sorted_and_followed_with_the_keyboard_alone(page, save):
    for name in "keys-a", "keys-b":
        save(name)
    visit(page, "/")
    names = page.locator("tbody a.strong")
    page.keyboard.press("/")
    page.keyboard.type("keys-")
    expect(names).to_have_text(["keys-a", "keys-b"])
    by_name = page.get_by_role("button", name="Sort by Pipeline")
    for _ in range(2):  # past the filter's own button, if that takes the focus
        if not by_name.evaluate("e => e === document.activeElement"):
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("th[aria-sort=ascending]")).to_have_text("Pipeline")
    expect(by_name).to_be_focused()
    page.keyboard.press("Enter")
    expect(names).to_have_text(["keys-b", "keys-a"])
    expect(by_name).to_be_focused()
    for _ in range(page.locator("th").count()):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.wait_for_url("**/pipelines/keys-b")
    page.wait_for_function("window.did_handshake")
    page.get_by_role("button", name="More actions").press("Enter")
    expect(page.locator(".q-menu:focus-within")).to_be_visible()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog", name="Run keys-b")).to_be_visible()


def test_times_are_in_the_browsers_zone_on_both_sides_of_a_change_of_clocks(context, link, served):
    for at in "2024-10-27T00:30:00+00:00", "2024-10-27T01:30:00+00:00", "2024-10-27T02:30:00+00:00":
        entry = {"actor": "clocks", "action": "a.b", "subject": "", "reason": "", "details": {}}
        served.database.change(audit.insert().values(at=at, **entry))
    berlin = context.browser.new_context(
        base_url=f"http://{urlsplit(link).netloc}",
        storage_state=context.storage_state(),
        timezone_id="Europe/Berlin",
        locale="en-GB",
    )
    visit(page := berlin.new_page(), "/audit")
    page.get_by_label("Filter").fill("clocks")
    times = page.locator("tbody time")
    expect(times).to_have_text([f"27 Oct 2024, {hour}:30" for hour in (3, 2, 2)])
    assert [each.get_attribute("title").split()[-1] for each in times.all()] == [
        "CET",
        "CET",
        "CEST",
    ]
    berlin.close()
