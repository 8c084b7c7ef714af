"""The commands that keep lists, and the filters of those that show them."""

import os


def test_a_path_is_allowed_and_taken_off_the_list(setu_):
    setu_("allow add path data")
    assert setu_("allow list --json")["allowed"] == [
        {"kind": "path", "value": os.path.abspath("data")}
    ]
    setu_("allow remove path data")
    assert setu_("allow list --json")["allowed"] == []


def test_a_notifier_is_removed(setu_):
    setu_("notifiers add chat '${HOOK}'")
    setu_("notifiers remove chat")
    assert setu_("notifiers list --json")["notifiers"] == []


def test_every_connection_is_listed_with_its_clearance(setu_):
    for name in "lake", "vault":
        setu_(f"connections add {name} {name}.db")
    setu_("clearances set vault restricted")
    levels = setu_("clearances list --json")["clearances"]
    assert levels == {"lake": "public", "vault": "restricted"}


def test_the_audit_log_is_narrowed_by_actor_and_action_and_paged(setu_):
    for line in "tokens add a", "tokens add b", "tokens revoke a":
        setu_(line)
    first = setu_("audit --action token.add --limit 1 --json")
    rest = setu_(f"audit --action token.add --after {first['next']} --json")
    [newer], [older] = first["entries"], rest["entries"]
    assert (newer["subject"], older["subject"], rest["next"]) == ("b", "a", None)
    assert len(setu_(f"audit --actor '{newer['actor']}' --json")["entries"]) == 3
    assert setu_("audit --actor someone-else --json")["entries"] == []
    assert "the mark that the last page ended with" in setu_("audit --after x", 2)


def test_alerts_are_narrowed_by_pipeline(save, setu_):
    save(source="sqlite:///gone.db", alerts={})
    setu_("run p", 2)
    found = [len(setu_(f"alerts list --pipeline {name} --json")["alerts"]) for name in "pq"]
    assert found == [1, 0]
