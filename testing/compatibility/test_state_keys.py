"""Rejects and mirrored state that an earlier release stored pass to today's state key."""

from compatibility.folders import sql
from compatibility.test_home import opened, run

__all__ = ["opened"]


def test_rejects_and_the_mirror_are_carried_over(opened):
    opened()
    [before] = run("state show --json")["streams"]
    sql("in.db", "INSERT INTO orders VALUES (4, 40, NULL)")
    run("run orders.yaml")
    [after] = run("state show --json")["streams"]
    assert (before["watermark"], after["watermark"]) == ("3", "4")
    flows = sql("home/state.db", "SELECT flow FROM setu_rejects_kept WHERE status = 'open'")
    assert flows == [(after["state_key"],)]
