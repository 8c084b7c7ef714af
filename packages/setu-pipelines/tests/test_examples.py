import json
from decimal import Decimal
from pathlib import Path

import psycopg
import pyarrow.parquet as pq

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples"


def test_clean_orders(cli, folder, sql):
    done = cli(f"run {EXAMPLES}/clean-orders.yaml --param OUT={folder} --json").json["streams"][0]
    counts = [done[f"rows_{n}"] for n in ("read", "written", "quarantined", "filtered")]
    assert counts == [12, 10, 1, 1]
    [(email, total)] = sql("warehouse.db", "SELECT email, total FROM orders WHERE id = 1003")
    assert (len(email), Decimal(str(total))) == (64, Decimal("24.60"))
    assert json.loads((folder / "rejects.jsonl").read_text())["row"]["id"] == "1008"


def test_revenue_by_product(cli, folder):
    cli(f"run {EXAMPLES}/revenue-by-product.yaml --param OUT={folder} --param SINCE=2025-03-07")
    rows = {row.pop("product"): row for row in pq.read_table("revenue.parquet").to_pylist()}
    assert rows["Filter papers"] == {"orders": 2, "revenue": Decimal("3.00")}
    assert "Kettle" not in rows


def test_events(cli, folder, sql):
    for _ in range(2):
        cli(f"run {EXAMPLES}/events.yaml --param OUT={folder}")
    rows = sql("warehouse.db", "SELECT page, country FROM events WHERE id > 1 ORDER BY id")
    assert rows == [("/kettles", "India"), ("/grinders", "Germany"), ("/", None)]


def test_postgres_to_warehouse(cli, new_postgres, monkeypatch):
    monkeypatch.setenv("SHOP_URL", shop := new_postgres())
    monkeypatch.setenv("WAREHOUSE_URL", warehouse := new_postgres())
    changes = [
        "CREATE TABLE orders (id int PRIMARY KEY, updated_at timestamptz DEFAULT now());"
        "CREATE TABLE customers (id int PRIMARY KEY, phone text); INSERT INTO orders VALUES (1);"
        "INSERT INTO customers VALUES (1, '555-010-1234'), (2, '555-010-9876')",
        "INSERT INTO orders VALUES (2); DELETE FROM customers WHERE id = 2",
    ]
    for change in changes:
        with psycopg.connect(shop) as connection:
            connection.execute(change)
        cli(f"run {EXAMPLES}/postgres-to-warehouse.yaml")
    with psycopg.connect(warehouse) as connection:
        assert connection.execute("SELECT id FROM orders ORDER BY 1").fetchall() == [(1,), (2,)]
        assert connection.execute("SELECT * FROM customers").fetchall() == [(1, "***1234")]
