"""The console in headless Chromium, against one real `setu serve` that starts with nothing."""

import re
from pathlib import Path

import psycopg
import pytest
from click.testing import CliRunner
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import setu_server.console
from setu_pipelines.cli import main
from testbed.browser import choose, press, visit

MARKUP = "<img src=x onerror=alert(1)>"
pytestmark = pytest.mark.timeout(300)


def add_connection(page, name, url):
    press(page, "Add connection")
    page.get_by_role("button", name="PostgreSQL").click()
    page.get_by_label("Name *").fill(name)
    press(page, "Paste a URL instead")
    page.get_by_label("URL *").fill(url)
    page.get_by_text("Write to it" if name == "warehouse" else "Read from it").click()
    page.get_by_label("Checkpoints" if name == "warehouse" else "Part rows").wait_for()
    press(page, "Test")
    expect(page.get_by_text("The connection works.")).to_be_visible()
    press(page, "Save")
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_from_an_empty_home_to_a_replayed_row(page, new_postgres):
    shop, warehouse = new_postgres(), new_postgres()
    with psycopg.connect(shop) as database:
        database.execute("create table orders (id int primary key, email text, note text)")
        rows = "(1, 'a@x.test', ''), (2, null, %s), (3, 'c@x.test', '')"
        database.execute(f"insert into orders values {rows}", [MARKUP])

    visit(page, "/connections")
    add_connection(page, "shop", shop)
    add_connection(page, "warehouse", warehouse)
    expect(page.get_by_text(":***@")).to_have_count(2)

    visit(page, "/new")
    page.get_by_label("Name", exact=True).fill("orders")
    choose(page, "Destination", "warehouse")
    choose(page, "Source", "shop")
    choose(page, "Streams", "public.orders")
    choose(page, "Mode", "upsert")
    expect(page.get_by_role("cell", name=MARKUP)).to_be_visible()
    press(page, "Add step")
    page.get_by_role("button", name=re.compile("^Validate")).click()
    choose(page, "Required", "email")
    page.get_by_role("heading", name="Validate", exact=True).click()
    press(page, "Apply")
    expect(page.locator(".graph")).to_contain_text("validate2 rows1 rejected")

    press(page, "Add step")
    page.get_by_role("button", name=re.compile("^Compute")).click()
    form = page.get_by_role("dialog", name="Compute")
    form.get_by_label("Name").fill("loud")
    form.get_by_label("Value").fill("upper(emial)")
    press(page, "Apply")
    expect(form.locator(".q-field--error")).to_contain_text("emial")
    expect(form.get_by_label("Value")).to_have_value("upper(emial)")
    form.get_by_label("Value").fill("upper(email)")
    press(page, "Apply")
    expect(page.get_by_role("cell", name="A@X.TEST", exact=True)).to_be_visible()
    press(page, "Save")

    page.wait_for_url("**/pipelines/orders")
    page.wait_for_function("window.did_handshake")
    press(page, "Run")
    expect(page.locator("header")).to_contain_text("Succeeded")
    page.get_by_role("link", name="See why, and replay").click()
    expect(page.get_by_role("row").filter(has_text=MARKUP)).to_contain_text("email: is required")
    with psycopg.connect(shop) as database:
        database.execute("update orders set email = 'b@x.test' where id = 2")
    page.wait_for_function("window.did_handshake")
    press(page, "Replay")
    expect(page.get_by_text("1 row landed.")).to_be_visible()

    with psycopg.connect(warehouse) as database:
        landed = database.execute("select id, loud, note from orders order by id").fetchall()
    assert landed == [(1, "A@X.TEST", ""), (2, "B@X.TEST", MARKUP), (3, "C@X.TEST", "")]


def test_the_template_packs_forms_appear_though_the_console_never_names_it(page, home):
    sources = Path(setu_server.console.__file__).parent.rglob("*.[pj][ys]")
    assert not [each for each in sources if "samplepack" in each.read_text()]
    inbox = home / "files" / "inbox" / "payments"
    inbox.mkdir(parents=True)
    (inbox / "0001.jsonl").write_text('{"id": 1, "iban": "DE00"}\n')

    visit(page, "/connections?add=1")
    page.get_by_role("button", name=re.compile("^Samplepack drop folder")).click()
    page.get_by_label("Path *").fill(str(home))
    press(page, "Test")
    expect(page.locator(".q-field--error")).to_contain_text("outside what the server may use")

    visit(page, "/new")
    page.get_by_role("link", name="samplepack-payments").click()
    expect(page.locator(".graph")).to_contain_text("1 rejected")
    press(page, "Edit step")
    expect(page.get_by_role("dialog").get_by_label("Column")).to_have_value("iban")


def test_the_document_completes_shows_errors_and_keeps_an_edit_through_a_conflict(page, home):
    (home / "files" / "a.csv").write_text("id\n1\n")
    text = "source: a.csv  # by hand\ndestination: a.db\n"
    assert page.request.put("/api/pipelines/doc", data={"text": text}).ok
    visit(page, "/edit/doc")
    choose(page, "Streams", "a")
    choose(page, "Mode", "append")
    press(page, "Document")
    editor = page.get_by_label("Pipeline document")
    expect(editor).to_contain_text(re.compile("# by hand.*mode: append"))

    editor.click()
    page.keyboard.press("Control+End")
    page.keyboard.insert_text("    lim")
    expect(page.get_by_role("option", name="limit")).to_be_visible()
    expect(page.locator(".cm-line.wrong")).to_contain_text("lim")  # the server has answered
    page.keyboard.press("Escape")
    expect(page.get_by_role("option")).to_have_count(0)
    page.keyboard.press("Control+Space")
    # While the list is asked for again, the earlier one stays in sight and takes no click.
    ready = page.locator(".cm-tooltip-autocomplete:not(.cm-tooltip-autocomplete-disabled)")
    ready.get_by_role("option", name="limit").click()
    page.keyboard.insert_text("many")
    expect(page.locator(".cm-line.wrong")).to_contain_text("limit: many")
    page.keyboard.press("Control+Backspace")
    page.keyboard.insert_text("0")
    expect(page.get_by_text("No problems")).to_be_visible()
    press(page, "Builder")
    expect(page.locator(".graph")).to_contain_text("limit0 rows")

    assert page.request.put("/api/pipelines/doc", data={"text": text + "#", "base": 1}).ok
    page.keyboard.press("Control+s")
    press(page, "Save both edits")
    page.wait_for_url("**/pipelines/doc")
    assert "limit: 0" in page.request.get("/api/pipelines/doc").json()["text"]


def test_every_page_and_the_live_connection_need_a_token_and_their_role(page, link):
    address = link.partition("/signin")[0]
    viewer = page.request.post("/api/tokens", data={"name": "eyes"}).json()["token"]
    page.request.put("/api/pipelines/1", data={"text": "source: a.csv\ndestination: 1.db"})
    stranger = page.context.browser.new_context(base_url=address).request
    bearer = {"Authorization": f"Bearer {viewer}"}
    for each in setu_server.console._PAGES:
        path = re.sub(r"\{\w+\}", "1", each.path)
        found = 404 if "{id}" in each.path else 200
        closed = path in ("/new", "/edit/1", "/settings", "/audit")
        assert stranger.get(path).status == 401, path
        assert stranger.get(path, headers=bearer).status == (403 if closed else found), path
        assert page.request.get(path).status == found, path

    live = address.replace("http", "ws") + "/_nicegui_ws/socket.io/?EIO=4&transport=websocket"
    with connect(live, additional_headers=bearer, proxy=None) as opened:
        assert "sid" in opened.recv()
    for headers in {}, bearer | {"Origin": "http://elsewhere.test"}:
        refused = pytest.raises(InvalidStatus, match="403")
        with refused, connect(live, additional_headers=headers, proxy=None):
            pass


def test_an_admin_makes_and_revokes_a_token_but_not_their_own(page):
    visit(page, "/settings")
    expect(page.get_by_role("row", name="admin Admin")).to_contain_text("You use this one")
    press(page, "New token")
    page.get_by_label("Name *").fill("a/b")
    press(page, "Add")
    expect(page.locator(".q-field--error")).to_contain_text("letters, digits")
    page.get_by_label("Name *").fill("nightly")
    press(page, "Add")
    bearer = {"Authorization": f"Bearer {page.locator('pre').inner_text()}"}
    assert page.request.get("/api/me", headers=bearer).json()["name"] == "nightly"
    press(page, "Done")
    row = page.get_by_role("row", name="nightly")
    row.get_by_role("button").click()
    page.get_by_role("dialog").get_by_role("button", name="Revoke").click()
    expect(row).to_contain_text("Revoked")
    assert page.request.get("/api/me", headers=bearer).status == 401


def test_the_rejects_of_a_pipeline_that_ran_from_its_file_can_be_reviewed(page, home, tmp_path):
    (tmp_path / "a.csv").write_text("id,name\n1,a\n2,\n")
    steps = "defaults: {steps: [validate: {required: [name]}]}"
    (tmp_path / "loose.yaml").write_text(f"source: a.csv\ndestination: a.db\n{steps}")
    command = ["run", str(tmp_path / "loose.yaml")]
    assert CliRunner(env={"SETU_HOME": str(home)}).invoke(main, command).exit_code == 0
    visit(page, "/rejects")
    page.get_by_role("row", name="loose").get_by_role("link", name="Review").click()
    expect(page.get_by_text("name: is required")).to_be_visible()


def test_a_partial_run_is_not_green_and_verify_shows_its_parameters(page, home, tmp_path, sql):
    (tmp_path / "a.csv").write_text("id,region\n1,eu\n2,us\n3,us\n")
    sql(tmp_path / "a.db", "CREATE TABLE a (id INTEGER PRIMARY KEY CHECK (id <> 3), region TEXT)")
    (tmp_path / "regions.yaml").write_text(
        "source: a.csv\ndestination: a.db\nparams: {REGION: eu}\n"
        "defaults: {mode: upsert, key: id, where: 'region = ${REGION}'}"
    )
    runner = CliRunner(env={"SETU_HOME": str(home)})
    runner.invoke(main, ["pipelines", "add", str(tmp_path / "regions.yaml")])
    assert runner.invoke(main, ["run", "regions", "--param", "REGION=us"]).exit_code == 3
    visit(page, "/")
    expect(page.get_by_text("The last run left rows set aside")).to_be_visible()
    visit(page, "/runs?status=partial")
    page.get_by_role("row", name="regions").get_by_role("link").last.click()
    expect(page.locator("header .badge.warn")).to_have_text("Partial")
    expect(page.get_by_text("It finished with 1 row set aside.")).to_be_visible()
    visit(page, "/pipelines/regions")
    press(page, "Verify")
    expect(page.get_by_text("REGION = 'us'")).to_be_visible()
    expect(page.get_by_role("cell", name="CHECK")).to_be_visible()


def test_an_unknown_address_gets_the_consoles_page_or_the_apis_error(page):
    for path in "/pipelines/none", "/none":
        reply = page.request.get(path)
        assert (reply.status, "Back to pipelines" in reply.text()) == (404, True)
    assert page.request.get("/api/none").json()["error"]["code"] == "not_found"


def test_a_backfill_can_be_told_to_append_rows_again(page):
    text = "source: a.csv\ndestination: again.db\ndefaults: {mode: append, cursor: id}"
    assert page.request.put("/api/pipelines/again", data={"text": text}).ok
    visit(page, "/pipelines/again")
    press(page, "More actions")
    page.get_by_text("Backfill").click()
    for label, value in ("Start *", "1"), ("End *", "2"), ("Window *", "1"):
        page.get_by_label(label).fill(value)
    choose(page, "Allow repeats", "true")
    press(page, "Start")
    page.wait_for_url("**/runs/*")
    [job] = page.request.get("/api/backfills?pipeline=again").json()["items"]
    assert job["options"]["span"]["allow_repeats"] is True
