"""Sources under concurrent writes. Each transaction moves an account and its branch alike."""

import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import psycopg
from pymongo.client_session import ClientSession

from testbed import mongodb, mysql, postgres

ACCOUNTS = 100_000
RATE = 100
# The tables are pgbench's, so that one check serves every source.
COLUMNS = {"pgbench_accounts": ("aid", "abalance"), "pgbench_branches": ("bid", "bbalance")}


@dataclass(frozen=True)
class Bank:
    working: Callable[[], AbstractContextManager[object]]
    rows: Callable[[str], set[tuple[Any, ...]]]


def sql_rows(connect: Callable[[], Any], table: str) -> set[tuple[Any, ...]]:
    with closing(connect()) as connection:
        cursor = connection.cursor()
        cursor.execute(f"SELECT {', '.join(COLUMNS[table])} FROM {table}")
        return set(cursor.fetchall())


def postgres_bank(url: str) -> Bank:
    pgbench = str(postgres.bin_folder() / "pgbench")
    subprocess.run([pgbench, "--initialize", url], check=True, capture_output=True)

    @contextmanager
    def working() -> Iterator[None]:
        command = [pgbench, "--client=2", f"--rate={RATE}", "--time=86400", "--no-vacuum", url]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                yield
                if process.poll() is not None:
                    raise RuntimeError("pgbench stopped early")
            finally:
                process.kill()

    return Bank(working, partial(sql_rows, partial(psycopg.connect, url)))


def mysql_bank(url: str) -> Bank:
    with mysql.connect(url) as connection, connection.cursor() as cursor:
        for (table, (key, balance)), size in zip(COLUMNS.items(), (ACCOUNTS, 1), strict=True):
            cursor.execute(f"CREATE TABLE {table} ({key} int PRIMARY KEY, {balance} bigint)")
            cursor.executemany(
                f"INSERT INTO {table} VALUES (%s, %s)", [(n, 0) for n in range(size)]
            )
        connection.commit()

    def transfer(connection: Any, account: int, amount: int) -> None:
        connection.begin()
        with connection.cursor() as cursor:
            for (table, (key, balance)), row in zip(COLUMNS.items(), (account, 0), strict=True):
                cursor.execute(
                    f"UPDATE {table} SET {balance} = {balance} + {amount} WHERE {key} = {row}"
                )
        connection.commit()

    connect = partial(mysql.connect, url)
    return Bank(partial(_repeating, connect, transfer), partial(sql_rows, connect))


def mongodb_bank(url: str) -> Bank:
    with mongodb.connect(url) as client:
        for (table, (key, balance)), size in zip(COLUMNS.items(), (ACCOUNTS, 1), strict=True):
            documents = ({"_id": n, key: n, balance: 0} for n in range(size))
            # Without images, an update is read as the document is now, which may be ahead.
            client.get_database().create_collection(
                table, changeStreamPreAndPostImages={"enabled": True}
            ).insert_many(documents)

    def transfer(client: Any, account: int, amount: int) -> None:
        def update(session: ClientSession) -> None:
            for (table, (_, balance)), row in zip(COLUMNS.items(), (account, 0), strict=True):
                change = {"$inc": {balance: amount}}
                client.get_database()[table].update_one({"_id": row}, change, session=session)

        with client.start_session() as session:
            session.with_transaction(update)

    def rows(table: str) -> set[tuple[Any, ...]]:
        with mongodb.connect(url) as client:
            documents = client.get_database()[table].find()
            return {tuple(each[name] for name in COLUMNS[table]) for each in documents}

    return Bank(partial(_repeating, partial(mongodb.connect, url), transfer), rows)


@contextmanager
def _repeating(
    connect: Callable[[], Any], transfer: Callable[[Any, int, int], None]
) -> Iterator[None]:
    stop, random = threading.Event(), Random(1)

    def work() -> None:
        with closing(connect()) as connection:
            while not stop.is_set():
                transfer(connection, random.randrange(ACCOUNTS), random.randint(1, 5000))
                time.sleep(1 / RATE)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
        if not thread.is_alive():
            raise RuntimeError("the writer stopped early")
    finally:
        stop.set()
        thread.join()


BANKS = {
    "postgres": (postgres.database, postgres_bank),
    "mysql": (mysql.database, mysql_bank),
    "mongodb": (mongodb.database, mongodb_bank),
}
