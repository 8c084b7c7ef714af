"""A CSV, JSON Lines or Parquet file, as the model's target."""

import csv
import json
import shutil
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from setu_conformance.model.rig import EDITED
from setu_conformance.values import Row
from soak.stores import File


class Table:
    """It is alone in its folder, with Setu's checkpoints."""

    def __init__(self, path: Path) -> None:
        self._path, self.url = path, str(path)

    def rows(self) -> list[Row]:
        return list(File(self._path).read())

    def empty(self) -> None:
        self._write([])

    def drop(self) -> None:
        self._path.unlink()

    def delete(self, ids: Collection[int]) -> None:
        self._write([row for row in self.rows() if int(row["id"]) not in ids])

    def edit(self, id: int) -> None:
        rows = self.rows()
        self._write([{**row, "note": EDITED} if int(row["id"]) == id else row for row in rows])

    def add_stray(self, like: int, id: int) -> None:
        rows = self.rows()
        row = next(row for row in rows if int(row["id"]) == like)
        self._write([*rows, {**row, **{n: id for n in ("id", "_id", "version") if n in row}}])

    def back_up(self) -> Callable[[], object]:
        content = self._path.read_bytes()
        return lambda: self._path.write_bytes(content)

    def back_up_all(self) -> Callable[[], None]:
        folder = self._path.parent
        contents = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

        def restore() -> None:
            shutil.rmtree(folder)
            for path, content in contents.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)

        return restore

    def _write(self, rows: Sequence[Row]) -> None:
        """Keep the file's columns."""
        path = self._path
        if path.suffix == ".parquet":
            pq.write_table(pa.Table.from_pylist(rows, pq.read_schema(path)), path)
        elif path.suffix == ".jsonl":
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        else:
            names = list(self.rows()[0])
            with path.open("w", newline="") as file:
                writer = csv.DictWriter(file, names, lineterminator="\n")
                writer.writeheader()
                writer.writerows(rows)
