from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from setu_server.scheduler.ticks import fire, sync
from setu_server.store.alerts import list_alerts
from setu_server.store.audit import Actor
from setu_server.worker.backfill.runs import queue_backfill
from setu_server.worker.queue import cancel_job, enqueue

DOUBLED = {"compute": {"columns": {"amount": "CASE WHEN id <= 3 THEN amount * 2 ELSE amount END"}}}
POSITIVE = {"validate": {"ranges": {"amount": {"min": 0}}}}
NO_EMAIL = {"select": {"columns": ["id", "amount"]}}
AS_TEXT = {"cast": {"columns": {"amount": "string"}}}
ONE_MORE = {"compute": {"columns": {"twice": "amount * 2"}}}


@pytest.fixture
def first_amount(sql):
    return lambda: sql("out.db", "SELECT amount FROM people WHERE id = 1")[0][0]


def test_a_shadow_reports_differences_and_waits_to_be_promoted(save, setu_, site, first_amount):
    save()
    most = {"filter": {"where": "id <= 98"}}
    save(
        DOUBLED,
        ONE_MORE,
        most,
        {"select": {"columns": ["id", "amount", "twice"]}},
        rollout={"mode": "shadow"},
    )
    assert "version 1 runs" in setu_("run p")
    assert first_amount() == 1
    setu_("verify p")

    [trial] = setu_("rollouts show p --json")["trials"]
    report = trial["report"]
    assert (report["missing"], report["extra"], report["different"]) == (2, 0, 3)
    assert report["columns"] == ["people.email is dropped", "people.twice is new"]
    assert "amount=1   amount=2" in setu_("rollouts show p")
    assert list(site.store.folder("trials").iterdir()) == []

    setu_("rollouts promote p --reason intended")
    setu_("run p")
    assert first_amount() == 2
    assert [each.status for each in list_alerts(site.database).items] == ["resolved"]


def test_a_shadow_of_an_equal_version_finds_nothing(save, setu_, sql, postgres_url, monkeypatch):
    monkeypatch.setenv("SCRATCH", postgres_url)
    setu_("connections add scratch '${SCRATCH}'")
    save(POSITIVE, defaults={"cursor": "id"})
    save(POSITIVE, defaults={"cursor": "id"}, rollout={"mode": "shadow", "scratch": "scratch"})
    for _ in range(2):
        [trial] = setu_("rollouts try p --json")["trials"]
        assert (trial["status"], trial["summary"]) == ("held", "no row differs")
        assert trial["report"]["streams"][0]["rows_target"] == 90


def test_a_canary_that_goes_well_takes_over(save, work, setu_, first_amount):
    save(POSITIVE)
    save(DOUBLED, POSITIVE, rollout={"mode": "canary", "sample": 20})
    assert (work().version, first_amount()) == (2, 2)
    [trial] = setu_("rollouts show p --json")["trials"]
    assert trial["summary"] == "2 of 20 sampled rows were rejected"
    assert len(setu_("rejects list --json")["rejects"]) == 10


@pytest.mark.parametrize(
    ("steps", "keys", "cause"),
    [
        ([DOUBLED, POSITIVE], {}, "10.0% of the sample of people was rejected, up from 0.0%"),
        ([{"filter": {"where": "nope > 1"}}], {}, "nope"),
        ([DOUBLED], {"destination": "sqlite:///p.yaml"}, "not a"),
    ],
)
def test_a_canary_that_fails_falls_back(save, work, site, first_amount, steps, keys, cause):
    save()
    save(*steps, rollout={"mode": "canary"}, **keys)
    job = work()
    assert (job.status, job.version, first_amount()) == ("succeeded", 1, 1)
    [alert] = list_alerts(site.database).items
    assert cause in alert.message
    assert "version 1 stays in force" in alert.message


def test_the_fall_back_skips_versions_that_were_never_in_force(save, setu_, first_amount):
    save()
    save(DOUBLED, rollout={"mode": "shadow"})
    save(DOUBLED, POSITIVE, rollout={"mode": "canary"})
    assert "version 1 runs" in setu_("run p")
    save(DOUBLED, POSITIVE, rollout={"mode": "canary", "reject_rate": "10%"})
    assert "version 4 runs" in setu_("run p")
    assert first_amount() == 2


def test_a_backfill_uses_the_version_in_force(save, site, work, first_amount):
    save(defaults={"cursor": "id"})
    save(DOUBLED, defaults={"cursor": "id"}, rollout={"mode": "shadow"})
    queue_backfill(site, "p", Actor("ann"), start="1", end="3", window="2")
    assert (work().version, first_amount()) == (1, 1)


def test_trouble_that_stops_both_versions_decides_nothing(save, setu_):
    save(source="${SHOP}")
    save(DOUBLED, source="${SHOP}", rollout={"mode": "canary"})
    assert "version 2 is tried next time" in setu_("run p", 2)
    assert "version 2 runs" in setu_("run p --param SHOP=sqlite:///in.db")


def test_a_scratch_target_must_be_cleared_too(save, setu_):
    setu_("connections add vault sqlite:///out.db")
    setu_("connections add open sqlite:///open.db")
    setu_("clearances set vault internal")
    keys = {"destination": "vault", "policy": {"classification": "internal"}}
    save(**keys)
    save(rollout={"mode": "canary", "scratch": "open"}, **keys)
    assert "open is cleared only for public" in setu_("rollouts try p", 1)


def test_compatibility_refuses_a_dropped_or_retyped_column_but_not_a_new_one(save, setu_):
    safely = {"rollout": {"compatibility": True}}
    save(**safely)
    assert "people.email is dropped" in save(NO_EMAIL, code=2, **safely)
    assert "people.amount changes from bigint to text" in save(AS_TEXT, code=2, **safely)
    assert "people is no longer written" in save(code=2, prefix="new_", **safely)
    assert "version 2" in save(ONE_MORE, **safely)
    assert "version 2 runs" in setu_("run p")


def test_compatibility_that_could_not_be_checked_on_saving_holds_at_the_run(save, setu_, sql):
    save(source="${SHOP}")
    save(NO_EMAIL, source="${SHOP}", rollout={"compatibility": True})
    assert "people.email is dropped); version 1 runs" in setu_("run p --param SHOP=sqlite:///in.db")
    assert sql("out.db", "SELECT count(email) FROM people") == [(100,)]


@pytest.mark.parametrize(
    "stream", [{"where": "id < 0"}, {"query": "SELECT * FROM people WHERE id < 0", "key": "id"}]
)
def test_a_canary_that_leaves_rows_out_fails_and_loses_none(save, setu_, sql, stream):
    save(streams={"people": {"cursor": "id"}})
    setu_("run p")
    sql("in.db", "INSERT INTO people VALUES (101, NULL, 1)")
    save(streams={"people": {"cursor": "id", **stream}}, rollout={"mode": "canary"})
    assert "gives 0 rows, down from 101); version 1 runs" in setu_("run p")
    assert sql("out.db", "SELECT count(*) FROM people") == [(101,)]


def test_going_back_brings_the_rows_that_a_canary_left_out_beyond_its_sample(save, setu_, sql):
    cursor = {"defaults": {"cursor": "id"}}
    save(**cursor)
    setu_("run p")
    sql("in.db", "INSERT INTO people VALUES (101, NULL, 1), (102, NULL, 1)")
    save({"filter": {"where": "id <> 101"}}, rollout={"mode": "canary", "sample": 10}, **cursor)
    assert "version 2 runs" in setu_("run p")
    save(**cursor)
    setu_("run p")
    assert sql("out.db", "SELECT count(*) FROM people") == [(102,)]


def test_a_canary_can_mend_a_version_that_no_longer_plans(save, setu_):
    save({"filter": {"where": "nope > 1"}})
    save(rollout={"mode": "canary"})
    assert "version 2 runs" in setu_("run p")


@pytest.mark.parametrize("masking", [1, 2])
def test_a_shadow_hides_what_either_version_holds_sensitive(save, setu_, site, masking):
    policies = {masking: {"sensitive": {"email": "redact"}}}
    save(policy=policies.get(1))
    save(policy=policies.get(2), rollout={"mode": "shadow"})
    shown = setu_("rollouts try p") + str(setu_("rollouts show p --json"))
    assert "100 different" in shown
    kept = b"".join(each.read_bytes() for each in site.home.rglob("*") if each.is_file())
    assert "example.org" not in shown + kept.decode(errors="ignore")


def test_a_later_mask_hides_the_samples_of_earlier_trials(save, setu_):
    save()
    save({"compute": {"columns": {"email": "upper(email)"}}}, rollout={"mode": "shadow"})
    assert "example.org" in setu_("rollouts try p")
    save(policy={"sensitive": {"EMAIL": "hash"}})
    shown = setu_("rollouts show p") + str(setu_("rollouts show p --json"))
    assert "example.org" not in shown.lower()


def test_a_canary_writes_no_value_that_the_new_version_masks(save, setu_, sql):
    setu_("connections add scratch sqlite:///scratch.db")
    save(POSITIVE)
    rollout = {"mode": "canary", "scratch": "scratch"}
    save(POSITIVE, policy={"sensitive": {"email": "redact"}}, rollout=rollout)
    assert "passed" in setu_("rollouts try p")
    assert b"example.org" not in Path("scratch.db").read_bytes()


def test_the_version_in_force_runs_by_its_own_permissions(save, setu_, site, work, first_amount):
    save()
    save(DOUBLED, policy={"permissions": "pii"}, rollout={"mode": "shadow"})
    assert "may not try version 2; version 1 runs" in setu_("run p")
    job = work()
    assert (job.status, job.version, first_amount()) == ("succeeded", 1, 1)
    assert setu_("rollouts show p --json")["trials"] == []


def test_a_pending_version_lifts_no_permission(save, setu_, site):
    save(policy={"permissions": "pii"})
    save(DOUBLED, rollout={"mode": "shadow"})
    for command in "run p", "jobs start p", "rollouts try p", "rollouts promote p":
        assert "needs the permission pii" in setu_(command, 2)


def test_a_job_needs_the_permissions_of_the_version_that_it_gets(save, site, work):
    save()
    enqueue(site, "p", Actor("bob", frozenset()))
    save(policy={"permissions": "pii"})
    assert "which bob does not hold" in work().error
    assert not Path("out.db").exists()


def test_a_schedule_has_the_tier_of_the_version_in_force(save, setu_, site, work):
    def priority(hours):
        sync(site)
        [job] = fire(site, datetime.now(UTC) + timedelta(hours=hours))
        cancel_job(site.database, job.id, Actor("ann"))
        return job.priority

    hourly = {"schedule": {"every": "1h"}}
    save(policy={"tier": "critical"}, **hourly)
    save(policy={"tier": "low"}, rollout={"mode": "shadow"}, **hourly)
    setu_("rollouts try p")
    assert priority(1.5) == 10
    setu_("rollouts promote p")
    assert priority(2.5) == -10
