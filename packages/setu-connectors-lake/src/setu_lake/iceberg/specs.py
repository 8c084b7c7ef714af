"""What the Iceberg connector declares."""

from setu_lake.config import sink_spec, source_spec

SPECS = (
    source_spec(
        kind="iceberg",
        extra="iceberg",
        display_name="Iceberg",
        description="The Apache Iceberg tables of a namespace, on a disk or an object store.",
        config="setu_lake.iceberg.config:IcebergConfig",
        create="setu_lake.iceberg.connector:source",
    ),
    sink_spec(
        kind="iceberg",
        extra="iceberg",
        display_name="Iceberg",
        description="An Apache Iceberg table for each stream, on a disk or an object store.",
        config="setu_lake.iceberg.config:IcebergSinkConfig",
        create="setu_lake.iceberg.connector:sink",
    ),
)
