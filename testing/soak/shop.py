"""A small shop in MySQL, and an application that keeps writing to it. Its keys cascade."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from typing import Any

from testbed import mysql

CUSTOMERS = 10_000
RATE = 50
TABLES = "customers", "orders", "items", "tickets", "audit"
_SCHEMA = f"""
CREATE TABLE customers (
    id int unsigned AUTO_INCREMENT PRIMARY KEY, email varchar(60) NOT NULL UNIQUE,
    active tinyint(1) NOT NULL DEFAULT 1, referrer int unsigned,
    changed datetime(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6),
    FOREIGN KEY (referrer) REFERENCES customers (id) ON DELETE SET NULL);
CREATE TABLE orders (
    id bigint AUTO_INCREMENT PRIMARY KEY, customer int unsigned NOT NULL,
    state enum('new', 'paid') NOT NULL DEFAULT 'new', KEY (state),
    FOREIGN KEY (customer) REFERENCES customers (id) ON DELETE CASCADE);
CREATE TABLE items (
    `order` bigint, line int, price decimal(10, 2) NOT NULL CHECK (price > 0),
    PRIMARY KEY (`order`, line),
    FOREIGN KEY (`order`) REFERENCES orders (id) ON DELETE CASCADE ON UPDATE CASCADE);
CREATE TABLE tickets (
    id int AUTO_INCREMENT PRIMARY KEY, `order` bigint,
    FOREIGN KEY (`order`) REFERENCES orders (id) ON DELETE SET NULL ON UPDATE CASCADE);
CREATE TABLE audit (customer int unsigned, what varchar(20));
SET cte_max_recursion_depth = {CUSTOMERS};
INSERT INTO customers (id, email, referrer)
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {CUSTOMERS})
    SELECT i, CONCAT('c', i, '@example.com'), NULLIF(i DIV 2, 0) FROM n;
INSERT INTO orders (id, customer) SELECT id, id FROM customers;
INSERT INTO items SELECT id, 1, 9.99 FROM orders UNION ALL SELECT id, 2, 0.01 FROM orders;
INSERT INTO tickets (`order`) SELECT id FROM orders WHERE id % 2
"""
_TRANSACTIONS = (
    """INSERT INTO customers (email, referrer)
        SELECT 'n{count}@example.com', max(id) FROM customers WHERE id = {n};
    INSERT INTO orders (customer) VALUES (LAST_INSERT_ID());
    INSERT INTO items VALUES (LAST_INSERT_ID(), 1, {n})""",
    "DELETE FROM customers WHERE id = {n}; INSERT INTO audit VALUES ({n}, 'left')",
    "DELETE FROM orders WHERE id = {n}",
    "UPDATE orders SET id = -id WHERE id = {n}",
    """UPDATE orders SET state = 'paid' WHERE id = {n};
    UPDATE items SET price = 5 WHERE `order` = {n}""",
    "UPDATE customers SET active = 1 - active WHERE id = {n}",
    # An address passes from one customer to the next.
    """UPDATE customers SET email = 'old{count}@example.com' WHERE email = 'c{n}@example.com';
    UPDATE customers SET email = 'c{n}@example.com' WHERE id = {n} + 1""",
)


def create(url: str) -> None:
    with mysql.connect(url) as connection:
        _run(connection, _SCHEMA)


@contextmanager
def writing(url: str) -> Iterator[list[int]]:
    """Gives a list that holds the number of commits so far."""
    stop, random, commits = threading.Event(), Random(1), [0]

    def work() -> None:
        with mysql.connect(url) as connection:
            while not stop.is_set():
                values = {"n": random.randint(1, CUSTOMERS), "count": commits[0]}
                _run(connection, f"BEGIN; {random.choice(_TRANSACTIONS).format(**values)}; COMMIT")
                commits[0] += 1
                time.sleep(1 / RATE)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield commits
        if not thread.is_alive():
            raise RuntimeError("the writer stopped early")
    finally:
        stop.set()
        thread.join()


def _run(connection: Any, statements: str) -> None:
    with connection.cursor() as cursor:
        for statement in statements.split(";"):
            cursor.execute(statement)
