"""Change capture from a source under concurrent writes, killed in the snapshot and in the log."""

import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random

from soak.banks import ACCOUNTS, BANKS, COLUMNS
from soak.command import Attempt, SoakError
from soak.replicas import replica
from soak.stores import SERVED

_SNAPSHOT_PACE = ["--batch-rows", "500", "--max-rows-per-second", "10000"]
_SUMS = """
    SELECT count(*) AS keys, sum(abalance) AS accounts, (SELECT sum(bbalance) FROM {1}) AS branches
    FROM {0}
"""


def capture_killed(kind: str, sink: str, kills: int, random: Random) -> str:
    """A line of findings."""
    database, open_bank = BANKS[kind]
    with ExitStack() as stack:
        source = stack.enter_context(database(stack.enter_context(SERVED[kind]()).url))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="setu-soak-")))
        target = stack.enter_context(replica(sink, folder))
        bank, totals, looks, balanced = open_bank(source), set[int](), 0, 0
        command = ["copy", source, *target.arguments, "--cdc", "--commit-seconds", "0.1"]
        poll = 0.03 if sink == "postgres" else 0.2
        command += [f"--stream={table}" for table in COLUMNS]

        def balanced_until(end: float) -> bool:
            nonlocal looks, balanced
            [(keys, accounts, branches)] = target.query(_SUMS.format(*map(target.table, COLUMNS)))
            if keys != ACCOUNTS:
                raise SoakError(f"{keys:,} accounts show, and not {ACCOUNTS:,}")
            balanced += accounts == branches
            if accounts != branches and not target.commits_apart:
                raise SoakError(f"half a transaction shows: {accounts} against {branches}")
            totals.add(accounts)
            looks += 1
            return time.monotonic() > end

        def kill(flags: list[str], watched: bool) -> None:
            with Attempt([*command, *flags], folder) as attempt:
                attempt.run_until(attempt.is_recorded)
                seconds = random.uniform(0, 1.5)
                if watched:
                    # On a slow machine, no run might otherwise live to its first commit.
                    seen = max(1, random.choice([0, len(totals)]))
                    attempt.run_until(lambda: balanced_until(0) and len(totals) > seen, poll)
                    attempt.run_until(partial(balanced_until, time.monotonic() + seconds), poll)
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
        for table, columns in COLUMNS.items():
            rows = Counter(target.query(f"SELECT {', '.join(columns)} FROM {target.table(table)}"))
            expected = Counter(bank.rows(table))
            if wrong := (rows - expected) + (expected - rows):
                raise SoakError(f"{table} differs from its source in rows such as {min(wrong)}")
    if len(totals) < 2:
        raise SoakError("no change was seen to arrive, so the balances prove nothing")
    return (
        f"{kind} to {sink}: {kills} kills, {early} with the snapshot slowed; equal at the end;"
        f" balanced at {balanced} of {looks} looks, which saw {len(totals)} totals"
    )
