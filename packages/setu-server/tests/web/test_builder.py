"""The builder and the connections' forms in headless Chromium: that no slip loses work."""

import re
import sqlite3
from datetime import datetime
from decimal import Decimal
from urllib.parse import urlsplit

import psycopg
import pyarrow
import pymongo
import pymysql
import pytest
from deltalake import DeltaTable
from playwright.sync_api import expect

from setu_server.editing.rewrite import data_of
from testbed.browser import choose, press, visit

pytestmark = [pytest.mark.timeout(300), pytest.mark.slow]

ENDS = "source: lite\ndestination: out.db\n"
STEPS = """\
streams:
  orders:
    steps:
      # Auditors want this.
      - validate:
          required: [id]  # always
          patterns: {note: '.*'}
      # Nobody reads the rest.
      - limit: {rows: 5}
"""
HAS_FIELDS = """(names) => {
    const fields = [...document.querySelectorAll(".q-dialog [aria-label]")];
    const labels = fields.map((each) => each.ariaLabel.toLowerCase().replace(" *", ""));
    return names.every((name) => labels.includes(name));
}"""


@pytest.fixture(scope="module", autouse=True)
def _shop(context, home):
    with sqlite3.connect(home / "files" / "lite.db") as database:
        database.executescript("""
            create table users (id integer primary key, email text);
            create table orders (id integer primary key, user_id int references users, note text);
            insert into users values (1, 'ada@shop.test'), (2, 'bob@shop.test');
            insert into orders values (10, 1, 'first'), (20, 2, 'second');
        """)
    options = {"kind": "sqlite", "path": "lite.db"}
    assert context.request.put("/api/connections/lite", data={"options": options}).ok
    yield
    assert '"logger": "nicegui"' not in home.with_name(f"{home.name}.log").read_text()


def put(page, name, text, base=0, **how):
    answer = page.request.put(f"/api/pipelines/{name}", data={"text": text, "base": base}, **how)
    assert answer.ok, answer.text()


def edit(page, name, text):
    put(page, name, text)
    visit(page, f"/edit/{name}")
    expect(page.locator(".graph")).to_be_visible()


def saved(page, name):
    page.wait_for_url(f"**/pipelines/{name}")
    return page.request.get(f"/api/pipelines/{name}").json()["text"]


def save(page, name):
    press(page, "Save")
    return saved(page, name)


def apply(page):
    press(page, "Apply")
    expect(page.get_by_role("dialog")).to_have_count(0)


def field(page, name):
    return page.get_by_role("combobox", name=name, exact=True).last


def pick(page, name):
    """From a palette, and not by its place, which moves while the dialog opens and scrolls."""
    choice = page.locator(".choice", has=page.locator(".strong").get_by_text(name, exact=True))
    choice.dispatch_event("click")
    expect(page.locator(".q-dialog h2")).to_have_text([name])


def run(page):
    page.wait_for_function("window.did_handshake")
    press(page, "Run")
    expect(page.locator("header")).to_contain_text("Succeeded")


def new_token(page, name):
    return page.request.post("/api/tokens", data={"name": name, "role": "operator"}).json()["token"]


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def test_backspace_in_streams_can_be_undone_and_never_means_all_streams(page):
    edit(page, "backspace", ENDS + STEPS)
    field(page, "Streams").press("Backspace")
    expect(page.get_by_text("orders was taken out, with 2 steps.")).to_be_visible()
    expect(page.get_by_role("checkbox", name="All streams")).not_to_be_checked()
    press(page, "Bring it back")
    expect(page.locator(".graph")).to_contain_text("validate")
    field(page, "Streams").press("Backspace")
    expect(page.get_by_text("Choose what to copy")).to_be_visible()
    press(page, "Save")
    expect(page.get_by_role("alert").filter(has_text="No stream is chosen")).to_be_visible()
    press(page, "Undo")
    expect(page.locator(".graph")).to_contain_text("validate")
    page.get_by_role("checkbox", name="All streams").click()
    expect(page.get_by_role("button", name="*", exact=True)).to_be_visible()
    assert save(page, "backspace") == ENDS + STEPS + "  '*': {}\n"


def test_a_steps_form_keeps_comments_refuses_a_second_pattern_and_takes_ctrl_s(page):
    edit(page, "form", ENDS + STEPS)
    page.get_by_role("button", name="Step validate").click()
    expect(page.get_by_role("heading", name="After validate")).to_be_visible()
    press(page, "Edit step")
    form = page.get_by_role("dialog")
    press(page, "Add to Patterns")
    patterns = form.get_by_role("group", name="Patterns")
    expect(patterns.get_by_label("Name")).to_have_count(2)
    patterns.get_by_label("Name").last.fill("note")
    patterns.get_by_label("Value").last.fill(".+")
    press(page, "Apply")
    expect(form.get_by_text("is given twice")).to_be_visible()
    patterns.get_by_role("button", name="Remove").last.click()
    expect(form.get_by_text("is given twice")).to_have_count(0)
    field(page, "Required").fill("user")
    page.keyboard.press("Control+s")
    expect(form).to_have_count(0)
    assert page.request.get("/api/pipelines/form").json()["version"] == 1
    page.keyboard.press("Control+s")
    assert saved(page, "form") == ENDS + STEPS.replace("[id]", "[id, user_id]")


def test_an_edit_outlives_a_lost_connection_and_the_browser_stores_none_of_it(page, context):
    edit(page, "offline", ENDS + "streams: [orders]\n")
    choose(page, "Mode", "merge")
    expect(page.get_by_text("Draft kept")).to_be_visible()
    page.reload()
    expect(page.get_by_text("Your unsaved edit is back.")).to_be_visible()
    press(page, "Document")
    editor = page.get_by_label("Pipeline document")
    expect(editor).to_contain_text("mode: merge")
    editor.press("Control+End")
    try:
        context.set_offline(True)
        page.keyboard.insert_text("description: hunter22")
        expect(page.get_by_text("There is no connection.")).to_be_visible()
        assert "hunter22" not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")
        with page.expect_event("load"):
            context.set_offline(False)
    finally:
        context.set_offline(False)
    expect(page.get_by_text("Your unsaved edit is back.")).to_be_visible()
    visit(page, "/edit/offline")
    page.get_by_role("link", name="Continue").click()
    expect(page.locator(".graph")).to_be_visible()
    data = data_of(save(page, "offline"))
    assert (data["streams"], data["description"]) == ({"orders": {"mode": "merge"}}, "hunter22")
    assert page.request.get("/api/drafts?pipeline=offline").json()["items"] == []


def test_an_edit_outlives_a_sign_in_that_expires_or_is_ended_in_another_tab(page, link, home):
    put(page, "expiry", ENDS + "streams: [orders]\n")
    token = new_token(page, "ada")
    with page.context.browser.new_context(base_url=link.partition("/signin")[0]) as own:
        tab = own.new_page()
        tab.goto("/edit/expiry")
        sign_in(tab, token)
        choose(tab, "Mode", "merge")
        expect(tab.get_by_text("Draft kept")).to_be_visible()
        with sqlite3.connect(home / "state.db") as store:
            ada = "(select digest from setu_tokens where name = 'ada')"
            store.execute(f"update setu_sessions set expires_at = '2001' where token = {ada}")
        press(tab, "Save")
        sign_in(tab, token)
        expect(field(tab, "Mode")).to_have_value("merge")

        own.request.post("/signout")
        tab.get_by_label("Target").fill("late")
        with own.expect_page() as opened, tab.expect_event("load"):
            tab.get_by_role("link", name="sign in again").click()
            sign_in(opened.value, token)
        expect(tab.get_by_label("Target")).to_have_value("late")
        streams = data_of(save(tab, "expiry"))["streams"]
    assert streams == {"orders": {"mode": "merge", "to": "late"}}


def test_two_users_see_each_others_changes_and_both_edits_are_saved(page):
    text = ENDS + "streams:\n  orders: {{mode: {}}}\n  users: {{mode: {}}}\n"
    bob = {"headers": {"Authorization": f"Bearer {new_token(page, 'bob')}"}}
    edit(page, "both", text.format("append", "append"))
    choose(page, "Mode", "merge")
    put(page, "both", text.format("append", "upsert"), 1, **bob)
    press(page, "Save")
    expect(page.get_by_text("While you edited, bob saved version 2.")).to_be_visible()
    expect(page.locator(".changes .good")).to_have_text("+  users: {mode: upsert}")
    put(page, "both", text.format("scd2", "upsert") + "prefix: b_\n", 2, **bob)
    press(page, "Save both edits")
    expect(page.get_by_role("row", name="streams.orders.mode")).to_contain_text("mergescd2")
    press(page, "Keep mine")
    press(page, "Save both edits")
    assert saved(page, "both") == text.format("merge", "upsert") + "prefix: b_\n"
    visit(page, "/pipelines/both?tab=Versions")
    expect(page.get_by_text(re.compile("^by "))).to_have_text(
        ["by admin", *["by bob"] * 2, "by admin"]
    )


def test_a_removal_names_what_depends_on_it_before_it_happens(page):
    page.request.put("/api/connections/spare", data={"options": {"url": "spare.db"}})
    put(page, "first", "source: lite\ndestination: spare")
    put(page, "second", ENDS + "schedule: {after: first}")
    visit(page, "/connections")
    page.get_by_role("row", name="spare").get_by_role("button", name="Test").click()
    expect(page.get_by_text("spare works: it can be written to")).to_be_visible()
    press(page, "Remove spare")
    expect(page.get_by_role("dialog")).to_contain_text(
        "1 pipeline depends on itfirst writes to it."
    )
    visit(page, "/pipelines/first")
    press(page, "More actions")
    page.get_by_text("Remove", exact=True).click()
    expect(page.get_by_role("dialog")).to_contain_text("second is scheduled after it")
    with page.expect_navigation():
        press(page, "Remove")
    assert page.request.get("/api/pipelines/first").status == 404


def test_a_connection_keeps_both_roles_options_and_its_password_has_its_own_field(
    page, new_postgres
):
    url = urlsplit(new_postgres())
    visit(page, "/connections?add=1")
    pick(page, "PostgreSQL")
    form = page.get_by_role("dialog", name="PostgreSQL")
    password = form.get_by_label("Password", exact=True)
    given = {"Name *": "pg", "Host *": url.hostname, "Port": url.port, "User": url.username}
    for label, value in (given | {"Database": url.path[1:], "Part rows": 77}).items():
        form.get_by_label(label, exact=True).fill(str(value))
    password.fill("a/wrong@one?")
    press(page, "Test")
    expect(form.get_by_text("password authentication failed")).to_be_visible()
    password.fill(url.password)
    expect(form.get_by_text("password authentication failed")).to_have_count(0)
    form.get_by_text("Write to it").click()
    form.get_by_label("Checkpoint schema").fill("marks")
    form.get_by_text("Read from it").click()
    expect(form.get_by_label("Part rows")).to_have_value("77")
    press(page, "Save")
    expect(form).to_have_count(0)
    options = page.request.get("/api/connections/pg").json()["options"]
    assert (options["part_rows"], options["checkpoint_schema"]) == (77, "marks")

    press(page, "Edit pg")
    expect(form.get_by_label("Port")).to_have_value(str(url.port))
    press(page, "Test")
    expect(form.get_by_text("The connection works.")).to_be_visible()
    form.get_by_label("Database").fill("another")
    press(page, "Save")
    expect(form.locator(".q-field--error")).to_contain_text("Type it again")


def test_a_pipeline_is_built_on_a_phone_with_the_keyboard_alone(page, home):
    def tab_to(control):
        expect(control).to_be_visible()
        for _ in range(60):
            if control.evaluate("each => each === document.activeElement"):
                return
            page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {control}")

    def enter(control, typed="", offered=None):
        tab_to(control)
        page.keyboard.insert_text(typed)
        if offered:
            expect(page.get_by_role("option", name=offered)).to_be_visible()
        page.keyboard.press("Enter")

    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, "/new")
    expect(field(page, "Source")).to_be_visible()
    page.keyboard.press("Control+s")
    expect(page.locator(".q-field--error")).to_contain_text("Give it a name")
    enter(page.get_by_label("Name", exact=True), "keys")
    expect(page.locator(".q-field--error")).to_have_count(0)
    enter(field(page, "Source"), "li")
    expect(field(page, "Source")).to_have_value("lite")
    enter(field(page, "Destination"), "keys.db")
    enter(field(page, "Streams"), "use", offered="users")
    enter(page.get_by_role("button", name="Add step"))
    enter(page.get_by_role("button", name=re.compile("^Limit")))
    enter(page.get_by_label("Rows *"), "1")
    expect(page.locator(".graph")).to_contain_text("limit1 row")
    expect(page.locator(".q-dialog")).to_have_count(0)  # while one closes, Ctrl+S is its own
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.keyboard.press("Control+s")
    assert data_of(saved(page, "keys")) == {
        "source": "lite",
        "destination": "keys.db",
        "streams": {"users": {"steps": [{"limit": {"rows": 1}}]}},
    }


def test_the_preview_and_the_plans_notices_are_in_sight_and_a_masks_key_is_saved(page, home):
    page.set_viewport_size({"width": 1280, "height": 800})
    text = "source: lite\ndestination: wide.db\nstreams:\n"
    text += "  users: {mode: append, cursor: email}\n  orders: {}\n"
    edit(page, "sight", text)
    expect(page.get_by_role("cell", name="bob@shop.test")).to_be_in_viewport(ratio=1)
    expect(
        page.get_by_role("group", name="Plan").get_by_text("is appended again")
    ).to_be_in_viewport()
    press(page, "Add step")
    pick(page, "Mask")
    form = page.get_by_role("dialog", name="Mask")
    form.get_by_label("Name").fill("email")
    choose(page, "Value", "hash")
    form.get_by_label("Key", exact=True).fill("hunter22")
    apply(page)
    text = save(page, "sight")
    assert ("key: sealed:" in text, "hunter22" in text) == (True, False)


def test_the_schedule_shows_its_coming_runs(page):
    edit(page, "clock", ENDS)
    press(page, "Schedule")
    form = page.get_by_role("dialog")
    form.get_by_label("Cron").fill("30 3 1 * *")
    field(page, "Timezone").fill("kolk")
    page.keyboard.press("Enter")
    times = form.locator("time[datetime*='T22:00']")
    expect(times).to_have_count(5)
    assert datetime.fromisoformat(times.first.get_attribute("datetime")).day >= 28
    apply(page)
    assert data_of(save(page, "clock"))["schedule"] == {
        "cron": "30 3 1 * *",
        "timezone": "Asia/Kolkata",
    }


def test_the_notify_list_offers_the_saved_notifiers(page, link):
    own = {"url": f"{link.partition('/signin')[0]}/healthz", "default": False}
    assert page.request.put("/api/notifiers/on-call", data=own).ok
    edit(page, "told", ENDS)
    press(page, "Settings")
    choose(page, "Notify", "on-call")
    page.keyboard.press("Control+s")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert data_of(save(page, "told"))["alerts"] == {"notify": ["on-call"]}
    visit(page, "/settings")
    page.get_by_role("row", name="on-call").get_by_role("button", name="Remove").click()
    expect(page.get_by_role("dialog")).to_contain_text("told sends its alerts to it.")


def test_a_masked_subset_is_chosen_in_the_builder(page, home):
    edit(page, "staging", "source: lite\ndestination: staging.db\n")
    press(page, "Subset")
    choose(page, "Table", "users")
    page.get_by_label("Rows").fill("id = 2")
    apply(page)
    expect(page.get_by_role("button", name="Subset (1)")).to_be_visible()
    press(page, "Masks")
    choose(page, "Column", "users.email")
    choose(page, "Method", "redact")
    apply(page)
    save(page, "staging")
    run(page)
    rows = "select orders.id, email from orders join users on users.id = user_id"
    assert sqlite3.connect(home / "files" / "staging.db").execute(rows).fetchall() == [(20, "***")]


def test_every_connectors_form_has_a_field_for_each_of_its_options(page):
    plugins = page.request.get("/api/plugins?limit=500").json()["items"]
    kinds = {each["kind"]: each for each in plugins if each["role"] != "operator"}
    visit(page, "/connections")
    for kind, plugin in kinds.items():
        press(page, "Add connection")
        pick(page, plugin["display_name"])
        form = page.get_by_role("dialog", name=plugin["display_name"], exact=True)
        for role in (each["role"] for each in plugins if each["kind"] == kind):
            form.get_by_text("Read from it" if role == "source" else "Write to it").click()
            options = page.request.get(f"/api/plugins/{role}/{kind}").json()["options"]
            names = [name.replace("_", " ") for name in options["properties"]]
            page.wait_for_function(HAS_FIELDS, arg=names)
        form.get_by_label("Name *").fill("blank")
        press(page, "Save")
        expect(form.locator(".q-field--error, .note, .reason:visible").first).to_be_visible()
        press(page, "Cancel")
        expect(page.get_by_role("dialog")).to_have_count(0)


def test_an_errors_link_leads_to_the_field_or_dialog_of_its_setting(page):
    put(page, "linked", ENDS + "streams: [orders]\n")
    visit(page, "/edit/linked?setting=key")
    expect(field(page, "Key")).to_be_focused()
    for key, label in ("max_rejects", "Max rejects"), ("allow_empty", "Allow empty"):
        visit(page, f"/edit/linked?setting={key}")
        expect(page.get_by_role("dialog").get_by_label(label, exact=True)).to_be_visible()


def through_the_pages(page, name, connector, url, stream):
    """Add the connection beside Source, copy that stream into a SQLite file, and run it."""
    parts = urlsplit(url)
    visit(page, f"/new?name={name}&destination={name}.db")
    press(page, "Other ways to give the source")
    page.get_by_text("New connection").click()
    page.get_by_role("button", name=re.compile(f"^{connector}")).click()
    form = page.get_by_role("dialog", name=connector)
    given = {"Name *": name, "Host *": parts.hostname, "Port": parts.port, "User": parts.username}
    given |= {"Password": parts.password, "Database": parts.path[1:], "Parameters": parts.query}
    for label, value in given.items():
        form.get_by_label(label, exact=True).fill(str(value or ""))
    press(page, "Save")
    expect(form).to_have_count(0)
    choose(page, "Streams", stream)
    expect(page.locator(".graph")).to_be_visible()


def test_a_mysql_pipeline_through_the_pages(page, home, mysql_url):
    url = urlsplit(mysql_url)
    login = {"user": url.username, "password": url.password or "", "database": url.path[1:]}
    with pymysql.connect(host=url.hostname, port=url.port, autocommit=True, **login) as database:
        database.cursor().execute("create table items (id int primary key, name text)")
        database.cursor().execute("insert into items values (1, 'chai'), (2, 'café')")
    through_the_pages(page, "my", "MySQL", mysql_url, f"{url.path[1:]}.items")
    save(page, "my")
    run(page)
    rows = sqlite3.connect(home / "files" / "my.db").execute("select * from items").fetchall()
    assert rows == [(1, "chai"), (2, "café")]


def test_a_replica_that_the_builder_started_is_stopped_by_its_removal(page, new_postgres):
    slots = "select count(*) from pg_replication_slots where database = current_database()"
    with psycopg.connect(url := new_postgres(), autocommit=True) as database:
        database.execute("create table t (id int primary key); insert into t values (1)")
        options = {"kind": "postgres", "url": url}
        assert page.request.put("/api/connections/live", data={"options": options}).ok
        edit(page, "copy", "source: live\ndestination: copy.db\nstreams: [public.t]\n")
        choose(page, "Copy", "Every change, as a replica")
        press(page, "Save and follow")
        assert "replication: cdc" in saved(page, "copy")
        while database.execute(slots).fetchone() == (0,):
            page.wait_for_timeout(200)
        page.wait_for_function("window.did_handshake")
        press(page, "More actions")
        page.get_by_text("Remove", exact=True).click()
        expect(page.get_by_role("dialog")).to_contain_text("1 running job is stopped.")
        with page.expect_navigation():
            press(page, "Remove")
        assert database.execute(slots).fetchone() == (0,)
    [job] = page.request.get("/api/jobs?pipeline=copy").json()["items"]
    assert job["status"] not in ("queued", "running")


def test_a_mongodb_pipeline_with_nested_tables_through_the_pages(page, home, mongodb_url):
    with pymongo.MongoClient(mongodb_url) as client:
        order = {"_id": 1, "to": {"city": "Pune"}, "lines": [{"sku": "a"}, {"sku": "b"}]}
        client.get_default_database().orders.insert_one(order)
    through_the_pages(page, "mongo", "MongoDB", mongodb_url, "orders")
    page.get_by_role("checkbox", name="Give nested values").click()
    expect(page.get_by_role("cell", name="Pune", exact=True)).to_be_visible()
    save(page, "mongo")
    run(page)
    database = sqlite3.connect(home / "files" / "mongo.db")
    assert database.execute("select _id, to__city from orders").fetchall() == [(1, "Pune")]
    assert database.execute("select sku from orders__lines order by 1").fetchall() == [
        ("a",),
        ("b",),
    ]


def test_a_file_with_its_options_goes_into_a_lake_through_the_pages(page, home):
    (home / "files" / "prices.csv").write_text("a title\nid;price\n1;2,50\n")
    visit(page, "/new?name=prices&source=prices.csv")
    expect(page.locator(".graph")).to_be_visible()
    for end, kind, values in (
        ("source", "CSV", {"Skip rows": "1", "Delimiter": ";"}),
        ("destination", "Delta", {"Path *": "lake"}),
    ):
        press(page, f"Other ways to give the {end}")
        page.get_by_text("Files or a lake, with options").click()
        page.get_by_role("button", name=re.compile(f"^{kind}")).click()
        form = page.get_by_role("dialog", name=kind)
        if end == "source":
            form.get_by_text("more options").click()
            choose(page, "Decimal mark", ",")
        for label, value in values.items():
            form.get_by_label(label, exact=True).fill(value)
        apply(page)
    expect(field(page, "Destination")).to_have_value("lake (delta)")
    save(page, "prices")
    run(page)
    rows = pyarrow.table(DeltaTable(home / "files" / "lake" / "prices").scan()).to_pylist()
    assert rows == [{"id": 1, "price": Decimal("2.50")}]
