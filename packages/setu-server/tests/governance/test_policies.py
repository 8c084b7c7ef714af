import subprocess
import sys
from pathlib import Path

import pytest

import setu
from setu_server.access.tokens import add_token
from setu_server.store.audit import SCHEDULER, Actor
from setu_server.worker.queue import enqueue, resume_job

SMALL_STEPS = {"batch_rows": 20, "streams": {"people": {"mode": "append"}}}
COUNT = "SELECT count(*), count(DISTINCT id) FROM people"
POSITIVE = {"validate": {"ranges": {"amount": {"min": 0}}}}


def test_a_memory_cap_stops_the_run_and_a_higher_one_finishes_it(write, setu_, sql):
    write(policy={"max_memory": "1 mb"}, **SMALL_STEPS)
    stopped = setu_("run p.yaml --json", 1)
    assert "over its max_memory" in stopped["error"]
    assert stopped["rows_written"] < 100

    write(policy={"max_memory": "64G"}, **SMALL_STEPS)
    assert setu_("run p.yaml --json")["status"] == "succeeded"
    assert sql("out.db", COUNT) == [(100, 100)]


def test_a_budget_stops_the_run_and_each_resumption_gets_further(write, setu_, sql):
    write(policy={"budget": {"limit": 50, "per_million_rows": 1_000_000}}, **SMALL_STEPS)
    stopped = setu_("run p.yaml --json", 1)
    assert "it cost 60, over its budget of 50" in stopped["error"]
    assert sql("out.db", COUNT) == [(60, 60)]
    assert setu_(f"runs resume {stopped['run_id']} --json")["rows_written"] == 40
    assert sql("out.db", COUNT) == [(100, 100)]


@pytest.mark.parametrize("price", [{"per_gb": 1e9}, {"per_hour": 1e9}])
def test_bytes_and_time_count_against_the_budget(write, setu_, price):
    write(policy={"budget": {"limit": 1, **price}}, **SMALL_STEPS)
    assert "over its budget" in setu_("run p.yaml", 1)


@pytest.mark.parametrize("price", [{"per_million_rows": 1e6}, {"per_hour": 1e12}])
def test_a_budget_below_one_batch_still_gets_further(write, setu_, sql, price):
    write(policy={"budget": {"limit": 1, **price}}, **SMALL_STEPS)
    for _ in range(2):
        assert "Run it again" in setu_("run p.yaml", 1)
    assert sql("out.db", COUNT) == [(40, 40)]


def test_a_budget_that_cannot_reach_a_commit_is_refused(write, setu_, sql):
    sql("in.db", "CREATE TABLE keyless AS SELECT * FROM people")
    budget = {"limit": 1, "per_million_rows": 1e6}
    write(policy={"budget": budget}, streams={"keyless": {"mode": "append"}})
    refusal = setu_("run p.yaml", 1)
    assert "raise the limit to cover the first commit of keyless" in refusal
    assert "Run it again" not in refusal


def test_a_run_within_its_budget_is_left_alone(write, setu_):
    prices = {"per_million_rows": 1, "per_gb": 1, "per_hour": 1}
    write(policy={"budget": {"limit": 1, **prices}}, **SMALL_STEPS)
    assert setu_("run p.yaml --json")["rows_written"] == 100


def test_a_job_over_its_budget_fails_until_someone_resumes_it(save, site, work, sql):
    save(policy={"budget": {"limit": 50, "per_million_rows": 1_000_000}}, **SMALL_STEPS)
    job = work()
    assert (job.status, sql("out.db", COUNT)) == ("failed", [(60, 60)])
    resume_job(site, job.id, Actor("ann"))
    assert (work().status, sql("out.db", COUNT)) == ("succeeded", [(100, 100)])


def test_the_next_job_goes_on_where_the_budget_stopped_the_last(save, work, sql):
    save(policy={"budget": {"limit": 50, "per_million_rows": 1_000_000}}, **SMALL_STEPS)
    assert [work().status, work().status] == ["failed", "succeeded"]
    assert sql("out.db", COUNT) == [(100, 100)]


def test_classified_data_goes_only_to_a_cleared_connection(write, setu_):
    write(policy={"classification": "Confidential"})
    assert "only a saved connection can be cleared" in setu_("run p.yaml", 2)

    setu_("connections add vault sqlite:///out.db")
    setu_("clearances set vault internal")
    write(policy={"classification": "confidential"}, destination="vault")
    for command in (
        "run p.yaml",
        "validate p.yaml",
        "pipelines add p.yaml",
        "verify p.yaml --repair",
    ):
        assert "vault is cleared only for internal" in setu_(command, 2)
    assert not Path("out.db").exists()

    setu_("clearances set vault restricted")
    assert setu_("run p.yaml --json")["rows_written"] == 100
    write(policy={"classification": "confidential"}, destination="vault", rejects="bad.jsonl")
    assert "rejects: the data is confidential" in setu_("run p.yaml", 2)


def test_a_clearance_lapses_when_its_connection_is_pointed_elsewhere(save, setu_, work):
    setu_("connections add vault sqlite:///out.db")
    setu_("clearances set vault internal")
    save(policy={"classification": "internal"}, destination="vault")
    assert work().status == "succeeded"
    setu_("connections add vault sqlite:///elsewhere.db --replace")
    assert "cleared only for public" in work().error
    assert not Path("elsewhere.db").exists()


def test_sensitive_columns_are_masked_in_the_streams_that_have_them(write, setu_, sql):
    sql("in.db", "CREATE TABLE notes (text TEXT)", "INSERT INTO notes VALUES ('as it is')")
    check = {"validate": {"checks": ["amount > 0", "email LIKE '%@%'"]}}
    write(
        policy={"sensitive": {"EMAIL": "partial"}},
        streams={"people": {"steps": [check]}, "notes": {}},
    )
    setu_("run p.yaml")
    assert sql("out.db", "SELECT email, count(*) FROM people GROUP BY 1") == [("***.org", 90)]
    assert sql("out.db", "SELECT * FROM notes") == [("as it is",)]
    assert "example" not in setu_("rejects list") + setu_("preview p.yaml")
    setu_("verify p.yaml")


@pytest.mark.parametrize(
    ("steps", "sensitive", "refusal"),
    [
        ([], {"emial": "hash"}, "no stream has a column 'emial'; did you mean 'email'?"),
        (
            [{"compute": {"columns": {"loud": "upper(email)"}}}],
            {"email": "hash"},
            "loud is made from email and would land unmasked",
        ),
        (
            [{"validate": {"required": ["email"]}}, {"select": {"columns": ["id"]}}],
            {"email": "hash"},
            "add `sensitive: [email]` to the stream",
        ),
    ],
)
def test_a_way_past_the_mask_is_refused(write, setu_, steps, sensitive, refusal):
    write(*steps, policy={"sensitive": sensitive})
    assert refusal in setu_("run p.yaml", 2)
    assert not Path("out.db").exists()


def test_a_derived_column_can_be_declared_safe(save, work, sql):
    domain = {"compute": {"columns": {"domain": "split_part(email, '@', 2)"}}}
    save(domain, policy={"sensitive": {"email": "redact", "domain": "keep"}})
    work()
    assert sql("out.db", "SELECT DISTINCT email, domain FROM people") == [("***", "example.org")]


def test_a_sensitive_column_that_is_never_read_needs_nothing(write, setu_):
    write(POSITIVE, defaults={"select": ["id", "amount"]}, policy={"sensitive": {"email": "hash"}})
    assert setu_("run p.yaml --json")["rows_quarantined"] == 10
    assert "example" not in setu_("rejects list")


def test_a_caller_at_the_shell_needs_a_token_with_the_permission(write, setu_, site, monkeypatch):
    write(POSITIVE, policy={"permissions": ["pii"]})
    monkeypatch.setenv("SETU_TOKEN", add_token(site.database, "a", "viewer", SCHEDULER, ["pii"]))
    assert setu_("run p.yaml --json")["rows_written"] == 90

    monkeypatch.setenv("SETU_TOKEN", add_token(site.database, "b", "admin", SCHEDULER))
    assert "which b does not hold" in setu_("run p.yaml", 2)
    monkeypatch.delenv("SETU_TOKEN")
    for command in "run", "preview", "verify", "rejects replay":
        assert "p needs the permission pii" in setu_(f"{command} p.yaml", 2)


def test_only_a_holder_of_the_permission_queues_a_run(save, site, work):
    save(policy={"permissions": "pii"})
    with pytest.raises(setu.ConfigError, match="which bob does not hold"):
        enqueue(site, "p", Actor("bob", frozenset({"operator"})))
    enqueue(site, "p", Actor("ann", frozenset({"pii"})))
    assert work().status == "succeeded"


def test_a_tier_orders_the_queue(save, site, work):
    for name, policy in ("low", {"tier": "low"}), ("plain", None), ("urgent", {"tier": "critical"}):
        save(name=name, policy=policy)
        enqueue(site, name, Actor("ann"))
    assert [work().pipeline for _ in range(3)] == ["urgent", "plain", "low"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"policy": {"max_memory": 512}}, "policy.max_memory: give a size with its unit"),
        ({"policy": {"budget": {"limit": 5}}}, "policy.budget: give a price"),
        ({"policy": {"teir": "low"}}, "did you mean 'tier'?"),
        ({"alerts": {"reject_rate": 0.05}}, "alerts.reject_rate: give a share"),
        ({"alerts": {"lag": 30}}, "alerts.lag: give a time with its unit"),
        ({"alerts": {"notify": "ops"}}, "no notifier is named 'ops'"),
        ({"rollout": {"mode": "shadow", "sample": 5}}, "sample goes with `mode: canary`"),
    ],
)
def test_a_wrong_setting_is_refused_on_saving(save, keys, message):
    assert message in save(code=2, **keys)


def test_a_plain_copy_imports_none_of_this():
    script = """
import sys
from setu_pipelines.cli import main
main(["copy", "a.csv", "b.csv"], standalone_mode=False)
print(*{"apprise", "httpx", "prometheus_client", "psutil", "sqlalchemy"} & sys.modules.keys())
print(*(name for name in sys.modules if name.startswith("setu_server.") and ".plugin" not in name))
"""
    Path("a.csv").write_text("a,b\n1,2\n")
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert (done.stdout.strip(), Path("b.csv").exists()) == ("", True)
