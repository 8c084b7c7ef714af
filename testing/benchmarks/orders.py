"""Nested orders as JSON lines: generating them, and reading them with their types declared."""

import json
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.rounds import scaled
from benchmarks.stores import Stores
from testbed.programs import cache_folder

COLUMNS = {
    "id": "BIGINT",
    "status": "VARCHAR",
    "placed_at": "TIMESTAMP",
    "gift": "BOOLEAN",
    "customer": "STRUCT(name VARCHAR, address STRUCT(city VARCHAR, zip VARCHAR))",
    "items": "STRUCT(sku VARCHAR, quantity BIGINT, price DECIMAL(18,6))[]",
    "payments": "STRUCT(method VARCHAR, amount DECIMAL(18,6))[]",
}
_CITIES = "Pune", "Lisbon", "Osaka", "Quito", "Nairobi", "Oslo"

rows = scaled(500_000)


def _orders(count: int) -> Iterator[dict[str, Any]]:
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


def in_json_lines(stores: Stores, scale: float) -> str:
    path = cache_folder() / "orders" / str(rows(scale)) / "orders.jsonl"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".partial").open("w") as partial:
            partial.writelines(json.dumps(order) + "\n" for order in _orders(rows(scale)))
        Path(partial.name).rename(path)
    return str(path)


def typed(path: str) -> str:
    """DuckDB's FROM item for the file."""
    return f"read_json('{path}', columns = {COLUMNS})"
