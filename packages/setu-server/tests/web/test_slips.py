"""Nothing is lost by a slip: drafts, authors, removals, and what a connection or a step keeps."""

import hashlib
import hmac
import sqlite3
import threading
import time
from urllib.parse import quote, urlencode

import psycopg
import pytest
from click.testing import CliRunner

from setu_pipelines.cli import main
from setu_server.access.tokens import add_token, revoke_token
from setu_server.store.alerts import apply_verdicts
from setu_server.store.audit import Actor
from setu_server.store.jobs import get_job
from setu_server.worker import leases
from setu_server.worker.outcomes import Outcome

COPY = "source: people.csv\ndestination: out.db\n"


@pytest.fixture
def setu_(new_workspace):
    def run(*words, status=0):
        result = CliRunner().invoke(main, words, obj=new_workspace())
        assert result.exit_code == status, result.output
        return result.output

    return run


def save(client, name, text, base=0):
    answer = client.put(f"/api/pipelines/{name}", json={"text": text, "base": base})
    assert answer.is_success, answer.text
    return answer.json()


def connect(client, name, **options):
    answer = client.put(f"/api/connections/{name}", json={"options": options, "replace": True})
    assert answer.is_success, answer.text


def stored_bytes(workspace):
    return b"".join(each.read_bytes() for each in workspace.home.glob("state.db*"))


def test_a_draft_is_encrypted_and_only_its_author_has_it(holder, workspace):
    ada, bob = holder("operator", name="ada"), holder("admin", name="bob")
    draft = {"name": "p", "base": 0, "text": "source: postgresql://u:hunter22@db/x\n[broken"}
    assert ada.put("/api/drafts/d1", json=draft).status_code == 204
    assert ada.get("/api/drafts/d1").json().items() >= draft.items()
    assert [each["id"] for each in ada.get("/api/drafts?pipeline=").json()["items"]] == ["d1"]
    assert b"hunter22" not in stored_bytes(workspace)
    assert (bob.get("/api/drafts/d1").status_code, bob.get("/api/drafts").json()["items"]) == (
        404,
        [],
    )
    revoke_token(workspace.database, "ada", Actor("test"))
    assert holder("operator", name="ada").get("/api/drafts/d1").status_code == 404


def test_versions_have_authors_and_edits_of_different_streams_merge(holder):
    ada, bob = holder("operator", name="ada"), holder("operator", name="bob")
    text = COPY + "streams:\n  a: {{mode: {}}}\n  b: {{mode: {}}}\n"
    save(ada, "p", text.format("append", "append"))
    save(bob, "p", text.format("overwrite", "append"), 1)
    mine = {"text": text.format("append", "merge"), "base": 1}
    assert ada.put("/api/pipelines/p", json=mine).status_code == 409
    merged = ada.post("/api/pipelines/p/merge", json=mine).json()
    assert merged == {"text": text.format("overwrite", "merge"), "base": 2, "conflicts": []}
    versions = ada.get("/api/pipelines/p/versions").json()["items"]
    assert [each["author"] for each in versions] == ["bob", "ada"]


def test_removing_a_connection_names_every_use_of_it(admin, setu_):
    connect(admin, "lite", kind="sqlite", path="lite.db")
    lookup = "defaults: {steps: [lookup: {source: lite, stream: t, key: [id]}]}"
    save(admin, "reader", "source: lite\ndestination: out.db")
    save(admin, "writer", "source: people.csv\ndestination: {connection: lite}")
    save(admin, "joiner", COPY + lookup)
    save(admin, "other", COPY + "description: lite")
    assert admin.get("/api/removals/connection/lite").json()["dependents"] == [
        {"pipeline": "joiner", "how": "uses it in a step"},
        {"pipeline": "reader", "how": "reads from it"},
        {"pipeline": "writer", "how": "writes to it"},
    ]
    assert "reader reads from it." in setu_("connections", "remove", "lite", "--dry-run")
    assert admin.get("/api/connections/lite").is_success
    assert "writer writes to it." in setu_("connections", "remove", "lite")
    assert admin.get("/api/removals/connection/lite").status_code == 404


def test_taking_a_folder_off_the_allow_list_names_those_that_need_it(admin, tmp_path, setu_):
    (folder := tmp_path / "exports").mkdir()
    admin.post("/api/allowed", json={"kind": "path", "value": str(folder)}).raise_for_status()
    connect(admin, "there", kind="sqlite", path=f"{folder}/a.db")
    save(admin, "inside", "source: people.csv\ndestination: there")
    save(admin, "outside", COPY)
    plan = admin.get(f"/api/removals/path/{quote(str(folder), safe='')}").json()
    assert plan["dependents"] == [{"pipeline": "inside", "how": "could no longer run"}]
    assert "inside could no longer run." in setu_("allow", "remove", "path", str(folder))


@pytest.mark.parametrize("way", ["api", "command"])
def test_removing_a_pipeline_counts_what_goes_and_leaves_nothing_to_its_namesake(
    admin, workspace, setu_, way
):
    scheduled = COPY + "schedule: {every: 1h}"
    save(admin, "p", scheduled)
    save(admin, "next", COPY + "schedule: {after: p}")
    admin.post("/api/schedules/p/pause").raise_for_status()
    jobs = [admin.post("/api/pipelines/p/runs").json()["id"] for _ in range(3)]
    leases.claim(workspace.database, "a worker")
    apply_verdicts(workspace.database, "p", {"failure": "it broke"}, (), None)
    admin.put("/api/drafts/d", json={"name": "p", "base": 1, "text": ""})

    plan = admin.get("/api/removals/pipeline/p").json()
    assert [each["pipeline"] for each in plan["dependents"]] == ["next"]
    assert plan["effects"] == [
        "1 running job is stopped.",
        "2 waiting jobs are cancelled.",
        "1 alert is resolved.",
        "1 unsaved draft is discarded.",
    ]
    if way == "api":
        assert admin.delete("/api/pipelines/p").status_code == 204
    else:
        assert "next is scheduled after it" in setu_("pipelines", "remove", "p")
    assert all(get_job(workspace.database, each).cancelling for each in jobs)
    assert admin.get("/api/drafts").json()["items"] == []
    save(admin, "p", scheduled)
    assert admin.get("/api/schedules?pipeline=p").json()["items"][0]["status"] == "active"
    assert apply_verdicts(workspace.database, "p", {"failure": "the new one broke"}, (), None)


def test_removing_a_replica_waits_for_its_job_and_drops_its_slot(
    admin, workspace, setu_, new_postgres
):
    def slots():
        with psycopg.connect(shop) as database:
            query = "select count(*) from pg_replication_slots where database = current_database()"
            return database.execute(query).fetchone()[0]

    def stop_when_told():
        while leases.renew(workspace.database, job) == "held":
            time.sleep(0.01)
        while_running.append(slots())
        leases.finish_attempt(workspace, job, Outcome("cancelled"))

    shop, while_running = new_postgres(), []
    with psycopg.connect(shop) as database:
        database.execute("create table t (id int primary key); insert into t values (1)")
    connect(admin, "shop", kind="postgres", url=shop)
    save(admin, "p", "source: shop\ndestination: out.db\nreplication: cdc\nstreams: t")
    setu_("run", "p")
    save(admin, "p", "source: shop\ndestination: moved.db\nreplication: cdc\nstreams: t", 1)
    setu_("run", "p")
    assert admin.get("/api/removals/pipeline/p").json()["captures"] is True
    admin.post("/api/pipelines/p/runs").raise_for_status()
    job = leases.claim(workspace.database, "a worker")
    (worker := threading.Thread(target=stop_when_told)).start()
    assert admin.delete("/api/pipelines/p").status_code == 204
    worker.join()
    assert (while_running, slots()) == ([2], 0)


def test_a_replica_whose_log_cannot_be_freed_stays_until_it_is_forced(admin, setu_):
    connect(admin, "shop", kind="sqlite", path="shop.db")
    save(admin, "p", "source: shop\ndestination: o.db\nreplication: cdc\nschedule: {every: 1h}")
    admin.get("/api/schedules")
    admin.delete("/api/connections/shop")
    refusal = admin.delete("/api/pipelines/p")
    assert (refusal.status_code, "p stays" in refusal.text) == (424, True)
    assert admin.get("/api/schedules").json()["items"][0]["status"] == "active"
    assert "may still keep its log" in setu_("pipelines", "remove", "p", "--force")
    assert admin.get("/api/pipelines/p").status_code == 404


def test_each_role_of_a_connection_takes_its_own_options(admin, files, setu_):
    connect(admin, "lite", kind="sqlite", path="lite.db", cursor_zone="UTC", foreign_keys="ignore")
    save(admin, "in", "source: people.csv\ndestination: lite")
    save(admin, "out", "source: lite\ndestination: again.csv")
    setu_("run", "in")
    setu_("run", "out")
    assert "Grace" in (files / "again.csv").read_text()
    for wrong in {"foreign_keys": "perhaps"}, {"cursor_zone": "Nowhere"}, {"zone": "UTC"}:
        options = {"kind": "sqlite", "path": "a.db", "cursor_zone": "UTC", "foreign_keys": "check"}
        refusal = admin.put("/api/connections/x", json={"options": options | wrong}).json()
        assert {each["where"][0] for each in refusal["error"]["problems"]} == wrong.keys()


def test_a_new_file_passes_its_test_until_a_pipeline_reads_from_it(admin):
    connect(admin, "lite", kind="sqlite", path="new.db")
    asked = {"connection": {"connection": "lite"}}
    assert admin.post("/api/test", json=asked).json()["role"] == "sink"
    save(admin, "p", "source: lite\ndestination: out.db")
    assert "new.db" in admin.post("/api/test", json=asked).json()["error"]["message"]


def test_a_masks_key_is_saved_encrypted_and_opens_for_nothing_else(admin, workspace, files, setu_):
    step = "defaults:\n  steps:\n  - mask: {columns: {name: hash}, key: hunter22}  # ours\n"
    text = save(admin, "p", COPY + step)["text"]
    assert "# ours" in text
    setu_("run", "p")
    [(masked,)] = sqlite3.connect(files / "out.db").execute("select name from people where id = 1")
    assert masked == hmac.new(b"hunter22", b"Ada", hashlib.sha256).hexdigest()
    assert "hunter22" not in text
    assert b"hunter22" not in stored_bytes(workspace)
    assert save(admin, "p", text + "prefix: a_\n", 1)["text"].startswith(text)
    sealed = text.partition("key: ")[2].partition("}")[0]
    thief = {"text": COPY + f"defaults: {{steps: [filter: {{where: {sealed}}}]}}"}
    assert "another option's secret" in admin.post("/api/preview", json=thief).text


def test_sign_in_goes_on_to_the_page_asked_for_and_to_no_other_site(anonymous, workspace):
    token = {"token": add_token(workspace.database, "ada", "viewer", Actor("test"))}
    asked = "/pipelines/a%20b?tab=Versions"
    signin = anonymous.get(asked, headers={"accept": "text/html"}).headers["location"]
    assert anonymous.get(signin).status_code == 200
    assert anonymous.post(signin, data=token).headers["location"] == asked
    assert anonymous.get(signin).headers["location"] == asked
    for foreign in "//a.test", "/\\a.test", "https://a.test", "/\t/a.test":
        answer = anonymous.post(f"/signin?{urlencode({'next': foreign})}", data=token)
        assert answer.headers["location"] == "/"
