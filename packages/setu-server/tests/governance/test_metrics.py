import subprocess
import sys
import threading
import time
from datetime import UTC, datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

import setu
from setu_pipelines import RunRequest, build, run_pipeline
from setu_pipelines.host import saved_definition
from setu_pipelines.store.runs import purge_runs
from setu_server.store.audit import Actor
from setu_server.worker.queue import enqueue

POSITIVE = {"validate": {"ranges": {"amount": {"min": 0}}}}


@pytest.fixture
def scrape(setu_):
    def samples():
        return {
            (
                each.name.removeprefix("setu_"),
                *(v for k, v in each.labels.items() if k != "pipeline"),
            ): each.value
            for family in text_string_to_metric_families(setu_("metrics"))
            for each in family.samples
        }

    return samples


def test_runs_in_other_processes_add_up(save, work, site, scrape):
    save(POSITIVE, alerts={"reject_rate": "1%"})
    subprocess.run([sys.executable, "-m", "setu_pipelines", "run", "p"], check=True)
    work()
    enqueue(site, "p", Actor("ann"))
    expected = {
        ("runs_total", "succeeded"): 2,
        ("runs_total", "failed"): 0,
        ("rows_read_total",): 200,
        ("rows_written_total",): 180,
        ("rows_quarantined_total",): 20,
        ("run_rows_bucket", "0.0"): 0,
        ("run_rows_bucket", "100.0"): 2,
        ("run_rows_sum",): 180,
        ("run_duration_seconds_bucket", "+Inf"): 2,
        ("queue_wait_seconds_count",): 1,
        ("rejects_open",): 10,
        ("jobs", "queued", "default"): 1,
        ("alerts", "reject_rate", "open"): 1,
    }
    found = scrape()
    assert {key: found.get(key) for key in expected} == expected


@pytest.mark.usefixtures("_either_store")
def test_counters_outlive_a_resumption_and_a_purge(save, setu_, site, scrape):
    save(policy={"budget": {"limit": 50, "per_million_rows": 1_000_000}}, batch_rows=20)
    setu_("run p", 1)
    assert ("last_success_timestamp_seconds",) not in scrape()
    setu_("run p")
    assert purge_runs(site.database, datetime.now(UTC)) == 1
    found = scrape()
    assert (found["runs_total", "failed"], found["runs_total", "succeeded"]) == (1, 1)
    assert (found["rows_written_total",], found["cost_total",]) == (100, pytest.approx(100))
    assert ("last_success_timestamp_seconds",) in found


def test_a_run_that_cannot_start_counts_as_failed(save, setu_, work, scrape):
    save(source="${NO_SUCH_SOURCE}")
    setu_("run p", 2)
    work()
    assert scrape()["runs_total", "failed"] == 2


def test_lag_rises_with_the_clock_once_a_run_stops_reporting(
    save, setu_, site, scrape, monkeypatch
):
    save(defaults={"cursor": "id"}, poll_seconds=0.01)
    cancel = threading.Event()
    request = RunRequest(
        follow=True, cancel=cancel, observe=lambda e: isinstance(e, setu.Lag) and cancel.set()
    )
    run_pipeline(site, build(site, saved_definition(site, "p")), request)
    assert scrape()["lag_seconds",] < 600
    later = time.time() + 600
    monkeypatch.setattr(time, "time", lambda: later)
    assert scrape()["lag_seconds",] >= 600
    setu_("pipelines remove p")
    assert scrape()["lag_seconds",] < 600
