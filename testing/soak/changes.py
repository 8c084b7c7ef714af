"""Change capture from a source under concurrent writes, killed in the snapshot and in the log."""

import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random

import psycopg

from soak.banks import BANKS, COLUMNS, sql_rows
from soak.command import Attempt, SoakError
from soak.stores import SERVED
from testbed import postgres

_SNAPSHOT_PACE = ["--batch-rows", "500", "--max-rows-per-second", "10000"]
_SUMS = """
    SELECT (SELECT sum(abalance) FROM pgbench_accounts),
           (SELECT sum(bbalance) FROM pgbench_branches)
"""


def capture_killed(kind: str, kills: int, random: Random) -> str:
    """A line of findings."""
    database, open_bank = BANKS[kind]
    with ExitStack() as stack:
        source = stack.enter_context(database(stack.enter_context(SERVED[kind]()).url))
        target = stack.enter_context(postgres.database(stack.enter_context(postgres.serve()).url))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="setu-soak-")))
        reader = stack.enter_context(psycopg.connect(target, autocommit=True))
        bank, totals, looks = open_bank(source), set[int](), 0
        command = ["copy", source, target, "--cdc", "--commit-seconds", "0.1"]
        command += [f"--stream={table}" for table in COLUMNS]

        def balanced_until(end: float) -> bool:
            nonlocal looks
            [(accounts, branches)] = reader.execute(_SUMS)
            if accounts != branches:
                raise SoakError(f"half a transaction shows: {accounts} against {branches}")
            totals.add(accounts)
            looks += 1
            return time.monotonic() > end

        def kill(flags: list[str], watched: bool) -> None:
            with Attempt([*command, *flags], folder) as attempt:
                attempt.run_until(attempt.is_recorded)
                seconds = random.uniform(0, 1.5)
                if watched:
                    # On a slow machine, every kill could otherwise come before the first commit.
                    attempt.run_until(lambda: balanced_until(0) and len(totals) > 1, 0.03)
                    attempt.run_until(partial(balanced_until, time.monotonic() + seconds), 0.03)
                else:
                    attempt.run_for(seconds)
                if not attempt.kill():
                    attempt.report()
                    raise SoakError("the run ended before it was killed")

        def catch_up() -> None:
            with Attempt(command, folder) as attempt:
                attempt.report()

        early = min(kills // 5, 10)
        with bank.working():
            for _ in range(early):
                kill([*_SNAPSHOT_PACE, "--follow"], watched=False)
            catch_up()
            for _ in range(kills - early):
                kill(["--follow"], watched=True)
        catch_up()
        for table in COLUMNS:
            if wrong := bank.rows(table) ^ sql_rows(partial(psycopg.connect, target), table):
                raise SoakError(f"{table} differs from its source in rows such as {min(wrong)}")
    if len(totals) < 2:
        raise SoakError("no change was seen to arrive, so the balances prove nothing")
    return (
        f"{kind}: {kills} kills, {early} with the snapshot slowed; equal at the end;"
        f" balanced at {looks} looks, which saw {len(totals)} totals"
    )
