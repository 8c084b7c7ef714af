"""A Delta or Iceberg table, as the model's target. The format's own library changes it."""

import shutil
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import deltalake
import pyarrow as pa
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog

from setu_conformance.model.rig import EDITED
from setu_conformance.values import Row
from soak.lakes import Lake


class Table:
    def __init__(self, lake: Lake, name: str) -> None:
        self.lake, self.url, self._name = lake, lake.url, name

    def rows(self) -> list[Row]:
        return list(self.lake.read(self._name))

    def empty(self) -> None:
        self._write([])

    def delete(self, ids: Collection[int]) -> None:
        self._write([row for row in self.rows() if row["id"] not in ids])

    def edit(self, id: int) -> None:
        self._write(
            [
                {**row, "note": EDITED} if row["id"] == id and not row.get("valid_to") else row
                for row in self.rows()
            ]
        )

    def add_stray(self, like: int, id: int) -> None:
        rows = self.rows()
        row = next(row for row in rows if row["id"] == like and not row.get("valid_to"))
        own = {name: type(row[name])(id) for name in ("id", "_id", "version") if name in row}
        self._write([*rows, {**row, **own}])

    def back_up(self) -> Callable[[], None]:
        """By the format's own way back, unless the table has been made again since."""
        rows, (table, version) = self.rows(), self._version()
        return lambda: self._go_back(version) if self._version()[0] == table else self._write(rows)

    def back_up_all(self) -> Callable[[], None]:
        """Every file. A REST catalog's own records are out of reach."""
        lake = self.lake
        get = lake.bucket.get if lake.bucket else lambda name: Path(name).read_bytes()
        root = "lake" if lake.bucket else lake.url
        contents = {f"{root}/{name}": get(f"{root}/{name}") for name in lake.names()}
        apart = lake.bucket and isinstance(lake.catalog, Path) and lake.catalog.exists()
        catalog = Path(lake.catalog).read_bytes() if apart else None

        def restore() -> None:
            self._remove("")
            for name, content in contents.items():
                if lake.bucket:
                    lake.bucket.put(name, content)
                else:
                    Path(name).parent.mkdir(parents=True, exist_ok=True)
                    Path(name).write_bytes(content)
            if catalog:
                Path(lake.catalog).write_bytes(catalog)

        return restore

    def _remove(self, prefix: str) -> None:
        if bucket := self.lake.bucket:
            for name in self.lake.names(prefix):
                bucket.filesystem().delete_file(f"{bucket.name}/lake/{name}")
        else:
            shutil.rmtree(Path(self.url, prefix))

    def _write(self, rows: Sequence[Row]) -> None:
        raise NotImplementedError

    def _version(self) -> tuple[str, int]:
        """The table's id, and a number for `_go_back`."""
        raise NotImplementedError

    def _go_back(self, version: int) -> None:
        raise NotImplementedError


class Delta(Table):
    def drop(self) -> None:
        self._remove(f"{self._name}/")

    def recreate(self, same_comment: bool) -> None:
        old = self._open()
        schema, configuration = old.schema(), old.metadata().configuration if same_comment else None
        self.drop()
        deltalake.DeltaTable.create(**self._place(), schema=schema, configuration=configuration)

    def _place(self) -> dict[str, Any]:
        bucket = self.lake.bucket
        login = bucket and bucket.environment | {"AWS_ALLOW_HTTP": "true"}
        return {"table_uri": f"{self.url}/{self._name}", "storage_options": login}

    def _open(self) -> deltalake.DeltaTable:
        return deltalake.DeltaTable(**self._place())

    def _write(self, rows: Sequence[Row]) -> None:
        table = self._open()
        data = pa.Table.from_pylist(rows, pa.schema(table.schema().to_arrow()))
        deltalake.write_deltalake(table, data, mode="overwrite")

    def _version(self) -> tuple[str, int]:
        table = self._open()
        return str(table.metadata().id), table.version()

    def _go_back(self, version: int) -> None:
        if (table := self._open()).version() != version:
            table.restore(version)


class Iceberg(Table):
    def __init__(self, lake: Lake, name: str) -> None:
        super().__init__(lake, name)
        self._identifier = lake.namespace, name

    def drop(self) -> None:
        self._catalog().drop_table(self._identifier)

    def recreate(self, same_comment: bool) -> None:
        old = self._open()
        self.drop()
        properties = old.properties if same_comment else {}
        self._catalog().create_table(
            self._identifier, old.schema(), old.location(), properties=properties
        )

    def _catalog(self) -> Any:
        login = {}
        if bucket := self.lake.bucket:
            login = {"s3.endpoint": bucket.endpoint, "s3.region": bucket.region}
            login |= {"s3.access-key-id": bucket.access_key}
            login |= {"s3.secret-access-key": bucket.secret_key}
        kind = RestCatalog if isinstance(self.lake.catalog, str) else SqlCatalog
        return kind("default", uri=self.lake.catalog_url, **login)

    def _open(self) -> Any:
        return self._catalog().load_table(self._identifier)

    def _write(self, rows: Sequence[Row]) -> None:
        table = self._open()
        with table.transaction() as change:
            if table.scan().plan_files():
                change.delete("true")
            if rows:
                change.append(pa.Table.from_pylist(rows, table.schema().as_arrow()))

    def _version(self) -> tuple[str, int]:
        metadata = self._open().metadata
        return str(metadata.table_uuid), metadata.current_snapshot_id

    def _go_back(self, version: int | None) -> None:
        if version is None:
            self.empty()
        else:
            self._open().manage_snapshots().set_current_snapshot(version).commit()


TABLES = {"delta": Delta, "iceberg": Iceberg}
