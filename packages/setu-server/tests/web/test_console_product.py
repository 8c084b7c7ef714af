"""What once needed a terminal, in a browser: files, replicas, migrations, settings and verify."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from playwright.sync_api import expect

from testbed.browser import choose, press, visit

pytestmark = [pytest.mark.timeout(300), pytest.mark.slow]
SLOTS = "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"


def until(condition):
    while not condition():
        time.sleep(0.1)


def save(page, name, text):
    assert page.request.put(f"/api/pipelines/{name}", data={"text": text}).ok


def run(page, name):
    path = "/api/runs/" + page.request.post(f"/api/pipelines/{name}/runs").json()["id"]
    until(lambda: page.request.get(path).json()["status"] not in ("queued", "running"))


def agree(page, title, label):
    page.get_by_role("dialog", name=title).get_by_role("button", name=label, exact=True).click()


@pytest.fixture
def shop(page, new_postgres, as_owner, sql, request):
    """Two databases, saved as connections under the names that it gives third and fourth."""
    urls = as_owner(new_postgres(), "REPLICATION"), as_owner(new_postgres())
    sql(urls[0], "CREATE TABLE users (id serial PRIMARY KEY, email text UNIQUE)")
    sql(urls[0], "INSERT INTO users (email) VALUES ('a')")
    names = [f"{request.node.name.split('_')[2]}_{end}" for end in ("old", "new")]
    for name, url in zip(names, urls, strict=True):
        assert page.request.put(f"/api/connections/{name}", data={"options": {"url": url}}).ok
    return *urls, *names


def test_a_file_from_the_users_computer_is_loaded_replaced_and_removed(page, home, sql):
    def pick(rows):
        press(page, "Upload a file")
        file = {"name": "my sales.csv", "mimeType": "text/csv", "buffer": rows}
        page.get_by_label("File", exact=True).set_input_files(file)
        press(page, "Upload")

    visit(page, "/files")
    pick(b"id,note\n1," + b"x" * (3 << 20) + b"\n")
    expect(page.get_by_role("row", name="my sales.csv")).to_contain_text("3 MB")
    expect(page.get_by_role("dialog")).to_have_count(0)
    pick(b"id,note\n1,a\n2,b\n")
    expect(page.get_by_text("There is a file named my sales.csv already.")).to_be_visible()
    press(page, "Replace")
    expect(page.get_by_role("row", name="my sales.csv")).to_contain_text("16 B")

    assert page.request.put("/api/connections/lite", data={"options": {"url": "sales.db"}}).ok
    page.get_by_role("link", name="Load").click()
    page.wait_for_url("**/new?*")
    page.wait_for_function("window.did_handshake")
    choose(page, "Destination", "lite")
    expect(page.get_by_role("cell", name="b", exact=True)).to_be_visible()
    press(page, "Save")
    page.wait_for_url("**/pipelines/my-sales")
    run(page, "my-sales")
    assert sql(home / "files" / "sales.db", 'SELECT note FROM "my sales"') == [("a",), ("b",)]

    visit(page, "/files")
    press(page, "Remove")
    expect(page.get_by_role("dialog")).to_contain_text("The pipeline my-sales will fail")
    agree(page, "Remove my sales.csv?", "Remove")
    expect(page.get_by_text("No files yet")).to_be_visible()


def test_a_replica_is_started_charted_and_stopped(page, shop, sql):
    source, target, old, new = shop
    save(page, "replica", f"source: {old}\ndestination: {new}\nreplication: cdc")
    visit(page, "/pipelines/replica")
    press(page, "Start following")
    expect(page.get_by_role("img", name="Lag. Last seen")).to_be_visible()
    expect(page.get_by_role("img", name="Log kept in the source")).to_be_visible()
    sql(source, "INSERT INTO users (email) VALUES ('b')")
    until(lambda: sql(target, "SELECT count(*) FROM users") == [(2,)])
    press(page, "Stop following")
    agree(page, "Stop replica?", "Stop")
    expect(page.get_by_role("heading", name="Not following")).to_be_visible()
    assert sql(source, SLOTS) == [(1,)]


def test_a_migration_runs_from_its_plan_to_its_finish(page, shop, sql):
    source, target, old, new = shop
    visit(page, "/")
    press(page, "New migration")
    page.get_by_label("Name *").fill("move")
    choose(page, "Source *", old)
    choose(page, "Destination *", new)
    choose(page, "Live", "true")
    press(page, "Plan")
    page.get_by_text("The statements that it runs").click()
    expect(page.locator("pre.tall")).to_contain_text("CREATE TABLE")
    assert sql(target, "SELECT to_regclass('users')") == [(None,)]
    press(page, "Sort by Table")
    expect(page.get_by_role("cell", name="public.users")).to_be_visible()
    page.locator(".card", has_text="The statements").get_by_role("searchbox").fill("nothing")
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    press(page, "Start")
    expect(page.get_by_role("heading", name="Caught up, and following")).to_be_visible()
    sql(source, "INSERT INTO users (email) VALUES ('b')")
    press(page, "Finish")
    agree(page, "Finish the migration?", "Finish")
    expect(page.get_by_role("heading", name="Finished, and proved equal")).to_be_visible()
    sql(target, "INSERT INTO users (email) VALUES ('c')")
    assert sql(target, "SELECT * FROM users ORDER BY id") == [(1, "a"), (2, "b"), (3, "c")]
    assert sql(source, SLOTS) == [(0,)]


def test_a_watermark_is_set(page, home, sql):
    (home / "files" / "w.csv").write_text("id\n1\n2\n3\n")
    save(page, "marked", "source: w.csv\ndestination: w.db\ndefaults: {mode: append, cursor: id}")
    visit(page, "/pipelines/marked?tab=Watermarks")
    press(page, "Set")
    page.get_by_label("Watermark *").fill("3")
    agree(page, "Set the watermark of w", "Set")
    expect(page.get_by_role("cell", name="3", exact=True)).to_be_visible()
    run(page, "marked")
    assert sql(home / "files" / "w.db", "SELECT id FROM w") == [(3,)]


def test_a_notifier_is_added_tested_and_removed(page):
    posted = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            posted.append((self.path, body["rule"]))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        visit(page, "/settings")
        press(page, "New notifier")
        page.get_by_label("Name *").fill("ops")
        page.get_by_label("URL *").fill(f"http://127.0.0.1:{server.server_port}/hunter2")
        agree(page, "New notifier", "Add")
        press(page, "Send a test")
        expect(page.get_by_text("The notifier ops took the test alert.")).to_be_visible()
    assert posted == [("/hunter2", "test")]
    visit(page, "/settings")
    assert "hunter2" not in page.content()
    page.get_by_role("row", name="ops").get_by_role("button", name="Remove").click()
    agree(page, "Remove ops?", "Remove")
    expect(page.get_by_role("row", name="ops")).to_have_count(0)


def test_verify_takes_a_key_marks_the_difference_exports_and_repairs(page, home, sql):
    rows = "".join(f"{n},{'x' * 300}end\n" for n in range(30))
    (home / "files" / "v.csv").write_text(f"id,note\n{rows}")
    save(page, "checked", "source: v.csv\ndestination: v.db")
    run(page, "checked")
    target = home / "files" / "v.db"
    sql(target, "DELETE FROM v WHERE id > 4")
    sql(target, "UPDATE v SET note = replace(note, 'end', 'END') WHERE id = 1")
    visit(page, "/pipelines/checked")
    press(page, "Verify")
    expect(page.get_by_text("With no key, a changed row")).to_be_visible()
    page.wait_for_function("window.did_handshake")
    press(page, "Choose a key")
    choose(page, "Key", "id")
    page.get_by_role("heading", name="Verify checked").click()
    agree(page, "Verify checked", "Verify")
    expect(page.locator("mark:visible")).to_have_text(["end", "END"])
    page.wait_for_function("window.did_handshake")

    with page.expect_download() as export:
        page.get_by_role("link", name="Export CSV").click()
    assert len(export.value.path().read_text().splitlines()) == 1 + 26
    press(page, "Repair")
    expect(page.get_by_role("dialog")).to_contain_text("add 25 missing rows and overwrite 1")
    agree(page, "Repair 26 rows?", "Repair")
    expect(page.locator("header .badge")).to_have_text("Repaired")
    assert sql(target, "SELECT count(*) FROM v WHERE note GLOB '*end'") == [(30,)]


def test_a_long_verify_shows_its_progress_and_is_cancelled(page, shop, sql):
    """A view with no end in reach keeps it going, however fast the machine is."""
    source, _, old, new = shop
    sql(source, "CREATE VIEW e AS SELECT 1 AS id FROM (SELECT generate_series(1, 1e15::int8)) n")
    save(page, "endless", f"source: {old}\ndestination: {new}\nstreams: e")
    visit(page, "/pipelines/endless")
    press(page, "Verify")
    expect(page.get_by_text("Stream 1 of 1 · ")).to_contain_text("rows")
    page.wait_for_function("window.did_handshake")
    press(page, "Cancel")
    expect(page.locator("header .badge")).to_have_text("Cancelled")
