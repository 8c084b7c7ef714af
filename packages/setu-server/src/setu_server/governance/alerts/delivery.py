"""Saved notifiers, and sending each alert to them until they take it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

import setu
from setu_pipelines import Workspace
from setu_pipelines.host import LITERAL_SECRET_ERROR, REFERENCE, check_name, expand_references
from setu_pipelines.store import Database, seal, timestamp, unseal
from setu_server.hooks import Notifier, server_hooks
from setu_server.store.alerts import SELECT_ALERTS, Alert, Verdicts, apply_verdicts
from setu_server.store.audit import Actor, audited
from setu_server.store.tables import alerts, notifiers

MAX_TRIES = 10


@dataclass(frozen=True)
class SavedNotifier:
    name: str
    url: str
    """With `${NAME}` in place of every secret."""
    default: bool
    sealed: str | None = field(default=None, repr=False)
    """The whole URL, encrypted. `url` then has masks for secrets."""

    @property
    def shown(self) -> str:
        """A webhook's path is often its only secret."""
        found = re.fullmatch(r"(?is)(https?://[^/?]+/)(.+)", self.url)
        return found[1] + setu.MASK if found and not REFERENCE.search(found[2]) else self.url


def list_notifiers(database: Database) -> list[SavedNotifier]:
    return [SavedNotifier(**row) for row in database.rows(notifiers.select().order_by("name"))]


def save_notifier(workspace: Workspace, notifier: SavedNotifier, actor: Actor) -> None:
    """For a URL that is kept as it is written, and so has a variable for each secret."""
    # Without the slash, an address in the query would read as the end of a login.
    written = [*setu.secrets_of(notifier.url.replace("?", "/?", 1))]
    if not all(map(REFERENCE.search, written)):
        raise setu.ConfigError(LITERAL_SECRET_ERROR)
    url, unset = _expanded(workspace, notifier.url)
    if url or not unset:
        _kind(url)
    store_notifier(workspace.database, notifier, actor)


def sealed_notifier(workspace: Workspace, name: str, url: str, default: bool) -> SavedNotifier:
    """For a URL with its secrets written out. Only its scheme and host are kept in clear."""
    if REFERENCE.search(url := url.strip()):
        raise setu.ConfigError(
            "a variable cannot be read from here; type the secret itself, which is stored encrypted"
        )
    _kind(url)
    if setu.MASK in url:
        raise setu.ConfigError("the URL has *** in place of a secret; type it whole")
    # A password may hold any mark, so a host is shown only where the URL has just one reading.
    bare = re.sub(r"(?<=[?&])(from|to|cc|bcc)=[^&]*", "", url)
    plain = re.fullmatch(r"(\w+://)(?:[^/?@]*@)?([\w.-]+(?::\d+)?)(?:[/?][^@]*)?", bare)
    shown = (f"{plain[1]}{plain[2]}/" if plain else f"{url.partition(':')[0]}://") + setu.MASK
    return SavedNotifier(name, shown, default, seal(workspace.home, url))


def store_notifier(database: Database, notifier: SavedNotifier, actor: Actor) -> None:
    check_name("notifier", notifier.name)
    with audited(database, actor, "notifier.save", notifier.name) as connection:
        connection.execute(database.upsert(notifiers, vars(notifier)))


def remove_notifier(database: Database, name: str, actor: Actor) -> None:
    find_notifier(database, name)
    with audited(database, actor, "notifier.remove", name) as connection:
        connection.execute(notifiers.delete().where(notifiers.c.name == name))


def find_notifier(database: Database, name: str) -> SavedNotifier:
    saved = {each.name: each for each in list_notifiers(database)}
    if name in saved:
        return saved[name]
    if saved and "://" not in name:
        raise setu.ConfigError(f"no notifier is named {name!r}; {setu.suggest(name, saved)}")
    what = "notify takes names, not URLs" if "://" in name else f"no notifier is named {name!r}"
    raise setu.ConfigError(f"{what}; save one with `setu notifiers add NAME URL`")


def _expanded(workspace: Workspace, url: str) -> tuple[str, list[str]]:
    """The URL, and the variables in it that are not set. Any may be read: a shell user saved it."""
    unset = []

    def lookup(name: str) -> str:
        if name not in os.environ:
            unset.append(name)
        return os.environ.get(name, "")

    expanded = expand_references(url.strip(), lookup)
    workspace.secrets.update(setu.secrets_of(expanded))
    return expanded, unset


def _kind(url: str) -> Notifier:
    found = [each for some in reversed(server_hooks().setu_notifiers()) for each in some]
    kinds: dict[str, Notifier] = {scheme: kind for kind in found for scheme in kind.schemes}
    if kind := kinds.get(url.partition("://")[0].lower()):
        return kind
    raise setu.ConfigError(f"a notifier's URL starts with one of {'://, '.join(sorted(kinds))}://")


def send(workspace: Workspace, name: str, alert: Alert) -> str | None:
    """Tell one notifier. Returns why that failed, without its URL, which may be a secret."""
    url = ""
    try:
        saved = find_notifier(workspace.database, name)
        written = unseal(workspace.home, saved.sealed) if saved.sealed else saved.url
        url, unset = _expanded(workspace, written)
        for variable in unset:
            raise setu.ConfigError(f"${{{variable}}} has no value; set that environment variable")
        _kind(url).send(url, alert)
    except Exception as error:
        return f"{name}: {setu.redact(workspace.explain(error), [url] if url else [])}"
    return None


def send_test(workspace: Workspace, name: str) -> None:
    alert = Alert(
        0, "setu", "test", "this is a test, and nothing is wrong", None, "open", timestamp()
    )
    if problem := send(workspace, name, alert):
        raise setu.FatalError(problem)


def update_alerts(
    workspace: Workspace,
    pipeline: str,
    verdicts: Verdicts,
    notify: Sequence[str] | None,
    run_id: str | None = None,
) -> list[str]:
    """Raise and resolve a pipeline's alerts, and send the new ones. Returns lines for its user."""
    lines = []
    for each in apply_verdicts(workspace.database, pipeline, verdicts, notify, run_id):
        _deliver(workspace, each, datetime.now(UTC))
        [row] = workspace.database.rows(SELECT_ALERTS.where(alerts.c.id == each))
        unsent = f" (not sent to {row['error']})" if row["error"] else ""
        lines.append(f"alert {each} was raised on {row['rule'].replace('_', ' ')}{unsent}")
    return lines


def deliver_due(workspace: Workspace, now: datetime) -> None:
    due = sa.select(alerts.c.id).where(alerts.c.send_at <= timestamp(now)).order_by("send_at")
    for row in workspace.database.rows(due.limit(100)):
        _deliver(workspace, row["id"], now)


def _deliver(workspace: Workspace, alert_id: int, now: datetime) -> None:
    database, this = workspace.database, alerts.c.id == alert_id
    with database.lock(f"alert {alert_id}") as mine:
        rows = database.rows(SELECT_ALERTS.where(this, alerts.c.send_at <= timestamp(now)))
        if not (mine and rows):
            return
        alert = Alert(**rows[0])
        failed = {name: why for name in alert.unsent if (why := send(workspace, name, alert))}
        again = failed and alert.tries + 1 < MAX_TRIES
        outcome = {
            "unsent": list(failed),
            "tries": alert.tries + 1,
            "error": "; ".join(failed.values()) or None,
            "send_at": timestamp(now + timedelta(minutes=2**alert.tries)) if again else None,
        }
        database.change(alerts.update().where(this).values(outcome))
