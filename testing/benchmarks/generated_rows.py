"""One tool's side of the generator benchmark, in a process of its own: TOOL URL ROWS."""

import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from importlib import import_module
from itertools import islice
from typing import Any

PAGE_ROWS = 10_000
STATUSES = "new", "paid", "shipped", "returned"
START = datetime(2024, 1, 1, tzinfo=UTC)
EXPECTED = f"""
    SELECT n AS id, n * 7919 % 100000 AS customer_id,
        (ARRAY{list(STATUSES)})[n % 4 + 1] AS status,
        'user' || n % 50000 || '@example.com' AS email,
        n % 9 + 1 AS quantity, n % 100000 * 0.01 AS price, (n % 1000)::float8 / 8 AS weight,
        n % 5 = 0 AS gift, timestamptz '{START}' + n * interval '1 second' AS created_at,
        CASE WHEN n % 3 = 0 THEN 'leave parcel ' || n || ' at the door' END AS note
    FROM generate_series(0::bigint, {{rows}} - 1) AS n
"""
"""The same rows, as Postgres works them out."""


def orders(rows: int) -> Iterator[dict[str, Any]]:
    for n in range(rows):
        yield {
            "id": n,
            "customer_id": n * 7919 % 100_000,
            "status": STATUSES[n % 4],
            "email": f"user{n % 50_000}@example.com",
            "quantity": n % 9 + 1,
            "price": Decimal(n % 100_000).scaleb(-2),
            "weight": n % 1000 / 8,
            "gift": n % 5 == 0,
            "created_at": START + timedelta(0, n),
            "note": None if n % 3 else f"leave parcel {n} at the door",
        }


def with_dlt(url: str, rows: int, file_format: str) -> None:
    """dlt is faster given pages of dicts than single ones, and with a worker for each core."""
    dlt, each = import_module("dlt"), orders(rows)
    dlt.config["normalize.workers"] = 2
    dlt.config["data_writer.file_max_items"] = 100_000
    pages = iter(lambda: list(islice(each, PAGE_ROWS)), [])
    sink = dlt.destinations.postgres(url)
    pipeline = dlt.pipeline("benchmark", destination=sink, dataset_name="public")
    pipeline.run(dlt.resource(pages, name="orders"), loader_file_format=file_format)


if __name__ == "__main__":
    tool, url, rows = sys.argv[1], sys.argv[2], int(sys.argv[3])
    if tool == "setu":
        import_module("setu").copy(orders(rows), url)
    elif tool == "floor":
        sum(1 for _ in orders(rows))
    else:
        with_dlt(url, rows, tool.removeprefix("dlt-"))
