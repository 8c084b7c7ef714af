"""dlt's side of every job, run in the peers' environment: SOURCE TARGET [UPSERT_KEY]..."""

import sys
from pathlib import Path

import dlt
import pyarrow as pa

BATCH_ROWS = 100_000
MONEY = dict.fromkeys(
    ["l_quantity", "l_extendedprice", "l_discount", "l_tax"], pa.decimal128(15, 2)
)


def csv_batches(path):
    from pyarrow import csv

    yield from csv.open_csv(
        path,
        read_options=csv.ReadOptions(block_size=16 << 20),
        convert_options=csv.ConvertOptions(column_types=MONEY),
    )


def mongodb_batches(url):
    import pymongo
    from pymongoarrow.api import Schema
    from pymongoarrow.context import PyMongoArrowContext

    collection = pymongo.MongoClient(url).get_database().lineitem
    sample = collection.find_one({}, {"_id": False})
    schema = Schema({name: str if name in MONEY else type(sample[name]) for name in sample})
    # pymongoarrow has no Arrow decimal for Decimal128, so the server sends those as text.
    projection = {name: {"$toString": f"${name}"} if name in MONEY else True for name in sample}
    for raw in collection.find_raw_batches({}, projection, batch_size=BATCH_ROWS):
        context = PyMongoArrowContext(schema, codec_options=collection.codec_options)
        context.process_bson_stream(raw)
        table = context.finish()
        yield table.cast(pa.schema((f.name, MONEY.get(f.name, f.type)) for f in table.schema))


def resource(source):
    if source.endswith(".csv"):
        return dlt.resource(csv_batches(source), name="lineitem")
    if source.startswith("mongodb"):
        return dlt.resource(mongodb_batches(source), name="lineitem")
    from dlt.sources.sql_database import sql_table

    return sql_table(
        sqlalchemy_url(source),
        table="lineitem",
        backend="connectorx",
        chunk_size=BATCH_ROWS,
        backend_kwargs={"return_type": "arrow_stream", "conn": source},
    )


def sqlalchemy_url(url):
    return url.replace("mysql:", "mysql+pymysql:").replace("postgresql:", "postgresql+psycopg2:")


def destination(target):
    if target.startswith("postgresql"):
        return dlt.destinations.postgres(target), "public"
    if target.startswith("mysql"):
        return dlt.destinations.sqlalchemy(sqlalchemy_url(target)), target.rpartition("/")[2]
    if target.startswith("duckdb"):
        return dlt.destinations.duckdb(target.removeprefix("duckdb:///")), "copy"
    return dlt.destinations.filesystem(Path(target).parent.as_uri()), "copy"


if __name__ == "__main__":
    source, target, *key = sys.argv[1:]
    sink, dataset = destination(target)
    upsert = {
        "write_disposition": {"disposition": "merge", "strategy": "upsert"},
        "primary_key": key,
    }
    pipeline = dlt.pipeline("benchmark", destination=sink, dataset_name=dataset)
    table_format = Path(target).name if Path(target).name in ("delta", "iceberg") else None
    pipeline.run(
        resource(source),
        loader_file_format="parquet",
        table_format=table_format,
        **(upsert if key else {}),
    )
