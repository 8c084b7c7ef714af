"""Time nested JSON orders into three Postgres tables, with Setu and dlt, and check every value."""

import hashlib
import json
import sys
from collections.abc import Callable
from functools import cache, partial

from benchmarks import orders, rounds, tools
from benchmarks.rounds import Job, Tool, Trial
from benchmarks.stores import query

_ORDER = (
    "o.id, o.status, to_char(o.placed_at::timestamptz AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI'),"
    " o.gift::text, o.customer__name, o.customer__address__city, o.customer__address__zip"
)
_CHILDREN = {
    "items": "c.sku, c.quantity, round(c.price::numeric * 100)",
    "payments": "c.method, round(c.amount::numeric * 100)",
}


@cache
def _expected(path: str) -> list[tuple[int, ...]]:
    """For each table, its rows and the sum of their hashes."""
    totals = {name: [0, 0] for name in ("orders", *_CHILDREN)}

    def add(name: str, *values: object) -> None:
        totals[name][0] += 1
        totals[name][1] += int(hashlib.md5("|".join(map(str, values)).encode()).hexdigest()[:8], 16)

    with open(path) as file:
        for order in map(json.loads, file):
            id, who, at = order["id"], order["customer"], order["placed_at"][:16].replace("T", " ")
            gift = str(order["gift"]).lower()
            add("orders", id, order["status"], at, gift, who["name"], *who["address"].values())
            for name in _CHILDREN:
                for place, item in enumerate(order[name], 1):
                    *others, money = item.values()
                    add(name, id, place, *others, round(money * 100))
    return [tuple(each) for each in totals.values()]


def _difference(link: str, place: str, trial: Trial) -> str:
    """`link` joins a child `c` to its order `o`, and `place` is its position there."""
    tables = [(_ORDER, "orders o")] + [
        (f"o.id, {place}, {columns}", f"orders__{name} c LEFT JOIN orders o ON {link}")
        for name, columns in _CHILDREN.items()
    ]
    summed = (
        "SELECT count(*), sum(('x' || left(md5(concat_ws('|', {})), 8))::bit(32)::bigint) FROM {}"
    )
    found = [query(trial.target, summed.format(*each))[0] for each in tables]
    return "" if found == _expected(trial.source) else "values differ"


def _job(name: str, title: str, link: str, *key: str) -> Job:
    def setu(trial: Trial) -> list[str]:
        upsert = ["--mode", "upsert", "--key", *key] if key else []
        return tools.setu(trial, "--nested", "tables", *upsert)

    def dlt(through: str) -> Callable[[Trial], list[str]]:
        return lambda t: tools.peer_script("dlt_nested.py", t.source, t.target, through, *key)

    by_dlt = partial(_difference, "o._dlt_id = c._dlt_parent_id", "c._dlt_list_idx + 1")
    peers = (Tool(f"dlt-{through}", dlt(through), by_dlt) for through in ("csv", "parquet"))
    taking_part, check = (Tool("setu", setu), *peers), partial(_difference, link, "_position")
    return Job(name, title, orders.in_json_lines, "postgres", taking_part, check, orders.rows)


JOBS = (
    _job("nested", "Nested orders to three tables", "o._setu_id = c._setu_parent"),
    _job("nested-keyed", "Nested orders, upserted by key", "o.id = c._parent_id", "id"),
)

if __name__ == "__main__":
    sys.exit(rounds.main("nested", __doc__, JOBS))
