import json
import socket
import ssl
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

import setu
from setu_pipelines import RunRequest, build, find_definition, run_pipeline
from setu_pipelines.store import timestamp
from setu_pipelines.store.runs import get_run, save_run
from setu_server.governance import run_monitor
from setu_server.governance.alerts.monitor import MissedRunMonitor
from setu_server.hooks import server_hooks
from setu_server.store.alerts import list_alerts
from setu_server.store.audit import list_audit

POSITIVE = {"validate": {"ranges": {"amount": {"min": 0}}}}
GONE = "sqlite:///gone.db"


@pytest.fixture
def raised(site):
    return lambda: [each.rule for each in list_alerts(site.database, status="open").items]


@pytest.fixture
def webhook(monkeypatch):
    hook = SimpleNamespace(status=200, bodies=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            hook.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(hook.status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{server.server_port}/t0ken")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield hook
        server.shutdown()


@pytest.fixture
def mailbox(tmp_path, monkeypatch):
    """An SMTP server that insists on STARTTLS and a login."""
    box = SimpleNamespace(reply="250 OK", mails=[])

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            box.mails.append(envelope)
            return box.reply

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("SMTP_PASSWORD", "p@ss/w&rd")
    server = Controller(
        Handler(),
        "127.0.0.1",
        port,
        server_hostname="localhost",
        tls_context=tls,
        require_starttls=True,
        auth_required=True,
        authenticator=lambda *given: AuthResult(success=given[-1] == (b"setu", b"p@ss/w&rd")),
    )
    server.start()
    box.url = (
        f"mailtos://setu:${{SMTP_PASSWORD}}@127.0.0.1:{port}?from=a@example.org&to=ops@example.org"
    )
    yield box
    server.stop()


def later(**span):
    return datetime.now(UTC) + timedelta(**span)


@pytest.mark.usefixtures("_either_store")
def test_a_failure_is_raised_once_acknowledged_and_resolved(write, setu_, site, raised):
    write(alerts={}, source=GONE)
    setu_("run p.yaml", 2)
    [alert] = setu_("alerts --json")["alerts"]
    assert (alert["pipeline"], alert["rule"]) == ("p", "failure")
    assert "gone.db" in alert["message"]

    setu_(f"alerts ack {alert['id']} --reason 'on it'")
    setu_("run p.yaml", 2)
    assert raised() == []
    assert [each.reason for each in list_audit(site.database).items] == ["on it"]

    write(alerts={})
    setu_("run p.yaml")
    assert [each["status"] for each in setu_("alerts list --status all --json")["alerts"]] == [
        "resolved"
    ]
    assert "there is no alert 99" in setu_("alerts ack 99", 2)


@pytest.mark.parametrize(
    ("alerts", "expected"), [({}, ["failure"]), ({"failure": "off"}, []), (None, ["failure"])]
)
def test_a_failed_job_alerts_unless_the_rule_is_off(save, work, raised, alerts, expected):
    save(alerts=alerts, source=GONE)
    assert (work().status, raised()) == ("failed", expected)


def test_a_run_whose_process_died_is_a_failure(save, setu_, site, raised):
    save(alerts={})
    run = get_run(site.database, setu_("run p --json")["run_id"])
    assert "no open alerts" in setu_("alerts check")
    now = dict.fromkeys(("started_at", "updated_at"), timestamp())
    save_run(site.database, replace(run, run_id="dead", status="running", **now))
    assert "its process died" in setu_("alerts check")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"alerts": {"reject_rate": "9.5%"}}, ["reject_rate"]),
        ({"alerts": {"reject_rate": "0%"}}, ["reject_rate"]),
        ({"alerts": {"reject_rate": "10%"}}, []),
        ({"alerts": {"duration": "0.001s"}}, ["duration"]),
        ({"alerts": {"duration": "1h"}}, []),
        ({"policy": {"tier": "critical"}}, ["reject_rate"]),
        ({"policy": {"tier": "critical"}, "alerts": {"reject_rate": "off"}}, []),
        ({"policy": {"tier": "low"}}, []),
    ],
)
def test_a_finished_run_is_judged_by_its_rules_and_tier(write, setu_, raised, keys, expected):
    write(POSITIVE, **keys)
    setu_("run p.yaml")
    assert raised() == expected


@pytest.mark.usefixtures("_either_store")
def test_a_pipeline_is_stale_until_it_succeeds(save, setu_, site, raised):
    save(alerts={"staleness": "2h"})
    MissedRunMonitor()(site, later(hours=1))
    assert raised() == []
    MissedRunMonitor()(site, later(hours=3))
    assert raised() == ["staleness"]
    setu_("run p")
    assert raised() == []
    MissedRunMonitor()(site, later(hours=3))
    assert raised() == ["staleness"]
    setu_("pipelines remove p")
    assert raised() == []
    MissedRunMonitor()(site, later(hours=3))
    assert raised() == []


@pytest.mark.parametrize(("limit", "expected"), [("0.001s", ["lag"]), ("1h", [])])
def test_a_continuous_run_is_judged_by_its_lag(write, site, raised, limit, expected):
    write(alerts={"lag": limit}, defaults={"cursor": "id"}, poll_seconds=0.01)
    cancel = threading.Event()
    request = RunRequest(
        follow=True, cancel=cancel, observe=lambda e: isinstance(e, setu.Lag) and cancel.set()
    )
    run_pipeline(site, build(site, find_definition(site, "p.yaml")), request)
    assert raised() == expected


def test_a_continuous_run_that_falls_silent_alerts_on_lag(write, site, raised, monkeypatch):
    write(alerts={"lag": "1m"}, defaults={"cursor": "id"})
    pipeline = build(site, find_definition(site, "p.yaml"))
    watch = run_monitor._RunMonitor(site, pipeline, RunRequest(follow=True))
    watch.observe(setu.Lag(0))
    watch.check()
    assert not raised()
    later = run_monitor.time.time() + 600
    monkeypatch.setattr(run_monitor.time, "time", lambda: later)
    watch.check()
    assert "lag" in str(raised())


def test_a_slow_run_alerts_before_it_ends(write, site, monkeypatch):
    monkeypatch.setattr(run_monitor, "_CHECK_SECONDS", 0.01)
    write(alerts={"duration": "0.01s"}, max_rows_per_second=2)
    cancel = threading.Event()
    request = RunRequest(
        cancel=cancel, observe=lambda e: "raised on duration" in str(e) and cancel.set()
    )
    stats = run_pipeline(site, build(site, find_definition(site, "p.yaml")), request)
    assert stats.status == "cancelled"


def test_an_alert_reaches_the_default_webhook_and_mail_once(write, setu_, webhook, mailbox):
    setu_("notifiers add chat '${HOOK}' --default")
    setu_(f"notifiers add mail '{mailbox.url}' --default")
    setu_("notifiers add other '${HOOK}'")
    write(POSITIVE, alerts={"reject_rate": "1%"})
    run = setu_("run p.yaml --json")
    setu_("run p.yaml")

    message = "10 of 100 rows were rejected (10.00%); the limit is 1%"
    [body], [envelope] = webhook.bodies, mailbox.mails
    assert (body["message"], body["run_id"], body["rule"]) == (
        message,
        run["run_id"],
        "reject_rate",
    )
    mail = message_from_bytes(envelope.content, policy=policy.default)
    assert (envelope.rcpt_tos, mail["Subject"]) == (
        ["ops@example.org"],
        "Setu alert: p: reject rate",
    )
    assert message in mail.get_body(["plain"]).get_content()


def test_a_distribution_adds_a_kind_of_notifier(write, setu_, tmp_path, monkeypatch, request):
    (about := tmp_path / "pager-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: pager\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[setu.server]\npager = outside_pager\n")
    (tmp_path / "outside_pager.py").write_text(
        "from pathlib import Path\n"
        "from setu_server.hooks import Notifier, hookimpl\n"
        "page = lambda url, alert: Path('paged').write_text(f'{url} {alert.rule}')\n"
        "setu_notifiers = hookimpl(lambda: [Notifier(['pager'], page)])\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    server_hooks.cache_clear()
    request.addfinalizer(server_hooks.cache_clear)
    setu_("notifiers add night pager://ann --default")
    write(alerts={}, source=GONE)
    setu_("run p.yaml", 2)
    assert Path("paged").read_text() == "pager://ann failure"


def test_failing_notifiers_fail_no_run_and_are_tried_again(write, setu_, site, webhook, mailbox):
    setu_("notifiers add chat '${HOOK}'")
    setu_(f"notifiers add mail '{mailbox.url}'")
    setu_("notifiers add unset '${NO_SUCH_HOOK}'")
    webhook.status, mailbox.reply = 503, "451 try later"
    write(POSITIVE, alerts={"reject_rate": "1%", "notify": ["chat", "mail", "unset"]})
    said = setu_("run p.yaml")
    assert "the webhook answered 503" in said
    assert "t0ken" not in said + setu_("alerts")
    assert "the mail was not taken" in setu_("notifiers test mail", 1)

    webhook.status, mailbox.reply = 200, "250 OK"
    for minutes in 0, 2, 5:
        MissedRunMonitor()(site, later(minutes=minutes))
    [alert] = list_alerts(site.database).items
    assert (alert.unsent, alert.tries, len(webhook.bodies)) == (["unset"], 3, 2)
    assert "${NO_SUCH_HOOK} has no value" in alert.error


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("mailtos://me:hunter2@localhost?to=a@example.org", "a secret cannot be saved"),
        ("ops@example.org", "starts with one of http://, https://, mailto://, mailtos://"),
    ],
)
def test_a_wrong_notifier_is_not_saved(setu_, url, message):
    assert message in setu_(f"notifiers add ops '{url}'", 2)
    assert setu_("notifiers list --json") == {"notifiers": []}
