"""What `./demo` shows: a copy that is killed midway, resumed and verified, in this folder."""

import shlex
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

ROWS = 100_000
COPY = "copy orders.csv shop.db --key id --batch-rows 10000 --commit-seconds 0"

# The real command, which sends itself SIGKILL when it has written rows past a commit of at least
# 40%. Waiting on its progress, and not on a clock, puts the kill midway on any machine.
KILLED_MIDWAY = f"""
import os, signal, setu
from setu_pipelines.__main__ import run
from setu_pipelines.cli.progress import Display

committed, show = 0, Display.observe

def observe(self, event):
    global committed
    if isinstance(event, setu.Committed):
        committed = event.state.rows_written
    elif isinstance(event, setu.Progress) and committed >= {ROWS * 0.4}:
        os.kill(os.getpid(), signal.SIGKILL)
    show(self, event)

Display.observe = observe
run()
"""


def setu(line: str, *, status: int = 0, start: tuple[str, str] = ("-m", "setu_pipelines")) -> None:
    print(f"$ setu {line}", flush=True)
    done = subprocess.run([sys.executable, *start, *shlex.split(line)], stderr=subprocess.STDOUT)
    if done.returncode != status:
        sys.exit(f"expected exit status {status}, and got {done.returncode}")


def sql(statement: str) -> list[tuple[int, ...]]:
    with closing(sqlite3.connect("shop.db")) as database, database:
        return database.execute(statement).fetchall()


def count() -> None:
    [(rows, ids)] = sql("SELECT count(*), count(DISTINCT id) FROM orders")
    print(f"shop.db has {rows:,} of {ROWS:,} rows, and {rows - ids} duplicates")


def main() -> None:
    with open("orders.csv", "w", encoding="utf-8") as file:
        file.write("id,postcode,quantity,price,ordered_on\n")
        file.writelines(
            f"{n},{n % 99_991:05},{n % 9 + 1},{n % 500}.{n % 100:02},2025-03-{n % 28 + 1:02}\n"
            for n in range(1, ROWS + 1)
        )

    print(f"\n1. Copy {ROWS:,} orders from CSV to SQLite, and kill -9 the process midway.")
    setu(COPY, status=-signal.SIGKILL, start=("-c", KILLED_MIDWAY))
    print("Killed")
    count()

    print("\n2. Run the same command again. It resumes from its last commit.")
    setu(COPY)
    count()

    print("\n3. Compare every value with the source.")
    setu("verify orders.csv shop.db")

    print("\n4. Change one value in the copy. Verify finds it, and repairs it.")
    sql("UPDATE orders SET quantity = 99 WHERE id = 12345")
    setu("verify orders.csv shop.db --repair")


if __name__ == "__main__":
    main()
