"""The built-in kinds of notifier."""

from __future__ import annotations

import httpx

import setu
from setu_server.store.alerts import Alert

_TIMEOUT = 10


def post_webhook(url: str, alert: Alert) -> None:
    fields = "id", "pipeline", "rule", "message", "run_id", "raised_at"
    # Chat services show `text`, and take < and & in it as markup.
    text = f"{alert.pipeline}: {alert.message}".replace("&", "&amp;").replace("<", "&lt;")
    body = {"version": 1, "text": text} | {name: getattr(alert, name) for name in fields}
    with httpx.stream("POST", url, json=body, timeout=_TIMEOUT) as response:
        if not response.is_success:
            raise setu.FatalError(f"the webhook answered {response.status_code}")


def send_mail(url: str, alert: Alert) -> None:
    import apprise  # noqa: PLC0415 (start-up time)

    sender = apprise.Apprise(asset=apprise.AppriseAsset(app_id="Setu", async_mode=False))
    if not sender.add(url):
        raise setu.ConfigError("write it as mailtos://USER:PASSWORD@HOST?from=ADDRESS&to=ADDRESS")
    run = f"\nRun: {alert.run_id}" if alert.run_id else ""
    sent = sender.notify(
        title=f"Setu alert: {alert.pipeline}: {alert.rule.replace('_', ' ')}",
        body=f"{alert.message}\n{run}\nAcknowledge it with: setu alerts ack {alert.id}",
        body_format=apprise.NotifyFormat.TEXT,
    )
    if not sent:
        raise setu.FatalError("the mail was not taken; check the server, login and addresses")
