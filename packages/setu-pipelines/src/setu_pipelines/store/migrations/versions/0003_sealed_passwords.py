"""Seal the passwords that connections and pipelines hold in clear, and hide those in history."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
import yaml
from alembic import context, op

from setu_pipelines.redaction import scrub_comments, scrubbed
from setu_pipelines.store import journal
from setu_pipelines.store.encryption import seal
from setu_pipelines.store.locks import digest
from setu_pipelines.store.migrations.rows import Row, rewrite, scrub

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("setu_connections", sa.Column("limited", sa.Boolean()))
    op.add_column("setu_pipeline_versions", sa.Column("sealed", sa.Text()))
    op.add_column("setu_rejects_kept", sa.Column("origin", sa.Text()))
    op.create_index("setu_rejects_by_origin", "setu_rejects_kept", ["origin"])
    op.add_column("setu_pipeline_versions", sa.Column("author", sa.Text()))
    op.execute("UPDATE setu_connections SET limited = sealed IS NOT NULL")
    op.add_column("setu_runs", sa.Column("kind", sa.Text(), server_default="run"))
    op.create_index("setu_runs_by_kind", "setu_runs", ["pipeline", "kind", "updated_at"])
    store, given = op.get_bind(), context.config.attributes
    rewrite(store, "setu_runs", _kind, "kind", "recipe")
    given["erased"] = any(
        [
            rewrite(store, "setu_connections", _connection, "options", "sealed", "folder"),
            rewrite(store, "setu_pipeline_versions", _version, "text"),
            rewrite(store, "setu_runs", _run, "source", "destination", "error", "recipe"),
            scrub(store, "setu_pipelines", "description"),
            scrub(store, "setu_verifications", "totals"),
        ]
    )
    for folder, key, change in (
        ("journal", "run", _journalled),
        ("verifications", "result", _result),
    ):
        for path in (given["home"] / folder).glob("*.json"):
            with suppress(FileNotFoundError, ValueError, KeyError):  # gone, cut short, or newer
                entry = json.loads(path.read_text("utf-8"))
                if (record := entry[key] | change(entry[key])) != entry[key]:
                    journal.write_entry(path, entry | {key: record})


def _sealed(value: Any) -> str:
    return seal(context.config.attributes["home"], value)


def _connection(row: Row) -> Row | None:
    if (shown := scrubbed(row["options"])) == row["options"]:
        return None
    if sa.inspect(op.get_bind()).has_table("setu_clearances"):  # or its clearance would lapse
        old, new = (
            digest(json.dumps(each, sort_keys=True), row["folder"])
            for each in (row["options"], shown)
        )
        moving = sa.text("UPDATE setu_clearances SET address = :new WHERE address = :old")
        op.execute(moving.bindparams(old=old, new=new))
    return {"options": shown, "sealed": row["sealed"] or _sealed(row["options"])}


def _version(row: Row) -> Row | None:
    """Only the secrets change, so that the document keeps its layout and its line numbers."""
    text = original = row["text"].removeprefix("\ufeff")
    events = yaml.parse(text.replace("\t", " ") if text.lstrip()[:1] == "{" else text)
    for event in reversed([each for each in events if isinstance(each, yaml.ScalarEvent)]):
        if (shown := scrubbed(event.value)) != event.value:
            start, end = event.start_mark.index, event.end_mark.index  # type: ignore[union-attr]
            anchor = f"&{event.anchor} " if event.anchor else ""
            lines = "\n" * text.count("\n", start, end)
            text = text[:start] + anchor + json.dumps(shown) + lines + text[end:]
    sealed = None if text == original else _sealed(row["text"])
    text = scrub_comments(text)
    return None if text == original else {"text": text, "sealed": sealed}


def _kind(run: Row) -> Row:
    window = run["run_id"].startswith("backfill-")
    return {"kind": "replay" if run["recipe"].get("replay_of") else "backfill" if window else "run"}


def _journalled(run: Row) -> Row:
    return _run(run) | _kind(run)


def _run(run: Row) -> Row:
    recipe = scrubbed(run["recipe"])
    if recipe != run["recipe"]:
        masked = _differences(run["recipe"]["data"], recipe["data"])
        recipe["hidden"] += [where for where in masked if where not in recipe["hidden"]]
    return _result(run) | {"recipe": recipe}


def _result(result: Row) -> Row:
    return {key: scrubbed(result[key]) for key in ("source", "destination", "error")}


def _differences(old: Any, new: Any) -> Iterator[list[Any]]:
    if isinstance(old, dict | list):
        for key in old if isinstance(old, dict) else range(len(old)):
            yield from ([key, *where] for where in _differences(old[key], new[key]))
    elif old != new:
        yield []
