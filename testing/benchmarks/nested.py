"""Time nested JSON orders into three Postgres tables, with Setu and dlt, and check every value."""

import argparse
import hashlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

from benchmarks import tools
from benchmarks.__main__ import table
from benchmarks.rounds import Result
from benchmarks.stores import Stores, psql
from testbed.server import HOST

TOOLS = "setu", "dlt-csv", "dlt-parquet"
_CITIES = "Pune", "Lisbon", "Osaka", "Quito", "Nairobi", "Oslo"
_ORDER = (
    "o.id, o.status, to_char(o.placed_at::timestamptz AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI'),"
    " o.gift::text, o.customer__name, o.customer__address__city, o.customer__address__zip"
)
_CHILDREN = {
    "items": "c.sku, c.quantity, round(c.price::numeric * 100)",
    "payments": "c.method, round(c.amount::numeric * 100)",
}


def orders(count: int) -> Iterator[dict[str, Any]]:
    """Each has 0 to 6 items, and 1 or 2 payments."""
    random = Random(0)
    for id in range(count):
        address = {"city": random.choice(_CITIES), "zip": f"{random.randrange(10**5):05}"}
        yield {
            "id": id,
            "status": random.choice(["new", "paid", "sent"]),
            "placed_at": f"2024-03-{1 + id % 28:02}T{id % 24:02}:{id % 60:02}:00Z",
            "gift": random.random() < 0.1,
            "customer": {"name": f"Customer {random.randrange(10**6)}", "address": address},
            "items": [
                {
                    "sku": f"SKU-{random.randrange(10**5)}",
                    "quantity": random.randint(1, 9),
                    "price": random.randrange(10**5) / 100,
                }
                for _ in range(random.randint(0, 6))
            ],
            "payments": [
                {"method": random.choice(["card", "cash"]), "amount": random.randrange(10**6) / 100}
                for _ in range(random.randint(1, 2))
            ],
        }


def _write(path: Path, count: int) -> list[str]:
    """The file; and for each table its rows and the sum of their hashes, as `_found` gives them."""
    totals = {name: [0, 0] for name in ("orders", *_CHILDREN)}

    def add(name: str, *values: object) -> None:
        totals[name][0] += 1
        totals[name][1] += int(hashlib.md5("|".join(map(str, values)).encode()).hexdigest()[:8], 16)

    with path.open("w") as file:
        for order in orders(count):
            file.write(json.dumps(order) + "\n")
            id, who, at = order["id"], order["customer"], order["placed_at"][:16].replace("T", " ")
            gift = str(order["gift"]).lower()
            add("orders", id, order["status"], at, gift, who["name"], *who["address"].values())
            for name in _CHILDREN:
                for place, item in enumerate(order[name], 1):
                    *others, money = item.values()
                    add(name, id, place, *others, round(money * 100))
    return [f"{rows}|{total}" for rows, total in totals.values()]


def _found(url: str, tool: str, keyed: bool) -> list[str]:
    link, place = "o._dlt_id = c._dlt_parent_id", "c._dlt_list_idx + 1"
    if tool == "setu":
        link, place = "o.id = c._parent_id" if keyed else "o._setu_id = c._setu_parent", "_position"
    tables = [(_ORDER, "orders o")] + [
        (f"o.id, {place}, {columns}", f"orders__{name} c LEFT JOIN orders o ON {link}")
        for name, columns in _CHILDREN.items()
    ]
    summed = (
        "SELECT count(*), sum(('x' || left(md5(concat_ws('|', {})), 8))::bit(32)::bigint) FROM {}"
    )
    command = [*psql(url, *(summed.format(*each) for each in tables)), "-At"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.split()


def _take_turn(stores: Stores, result: Result, path: Path, expected: list[str]) -> None:
    keyed = result.job != "nested"
    with (
        tempfile.TemporaryDirectory(prefix="setu-bench-") as folder,
        stores.target("postgres", 0, Path(folder)) as url,
        socket.socket() as never_listening,
    ):
        never_listening.bind((HOST, 0))
        trial = tools.Trial(str(path), url, Path(folder), upsert=keyed)
        if result.tool == "setu":
            command = tools.setu(trial, "--nested", "tables", *["--key", "id"] * keyed)
        else:
            script = [tools.dlt(trial)[0], "-P", str(tools.HERE / "dlt_nested.py")]
            command = [*script, str(path), url, result.tool.removeprefix("dlt-"), *["id"] * keyed]
        os.sync()
        watch = subprocess.run(
            [sys.executable, "-IS", tools.HERE / "stopwatch.py", *command],
            env=tools.environment(trial, f"http://{HOST}:{never_listening.getsockname()[1]}"),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=True,
        )
        seconds, megabytes, status = map(float, watch.stdout.split())
        result.seconds.append(seconds)
        result.megabytes.append(megabytes)
        if status:
            print(watch.stderr[-2000:], file=sys.stderr)
            result.fault = f"exit status {status:.0f}"
        elif _found(url, result.tool, keyed) != expected:
            result.fault = "values differ"


def main() -> int:
    parser = argparse.ArgumentParser(prog="nox -s bench -- nested", description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--keyed", action="store_true", help="upsert by id, and in dlt merge")
    options = parser.parse_args()
    job = "nested-keyed" if options.keyed else "nested"
    results = [Result(job, tool, options.rows) for tool in options.tools]
    with Stores() as stores, tempfile.TemporaryDirectory(prefix="setu-bench-") as folder:
        expected = _write(path := Path(folder, "orders.jsonl"), options.rows)
        for turn in range(options.rounds):
            for result in Random(turn).sample(results, len(results)):
                if not result.fault:
                    _take_turn(stores, result, path, expected)
    print(table(results))
    return any(result.fault for result in results if result.tool == "setu")


if __name__ == "__main__":
    sys.exit(main())
