"""A drop folder of mixed files, with arrivals and kills while it is followed."""

import io
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from random import Random

import openpyxl
import psycopg

from soak.command import Attempt, SoakError
from testbed import postgres

Row = tuple[int, Decimal, str]
_HEADERS = (
    ("order_id", "amount", "name"),
    ("Order ID", "Amount", "Name"),
    ("ORDER-ID", " amount ", "Customer"),
)
_BAD = {
    ".csv": "order_id,amount,name\n-1,1.50,Zoë\n".encode("cp1252"),
    ".tsv": b'order_id\tamount\tname\n-2\t1.50\t"open\n',
    ".xlsx": b"PK\x03\x04 cut off",
}


class _Sender:
    """Puts files in the folder, and knows what they should come to."""

    def __init__(self, folder: Path, random: Random) -> None:
        self._folder, self._random = folder, random
        self.rows: list[Row] = []
        self.kinds: Counter[str] = Counter()
        self._earlier: list[tuple[str, bytes]] = []

    def send(self, attempt: Attempt | None = None) -> None:
        random = self._random
        [kind] = random.choices(["good", "bad", "repeated"], [92, 4, 4 * bool(self._earlier)])
        if kind == "good":
            self._earlier.append(self._good())
        choices = {"good": self._earlier[-1:], "bad": list(_BAD.items()), "repeated": self._earlier}
        suffix, content = random.choice(choices[kind])
        self.kinds[kind] += 1
        with (self._folder / f"{self.kinds.total()}{suffix}").open("wb") as file:
            file.write(content[: len(content) // 2])
            if attempt and random.random() < 0.01:  # a pause longer than the settling time
                file.flush()
                attempt.run_for(1)
            file.write(content[len(content) // 2 :])

    def _good(self) -> tuple[str, bytes]:
        random, first = self._random, len(self.rows)
        rows = [
            (n, Decimal(random.randrange(10**7)).scaleb(-2), f"Zoë {n}")
            for n in range(first, first + random.randint(1, 40))
        ]
        self.rows += rows
        header, title = random.choice(_HEADERS), random.choice([[], [["Daily sales"], []]])
        if random.random() < 0.25:
            book, out = openpyxl.Workbook(), io.BytesIO()
            for row in (*title, header, *rows):
                book.worksheets[0].append(list(row))
            book.save(out)
            return ".xlsx", out.getvalue()
        delimiter = random.choice(",;\t")
        marks = str.maketrans({",": ".", ".": ","} if delimiter == ";" else {",": ""})
        body = ((str(n), f"{amount:,}".translate(marks), name) for n, amount, name in rows)
        text = "".join(delimiter.join(line) + "\r\n" for line in (*title, header, *body))
        return ".csv", text.encode(random.choice(["utf-8", "utf-8-sig", "utf-16"]))


def killed_while_files_arrive(files: int, kills: int, random: Random) -> Iterator[str]:
    with (
        postgres.serve() as server,
        postgres.database(server.url) as target,
        tempfile.TemporaryDirectory() as name,
    ):
        base = Path(name)
        (drop := base / "drop").mkdir()
        sender, killed, midway = _Sender(drop, random), 0, 0
        options = {"done_folder": base / "done", "failed_folder": base / "failed"}
        copy = [f"{drop}/*", target, "--to", "sales", "--new-files", "--names", "snake"]
        for key, value in (options | {"aliases": "customer:name", "settle_seconds": 0.3}).items():
            copy += ["--source-option", f"{key}={value}"]
        for _ in range(files // 4):
            sender.send()
        for left in range(kills, 0, -1):
            if random.random() < 0.5:
                shutil.rmtree(base / "home", ignore_errors=True)
            with Attempt(["copy", *copy, "--follow", "--poll-seconds", "0.1"], base) as attempt:
                attempt.run_until(attempt.is_recorded)
                for _ in range((files - sender.kinds.total()) // left):
                    sender.send(attempt)
                    attempt.run_for(0.01)
                _wait_for_a_moment(attempt, base, target, random)
                if not attempt.kill():
                    attempt.report()
            killed, midway = killed + 1, midway + any(drop.iterdir())
        with Attempt(["copy", *copy], base) as attempt:
            attempt.report(statuses=(0, 3))
        _check(base, target, sender)
        with Attempt(["verify", *copy], base) as attempt:
            attempt.report()
        sent = ", ".join(f"{count:,} {kind}" for kind, count in sender.kinds.most_common())
        yield (
            f"{files:,} files ({sent}); {killed} kills, {midway} with files waiting; "
            f"each of {len(sender.rows):,} rows arrived once"
        )


def _wait_for_a_moment(attempt: Attempt, base: Path, target: str, random: Random) -> None:
    """Any moment; or one at which rows are being written, or files are being moved."""
    moment = random.choice(["any", "writing", "moving"])
    drop, waiting = base / "drop", len(list((base / "drop").iterdir()))
    with psycopg.connect(target, autocommit=True) as connection:

        def reached() -> bool:
            now = len(list(drop.iterdir()))
            writing = connection.execute(
                "SELECT 1 FROM pg_stat_activity WHERE backend_xid IS NOT NULL"
            ).fetchone()
            return not now or now < waiting or (moment == "writing" and bool(writing))

        if moment != "any":
            attempt.run_until(reached, 0.005)
    attempt.run_for(random.uniform(0, {"any": 2, "writing": 0.3, "moving": 0}[moment]))


def _check(base: Path, target: str, sender: _Sender) -> None:
    with psycopg.connect(target) as connection:
        found = Counter(connection.execute("SELECT order_id, amount, name FROM sales"))
    sent = Counter(sender.rows)
    if found != sent:
        raise SoakError(f"{(sent - found).total()} rows lost, {(found - sent).total()} too many")
    counts = [
        sum(not path.name.endswith(".reason.txt") for path in (base / folder).glob("*"))
        for folder in ("drop", "done", "failed")
    ]
    if counts != [0, sender.kinds["good"] + sender.kinds["repeated"], sender.kinds["bad"]]:
        raise SoakError(f"the drop, done and failed folders hold {counts} of {sender.kinds}")
