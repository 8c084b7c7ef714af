"""dlt's side of the nested benchmark, run in the peers' environment: FILE URL FORMAT [KEY]."""

import os
import sys
from itertools import islice

import dlt
from dlt.common import json

# It normalizes one file in each process, so the extracted rows are cut into several.
os.environ["NORMALIZE__WORKERS"] = str(os.cpu_count())
os.environ["EXTRACT__DATA_WRITER__FILE_MAX_ITEMS"] = "25000"
os.environ["DATA_WRITER__DISABLE_COMPRESSION"] = "true"


def orders(path):
    with open(path, "rb") as lines:
        while chunk := [json.loadb(line) for line in islice(lines, 5000)]:
            yield chunk


if __name__ == "__main__":
    path, url, file_format, *key = sys.argv[1:]
    keyed = {"write_disposition": "merge", "primary_key": key} if key else {}
    sink = dlt.destinations.postgres(url)
    pipeline = dlt.pipeline("benchmark", destination=sink, dataset_name="public")
    pipeline.run(orders(path), table_name="orders", loader_file_format=file_format, **keyed)
