"""DuckDB with its extensions, in an environment of its own. It downloads nothing.

With arguments, it loads the extensions that the first names, and runs the others. With none, it
answers each line of input, a statement in JSON, with an error or null, and leaves the rows in
the file `result`.
"""

import json
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

import duckdb


def connect(extensions: Iterable[str]) -> duckdb.DuckDBPyConnection:
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(config={**offline, "enable_external_file_cache": False})
    for name in extensions:
        [file] = Path(sysconfig.get_path("purelib")).glob(f"*/extensions/*/{name}.duckdb_extension")
        connection.load_extension(str(file))
    connection.execute("SET enable_progress_bar = false")
    return connection


def serve() -> None:
    import pyarrow as pa  # a timed run does without

    connection = connect(["httpfs", "avro", "delta", "iceberg"])
    for line in sys.stdin:
        try:
            rows: pa.Table = connection.execute(json.loads(line)).to_arrow_table()
        except duckdb.Error as error:
            print(json.dumps(str(error)), flush=True)
            continue
        with pa.ipc.new_stream("result", rows.schema) as file:
            file.write(rows)
        print("null", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        connect(filter(None, sys.argv[1].split(","))).execute("; ".join(sys.argv[2:]))
    else:
        serve()
